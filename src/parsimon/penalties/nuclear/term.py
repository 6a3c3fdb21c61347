"""The nuclear norm on a problem's coefficients, and its faces."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from parsimon.numerics.subspace import Subspace, complement
from parsimon.penalties.barrier import Barrier, Smoothed, angles
from parsimon.penalties.base import Coefficients, WholeTerm
from parsimon.penalties.face import Face
from parsimon.penalties.items import RankItems
from parsimon.penalties.nuclear.common import blas_for
from parsimon.penalties.nuclear.factors import Factors, decompose, nuclear_norm, spectral_norm
from parsimon.penalties.nuclear.solver import ManyOutputs, NuclearSolver
from parsimon.quadratic.capped import capped
from parsimon.quadratic.model import Effort, Goal, Model, QuadraticSolver
from parsimon.runtime.cached import cached_property
from parsimon.runtime.types import Array, Indices, Mask


class LowRank(NamedTuple):
    """The penalised matrix is `left @ diag(values) @ right.T`. In multivariate regression its rows are X's columns."""

    rank: int
    left: Array
    values: Array
    right: Array

    @classmethod
    def of(cls, factors: Factors) -> "LowRank":
        return cls(factors.rank, *factors)

    def at(self, entries: Any) -> Array:
        """The values at the stored entries of a COO matrix."""
        if entries.shape != (shape := (len(self.left), len(self.right))):
            raise ValueError(f"The entries are of a matrix of shape {entries.shape}, but the model's is {shape}.")
        return Factors(self.left, self.values, self.right).at(entries.row, entries.col)

    def dense(self) -> Array:
        return Factors(self.left, self.values, self.right).dense()


class NuclearTerm(WholeTerm):
    can_snap = False
    threshold = 1.0

    def __init__(self, shape: tuple[int, int], size: int) -> None:
        self.shape, self.size, self.count = shape, size, shape[0] * shape[1]
        self.free = np.arange(self.count, size)

    def matrix(self, coefs: Array) -> Array:
        return coefs[..., : self.count].reshape(*coefs.shape[:-1], *self.shape)

    def value(self, coefs: Array) -> Any:
        if coefs.ndim == 1:
            return nuclear_norm(self.matrix(coefs))
        with blas_for(self.count):
            return np.array([nuclear_norm(matrix) for matrix in self.matrix(coefs)])

    def dual_norm(self, gradients: Array) -> Array:
        return np.array([spectral_norm(matrix) for matrix in self.matrix(gradients)])

    def solver(self, model: Model, goal: Goal, effort: Effort) -> QuadraticSolver:
        if model.can_share:  # its decomposition keeps small columns accurate
            return NuclearSolver(self.shape, model, goal)
        return capped(partial(NuclearSolver, self.shape), model, goal, lambda coef: self.face(coef).subspace)

    def items(self, coefficients: Coefficients) -> RankItems:
        return RankItems()

    def closed_refit(self, at_zero: Callable[[], tuple[Model, Array]]) -> Callable[[Any], float] | None:
        hessian, gradient = at_zero()
        if not hessian.can_share:
            return None
        outputs = ManyOutputs(hessian, self.shape, np.zeros(self.size), gradient)
        return lambda face: outputs.refit_gain(face.factors)

    def barrier(self, size: int) -> "SpectralBarrier":
        return SpectralBarrier(self)

    def face(self, coef: Array) -> "NuclearFace":
        return NuclearFace(self, coef)


class SpectralBarrier(Barrier):
    def __init__(self, term: NuclearTerm) -> None:
        super().__init__(np.eye(term.count, term.size))
        self._term = term

    def sizes(self, coef: Array) -> Array:
        return np.linalg.svd(self._term.matrix(coef), compute_uv=False)

    def smoothed(self, coef: Array, mu: float) -> Smoothed:
        left, values, right = np.linalg.svd(self._term.matrix(coef))
        shape, count = self._term.shape, len(values)
        angle = angles(np.append(values, np.zeros(max(shape) - count)), mu)
        down, across = angle[: shape[0], None], angle[: shape[1]]
        # Between the singular vectors, the symmetric and the skew part of a change each have their own curvature.
        symmetric, skew = (
            1 / np.sqrt(2 * mu * np.cosh(down) * np.cosh(across) * np.cosh(down + sign * across)) for sign in (1, -1)
        )

        def root(columns: Array) -> Array:
            turned = left.T @ columns.T.reshape(-1, *shape) @ right.T
            mirrored = turned.copy()
            mirrored[:, :count, :count] = turned[:, :count, :count].transpose(0, 2, 1)
            scaled = (symmetric * (turned + mirrored) + skew * (turned - mirrored)) / 2
            return (left @ scaled @ right).reshape(len(turned), -1).T

        return Smoothed(((left[:, :count] * np.tanh(angle[:count])) @ right[:count]).ravel(), root)

    def zeroed(self, coef: Array, is_zero: Mask, norms: Array) -> Array:
        factors = Factors(*decompose(self._term.matrix(coef))).truncated(int(np.count_nonzero(~is_zero)))
        truncated = np.append(factors.dense(), coef[self._term.free])
        tangent = Tangent(factors, len(coef))
        return truncated + tangent.nearest(coef - truncated, norms) if tangent.dimension else truncated


class Tangent(Subspace):
    """The matrices `left @ A + B @ right.T`, and the unpenalised coefficients. Its basis is built only if needed."""

    def __init__(self, factors: Factors, size: int) -> None:
        self._left, self._right = factors.left, factors.right
        (rows, rank), columns = self._left.shape, len(self._right)
        self.coords, self._extra = np.arange(size), size - rows * columns
        self.dimension = rank * (rows + columns - rank) + self._extra

    @cached_property
    def basis(self) -> Array:  # type: ignore[override]
        inside = np.kron(self._left, np.eye(len(self._right)))
        return block_diag(np.hstack([inside, np.kron(complement(self._left, 0.5), self._right)]), np.eye(self._extra))


def aligned_span(left: Array, right: Array) -> Array:
    """For rows of `left` and `right` taken in pairs, the entries of an orthonormal basis of `left Z right'`, Z = Z'."""
    i, j = np.triu_indices(left.shape[1])
    return (left[:, i] * right[:, j] + left[:, j] * right[:, i]) / np.where(i == j, 2, np.sqrt(2))


class NuclearFace(Face):
    is_flat = False
    is_fixed = False

    def __init__(self, term: NuclearTerm, coef: Array) -> None:
        self._term = term
        factors = Factors.of(term.matrix(coef))
        self.factors = factors.truncated(int(np.count_nonzero(factors.values > 1e-12 * factors.values[:1])))
        self.subspace = Tangent(self.factors, term.size)

    def holds(self, other: Any) -> bool:
        return self.factors.rank >= other.factors.rank

    def centre(self, values: Array) -> Array:
        return np.append(self.factors.left @ self.factors.right.T, np.zeros(len(self._term.free)))

    def _outside(self, excess: Array) -> Array:
        left, _, right = self.factors
        matrix = self._term.matrix(excess)
        matrix = matrix - left @ (left.T @ matrix)
        return matrix - matrix @ right @ right.T

    def gauge(self, excess: Array) -> float:
        return spectral_norm(self._outside(excess))

    def inequalities(self, values: Array) -> Array:
        return self.factors.values

    def solution_span(self, excess: Array, tolerance: float) -> Subspace:
        """Every solution is `left Z right'` for a symmetric Z, over the subgradient's singular values of 1."""
        left, sizes, right = decompose(self._outside(excess))
        tight = (sizes >= 1 - tolerance) & (self.factors.rank > 0)
        left, right = np.hstack([self.factors.left, left[:, tight]]), np.hstack([self.factors.right, right[:, tight]])
        span = aligned_span(left.repeat(len(right), axis=0), np.tile(right, (len(left), 1)))
        return Subspace(self.subspace.coords, block_diag(span, np.eye(len(self._term.free))))

    @property
    def pattern(self) -> bytes:
        return str(self.factors.rank).encode()

    def describe(self, features: Indices, names: Any) -> LowRank:
        return LowRank.of(self.factors)
