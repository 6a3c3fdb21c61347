"""Grids of alphas."""

from numbers import Integral
from typing import Any

import numpy as np

from parsimon.engine.solution import Limits, Stretch
from parsimon.problems.study import Fitter
from parsimon.runtime.errors import check_count
from parsimon.runtime.types import Array

DEFAULT_COUNT = 100
_MOST_EXTENSIONS = 4  # of a default grid, each by a third, for a score that still falls
_DEEPEST = 1e-30  # of the first alpha, whatever the units


def read_alphas(alphas: Any) -> int | Array:
    """A number of alphas, or the alphas themselves in the order given."""
    if alphas is None or isinstance(alphas, Integral):
        return DEFAULT_COUNT if alphas is None else check_count("alphas", alphas)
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


def default_grid(fitter: Fitter, count: int) -> Array:
    """Even in log alpha, from the empty model down."""
    return (fitter.top_alpha() or 1.0) * np.geomspace(1, fitter.depth, count)


def continue_grid(alphas: Array, count: int) -> Array:
    """The next `count` alphas, at the same spacing."""
    return alphas[-1] * (alphas[1] / alphas[0]) ** np.arange(1, count + 1)


class GrowingGrid:
    """The alphas that a rule tries, descending. Our own grid grows by a third at a time; the user's list does not."""

    def __init__(self, fitter: Fitter, alphas: int | Array) -> None:
        self.alphas = default_grid(fitter, alphas) if isinstance(alphas, int) else np.sort(alphas)[::-1]
        self.is_ours, self.third = isinstance(alphas, int), max(1, len(self.alphas) // 3)
        self.may_grow = self.is_ours and len(self.alphas) > 1 and fitter.can_deepen and fitter.top_alpha() > 0
        self._extensions = 0

    def grow(self, falls_short: bool, is_improving: bool) -> bool:
        """Whether it grew. `falls_short` is the fitter's view of the last alpha, and `is_improving` the rule's."""
        if not self.may_grow or self.alphas[-1] < _DEEPEST * self.alphas[0]:
            return False
        if not falls_short:
            self._extensions += 1
            if not is_improving or self._extensions > _MOST_EXTENSIONS:
                return False
        self.alphas = np.append(self.alphas, continue_grid(self.alphas, self.third))
        return True


def lowest_alpha(fitter: Fitter, end: Stretch, limits: Limits) -> float:
    """Where a default grid that has come to `end` should stop: there, or a decade past where it stops falling short."""
    alpha = first = float(end.alphas[-1])
    while alpha > _DEEPEST * fitter.top_alpha() and fitter.falls_short(end):
        alpha /= 10
        (end,) = fitter.solve(np.array([alpha]), limits, end.point(-1))
    return first if alpha == first else alpha / 10
