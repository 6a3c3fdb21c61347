"""Bounds on any penalty's solver, by the method of multipliers.

The augmented Lagrangian is quadratic in each coefficient that its bound pushes on, and ignores the rest. So each Newton
step is the penalty's own problem, with more curvature on some of the diagonal.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np
import scipy.sparse as sp

from parsimon.data.block import Block, Curvature
from parsimon.numerics.line_search import backtrack
from parsimon.numerics.tolerances import SUM_ROUNDING, TINY
from parsimon.penalties.bounds.box import Box
from parsimon.quadratic.model import Goal, Model, QuadraticSolver
from parsimon.runtime.threads import checkpoint
from parsimon.runtime.types import Array, Mask

_EXACT_RHO, _ITERATIVE_RHO, _LARGEST_RHO = 1e3, 10.0, 1e7  # times a coefficient's own curvature
_SLOW = 0.1  # an update that leaves more of the violation calls for a larger rho
_MOST_UPDATES = 30
_MOST_NEWTON_STEPS = 30
_LARGEST_GRAM = 300  # coefficients, for a sparse design


class Bounds(Protocol):
    """A box around a penalty. A force is what a bound adds to the gradient: below zero for a lower one."""

    box: Box
    threshold: float

    def value(self, coefs: Array) -> float: ...

    def latest_forces(self) -> Array: ...

    def record(self, alpha: float, forces: Array) -> None: ...

    def forces_at(self, coef: Array, gradient: Array, alpha: float) -> Array:
        """Those of a solution, under a penalty that takes each coefficient by itself."""

    def absorbing(self, forces: Array, gradient: Array, is_held: Mask) -> Array:
        """With the best forces, wherever the gradient alone tells them."""

    def settle(self, coef: Array, targets: Array) -> None:
        """Put coefficients exactly at these bounds."""


def _with_diagonal(model: Model, added: Array) -> Model:
    block, size = model.block, len(added)
    if not added.any():
        return model
    if block is not None and model.curvature is not None and block.is_sparse and block.outputs == 1:
        is_signal = block.columns.nnz <= block.columns.shape[1]  # each row observes one point, as the new ones do
        if is_signal or size > _LARGEST_GRAM:
            held = np.flatnonzero(added)
            columns = sp.hstack([block.columns, sp.eye_array(size, format="csc")[:, held]], format="csr")
            curvature = Curvature(np.append(model.curvature.diagonal, added[held])[None])
            has_extra_rows = model.has_extra_rows or not is_signal
            return Model(Block(columns, np.arange(size), 1), curvature, has_extra_rows=has_extra_rows)
    return Model(None, None, model.gram + np.diag(added), known_rank=model.rank_bound + int((added > 0).sum()))


class BoundedSolver(QuadraticSolver):
    def __init__(self, model: Model, build: Callable[[Model], QuadraticSolver], bounds: Bounds, goal: Goal) -> None:
        self._model, self._build, self._bounds, self.goal = model, build, bounds, goal
        self._inner: QuadraticSolver | None = build(model)
        self.is_exact, self.noise = self._inner.is_exact, self._inner.noise
        self._norms = goal.effective_norms(model.norms)
        self._rho = (_EXACT_RHO if self.is_exact else _ITERATIVE_RHO) * self._norms**2
        self._added = np.zeros(len(self._rho))  # to the Hessian of `_inner`

    def _forces(self, coef: Array, multipliers: Array) -> Array:
        box, rho = self._bounds.box, self._rho
        below, above = (multipliers + rho * (coef - ends) for ends in box)
        return np.minimum(below, 0) + np.maximum(above, 0)

    def _solver(self, added: Array) -> QuadraticSolver:
        if self._inner is None or not np.array_equal(added, self._added):
            self._inner, self._added = self._build(_with_diagonal(self._model, added)), added
        return self._inner

    def _minimise(self, coef: Array, gradient: Array, alpha: float, multipliers: Array) -> Array:
        """The augmented Lagrangian, by Newton's method. Returns the forces at its minimiser."""

        def rise(length: float) -> float:
            there = self._forces(coef + length * step, multipliers)
            smooth = length * step @ (gradient + length * change / 2) + (there - forces) @ ((there + forces) / rho) / 2
            return float(smooth + alpha * (value(coef + length * step) - (1 + SUM_ROUNDING) * value(coef)))

        forces, rho, value = self._forces(coef, multipliers), self._rho, self._bounds.value
        for _ in range(_MOST_NEWTON_STEPS):
            checkpoint()
            added, target, slope = rho * (forces != 0), coef.copy(), gradient + forces
            self._solver(added).finish(target, slope, alpha)
            step = target - coef
            change = slope - gradient - forces - added * step
            is_solved = np.array_equal(np.sign(self._forces(target, multipliers)), np.sign(forces))
            length = 1.0
            if not is_solved:
                _, length = backtrack(rise, lambda risen, _: risen <= self.noise, shrink=0.3, tries=20)
            if 0 < length < 1:
                coef += length * step
                gradient += length * change
                self._inner = None  # a solver may remember where it was
            else:  # if no length will do, rounding hides the gain
                coef[:] = target
                gradient += change
            forces = self._forces(coef, multipliers)
            if is_solved or not length:
                break
        return forces

    def solve(self, coef: Array, gradient: Array, alpha: float, guess: Array | None = None) -> float:
        bounds, box, goal, norms = self._bounds, self._bounds.box, self.goal, self._norms
        before, last_excess = gradient.copy(), np.inf
        multipliers = bounds.absorbing(bounds.latest_forces() * box.touches(coef), gradient, box.touches(coef))
        allowed = goal.accuracy * alpha * bounds.threshold + goal.floor * self._model.norms
        for _ in range(min(_MOST_UPDATES, goal.max_steps)):
            forces = self._minimise(coef, gradient, alpha, multipliers)
            targets = box.pushed_against(forces, np.nan)
            misses, rounding = np.abs(np.nan_to_num(targets - coef)), SUM_ROUNDING * np.abs(coef).max()
            # Closing a miss moves every entry of the gradient, by up to this share of what is allowed.
            excess = np.maximum(misses - rounding, 0) @ norms * (norms / (allowed + TINY)).max()
            if excess <= 1:
                break
            if excess > _SLOW * last_excess:
                self._rho = np.minimum(10 * self._rho, _LARGEST_RHO * norms**2)
            multipliers, last_excess = bounds.absorbing(forces, gradient, forces != 0), excess
        loose = coef.copy()
        bounds.settle(coef, targets)
        if (coef != loose).any():
            gradient += self._times(coef - loose)
            self._inner = None
        bounds.record(alpha, forces)
        return float((np.abs(gradient - before) / (10 * allowed + SUM_ROUNDING * (np.abs(coef) @ norms) * norms)).max())

    def _times(self, step: Array) -> Array:
        block, curvature = self._model.block, self._model.curvature
        if block is None or curvature is None:
            return self._model.gram @ step
        return block.correlate(curvature.times(block.predict(step[None])))[0]


class RecordingSolver(QuadraticSolver):
    """Around a solver that keeps within the bounds by itself, for a gap that needs their forces.

    It passes on no guess at a step, which might leave them.
    """

    def __init__(self, inner: QuadraticSolver, bounds: Bounds) -> None:
        self._inner, self._bounds, self.goal, self.is_exact = inner, bounds, inner.goal, inner.is_exact

    def solve(self, coef: Array, gradient: Array, alpha: float, guess: Array | None = None) -> float:
        residual = self._inner.solve(coef, gradient, alpha)
        self._bounds.record(alpha, self._bounds.forces_at(coef, gradient, alpha))
        return residual

    def finish(self, coef: Array, gradient: Array, alpha: float, guess: Array | None = None) -> None:
        self._inner.finish(coef, gradient, alpha)
        self._bounds.record(alpha, self._bounds.forces_at(coef, gradient, alpha))
