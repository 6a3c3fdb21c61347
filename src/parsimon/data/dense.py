"""A dense X, in the order and the type that it came in."""

from collections.abc import Iterator
from copy import copy

import numpy as np

from parsimon.data.matrix import LARGEST, ColumnSummary, Matrix, first_unusable_entry, rounding_of
from parsimon.data.moments import Moments, merge
from parsimon.numerics.dense import COMPILED_ENTRIES, Stored, product
from parsimon.runtime.threads import PANEL_WORK, map_shares, slices
from parsimon.runtime.types import EPS, Array, Indices

_CACHE_ENTRIES = 2**16
_NARROW = 32
_COPY_ENTRIES = 2**20
_PRODUCT_ENTRIES = 2**26
_TILE_ENTRIES, _TILE_ROWS = 2**18, 2**13
_THREADED_WORK = 1e8  # multiplications, that repay the start of threads
_MOST_CANCELLED = 0.99  # of a scatter, by taking out the mean afterwards: two digits
_MEAN_ROUNDING = 1e-9  # the most that a constant column's mean can differ from its value, in proportion
_UNDERFLOW = 1e-307  # what the square of an entry may lose


def _scatter(X: Array, y: Array, weights: Array, uniform: bool) -> Array:
    """Of `[X, y]`, about zero. Uniform weights need no copy of X."""
    if not uniform:
        roots = np.sqrt(weights)[:, None]
        X, y = X * roots, y * roots
    X = X.astype(float, copy=False)
    cross = y.T @ X
    scatter = np.block([[X.T @ X, cross.T], [cross, y.T @ y]])
    return np.multiply(scatter, weights[0], out=scatter) if uniform else scatter


def _moments(X: Array, y: Array, weights: Array, uniform: bool, centred: bool) -> Moments:
    p, total = X.shape[1], float(weights.sum())
    origin = np.zeros(p + y.shape[1])
    if not centred:
        return Moments(total, origin, _scatter(X, y, weights, uniform))
    # About the first row, a constant column is exactly zero. Columns that lie around zero need no copy.
    origin[p:], head = y[0], X[:32].astype(float)
    if not (np.abs(head.mean(axis=0)) <= 3 * head.std(axis=0)).all():
        origin[:p] = X[0]
        X = X - origin[:p]
    y = y - origin[p:]
    mean = np.concatenate([weights @ X, weights @ y]) / total
    scatter = _scatter(X, y, weights, uniform)
    if (total * mean**2 <= _MOST_CANCELLED * scatter.diagonal()).all():
        return Moments(total, origin + mean, scatter - np.outer(total * mean, mean))
    return Moments(total, origin + mean, _scatter(X - mean[:p], y - mean[p:], weights, uniform))


class DenseMatrix(Matrix):
    is_sparse = False

    def __init__(self, values: Array) -> None:
        self.rounding = rounding_of(values.dtype)
        contiguous = values.flags.c_contiguous or values.flags.f_contiguous
        self._blas_ready = values.dtype == float and contiguous
        if not self._blas_ready and values.size <= 4 * _COPY_ENTRIES:
            values, self._blas_ready = values.astype(float), True
        self._values = values
        self._rows: Indices | None = None
        self._is_compiled = self._blas_ready and values.size >= COMPILED_ENTRIES
        self._is_increasing = True  # whether `_rows` are, so that none repeats
        self._known_powers: list[Array] = []  # found when first needed, and shared with views of the rows
        self._row_major = abs(values.strides[0]) > abs(values.strides[1])
        self.shape = (len(values), values.shape[1])

    def take_rows(self, rows: Indices) -> "DenseMatrix":
        view = copy(self)
        view._rows, view.shape = rows if self._rows is None else self._rows[rows], (len(rows), self.shape[1])
        view._is_increasing = bool((view._rows[1:] > view._rows[:-1]).all())
        return view

    def tiles(self, rows: Indices | None) -> Iterator[tuple[slice, "DenseMatrix"]]:
        assert self._rows is None
        n, p = self.shape
        most = min(_TILE_ROWS, max(_TILE_ENTRIES // p, 16 * min(p, 256)))
        for part in slices(n if rows is None else len(rows), most):
            yield part, DenseMatrix(self._values[part] if rows is None else self._gather_rows(rows[part]))

    def _panels(self, entries: int) -> Iterator[tuple[slice, slice, Array]]:
        """All stored rows, cut along the slow axis into float64 tiles."""
        n, p = self._values.shape
        entries = entries if self._blas_ready else min(entries, _COPY_ENTRIES)
        if self._blas_ready and n * p <= entries:
            yield slice(None), slice(None), self._values
            return
        for part in slices(n, entries // p) if self._row_major else slices(p, entries // n):
            rows, columns = (part, slice(None)) if self._row_major else (slice(None), part)
            tile = self._values[rows, columns]
            yield rows, columns, tile if self._blas_ready else tile.astype(float)

    def _on_stored_rows(self, vectors: Array) -> Array:
        if self._rows is None:
            return vectors
        padded = np.zeros((*vectors.shape[:-1], len(self._values)))
        if self._is_increasing:
            padded[..., self._rows] = vectors
        else:  # a row may repeat
            np.add.at(padded.T, self._rows, vectors.T)
        return padded

    @property
    def _powers(self) -> Array:
        """Over all stored rows: the sum of each column, and the sum of its squares."""
        if not self._known_powers:
            powers = np.zeros((2, self.shape[1]))
            for _, columns, tile in self._panels(_PRODUCT_ENTRIES):
                powers[:, columns] += Stored.of(tile if tile.flags.forc else tile.copy()).powers()
            self._known_powers.append(powers)
        return self._known_powers[0]

    def first_unusable(self) -> tuple[int, int, float] | None:
        if self._is_compiled and self._powers[1].max() <= LARGEST**2:
            return None
        for rows, columns, tile in self._panels(_PRODUCT_ENTRIES):
            if (bad := first_unusable_entry(tile)) is not None:
                i, j = bad
                return (rows.start or 0) + i, (columns.start or 0) + j, tile[i, j]
        return None

    def correlate(self, residuals: Array, out: Array) -> None:
        residuals = self._on_stored_rows(residuals)
        for rows, columns, tile in self._panels(_PRODUCT_ENTRIES):
            if rows.start:
                out += product(residuals[:, rows], tile)
            else:
                out[:, columns] = product(residuals[:, rows], tile)

    def stored(self) -> tuple[Stored, Indices] | None:
        if not (self._blas_ready and self._is_increasing):
            return None
        return Stored.of(self._values), np.arange(self.shape[0]) if self._rows is None else self._rows.astype(np.int64)

    def spreads(self, shift: Array | None) -> Array:
        """The norms over all stored rows."""
        (sums, squares), count = self._powers, len(self._values)
        rounding = 4 * count * EPS * squares
        if shift is not None:
            squares = squares - 2 * shift * sums + count * shift**2
        return np.sqrt(np.maximum(squares, 0) + rounding + count * _UNDERFLOW)

    def lengths(self, vectors: Array) -> Array:
        if not self._is_increasing:
            vectors = self._on_stored_rows(vectors)
        return np.sqrt(np.vecdot(vectors, vectors))

    def columns(self, indices: Indices, shift: Array | None = None, scale: Array | None = None) -> Array:
        stored = np.minimum(indices, self.shape[1] - 1)
        shifts, scales = 0.0 if shift is None else shift[stored], 1.0 if scale is None else scale[stored]
        if self._is_compiled:
            block = np.empty((len(indices), self.shape[0]))
            rows = np.arange(self.shape[0]) if self._rows is None else self._rows
            Stored.of(self._values).gather(rows, stored, shifts, scales, block)
        else:
            block = self._values.T[stored] if self._rows is None else self._values.T[np.ix_(stored, self._rows)]
            block = np.ascontiguousarray(((block.T - shifts) * scales).T, dtype=float)
        block[indices == self.shape[1]] = 1.0
        return block

    def summarise(self, weights: Array, with_sd: bool) -> ColumnSummary:
        weights = weights / weights.sum()
        mean = np.empty((1, self.shape[1]))
        if self._known_powers and self._rows is None and (weights == weights[0]).all():
            mean[0] = self._powers[0] / len(weights)
        else:
            self.correlate(weights[None], mean)
        centre, constant = mean[0], np.zeros(self.shape[1], dtype=bool)
        first = self._values[0 if self._rows is None else self._rows[0]].astype(float)
        rounding = self.rounding * np.abs(first)
        suspects = np.flatnonzero(np.abs(centre - first) <= np.maximum(_MEAN_ROUNDING * np.abs(first), 10 * rounding))
        for part in slices(len(suspects), _COPY_ENTRIES // self.shape[0]):
            sd = np.sqrt(self.columns(suspects[part], first).var(axis=1))
            constant[suspects[part]] = sd <= rounding[suspects[part]]
        centre[constant] = first[constant]
        if not with_sd:
            return ColumnSummary(centre, constant, None)
        weights, variance = self._on_stored_rows(weights), np.zeros(self.shape[1])
        for rows, columns, tile in self._panels(_CACHE_ENTRIES):
            deviations = tile - centre[columns]
            variance[columns] += weights[rows] @ np.square(deviations, out=deviations)
        return ColumnSummary(centre, constant, np.sqrt(variance))

    def moments(self, targets: Array, weights: Array, centred: bool) -> Moments:
        n, p = self.shape
        if n * p <= _CACHE_ENTRIES // 2:
            return Moments.of(np.hstack([self._take(slice(None)), targets]), weights)
        uniform = bool((weights == weights[0]).all())
        chunk = max(4 * p, (4 * _CACHE_ENTRIES if p < _NARROW else 2 * _COPY_ENTRIES) // p)
        if uniform and not centred and self._rows is None and self._blas_ready and p >= _NARROW:
            chunk = max(chunk, PANEL_WORK // p**2)  # nothing is copied, and BLAS shares a long product best

        def of_share(share: slice) -> Moments:
            pieces: list[Moments] = []
            for part in slices(share.stop - share.start, chunk):
                rows = slice(share.start + part.start, share.start + part.stop)
                pieces.append(_moments(self._take(rows), targets[rows], weights[rows], uniform, centred))
                if len(pieces) * p * p > _COPY_ENTRIES:
                    pieces = [merge(pieces)]
            return merge(pieces)

        # BLAS spreads a wide product over the cores itself; a narrow one is bound by the copies, so we split the rows.
        return merge(map_shares(of_share, n, p < _NARROW and n * p * (p + 50) > _THREADED_WORK))

    def _take(self, part: slice) -> Array:
        return self._values[part] if self._rows is None else self._gather_rows(self._rows[part])

    def _gather_rows(self, rows: Indices) -> Array:
        return self._values.T.take(rows, axis=1).T if self._values.flags.f_contiguous else self._values[rows]
