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
from parsimon.numerics.tolerances import TINY
from parsimon.penalties.items import membership
from parsimon.runtime.types import Array, Indices, Mask

_BISECTIONS = 24  # leave a level of OWL far nearer its best than the smoothing is wide


class Smoothed(NamedTuple):
    """Derivatives in the rows."""

    slope: Array
    root: Callable[[Array], Array]  # multiplies columns by the symmetric root of the Hessian


def angles(sizes: Array, mu: float) -> Array:
    return np.arcsinh(sizes / mu) / 2


def _smoothed_sum(sizes: Array, mu: float) -> float:
    angle = angles(sizes, mu)
    return float(2 * mu * (np.sinh(angle) ** 2 - np.log(np.cosh(angle))).sum())


class Barrier(ABC):
    """A sum of norms of `matrix @ coef - offset`, each of weight one, plus `ridge @ coef**2 / 2`."""

    def __init__(self, matrix: Array, offset: Array | float = 0.0, ridge: Array | None = None) -> None:
        self.matrix, self.offset = matrix, offset
        self.ridge = np.zeros(matrix.shape[1]) if ridge is None else ridge

    def rows(self, coef: Array) -> Array:
        return self.matrix @ coef - self.offset

    def value(self, coef: Array, mu: float) -> float:
        return _smoothed_sum(self.sizes(coef), mu) + float(self.ridge @ coef**2 / 2)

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
        self._gather = membership(labels, int(labels.max(initial=-1)) + 1)

    def sizes(self, coef: Array) -> Array:
        return np.sqrt(np.bincount(self._labels, self.rows(coef) ** 2))

    def smoothed(self, coef: Array, mu: float) -> Smoothed:
        sizes = self.sizes(coef)[self._labels]
        angle, unit = angles(sizes, mu), self.rows(coef) / (sizes + TINY)
        across = 1 / (np.sqrt(2 * mu) * np.cosh(angle))
        along = across / np.sqrt(np.cosh(2 * angle))

        def root(columns: Array) -> Array:
            if self._gather.shape[0] == len(unit):
                return along[:, None] * columns
            radial = unit[:, None] * (self._gather @ (unit[:, None] * columns))[self._labels]
            return across[:, None] * (columns - radial) + along[:, None] * radial

        return Smoothed(np.tanh(angle) * unit, root)

    def zeroed(self, coef: Array, is_zero: Mask, norms: Array) -> Array:
        basis = NullSpace(sp.csr_array(self.matrix[is_zero[self._labels]])).basis
        face = Subspace(np.arange(len(coef)), basis)
        return face.nearest(coef, norms) if face.dimension else np.zeros(len(coef))


class OwlBarrier(NormBarrier):
    """OWL adds up the k largest of `z = (x, -x)` for each k, times the drop from the kth weight to the next.

    Such a sum is the least of `(k - p) t + sum(abs(z - t)) / 2` over a level `t`. With the levels solved out, the
    Hessian is a sum of squares of each `x[i] + x[j]` and `x[i] - x[j]`, so those are the rows.
    """

    def __init__(self, picks: Array, weights: Array) -> None:
        """`x` is `picks @ coef`."""
        p, drops = len(weights), -np.diff(weights, append=0.0)
        self._signed, self._ranks = np.vstack([picks, -picks]), np.flatnonzero(drops)
        self._drops, self._tilts = drops[self._ranks, None] / 2, 2 * (self._ranks + 1 - p)
        self._pairs = np.nonzero(np.hstack([np.tri(p, k=-1), np.tri(p)]))
        super().__init__(self._signed[self._pairs[0]] - self._signed[self._pairs[1]], np.arange(p * p))

    def _levels(self, coef: Array, mu: float) -> tuple[Array, Array]:
        """The best levels, and the distances of `z` from each, both weighted."""
        z = self._drops * np.sort(self._signed @ coef)[::-1]
        high, low = (z[np.arange(len(z)), self._ranks + k] + (1 - 2 * k) * z.shape[1] * mu for k in (0, 1))
        for _ in range(_BISECTIONS):
            distances = z - (levels := (low + high) / 2)[:, None]
            is_low = (distances / (mu + np.sqrt(mu**2 + distances**2))).sum(axis=1) > self._tilts
            low, high = np.where(is_low, levels, low), np.where(is_low, high, levels)
        return levels, self._drops * (self._signed @ coef) - levels[:, None]

    def value(self, coef: Array, mu: float) -> float:
        levels, distances = self._levels(coef, mu)
        return _smoothed_sum(distances, mu) + float(self._tilts @ levels)

    def smoothed(self, coef: Array, mu: float) -> Smoothed:
        angle = angles(self._levels(coef, mu)[1], mu)
        slopes, bends = np.tanh(angle), 1 / (2 * mu * np.cosh(angle) ** 2 * np.cosh(2 * angle))
        shares = bends / bends.sum(axis=1, keepdims=True)
        slopes -= shares * (slopes.sum(axis=1) - self._tilts)[:, None]  # a Newton step in the levels
        (i, j), p = self._pairs, len(self._signed) // 2
        is_own = j == i + p  # the row `2 x[i]`: it carries the slope, and unlike the others has no mirror image
        in_z, curvature = self._drops[:, 0] @ slopes, (self._drops**2 * bends).T @ shares
        root = np.sqrt(curvature[i, j] + curvature[i - p, j - p] * ~is_own)[:, None]
        return Smoothed(is_own * (in_z[i] - in_z[j]) / 2, lambda columns: root * columns)

    def sizes(self, coef: Array) -> Array:
        return super().sizes(np.abs(coef))

    def zeroed(self, coef: Array, is_zero: Mask, norms: Array) -> Array:
        return np.sign(coef) * super().zeroed(np.abs(coef), is_zero, norms)
