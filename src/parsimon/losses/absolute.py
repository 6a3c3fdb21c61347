"""The mean absolute residual, summed over the outputs."""

import math

import numpy as np

from parsimon.designs.block import Curvature
from parsimon.losses.base import Loss
from parsimon.runtime.types import Array


class Absolute(Loss):
    name = "absolute"
    is_smooth = False
    is_residual = True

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

    def balanced_subgradient(self, eta: Array, intercept: bool) -> Array:
        """The subgradient in which zero residuals share whatever makes it sum to zero, if there is an intercept."""
        derivative, ties = self.evaluate(eta)[1], (eta == self.targets) * self.weights
        shares = derivative.sum(axis=-1, keepdims=True) / np.maximum(ties.sum(axis=-1, keepdims=True), 1e-300)
        return derivative - intercept * ties * shares

    def curvature(self, eta: Array, derivative: Array) -> Curvature:
        """There is no Hessian: this is only the metric in which dual points are adjusted."""
        return Curvature(np.tile(self.weights, (self.outputs, 1)))

    def confine(self, dual: Array) -> Array:
        return dual / np.abs(dual / self.weights).max(axis=(1, 2), keepdims=True, initial=1.0)

    def divergence(self, eta: Array, derivative: Array, change: Array) -> Array:
        return np.einsum("kqn,kqn->k", change, self.targets - eta)

    def deviance(self, value: float, observations: float) -> float:
        return 2 * observations * self.outputs * math.log(max(value, 1e-300))
