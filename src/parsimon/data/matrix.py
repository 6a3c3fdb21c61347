"""What the solvers may ask of X, however it is stored."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from parsimon.data.moments import Moments, merge
from parsimon.numerics.dense import Stored
from parsimon.runtime.types import EPS, Array, DenseOrSparse, Indices, Mask

LARGEST = 1e140
_ROUNDING_SD = 32 * EPS  # of a column's size: what sums leave, or printing with 15 digits
_SINGLE_ROUNDING_SD = 2 * float(np.finfo(np.float32).eps)


def rounding_of(dtype: Any) -> float:
    """The largest standard deviation, as a fraction of the mean, that is only rounding in a NumPy or pandas type."""
    return _SINGLE_ROUNDING_SD if dtype.kind == "f" and getattr(dtype, "itemsize", 0) == 4 else _ROUNDING_SD


def first_unusable_entry(values: Array) -> Indices | None:
    flat = values.ravel("K")
    if np.vdot(flat, flat) <= LARGEST**2:  # the quickest pass there is
        return None
    return next(iter(np.argwhere(~(np.abs(values) <= LARGEST))), None)


def describe_unusable(value: float) -> str:
    if np.isnan(value):
        return "NaN"
    return "infinity" if np.isinf(value) else f"a value too large to square ({value:g})"


def add_up(results: Sequence[Any]) -> Any:
    """The sum of numbers or arrays, or of tuples of them place by place."""
    if isinstance(results[0], tuple):
        return tuple(map(add_up, zip(*results, strict=True)))
    return sum(results[1:], results[0])


def side_by_side(results: Sequence[Array]) -> Array:
    return np.concatenate(results, axis=-1)


def _merge_parts(results: Sequence[dict[int, Moments]]) -> dict[int, Moments]:
    parts = sorted({part for result in results for part in result})
    return {part: merge([result[part] for result in results if part in result]) for part in parts}


class ColumnSummary(NamedTuple):
    centre: Array  # what to subtract from each column to keep it away from the intercept
    constant: Mask  # but for rounding, like a row's total of shares
    sd: Array | None


class Matrix(ABC):
    """The user's X, never modified. Weights, where asked for, are positive and have one entry for each row."""

    shape: tuple[int, int]
    is_sparse: bool
    rounding: Any = _ROUNDING_SD  # of all columns, or of each
    is_chunked = False  # if so, `columns` is out of reach, and work goes to the rows through `total`

    def total(self, function: Callable[..., Any], *row_values: Any, combine: Any = add_up) -> Any:
        """`function(matrix, *row_values)`, combined over pieces of the rows in their order. In memory there is one.

        Each of `row_values` is an array whose last axis runs over the rows, a tuple of such, or None.
        """
        return function(self, *row_values)

    def tiles(self, rows: Indices | None) -> Iterator[tuple[slice, "Matrix"]]:
        """These rows, or all, in pieces that suit the cache."""
        yield slice(None), self if rows is None else self.take_rows(rows)

    def viewed(self, view: Callable[["Matrix"], "Matrix"], columns: int) -> "Matrix":
        """`view(self)`, which has this many columns, for a view that treats each row by itself."""
        return view(self)

    @abstractmethod
    def take_rows(self, rows: Indices) -> "Matrix": ...

    @abstractmethod
    def first_unusable(self) -> tuple[int, int, float] | None:
        """The row, column and value of a NaN, an infinity, or a number whose square overflows."""

    @abstractmethod
    def correlate(self, residuals: Array, out: Array) -> None:
        """`out[:] = residuals @ X`."""

    def stored(self) -> tuple[Stored, Indices] | None:
        """If kernels can read it: the matrix as it lies in memory, and which of its rows are these, each once."""
        return None

    def spreads(self, shift: Array | None) -> Array:
        """For each column less its shift, a bound on its product with a vector whose entry in `lengths` is 1."""
        raise NotImplementedError

    def lengths(self, vectors: Array) -> Array:
        raise NotImplementedError

    @abstractmethod
    def columns(self, indices: Indices, shift: Array | None = None, scale: Array | None = None) -> DenseOrSparse:
        """`((X[:, indices] - shift) * scale).T`, as a new array. Index `shape[1]` is a column of ones."""

    @abstractmethod
    def summarise(self, weights: Array, with_sd: bool) -> ColumnSummary: ...

    def remainders(self, summary: ColumnSummary) -> Mask:
        """The columns that are zero but for rounding, like one less a total of shares.

        Their values are a few multiples of a power of two just below the rounding of 1, as no measurements are.
        """

        def strays(matrix: Matrix) -> Array:
            found = sp.coo_array(matrix.columns(suspects))
            multiples = 64 * found.data / rounding[suspects[found.row]]
            return np.bincount(found.row, ~np.isclose(multiples, multiples.round(), 1e-12, 0), len(suspects))

        assert summary.sd is not None
        is_remainder = (np.hypot(summary.centre, summary.sd) <= self.rounding) & ~summary.constant
        if len(suspects := np.flatnonzero(is_remainder)):
            rounding = np.broadcast_to(self.rounding, self.shape[1])
            is_remainder[suspects] = self.total(strays) == 0
        return is_remainder

    @abstractmethod
    def moments(self, targets: Array, weights: Array, centred: bool) -> Moments:
        """Of `[X, targets]`. Unless `centred`, the mean may be left at zero and the scatter taken about that."""

    def part_moments(self, part_of: Indices, targets: Array, weights: Array, centred: bool) -> dict[int, Moments]:
        """The moments of each numbered part of the rows, in one pass. A part's weights may be all zero."""

        def of_piece(matrix: Matrix, part_of: Indices, y: Array, weights: Array) -> dict[int, Moments]:
            parts = ((k, np.flatnonzero(part_of == k)) for k in np.flatnonzero(np.bincount(part_of, weights)).tolist())
            return {k: matrix.take_rows(rows).moments(y.T[rows], weights[rows], centred) for k, rows in parts}

        return self.total(of_piece, part_of, targets.T, weights, combine=_merge_parts)

    def __sizeof__(self) -> int:
        """Dask's workers count their memory by this."""
        return self.entries * (12 if self.is_sparse else 8)

    @property
    def entries(self) -> int:
        """How many values one pass reads."""
        return self.shape[0] * self.shape[1]

    def predict(self, coef: Array) -> Array:
        """`X @ coef`, reading only the columns that matter."""
        used = np.flatnonzero(coef.reshape(len(coef), -1).any(axis=1))
        total = np.zeros((self.shape[0], *coef.shape[1:]))
        step = max(1, 2**22 * self.shape[1] // max(1, self.entries))
        for start in range(0, len(used), step):
            part = used[start : start + step]
            total += self.columns(part).T @ coef[part]
        return total
