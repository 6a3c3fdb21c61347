"""The completion problem on the tangent space at a matrix `U S V'`.

A tangent vector is `A V' + U B' + U K V'` with `U'A = 0` and `V'B = 0`. It is held as `A`, `B` and `K`, one on top of
another. These coordinates are orthonormal.
"""

import numpy as np

from parsimon.numerics.conjugate_gradient import conjugate_gradient
from parsimon.penalties.nuclear.entries import Entries
from parsimon.penalties.nuclear.factors import Factors
from parsimon.runtime.types import EPS, Array

_MOST_PRODUCTS = 500


class CompletionTangent:
    def __init__(self, entries: Entries, factors: Factors) -> None:
        self._entries, self._values = entries, factors.values
        self._left, self._right = np.ascontiguousarray(factors.left), np.ascontiguousarray(factors.right)

    def split(self, vector: Array) -> tuple[Array, Array, Array]:
        rows, columns = self._entries.shape
        return vector[:rows], vector[rows : rows + columns], vector[rows + columns :]

    def _join(self, times_right: Array, times_left: Array, core: Array | None = None) -> Array:
        """The projection of a matrix `Z`, from `Z V` and `Z'U`."""
        inner = self._left.T @ times_right
        outer = times_left - self._right @ (self._right.T @ times_left)
        return np.concatenate([times_right - self._left @ inner, outer, inner if core is None else core])

    def project(self, data: Array) -> Array:
        """The projection of the matrix with these entries."""
        return self._join(*self._entries.both_sides(data, self._left, self._right))

    def sample(self, vector: Array) -> Array:
        """The observed entries of a tangent vector."""
        across, down, core = self.split(vector)
        return self._entries.sample(np.hstack([across + self._left @ core, self._left]), np.hstack([self._right, down]))

    def diagonal(self) -> Array:
        """The diagonal of the loss's Hessian, before projection."""
        left = np.square(self._left)
        across, down = self._entries.both_sides(self._entries.weights, left, np.square(self._right))
        diagonal = np.concatenate([across, down, left.T @ across])
        return diagonal + 1e-3 * diagonal.mean() + EPS * self._entries.weights.min()

    def solve(
        self, right: Array, alpha: float, slope: Array, reduction: float, damping: float = 0.0
    ) -> tuple[Array, bool]:
        """Solve with the objective's Hessian on the matrices of this rank, where the loss's gradient is `-slope`.

        With zero for `alpha` and `slope` that is least squares on the tangent space. `damping` resists turning the
        singular vectors: the system is convex once `alpha + damping` reaches the norm of `slope` outside the factors.
        """
        entries, reciprocal, (rows, columns) = self._entries, 1 / self._values, self._entries.shape
        mean = self.project(entries.weights) if entries.has_intercept else None
        twist, bend = (alpha + damping) / (self._values + self._values[:, None]), (alpha + damping) * reciprocal
        drag = damping * reciprocal[0]
        lefts, rights = np.tile(self._left, 3), np.tile(self._right, 2)
        rank = len(reciprocal)

        def product(vector: Array) -> Array:
            across, down, core = self.split(vector)
            lefts[:, :rank] = across + self._left @ core
            lefts[:, 2 * rank :] = across * -reciprocal
            rights[:, rank:] = down
            by_row, by_column = entries.sweep(slope, lefts, rights)
            out = self._join(by_row[:, :rank] - by_row[:, rank:] * reciprocal, by_column)
            # The pass leaves the slope's share in the core, which belongs to the sides alone.
            out[rows + columns :] += (coupling.T @ down) * reciprocal + twist * (core - core.T) + drag * core
            out[: rows + columns] += bend * vector[: rows + columns]
            return out if mean is None else out - np.vdot(mean, vector) * mean

        coupling = self.split(right)[1] if alpha else np.zeros(self._right.shape)
        diagonal = self.diagonal()
        sides, inner = 1 / (diagonal[: rows + columns] + bend), diagonal[rows + columns :]
        inner = (inner + inner.T) / 2 + drag

        def precondition(vector: Array) -> Array:
            scaled, core = sides * vector[: rows + columns], vector[rows + columns :]
            core = (core + core.T) / (2 * inner) + (core - core.T) / (2 * inner + 4 * twist)
            return self._join(scaled[:rows], scaled[rows:], core)

        return conjugate_gradient(product, precondition, right, reduction, _MOST_PRODUCTS)

    def retract(self, vector: Array) -> Factors:
        """Turn the singular vectors and change the values as `vector` says. Values that turn negative are dropped."""
        (across, down, core), values = self.split(vector), self._values
        turn = (core - core.T) / (2 * (values + values[:, None]))
        sizes, axes = np.linalg.eigh(np.diag(values) + (core + core.T) / 2)
        root = axes[:, sizes > 0] * np.sqrt(sizes[sizes > 0])
        if not root.size:
            return Factors.zero(self._entries.shape)
        sides = []
        for side in (
            self._left + self._left @ turn + across / values,
            self._right - self._right @ turn + down / values,
        ):
            # Unit columns keep a vector with a tiny value from being thrown far.
            sides.append(np.linalg.qr(side / np.linalg.norm(side, axis=0)))
        (left, left_root), (right, right_root) = sides
        return Factors.of((left_root @ root) @ (right_root @ root).T).within(left, right)
