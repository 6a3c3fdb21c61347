"""`certify`: check a fitted model against its data."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from parsimon.data.chunks import Chunks
from parsimon.data.layout import as_inputs
from parsimon.engine.composite import Composite, Point
from parsimon.engine.gap import GapCheck
from parsimon.engine.noise_bound import noise_bound_gap
from parsimon.engine.path_loop import least_alpha, solve_path, without_penalty
from parsimon.engine.solution import Limits
from parsimon.estimators.graph_base import GraphModel
from parsimon.estimators.linear_base import SparseLinearModel
from parsimon.inference.certificate import Certificate
from parsimon.inference.graph_certificate import certify_graph
from parsimon.inference.interval import bracket_interval, tangent_interval
from parsimon.inference.support.assess import assess_graph, assess_study, check_estimator
from parsimon.inference.support.finding import Assessment, Support
from parsimon.inference.support.refit import SeparationWarning
from parsimon.inference.without_design import certify_completion, certify_signal
from parsimon.inference.witness import Witness, dependent_columns, find_witness
from parsimon.planning.diagnose import diagnose_face
from parsimon.planning.diagnosis import Diagnosis
from parsimon.planning.graph import diagnose_fitted_graph
from parsimon.problems.completion import CompletionStudy
from parsimon.problems.custom import CustomStudy
from parsimon.problems.signal import SignalStudy
from parsimon.problems.task import Task
from parsimon.quadratic.model import GRAM_LIMIT
from parsimon.runtime.errors import NoSolutionError, check_number
from parsimon.runtime.names import distinct
from parsimon.runtime.threads import thread_limit
from parsimon.runtime.types import Array

_TIGHT = 1e-7  # a subgradient this close to its limit is taken to be at it


def certify(model: Any, X: Any = None, y: Any = None, *, level: float = 0.05, sample_weight: Any = None) -> Certificate:
    """Check a fitted model against the data that it was fitted on. Everything is recomputed from those data.

    `level` is the chance allowed that `.supported` holds anything false.
    `sample_weight` defaults to the weights given to `fit`.
    """
    check_number("level", level, 0, 1, strict=True)
    check_estimator(model)
    X, y, sample_weight = as_inputs(X, y, sample_weight)
    with thread_limit(model.n_jobs):
        if isinstance(model, GraphModel):
            return _certify_graph(model, X, level, sample_weight)
        return _certify_linear(model, X, y, level, sample_weight)


def _certify_linear(model: SparseLinearModel, X: Any, y: Any, level: float, sample_weight: Any) -> Certificate:
    study = model.study(X, y, sample_weight)
    problem = None
    if isinstance(study, SignalStudy):
        certificate = certify_signal(model, study)
    elif isinstance(study, CompletionStudy):
        certificate = certify_completion(model, study)
    else:
        assert isinstance(study, Task | CustomStudy)
        problem = study.whole_problem(1)
        certificate = _certify_regression(model, study, problem)
    found = assess_study(model, study, level, problem)
    certificate = _with_support(certificate, found.support, model)
    return replace(certificate, diagnosis=_diagnosis(found, problem, study.names))


def _certify_graph(model: GraphModel, X: Any, level: float, sample_weight: Any) -> Certificate:
    data, problem, fit = model.restore(X, sample_weight)
    found = assess_graph(model, X, data, problem, level, sample_weight)
    certificate = _with_support(certify_graph(data, problem, fit), found.support, model)
    if isinstance(X, Chunks):
        caveat = "These tests used the covariance matrix alone, so they do not allow for outliers."
        certificate = replace(certificate, notes=[*certificate.notes, caveat])
    if found.support.untested:
        return certificate
    try:
        with warnings.catch_warnings(action="ignore", category=SeparationWarning):
            return replace(certificate, diagnosis=diagnose_fitted_graph(found.refit(False), X, sample_weight))
    except NoSolutionError:  # some supported neighbours determine a node exactly
        return certificate


def _with_support(certificate: Certificate, support: Support, model: Any) -> Certificate:
    # The level is proved only under a model of the noise, which no data can confirm.
    kinds = certificate.kinds | {"supported": "unavailable" if support.untested else "estimate"}
    return replace(certificate, kinds=kinds, notes=_notes(support, model), **vars(support))


def _notes(support: Support, model: Any) -> list[str]:
    if len(support.missed) and support.noun in ("column", "group") and not model.standardize:
        return ["If the columns differ in scale, the penalty is harder on the small ones: use standardize=True."]
    return []


def _diagnosis(found: Assessment, problem: Composite | None, names: Sequence[Any]) -> Diagnosis | None:
    """At the supported structure: at the selected one, the fit has absorbed whatever would break the conditions."""
    if problem is None or found.problem is None:
        return None
    try:
        return diagnose_face(problem, found.refit(False).values, names)
    except NoSolutionError:  # the constraints need more than is supported
        return None


def _certify_regression(model: SparseLinearModel, task: Task | CustomStudy, problem: Composite) -> Certificate:
    point = model.as_point(problem)
    alpha, coef, bound = point.alpha, point.dense(problem.objective.size), getattr(model, "noise_bound", None)
    gap = None if bound is None else noise_bound_gap(problem, coef, bound)
    if alpha == 0:
        problem = without_penalty(problem)
    point = problem.point(coef, alpha or 1.0)
    penalised_gap, dual = _gap(problem, point)
    witness = find_witness(problem, coef, point.alpha, dual)
    is_checkable = witness.face.subspace.dimension <= GRAM_LIMIT or not witness.face.is_fixed
    if (
        (dual is not None or not witness.face.is_fixed)
        and penalised_gap > max(model.tol, _TIGHT) * 10
        and bound is None
    ):
        witness = witness._replace(margin=-np.inf)
    dependent, is_solution = np.arange(0), witness.margin >= 0
    if is_solution and is_checkable:
        span = witness.face.solution_span(witness.excess, _TIGHT if dual is None else 10 * _TIGHT)
        # Within a noise bound all solutions share one penalty, and so one value of this product.
        pinned = None if bound is None or dual is None else witness.gradient
        is_checkable = span.dimension <= GRAM_LIMIT
        dependent = dependent_columns(problem, span, dual, pinned) if is_checkable else dependent
    interval, interval_kind = (np.nan, np.nan), "exact"
    if alpha == 0 or not is_checkable or (bound is not None and dual is not None):
        interval, interval_kind = (alpha, alpha), "bracket"
    elif is_solution:
        interval, interval_kind = _interval(problem, witness, is_unique=not len(dependent))
    margin_kind = (
        "estimate" if not is_checkable else "exact" if witness.face.gauge_is_exact and dual is None else "bound"
    )
    names = task.layout.names
    return Certificate(
        alpha=alpha,
        gap=penalised_gap if gap is None else gap,
        unique=is_solution and is_checkable and not len(dependent),
        margin=float(witness.margin),
        alpha_interval=interval,
        dependent=[names[j] if j < len(names) else _intercept_name(names) for j in dependent.tolist()],
        kinds={
            "gap": "residual" if isinstance(task, CustomStudy) else "bound",
            "margin": margin_kind,
            "alpha_interval": interval_kind,
        },
    )


def _intercept_name(names: Sequence[Any]) -> str:
    return distinct(["the intercept"], names)[0]


def _gap(problem: Composite, point: Point) -> tuple[float, Array | None]:
    """The point's duality gap, and under absolute loss a dual solution."""
    alphas, empty = np.array([point.alpha]), problem.empty
    if problem.term.needs_multipliers or not problem.loss.is_smooth:  # the point alone gives no dual point
        (best,) = solve_path(problem, alphas, Limits(tol=1e-10), point)
        sizes = (problem.measure(other.dense(problem.objective.size)) for other in (point, best.point(0)))
        ours, least = (loss + point.alpha * penalty for loss, penalty in sizes)
        return problem.relative(max(ours - least, 0.0)) + float(best.gaps[0]), best.dual
    restriction, local = problem.objective.restrict(point.coords), problem.term.take(point.coords)
    norms = restriction.model(point.values).norms
    checked = GapCheck(restriction, problem.term, local, norms, empty.magnitude).of(
        point.values[None], alphas, None, 0.0
    )
    return problem.relative(float(checked.gaps[0])), None


def _interval(problem: Composite, witness: Witness, is_unique: bool) -> tuple[tuple[float, float], str]:
    if problem.term.empties and witness.face.subspace.dimension == problem.term.null.dimension:
        return (least_alpha(problem), np.inf), "exact"
    if witness.face.subspace.dimension == problem.objective.size and not witness.face.pattern:  # as in a ridge
        return (0.0, np.inf), "exact"
    if witness.face.is_flat and problem.objective.is_quadratic:
        return tangent_interval(problem, witness), "exact" if is_unique and witness.face.gauge_is_exact else "bracket"
    return bracket_interval(problem, witness), "bracket"
