"""Passes over a dense matrix at the speed of memory.

For a product with a few vectors BLAS first copies the matrix into panels, which takes twice as long as the product.
"""

from collections.abc import Callable
from functools import reduce
from operator import iadd
from typing import NamedTuple

import numpy as np

from parsimon.runtime.jit import kernel, span
from parsimon.runtime.threads import map_shares
from parsimon.runtime.types import Array, Indices

COMPILED_ENTRIES = 2**17  # with fewer, kernels would not repay their compilation
_FEW_VECTORS = range(2, 9)  # one is a product that BLAS does not copy for, and more repay its copy
LONG = 2**15  # entries, from which BLAS's copies take so much of a product that threads are best given a share each
_LANES = 4
_TILE = 2048  # entries of each vector, which stay in the cache while the matrix goes by
_GATHERED_ROWS = 32  # at a time, from a matrix that is stored by rows
_THREADED_ENTRIES = 2**22  # a few milliseconds: a sleeping core can take one to wake
_THREADED_WORK, _LEAST_COUNT = 5e7, 8  # multiplications; reading a matrix takes as long as this many for each entry


@kernel
def _dot_lines(lines: Array, vectors: Array, out: Array) -> None:
    """`out += vectors @ lines.T`, for two lines and four vectors at a time."""
    count, length = lines.shape
    half = (count + 1) // 2  # far apart, the two are long runs that the processor fetches ahead
    for start in range(0, length, _TILE):
        for j in range(half):
            k = min(j + half, count - 1)
            for v in range(0, len(vectors), _LANES):
                a = b = c = d = e = f = g = h = 0.0
                for i in span(start, min(start + _TILE, length)):
                    x, z = lines[j, i], lines[k, i]
                    a, e = a + x * vectors[v, i], e + z * vectors[v, i]
                    b, f = b + x * vectors[v + 1, i], f + z * vectors[v + 1, i]
                    c, g = c + x * vectors[v + 2, i], g + z * vectors[v + 2, i]
                    d, h = d + x * vectors[v + 3, i], h + z * vectors[v + 3, i]
                for lane, (first, second) in enumerate(((a, e), (b, f), (c, g), (d, h))):
                    out[v + lane, j] += first
                    out[v + lane, k] += second * (k == j + half)


@kernel
def _add_lines(lines: Array, vectors: Array, out: Array) -> None:
    """`out += vectors @ lines`, for four lines and two vectors at a time. The vectors are padded with zeros."""
    count, length = lines.shape
    for start in range(0, length, _TILE):
        for i in range(0, count, _LANES):
            r, s, t = min(i + 1, count - 1), min(i + 2, count - 1), min(i + 3, count - 1)
            for v in range(0, len(vectors), 2):
                a, b, c, d = vectors[v, i], vectors[v, i + 1], vectors[v, i + 2], vectors[v, i + 3]
                e, f, g, h = vectors[v + 1, i], vectors[v + 1, i + 1], vectors[v + 1, i + 2], vectors[v + 1, i + 3]
                first, second = out[v], out[v + 1]
                for j in span(start, min(start + _TILE, length)):
                    w, x, y, z = lines[i, j], lines[r, j], lines[s, j], lines[t, j]
                    first[j] += a * w + b * x + c * y + d * z
                    second[j] += e * w + f * x + g * y + h * z


@kernel
def _add_powers(lines: Array, are_rows: bool, out: Array) -> None:
    sums, squares = out[0], out[1]
    for i in range(len(lines)):
        line = lines[i]
        if are_rows:
            for j in range(len(line)):
                sums[j] += line[j]
                squares[j] += line[j] * line[j]
        else:
            total = square = 0.0
            for j in range(len(line)):
                total += line[j]
                square += line[j] * line[j]
            sums[i], squares[i] = total, square


@kernel
def gather_columns(lines: Array, are_rows: bool, rows: Indices, columns: Indices, units: Array, out: Array) -> None:
    most = _GATHERED_ROWS if are_rows else len(rows)
    for start in range(0, len(rows), max(most, 1)):
        part = span(start, min(start + most, len(rows)))
        for k in range(len(columns)):
            j, shift, scale, column = np.uint64(columns[k]), units[0, k], units[1, k], out[k]
            if are_rows:
                for i in part:
                    column[i] = (lines[np.uint64(rows[i]), j] - shift) * scale
            else:
                for i in part:
                    column[i] = (lines[j, np.uint64(rows[i])] - shift) * scale


def product(left: Array, right: Array) -> Array:
    """`left @ right`, on our own threads if it is long."""
    (count, inner), length = left.shape, right.shape[1]
    if count in _FEW_VECTORS and right.size >= COMPILED_ENTRIES and right.flags.forc:
        return Stored.of(right).correlate(left)
    if max(inner, length) < LONG or max(count, _LEAST_COUNT) * inner * length < _THREADED_WORK:
        return left @ right
    if inner > length:
        return reduce(iadd, map_shares(lambda share: left[:, share] @ right[share], inner, True))
    out = np.empty((count, length))
    map_shares(lambda share: np.matmul(left, right[:, share], out=out[:, share]), length, True)
    return out


class Stored(NamedTuple):
    """A contiguous matrix of doubles as it lies in memory: its lines are its rows, or else its columns."""

    lines: Array
    are_rows: bool

    @classmethod
    def of(cls, matrix: Array) -> "Stored":
        are_rows = not matrix.flags.f_contiguous
        lines = (matrix if are_rows else matrix.T).view(np.ndarray)
        lines.flags.writeable = False  # as the user's may be, and a kernel would be compiled for each kind
        return cls(lines, are_rows)

    def _over_shares(self, fill: Callable[[slice, Array], None], count: int) -> Array:
        """`count` values for each column. `fill` adds those of some lines to zeros."""

        def of_share(share: slice) -> Array:
            fill(share, out := np.zeros((count, self.lines[share].shape[self.are_rows])))
            return out

        parts = map_shares(of_share, len(self.lines), self.lines.size >= _THREADED_ENTRIES)
        return sum(parts[1:], parts[0]) if self.are_rows or len(parts) == 1 else np.concatenate(parts, axis=1)

    def correlate(self, vectors: Array) -> Array:
        """`vectors @ matrix`."""
        count = len(vectors) + -len(vectors) % (2 if self.are_rows else _LANES)

        def fill(share: slice, out: Array) -> None:
            own = vectors[:, share] if self.are_rows else vectors
            padded = np.zeros((count, own.shape[1] + _LANES))
            padded[: len(own), : own.shape[1]] = own
            (_add_lines if self.are_rows else _dot_lines)(self.lines[share], padded, out)

        return self._over_shares(fill, count)[: len(vectors)]

    def powers(self) -> Array:
        """The sum of each column, and the sum of its squares."""
        return self._over_shares(lambda share, out: _add_powers(self.lines[share], self.are_rows, out), 2)

    def gather(self, rows: Indices, columns: Indices, shift: Array | float, scale: Array | float, out: Array) -> None:
        """`out[:] = ((matrix[rows][:, columns] - shift) * scale).T`. No index is negative."""
        units = np.empty((2, len(columns)))
        units[0], units[1] = shift, scale
        rows, columns = np.array(rows, np.int64), np.array(columns, np.int64)

        def fill(share: slice) -> None:
            gather_columns(self.lines, self.are_rows, rows, columns[share], units[:, share].copy(), out[share])

        map_shares(fill, len(columns), out.size >= _THREADED_ENTRIES // 2)
