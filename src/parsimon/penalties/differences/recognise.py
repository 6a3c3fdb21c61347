"""Seeing that a matrix holds a graph's differences, or plain higher differences, which have solvers of their own."""

import numpy as np
import scipy.sparse as sp

from parsimon.numerics.subspace import simple_rows
from parsimon.penalties.differences.structure import Structure
from parsimon.penalties.fused.chain import Chain
from parsimon.penalties.fused.graph import Graph
from parsimon.penalties.trend.spline import Spline
from parsimon.runtime.types import Array, Sparse


def recognise(matrix: Sparse, weights: Array) -> tuple[Structure, float] | None:
    """The structure and the gain that give `weights @ abs(matrix @ coef)`."""
    if not np.isfinite(weights).all() or not matrix.nnz:
        return None
    weighted = sp.csr_array(sp.diags_array(weights) @ matrix)
    weighted.sort_indices()
    return _as_graph(weighted) or _as_spline(weighted)


def _as_graph(matrix: Sparse) -> tuple[Structure, float] | None:
    is_single, is_tie = simple_rows(matrix)
    size, firsts = matrix.shape[1], matrix.indptr[:-1]
    singles = np.bincount(matrix.indices[firsts[is_single]], np.abs(matrix.data[firsts[is_single]]), size)
    if not (is_single | is_tie | (np.diff(matrix.indptr) == 0)).all() or not is_tie.any() or np.ptp(singles):
        return None
    edges = np.column_stack([matrix.indices[firsts[is_tie]], matrix.indices[firsts[is_tie] + 1]])
    weights = np.abs(matrix.data[firsts[is_tie]])
    if not np.ptp(weights) and np.array_equal(edges, Chain(size).edges):
        return Chain(size, float(singles[0] / weights[0])), float(weights[0])
    return Graph(size, edges, weights, float(singles[0])), 1.0


def _as_spline(matrix: Sparse) -> tuple[Structure, float] | None:
    rows, size = matrix.shape
    order = size - rows - 1
    if not 1 <= order <= 8 or matrix.nnz != rows * (order + 2):
        return None
    spline = Spline(np.arange(size), order)
    ratio = matrix[0, 0] / spline.matrix[0, 0]
    return (spline, abs(float(ratio))) if abs(matrix - ratio * spline.matrix).max() <= 1e-15 * abs(ratio) else None
