"""What a solver needs to know of the rows of `D`, worked out once for all its models."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import reverse_cuthill_mckee

from parsimon.numerics.sparse import SparseRows
from parsimon.numerics.subspace import NullSpace, simple_rows
from parsimon.penalties.analysis.kernels import Band, add_rows, factor_band, multiply_rows, solve_band, tie
from parsimon.penalties.gauges import Rows
from parsimon.penalties.items import ROW_ROUNDING
from parsimon.quadratic.splitting import RowCurvature
from parsimon.runtime.cached import cached_property
from parsimon.runtime.types import Array, Mask

_WIDEST_BAND = 100
_PROJECTION_RIDGE = 1e-9  # beside rows of length 1
_MOST_PROJECTIONS = 6


class RowLayout:
    def __init__(self, rows: Rows) -> None:
        matrix = self.matrix = rows.matrix
        self.weights, self.labels = rows.weights, None if rows.is_scalar else rows.labels
        self.count, self.size = matrix.shape
        self.rows, self.columns = SparseRows.of(matrix), SparseRows.of(transposed := sp.csr_array(matrix.T))
        self._squares = self.rows._replace(data=matrix.data**2)
        self._group_ends = np.bincount(rows.labels).cumsum()
        self.squared_lengths = self.squares_times(np.ones(self.size))
        self.sums = abs(matrix) @ np.ones(self.size)
        self.thresholds = abs(transposed) @ rows.weights / np.maximum(np.diff(transposed.indptr), 1)
        is_single, is_tie = simple_rows(matrix)
        self._is_simple, self._is_selection = is_single | is_tie, bool(is_single.all())
        firsts, is_tie = matrix.indptr[:-1][self._is_simple], is_tie[self._is_simple]
        self._ends = np.column_stack([matrix.indices[firsts] + 1, (matrix.indices[firsts + is_tie] + 1) * is_tie])
        self._ends = self._ends.astype(np.int64)

    def times(self, coef: Array) -> Array:
        multiply_rows(self.rows, coef, out := np.empty(self.count))
        return out

    def transposed_times(self, values: Array) -> Array:
        multiply_rows(self.columns, values, out := np.empty(self.size))
        return out

    def squares_times(self, vector: Array) -> Array:
        multiply_rows(self._squares, vector, out := np.empty(self.count))
        return out

    def add_to(self, system: Array, curvature: RowCurvature) -> Array:
        """Add `D' curvature D` to the lower triangle, in place."""
        add_rows(self.rows, curvature, self._group_ends, self.size, self.size, 1, system.reshape(-1))
        return system

    @cached_property
    def band(self) -> Band | None:
        """An order in which `D' curvature D` lies in a narrow band, or is at least well matched by its diagonal."""
        matrix, labels = self.matrix, np.arange(self.count) if self.labels is None else self.labels
        owners = labels.repeat(np.diff(matrix.indptr))
        members = sp.csr_array((np.ones(matrix.nnz), (owners, matrix.indices)), shape=(labels[-1] + 1, self.size))
        if np.diff(members.indptr).max() <= _WIDEST_BAND:
            order = reverse_cuthill_mckee(sp.csr_matrix(members.T @ members), symmetric_mode=True).astype(np.int64)
            places = order.argsort()
            each, firsts = places[members.indices], members.indptr[:-1]
            width = int((np.maximum.reduceat(each, firsts) - np.minimum.reduceat(each, firsts)).max())
            if width <= _WIDEST_BAND:
                rows = self.rows._replace(indices=places[matrix.indices].astype(np.uint32))
                return Band(order, rows, width, self._group_ends)
        return Band(np.arange(self.size), self.rows, 0, self._group_ends) if self._is_selection else None

    def band_factor(self, curvature: RowCurvature, diagonal: Array) -> Array:
        assert self.band is not None
        factor_band(self.band, curvature, diagonal, factor := np.zeros(self.size * (self.band.width + 1)))
        return factor

    def tied(self, coef: Array, is_zero: Mask) -> Array:
        """The projection that meets, exactly, those of these rows that zero one coefficient or tie two."""
        coef = coef.copy()
        if len(self._ends):
            tie(self._ends, is_zero[self._is_simple], np.arange(self.size + 1), np.zeros((2, self.size + 1)), coef)
        return coef

    def are_met(self, coef: Array, is_zero: Mask) -> bool:
        """Whether these rows are zero, well within the rounding that a face allows for."""
        rounding = ROW_ROUNDING / 30 * np.abs(coef).max(where=self.thresholds > 0, initial=0)
        return bool((np.abs(self.times(coef)) <= rounding * self.sums).all(where=is_zero))

    def project(self, coef: Array, is_zero: Mask) -> Array:
        """On the null space of these rows. Steps with a slight ridge get there, unless the rows are ill-conditioned."""
        tied = self.tied(coef, is_zero)
        if self._is_simple.all(where=is_zero) or self.are_met(tied, is_zero):
            return tied
        if self.band is not None:
            curvature = RowCurvature(is_zero / self.squared_lengths, np.zeros(self.count))
            factor, moved = self.band_factor(curvature, np.full(self.size, _PROJECTION_RIDGE)), coef
            work, step = np.empty((2, self.size))
            for _ in range(_MOST_PROJECTIONS):
                solve_band(self.band, factor, self.transposed_times(curvature.diagonal * self.times(moved)), work, step)
                if self.are_met(moved := self.tied(moved - step, is_zero), is_zero):
                    return moved
        return NullSpace(self.matrix[is_zero]).project(coef)
