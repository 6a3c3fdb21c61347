"""From a fitted model and its data to the test that suits its structure."""

import copy
from typing import Any

import numpy as np

from parsimon.estimators.linear import SparseLinearModel
from parsimon.lowrank.factors import Factors
from parsimon.penalties.differences import DifferencePenalty
from parsimon.penalties.nuclear import Nuclear
from parsimon.runtime.errors import check_number
from parsimon.solvers.completion import CompletionStudy
from parsimon.solvers.regression import RegressionFitter
from parsimon.solvers.signal import SignalStudy
from parsimon.solvers.solution import Stretch
from parsimon.solvers.study import Fitter, Study
from parsimon.solvers.task import Task
from parsimon.trust.support.changes import assess_differences, assess_signal
from parsimon.trust.support.columns import assess_columns
from parsimon.trust.support.finding import Assessment
from parsimon.trust.support.rank import assess_completion, assess_rank


def check_estimator(model: Any) -> None:
    if not isinstance(model, SparseLinearModel):
        raise ValueError(f"This takes a fitted parsimon estimator; got {type(model).__name__}.")


def assess(model: Any, X: Any, y: Any = None, level: float = 0.05, sample_weight: Any = None) -> Assessment:
    """What the data support of a fitted model. Its `refit` gives a copy of the model, with the supported structure."""
    check_number("level", level, 0, 1, strict=True)
    check_estimator(model)
    return assess_study(model, model.study(X, y, sample_weight), level)


def assess_study(model: SparseLinearModel, study: Study, level: float) -> Assessment:
    fitter: Fitter | None = None
    if isinstance(study, SignalStudy):
        fitter, values = study.fitter(), np.empty(study.found.structure.size)
        values[slice(None) if study.found.places is None else study.found.places] = model.coef_.ravel()
        found = assess_signal(model.penalty, fitter, values, level)
    elif isinstance(study, CompletionStudy):
        found = assess_completion(study, Factors(*model.structure_[1:]), level)
    else:
        assert isinstance(study, Task)
        problem = study.problem(study.rows)
        fitter, coef = RegressionFitter(problem, study.names, study.observations), model.as_point(problem).dense(problem.objective.size)
        tests = {Nuclear: assess_rank, DifferencePenalty: assess_differences}
        found = next((test for kind, test in tests.items() if isinstance(study.penalty, kind)), assess_columns)(study, problem, coef, level)

    def refit(with_twins: bool) -> SparseLinearModel:
        values, refitted = found.refit(with_twins), copy.copy(model)
        coords, coefs = (np.arange(len(values)), values[None]) if isinstance(study, Task) else (np.arange(0), [values])
        refitted._store(study, fitter or study.fitter(1), Stretch(np.zeros(1), coords, coefs, np.zeros(1), 1))
        return refitted

    return Assessment(found.support, refit)
