"""Newton steps on the regions of a fused lasso: cutting them, and merging neighbours as they meet."""

from typing import NamedTuple

import numpy as np

from parsimon.numerics.cholesky import append_column
from parsimon.numerics.operator import Operator, move
from parsimon.numerics.tolerances import TINY
from parsimon.numerics.vectors import dot_rows
from parsimon.penalties.fused.graph import join
from parsimon.penalties.l1.kernels import DAMPING, GRADIENT_ROUNDING, SIMULTANEOUS
from parsimon.penalties.owl.clusters import (
    GRADIENT,
    NONE,
    RESIDUAL,
    SIZE,
    SLOT,
    STEP,
    VALUE,
    WORK,
    Clusters,
    factor_cluster,
    remove_cluster,
    solve_step,
    take_step,
    write_back,
)
from parsimon.runtime.jit import helper, kernel, routine
from parsimon.runtime.types import Array, Indices

_CUT_SHARES = (0.2, 0.5, 0.8, 0.95, 1 - 1e-9)  # of the steepest move, tried in turn until the regions are few enough
_LEAST_DAMPING = 1e-280  # so that the step of a constant column does not overflow


class Cuts(NamedTuple):
    """A graph's rows, as in `RowEnds`, and room for the regions into which they are cut."""

    ends: Indices
    weights: Array
    labels: Indices  # of the constant zero, and then of each point
    column_of: Indices  # as in `Clusters`
    boundaries: Indices  # the ends of the rows that are cut
    slopes: Array  # of the penalty, across each boundary


@kernel
def largest_residual(
    direction: Array, coef: Array, gradient: Array, norms: Array, slack: Array, allowed: float
) -> float:
    """As a multiple of what is allowed. `direction` is that of steepest descent in the points."""
    rounding = residual = 0.0
    for j in range(len(coef)):
        rounding += GRADIENT_ROUNDING * abs(coef[j]) * norms[j]
    for j in range(len(direction)):
        residual = max(residual, abs(direction[j]) / (allowed + slack[j] + rounding * norms[j] + TINY))
    for j in range(len(direction), len(coef)):
        residual = max(residual, abs(gradient[j]) / (slack[j] + rounding * norms[j] + TINY))
    return residual


@helper
def _across(row: Array, low: int, high: int) -> float:
    return (row[high] if high >= 0 else 0.0) - (row[low] if low >= 0 else 0.0)


@helper
def _heading(direction: Array, j: int, least: float) -> float:
    return np.sign(direction[j]) if j >= 0 and abs(direction[j]) > least else 0.0


@routine
def _cut(cuts: Cuts, coef: Array, direction: Array, least: float, strength: float) -> tuple[int, int]:
    """Part the points that move by more than `least` from their regions. Counts the clusters and the boundaries."""
    labels, column_of, boundaries, count = cuts.labels, cuts.column_of, 0, 0
    for node in range(len(labels)):
        labels[node] = node
    for e in range(len(cuts.weights)):
        low, high = cuts.ends[e, 0], cuts.ends[e, 1]
        rise = _across(coef, low, high)
        if rise == 0:
            rise = _heading(direction, high, least) - _heading(direction, low, least)
        if rise == 0:
            join(labels, low + 1, high + 1)
        else:
            cuts.boundaries[boundaries, 0], cuts.boundaries[boundaries, 1] = low, high
            cuts.slopes[boundaries] = np.sign(rise) * strength * cuts.weights[e]
            boundaries += 1
    for j in range(len(coef)):
        if j >= len(direction) or labels[j + 1] == j + 1:
            column_of[j], count = count, count + 1
        else:
            column_of[j] = column_of[labels[j + 1] - 1] if labels[j + 1] else -1
    column_of[-1] = count
    return count, boundaries


@kernel
def cut_regions(cuts: Cuts, coef: Array, direction: Array, strength: float, rank: int) -> tuple[int, int]:
    """Along the steepest moves of `direction`. Counts the clusters and the boundaries."""
    count, boundaries = _cut(cuts, coef, direction, np.inf, strength)
    most, steepest = max(count + 3, min(2 * count + 10, rank + 10)), 0.0
    for j in range(len(direction)):
        steepest = max(steepest, abs(direction[j]))
    if steepest > 0:
        for share in _CUT_SHARES:
            count, boundaries = _cut(cuts, coef, direction, share * steepest, strength)
            if count <= most:
                break
    return count, boundaries


@kernel
def factor_regions(operator: Operator, clusters: Clusters, start: int, stop: int) -> None:
    """Fill these columns of the factor. Dense columns are summed for all the regions in one pass."""
    table, images, column = clusters.table, clusters.images, clusters.table[WORK]
    for c in range(start, stop):
        table[SLOT, c] = c
        table[SIZE, c] = table[GRADIENT, c] = 0.0
    if not len(images):
        for c in range(start, stop):
            factor_cluster(operator, clusters, c, NONE)
        return
    for c in range(start, stop):
        for i in range(images.shape[1]):
            images[c, i] = 0.0
    for j in range(len(clusters.signs)):
        c = clusters.column_of[j]
        if start <= c < stop:
            move(operator, j, 1.0, images[c])
            table[SIZE, c] += clusters.norms[j]
    for c in range(start, stop):
        dot_rows(images, table[SLOT], c + 1, images[c], column)
        damping = DAMPING * table[SIZE, c] ** 2 + _LEAST_DAMPING
        append_column(clusters.factor, c, column, column[c] + damping, damping, table[RESIDUAL], 0.0)


@helper
def _sides(column_of: Indices, ends: Indices, e: int) -> tuple[int, int]:
    """The clusters on the two sides of a boundary."""
    return column_of[ends[e, 0]] if ends[e, 0] >= 0 else -1, column_of[ends[e, 1]]


@kernel
def settle_regions(
    operator: Operator, clusters: Clusters, ends: Indices, slopes: Array, coef: Array, gradient: Array
) -> None:
    """Walk to the minimiser of a face.

    Each boundary is a pair of coefficients and the slope of the penalty in their difference. An end of -1 is the
    constant zero, and so is a coefficient in no cluster.
    """
    table, column_of = clusters.table, clusters.column_of
    for j in range(len(coef)):
        if column_of[j] >= 0:
            table[VALUE, column_of[j]] = coef[j]
            table[GRADIENT, column_of[j]] += gradient[j]
    is_blocked = True
    while is_blocked:
        for c in range(column_of[-1]):
            table[RESIDUAL, c] = -table[GRADIENT, c]
        for e in range(len(ends)):
            low, high = _sides(column_of, ends, e)
            if low >= 0 and low != high:
                table[RESIDUAL, low] += slopes[e]
            if high >= 0 and low != high:
                table[RESIDUAL, high] -= slopes[e]
        solve_step(clusters)
        length, first, second, is_blocked = 1.0, -1, -1, False
        for e in range(len(ends)):
            low, high = _sides(column_of, ends, e)
            gap, rate = _across(table[VALUE], low, high), _across(table[STEP], low, high)
            if rate * slopes[e] < 0 and -gap / rate <= length * (1 + SIMULTANEOUS):
                length, is_blocked = max(-gap / rate, 0.0), True
                first, second = min(low, high), max(low, high)
        take_step(clusters, length)
        if is_blocked:
            if first < 0:  # the region has met zero
                first, second = second, first
            remove_cluster(clusters, first, second)
    write_back(operator, clusters, coef, gradient)
