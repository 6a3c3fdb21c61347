"""What every signal model offers. Each minimises `sum(w * (y - theta)**2) / 2 + strength * |D @ theta|_1`."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from parsimon.runtime.cached import cached_property
from parsimon.runtime.types import EPS, Array, DenseOrSparse, Indices, Sparse

VALUE_ROUNDING = 4 * EPS  # of the largest value: what a fit's arithmetic leaves in each
_DEFAULT_TOLERANCE = 1e-8
_MARGIN = 1 + 1e-11  # so that rounding does not open a step at the largest strength


class SignalFit(NamedTuple):
    values: Array
    gap: float  # a duality gap, in the units of the objective
    steps: int
    warm: Any  # for `solve` on the same structure, at any strength and for any data; never modified


def plain(vector: Array) -> Array:
    """The one type of vector that kernels are compiled for. It is a copy only if it has to be."""
    vector = np.ascontiguousarray(vector, float)
    return vector if vector.flags.writeable else vector.copy()


def weights_or_ones(weights: Array | None, size: int) -> Array:
    return np.ones(size) if weights is None else plain(weights)


def weighted_mean(y: Array, weights: Array) -> float:
    """Exact for a constant `y`, and zero if nothing is observed."""
    total = weights.sum()
    if total == 0:
        return 0.0
    anchor = y[weights.argmax()]
    return float(anchor + (weights * (y - anchor)).sum() / total)


class Structure(ABC):
    """A difference operator `D` on `size` points.

    `weights` is None for all ones. A point of weight 0 is missing: its `y` is ignored and its value is filled in.
    """

    size: int
    order: int = 0  # the degree of the polynomial pieces
    sparsity: float = 0.0  # if positive, `D` ends with the rows `sparsity * I`
    is_line: bool = False  # whether the points lie in order along a line

    @cached_property
    def matrix(self) -> Sparse:
        """`D`, in CSR format."""
        return self._build_matrix()

    @property
    def rows(self) -> int:
        """The number of rows of `D`."""
        return self.changes + (self.size if self.sparsity else 0)

    @property
    def positions(self) -> Array:
        """Where the points of a line lie."""
        raise TypeError("The points of a graph do not lie on a line.")

    def value(self, theta: Array) -> float:
        """`|D @ theta|_1`."""
        return float(np.abs(self.differences(theta)).sum())

    def signs(self, theta: Array) -> Array:
        """The sign of each row of `D @ theta`, as int8."""
        return np.sign(self.differences(theta)).astype(np.int8)

    def dual_norm(self, z: Array) -> float:
        """The least `max|u|` with `D.T @ u = z`, for `z` orthogonal to the null space of `D`."""
        return self.gauge(z, np.zeros(self.rows, np.int8))

    def empty_values(self, y: Array, weights: Array | None) -> Array:
        """The best fit whose penalty is zero, in linear time."""
        return self.refit(y, weights, np.zeros(self.rows, np.int8))

    def empty(self, y: Array, weights: Array | None) -> tuple[Array, float]:
        """The best fit whose penalty is zero, and the smallest strength that gives it."""
        values, residual = self._empty_fit(y, weights)
        return values, _MARGIN * self.dual_norm(weights_or_ones(weights, self.size) * residual)

    def solve(
        self,
        y: Array,
        weights: Array | None,
        strength: float,
        tolerance: float | None = None,
        max_iter: int = 1000,
        warm: Any = None,
    ) -> SignalFit:
        """Minimise until the gap is at most `tolerance`, by default 1e-8 of the loss of the empty model.

        If rounding or `max_iter` prevents that, the best point found is returned with its gap.
        """
        y, weights = plain(y), None if weights is None else plain(weights)
        if y.shape != (self.size,) or (weights is not None and weights.shape != y.shape):
            raise ValueError(f"y and its weights must have one entry for each of the {self.size:,} points.")
        return self._solve(y, weights, float(strength), tolerance, max(1, max_iter), warm)

    def _default_tolerance(self, y: Array, weights: Array) -> float:
        return _DEFAULT_TOLERANCE * float((weights * self._empty_fit(y, weights)[1] ** 2).sum()) / 2

    def _empty_fit(self, y: Array, weights: Array | None) -> tuple[Array, Array]:
        """Values and residuals. A second fit takes out what rounding left of a large offset."""
        values = self.empty_values(y, weights)
        residual = y - values if weights is None else np.where(weights > 0, y - values, 0.0)
        return values, residual - self.empty_values(residual, weights)

    @property
    @abstractmethod
    def changes(self) -> int:
        """The number of rows of `D` that are differences. They come first."""

    @property
    @abstractmethod
    def unit_strength(self) -> float:
        """About the strength that makes a plain difference of 1, of order `order + 1`, cost 1 where it costs most."""

    @abstractmethod
    def without_sparsity(self) -> "Structure":
        """The differences alone."""

    @abstractmethod
    def among(self, points: Indices) -> Sparse:
        """The differences that these points alone can form, a column for each. A line steps over the other points."""

    @abstractmethod
    def dimension(self, signs: Array) -> int:
        """The dimension of the face."""

    @abstractmethod
    def _build_matrix(self) -> Sparse: ...

    @abstractmethod
    def _solve(
        self, y: Array, weights: Array | None, strength: float, tolerance: float | None, max_iter: int, warm: Any
    ) -> SignalFit: ...

    @abstractmethod
    def differences(self, theta: Array) -> Array:
        """`D @ theta`, with zeros for the entries that the rounding of `theta` can explain."""

    @abstractmethod
    def null_basis(self) -> DenseOrSparse:
        """Orthonormal columns that span the null space of `D`."""

    @abstractmethod
    def basis(self, signs: Array) -> Sparse:
        """Columns that span the face: the vectors on which the rows of `D` with sign 0 vanish."""

    @abstractmethod
    def refit(self, y: Array, weights: Array | None, signs: Array, strength: float = 0.0) -> Array:
        """The minimiser on the face of the loss plus `strength * signs @ D @ theta`, which must be bounded below."""

    @abstractmethod
    def gauge(self, z: Array, signs: Array) -> float:
        """The least `max|u|` with `D[signs == 0].T @ u = z`, for `z` orthogonal to the face."""
