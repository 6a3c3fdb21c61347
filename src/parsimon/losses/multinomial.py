"""The multinomial loss, `logsumexp(eta) - eta[y]`, with one output for each class."""

import math

import numpy as np
from scipy.special import softmax

from parsimon.designs.block import Curvature
from parsimon.losses.base import Loss, class_codes, relative_entropy
from parsimon.runtime.errors import NoSolutionError
from parsimon.runtime.jit import kernel
from parsimon.runtime.types import Array, Indices


@kernel
def _evaluate(eta: Array, codes: Indices, weights: Array, values: Array, derivative: Array) -> None:
    classes = eta.shape[1]
    for point in range(len(eta)):
        total = 0.0
        for i in range(len(weights)):
            truth, top = codes[i], eta[point, 0, i]
            for k in range(classes):
                top = max(top, eta[point, k, i])
            others = 0.0  # kept apart from the true class, so that a near-certain row keeps its digits
            for k in range(classes):
                derivative[point, k, i] = math.exp(eta[point, k, i] - top)
                if k != truth:
                    others += derivative[point, k, i]
            own = derivative[point, truth, i]
            total += weights[i] * (top - eta[point, truth, i] + math.log1p(others if own == 1 else others + own - 1))
            derivative[point, truth, i] = -others
            share = weights[i] / (own + others)
            for k in range(classes):
                derivative[point, k, i] *= share
        values[point] = total


class Multinomial(Loss):
    name = "multinomial"
    for_classes = True
    is_shift_invariant = True

    def __init__(self, targets: Array, weights: Array) -> None:
        super().__init__(targets, weights)
        self._codes = targets.argmax(axis=1)

    @classmethod
    def encode(cls, y: Array) -> tuple[Array, Array]:
        codes, classes = class_codes(y)
        if len(classes) > max(100, len(y) // 2):
            raise ValueError(f"y has {len(classes)} classes in {len(y)} rows. Is it a measurement or an identifier?")
        return (codes[:, None] == np.arange(len(classes))).astype(float), classes

    @classmethod
    def usable(cls, targets: Array, train: Indices, test: Indices) -> tuple[Indices, Indices]:
        seen = np.flatnonzero(targets[train].any(axis=0))
        return seen, test[targets[test][:, seen].any(axis=1)]

    def best_constant(self) -> Array:
        shares = self.targets @ self.weights
        if self.outputs < 2 or not shares.all():
            raise NoSolutionError("The rows with positive weight do not hold every class.")
        return np.log(shares) - np.log(shares).mean()

    def evaluate(self, eta: Array) -> tuple[Array, Array]:
        values, derivative = np.empty(len(eta)), np.empty(eta.shape)
        _evaluate(eta, self._codes, self.weights, values, derivative)
        return values, derivative

    def curvature(self, eta: Array) -> Curvature:
        diagonal = softmax(eta, axis=1).min(axis=0) * self.weights
        return Curvature(diagonal, diagonal / np.sqrt(diagonal.sum(axis=0) + 1e-300))

    def divergence(self, eta: Array, change: Array) -> Array:
        return relative_entropy(softmax(eta, axis=1), change / self.weights).sum(axis=1) @ self.weights
