"""`certify`: check a fitted model against its data."""

from contextlib import ExitStack
from typing import Any

import numpy as np

from parsimon.engine.witness import TIGHT
from parsimon.estimators.base import check_estimator
from parsimon.inference.certificate import Certificate
from parsimon.inference.nodes import node_measures
from parsimon.inference.support.assess import assess
from parsimon.inference.support.finding import Assessment, Fitted, Support, word
from parsimon.inference.support.rate import ErrorRate
from parsimon.planning.diagnose import diagnose_face
from parsimon.planning.diagnosis import Diagnosis
from parsimon.planning.graph import diagnose_fitted_graph
from parsimon.runtime.errors import NoSolutionError, listing
from parsimon.runtime.lockstep import each
from parsimon.runtime.threads import thread_limit

_SIZED = ("column", "group")  # the items whose sizes are coefficients
_MISFITS = (
    "Latent correlations describe these pairs badly, so edges near them may be false: {}. If a column's numbers are "
    "only labels, or its extremes go together, use MixedGraphicalModel."
)
_BOUNDS = (
    "The tests compare each effect with zero as if there were no bounds, and do not show that the bounds are right. "
    "A column whose effect has a forbidden sign is allowed for, but not reported."
)


def certify(
    model: Any, X: Any = None, y: Any = None, *, level: float = 0.05, fdr: float | None = None,
    sample_weight: Any = None, groups: Any = None, offset: Any = None, time: Any = None, strata: Any = None,
) -> Certificate:  # fmt: skip
    """Check a fitted model against the data that it was fitted on. Everything is recomputed from those data.

    `level` is the chance allowed that `.supported` holds anything false. With `fdr`, that is instead the share of it
    that may be false, on average. The values for each row, from `sample_weight` on, default to those of `fit`.
    """
    rate = ErrorRate.read(level, fdr)
    row_values = {"sample_weight": sample_weight, "groups": groups, "offset": offset, "time": time, "strata": strata}
    with thread_limit(check_estimator(model, "certify").n_jobs), ExitStack() as stack:
        problem, point, *_ = fitted = Fitted.of(model, X, y, **row_values)
        stack.enter_context(problem.blas())

        def proved() -> tuple[Any, Any]:
            proof = problem.prove(point, model.tol)
            return proof, proof.interval() if proof.margin >= 0 else ((np.nan, np.nan), "exact")

        def assessed() -> tuple[Any, ...]:
            found = assess(fitted, rate)
            return found, *each(problem.is_chunked, found.effects, lambda: _diagnosis(model, problem, found))

        (proof, (interval, interval_kind)), (found, effects, diagnosis) = each(problem.is_chunked, proved, assessed)
        has_nodes = problem.kind == "graph" and not found.support.untested
        nodes = node_measures(problem, found.support, effects) if has_nodes else []
    kinds = {"gap": proof.gap_kind, "margin": proof.margin_kind, "alpha_interval": interval_kind}
    # The level is proved only under a model of the noise, which no data can confirm.
    kinds["supported"] = "unavailable" if found.support.untested else "estimate"
    return Certificate(
        alpha=point.alpha,
        gap=proof.gap,
        gap_unit=proof.gap_unit,
        unique=bool(proof.is_unique),
        margin=float(proof.margin),
        alpha_interval=interval,
        dependent=proof.dependent,
        doubt=proof.doubt,
        kinds=kinds,
        diagnosis=diagnosis,
        notes=_notes(found.support, problem),
        effect_rows=effects,
        ratio=_ratio(problem, found),
        series=found.series,
        node_rows=nodes,
        reference_class=None if problem.data.classes is None else problem.data.classes.tolist()[0],
        is_exact=bool(proof.gap <= 10 * max(model.tol, TIGHT)),
        **vars(found.support),
    )


def _ratio(problem: Any, found: Assessment) -> str:
    if found.series is not None:
        return found.series.ratio
    return problem.loss.ratio if problem.kind == "regression" and found.support.noun in _SIZED else ""


def _notes(support: Support, problem: Any) -> list[str]:
    if problem.kind == "regression" and problem.bounds is not None and not support.untested:
        return [_BOUNDS]
    if len(support.missed) and support.noun in ("column", "group") and not problem.standardize:
        return ["If the columns differ in scale, the penalty is harder on the small ones: use standardize=True."]
    if problem.kind == "graph" and problem.is_chunked and support.dependence == "independent":
        return ["These tests used the covariance matrix alone, so they do not allow for outliers."]
    if problem.kind == "graph" and (misfits := problem.misfits()):
        return [_MISFITS.format(listing(map(word, misfits), 4))]
    return []


def _diagnosis(model: Any, problem: Any, found: Assessment) -> Diagnosis | None:
    """At the supported structure: at the selected one, the fit has absorbed whatever would break the conditions."""
    if found.support.untested or problem.kind not in ("regression", "graph"):
        return None
    if problem.kind == "regression" and problem.bounds is not None:  # the theory has none
        return None
    try:
        solution, _ = found.refit(False)
        if problem.kind == "graph":
            return diagnose_fitted_graph(model.with_solution(problem, solution), problem)
        return diagnose_face(problem.engine, problem.dense(solution.point(0)), problem.names)
    except NoSolutionError:  # the constraints need more than is supported, or neighbours determine a node exactly
        return None
