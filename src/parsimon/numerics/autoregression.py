"""Stationary autoregressions: Burg's estimate, and the exact filter that turns such noise into independent errors.

Arrays have time along their last axis. It may hold several series end to end: `ages` then counts, for each point, the
earlier points of its own series.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from parsimon.runtime.cached import cached_property
from parsimon.runtime.jit import kernel, span
from parsimon.runtime.types import Array, Indices

_LARGEST_REFLECTION = 1 - 1e-9  # so that the process has a variance
_FAINT = 0.01
_POINTS_PER_LAG = 8  # with fewer, a further coefficient is mostly noise
LONGEST_LAG = 26  # two years of months, or a day of hours, and a little more


@dataclass(frozen=True, eq=False)
class Autoregression:
    """By its partial autocorrelations. Its innovations have variance 1."""

    reflections: Array

    @classmethod
    def like(cls, autocovariances: Array) -> "Autoregression":
        """The one that has these, from lag 0, without the last lags if they are faint."""
        variance, predictor, reflections = autocovariances[0], np.zeros(0), []
        for lag in range(1, len(autocovariances)):
            reflection = (autocovariances[lag] - predictor @ autocovariances[lag - 1 : 0 : -1]) / variance
            if not _FAINT < abs(reflection) < _LARGEST_REFLECTION:
                break
            predictor, variance = (
                np.append(predictor - reflection * predictor[::-1], reflection),
                variance * (1 - reflection**2),
            )
            reflections.append(reflection)
        return cls(np.array(reflections))

    @property
    def order(self) -> int:
        return len(self.reflections)

    @cached_property
    def predictors(self) -> Array:
        """Row `k` predicts a point from the `k` before it, the latest first. This is Levinson's recursion."""
        rows = np.zeros((self.order + 1, self.order))
        for k, reflection in enumerate(self.reflections):
            rows[k + 1, :k] = rows[k, :k] - reflection * rows[k, :k][::-1]
            rows[k + 1, k] = reflection
        return rows

    @cached_property
    def variances(self) -> Array:
        """Of the error of each of the `predictors`. The first is the variance of the process."""
        return np.append(np.cumprod(1 / (1 - self.reflections[::-1] ** 2))[::-1], 1.0)

    @property
    def persistence(self) -> float:
        """The sum of the coefficients: 0 for independent noise, and 1 for a random walk."""
        return float(self.predictors[-1].sum())

    def whiten(self, values: Array, ages: Indices) -> Array:
        """Each point's error of prediction from the earlier ones, over its standard deviation."""
        known = np.minimum(ages, self.order)
        errors = np.array(values, dtype=float)
        for lag in range(1, self.order + 1):
            errors[..., lag:] -= self.predictors[known[lag:], lag - 1] * values[..., :-lag]
        return errors / np.sqrt(self.variances)[known]

    def whiten_transposed(self, errors: Array, ages: Indices) -> Array:
        known = np.minimum(ages, self.order)
        errors = errors / np.sqrt(self.variances)[known]
        values = errors.copy()
        for lag in range(1, self.order + 1):
            values[..., :-lag] -= self.predictors[known[lag:], lag - 1] * errors[..., lag:]
        return values

    def colour(self, errors: Array, ages: Indices) -> Array:
        """The inverse of `whiten`."""
        known = np.minimum(ages, self.order)
        band = np.zeros((self.order + 1, len(ages)))
        for lag in range(1, self.order + 1):
            band[lag, :-lag] = -self.predictors[known[lag:], lag - 1]
        innovations = (errors * np.sqrt(self.variances)[known]).reshape(-1, len(ages))
        return lapack.dtbtrs(band, innovations.T, uplo="L", diag="U")[0].T.reshape(errors.shape)

    def log_determinant(self, ages: Indices) -> float:
        """Of the covariance of all the points."""
        return float(np.log(self.variances)[np.minimum(ages, self.order)].sum())


def burg(values: Array, ages: Indices, price: float, first_price: float = 0.0) -> Autoregression:
    """One process for all the series, which have mean zero. Each lag must lower the deviance by `price`, on average.

    It has no lag unless some also earn `first_price` each.
    """
    forward, reflections, falls = np.array(values, float, order="C").reshape(-1, len(ages)), *np.zeros((2, LONGEST_LAG))
    _burg(forward, forward.copy(), np.ascontiguousarray(ages, np.int64), reflections, falls)
    if not (falls - first_price).cumsum().max() > 0:
        return Autoregression(reflections[:0])
    return Autoregression(reflections[: np.argmax(np.append(0, (falls - price).cumsum()))])


@kernel
def _burg(forward: Array, backward: Array, ages: Indices, reflections: Array, falls: Array) -> None:
    """The errors of prediction are overwritten. That of `backward` for point `i` stands at `i - lag`."""
    for lag in range(1, len(reflections) + 1):
        product, energy, points = 0.0, 0.0, 0
        for series in range(len(forward)):
            ahead, behind, later = forward[series, lag:], backward[series], ages[lag:]
            for i in span(0, len(later)):
                is_inside = later[i] >= lag
                product += is_inside * ahead[i] * behind[i]
                energy += is_inside * (ahead[i] ** 2 + behind[i] ** 2)
                points += is_inside
        if points < _POINTS_PER_LAG * lag * len(forward) or not energy:
            break
        reflection = min(max(2 * product / energy, -_LARGEST_REFLECTION), _LARGEST_REFLECTION)
        reflections[lag - 1], falls[lag - 1] = reflection, -points * math.log1p(-(reflection**2))
        for series in range(len(forward)):
            ahead, behind = forward[series, lag:], backward[series]
            for i in span(0, len(ahead)):
                ahead[i], behind[i] = ahead[i] - reflection * behind[i], behind[i] - reflection * ahead[i]
