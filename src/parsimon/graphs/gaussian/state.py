"""What the sweeps read and write.

They work on the dual: raise `logdet(W)` while `W` stays within the thresholds of the sample covariance. With the rest
of `W` held, the best column is `W @ b`, where `b` is a lasso regression of that variable on the others.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from parsimon.runtime.jit import helper, routine, span
from parsimon.runtime.types import Array, Indices, Sparse

PAUSE_WORK = 3e8  # multiplications, after which a sweep returns to Python so that Ctrl-C is heard
CHANGE, MOVEMENT, FAILURES, WANTED_ROOM = range(4)  # the entries of a sweep's tally


class Thresholds(NamedTuple):
    """The penalty on the block between nodes g and h is `unit[g] * unit[h] * weights[g, h]` times its norm."""

    starts: Indices  # node g has the variables from starts[g] to starts[g + 1]
    unit: Array
    weights: Array  # square, or one row that stands for all

    @property
    def is_grouped(self) -> bool:
        return bool(self.starts[-1] > len(self.unit))

    @property
    def node_of(self) -> Indices:
        return np.repeat(np.arange(len(self.unit)), np.diff(self.starts))

    def at(self, alpha: float) -> "Thresholds":
        if alpha == 0:  # only an infinite weight still has an effect
            return self._replace(weights=np.where(np.isinf(self.weights), np.inf, 0.0))
        return self._replace(unit=self.unit * np.sqrt(alpha))

    def take(self, nodes: Indices) -> "Thresholds":
        if len(nodes) == len(self.unit):
            return self
        weights = self.weights[nodes[:, None] if len(self.weights) > 1 else [[0]], nodes]
        return Thresholds(np.append(0, np.diff(self.starts)[nodes].cumsum()), self.unit[nodes], weights)

    def between(self, first: Indices, second: Indices) -> Array:
        return self.unit[first] * self.unit[second] * self.weights[first if len(self.weights) > 1 else 0, second]


class RowMatrix(NamedTuple):
    """A square sparse matrix by rows, perhaps with room to spare."""

    starts: Indices
    columns: Indices
    values: Array

    @classmethod
    def of(cls, matrix: Sparse) -> "RowMatrix":
        return cls(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64), matrix.data)

    @classmethod
    def empty(cls, size: int, room: int = 0) -> "RowMatrix":
        return cls(np.zeros(size + 1, dtype=np.int64), np.empty(room, dtype=np.int64), np.empty(room))

    def grown(self, room: int) -> "RowMatrix":
        return RowMatrix(self.starts, np.resize(self.columns, room), np.resize(self.values, room))

    def matrix(self) -> Sparse:
        size, used = len(self.starts) - 1, self.starts[-1]
        return sp.csr_array((self.values[:used], self.columns[:used], self.starts), shape=(size, size), copy=True)


class Sweep(NamedTuple):
    sample: Array
    dual: Array  # W
    thresholds: Thresholds
    old: RowMatrix  # each variable's regression on the others
    new: RowMatrix
    residual: Array  # (variables, widest node): each node's covariance given the others
    tally: Array
    momentum: float  # how far past its best value a column moves, in proportion


@routine
def mirror_rows(matrix: Array, first: int, last: int) -> None:
    """Copy these rows into the same columns. Where they cross, the later row is right."""
    for i in range(first, last):
        for j in range(i + 1, last):
            matrix[i, j] = matrix[j, i]
    whole = len(matrix) - len(matrix) % 4
    for j in range(0, whole, 4):
        r, s, t, u = matrix[j], matrix[j + 1], matrix[j + 2], matrix[j + 3]
        for i in span(first, last):
            four = matrix[i, j : j + 4]
            r[i], s[i], t[i], u[i] = four[0], four[1], four[2], four[3]
    for j in range(whole, len(matrix)):
        for i in range(first, last):
            matrix[j, i] = matrix[i, j]


@helper
def keep_row(old: RowMatrix, new: RowMatrix, row: int) -> None:
    end = new.starts[row]
    for a in range(old.starts[row], old.starts[row + 1]):
        new.columns[end], new.values[end] = old.columns[a], old.values[a]
        end += 1
    new.starts[row + 1] = end


@helper
def keep_largest(indices: Indices, excess: Array, count: int, most: int) -> int:
    """Move at most `most` of the indices with the largest excess to the front, and return how many."""
    while count > most:
        mean, kept = 0.0, 0
        for a in range(count):
            mean += excess[a]
        mean /= count
        for a in span(0, count):  # a swap, with no branch to mispredict
            index, value, place = indices[a], excess[a], np.uint64(kept)
            indices[a], excess[a] = indices[place], excess[place]
            indices[place], excess[place] = index, value
            kept += value > mean
        count = kept if 0 < kept < count else most
    return count
