"""The smooth part of a problem, as a function of the coefficients."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from parsimon.data.block import Block
from parsimon.data.design import Design
from parsimon.engine.screening import Outlook, Screen
from parsimon.losses.base import Loss
from parsimon.losses.rowwise import Rowwise
from parsimon.numerics.subspace import Subspace
from parsimon.quadratic.model import Model
from parsimon.quadratic.products import HessianOperator
from parsimon.runtime.types import Array, Indices

FEW_COEFFICIENTS = 100


class DualPoints(NamedTuple):
    """The loss's derivative at each of several fits, adjusted to be orthogonal to the unpenalised columns."""

    values: Array  # of the loss
    gradients: Array  # in all coefficients, or in those that `outlook` has seen
    divergence: Callable[[Array], Array]  # the loss's share of the gap, once each point is scaled by a factor
    outlook: Outlook | None = None


class Restriction(ABC):
    """The objective on a working set of coefficients, with all others at zero."""

    coords: Indices
    brings_model: bool = False  # whether `model` costs nothing at the point that was last evaluated
    derivative: Array | None = None  # in the predictors at that point, if the rows are at hand
    rowwise: Rowwise | None = None  # if kernels can evaluate it

    @abstractmethod
    def evaluate(self, coef: Array) -> tuple[float, Array]:
        """The value and the gradient."""

    @abstractmethod
    def values(self, coefs: Array) -> Array: ...

    @abstractmethod
    def model(self, coef: Array) -> Model:
        """The Hessian at `coef`."""

    @abstractmethod
    def dual_points(
        self, coefs: Array, free: Subspace, screen: Screen | None = None, duals: Array | None = None
    ) -> DualPoints:
        """`free` gives the unpenalised directions, by position in the working set. A loss with kinks needs `duals`.

        With a `screen`, coefficients that cannot enter may be left out.
        """

    def full_gradient(self, coef: Array, dual: Array | None = None) -> Array:
        """In all coefficients, and exact."""
        duals = None if dual is None else dual[None]
        return self.dual_points(coef[None], Subspace(np.arange(0)), duals=duals).gradients[0]

    def modelled_change(self, steps: Array) -> Array:
        """What each step adds to `derivative` under the latest model."""
        raise NotImplementedError

    def follow(self, term: Any, start: Array, alphas: Array, goal: Any, effort: Any) -> tuple[Array, Array] | None:
        """Solutions at the first few alphas and the columns' norms, if it has a better way than one at a time."""
        return None

    def kinks(self) -> tuple[Block, Loss] | None:
        """If the loss is not smooth, the columns and the loss itself, since no model stands for it."""
        return None

    def reach(self, step: Array) -> float:
        """The largest change that a step makes to a linear predictor, where the loss has exponential tails."""
        return 0.0


class Objective(ABC):
    size: int
    is_quadratic: bool
    point_entries: int  # the memory that checking one point of a path takes
    batch_entries: int = 2**22  # and what all those of a round may take
    keeps_columns: bool = False  # whether a spare column costs less than copying the others without it
    whole_limit: int  # up to this size, a working set costs more than it saves
    room: int  # how many spare coefficients a working set can carry before they cost as much as checking the rest
    design_in_memory: Design | None = None  # if it reads the rows of one
    has_kinks: bool = False
    suits_simplex: bool = False  # whether its kinks are few enough for simplex steps at any spacing of alphas
    is_forgiving: bool = False  # whether a long jump in alpha is quicker without waypoints
    is_light: bool = False  # whether there are so few rows that solving an alpha costs little
    is_wide: bool = False  # whether there are more columns than rows
    suits_threads: bool = True  # whether BLAS gains from them
    resolution: float  # values below this fraction of the one at zero are rounding

    def predict(self, coef: Array) -> Array:
        """The predictors of each row at one point, from all of its coefficients."""
        raise TypeError("This objective has no rows.")

    def column_norms(self, coef: Array) -> Array:
        """The size of each coefficient's column, or of its curvature at `coef`."""
        return self.restrict(np.arange(self.size)).model(coef).norms

    def design_model(self, coords: Indices) -> Model:
        """A Hessian with the null space of the design, whatever the loss makes of it."""
        return self.restrict(coords).model(np.zeros(len(coords)))

    def expected_hessian(self, coef: Array) -> HessianOperator:
        """Were `coef` the truth."""
        raise TypeError("This objective has no law to take an expectation under.")

    @abstractmethod
    def restrict(self, coords: Indices, previous: Restriction | None = None) -> Restriction:
        """`previous` may lend its work, if the coefficients that it shares with `coords` come first there."""
