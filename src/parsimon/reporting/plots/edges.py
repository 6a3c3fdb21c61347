"""The sizes of edges with their intervals, or of their differences between two groups."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from parsimon.inference.support.finding import word
from parsimon.reporting.plots import style
from parsimon.reporting.plots.network import draw_on
from parsimon.reporting.plots.node_names import wrapped
from parsimon.reporting.plots.style import BLUE, INK, ORANGE, SLATE
from parsimon.runtime.errors import counted

_MOST_EDGES, _MOST_DIFFERENCES = 100, 30  # that a printed page holds; and enough to show those that come near
_ROW, _FRAME = 7.5, 60  # points
_TEXT = 6.0
_LETTERS = 20  # of a node's name


def plot_edges(source: Any, *, ax: Axes | None = None) -> Axes:
    """From a graph's certificate, the sizes of its edges with their intervals. From `compare`, their differences."""
    return draw_on(ax, edge_intervals(source))


@dataclass
class EdgeIntervals:
    rows: pd.DataFrame  # name, estimate, lower, upper and is_firm, the most important first
    measure: str
    most: int
    cut: str  # what the rows that are shown are, as `note_cut` words it
    keys: tuple[str, ...] = ()  # for firm rows and the others

    width = 340.0

    def draw(self, ax: Axes, may_grow: bool) -> Axes:
        figure: Any = style.axes(ax).figure
        room = self.most if may_grow else max(int(ax.bbox.height * 72 / figure.dpi / _ROW), 1)
        shown = self.rows[: min(room, self.most)].sort_values("estimate", ascending=False, kind="stable")
        if may_grow:
            figure.set_layout_engine("constrained")
            figure.set_size_inches(figure.get_figwidth(), (_FRAME + _ROW * max(len(shown), 6)) / 72)
        if not len(shown):
            return style.nothing(ax, "No edge has a size to show.")
        places, is_firm = np.arange(len(shown)), shown["is_firm"].to_numpy(bool)
        colours = np.select([~is_firm, shown["estimate"] < 0], [SLATE, ORANGE], BLUE)
        ax.axvline(0, color=INK, linewidth=0.6, linestyle="--")
        ax.hlines(places, shown["lower"], shown["upper"], colors=colours.tolist(), linewidth=1.2)
        fills = np.where(is_firm, colours, "white").tolist()
        ax.scatter(shown["estimate"], places, s=12, c=fills, edgecolors=colours.tolist(), linewidths=0.8, zorder=3)
        names = style.distinct_labels(shown["name"].tolist(), 44)
        ax.set_yticks(places, names, fontsize=_TEXT, **style.name_font())
        ax.set_ylim(len(shown) - 0.3, -0.7)
        ax.tick_params(axis="y", length=0)
        ax.tick_params(axis="x", labelsize=_TEXT + 1.5)
        ax.grid(color="#eceff2", linewidth=0.5)
        ax.set_axisbelow(True)
        ax.set_xlabel(self.measure, fontsize=_TEXT + 1.5, **style.name_font())
        if self.keys:
            marks = [
                Line2D([], [], color=edge, marker="o", mfc=fill, ms=4) for edge, fill in [(INK, INK), (SLATE, "w")]
            ]
            style.legend(ax, list(zip(marks, self.keys, strict=True)))
        style.note_cut(ax, len(shown), len(self.rows), self.cut)
        return ax


def _names(edges: list[tuple[Any, Any]]) -> list[str]:
    """Each node is shortened by itself, so that both ends show and no two nodes read alike."""
    nodes = list(dict.fromkeys(end for edge in edges for end in edge))
    short = dict(zip(nodes, wrapped(nodes, _LETTERS, 1), strict=True))
    return [word((short[first], short[second])) for first, second in edges]


def edge_intervals(source: Any) -> EdgeIntervals:
    if hasattr(source, "differences"):
        table = source.differences.dropna(subset="lower")
        rows = table.rename(columns={"difference": "estimate", "different": "is_firm"})
        rows["name"] = _names(list(zip(table["source"], table["target"], strict=True)))
        direction = style.label(source.direction, 50)
        measure = f"difference in {source.measure}, with {source.coverage} intervals\n({direction})"
        if unsized := len(source.different) - int(table["different"].sum()):
            measure += f"\nNot drawn, for having no interval: {counted(unsized, 'differing edge')}"
        most = min(max(_MOST_DIFFERENCES, len(source.different)), _MOST_EDGES)
        return EdgeIntervals(rows, measure, most, "clearest of {} pairs", ("differs", "not shown to differ"))
    if getattr(source, "noun", None) != "edge":
        raise ValueError("plot_edges takes the certificate of a graph, or the result of compare.")
    effects = source.effects.dropna(subset="lower").sort_values("estimate", key=abs, ascending=False, kind="stable")
    rows = effects.assign(name=_names(effects["name"].tolist()), is_firm=True)
    return EdgeIntervals(
        rows, f"{source.measure}, with {source.coverage} intervals", _MOST_EDGES, "strongest of {} edges"
    )
