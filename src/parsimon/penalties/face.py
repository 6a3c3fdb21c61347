"""The face of a penalty at a point: its subdifferential there is `centre + I`, with 0 inside `I`.

One object serves the refit, the degrees of freedom and the witness. See docs/certificate.md.
"""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from parsimon.numerics.subspace import Subspace
from parsimon.penalties.gauges import Rows
from parsimon.runtime.types import Array, DenseOrSparse, Indices


class Optimality(NamedTuple):
    """What is known of the subgradient of `alpha * penalty` at a solution."""

    subspace: Subspace  # the directions in which it is known, constraints aside
    slope: Array  # on their coordinates
    multipliers: Array | None = None  # of a sum of norms of rows, over alpha and the weight; NaN where not known


class Face(ABC):
    subspace: Subspace  # the model subspace, unpenalised coefficients included
    is_flat: bool  # whether the penalty is linear on it
    is_fixed: bool = True  # whether the subspace is the same for all points with this pattern
    gauge_is_exact: bool = True  # if not, it is an upper bound

    @property
    def bare(self) -> "Face":
        """Without bounds."""
        return self

    @abstractmethod
    def centre(self, values: Array) -> Array:
        """The penalty's gradient along the face, at and on `subspace.coords`."""

    def absorb(self, excess: Array) -> Array:
        """Less what the best multipliers of any constraints take up."""
        return excess

    def holds(self, other: Any) -> bool:
        """Whether this structure includes another's, judged by a vector in general position in its subspace."""
        coords = np.union1d(other.subspace.coords, self.subspace.coords)
        inner, outer = other.subspace.within(coords), self.subspace.within(coords)
        vector = np.zeros(len(coords))
        vector[inner.coords] = inner.expand(np.random.default_rng(0).uniform(1, 2, inner.dimension))
        vector[outer.coords] -= outer.expand(outer.reduce(vector[outer.coords]))
        return bool(np.abs(vector).max(initial=0) < 1e-8)

    def optimality(self, values: Array, alpha: float) -> Optimality:
        return Optimality(self.subspace, alpha * self.centre(values))

    def curvature(self, values: Array) -> DenseOrSparse:
        """The penalty's Hessian along the face, on `subspace.coords`."""
        return sp.csr_array((len(values), len(values)))

    @abstractmethod
    def gauge(self, excess: Array) -> float:
        """The smallest `t` with `excess` in `t * I`, for a vector over all coefficients."""

    def subgradient(self, coef: Array, excess: Array) -> Array:
        """`centre + excess`, less the rounding that `excess` has along the face."""
        face, total = self.subspace, excess.copy()
        total[face.coords] += self.centre(coef[face.coords]) - face.expand(face.reduce(excess[face.coords]))
        return total

    def inactive_rows(self) -> Rows | None:
        """`I` as the dual ball of a sum of norms, if it is one."""
        return None

    @abstractmethod
    def inequalities(self, values: Array) -> Array:
        """Numbers that are all positive just when `values` has this pattern. Linear if the face is flat."""

    @abstractmethod
    def solution_span(self, excess: Array, tolerance: float) -> Subspace:
        """A subspace that holds the difference of any two solutions whose subgradient is `centre + excess`."""

    @property
    @abstractmethod
    def pattern(self) -> bytes:
        """Equal for points with the same signs, groups or clusters."""

    @abstractmethod
    def describe(self, features: Indices, names: Any) -> Any:
        """The structure in the user's terms. `features` gives the column of every coefficient."""


def selected_names(coords: Indices, features: Indices, names: Any) -> list[Any]:
    return [names[j] for j in sorted(set(features[coords].tolist())) if j < len(names)]
