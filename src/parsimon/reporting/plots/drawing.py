"""Networks side by side on one layout, above their legends. The axes' units are points, and a place is complex."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PatchCollection
from matplotlib.colors import to_rgb
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.patches import Circle, Wedge
from scipy.spatial.distance import pdist

from parsimon.reporting.edge_table import FEW_NODES, NEGATIVE, POSITIVE, UNSIGNED, UNSUPPORTED
from parsimon.reporting.plots.node_names import beside, extents, font, wrapped
from parsimon.reporting.plots.style import BLUE, GREY, INK, ORANGE, SLATE
from parsimon.runtime.cached import cached_property
from parsimon.runtime.errors import counted

# A colour and dashes for each kind of edge. The dashes tell them apart without the colour.
_STROKES: dict[str, tuple[str, tuple[float, ...]]] = {
    POSITIVE: (BLUE, ()), NEGATIVE: (ORANGE, (4, 2)), UNSIGNED: (SLATE, ()), UNSUPPORTED: (GREY, (0.7, 1.6)),
}  # fmt: skip
# Paul Tol's light colours, for black text and colour-blind readers, then three darker ones.
_FILLS = [
    "#77aadd", "#ee8866", "#eedd88", "#44bb99", "#ffaabb", "#99ddff", "#bbcc33", "#dddddd", "#aa77cc", "#aa8855",
    "#cc5577", "#778899",
]  # fmt: skip
_PLAIN_FILL = "#dde6ee"
_MOST_EDGES, _LONGEST_CODE = 1000, 4
_MOST_AVOIDED = 250  # of the strongest edges, which names keep off
_TEXT, _SMALL_TEXT, _TITLE = 7.5, 5.5, 9.0
_LARGEST_RADIUS, _RING, _MARGIN = 16.0, 0.24, 5.0  # a ring's width is a share of the radius
_HAIRLINE, _WIDEST, _PALEST = 0.5, 5.0, 0.4
_MOST_FOR_NAMES = 0.1  # of a panel's area: more would hide the edges
_MOST_FOR_LEGENDS = 0.55  # of the height of axes that cannot grow


class NetworkPanel(NamedTuple):
    edges: pd.DataFrame  # source, target, size and kind, the most important first
    title: str = ""
    rings: dict[Any, float] | None = None  # the share of each node's ring that is filled


class _Names(NamedTuple):
    texts: list[str]
    size: float
    radius: float
    offsets: Any  # from each node, or NaN for a name that has no room


@dataclass
class Drawing:
    panels: Sequence[NetworkPanel]
    places: dict[Any, complex]  # in the unit square
    groups: dict[Any, Any]
    labels: dict[Any, Any]  # in place of the nodes' own names
    measure: str  # what an edge's width shows
    total_nodes: int
    remark: str = ""

    def __post_init__(self) -> None:
        self._nodes, self._unit = list(self.places), np.array(list(self.places.values()))
        self._is_small = len(self._nodes) <= FEW_NODES
        self._titles = [self.labels.get(node, node) for node in self._nodes]
        self._codes = wrapped(self._nodes, _LONGEST_CODE + 1, 1)  # what a key explains: short names, or else numbers
        if max(map(len, self._codes)) > _LONGEST_CODE or not self.labels:
            self._codes = [str(number + 1) for number in range(len(self._nodes))]
        groups = dict.fromkeys(self.groups.values())
        fills = _FILLS if len(groups) <= len(_FILLS) else [colormaps["tab20"](index) for index in range(len(groups))]
        self._colours = dict(zip(groups, fills, strict=False))
        plain = "white" if groups else _PLAIN_FILL
        self._fills = [self._colours.get(self.groups.get(node), plain) for node in self._nodes]

    @cached_property
    def _edges(self) -> list[pd.DataFrame]:
        """Those that are drawn in each panel, with the positions of their ends among the nodes."""
        nodes, shown = pd.Index(self._nodes, tupleize_cols=False), []
        for edges, _, _ in self.panels:
            ends = edges.assign(source=nodes.get_indexer(edges["source"]), target=nodes.get_indexer(edges["target"]))
            shown.append(ends[(ends["source"] >= 0) & (ends["target"] >= 0)][:_MOST_EDGES])
        return shown

    @cached_property
    def _largest(self) -> float:
        sizes = [edges["size"][edges["kind"] != UNSUPPORTED].to_numpy(float) for edges in self._edges]
        return float(np.abs(np.concatenate(sizes)).max(initial=0))

    @cached_property
    def _kinds(self) -> set[str]:
        return {kind for edges in self._edges for kind in edges["kind"]}

    @property
    def _fades(self) -> bool:
        """Whether weak edges are paler. In greyscale, a pale one could be taken for one with no sign."""
        return self._is_small and UNSIGNED not in self._kinds

    @property
    def width(self) -> float:
        """One that suits it, and fits a printed page."""
        return 500.0 if len(self.panels) > 1 else float(np.clip(70 * np.sqrt(len(self._nodes)), 290, 500))

    def draw(self, ax: Axes, may_grow: bool) -> Axes:
        """If it `may_grow`, the axes fill their figure, whose height is then set."""
        figure: Any = ax.figure
        if may_grow:
            figure.set_layout_engine("none")
            ax.set_position((0, 0, 1, 1))
        width, height = ax.bbox.size * 72 / figure.dpi
        self._columns = min(len(self.panels), 2) if may_grow else len(self.panels)
        self._rows, self._head = -(-len(self.panels) // self._columns), 2 * _TITLE * (len(self.panels) > 1)
        for key_lines in (0, 3, 1, 0):  # the names themselves, a key, a shorter one, and else those names that fit
            legends = self._legends(ax, width, key_lines)
            below = sum(tall for _, tall in legends) + _MARGIN
            side = width / self._columns
            if not may_grow:
                side = min(side, max(height - below, height / 4) / self._rows - self._head)
            names = self._names(side, bool(key_lines))
            has_room = may_grow or not key_lines or below < _MOST_FOR_LEGENDS * height
            if not self._is_small or (has_room and np.isfinite(names.offsets).all()):
                break
        if may_grow:
            height = self._rows * (side + self._head) + below
            figure.set_size_inches(width / 72, height / 72)
        ax.set(xlim=(0, width), ylim=(0, height), aspect="equal")
        ax.set_axis_off()
        self._draw_panels(ax, complex(width / 2, height), side, names)
        top = height - self._rows * (side + self._head)
        for legend, tall in legends:
            legend.set_bbox_to_anchor((width / 2, top), ax.transData)
            ax.add_artist(legend).set(in_layout=False, clip_on=False)
            top -= tall
        return ax

    def _draw_panels(self, ax: Axes, top: complex, side: float, names: _Names) -> None:
        """In rows, each centred under `top`."""
        for index, (panel, edges) in enumerate(zip(self.panels, self._edges, strict=True)):
            row, column = divmod(index, self._columns)
            across = min(self._columns, len(self.panels) - row * self._columns)
            corner = top + complex((column - across / 2) * side, -(row + 1) * (side + self._head))
            points = corner + self._points(side, names.radius, names.offsets.any())
            self._draw_edges(ax, points, edges[::-1])
            self._draw_nodes(ax, points, names, panel.rings)
            if panel.title:
                (title,) = wrapped([panel.title], int(side / (0.62 * _TITLE)), 1)
                ax.text(corner.real + side / 2, corner.imag + side + 2, title, ha="center", **font(_TITLE))

    def _points(self, side: float, radius: float, has_names_beside: bool) -> Any:
        margin = _MARGIN + radius * (1 + _RING) + 0.06 * side * (has_names_beside and self._is_small)
        return complex(margin, margin) + self._unit * (side - 2 * margin)

    def _names(self, side: float, has_key: bool) -> _Names:
        count, inside = len(self._nodes), np.zeros(len(self._nodes), complex)
        nearest = pdist(np.column_stack([self._unit.real, self._unit.imag])).min(initial=1)
        spacing = 0.85 * side * max(nearest, 0.4 / np.sqrt(count))  # a user's layout may have nodes that touch
        largest = min(_LARGEST_RADIUS, 0.4 * spacing / (1 + _RING))
        texts = self._codes if has_key else wrapped(self._titles, 16, 2)
        if self._is_small:
            needed = np.hypot(*extents(texts, 1.0).T).max() / 2  # the radius for a font of size 1
            size = min(_TEXT, largest / needed)
            if has_key or size >= (_SMALL_TEXT if max(map(len, texts)) <= _LONGEST_CODE else _TEXT):
                return _Names(texts, size, min(largest, max(needed * size + 1, min(10, side / 32))), inside)
        size, radius = (_TEXT, min(largest, 8)) if self._is_small else (_SMALL_TEXT, min(0.3 * spacing, 4))
        sizes, points = extents(texts, size), self._points(side, radius, True)
        edges = pd.concat(self._edges)
        ends = edges[["source", "target"]].to_numpy(int)
        strengths = np.bincount(ends.ravel(), np.abs(edges["size"].to_numpy(float)).repeat(2), count)
        order = np.argsort(-strengths, kind="stable")
        fitting = np.count_nonzero(sizes[order].prod(axis=1).cumsum() <= _MOST_FOR_NAMES * side**2)
        offsets, outer = inside + np.nan, radius * (1 + _RING * self._is_small)
        segments, frame = points[ends[:_MOST_AVOIDED]], (0j, complex(side, side))
        offsets[order] = beside(points[order], outer, sizes[order[:fitting]], segments, frame)
        return _Names(texts, size, radius, offsets)

    def _stroke(self, kind: str, size: float) -> tuple[Any, float, Any]:
        """A colour, a width and a style. Matplotlib would stretch the dashes with the width."""
        (colour, dashes), widest = _STROKES[kind], _WIDEST if self._is_small else 0.6 * _WIDEST
        width = _HAIRLINE if kind == UNSUPPORTED else max(widest * abs(size) / (self._largest or 1), _HAIRLINE)
        depth = min(_PALEST + width / widest, 1) if self._fades and kind != UNSUPPORTED else 1
        return (
            1 - depth * (1 - np.array(to_rgb(colour))),
            width,
            (0, [dash * (1 + width / 6) / width for dash in dashes]) if dashes else "-",
        )

    def _draw_edges(self, ax: Axes, points: Any, edges: pd.DataFrame) -> None:
        if len(edges):
            ends = points[edges[["source", "target"]].to_numpy(int)]
            colours, widths, styles = zip(*map(self._stroke, edges["kind"], edges["size"]), strict=True)
            segments = list(np.stack([ends.real, ends.imag], axis=-1))
            opacity = 1.0 if self._is_small else 0.8
            ax.add_collection(LineCollection(segments, colors=colours, lw=widths, linestyles=styles, alpha=opacity))

    def _draw_nodes(self, ax: Axes, points: Any, names: _Names, rings: dict[Any, float] | None) -> None:
        centres, radius = [(point.real, point.imag) for point in points], names.radius
        shapes: list[Any] = []
        for node, centre, fill in zip(self._nodes, centres, self._fills, strict=True):
            if rings and self._is_small:
                outer, turn = radius * (1 + _RING), 360 * rings[node]
                shapes.append(Circle(centre, outer, facecolor="white", edgecolor=INK, linewidth=0.4))
                shapes += [Wedge(centre, outer, 90 - turn, 90, facecolor=INK, linewidth=0)] * (turn > 0)
            shapes.append(
                Circle(centre, radius, facecolor=fill, edgecolor=INK, linewidth=0.5 if self._is_small else 0.3)
            )
        ax.add_collection(PatchCollection(shapes, match_original=True, zorder=3))
        backing = {"color": "white", "alpha": 0.8, "pad": 0.4, "linewidth": 0}
        for text, centre, point, offset in zip(names.texts, centres, points, names.offsets, strict=True):
            if np.isfinite(spot := point + offset):
                ax.annotate(
                    text, centre, (spot.real, spot.imag), ha="center", va="center_baseline" if not offset else "center",
                    bbox=backing if offset else None, in_layout=False, zorder=4, **font(names.size),
                )  # fmt: skip

    def _legends(self, ax: Axes, width: float, key_lines: int) -> list[tuple[Legend, float]]:
        """Each with its height."""
        names = wrapped(list(self._colours), 32, 1)
        blocks = [[(_disc(fill), name) for fill, name in zip(self._colours.values(), names, strict=True)]]
        blocks += [self._kind_entries(), self._scale_entries(), self._cut_entries()]
        if key_lines:
            texts = wrapped(self._titles, max(int((width / 2 - 45) / (0.55 * _TEXT)), 12), key_lines)
            key = zip(self._fills, self._codes, texts, strict=True)
            blocks.append([(_disc(fill), f"{code}: {text}") for fill, code, text in key])
        return [_legend(ax, entries, width) for entries in blocks if entries]

    def _line(self, kind: str, size: float, colour: str | None = None) -> Line2D:
        _, width, dashes = self._stroke(kind, size)
        return Line2D(
            [], [], color=colour or _STROKES[kind][0], linewidth=width, linestyle=dashes, solid_capstyle="butt"
        )

    def _kind_entries(self) -> list[tuple[Any, str]]:
        entries = [(self._line(kind, 0.4 * self._largest), kind) for kind in _STROKES if kind in self._kinds]
        if self._is_small and any(panel.rings for panel in self.panels):
            ring = _disc(INK, fillstyle="right", markerfacecoloralt="white")
            entries.append(((ring, _disc("white", markersize=4.5)), "predictability"))  # type: ignore[arg-type]
        return entries

    def _scale_entries(self) -> list[tuple[Any, str]]:
        rounds = np.outer(10.0 ** np.arange(-4, 2), [1, 2, 5]).ravel()
        sizes = rounds[rounds <= self._largest][-3:]
        entries = [(self._line(POSITIVE, size, INK), f"{size:g}") for size in sizes]
        return [(_NO_MARK, f"{self.measure}:"), *entries] if entries else []

    def _cut_entries(self) -> list[tuple[Any, str]]:
        """The remark, and what is left out."""
        drawn, total = sum(map(len, self._edges)), sum(len(panel.edges) for panel in self.panels)
        parts = [f"{drawn:,} of {counted(total, 'edge')}, strongest first"] * (drawn < total)
        parts += [f"{len(self._nodes)} of {self.total_nodes:,} nodes"] * (len(self._nodes) < self.total_nodes)
        parts += ["the names that fit"] * (not self._is_small)
        lines = [self.remark] * bool(self.remark) + [f"Shown: {'; '.join(parts)}"] * bool(parts)
        return [(_NO_MARK, line) for line in lines]


_NO_MARK = Line2D([], [], linestyle="none")


def _disc(fill: Any, **settings: Any) -> Line2D:
    settings = {"markersize": 7.5, "markeredgewidth": 0.5, "markeredgecolor": INK, **settings}
    return Line2D([], [], linestyle="none", marker="o", markerfacecolor=fill, **settings)


def _legend(ax: Axes, entries: Sequence[tuple[Any, str]], width: float) -> tuple[Legend, float]:
    """In as few rows as the width allows, with its height."""
    handles, texts = zip(*entries, strict=True)
    mark = 0.9 if all(getattr(handle, "get_marker", str)() == "o" for handle in handles) else 1.9  # in font sizes
    widths = extents(texts, _TEXT)[:, 0] + _TEXT * (mark + 1.4)

    def fits(columns: int) -> bool:
        return sum(part.max() for part in np.array_split(widths, columns)) <= width

    rows = next((rows for rows in range(1, len(texts)) if fits(-(-len(texts) // rows))), len(texts))
    # The words are set afterwards, because Matplotlib drops an entry that starts with an underscore.
    legend = Legend(
        ax, handles, ["\n" * text.count("\n") for text in texts], loc="upper center", ncols=-(-len(texts) // rows),
        frameon=False, fontsize=_TEXT, handlelength=mark, handletextpad=0.4, columnspacing=1.0, labelspacing=0.3,
        borderpad=0.3, borderaxespad=0,
    )  # fmt: skip
    for shown, text in zip(legend.get_texts(), texts, strict=True):
        shown.set(text=text, **font(_TEXT))
    return legend, legend.get_window_extent().height * 72 / ax.figure.dpi
