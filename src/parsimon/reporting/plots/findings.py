"""Plots of what the data support: a forest plot of sizes, and the findings along a spectrum."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from parsimon.inference.certificate import SUPPORTED
from parsimon.reporting.plots import style
from parsimon.reporting.plots.style import BLUE, GREY, INK, MOST_BARS, PALETTE, SLATE
from parsimon.reporting.spectrum import Spectrum
from parsimon.runtime.types import Array

_MOST_SETS = 4  # that a legend has room for
_FAINTEST, _STRONGEST = 0.12, 0.75  # the opacity of a set's least and most likely members
_NARROW, _WIDE = 1.7, 5  # spans of a log ratio: within the first ticks are even, and past the second they are decades


def draw_forest(effects: pd.DataFrame, measure: str, is_ratio: bool, ax: Axes) -> Axes:
    """`effects` are as `comparable_effects` gives them. A ratio is drawn by its logarithm."""
    ax, shown = style.axes(ax), effects[:MOST_BARS]
    rows, is_supported = np.arange(len(shown)), (shown["status"] == SUPPORTED).to_numpy()
    colours = np.where(is_supported, BLUE, SLATE).tolist()
    ax.axvline(0, color=INK, linewidth=0.8, linestyle="--")
    ax.scatter(shown["estimate"], rows, color=colours, marker="s", s=28, zorder=3)
    ends = shown[["lower", "upper", "estimate"]].to_numpy(float)
    reach = 1.5 * np.abs(ends[np.isfinite(ends)]).max(initial=0)  # where an interval without an end is cut
    lower, upper, _ = np.clip(ends, -reach, reach).T
    ax.hlines(rows, lower, upper, colors=colours, linewidth=1.8)
    if not is_supported.all():
        marks = dict(zip(shown["status"], colours, strict=True))
        style.legend(ax, [(Line2D([], [], color=colour, marker="s"), status) for status, colour in marks.items()])
    steps = ["" if step == 1 else f", per {step:g}" for step in shown["step"]]
    labels = style.distinct_labels(shown["name"].tolist(), 28)
    style.name_rows(ax, [label + step for label, step in zip(labels, steps, strict=True)])
    ax.set_ylim(len(shown) - 0.4, -0.6)
    ax.locator_params(axis="x", nbins=5)
    if is_ratio:
        _ratio_axis(ax)
    ax.set_xlabel(measure)
    style.note_cut(ax, len(shown), len(effects), "first of {}")
    return ax


def _ratio_axis(ax: Axes) -> None:
    """Round ratios, at their logarithms."""
    low, high = ax.get_xlim()
    if high - low <= _NARROW:
        ratios = np.array(MaxNLocator(4).tick_values(np.exp(low), np.exp(high)))
        ticks = np.log(ratios[ratios > 0])
    elif high - low <= _WIDE:
        ticks = np.log(np.outer([0.01, 0.1, 1, 10, 100], [1, 2, 5]).ravel())
    else:
        decades = MaxNLocator(5, integer=True).tick_values(low / np.log(10), high / np.log(10))
        ticks = np.log(10) * np.array(decades)
    ticks = ticks[(low <= ticks) & (ticks <= high)]
    with np.errstate(over="ignore"):
        ax.set_xticks(ticks, [f"{ratio:g}" for ratio in np.exp(ticks)])


def draw_spectrum(
    spectrum: Spectrum, slopes: Array, is_supported: Array, sets: Sequence[tuple[Any, Array]], mean: Array,
    ax: Axes,
) -> Axes:  # fmt: skip
    """The arrays have an entry for each position. A set is its name, and each position's probability."""
    ax, at = style.axes(ax), spectrum.positions
    entries: list[tuple[Any, str]] = []
    across, step = ax.get_xaxis_transform(), np.median(np.abs(np.diff(at)))
    width = max(step, np.ptp(at) / 300)
    for (name, chances), colour in zip(sets[:_MOST_SETS], PALETTE[1:], strict=False):
        members = np.flatnonzero(chances)
        opacity = _FAINTEST + (_STRONGEST - _FAINTEST) * chances[members] / chances.max()
        bands = [(position - width / 2, width) for position in at[members]]
        ax.broken_barh(bands, (0, 1), transform=across, facecolors=colour, alpha=opacity, linewidth=0)
        entries.append((Patch(color=colour, alpha=0.5), f"set of {style.label(name, 12)}"))
    if np.ptp(mean) > 0:
        kept, heights = style.outline(mean), 0.03 + 0.94 * (mean - mean.min()) / np.ptp(mean)
        entries.append((ax.plot(at[kept], heights[kept], transform=across, color=GREY, lw=1)[0], "mean spectrum"))
    ax.axhline(0, color=INK, linewidth=0.6)
    for is_drawn, colour, label in [(is_supported, BLUE, SUPPORTED), (~is_supported, INK, "selected")]:
        if len(columns := np.flatnonzero(is_drawn & (slopes != 0))):
            ax.vlines(at[columns], 0, slopes[columns], color=colour, linewidth=1.1)
            entries.append((ax.plot(at[columns], slopes[columns], "o", color=colour, markersize=3)[0], label))
    ax.set_xlim(at[0], at[-1])
    ax.set_xlabel(style.label(f"position ({spectrum.unit})" if spectrum.unit else "position", 40), **style.name_font())
    ax.set_ylabel("coefficient")
    style.legend(ax, entries, loc="lower right", bbox_to_anchor=(1, 1), ncols=4, borderaxespad=0)
    style.note_cut(ax, min(len(sets), _MOST_SETS), len(sets), "first of {} sets")
    return ax
