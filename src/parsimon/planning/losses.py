"""What each loss tells of the noise in its score, and of how its Hessian varies around the truth."""

import math
from dataclasses import replace

import numpy as np

from parsimon.data.block import Curvature
from parsimon.data.design import Design
from parsimon.engine.composite import Composite
from parsimon.engine.row_objective import RowObjective
from parsimon.planning.hessian import DesignHessian, hessian_of
from parsimon.planning.window import RADII, Conditions, everywhere
from parsimon.runtime.threads import slices
from parsimon.runtime.types import Array


def _longest_row(design: Design) -> float:
    squares, everything = np.zeros(design.matrix.shape[0]), np.arange(design.units.width)
    for part in slices(len(everything), 2**22 // len(squares)):
        columns = design.block(everything[part] * design.outputs).columns
        squares += (columns * columns).sum(axis=0)
    return math.sqrt(squares.max())


def with_loss(conditions: Conditions, problem: Composite, coef: Array) -> Conditions:
    loss, objective = problem.loss, problem.objective
    if loss.is_quadratic:
        is_quadratic = conditions.balls is None or not conditions.balls(1.0)[2].any()
        return replace(conditions, balls=conditions.balls or everywhere(0.0), is_quadratic=is_quadratic)
    if not loss.is_smooth:
        return conditions
    assert isinstance(objective, RowObjective)
    if loss.name == "multinomial":
        return replace(conditions, sigma=1.0, is_asymptotic=True)
    longest = objective.design.total(_longest_row, combine=max)

    if loss.name == "logistic":
        gram = DesignHessian(objective.design, Curvature(loss.weights[None]))

        def logistic(convexity: float) -> tuple[Array, Array, Array]:
            lipschitz = longest * gram.largest_eigenvalue() / (6 * math.sqrt(3))
            return RADII * convexity / lipschitz, convexity * (1 - RADII), np.full(len(RADII), lipschitz)

        return replace(conditions, balls=conditions.balls or logistic, sigma=0.5, proxy=gram)

    def poisson(convexity: float) -> tuple[Array, Array, Array]:
        """A move of length t changes no mean by more than the factor `exp(t * longest)`."""
        growth = np.exp(RADII)
        return RADII / longest, convexity / growth, longest * hessian_of(problem, coef).largest_eigenvalue() * growth

    return replace(conditions, balls=conditions.balls or poisson, sigma=1.0, is_asymptotic=True)
