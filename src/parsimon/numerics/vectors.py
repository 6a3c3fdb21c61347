"""Loops over vectors, for kernels to call. Each is compiled once, however many call it."""

from parsimon.runtime.jit import routine
from parsimon.runtime.types import Array


@routine
def dot(x: Array, y: Array) -> float:
    total = 0.0
    for i in range(len(x)):
        total += x[i] * y[i]
    return total


@routine
def add(amount: float, x: Array, out: Array) -> None:
    for i in range(len(out)):
        out[i] += amount * x[i]


@routine
def assign(amount: float, x: Array, out: Array) -> None:
    for i in range(len(out)):
        out[i] = amount * x[i]


@routine
def count_nonzero(x: Array) -> int:
    count = 0
    for i in range(len(x)):
        count += x[i] != 0
    return count


@routine
def dot_rows(matrix: Array, rows: Array, count: int, x: Array, out: Array) -> None:
    """`out[:count] = matrix[rows[:count]] @ x`, four rows at a time."""
    for i in range(0, count, 4):
        j, k, last = min(i + 1, count - 1), min(i + 2, count - 1), min(i + 3, count - 1)
        r, s, t, u = int(rows[i]), int(rows[j]), int(rows[k]), int(rows[last])
        a = b = c = d = 0.0
        for at in range(len(x)):
            a, b = a + matrix[r, at] * x[at], b + matrix[s, at] * x[at]
            c, d = c + matrix[t, at] * x[at], d + matrix[u, at] * x[at]
        out[i], out[j], out[k], out[last] = a, b, c, d
