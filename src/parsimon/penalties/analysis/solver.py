"""The solver for a sum of norms of `D @ coef`, for any D."""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import splu

from parsimon.data.block import scale_entries
from parsimon.numerics.linalg import solve_definite
from parsimon.numerics.sparse import SparseRows
from parsimon.penalties.constraints.solver import Multipliers
from parsimon.penalties.l1.kernels import gradient_rounding
from parsimon.quadratic.hessian import Hessian
from parsimon.quadratic.model import GRAM_LIMIT, Goal, Model, QuadraticSolver
from parsimon.quadratic.splitting import RowCurvature, Splitting
from parsimon.runtime.jit import kernel
from parsimon.runtime.types import EPS, Array, Indices, Mask, Sparse

_DENSE_SIZE = 500  # coefficients: up to here a dense factor is the quicker
_FULL = 0.1  # of a matrix's entries: with more, its zeros save nothing
_PRODUCT_ROUNDING = 4e-15  # of the sizes of a product's terms
_DAMPING = 1e-12  # of a typical curvature, so that a sparse factor exists
_WOODBURY_DAMPING = 1e-7  # more, where the factor lacks the loss's curvature and the identity would cancel
_DIAGONAL_DAMPING = 1e-14  # of each diagonal entry: above its rounding
_NEARLY_ZERO = 1e-6  # of a row's radius: the most that it may move its multiplier and still be snapped to zero


@kernel
def _add_rows(rows: SparseRows, diagonal: Array, radial: Array, group_ends: Indices, out: Array) -> None:
    """Add `rows' curvature rows`. Without groups, `radial` is not read."""
    data, indices, starts = rows
    for r in range(len(diagonal)):
        for a in range(starts[r], starts[r + 1]):
            for b in range(starts[r], starts[r + 1]):
                out[indices[a], indices[b]] += diagonal[r] * data[a] * data[b]
    first = 0
    for end in group_ends:
        for r in range(first, end):
            for a in range(starts[r], starts[r + 1]):
                for other in range(first, end):
                    for b in range(starts[other], starts[other + 1]):
                        out[indices[a], indices[b]] -= radial[r] * data[a] * radial[other] * data[b]
        first = end


def _suits_dense_system(model: Model, matrix: Sparse) -> bool:
    (count, size), block = matrix.shape, model.block
    if size <= _DENSE_SIZE or block is None or block.outputs > 1 or matrix.nnz > _FULL * count * size:
        return True
    return not block.is_sparse and 2 * block.columns.shape[1] > size


class RowSolver(Splitting, QuadraticSolver):
    is_exact = True
    warm_power = 0.5

    def __init__(
        self, model: Model, rows: tuple[Sparse, Indices | None, Array], found: Multipliers, goal: Goal,
        snap: Callable[[Array, Mask], Array],
    ) -> None:  # fmt: skip
        """`rows` is D, its rows' groups and their weights. `snap` projects on the null space of some rows."""
        matrix, labels, self._weights = rows
        super().__init__(labels, found.latest)
        self._model, self._found, self._snap, self.goal, self.noise = model, found, snap, goal, goal.gap / 4
        count, size = matrix.shape
        self._is_dense = _suits_dense_system(model, matrix)
        if self._is_dense and size > GRAM_LIMIT:
            raise ValueError(
                f"This penalty and design need a dense system of {size:,} rows; the limit is {GRAM_LIMIT:,}."
            )
        self._hessian = Hessian(model)
        squares = matrix * matrix
        self._curvature = float(np.mean(model.norms[matrix.indices] ** 2)) if count else 1.0
        typical = np.maximum(model.norms**2, self._curvature / 100)
        self._rho = (squares @ typical) / squares.sum(axis=1) ** 2  # each row's weight in the augmented Lagrangian
        if labels is not None:
            self._rho = (np.bincount(labels, self._rho) / np.bincount(labels))[labels]
        self._thresholds = np.abs(matrix).T @ self._weights / np.maximum(np.diff(matrix.tocsc().indptr), 1)
        is_free = self._thresholds == 0
        self._slack = goal.slack(np.where(is_free, model.norms, np.sqrt(typical)), np.flatnonzero(is_free))
        self._is_full = self._is_dense and matrix.nnz > max(_FULL * count * size, 8 * count)
        is_small = self._is_dense and (count * size < 1e4 or self._is_full)
        self._matrix = matrix.toarray() if is_small else matrix
        self._transposed = self._matrix.T if is_small else sp.csr_array(matrix.T)
        self._rows = SparseRows.of(matrix)
        self._group_ends = np.arange(0) if labels is None else np.bincount(labels).cumsum()
        self._gather = None if labels is None else sp.csr_array((np.ones(count), (labels, np.arange(count))))
        self._gradient, self._alpha = np.zeros(size), 0.0

    def _times(self, step: Array) -> Array:
        if self._is_dense:
            return self._model.gram @ step
        return self._hessian.add_to(np.zeros(len(step)), self._hessian.image(step))

    def change(self, step: Array) -> Array:
        return self._matrix @ step

    def rest(self, coef: Array, step: Array) -> float:
        rounding = _PRODUCT_ROUNDING * np.abs(step) @ np.abs(self._gradient)
        return float(step @ (self._gradient + self._times(step) / 2) - rounding)

    def moved(self, step: Array) -> None:
        self._gradient += self._times(step)

    def _residual(self, coef: Array, slope: Array, accuracy: float) -> float:
        rounding = gradient_rounding(coef, self._model.norms)
        allowed = 0.3 * accuracy * self._alpha * self._thresholds + self._slack + rounding
        return float((np.abs(slope) / allowed).max())

    def newton_step(self, coef: Array, dual: Array, curvature: RowCurvature, accuracy: float) -> tuple[Array, float]:
        slope = self._gradient + self._transposed @ dual
        if (residual := self._residual(coef, slope, accuracy)) <= 1:
            return coef, residual
        if self._is_dense and not self._is_full:
            system, radial = self._model.gram.copy(), curvature.radial
            _add_rows(self._rows, curvature.diagonal, slope if radial is None else radial, self._group_ends, system)
            return coef - solve_definite(system, slope), residual
        added = self._transposed @ (self._matrix * curvature.diagonal[:, None])
        if curvature.radial is not None:
            radial = self._gather @ (self._matrix * curvature.radial[:, None])
            added = added - radial.T @ radial
        if self._is_dense:
            return coef - solve_definite(self._model.gram + added, slope), residual
        return coef - self._solve_sparse(added, slope), residual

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
            solved = factor.solve(columns.toarray() if block.is_sparse else columns)
            step -= solved @ solve_definite(np.eye(columns.shape[1]) + columns.T @ solved, columns.T @ step)
        return step

    def solve(self, coef: Array, gradient: Array, alpha: float, guess: Array | None = None) -> float:
        self._gradient, self._alpha, goal = gradient, alpha, self.goal
        rows, radii = self.change(coef), alpha * self._weights
        before = gradient.copy()
        # Zeroing the zone must not move the gradient by more than the accuracy allows.
        tolerance = min(goal.gap / 4, 0.1 * goal.accuracy * float(np.median(radii**2 / self._rho)))
        tolerance = max(tolerance, EPS / 2 * float(radii @ np.abs(rows)))
        self.minimise(coef, rows, radii, self._rho, goal.accuracy, tolerance, goal.max_steps)
        # A multiplier may settle on its bound from outside, and leave its row a hair from zero.
        is_near = self._rho * self.lengths(rows) < min(goal.accuracy, _NEARLY_ZERO) * radii
        snapped = self._snap(coef, self.zone | is_near)
        self.moved(snapped - coef)
        coef[:] = snapped
        self._found.record(alpha, self.multipliers)
        return self._residual(coef, gradient - before, 10 * goal.accuracy)
