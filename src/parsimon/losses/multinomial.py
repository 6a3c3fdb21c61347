"""The multinomial loss, `logsumexp(eta) - eta[y]`, with one output for each class."""

import numpy as np
from scipy.special import softmax

from parsimon.data.block import Curvature
from parsimon.losses.base import ClassLoss, Scatter, class_codes, relative_entropy
from parsimon.numerics.elementary import exp, log1p
from parsimon.runtime.errors import NoSolutionError
from parsimon.runtime.jit import kernel
from parsimon.runtime.types import Array, Indices


@kernel
def _evaluate(eta: Array, targets: Array, weights: Array, values: Array, derivative: Array, scratch: Array) -> None:
    top, own, others = (
        scratch[0],
        scratch[1],
        scratch[2],
    )  # the true class apart, so that near certainty keeps its digits
    classes, n = targets.shape
    for point in range(len(eta)):
        for i in range(n):
            top[i], own[i], others[i] = eta[point, 0, i], 0.0, 0.0
        for k in range(1, classes):
            for i in range(n):
                top[i] = eta[point, k, i] if eta[point, k, i] > top[i] else top[i]
        total = 0.0
        for k in range(classes):
            row, truth, out = eta[point, k], targets[k], derivative[point, k]
            for i in range(n):
                out[i] = exp(row[i] - top[i])
            for i in range(n):
                total += weights[i] * truth[i] * (top[i] - row[i])
                own[i] += out[i] if truth[i] > 0 else 0.0
                others[i] += 0.0 if truth[i] > 0 else out[i]
        for i in range(n):
            total += weights[i] * log1p(others[i] if own[i] == 1 else abs(others[i] + own[i] - 1))
            top[i] = weights[i] / (own[i] + others[i])
        for k in range(classes):
            truth, out = targets[k], derivative[point, k]
            for i in range(n):
                out[i] = top[i] * (-others[i] if truth[i] > 0 else out[i])
        values[point] = total


class Multinomial(ClassLoss):
    name = "multinomial"
    description = "the mean multinomial negative log-likelihood"
    is_shift_invariant = True

    def mean(self, eta: Array) -> Array:
        return softmax(eta, axis=-1)

    def sample(self, eta: Array, rng: np.random.Generator, noise: Scatter) -> Array:
        return (eta + rng.gumbel(size=eta.shape)).argmax(axis=1)

    def within_reach(self, eta: Array, limit: float) -> Array:
        return np.maximum(eta, eta.max(axis=1, keepdims=True) - limit)

    def information(self, eta: Array) -> Curvature:
        return self.curvature(eta, self.evaluate(eta)[1])

    def encode(self, y: Array) -> tuple[Array, Array]:
        codes, classes = class_codes(y)
        if len(classes) > max(100, len(y) // 2):
            raise ValueError(f"y has {len(classes)} classes in {len(y)} rows. Is it a measurement or an identifier?")
        return (codes[:, None] == np.arange(len(classes))).astype(float), classes

    def usable(self, targets: Array, train: Indices, test: Indices) -> tuple[Indices, Indices]:
        seen = np.flatnonzero(targets[train].any(axis=0))
        return seen, test[targets[test][:, seen].any(axis=1)]

    def best_constant(self) -> Array:
        shares = self.targets @ self.weights
        if self.outputs < 2 or not shares.all():
            raise NoSolutionError("The rows with positive weight do not hold every class.")
        return np.log(shares) - np.log(shares).mean()

    def evaluate(self, eta: Array) -> tuple[Array, Array]:
        values, derivative = np.empty(len(eta)), np.empty(eta.shape)
        _evaluate(eta, self.targets, self.weights, values, derivative, np.empty((3, len(self.weights))))
        return values, derivative

    def curvature(self, eta: Array, derivative: Array) -> Curvature:
        diagonal = np.maximum(derivative.min(axis=0) + self.targets * self.weights, 0)
        return Curvature(diagonal, diagonal / np.sqrt(diagonal.sum(axis=0) + 1e-300))

    def divergence(self, eta: Array, derivative: Array, change: Array) -> Array:
        return relative_entropy(np.maximum(derivative / self.weights + self.targets, 0), change, self.weights)
