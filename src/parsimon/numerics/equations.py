"""Linear equations on coefficients whose columns may differ in size by many orders.

Each column of the equations keeps its own relative accuracy, which an SVD would give only to the largest.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import qr, solve_triangular

from parsimon.numerics.subspace import Subspace
from parsimon.runtime.types import Array

_DEPENDENT = 1e-12  # a singular value below this, with columns of length one, is rounding


class Whitened(NamedTuple):
    """`rows` is `mixing @ given rows / weights`, and is orthonormal. Dependent equations are left out."""

    mixing: Array
    rows: Array


def whiten(rows: Array, weights: Array, sizes: Array | None = None) -> Whitened:
    """`sizes` gives the size that each column's rounding is a fraction of; by default, its own."""
    sizes = np.linalg.norm(rows, axis=0) if sizes is None else sizes
    vectors, values, _ = np.linalg.svd(rows / np.where(sizes > 0, sizes, 1.0), full_matrices=False)
    independent = vectors[:, values > _DEPENDENT].T
    if not len(independent):
        return Whitened(independent, rows[:0])
    rotation, triangle, order = qr(independent @ rows / weights, mode="economic", pivoting=True, check_finite=False)
    pivots = triangle.diagonal()[:, None]
    echelon = np.empty(triangle.shape)
    echelon[:, order] = triangle / pivots
    factor = qr(echelon.T, mode="r", check_finite=False)[0][: len(echelon)].T
    both = solve_triangular(factor, np.hstack([rotation.T @ independent / pivots, echelon]), lower=True)
    return Whitened(both[:, : len(rows)], both[:, len(rows) :])


class Restricted:
    """The equations' left side on a subspace, where a step costs the norm of `norms * step`."""

    def __init__(self, rows: Array, subspace: Subspace, norms: Array) -> None:
        rows, norms = rows[:, subspace.coords], norms[subspace.coords]
        self._subspace = subspace = subspace.graded(norms)
        self.rows = subspace.reduce(rows.T).T
        self.weights = subspace.lengths(norms)
        self.sizes = subspace.lengths(np.linalg.norm(rows, axis=0))
        self.whitened = whiten(self.rows, self.weights, self.sizes)

    def least_step(self, change: Array) -> Array:
        """The cheapest step that changes the left side by this much, as far as any does."""
        mixing, rows = self.whitened
        return self._subspace.expand(mixing @ change @ rows / self.weights)
