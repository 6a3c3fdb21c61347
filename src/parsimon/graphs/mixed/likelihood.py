"""What the solver asks of a loss in the model's matrix."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from parsimon.graphs.mixed.coding import Coding
from parsimon.runtime.types import Array, Indices, Mask

DAMPING = 1e-10  # where a level is all but certain, curvature vanishes, and a solver needs some


class HessianBlock(NamedTuple):
    """The Hessian is a sum of dense blocks. Each coefficient is in at most one block on each of two sides."""

    members: Indices  # positions among the coefficients
    sides: Indices
    entries: Array


class MixedLikelihood(ABC):
    """The mean of a negative log (pseudo)likelihood over some rows.

    A gradient is a matrix whose entries (a, b) and (b, a) add up to the derivative in the one coefficient they share.
    """

    counting: int  # how many times the loss counts each edge

    def __init__(self, coding: Coding, features: Array, weights: Array) -> None:
        self.coding, self.features, self.weights = coding, np.ascontiguousarray(features), weights / weights.sum()
        self.weighted = self.features * self.weights
        self.moments = self.weighted @ features.T

    @abstractmethod
    def evaluate(self, matrix: Array, is_wanted: Mask | None = None) -> tuple[float, Array]:
        """The loss, which is infinite outside its domain, and the gradient, at least where it `is_wanted`."""

    @abstractmethod
    def hessian(self, matrix: Array, first: Indices, second: Indices, is_exact: bool) -> Iterator[HessianBlock]:
        """In the coefficients at `matrix[first, second]`. Unless `is_exact` it is damped, and may be thinned."""

    @abstractmethod
    def dual(self, matrix: Array) -> tuple[float, Array, Callable[[float], float]]:
        """The loss, and a dual point near its derivative that fits every node's own terms exactly.

        That point is given by its gradient, and by the dual objective once it is scaled by a factor of at most 1.
        The coding must have been made from these rows.
        """
