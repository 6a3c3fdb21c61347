"""The one loop over alphas: the empty model, the penalised fits, and the fit with no penalty."""

import warnings
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from parsimon.engine.composite import Composite, Point
from parsimon.engine.lasso_walk import walk_lasso
from parsimon.engine.solution import Limits, Stretch
from parsimon.engine.working_set import WorkingSetPath
from parsimon.penalties.base import Term
from parsimon.penalties.l1.term import L1Term
from parsimon.runtime.progress import Progress
from parsimon.runtime.types import Array

_SMALL = 200  # coefficients
_AT_TOP = 1 - 1e-11  # of alpha_max: from here up, an alpha is not solved at
_NEAR_TOP = 1 - 1e-9  # the same, once it has been solved at: a search knows alpha_max no better
_MET = 1e-9  # of the sizes in a constraint: a fit that misses it by more is no use
_SLIGHT_GAIN = 1e-7  # of a typical loss: a fit that gains less on the empty model may be that model
_MOST_SEARCHES = 60  # fits, in search of alpha_max


def solve_path(
    problem: Composite, alphas: Array, limits: Limits, start: Point | None = None, progress: Progress | None = None
) -> Iterator[Stretch]:
    """Solutions at descending `alphas`, a stretch at a time, so that a caller may stop early.

    `progress` counts the waypoints between alphas; the caller counts the alphas themselves.
    """
    if problem.term.is_whole and problem.loss.is_smooth and problem.objective.size <= _SMALL:
        least_alpha(problem)  # solvers are slowest at alpha_max itself, and here it costs little to know
    empty = problem.empty
    is_empty = (alphas >= empty.point.alpha * _AT_TOP) & (problem.term.empties or empty.scale == 0)
    penalised, unpenalised = alphas[~is_empty & (alphas > 0)], alphas[~is_empty & (alphas == 0)]
    if is_empty.any():
        yield _repeat_empty(problem, alphas[is_empty])
    if start is None and (walked := walk_lasso(problem, penalised, limits)) is not None:
        yield walked
        start, penalised = walked.point(-1), penalised[len(walked.alphas) :]
    if len(penalised):
        for stretch in WorkingSetPath(problem, limits, start).follow(penalised, progress):
            yield from _settle_empty(problem, _no_worse_than_empty(problem, stretch, limits))
    if len(unpenalised):
        yield _repeat_empty(without_penalty(problem), unpenalised)


def _no_worse_than_empty(problem: Composite, stretch: Stretch, limits: Limits) -> Stretch:
    """Where the solver stopped short at a fit that is worse, the empty model takes its place, under the same gap."""
    short, size = np.flatnonzero(~(stretch.gaps <= limits.tol)), problem.objective.size
    if not len(short):
        return stretch
    coords = np.union1d(stretch.coords, problem.empty.point.coords)
    coefs, empty = np.zeros((len(stretch.alphas), len(coords))), problem.empty.point.dense(size)
    coefs[:, coords.searchsorted(stretch.coords)] = stretch.coefs
    for i in short.tolist():
        coef, weights = stretch.point(i).dense(size), [1, stretch.alphas[i]]
        is_usable = np.isfinite(coef).all() and problem.term.is_met(coef, _MET)
        if not (is_usable and np.dot(problem.measure(coef), weights) <= np.dot(problem.measure(empty), weights)):
            coefs[i] = empty[coords]
    return stretch._replace(coords=coords, coefs=coefs)


def _settle_empty(problem: Composite, stretch: Stretch) -> Iterator[Stretch]:
    """Where only a bound on alpha_max is known, a fit that is all but empty is checked against the true one."""
    if not problem.empty.is_least:
        loss, penalty = problem.measure(stretch.point(0).dense(problem.objective.size))
        objective = loss + stretch.alphas[0] * penalty
        if penalty > 0 and objective > problem.empty.scale - _SLIGHT_GAIN * problem.typical_loss:
            least_alpha(problem)
    count = np.count_nonzero(stretch.alphas >= problem.empty.point.alpha * _NEAR_TOP) * problem.term.empties
    if count:
        yield _repeat_empty(problem, stretch.alphas[:count])
    if count < len(stretch.alphas):
        yield stretch.take(np.arange(count, len(stretch.alphas))) if count else stretch


def without_penalty(problem: Composite) -> Composite:
    """The problem at alpha zero, where only an infinite weight still has an effect."""
    term, size = problem.term, problem.objective.size
    free: Term = L1Term(np.where(term.allowed(size), 0.0, np.inf), 1.0)
    may_separate = problem.empty.escape is not None  # only if the adjusted columns do so by themselves
    return replace(problem, term=term.around(free), scale=problem.empty.scale, may_separate=may_separate)


def least_alpha(problem: Composite) -> float:
    """The smallest alpha that gives the empty model."""
    empty, size = problem.empty, problem.objective.size
    if empty.is_least or not empty.point.alpha:
        return empty.point.alpha
    start = empty.point.dense(size)
    is_plain = problem.term.bare is problem.term and problem.has_one_subgradient(empty.dual)
    if (problem.loss.is_smooth or is_plain) and (face := problem.term.face(start)).gauge_is_exact:
        return _remember(problem, face.gauge(-empty.gradient))
    # Any other solution gains on the empty model at some rate for its penalty, and alpha_max is the best such rate.
    known, alpha, last = 0.0, empty.point.alpha / 2, None
    for _ in range(_MOST_SEARCHES):
        (stretch,) = WorkingSetPath(problem, Limits(tol=1e-9), last).follow(np.array([alpha]), None)
        last = stretch.point(0)
        coef = last.dense(size)
        loss, penalty = problem.measure(coef)
        gain = empty.gradient @ (start - coef) if problem.loss.is_smooth else empty.scale - loss
        rate = gain / penalty if penalty * alpha > 1e-8 * problem.typical_loss else 0.0
        if known and rate <= known * (1 + 1e-8):
            break
        known, alpha = (rate, rate * (1 - 1e-6)) if rate > alpha * (1 - 1e-4) else (0.0, alpha / 2)
    return _remember(problem, known)


def _remember(problem: Composite, alpha: float) -> float:
    problem.empty = problem.empty._replace(point=problem.empty.point._replace(alpha=alpha), is_least=True)
    return alpha


def _repeat_empty(problem: Composite, alphas: Array) -> Stretch:
    _, coords, values = problem.empty.point
    dual = problem.empty.dual
    duals = None if dual is None else np.broadcast_to(dual, (len(alphas), *dual.shape[1:]))
    gap = problem.relative(problem.empty.gap)
    return Stretch(alphas, coords, np.tile(values, (len(alphas), 1)), np.full(len(alphas), gap), 1, duals)


def warn_if_short(alphas: Array, gaps: Array, limits: Limits) -> None:
    """It names `tol` or `max_iter` only to one who has set it: the command has neither."""
    if not (is_short := ~(gaps <= limits.tol)).any():
        return
    worst = int(np.argmax(gaps))
    if limits.max_iter < Limits.max_iter:
        cause = f"It was allowed {limits.max_iter:,} steps. Raise max_iter."
    elif gaps[worst] <= Limits.tol:
        cause = "Rounding allows no better. Raise tol."
    else:
        cause = (
            "The fit is nearly singular there: the rows are too few, or some columns nearly determine another. "
            "Use a larger alpha, or drop such columns."
        )
    warnings.warn(
        f"The solver stopped short at {is_short.sum()} of {len(gaps)} alphas: the duality gap is {gaps[worst]:.1e} at "
        f"alpha={alphas[worst]:.3g}, above the {limits.tol:g} wanted. {cause}",
        ConvergenceWarning,
        stacklevel=4,
    )
