"""Where a network's nodes go. Linked nodes attract and all repel, as in Fruchterman and Reingold's layout."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import shortest_path

from parsimon.inference.certificate import Certificate
from parsimon.reporting.edge_table import FEW_NODES, drawn_edges
from parsimon.runtime.errors import listing
from parsimon.runtime.threads import checkpoint, serial_blas
from parsimon.runtime.types import TINY, Array, Indices

_MOST_NODES = 480  # that a picture holds
_STEPS, _CLEARING_STEPS = 150, 80
_GRAVITY = 0.5  # towards the middle, which holds separate parts together
_GAP = 0.7  # between two nodes at least, as a share of their distance on an even grid
_CLEARANCE = 0.5  # between a node and an edge that passes it, as a share of that gap
_UNDER = 0.08  # of the height
_STRONGEST = 4  # edges for each node, on average, that are kept clear of other nodes


def network_layout(model: Any, certificate: Certificate | None = None) -> pd.DataFrame:
    """Where `plot_network` puts each node of a fitted graph: `x` and `y`, to keep, edit and pass as `layout=`."""
    if not hasattr(model, "edges_"):
        raise ValueError(f"network_layout takes a fitted graph; got {type(model).__name__}, which has no edges_.")
    return spring_layout(model.nodes_, drawn_edges(model, certificate))


def _shown_nodes(nodes: Sequence[Any], edges: Sequence[tuple[Any, Any]]) -> list[Any]:
    """All of a few, and of many, those of the first edges."""
    if len(nodes) <= FEW_NODES or not edges:
        return list(nodes[:FEW_NODES])
    return list(dict.fromkeys(node for edge in edges for node in edge))[:_MOST_NODES]


def spring_layout(nodes: Sequence[Any], table: pd.DataFrame) -> pd.DataFrame:
    """`x` and `y` between 0 and 1 for each node that is shown. `table` has edges' ends and sizes, strongest first."""
    edges, sizes = list(zip(table["source"], table["target"], strict=True)), table["size"].to_numpy(float)
    nodes = _shown_nodes(nodes, edges)
    position = {node: index for index, node in enumerate(nodes)}
    ends = np.array([[position.get(node, -1) for node in edge] for edge in edges], dtype=int).reshape(-1, 2)
    is_shown = (ends >= 0).all(axis=1) & (sizes != 0)
    ends, sizes = ends[is_shown], np.abs(sizes[is_shown])
    pull = np.zeros((len(nodes), len(nodes)))
    if len(ends):
        pull[*ends.T] = (sizes / np.quantile(sizes, 0.9)).clip(0.1, 1.5) ** 1.5
    pull += pull.T
    with serial_blas():  # on such small matrices, threads only wait for each other
        points = _relaxed(_start(pull), pull)
    points = _cleared(_squared_up(points), ends[: _STRONGEST * len(nodes) * (len(nodes) <= FEW_NODES)])
    index = pd.Index(nodes, name="node", tupleize_cols=False)
    return pd.DataFrame({"x": points.real, "y": points.imag}, index).round(4)


def _start(pull: Array) -> Any:
    """Classical scaling of the lengths of paths. A point is a complex number."""
    count = len(pull)
    lengths = shortest_path(np.divide(1, np.sqrt(pull), out=np.zeros_like(pull), where=pull > 0), directed=False)
    squares = np.minimum(lengths, 1 + lengths[np.isfinite(lengths)].max()) ** 2
    squares = squares - squares.mean(axis=0) - squares.mean(axis=1, keepdims=True) + squares.mean()
    axes = np.linalg.eigh(squares)[1][:, [0, min(1, count - 1)]]
    axes *= np.where(axes[0] < 0, -1, 1)
    apart = np.exp(2j * np.pi * np.arange(count) / count)  # nodes with the same neighbours would coincide
    return count * (axes @ [1, 1j]) + 0.3 * apart


def _relaxed(points: Any, pull: Array) -> Any:
    for reach in np.geomspace(np.sqrt(len(points)) / 2, 0.01, _STEPS):
        checkpoint()
        gaps = points[:, None] - points
        distances = np.abs(gaps) + np.eye(len(points)) + 1e-9
        force = (gaps * (distances**-2 - pull * distances)).sum(axis=1) - _GRAVITY * (points - points.mean())
        points = points + force * np.minimum(0.2, reach / (np.abs(force) + TINY))
    return points


def _in_unit_square(points: Any) -> Any:
    """Centred, with their shape kept."""
    middle = complex(points.real.max() + points.real.min(), points.imag.max() + points.imag.min()) / 2
    return (points - middle) / (max(np.ptp(points.real), np.ptp(points.imag)) or 1.0) + (0.5 + 0.5j)


def _squared_up(points: Any) -> Any:
    """Stretched towards a square, which a picture fills."""
    return points.real + 1j * points.imag * np.clip(np.ptp(points.real) / (np.ptp(points.imag) + 1e-9), 0.6, 1.6)


def _cleared(points: Any, ends: Indices) -> Any:
    """Moved until no node is on another and, as far as can be, none is on one of these edges."""
    count = len(points)
    gap, (first, second) = _GAP / np.sqrt(count), ends.T
    is_other = (np.arange(count) != first[:, None]) & (np.arange(count) != second[:, None])
    for share in np.linspace(1, -0.3, _CLEARING_STEPS).clip(0):  # the last steps are for the nodes alone
        points = _in_unit_square(points)
        moves = _away(points[:, None] - points, gap).sum(axis=1) / 2
        along, offsets = (points[second] - points[first])[:, None], points - points[first, None]
        nearest = ((offsets * along.conj()).real / (np.abs(along) ** 2 + TINY)).clip(0, 1)
        pushes = share * _away(offsets - nearest * along, _CLEARANCE * gap) * is_other / 3
        np.subtract.at(moves, first, (pushes * (1 - nearest)).sum(axis=1))
        np.subtract.at(moves, second, (pushes * nearest).sum(axis=1))
        points = points + moves + pushes.sum(axis=0)
    return _in_unit_square(points)


def _away(offsets: Any, least: float) -> Any:
    """What each offset lacks of that length."""
    lengths = np.abs(offsets)
    return offsets * (least - lengths).clip(0) / (lengths + 1e-12)


def given_places(layout: Any, nodes: Sequence[Any], needed: Collection[Any] = ()) -> dict[Any, complex]:
    """A user's layout in the unit square. Nodes that this graph lacks count too, so that pictures match.

    The layout of a large graph may lack nodes. Those that are `needed` stand in a row under the rest.
    """
    try:
        table = pd.DataFrame(list(layout.values()), list(layout), ["x", "y"]) if isinstance(layout, Mapping) else layout
        table = table.set_index("node") if "node" in table.columns else table
        table = table[["x", "y"]].astype(float).dropna()
    except (AttributeError, KeyError, TypeError, ValueError):
        raise ValueError("layout must be a data frame with numbers in x and y, or map each node to two.") from None
    if not np.isfinite(table.to_numpy()).all():
        raise ValueError("The layout has an infinite position.")
    rows = {str(name): row for row, name in enumerate(table.index)}  # a file does not keep the type of a name
    absent = [node for node in nodes if str(node) not in rows]
    if absent and (len(nodes) <= FEW_NODES or len(absent) == len(nodes)):
        raise ValueError(f"The layout has no position for {listing(map(repr, absent))}.")
    points = _in_unit_square(table.to_numpy() @ [1, 1j])
    if added := [node for node in absent if node in needed]:
        rows |= {str(node): row for row, node in enumerate(added, len(points))}
        under = np.linspace(0, 1, len(added) + 2)[1:-1] - 1j * _UNDER
        points = _in_unit_square(np.append(points, under))
    return {node: points[rows[str(node)]] for node in nodes if str(node) in rows}
