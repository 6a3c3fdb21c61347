"""Where the search for the empty model begins, if constraints or bounds exclude zero."""

import math
from typing import TYPE_CHECKING

import numpy as np

from parsimon.runtime.types import Array

if TYPE_CHECKING:
    from parsimon.engine.composite import Composite

_FAR, _ABSURD = 10.0, 1e8  # times the constant model's loss: a start worth improving, and one too bad to solve from
_LARGEST_START = 2000  # coefficients, for a dense solve
_START_RIDGE = 1e-10  # of each column's curvature
_SATURATED = 100.0  # a linear predictor at which an exponential loss has no curvature left, or nothing else


def feasible_start(problem: "Composite", constant: Array, anchor: Array, baseline: float) -> tuple[Array, float]:
    """What to add to the constant model to meet the constraints, and a typical loss under them.

    If that has to be a point whose penalty is not zero, the term is told that it never empties.
    """
    term, size = problem.term, len(constant)
    if term.box is not None:  # the steps below would leave it
        coef = constant + anchor
        null = term.null.holding(coef)
        fit = problem.refit(null, coef[null.coords], baseline or problem.measure(coef)[0])
        coef[null.coords] = fit.values
        return coef - constant, max(baseline, fit.loss)
    nearest = term.anchor(size, is_empty=False)
    if problem.measure(constant + nearest)[0] > _FAR * baseline and size <= _LARGEST_START:
        nearest = _predicting_least(problem, constant, nearest)
    nearest = _by_doubling(problem, constant, nearest, baseline)
    own, other = (problem.measure(constant + point)[0] for point in (anchor, nearest))
    baseline = max(baseline, min(own, other))
    is_unusable = _largest_predictor(problem, anchor) > _SATURATED or own > _ABSURD * baseline
    if is_unusable or (other < own and not term.empties):
        term.empties = False
        return nearest, baseline
    return anchor, baseline


def _predicting_least(problem: "Composite", constant: Array, step: Array) -> Array:
    """A step that meets the same constraints, in which columns cancel as far as they can."""
    feasible = problem.term.feasible(len(constant))
    model = problem.objective.restrict(feasible.coords).model(constant)
    hessian = model.gram + np.diag(_START_RIDGE * model.norms**2)
    feasible = feasible.graded(model.norms)
    return step - feasible.newton_steps(feasible.reduce_both(hessian), step[None] @ hessian)[0]


def _largest_predictor(problem: "Composite", coef: Array) -> float:
    """Zero under a loss for which its size does not matter."""
    used = np.flatnonzero(coef)
    return problem.objective.restrict(used).reach(coef[used]) if problem.loss.is_smooth else 0.0


def _by_doubling(problem: "Composite", constant: Array, step: Array, scale: float) -> Array:
    """A step that would overflow, with the unpenalised coefficients making way each time that it doubles."""
    doublings = math.ceil(math.log2(max(10 * _largest_predictor(problem, step) / _SATURATED, 1)))
    null, step = problem.term.null.holding(step), step / 2**doublings
    for _ in range(doublings):
        fit = problem.refit(null, (constant + step)[null.coords], scale)
        step[null.coords] = 2 * (fit.values - constant[null.coords])
    return step
