"""The start of the lasso's exact path on some rows, from knot to knot, for when only the first few columns matter.

Each column that enters costs one pass over those rows. There is no grid, no gap and no return to Python.
"""

import math

from parsimon.numerics.cholesky import add_rows, append_column, back_solve, delete_column
from parsimon.runtime.jit import helper, kernel, routine
from parsimon.runtime.types import Array, Indices

VECTORS = 7  # how many the workspace holds
_DEPENDENT = 1e-10  # the share of a column's squared length that must be its own
_LEAST_FALL = 1e-14  # of alpha, for a column that rounding has already taken past it


@helper
def _product(matrix: Array, rows: Indices, amounts: Array, count: int, scales: Array, out: Array) -> None:
    for j in range(len(out)):
        out[j] = 0.0
    add_rows(matrix, rows, amounts, count, out)
    for j in range(len(out)):
        out[j] *= scales[j]


@routine
def _standardize(X: Array, rows: Indices, weights: Array, means: Array, squares: Array, scales: Array) -> None:
    """Divide the scales by the standard deviations. A constant column gets scale 0."""
    first = X[rows[0]]
    for j in range(len(means)):
        means[j] = squares[j] = 0.0
    for i in range(len(rows)):
        row, weight = X[rows[i]], weights[i]
        for j in range(len(means)):
            means[j] += weight * (row[j] - first[j])
            squares[j] += weight * (row[j] - first[j]) ** 2
    for j in range(len(means)):
        variance = squares[j] - means[j] ** 2
        scales[j] = scales[j] / math.sqrt(variance) if variance > 0 else 0.0


@helper
def _next_entry(correlations: Array, slopes: Array, is_open: Array, alpha: float, rates: Array) -> int:
    """The column whose correlation first meets alpha as alpha falls. Its rate is one over that fall."""
    for j in range(len(rates)):
        up = (1 - slopes[j] - _DEPENDENT) / max(alpha - correlations[j], _LEAST_FALL * alpha)
        down = (1 + slopes[j] - _DEPENDENT) / max(alpha + correlations[j], _LEAST_FALL * alpha)
        rates[j] = max(up, down) * is_open[j]
    best, largest = 0, rates[0]
    for j in range(len(rates)):
        if rates[j] > largest:
            best, largest = j, rates[j]
    return best


@routine
def _weigh(amounts: Array, weights: Array, centre: bool) -> None:
    """With one factor of a product centred, the other need not be. A constant becomes exactly zero."""
    origin, mean = amounts[0] * centre, 0.0
    for i in range(len(weights)):
        amounts[i] -= origin
        mean += weights[i] * amounts[i]
    for i in range(len(weights)):
        amounts[i] = weights[i] * (amounts[i] - mean * centre)


@kernel
def first_columns(
    X: Array, y: Array, rows: Indices, weights: Array, scales: Array, intercept: bool, standardize: bool, floor: float,
    depth: float, work: Array, gram: Array, factor: Array, active: Indices, slots: Indices,
) -> int:  # fmt: skip
    """Write to `active` the support once it fills that array, or at alpha `floor` or `depth` times the first.

    `weights` are those of `rows`, and sum to 1. `scales` holds one over each column's penalty weight, and is used up.
    `slots` is an order of the rows of `gram`, which holds the active columns' products. Returns the support's size.
    """
    width, most, n = len(scales), len(active), len(rows)
    correlations, slopes, is_open, rates = work[0, :width], work[1, :width], work[2, :width], work[3, :width]
    amounts, z, direction, values = work[4], work[5, : most + 1], work[5, most + 1 :], work[6]
    if standardize:
        _standardize(X, rows, weights, slopes, rates, scales)
    for i in range(n):
        amounts[i] = y[rows[i]]
    _weigh(amounts, weights, intercept)
    _product(X, rows, amounts, n, scales, correlations)
    alpha, size = 0.0, 0
    for j in range(width):
        alpha, slopes[j], is_open[j] = max(alpha, abs(correlations[j])), 0.0, 1.0
    floor = max(floor, depth * alpha)
    if alpha <= floor:
        return 0
    for _ in range(20 * most + 100):
        column = _next_entry(correlations, slopes, is_open, alpha, rates)
        fall = 1 / rates[column] if rates[column] > 0 else alpha
        leaving = -1
        for k in range(size):
            if values[k] * direction[k] < 0 and -values[k] / direction[k] < fall:
                fall, leaving = -values[k] / direction[k], k
        if alpha - fall <= floor:
            break
        alpha -= fall
        for j in range(width):
            correlations[j] -= fall * slopes[j]
        for k in range(size):
            values[k] += fall * direction[k]
        if leaving >= 0:
            delete_column(factor, size, leaving, z)
            is_open[active[leaving]], freed, size = 1.0, slots[leaving], size - 1
            for k in range(leaving, size):
                active[k], slots[k], values[k] = active[k + 1], slots[k + 1], values[k + 1]
            slots[size] = freed
        else:
            is_open[column], products = 0.0, gram[slots[size]]
            for i in range(n):
                amounts[i] = X[rows[i], column] * scales[column]
            _weigh(amounts, weights, intercept)
            _product(X, rows, amounts, n, scales, products)
            for k in range(size):
                rates[k] = products[active[k]]
            least, sign = _DEPENDENT * products[column], math.copysign(1.0, correlations[column])
            if append_column(factor, size, rates, products[column], least, z, sign) > least:
                active[size], values[size], size = column, 0.0, size + 1
            if size == most:
                break
        back_solve(factor, size, z, direction)
        for j in range(width):
            slopes[j] = 0.0
        add_rows(gram, slots, direction, size, slopes)
    return size
