"""The Poisson loss, `exp(eta) - y * eta`, less its value at `eta = log(y)`."""

import numpy as np

from parsimon.data.block import Curvature
from parsimon.losses.base import LogLinkLoss, Scatter, bounded, exponential, relative_entropy
from parsimon.numerics.elementary import exp
from parsimon.runtime.jit import kernel
from parsimon.runtime.types import Array


@kernel
def evaluate(eta: Array, y: Array, log_y: Array, weights: Array, derivative: Array) -> float:
    total = 0.0
    for i in range(len(eta)):
        slope = exp(bounded(eta[i])) - y[i]
        total += weights[i] * (slope + y[i] * (log_y[i] - eta[i]))
        derivative[i] = weights[i] * slope
    return total


class Poisson(LogLinkLoss):
    name = "poisson"
    ratio = "rate ratio"
    description = "the mean Poisson negative log-likelihood with a log link"
    misfit = "a negative count"
    curvature_growth = 1.0
    has_unit_dispersion = True

    def sample(self, eta: Array, rng: np.random.Generator, noise: Scatter) -> Array:
        return rng.poisson(self.mean(eta))

    def deviance(self, value: float, observations: float) -> float:
        return 2 * observations * value

    def dispersion(self, derivative: Array, curvature: Curvature, used: float, observations: float) -> float:
        """Counts may vary more than Poisson's law allows."""
        pearson = (derivative[0] ** 2 / self.weights / (curvature.diagonal + 1e-300)).mean(axis=0) @ self.weights
        return max(1.0, float(pearson) * observations / max(observations - used, 1.0))

    def evaluate(self, eta: Array) -> tuple[Array, Array]:
        return self._by_kernel(evaluate, eta)

    def curvature(self, eta: Array, derivative: Array) -> Curvature:
        return Curvature(self.weights * exponential(eta.min(axis=0)))

    def slope_spread(self, value: float) -> float:
        return float(2 * max(value, 0) * (self.targets @ self.weights).sum()) ** 0.5 / self.outputs

    def divergence(self, eta: Array, derivative: Array, change: Array) -> Array:
        return relative_entropy(exponential(eta), change, self.weights)
