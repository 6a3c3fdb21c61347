"""Stationary autoregressions: Burg's estimate, and the exact filter that turns such noise into independent errors.

Arrays have time along their last axis. It may hold several series end to end: `ages` then counts, for each point, the
earlier points of its own series.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from parsimon.runtime.types import Array, Indices

_LARGEST_REFLECTION = 1 - 1e-9  # so that the process has a variance
_POINTS_PER_LAG = 8  # with fewer, a further coefficient is mostly noise
LONGEST_LAG = 26  # two years of months, or a day of hours, and a little more


@dataclass(frozen=True, eq=False)
class Autoregression:
    """By its partial autocorrelations. Its innovations have variance 1."""

    reflections: Array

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


def burg(values: Array, ages: Indices, price: float) -> Autoregression:
    """One process for all the series, which have mean zero. Each lag must lower the deviance by `price`, on average."""
    forward = backward = values.reshape(-1, len(ages))
    reflections, profits = [], [0.0]
    for lag in range(1, LONGEST_LAG + 1):
        is_inside = ages[lag:] >= lag
        points = np.count_nonzero(is_inside)
        forward, backward = forward[:, 1:] * is_inside, backward[:, :-1] * is_inside
        energy = np.vdot(forward, forward) + np.vdot(backward, backward)
        if points < _POINTS_PER_LAG * lag or not energy:
            break
        reflection = np.clip(2 * np.vdot(forward, backward) / energy, -_LARGEST_REFLECTION, _LARGEST_REFLECTION)
        forward, backward = forward - reflection * backward, backward - reflection * forward
        reflections.append(reflection)
        profits.append(profits[-1] - points * len(forward) * np.log1p(-(reflection**2)) - price)
    return Autoregression(np.array(reflections[: np.argmax(profits)]))
