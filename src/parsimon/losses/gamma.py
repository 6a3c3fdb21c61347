"""The gamma loss with a log link, `r - 1 - log(r)` for the ratio `r = y / exp(eta)`."""

import math

import numpy as np

from parsimon.data.block import Curvature
from parsimon.losses.base import LogLinkLoss, Scatter, bounded, exponential, relative_entropy
from parsimon.numerics.elementary import expm1
from parsimon.runtime.jit import kernel
from parsimon.runtime.types import Array, Mask


@kernel
def evaluate(eta: Array, y: Array, log_y: Array, weights: Array, derivative: Array) -> float:
    total = 0.0
    for i in range(len(eta)):
        log_ratio = bounded(log_y[i] - eta[i])
        excess = expm1(log_ratio)
        total += weights[i] * (excess - log_ratio)
        derivative[i] = -weights[i] * excess
    return total


class Gamma(LogLinkLoss):
    name = "gamma"
    description = "half the mean gamma deviance, with a log link"
    misfit = "a value that is not positive"

    def is_outside(self, y: Array) -> Mask:
        return y <= 0

    def sample(self, eta: Array, rng: np.random.Generator, noise: Scatter) -> Array:
        if callable(noise):
            raise ValueError("For the gamma loss, noise is a number: the standard deviation of y over its mean.")
        ratios = rng.gamma(noise**-2, noise**2, eta.shape) if noise else 1.0
        return np.maximum(self.mean(eta) * ratios, np.finfo(float).tiny)  # under much noise a draw underflows

    def evaluate(self, eta: Array) -> tuple[Array, Array]:
        return self._by_kernel(evaluate, eta)

    def curvature(self, eta: Array, derivative: Array) -> Curvature:
        return Curvature(self.weights * exponential(self._log_targets - eta.max(axis=0)))

    def divergence(self, eta: Array, derivative: Array, change: Array) -> Array:
        return relative_entropy(exponential(self._log_targets - eta), -change, self.weights)

    def deviance(self, value: float, observations: float) -> float:
        """With the dispersion fitted, in the saddle-point form of the density."""
        return observations * self.outputs * math.log(max(value, 1e-300))

    def slope_spread(self, value: float) -> float:
        return math.sqrt(2 * max(value, 0) / self.outputs)
