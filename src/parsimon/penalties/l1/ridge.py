"""A ridge with more columns than rows, solved through the rows' own Gram matrix."""

import numpy as np

from parsimon.numerics.linalg import solve_semidefinite
from parsimon.penalties.l1.kernels import gradient_rounding
from parsimon.quadratic.model import Goal, Model, QuadraticSolver
from parsimon.runtime.types import Array

_REFINEMENTS = 5  # Woodbury's identity loses digits at a small alpha


class WideRidgeSolver(QuadraticSolver):
    is_exact = True

    def __init__(self, model: Model, l2: Array, goal: Goal) -> None:
        """For dense columns and one output."""
        assert model.block is not None and model.curvature is not None
        self._l2, self._free, self._norms, self.goal = l2, np.flatnonzero(l2 == 0), model.norms, goal
        self._inverse = np.divide(1, l2, out=np.zeros(len(l2)), where=l2 > 0)
        columns = model.block.columns * np.sqrt(model.curvature.diagonal[0])
        sizes, vectors = np.linalg.eigh((columns.T * self._inverse) @ columns)
        self._sizes, self._columns = np.maximum(sizes, 0), columns @ vectors

    def _step(self, slope: Array, alpha: float) -> Array:
        columns, free, damping = self._columns, self._columns[self._free], 1 / (alpha + self._sizes)
        image = -damping * ((slope * self._inverse) @ columns)
        moves = solve_semidefinite(alpha * (free * damping) @ free.T, -slope[self._free] - free @ image)
        step = -(slope + columns @ (image + alpha * damping * (moves @ free))) * self._inverse / alpha
        step[self._free] = moves
        return step

    def solve(self, coef: Array, gradient: Array, alpha: float, guess: Array | None = None) -> float:
        residuals: list[float] = []
        for _ in range(_REFINEMENTS):
            slope = gradient + alpha * self._l2 * coef
            allowed = self.goal.slack(self._norms, self._free) + gradient_rounding(coef, self._norms)
            residuals.append(float((np.abs(slope) / allowed).max()))
            if residuals[-1] <= 1:
                break
            step = self._step(slope, alpha)
            coef += step
            gradient += self._columns @ (step @ self._columns)
        return residuals[0]
