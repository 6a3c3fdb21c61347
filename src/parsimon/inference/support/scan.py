"""Short stretches of a signal that no polynomial fits, so that each holds a change.

The windows and their thresholds do not depend on the data, so one union bound covers every stretch that is reported.
"""

import math

import numpy as np
from scipy.ndimage import median_filter
from scipy.special import ndtri, stdtrit

from parsimon.penalties.differences.noise import has_ties, noise_level
from parsimon.runtime.types import Array, Indices

_SHIFTS = 4  # windows for each block's length
_CLIP = 2.0  # standard deviations


def _differences(y: Array, weights: Array, x: Array | None, order: int, lag: int) -> Array:
    """Divided differences of `order + 2` points, `lag` apart, with the variance of a point of weight 1."""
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


def _versions(
    y: Array, weights: Array, x: Array | None, order: int, level: float, size: float
) -> list[tuple[Array, float]]:
    """The signal and its noise level; if it has outliers, or blips among ties, then also with those pulled in."""
    differences, sizes = _differences(y, weights, x, order, 1), size * np.sqrt(weights)
    sigma = noise_level(differences, sizes)
    centre, spread = median_filter(y, 5, mode="mirror"), sigma / np.sqrt(weights)
    if not has_ties(differences, sizes) and (np.abs(y - centre) <= -ndtri(level / len(y)) * spread).all():
        return [(y, sigma)]
    clipped = np.clip(y, centre - _CLIP * spread, centre + _CLIP * spread)
    return [(y, sigma), (clipped, sigma)]


def scan(
    y: Array, weights: Array, x: Array, order: int, knots: Indices, level: float, size: float
) -> list[tuple[int, int]]:
    """Disjoint ranges of rows of D, with both ends included, each of which holds one of the rows `knots`.

    `y` should have its polynomial part taken out, and `size` is how large it was before.
    The narrowest ranges are taken first.
    """
    points, width = np.flatnonzero(weights), order + 2
    if len(points) <= width or not len(knots):
        return []
    is_taken = np.zeros(len(y), dtype=bool)
    y, weights, gaps = y[points], weights[points], np.diff(x[points])
    positions = None if not order or (gaps == gaps[0]).all() else x[points]
    versions = _versions(y, weights, positions, order, level, size)
    lags = np.unique(np.round(np.sqrt(2) ** np.arange(2 * math.log2(len(y) // width) + 1e-9)).astype(int))
    # Neighbouring differences share points, so the noise level has fewer degrees of freedom than there are points.
    freedom = (len(y) - order - 1) * math.comb(2 * order + 2, order + 1) ** 2 / math.comb(4 * order + 4, 2 * order + 2)
    found = []
    for lag in lags.tolist():
        starts = np.arange(0, len(y) - width * lag + 1, max(1, lag // _SHIFTS))
        threshold = -stdtrit(freedom, level / (2 * len(lags) * len(starts)))
        firsts, lasts = points[starts], points[starts + width * lag - 1] - order - 1
        sizes, taken = np.full(len(starts), np.inf), np.append(0, is_taken.cumsum())
        is_open = (np.searchsorted(knots, firsts) < np.searchsorted(knots, lasts, "right")) & (
            taken[firsts] == taken[lasts + 1]
        )
        if not is_open.any():
            continue
        for values, sigma in versions:  # `lag` consecutive differences share no point, so they are independent
            sums = np.append(0, _differences(values, weights, positions, order, lag).cumsum())
            sizes = np.minimum(sizes, np.abs(sums[starts + lag] - sums[starts]) / (sigma * math.sqrt(lag)))
        passing = np.flatnonzero(is_open & (sizes > threshold))
        for index in passing[np.argsort(-sizes[passing], kind="stable")].tolist():
            if not (stretch := is_taken[firsts[index] : lasts[index] + 1]).any():
                stretch[:] = True
                found.append((int(firsts[index]), int(lasts[index])))
    return sorted(found)
