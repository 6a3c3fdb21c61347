"""Newton steps on the regions of a fused lasso, merging neighbours as they meet."""

from parsimon.numerics.operator import Operator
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
from parsimon.runtime.jit import kernel
from parsimon.runtime.types import Array, Indices


@kernel
def settle_regions(
    operator: Operator, clusters: Clusters, ends: Indices, pulls: Array, coef: Array, gradient: Array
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
        for e in range(len(pulls)):
            low, high = column_of[ends[e, 0]] if ends[e, 0] >= 0 else -1, column_of[ends[e, 1]]
            if low >= 0 and low != high:
                table[RESIDUAL, low] += pulls[e]
            if high >= 0 and low != high:
                table[RESIDUAL, high] -= pulls[e]
        solve_step(clusters)
        length, first, second, is_blocked = 1.0, -1, -1, False
        for e in range(len(pulls)):
            low, high = column_of[ends[e, 0]] if ends[e, 0] >= 0 else -1, column_of[ends[e, 1]]
            gap = (table[VALUE, high] if high >= 0 else 0.0) - (table[VALUE, low] if low >= 0 else 0.0)
            rate = (table[STEP, high] if high >= 0 else 0.0) - (table[STEP, low] if low >= 0 else 0.0)
            if rate * pulls[e] < 0 and -gap / rate <= length * (1 + 1e-11):
                length, first, second, is_blocked = max(-gap / rate, 0.0), min(low, high), max(low, high), True
        take_step(clusters, length)
        if is_blocked:
            remove_cluster(clusters, second if first < 0 else first, first if first < 0 else second)
    write_back(operator, clusters, coef, gradient)
