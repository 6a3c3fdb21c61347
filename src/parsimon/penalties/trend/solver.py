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
from parsimon.runtime.cached import cached_property
from parsimon.runtime.types import Array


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


class Hinges:
    """An l1 norm of independent rows, as a lasso on the last columns of `synthesis`. The others are free."""

    def __init__(
        self, synthesis: Array, weights: Array, rows: Callable[[Array], Array], snap: Callable[[Array, Array], Array]
    ) -> None:
        """`rows` gives their values, with exact zeros. `snap` sheds the rounding from a point with these rows."""
        self.synthesis, self._rows, self._snap = synthesis, rows, snap
        self._free = len(synthesis) - len(weights)
        self.weights = np.append(np.zeros(self._free), weights)

    def position(self, coef: Array) -> Array:
        return np.append(coef @ self.synthesis[:, : self._free], self._rows(coef))

    def coefs(self, positions: Array) -> Array:
        """For each row of `positions`."""
        rough = positions @ self.synthesis.T
        return np.array([self._snap(coef, at[self._free :]) for coef, at in zip(rough, positions, strict=True)])


class KnotSolver(QuadraticSolver):
    is_exact = True

    def __init__(self, model: Model, hinges: Hinges, goal: Goal) -> None:
        self._model, self._hinges, self.goal, size = model, hinges, goal, len(hinges.weights)
        if (gram := model.derived.get(hinges)) is None:
            gram = model.derived[hinges] = model.on(Subspace(np.arange(size), hinges.synthesis))
        hinged = Model(None, None, gram, known_rank=model.rank_bound)
        floors = {name: np.min(getattr(goal, name)) for name in ("floor", "free_floor")}
        self._lasso = ActiveSetSolver(hinged, hinges.weights, np.zeros(size), replace(goal, **floors))
        self._position: Array | None = None

    @cached_property
    def _hessian(self) -> Hessian:
        return Hessian(self._model)

    def _start(self, coef: Array, gradient: Array) -> tuple[Array, Array]:
        if self._position is None:
            self._position = self._hinges.position(coef)
        return self._position, gradient @ self._hinges.synthesis

    def _move(self, coef: Array, gradient: Array, target: Array) -> None:
        self._hessian.add_to(gradient, self._hessian.image(target - coef))
        coef[:] = target

    def solve(self, coef: Array, gradient: Array, alpha: float, guess: Array | None = None) -> float:
        position, slope = self._start(coef, gradient)
        residual = self._lasso.solve(position, slope, alpha)
        self._move(coef, gradient, self._hinges.coefs(position[None])[0])
        return residual

    def follow(self, coef: Array, gradient: Array, alphas: Array, shifts: Array | None = None) -> Array:
        if shifts is not None:
            return super().follow(coef, gradient, alphas, shifts)
        coefs = self._hinges.coefs(self._lasso.follow(*self._start(coef, gradient), alphas))
        self._move(coef, gradient, coefs[-1])
        return coefs
