"""The fused lasso, on a chain, a grid or any graph."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from parsimon.data.layout import Layout
from parsimon.penalties.differences.items import Differences
from parsimon.penalties.differences.term import DifferencePenalty
from parsimon.penalties.fused.chain import Chain
from parsimon.penalties.fused.graph import Graph
from parsimon.penalties.others import Others
from parsimon.penalties.presentation import Line, PiecesPresentation, Presentation, TableFormat
from parsimon.runtime.errors import check_count, check_number, counted, listing
from parsimon.runtime.types import Array, Indices


class Segment(NamedTuple):
    """A run of equal coefficients, from column `first` to column `last`, both included."""

    first: Any
    last: Any
    value: float


class Region(NamedTuple):
    """Connected columns with one coefficient."""

    members: Any
    value: float


class Fused(DifferencePenalty):
    """The sum of `abs(coef[i] - coef[j])` over neighbours, plus `sparsity` times the l1 norm.

    By default each column's neighbour is the next. `structure_` lists the segments of a chain or the regions of a
    graph; with `sparsity`, only those that are not zero.

    Parameters
    ----------
    edges : optional
        Pairs of columns, by name or index, each with an optional weight; a sparse adjacency matrix; or a NetworkX
        graph, whose "weight" attributes count.
    shape : tuple, optional
        The columns fill a grid of this shape, row by row.
    sparsity : float
    """

    def __init__(self, edges: Any = None, shape: Sequence[int] | None = None, sparsity: float = 0.0) -> None:
        self.edges = edges
        self.shape = shape
        self.sparsity = sparsity

    def differences(self, layout: Layout) -> Differences:
        size, sparsity = layout.numeric_count("Fused"), check_number("sparsity", self.sparsity)
        if self.edges is not None and self.shape is not None:
            raise ValueError("Give Fused either edges or shape, not both.")
        if self.edges is not None:
            graph = Graph(size, *_read_edges(self.edges, layout), sparsity)
        elif self.shape is not None and len(shape := check_shape(self.shape, size)) > 1:
            graph = Graph.grid(shape, sparsity)
        else:
            chain = Chain(size, sparsity)
            return Differences(chain, lambda values, names: segments(chain, values, names))
        return Differences(graph, lambda values, names: _regions(graph, values, names))

    def without(self, others: Others) -> "Fused":
        if self.edges is None:
            return self
        count = others.layout.count
        is_own_matrix = sp.issparse(self.edges) and self.edges.shape[0] == count
        if is_own_matrix or _is_nameless(self.edges, Layout(count, others.whole.labels)):
            ends, weights = _read_edges(self.edges, Layout(count))
            ends = np.flatnonzero(others.is_kept)[ends]
        else:
            ends, weights = _read_edges(self.edges, others.whole)
            ends = Layout(others.whole.count).positions(ends.ravel().tolist(), "An edge").reshape(-1, 2)
            if not sp.issparse(self.edges):
                others.check_positions(ends.ravel(), "An edge")
        is_kept = others.is_kept[ends].all(axis=1)
        weights = np.ones(len(ends)) if weights is None else weights
        firsts, seconds = map(others.labels, ends[is_kept].T)
        return Fused(list(zip(firsts, seconds, weights[is_kept], strict=True)), self.shape, self.sparsity)

    def presentation(self) -> type[Presentation]:
        return FusedPresentation


def check_shape(shape: Any, size: int) -> tuple[int, ...]:
    lengths = tuple(check_count("Each entry of shape", length) for length in np.atleast_1d(shape).tolist())
    if math.prod(lengths) != size:
        raise ValueError(f"shape {lengths} holds {math.prod(lengths)} coefficients, but there are {size}.")
    return lengths


def segments(chain: Chain, values: Array, names: Sequence[Any]) -> list[Segment]:
    starts = np.append(0, np.flatnonzero(chain.signs(values)[: chain.size - 1]) + 1)
    runs = zip(starts.tolist(), [*starts[1:].tolist(), chain.size], values[starts].tolist(), strict=True)
    return [Segment(names[start], names[stop - 1], value) for start, stop, value in runs if value or not chain.sparsity]


def _regions(graph: Graph, values: Array, names: Sequence[Any]) -> list[Region]:
    labels, is_free = graph.regions(graph.signs(values))
    parts = np.split(np.argsort(labels, kind="stable"), np.bincount(labels).cumsum()[:-1])
    return [
        Region(part if isinstance(names, range) else [names[j] for j in part], float(values[part[0]]))
        for part, is_listed in zip(parts, is_free, strict=True)
        if is_listed
    ]


def _is_nameless(edges: Any, layout: Layout) -> bool:
    """Nodes that name no column, such as the coordinates of a grid, stand for the columns in their order."""
    if not (hasattr(edges, "adj") and layout.labels is None and len(edges) == layout.count):
        return False
    return not all(isinstance(node, int | np.integer) for node in edges)


def _read_edges(edges: Any, layout: Layout) -> tuple[Indices, Array | None]:
    if sp.issparse(edges):
        if edges.shape != (layout.count,) * 2:
            raise ValueError(f"The adjacency matrix has shape {edges.shape}, but there are {layout.count} columns.")
        matrix = sp.csr_array(edges, dtype=float)
        if not (matrix.data >= 0).all():
            raise ValueError("The adjacency matrix has a negative or missing weight.")
        upper = sp.triu(matrix.maximum(matrix.T), 1, format="coo")  # an edge may be stored in either triangle, or both
        return np.column_stack([upper.row, upper.col]), upper.data
    if isinstance(edges, np.ndarray) and edges.dtype.kind in "iu" and edges.shape[1:] == (2,) and layout.labels is None:
        return edges, None
    if hasattr(edges, "adj"):
        is_nameless = _is_nameless(edges, layout)
        index = {node: j if is_nameless else node for j, node in enumerate(edges)}
        edges = [
            (index[first], index[second], weight) for first, second, weight in edges.edges(data="weight", default=1)
        ]
    try:
        listed = [tuple(edge) for edge in (edges.itertuples(index=False) if hasattr(edges, "itertuples") else edges)]
        if any(len(edge) not in (2, 3) for edge in listed):
            raise TypeError
        weights = np.array([edge[2] if len(edge) == 3 else 1.0 for edge in listed], dtype=float)
    except (TypeError, ValueError):
        raise ValueError("edges must be pairs of columns, a sparse adjacency matrix or a NetworkX graph.") from None
    ends = [int(end) if isinstance(end, float) and end.is_integer() else end for edge in listed for end in edge[:2]]
    return layout.positions(ends, "An edge leads to a missing node: it").reshape(-1, 2), weights


class FusedPresentation(PiecesPresentation):
    """The segments of a chain, or the regions of a grid or graph."""

    lists_coefficients = False

    def line(self) -> Line | None:
        is_chain = self.penalty.edges is None and np.size(self.penalty.shape) == 1  # as is the size of None
        return Line() if is_chain else None

    def noun(self) -> str:
        return "segment" if self.line() else "region"

    def row(self, piece: Any) -> dict[str, Any]:
        if self.line():
            return piece._asdict()
        return {"value": piece.value, "size": len(piece.members), "members": listing(piece.members)}

    def description(self) -> str:
        where = "successive coefficients" if self.line() else "neighbours in a grid or graph"
        if self.penalty.sparsity:
            where += f" (with an l1 term of weight {self.penalty.sparsity:g})"
        return f"a fused lasso penalty on {where}"

    def heading(self) -> tuple[str, str]:
        return super().heading()[0], "Neighbouring coefficients that the penalty has made equal."

    def record(self) -> dict[str, Any]:
        if self.result.outputs == 1:
            return {"segments": [piece._asdict() for piece in self.result.structure]}
        each = zip(self.outputs, self.result.structure, strict=True)
        return {"segments": [{"output": name} | piece._asdict() for name, pieces in each for piece in pieces]}

    def text(self, format_table: TableFormat) -> list[str]:
        if not len(table := self.table()):
            return []
        header = f"{counted(len(table), self.noun())} of neighbouring columns with one coefficient:"
        return [header, *format_table(table)]

    def pictures(self) -> list[str]:
        if np.size(self.penalty.shape) == 2 and not (self.result.has_design or self.result.has_outputs):
            return ["image"]
        return super().pictures()
