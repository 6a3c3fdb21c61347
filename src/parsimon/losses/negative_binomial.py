"""Half the negative binomial deviance with a log link, for counts that vary more than Poisson's law allows."""

import math

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import betaln

from parsimon.data.block import Curvature
from parsimon.losses.base import LogLinkLoss, Loss, Scatter, bounded, exponential, relative_entropy
from parsimon.losses.poisson import Poisson
from parsimon.numerics.elementary import exp, log1p
from parsimon.runtime.cached import cached_property
from parsimon.runtime.errors import check_number
from parsimon.runtime.jit import kernel
from parsimon.runtime.types import Array

_LEAST_THETA = 1e-4
_MOST_THETA = 1e4  # times the mean count, if that is above 1: the law is then Poisson's to four digits


@kernel
def _evaluate(eta: Array, y: Array, log_y: Array, weights: Array, derivative: Array, theta: float) -> float:
    total = 0.0
    for i in range(len(eta)):
        mean = exp(bounded(eta[i]))
        excess = mean - y[i]
        # The log of `(mean + theta) / (y + theta)`, with its digits whether theta is huge or the mean far below y.
        size = log1p(abs(excess) / (theta + (y[i] if excess > 0 else mean)))
        total += weights[i] * ((y[i] + theta) * (size if excess > 0 else -size) + y[i] * (log_y[i] - eta[i]))
        derivative[i] = weights[i] * theta * excess / (mean + theta)
    return total


class NegativeBinomial(LogLinkLoss):
    """The loss for counts whose variance is `mean + mean**2 / theta`.

    Parameters
    ----------
    theta : float, optional
        By default it is estimated.
    """

    name = "negative-binomial"
    ratio = "rate ratio"
    misfit = "a negative count"
    curvature_growth = 1.0
    has_unit_dispersion = True

    def __init__(self, theta: float | None = None) -> None:
        self.theta = theta

    @property
    def description(self) -> str:
        theta = "" if self.theta is None else f" (theta = {self.theta:.4g})"
        return f"the mean negative binomial negative log-likelihood{theta} with a log link"

    def checked(self) -> Loss:
        return self if self.theta is None else NegativeBinomial(check_number("theta", self.theta, strict=True))

    def stand_in(self) -> Loss | None:
        return Poisson() if self.theta is None else None

    def estimated(self, eta: Array, used: float, observations: float) -> Loss:
        """By maximum likelihood, with Cox and Reid's adjustment for the columns that the fit has used."""
        weights = np.tile(self.weights, self.outputs) / self.outputs
        y, means = self.targets.ravel(), exponential(eta).ravel()
        counts, position = np.unique(y[y > 0], return_inverse=True)
        shares = np.bincount(position, weights[y > 0])

        def misfit(log_theta: float) -> float:
            theta = math.exp(log_theta)
            likelihood = -shares @ betaln(counts, theta) - weights @ (
                (y + theta) * np.log1p(means / theta) + y * log_theta
            )
            information = weights @ (means / (1 + means / theta))
            return used / 2 * math.log(information) - observations * float(likelihood)

        bounds = math.log(_LEAST_THETA), math.log(_MOST_THETA * max(1.0, float(weights @ y)))
        return NegativeBinomial(math.exp(minimize_scalar(misfit, bounds=bounds, method="bounded").x))

    @property
    def _theta(self) -> float:
        assert self.theta is not None
        return self.theta

    @cached_property
    def _totals(self) -> Array:
        """The loss is the logistic one, for y successes in this many trials, at the log odds `eta - log(theta)`."""
        return self.targets + self._theta

    def sample(self, eta: Array, rng: np.random.Generator, noise: Scatter) -> Array:
        if self.theta is None:
            raise ValueError("To simulate negative binomial counts, give theta: loss=NegativeBinomial(theta).")
        return rng.poisson(rng.gamma(self.theta, self.mean(eta) / self.theta))

    def evaluate(self, eta: Array) -> tuple[Array, Array]:
        return self._by_kernel(_evaluate, eta, self._theta)

    def _expected(self, eta: Array) -> tuple[Array, Array]:
        """The successes and the failures."""
        means = exponential(eta)
        scale = self._totals / (means + self._theta)
        return scale * means, scale * self._theta

    def curvature(self, eta: Array, derivative: Array) -> Curvature:
        successes, failures = self._expected(eta)
        return Curvature(self.weights * (successes * failures).min(axis=0) / self._totals)

    def divergence(self, eta: Array, derivative: Array, change: Array) -> Array:
        successes, failures = self._expected(eta)
        return relative_entropy(successes, change, self.weights) + relative_entropy(failures, -change, self.weights)

    def deviance(self, value: float, observations: float) -> float:
        return 2 * observations * value

    def dispersion(self, derivative: Array, curvature: Curvature, used: float, observations: float) -> float:
        """Counts may vary more than this theta allows."""
        return max(1.0, super().dispersion(derivative, curvature, used, observations))

    def slope_spread(self, value: float) -> float:
        mean = float(self.targets.mean(axis=0) @ self.weights)
        return math.sqrt(2 * max(value, 0) / self.outputs * mean / (1 + mean / self._theta))
