"""A Hessian Q in all the coefficients, by its products, blocks and diagonal. It is never formed whole."""

from abc import ABC, abstractmethod

import numpy as np
from scipy.sparse.linalg import LinearOperator, eigsh

from parsimon.data.block import Curvature
from parsimon.data.design import Design
from parsimon.quadratic.model import Model
from parsimon.runtime.threads import slices
from parsimon.runtime.types import Array, Indices

_DENSE_EIGENVALUES = 200


class HessianOperator(ABC):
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


class DesignHessian(HessianOperator):
    def __init__(self, design: Design, curvature: Curvature) -> None:
        self._design, self._curvature = design, curvature
        self.size, self.rank_bound = design.units.width * design.outputs, curvature.diagonal.size
        self.copies = design.outputs if curvature.is_shared() else 1

    def times(self, coords: Indices, vectors: Array) -> Array:
        return self._design.hessian_times(coords, self._curvature, vectors.T).T

    def model(self, coords: Indices) -> Model:
        return Model.of(self._design, coords, self._curvature)
