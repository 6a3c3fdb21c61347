"""Small dense steps that the graph kernels share."""

import math

from parsimon.runtime.jit import helper, routine, span
from parsimon.runtime.types import Array

SINGULAR = 1e-13  # a pivot below this share of its diagonal entry is rounding


@helper
def plain_zero() -> int:
    """To start a count: with a literal, each function that takes the count is compiled twice."""
    return len(range(0))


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
def shrink_block(pull: Array, curvature: Array, size: int, threshold: float) -> None:
    """Overwrite `pull` with the minimiser of `sum(curvature * x**2) / 2 - pull @ x + threshold * norm(x)`."""
    squares, steepest = 0.0, 0.0
    for a in range(size):
        squares, steepest = squares + pull[a] ** 2, max(steepest, curvature[a])
    if not math.sqrt(squares) > threshold * (1 + 1e-13):
        pull[:size] = 0.0
        return
    # Newton's method for the norm of x, on a concave function, so that it rises to the root.
    norm = (math.sqrt(squares) - threshold) / steepest
    for _ in range(60 if size > 1 and threshold > 0 else 0):
        total, slope = 0.0, 0.0
        for a in range(size):
            inverse = 1 / (curvature[a] * norm + threshold)
            share = (pull[a] * inverse) ** 2
            total, slope = total + share, slope + share * curvature[a] * inverse
        step = total * (math.sqrt(total) - 1) / slope
        norm += step
        if step <= 1e-8 * norm:
            break
    for a in range(size):
        pull[a] *= norm / (curvature[a] * norm + threshold)
