"""The things that a model selects among: features, groups, knots or edges."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from parsimon.engine.composite import Point
from parsimon.engine.solution import Limits
from parsimon.penalties.items import Chosen, nonzero
from parsimon.problems.base import Problem
from parsimon.problems.grid import lowest_alpha
from parsimon.runtime.errors import NoSolutionError
from parsimon.runtime.types import Array, Indices

_STEP = 0.87  # from one alpha to the next
_STRIDE = 8  # alphas that are solved together
_DEPTH = 1e-4
_KNOT_WINDOWS = 25


def _grid(top: float, depth: float, floor: float) -> Array:
    if top <= floor:
        return np.empty(0)
    lowest = max(top * depth, floor)
    return np.append(top * _STEP ** np.arange(1, math.ceil(math.log(lowest / top, _STEP))), lowest)


def _points(problem: Problem, limits: Limits, floor: float) -> Iterator[Point]:
    depth = problem.depth if problem.kind == "graph" else min(problem.depth, _DEPTH)
    end = yield from problem.walk(_grid(problem.top_alpha(), depth, floor), limits, _STRIDE)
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

    def walk(self, rows: Indices, limits: Limits, floor: float) -> Iterator[Chosen]:
        """What the path on some rows selects, down to an alpha."""
        problem = self.problem.on(rows)
        if not self.problem.suits_blocks:
            problem = problem.expecting(_STRIDE)
        for point in _points(problem, limits, floor):
            items, sizes = problem.chosen(self._items, point)
            if self._width > 1:
                np.maximum.at(largest := np.zeros(len(self.labels)), items // self._width, sizes)
                items, sizes = nonzero(largest)
            yield Chosen(items[self.is_open[items]], sizes[self.is_open[items]])


def first_to_enter(selectable: Selectable, rows: Indices, most: int, limits: Limits, floor: float) -> Indices:
    """At most `most` items: where the path on these rows first holds that many. Rows with no solution select none."""
    if selectable.shortcut and (first := selectable.shortcut(rows, most, floor)) is not None:
        return first
    held = np.arange(0)
    try:
        for items, sizes in selectable.walk(rows, limits, floor):
            if len(items) > most:
                # Those that were in already stay, and then the largest. Among equals, order must not decide.
                ranks = sizes + 2 * sizes.max() * np.isin(items, held)
                return items[ranks > np.sort(ranks)[-most - 1]]
            if len(held := items) == most:
                break
    except NoSolutionError:
        pass
    return held
