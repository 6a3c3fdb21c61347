"""The alphas at which the solution keeps the pattern that it has."""

from collections.abc import Callable

import numpy as np

from parsimon.engine.composite import Composite
from parsimon.engine.witness import ZERO_MARGIN, Witness, excess_of
from parsimon.numerics.linalg import solve_semidefinite
from parsimon.runtime.types import Array

FAR = 14.0  # how far a bracket looks, in log alpha
NEAR = 3.0  # the same, where a much smaller alpha is a much harder problem
_ROUNDING = 1e-15


def tangent_interval(problem: Composite, witness: Witness) -> tuple[float, float]:
    """If the solution and the gradient were linear in alpha. They are, for least squares on a flat face."""
    (alpha, _, values), face, restriction, gradient, _, margin = witness
    model = restriction.model(values)
    subspace = face.subspace.graded(model.norms)
    hessian = model.on(subspace)
    if not face.is_flat:
        hessian = hessian + alpha * subspace.reduce_both(face.curvature(values))
    # As alpha falls by the fraction t of itself, the solution moves by t * step.
    step = alpha * subspace.expand(solve_semidefinite(hessian, subspace.reduce(face.centre(values))))
    nudge = 1.0 if problem.objective.is_quadratic else 1e-3
    change = (restriction.full_gradient(values + nudge * step) - gradient) / nudge
    top = problem.empty.point.alpha if problem.term.empties else 1e12 * alpha

    def gauge(t: float) -> float:
        return face.gauge(excess_of(face, values, gradient + t * change, alpha * (1 - t)))

    return linear_interval(alpha, top, face.inequalities(values), face.inequalities(step), gauge, margin)


def linear_interval(
    alpha: float, top: float, room: Array, rate: Array, gauge: Callable[[float], float], margin: float
) -> tuple[float, float]:
    """The alphas `alpha * (1 - t)`, up to `top`, at which `room + t * rate` is positive and `gauge(t)` at most them."""
    room = np.maximum(room, 0)
    furthest = (room[rate < 0] / -rate[rate < 0]).min(initial=1.0)
    nearest = (room[rate > 0] / -rate[rate > 0]).max(initial=min(0, 1 - top / alpha))

    def violation(t: float) -> float:  # convex, and piecewise linear
        return gauge(t) / alpha - (1 - t) * (1 + (0 if margin else 2 * ZERO_MARGIN))

    low, high = (float(alpha * (1 - _first_root(violation, t))) for t in (furthest, nearest))
    return low, high


def _first_root(violation: Callable[[float], float], end: float) -> float:
    """Between 0, where it is not positive, and `end`, which is returned if there is none.

    A secant through two points beyond the root is exact once both are on the last linear piece.
    """
    inside, outside, excess = 0.0, end, violation(end)
    if excess <= 1e-12:
        return end
    t = end / 2
    while abs(outside - inside) > (rounding := _ROUNDING * max(1, abs(t))):
        if abs(value := violation(t)) <= rounding:
            return t
        guess = t - value * (outside - t) / (excess - value) if 0 < value < excess else t
        if value < 0:
            inside = t
        else:
            outside, excess = t, value
        t = guess if min(inside, outside) < guess < max(inside, outside) else (inside + outside) / 2
    return inside


def bracket(
    alpha: float, holds: Callable[[float], bool], precision: float = 1e-3, reach: float = FAR,
    guess: tuple[float, float] | None = None,
) -> tuple[float, float]:  # fmt: skip
    """The furthest alphas at which `holds` was seen, before the first at which it was not. The rest is in log alpha."""

    def end(direction: int) -> float:
        likely = 0.0 if guess is None else abs(np.log(max(guess[direction > 0], 1e-300) / alpha))
        inside, stride = 0.0, 4 * precision
        outside = stride
        if precision < likely < reach / 2:  # step away from it, in or out, by ever longer strides
            stride = 0.99 * max(precision, likely**2 / 8)  # the tangent errs at second order
            outside = likely + stride / 2
        while inside < reach and holds(alpha * np.exp(direction * outside)):
            inside, outside, stride = outside, min(outside + 3 * stride, reach), 4 * stride
        while not inside and outside > 4 * stride:
            if holds(alpha * np.exp(direction * (outside - stride))):
                inside = outside - stride
            else:
                outside, stride = outside - stride, 4 * stride
        while outside - inside > precision:
            middle = (inside + outside) / 2
            inside, outside = (middle, outside) if holds(alpha * np.exp(direction * middle)) else (inside, middle)
        return float(alpha * np.exp(direction * inside))

    return end(-1), end(1)
