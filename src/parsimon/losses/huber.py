"""Huber's loss: least squares for small residuals, and linear for large ones. It is summed over the outputs."""

import math

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtri

from parsimon.data.block import Curvature
from parsimon.losses.base import Loss, ResidualLoss
from parsimon.losses.robust import tie_steps, typical_size, weighted_quantile, without_gross
from parsimon.losses.squared import Squared
from parsimon.numerics.tolerances import TINY
from parsimon.runtime.cached import cached_property
from parsimon.runtime.errors import check_number
from parsimon.runtime.types import EPS, Array

_EFFICIENT = 1.345  # standard deviations: under Gaussian noise the fit is then 95% as efficient as least squares
_LEAST_DELTA = 1e-4  # of a typical target, for data with no noise
_TIED_SHARE = 0.25  # of the weight: so many rows at one value say nothing of the spread of the rest
_TAIL = 1e-4  # of a far row's slope over its residual: the curvature that it is lent, so that Newton's steps are finite


class Huber(ResidualLoss):
    """`r**2 / 2` for a residual up to `delta` in size, and `delta * (abs(r) - delta / 2)` beyond.

    Parameters
    ----------
    delta : float, optional
        In the units of y. By default it is 1.345 times a robust estimate of the noise's standard deviation.
    """

    name = "huber"
    is_robust = True

    def __init__(self, delta: float | None = None) -> None:
        self.delta = delta

    @property
    def description(self) -> str:
        return "the mean Huber loss" + ("" if self.delta is None else f" (delta = {self.delta:.4g})")

    def checked(self) -> Loss:
        return self if self.delta is None else Huber(check_number("delta", self.delta, strict=True))

    def stand_in(self) -> Loss | None:
        return Squared() if self.delta is None else None

    def estimated(self, eta: Array, used: float, observations: float) -> Loss:
        """From the median absolute deviation of the residuals, which the fit has shrunk."""
        weights = np.tile(self.weights, self.outputs) / self.outputs
        targets, residuals = self.targets.ravel(), (self.targets - eta[0]).ravel()
        centred = targets - weighted_quantile(targets, weights, 0.5)
        deviations = np.abs(residuals - weighted_quantile(residuals, weights, 0.5))
        if centred.any() and weights @ (centred == 0) > _TIED_SHARE:
            deviations, weights = deviations[centred != 0], weights[centred != 0]
        noise = weighted_quantile(deviations, weights / weights.sum(), 0.5) / ndtri(0.75)
        noise *= math.sqrt(observations / max(observations - used, 1.0))
        return Huber(float(max(_EFFICIENT * noise, _LEAST_DELTA * typical_size(centred))))

    @property
    def _delta(self) -> float:
        assert self.delta is not None
        return self.delta

    @property
    def slope_range(self) -> tuple[float, float]:
        return -self._delta, self._delta

    def _location(self, y: Array) -> float:
        median = weighted_quantile(y, self.weights, 0.5)
        centred = y - median
        reach = min(2 * self._delta, float(np.abs(centred).max()))  # the root is within delta of the median

        def slope(shift: float) -> float:
            return float(np.clip(shift - centred, *self.slope_range) @ self.weights)

        if not slope(-reach) < 0 < slope(reach):
            return median
        return median + brentq(slope, -reach, reach, xtol=EPS * min(reach, typical_size(centred)), disp=False)

    def best_constant(self) -> Array:
        return np.array([self._location(y) for y in self.targets])

    def _at(self, residuals: Array) -> tuple[Array, Array]:
        slopes = np.clip(residuals, *self.slope_range)
        derivative = slopes * self.weights
        return np.einsum("kqn,kqn->k", derivative, residuals - slopes / 2), derivative

    def evaluate(self, eta: Array) -> tuple[Array, Array]:
        return self._at(eta - self.targets)

    @cached_property
    def _tie_steps(self) -> Array:
        return tie_steps(self.targets)

    def capped(self, eta: Array) -> Array:
        return self._at(without_gross(eta - self.targets, self.weights, self._tie_steps))[0]

    def curvature(self, eta: Array, derivative: Array) -> Curvature:
        sizes = np.maximum(np.abs(eta - self.targets).max(axis=0), self._delta)
        return Curvature(self.weights * np.where(sizes > self._delta, _TAIL * self._delta / sizes, 1.0))

    def divergence(self, eta: Array, derivative: Array, change: Array) -> Array:
        beyond = eta - self.targets
        beyond -= np.clip(beyond, *self.slope_range)
        return np.einsum("kqn,kqn->k", change, change / (2 * self.weights) - beyond)

    def deviance(self, value: float, observations: float) -> float:
        """As for least squares. Under Gaussian noise, that underrates a gain by at most a quarter for any delta."""
        return observations * self.outputs * math.log(max(value, TINY))

    def slope_spread(self, value: float) -> float:
        return min(self._delta, math.sqrt(2 * max(value, 0) / self.outputs))

    @cached_property
    def slope_unit(self) -> float:
        return min(self._delta, typical_size(self.targets.ravel()))
