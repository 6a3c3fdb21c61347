"""The commonest losses in a form that kernels can evaluate, with one pass over the columns for value and gradient."""

from typing import NamedTuple

import numpy as np

from parsimon.losses import gamma, logistic, poisson
from parsimon.losses.base import Loss
from parsimon.runtime.jit import helper, kernel, routine, span
from parsimon.runtime.types import Array, Indices

_KINDS = {"logistic": 0, "poisson": 1, "gamma": 2}  # a function as an argument would defeat Numba's cache
_LOGISTIC, _POISSON = _KINDS["logistic"], _KINDS["poisson"]
_TILE = 1024  # rows, whose part of each column is still in the cache for the gradient


class Rowwise(NamedTuple):
    """Dense columns, and a loss with one output on their rows."""

    columns: Array
    kind: int
    targets: Array  # as the loss's own kernel takes them
    log_targets: Array
    weights: Array
    offsets: Array

    @staticmethod
    def has(loss: Loss) -> bool:
        return loss.name in _KINDS and loss.outputs == 1

    @classmethod
    def of(cls, columns: Array, loss: Loss) -> "Rowwise | None":
        return cls(columns, _KINDS[loss.name], *loss.kernel_rows) if cls.has(loss) else None

    def curvatures(self, derivatives: Array) -> Array:
        """Of each row, at each of several points. They lose their digits where a fit is far from its target."""
        if self.kind == _LOGISTIC:
            return np.abs(derivatives) * np.maximum(1 - np.abs(derivatives) / self.weights, 0)
        if self.kind == _POISSON:
            return np.maximum(derivatives + self.weights * self.targets, 0)
        return np.maximum(self.weights - derivatives, 0)

    def evaluate(self, coef: Array, derivative: Array, rows: slice) -> tuple[float, Array]:
        """These rows' share of the value and of the gradient. It fills their part of `derivative`."""
        gradient, used = np.empty(len(coef)), np.empty(len(coef), dtype=np.int64)
        return evaluate_rows(self, coef, rows.start, rows.stop, gradient, derivative, used, np.empty(_TILE)), gradient


def tile_space() -> Array:
    return np.empty(_TILE)


@helper
def _predict(rows: Rowwise, coef: Array, used: Indices, count: int, part: slice, eta: Array) -> None:
    columns, offsets = rows.columns, rows.offsets[part]
    for i in range(len(eta)):
        eta[i] = offsets[i]
    for k in range(0, count, 4):
        r, s, t, u = used[k], used[min(k + 1, count - 1)], used[min(k + 2, count - 1)], used[min(k + 3, count - 1)]
        a, b, c, d = coef[r], coef[s] * (k + 1 < count), coef[t] * (k + 2 < count), coef[u] * (k + 3 < count)
        w, x, y, z = columns[r][part], columns[s][part], columns[t][part], columns[u][part]
        for i in range(len(eta)):
            eta[i] += a * w[i] + b * x[i] + c * y[i] + d * z[i]


@helper
def _correlate(columns: Array, part: slice, slopes: Array, gradient: Array) -> None:
    last = len(columns) - 1
    for j in range(0, last + 1, 4):
        w, x = columns[j][part], columns[min(j + 1, last)][part]
        y, z = columns[min(j + 2, last)][part], columns[min(j + 3, last)][part]
        a = b = c = d = 0.0
        for i in range(len(slopes)):
            a, b, c, d = a + w[i] * slopes[i], b + x[i] * slopes[i], c + y[i] * slopes[i], d + z[i] * slopes[i]
        for k, total in enumerate((a, b, c, d)):
            if j + k <= last:
                gradient[j + k] += total


@kernel
def evaluate_rows(
    rows: Rowwise, coef: Array, start: int, stop: int, gradient: Array, derivative: Array, used: Indices, tile: Array
) -> float:
    count, value = 0, 0.0
    for j in range(len(coef)):
        gradient[j], used[count] = 0.0, j
        count += coef[j] != 0
    for first in range(start, stop, _TILE):
        part = slice(first, min(first + _TILE, stop))
        targets, weights, slopes = rows.targets[part], rows.weights[part], derivative[part]
        eta = tile[: len(slopes)]
        _predict(rows, coef, used, count, part, eta)
        if rows.kind == _LOGISTIC:
            value += logistic.evaluate(eta, targets, weights, slopes)
        elif rows.kind == _POISSON:
            value += poisson.evaluate(eta, targets, rows.log_targets[part], weights, slopes)
        else:
            value += gamma.evaluate(eta, targets, rows.log_targets[part], weights, slopes)
        _correlate(rows.columns, part, slopes, gradient)
    return value


@routine
def total_curvature(rows: Rowwise, derivative: Array) -> float:
    """Up to a constant factor. Under a log link it is the same at every fit with the best intercept."""
    if rows.kind != _LOGISTIC:
        return 1.0
    total = 0.0
    for i in span(0, len(derivative)):
        total += abs(derivative[i]) * (1 - abs(derivative[i]) / rows.weights[i])
    return total
