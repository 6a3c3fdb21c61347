"""A view of X in which columns repeat, move or drop out: no column is copied until it is used."""

from functools import partial

import numpy as np

from parsimon.data.matrix import ColumnSummary, Matrix
from parsimon.data.moments import Moments
from parsimon.runtime.types import Array, DenseOrSparse, Indices


def repeated(matrix: Matrix, copies: Indices | None) -> Matrix:
    return matrix if copies is None else matrix.viewed(partial(RepeatedColumns, copies=copies), len(copies))


class RepeatedColumns(Matrix):
    def __init__(self, matrix: Matrix, copies: Indices) -> None:
        """Column `j` of the view is column `copies[j]` of `matrix`."""
        self._matrix, self._copies = matrix, copies
        self._firsts = np.zeros(matrix.shape[1], dtype=int)  # any place will do for a column that does not appear
        self._firsts[copies] = np.arange(len(copies))
        self.shape, self.is_sparse = (matrix.shape[0], len(copies)), matrix.is_sparse
        self.rounding = np.broadcast_to(matrix.rounding, matrix.shape[1])[copies]

    @property
    def entries(self) -> int:
        return self._matrix.entries

    def take_rows(self, rows: Indices) -> "RepeatedColumns":
        return RepeatedColumns(self._matrix.take_rows(rows), self._copies)

    def first_unusable(self) -> tuple[int, int, float] | None:
        return self._matrix.first_unusable()

    def correlate(self, residuals: Array, out: Array) -> None:
        products = np.empty((len(residuals), self._matrix.shape[1]))
        self._matrix.correlate(residuals, products)
        out[:] = products.take(self._copies, axis=1)

    def spreads(self, shift: Array | None) -> Array:
        return self._matrix.spreads(None if shift is None else shift[self._firsts])[self._copies]

    def lengths(self, vectors: Array) -> Array:
        return self._matrix.lengths(vectors)

    def columns(self, indices: Indices, shift: Array | None = None, scale: Array | None = None) -> DenseOrSparse:
        shift, scale = (None if values is None else values[self._firsts] for values in (shift, scale))
        return self._matrix.columns(np.append(self._copies, self._matrix.shape[1])[indices], shift, scale)

    def summarise(self, weights: Array, with_sd: bool) -> ColumnSummary:
        centre, constant, sd = self._matrix.summarise(weights, with_sd)
        return ColumnSummary(centre[self._copies], constant[self._copies], None if sd is None else sd[self._copies])

    def moments(self, targets: Array, weights: Array, centred: bool) -> Moments:
        moments = self._matrix.moments(targets, weights, centred)
        order = np.append(self._copies, self._matrix.shape[1] + np.arange(targets.shape[1]))
        return Moments(moments.weight, moments.mean[order], moments.scatter[order].take(order, axis=1))
