"""What the solvers may ask of X, however it is stored."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from parsimon.designs.moments import Moments
from parsimon.runtime.types import Array, DenseOrSparse, Indices, Mask

LARGEST = 1e140


def first_unusable_entry(values: Array) -> Indices | None:
    flat = values.ravel("K")
    with np.errstate(all="ignore"):
        if flat @ flat <= LARGEST**2:  # the quickest pass there is
            return None
    return next(iter(np.argwhere(~(np.abs(values) <= LARGEST))), None)


def describe_unusable(value: float) -> str:
    return "NaN" if np.isnan(value) else "infinity" if np.isinf(value) else f"a value too large to square ({value:g})"


class ColumnSummary(NamedTuple):
    centre: Array  # what to subtract from each column to keep it away from the intercept
    constant: Mask
    sd: Array | None


class Matrix(ABC):
    """The user's X, never modified. Weights, where asked for, are positive and have one entry for each row."""

    shape: tuple[int, int]
    is_sparse: bool

    @abstractmethod
    def take_rows(self, rows: Indices) -> "Matrix": ...

    @abstractmethod
    def first_unusable(self) -> tuple[int, int, float] | None:
        """The row, column and value of a NaN, an infinity, or a number whose square overflows."""

    @abstractmethod
    def correlate(self, residuals: Array, out: Array) -> None:
        """`out[:] = residuals @ X`."""

    def bound_correlations(self, residuals: Array, out: Array, allowance: Array) -> bool:
        """Like `correlate`, into the leading columns of `out`, but entries may be too large by about each row's
        `allowance`. Returns False, and does nothing, if that would be no quicker."""
        return False

    @abstractmethod
    def columns(self, indices: Indices, shift: Array | None = None, scale: Array | None = None) -> DenseOrSparse:
        """`((X[:, indices] - shift) * scale).T`, as a new array. Index `shape[1]` is a column of ones."""

    @abstractmethod
    def summarise(self, weights: Array, with_sd: bool) -> ColumnSummary: ...

    @abstractmethod
    def moments(self, targets: Array, weights: Array, centred: bool) -> Moments:
        """Of `[X, targets]`. Unless `centred`, the mean may be left at zero and the scatter taken about that."""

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
