"""Splitting a graph into pieces that can be solved apart, and putting them back together."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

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
    return bundle(connected_components(matrix, directed=False)[1])


def assemble(parts: list[tuple[Indices, Sparse]], size: int) -> Sparse:
    """The matrix that holds each part on its variables."""
    if len(parts) == 1:
        return parts[0][1]
    entries = [(variables, part.tocoo()) for variables, part in parts]
    rows = np.concatenate([variables[part.row] for variables, part in entries])
    columns = np.concatenate([variables[part.col] for variables, part in entries])
    return sp.csr_array((np.concatenate([part.data for _, part in entries]), (rows, columns)), shape=(size, size))
