"""Generalised least squares for a polynomial with changes, under a `Process`, by Kalman's filter.

The state holds the level, its divided differences, and the last two values of the autoregression. A change is a shock
of enormous variance to one of the former. A pass backwards then gives the score and information for one more change at
every point at once (de Jong and Penzer 1998).
"""

import math
from typing import NamedTuple

import numpy as np

from parsimon.runtime.jit import kernel
from parsimon.runtime.types import Array, Indices
from parsimon.series.process import Process

DIFFUSE = 1e10  # of the noise's variance: far above any change's square, and it leaves six digits


@kernel
def _filter(
    y: Array, spacings: Array, frees: Indices, spreads: Array, noise: Array, terms: tuple[int, ...], first: int,
    stop: int, work: Array, kept: Array,
) -> tuple[float, float]:  # fmt: skip
    """The sum of squares and the log determinant. The length of `terms` is compiled in, so that loops unroll."""
    u = len(terms)
    size = u + 2
    mean, shared = work[size], work[size + 1]
    two, shock, error, echo = noise[1], noise[2], noise[3], noise[4]
    squares, log_determinant, product, origin = 0.0, 0.0, 1.0, y[first]
    for t in range(first, stop):
        if t > first:
            work[u, u] += shock * spreads[0, t]
            if frees[t]:
                work[frees[t] - 1, frees[t] - 1] += DIFFUSE
        for i in range(size):
            shared[i] = work[0, i] + work[u, i] + echo * work[u + 1, i]
        variance = shared[0] + shared[u] + echo * shared[u + 1] + error * spreads[1, t]
        slow = mean[u] + echo * mean[u + 1]
        precision, innovation = 1 / variance, y[t] - origin - mean[0] - slow
        squares += innovation * innovation * precision
        product *= variance
        if not 1e-200 < product < 1e200:
            log_determinant, product = log_determinant + math.log(product), 1.0
        if len(kept):
            row = kept[t - first]
            for i in range(size):
                row[i], row[size + i] = shared[i] * precision, work[u, i] + echo * work[u + 1, i]
            row[2 * size], row[2 * size + 1], row[2 * size + 2] = innovation, precision, slow
        for i in range(size):
            gain = shared[i] * precision
            mean[i] += gain * innovation
            for j in range(i + 1):  # rounding would leave an asymmetry that no later point corrects
                work[i, j] = work[j, i] = work[i, j] - gain * shared[j]
        one = noise[0] * spreads[2, t]
        for i in range(size + 1):  # the last row is the mean
            for j in range(u - 1):
                work[i, j] += spacings[j, t] * work[i, j + 1]
            work[i, u], work[i, u + 1] = one * work[i, u] + two * work[i, u + 1], work[i, u]
        for i in range(size):
            for j in range(u - 1):
                work[j, i] += spacings[j, t] * work[j + 1, i]
            work[u, i], work[u + 1, i] = one * work[u, i] + two * work[u + 1, i], work[u, i]
    return squares, log_determinant + math.log(product)


@kernel
def _smooth(
    spacings: Array, spreads: Array, noise: Array, terms: tuple[int, ...], first: int, work: Array, kept: Array
) -> None:
    """Overwrites each row of `kept` with the scores, the informations, the noise and the innovation."""
    u = len(terms)
    size = u + 2
    score, shared = work[size], work[size + 1]
    two, error, echo = noise[1], noise[3], noise[4]
    for t in range(first + len(kept) - 1, first - 1, -1):
        one = noise[0] * spreads[2, t]
        for i in range(size + 1):  # the last row is the score
            for j in range(u - 1):
                work[i, u - 1 - j] += spacings[u - 2 - j, t] * work[i, u - 2 - j]
            work[i, u], work[i, u + 1] = one * work[i, u] + work[i, u + 1], two * work[i, u]
        for i in range(size):
            for j in range(u - 1):
                work[u - 1 - j, i] += spacings[u - 2 - j, t] * work[u - 2 - j, i]
            work[u, i], work[u + 1, i] = one * work[u, i] + work[u + 1, i], two * work[u, i]
        row = kept[t - first]
        innovation, precision, slow = row[2 * size], row[2 * size + 1], row[2 * size + 2]
        surprise, information = innovation * precision, precision
        for i in range(size):
            total = 0.0
            for j in range(size):
                total += work[i, j] * row[j]
            shared[i] = total
            surprise -= row[i] * score[i]
            information += row[i] * total
        for j, share in ((0, 1.0), (u, 1.0), (u + 1, echo)):  # the terms of the state that are observed
            score[j] += share * surprise
            work[j, 0] += share * information
            work[j, u] += share * information
            work[j, u + 1] += share * information * echo
            for i in range(size):
                work[i, j] -= share * shared[i]
                work[j, i] -= share * shared[i]
        for i in range(size):
            for j in range(i):
                work[j, i] = work[i, j]
            slow += row[size + i] * score[i]
        for j in range(u):
            row[j], row[u + j] = score[j], work[j, j]
        row[2 * u], row[2 * u + 1] = slow + error * spreads[1, t] * surprise, innovation * math.sqrt(precision)


class Smoothing(NamedTuple):
    """At each point. The first two have a row for a change of level, of slope, and so on."""

    scores: Array
    informations: Array
    noise: Array
    innovations: Array  # over their standard deviations, for a process of variance 1


class Kalman:
    """`frees` says which term changes at each point: 0 for none, 1 for the level, 2 for the slope, and so on.

    `spacings` are those of `Spline`. `spreads` multiply the variances of the shocks and of the errors, and the first
    coefficient on the way to the next point.
    """

    def __init__(self, y: Array, spacings: Array, spreads: Array, process: Process, degree: int) -> None:
        self._y, self._spacings, self._spreads, self._terms = y, spacings, spreads, (0,) * (len(spacings) + 1)
        shock, u = process.shock_variance, len(self._terms)
        self._noise = np.array([*process.coefficients, shock, 1 - shock, process.echo])
        first, fresh = process.first, shock / (1 - process.second**2)
        start = fresh / (1 - first**2) if first < 1 else 0.0  # a walk's start is part of the level
        self._start = np.zeros((u + 4, u + 2))
        self._start[range(degree + 1), range(degree + 1)] = DIFFUSE
        self._start[u : u + 2, u:] = [[start, first * start], [first * start, first**2 * start + fresh]]

    def _run(self, frees: Indices, first: int, stop: int, rows: int) -> tuple[tuple[float, float], Array]:
        u, work = len(self._terms), self._start.copy()
        work[u : u + 2] *= self._spreads[1, first]
        kept = np.empty((rows, 2 * u + 7))
        inputs = self._y, self._spacings, frees, self._spreads, self._noise, self._terms
        return _filter(*inputs, first, stop, work, kept), kept

    def squares(self, frees: Indices) -> tuple[float, float]:
        """Their sum, and the log determinant of the covariance."""
        return self._run(frees, 0, len(frees), 0)[0]

    def smoothed(self, frees: Indices, first: int, stop: int) -> Smoothing:
        """From the points `first` to `stop` alone."""
        u, kept = len(self._terms), self._run(frees, first, stop, stop - first)[1]
        _smooth(self._spacings, self._spreads, self._noise, self._terms, first, np.zeros_like(self._start), kept)
        return Smoothing(kept.T[:u], kept.T[u : 2 * u], kept[:, 2 * u], kept[:, 2 * u + 1])
