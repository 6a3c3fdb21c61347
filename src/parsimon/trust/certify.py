"""`certify`: check a fitted model against its data."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from parsimon.estimators.linear import SparseLinearModel
from parsimon.quadratic.model import GRAM_LIMIT
from parsimon.runtime.errors import check_number
from parsimon.solvers.gap import check_points
from parsimon.solvers.path_loop import without_penalty
from parsimon.solvers.problem import Point, Problem
from parsimon.trust.certificate import Certificate
from parsimon.trust.interval import bracket_interval, exact_interval
from parsimon.trust.witness import Witness, dependent_columns, find_witness

_TIGHT = 1e-7  # a subgradient this close to its limit is taken to be at it


def certify(model: Any, X: Any, y: Any = None, *, level: float = 0.05, sample_weight: Any = None) -> Certificate:
    """Check a fitted model against the data that it was fitted on. Everything is recomputed from those data.

    `sample_weight` defaults to the weights given to `fit`.
    """
    check_number("level", level, 0, 1, strict=True)
    if not isinstance(model, SparseLinearModel):
        raise ValueError(f"certify takes a fitted parsimon estimator; got {type(model).__name__}.")
    check_is_fitted(model)
    task, problem, point = model.restore(X, y, sample_weight)
    alpha = point.alpha
    if alpha == 0:
        problem = without_penalty(problem)
        point = point.on(np.union1d(point.coords, problem.term.free), problem.objective.size)._replace(alpha=1.0)
    witness = find_witness(problem, point.dense(problem.objective.size), point.alpha)
    span = witness.face.solution_span(-witness.gradient / point.alpha, _TIGHT)
    is_checkable = len(span.coords) <= GRAM_LIMIT and len(witness.point.coords) <= GRAM_LIMIT
    is_solution = is_checkable and witness.margin >= 0
    dependent = dependent_columns(problem, span) if is_solution else np.arange(0)
    interval, interval_kind = (np.nan, np.nan), "exact"
    if alpha == 0 or not is_checkable:
        interval, interval_kind = (alpha, alpha), "bracket"
    elif is_solution:
        interval, interval_kind = _interval(problem, witness, is_unique=not len(dependent))
    names = task.layout.names
    return Certificate(
        alpha=alpha,
        gap=_gap(problem, point),
        unique=is_solution and not len(dependent),
        margin=float(witness.margin),
        alpha_interval=interval,
        dependent=[names[j] if j < len(names) else "the intercept" for j in dependent.tolist()],
        kinds={"gap": "bound", "margin": "exact" if is_checkable else "estimate", "alpha_interval": interval_kind},
    )


def _gap(problem: Problem, point: Point) -> float:
    restriction, empty = problem.objective.restrict(point.coords), problem.empty
    norms, local = restriction.model(point.values).norms, problem.term.take(point.coords)
    checked = check_points(
        restriction, problem.term, local, point.values[None], np.array([point.alpha]), norms, empty.magnitude
    )
    return problem.relative(float(checked.gaps[0]))


def _interval(problem: Problem, witness: Witness, is_unique: bool) -> tuple[tuple[float, float], str]:
    if not problem.term.take(witness.point.coords).value(witness.point.values):
        return (problem.empty.point.alpha, np.inf), "exact"
    if witness.face.is_flat and problem.objective.is_quadratic:
        return exact_interval(problem, witness), "exact" if is_unique else "bracket"
    return bracket_interval(problem, witness), "bracket"
