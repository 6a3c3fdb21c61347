"""Short stretches of a signal that no polynomial fits, so that each holds a change.

The windows do not depend on the data, so one union bound covers every stretch that is reported.
"""

import math

import numpy as np
from scipy.special import stdtrit

from parsimon.inference.support.located import Ranges
from parsimon.penalties.differences.line import ObservedLine, divided_differences, running_median
from parsimon.penalties.differences.serial import SerialNoise, has_heavy_tails
from parsimon.runtime.cached import cached_property
from parsimon.runtime.types import EPS, Array, Indices

_SHIFTS = 4  # windows for each block's length
_CLIP = 2.0  # standard deviations


class _Version:
    """The signal, or the signal with its outliers pulled in."""

    def __init__(self, y: Array, weights: Array, x: Array | None, order: int) -> None:
        self.y, self.weights, self.x, self.order = y, weights, x, order
        self.is_even = x is None and not np.ptp(weights)

    @cached_property
    def _sums(self) -> tuple[Array, float]:
        """The running sums, and what rounding may add to them at each point."""
        sums = np.append(0, self.y.cumsum())
        return sums, 2**self.order * EPS * float(np.abs(sums).max())

    def sizes(self, starts: Indices, lag: int) -> Array:
        """Of the windows' contrasts, which under independent noise have the variance of a point of weight 1."""
        if not self.is_even:  # `lag` consecutive differences share no point, so they are independent
            sums = np.append(0, divided_differences(self.y, self.weights, self.x, self.order, lag).cumsum())
            return np.abs(sums[starts + lag] - sums[starts]) / math.sqrt(lag)
        (sums, rounding), blocks = self._sums, self.order + 2
        contrasts = sum((-1) ** m * math.comb(blocks, m) * sums[starts + m * lag] for m in range(blocks + 1))
        variance = lag * math.comb(2 * blocks - 2, blocks - 1) / self.weights[0]
        return (np.abs(contrasts) - lag * rounding) / math.sqrt(variance)


def _without_shocks(y: Array, noise: SerialNoise) -> Array:
    """With its innovations pulled in. Noise with a memory carries a large one on, so that it looks like a step."""
    innovations = noise.process.whiten(y)
    centre, reach = running_median(innovations), _CLIP * noise.spread
    excess = innovations - np.clip(innovations, centre - reach, centre + reach)
    excess[0] = 0.0
    return y - noise.process.colour(excess)


def _versions(line: ObservedLine, level: float) -> list[_Version]:
    """A window must pass in each. Outliers, and blips among ties, call for a second."""
    signals, weights, noise = [line.y], line.weights, line.serial
    if line.has_ties or (line.without_outliers(level) != line.y).any():
        signals.append(line.clipped(_CLIP))
    if noise:
        signals, weights = [y - noise.season for y in signals], np.ones(len(weights))
        if noise.process.parameters and has_heavy_tails(noise.innovations):
            signals.append(_without_shocks(signals[0], noise))
    return [_Version(y, weights, line.uneven_positions, line.order) for y in signals]


def scan(line: ObservedLine, knots: Indices, level: float) -> Ranges:
    """Disjoint ranges of rows of D, each of which holds one of the rows `knots`. The narrowest are taken first."""
    if not (line.is_testable and len(knots)):
        return []
    points, order, noise, versions = line.points, line.order, line.serial, _versions(line, level)
    count, width = len(points), order + 2
    lags = np.unique(np.round(np.sqrt(2) ** np.arange(2 * math.log2(count // width) + 1e-9)).astype(int))
    # Neighbouring differences share points, so the noise level has fewer degrees of freedom than there are points.
    freedom = (count - order - 1) * math.comb(2 * order + 2, order + 1) ** 2 / math.comb(4 * order + 4, 2 * order + 2)
    freedoms = np.minimum(freedom, noise.freedom(lags)) if noise else np.full(len(lags), freedom)
    knots_before = np.append(0, np.bincount(knots, minlength=line.length).cumsum())
    is_taken, taken_before, found = np.zeros(line.length, dtype=bool), np.zeros(line.length + 1, int), []
    for lag, freedom in zip(lags.tolist(), freedoms.tolist(), strict=True):
        starts = np.arange(0, count - width * lag + 1, max(1, lag // _SHIFTS))
        threshold = -stdtrit(freedom, level / (2 * len(lags) * len(starts)))
        firsts, stops = points[starts], points[starts + width * lag - 1] - order
        is_open = (knots_before[firsts] < knots_before[stops]) & (taken_before[firsts] == taken_before[stops])
        if not is_open.any():
            continue
        starts, firsts, stops = starts[is_open], firsts[is_open], stops[is_open]
        sizes = np.min([version.sizes(starts, lag) for version in versions], axis=0)
        sizes /= noise.window_spreads(starts, lag, order) if noise else line.sigma_within_pieces
        passing = np.flatnonzero(sizes > threshold)
        for index in passing[np.argsort(-sizes[passing], kind="stable")].tolist():
            if not (stretch := is_taken[firsts[index] : stops[index]]).any():
                stretch[:] = True
                found.append((int(firsts[index]), int(stops[index]) - 1))
        if len(passing):
            taken_before[1:] = is_taken.cumsum()
    return sorted(found)
