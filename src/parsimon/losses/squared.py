"""Least squares: half the mean squared residual, summed over the outputs."""

import math

import numpy as np

from parsimon.data.block import Curvature
from parsimon.data.moments import exact_mean
from parsimon.losses.base import ResidualLoss
from parsimon.numerics.tolerances import TINY
from parsimon.runtime.types import Array


class Squared(ResidualLoss):
    name = "squared"
    description = "half the mean squared error"
    is_quadratic = True
    curvature_growth = 0.0

    def best_constant(self) -> Array:
        return exact_mean(self.targets.T, self.weights)

    def evaluate(self, eta: Array) -> tuple[Array, Array]:
        residuals = eta - self.targets
        derivative = residuals * self.weights
        return np.vecdot(residuals, derivative).sum(axis=1) / 2, derivative

    def curvature(self, eta: Array, derivative: Array) -> Curvature:
        return self.information(eta)

    def divergence(self, eta: Array, derivative: Array, change: Array) -> Array:
        return np.vecdot(change, change / self.weights).sum(axis=1) / 2

    def slope_spread(self, value: float) -> float:
        return math.sqrt(2 * value / self.outputs)

    def deviance(self, value: float, observations: float) -> float:
        return self.deviance_of(value, observations * self.outputs)

    @staticmethod
    def deviance_of(value: float, observations: float, floor: float = 0.0) -> float:
        """At the likeliest variance, among those whose loss is `floor` or more."""
        if value < floor:
            return observations * (math.log(floor) + value / floor - 1)
        return observations * math.log(max(value, TINY))
