"""The proximal map of the nuclear norm, and Newton systems in its derivative.

The derivative `J` is diagonal in pairs of singular vectors (Jiang, Sun and Toh, 2014). Its range is the tangent space,
on which `(J^-1 - I) / step` is the curvature of the penalty.
"""

import numpy as np

from parsimon.numerics.conjugate_gradient import Product
from parsimon.numerics.linalg import solve_semidefinite
from parsimon.penalties.nuclear.factors import Factors, decompose
from parsimon.penalties.nuclear.pairs import FlatMatrix, Pairs, arrange
from parsimon.runtime.types import Array


class Shrinkage:
    """Lowers the singular values of the matrix at the head of `point` by `step * alpha`. Later entries pass through."""

    def __init__(self, point: Array, layout: FlatMatrix, step: float, alpha: float) -> None:
        self._layout, self._step = layout, step
        self._long, self._values, self._short = decompose(layout.tall(point))
        self._shrunk = np.maximum(self._values - step * alpha, 0)
        rank = np.count_nonzero(self._shrunk)
        left, right = (self._short, self._long) if layout.rows < layout.columns else (self._long, self._short)
        self.factors = Factors(left[:, :rank], self._shrunk[:rank], right[:, :rank])
        self.coef = np.concatenate([self.factors.dense().ravel(), point[layout.size :]])

    def _slopes(self) -> tuple[Array, Array, Array]:
        """The eigenvalues of `J` on the symmetric parts, the skew parts and the spare directions."""
        values, shrunk, rank = self._values, self._shrunk, self.factors.rank
        symmetric, skew, spare = *np.zeros((2, len(values), len(values))), np.zeros(len(values))
        symmetric[:rank, :rank] = 1
        symmetric[:rank, rank:] = np.minimum(shrunk[:rank, None] / (values[:rank, None] - values[rank:]), 1)
        symmetric[rank:, :rank] = symmetric[:rank, rank:].T
        skew[:rank] = (shrunk[:rank, None] + shrunk) / (values[:rank, None] + values)
        skew[rank:, :rank] = skew[:rank, rank:].T
        spare[:rank] = shrunk[:rank] / values[:rank]
        return symmetric, skew, spare

    def resolvent(self, shift: float) -> Product:
        """The product with the inverse of the penalty's curvature plus `shift`. It is zero off the tangent space."""
        symmetric, skew, spare = (slope / ((1 - slope) / self._step + shift * slope) for slope in self._slopes())
        straight, crossed = (symmetric + skew) / 2 - spare, (symmetric - skew) / 2
        long, short, layout = self._long, self._short, self._layout

        def product(vector: Array) -> Array:
            turned = layout.tall(vector) @ short
            core = long.T @ turned
            turned *= spare
            turned += long @ (straight * core + crossed * core.T)
            return layout.flat(turned @ short.T, vector[layout.size :] / shift)

        return product

    def solve(self, hessian: Array, shift: float, right: Array) -> Array:
        """Solve for the penalty's curvature plus `shift` plus `hessian` on the tangent space, by factorisation."""
        long = np.hstack([self._long, np.linalg.qr(self._long, "complete")[0][:, len(self._values) :]])
        slopes = arrange(*self._slopes(), len(long))
        pairs = Pairs(self._layout, long, self._short, slopes > 0)
        system = pairs.system(hessian, (1 / slopes[slopes > 0] - 1) / self._step)
        system[np.diag_indices(len(system))] += shift
        return pairs.expand(solve_semidefinite(system, pairs.project(right)))
