"""Steps in independent values, whose likelihood needs only running sums."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from parsimon.runtime.types import TINY, Array, Indices
from parsimon.series.changes import Changes, Judge, Weighed, rough_price, swept

_MOST_SWEEPS = 4
_FEWEST_POINTS = 5  # of a segment, on average


class Counts(NamedTuple):
    """Values of mean `m` and variance `m + excess * m**2`: yes or no at -1, Poisson at 0, else negative binomial."""

    excess: float

    @property
    def name(self) -> str:
        if self.excess < 0:
            return "logistic"
        return "negative-binomial" if self.excess else "poisson"

    def stabilised(self, rates: Array, exposures: Array) -> Array:
        """On a scale where their variance hardly depends on their mean (Anscombe 1948)."""
        roots = np.sqrt(rates + 3 / 8 / exposures.mean())
        return np.arcsinh(roots * math.sqrt(self.excess)) / math.sqrt(self.excess) if self.excess else roots

    def rates(self, stabilised: Array, exposures: Array) -> Array:
        roots = np.sinh(stabilised * math.sqrt(self.excess)) / math.sqrt(self.excess) if self.excess else stabilised
        return np.maximum(roots.clip(0) ** 2 - 3 / 8 / exposures.mean(), 0)

    def deviances(self, sums: Array, masses: Array) -> Array:
        """Of segments, but for a term that no cut changes."""
        sums = np.maximum(sums, 0)
        means = sums / masses
        if not self.excess:
            return -2 * xlogy(sums, means)
        rest = np.maximum(1 + self.excess * means, TINY)
        return -2 * (xlogy(sums, means) - (sums + masses / self.excess) * np.log(rest))


class Levels:
    """Gaussian values, unless `counts` is given. `spent` degrees of freedom have gone into a season."""

    def __init__(
        self, y: Array, weights: Array, least_variance: float, spent: int = 0, counts: Counts | None = None
    ) -> None:
        self._y, self._weights, self._least, self._spent, self._counts = y, weights, least_variance, spent, counts
        self._centre = 0.0 if counts else float(y.mean())
        self._sums, self._masses = np.zeros((2, len(y) + 1))
        np.cumsum(weights * (y - self._centre), out=self._sums[1:])
        np.cumsum(weights, out=self._masses[1:])
        self._squares = float(weights @ (y - self._centre) ** 2)

    def _segments(self, changes: Changes) -> tuple[Array, Array]:
        edges = changes.edges(len(self._y))
        return np.diff(self._sums[edges]), np.diff(self._masses[edges])

    def means(self, changes: Changes) -> Array:
        sums, masses = self._segments(changes)
        return self._centre + sums / masses

    def trend(self, changes: Changes) -> Array:
        return np.repeat(self.means(changes), np.diff(changes.edges(len(self._y))))

    def _freedom(self, changes: Changes) -> int:
        return max(len(self._y) - changes.total - 1 - self._spent, 1)

    def _squares_left(self, changes: Changes) -> float:
        sums, masses = self._segments(changes)
        return float(self._squares - sums @ (sums / masses))

    def variance(self, changes: Changes) -> float:
        return max(self._squares_left(changes) / self._freedom(changes), self._least)

    def deviance(self, changes: Changes) -> float:
        if self._counts:
            return float(self._counts.deviances(*self._segments(changes)).sum())
        squares, size = self._squares_left(changes), len(self._y)
        variance = max(squares / size, self._least)
        return size * math.log(variance) + squares / variance

    def best(self, rungs: list[Indices]) -> Weighed:
        """A local optimum near the best of these partitions."""
        trials = [Changes.at(cuts) for cuts in rungs if len(cuts) <= len(self._y) / _FEWEST_POINTS]
        return self.settled(min(trials, key=lambda each: self.deviance(each) + rough_price(len(self._y), each.total)))

    def _gains(self, changes: Changes, edges: Indices) -> tuple[Array, Array]:
        lengths = np.diff(edges)
        (left, whole), (left_mass, mass) = (
            (running[:-1] - np.repeat(running[edges[:-1]], lengths), np.diff(running[edges]))
            for running in (self._sums, self._masses)
        )
        left_mass[edges[:-1]] = mass / 2  # no change can be there, and this avoids a division by zero
        masses = np.repeat(mass, lengths)
        right_mass = np.maximum(masses - left_mass, TINY)
        variances = self.variance(changes) * masses / (left_mass * right_mass)
        if counts := self._counts:
            gains = np.repeat(counts.deviances(whole, mass), lengths) - counts.deviances(left, left_mass)
            gains -= counts.deviances(np.repeat(whole, lengths) - left, right_mass)
            return gains[None], variances[None]
        sizes = (left - left_mass * np.repeat(whole / mass, lengths)) * masses / (left_mass * right_mass)
        return (sizes**2 / variances)[None], variances[None]

    def _judge(self, changes: Changes) -> Judge:
        return Judge(len(self._y), (0,), self._gains, math.inf if self._counts else self._freedom(changes))

    def settled(self, changes: Changes) -> Weighed:
        """A local optimum near these."""
        for _ in range(_MOST_SWEEPS):
            changes, weighed = swept(self._judge(changes), changes)
            if weighed:
                return weighed
        return Weighed(self._judge(changes), changes)
