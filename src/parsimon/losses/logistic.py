"""The logistic loss, `log(1 + exp(eta)) - y * eta` for y in {0, 1}."""

import numpy as np
from scipy.special import expit

from parsimon.data.block import Curvature
from parsimon.losses.base import ClassLoss, Scatter, class_codes, entropy_bound
from parsimon.numerics.elementary import exp, log_ratio
from parsimon.runtime.cached import cached_property
from parsimon.runtime.errors import NoSolutionError
from parsimon.runtime.jit import kernel
from parsimon.runtime.types import Array


@kernel
def evaluate(eta: Array, signs: Array, weights: Array, derivative: Array) -> float:
    total = 0.0
    for i in range(len(eta)):
        wrongness = signs[i] * eta[i]
        tail = exp(-abs(wrongness))
        shared = 1 / ((1 + tail) * (2 + tail))  # one division for the two that follow
        total += weights[i] * ((wrongness if wrongness > 0 else 0.0) + log_ratio(tail * (1 + tail) * shared))
        derivative[i] = weights[i] * signs[i] * (1.0 if wrongness > 0 else tail) * (2 + tail) * shared
    return total


@kernel
def _evaluate_each(eta: Array, signs: Array, weights: Array, values: Array, derivative: Array) -> None:
    for point in range(len(eta)):
        values[point] = evaluate(eta[point, 0], signs, weights, derivative[point, 0])


@kernel
def _bound_each(eta: Array, derivative: Array, change: Array, signs: Array, weights: Array, totals: Array) -> None:
    for point in range(len(eta)):
        total = 0.0
        for i in range(len(weights)):
            wrong, step = abs(derivative[point, 0, i]), signs[i] * change[point, 0, i]  # the other class's mass
            right = weights[i] - wrong if wrong < 0.999 * weights[i] else exp(-abs(eta[point, 0, i])) * wrong
            total += entropy_bound(wrong, step) + entropy_bound(right, -step)
        totals[point] = total


class Logistic(ClassLoss):
    name = "logistic"
    description = "the mean logistic negative log-likelihood"
    curvature_growth = 1.0
    largest_curvature = 0.25
    largest_third_derivative = 1 / (6 * 3**0.5)

    @cached_property
    def _signs(self) -> Array:
        return 1 - 2 * self.targets[0]

    @property
    def kernel_rows(self) -> tuple[Array, Array, Array, Array]:
        return self._signs, self._signs, self.weights, np.zeros(len(self.weights))

    def mean(self, eta: Array) -> Array:
        return expit(eta)

    def sample(self, eta: Array, rng: np.random.Generator, noise: Scatter) -> Array:
        return rng.random(len(eta)) < self.mean(eta[:, 0])

    def within_reach(self, eta: Array, limit: float) -> Array:
        return np.clip(eta, -limit, limit)

    def information(self, eta: Array) -> Curvature:
        return self.curvature(eta, eta)

    def encode(self, y: Array) -> tuple[Array, Array]:
        codes, classes = class_codes(y)
        if len(classes) > 2:
            raise ValueError(f"The logistic loss needs two classes, but y has {len(classes)}. Use 'multinomial'.")
        return codes[:, None].astype(float), classes

    def best_constant(self) -> Array:
        positive, negative = self.targets @ self.weights, (1 - self.targets) @ self.weights
        if not (positive[0] and negative[0]):
            raise NoSolutionError("The rows with positive weight hold only one class.")
        return np.log(positive / negative)

    def evaluate(self, eta: Array) -> tuple[Array, Array]:
        values, derivative = np.empty(len(eta)), np.empty(eta.shape)
        _evaluate_each(np.ascontiguousarray(eta), self._signs, self.weights, values, derivative)
        return values, derivative

    def curvature(self, eta: Array, derivative: Array) -> Curvature:
        tail = np.exp(np.minimum(eta.min(axis=0), -eta.max(axis=0)))
        return Curvature(self.weights * tail / (1 + tail) ** 2)

    def divergence(self, eta: Array, derivative: Array, change: Array) -> Array:
        totals = np.empty(len(eta))
        _bound_each(eta, derivative, change, self._signs, self.weights, totals)
        return totals
