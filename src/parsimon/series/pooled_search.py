"""The changes that a `WhitePanel` shows once its evidence is pooled."""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from parsimon.runtime.threads import checkpoint
from parsimon.series.pooling import LEAST_SIDE, Evidence, Place, WhitePanel

_MOST_SWEEPS = 4  # that move places and drop nothing


class PooledChange(NamedTuple):
    place: Place
    evidence: Evidence
    start: int  # of the window between its neighbours
    stop: int


def pooled_changes(
    panel: WhitePanel, orders: list[int], level: float, is_confirmed: Callable[[PooledChange], bool]
) -> list[PooledChange]:
    """Each is at its best place between its neighbours, passes a test there, and is confirmed."""
    size = len(panel.x)
    if size < 2 * LEAST_SIDE:
        return []
    # A test for each place, each length of window, each shape and each of the two statistics.
    tail = level / (size * math.log(size) * len(orders) * 2)

    @cache
    def between(start: int, stop: int) -> PooledChange:
        checkpoint()
        return PooledChange(*panel.best(start, stop, orders, level), start, stop)

    points = sorted(found.point for found in panel.candidates(orders, -math.log(tail)))
    while True:  # what is not confirmed may be a drift, so its neighbours must pass again without it
        found = _settled(points, between, size, tail)
        points = [change.place.point for change in found if is_confirmed(change)]
        if len(points) == len(found):
            return found


def _settled(
    points: list[int], between: Callable[[int, int], PooledChange], size: int, tail: float
) -> list[PooledChange]:
    """After each has moved to its best place, and those that fail have gone, the weakest first."""
    sweeps = 0
    while True:
        ends, found = [0, *points, size], []
        for k in range(1, len(ends) - 1):
            found.append(change := between(ends[k - 1], ends[k + 1]))
            if change.place.point > change.start:
                ends[k] = change.place.point
        # Two that share one change both fail, and only one may go.
        chances = [0.0, *(change.evidence.chance for change in found), 0.0]
        peaks = zip(ends[1:], chances, chances[1:], chances[2:], strict=False)
        kept = [point for point, before, own, after in peaks if not (own > tail and before < own >= after)]
        sweeps += len(kept) == len(points)
        if kept == points or sweeps > _MOST_SWEEPS:
            return [change for change in found if change.evidence.chance <= tail]
        points = kept
