"""What the plots share: colours, axes, and labels that stay text."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any
from unicodedata import east_asian_width

import numpy as np
from matplotlib import font_manager, rcParams
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator
from sklearn.utils.validation import check_is_fitted

from parsimon.inference.certificate import SUPPORTED, SUSPECT, Finding
from parsimon.runtime.errors import printable
from parsimon.runtime.names import distinct
from parsimon.runtime.types import Array, Indices

# Okabe and Ito's colours, which stay apart under colour blindness.
BLUE, ORANGE, GREEN, GREY, INK = "#0072b2", "#d55e00", "#009e73", "#aab1b9", "#22272e"
SLATE = "#8a939d"  # a grey that shows in thin marks
PALETTE = [BLUE, ORANGE, GREEN, "#cc79a7", "#e69f00", "#56b4e9"]
MOST_BARS = 15
_TICKS_BY_DECADES = [(2.4, (1,)), (1.5, (1, 3)), (-1, (1, 2, 5))]  # an axis gets a handful, however long it is
_STRETCHES = 800  # more than a plot has pixels across
_OTHER_SCRIPTS = (
    "Noto Sans CJK JP", "PingFang SC", "Hiragino Sans", "Microsoft YaHei", "Yu Gothic", "Malgun Gothic", "Nirmala UI",
    "Noto Sans Devanagari", "Noto Sans Thai", "Arial Unicode MS",
)  # fmt: skip


def require(model: Any, kind: Any, function: str, wanted: str) -> None:
    if not isinstance(model, kind):
        raise ValueError(f"{function} takes {wanted}; got {type(model).__name__}.")
    check_is_fitted(model)


def axes(ax: Axes | None) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def effect_label(spreads: Array | None) -> str:
    return "coefficient" if spreads is None else "effect of one standard deviation"


def label(name: Any, width: int = 24) -> str:
    """A user's name, shortened in the middle, with no dollar sign that Matplotlib would read as mathematics."""
    text = printable(name)
    if any(east_asian_width(letter) == "W" for letter in text):
        width //= 2
    if len(text) > width:
        text = f"{text[: width // 2]}…{text[width // 2 + 1 - width :]}"
    return text.replace("$", r"\$")


def distinct_labels(names: Sequence[Any], width: int = 24) -> list[str]:
    """Up to twice as wide, if shortening would make two the same. Past that they are numbered."""
    for wider in range(width, 2 * width + 1):
        if len(set(labels := [label(name, wider) for name in names])) == len(labels):
            return labels
    return distinct(label(name, width) for name in names)


@cache
def _fonts_for_other_scripts() -> list[str]:
    installed = set(font_manager.get_font_names())
    return [font for font in _OTHER_SCRIPTS if font in installed]


def name_font() -> dict[str, Any]:
    """Text properties for users' names, which may be in any script."""
    return {"usetex": False, "family": [*rcParams["font.family"], *_fonts_for_other_scripts()]}


def legend(ax: Axes, entries: Sequence[tuple[Any, str]], **placing: Any) -> None:
    """By default in a row above the plot."""
    placing = placing or {"loc": "lower right", "bbox_to_anchor": (1, 1), "ncols": len(entries), "borderaxespad": 0}
    # The words are set afterwards, because Matplotlib drops an entry that starts with an underscore.
    box = ax.legend(
        [handle for handle, _ in entries], [""] * len(entries), frameon=False, fontsize="small", handlelength=1.3,
        columnspacing=1.1, handletextpad=0.5, **placing,
    )  # fmt: skip
    for text, (_, words) in zip(box.get_texts(), entries, strict=True):
        text.set(text=words, **name_font())


def status_colours(ax: Axes, findings: dict[Any, Finding], items: Iterable[Any]) -> list[str]:
    """A colour for each item, by its status. The legend explains them."""
    statuses = [findings.get(item, Finding()).status for item in items]
    colours = {SUPPORTED: BLUE, SUSPECT: GREY}
    if entries := [(Patch(color=colour), status) for status, colour in colours.items() if status in statuses]:
        legend(ax, entries)
    return [colours.get(status, GREY if entries else BLUE) for status in statuses]


def name_rows(ax: Axes, names: Sequence[str]) -> None:
    """Rows from the top down, with room for a few even if there are fewer."""
    ax.set_yticks(range(len(names)), names, fontsize="small", **name_font())
    ax.set_ylim(max(len(names), 4) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)


def note_cut(ax: Axes, shown: int, total: int | np.integer, words: str) -> None:
    """Say so if the plot leaves something out. `words` is such as "largest of {} coefficients"."""
    if shown < total:
        ax.set_xlabel(f"{ax.get_xlabel()}\n(the {shown:,} {words.format(f'{total:,}')})".strip())


def nothing(ax: Axes, words: str) -> Axes:
    ax.text(0.5, 0.5, words, ha="center", va="center", transform=ax.transAxes)
    ax.set_axis_off()
    return ax


def alpha_axis(ax: Axes, alphas: Array) -> None:
    """From the empty model on the left. Plain tick labels spare the start-up of Matplotlib's formula parser."""
    if alphas.min() > 0:
        decades = np.log10(alphas.max() / alphas.min())
        ticks = next(ticks for least, ticks in _TICKS_BY_DECADES if decades > least)
        ax.set_xscale("log")
        ax.xaxis.set_major_locator(LogLocator(subs=ticks))
        ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:.3g}"))
        ax.xaxis.set_minor_locator(NullLocator())
    ax.xaxis.set_inverted(True)
    ax.set_xlabel("alpha (the penalty weakens to the right)")


def outline(values: Array) -> Indices:
    """The points of a long line that show at a plot's resolution: the ends and extremes of each short stretch."""
    if len(values) <= 4 * _STRETCHES:
        return np.arange(len(values))
    ends = np.linspace(0, len(values), _STRETCHES + 1).astype(int)
    stretches = zip(ends[:-1], np.split(values, ends[1:-1]), strict=True)
    return np.unique([start + np.array([0, part.argmin(), part.argmax(), len(part) - 1]) for start, part in stretches])
