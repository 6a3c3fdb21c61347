"""Trend filtering with a design. The coefficients are the spline's points, then any intercept."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag, solve_triangular

from parsimon.numerics.subspace import Subspace
from parsimon.penalties.l1.active_set import ActiveSetSolver
from parsimon.penalties.trend.spline import Spline
from parsimon.quadratic.hessian import Hessian
from parsimon.quadratic.model import Goal, Model, QuadraticSolver
from parsimon.runtime.types import Array, Mask


def spline_synthesis(spline: Spline, size: int) -> Array:
    """Columns for any intercept and the polynomials, then for each row of D the least on which that row alone is 1."""
    matrix, null = spline.matrix.toarray(), spline.null_basis()
    rows, half, skipped = spline.rows, spline.rows // 2, spline.size - spline.rows
    hinges, identity = np.zeros((spline.size, rows)), np.eye(rows)
    # Each hinge opens towards its nearer end, so that taking out the polynomial cancels little.
    hinges[:rows, :half] = solve_triangular(matrix[:, :rows], identity[:, :half])
    hinges[skipped:, half:] = solve_triangular(matrix[:, skipped:], identity[:, half:], lower=True)
    columns = np.hstack([null, hinges - null @ (null.T @ hinges)])
    return np.roll(block_diag(columns, np.eye(size - spline.size)), size - spline.size, axis=1)


class KnotSolver(QuadraticSolver):
    """An l1 norm of independent rows as a lasso on hinges, the last columns of `synthesis`. The others are free."""

    is_exact = True

    def __init__(
        self, model: Model, synthesis: Array, weights: Array, goal: Goal, rows: Callable[[Array], Array],
        snap: Callable[[Array, Mask], Array],
    ) -> None:  # fmt: skip
        """`rows` gives their values, with exact zeros. `snap` projects on the null space of some of them."""
        self._synthesis, self._rows, self._snap, self.goal = synthesis, rows, snap, goal
        self._free = len(synthesis) - len(weights)
        gram = model.on(Subspace(np.arange(len(synthesis)), synthesis))
        hinged, self._hessian = Model(None, None, gram, known_rank=model.rank_bound), Hessian(model)
        floors = {name: np.min(getattr(goal, name)) for name in ("floor", "free_floor")}
        weights = np.append(np.zeros(self._free), weights)
        self._lasso = ActiveSetSolver(hinged, weights, np.zeros(len(weights)), replace(goal, **floors))
        self._position: Array | None = None

    def solve(self, coef: Array, gradient: Array, alpha: float, guess: Array | None = None) -> float:
        if self._position is None:
            self._position = np.append(coef @ self._synthesis[:, : self._free], self._rows(coef))
        residual = self._lasso.solve(self._position, self._synthesis.T @ gradient, alpha)
        target = self._snap(self._synthesis @ self._position, self._position[self._free :] == 0)  # sheds rounding
        self._hessian.add_to(gradient, self._hessian.image(target - coef))
        coef[:] = target
        return residual
