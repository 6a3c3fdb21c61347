"""Bounds for the barrier method, as hinges so steep that no solution passes them.

A hinge is half of an absolute value less its argument. Smoothed like any norm, it is a logarithmic barrier inside the
box, and yet finite outside, so that the method can start anywhere.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import expit

from parsimon.penalties.barrier import Barrier, Smoothed, angles
from parsimon.penalties.bounds.box import Box
from parsimon.runtime.types import Array, Mask

_STEEP = 1e9  # thresholds: more than any bound's force over alpha, or else the gap tells


class BoundRows:
    """One for each finite bound. Its argument, `slope * (coef - end)`, is positive inside the box."""

    def __init__(self, box: Box, threshold: float) -> None:
        floors, ceilings = (np.flatnonzero(np.isfinite(ends)) for ends in box)
        self.coords, self.ends = np.append(floors, ceilings), np.append(box.lower[floors], box.upper[ceilings])
        self.slopes = _STEEP * threshold * np.repeat([1.0, -1.0], [len(floors), len(ceilings)])

    def arguments(self, coef: Array) -> Array:
        return self.slopes * (coef[self.coords] - self.ends)

    def forces(self, multipliers: Array, size: int) -> Array:
        return np.bincount(self.coords, np.minimum(multipliers, 0) * self.slopes, size)


class BoundedBarrier(Barrier):
    """The penalty's rows, and then the hinges'."""

    def __init__(self, inner: Barrier, hinges: BoundRows, settle: Callable[[Array, Array], None]) -> None:
        """`settle` puts coefficients exactly at their targets."""
        rows = np.eye(inner.matrix.shape[1])[hinges.coords] * hinges.slopes[:, None]
        super().__init__(np.vstack([inner.matrix, rows]), ridge=inner.ridge)
        self._inner, self._hinges, self._settle = inner, hinges, settle

    def value(self, coef: Array, mu: float) -> float:
        angle = angles(self._hinges.arguments(coef), mu)
        return self._inner.value(coef, mu) + mu * float((np.expm1(-2 * angle) - 2 * np.log(np.cosh(angle))).sum())

    def sizes(self, coef: Array) -> Array:
        return np.append(self._inner.sizes(coef), np.abs(self._hinges.arguments(coef)))

    def smoothed(self, coef: Array, mu: float) -> Smoothed:
        inner, count = self._inner.smoothed(coef, mu), len(self._inner.matrix)
        angle = angles(self._hinges.arguments(coef), mu)
        along = 1 / (np.cosh(angle) * np.sqrt(2 * mu * np.cosh(2 * angle)))

        def root(columns: Array) -> Array:
            return np.vstack([inner.root(columns[:count]), along[:, None] * columns[count:]])

        return Smoothed(np.append(inner.slope, -2 * expit(-2 * angle)), root)

    def zeroed(self, coef: Array, is_zero: Mask, norms: Array) -> Array:
        hinges = self._hinges
        is_own, is_held = np.split(is_zero, [len(is_zero) - len(hinges.coords)])
        coef = self._inner.zeroed(coef, is_own, norms)
        targets = np.full(len(coef), np.nan)
        targets[hinges.coords[is_held]] = hinges.ends[is_held]
        self._settle(coef, targets)
        return coef
