"""Compiled passes over observed entries, with a few rows of the factors at each."""

from typing import NamedTuple

import numpy as np

from parsimon.runtime.jit import helper, kernel, span
from parsimon.runtime.types import Array, Indices


class Piece(NamedTuple):
    """The rows from `first` up to `last` of a compressed sparse matrix."""

    first: int
    last: int
    starts: Indices
    columns: Indices


@helper
def _sample_row(piece: Piece, i: int, left: Array, right: Array, out: Array) -> None:
    for entry in span(piece.starts[i], piece.starts[i + 1]):
        j, total = piece.columns[entry], 0.0
        for k in span(0, right.shape[1]):
            total += left[i, k] * right[j, k]
        out[entry] = total


@kernel
def sample(piece: Piece, left: Array, right: Array, out: Array) -> None:
    for i in range(piece.first, piece.last):
        _sample_row(piece, i, left, right, out)


@helper
def _entry(piece: Piece, at: int, stop: int, weights: Array, changes: Array, slope: Array) -> tuple[int, float, float]:
    """An entry's column, and its values in `E` and `Z`. From `stop` on, they are zero."""
    if at >= stop:
        return piece.columns[stop - 1], 0.0, 0.0
    return piece.columns[at], weights[at] * changes[at], slope[at]


@kernel
def sweep(
    piece: Piece, weights: Array, slope: Array, lefts: Array, rights: Array, changes: Array, by_row: Array,
    by_column: Array,
) -> None:  # fmt: skip
    """Add `[E V, Z B]` to `by_row`, and `E'U + Z'C` to `by_column`. `changes` is workspace, one number for each entry.

    `lefts` is `[A, U, C]`, and `rights` is `[V, B]`. `E` is the weighted entries of `A V' + U B'`, and `Z` has the
    entries `slope`. The factors' rows are short, so entries go four at a time.
    """
    rank = np.uint64(by_column.shape[1])
    for i in range(piece.first, piece.last):
        _sample_row(piece, i, lefts, rights, changes)
        left, out, stop = lefts[i], by_row[i], piece.starts[i + 1]
        for at in range(piece.starts[i], stop, 4):
            j0, e0, z0 = _entry(piece, at, stop, weights, changes, slope)
            j1, e1, z1 = _entry(piece, at + 1, stop, weights, changes, slope)
            j2, e2, z2 = _entry(piece, at + 2, stop, weights, changes, slope)
            j3, e3, z3 = _entry(piece, at + 3, stop, weights, changes, slope)
            for k in range(rank):
                b, u, c = rank + k, left[rank + k], left[rank + rank + k]
                out[k] += e0 * rights[j0, k] + e1 * rights[j1, k] + e2 * rights[j2, k] + e3 * rights[j3, k]
                out[b] += z0 * rights[j0, b] + z1 * rights[j1, b] + z2 * rights[j2, b] + z3 * rights[j3, b]
                by_column[j0, k] += e0 * u + z0 * c
                by_column[j1, k] += e1 * u + z1 * c
                by_column[j2, k] += e2 * u + z2 * c
                by_column[j3, k] += e3 * u + z3 * c
