"""A Hessian that coordinate descent can use without forming it.

It is `H = Read @ Write'`. A sweep keeps the image `Write' @ (coef - start)`, from which any one gradient entry is a
dot product. This file alone knows how the rows are stored.
"""

from typing import NamedTuple

import numpy as np

from parsimon.numerics.sparse import sparse_dot
from parsimon.runtime.jit import helper, kernel, span
from parsimon.runtime.types import Array, Indices

SPARSE, DENSE, GRAM, BLOCKS, COUPLED = range(5)

_NO_INDICES = np.empty(0, dtype=np.int64)


class Operator(NamedTuple):
    """BLOCKS is a sum of dense symmetric blocks, in which coefficient `j` has the rows `row_of[2 * j : 2 * j + 2]`.

    Row `r` is `write[starts[r] : starts[r + 1]]`. It lands in the image at `offset_of[r]`, and reads entry `r`.

    COUPLED is for dense columns under classes that interact. A column, times `write`, lands in its class's part of the
    image, and times `read` in a last part that all share. That one counts against the others.
    """

    storage: int
    rows: Array = np.empty((0, 0))  # DENSE: the weighted columns, read and written. GRAM: the Gram's rows, written only
    row_of: Indices = _NO_INDICES  # each coefficient's row of `rows`
    offset_of: Indices = _NO_INDICES  # where in the image that row lands: outputs share the rows
    by_output: Indices = _NO_INDICES  # the coefficients, with those of one offset together
    read: Array = np.empty(0)  # SPARSE: a CSR matrix with two sets of values
    write: Array = np.empty(0)
    indices: Indices = np.empty(0, dtype=np.uint32)
    starts: Indices = _NO_INDICES


@helper
def _coupled_parts(operator: Operator, j: int, image: Array) -> tuple[Array, Array, Array, Array, Array]:
    row, at = operator.rows[operator.row_of[j]], operator.offset_of[j]
    return row, operator.write[at:], image[at:], operator.read[at:], image[len(operator.read) :]


@helper
def gradient_change(operator: Operator, j: int, image: Array) -> float:
    total = 0.0
    if operator.storage == SPARSE:
        total = sparse_dot(operator.read, operator.indices, operator.starts[j], operator.starts[j + 1], image)
    elif operator.storage == DENSE:
        row, part = operator.rows[operator.row_of[j]], image[operator.offset_of[j] :]
        for i in range(len(row)):
            total += row[i] * part[i]
    elif operator.storage == COUPLED:
        row, root, part, coupling, shared = _coupled_parts(operator, j, image)
        for i in range(len(row)):
            total += row[i] * (root[i] * part[i] - coupling[i] * shared[i])
    elif operator.storage == BLOCKS:
        total = image[operator.row_of[2 * j]] + image[operator.row_of[2 * j + 1]]
    else:
        total = image[operator.offset_of[j] + operator.row_of[j]]
    return total


@helper
def move(operator: Operator, j: int, step: float, image: Array) -> None:
    if operator.storage == SPARSE:
        for entry in span(operator.starts[j], operator.starts[j + 1]):
            image[operator.indices[entry]] += step * operator.write[entry]
    elif operator.storage == COUPLED:
        row, root, part, coupling, shared = _coupled_parts(operator, j, image)
        for i in range(len(row)):
            part[i] += step * row[i] * root[i]
        for i in range(len(row)):
            shared[i] += step * row[i] * coupling[i]
    elif operator.storage == BLOCKS:
        for side in range(2):
            r = operator.row_of[2 * j + side]
            row, part = operator.write[operator.starts[r] :], image[operator.offset_of[r] :]
            for i in span(0, operator.starts[r + 1] - operator.starts[r]):
                part[i] += step * row[i]
    else:
        row, part = operator.rows[operator.row_of[j]], image[operator.offset_of[j] :]
        for i in range(len(row)):
            part[i] += step * row[i]


@helper
def clear(operator: Operator, j: int, image: Array) -> None:
    """Zero every entry of the image that coefficient `j` can touch."""
    if operator.storage == SPARSE:
        for entry in span(operator.starts[j], operator.starts[j + 1]):
            image[operator.indices[entry]] = 0.0
    elif operator.storage == BLOCKS:
        for side in range(2):
            r = operator.row_of[2 * j + side]
            image[operator.offset_of[r] :][: operator.starts[r + 1] - operator.starts[r]] = 0.0
    else:
        for i in span(operator.offset_of[j], operator.offset_of[j] + operator.rows.shape[1]):
            image[i] = 0.0
        if operator.storage == COUPLED:
            image[len(operator.read) :] = 0.0


@helper
def in_turn(operator: Operator, at: int) -> int:
    """The coefficient to visit at this step of a sweep. A class's part of the image stays in the cache for its turn."""
    return operator.by_output[at] if operator.storage == COUPLED else at


@helper
def _next_four(operator: Operator, among: Array, at: int) -> tuple[int, int, int, int, int]:
    """From position `at` on, up to four coefficients of one offset where `among` is not zero (else -1), and where to
    go on. Dense rows go four at a time, because one at a time they are bound by loads and stores."""
    a = b = c = d = -1
    while at < len(among) and d < 0:
        j = operator.by_output[at]
        if among[j] != 0:
            if a >= 0 and operator.offset_of[j] != operator.offset_of[a]:
                break
            a, b, c, d = j, a, b, c
        at += 1
    return a, b, c, d, at


@helper
def _rows_of(operator: Operator, a: int, b: int, c: int, d: int) -> tuple[int, int, int, int]:
    row_of = operator.row_of
    return row_of[a], row_of[max(b, 0)], row_of[max(c, 0)], row_of[max(d, 0)]


@kernel
def move_all(operator: Operator, steps: Array, image: Array) -> None:
    if operator.storage != DENSE and operator.storage != GRAM:
        for at in range(len(steps)):
            j = in_turn(operator, at)
            if steps[j] != 0:
                move(operator, j, steps[j], image)
        return
    at, rows = 0, operator.rows
    while at < len(steps):
        a, b, c, d, at = _next_four(operator, steps, at)
        if a >= 0:
            part = image[operator.offset_of[a] :]
            r, s, t, u = _rows_of(operator, a, b, c, d)
            w, x, y, z = steps[a], steps[b] * (b >= 0), steps[c] * (c >= 0), steps[d] * (d >= 0)
            for i in range(rows.shape[1]):
                part[i] += w * rows[r, i] + x * rows[s, i] + y * rows[t, i] + z * rows[u, i]


@kernel
def add_gradient_changes(operator: Operator, image: Array, among: Array, gradient: Array) -> None:
    """At the coefficients where `among` is not zero."""
    if operator.storage != DENSE:
        for at in range(len(gradient)):
            j = in_turn(operator, at)
            if among[j] != 0:
                gradient[j] += gradient_change(operator, j, image)
        return
    at, rows = 0, operator.rows
    while at < len(gradient):
        a, b, c, d, at = _next_four(operator, among, at)
        if a >= 0:
            part, w, x, y, z = image[operator.offset_of[a] :], 0.0, 0.0, 0.0, 0.0
            r, s, t, u = _rows_of(operator, a, b, c, d)
            for i in range(rows.shape[1]):
                w, x = w + rows[r, i] * part[i], x + rows[s, i] * part[i]
                y, z = y + rows[t, i] * part[i], z + rows[u, i] * part[i]
            for j, change in ((a, w), (b, x), (c, y), (d, z)):
                if j >= 0:
                    gradient[j] += change


@helper
def multiply(operator: Operator, x: Array, among: Array, image: Array, out: Array) -> None:
    """Write `H @ x` to `out`, at the coefficients where `among` is not zero."""
    image[:] = 0.0
    out[:] = 0.0
    move_all(operator, x, image)
    add_gradient_changes(operator, image, among, out)
