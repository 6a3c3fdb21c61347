"""The columns behind a set of coefficients, held in memory.

Coefficient `j * outputs + k` multiplies column `j` in output `k`. Arrays over the rows have shape (points, outputs,
rows), so that one BLAS call serves several points of a path.
"""

import math
from functools import reduce
from itertools import combinations
from operator import iadd
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from parsimon.numerics.dense import LONG, product
from parsimon.numerics.sparse import combine_rows, correlate_rows, row_gram
from parsimon.numerics.tolerances import TINY
from parsimon.runtime.cached import cached_property
from parsimon.runtime.threads import map_shares, slices
from parsimon.runtime.types import Array, DenseOrSparse, Indices

_CHUNK_ENTRIES = 2**21
_CACHE_ENTRIES = 2**16
_THREADED_WORK = 2e8  # multiplications
_LARGEST_SHARED = 2**20  # entries of a product, of which each thread holds its own
_CALL_WORK = 1e6  # multiplications that take as long as Python's share of one product
_FILLED_ENTRIES = 2**21  # sparse columns that may be made dense, for a Hessian that couples the rows
_DENSE_PRODUCT_FILL = 0.2  # above this, BLAS on chunks of rows beats a sparse product


def coords_of(columns: Indices, outputs: int) -> Indices:
    """The coefficients of these columns, in order and each once."""
    return (np.unique(columns)[:, None] * outputs + np.arange(outputs)).ravel()


class Curvature(NamedTuple):
    """A loss's Hessian in the predictors: for each row, `diag(diagonal) - outer(coupling, coupling)`."""

    diagonal: Array  # (outputs, rows)
    coupling: Array | None = None

    def couples_rows(self) -> bool:
        """Whether rows interact, as in a risk set. There is one output then, and `diagonal` is only an upper limit."""
        return False

    def uncoupled(self, columns: Array) -> tuple[Array, "Curvature"]:
        """Dense columns with the same Hessian, under a curvature that does not couple the rows."""
        return columns, self

    def is_shared(self) -> bool:
        """Whether the outputs are alike, and do not interact."""
        return self.coupling is None and bool((self.diagonal == self.diagonal[0]).all())

    def own(self) -> Array:
        """The diagonal entries. Each row of a coupled Hessian sums to zero, which gives them without cancellation."""
        if self.coupling is None:
            return self.diagonal
        return self.coupling * ((1 - np.eye(len(self.coupling))) @ self.coupling)

    def times(self, change: Array) -> Array:
        image = self.diagonal * change
        if self.coupling is not None:
            image -= self.coupling * (self.coupling * change).sum(axis=-2, keepdims=True)
        return image

    def root(self) -> Array:
        return np.sqrt(np.maximum(self.diagonal, TINY))

    def root_times(self, change: Array) -> Array:
        """By a matrix whose transpose times itself is the Hessian."""
        return self.times(change) / self.root()

    def root_transposed(self, values: Array) -> Array:
        return self.times(values / self.root())


def cross_product(left: DenseOrSparse, weights: Array, right: Array | None = None) -> Array:
    """`left @ diag(weights) @ right.T` as a dense array; `right` defaults to `left`."""
    other = left if right is None else right
    count, n = left.shape
    if sp.issparse(left):
        left = left.tocsc()
        if right is None and left.nnz < _DENSE_PRODUCT_FILL * n * count:
            return row_gram(left, weights)
    is_plain = right is None and weights[0] == weights[-1] and (weights == weights[0]).all()

    def of_rows(part: slice) -> Array:
        chunk = dense(left[:, part])
        if right is not None:
            return (chunk * weights[part]) @ right[:, part].T
        if not is_plain:
            chunk = chunk * np.sqrt(weights[part])
        return chunk @ chunk.T

    entries = min(_CHUNK_ENTRIES, max(8 * count**2, _CACHE_ENTRIES))

    def of_share(share: slice) -> Array:
        parts = slices(share.stop - share.start, max(512, entries // max(1, count)))
        return reduce(iadd, (of_rows(slice(share.start + part.start, share.start + part.stop)) for part in parts))

    size = count * other.shape[0]
    work = (size + 30 * count) * n  # the copies count too
    is_shared = n >= LONG and size <= _LARGEST_SHARED and work > _THREADED_WORK
    total = reduce(iadd, map_shares(of_share, n, is_shared))
    return np.multiply(total, weights[0], out=total) if is_plain else total


def dense(block: DenseOrSparse) -> Array:
    return block if isinstance(block, np.ndarray) else block.toarray()


def scale_entries(block: DenseOrSparse, factors: Array, which: Indices | None = None) -> DenseOrSparse:
    """Multiply row `j` of the block, entry by entry, by `factors[which[j]]`."""
    if isinstance(block, np.ndarray):
        return block * factors[0 if which is None else which]
    chosen = 0 if which is None else np.repeat(which, np.diff(block.indptr))
    return sp.csr_array((block.data * factors[chosen, block.indices], block.indices, block.indptr), shape=block.shape)


class Block:
    def __init__(self, columns: DenseOrSparse, slots: Indices, outputs: int) -> None:
        """`columns` has a row for each distinct column; coefficient `i` is entry `slots[i]` of (columns, outputs)."""
        if not isinstance(columns, np.ndarray) and math.prod(columns.shape) <= max(2**17, 2 * columns.nnz):
            columns = columns.toarray()  # too small or too full to gain from its zeros
        self.columns, self.outputs = columns, outputs
        self.column_of, self.output_of = np.divmod(slots, outputs)
        self.is_sparse = not isinstance(columns, np.ndarray)
        self._slots = self.output_of * columns.shape[0] + self.column_of

    @property
    def entries(self) -> int:
        """How many values a sweep over the coefficients reads."""
        if self.is_sparse:
            return int(np.diff(self.columns.indptr)[self.column_of].sum())
        return len(self.column_of) * self.columns.shape[1]

    def predict(self, coefs: Array) -> Array:
        count = len(coefs)
        if self.outputs > 1:
            spread = np.zeros((count, self.outputs * self.columns.shape[0]))
            spread[:, self._slots] = coefs
            coefs = spread.reshape(count * self.outputs, self.columns.shape[0])
        eta = combine_rows(self.columns, coefs) if self.is_sparse else product(coefs, self.columns)
        return eta.reshape(count, self.outputs, self.columns.shape[1])

    def correlate(self, derivatives: Array) -> Array:
        flat = derivatives.reshape(-1, derivatives.shape[-1])
        products = correlate_rows(self.columns, flat) if self.is_sparse else product(flat, self.columns.T)
        return products if self.outputs == 1 else products.reshape(len(derivatives), -1).take(self._slots, axis=1)

    def take(self, positions: Indices) -> "Block":
        if self.outputs == 1:
            return Block(self.columns[positions], np.arange(len(positions)), 1)
        used, column_of = np.unique(self.column_of[positions], return_inverse=True)
        return Block(self.columns[used], column_of * self.outputs + self.output_of[positions], self.outputs)

    def column_gram(self, weights: Array) -> Array:
        return cross_product(self.columns, weights)

    @property
    def _can_fill(self) -> bool:
        return not self.is_sparse or math.prod(self.columns.shape) <= _FILLED_ENTRIES

    def uncoupled(self, curvature: Curvature) -> tuple["Block", Curvature]:
        """The Hessian as solvers read it, row by row. Large sparse columns keep their zeros, and get an upper limit."""
        if not curvature.couples_rows():
            return self, curvature
        if not self._can_fill:
            return self, Curvature(curvature.diagonal)
        columns, curvature = curvature.uncoupled(dense(self.columns))
        return Block(columns, self._slots, 1), curvature

    def _coupled_gram(self, curvature: Curvature) -> Array:
        if self._can_fill:
            block, by_row = self.uncoupled(curvature)
            return block.gram(by_row)
        count, n = self.columns.shape
        images = (curvature.times(dense(self.columns[part])) for part in slices(count, _CHUNK_ENTRIES // n))
        gram = np.concatenate([self.correlate(image) for image in images])
        return (gram + gram.T) / 2

    def gram(self, curvature: Curvature) -> Array:
        """The Hessian in the coefficients."""
        if curvature.couples_rows():
            return self._coupled_gram(curvature)
        if self.outputs == 1:
            return self.column_gram(curvature.diagonal[0])
        count, n = self.columns.shape
        if curvature.coupling is None:
            gram = np.zeros((len(self._slots),) * 2)
        elif math.comb(self.outputs, 2) * (count**2 + _CALL_WORK / n) < len(self._slots) ** 2:
            return self._gram_by_pairs(curvature.coupling)
        else:
            coupled = scale_entries(self.columns[self.column_of], curvature.coupling, self.output_of)
            gram = cross_product(coupled, np.ones(coupled.shape[1]))
            np.negative(gram, out=gram)
        weights = curvature.own()
        for output in np.unique(self.output_of):
            own = np.flatnonzero(self.output_of == output)
            gram[np.ix_(own, own)] = cross_product(self.columns[self.column_of[own]], weights[output])
        return gram

    def _gram_by_pairs(self, coupling: Array) -> Array:
        """Cheaper where most columns are used by most outputs. The blocks of each output sum to zero."""
        count = self.columns.shape[0]
        blocks = np.zeros((self.outputs, count, self.outputs, count))
        for k, other in combinations(range(self.outputs), 2):
            shared = self.column_gram(coupling[k] * coupling[other])
            blocks[k, :, other] = blocks[other, :, k] = -shared
            blocks[k, :, k] += shared
            blocks[other, :, other] += shared
        return blocks.reshape(self.outputs * count, -1)[self._slots].take(self._slots, axis=1)

    @cached_property
    def _sparse_squares(self) -> DenseOrSparse:
        return self.columns * self.columns

    def squared_norms(self, curvature: Curvature) -> Array:
        """The diagonal of `gram`, or an upper limit as in `uncoupled`."""
        if curvature.couples_rows():
            block, by_row = self.uncoupled(curvature)
            return block.squared_norms(by_row)
        if self.outputs == 1 and not self.is_sparse:
            return np.einsum("jn,jn,n->j", self.columns, self.columns, curvature.diagonal[0])
        squares = self._sparse_squares if self.is_sparse else self.columns * self.columns
        return (squares @ curvature.own().T)[self.column_of, self.output_of]
