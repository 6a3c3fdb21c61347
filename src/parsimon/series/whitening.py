"""From series in any units, with memory and outliers, to a `Panel`."""

import math

import numpy as np

from parsimon.numerics.arma import recursion
from parsimon.numerics.hinges import unit_polynomials, without_shapes
from parsimon.runtime.threads import checkpoint
from parsimon.runtime.types import TINY, Array, Indices, Mask
from parsimon.series.pooling import LEAST_SIDE, Panel
from parsimon.series.process import Periodogram, Process
from parsimon.series.tails import running_median

_CLIP = 3.0  # standard deviations from the median of the neighbours
_NEIGHBOURS = 31  # points whose noise gives that at their middle
_PILOT_SERIES = 40  # enough to choose among partitions
_PILOT_PRICE = 3.0  # of a cut, in each series' deviance: one that follows a drift gains less
_THINNING = 0.6  # from one partition's cuts to the next
_SOME_MEMORY = 0.2  # of the series: with fewer, changes are not passing for a memory
_UNDERSTATED = 4.0  # times a memory's length over the series': about what an estimate misses of a mean's variance


def one_row_if_alike(weights: Array) -> Array:
    return weights if (weights != weights[0]).any() else weights[:1]


def _residuals(values: Array, is_seen: Mask, x: Array, has_slope: Mask, cuts: Indices) -> Array:
    """From a level, or a line, on each piece."""
    residuals = np.empty(values.shape)
    for piece in map(slice, [0, *cuts], [*cuts, len(x)]):
        weights = is_seen[:, piece] * 1.0
        shapes = unit_polynomials(weights, x[piece], int(has_slope.any()))
        shapes[1:] = [line * has_slope[:, None] for line in shapes[1:]]
        residuals[:, piece] = without_shapes(values[:, piece], weights, shapes)
    return residuals * is_seen


def _noise(residuals: Array) -> tuple[Process, float]:
    """The best process that `_innovations` can undo, and the least deviance of any."""
    checkpoint()
    ranked = [each for each in Periodogram(residuals).ranked() if not (each[1].second and each[1].ratio)]
    return ranked[0][1], min(score - process.price(len(residuals)) for score, process in ranked if not process.second)


def _innovations(values: Array, process: Process) -> Array:
    """Each point's error of prediction from the earlier ones. The past is taken to mirror the start."""
    if not process.is_serial:
        return values
    errors = np.convolve(np.append(values[::-1], values), np.append(1, np.negative(process.coefficients)))[:-2]
    if process.ratio:  # the errors that are added to an autoregression make it a moving average too
        half = (1 / process.ratio + 1 + process.first**2) / (2 * process.first)
        errors[0] = 0.0
        errors = recursion(np.array([half - math.sqrt(half**2 - 1)]), errors)
    return errors[len(values) :]


def _pilot_cuts(values: Array, is_seen: Mask, x: Array, has_slope: Mask, orders: list[int]) -> Indices:
    """Many changes look like a memory in each series alone. Together, their common places tell the two apart."""
    some = np.unique(np.linspace(0, len(values) - 1, _PILOT_SERIES).astype(int))

    def noises(cuts: Indices) -> list[tuple[Process, float]]:
        residuals = _residuals(values[some], is_seen[some], x, has_slope[some], np.sort(cuts))
        return [_noise(row[seen]) for row, seen in zip(residuals, is_seen[some], strict=True)]

    best, uncut = np.arange(0), noises(np.arange(0))
    if np.mean([process.is_serial for process, _ in uncut]) <= _SOME_MEMORY:
        return best
    spreads = np.array([np.diff(row[seen]).std() for row, seen in zip(values, is_seen, strict=True)]) / math.sqrt(2)
    panel = Panel(values / (spreads[:, None] + TINY), one_row_if_alike(is_seen * 1.0), x, has_slope)
    cuts = np.array([found.point for found in panel.candidates(orders, 2 * math.log(len(x)))], dtype=int)
    cuts, least = cuts[: len(x) // (4 * LEAST_SIDE)], sum(deviance for _, deviance in uncut)
    price = max(_PILOT_PRICE * len(some), len(some) + 2 * math.log(len(x)))
    while len(cuts):
        if (score := sum(deviance for _, deviance in noises(cuts)) + price * len(cuts)) < least:
            best, least = cuts, score
        cuts = cuts[: int(_THINNING * len(cuts))]
    return np.sort(best)


def _nearby_sums(values: Array) -> Array:
    return np.convolve(values, np.ones(_NEIGHBOURS))[_NEIGHBOURS // 2 :][: len(values)]


def _storminess(white: Array, shocks: Array, is_seen: Mask) -> Array:
    """The variance at each point, where the series together show beyond chance that it is above 1."""
    roughness = np.zeros(white.shape)
    for j, seen in enumerate(is_seen):
        squares = np.diff(white[j, seen], prepend=white[j, seen][1]) ** 2
        roughness[j, seen] = squares / (squares.mean() + TINY)
    counts = np.maximum(is_seen.sum(axis=0), 1)
    totals, readings = map(_nearby_sums, (roughness.sum(axis=0), counts))
    nearby = totals / readings - np.sqrt(3 / readings)  # squared differences of neighbours have that variance
    own = (shocks**2).sum(axis=0) / counts - _CLIP * np.sqrt(2 / counts)
    return np.maximum(np.maximum(nearby, own), 1)


def white_panel(values: Array, is_seen: Mask, x: Array, has_slope: Mask, orders: list[int]) -> Panel:
    """Each series through the filter of its own noise, with outliers pulled in. A stormy stretch weighs less."""
    values = _residuals(values, is_seen, x, has_slope, np.arange(0))
    cuts, counts = _pilot_cuts(values, is_seen, x, has_slope, orders), is_seen.sum(axis=1)
    (white, shocks), memories = np.zeros((2, *values.shape)), np.zeros(len(values))
    for j, (seen, residuals) in enumerate(zip(is_seen, _residuals(values, is_seen, x, has_slope, cuts), strict=True)):
        process = _noise(residuals[seen])[0]
        row, spread = _innovations(values[j, seen], process), _innovations(residuals[seen], process).std() + TINY
        middle = running_median(row)
        shocks[j, seen] = np.clip((row - middle) / spread, -_CLIP, _CLIP)
        white[j, seen] = middle / spread + shocks[j, seen]
        if 0 < process.first < 1:
            memories[j] = min(2 * process.first / (1 - process.first) / counts[j], 1)
    squares = (_residuals(white, is_seen, x, has_slope, cuts) ** 2).sum(axis=1)
    freedoms = np.maximum(counts - (len(cuts) + 1) * (1 + has_slope), counts / 2)
    white /= np.sqrt(squares / freedoms * (1 + _UNDERSTATED * memories) + TINY)[:, None]
    return Panel(white, one_row_if_alike(is_seen * 1.0) / _storminess(white, shocks, is_seen), x, has_slope)
