"""The quadratic model, in which a loss and a design are used up, and what its solvers have in common."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from parsimon.designs.block import Block, Curvature
from parsimon.runtime.types import Array

GRAM_LIMIT = 5000  # coefficients; past it a dense Hessian costs too much memory


@dataclass
class Model:
    """A Hessian on the working set: the columns with their curvature, the Gram matrix, or both."""

    block: Block | None
    curvature: Curvature | None
    known_gram: Array | None = None

    def build_gram(self) -> Array:
        assert self.block is not None and self.curvature is not None
        return self.block.gram(self.curvature)

    @property
    def gram(self) -> Array:
        if self.known_gram is None:
            self.known_gram = self.build_gram()
        return self.known_gram

    @cached_property
    def norms(self) -> Array:
        """The root of the Hessian's diagonal, kept above zero."""
        if self.known_gram is None and self.block is not None and self.curvature is not None:
            return np.sqrt(self.block.squared_norms(self.curvature)) + 1e-150
        return np.sqrt(np.maximum(self.gram.diagonal(), 0)) + 1e-150

    @property
    def rank_bound(self) -> int:
        return len(self.gram) if self.block is None else self.block.columns.shape[1] * self.block.outputs


class Goal(NamedTuple):
    """When a solver may stop: every gradient entry is within `accuracy` of its subgradient, in proportion."""

    accuracy: float
    floor: float  # an absolute allowance, for each unit of a column's norm: rounding
    free_floor: float  # the same for unpenalised coefficients, which have no subgradient to be in proportion to
    max_steps: int
    crowd: int  # with more nonzeros than this the working set is probably too small, so a path ends early


@dataclass
class Effort:
    """Work done so far on a path. It guides the choice of solver, and is counted so that runs repeat exactly."""

    steps: int = 0
    sweeps_per_alpha: float = 20.0


class QuadraticSolver(ABC):
    """Keeps whatever makes the next solve on the same model cheap. `coef` and `gradient` are updated in place."""

    is_exact: bool  # whether solving to full accuracy costs little more than solving roughly

    @abstractmethod
    def solve(self, coef: Array, gradient: Array, alpha: float, guess: Array | None = None) -> float:
        """Move towards the minimiser, and return the residual at the start, as a multiple of what the goal allows.

        It may stop once the residual is much smaller, as a Newton step needs no more. `guess` is a likely step.
        """

    @abstractmethod
    def follow(self, coef: Array, gradient: Array, alphas: Array) -> Array:
        """The minimiser at each of the descending `alphas`, or at the first few if it passes `goal.crowd`."""
