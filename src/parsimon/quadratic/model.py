"""The quadratic model, in which a loss and a design are used up, and what its solvers have in common."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.linalg import lapack

from parsimon.data.block import Block, Curvature
from parsimon.data.design import Design
from parsimon.numerics.linalg import null_vectors
from parsimon.numerics.subspace import Subspace
from parsimon.numerics.tolerances import ROOT_TINY, SUM_ROUNDING
from parsimon.runtime.cached import cached_property
from parsimon.runtime.threads import serial_blas
from parsimon.runtime.types import Array, Indices, Mask

GRAM_LIMIT = 5000  # coefficients; past it a dense Hessian costs too much memory
NEWTON_REDUCTION = 0.02  # of the residual: all that a Newton step needs from an iterative solver


class SharedGram(NamedTuple):
    """A Hessian in which every output has the same Gram matrix of columns, and outputs do not interact."""

    gram: Array
    column_of: Indices
    output_of: Indices

    def among(self, positions: Indices | slice) -> Array:
        columns, outputs = self.column_of[positions], self.output_of[positions]
        return self.gram[columns].take(columns, axis=1) * (outputs[:, None] == outputs)


@dataclass
class Model:
    """A Hessian on the working set, as columns with their curvature, as a Gram matrix, or as a shared one."""

    block: Block | None
    curvature: Curvature | None
    known_gram: Array | None = None
    known_shared: SharedGram | None = None
    known_rank: int | None = None
    has_extra_rows: bool = False  # besides those of the design
    is_ill_conditioned: bool = False  # as when a few rows hold nearly all the curvature: conjugate gradients then crawl

    @cached_property
    def derived(self) -> dict[Any, Array]:
        """What solvers have computed from this Hessian, for later solvers on it."""
        return {}

    @classmethod
    def of(cls, design: Design, coords: Indices, curvature: Curvature) -> "Model":
        if design.matrix.is_chunked:
            return cls(None, None, design.gram(coords, curvature), known_rank=min(len(coords), curvature.diagonal.size))
        return cls(design.block(coords), curvature)

    def build_gram(self) -> Array:
        if self.known_shared is not None:
            return self.known_shared.among(slice(None))
        assert self.block is not None and self.curvature is not None
        return self.block.gram(self.curvature)

    @property
    def gram(self) -> Array:
        if self.known_gram is None:
            self.known_gram = self.build_gram()
        return self.known_gram

    @property
    def can_share(self) -> bool:
        if self.block is None or self.curvature is None:
            return self.known_shared is not None
        return self.block.outputs > 1 and self.curvature.is_shared()

    @property
    def shared(self) -> SharedGram:
        if self.known_shared is None:
            assert self.block is not None and self.curvature is not None
            gram = self.block.column_gram(self.curvature.diagonal[0])
            self.known_shared = SharedGram(gram, self.block.column_of, self.block.output_of)
        return self.known_shared

    def gram_root(self) -> Array:
        """Columns, with as few rows as its rank, whose Gram matrix is this one."""
        unit = self.gram / np.outer(self.norms, self.norms)
        with serial_blas():
            factor, pivots, rank, _ = lapack.dpstrf(unit.T, lower=True, overwrite_a=True)
        return np.tril(factor[:, : max(rank, 1)])[np.argsort(pivots)] * self.norms[:, None]

    def among(self, positions: Indices) -> Array:
        """The Hessian in some of the coefficients, as a new array."""
        if self.known_gram is not None:
            return self.known_gram[positions].take(positions, axis=1)
        if self.block is None or self.curvature is None or self.known_shared is not None:
            return self.shared.among(positions)
        return self.block.take(positions).gram(self.curvature)

    def on(self, subspace: Subspace) -> Array:
        """The Hessian in the basis of a subspace that spans all of these coefficients."""
        block, curvature, basis = self.block, self.curvature, subspace.basis
        if basis is not None and self.can_share and self.known_gram is None and len(self.norms) > 500:
            gram, column_of, output_of = self.shared
            parts = ((basis[output_of == k], column_of[output_of == k]) for k in np.unique(output_of))
            return np.sum([part.T @ (gram[columns].take(columns, axis=1) @ part) for part, columns in parts], axis=0)
        if basis is not None and curvature is not None and curvature.coupling is not None:
            # A shift of all classes has no curvature, and a Newton step must not divide rounding by rounding.
            return subspace.reduce_both(self.gram) + np.diag(SUM_ROUNDING * subspace.lengths(self.norms) ** 2)
        if basis is None or block is None or curvature is None or block.outputs > 1 or self.known_gram is not None:
            return subspace.reduce_both(self.gram)
        summed = basis.T @ block.columns
        columns = sp.csr_array(summed) if sp.issparse(summed) else summed
        return Block(columns, np.arange(subspace.dimension), 1).gram(curvature)

    def loose(self, subspace: Subspace, pinned: Array | None = None) -> Mask:
        """The coefficients that can move within the subspace at no cost, and orthogonally to `pinned`'s columns."""
        subspace = subspace.graded(self.norms)
        gram, norms = self.on(subspace), np.where(self.norms > 1e-100, self.norms, 1.0)
        if pinned is not None:
            gram = gram + subspace.reduce(pinned) @ subspace.reduce(pinned).T
        # Columns that cancel within one basis vector leave only rounding.
        sizes = norms if subspace.basis is None else abs(subspace.basis).T @ norms
        moves = np.abs(subspace.expand(null_vectors(gram, 1e-14 * sizes**2))) * norms[:, None]
        return (moves > 1e-5 * moves.max(axis=0, initial=0)).any(axis=1)

    def take(self, positions: Indices) -> "Model":
        if self.block is None or self.known_gram is not None:
            return Model(None, None, self.among(positions), known_rank=self.rank_bound)
        return Model(self.block.take(positions), self.curvature, has_extra_rows=self.has_extra_rows)

    def with_rows(self, rows: Array) -> "Model":
        """The Hessian plus `rows' rows`."""
        block, size = self.block, rows.shape[1]
        if block is None or self.curvature is None or block.outputs > 1 or size <= (300 if block.is_sparse else 2500):
            gram = rows.T @ rows
            gram += self.gram
            return Model(None, None, gram, known_rank=self.rank_bound + len(rows))
        stack = partial(sp.hstack, format="csr") if block.is_sparse else np.hstack
        columns = stack([block.columns, rows.T])
        diagonal = np.append(self.curvature.diagonal, np.ones(len(rows)))[None]
        return Model(Block(columns, np.arange(size), 1), Curvature(diagonal), has_extra_rows=True)

    @cached_property
    def norms(self) -> Array:
        """The root of the Hessian's diagonal, kept above zero."""
        if self.known_gram is not None:
            squares = self.known_gram.diagonal()
        elif self.block is None or self.curvature is None:
            squares = self.shared.gram.diagonal()[self.shared.column_of]
        else:
            squares = self.block.squared_norms(self.curvature)
        return np.sqrt(np.maximum(squares, 0)) + ROOT_TINY

    @property
    def rank_bound(self) -> int:
        if self.block is None:
            return self.known_rank or len(self.norms)
        return self.block.columns.shape[1] * self.block.outputs


@dataclass(frozen=True)
class Goal:
    """When a solver may stop: every gradient entry is within `accuracy` of its subgradient, in proportion."""

    accuracy: float
    floor: Any  # an absolute allowance, for each unit of a column's norm: rounding
    free_floor: Any  # the same for unpenalised coefficients, which have no subgradient to be in proportion to
    max_steps: int
    most_nonzero: int  # with more nonzeros than this the working set is probably too small, so a path ends early
    gap: float  # for solvers that stop on a duality gap, in the objective's units
    least_norm: float = 0.0  # of a column that can enter on its own merit
    leeway: float = 1.0  # times `accuracy`: the residual at which Newton steps may stop, if the gap allows
    most_ahead: float = np.inf  # alphas to solve in one go, where each costs more than a round does

    @property
    def noise(self) -> float:
        """In the objective."""
        return float(1e15 * self.floor**2)

    def effective_norms(self, norms: Array) -> Array:
        """The penalty holds the coefficient of a smaller column as the loss would hold that one's."""
        return np.maximum(norms, self.least_norm)

    def take(self, positions: Indices) -> "Goal":
        floor, free_floor = (each[positions] if np.ndim(each) else each for each in (self.floor, self.free_floor))
        return replace(self, floor=floor, free_floor=free_floor)

    def slack(self, norms: Array, free: Indices) -> Array:
        slack = norms * self.floor
        slack[free] = (norms * self.free_floor)[free]
        return slack


@dataclass
class Effort:
    """Work done so far on a path. It guides the choice of solver, and is counted so that runs repeat exactly."""

    steps: int = 0
    sweeps_per_alpha: float = 20.0
    products_per_digit: float = 3.0  # with the Hessian, in the group solver's descent
    multipliers: Array | None = None  # of the rows, under a loss with kinks
    alpha: float = 0.0  # at which those were found


class QuadraticSolver(ABC):
    """Keeps whatever makes the next solve on the same model cheap. `coef` and `gradient` are updated in place."""

    is_exact: bool  # whether it always solves in full, and is not slowed by a few huge eigenvalues
    goal: Goal
    noise: float = 0.0  # how far a solve may raise the objective by leaving rows not quite zero
    force: Array | None = None  # what the multipliers of constraints add to the gradient; line searches must count it

    @abstractmethod
    def solve(self, coef: Array, gradient: Array, alpha: float, guess: Array | None = None) -> float:
        """Move towards the minimiser, and return the residual at the start, as a multiple of what the goal allows.

        It may stop once the residual is much smaller, as a Newton step needs no more. `guess` is a likely step.
        """

    def finish(self, coef: Array, gradient: Array, alpha: float, guess: Array | None = None) -> None:
        """Move all the way to the minimiser."""
        self.solve(coef, gradient, alpha, guess)

    def follow(self, coef: Array, gradient: Array, alphas: Array, shifts: Array | None = None) -> Array:
        """The minimiser at each of the descending `alphas`, or at the first few if it passes `goal.most_nonzero`.

        Each row of `shifts` is added to the gradient before its alpha.
        """
        out = np.empty((len(alphas), len(coef)))
        for i, alpha in enumerate(alphas):
            guess = None
            if shifts is not None:
                gradient += shifts[i]
            if i >= 2 and alphas[i - 1] < alphas[i - 2] and not self.is_exact:
                guess = (out[i - 1] - out[i - 2]) * ((alpha - alphas[i - 1]) / (alphas[i - 1] - alphas[i - 2]))
            self.finish(coef, gradient, alpha, guess)
            out[i] = coef
            if np.count_nonzero(coef) > self.goal.most_nonzero:
                return out[: i + 1]
        return out
