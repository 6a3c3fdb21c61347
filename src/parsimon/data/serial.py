"""Quick looks at series: whether they are white noise, and whether their order is only that of a sorted file."""

import numpy as np
from scipy import fft
from scipy.optimize import isotonic_regression
from scipy.special import chdtrc

from parsimon.numerics.autoregression import LONGEST_LAG
from parsimon.numerics.tolerances import TINY
from parsimon.runtime.types import Array, Indices, Mask

_SHORTEST = 8  # points: fewer show no order
_LAGS = np.array([1, 4, LONGEST_LAG])  # of the portmanteau tests: for short memory, long memory and seasons
_OUT_OF_STEP = 0.05  # the share of rows at which a sorted column may start again, as when sorted within sites
_ROUNDING = 1e-12
_SLOW_LAGS, _SLOW = 5, 1.0  # autocorrelations, and their sum: past it, noise like that triples a variance or so
_CLEAR = 3.0  # standard errors
_ROWS_IN_BIN, _MOST_BINS = 15, 20  # for a step function of the target


def is_white(series: Array, ages: Indices, alarm: float) -> Mask:
    """Of each row of `series`: whether it has no memory, no cycle and no trend. Noise fails with chance `alarm`."""
    size = len(ages)
    series = series.reshape(-1, size)
    if size < _SHORTEST:
        return np.ones(len(series), dtype=bool)
    series, elapsed = series - series.mean(axis=1, keepdims=True), ages - ages.mean()
    energy, length = np.vecdot(series, series) + TINY, fft.next_fast_len(size, real=True)
    power = np.abs(fft.rfft(series, length)) ** 2 / energy[:, None]
    lags = np.minimum(_LAGS, size // 4)
    correlations = fft.irfft(power, length)[:, 1 : lags[-1] + 1]
    memory = chdtrc(lags, size * (correlations**2).cumsum(axis=1)[:, lags - 1]).min(axis=1)
    cycle = size / 2 * np.exp(-power.max(axis=1))
    trend = chdtrc(1, size * (series @ elapsed) ** 2 / energy / (elapsed @ elapsed + TINY))
    return np.minimum(memory, np.minimum(cycle, trend)) > alarm / (len(lags) + 2)


def has_memory(series: Array) -> bool:
    """Whether neighbours are clearly alike, in the rows of `series` together. They have mean zero."""
    lagged = np.vdot(series[:, 1:], series[:, :-1])
    return bool(lagged > _CLEAR * np.vdot(series, series) / np.sqrt(series.size))


def only_repeats(series: Array, ages: Indices, alarm: float) -> bool:
    """Whether the rows of `series` are white but for points that are written several times over, in all at once."""
    is_new = np.append(True, (np.abs(np.diff(series)) > _ROUNDING * np.ptp(series, axis=1)[:, None]).any(axis=0))
    firsts = series[:, is_new]
    # Few distinct values would repeat by chance, or through memory.
    if is_new.all() or 2 * len(np.unique(firsts.sum(axis=0))) < is_new.sum():
        return False
    return bool(is_white(firsts, ages[is_new], alarm / len(series)).all())


def is_in_step(target: Array, ages: Indices) -> bool:
    """Whether it all but never falls along its series, or all but never rises."""
    steps = np.diff(target)[ages[1:] > 0]
    return bool(min((steps > 0).sum(), (steps < 0).sum()) <= _OUT_OF_STEP * len(steps))


def only_climbs(target: Array, ages: Indices) -> bool:
    """Whether it is a steady rise or fall plus white noise, as when the rows are sorted by something like it."""
    elapsed, centred = ages - ages.mean(), target - target.mean()
    rise = centred @ elapsed / np.sqrt((centred @ centred) * (elapsed @ elapsed) + TINY)
    if abs(rise) * np.sqrt(len(ages)) < _CLEAR:
        return False
    return not has_memory(_without_climb(centred, ages)[None])


def wanders(series: Array) -> bool:
    """Whether it has a long memory, besides any steady rise or fall."""
    rest = _without_climb(series - series.mean(), np.arange(len(series)))
    if rest @ rest < _ROUNDING * len(rest) * series.var() or len(rest) < 3 * _SLOW_LAGS:
        return False
    return bool(sum(rest[lag:] @ rest[:-lag] for lag in range(1, _SLOW_LAGS + 1)) > _SLOW * (rest @ rest))


def _without_climb(centred: Array, ages: Indices) -> Array:
    counts, is_rising = np.bincount(ages), bool(centred @ ages > 0)
    means = np.bincount(ages, centred) / counts
    return centred - isotonic_regression(means, weights=counts, increasing=is_rising).x[ages]


def bins(target: Array) -> Array:
    """Indicators of its quantiles, as rows."""
    count = int(np.clip(len(target) // _ROWS_IN_BIN, 1, _MOST_BINS))
    labels = np.searchsorted(np.sort(target), target) * count // len(target)
    return (labels == np.arange(count)[:, None]).astype(float)
