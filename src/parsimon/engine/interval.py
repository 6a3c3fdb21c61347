"""The alphas at which the solution keeps the pattern that it has."""

from collections.abc import Callable

import numpy as np

from parsimon.engine.composite import Composite
from parsimon.engine.witness import TIGHT, ZERO_MARGIN, Witness, excess_of
from parsimon.numerics.linalg import solve_semidefinite
from parsimon.numerics.tolerances import OBJECTIVE_ROUNDING, TINY
from parsimon.runtime.lockstep import each
from parsimon.runtime.types import Array

FAR = 14.0  # how far a bracket looks, in log alpha
NEAR = 3.0  # the same, where a much smaller alpha is a much harder problem
_ROUNDING = 1e-15
_CHORD_RATE = 0.1  # of the last step's gain: a slower approach is left to the solver


class NearWitness:
    """The solutions on a witness's face, near its alpha."""

    def __init__(self, problem: Composite, witness: Witness) -> None:
        (alpha, _, values), face, restriction, *_ = witness
        self._problem, self._witness, model = problem, witness, restriction.model(values)
        self._subspace = face.subspace.graded(model.norms)
        self._hessian = model.on(self._subspace)
        if not face.is_flat:
            self._hessian = self._hessian + alpha * self._subspace.reduce_both(face.curvature(values))
        # As alpha falls by the fraction t of itself, the solution moves by t * step.
        self._step = alpha * self._solved(face.centre(values))
        self._known = [(alpha, values)]

    def _solved(self, slope: Array) -> Array:
        return self._subspace.expand(solve_semidefinite(self._hessian, self._subspace.reduce(slope)))

    def interval(self) -> tuple[float, float]:
        """If the solution and the gradient were linear in alpha. They are, for least squares on a flat face."""
        (alpha, _, values), face, restriction, gradient, _, margin = self._witness
        problem, step = self._problem, self._step
        nudge = 1.0 if problem.objective.is_quadratic else 1e-3
        change = (restriction.full_gradient(values + nudge * step) - gradient) / nudge
        top = problem.empty.point.alpha if problem.term.empties else 1e12 * alpha

        def gauge(t: float) -> float:
            return face.gauge(excess_of(face, values, gradient + t * change, alpha * (1 - t)))

        return linear_interval(alpha, top, face.inequalities(values), face.inequalities(step), gauge, margin)

    def holds(self, alpha: float) -> bool | None:
        """Whether the pattern is the solution's at this alpha. None if steps with the witness's Hessian cannot tell."""
        point, face, restriction, *_ = self._witness
        near, values = min(self._known, key=lambda known: abs(known[0] - alpha))
        values, last = values + (near - alpha) / point.alpha * self._step, np.inf
        if not face.gauge_is_exact:
            return None
        while last > OBJECTIVE_ROUNDING * self._problem.empty.scale:
            slope = restriction.evaluate(values)[1] + alpha * face.centre(values)
            step = self._solved(slope)
            if not (decrement := float(step @ slope)) < _CHORD_RATE * last:
                return None
            values, last = values - step, decrement
        self._known.append((alpha, values))
        if face.inequalities(values).min(initial=np.inf) <= 0:
            return False
        excess = excess_of(face, values, restriction.full_gradient(values), alpha)
        return bool(face.gauge(excess) <= alpha * (1 + TIGHT))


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
    guess: tuple[float, float] | None = None, is_chunked: bool = False,
) -> tuple[float, float]:  # fmt: skip
    """The furthest alphas at which `holds` was seen, before the first at which it was not. The rest is in log alpha."""

    def end(direction: int) -> float:
        likely = 0.0 if guess is None else abs(np.log(max(guess[direction > 0], TINY) / alpha))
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

    low, high = each(is_chunked, lambda: end(-1), lambda: end(1))
    return low, high
