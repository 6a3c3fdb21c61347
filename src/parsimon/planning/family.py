"""What a diagnosis needs to know of a kind of penalty, beyond its face: a norm for the noise, and the constants."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from parsimon.penalties.base import Term
from parsimon.planning.diagnosis import Figure
from parsimon.planning.hessian import FaceInverse
from parsimon.quadratic.products import HessianOperator
from parsimon.runtime.types import Array, Indices


class Budget(NamedTuple):
    """Past these sizes a figure is left unavailable, or bounded."""

    dimension: int  # of a face that is factored
    steps: int  # of conjugate gradients, on a larger one
    entries: int  # of a dense array of responses
    width: int  # of a general D that is inverted
    programs: int  # linear programs, one for each vector of signs


QUICK = Budget(dimension=600, steps=100, entries=2**20, width=150, programs=0)
THOROUGH = Budget(dimension=5000, steps=5000, entries=2**25, width=3000, programs=64)


class Family(ABC):
    norm: str
    reach: float = 1.0  # how far a move of length 1 can change the signal

    def __init__(self, term: Term, coef: Array, hessian: HessianOperator, budget: Budget) -> None:
        self.coef, self.hessian, self.budget, self.face = coef, hessian, budget, term.face(coef)
        self.constraints = np.empty((0, len(coef))) if term.equations is None else term.equations.rows
        self.term = term.bare
        self.bare_face = self.term.face(coef) if len(self.constraints) else self.face

    @abstractmethod
    def signal(self) -> float:
        """The smallest of the sizes that make up the pattern."""

    @abstractmethod
    def constants(self, inverse: FaceInverse) -> dict[str, Figure]:
        """Those of uniform irrepresentability and the kappas that are defined, and within the budget."""

    @abstractmethod
    def culprits(self, excess: Array, least: float) -> Indices:
        """The coefficients in the parts of the gauge that reach `least`, worst first. See `absorbed`."""

    def score_bound(self, noise: HessianOperator, level: float) -> float:
        """The dual norm that a sub-Gaussian vector with variance proxy `noise` passes with probability `level`."""
        variances = noise.diagonal()[: noise.size - self.hessian.profiled]
        return math.sqrt(2 * variances.max() * math.log(2 * len(variances) / level))

    def leftover_bound(self, inverse: FaceInverse, level: float) -> float:
        """The same for the gauge of `G @ vector`, with variance proxy Q. NaN if there is no such bound."""
        return math.nan

    def absorbed(self, excess: Array) -> Array:
        """Less what the constraints' best multipliers take up."""
        return self.face.absorb(excess)

    def responses(self, inverse: FaceInverse, vectors: Array) -> Array:
        """`G @ vectors`, less the least multipliers of the constraints that leave nothing on the bare face."""
        left = inverse.leftover(vectors)
        if not len(self.constraints):
            return left
        bare = self.bare_face.subspace
        return left - self.constraints.T @ (np.linalg.pinv(self._on_face(), 1e-11) @ bare.reduce(left[bare.coords]))

    def pins_multipliers(self) -> bool:
        """Whether the constraints' multipliers have no freedom, so that `responses` loses nothing."""
        count = len(self.constraints)
        return not count or (self._on_face().size > 0 and np.linalg.matrix_rank(self._on_face(), 1e-11) == count)

    def _on_face(self) -> Array:
        bare = self.bare_face.subspace
        along = bare.reduce(self.constraints[:, bare.coords].T)
        return along * (np.abs(along) > 1e-13)

    def unit_vectors(self, coords: Indices) -> Array:
        vectors = np.zeros((len(self.coef), len(coords)))
        vectors[coords, np.arange(len(coords))] = 1.0
        return vectors
