"""Subspaces of the coefficients, and the null spaces of sparse matrices."""

import numpy as np
import scipy.sparse as sp
from scipy.linalg import qr
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import splu

from parsimon.numerics.linalg import solve_semidefinite
from parsimon.numerics.tolerances import SUM_ROUNDING, TINY
from parsimon.runtime.cached import cached_property
from parsimon.runtime.types import Array, DenseOrSparse, Indices, Sparse

_DENSE_WIDTH = 1200
_SMALL_WIDTH, _FEW_ENTRIES = 200, 10  # between the two widths, a sparse factor serves rows with this few entries
_WELL_CONDITIONED = 1e5  # the most that such a factor may magnify a vector
_LARGEST_NULL_ENTRIES = 2**26
_UNEVEN = 100.0  # a ratio of columns' norms: mixing them then costs a Hessian four digits


def is_uneven(norms: Array) -> bool:
    return bool(len(norms)) and bool(norms.max() > _UNEVEN * norms.min())


class Subspace:
    """The span of the orthonormal columns of `basis`, whose rows are the coefficients `coords`.

    No basis means the identity.
    """

    is_plain = True  # whether its Newton steps are for the loss alone

    def __init__(self, coords: Indices, basis: DenseOrSparse | None = None) -> None:
        self.coords, self.basis = coords, basis
        self.dimension = len(coords) if basis is None else int(basis.shape[1])

    def expand(self, position: Array) -> Array:
        """The values on `coords` of a point of the subspace."""
        return position if self.basis is None else self.basis @ position

    def reduce(self, values: Array) -> Array:
        """`basis' @ values`, which is also the position of a point of the subspace."""
        return values if self.basis is None else self.basis.T @ values

    def reduce_both(self, matrix: Array) -> Array:
        return self.reduce(self.reduce(matrix).T)

    def lengths(self, norms: Array) -> Array:
        """Of the basis vectors, where the coefficients have these norms."""
        return norms if self.basis is None else np.sqrt((self.basis**2).T @ norms**2)

    def graded(self, norms: Array) -> "Subspace":
        """The same subspace, in a basis where one vector moves the largest column, two the next, and so on.

        In any other, a Hessian would hold the largest column in every entry, and the others only as its rounding.
        """
        if not is_uneven(norms) or self.dimension < 2 or not isinstance(self.basis, np.ndarray):
            return self
        norms = np.maximum(norms, 1e-30 * norms.max())[:, None]
        triangle, order = qr((self.basis * norms).T, mode="r", pivoting=True)
        basis = np.empty(self.basis.shape)
        basis[order] = triangle.T / norms[order]
        basis[np.abs(basis) < SUM_ROUNDING] = 0.0  # rounding, which a large column would magnify
        return Subspace(self.coords, basis)

    def nearest(self, values: Array, norms: Array) -> Array:
        """The point of the subspace that is nearest to `values`, once both are multiplied by `norms`."""
        graded = self.graded(norms)
        if not isinstance(graded.basis, np.ndarray):  # its vectors do not overlap
            return graded.expand(graded.reduce(norms**2 * values) / graded.lengths(norms) ** 2)
        scaled = graded.basis * norms[:, None]
        return graded.expand(solve_semidefinite(scaled.T @ scaled, scaled.T @ (norms * values)))

    def newton_steps(self, hessian: Array, gradients: Array) -> Array:
        """What to subtract from a point for each row of `gradients`. The Hessian is in the basis."""
        return self.expand(solve_semidefinite(hessian, self.reduce(gradients.T))).T

    def within(self, coords: Indices) -> "Subspace":
        """The same subspace, with its coefficients given as positions in `coords`."""
        order = coords.argsort()
        return Subspace(order[coords.searchsorted(self.coords, sorter=order)], self.basis)

    def widened(self, coords: Indices) -> "Subspace":
        """The same subspace, on more coefficients."""
        if np.array_equal(coords, self.coords):
            return self
        placing = sp.eye_array(len(coords), format="csc")[:, self.within(coords).coords]
        return Subspace(coords, placing if self.basis is None else placing @ self.basis)

    def holding(self, coef: Array) -> "Subspace":
        """The same subspace, on coordinates that take in every nonzero of `coef`."""
        coords = np.union1d(self.coords, np.flatnonzero(coef))
        return self if len(coords) == len(self.coords) else self.widened(coords)

    def where_zero(self, rows: Array) -> "Subspace":
        """The part of the subspace on which these orthonormal rows, over all coefficients, vanish."""
        local = self.reduce(rows[:, self.coords].T)
        if not (np.abs(local) > 1e-13).any():
            return self
        return Subspace(self.coords, self.expand(complement(local, 1e-11)))


def complement(vectors: Array, floor: float) -> Array:
    """An orthonormal basis of what is orthogonal to the columns of `vectors`. Below `floor`, a column adds nothing."""
    if not vectors.size:
        return np.eye(len(vectors))
    q, r, _ = qr(vectors, pivoting=True)
    return q[:, np.count_nonzero(np.abs(r.diagonal()) > floor) :]


def indicators(labels: Indices, count: int) -> Sparse:
    """An orthonormal column for each label from 0 to `count - 1`. A negative label is in none."""
    rows = np.flatnonzero(labels >= 0)
    entries = 1 / np.sqrt(np.bincount(labels[rows], minlength=count))[labels[rows]]
    return sp.csr_array((entries, (rows, labels[rows])), shape=(len(labels), count))


def simple_rows(matrix: Sparse) -> tuple[Array, Array]:
    """Which rows of a CSR matrix with no stored zeros hold one entry, and which hold a difference of two."""
    counts = np.diff(matrix.indptr)
    return counts == 1, (counts == 2) & (matrix @ np.ones(matrix.shape[1]) == 0)


class NullSpace:
    """Of a CSR matrix. Rows that zero one coefficient or tie two are met exactly, and the others to rounding."""

    def __init__(self, matrix: Sparse) -> None:
        is_single, is_tie = simple_rows(matrix)
        width, firsts = matrix.shape[1], matrix.indptr[:-1]
        pairs = matrix.indices[firsts[is_tie]], matrix.indices[firsts[is_tie] + 1]
        count, labels = connected_components(sp.coo_array((np.ones(len(pairs[0])), pairs), shape=(width, width)), False)
        is_free = np.ones(count, dtype=bool)
        is_free[labels[matrix.indices[firsts[is_single]]]] = False
        self._regions = indicators(np.where(is_free, is_free.cumsum() - 1, -1)[labels], int(is_free.sum()))
        rest = matrix[~(is_single | is_tie)]
        self._rest = sp.diags_array(1 / np.sqrt((rest * rest).sum(axis=1) + TINY)) @ rest @ self._regions

    @cached_property
    def _row_space(self) -> "RowSpace":
        return RowSpace(self._rest)

    def _project_rest(self, positions: Array) -> Array:
        return positions - self._rest.T @ self._row_space.lift(positions) if self._rest.nnz else positions

    @cached_property
    def basis(self) -> DenseOrSparse:
        count = self._regions.shape[1]
        if not self._rest.nnz:
            return self._regions
        is_thin = count > _SMALL_WIDTH and count - self._rest.shape[0] < 8 and self._rest.nnz <= _FEW_ENTRIES * count
        if count <= _DENSE_WIDTH and not (is_thin and self._row_space.is_sparse):
            return self._regions @ complement(self._rest.T.toarray(), 1e-12)
        probes = 8
        while probes * count <= _LARGEST_NULL_ENTRIES:  # project random vectors until they stop adding directions
            projected = self._project_rest(np.random.default_rng(0).standard_normal((count, probes)))
            vectors, sizes, _ = np.linalg.svd(projected, full_matrices=False)
            if sizes[-1] < 1e-4 or probes >= count:
                return self._regions @ vectors[:, sizes > 1e-4]
            probes = min(3 * probes, count)
        raise ValueError(f"D leaves more than {probes // 3:,} of {count:,} directions free, which is past the limit.")

    def project(self, vector: Array) -> Array:
        if self._rest.nnz and self._regions.shape[1] <= _DENSE_WIDTH:
            positions = self._regions.T @ (self.basis @ (self.basis.T @ vector))
        else:
            positions = self._project_rest(self._regions.T @ vector)
        return self._regions @ positions


class RowSpace:
    """Least squares in the rows of a sparse matrix."""

    def __init__(self, matrix: Sparse) -> None:
        self._matrix, self._inverse, self._is_firm = matrix, None, False
        can_fill = min(matrix.shape) <= _DENSE_WIDTH and max(matrix.shape) <= 10 * _DENSE_WIDTH
        is_thin = min(matrix.shape) > _SMALL_WIDTH and matrix.nnz <= _FEW_ENTRIES * max(matrix.shape)
        if is_thin or not can_fill:
            self._factorise()
            self._is_firm = self._is_well_conditioned()
        if can_fill and not self._is_firm:
            self._inverse = np.linalg.pinv(matrix.T.toarray(), rtol=1e-13)

    @property
    def is_sparse(self) -> bool:
        return self._inverse is None

    def _is_well_conditioned(self) -> bool:
        probe = np.random.default_rng(0).standard_normal(self._matrix.shape[1])
        return bool(np.abs(self.lift(probe)).max() * self._largest < _WELL_CONDITIONED)

    def _factorise(self) -> None:
        matrix = self._matrix
        # The augmented system keeps the matrix's own conditioning, where the normal equations would square it.
        rows, columns = matrix.shape
        self._largest = np.abs(matrix.data).max(initial=0)
        ridge = 1e-10 * (self._largest or 1.0)
        system = sp.block_array([[ridge * sp.eye_array(rows), matrix], [matrix.T, -ridge * sp.eye_array(columns)]])
        self._factor = splu(system.tocsc())

    def lift(self, vectors: Array) -> Array:
        """The least `u` that brings `matrix' @ u` closest to `vectors`."""
        if self._inverse is not None:
            return self._inverse @ vectors
        lifted, left = np.zeros((self._matrix.shape[0], *vectors.shape[1:])), vectors
        for _ in range(3):
            lifted += self._factor.solve(np.concatenate([np.zeros(lifted.shape), left]))[: len(lifted)]
            left = vectors - self._matrix.T @ lifted
            missed = np.abs(self._matrix @ left).max(axis=0)
            if self._is_firm and (missed <= SUM_ROUNDING * self._largest * np.abs(vectors).max(axis=0)).all():
                break
        return lifted
