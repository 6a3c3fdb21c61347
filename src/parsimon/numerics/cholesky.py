"""Cholesky factors and their updates, triangular solves and Gram products.

A factor is the upper triangle `R` of `R'R`, in the leading corner of a larger array. Loops take four rows at a time,
because they are bound by loads and stores.
"""

import math

from parsimon.numerics.tolerances import SINGULAR
from parsimon.runtime.jit import helper, kernel, routine, span
from parsimon.runtime.types import Array, Indices


@routine
def cholesky(matrix: Array, size: int) -> bool:
    """Overwrite the upper triangle of the leading corner with its factor, if it is positive definite."""
    for i in range(size):
        whole, diagonal = i - i % 4, matrix[i, i]
        for k in range(0, whole, 4):
            a, b, c, d = matrix[k, i], matrix[k + 1, i], matrix[k + 2, i], matrix[k + 3, i]
            for j in span(i, size):
                matrix[i, j] -= a * matrix[k, j] + b * matrix[k + 1, j] + c * matrix[k + 2, j] + d * matrix[k + 3, j]
        for k in range(whole, i):
            a = matrix[k, i]
            for j in span(i, size):
                matrix[i, j] -= a * matrix[k, j]
        if not matrix[i, i] > SINGULAR * abs(diagonal):
            return False
        scale = 1 / math.sqrt(matrix[i, i])
        for j in span(i, size):
            matrix[i, j] *= scale
    return True


@helper
def forward_solve(factor: Array, size: int, x: Array) -> None:
    """Overwrite `x` with the solution of `R'z = x`."""
    whole = size - size % 4
    for i in range(0, whole, 4):
        a = x[i] / factor[i, i]
        b = (x[i + 1] - a * factor[i, i + 1]) / factor[i + 1, i + 1]
        c = (x[i + 2] - a * factor[i, i + 2] - b * factor[i + 1, i + 2]) / factor[i + 2, i + 2]
        d = x[i + 3] - a * factor[i, i + 3] - b * factor[i + 1, i + 3] - c * factor[i + 2, i + 3]
        d /= factor[i + 3, i + 3]
        x[i], x[i + 1], x[i + 2], x[i + 3] = a, b, c, d
        for j in span(i + 4, size):
            x[j] -= a * factor[i, j] + b * factor[i + 1, j] + c * factor[i + 2, j] + d * factor[i + 3, j]
    for i in range(whole, size):
        x[i] /= factor[i, i]
        if i + 1 < size:
            x[i + 1] -= x[i] * factor[i, i + 1]
        if i + 2 < size:
            x[i + 2] -= x[i] * factor[i, i + 2]


@helper
def back_solve(factor: Array, size: int, z: Array, x: Array) -> None:
    """Write the solution of `R x = z` to `x`."""
    whole = size - size % 4
    for i in range(size - 1, whole - 1, -1):
        total = z[i]
        if i + 1 < size:
            total -= factor[i, i + 1] * x[i + 1]
        if i + 2 < size:
            total -= factor[i, i + 2] * x[i + 2]
        x[i] = total / factor[i, i]
    for i in range(whole - 4, -1, -4):
        a, b, c, d = z[i], z[i + 1], z[i + 2], z[i + 3]
        for j in span(i + 4, size):
            a -= factor[i, j] * x[j]
            b -= factor[i + 1, j] * x[j]
            c -= factor[i + 2, j] * x[j]
            d -= factor[i + 3, j] * x[j]
        d /= factor[i + 3, i + 3]
        c = (c - d * factor[i + 2, i + 3]) / factor[i + 2, i + 2]
        b = (b - c * factor[i + 1, i + 2] - d * factor[i + 1, i + 3]) / factor[i + 1, i + 1]
        a = (a - b * factor[i, i + 1] - c * factor[i, i + 2] - d * factor[i, i + 3]) / factor[i, i]
        x[i], x[i + 1], x[i + 2], x[i + 3] = a, b, c, d


@helper
def append_column(
    factor: Array, size: int, column: Array, corner: float, least: float, z: Array, right: float
) -> float:
    """Border the factored matrix with `column` and `corner`, and extend `z`, the solution of `R'z = r`, by `right`.

    Returns the squared pivot, which the factor takes to be at least `least`. `column` is overwritten. The leading
    `size` rows and columns do not change, so a caller refuses the column by not counting it.
    """
    forward_solve(factor, size, column)
    for i in range(size):
        corner -= column[i] ** 2
        right -= column[i] * z[i]
    for i in range(size):
        factor[i, size] = column[i]
    factor[size, size] = math.sqrt(max(corner, least))
    z[size] = right / factor[size, size]
    return corner


@helper
def delete_column(factor: Array, size: int, column: int, z: Array) -> None:
    """Drop a column from the factor by Givens rotations, keeping `z` the solution of `R'z = r` without that entry."""
    for i in range(column):
        row = factor[i, column:]
        for j in range(size - 1 - column):
            row[j] = row[j + 1]
    # The last row is about to go, so it holds the row under rotation: each step reads one row and finishes one.
    carried = factor[size - 1]
    if column < size - 1:
        last_pivot = factor[size - 1, size - 1]
        for j in span(column + 1, size):
            carried[j] = factor[column, j]
        for i in range(column, size - 1):
            pivot = last_pivot if i == size - 2 else factor[i + 1, i + 1]
            radius = math.sqrt(carried[i + 1] ** 2 + pivot**2)
            cos, sin = carried[i + 1] / radius, pivot / radius
            factor[i, i] = radius
            above, below, rest = factor[i, i + 1 :], factor[i + 1, i + 2 :], carried[i + 2 :]
            for j in range(size - i - 2):
                upper, lower = rest[j], below[j]
                above[j] = cos * upper + sin * lower
                rest[j] = cos * lower - sin * upper
            z[i], z[i + 1] = cos * z[i] + sin * z[i + 1], cos * z[i + 1] - sin * z[i]


@helper
def add_rows(matrix: Array, rows: Indices, amounts: Array, count: int, out: Array) -> None:
    """`out += amounts[:count] @ matrix[rows[:count]]`."""
    whole = count - count % 4
    for i in range(0, whole, 4):
        r, s, t, u = rows[i], rows[i + 1], rows[i + 2], rows[i + 3]
        a, b, c, d = amounts[i], amounts[i + 1], amounts[i + 2], amounts[i + 3]
        for j in range(len(out)):
            out[j] += a * matrix[r, j] + b * matrix[s, j] + c * matrix[t, j] + d * matrix[u, j]
    for i in range(whole, count):
        r, a = rows[i], amounts[i]
        for j in range(len(out)):
            out[j] += a * matrix[r, j]


@kernel
def copy_submatrix(matrix: Array, indices: Indices, out: Array) -> None:
    """Write `matrix[indices][:, indices]` to the leading corner of `out`."""
    for i in range(len(indices)):
        row = indices[i]
        for j in range(len(indices)):
            out[i, j] = matrix[row, indices[j]]
