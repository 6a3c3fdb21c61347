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
from parsimon.reporting.plots import style
from parsimon.reporting.plots.style import BLUE, GREY, INK, ORANGE, SLATE
from parsimon.reporting.signal import fitted_values, is_series, signal_line
from parsimon.runtime.types import Array

_MOST_DOTS, _MOST_MARKS = 1500, 100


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
    """The data and the fit of a model with `X=None`. A `certificate` adds the changes, and the range of supported ones.

    `name` labels the vertical axis. Of an image, the fit alone is shown.
    """
    style.require(model, SparseRegressor, "plot_signal", "a SparseRegressor fitted to a signal")
    if "image" in presentation_of(model).pictures():
        ax = style.axes(ax)
        ax.figure.colorbar(ax.imshow(fitted_values(model).reshape(model.penalty.shape)), ax=ax, label="fitted value")
        return ax
    if not is_series(model):
        raise ValueError("plot_signal needs a model fitted with X=None and one y, under Trend, or Fused with no edges.")
    line, fitted, values = signal_line(model), fitted_values(model), np.asarray(y, dtype=float)
    if values.shape != fitted.shape:
        raise ValueError(f"y has shape {values.shape}, but the model was fitted on {len(fitted)} points.")
    at, ax = as_places(line.positions), style.axes(ax)
    order = np.argsort(at, kind="stable")
    seen = order[np.isfinite(values[order])]
    if len(seen) <= _MOST_DOTS:
        (data,) = ax.plot(at[seen], values[seen], ".", color=SLATE, markersize=4 if len(seen) < 400 else 2)
    else:
        seen = seen[style.outline(values[seen])]
        (data,) = ax.plot(at[seen], values[seen], color=GREY, linewidth=0.7)
    kept = order[style.outline(fitted[order])]
    (fit,) = ax.plot(at[kept], fitted[kept], color=BLUE, linewidth=1.8, drawstyle=draw_style(line))
    position_axis(ax, line.positions)
    name = getattr(y, "name", None) if name is None else name
    ax.set_ylabel(style.label("value" if name is None else name, 30), **style.name_font())
    style.legend(ax, [(data, "data"), (fit, "fit"), *(mark_changes(ax, certificate) if certificate else [])])
    return ax


def mark_changes(ax: Axes, certificate: Certificate, place: Callable[[Any], Any] = as_places) -> list[tuple[Any, str]]:
    """`place` gives the coordinates of some changes. Returns the entries for the legend."""
    if certificate.noun != "change point":  # as under a custom loss, where nothing is tested
        return []
    entries: list[tuple[Any, str]] = []
    supported, suspects = certificate.supported[:_MOST_MARKS], certificate.suspects[:_MOST_MARKS]
    across = ax.get_xaxis_transform()
    if supported:
        spans = [ax.axvspan(*place(certificate.intervals[c]), color=ORANGE, alpha=0.13, lw=0) for c in supported]
        lines = ax.vlines(place(supported), 0, 1, transform=across, color=ORANGE, linewidth=1.1)
        entries.append(((spans[0], lines), "supported change, and range"))
    if suspects:
        (ticks,) = ax.plot(place(suspects), [0.02] * len(suspects), "|", transform=across, color=INK, markersize=7)
        entries.append((ticks, "suspect"))
    style.note_cut(ax, len(supported), len(certificate.supported), "first of {} supported changes")
    style.note_cut(ax, len(suspects), len(certificate.suspects), "first of {} suspects")
    return entries
