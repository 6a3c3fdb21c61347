"""Products of a compressed sparse matrix with vectors."""

from typing import NamedTuple

import numpy as np

from parsimon.runtime.jit import helper, kernel, span
from parsimon.runtime.threads import map_threads
from parsimon.runtime.types import Array, Indices, Sparse

_LANES = 4


class SparseRows(NamedTuple):
    """A CSR matrix in the one set of types that kernels are compiled for."""

    data: Array
    indices: Indices
    starts: Indices

    @classmethod
    def of(cls, matrix: Sparse) -> "SparseRows":
        indices = np.require(matrix.indices, np.int32, ["C", "W"]).view(np.uint32)
        return cls(np.require(matrix.data, float, ["C", "W"]), indices, np.require(matrix.indptr, np.int64, ["C", "W"]))


@helper
def sparse_dot(data: Array, indices: Indices, start: int, stop: int, vector: Array) -> float:
    """In four sums, since one would wait on each addition."""
    a = b = c = d = 0.0
    at, one = np.uint64(start), np.uint64(1)
    for _ in range((stop - start) >> 2):
        a += data[at] * vector[indices[at]]
        b += data[at + one] * vector[indices[at + one]]
        c += data[at + one + one] * vector[indices[at + one + one]]
        d += data[at + one + one + one] * vector[indices[at + one + one + one]]
        at += np.uint64(4)
    for entry in span(stop - (stop - start) % 4, stop):
        a += data[entry] * vector[indices[entry]]
    return a + b + c + d


@kernel
def _dot_one(matrix: SparseRows, vector: Array, out: Array) -> None:
    for row in range(len(out)):
        out[row] = sparse_dot(matrix.data, matrix.indices, matrix.starts[row], matrix.starts[row + 1], vector)


@kernel
def _add_rows(matrix: SparseRows, amounts: Array, out: Array) -> None:
    for k in range(len(out)):
        total = out[k]
        for row in range(amounts.shape[1]):
            amount = amounts[k, row]
            if amount != 0:
                for entry in span(matrix.starts[row], matrix.starts[row + 1]):
                    total[matrix.indices[entry]] += amount * matrix.data[entry]


def combine_rows(matrix: Sparse, amounts: Array) -> Array:
    """`amounts @ matrix`, passing over the zeros among the amounts."""
    out = np.zeros((len(amounts), matrix.shape[1]))
    _add_rows(SparseRows.of(matrix), np.require(amounts, float, ["C", "W"]), out)
    return out


@kernel
def _dot_four(matrix: SparseRows, vectors: Array, out: Array) -> None:
    for row in range(out.shape[1]):
        a = b = c = d = 0.0
        for entry in span(matrix.starts[row], matrix.starts[row + 1]):
            i, value = matrix.indices[entry], matrix.data[entry]
            a += value * vectors[i, 0]
            b += value * vectors[i, 1]
            c += value * vectors[i, 2]
            d += value * vectors[i, 3]
        out[0, row], out[1, row], out[2, row], out[3, row] = a, b, c, d


def correlate_rows(matrix: Sparse, vectors: Array) -> Array:
    """`vectors @ matrix.T`. Four vectors share each pass, and each cache line."""
    count = len(vectors)
    rows, out = SparseRows.of(matrix), np.empty((count + -count % _LANES, matrix.shape[0]))
    if count == 1:
        _dot_one(rows, np.require(vectors[0], float, ["C", "W"]), out[0])
        return out[:1]

    def run(start: int) -> None:
        lanes, part = np.zeros((matrix.shape[1], _LANES)), vectors[start : start + _LANES]
        lanes[:, : len(part)] = part.T
        _dot_four(rows, lanes, out[start : start + _LANES])

    map_threads(run, range(0, count, _LANES), None if matrix.nnz > 200_000 else 1)
    return out[:count]


@kernel
def _add_outer_products(matrix: SparseRows, weights: Array, gram: Array) -> None:
    for row in range(len(weights)):
        stop = matrix.starts[row + 1]
        for first in range(matrix.starts[row], stop):
            amount, line = weights[row] * matrix.data[first], gram[matrix.indices[first]]
            for entry in span(first, stop):
                line[matrix.indices[entry]] += amount * matrix.data[entry]
    for j in range(len(gram)):  # each pair was met once, in either order
        for k in range(j):
            gram[j, k] = gram[k, j] = gram[j, k] + gram[k, j]


def row_gram(matrix: Sparse, weights: Array) -> Array:
    """`matrix @ diag(weights) @ matrix.T`, dense. No entry of the matrix may be stored twice."""
    gram = np.zeros((matrix.shape[0],) * 2)
    _add_outer_products(SparseRows.of(matrix.tocsc()), np.require(weights, float, ["C", "W"]), gram)
    return gram
