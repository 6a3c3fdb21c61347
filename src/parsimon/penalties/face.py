"""The face of a penalty at a point: its subdifferential there is `centre + I`, with 0 inside `I`.

One object serves the refit, the degrees of freedom and the witness. See docs/certificate.md.
"""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import scipy.sparse as sp

from parsimon.runtime.types import Array, Indices, Sparse


class Subspace:
    """The span of the columns of `basis`, whose rows are the coefficients `coords`. No basis means the identity."""

    def __init__(self, coords: Indices, basis: Array | Sparse | None = None) -> None:
        self.coords = coords
        self._basis = basis
        self.dimension = len(coords) if basis is None else int(basis.shape[1])

    def expand(self, position: Array) -> Array:
        """The values on `coords` of a point of the subspace."""
        return position if self._basis is None else self._basis @ position

    def reduce(self, values: Array) -> Array:
        """`basis' @ values`. The basis is orthonormal, so this also finds a point's position."""
        return values if self._basis is None else self._basis.T @ values

    def reduce_both(self, matrix: Array) -> Array:
        return self.reduce(self.reduce(matrix).T)


class Face(ABC):
    subspace: Subspace  # the model subspace, unpenalised coefficients included
    is_flat: bool  # whether the penalty is linear on it

    @abstractmethod
    def centre(self, values: Array) -> Array:
        """The penalty's gradient along the face, at and on `subspace.coords`."""

    def curvature(self, values: Array) -> Array | Sparse:
        """The penalty's Hessian along the face, on `subspace.coords`."""
        return sp.csr_array((len(values), len(values)))

    @abstractmethod
    def gauge(self, excess: Array) -> float:
        """The smallest `t` with `excess` in `t * I`, for a vector over all coefficients."""

    @abstractmethod
    def inequalities(self, values: Array) -> Array:
        """Numbers that are all positive just when `values` has this pattern. Linear if the face is flat."""

    @abstractmethod
    def solution_span(self, subgradient: Array, tolerance: float) -> Subspace:
        """A subspace that holds the difference of any two solutions with this subgradient."""

    @property
    @abstractmethod
    def pattern(self) -> bytes:
        """Equal for points with the same signs, groups or clusters."""

    @abstractmethod
    def describe(self, features: Indices, names: Any) -> list[Any]:
        """The structure in the user's terms. `features` gives the column of every coefficient."""


def selected_names(coords: Indices, features: Indices, names: Any) -> list[Any]:
    return [names[j] for j in np.unique(features[coords]).tolist() if j < len(names)]
