"""Discrete B-splines, and least squares in their coordinates.

A ladder is a vector with its scaled differences: rung `r + 1` is `diff(rung r) / spacings[r]`, and the jumps are the
differences of the last rung. Where jumps are allowed only at knots, the last rung is piecewise constant, and summing
its indicators back up the ladder gives B-splines. Their coefficients form a ladder again, whose spacings are the
B-splines' sums. So knots can be removed from a spline without going back to the data.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from parsimon.runtime.jit import helper, kernel, span
from parsimon.runtime.types import EPS, Array, Indices, Sparse


@helper
def _first_row(degree: int) -> int:
    return degree * (degree + 1) // 2


@helper
def _segment(starts: Indices, segment: int, stop: int) -> range:
    """The points of a segment. The last one grows by a point with each rung."""
    return span(starts[segment], starts[segment + 1] if segment + 1 < len(starts) else stop)


@kernel
def _build(spacings: Array, starts: Indices, table: Array, sums: Array) -> None:
    """On segment `s`, row `_first_row(degree) + a` of `table` holds B-spline `s + a` of that degree."""
    order, size = spacings.shape
    for i in span(0, size):
        table[0, i] = 1.0
    for degree in range(order):
        spacing, total, length = spacings[order - 1 - degree], sums[order - 1 - degree], size - order + degree
        old, new = _first_row(degree), _first_row(degree + 1)
        for s in range(len(starts)):
            for a in range(degree + 1):
                running = total[s + a]
                for i in _segment(starts, s, length):
                    table[new + a + 1, i] = running
                    running += spacing[i] * table[old + a, i]
                total[s + a] = table[new + a + 1, length] = running
        # Dividing by the very same running sums makes each end at one, so that the pieces join smoothly.
        for s in range(len(starts)):
            for a in range(degree + 1):
                scale = 1 / total[s + a]
                for i in _segment(starts, s, length + 1):
                    table[new + a + 1, i] *= scale
                    table[new + a, i] = (table[new + a, i] if a else 1.0) - table[new + a + 1, i]


@kernel
def _combine(values: Array, starts: Indices, coef: Array, out: Array) -> None:
    for s in range(len(starts)):
        # The B-splines sum to one. Using that keeps a constant exact.
        for i in _segment(starts, s, len(out)):
            out[i] = coef[s]
        for a in range(1, len(values)):
            rise = coef[s + a] - coef[s]
            for i in _segment(starts, s, len(out)):
                out[i] += rise * values[a, i]


@kernel
def _correlate(values: Array, starts: Indices, vector: Array, out: Array) -> None:
    for s in range(len(starts)):
        for a in range(len(values)):
            total = 0.0
            for i in _segment(starts, s, len(vector)):
                total += values[a, i] * vector[i]
            out[s + a] += total


@kernel
def _project(values: Array, starts: Indices, bands: Array, out: Array) -> None:
    """`B.T @ G @ B`, for symmetric matrices stored as `bands[d, i] = G[i, i + d]`."""
    width, size = values.shape
    for s in range(len(starts)):
        for a in range(width):
            for b in range(a, width):
                total = 0.0
                for i in _segment(starts, s, size):
                    total += bands[0, i] * values[a, i] * values[b, i]
                out[b - a, s + a] += total
    for d in range(1, len(bands)):
        s = t = 0
        for i in range(size - d):
            s += s + 1 < len(starts) and starts[s + 1] <= i
            while t + 1 < len(starts) and starts[t + 1] <= i + d:
                t += 1
            for a in range(width):
                left = bands[d, i] * values[a, i]
                for b in range(width):
                    apart = abs(t + b - s - a)
                    if apart < width:  # beyond that the product is zero
                        out[apart, min(s + a, t + b)] += (1 if apart else 2) * left * values[b, i + d]


@kernel
def _solve_banded(bands: Array, x: Array) -> None:
    """Solve in place by LDL'. A pivot that is lost to rounding is raised to the level of rounding."""
    width, size = bands.shape
    for j in range(size):
        least = 8 * EPS * bands[0, j]
        for d in range(min(width - 1, j), 0, -1):
            factor = bands[d, j - d] * bands[0, j - d]
            x[j] -= factor * x[j - d]
            for e in range(width - d):
                bands[e, j] -= factor * bands[d + e, j - d]
        bands[0, j] = 1 / max(bands[0, j], least) if least > 0 else 0.0
    for j in range(size - 1, -1, -1):
        for d in range(1, min(width, size - j)):
            x[j] -= bands[d, j] * x[j + d]
        x[j] *= bands[0, j]


@kernel
def _descend(spacings: Array, x: Array) -> None:
    for rung in range(len(spacings) + 1):
        for i in range(len(x) - rung - 1):
            x[i] = (x[i + 1] - x[i]) / (spacings[rung, i] if rung < len(spacings) else 1.0)


@kernel
def _ascend(spacings: Array, x: Array, top: int) -> None:
    order = len(spacings)
    for rung in range(order, top - 1, -1):
        before, length = 0.0, len(x) - rung + top - 1
        for i in range(length):
            here = x[i] / spacings[rung, i] if rung < order else x[i]
            x[i], before = before - here, here
        x[length] = before


def jumps(spacings: Array, vector: Array) -> Array:
    """`D @ vector`."""
    out = np.array(vector, float)
    _descend(spacings, out)
    return out[: max(0, len(out) - len(spacings) - 1)]


def adjoint(spacings: Array, dual: Array, rung: int = 0) -> Array:
    """The gradient of `dual @ jumps` with respect to a rung: `D.T @ dual` for the first."""
    out = np.zeros(len(dual) + len(spacings) + 1 - rung)
    out[: len(dual)] = dual
    _ascend(spacings, out, rung)
    return out


class Quadratic(NamedTuple):
    """`x @ G @ x / 2 - linear @ x` on a ladder, with `bands[d, i] = G[i, i + d]`."""

    spacings: Array
    bands: Array
    linear: Array

    def minimise(self, dual: Array) -> Array:
        """The minimiser once `dual @ jumps` is added."""
        x = self.linear - adjoint(self.spacings, dual)
        _solve_banded(self.bands.copy(), x)
        return x


class BSplines:
    """The basis for the vectors of a ladder that jump only at `knots`. It is non-negative and sums to one."""

    def __init__(self, spacings: Array, knots: Indices) -> None:
        self._order, self._size = order, size = spacings.shape
        self.count = len(knots) + order + 1
        self.spacings = np.zeros((order, self.count))
        self._starts = np.zeros(len(knots) + 1, np.int64)
        self._starts[1:] = knots + 1
        self._table = np.empty(((order + 1) * (order + 2) // 2, size))
        _build(spacings, self._starts, self._table, self.spacings)

    def _values(self, rung: int) -> Array:
        width = self._order + 1 - rung
        return self._table[width * (width - 1) // 2 : width * (width + 1) // 2]

    def combine(self, coef: Array, rung: int = 0) -> Array:
        """`B @ coef`, for the B-splines of that rung."""
        out = np.empty(self._size - rung)
        _combine(self._values(rung), self._starts, coef, out)
        return out

    def correlate(self, vector: Array, rung: int = 0) -> Array:
        """`B.T @ vector`, for the B-splines of that rung."""
        out = np.zeros(self.count - rung)
        _correlate(self._values(rung), self._starts, vector, out)
        return out

    def restrict(self, quadratic: Quadratic) -> Quadratic:
        """The same function, of the coefficients."""
        bands = np.zeros((self._order + 1, self.count))
        _project(self._values(0), self._starts, quadratic.bands, bands)
        return Quadratic(self.spacings, bands, self.correlate(quadratic.linear))

    def matrix(self) -> Sparse:
        width = self._order + 1
        segments = np.repeat(np.arange(len(self._starts)), np.diff(self._starts, append=self._size))
        columns = (segments[:, None] + np.arange(width)).ravel()
        starts = np.arange(self._size + 1) * width
        return sp.csr_array((self._values(0).T.ravel(), columns, starts), (self._size, self.count))
