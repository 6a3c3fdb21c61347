"""Choosing alpha by BIC or extended BIC, scored on the refit: the shrunken fit would over-select."""

import math
from collections.abc import Iterator

import numpy as np

from parsimon.designs.subspace import Subspace
from parsimon.runtime.progress import Progress
from parsimon.runtime.types import Array
from parsimon.solvers.path_loop import solve_path, warn_if_short
from parsimon.solvers.problem import Point, Problem
from parsimon.solvers.solution import Limits
from parsimon.solvers.task import Task
from parsimon.tuning.grid import continue_grid, default_grid, grid_size
from parsimon.tuning.selection import Selection

GAMMAS = {"bic": 0.0, "ebic": 0.5}
_LARGEST_REFIT = 2000
_DROPS = 3  # a path can shed a few coefficients again
_MOST_EXTENSIONS = 4


def choose_by_criterion(task: Task, alphas: int | Array, gamma: float, limits: Limits, progress: Progress) -> Selection:
    """Minimise `deviance + d log n + 2 gamma d log P` over the structures on the path, of dimension `d`."""
    problem, n = task.whole_problem(grid_size(alphas)), task.observations
    grid = default_grid(problem, alphas, n) if isinstance(alphas, int) else np.sort(alphas)[::-1]
    price = math.log(n) + 2 * gamma * math.log(max(problem.term.count, 1))
    # Near saturation the deviance falls without bound, or says nothing.
    largest = min(
        _LARGEST_REFIT, max(min(n / 2, len(task.rows) - 1) * problem.loss.outputs, problem.term.null.dimension)
    )
    size, scale = problem.objective.size, problem.empty.scale
    least_loss = max(problem.objective.resolution, 1e-20) * 100 * scale

    def deviance(subspace: Subspace, start: Array) -> float:
        loss = problem.refit(subspace, start[subspace.coords]).loss
        return problem.loss.deviance(max(loss, least_loss), n)

    # No structure fits better than all the columns together, so past some dimension none can win.
    everything = Subspace(np.arange(size))
    least = (
        deviance(everything, problem.empty.point.dense(size))
        if size <= min(largest, 600)
        else problem.loss.deviance(least_loss, n)
    )
    points: list[Point] = []
    scores: list[float] = []
    known: dict[bytes, float] = {}
    for point in _walk(problem, grid, isinstance(alphas, int), limits, progress):
        face = problem.term.face(coef := point.dense(size))
        subspace = face.subspace
        if scores and (subspace.dimension > largest or least + (subspace.dimension - _DROPS) * price > min(scores)):
            break
        if face.pattern not in known:
            known[face.pattern] = deviance(subspace, coef) + subspace.dimension * price
        points.append(point)
        scores.append(known[face.pattern])
        if len(points) >= len(grid) and _has_settled(problem, points, scores):
            break
    # Of the alphas that give the best structure, the smallest shrinks it least.
    return Selection(problem, points, np.array(scores), None, len(scores) - 1 - int(np.argmin(scores[::-1])))


def _has_settled(problem: Problem, points: list[Point], scores: list[float]) -> bool:
    """Whether the path has gone past its best structure, or has nothing left to add."""
    return scores[-1] > min(scores) or np.count_nonzero(points[-1].values) >= problem.term.count + len(
        problem.term.free
    )


def _walk(problem: Problem, grid: Array, may_extend: bool, limits: Limits, progress: Progress) -> Iterator[Point]:
    if may_extend and len(grid) > 2 and problem.empty.point.alpha:
        grid = np.concatenate([grid, continue_grid(grid, _MOST_EXTENSIONS * len(grid) // 3)])
    progress.expect(len(grid))
    for stretch in solve_path(problem, grid, limits):
        warn_if_short(stretch.alphas, stretch.gaps, limits)
        progress.advance(len(stretch.alphas))
        yield from map(stretch.point, range(len(stretch.alphas)))
