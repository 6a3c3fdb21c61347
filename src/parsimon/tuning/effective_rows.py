"""How many observations the criteria and the rule "theory" count, where relative weights are uneven."""

import numpy as np

from parsimon.engine.solution import Limits
from parsimon.problems.regression import RegressionFitter
from parsimon.problems.study import Study
from parsimon.problems.task import Task
from parsimon.problems.weights import effective_rows
from parsimon.runtime.progress import Progress
from parsimon.runtime.types import Array
from parsimon.tuning.criteria import GAMMAS, choose_by_criterion
from parsimon.tuning.theory import derivatives

_PILOT_ALPHAS = 20


def count_observations(study: Study, limits: Limits, progress: Progress) -> None:
    """Set `study.observations` from the residuals of a cautious pilot fit. Under absolute loss only signs count."""
    if not (isinstance(study, Task) and study.is_uneven and study.loss.is_smooth) or study.is_signal:
        return
    problem = study.problem(study.rows)
    weights, size = problem.loss.weights, problem.objective.size

    def rows_at(coef: Array) -> float:
        return effective_rows(weights, ((derivatives(problem, coef) / weights) ** 2).sum(axis=0))

    study.observations = min(effective_rows(weights), rows_at(problem.empty.point.dense(size)))
    pilot = choose_by_criterion(study, _PILOT_ALPHAS, GAMMAS["ebic"], limits, progress)
    fitter = RegressionFitter(problem, study.names, study.observations)
    (fit,) = fitter.solve(np.array([pilot.alphas[pilot.chosen]]), limits)
    study.observations = rows_at(fit.point(0).dense(size))
