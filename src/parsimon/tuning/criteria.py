"""Choosing alpha by BIC or extended BIC, scored on the refit: the shrunken fit would over-select."""

import math
from collections.abc import Iterator

import numpy as np

from parsimon.engine.composite import Point
from parsimon.engine.path_loop import warn_if_short
from parsimon.engine.solution import Limits, Stretch
from parsimon.problems.base import Problem
from parsimon.problems.grid import Grid, grid_size
from parsimon.runtime.errors import NoSolutionError
from parsimon.runtime.progress import Progress
from parsimon.runtime.types import Array
from parsimon.tuning.selection import Selection

GAMMAS = {"bic": 0.0, "ebic": 0.5}
_DROPS = 3  # a path can shed a few dimensions again
_TIE = 1e-6  # refits of one structure from different starts differ by less


def choose_by_criterion(
    problem: Problem, alphas: int | Array, gamma: float, limits: Limits, progress: Progress
) -> Selection:
    """Minimise `deviance + d log n + 2 gamma d log P` over the structures on the path, of dimension `d`."""
    problem = problem.expecting(grid_size(alphas))
    price = math.log(problem.sample_size) + 2 * gamma * math.log(max(problem.parameters, 1))
    grid, least = problem.grid(alphas), problem.least_deviance()
    best, chosen, entered, lowest = None, 0, 0, math.inf
    scores: list[float] = []
    known: dict[bytes | None, float] = {}
    progress.expect(grid.planned)
    points = _walk(problem, grid, 0, limits, progress)
    while found := next(points, None):
        point, end = found
        key, dimension, deviance = problem.candidate(point)
        if grid.is_ours and least + (dimension - _DROPS) * price > lowest:
            break
        if key is None or key not in known:
            is_too_large = bool(scores) and dimension > problem.largest_dimension
            known[key] = math.inf if is_too_large else deviance() + dimension * price
        score = known[key]
        if grid.is_ours and scores and score == math.inf:
            if chosen < len(scores) - 1 or not grid.split_step(len(scores)):
                break
            points = _walk(problem, grid, len(scores), limits, progress)
            continue
        if score < lowest - _TIE:
            lowest, entered = score, len(scores)
        if score <= lowest + _TIE:  # of the alphas that give the best structure, the smallest shrinks it least
            best, chosen = point, len(scores)
        scores.append(score)
        if grid.is_over(scores, price):
            break
        if len(scores) == len(grid.alphas) and grid.may_grow:
            # While the best structure is the latest, there may be more to add, or its newest part may be all but zero.
            has_more = score > least + dimension * price + _TIE or len(scores) - entered < grid.third
            grid.grow(problem.falls_short(end), is_improving=best is point and has_more)
    return Selection(problem, grid.alphas[: len(scores)], np.array(scores), None, chosen, best)


def _walk(
    problem: Problem, grid: Grid, done: int, limits: Limits, progress: Progress
) -> Iterator[tuple[Point, Stretch]]:
    """Each point after the first `done`, with its stretch. The caller may stop early, or grow the grid."""
    last = None
    while len(part := grid.alphas[done:][: problem.stride]):
        try:
            for stretch in problem.path(part, limits, last):
                warn_if_short(stretch.alphas, stretch.gaps, limits)
                progress.advance(len(stretch.alphas))
                yield from ((stretch.point(i), stretch) for i in range(len(stretch.alphas)))
                last, done = stretch.point(-1), done + len(stretch.alphas)
        except NoSolutionError:  # an indefinite covariance matrix has solutions only down to some alpha
            if not done:
                raise
            return
