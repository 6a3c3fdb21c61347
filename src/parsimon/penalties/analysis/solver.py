"""The solver for a sum of norms of `D @ coef`, for any D."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import splu

from parsimon.data.block import dense, scale_entries
from parsimon.numerics.linalg import solve_definite
from parsimon.numerics.tolerances import TINY
from parsimon.penalties.analysis.kernels import WORK_VECTORS, iterate, largest_slope
from parsimon.penalties.analysis.layout import RowLayout
from parsimon.penalties.constraints.solver import Multipliers
from parsimon.penalties.items import membership
from parsimon.quadratic.hessian import Hessian
from parsimon.quadratic.model import GRAM_LIMIT, Goal, Model, QuadraticSolver
from parsimon.quadratic.splitting import RowCurvature, Splitting
from parsimon.runtime.cached import cached_property
from parsimon.runtime.types import EPS, Array, DenseOrSparse, Sparse

_FIRST_RHO = 30.0  # times the loss's curvature along a row
_MOST_EASING, _ROUGH = 10.0, 1e-2  # of the accuracy, where the gap allows it; and the loosest that this may make it
_DENSE_SIZE = 500  # coefficients: up to here a dense factor is quicker than a sparse one
_COEFFICIENTS_PER_ITERATION = 10  # a factor costs about as much as one iteration for this many coefficients
_MOST_ITERATIONS = 150
_FULL = 0.1  # of a matrix's entries: with more, its zeros save nothing
_PRODUCT_ROUNDING = 4e-15  # of the sizes of a product's terms
_DAMPING = 1e-12  # of a typical curvature, so that a sparse factor exists
_WOODBURY_DAMPING = 1e-7  # more, where the factor lacks the loss's curvature and the identity would cancel
_DIAGONAL_DAMPING = 1e-14  # of each diagonal entry: above its rounding
_NEARLY_ZERO = 1e-6  # of a row's radius: the most that it may move its multiplier and still be snapped to zero


def _suits_dense_system(model: Model, matrix: Sparse) -> bool:
    (count, size), block = matrix.shape, model.block
    if size <= _DENSE_SIZE or block is None or block.outputs > 1 or matrix.nnz > _FULL * count * size:
        return True
    return not block.is_sparse and 2 * block.columns.shape[1] > size


class RowSolver(Splitting, QuadraticSolver):
    """Newton steps go by conjugate gradients, preconditioned by D's band, for as long as that beats a factor."""

    is_exact = True
    most_growth = Splitting.most_growth / _FIRST_RHO
    warm_power = 0.75

    def __init__(self, model: Model, layout: RowLayout, found: Multipliers, goal: Goal) -> None:
        super().__init__(layout.labels, found.latest)
        self._model, self._layout, self._found, self.goal, self.noise = model, layout, found, goal, goal.gap / 4
        matrix, labels, count, size = layout.matrix, layout.labels, layout.count, layout.size
        self._is_dense = _suits_dense_system(model, matrix)
        if self._is_dense and size > GRAM_LIMIT:
            raise ValueError(
                f"This penalty and design need a dense system of {size:,} rows; the limit is {GRAM_LIMIT:,}."
            )
        self._is_full = self._is_dense and matrix.nnz > max(_FULL * count * size, 8 * count)
        self._iterates = not self._is_full and count > 0 and layout.band is not None
        squares = model.norms**2
        self._curvature = float(squares[matrix.indices].sum() / matrix.nnz) if count else 1.0
        typical = np.maximum(squares, self._curvature / 100)
        self._diagonal = squares + _DAMPING * self._curvature
        self._rho = layout.squares_times(typical) / layout.squared_lengths**2  # of each row
        if labels is not None:
            self._rho = (np.bincount(labels, self._rho) / np.bincount(labels))[labels]
        self._least_energy = float(np.sort(layout.weights**2 / self._rho)[count // 2]) if count else 0.0
        self._rho *= _FIRST_RHO
        is_free = layout.thresholds == 0
        self._slack = goal.slack(np.where(is_free, model.norms, np.sqrt(typical)), is_free.nonzero()[0])
        self._gradient, self._alpha = np.zeros(size), 0.0
        self._work, self._changes = np.empty((WORK_VECTORS, size)), np.empty(count)

    @cached_property
    def _hessian(self) -> Hessian:
        return Hessian(self._model)

    def _times(self, step: Array) -> Array:
        return self._model.gram @ step if len(step) <= _DENSE_SIZE else self._hessian.times(step)

    def aim(self, step: Array) -> Array:
        self._product = self._times(step)
        self._slope = float(step @ self._gradient - _PRODUCT_ROUNDING * (np.abs(step) @ np.abs(self._gradient)))
        self._energy = float(step @ self._product)
        return self._layout.times(step)

    def rest(self, coef: Array, step: Array, length: float) -> float:
        return length * self._slope + length**2 * self._energy / 2

    def moved(self, length: float) -> None:
        self._gradient += length * self._product

    def _slope_at(self, coef: Array, gradient: Array, dual: Array, accuracy: float) -> tuple[Array, float]:
        """The slope, and its size as a multiple of what `accuracy` allows."""
        layout, slope = self._layout, np.empty(len(coef))
        allowed = (0.3 * accuracy * self._alpha) * layout.thresholds + self._slack
        return slope, largest_slope(layout.columns, dual, gradient, coef, self._model.norms, allowed, slope)

    def newton_step(self, coef: Array, dual: Array, curvature: RowCurvature, accuracy: float) -> tuple[Array, float]:
        slope, residual = self._slope_at(coef, self._gradient, dual, accuracy)
        if residual <= 1:
            return coef, residual
        if self._iterates:
            layout, hessian, target = self._layout, self._hessian, coef.copy()
            assert layout.band is not None
            most = min(len(coef) // _COEFFICIENTS_PER_ITERATION + 30, _MOST_ITERATIONS)
            self._iterates = iterate(
                hessian.operator, layout.band, layout.rows, layout.columns, curvature,
                layout.band_factor(curvature, self._diagonal), self._diagonal, slope, most, self._work, self._changes,
                np.empty(hessian.image_size), target,
            )  # fmt: skip
            if self._iterates:
                return target, residual
        return coef - self._factor_and_solve(curvature, slope), residual

    @cached_property
    def _matrix(self) -> DenseOrSparse:
        return self._layout.matrix.toarray() if self._is_full else self._layout.matrix

    @cached_property
    def _gather(self) -> Sparse:
        assert self._layout.labels is not None
        return membership(self._layout.labels, int(self._layout.labels.max()) + 1)

    def _factor_and_solve(self, curvature: RowCurvature, right: Array) -> Array:
        if self._is_dense and not self._is_full:
            return solve_definite(self._layout.add_to(self._model.gram.copy(), curvature), right)
        added = self._matrix.T @ (self._matrix * curvature.diagonal[:, None])
        if self._layout.labels is not None:
            radial = self._gather @ (self._matrix * curvature.radial[:, None])
            added = added - radial.T @ radial
        if self._is_dense:
            return solve_definite(self._model.gram + added, right)
        return self._solve_sparse(added, right)

    def _solve_sparse(self, added: Sparse, right: Array) -> Array:
        block, curvature = self._model.block, self._model.curvature
        assert block is not None and curvature is not None
        columns = scale_entries(block.columns, np.sqrt(curvature.diagonal))
        is_low_rank = not block.is_sparse or columns.shape[1] * 4 < min(len(right), 8000)
        if not is_low_rank:
            added = added + columns @ columns.T
        share = _WOODBURY_DAMPING if is_low_rank else _DAMPING
        damping = share * self._curvature + _DIAGONAL_DAMPING * added.diagonal()
        options = {"permc_spec": "MMD_AT_PLUS_A", "diag_pivot_thresh": 0, "options": {"SymmetricMode": True}}
        factor = splu(sp.csc_array(added + sp.diags_array(damping)), **options)
        step = factor.solve(right)
        if is_low_rank:  # Woodbury's identity
            solved = factor.solve(dense(columns))
            step -= solved @ solve_definite(np.eye(columns.shape[1]) + columns.T @ solved, columns.T @ step)
        return step

    def solve(self, coef: Array, gradient: Array, alpha: float, guess: Array | None = None) -> float:
        if self._alpha:
            self.multipliers = self.multipliers * (alpha / self._alpha)
        self._gradient, self._alpha, goal, layout = gradient, alpha, self.goal, self._layout
        rows, radii = layout.times(coef), alpha * layout.weights
        before = gradient.copy()
        # A dual point that is too large by some fraction adds that fraction of the penalty to the gap.
        affordable = 0.2 * goal.gap / (float(radii @ np.abs(rows)) + TINY)
        accuracy = min(max(goal.accuracy, affordable), _MOST_EASING * goal.accuracy, max(goal.accuracy, _ROUGH))
        # Zeroing the zone must not move the gradient by more than the accuracy allows.
        tolerance = min(goal.gap / 4, 0.5 * accuracy * alpha**2 * self._least_energy)
        tolerance = max(tolerance, EPS / 2 * float(radii @ np.abs(rows)))
        self.minimise(coef, rows, radii, self._rho, accuracy, tolerance, goal.max_steps)
        # A multiplier may settle on its bound from outside, and leave its row a hair from zero.
        is_near = self._rho / _FIRST_RHO * self.lengths(rows) < min(goal.accuracy, _NEARLY_ZERO) * radii
        snapped = layout.project(coef, self.zone | is_near)
        gradient += self._times(snapped - coef)
        coef[:] = snapped
        self._found.record(alpha, self.multipliers)
        return self._slope_at(coef, gradient - before, np.zeros(layout.count), 10 * goal.accuracy)[1]
