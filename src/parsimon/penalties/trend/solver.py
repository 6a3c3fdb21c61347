"""Trend filtering with a design. The coefficients are the spline's points, then any intercept."""

from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag, solve_triangular

from parsimon.numerics.subspace import Subspace
from parsimon.penalties.l1.active_set import ActiveSetSolver
from parsimon.penalties.trend.spline import Spline
from parsimon.quadratic.hessian import Hessian
from parsimon.quadratic.model import Goal, Model, QuadraticSolver
from parsimon.runtime.types import Array


def spline_synthesis(spline: Spline) -> Array:
    """Columns that span the polynomials, then for each row of D the least vector on which that row alone is 1."""
    matrix, null = spline.matrix.toarray(), spline.null_basis()
    rows, half, skipped = spline.rows, spline.rows // 2, spline.size - spline.rows
    hinges, identity = np.zeros((spline.size, rows)), np.eye(rows)
    # Each hinge opens towards its nearer end, so that taking out the polynomial cancels little.
    hinges[:rows, :half] = solve_triangular(matrix[:, :rows], identity[:, :half])
    hinges[skipped:, half:] = solve_triangular(matrix[:, skipped:], identity[:, half:], lower=True)
    return np.hstack([null, hinges - null @ (null.T @ hinges)])


class KnotSolver(QuadraticSolver):
    """Trend filtering as a lasso on hinge functions."""

    is_exact = True

    def __init__(self, model: Model, spline: Spline, synthesis: Array, gain: float, goal: Goal) -> None:
        self._spline, self._hessian, self.goal = spline, Hessian(model), goal
        self._synthesis = block_diag(synthesis, np.eye(len(model.norms) - spline.size))
        self._knots = slice(spline.size - spline.rows, spline.size)
        weights = np.zeros(len(model.norms))
        weights[self._knots] = gain
        gram = model.on(Subspace(np.arange(len(weights)), self._synthesis))
        hinged = Model(None, None, gram, known_rank=model.rank_bound)
        floors = {name: np.min(getattr(goal, name)) for name in ("floor", "free_floor")}
        self._lasso = ActiveSetSolver(hinged, weights, np.zeros(len(weights)), replace(goal, **floors))
        self._position: Array | None = None

    def solve(self, coef: Array, gradient: Array, alpha: float, guess: Array | None = None) -> float:
        spline, size = self._spline, self._spline.size
        if self._position is None:
            polynomial = self._synthesis[:size, : self._knots.start].T @ coef[:size]
            self._position = np.concatenate([polynomial, spline.differences(coef[:size]), coef[size:]])
        residual = self._lasso.solve(self._position, self._synthesis.T @ gradient, alpha)
        target = self._synthesis @ self._position
        signs = np.sign(self._position[self._knots])
        target[:size] = spline.refit(target[:size], None, signs)  # sheds the sum's rounding
        self._hessian.add_to(gradient, self._hessian.image(target - coef))
        coef[:] = target
        return residual
