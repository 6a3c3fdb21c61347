"""The exact solver for weighted l1 and the elastic net, on a Gram matrix."""

import numpy as np

from parsimon.numerics.cholesky import copy_submatrix
from parsimon.penalties.bounds.box import UNBOUNDED, Box
from parsimon.penalties.l1.kernels import DAMPING, NO_SHIFTS, ActiveSet, follow_faces
from parsimon.quadratic.model import Goal, Model, QuadraticSolver
from parsimon.runtime.threads import checkpoint
from parsimon.runtime.types import Array

_STALE_RIDGE = 0.8  # a factor serves until alpha has fallen to this fraction of the one in its ridge


class ActiveSetSolver(QuadraticSolver):
    is_exact = True

    def __init__(self, model: Model, l1: Array, l2: Array, goal: Goal, box: Box = UNBOUNDED) -> None:
        self._box = box
        self._gram, self._l1, self._l2, self.goal = model.gram, l1, l2, goal
        self._norms, self._has_ridge = model.norms, bool(l2.any())
        self._rank_bound = len(l1) if self._has_ridge else model.rank_bound
        self._slack = goal.slack(self._norms, (l1 + l2 == 0).nonzero()[0])
        self._state: ActiveSet | None = None
        self._factored_at = 0.0
        self._alpha, self._row = np.empty(1), np.empty((1, len(l1)))

    def served(self, alphas: Array) -> int:
        """How many of these descending alphas the present factor will do for."""
        return int(np.count_nonzero(alphas >= _STALE_RIDGE * self._factored_at)) if self._has_ridge else len(alphas)

    def factored(self, coef: Array, alpha: float) -> ActiveSet:
        is_stale = self._has_ridge and alpha < _STALE_RIDGE * self._factored_at
        state = self._state
        if state is not None and not is_stale:
            is_full = state.order[-1] == len(state.factor) < len(coef)
            if not is_full:
                return state
        signs = np.sign(coef) if self._box is UNBOUNDED else np.sign(coef) * ~self._box.touches(coef)
        size, active = len(coef), signs.nonzero()[0]
        count = len(active)
        self._state = state = None  # frees the old factor
        corner: Array = np.empty((count, count))
        copy_submatrix(self._gram, active, corner)
        ridge, own, damping = alpha * self._l2, corner.diagonal().copy(), DAMPING
        while True:
            diagonal = damping * self._norms**2 + ridge
            corner.flat[:: count + 1] = own + diagonal[active]
            try:
                corner = np.linalg.cholesky(corner.T) if count > 1 else np.sqrt(corner)
                break
            except np.linalg.LinAlgError:
                damping *= 30  # rounding in the Gram outweighed the damping
        capacity = min(size, max(count + count // 4, self._rank_bound) + 16)
        factor = np.empty((capacity, capacity))
        factor[:count, :count] = corner.T
        order = np.full(size + 1, count)
        order[:count] = active
        self._factored_at = alpha
        self._state = ActiveSet(
            self._gram, self._norms, self._l1, self._l2, self._slack, diagonal,
            factor, order, signs, np.empty((3, size)), np.empty(size, dtype=np.int64), *self._box,
        )  # fmt: skip
        return self._state

    def _run(self, coef: Array, gradient: Array, alphas: Array, shifts: Array, out: Array) -> tuple[int, float]:
        accuracy, max_steps, most_nonzero = self.goal.accuracy, self.goal.max_steps, self.goal.most_nonzero
        done, steps_left, first_residual = 0, max_steps, -1.0
        while True:
            state = self.factored(coef, alphas[done])
            end = self.served(alphas)
            finished, steps, residual = follow_faces(
                state, coef, gradient, alphas[done:end], shifts[done:], accuracy, steps_left, most_nonzero, out[done:]
            )
            done += finished
            first_residual = residual if first_residual < 0 else first_residual
            if done == len(alphas) or (finished and state.order[-1] > most_nonzero):
                return done, first_residual
            steps_left = (max_steps if finished else steps_left) - steps
            checkpoint()

    def solve(self, coef: Array, gradient: Array, alpha: float, guess: Array | None = None) -> float:
        self._alpha[0] = alpha
        return self._run(coef, gradient, self._alpha, NO_SHIFTS, self._row)[1]

    def follow(self, coef: Array, gradient: Array, alphas: Array, shifts: Array | None = None) -> Array:
        out = np.empty((len(alphas), len(coef)))
        return out[: self._run(coef, gradient, alphas, NO_SHIFTS if shifts is None else shifts.copy(), out)[0]]
