"""Noise that is not Gaussian with one variance: outliers, heavy tails, and stretches that are noisier than others."""

import math

import numpy as np
from scipy.special import gammaln, ndtri

from parsimon.numerics.pieces import partitions
from parsimon.runtime.types import TINY, Array

_OUTLIER_CHANCE = 0.05  # that Gaussian noise has a point taken for an outlier
_CLIP = 2.2  # standard deviations, to which points are pulled in once there is an outlier
_MOST_BLOCKS = 1000
_SHORTEST_STRETCH = 10  # points with one variance
_LEAST_SCALE = 1e-4  # of the mean variance
_FREEDOMS = (2.0, 3.0, 4.5, 7.0, 12.0)  # of Student's t
_MOST_SAMPLED = 50_000


def running_median(y: Array) -> Array:
    """Of five points, mirrored at the ends."""
    padded = np.concatenate([y[[2 % len(y), 1]], y, y[[-2, -3 % len(y)]]])
    lows, highs = np.minimum(padded[:-1], padded[1:]), np.maximum(padded[:-1], padded[1:])
    # Neither the least nor the greatest of the four neighbours can be the median.
    one, other = np.maximum(lows[:-3], lows[3:]), np.minimum(highs[:-3], highs[3:])
    return np.clip(y, np.minimum(one, other), np.maximum(one, other))


def without_outliers(y: Array, deviations: Array) -> Array:
    """With points pulled in to the median of their neighbourhood, if any is further out than Gaussian noise goes."""
    median = running_median(y)
    if not (np.abs(y - median) > -ndtri(_OUTLIER_CHANCE / (2 * len(y))) * deviations).any():
        return y
    return np.clip(y, median - _CLIP * deviations, median + _CLIP * deviations)


def scales(errors: Array, least_variance: float) -> Array:
    """The variance at each point, in proportion. It changes in steps, where the sizes of the errors clearly do."""
    size, roots = len(errors), np.sqrt(np.abs(errors))  # for Gaussian errors these are nearly Gaussian too
    firsts = np.arange(0, size, width := -(-size // _MOST_BLOCKS))
    masses = np.diff(firsts, append=size) * 1.0
    means, variance = np.add.reduceat(roots, firsts) / masses, float(roots.var())
    sums = np.cumsum(masses * (means - roots.mean()))
    if size < 2 * _SHORTEST_STRETCH or not np.ptp(sums) ** 2 > 1.5 * size * variance:  # too even to look further
        return np.ones(size)
    price, found_cuts = (2 * math.log(size) + 2) * variance, partitions(means, masses, masses, 0, variance + TINY)
    starts = width * next(starts for starts, gains in found_cuts if gains.min(initial=np.inf) > price)
    starts = starts[(np.diff(starts, prepend=-size) >= _SHORTEST_STRETCH) & (starts <= size - _SHORTEST_STRETCH)]
    lengths = np.diff(starts, append=size)
    # By the mean size, which one large error moves less than it does the mean square.
    variances = np.pi / 2 * (np.add.reduceat(np.abs(errors), starts) / lengths) ** 2
    variances = np.maximum(variances, max(least_variance, _LEAST_SCALE * variances.mean()))
    found = np.repeat(variances, lengths)
    # The place of such a step is uncertain, so the larger variance reaches a little past it.
    reach = max(width, _SHORTEST_STRETCH // 2)
    found = np.maximum(
        found, np.maximum(np.pad(found, reach, "edge")[: -2 * reach], np.pad(found, reach, "edge")[2 * reach :])
    )
    return found / found.mean()


class Tails:
    """Student's t, fitted to some innovations."""

    def __init__(self, innovations: Array, least_variance: float) -> None:
        squares = innovations**2 + least_variance
        gaussian = len(squares) * (math.log(2 * np.pi * squares.mean()) + 1)
        deviance, self.freedom, self._variance = min(_student(squares, freedom) for freedom in _FREEDOMS)
        self.gain = max(gaussian - deviance, 0.0)  # in deviance, over a Gaussian law

    def inflations(self, innovations: Array) -> Array:
        """Of each one's variance, so that a Gaussian law finds it about as surprising as this one does."""
        squares = innovations**2 / self._variance + TINY
        return squares / (self.freedom * np.log1p(squares / self.freedom))


def _student(squares: Array, freedom: float) -> tuple[float, float, float]:
    """The deviance, the degrees of freedom, and the best squared scale."""
    sample = squares[:: -(-len(squares) // _MOST_SAMPLED)]
    variance = float(np.median(sample)) / 0.55
    for _ in range(4):
        variance = float(np.mean(sample * (freedom + 1) / (freedom + sample / variance)))
    constant = 2 * (gammaln(freedom / 2) - gammaln((freedom + 1) / 2)) + math.log(np.pi * freedom * variance)
    return len(squares) * constant + (freedom + 1) * np.log1p(squares / (freedom * variance)).sum(), freedom, variance
