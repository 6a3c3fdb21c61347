"""The one loop over alphas: the empty model, the penalised fits, and the fit with no penalty."""

import warnings
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from parsimon.penalties.l1 import L1Term
from parsimon.runtime.progress import Progress
from parsimon.runtime.types import Array
from parsimon.solvers.problem import Point, Problem
from parsimon.solvers.solution import Limits, Stretch
from parsimon.solvers.working_set import WorkingSetPath


def solve_path(
    problem: Problem, alphas: Array, limits: Limits, start: Point | None = None, progress: Progress | None = None
) -> Iterator[Stretch]:
    """Solutions at descending `alphas`, a stretch at a time, so that a caller may stop early.

    `progress` counts the waypoints between alphas; the caller counts the alphas themselves.
    """
    empty = problem.empty
    is_empty = (alphas >= empty.point.alpha * (1 - 1e-13)) & (problem.term.empties or empty.point.alpha == 0)
    penalised, unpenalised = alphas[~is_empty & (alphas > 0)], alphas[~is_empty & (alphas == 0)]
    if is_empty.any():
        yield _repeat_empty(problem, alphas[is_empty])
    if len(penalised):
        yield from WorkingSetPath(problem, limits, start).follow(penalised, progress)
    if len(unpenalised):
        yield _repeat_empty(without_penalty(problem), unpenalised)


def without_penalty(problem: Problem) -> Problem:
    """The problem at alpha zero, where only an infinite weight still has an effect."""
    allowed = problem.term.pressure(np.zeros(problem.objective.size), 1.0) >= 0
    return replace(problem, term=L1Term(np.where(allowed, 0.0, np.inf), 1.0), scale=problem.empty.scale)


def _repeat_empty(problem: Problem, alphas: Array) -> Stretch:
    _, coords, values = problem.empty.point
    gap = problem.relative(problem.empty.gap)
    return Stretch(alphas, coords, np.tile(values, (len(alphas), 1)), np.full(len(alphas), gap), 1)


def warn_if_short(alphas: Array, gaps: Array, limits: Limits) -> None:
    short = ~(gaps <= limits.tol)
    if short.any():
        worst = int(np.argmax(gaps))
        warnings.warn(
            f"The solver stopped short at {short.sum()} of {len(gaps)} alphas: the duality gap is {gaps[worst]:.1e} at "
            f"alpha={alphas[worst]:.3g}, above tol={limits.tol:g}. Raise max_iter or tol, or rescale the columns.",
            ConvergenceWarning,
            stacklevel=4,
        )
