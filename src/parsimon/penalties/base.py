"""A `Penalty` is what the user writes; a `Term` is that penalty on the coefficients of one problem."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator

from parsimon.designs.layout import Layout
from parsimon.penalties.face import Face
from parsimon.quadratic.model import Effort, Goal, Model, QuadraticSolver
from parsimon.runtime.types import Array, Indices


@dataclass(frozen=True)
class Coefficients:
    """How a problem's coefficients are laid out: feature `j` in output `k` at `j * outputs + k`, intercepts last."""

    layout: Layout
    outputs: int
    intercept: bool
    copies: Indices | None = None  # the column of X behind each feature, if the penalty has them repeat

    @property
    def features(self) -> int:
        return len(self.layout.sources if self.copies is None else self.copies)

    def spread(self, per_feature: Array, for_intercept: Any) -> Array:
        """One entry for each coefficient, from one for each feature."""
        return np.repeat(np.append(per_feature, for_intercept) if self.intercept else per_feature, self.outputs)


class Term(ABC):
    """`coefs` and `gradients` have one row for each point of a path; `value` also takes a single point."""

    free: Indices  # the unpenalised coefficients
    count: int  # how many parameters selection chooses among
    threshold: float  # a typical size of gradient entry, at alpha 1, at which a coefficient enters
    grain: float = 1.0  # how many coefficients typically enter together
    empties: bool = True  # whether a large enough alpha gives the empty model

    @abstractmethod
    def take(self, coords: Indices) -> Self:
        """The penalty on these coefficients, with all others at zero."""

    @abstractmethod
    def value(self, coefs: Array) -> Any: ...

    @abstractmethod
    def dual_norm(self, gradients: Array) -> Array:
        """Over the penalised coefficients."""

    @abstractmethod
    def pressure(self, gradient: Array, alpha: float) -> Array:
        """How hard each coefficient is pushed to be nonzero: above 1 it must move, and below 0 it never can.

        Coefficients that enter together have equal pressure.
        """

    def hold(self, pressure: Array) -> int:
        """Spread infinite pressure to coefficients that enter together, and count those that have it."""
        return int(np.count_nonzero(pressure == np.inf))

    def dual_point(self, gradients: Array, norms: Array, alphas: Array) -> tuple[Array, Array]:
        """The factor that makes each gradient dual feasible, and the conjugate of `alpha * penalty` there."""
        return alphas / np.maximum(norms, alphas), np.zeros(len(alphas))

    @abstractmethod
    def solver(self, model: Model, goal: Goal, effort: Effort) -> QuadraticSolver: ...

    @abstractmethod
    def face(self, coef: Array) -> Face: ...


class Penalty(BaseEstimator, ABC):
    """Parameters only, so that `clone` and `set_params` work, and so `penalty__name` in a grid search."""

    def copies(self, layout: Layout) -> Indices | None:
        """The column of X behind each feature, if the penalty needs some columns more than once."""
        return None

    @abstractmethod
    def bind(self, coefficients: Coefficients) -> Term:
        """Check the parameters against the data's shape."""


def weight_vector(name: str, weights: Any, *, allow_infinite: bool = True) -> Array:
    try:
        values = np.array(weights, dtype=float)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be numbers; got {weights!r}.") from None
    if values.ndim != 1:
        raise ValueError(f"{name} must be a flat list of numbers; got shape {values.shape}.")
    bad = ~(values >= 0) | (np.isinf(values) & (not allow_infinite))
    if bad.any():
        wanted = "zero or more" if allow_infinite else "finite, and zero or more"
        raise ValueError(f"{name}[{bad.argmax()}] is {values[bad.argmax()]:g}; weights must be {wanted}.")
    return values
