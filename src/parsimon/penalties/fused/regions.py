"""Newton steps on the regions of a fused lasso, merging neighbours as they meet."""

from parsimon.numerics.operator import Operator
from parsimon.penalties.l1.kernels import SIMULTANEOUS
from parsimon.penalties.owl.clusters import (
    GRADIENT,
    RESIDUAL,
    STEP,
    VALUE,
    Clusters,
    remove_cluster,
    solve_step,
    take_step,
    write_back,
)
from parsimon.runtime.jit import helper, kernel
from parsimon.runtime.types import Array, Indices


@helper
def _sides(column_of: Indices, ends: Indices, e: int) -> tuple[int, int]:
    """The clusters on the two sides of a boundary."""
    return column_of[ends[e, 0]] if ends[e, 0] >= 0 else -1, column_of[ends[e, 1]]


@helper
def _across(row: Array, low: int, high: int) -> float:
    return (row[high] if high >= 0 else 0.0) - (row[low] if low >= 0 else 0.0)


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
            table[GRADIENT, column_of[j]] += gradient[j]
    is_blocked = True
    while is_blocked:
        for c in range(column_of[-1]):
            table[RESIDUAL, c] = -table[GRADIENT, c]
        for e in range(len(slopes)):
            low, high = _sides(column_of, ends, e)
            if low >= 0 and low != high:
                table[RESIDUAL, low] += slopes[e]
            if high >= 0 and low != high:
                table[RESIDUAL, high] -= slopes[e]
        solve_step(clusters)
        length, first, second, is_blocked = 1.0, -1, -1, False
        for e in range(len(slopes)):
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
