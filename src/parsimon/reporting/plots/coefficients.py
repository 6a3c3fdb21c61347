"""Plots of one fit's coefficients, clusters and singular values."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from parsimon.estimators.display import is_along_line, output_names, signed_members
from parsimon.estimators.linear_base import SparseLinearModel
from parsimon.inference.certificate import Certificate
from parsimon.penalties.nuclear.term import LowRank
from parsimon.penalties.owl.penalty import OrderedPenalty
from parsimon.reporting.columns import column_findings
from parsimon.reporting.common import column_spreads
from parsimon.reporting.plots.signal import as_places, mark_changes, position_axis
from parsimon.reporting.plots.style import (
    GREEN,
    GREY,
    INK,
    MOST_BARS,
    PALETTE,
    axes,
    distinct_labels,
    legend,
    name_font,
    name_rows,
    note_cut,
    nothing,
    outline,
    require,
    status_colours,
)  # fmt: skip
from parsimon.runtime.errors import counted
from parsimon.runtime.types import Array

_LINEAR = "a fitted SparseRegressor or SparseClassifier"
_MOST_OUTPUTS, _MOST_VALUES, _MOST_CLUSTERS = 20, 40, 10


def plot_coefficients(
    model: Any, X: Any = None, *, certificate: Certificate | None = None, outputs: Any = None, ax: Axes | None = None
) -> Axes:
    """Along the columns under a fused or trend penalty; else the largest, as bars or for several outputs as a map.

    With `X`, bars and maps show the effect of one standard deviation. A `certificate` colours what is supported.
    `outputs` names the rows of `coef_`.
    """
    require(model, SparseLinearModel, "plot_coefficients", _LINEAR)
    spreads = None if X is None or is_along_line(model.penalty) else column_spreads(model, X)
    return draw_coefficients(model, spreads, certificate, outputs, ax)


def draw_coefficients(
    model: SparseLinearModel, spreads: Any, certificate: Certificate | None, outputs: Any, ax: Axes | None
) -> Axes:
    """For a caller that has the columns' standard deviations, which take a pass over X."""
    slopes, outputs = model._slopes(), list(output_names(model) if outputs is None else outputs)
    if is_along_line(model.penalty):
        return _along_columns(axes(ax), model, outputs, certificate)
    effects, ax = slopes if spreads is None else slopes * spreads[:, None], axes(ax)
    sizes, unit = np.abs(effects).max(axis=1), "coefficient" if spreads is None else "effect of one standard deviation"
    count = np.count_nonzero(slopes.any(axis=1))
    if not count:
        return nothing(ax, "Every coefficient is zero.")
    shown = np.lexsort((~slopes.any(axis=1), -sizes))[: min(count, MOST_BARS)].tolist()
    if slopes.shape[1] > 1:
        _map(ax, effects[shown], outputs, unit)
    else:
        findings = column_findings(model, certificate) if certificate else {}
        colours = status_colours(ax, (findings[j].status if j in findings else "" for j in shown))
        ax.barh(range(len(shown)), effects[shown, 0], color=colours, height=0.7)
        ax.axvline(0, color=INK, linewidth=0.8)
        ax.locator_params(axis="x", nbins=4)
        ax.set_xlabel(unit)
    name_rows(ax, distinct_labels([model.coef_names_[j] for j in shown]))
    note_cut(ax, len(shown), count, "largest of {} selected")
    return ax


def _map(ax: Axes, effects: Array, outputs: list[Any], unit: str) -> None:
    kept = np.sort(np.argsort(-np.abs(effects).max(axis=0), kind="stable")[:_MOST_OUTPUTS])
    reach = np.abs(effects).max()
    image = ax.imshow(effects[:, kept], cmap="RdBu", vmin=-reach, vmax=reach, aspect="auto", interpolation="none")
    ax.figure.colorbar(image, ax=ax, label=unit)
    names = distinct_labels([outputs[k] for k in kept], 12)
    ax.set_xticks(range(len(kept)), names, rotation=90 * (len(kept) > 3), fontsize="small", **name_font())
    note_cut(ax, len(kept), len(outputs), "largest of {} outputs")


def _along_columns(ax: Axes, model: SparseLinearModel, outputs: list[Any], certificate: Certificate | None) -> Axes:
    slopes, names, x = model._slopes(), pd.Index(model.coef_names_), getattr(model.penalty, "x", None)
    place = names.get_indexer if x is None else as_places
    at = place(names if x is None else x)
    order, style = np.argsort(at, kind="stable"), "default" if getattr(model.penalty, "order", 0) else "steps-post"
    ax.axhline(0, color=GREY, linewidth=0.8)
    lines = []
    for values, colour in zip(slopes[order].T, PALETTE, strict=False):
        kept = outline(values)
        lines += ax.plot(at[order][kept], values[kept], color=colour, drawstyle=style, linewidth=1.8, zorder=3)
    if x is None:
        ticks = np.unique(np.linspace(0, len(slopes) - 1, 5).round().astype(int))
        ax.set_xticks(ticks, distinct_labels([names[j] for j in ticks], 10), **name_font())
        ax.set_xlabel("column")
    else:
        position_axis(ax, pd.Index(x))
    ax.set_ylabel("coefficient")
    if len(lines) > 1:
        entries = list(zip(lines, distinct_labels(outputs, 16), strict=False))
        legend(ax, entries, loc="upper left", bbox_to_anchor=(1, 1))
    elif certificate and (entries := mark_changes(ax, certificate, place)):
        legend(ax, entries)
    note_cut(ax, len(lines), slopes.shape[1], "first of {} outputs")
    return ax


def plot_clusters(model: Any, *, ax: Axes | None = None) -> Axes:
    """The clusters of an OWL, OSCAR or SLOPE fit: the magnitude that each one's columns share, and the columns."""
    require(model, SparseLinearModel, "plot_clusters", _LINEAR)
    if not isinstance(model.penalty, OrderedPenalty):
        raise ValueError(f"plot_clusters needs an OWL, OSCAR or SLOPE penalty; the model has {model.penalty!r}.")
    shown, ax = model.structure_[:_MOST_CLUSTERS], axes(ax)
    if not shown:
        return nothing(ax, "Every coefficient is zero.")
    bars = ax.barh(range(len(shown)), [cluster.value for cluster in shown], color=GREEN, height=0.7)
    ax.bar_label(bars, [counted(len(cluster.members), "column") for cluster in shown], padding=3, fontsize="small")
    members = [signed_members(cluster, output_names(model)) for cluster in shown]
    labels = iter(distinct_labels([name for names in members for name in names[:2]], 12))
    name_rows(ax, [", ".join([next(labels) for _ in names[:2]] + ["…"] * (len(names) > 2)) for names in members])
    ax.set_xlim(0, 1.35 * shown[0].value)
    ax.locator_params(axis="x", nbins=4)
    ax.set_xlabel(f"shared {'standardized ' * model.standardize}magnitude")
    note_cut(ax, len(shown), len(model.structure_), "largest of {} clusters")
    return ax


def plot_singular_values(model: Any, *, certificate: Certificate | None = None, ax: Axes | None = None) -> Axes:
    """Of the matrix that a nuclear penalty acts on. A `certificate` colours the components that are supported."""
    require(model, SparseLinearModel, "plot_singular_values", _LINEAR)
    if not isinstance(model.structure_, LowRank):
        raise ValueError(f"plot_singular_values needs a Nuclear penalty; the model has {model.penalty!r}.")
    values, ax = model.structure_.values[:_MOST_VALUES], axes(ax)
    if not len(values):
        return nothing(ax, "The fit has rank 0.")
    findings = certificate.findings() if certificate else {}
    colours = status_colours(ax, (findings[k].status if k in findings else "" for k in range(len(values))))
    ax.bar(range(len(values)), values, color=colours, width=0.7)
    ax.set(xlabel="component, from 0", ylabel="singular value", xlim=(-0.6, max(len(values), 4) - 0.4))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    note_cut(ax, len(values), model.structure_.rank, "largest of {}")
    return ax
