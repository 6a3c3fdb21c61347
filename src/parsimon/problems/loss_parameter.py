"""Estimating a loss's own parameter, such as Huber's delta, from a pilot fit.

The estimate does not depend on the alpha that is then fitted, so that a whole path has one objective.
"""

import math
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

from parsimon.engine.path_loop import without_penalty
from parsimon.engine.solution import Limits
from parsimon.losses.base import Loss
from parsimon.problems.grid import default_grid
from parsimon.runtime.errors import NoSolutionError
from parsimon.runtime.types import Array

if TYPE_CHECKING:
    from parsimon.problems.regression import Regression

Rows = TypeVar("Rows", bound="Regression")

_LARGEST_FULL_FIT = 200  # coefficients
_ROWS_PER_COEFFICIENT = 10  # with so many, the fit without a penalty is the pilot
_ALPHAS, _PATIENCE = 16, 3
_PILOT_TOL = 1e-6
_PRICE = 1.4  # of a dimension: plain generalised cross-validation now and then prefers a fit that is far too rich
_MOST_ROUNDS = 8
_SETTLED = 0.05  # a change in the parameter's log that is well within its sampling error


def _pilot(problem: "Regression") -> tuple[Array, float]:
    """A fit that leaves about the noise, and its dimension."""
    engine, values = problem.engine, problem.observations * problem.engine.loss.outputs
    size = engine.objective.size
    if size <= min(_LARGEST_FULL_FIT, values / _ROWS_PER_COEFFICIENT):
        try:
            unpenalised = without_penalty(engine)
            return unpenalised.empty.point.dense(size), unpenalised.term.null.dimension
        except NoSolutionError:  # some level has only zero counts
            pass
    best, least, waited = (problem.dense(engine.empty.point), engine.term.null.dimension), math.inf, 0
    for point in problem.walk(default_grid(problem, _ALPHAS), Limits(_PILOT_TOL), _PATIENCE):
        coef, dimension = problem.dense(point), problem.candidate(point).dimension
        if 2 * dimension > values or waited >= _PATIENCE:
            break
        waited += 1
        if (score := engine.capped_loss(coef) / (values - _PRICE * dimension) ** 2) < least:
            best, least, waited = (coef, dimension), score, 0
    return best


def with_estimate(problem: Rows, asked: Loss) -> Rows:
    """The problem under `asked`, with any open parameter estimated from the problem's own rows."""
    if (stand_in := asked.stand_in()) is None:
        return problem

    def estimate(fitted: "Regression", coef: Array, dimension: float) -> Loss:
        engine = fitted.engine
        rows = replace(fitted, loss=asked).loss_on(fitted.part, engine.centre)
        return rows.estimated(engine.objective.predict(coef), dimension / rows.outputs, fitted.observations)

    first = replace(problem, loss=stand_in)
    loss = estimate(first, first.dense(first.engine.empty.point), first.engine.term.null.dimension)
    for _ in range(_MOST_ROUNDS):
        trial, (before,) = replace(problem, loss=loss), loss.get_params().values()
        if not trial.engine.empty.scale:
            break
        loss = estimate(trial, *_pilot(trial))
        (after,) = loss.get_params().values()
        if abs(math.log(after / before)) < _SETTLED:
            break
    return replace(problem, loss=loss, open_loss=asked)
