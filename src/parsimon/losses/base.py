"""What the solvers ask of a loss."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np

from parsimon.data.block import Curvature
from parsimon.data.matrix import describe_unusable, first_unusable_entry
from parsimon.runtime.jit import kernel
from parsimon.runtime.types import Array, Indices


class Loss(ABC):
    """A weighted mean over rows, measured above a perfect fit, as a function of the predictors `eta`.

    `eta` has shape (points, outputs, rows): several candidate fits are evaluated in one call.
    """

    name: ClassVar[str]
    is_quadratic: ClassVar[bool] = False
    is_smooth: ClassVar[bool] = True
    is_residual: ClassVar[bool] = False  # a function of `y - eta`, so that y can be centred
    for_classes: ClassVar[bool] = False
    is_shift_invariant: ClassVar[bool] = False  # adding one number to all outputs changes nothing

    def __init__(self, targets: Array, weights: Array) -> None:
        """`targets` is (rows, outputs), as `encode` gives it, and the weights are positive."""
        self.targets = np.array(targets.T, order="C")
        self.weights = weights / weights.sum()
        self.outputs = len(self.targets)

    @classmethod
    def encode(cls, y: Array) -> tuple[Array, Any]:
        """The targets as a (rows, outputs) array of numbers, and the classes if there are any."""
        return as_numbers(y), None

    @classmethod
    def usable(cls, targets: Array, train: Indices, test: Indices) -> tuple[Indices | slice, Indices]:
        """The outputs that a fold can fit, and the held-out rows that it can then score."""
        return slice(None), test

    @abstractmethod
    def best_constant(self) -> Array:
        """The intercepts of the empty model. Raises `NoSolutionError` if they are infinite."""

    def is_fitted_by_constant(self, intercept: bool) -> bool:
        """Whether an intercept alone leaves nothing to explain."""
        return intercept and bool((self.targets == self.targets[:, :1]).all())

    @abstractmethod
    def evaluate(self, eta: Array) -> tuple[Array, Array]:
        """The value at each point, and the derivative in `eta`."""

    @abstractmethod
    def curvature(self, eta: Array, derivative: Array) -> Curvature:
        """The Hessian in `eta`. For several points, one that is no larger than any of theirs."""

    @abstractmethod
    def divergence(self, eta: Array, derivative: Array, change: Array) -> Array:
        """A bound on the loss's share of the gap at the dual point `derivative + change`; infinite if not feasible."""

    def confine(self, dual: Array) -> Array:
        """A nearby multiple of each dual point that lies in the conjugate's domain, if that domain is a box."""
        return dual

    def slope_spread(self, value: float) -> float:
        """About the standard deviation of one row's derivative, at a fit with this loss."""
        return (max(value, 0) / self.outputs / 2) ** 0.5

    def deviance(self, value: float, observations: float) -> float:
        """Minus twice the log-likelihood, up to a constant."""
        return 2 * observations * value


def as_numbers(y: Array) -> Array:
    try:
        numbers = y.astype(float).reshape(len(y), -1)
    except (TypeError, ValueError) as error:
        raise ValueError(f"y must hold numbers for this loss ({error}). For classes, use a classifier.") from None
    if (bad := first_unusable_entry(numbers)) is not None:
        raise ValueError(f"y contains {describe_unusable(numbers[*bad])} in row {bad[0]}.")
    return numbers


def class_codes(y: Array) -> tuple[Indices, Array]:
    if y.ndim != 1:
        raise ValueError(f"y must be one column of class labels; got shape {y.shape}.")
    try:
        classes, codes = np.unique(y, return_inverse=True)
    except TypeError:
        raise ValueError("y mixes labels of different types, such as numbers and text.") from None
    if len(classes) < 2:
        raise ValueError(f"y has only one class ({classes.tolist()[0]!r}); a classifier needs at least two.")
    return codes, classes


def relative_entropy(mean: Array, change: Array, weights: Array) -> Array:
    """For each point, a bound on the weighted sum of `m log(m / mean) - m + mean` at `m = mean + change / weights`."""
    totals = np.empty(len(mean))
    _bound_entropy(mean, change, weights, totals)
    return totals


@kernel
def _bound_entropy(mean: Array, change: Array, weights: Array, totals: Array) -> None:
    for point in range(len(mean)):
        total, outside = 0.0, 0
        for k in range(mean.shape[1]):
            for i in range(len(weights)):
                step, mass = change[point, k, i], weights[i] * mean[point, k, i]
                # Rounding can leave `m` a hair below zero; further down, it is outside the conjugate's domain.
                outside += step < -mass * (1 + 1e-9) - 1e-290
                # The chi-square bound, capped for a mean so small that the logarithm is the better one.
                total += step * step / (mass + (step if step > 0 else 0.0) / 1500 + 1e-300)
        totals[point] = np.inf if outside else total
