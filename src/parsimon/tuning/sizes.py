"""`max_features`: the alphas at which a fit selects few enough items."""

from typing import Any

import numpy as np

from parsimon.engine.path_loop import warn_if_short
from parsimon.engine.solution import Limits, Stretch
from parsimon.problems.base import Problem
from parsimon.problems.grid import default_grid, lowest_alpha
from parsimon.runtime.errors import NoSolutionError, check_count, counted
from parsimon.runtime.types import Array

_DROPS = 3  # a path can shed a few items again
_STRIDE = 10  # alphas that are solved together
_PARTS = 4  # into which a step is split, if it skips a size
_SIMULTANEOUS = 1e-4  # of alpha: items that enter closer together than this enter at once
_RAISES = np.geomspace(10, 1e6, 6)  # of the grid's first alpha, where no alpha gives the empty model


def check_most(most: Any) -> None:
    if most is not None:
        check_count("max_features", most, 0)


def _sizes(
    problem: Problem, alphas: Array, limits: Limits, past: float = np.inf
) -> tuple[dict[float, int], Stretch | None]:
    """At descending alphas, until one is larger than `past`. With the last stretch, if they did not stop there."""
    sizes, last = {}, None
    for first in range(0, len(alphas), _STRIDE):
        for stretch in problem.path(alphas[first : first + _STRIDE], limits, last.point(-1) if last else None):
            warn_if_short(stretch.alphas, stretch.gaps, limits)
            for i, alpha in enumerate(stretch.alphas.tolist()):
                sizes[alpha] = problem.selected_count(stretch.point(i))
                if sizes[alpha] > past:
                    return sizes, None
            last = stretch
    return sizes, last


def _between(sizes: dict[float, int], most: int) -> Array:
    """Alphas inside each step that skips a size of at most `most`."""
    alphas = np.array(sorted(sizes, reverse=True))
    counts = np.minimum([sizes[alpha] for alpha in alphas.tolist()], most + 1)
    is_split = (np.abs(np.diff(counts)) > 1) & (alphas[1:] < (1 - _SIMULTANEOUS) * alphas[:-1]) & (alphas[1:] > 0)
    return np.geomspace(alphas[:-1][is_split], alphas[1:][is_split], _PARTS + 1, axis=1)[:, 1:-1].ravel()


def _own_sizes(problem: Problem, count: int, most: int, limits: Limits, floor: float | None) -> dict[float, int]:
    """On the default grid, and at one more alpha for each size that it skips."""
    grid = default_grid(problem, count)
    if floor:
        grid = np.geomspace(max(grid[0], floor), floor, count)
    sizes, end = _sizes(problem, grid, limits, most + _DROPS)
    if end and not floor and count > 1 and (lowest := lowest_alpha(problem, end, limits)) < grid[-1]:
        sizes |= _sizes(problem, np.geomspace(grid[-1], lowest, count)[1:], limits, most + _DROPS)[0]
    if min(sizes.values()) > most:
        sizes |= _sizes(problem, grid[0] * _RAISES[::-1], limits)[0]
    tried = dict(sizes)
    while len(alphas := _between(tried, most)):
        tried |= _sizes(problem, alphas, limits)[0]
    seen = set(sizes.values())
    for size in set(tried.values()) - seen:  # the middle one is the least likely to lie on a knot
        alphas = np.sort([alpha for alpha, found in tried.items() if found == size])
        sizes[float(alphas[len(alphas) // 2])] = size
    return sizes


def alphas_within(
    problem: Problem, alphas: int | Array, most: int, limits: Limits, floor: float | None = None
) -> Array:
    """Those of the user's alphas, or of our own down to any `floor`, whose fits select at most `most` items."""
    if isinstance(alphas, int):
        sizes = _own_sizes(problem, alphas, most, limits, floor)
        alphas = np.array(sorted(sizes, reverse=True))
        cause = "The bounds, the constraints or the penalty let no more of them be zero."
    else:
        sizes = _sizes(problem, np.unique(alphas)[::-1], limits)[0]
        cause = "Give larger alphas."
    if (least := min(sizes.values())) > most:
        smallest = counted(least, problem.items.noun)
        raise NoSolutionError(f"No alpha meets max_features={most}: the smallest fit selects {smallest}. {cause}")
    return alphas[[sizes[alpha] <= most for alpha in alphas.tolist()]]


def solve_within(problem: Problem, found: Stretch, most: int, limits: Limits) -> Stretch:
    """This solution or, if it selects too many items, that at the nearest larger alpha which does not."""
    if problem.selected_count(found.point(0)) <= most:
        return found
    for alpha in alphas_within(problem, problem.default_count, most, limits, float(found.alphas[0]))[::-1].tolist():
        found = problem.solve(alpha, limits)
        if problem.selected_count(found.point(0)) <= most:  # where there are many solutions, they differ in size
            return found
    raise NoSolutionError(f"No alpha meets max_features={most}.")
