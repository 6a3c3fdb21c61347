"""The Hessian Q at a supposed truth, by its products, and its inverse H on a face. Q is never formed whole."""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg, eigsh

from parsimon.data.block import Curvature
from parsimon.data.design import Design
from parsimon.engine.composite import Composite
from parsimon.engine.gram_objective import GramObjective
from parsimon.engine.row_objective import RowObjective
from parsimon.numerics.subspace import Subspace
from parsimon.quadratic.model import Model
from parsimon.runtime.threads import slices
from parsimon.runtime.types import Array, Indices

_DENSE_EIGENVALUES = 200


class Hessian(ABC):
    size: int
    copies: int = 1  # Q is one matrix for each of this many outputs, which do not interact
    profiled: int = 0  # the last coefficients are intercepts that can be fitted away exactly, and are left out of norms
    rank_bound: float = np.inf

    @abstractmethod
    def times(self, coords: Indices, vectors: Array) -> Array:
        """`Q[:, coords] @ vectors`, for vectors in columns."""

    @abstractmethod
    def model(self, coords: Indices) -> Model:
        """Q among some coefficients."""

    def within(self, coords: Indices, vector: Array) -> Array:
        """`Q[coords][:, coords] @ vector`."""
        return self.times(coords, vector[:, None])[coords, 0]

    def diagonal(self) -> Array:
        everything = np.arange(self.size)
        return np.concatenate([self.model(everything[part]).norms ** 2 for part in slices(self.size, 256)])

    def largest_eigenvalue(self) -> float:
        everything = np.arange(self.size)
        if self.size <= _DENSE_EIGENVALUES:
            return float(np.linalg.eigvalsh(self.model(everything).gram)[-1])
        operator = LinearOperator((self.size,) * 2, lambda v: self.times(everything, v.reshape(-1, 1)), dtype=float)
        return float(eigsh(operator, 1, v0=np.random.default_rng(0).normal(size=self.size), tol=1e-10)[0][0])


class GramHessian(Hessian):
    def __init__(self, objective: GramObjective) -> None:
        self._objective, self.size, self.copies = objective, objective.size, objective.outputs

    @classmethod
    def of(cls, gram: Array, outputs: int = 1) -> "GramHessian":
        return cls(GramObjective(np.pad(gram, (0, outputs)), outputs))

    def times(self, coords: Indices, vectors: Array) -> Array:
        if not vectors.any():
            return np.zeros((self.size, vectors.shape[1]))
        return self._objective.gradients(coords, vectors.T).T

    def model(self, coords: Indices) -> Model:
        return self._objective.model(coords)


class DesignHessian(Hessian):
    def __init__(self, design: Design, curvature: Curvature) -> None:
        self._design, self._curvature = design, curvature
        self.size, self.rank_bound = design.units.width * design.outputs, curvature.diagonal.size
        self.copies = design.outputs if curvature.is_shared() else 1

    def times(self, coords: Indices, vectors: Array) -> Array:
        return self._design.hessian_times(coords, self._curvature, vectors.T).T

    def model(self, coords: Indices) -> Model:
        return Model.of(self._design, coords, self._curvature)


def hessian_of(problem: Composite, coef: Array) -> Hessian:
    objective, loss = problem.objective, problem.loss
    if isinstance(objective, GramObjective):
        hessian: Hessian = GramHessian(objective)
    else:
        assert isinstance(objective, RowObjective)
        hessian = DesignHessian(objective.design, objective.curvature(coef))
    hessian.profiled = loss.outputs * (problem.units.intercept and loss.is_residual)
    return hessian


class FaceInverse:
    """`H = B (B'QB)^-1 B'`, for the orthonormal basis B of a subspace, and `G = Id - Q H`."""

    def __init__(self, hessian: Hessian, subspace: Subspace) -> None:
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

    def __init__(self, hessian: Hessian, subspace: Subspace, steps: int) -> None:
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
