"""What the solvers ask of a loss."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache
from itertools import product
from typing import Any, ClassVar, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator

from parsimon.data.block import Curvature
from parsimon.data.matrix import describe_unusable, first_unusable_entry
from parsimon.data.moments import exact_mean
from parsimon.numerics.elementary import exp
from parsimon.runtime.cached import cached_property
from parsimon.runtime.errors import NoSolutionError
from parsimon.runtime.jit import helper, kernel
from parsimon.runtime.types import Array, Indices, Mask

Scatter = float | Callable[[], Array]  # the user's noise: its standard deviation, or what draws it in the shape of eta

_LEAST_SQUARES = 1e-8  # of the slopes: a perfect fit still leaves a dispersion to divide by
_LARGEST_EXPONENT = 300.0


class Kink(NamedTuple):
    """A row's loss as `tilt * r + radius * abs(r)`, for `r = eta - y`."""

    tilt: float
    radius: float


class Loss(BaseEstimator, ABC):
    """A weighted mean over rows, measured above a perfect fit, as a function of the predictors `eta`.

    A loss is a parameter object, and `on` gives a copy that holds some rows. `eta` has shape (points, outputs, rows):
    several candidate fits are evaluated in one call.
    """

    name: ClassVar[str]
    misfit: ClassVar[str] = ""  # for messages: what a number is, if `is_outside` holds for it
    ratio: ClassVar[str] = ""  # what the exponential of a coefficient is called, if it means anything
    is_quadratic: ClassVar[bool] = False
    is_smooth: ClassVar[bool] = True
    is_residual: ClassVar[bool] = False  # a function of `y - eta`, so that y can be centred
    is_robust: ClassVar[bool] = False  # its slopes lie in `slope_range`, so that it withstands outliers
    for_classes: ClassVar[bool] = False
    is_shift_invariant: ClassVar[bool] = False  # adding one number to all outputs changes nothing
    profiles_intercept: ClassVar[bool] = False  # whether it has `at_best_intercept`
    # For `diagnose`. Without the first it gives no window of alpha, and without the second that window is asymptotic.
    curvature_growth: ClassVar[float | None] = None  # a bound on the third derivative over the second
    largest_curvature: ClassVar[float | None] = None  # where it also bounds the tails of a row's slope
    largest_third_derivative: ClassVar[float] = np.inf
    has_unit_dispersion: ClassVar[bool] = False  # whether a row's slope has its curvature as its variance

    targets: Array  # (outputs, rows)
    weights: Array  # they sum to 1
    outputs: int

    @property
    @abstractmethod
    def description(self) -> str:
        """For a methods paragraph."""

    def checked(self) -> "Loss":
        """The loss to fit. Raises `ValueError` for a bad parameter."""
        return self

    def stand_in(self) -> "Loss | None":
        """If a parameter is left to be estimated, a loss without it, whose empty model gives a first guess."""
        return None

    def estimated(self, eta: Array, used: float, observations: float) -> "Loss":
        """The parameter object with that estimate, from a fit that has used this many columns."""
        return self.unbound()

    def on(self, targets: Array, weights: Array) -> "Loss":
        """`targets` is (rows, outputs), as `encode` gives it, and the weights are positive."""
        bound = self.unbound()
        bound.targets = np.array(targets.T, order="C")
        bound.weights = weights / weights.sum()
        bound.outputs = len(bound.targets)
        return bound

    def reweighted(self, weights: Array) -> "Loss":
        targets, _, *rest = self.row_values
        return self.on(targets.T, weights, *rest)

    def unbound(self) -> "Loss":
        """The parameters alone."""
        return type(self)(**{name: getattr(self, name) for name in _parameters(type(self))})

    @property
    def row_values(self) -> tuple[Array, ...]:
        """The arguments of `on`, with the rows along their last axis."""
        return self.targets, self.weights

    @property
    def kernel_rows(self) -> tuple[Array, Array, Array, Array]:
        """Asked only of the losses in `rowwise`: the targets in two forms, the weights and the offsets."""
        raise NotImplementedError

    def encode(self, y: Array) -> tuple[Array, Any]:
        """The targets as a (rows, outputs) array of numbers, and the classes if there are any."""
        targets = as_numbers(y)
        if (is_outside := self.is_outside(targets)).any():
            row, output = np.argwhere(is_outside)[0]
            raise ValueError(
                f"y has {self.misfit} ({targets[row, output]:g} in row {row}), which the {self.name} loss cannot fit."
            )
        return targets, None

    def is_outside(self, y: Array) -> Mask:
        """Which numbers this loss cannot fit."""
        return np.False_  # type: ignore[return-value]

    def usable(self, targets: Array, train: Indices, test: Indices) -> tuple[Indices | slice, Indices]:
        """The outputs that a fold can fit, and the held-out rows that it can then score."""
        return slice(None), test

    @abstractmethod
    def mean(self, eta: Array) -> Array:
        """The prediction of the targets, for predictors with the outputs last: the inverse of the link."""

    @abstractmethod
    def sample(self, eta: Array, rng: np.random.Generator, noise: Scatter) -> Array:
        """A y drawn at these predictors, which are (rows, outputs)."""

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

    @property
    def slope_range(self) -> tuple[float, float]:
        """The least and the greatest derivative of a row's loss, before its weight."""
        return -np.inf, np.inf

    @property
    def kink(self) -> Kink:
        """Asked only if the loss is not smooth."""
        low, high = self.slope_range
        return Kink((high + low) / 2, (high - low) / 2)

    def saturation(self, dual: Array) -> Array:
        """How far each entry has gone from zero towards its end of `slope_range`, where this is 1."""
        low, high = self.slope_range
        return np.maximum(dual / (low * self.weights), dual / (high * self.weights))

    def at_best_intercept(self, eta: Array) -> tuple[Array, Array, Callable[[Array], Array]]:
        """The values, the derivative once the intercept is refitted, and the divergence at fractions of that."""
        raise NotImplementedError

    def confine(self, dual: Array) -> Array:
        """A nearby multiple of each dual point that lies in the conjugate's domain, if that domain is a box."""
        if not self.is_robust:
            return dual
        return dual / self.saturation(dual).max(axis=(1, 2), keepdims=True, initial=1.0)

    @abstractmethod
    def deviance(self, value: float, observations: float) -> float:
        """Minus twice the log-likelihood, up to a constant, of a fit with this loss."""

    def slope_spread(self, value: float) -> float:
        """About the standard deviation of one row's derivative, at a fit with this loss."""
        return (max(value, 0) / self.outputs / 2) ** 0.5

    def information(self, eta: Array) -> Curvature:
        """The expected Hessian at one point, were that the truth."""
        expected = self.on(self.mean(eta[0].T), self.weights)
        return expected.curvature(eta, expected.evaluate(eta)[1])

    def working_curvature(self, eta: Array, curvature: Curvature) -> Curvature:
        """For the working responses of dependent rows: like `curvature`, but not dependent on a row's own noise."""
        if self.for_classes:
            return curvature
        diagonal = self.information(eta).diagonal
        return Curvature(diagonal * curvature.diagonal.sum() / diagonal.sum())

    @property
    def has_free_noise(self) -> bool:
        """Whether the model leaves the size and the tails of the noise open."""
        return not self.for_classes

    @property
    def outcomes(self) -> Array:
        """What a file may be sorted by: (outcomes, rows)."""
        return self.targets

    def dispersion(self, derivative: Array, curvature: Curvature, used: float, observations: float) -> float:
        """By how much a likelihood ratio runs high, judged at a fit that has used this many columns."""
        squares = (derivative[0] ** 2 / self.weights).sum() * observations / max(observations - used, 1.0)
        return float(max(squares, _LEAST_SQUARES * self.slope_unit**2) / curvature.diagonal.sum())

    @property
    def slope_unit(self) -> float:
        """The order of a row's slope, if that has units."""
        return 1.0

    def within_reach(self, eta: Array, limit: float) -> Array:
        """Predictors that ran off to infinity, brought back to where the rows still have some curvature."""
        return np.maximum(eta, eta.max() - limit)

    def smoothed(self, eta: Array) -> "Loss":
        """With any kink rounded over about the size of the residuals at `eta`, so that refits have a Hessian."""
        return self

    def capped(self, eta: Array) -> Array:
        """The value at each point, less gross outliers if the loss is meant to withstand them."""
        return self.evaluate(eta)[0]

    def untied(self) -> "Loss":
        """With tied targets spread out, if ties mislead this loss's deviance."""
        return self

    def balanced_subgradient(self, eta: Array, intercept: bool) -> Array | None:
        """At a kink, the subgradient that sums to zero if there is an intercept. A smooth loss needs none."""
        return None


class ResidualLoss(Loss):
    """A function of `y - eta`."""

    is_residual = True

    def mean(self, eta: Array) -> Array:
        return eta

    def sample(self, eta: Array, rng: np.random.Generator, noise: Scatter) -> Array:
        return eta + (noise() if callable(noise) else noise * rng.standard_normal(eta.shape))

    def information(self, eta: Array) -> Curvature:
        return Curvature(np.tile(self.weights, (self.outputs, 1)))


class LogLinkLoss(Loss):
    """For targets of at least zero, whose mean is `exp(eta)`."""

    ratio = "ratio of means"

    @cached_property
    def _log_targets(self) -> Array:
        """Zero where y is."""
        return np.log(np.where(self.targets > 0, self.targets, 1.0))

    @property
    def kernel_rows(self) -> tuple[Array, Array, Array, Array]:
        return self.targets[0], self._log_targets[0], self.weights, np.zeros(len(self.weights))

    def is_outside(self, y: Array) -> Mask:
        return y < 0

    def mean(self, eta: Array) -> Array:
        return np.exp(eta)

    def _by_kernel(self, function: Callable[..., float], eta: Array, *parameters: float) -> tuple[Array, Array]:
        """`evaluate`, by a kernel that fills in the derivative and returns the value, for one point and output."""
        values, derivative, eta = np.zeros(len(eta)), np.empty(eta.shape), np.ascontiguousarray(eta)
        for point, k in product(range(len(eta)), range(self.outputs)):
            rows = self.targets[k], self._log_targets[k], self.weights
            values[point] += function(eta[point, k], *rows, derivative[point, k], *parameters)
        return values, derivative

    def best_constant(self) -> Array:
        mean = exact_mean(self.targets.T, self.weights)
        if not mean.all():
            raise NoSolutionError(f"Every value in y is zero, so the {self.name} fit has no finite intercept.")
        return np.log(mean)


class ClassLoss(Loss):
    """Minus the log probability of each row's class."""

    ratio = "odds ratio"
    for_classes = has_unit_dispersion = True

    def deviance(self, value: float, observations: float) -> float:
        return 2 * observations * value

    def dispersion(self, derivative: Array, curvature: Curvature, used: float, observations: float) -> float:
        """Likelihood ratios run high where a parameter has few cases of the rarer classes."""
        shares = self.targets @ self.weights
        rare = min(shares[0], 1 - shares[0]) if self.outputs == 1 else (1 - shares.max()) / (self.outputs - 1)
        return float(1 + used / (rare * observations))


@helper
def bounded(exponent: float) -> float:
    """A trial step may overshoot, and its value need only be huge."""
    return exponent if exponent < _LARGEST_EXPONENT else _LARGEST_EXPONENT


@kernel
def _exponentiate(exponents: Array, out: Array) -> None:
    for i in range(len(out)):
        out[i] = exp(bounded(exponents[i]))


def exponential(eta: Array) -> Array:
    out = np.empty(eta.shape)
    _exponentiate(eta.ravel(), out.ravel())
    return out


@cache
def _parameters(kind: Any) -> list[str]:
    return list(inspect.signature(kind).parameters)  # once, since a small fit would notice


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


@helper
def entropy_bound(mass: float, step: float) -> float:
    """Chi-square, capped for a mass so small that the logarithm is the better bound."""
    # Rounding can leave the new mass a hair below zero; further down, it is outside the conjugate's domain.
    outside = np.inf if step < -mass * (1 + 1e-9) - 1e-290 else 0.0
    return outside + step * step / (mass + (step if step > 0 else 0.0) * (1 / 1500) + 1e-300)


@kernel
def _bound_entropy(mean: Array, change: Array, weights: Array, totals: Array) -> None:
    for point in range(len(mean)):
        total = 0.0
        for k in range(mean.shape[1]):
            for i in range(len(weights)):
                total += entropy_bound(weights[i] * mean[point, k, i], change[point, k, i])
        totals[point] = total
