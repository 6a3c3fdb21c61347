"""A fitted graph as a network, and those of two groups beside their differences."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from parsimon.estimators.graph_base import GraphModel
from parsimon.inference.certificate import Certificate
from parsimon.inference.comparison.result import Comparison
from parsimon.reporting.edge_table import compared_edges, drawn_edges, strokes
from parsimon.reporting.node_groups import node_groups
from parsimon.reporting.placement import given_places, network_layout, spring_layout
from parsimon.reporting.plots import style
from parsimon.reporting.plots.drawing import Drawing, NetworkPanel

_NEEDED = 20  # of each panel's strongest edges, which are drawn even if a layout lacks their ends


def plot_network(
    model: Any, *, certificate: Certificate | None = None, groups: Any = None, layout: Any = None, labels: Any = None,
    ax: Axes | None = None,
) -> Axes:  # fmt: skip
    """The edges of a graph: wider where stronger, and dashed where negative.

    Parameters
    ----------
    certificate : Certificate, optional
        With it, widths are the unshrunk sizes, an edge without support is a dotted hairline, and a ring shows each
        node's predictability.
    groups : mapping, optional
        Each node's group, or each group's names and patterns, as in `{"mood": "phq*"}`. By default, names that share
        a stem share a colour. `{}` gives no colours.
    layout : DataFrame or mapping, optional
        Each node's `x` and `y`, as `network_layout` gives them.
    labels : mapping, optional
        Words to show in place of nodes' names.
    """
    return draw_on(ax, network_drawing(model, certificate, groups, layout, labels))


def plot_comparison(
    comparison: Comparison, *, groups: Any = None, layout: Any = None, labels: Any = None, ax: Axes | None = None
) -> Axes:
    """The networks of two groups and the edges that differ, on one layout and one scale. See `plot_network`."""
    return draw_on(ax, comparison_drawing(comparison, groups, layout, labels))


def draw_on(ax: Axes | None, drawing: Any) -> Axes:
    """Or on a new figure, of the size that the drawing needs."""
    if ax is not None:
        return drawing.draw(ax, may_grow=False)
    from matplotlib import pyplot

    return drawing.draw(pyplot.subplots(figsize=(drawing.width / 72,) * 2)[1], may_grow=True)


def network_drawing(model: Any, certificate: Certificate | None, groups: Any, layout: Any, labels: Any) -> Drawing:
    style.require(model, GraphModel, "plot_network", "a fitted GraphicalLasso or MixedGraphicalModel")
    panel, measure = NetworkPanel(drawn_edges(model, certificate)), "weight, after shrinkage"
    if certificate is not None and not certificate.untested:
        panel, measure = panel._replace(rings=certificate.nodes["predictability"].to_dict()), certificate.measure
    layout = network_layout(model, certificate) if layout is None else layout
    return _drawing([panel], measure, model.nodes_, groups, layout, labels)


def comparison_drawing(comparison: Comparison, groups: Any, layout: Any, labels: Any) -> Drawing:
    if not hasattr(comparison, "differences"):
        raise ValueError(f"plot_comparison takes the result of compare; got {type(comparison).__name__}.")
    # Both groups get the same edges. Else the smaller would look sparser, only for having less evidence.
    edges = compared_edges(comparison)
    panels = [
        NetworkPanel(strokes(edges, edges[side], edges["signed"]), title)
        for side, title in zip(("first", "second"), comparison.titles, strict=True)
    ]
    if len(different := edges[edges["different"]]):
        title = f"Differences: {comparison.direction}"
        panels.append(NetworkPanel(strokes(different, different["difference"], different["signed"]), title))
    layout = spring_layout(comparison.nodes, edges) if layout is None else layout
    drawing = _drawing(panels, comparison.measure, comparison.nodes, groups, layout, labels)
    return drawing if len(different) else replace(drawing, remark=f"No edge is shown to differ at {comparison.rate}")


def _drawing(
    panels: list[NetworkPanel], measure: str, nodes: Sequence[Any], groups: Any, layout: Any, labels: Any
) -> Drawing:
    if not (labels is None or isinstance(labels, Mapping | pd.Series)):
        raise ValueError("labels must map nodes to the words that stand for them.")
    words = {} if labels is None else dict(labels.items())
    needed = {end for panel in panels for side in ("source", "target") for end in panel.edges[side][:_NEEDED]}
    return Drawing(panels, given_places(layout, nodes, needed), node_groups(groups, nodes), words, measure, len(nodes))
