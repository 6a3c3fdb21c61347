"""Noise that is not Gaussian with one variance: outliers, heavy tails, and stretches that are noisier than others."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import chdtri, gammaln, ndtri, stdtr

from parsimon.numerics.pieces import partitions
from parsimon.runtime.threads import slices
from parsimon.runtime.types import TINY, Array, Indices

_OUTLIER_CHANCE = 0.05  # that Gaussian noise has a point taken for an outlier
_CLIP = 2.2  # standard deviations, to which points are pulled in once there is an outlier
_RARE = 5e-4  # a share of the points
_LONGEST_RUN = 7
_FLAT = 1.3  # moves over two steps that are at most so many times those over one show no drift
_CHANCE_SHARE = 0.5  # of a local variance's standard error, which is put down to chance
_MOST_BLOCKS = 1000
_SHORTEST_STRETCH = 10  # points with one variance
LONGEST_STORM = 20  # points: so many values hardly ever share a sign by chance
_SCALE_PRICE = 3.0  # times BIC's for one parameter: neighbouring errors may share a point
_SCALE_ERRORS = 3.0  # over the root of the length: two standard errors of a variance
_LEAST_SCALE = 0.25  # of the mean variance: a quiet stretch gets only so much more weight
_FREEDOMS = (2.0, 3.0, 4.5, 7.0, 12.0)  # of Student's t
_SLIGHT = 1e-3  # standard deviations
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
    median, size = running_median(y), len(y)
    if size < _SHORTEST_STRETCH:
        return y
    sizes = (y - median) / deviations
    is_outlier = np.abs(sizes) > -ndtri(_OUTLIER_CHANCE / (2 * size))
    if not is_outlier.any():
        return y
    if is_outlier.mean() < _RARE:  # then the rest is left as it is
        return np.where(is_outlier, median + _CLIP * deviations * np.sign(sizes), y)
    # The more outliers, the longer the run of them that chance makes, and that the median must not follow.
    rate, run = max(np.mean(sizes > _CLIP), np.mean(sizes < -_CLIP)), 3
    while run < _LONGEST_RUN and size * math.comb(2 * run - 2, run - 1) * rate**run > _OUTLIER_CHANCE / 2:
        run += 1
    if 3 < run < size / 4:
        windows = sliding_window_view(np.pad(y, run - 1, "reflect"), 2 * run - 1)
        median = np.concatenate([np.sort(windows[part])[:, run - 1] for part in slices(size, _MOST_SAMPLED)])
    if np.median(np.abs(y[2:] - y[:-2])) < _FLAT * np.median(np.abs(np.diff(y))) or not np.ptp(median):
        median[:run], median[-run:] = median[run], median[-run - 1]  # the mirror counts an outlier at an end twice
    return np.clip(y, median - _CLIP * deviations, median + _CLIP * deviations)


def local_variances(squares: Array, points: Indices, is_serial: bool) -> Array:
    """The mean of these squares where each change's test rests, less a margin for chance. At least 1."""
    size, sums = len(squares), np.append(0, np.cumsum(squares))
    lengths = np.diff(np.concatenate([[0], points, [size]]))
    found, sides = np.ones(len(points)), np.array([lengths[:-1], lengths[1:]])
    shares = 1 / sides / (1 / sides).sum(axis=0)
    for reach in [np.maximum(sides, _SHORTEST_STRETCH), *[np.full_like(sides, _SHORTEST_STRETCH)] * is_serial]:
        ends = np.array([points - reach[0], points, points + reach[1]]).clip(0, size)
        counts = np.diff(ends, axis=0)
        ratios = (shares * np.diff(sums[ends], axis=0) / counts).sum(axis=0)
        found = np.maximum(found, ratios / (1 + _CHANCE_SHARE * np.sqrt(2 * (shares**2 / counts).sum(axis=0))))
    return found


def storm_variances(squares: Array, points: Indices) -> Array:
    """For a change beside a short segment: how far the worst stretch of these squares exceeds Gaussian noise's worst.

    Where noise comes in storms, a few large values of one sign may be one more storm.
    """
    size, lengths = len(squares), np.diff(np.concatenate([[0], points, [len(squares)]]))
    is_short = np.minimum(lengths[1:], lengths[:-1]) < LONGEST_STORM
    if size < LONGEST_STORM or not is_short.any():
        return np.zeros(len(points))
    worst = sliding_window_view(squares, _SHORTEST_STRETCH).sum(axis=1).max()
    return is_short * worst / chdtri(_SHORTEST_STRETCH, 1 / size)


def scales(errors: Array, least_variance: float) -> Array:
    """The variance at each point, in proportion. It changes in steps, where the sizes of the errors clearly do."""
    size, roots = len(errors), np.sqrt(np.abs(errors))  # for Gaussian errors these are nearly Gaussian too
    firsts = np.arange(0, size, width := -(-size // _MOST_BLOCKS))
    masses = np.diff(firsts, append=size) * 1.0
    means, variance = np.add.reduceat(roots, firsts) / masses, float(roots.var())
    sums = np.cumsum(masses * (means - roots.mean()))
    if size < 2 * _SHORTEST_STRETCH or not np.ptp(sums) ** 2 > 1.5 * size * variance:  # too even to look further
        return np.ones(size)
    price, found_cuts = _SCALE_PRICE * math.log(size) * variance, partitions(means, masses, masses, 0, variance + TINY)
    starts = width * next(starts for starts, gains in found_cuts if gains.min(initial=np.inf) > price)
    starts = starts[(np.diff(starts, prepend=-size) >= _SHORTEST_STRETCH) & (starts <= size - _SHORTEST_STRETCH)]
    lengths = np.diff(starts, append=size)
    # By the mean size, which one large error moves less than it does the mean square.
    variances = np.pi / 2 * (np.add.reduceat(np.abs(errors), starts) / lengths) ** 2
    variances *= 1 + _SCALE_ERRORS / np.sqrt(lengths)  # a short stretch may be quiet by chance
    variances = np.maximum(variances, max(least_variance, float(_LEAST_SCALE * variances @ lengths / size)))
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
        sizes = np.abs(innovations) / math.sqrt(self._variance) + _SLIGHT
        # However large, a shock is no proof of a change where tails are heavy: the largest counts as the rarest of n.
        return (sizes / ndtri(np.maximum(stdtr(self.freedom, -sizes), 0.5 / len(sizes)))) ** 2


def _student(squares: Array, freedom: float) -> tuple[float, float, float]:
    """The deviance, the degrees of freedom, and the best squared scale."""
    sample = squares[:: -(-len(squares) // _MOST_SAMPLED)]
    variance = float(np.median(sample)) / 0.55
    for _ in range(4):
        variance = float(np.mean(sample * (freedom + 1) / (freedom + sample / variance)))
    constant = 2 * (gammaln(freedom / 2) - gammaln((freedom + 1) / 2)) + math.log(np.pi * freedom * variance)
    return len(squares) * constant + (freedom + 1) * np.log1p(squares / (freedom * variance)).sum(), freedom, variance
