"""A fitted graph as a network."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from matplotlib.transforms import Bbox

from parsimon.estimators.graph_base import GraphModel
from parsimon.inference.certificate import SUSPECT, Certificate
from parsimon.reporting.graph import edge_findings, graph_summary
from parsimon.reporting.plots import style
from parsimon.reporting.plots.style import BLUE, INK, ORANGE, SLATE
from parsimon.runtime.threads import serial_blas
from parsimon.runtime.types import Array

_MOST_EDGES, _MOST_NODES, _FEW_NODES = 1000, 480, 40


def plot_network(model: Any, *, certificate: Certificate | None = None, ax: Axes | None = None) -> Axes:
    """The strongest edges of a graph, wider where stronger. A `certificate` makes the suspect ones faint and dashed."""
    import networkx

    style.require(model, GraphModel, "plot_network", "a fitted GraphicalLasso or MixedGraphicalModel")
    graph, count, ax = networkx.Graph(), 0, style.axes(ax)
    weights = model.edges_["weight"].to_numpy()
    for edge, weight in zip(model.structure_[:_MOST_EDGES], np.abs(weights), strict=False):
        if len(graph) + sum(node not in graph for node in edge) > _MOST_NODES:
            break
        graph.add_edge(*edge, length=1 + 2 * (1 - np.sqrt(weight / (abs(weights[0]) or 1))))
        count += 1
    if len(model.nodes_) <= _FEW_NODES or not count:
        graph.add_nodes_from(model.nodes_[:_FEW_NODES])
    with serial_blas():  # on such small matrices, threads only wait for each other
        places, weights = _layout(graph), weights[:count]
    findings = edge_findings(model, certificate)[:count] if certificate else []
    is_suspect = np.array([finding.status == SUSPECT for finding in findings] or [False] * count, dtype=bool)
    segments = np.array([[places[node] for node in edge] for edge in model.structure_[:count]]).reshape(-1, 2, 2)
    is_small = len(graph) <= _FEW_NODES
    colours = np.where(weights < 0, ORANGE, BLUE)
    widths = 0.5 + 3 * np.abs(weights) / np.abs(weights).max(initial=1e-300)
    widths *= 1 if is_small else 0.5
    dashes: Any = np.where(is_suspect, "--", "-").tolist()
    if count:
        opacity = np.where(is_suspect, 0.35 if is_small else 0.6, 0.85)
        ax.add_collection(LineCollection(list(segments), colors=colours, lw=widths, linestyles=dashes, alpha=opacity))
    points = np.array(list(places.values()))
    ax.scatter(points[:, 0], points[:, 1], s=22 if is_small else 4, color=INK, zorder=3)
    is_signed = graph_summary(model).has_signs(model)
    keys: list[tuple[Any, str, Any, str]] = [
        (weights > 0, BLUE, "-", "positive" if is_signed else "positive or unsigned"),
        (weights < 0, ORANGE, "-", "negative"),
        (is_suspect, SLATE, "--", "suspect"),
    ]
    if entries := [(Line2D([], [], color=c, linestyle=dash), words) for held, c, dash, words in keys if held.any()]:
        style.legend(ax, entries)
    ax.spines[:].set_visible(False)
    ax.set(xticks=[], yticks=[])
    ax.xaxis.label.set_fontsize("small")
    ax.margins(0.12, 0.07)
    ax.autoscale_view()
    style.note_cut(ax, count, len(model.edges_), "strongest of {} edges")
    _name_nodes(ax, {node: places[node] for node in sorted(graph, key=graph.degree, reverse=True)})
    if not count:
        style.note_cut(ax, len(graph), len(model.nodes_), "first of {} nodes")
    return ax


def _layout(graph: Any) -> dict[Any, Array]:
    """Each connected part gets a square of its own, and the squares fill shelves, largest first."""
    import networkx

    parts = sorted(networkx.connected_components(graph), key=len, reverse=True)
    sides = [len(part) ** 0.6 for part in parts]
    width = max(sides[0], 1.15 * float(np.linalg.norm(sides)))
    places: dict[Any, Array] = {}
    left, top, height = 0.0, 0.0, sides[0]
    for part, side in zip(parts, sides, strict=True):
        if left + side > width:
            left, top, height = 0.0, top - height, side
        piece = networkx.Graph()  # in the graph's order, since a set's order changes from run to run
        piece.add_nodes_from(node for node in graph if node in part)
        piece.add_edges_from(graph.edges(list(piece), data=True))
        radius = (side - 0.8) / 2
        if len(part) <= _FEW_NODES:
            inner = networkx.kamada_kawai_layout(piece, weight="length", scale=radius)
        else:  # rougher, but far quicker
            inner = networkx.spring_layout(piece, k=1.2 / len(part) ** 0.5, iterations=80, scale=radius, seed=0)
        places |= {node: place + np.array([left + side / 2, top - height / 2]) for node, place in inner.items()}
        left += side
    return places


def _name_nodes(ax: Axes, places: dict[Any, Array]) -> None:
    """A name goes above its node, or else below. One that would cover another name is left out."""
    taken: list[Bbox] = []
    is_small = len(places) <= _FEW_NODES
    size, point = 8 if is_small else 6, ax.figure.dpi / 72
    for text, place in zip(style.distinct_labels(list(places), 16), places.values(), strict=True):
        if len(taken) == _FEW_NODES:
            break
        x, y = ax.transData.transform(place) / point
        for rise in (size, -size):
            box = Bbox.from_bounds(x - 0.3 * size * len(text), y + rise - size / 2, 0.6 * size * len(text), size)
            if not box.count_overlaps(taken):
                taken.append(box)
                ax.annotate(
                    text, tuple(place), (0, rise), textcoords="offset points", ha="center", va="center", fontsize=size,
                    bbox={"color": "white", "alpha": 0.75, "pad": 0.3, "linewidth": 0}, in_layout=False,
                    **style.name_font(),
                )  # fmt: skip
                break
    style.note_cut(ax, len(taken), len(places), "names that fit, of {} nodes drawn")
