"""A result as text, as a JSON record and as a figure."""

import json
import textwrap
from itertools import cycle
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from parsimon.reproduce.result import LEVEL, Panel, Result

_WIDTH = 100
HOW_TO_READ = textwrap.fill(
    f"Brackets hold {1 - LEVEL:.0%} intervals for the Monte Carlo error. A claim is reproduced if its interval meets "
    "the criterion throughout, not reproduced if it does so nowhere, and otherwise inconclusive. Verdicts are for our "
    "parameters, since the papers leave most of theirs out.",
    _WIDTH,
)


def _paragraph(text: str, indent: int = 2) -> str:
    return textwrap.fill(text, _WIDTH, initial_indent=" " * indent, subsequent_indent=" " * (indent + 2))


def _table(frame: pd.DataFrame) -> str:
    cells = frame.map(lambda cell: f"{cell:.3f}" if isinstance(cell, float) else str(cell))
    widths = {name: max(len(name), column.str.len().max()) + 1 for name, column in cells.items()}
    return textwrap.indent(cells.to_string(index=False, col_space=widths), " ")


def as_text(name: str, result: Result) -> str:
    heading = f"{name}: {result.title}"
    lines = [heading, "=" * len(heading), "", "Parameters"]
    lines += [_paragraph(f"{key}: {value}.") for key, value in result.parameters.items()]
    for caption, frame in result.tables.items():
        lines += ["", textwrap.fill(caption, _WIDTH), _table(frame)]
    lines += ["", "Claims"]
    for claim in result.claims:
        lines.append(_paragraph(f"{claim.verdict.upper()}. {claim.statement}"))
        lines += [_paragraph(f"Criterion: {claim.criterion}.", 6), _paragraph(f"Found: {claim.found}.", 6)]
    return "\n".join([*lines, "", "Notes", *map(_paragraph, result.notes), ""])


def as_record(result: Result) -> dict[str, Any]:
    return {
        "title": result.title,
        "parameters": result.parameters,
        "claims": [claim._asdict() for claim in result.claims],
        "notes": result.notes,
        "data": json.loads(result.data.to_json(orient="records")),
    }


def _draw(panel: Panel, data: pd.DataFrame, ax: Axes) -> None:
    markers = cycle("os^D")
    if panel.where:
        data = data[data[panel.where[0]] == panel.where[1]]
    for label, rows in data.groupby(panel.by, sort=False) if panel.by else [(None, data)]:
        for y in panel.y:
            is_estimate = f"{y} lower" in rows
            style = f"{next(markers)}-" if is_estimate else "--"
            (line,) = ax.plot(rows[panel.x], rows[y], style, markersize=5, fillstyle="none", label=label or y)
            if is_estimate:
                band = rows[f"{y} lower"], rows[f"{y} upper"]
                ax.fill_between(rows[panel.x], *band, color=line.get_color(), alpha=0.15, linewidth=0)
    ax.set(title=panel.title, xlabel=panel.x, ylabel=panel.y_label)
    for axis in panel.log:
        ax.set(**{f"{axis}scale": "log"})
        ticks = getattr(ax, f"{axis}axis")
        ticks.set_major_locator(LogLocator(subs=(1, 3)))
        ticks.set_major_formatter("{x:,g}")
        ticks.set_minor_formatter("")
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(frameon=False, loc="upper center", bbox_to_anchor=(0.5, -0.15), ncols=2)


def as_figure(result: Result) -> Figure:
    figure = Figure(figsize=(5 * len(result.panels), 4.4), dpi=100, layout="constrained")
    figure.suptitle(result.title)
    for i, panel in enumerate(result.panels):
        _draw(panel, result.data, figure.add_subplot(1, len(result.panels), i + 1))
    return figure
