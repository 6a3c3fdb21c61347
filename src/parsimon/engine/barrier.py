"""Barrier path following: slow, but sure where the quick solvers are not.

Loss, penalty and constraints are in one Newton system, and Newton's method does not notice the scale of a column. The
system is factored from its square root, so curvatures may span twice the digits that a Hessian could hold.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve

from parsimon.engine.objective import Restriction
from parsimon.engine.row_objective import RowRestriction
from parsimon.numerics.line_search import backtrack
from parsimon.numerics.subspace import Subspace
from parsimon.numerics.tolerances import TINY
from parsimon.penalties.barrier import Barrier, NormBarrier
from parsimon.quadratic.model import Goal
from parsimon.runtime.threads import checkpoint
from parsimon.runtime.types import EPS, Array

_SHRINK = 0.1  # of mu, from one point of the central path to the next
_CENTRED = 0.5  # a Newton decrement, over mu
_ARMIJO = 0.1  # the share of the decrement that a step must gain
_DEPTH = 1e-3  # of the goal's gap: far enough down for zeros to stand apart
_LAST_STEPS = 3  # at the end, since the dual point needs the minimiser itself
_REFINEMENTS = 4  # of the last step, whose multipliers must balance the gradient to rounding
_DAMPING = 1e-20  # of the loss's curvature, for directions that nothing pins down
_LAST_DAMPING = 1e-13  # the last step must not follow rounding along them
_FIRM = 1e-7  # of the root of a curvature: the last refinements move only in directions firmer than this
_MOST_STEPS = 100  # for one mu


class Central(NamedTuple):
    """The end of the central path, and the dual point that one more Newton step gives."""

    coef: Array
    step: Array
    slope: Array  # of alpha times the penalty
    multipliers: Array  # of the penalty's rows, at alpha 1
    dual: Array | None  # of a loss with kinks, from -1 to 1 across its slopes
    shrinkage: Array  # of each of the penalty's norms, over the last fall in mu: near `_SHRINK` for a zero


class BarrierSolver:
    """Minimises on `start + feasible`."""

    def __init__(
        self, restriction: Restriction, penalty: Barrier, feasible: Subspace, alpha: float, goal: Goal
    ) -> None:
        self._restriction, self._penalty, self._feasible, self._goal = restriction, penalty, feasible, goal
        self._alpha, self._parts, self.steps = alpha, [(alpha, penalty)], 0
        self._has_kinks = isinstance(restriction, RowRestriction) and not restriction.loss.is_smooth
        if isinstance(restriction, RowRestriction) and self._has_kinks:
            loss, size = restriction.loss, len(restriction.coords)
            matrix = (restriction.block.predict(np.eye(size)) * loss.weights).reshape(size, -1).T
            targets, (tilt, radius) = (loss.targets * loss.weights).ravel(), loss.kink
            self._parts.append((1.0, NormBarrier(radius * matrix, np.arange(len(matrix)), radius * targets)))
            self._tilt_gradient, self._tilt_at_zero = tilt * matrix.sum(axis=0), -tilt * targets.sum()

    def _value(self, coef: Array, mu: float) -> float:
        if self._has_kinks:
            smooth = float(self._tilt_at_zero + self._tilt_gradient @ coef)
        else:
            smooth = float(self._restriction.values(coef[None])[0])
        return smooth + sum(weight * part.value(coef, mu / weight) for weight, part in self._parts)

    def _newton(self, coef: Array, mu: float, refinements: int = 0) -> tuple[Array, float, list[Array]]:
        """The step, the decrement, and each part's multipliers after the step."""
        checkpoint()
        self.steps += 1
        model, ridge = self._restriction.model(coef), self._alpha * self._penalty.ridge
        smooth_root, smooth_gradient = np.diag(np.sqrt(ridge))[ridge > 0], ridge * coef
        if self._has_kinks:
            smooth_gradient += self._tilt_gradient
        else:
            smooth_root = np.vstack([smooth_root, model.gram_root().T])
            smooth_gradient += self._restriction.evaluate(coef)[1]
        weights, matrices = [weight for weight, _ in self._parts], [part.matrix for _, part in self._parts]
        multipliers, roots = zip(*(part.smoothed(coef, mu / weight) for weight, part in self._parts), strict=True)
        blocks = [np.sqrt(weight) * root(matrix) for weight, root, matrix in zip(weights, roots, matrices, strict=True)]
        damping = np.diag(np.sqrt(_LAST_DAMPING if refinements else _DAMPING) * self._goal.effective_norms(model.norms))
        stacked = np.vstack([*blocks, smooth_root, damping])
        feasible = self._feasible.graded(np.linalg.norm(stacked, axis=0))
        triangle = np.linalg.qr(feasible.reduce(stacked.T).T, mode="r")
        step, decrement = np.zeros(len(coef)), 0.0
        for turn in range(1 + refinements if feasible.dimension else 0):
            if turn == _REFINEMENTS - 1:  # large columns that cancel along a step leave rounding in the multipliers
                triangle = np.linalg.qr(np.vstack([triangle, np.diag(_FIRM * np.linalg.norm(triangle, axis=0))]), "r")
            gradient = smooth_gradient + smooth_root @ step @ smooth_root
            for weight, slope, matrix in zip(weights, multipliers, matrices, strict=True):
                gradient += weight * (slope @ matrix)
            change = -feasible.expand(cho_solve((triangle, False), feasible.reduce(gradient), check_finite=False))
            for slope, root, matrix in zip(multipliers, roots, matrices, strict=True):
                slope += root(root(matrix @ change[:, None]))[:, 0]
            step, decrement = step + change, decrement - float(change @ gradient)
        return step, decrement, list(multipliers)

    def _centre(self, coef: Array, mu: float, extra_steps: int) -> Array:
        value = self._value(coef, mu)
        for _ in range(min(_MOST_STEPS, self._goal.max_steps - self.steps)):
            step, decrement, _ = self._newton(coef, mu)
            if decrement <= _CENTRED * mu:  # here Newton's method needs no line search
                coef, extra_steps = coef + step, extra_steps - 1
                if extra_steps < 0:
                    break
                value = self._value(coef, mu)
                continue
            trial, length = self._search(coef, step, mu, value, decrement)
            if trial is None:
                break
            coef, value = coef + length * step, trial
        return coef

    def _search(
        self, coef: Array, step: Array, mu: float, value: float, decrement: float
    ) -> tuple[float | None, float]:
        visible = decrement / (4 * EPS * abs(value) + TINY)  # rounding hides the gain of a step this much shorter
        return backtrack(
            lambda length: self._value(coef + length * step, mu),
            lambda trial, length: trial <= value - _ARMIJO * length * decrement,
            shrink=1 / 3,
            tries=1 + int(math.log(visible, 3)) if 1 < visible < math.inf else 1,
        )

    def solve(self, start: Array) -> Central:
        count = max(1, sum(len(part.sizes(start)) for _, part in self._parts))
        mu, least = self._value(start, self._goal.gap) / count, _DEPTH * self._goal.gap / count
        mu = max(_SHRINK * mu, least / _SHRINK)
        before = coef = self._centre(start, mu, 0)
        while mu > least:
            mu *= _SHRINK
            ahead = coef + _SHRINK * (coef - before)  # the path is about linear in mu
            before = coef
            if self._value(ahead, mu) < self._value(coef, mu):
                coef = ahead
            coef = self._centre(coef, mu, 0 if mu > least else _LAST_STEPS)
        step, _, (multipliers, *duals) = self._newton(coef, mu, _REFINEMENTS)
        penalty = self._penalty
        slope = self._alpha * (multipliers @ penalty.matrix + penalty.ridge * (coef + step))
        shrinkage = penalty.sizes(coef) / (penalty.sizes(before) + TINY)
        return Central(coef, step, slope, multipliers, duals[0] if duals else None, shrinkage)
