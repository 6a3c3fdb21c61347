"""The things that a model selects among: features, groups, knots or edges."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from parsimon.engine.composite import Point
from parsimon.engine.solution import Limits, Stretch
from parsimon.penalties.items import Chosen, nonzero
from parsimon.problems.base import Problem
from parsimon.problems.grid import lowest_alpha
from parsimon.runtime.errors import NoSolutionError
from parsimon.runtime.types import Array, Indices

_STEP = 0.87  # from one alpha to the next
_STRIDE = 8  # alphas that are solved together
_DEPTH = 1e-4
# On this many rows the halves' paths are so alike that each can start this many alphas before the first one ended.
_TALL, _LEAD = 20_000, 3
_KNOT_WINDOWS = 25


def _grid(top: float, depth: float, floor: float) -> Array:
    if top <= floor:
        return np.empty(0)
    lowest = max(top * depth, floor)
    return np.append(top * _STEP ** np.arange(1, math.ceil(math.log(lowest / top, _STEP))), lowest)


def _points(problem: Problem, limits: Limits, floor: float, start: Point | None) -> Iterator[Point]:
    depth = problem.depth if problem.kind == "graph" else min(problem.depth, _DEPTH)
    grid = _grid(problem.top_alpha(), depth, floor)
    if start is not None and len(rest := grid[grid <= start.alpha]):
        end = yield from problem.walk(rest, limits, _LEAD + 2, Stretch.of(start))
    else:
        end = yield from problem.walk(grid, limits, _STRIDE)
    if end and (alpha := end.alphas[-1]) > floor:
        yield from problem.walk(_grid(alpha, 0.0, max(floor, lowest_alpha(problem, end, limits))), limits, _STRIDE, end)


class Selectable:
    """A problem's items as stability selection counts them: along a line, in windows of `width` positions."""

    def __init__(self, problem: Problem, resolution: int | None) -> None:
        items = self._items = problem.items.counted
        self.problem, self.noun, self.shortcut = problem, items.counted_noun, problem.homotopy(_DEPTH)
        self.labels: Sequence[Any] = items.labels
        self.is_open = problem.open_items(items)
        # Where a slope changes is known far less well than where a level does.
        usual = max(1, len(items.labels) // _KNOT_WINDOWS) if items.reach > 1 else 1
        self._width = width = (resolution or usual) if items.reach else 1
        if width > 1:
            labels = items.labels
            self.labels = [(labels[i], labels[min(i + width, len(labels)) - 1]) for i in range(0, len(labels), width)]
            self.is_open = np.ones(len(self.labels), dtype=bool)

    def head_start(self, rows: Indices, most: int, limits: Limits, floor: float) -> Point | None:
        """A point on these rows' path, shortly before it holds `most`, if other halves would gain by starting there."""
        problem: Any = self.problem
        if problem.kind != "regression" or problem.places() is not None or problem.suits_blocks or self.shortcut:
            return None
        if len(rows) < max(_TALL, 100 * len(self.labels)) or problem.data.y.shape[1] > 1:
            return None
        if problem.bounds is not None or problem.constraints is not None or problem.through_origin:
            return None  # in another half's units the point may break them
        points = []
        with suppress(NoSolutionError):
            for point, (items, _) in self.walk(rows, limits, floor):
                points.append(point)
                if len(items) >= most:
                    break
        return points[-1 - _LEAD] if len(points) > 2 * _LEAD else None

    def walk(
        self, rows: Indices, limits: Limits, floor: float, start: Point | None = None
    ) -> Iterator[tuple[Point, Chosen]]:
        """The path on some rows and what it selects, down to an alpha."""
        problem = self.problem.on(rows)
        if not self.problem.suits_blocks:
            problem = problem.expecting(_STRIDE)
        for point in _points(problem, limits, floor, start):
            items, sizes = problem.chosen(self._items, point)
            if self._width > 1:
                np.maximum.at(largest := np.zeros(len(self.labels)), items // self._width, sizes)
                items, sizes = nonzero(largest)
            yield point, Chosen(items[self.is_open[items]], sizes[self.is_open[items]])


def first_to_enter(
    selectable: Selectable, rows: Indices, most: int, limits: Limits, floor: float, start: Point | None = None
) -> Indices:
    """At most `most` items: where the path on these rows first holds that many. Rows with no solution select none."""
    if selectable.shortcut and (first := selectable.shortcut(rows, most, floor)) is not None:
        return first
    held = np.arange(0)
    try:
        for step, (_, (items, sizes)) in enumerate(selectable.walk(rows, limits, floor, start)):
            if start is not None and not step and len(items) >= most:  # it started too late
                return first_to_enter(selectable, rows, most, limits, floor)
            if len(items) > most:
                # Those that were in already stay, and then the largest. Among equals, order must not decide.
                ranks = sizes + 2 * sizes.max() * np.isin(items, held)
                return items[ranks > np.sort(ranks)[-most - 1]]
            if len(held := items) == most:
                break
    except NoSolutionError:
        pass
    return held
