"""Noise along a line that has a memory or a season, and how far it moves the sums that a test compares."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri, pdtrc

from parsimon.numerics.arma import Arma
from parsimon.penalties.differences.noise import rounding_of
from parsimon.runtime.cached import cached_property
from parsimon.runtime.errors import listing
from parsimon.runtime.types import Array, Indices

_TAIL = 3.0  # standard deviations, past which innovations are counted
_HEAVY_CHANCE = 0.001  # that Gaussian innovations have so many there; changes add a few of their own
_LONG_GAP = 5  # times the median step
_UNIT_ROOT = 30.0  # n (1 - coefficient) is seldom more for a random walk, even once a few pieces are fitted to it
_ROUNDING = 1e-10  # of the variance of the noise: what the sums of its autocovariances may have lost


@dataclass(frozen=True, eq=False)
class SerialNoise:
    """A season plus a stationary process, at a line's observed points."""

    process: Arma
    innovations: Array
    season: Array
    periods: list[float]  # in usual steps
    x: Array
    weights: Array

    @cached_property
    def spread(self) -> float:
        """The standard deviation of the innovations, or the rounding of a season that leaves none."""
        return max(math.sqrt(np.mean(self.innovations**2)), rounding_of(self.season))

    @property
    def description(self) -> str:
        order, parts = self.process.autoregression.order, []
        if self.process.smoothing:
            parts.append("noise that follows a weighted mean of its last values")
        elif order:
            parts.append(
                "noise that follows its last value" if order == 1 else f"noise that follows its {order} last values"
            )
        if self.periods:
            seasons = "a season of period " if len(self.periods) == 1 else "seasons of periods "
            parts.append(seasons + listing([f"{float(f'{period:.3g}'):g}" for period in self.periods], 4))
        return ", and ".join(parts)

    @property
    def deviation(self) -> float:
        """The standard deviation of the noise, apart from its season."""
        return self.spread * math.sqrt(self.process.autocovariances(1)[0])

    def draw(self, rng: np.random.Generator) -> Array:
        return self.season + self.spread * self.process.colour(rng.standard_normal(len(self.x)))

    @cached_property
    def _times(self) -> Array:
        """Running sums of the points' positions, in steps. A long gap is many steps."""
        return np.append(0, np.cumsum((self.x - self.x[0]) / _usual_step(self.x)))

    @cached_property
    def _unseen(self) -> Array:
        """The steps that long gaps have skipped before each point."""
        steps = np.diff(self.x) / _usual_step(self.x)
        return np.append(0, np.cumsum(steps * (steps > _LONG_GAP)))

    @property
    def _may_wander(self) -> bool:
        return len(self.x) * (1 - self.process.autoregression.persistence) < _UNIT_ROOT

    @cached_property
    def _shares(self) -> Array:
        """Running sums of the points' variances, which have a mean of 1."""
        return np.append(0, np.cumsum(1 / self.weights) / np.mean(1 / self.weights))

    @cached_property
    def _sum_variances(self) -> Array:
        """Of the sum of 0, 1, 2, ... points in a row, for innovations of variance 1."""
        covariances = self.process.autocovariances(2 * len(self.x))
        return np.append(0, np.cumsum(2 * covariances.cumsum() - covariances[0]))

    def _block_variance(self, offsets: Array, lag: int) -> Array:
        """Of the highest difference among the sums of blocks of `lag` points, over that for independent points."""
        sums, degree = self._sum_variances, len(offsets) - 1
        factors = [(-1) ** m * math.comb(degree, m) for m in range(degree + 1)]
        total = np.zeros(offsets.shape[1:])
        for m in range(degree):
            for other in range(m + 1, degree + 1):
                apart = np.minimum(offsets[other] - offsets[m], len(sums) - 1 - lag)
                total += factors[m] * factors[other] * (sums[apart + lag] + sums[apart - lag] - 2 * sums[apart])
        return (sums[lag] + total / math.comb(2 * degree, degree)) / lag

    def window_spreads(self, starts: Indices, lag: int, order: int) -> Array:
        """What takes the place of sigma, for windows of `order + 2` blocks of `lag` points that all weigh the same."""
        edges = starts + lag * np.arange(order + 3)[:, None]
        centres = np.diff(self._times[edges], axis=0) / lag
        steps = np.maximum(np.rint(np.diff(centres, axis=0, prepend=centres[:1])), lag)
        variances = self._block_variance(steps.cumsum(axis=0).astype(int), lag)
        # Fitted pieces make noise seem to cancel, so it gets no credit for that.
        least = min(1.0, float(self._block_variance(np.arange(order + 2), 1)))
        variances = np.maximum(variances, max(least, _ROUNDING * lag * self._sum_variances[1]))
        if self._may_wander:  # then it may have gone anywhere that a random walk would, while it was not observed
            unseen = self._unseen[edges[-1] - 1] - self._unseen[starts]
            variances = variances + (1 - self.process.smoothing) ** 2 * unseen * lag / 2
        shares = (self._shares[edges[-1]] - self._shares[starts]) / (lag * (order + 2))
        return self.spread * np.sqrt(variances * np.maximum(shares, 1))

    def freedom(self, lags: Indices) -> Array:
        """The degrees of freedom of those spreads: about the stretches of a block's length, or the memory's if less."""
        persistence = max(self.process.autoregression.persistence, 0.0)
        memory = 1 + self.process.parameters * (1 + persistence) / (1 - persistence)
        return len(self.x) / np.minimum(lags, memory)


def has_heavy_tails(innovations: Array) -> bool:
    sizes = np.abs(innovations)
    count = np.count_nonzero(sizes > _TAIL * np.median(sizes) / ndtri(0.75))
    return bool(count and pdtrc(count - 1, 2 * ndtr(-_TAIL) * len(sizes)) < _HEAVY_CHANCE)


def _usual_step(x: Array) -> float:
    steps = np.diff(x)
    return float(np.minimum(steps, _LONG_GAP * np.median(steps)).mean())
