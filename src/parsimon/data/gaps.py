"""Gaps in X. Each is filled with its column's mean over the rows that a fit learns from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from parsimon.data.dense import DenseMatrix
from parsimon.data.matrix import Matrix
from parsimon.data.repeated import repeated
from parsimon.data.sparse import SparseMatrix
from parsimon.runtime.threads import slices
from parsimon.runtime.types import Array, DenseOrSparse, Indices, Sparse

_BLOCK_ENTRIES = 2**20


@dataclass(frozen=True, eq=False)
class Gaps:
    unfilled: Matrix  # with NaN in the gaps
    fills: Array  # for each of its columns
    copies: Indices | None = None  # of those columns, as a problem has them

    @classmethod
    def find(cls, unfilled: Matrix, weights: Array) -> "Gaps | None":
        seen = _seen_in(unfilled, weights)
        return cls(unfilled, seen.means) if seen.has_gaps else None

    def refilled(self, weights: Array) -> "Gaps":
        """From the rows with these weights. Those of weight 0 are filled too, but have no say."""
        return replace(self, fills=_seen_in(self.unfilled, weights).means)

    def take(self, rows: Indices) -> "Gaps":
        return replace(self, unfilled=self.unfilled.take_rows(rows))

    def matrix(self) -> Matrix:
        return repeated(filled(self.unfilled, self.fills), self.copies)

    def cells(self) -> Sparse:
        """Where `matrix` was filled."""
        cells = sp.csc_array(self.unfilled.total(_cells, combine=sp.vstack))
        return cells if self.copies is None else cells[:, self.copies]


def filled(matrix: Matrix, fills: Array) -> Matrix:
    """A copy with these values in each column's gaps. On Dask each tile is copied as it is read."""
    return matrix.viewed(partial(_fill, fills), matrix.shape[1])


def _fill(fills: Array, matrix: Matrix) -> Matrix:
    block = matrix.columns(np.arange(matrix.shape[1]))
    copy: Matrix
    if matrix.is_sparse:
        places = np.flatnonzero(np.isnan(block.data))
        block.data[places] = fills[np.searchsorted(block.indptr, places, side="right") - 1]
        copy = SparseMatrix(block.T)
    else:
        np.copyto(block, fills[:, None], where=np.isnan(block))
        copy = DenseMatrix(block.T)
    copy.rounding = matrix.rounding
    return copy


def _blocks(matrix: Matrix) -> list[Indices]:
    columns = np.arange(matrix.shape[1])
    return [columns[part] for part in slices(len(columns), _BLOCK_ENTRIES * len(columns) // max(1, matrix.entries))]


def _is_gap(block: DenseOrSparse) -> DenseOrSparse:
    if not sp.issparse(block):
        return np.isnan(block)
    is_gap = sp.csr_array((np.isnan(block.data), block.indices, block.indptr), block.shape, copy=True)
    is_gap.eliminate_zeros()
    return is_gap


def _cells(matrix: Matrix) -> Sparse:
    return sp.vstack([sp.csr_array(_is_gap(matrix.columns(columns))) for columns in _blocks(matrix)]).T


class _Seen(NamedTuple):
    """Of each column's observed cells, in the rows with some weight."""

    weight: Array
    total: Array
    low: Array
    high: Array
    has_gaps: bool  # in any row

    @property
    def means(self) -> Array:
        """Exact for a column that is constant, which so stays constant. Zero for one with nothing observed."""
        means, is_seen = np.zeros(len(self.weight)), (self.low <= self.high) & (self.weight > 0)
        means[is_seen] = np.clip(self.total[is_seen] / self.weight[is_seen], self.low[is_seen], self.high[is_seen])
        return means


def _seen_in(matrix: Matrix, weights: Array) -> _Seen:
    return matrix.total(_of_piece, weights, combine=_merge)


def _of_piece(matrix: Matrix, weights: Array) -> _Seen:
    weight, total, low, high, has_gaps = zip(
        *(_of_block(matrix.columns(columns), weights) for columns in _blocks(matrix)), strict=True
    )
    return _Seen(
        np.concatenate(weight), np.concatenate(total), np.concatenate(low), np.concatenate(high), any(has_gaps)
    )


def _of_block(block: DenseOrSparse, weights: Array) -> _Seen:
    """`block` has a row for each column, and is overwritten."""
    has_gaps, rows = bool(np.isnan(block.data if sp.issparse(block) else block).any()), np.flatnonzero(weights)
    if not len(rows):
        zeros = np.zeros(block.shape[0])
        return _Seen(zeros, zeros, zeros + np.inf, zeros - np.inf, has_gaps)
    block, weights = block[:, rows], weights[rows]
    if not sp.issparse(block):
        low, high, is_gap = np.fmin.reduce(block, axis=1), np.fmax.reduce(block, axis=1), np.isnan(block)
        block[is_gap] = 0.0
        return _Seen(~is_gap @ weights, block @ weights, low, high, has_gaps)
    weight, is_gap = weights.sum() - _is_gap(block) @ weights, np.isnan(block.data)
    block.data[is_gap] = np.inf
    low = block.min(axis=1).toarray()
    block.data[is_gap] = -np.inf
    high = block.max(axis=1).toarray()
    block.data[is_gap] = 0.0
    return _Seen(weight, block @ weights, low, high, has_gaps)


def _merge(pieces: Sequence[_Seen]) -> _Seen:
    weight, total, low, high, has_gaps = zip(*pieces, strict=True)
    return _Seen(
        np.sum(weight, axis=0), np.sum(total, axis=0), np.fmin.reduce(low), np.fmax.reduce(high), any(has_gaps)
    )
