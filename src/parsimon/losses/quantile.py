"""The pinball loss of a quantile, and the absolute loss, which is twice the median's. Both are summed over outputs."""

import math

import numpy as np
from scipy.special import ndtri

from parsimon.data.block import Curvature
from parsimon.losses.base import Loss, ResidualLoss, Scatter
from parsimon.losses.robust import tie_steps, weighted_quantile, without_gross
from parsimon.numerics.tolerances import TINY
from parsimon.runtime.cached import cached_property
from parsimon.runtime.errors import check_number
from parsimon.runtime.types import Array

_LEAST_ROOM = 1e-9  # of a row's weight, so that the metric stays definite
_GOLDEN = (5**0.5 - 1) / 2  # any run of its multiples covers the unit interval evenly


def _bandwidth(q: float, rows: float) -> float:
    """Hall and Sheather's, for a test at 5%: the share of the rows on each side of q that tells the density there."""
    z = ndtri(q)
    return (1.5 * ndtri(0.975) ** 2 * math.exp(-(z**2)) / (2 * math.pi * (2 * z**2 + 1) * rows)) ** (1 / 3)


class Quantile(ResidualLoss):
    """The pinball loss: `q * r` for a residual `r = y - eta` above zero, and `(q - 1) * r` below.

    Parameters
    ----------
    q : float
        The quantile of y to predict, strictly between 0 and 1.
    """

    name = "quantile"
    is_smooth = False
    is_robust = True

    def __init__(self, q: float) -> None:
        self.q = q

    @property
    def description(self) -> str:
        return f"the mean pinball loss of the {self.q:g} quantile"

    def checked(self) -> Loss:
        return Quantile(check_number("q", self.q, 0, 1, strict=True))

    @property
    def slope_range(self) -> tuple[float, float]:
        return -self.q, 1 - self.q

    def sample(self, eta: Array, rng: np.random.Generator, noise: Scatter) -> Array:
        shift = 0.0 if callable(noise) else noise * ndtri(self.q)  # so that eta is the quantile
        return super().sample(eta - shift, rng, noise)

    def best_constant(self) -> Array:
        return np.array([weighted_quantile(y, self.weights, self.q) for y in self.targets])

    def _slopes(self, residuals: Array) -> Array:
        low, high = self.slope_range
        return (high * (residuals > 0) + low * (residuals < 0)) * self.weights

    def evaluate(self, eta: Array) -> tuple[Array, Array]:
        residuals = eta - self.targets
        derivative = self._slopes(residuals)
        return np.einsum("kqn,kqn->k", residuals, derivative), derivative

    @cached_property
    def _tie_steps(self) -> Array:
        return tie_steps(self.targets)

    def untied(self) -> Loss:
        """With tied values spread over the interval that they were rounded from."""
        spread = self._tie_steps * (np.arange(1, len(self.weights) + 1) * _GOLDEN % 1 - 0.5)
        return self.on((self.targets + spread).T, self.weights)

    def capped(self, eta: Array) -> Array:
        residuals = without_gross(eta - self.targets, self.weights, self._tie_steps)
        return np.einsum("kqn,kqn->k", residuals, self._slopes(residuals))

    def balanced_subgradient(self, eta: Array, intercept: bool) -> Array:
        """The subgradient in which zero residuals share whatever makes it sum to zero, if there is an intercept."""
        derivative, ties = self.evaluate(eta)[1], (eta == self.targets) * self.weights
        shares = derivative.sum(axis=-1, keepdims=True) / np.maximum(ties.sum(axis=-1, keepdims=True), TINY)
        return derivative - intercept * ties * shares

    def curvature(self, eta: Array, derivative: Array) -> Curvature:
        """There is no Hessian: this is only the metric in which dual points are adjusted, the room that they have."""
        used = self.saturation(derivative[0]) if len(derivative) == 1 else np.zeros(self.targets.shape)
        return Curvature(self.weights * np.maximum(1 - used, _LEAST_ROOM))

    def divergence(self, eta: Array, derivative: Array, change: Array) -> Array:
        return np.einsum("kqn,kqn->k", change, self.targets - eta)

    def slope_spread(self, value: float) -> float:
        low, high = self.slope_range
        return math.sqrt(-low * high)

    def deviance(self, value: float, observations: float) -> float:
        """The asymmetric Laplace law's, which overrates a gain the more, the further q is from the median.

        It is scaled by the quantile's efficiency against the median's, so that under Gaussian noise a useless column
        gains as much at every q.
        """
        efficiency = math.exp(-(ndtri(self.q) ** 2)) / (4 * self.q * (1 - self.q))
        return 2 * efficiency * observations * self.outputs * math.log(max(value, TINY))

    def smoothed(self, eta: Array) -> Loss:
        """The rounding narrows as rows are added, or else a column that only spreads y out would seem to move q."""
        spread = np.median(np.abs(self.targets)) or np.abs(self.targets).mean() or 1.0
        residuals = self.targets - eta[0]
        is_met = np.abs(residuals) <= 1e-4 * spread  # the more rows a fit passes through, the less the others say
        width = max(is_met.mean() * spread, 1e-3 * spread, self._tie_steps.max())
        if not is_met.all():
            reach = _bandwidth(self.q, 1 / (self.weights @ self.weights))
            levels = np.clip([self.q - reach, self.q + reach], 0, 1)
            width = max(width, np.ptp(np.quantile(residuals[~is_met], levels)) / 2)
        return _Rounded(self.q, *self.slope_range, width).on(self.targets.T, self.weights)


class Absolute(Quantile):
    name = "absolute"
    description = "the mean absolute error"
    slope_range = (-1.0, 1.0)
    q = 0.5

    def __init__(self) -> None:
        pass

    def checked(self) -> Loss:
        return self


class _Rounded(Quantile):
    """With the kink rounded off: `hypot(r, width)` stands for `abs(r)`."""

    is_smooth = True

    def __init__(self, q: float, low: float, high: float, width: float) -> None:
        self.q, self.low, self.high, self.width = q, low, high, width

    def checked(self) -> Loss:
        return self

    @property
    def slope_range(self) -> tuple[float, float]:
        return self.low, self.high

    def evaluate(self, eta: Array) -> tuple[Array, Array]:
        residuals, (tilt, radius) = eta - self.targets, self.kink
        sizes = np.hypot(residuals, self.width)
        least = self.width * math.sqrt(-self.low * self.high)
        values = radius * sizes + tilt * residuals - least
        return values.sum(axis=1) @ self.weights, self.weights * (radius * residuals / sizes + tilt)

    def curvature(self, eta: Array, derivative: Array) -> Curvature:
        sizes = np.hypot(eta[0] - self.targets, self.width)
        return Curvature(self.weights * self.kink.radius * self.width**2 / sizes**3)

    def dispersion(self, derivative: Array, curvature: Curvature, used: float, observations: float) -> float:
        """An outer quantile rests on the few rows beyond it, so its ratios run high, as those of a rare class do."""
        rarity = 1 / min(self.q, 1 - self.q) - 2
        return super().dispersion(derivative, curvature, used, observations) * (1 + 3 * used * rarity / observations)

    def smoothed(self, eta: Array) -> Loss:
        return self
