"""The duality gap of the graphical lasso.

For a precision matrix T and a W within the thresholds, both positive definite, the gap is the penalty less
`trace(T @ (W - S))`, plus the sum of `e - log(1 + e)` over the eigenvalues `e` of `T @ W - I`. Near the solution a
norm bounds that sum, and shows that W is definite if T is, so that no dense factor is needed.
"""

import math
from typing import NamedTuple

import numpy as np

from parsimon.graphs.gaussian.definite import inverse_of, log_determinant
from parsimon.graphs.gaussian.passes import clip_to_thresholds, distance_from_inverse
from parsimon.graphs.gaussian.state import PAUSE_WORK, RowMatrix, Thresholds
from parsimon.runtime.threads import slices
from parsimon.runtime.types import Array, Indices, Sparse


class EdgeEntries(NamedTuple):
    """The entries of a precision matrix that lie between nodes."""

    rows: Indices
    columns: Indices
    values: Array
    norms: Array  # of each entry's block
    limits: Array  # the threshold of each entry's block

    @classmethod
    def of(cls, precision: Sparse, thresholds: Thresholds) -> "EdgeEntries":
        entries, node_of = precision.tocoo(), thresholds.node_of
        kept = (node_of[entries.row] != node_of[entries.col]) & (entries.data != 0)
        rows, columns, values = entries.row[kept], entries.col[kept], entries.data[kept]
        first, second, norms = node_of[rows], node_of[columns], np.abs(values)
        if thresholds.is_grouped:
            block = np.unique(first * len(node_of) + second, return_inverse=True)[1]
            norms = np.sqrt(np.bincount(block, values**2))[block]
        return cls(rows, columns, values, norms, thresholds.between(first, second))

    @property
    def subgradient(self) -> Array:
        return self.limits * self.values / self.norms


def block_norms(matrix: Array, thresholds: Thresholds) -> Array:
    """The norm of each block between two nodes, up to its sign."""
    if not thresholds.is_grouped:
        return matrix
    starts = thresholds.starts[:-1]
    return np.sqrt(np.add.reduceat(np.add.reduceat(matrix**2, starts, axis=0), starts, axis=1))


def trace_product(precision: Sparse, matrix: Array) -> float:
    rows = np.arange(len(matrix)).repeat(np.diff(precision.indptr))
    return float(precision.data @ matrix[rows, precision.indices])


def linear_part(precision: Sparse, sample: Array, thresholds: Thresholds) -> float:
    """The objective without its determinant."""
    support = EdgeEntries.of(precision, thresholds)
    return trace_product(precision, sample) + float((support.subgradient * support.values).sum())


def make_feasible(dual: Array, sample: Array, thresholds: Thresholds) -> None:
    """Move each block between nodes to within its threshold of the sample's."""
    if not thresholds.is_grouped:
        clip_to_thresholds(dual, sample, thresholds, RowMatrix.empty(len(dual)))
        return
    nodes, sizes = np.arange(len(thresholds.unit)), np.diff(thresholds.starts)
    dual -= sample
    norms, limits = block_norms(dual, thresholds), thresholds.between(nodes[:, None], nodes)
    np.fill_diagonal(limits, np.inf)
    dual *= np.divide(limits, norms, out=np.ones(norms.shape), where=norms > limits).repeat(sizes, 0).repeat(sizes, 1)
    dual += sample


def bound_from_inverse(precision: Sparse, dual: Array, norm: float = 0.0) -> float:
    """An upper bound on the eigenvalues' share of the gap.

    In single precision, the worst that rounding can do is added, which needs the Frobenius `norm` of `dual`.
    """
    rows, size, scratch = RowMatrix.of(precision), len(dual), np.empty_like(dual[0])
    rounded = rows._replace(values=rows.values.astype(dual.dtype, copy=False))
    parts = slices(size, int(PAUSE_WORK // (precision.nnz + 1)))
    squares = sum(distance_from_inverse(rounded, dual, part.start, part.stop, scratch) for part in parts)
    if dual.dtype == np.float32:
        largest = np.add.reduceat(np.abs(rows.values), rows.starts[:-1]).max()  # at least the spectral norm
        rounding = float(np.finfo(np.float32).eps) * (np.diff(rows.starts).max() + 4)
        squares = (math.sqrt(squares) + rounding * largest * norm) ** 2
    return squares / (2 - 2 * math.sqrt(squares)) if squares < 1 else math.inf


def tight_gap(precision: Sparse, dual: Array, sample: Array, thresholds: Thresholds) -> float:
    """The gap of a positive definite `precision`, with `dual` moved in place to where the penalty's share is zero."""
    if not thresholds.is_grouped:
        precision.eliminate_zeros()
        squares = clip_to_thresholds(dual, sample, thresholds, RowMatrix.of(precision))
        return bound_from_inverse(precision, dual, math.sqrt(squares))
    support = EdgeEntries.of(precision, thresholds)
    if np.isinf(support.limits).any():
        return math.inf
    make_feasible(dual, sample, thresholds)
    node_of, is_active = thresholds.node_of, np.zeros((len(thresholds.unit),) * 2, dtype=bool)
    is_active[node_of[support.rows], node_of[support.columns]] = True
    np.copyto(dual, sample, where=is_active[node_of][:, node_of])  # a zero in an active block has a zero subgradient
    dual[support.rows, support.columns] = sample[support.rows, support.columns] + support.subgradient
    return bound_from_inverse(precision, dual)


def plain_gap(precision: Sparse, dual: Array, sample: Array, thresholds: Thresholds) -> float:
    """Primal less dual, by determinants: for points far from the solution. `dual` is made feasible in place."""
    make_feasible(dual, sample, thresholds)
    primal = linear_part(precision, sample, thresholds) - log_determinant(precision)
    return max(0.0, primal - log_determinant(dual) - len(dual))


def gap_from_scratch(precision: Sparse, sample: Array, thresholds: Thresholds) -> float:
    """With the dual point built from the inverse of `precision`, and nothing from the solver."""
    if log_determinant(precision) == -math.inf or np.isinf(EdgeEntries.of(precision, thresholds).limits).any():
        return math.inf
    dual, node_of = inverse_of(precision), thresholds.node_of
    np.copyto(dual, sample, where=node_of[:, None] == node_of)
    pinned = dual.copy()
    if (gap := tight_gap(precision, pinned, sample, thresholds)) < 1e-9 * len(sample):
        return gap
    return min(gap, *(plain_gap(precision, point, sample, thresholds) for point in (pinned, dual)))
