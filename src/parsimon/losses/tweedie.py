"""Half the Tweedie deviance with a log link, for amounts that may be zero: a Poisson number of gamma claims.

With `a = 2 - power` and `b = power - 1` it is `exp(a * eta) / a + y * exp(-b * eta) / b`, less its value at `log(y)`.
"""

import math

import numpy as np

from parsimon.data.block import Curvature
from parsimon.losses.base import LogLinkLoss, Loss, Scatter, bounded, exponential, relative_entropy
from parsimon.losses.gamma import Gamma
from parsimon.losses.poisson import Poisson
from parsimon.numerics.elementary import exp, expm1
from parsimon.numerics.tolerances import TINY
from parsimon.runtime.cached import cached_property
from parsimon.runtime.errors import check_number
from parsimon.runtime.jit import kernel
from parsimon.runtime.types import Array

_DEVIANCE_PER_CLAIM = 3.0  # where most amounts are zero, the deviance is about this many dispersions for each other one


@kernel
def _evaluate(eta: Array, y: Array, log_y: Array, weights: Array, derivative: Array, a: float, b: float) -> float:
    total = 0.0
    for i in range(len(eta)):
        # About a perfect fit, so that a power near 1 or 2 loses no digits.
        excess, scale = eta[i] - log_y[i], weights[i] * exp(a * log_y[i])
        rise = expm1(bounded(a * excess)) if y[i] > 0 else exp(bounded(a * excess))
        fall = expm1(bounded(-b * excess)) if y[i] > 0 else 0.0
        total += scale * (rise / a + fall / b)
        derivative[i] = scale * (rise - fall)
    return total


class Tweedie(LogLinkLoss):
    """The loss for a y of at least zero whose variance is proportional to `mean**power`.

    Parameters
    ----------
    power : float
        From 1, which is the Poisson loss, to 2, which is the gamma loss. Outside them the loss is not convex.
    """

    name = "tweedie"
    misfit = "a negative value"

    def __init__(self, power: float) -> None:
        self.power = power

    @property
    def description(self) -> str:
        return f"half the mean Tweedie deviance of power {self.power:g}, with a log link"

    def checked(self) -> Loss:
        power = check_number("power", self.power, 1, 2)
        return {1.0: Poisson(), 2.0: Gamma()}.get(power, Tweedie(power))

    @property
    def _rates(self) -> tuple[float, float]:
        return 2 - self.power, self.power - 1

    def sample(self, eta: Array, rng: np.random.Generator, noise: Scatter) -> Array:
        if callable(noise):
            raise ValueError("For the Tweedie loss, noise is a number: the standard deviation of y at a mean of 1.")
        if not noise:
            return self.mean(eta)
        (a, b), dispersion = self._rates, noise**2
        claims = rng.poisson(np.exp(a * eta) / (a * dispersion))
        return rng.gamma(claims * a / b, dispersion * b * np.exp(b * eta))

    def _parts(self, eta: Array) -> tuple[Array, Array]:
        """The slope is the first less the second."""
        a, b = self._rates
        return exponential(a * eta), self.targets * exponential(-b * eta)

    def evaluate(self, eta: Array) -> tuple[Array, Array]:
        return self._by_kernel(_evaluate, eta, *self._rates)

    def curvature(self, eta: Array, derivative: Array) -> Curvature:
        a, b = self._rates
        rising, falling = exponential(a * eta.min(axis=0)), self.targets * exponential(-b * eta.max(axis=0))
        return Curvature(self.weights * (a * rising + b * falling))

    def divergence(self, eta: Array, derivative: Array, change: Array) -> Array:
        """Any split of the change between the two exponentials gives a bound. Near zero, their curvatures' is best."""
        (a, b), (rising, falling) = self._rates, self._parts(eta)
        first = change * (a * rising / np.maximum(a * rising + b * falling, TINY))
        # Neither part may go below zero, if the other can take the rest.
        first = np.maximum(first, np.maximum(change - self.weights * falling, -self.weights * rising))
        first = np.where(self.targets > 0, first, change)
        second = np.maximum(first - change, -self.weights * falling)
        return relative_entropy(rising, first, self.weights) / a + relative_entropy(falling, second, self.weights) / b

    def deviance(self, value: float, observations: float) -> float:
        """With the dispersion fitted, as for the gamma loss. Zeros add too little to the deviance to count in full."""
        share = min(1.0, _DEVIANCE_PER_CLAIM * float((self.targets > 0).mean(axis=0) @ self.weights))
        return share * observations * self.outputs * math.log(max(value, TINY))

    @cached_property
    def slope_unit(self) -> float:
        return float(self.targets.mean(axis=0) @ self.weights) ** self._rates[0]

    def slope_spread(self, value: float) -> float:
        return math.sqrt(2 * max(value, 0) / self.outputs * self.slope_unit)
