"""Level steps in a signal under a loss with kinks, exactly, in time `n log n`.

The least cost of the points so far is convex and piecewise linear in the level of the last. Its slope rises by a step
at each target. An edge cuts the slope off at the edge's own price, which takes steps from both ends, so two heaps hold
them. Where it was cut off limits that point's level, given the next.
"""

from typing import NamedTuple

import numpy as np

from parsimon.losses.base import Loss
from parsimon.runtime.jit import helper, kernel, plain_zero
from parsimon.runtime.types import Array, Indices

_TIE = 1e-13  # of the slope's whole range: so near its limit, it has reached it


class _Rows(NamedTuple):
    """In the order of their points."""

    starts: Indices  # of each point's rows, and then the end
    targets: Array
    below: Array  # the weighted slope of the loss, under the target
    above: Array


@helper
def _push(heap: Indices, size: int, row: int, targets: Array, side: float) -> None:
    """At the top is the least of `side * targets`."""
    at = size
    while at and side * targets[heap[(at - 1) // 2]] > side * targets[row]:
        heap[at] = heap[(at - 1) // 2]
        at = (at - 1) // 2
    heap[at] = row


@helper
def _pop(heap: Indices, size: int, targets: Array, side: float) -> None:
    """`size` is what is left."""
    at, row = 0, heap[size]
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size and side * targets[heap[child + 1]] < side * targets[heap[child]]:
            child += 1
        if side * targets[heap[child]] >= side * targets[row]:
            break
        heap[at], at = heap[child], child
    heap[at] = row


@helper
def _cut(
    heap: Indices, size: int, rises: Array, targets: Array, side: float, excess: float, tie: float
) -> tuple[int, float]:
    """Take `excess` from the slope's steps at one end. Returns the heap's size, and the level at which that ended."""
    level = -side * np.inf
    while excess > tie and size:
        row = heap[0]
        if rises[row] > 0:  # else the other end has used it up
            taken = min(rises[row], excess)
            rises[row] -= taken
            excess, level = excess - taken, targets[row]
        if rises[row] <= 0:
            size -= 1
            _pop(heap, size, targets, side)
    return size, level


@kernel
def _levels(rows: _Rows, prices: Array, rises: Array, heaps: Indices, limits: Array, levels: Array) -> None:
    """`prices[j]` is that of the edge after point `j`, and the last is zero."""
    starts, targets = rows.starts, rows.targets
    fall = climb = 0.0  # the sizes of the slope, far below and far above
    lows = highs = plain_zero()
    for j in range(len(prices)):
        for row in range(starts[j], starts[j + 1]):
            rises[row] = rows.above[row] - rows.below[row]
            fall, climb = fall - rows.below[row], climb + rows.above[row]
            _push(heaps[0], lows, row, targets, 1.0)
            _push(heaps[1], highs, row, targets, -1.0)
            lows, highs = lows + 1, highs + 1
        tie = _TIE * (fall + climb)
        lows, limits[0, j] = _cut(heaps[0], lows, rises, targets, 1.0, fall - prices[j], tie)
        highs, limits[1, j] = _cut(heaps[1], highs, rises, targets, -1.0, climb - prices[j], tie)
        fall, climb = min(fall, prices[j]), min(climb, prices[j])
    level = levels[-1]
    for j in range(len(prices) - 1, -1, -1):
        levels[j] = level = min(max(level, limits[0, j]), limits[1, j])


@helper
def _slope_range(rows: _Rows, first: int, last: int, level: float) -> tuple[float, float]:
    least = most = 0.0
    for row in range(first, last):
        least += rows.above[row] if level > rows.targets[row] else rows.below[row]
        most += rows.above[row] if level >= rows.targets[row] else rows.below[row]
    return least, most


@kernel
def _slopes(rows: _Rows, prices: Array, levels: Array, limits: Array, slopes: Array) -> None:
    """The rows' subgradients. Their running sum keeps within each edge's price, and meets it at a step."""
    starts, count = rows.starts, len(prices)
    low = high = 0.0
    for j in range(count):
        limits[0, j], limits[1, j] = low, high  # what the sum can be before this point
        least, most = _slope_range(rows, starts[j], starts[j + 1], levels[j])
        step = levels[min(j + 1, count - 1)] - levels[j]
        floor, ceiling = prices[j] if step > 0 else -prices[j], -prices[j] if step < 0 else prices[j]
        low, high = min(max(low + least, floor), ceiling), min(max(high + most, floor), ceiling)
    total = 0.0
    for j in range(count - 1, -1, -1):
        least, most = _slope_range(rows, starts[j], starts[j + 1], levels[j])
        before = min(max(total - (least + most) / 2, limits[0, j]), limits[1, j])
        share = min(max((total - before - least) / (most - least), 0.0), 1.0) if most > least else 0.0
        for row in range(starts[j], starts[j + 1]):
            part = share if levels[j] == rows.targets[row] else 1.0 * (levels[j] > rows.targets[row])
            slopes[row] = rows.below[row] + part * (rows.above[row] - rows.below[row])
            total -= slopes[row]


class KinkChain:
    """`points` are the coefficients along the line, and `seen` is the one that each row observes."""

    def __init__(self, points: Indices, weights: Array, seen: Indices, loss: Loss) -> None:
        # From the last point to the first, so that one without a row repeats the one before it.
        self._points, self._weights = points[::-1], np.append(weights[::-1], 0.0)
        places, (tilt, radius) = np.argsort(self._points)[seen], loss.kink
        self._order = order = np.argsort(places, kind="stable")
        starts, row_weights = np.searchsorted(places[order], np.arange(len(points) + 1)), loss.weights[order]
        self._rows = _Rows(starts, loss.targets[0, order], (tilt - radius) * row_weights, (tilt + radius) * row_weights)

    def solve(self, coef: Array, alpha: float) -> Array:
        """Update `coef`, and return its dual point."""
        prices, levels, count = alpha * self._weights, coef[self._points], len(self._order)
        limits, slopes, dual = np.empty((2, len(levels))), np.empty(count), np.empty(count)
        _levels(self._rows, prices, slopes, np.empty((2, count), np.int64), limits, levels)
        _slopes(self._rows, prices, levels, limits, slopes)
        coef[self._points], dual[self._order] = levels, slopes
        return dual
