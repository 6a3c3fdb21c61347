"""From a fitted model and its data to the test that suits its structure."""

import copy
from typing import Any, NoReturn

import numpy as np

from parsimon.data.layout import as_inputs
from parsimon.engine.composite import Composite
from parsimon.engine.solution import Stretch
from parsimon.estimators.graph_base import GraphModel
from parsimon.estimators.linear_base import SparseLinearModel
from parsimon.graphs.base import GraphData, GraphProblem
from parsimon.inference.support.changes import assess_differences, assess_signal
from parsimon.inference.support.columns import assess_columns
from parsimon.inference.support.edges import assess_edges
from parsimon.inference.support.finding import Assessment, Support
from parsimon.inference.support.rank import assess_completion, assess_rank
from parsimon.inference.support.refit import warn_of_separation
from parsimon.penalties.differences.term import DifferencePenalty
from parsimon.penalties.nuclear.factors import Factors
from parsimon.penalties.nuclear.penalty import Nuclear
from parsimon.penalties.nuclear.term import LowRank
from parsimon.problems.completion import CompletionStudy
from parsimon.problems.regression import RegressionFitter
from parsimon.problems.signal import SignalStudy
from parsimon.problems.study import Study
from parsimon.problems.task import Task
from parsimon.runtime.errors import check_number

_NO_ROWS = "a custom loss has no rows to measure the noise by"


def check_estimator(model: Any) -> None:
    if not isinstance(model, SparseLinearModel | GraphModel):
        hint = " Pass its estimator_." * hasattr(model, "estimator_")
        raise ValueError(f"certify takes a fitted parsimon estimator with a penalty; got {type(model).__name__}.{hint}")


def assess(model: Any, X: Any, y: Any = None, level: float = 0.05, sample_weight: Any = None) -> Assessment:
    """What the data support of a fitted model. Its `refit` gives a copy of the model, with the supported structure."""
    check_number("level", level, 0, 1, strict=True)
    check_estimator(model)
    if isinstance(model, GraphModel):
        X, sample_weight = as_inputs(X, sample_weight)
        return assess_graph(model, X, *model.restore(X, sample_weight)[:2], level, sample_weight)
    study = model.study(X, y, sample_weight)
    found = assess_study(model, study, level)

    def refit(with_twins: bool) -> SparseLinearModel:
        values, refitted = found.refit(with_twins), copy.copy(model)
        if found.problem is None:
            fitter, coords, coefs = study.fitter(1), np.arange(0), [values]
        else:
            if not values.is_bounded:
                warn_of_separation()
            fitter = RegressionFitter(found.problem, study.names, study.observations)
            coords, coefs = np.arange(len(values.values)), values.values[None]
        refitted._store(study, fitter, Stretch(np.zeros(1), coords, coefs, np.zeros(1), 1))
        return refitted

    return found._replace(refit=refit)


def assess_study(model: SparseLinearModel, study: Study, level: float, problem: Composite | None = None) -> Assessment:
    """Its `refit` gives a solution in the form that the study's fitter uses. `problem` is the whole one, if known."""
    if isinstance(study, SignalStudy):
        assert model.penalty is not None
        values = np.empty(study.found.structure.size)
        values[slice(None) if study.found.places is None else study.found.places] = model.coef_.ravel()
        return assess_signal(model.penalty, study.fitter(), values, level)
    if isinstance(study, CompletionStudy):
        return assess_completion(study, Factors(*model.structure_[1:]), level)
    if not isinstance(study, Task):
        return _untested(model, level)
    if problem is None or problem.design is None:
        problem = study.problem(study.rows)
    tests = {Nuclear: assess_rank, DifferencePenalty: assess_differences}
    test = next((test for kind, test in tests.items() if isinstance(study.penalty, kind)), assess_columns)
    return test(study, problem, model.as_point(problem).dense(problem.objective.size), level)._replace(problem=problem)


def _untested(model: SparseLinearModel, level: float) -> Assessment:
    def refuse(_: bool) -> NoReturn:
        raise ValueError(f"There is no supported model: {_NO_ROWS}.")

    if isinstance(model.structure_, LowRank):
        noun, selected = "component", np.arange(model.structure_.rank)
    else:
        noun, selected = "column", np.flatnonzero(model._slopes().any(axis=1))
    support = Support(level=level, noun=noun, supported=selected[:0], suspects=selected, untested=_NO_ROWS)
    return Assessment(support.without_tests(), refuse)


def assess_graph(
    model: GraphModel, X: Any, data: GraphData, problem: GraphProblem, level: float, sample_weight: Any
) -> Assessment:
    node = {name: index for index, name in enumerate(model.nodes_)}
    found = assess_edges(data, problem, [(node[source], node[target]) for source, target in model.structure_], level)

    def refit(with_twins: bool) -> GraphModel:
        weights = model._sample_weight if sample_weight is None else sample_weight
        return copy.copy(model)._store_fit(X, data, problem, found.refit(with_twins), weights)

    return found._replace(refit=refit)
