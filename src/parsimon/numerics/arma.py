"""An autoregression with one moving-average term, which is what a slow process plus independent errors amounts to.

The series `u[t] = values[t] + smoothing * u[t - 1]` follows the autoregression.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from parsimon.numerics.autoregression import Autoregression, burg
from parsimon.runtime.jit import kernel
from parsimon.runtime.types import TINY, Array

# Evenly spread in the standard error of their estimate, and closer towards 1, where the long-run variance turns on it.
_SMOOTHINGS = np.array([0, -0.85, -0.6, -0.3, 0.2, 0.4, 0.55, 0.68, 0.78, 0.85, 0.9, 0.94, 0.965, 0.98, 0.99, 0.997])
_BACKCAST = 1000  # points: the largest smoothing all but forgets the rest
_FORGOTTEN = 1e-30  # an autocovariance that is this small would only go on to underflow, which is slow


def recursion(coefficients: Array, values: Array) -> Array:
    """`out[t] = values[t] + coefficients @ (out[t - 1], out[t - 2], ...)`, from zeros."""
    band = np.empty((len(coefficients) + 1, len(values)), order="F")
    band[1:] = -coefficients[:, None]
    return lapack.dtbtrs(band, values, uplo="L", diag="U")[0]


@dataclass(frozen=True, eq=False)
class Arma:
    """Its innovations have variance 1."""

    autoregression: Autoregression
    smoothing: float = 0.0

    @property
    def parameters(self) -> int:
        return self.autoregression.order + bool(self.smoothing)

    @property
    def long_run_variance(self) -> float:
        """Of a long sum, for each point in it."""
        return ((1 - self.smoothing) / (1 - self.autoregression.persistence)) ** 2

    def whiten(self, values: Array) -> Array:
        """The innovations. With smoothing the first few are approximate: the past is taken to mirror the start."""
        if self.smoothing:
            start = values[:_BACKCAST]
            past = self.smoothing ** np.arange(1, len(start) + 1) @ start
            values = recursion(np.array([self.smoothing]), np.append(values[0] + past, values[1:]))
        if not self.autoregression.order:
            return values
        return self.autoregression.whiten(values, np.arange(len(values)))

    def colour(self, innovations: Array) -> Array:
        """A series with these innovations."""
        smoothed = self.autoregression.colour(innovations, np.arange(len(innovations)))
        return np.append((1 - self.smoothing) * smoothed[0], smoothed[1:] - self.smoothing * smoothed[:-1])

    def autocovariances(self, count: int) -> Array:
        """At the lags from 0 to `count - 1`."""
        process, order = self.autoregression, self.autoregression.order
        known = np.zeros(max(count, order) + 1)
        known[0] = process.variances[0]
        for lag in range(1, order + 1):
            known[lag] = process.predictors[lag, :lag] @ known[:lag][::-1]
        # The recursion goes on from these, if it is fed what it would not predict of them.
        fed = np.full(len(known), _FORGOTTEN)
        fed[: order + 1] = np.convolve(known[: order + 1], np.append(1, -process.predictors[-1]))[: order + 1]
        smoothed = recursion(process.predictors[-1], fed)
        beside = smoothed[1 : count + 1] + np.append(smoothed[1], smoothed[: count - 1])
        return (1 + self.smoothing**2) * smoothed[:count] - self.smoothing * beside


INDEPENDENT = Arma(Autoregression(np.zeros(0)))


@kernel
def _first_order_fits(values: Array, smoothings: Array, work: Array) -> None:
    """Leaves the best coefficient for each smoothing in `work[0]`, and the innovations' sum of squares in `work[1]`."""
    products, squares, state, first = work[0], work[1], work[2], work[3]
    for i in range(min(len(values), _BACKCAST) - 1, -1, -1):
        for j in range(len(smoothings)):
            state[j] = values[i] + smoothings[j] * state[j]
    for j in range(len(smoothings)):
        state[j] = first[j] = values[0] + smoothings[j] * state[j]
    for i in range(1, len(values)):
        for j in range(len(smoothings)):
            following = values[i] + smoothings[j] * state[j]
            products[j] += following * state[j]
            squares[j] += following * following + state[j] * state[j]
            state[j] = following
    for j in range(len(smoothings)):
        # Burg's estimate. A series cannot show a memory much longer than itself.
        limit = 1 - 0.5 / len(values)
        coefficient = max(-limit, min(2 * products[j] / (squares[j] + TINY), limit))
        earlier = (squares[j] + first[j] ** 2 - state[j] ** 2) / 2
        total = squares[j] - 2 * coefficient * products[j] - (1 - coefficient**2) * (earlier - first[j] ** 2)
        products[j], squares[j] = coefficient, max(total, 0.0)


def first_order(values: Array, price: float) -> tuple[Arma, float]:
    """The better of AR(1) and ARMA(1, 1), and its deviance, with `price` added for the second.

    The smoothing may not exceed the coefficient. Such errors cancel in the long run, as residuals do under any noise.
    """
    work = np.zeros((4, len(_SMOOTHINGS)))
    _first_order_fits(values, _SMOOTHINGS, work)
    coefficients, squares = work[:2]
    log_determinants = np.log1p((coefficients - _SMOOTHINGS) ** 2 / (1 - coefficients**2) / (1 - _SMOOTHINGS**2))
    scores = len(values) * np.log(squares + TINY) + log_determinants
    scores[1:] += price
    scores[np.maximum(coefficients, 0) < _SMOOTHINGS] = np.inf
    best = scores.argmin()
    return Arma(Autoregression(coefficients[best, None]), float(_SMOOTHINGS[best])), float(scores[best])


def higher_order(values: Array, price: float) -> tuple[Arma, float]:
    """The best autoregression, and its deviance with `price` added for each lag past the first."""
    ages = np.arange(len(values))
    process = burg(values, ages, price)
    errors = process.whiten(values, ages)
    deviance = len(values) * math.log(errors @ errors + TINY) + process.log_determinant(ages)
    return Arma(process), deviance + price * max(process.order - 1, 0)
