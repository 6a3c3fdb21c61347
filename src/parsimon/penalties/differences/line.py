"""The observed points of a signal along a line, and what their noise is like."""

import math
from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from parsimon.penalties.differences.memory import Decomposition, decompose
from parsimon.penalties.differences.noise import has_ties, noise_level
from parsimon.penalties.differences.serial import SerialNoise
from parsimon.penalties.differences.structure import Structure, weights_or_ones
from parsimon.runtime.cached import cached_property
from parsimon.runtime.types import Array

_OUTLIER_CHANCE = 0.05  # that Gaussian noise has a point taken for an outlier, when its memory is estimated
_NO_NOISE = 1e-11  # of the largest value


def divided_differences(y: Array, weights: Array, x: Array | None, order: int, lag: int) -> Array:
    """Of `order + 2` points, `lag` apart, with the variance of a point of weight 1. `x` is None if evenly spaced."""
    count = len(y) - (order + 1) * lag
    taps = [slice(m * lag, m * lag + count) for m in range(order + 2)]
    total, variance = np.zeros(count), np.zeros(count)
    for m, tap in enumerate(taps):
        factor = (-1.0) ** (order + 1 - m) * math.comb(order + 1, m)
        if x is not None:
            gaps = ((x[tap] - x[other]) / (x[taps[-1]] - x[taps[0]]) for other in taps if other is not tap)
            factor = 1 / math.prod(gaps)
        total += factor * y[tap]
        variance += factor**2 / weights[tap]
    return total / np.sqrt(variance)


def running_median(y: Array) -> Array:
    """Of five points, mirrored at the ends."""
    padded = np.concatenate([y[[2 % len(y), 1]], y, y[[-2, -3 % len(y)]]])
    lows, highs = np.minimum(padded[:-1], padded[1:]), np.maximum(padded[:-1], padded[1:])
    # Neither the least nor the greatest of the four neighbours can be the median.
    one, other = np.maximum(lows[:-3], lows[3:]), np.minimum(highs[:-3], highs[3:])
    return np.clip(y, np.minimum(one, other), np.maximum(one, other))


class ObservedLine:
    """`y` is without its best polynomial. It needs more than `order + 2` points to say anything of the noise."""

    def __init__(self, structure: Structure, y: Array, weights: Array | None) -> None:
        plain, self.order, self.length = structure.without_sparsity(), structure.order, len(y)
        rest, weights = y - plain.empty_values(y, weights), weights_or_ones(weights, len(y))
        self.points, self.size = np.flatnonzero(weights), float(np.abs(y).max())
        self.y, self.weights, self.x = rest[self.points], weights[self.points], plain.positions[self.points] * 1.0
        self.is_testable = len(self.points) > self.order + 2

    @cached_property
    def uneven_positions(self) -> Array | None:
        """None if the differences do not depend on them."""
        if self.order and np.ptp(np.diff(self.x)):
            return self.x
        return None

    @cached_property
    def _differences(self) -> Array:
        return divided_differences(self.y, self.weights, self.uneven_positions, self.order, 1)

    @cached_property
    def sigma(self) -> float:
        """The noise of a point of weight 1, if it is independent."""
        return noise_level(self._differences, self.size * np.sqrt(self.weights))

    @cached_property
    def has_ties(self) -> bool:
        return has_ties(self._differences, self.size * np.sqrt(self.weights))

    @cached_property
    def _median(self) -> Array:
        return running_median(self.y)

    def clipped(self, reach: float) -> Array:
        """With each point within this many standard deviations of the median of its neighbourhood."""
        spread = reach * self.sigma / np.sqrt(self.weights)
        return np.clip(self.y, self._median - spread, self._median + spread)

    def without_outliers(self, chance: float) -> Array:
        """Gaussian noise is changed with about this chance."""
        return self.clipped(-ndtri(chance / len(self.y)))

    @cached_property
    def _decomposition(self) -> Decomposition:
        if not self.is_testable or self.sigma <= _NO_NOISE * self.size * math.sqrt(self.weights.max()):
            return Decomposition()
        # Outliers would hide a memory. But where a spline is mostly exact, its corners would pass for them.
        y = self.y if self.order and self.has_ties else self.without_outliers(_OUTLIER_CHANCE)
        found = decompose(y, self.weights, self.x, self.order, self.sigma)
        if not np.ptp(self.weights):
            return found
        # A slow part of the noise need not shrink with the weights, and then they hide it.
        sigma = self.sigma * math.sqrt(np.mean(1 / self.weights))
        even = decompose(y, np.ones(len(y)), self.x, self.order, sigma)
        if even.noise:
            return even._replace(noise=replace(even.noise, weights=self.weights))
        return found

    @property
    def serial(self) -> SerialNoise | None:
        """None if the noise seems independent, or there is none."""
        return self._decomposition.noise

    @cached_property
    def sigma_within_pieces(self) -> float:
        """Many small steps would pass for noise. Among ties, though, the steps may be all the noise there is."""
        if self.order or self.has_ties:
            return self.sigma
        return noise_level(
            np.delete(self._differences, self._decomposition.cuts - 1), self.size * np.sqrt(self.weights)
        )
