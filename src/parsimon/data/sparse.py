"""A sparse X. It is never centred as a whole: the intercept is a coefficient like any other."""

import numpy as np
import scipy.sparse as sp

from parsimon.data.block import cross_product
from parsimon.data.matrix import ColumnSummary, Matrix, first_unusable_entry, rounding_of
from parsimon.data.moments import Moments, exact_mean
from parsimon.numerics.sparse import correlate_rows
from parsimon.runtime.threads import slices
from parsimon.runtime.types import Array, Indices, Sparse


def _all_stored(values: Array) -> Sparse:
    """Without the search for zeros."""
    (count, n), kind = values.shape, sp.get_index_dtype(maxval=values.size)
    starts = np.arange(count + 1, dtype=kind) * n
    return sp.csr_array((values.ravel(), np.tile(np.arange(n, dtype=kind), count), starts), shape=values.shape)


class SparseMatrix(Matrix):
    is_sparse = True

    def __init__(self, values: Sparse) -> None:
        transposed = sp.csr_array(values.T, dtype=float)
        if not transposed.has_canonical_format:
            transposed = transposed.copy()  # it may share memory with the user's matrix
            transposed.sum_duplicates()
        kind = sp.get_index_dtype(maxval=max(transposed.nnz, *values.shape))  # kernels would copy wider indices
        transposed.indices = np.asarray(transposed.indices, kind)
        transposed.indptr = np.asarray(transposed.indptr, kind)
        self._columns = transposed
        self.shape, self.rounding = values.shape, rounding_of(values.dtype)

    @property
    def entries(self) -> int:
        return int(self._columns.nnz)

    def take_rows(self, rows: Indices) -> "SparseMatrix":
        taken = SparseMatrix(self._columns[:, rows].T)
        taken.rounding = self.rounding
        return taken

    def first_unusable(self) -> tuple[int, int, float] | None:
        bad = first_unusable_entry(self._columns.data)
        if bad is None:
            return None
        column = np.searchsorted(self._columns.indptr, bad[0], side="right") - 1
        return self._columns.indices[bad[0]], int(column), self._columns.data[bad[0]]

    def correlate(self, residuals: Array, out: Array) -> None:
        out[:] = correlate_rows(self._columns, residuals)

    def spreads(self, shift: Array | None) -> Array:
        """A column meets few entries of a vector, so the largest of those says more than its norm."""
        sizes = sp.csr_array(
            (np.abs(self._columns.data), self._columns.indices, self._columns.indptr), self.shape[::-1]
        )
        return sizes @ np.ones(self.shape[0]) + (0.0 if shift is None else self.shape[0] * np.abs(shift))

    def lengths(self, vectors: Array) -> Array:
        return np.maximum(vectors.max(axis=1), -vectors.min(axis=1))

    def columns(self, indices: Indices, shift: Array | None = None, scale: Array | None = None) -> Sparse:
        p = self.shape[1]
        stored, is_ones = np.minimum(indices, p - 1), indices == p
        shifts = np.zeros(len(indices)) if shift is None else shift[stored]
        is_full = is_ones | (shifts != 0)
        block = self._columns[stored[~is_full]]
        if is_full.any():
            full = self._columns[stored[is_full]].toarray() - shifts[is_full, None]
            full[is_ones[is_full]] = 1.0
            places = np.argsort(np.argsort(is_full, kind="stable"))
            block = sp.vstack([block, _all_stored(full)], format="csr")[places]
        if scale is not None:
            block.data *= np.repeat(np.where(is_ones, 1.0, scale[stored]), np.diff(block.indptr))
        return block

    def summarise(self, weights: Array, with_sd: bool) -> ColumnSummary:
        n, p = self.shape
        weights = weights / weights.sum()
        counts = np.diff(self._columns.indptr)
        mean = self._columns @ weights
        constant, full = abs(self._columns) @ np.ones(n) == 0, np.flatnonzero(counts == n)
        for part in slices(len(full), 2**21 // n):
            values = self._columns[full[part]].data.reshape(-1, n)
            high, low = values.max(axis=1), values.min(axis=1)
            rounding = np.broadcast_to(self.rounding, p)[full[part]]
            is_level = high - low <= 4 * rounding * np.abs(high)  # a range is about four standard deviations
            constant[full[part]], mean[full[part][is_level]] = is_level, high[is_level]
        # Centring a column that is mostly filled costs little, and no other can be close to the intercept.
        centre = np.where(counts > n / 2, mean, 0.0)
        if not with_sd:
            return ColumnSummary(centre, constant, None)
        variance = np.empty(p)
        for part in slices(p, 2**21 * p // max(1, self.entries)):
            block = self._columns[part]
            column = np.repeat(np.arange(block.shape[0]), counts[part])
            stored = weights[block.indices]
            spread = np.bincount(column, stored * (block.data - mean[part][column]) ** 2, block.shape[0])
            on_zeros = np.where(counts[part] == n, 0.0, 1 - np.bincount(column, stored, block.shape[0]))
            variance[part] = spread + np.maximum(on_zeros, 0) * mean[part] ** 2
        return ColumnSummary(centre, constant, np.sqrt(variance))

    def moments(self, targets: Array, weights: Array, centred: bool) -> Moments:
        total, p = float(weights.sum()), self.shape[1]
        shift = np.concatenate([self.summarise(weights, with_sd=False).centre, exact_mean(targets, weights)])
        X, y = self.columns(np.arange(p), shift), targets - shift[p:]
        cross = X @ (y * weights[:, None])
        scatter = np.block([[cross_product(X, weights), cross], [cross.T, (y.T * weights) @ y]])
        rest = np.concatenate([X @ weights, weights @ y]) / total
        return Moments(total, shift + rest, scatter - total * np.outer(rest, rest))
