"""The Hessian Q at a supposed truth, and its inverse H on a face."""

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from parsimon.engine.composite import Composite
from parsimon.numerics.subspace import Subspace
from parsimon.quadratic.model import Model
from parsimon.quadratic.products import HessianOperator
from parsimon.runtime.cached import cached_property
from parsimon.runtime.types import Array, Indices


def hessian_of(problem: Composite, coef: Array) -> HessianOperator:
    hessian = problem.objective.expected_hessian(coef)
    hessian.profiled = problem.loss.outputs * (problem.units.intercept and problem.loss.is_residual)
    return hessian


class FaceInverse:
    """`H = B (B'QB)^-1 B'`, for the orthonormal basis B of a subspace, and `G = Id - Q H`."""

    def __init__(self, hessian: HessianOperator, subspace: Subspace) -> None:
        self.hessian, self.subspace, self.coords = hessian, subspace, subspace.coords

    @cached_property
    def _model(self) -> Model:
        return self.hessian.model(self.coords)

    def dependent(self) -> Indices:
        """The coefficients that can move within the subspace at no cost. If there are any, there is no H."""
        return self.coords[self._model.loose(self.subspace)] if self.subspace.dimension else self.coords[:0]

    @cached_property
    def _inverse(self) -> Array:
        if not self.subspace.dimension:
            return np.empty((0, 0))
        gram = self._model.on(self.subspace)
        scale = 1 / np.sqrt(gram.diagonal())
        return np.linalg.inv(gram * scale * scale[:, None]) * scale * scale[:, None]

    def strong_convexity(self) -> float:
        intercepts = np.arange(self.hessian.size - self.hessian.profiled, self.hessian.size)
        if self.subspace.dimension <= len(intercepts):
            return np.inf
        along, inverse = self.subspace.reduce((self.coords[:, None] == intercepts) * 1.0), self._inverse
        for _ in range(2):  # a block of the inverse is the inverse of a Schur complement
            inverse = (inverse - along @ (along.T @ inverse)).T
        return float(1 / np.linalg.eigvalsh(inverse)[-1])

    def solve(self, vectors: Array) -> Array:
        """`H @ vectors`, on and for `coords`."""
        return self.subspace.expand(self._inverse @ self.subspace.reduce(vectors))

    def leftover(self, vectors: Array) -> Array:
        """`G @ vectors`, for vectors in columns over all coefficients."""
        return vectors - self.hessian.times(self.coords, self.solve(vectors[self.coords]))


class IterativeInverse(FaceInverse):
    """For a subspace too large to factor. Raises `LinAlgError` if conjugate gradients do not converge."""

    def __init__(self, hessian: HessianOperator, subspace: Subspace, steps: int) -> None:
        super().__init__(hessian, subspace)
        self._steps = steps

    def solve(self, vectors: Array) -> Array:
        subspace = self.subspace

        def product(position: Array) -> Array:
            return subspace.reduce(self.hessian.within(self.coords, subspace.expand(position)))

        operator = LinearOperator((subspace.dimension,) * 2, product, dtype=float)
        with np.errstate(all="ignore"):
            results = [cg(operator, right, rtol=1e-9, maxiter=self._steps) for right in subspace.reduce(vectors).T]
        if any(failed for _, failed in results):
            raise np.linalg.LinAlgError
        return subspace.expand(np.column_stack([position for position, _ in results]))
