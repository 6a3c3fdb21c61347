"""The observed entries of a matrix, sorted by row, and the passes over them."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np
from scipy.sparse import csr_array

from parsimon.penalties.nuclear import passes
from parsimon.penalties.nuclear.factors import Factors
from parsimon.penalties.nuclear.passes import Piece
from parsimon.runtime.threads import map_threads
from parsimon.runtime.types import Array, Indices, Sparse

Result = TypeVar("Result")

_PIECES = 2  # fixed, so that sums do not depend on the number of cores
_THREADED_WORK = 2_000_000  # entries times rank


class Residual(NamedTuple):
    intercept: float
    loss: float
    slope: Array  # the weighted residuals: minus the loss's gradient
    alignment: float  # of the slope with the fitted matrix


class Entries:
    """Entries of weight zero are left out, and so are the rows and columns that have no others."""

    def __init__(
        self, rows: Indices, columns: Indices, values: Array, weights: Array | None, has_intercept: bool
    ) -> None:
        weights = np.full(len(values), 1 / len(values)) if weights is None else np.asarray(weights, float)
        order = np.flatnonzero(weights)
        keys = rows[order].astype(np.min_scalar_type(rows.max()))  # short keys get a radix sort
        order = order[np.argsort(keys, kind="stable")]
        rows, columns, self.weights = rows[order], columns[order], weights[order]
        self.has_intercept = has_intercept
        # Centring first keeps a large mean from costing the residuals their digits.
        self.values, self._offset = np.array(values[order], float), 0.0
        if has_intercept:
            self._offset = float(self.values[0] + self.weights @ (self.values - self.values[0]))
            self.values -= self._offset
        row_counts, column_counts = np.bincount(rows), np.bincount(columns)
        self.kept_rows, self.kept_columns = np.flatnonzero(row_counts), np.flatnonzero(column_counts)
        self.shape = (len(self.kept_rows), len(self.kept_columns))
        self._starts = np.concatenate([[0], np.cumsum(row_counts[self.kept_rows])])
        self._columns = (np.cumsum(column_counts > 0) - 1).astype(np.int32)[columns]
        self._pattern = csr_array((self.weights, self._columns, self._starts.astype(np.int32)), self.shape)
        cuts = np.searchsorted(self._starts, np.linspace(0, len(order), _PIECES + 1))
        self._cuts = [int(cut) for cut in cuts]

    def matrix(self, data: Array) -> Sparse:
        return csr_array((data, self._pattern.indices, self._pattern.indptr), self.shape)

    def positions(self) -> Indices:
        """Where each entry is in the flattened matrix."""
        return np.repeat(np.arange(self.shape[0]) * self.shape[1], np.diff(self._starts)) + self._columns

    def _each_piece(self, function: Callable[[Piece], Result], rank: int) -> list[Result]:
        cuts = self._cuts if rank * len(self.values) > _THREADED_WORK else [0, self.shape[0]]
        columns = self._columns.view(np.uint32)
        return map_threads(function, [Piece(first, last, self._starts, columns) for first, last in pairwise(cuts)])

    def both_sides(self, data: Array, left: Array, right: Array) -> list[Array]:
        """`Z @ right` and `Z.T @ left`, where `Z` has these entries."""
        matrix, workers = self.matrix(data), None if left.shape[1] * len(data) > _THREADED_WORK else 1
        return map_threads(lambda pair: pair[0] @ pair[1], [(matrix, right), (matrix.T, left)], workers)

    def sample(self, left: Array, right: Array) -> Array:
        """The observed entries of `left @ right.T`."""
        left, right, out = np.ascontiguousarray(left), np.ascontiguousarray(right), np.empty(len(self.values))
        self._each_piece(lambda piece: passes.sample(piece, left, right, out), left.shape[1])
        return out

    def sweep(self, slope: Array, lefts: Array, rights: Array) -> tuple[Array, Array]:
        """The two results of `passes.sweep`, over all the entries."""
        rank = rights.shape[1] // 2
        changes, by_row = np.empty(len(slope)), np.zeros((self.shape[0], 2 * rank))

        def run(piece: Piece) -> Array:
            by_column = np.zeros((self.shape[1], rank))
            passes.sweep(piece, self.weights, slope, lefts, rights, changes, by_row, by_column)
            return by_column

        first, *others = self._each_piece(run, rank)
        return by_row, sum(others, first)

    def residual(self, fitted: Array) -> Residual:
        """The residual of these fitted entries, with the best intercept."""
        errors = self.values - fitted
        shift = float(self.weights @ errors) if self.has_intercept else 0.0
        errors -= shift
        slope = self.weights * errors
        return Residual(self._offset + shift, float(slope @ errors) / 2, slope, float(slope @ fitted))

    def residual_of(self, factors: Factors) -> Residual:
        return self.residual(self.sample(factors.left * factors.values, factors.right))
