"""A Hessian that coordinate descent can use without forming it.

It is `H = Read @ Write'`. A sweep keeps the image `Write' @ (coef - start)`, from which any one gradient entry is a
dot product. This file alone knows how the rows are stored.
"""

from typing import NamedTuple

from parsimon.runtime.jit import helper, kernel, routine, span
from parsimon.runtime.types import Array, Indices

SPARSE, DENSE, GRAM = range(3)


class Operator(NamedTuple):
    storage: int
    rows: Array  # DENSE: the weighted columns, both read and written. GRAM: the Gram's rows, written only
    row_of: Indices  # each coefficient's row of `rows`
    offset_of: Indices  # where in the image that row lands: outputs share the rows
    read: Array  # SPARSE: a CSR matrix with two sets of values
    write: Array
    indices: Indices
    starts: Indices


@helper
def gradient_change(operator: Operator, j: int, image: Array) -> float:
    total = 0.0
    if operator.storage == SPARSE:
        for entry in span(operator.starts[j], operator.starts[j + 1]):
            total += operator.read[entry] * image[operator.indices[entry]]
    elif operator.storage == DENSE:
        row, part = operator.rows[operator.row_of[j]], image[operator.offset_of[j] :]
        for i in range(len(row)):
            total += row[i] * part[i]
    else:
        total = image[operator.offset_of[j] + operator.row_of[j]]
    return total


@helper
def move(operator: Operator, j: int, step: float, image: Array) -> None:
    if operator.storage == SPARSE:
        for entry in span(operator.starts[j], operator.starts[j + 1]):
            image[operator.indices[entry]] += step * operator.write[entry]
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
    else:
        for i in span(operator.offset_of[j], operator.offset_of[j] + operator.rows.shape[1]):
            image[i] = 0.0


@routine
def multiply(operator: Operator, x: Array, among: Array, image: Array, out: Array) -> None:
    """Write `H @ x` to `out`, at the coefficients where `among` is not zero."""
    for i in range(len(image)):
        image[i] = 0.0
    for j in range(len(x)):
        if x[j] != 0:
            move(operator, j, x[j], image)
    for j in range(len(x)):
        out[j] = gradient_change(operator, j, image) if among[j] != 0 else 0.0


@kernel
def move_all(operator: Operator, steps: Array, image: Array) -> None:
    for j in range(len(steps)):
        if steps[j] != 0:
            move(operator, j, steps[j], image)


@kernel
def add_gradient_changes(operator: Operator, image: Array, gradient: Array) -> None:
    for j in range(len(gradient)):
        gradient[j] += gradient_change(operator, j, image)
