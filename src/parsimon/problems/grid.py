"""Grids of alphas."""

from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from parsimon.engine.solution import Limits, Stretch
from parsimon.runtime.errors import check_count
from parsimon.runtime.types import Array

if TYPE_CHECKING:
    from parsimon.problems.base import Problem

DEFAULT_COUNT = 100
_MOST_EXTENSIONS = 4  # of a default grid, each by a third, for a score that still falls
_DEEPEST = 1e-30  # of the first alpha, whatever the units


def read_alphas(alphas: Any, default: int = DEFAULT_COUNT) -> int | Array:
    """A number of alphas, or the alphas themselves in the order given."""
    if alphas is None or isinstance(alphas, Integral):
        return default if alphas is None else check_count("alphas", alphas)
    try:
        values = np.array(alphas, dtype=float, ndmin=1)
    except (TypeError, ValueError):
        raise ValueError(f"alphas must be a count or a list of numbers; got {alphas!r}.") from None
    if values.ndim != 1 or not len(values):
        raise ValueError(f"alphas must be a flat list with at least one number; got shape {values.shape}.")
    if (bad := ~(np.isfinite(values) & (values >= 0))).any():
        raise ValueError(f"alphas[{bad.argmax()}] is {values[bad.argmax()]:g}; each must be finite, and zero or more.")
    return values


def grid_size(alphas: int | Array) -> int:
    return alphas if isinstance(alphas, int) else len(alphas)


def default_grid(problem: "Problem", count: int) -> Array:
    """Even in log alpha, from the empty model down."""
    return (problem.top_alpha() or 1.0) * np.geomspace(1, problem.depth, count)


def continue_grid(alphas: Array, count: int) -> Array:
    """The next `count` alphas, at the same spacing."""
    return alphas[-1] * (alphas[1] / alphas[0]) ** np.arange(1, count + 1)


class Grid:
    """The alphas that a rule tries, descending. Our own grid grows by a third at a time; the user's list does not."""

    def __init__(self, problem: "Problem", alphas: int | Array) -> None:
        self.alphas = default_grid(problem, alphas) if isinstance(alphas, int) else np.sort(alphas)[::-1]
        self.is_ours, self.third = isinstance(alphas, int), max(1, len(self.alphas) // 3)
        self.may_grow = self.is_ours and len(self.alphas) > 1 and problem.can_deepen and problem.top_alpha() > 0
        self.planned, self._extensions = len(self.alphas), 0

    def next_stop(self, count: int) -> int:
        """How far folds that have this many alphas go before their scores are compared."""
        return len(self.alphas)

    def is_over(self, scores: Any, price: float = 0.0) -> bool:
        """Whether these scores make the rest of the grid pointless. A criterion gives the `price` of a parameter."""
        return False

    def split_step(self, count: int) -> bool:
        """After `count` alphas the next structure had no score. Whether the grid now tries alphas in between."""
        return False

    def grow(self, falls_short: bool, is_improving: bool) -> bool:
        """Whether it grew. `falls_short` is the problem's view of the last alpha, and `is_improving` the rule's."""
        if not self.may_grow or self.alphas[-1] < _DEEPEST * self.alphas[0]:
            return False
        if not falls_short:
            self._extensions += 1
            if not is_improving or self._extensions > _MOST_EXTENSIONS:
                return False
        self.alphas = np.append(self.alphas, continue_grid(self.alphas, self.third))
        return True


def lowest_alpha(problem: "Problem", end: Stretch, limits: Limits) -> float:
    """Where a default grid that has come to `end` should stop: there, or a decade past where it stops falling short."""
    alpha = first = float(end.alphas[-1])
    while alpha > _DEEPEST * problem.top_alpha() and problem.falls_short(end):
        alpha /= 10
        end = problem.solve(alpha, limits, end.point(-1))
    return first if alpha == first else alpha / 10
