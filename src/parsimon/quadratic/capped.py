"""For a solver that mixes the coefficients, and so would lose small columns in the rounding of large ones.

The quadratic gets its own copy of the coefficients, which an augmented Lagrangian ties to the penalty's. Solving the
copy out leaves a Hessian with no eigenvalue above `rho`.
"""

from collections.abc import Callable

import numpy as np

from parsimon.numerics.linalg import solve_definite
from parsimon.numerics.subspace import Subspace
from parsimon.numerics.tolerances import SINGULAR
from parsimon.quadratic.model import GRAM_LIMIT, Goal, Model, QuadraticSolver
from parsimon.runtime.threads import checkpoint
from parsimon.runtime.types import EPS, Array

_CONDITION = 1e6  # what the solvers take in their stride
_GROWTH = 30.0
_MOST_UPDATES = 20

Build = Callable[[Model, Goal], QuadraticSolver]


def capped(build: Build, model: Model, goal: Goal, face_of: Callable[[Array], Subspace]) -> QuadraticSolver:
    """The solver that `build` makes, behind a cap if the columns need one."""
    norms = goal.effective_norms(model.norms)
    if norms.max() ** 2 <= 10 * _CONDITION * norms.min() ** 2 or len(norms) > GRAM_LIMIT:
        return build(model, goal)
    return CappedSolver(build, model, goal, face_of)


class CappedSolver(QuadraticSolver):
    is_exact = True

    def __init__(self, build: Build, model: Model, goal: Goal, face_of: Callable[[Array], Subspace]) -> None:
        self._build, self._model, self.goal, self._face_of = build, model, goal, face_of
        self._norms = goal.effective_norms(model.norms)

    def _cap(self, rho: float) -> None:
        identity = np.eye(len(self._norms))
        self._rho, self._inverse = rho, solve_definite(self._model.gram + rho * identity, identity)
        hessian = rho * ((1 + SINGULAR) * identity - rho * (self._inverse + self._inverse.T) / 2)
        self._inner = self._build(Model(None, None, hessian), self.goal)
        self.noise = self._inner.noise

    def solve(self, coef: Array, gradient: Array, alpha: float, guess: Array | None = None) -> float:
        gram, goal, norms = self._model.gram, self.goal, self._norms
        self._cap(_CONDITION * norms.min() ** 2)
        start, copy, slope = coef.copy(), coef.copy(), gradient.copy()  # `slope` is the gradient at the copy
        multipliers = -gradient * np.minimum(1, self._rho / norms**2)
        last_miss = np.inf
        for _ in range(_MOST_UPDATES):
            checkpoint()
            rho = self._rho
            step = self._inverse @ (rho * (coef - copy) - slope - multipliers)
            self._inner.finish(coef, rho * (coef - copy - step) - multipliers, alpha)
            step = self._inverse @ (rho * (coef - copy) - slope - multipliers)
            copy += step
            slope += gram @ step
            multipliers += rho * (copy - coef)
            face, fitted = self._face_of(coef), coef.copy()
            fitted[face.coords] += face.nearest((copy - coef)[face.coords], norms[face.coords])
            miss = np.abs(copy - coef).max()
            is_tied = miss <= goal.accuracy * alpha / rho + 8 * EPS * np.abs(coef).max()
            if is_tied and np.linalg.norm((copy - fitted) * norms) <= np.sqrt(goal.accuracy * goal.gap) * 100:
                break
            if miss > last_miss / _GROWTH and rho < norms.max() ** 2:
                self._cap(_GROWTH * rho)
            last_miss = miss
        coef[:] = fitted
        change = gram @ (coef - start)
        gradient += change
        allowed = 10 * goal.accuracy * alpha + (goal.free_floor + 4 * EPS * np.abs(coef) @ norms) * norms
        return float((np.abs(change) / allowed).max())
