"""From series in any units, with memory and outliers, to a `WhitePanel`."""

import math

import numpy as np

from parsimon.numerics.arma import recursion
from parsimon.numerics.hinges import unit_polynomials, without_shapes
from parsimon.runtime.threads import checkpoint
from parsimon.runtime.types import TINY, Array, Indices, Mask
from parsimon.series.pooling import LEAST_SIDE, WhitePanel
from parsimon.series.process import WHITE, Periodogram, Process
from parsimon.series.tails import running_median

_CLIP = 3.0  # standard deviations from the median of the neighbours
_NEIGHBOURS = 31  # points whose noise gives that at their middle
_PILOT_SERIES = 40  # enough to choose among partitions
_MOST_PILOT_CUTS = 300
_OWN_PRICE = 2.0  # in deviance, for a series to depart from the common process
_THINNING = 0.6  # from one partition's cuts to the next
_SOME_MEMORY = 0.2  # of the series: with fewer, changes are not passing for a memory
_UNDERSTATED = 4.0  # times a memory's length over the series': about what an estimate misses of a mean's variance
_COMMON = [
    WHITE,
    *(Process(first) for first in (-0.3, 0.1, 0.2, 0.3, 0.45, 0.6, 0.75, 0.9, 1.0)),
    *(Process(first, ratio=ratio) for first in (0.8, 0.95) for ratio in (1.0, 4.0, 16.0, 64.0)),
    *(Process(1.0, ratio=2.5**power) for power in range(20)),
]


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


class _Noises:
    """The noise of each series: one process that most have in common, or its own where that is clearly better.

    A memory too faint to show in one series would add up when they are pooled. And a series whose small change looks
    like a drift must not have it filtered away.
    """

    def __init__(self, residuals: Array, is_seen: Mask) -> None:
        checkpoint()
        self._periodograms = [Periodogram(row[seen]) for row, seen in zip(residuals, is_seen, strict=True)]
        price = math.log(residuals.shape[1])
        owns = [
            next(fit for fit in each.ranked() if not (fit[1].second and fit[1].ratio)) for each in self._periodograms
        ]
        own_scores = np.array([score + price * process.is_serial + _OWN_PRICE for score, process in owns])
        common = np.array([each.deviances(_COMMON) for each in self._periodograms])
        totals = np.minimum(common, own_scores[:, None]).sum(axis=0) + price * (np.arange(len(_COMMON)) > 0)
        best, self.score = int(totals.argmin()), float(totals.min())
        is_own = own_scores < common[:, best]
        self.processes = [own[1] if is_apart else _COMMON[best] for own, is_apart in zip(owns, is_own, strict=True)]

    @property
    def is_restless(self) -> bool:
        return bool(np.mean([process.is_serial for process in self.processes]) > _SOME_MEMORY)

    def deviance(self, processes: list[Process]) -> float:
        return sum(each.deviances([own])[0] for each, own in zip(self._periodograms, processes, strict=True))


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
    """Changes look like a memory in each series alone. Together, their common places tell the two apart."""
    some = np.unique(np.linspace(0, len(values) - 1, _PILOT_SERIES).astype(int))

    def noises(cuts: Indices) -> _Noises:
        return _Noises(_residuals(values[some], is_seen[some], x, has_slope[some], np.sort(cuts)), is_seen[some])

    best, uncut = np.arange(0), noises(np.arange(0))
    if not uncut.is_restless:
        return best
    spreads = np.array([np.diff(row[seen]).std() for row, seen in zip(values, is_seen, strict=True)]) / math.sqrt(2)
    panel = WhitePanel(values / (spreads[:, None] + TINY), one_row_if_alike(is_seen * 1.0), x, has_slope)
    cuts = np.array([found.point for found in panel.candidates(orders, math.log(len(x)))], dtype=int)
    cuts, least = cuts[: min(len(x) // (4 * LEAST_SIDE), _MOST_PILOT_CUTS)], uncut.score
    while len(cuts):
        cut, sizes = noises(cuts), len(cuts) * (1 + has_slope[some]).sum()
        # Occam's factor for each size, under a normal prior as wide as the sizes are, and the price of each place.
        gain = (uncut.deviance(cut.processes) - cut.deviance(cut.processes)) / sizes
        score = cut.score + sizes * (1 + math.log(max(gain, 1))) + len(cuts) * math.log(len(x))
        if score < least:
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


def white_panel(values: Array, is_seen: Mask, x: Array, has_slope: Mask, orders: list[int]) -> tuple[WhitePanel, bool]:
    """Each series through the filter of its own noise, with outliers pulled in. A stormy stretch weighs less.

    The flag says whether many series seem to have a memory or changes.
    """
    values = _residuals(values, is_seen, x, has_slope, np.arange(0))
    cuts, counts = _pilot_cuts(values, is_seen, x, has_slope, orders), is_seen.sum(axis=1)
    (white, shocks), memories = np.zeros((2, *values.shape)), np.zeros(len(values))
    residuals = _residuals(values, is_seen, x, has_slope, cuts)
    noises = _Noises(residuals, is_seen)
    for j, (seen, process) in enumerate(zip(is_seen, noises.processes, strict=True)):
        row, spread = _innovations(values[j, seen], process), _innovations(residuals[j, seen], process).std() + TINY
        middle = running_median(row)
        shocks[j, seen] = np.clip((row - middle) / spread, -_CLIP, _CLIP)
        white[j, seen] = middle / spread + shocks[j, seen]
        if 0 < process.first < 1:
            memories[j] = min(2 * process.first / (1 - process.first) / counts[j], 1)
    squares = (_residuals(white, is_seen, x, has_slope, cuts) ** 2).sum(axis=1)
    freedoms = np.maximum(counts - (len(cuts) + 1) * (1 + has_slope), counts / 2)
    white /= np.sqrt(squares / freedoms * (1 + _UNDERSTATED * memories) + TINY)[:, None]
    weights = one_row_if_alike(is_seen * 1.0) / _storminess(white, shocks, is_seen)
    return WhitePanel(white, weights, x, has_slope), noises.is_restless or len(cuts) > 0
