"""The mean absolute residual, summed over the outputs."""

import math
from functools import cached_property

import numpy as np

from parsimon.data.block import Curvature
from parsimon.losses.base import Loss, ResidualLoss
from parsimon.runtime.types import Array

_LEAST_ROOM = 1e-9  # of a row's weight, so that the metric stays definite
_GROSS = 10  # times the upper quartile of the residuals: Laplace noise passes it once in a million
_TIED = 0.1  # ties matter once this share of the rows has one value, or the values are as few as this share
_GOLDEN = (5**0.5 - 1) / 2  # any run of its multiples covers the unit interval evenly


def _tie_step(y: Array) -> float:
    """The distance between the closest values, if ties are common, and else zero."""
    values, counts = np.unique(y, return_counts=True)
    gaps = np.diff(values)
    gaps = gaps[gaps > 1e-12 * np.abs(values[1:])]
    is_tied = counts.max() > max(_TIED * len(y), 2) or len(values) < _TIED * len(y)
    return float(gaps.min()) if is_tied and len(gaps) else 0.0


class Absolute(ResidualLoss):
    name = "absolute"
    description = "the mean absolute error"
    is_smooth = False

    def best_constant(self) -> Array:
        """Weighted medians; where they fill an interval, its middle."""
        medians = []
        for values in self.targets:
            order = np.argsort(values)
            ends = np.searchsorted(self.weights[order].cumsum(), [0.5 - 1e-13, 0.5 + 1e-13])
            medians.append(values[order[np.minimum(ends, len(values) - 1)]].mean())
        return np.array(medians)

    def evaluate(self, eta: Array) -> tuple[Array, Array]:
        residuals = eta - self.targets
        derivative = np.sign(residuals) * self.weights
        return np.einsum("kqn,kqn->k", residuals, derivative), derivative

    @cached_property
    def _tie_steps(self) -> Array:
        return np.array([[_tie_step(y)] for y in self.targets])

    def untied(self) -> Loss:
        """With tied values spread over the interval that they were rounded from."""
        spread = self._tie_steps * (np.arange(1, len(self.weights) + 1) * _GOLDEN % 1 - 0.5)
        return self.on((self.targets + spread).T, self.weights)

    def capped(self, eta: Array) -> Array:
        """The value at each point, with a gross outlier counted only up to where it becomes one."""
        sizes = np.abs(eta - self.targets)
        quartile = np.quantile(sizes, 0.75, axis=-1, keepdims=True, method="inverted_cdf", weights=self.weights)
        return np.minimum(sizes, _GROSS * np.maximum(quartile, self._tie_steps)).sum(axis=1) @ self.weights

    def balanced_subgradient(self, eta: Array, intercept: bool) -> Array:
        """The subgradient in which zero residuals share whatever makes it sum to zero, if there is an intercept."""
        derivative, ties = self.evaluate(eta)[1], (eta == self.targets) * self.weights
        shares = derivative.sum(axis=-1, keepdims=True) / np.maximum(ties.sum(axis=-1, keepdims=True), 1e-300)
        return derivative - intercept * ties * shares

    def curvature(self, eta: Array, derivative: Array) -> Curvature:
        """There is no Hessian: this is only the metric in which dual points are adjusted, the room that they have."""
        used = np.abs(derivative[0]) if len(derivative) == 1 else np.zeros(self.targets.shape)
        return Curvature(np.maximum(self.weights - used, _LEAST_ROOM * self.weights))

    def confine(self, dual: Array) -> Array:
        return dual / np.abs(dual / self.weights).max(axis=(1, 2), keepdims=True, initial=1.0)

    def divergence(self, eta: Array, derivative: Array, change: Array) -> Array:
        return np.einsum("kqn,kqn->k", change, self.targets - eta)

    def slope_spread(self, value: float) -> float:
        return 1.0

    def deviance(self, value: float, observations: float) -> float:
        return 2 * observations * self.outputs * math.log(max(value, 1e-300))

    def smoothed(self, eta: Array) -> Loss:
        spread = np.median(np.abs(self.targets)) or np.abs(self.targets).mean() or 1.0
        sizes = np.abs(eta[0] - self.targets)
        is_met = sizes <= 1e-4 * spread  # the more rows a fit passes through, the less the others say of the noise
        typical = 0.0 if is_met.all() else 1.5 * np.median(sizes[~is_met])
        width = max(typical, is_met.mean() * spread, 1e-3 * spread)
        return _Rounded(width).on(self.targets.T, self.weights)


class _Rounded(Absolute):
    """`hypot(r, width)`: absolute loss with its kink rounded off."""

    is_smooth = True

    def __init__(self, width: float) -> None:
        self.width = width

    def evaluate(self, eta: Array) -> tuple[Array, Array]:
        sizes = np.hypot(eta - self.targets, self.width)
        return (sizes - self.width).sum(axis=1) @ self.weights, self.weights * (eta - self.targets) / sizes

    def curvature(self, eta: Array, derivative: Array) -> Curvature:
        return Curvature(self.weights * self.width**2 / np.hypot(eta[0] - self.targets, self.width) ** 3)

    def confine(self, dual: Array) -> Array:
        return dual

    def smoothed(self, eta: Array) -> Loss:
        return self
