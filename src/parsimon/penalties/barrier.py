"""Norms smoothed by a logarithmic barrier, for the method that no scaling of the columns disturbs.

A norm `t` becomes the least of `s - mu log(s^2 - t^2)` over `s > t`. With `t = mu sinh(2a)`, its slope is `tanh(a)`,
and it lies within about `mu` of the norm in what it adds to the duality gap.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from parsimon.numerics.subspace import NullSpace, Subspace
from parsimon.runtime.types import Array, Indices, Mask


class Smoothed(NamedTuple):
    """Derivatives in the rows."""

    slope: Array
    root: Callable[[Array], Array]  # multiplies columns by the symmetric root of the Hessian


def angles(sizes: Array, mu: float) -> Array:
    return np.arcsinh(sizes / mu) / 2


class Barrier(ABC):
    """A sum of norms of `matrix @ coef - offset`, each of weight one, plus `ridge @ coef**2 / 2`."""

    def __init__(self, matrix: Array, offset: Array | float = 0.0, ridge: Array | None = None) -> None:
        self.matrix, self.offset = matrix, offset
        self.ridge = np.zeros(matrix.shape[1]) if ridge is None else ridge

    def rows(self, coef: Array) -> Array:
        return self.matrix @ coef - self.offset

    def value(self, coef: Array, mu: float) -> float:
        angle = angles(self.sizes(coef), mu)
        smoothed = 2 * mu * (np.sinh(angle) ** 2 - np.log(np.cosh(angle)))
        return float(smoothed.sum() + self.ridge @ coef**2 / 2)

    @abstractmethod
    def sizes(self, coef: Array) -> Array:
        """The norms."""

    @abstractmethod
    def smoothed(self, coef: Array, mu: float) -> Smoothed: ...

    @abstractmethod
    def zeroed(self, coef: Array, is_zero: Mask, norms: Array) -> Array:
        """The point with these sizes at zero that is nearest, where the columns have these norms."""


class NormBarrier(Barrier):
    """`labels` gives each row's group."""

    def __init__(self, matrix: Array, labels: Indices, offset: Array | float = 0.0, ridge: Array | None = None) -> None:
        super().__init__(matrix, offset, ridge)
        self._labels = labels
        self._gather = (
            sp.csr_array((np.ones(len(labels)), labels, np.arange(len(labels) + 1))).T if len(labels) else None
        )

    def sizes(self, coef: Array) -> Array:
        return np.sqrt(np.bincount(self._labels, self.rows(coef) ** 2))

    def smoothed(self, coef: Array, mu: float) -> Smoothed:
        sizes = self.sizes(coef)[self._labels]
        angle, unit = angles(sizes, mu), self.rows(coef) / (sizes + 1e-300)
        across = 1 / (np.sqrt(2 * mu) * np.cosh(angle))
        along = across / np.sqrt(np.cosh(2 * angle))

        def root(columns: Array) -> Array:
            if self._gather is None or self._gather.shape[0] == len(unit):
                return along[:, None] * columns
            radial = unit[:, None] * (self._gather @ (unit[:, None] * columns))[self._labels]
            return across[:, None] * (columns - radial) + along[:, None] * radial

        return Smoothed(np.tanh(angle) * unit, root)

    def zeroed(self, coef: Array, is_zero: Mask, norms: Array) -> Array:
        basis = NullSpace(sp.csr_array(self.matrix[is_zero[self._labels]])).basis
        face = Subspace(np.arange(len(coef)), basis)
        return face.nearest(coef, norms) if face.dimension else np.zeros(len(coef))
