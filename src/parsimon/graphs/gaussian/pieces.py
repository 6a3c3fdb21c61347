"""Splitting a graph into pieces that can be solved apart, and putting them back together."""

import numpy as np
from scipy.sparse.csgraph import connected_components

from parsimon.graphs.gaussian.state import RowMatrix
from parsimon.runtime.types import Indices, Sparse

_BUNDLE = 128  # components are solved together up to this many nodes, since each call costs as much as a few sweeps
_NEARLY_ALL = 0.85  # a component with this share of the nodes is not worth copying out


def bundle(labels: Indices) -> list[Indices]:
    """The nodes of each piece, in order. A piece is a component, or several small ones."""
    sizes = np.bincount(labels)
    if len(labels) <= _BUNDLE or sizes.max() >= _NEARLY_ALL * len(labels):
        return [np.arange(len(labels))]
    is_small = sizes < _BUNDLE // 2
    piece_of = np.where(is_small, -1 - (sizes * is_small).cumsum() // _BUNDLE, np.arange(len(sizes)))[labels]
    order = np.argsort(piece_of, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(piece_of[order])) + 1)


def components(matrix: Sparse) -> list[Indices]:
    """The pieces of the graph of its stored entries."""
    if matrix.shape[0] <= _BUNDLE:
        return [np.arange(matrix.shape[0])]
    return bundle(connected_components(matrix, directed=False)[1])


def assemble(parts: list[tuple[Indices, Sparse]], size: int) -> Sparse:
    """The matrix that holds each part on its variables."""
    if len(parts) == 1:
        return parts[0][1]
    return gather_rows([(variables, RowMatrix.of(part)) for variables, part in parts], size).matrix()


def gather_rows(parts: list[tuple[Indices, RowMatrix]], size: int) -> RowMatrix:
    """The same by rows, where a part's variable may be -1, to leave it out."""
    rows = np.concatenate([variables.repeat(np.diff(part.starts)) for variables, part in parts])
    columns = np.concatenate([variables[part.columns[: part.starts[-1]]] for variables, part in parts])
    values = np.concatenate([part.values[: part.starts[-1]] for _, part in parts])
    kept = np.flatnonzero((rows >= 0) & (columns >= 0))
    kept = kept[np.argsort(rows[kept], kind="stable")]
    return RowMatrix(np.searchsorted(rows[kept], np.arange(size + 1)), columns[kept], values[kept])
