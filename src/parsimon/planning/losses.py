"""What each loss tells of the noise in its score, and of how its Hessian varies around the truth."""

import math
from dataclasses import replace

import numpy as np

from parsimon.data.block import Curvature
from parsimon.data.design import Design
from parsimon.engine.composite import Composite
from parsimon.planning.hessian import hessian_of
from parsimon.planning.window import RADII, Conditions, everywhere
from parsimon.quadratic.products import DesignHessian
from parsimon.runtime.threads import slices
from parsimon.runtime.types import Array


def _longest_row(design: Design) -> float:
    squares, everything = np.zeros(design.matrix.shape[0]), np.arange(design.units.width)
    for part in slices(len(everything), 2**22 // len(squares)):
        columns = design.block(everything[part] * design.outputs).columns
        squares += (columns * columns).sum(axis=0)
    return math.sqrt(squares.max())


def with_loss(conditions: Conditions, problem: Composite, coef: Array) -> Conditions:
    loss = problem.loss
    if loss.is_quadratic:
        is_quadratic = conditions.balls is None or not conditions.balls(1.0)[2].any()
        return replace(conditions, balls=conditions.balls or everywhere(0.0), is_quadratic=is_quadratic)
    conditions = replace(conditions, sigma=1.0, is_asymptotic=True) if loss.has_unit_dispersion else conditions
    if (growth := loss.curvature_growth) is None:
        return conditions
    longest = problem.rows.total(_longest_row, combine=max)
    if (largest := loss.largest_curvature) is None:

        def exponential(convexity: float) -> tuple[Array, Array, Array]:
            """A move of length t changes no row's curvature by more than the factor `exp(t * longest * growth)`."""
            factors, rate = np.exp(RADII), longest * growth
            return RADII / rate, convexity / factors, rate * hessian_of(problem, coef).largest_eigenvalue() * factors

        return replace(conditions, balls=conditions.balls or exponential)
    gram = DesignHessian(problem.rows, Curvature(loss.weights[None]))

    def bounded(convexity: float) -> tuple[Array, Array, Array]:
        lipschitz = longest * gram.largest_eigenvalue() * min(growth * largest, loss.largest_third_derivative)
        return RADII * convexity / lipschitz, convexity * (1 - RADII), np.full(len(RADII), lipschitz)

    return replace(conditions, balls=conditions.balls or bounded, sigma=largest**0.5, proxy=gram, is_asymptotic=False)
