"""A Cholesky factor whose columns are clusters: signed sums of coefficients that share one value."""

from typing import Any, NamedTuple

import numpy as np

from parsimon.numerics.cholesky import append_column, back_solve, delete_column, forward_solve
from parsimon.numerics.operator import Operator, add_gradient_changes, gradient_change, move, move_all
from parsimon.numerics.vectors import dot, dot_rows
from parsimon.penalties.l1.kernels import DAMPING
from parsimon.runtime.jit import helper, kernel, routine
from parsimon.runtime.types import Array, Indices

_LEAST_DAMPING = 1e-280  # so that the step of a constant column does not overflow
VALUE, SIZE, GRADIENT, SLOT, RESIDUAL, STEP, WORK = range(7)
NONE: Any = np.int64(-1)  # a literal would compile its callee again


class Clusters(NamedTuple):
    factor: Array
    column_of: Indices  # each coefficient's cluster, or -1; the last entry counts the clusters
    signs: Array
    norms: Array  # of the coefficients' columns
    table: Array  # one row for each name above, one column for each cluster
    image: Array  # scratch
    images: Array  # with dense columns, each cluster's sum of them, at its slot; otherwise empty


@routine
def factor_cluster(operator: Operator, clusters: Clusters, c: int, parent: int) -> None:
    """Fill column `c` of the factor, given those before it. That of `parent`, unless -1, still includes its members."""
    column_of, image, column = clusters.column_of, clusters.image, clusters.table[WORK]
    for i in range(len(image)):
        image[i] = 0.0
    for i in range(c + 1):
        column[i] = 0.0
    reach = 0.0
    for j in range(len(clusters.signs)):
        if column_of[j] == c:
            move(operator, j, clusters.signs[j], image)
            reach += clusters.norms[j]
    if len(clusters.images):
        own = clusters.images[int(clusters.table[SLOT, c])]
        for i in range(len(image)):
            own[i] = image[i]
        dot_rows(clusters.images, clusters.table[SLOT], c + 1, image, column)
    else:
        for j in range(len(clusters.signs)):
            if 0 <= column_of[j] <= c:
                column[column_of[j]] += clusters.signs[j] * gradient_change(operator, j, image)
        if parent >= 0:
            column[parent] += column[c]
    damping = DAMPING * reach**2 + _LEAST_DAMPING
    unused = clusters.table[RESIDUAL]  # no right-hand side is kept between steps
    append_column(clusters.factor, c, column, column[c] + damping, damping, unused, 0.0)


@kernel
def factor_between(operator: Operator, clusters: Clusters, start: int, stop: int) -> None:
    for c in range(start, stop):
        factor_cluster(operator, clusters, c, NONE)


@routine
def remove_cluster(clusters: Clusters, c: int, into: int) -> None:
    """Hand the members of `c` to the later cluster `into`, or with -1 to none. Later clusters move up by one."""
    table, column_of, count = clusters.table, clusters.column_of, clusters.column_of[-1]
    slot = table[SLOT, c]
    if into >= 0:
        for i in range(c + 1):
            clusters.factor[i, into] += clusters.factor[i, c]
        for i in range(clusters.images.shape[1]):
            clusters.images[int(table[SLOT, into]), i] += clusters.images[int(slot), i]
        table[SIZE, into] += table[SIZE, c]
        table[GRADIENT, into] += table[GRADIENT, c]
    delete_column(clusters.factor, count, c, table[WORK])
    for row in range(RESIDUAL):
        for i in range(c, count - 1):
            table[row, i] = table[row, i + 1]
    for j in range(len(clusters.signs)):
        owner = into if column_of[j] == c else column_of[j]
        column_of[j] = owner - (owner > c)
    column_of[-1], table[SLOT, count - 1] = count - 1, slot


@helper
def factor_remainder(clusters: Clusters, parent: int, part: int) -> None:
    """Fill the column after `part`, the last, as `parent` less `part`. The parent must then be removed."""
    factor, images, slots = clusters.factor, clusters.images, clusters.table[SLOT]
    for i in range(part + 1):
        factor[i, part + 1] = (factor[i, parent] if i <= parent else 0.0) - factor[i, part]
    factor[part + 1, part + 1] = 0.0
    for i in range(images.shape[1]):
        images[int(slots[part + 1]), i] = images[int(slots[parent]), i] - images[int(slots[part]), i]


@routine
def solve_step(clusters: Clusters) -> float:
    """The Newton step for the table's residuals. Returns its energy, `step' H step`."""
    count, work = clusters.column_of[-1], clusters.table[WORK]
    for c in range(count):
        work[c] = clusters.table[RESIDUAL, c]
    forward_solve(clusters.factor, count, work)
    return resume_step(clusters)


@routine
def resume_step(clusters: Clusters) -> float:
    """As `solve_step`, if the residuals have changed only by `take_step` and `remove_cluster` since then."""
    count, work = clusters.column_of[-1], clusters.table[WORK]
    back_solve(clusters.factor, count, work, clusters.table[STEP])
    return dot(work[:count], work[:count])


@helper
def take_step(clusters: Clusters, length: float) -> None:
    table = clusters.table
    for c in range(clusters.column_of[-1]):
        table[VALUE, c] += length * table[STEP, c]
        table[GRADIENT, c] += length * table[RESIDUAL, c]
        table[WORK, c] *= 1 - length


@helper
def _value(clusters: Clusters, j: int) -> float:
    c = clusters.column_of[j]
    return clusters.signs[j] * clusters.table[VALUE, c] if c >= 0 else 0.0


@routine
def write_back(operator: Operator, clusters: Clusters, coef: Array, gradient: Array) -> None:
    """Give every coefficient its cluster's value, and bring the gradient up to date."""
    image = clusters.image
    for i in range(len(image)):
        image[i] = 0.0
    for j in range(len(coef)):
        coef[j] = _value(clusters, j) - coef[j]
    move_all(operator, coef, image)
    for j in range(len(coef)):
        coef[j] = _value(clusters, j)
    add_gradient_changes(operator, image, clusters.norms, gradient)
