"""A signal with its fit and its change points, or a fitted image."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import dates
from matplotlib.axes import Axes

from parsimon.estimators.display import presentation_of
from parsimon.estimators.linear import SparseRegressor
from parsimon.inference.certificate import Certificate
from parsimon.penalties.presentation import Line
from parsimon.reporting.line import (
    distinct_rows,
    fitted_values,
    is_series,
    is_several,
    observed_values,
    series_names,
    signal_line,
    within_span,
)
from parsimon.reporting.plots import style
from parsimon.reporting.plots.style import BLUE, GREY, INK, ORANGE, SLATE
from parsimon.runtime.types import Array

_MOST_DOTS, _MOST_MARKS, _MOST_STACKED = 1500, 100, 8
_MOST_CYCLES = 30  # more would paint over the data
_PALE_BLUE = "#56b4e9"
_BAND, _TRIMMED = 0.8, 0.005  # of its row, what a stacked series fills; and the share of its values beyond each edge


def draw_style(line: Line) -> str:
    return "default" if line.degree else "steps-post"


def as_places(positions: Any) -> Array:
    """As Matplotlib places them. Dates keep their own time zone's clock."""
    index = pd.Index(positions)
    if isinstance(index, pd.DatetimeIndex):
        return dates.date2num(index.tz_localize(None).to_numpy())
    return (index / pd.Timedelta(days=1) if index.dtype.kind == "m" else index).to_numpy(float)


def position_axis(ax: Axes, positions: pd.Index) -> None:
    if isinstance(positions, pd.DatetimeIndex):
        ax.xaxis.set_major_locator(locator := dates.AutoDateLocator(minticks=3, maxticks=7))
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))
    ax.set_xlabel(style.label("position" if positions.name is None else positions.name, 40), **style.name_font())


def plot_signal(
    model: Any, y: Any, *, certificate: Certificate | None = None, name: Any = None, ax: Axes | None = None
) -> Axes:
    """The data and the fit of a model with `X=None`. With a `certificate`, that fit has only the supported changes.

    `name` labels the vertical axis. Of an image, the fit alone is shown. Several series are stacked.
    """
    style.require(model, SparseRegressor, "plot_signal", "a SparseRegressor fitted to a signal")
    if "image" in presentation_of(model).pictures():
        ax = style.axes(ax)
        ax.figure.colorbar(ax.imshow(fitted_values(model).reshape(model.penalty.shape)), ax=ax, label="fitted value")
        return ax
    if not (is_series(model) or is_several(model)):
        raise ValueError(
            "plot_signal needs a model fitted with X=None: to one y under Trend, or Fused with no edges, or to several "
            "under Trend(shared=True)."
        )
    line, fitted, values = signal_line(model), fitted_values(model), observed_values(model, y)
    rows, series, ax = distinct_rows(line.positions), getattr(certificate, "series", None), style.axes(ax)
    at = as_places(line.positions)
    trend = within_span(fitted[rows], line.positions, values) if series is None else series.trend
    position_axis(ax, line.positions)
    if is_several(model):
        entries = _draw_stack(ax, at, values, at[rows], trend, series_names(y), series)
    else:
        entries = [(_draw_data(ax, at, values, is_joined=bool(series and series.allowance)), "data")]
        if series is not None and series.periods and np.ptp(at) < _MOST_CYCLES * min(series.periods):
            entries.append((_draw_fit(ax, at[rows], series.fitted, color=_PALE_BLUE, linewidth=0.8), "with season"))
        entries.append((_draw_fit(ax, at[rows], trend), "fit" if series is None or not series.periods else "trend"))
        name = getattr(y, "name", None) if name is None else name
        ax.set_ylabel(style.label("value" if name is None else name, 30), **style.name_font())
    if certificate is not None:
        entries += mark_changes(ax, certificate, with_suspects=False)
    style.legend(ax, entries)
    return ax


def _draw_data(ax: Axes, at: Array, values: Array, size: float = 1.0, is_joined: bool = False) -> Any:
    """As dots, unless they are many or follow each other."""
    order = np.argsort(at, kind="stable")
    seen = order[np.isfinite(values[order])]
    if len(seen) <= _MOST_DOTS and not is_joined:
        return ax.plot(at[seen], values[seen], ".", color=SLATE, markersize=size * (4 if len(seen) < 400 else 2))[0]
    seen = seen[style.outline(values[seen])]
    return ax.plot(at[seen], values[seen], color=SLATE if is_joined else GREY, linewidth=0.7 * size)[0]


def _draw_fit(ax: Axes, at: Array, fitted: Array, color: str = BLUE, linewidth: float = 1.8) -> Any:
    """Levels are drawn as steps."""
    known = np.flatnonzero(np.isfinite(fitted))
    kept, is_flat = known[style.outline(fitted[known])], 2 * np.count_nonzero(np.diff(fitted[known])) < len(known)
    return ax.plot(at[kept], fitted[kept], color=color, lw=linewidth, drawstyle=draw_style(Line(int(not is_flat))))[0]


def stacked_series(series: Any, count: int) -> list[int]:
    """Those that a picture has room for: the clearest of each change, then the next clearest, and so on."""
    ranked = [
        (not move.is_shown, rank, -abs(move.strength), move.series)
        for change in getattr(series, "changes", ())
        for rank, move in enumerate(change.moves[:_MOST_STACKED])
    ]
    return sorted(list(dict.fromkeys([*(each[-1] for each in sorted(ranked)), *range(count)]))[:_MOST_STACKED])


def _draw_stack(
    ax: Axes, at: Array, values: Array, points: Array, fitted: Array, names: list[str], series: Any
) -> list[tuple[Any, str]]:
    """Each series in a band of its own, on its own scale."""
    shown = stacked_series(series, len(names))
    labels = style.distinct_labels([names[j] for j in shown], 14)
    bands: list[tuple[Array, Array, Array | None]] = [(at, values[:, j], fitted[:, j]) for j in shown]
    if getattr(series, "combined", None) is not None:
        labels, bands = ["(all, pooled)", *labels], [(points, series.combined, None), *bands]
    for band, (places, own, fit) in enumerate(bands):
        # An outlier may not flatten the rest.
        low, high = np.nanquantile(own, [_TRIMMED, 1 - _TRIMMED])
        low, high = (low, high) if fit is None else (min(low, np.nanmin(fit)), max(high, np.nanmax(fit)))
        middle, height = (low + high) / 2, (high - low or 1.0) / _BAND
        data = _draw_data(ax, places, band - np.clip((own - middle) / height, -0.5, 0.5), 0.5)
        if fit is None:
            data.set_color(INK)
        else:
            line = _draw_fit(ax, points, band - (fit - middle) / height, linewidth=1.4)
    style.name_rows(ax, labels)
    ax.set_ylim(len(bands) - 0.45, -0.55)
    which = "clearest" if series and series.changes else "first"
    style.note_cut(ax, len(shown), len(names), which + " of {} series")
    return [(data, "data"), (line, "fit")]


def mark_changes(
    ax: Axes, certificate: Certificate, place: Callable[[Any], Any] = as_places, with_suspects: bool = True
) -> list[tuple[Any, str]]:
    """`place` gives the coordinates of some changes. Returns the entries for the legend."""
    if certificate.noun != "change point":  # as under a custom loss, where nothing is tested
        return []
    entries: list[tuple[Any, str]] = []
    others = certificate.suspects if with_suspects else []
    supported, suspects = certificate.supported[:_MOST_MARKS], others[:_MOST_MARKS]
    across = ax.get_xaxis_transform()
    if supported:
        spans = [ax.axvspan(*place(certificate.intervals[c]), color=ORANGE, alpha=0.13, lw=0) for c in supported]
        lines = ax.vlines(place(supported), 0, 1, transform=across, color=ORANGE, linewidth=1.1)
        entries.append(((spans[0], lines), "change, and range"))
    if suspects:
        (ticks,) = ax.plot(place(suspects), [0.02] * len(suspects), "|", transform=across, color=INK, markersize=7)
        entries.append((ticks, "suspect"))
    style.note_cut(ax, len(supported), len(certificate.supported), "first of {} supported changes")
    style.note_cut(ax, len(suspects), len(others), "first of {} suspects")
    return entries
