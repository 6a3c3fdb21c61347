"""Plots of one fit's coefficients, clusters and singular values."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from parsimon.estimators.display import presentation_of
from parsimon.estimators.linear_base import SparseLinearModel
from parsimon.inference.certificate import Certificate
from parsimon.penalties.presentation import Line, Presentation
from parsimon.reporting.columns import column_findings, column_spreads
from parsimon.reporting.plots import style
from parsimon.reporting.plots.signal import as_places, draw_style, mark_changes, position_axis
from parsimon.reporting.plots.style import GREEN, GREY, INK, MOST_BARS, PALETTE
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
    style.require(model, SparseLinearModel, "plot_coefficients", _LINEAR)
    presentation = presentation_of(model, None if outputs is None else list(outputs))
    spreads = None if presentation.line() else column_spreads(model.result_, X)
    return draw_coefficients(presentation, spreads, certificate, ax)


def draw_coefficients(
    presentation: Presentation, spreads: Array | None, certificate: Certificate | None, ax: Axes | None
) -> Axes:
    """For a caller that has the columns' standard deviations, which take a pass over X."""
    result, ax = presentation.result, style.axes(ax)
    if line := presentation.line():
        return _along_columns(ax, presentation, line, certificate)
    if not len(result.selected):
        return style.nothing(ax, "Every coefficient is zero.")
    effects = result.slopes if spreads is None else result.slopes * spreads[:, None]
    sizes = np.abs(effects[result.selected]).max(axis=1)
    shown = result.selected[np.argsort(-sizes, kind="stable")[:MOST_BARS]].tolist()
    if result.outputs > 1:
        _map(ax, effects[shown], presentation.outputs, style.effect_label(spreads))
    else:
        findings = column_findings(presentation, certificate) if certificate else {}
        ax.barh(range(len(shown)), effects[shown, 0], color=style.status_colours(ax, findings, shown), height=0.7)
        ax.axvline(0, color=INK, linewidth=0.8)
        ax.locator_params(axis="x", nbins=4)
        ax.set_xlabel(style.effect_label(spreads))
    style.name_rows(ax, style.distinct_labels([result.names[j] for j in shown]))
    style.note_cut(ax, len(shown), len(result.selected), "largest of {} selected")
    return ax


def _map(ax: Axes, effects: Array, outputs: Any, unit: str) -> None:
    kept = np.sort(np.argsort(-np.abs(effects).max(axis=0), kind="stable")[:_MOST_OUTPUTS])
    reach = np.abs(effects).max()
    image = ax.imshow(effects[:, kept], cmap="RdBu", vmin=-reach, vmax=reach, aspect="auto", interpolation="none")
    ax.figure.colorbar(image, ax=ax, label=unit)
    names = style.distinct_labels([outputs[k] for k in kept], 12)
    ax.set_xticks(range(len(kept)), names, rotation=90 * (len(kept) > 3), fontsize="small", **style.name_font())
    style.note_cut(ax, len(kept), len(outputs), "largest of {} outputs")


def _along_columns(ax: Axes, presentation: Presentation, line: Line, certificate: Certificate | None) -> Axes:
    result, x = presentation.result, line.positions
    slopes, names = result.slopes[result.others.features], pd.Index(result.others.layout.names)
    place = names.get_indexer if x is None else as_places
    at = place(names if x is None else x)
    order = np.argsort(at, kind="stable")
    ax.axhline(0, color=GREY, linewidth=0.8)
    lines = []
    for values, colour in zip(slopes[order].T, PALETTE, strict=False):
        kept = style.outline(values)
        lines += ax.plot(
            at[order][kept], values[kept], color=colour, drawstyle=draw_style(line), linewidth=1.8, zorder=3
        )
    if x is None:
        ticks = np.unique(np.linspace(0, len(slopes) - 1, 5).round().astype(int))
        ax.set_xticks(ticks, style.distinct_labels([names[j] for j in ticks], 10), **style.name_font())
        ax.set_xlabel("column")
    else:
        position_axis(ax, pd.Index(x))
    ax.set_ylabel("coefficient")
    if len(lines) > 1:
        entries = list(zip(lines, style.distinct_labels(presentation.outputs, 16), strict=False))
        style.legend(ax, entries, loc="upper left", bbox_to_anchor=(1, 1))
    elif certificate and (entries := mark_changes(ax, certificate, place)):
        style.legend(ax, entries)
    style.note_cut(ax, len(lines), slopes.shape[1], "first of {} outputs")
    return ax


def plot_clusters(model: Any, *, ax: Axes | None = None) -> Axes:
    """The clusters of an OWL, OSCAR or SLOPE fit: the magnitude that each one's columns share, and the columns."""
    style.require(model, SparseLinearModel, "plot_clusters", _LINEAR)
    presentation: Any = presentation_of(model)
    if "clusters" not in presentation.pictures():
        raise ValueError(f"plot_clusters needs an OWL, OSCAR or SLOPE penalty; the model has {model.penalty!r}.")
    shown, ax = model.structure_[:_MOST_CLUSTERS], style.axes(ax)
    if not shown:
        return style.nothing(ax, "Every coefficient is zero.")
    bars = ax.barh(range(len(shown)), [cluster.value for cluster in shown], color=GREEN, height=0.7)
    ax.bar_label(bars, [counted(len(cluster.members), "column") for cluster in shown], padding=3, fontsize="small")
    members = [presentation.signed_members(cluster) for cluster in shown]
    labels = iter(style.distinct_labels([name for names in members for name in names[:2]], 12))
    rows = []
    for names in members:
        firsts = ", ".join(next(labels) for _ in names[:2])
        rows.append(f"{firsts}, …" if len(names) > 2 else firsts)
    style.name_rows(ax, rows)
    ax.set_xlim(0, 1.35 * shown[0].value)
    ax.locator_params(axis="x", nbins=4)
    ax.set_xlabel(f"shared {presentation.units}magnitude")
    style.note_cut(ax, len(shown), len(model.structure_), "largest of {} clusters")
    return ax


def plot_singular_values(model: Any, *, certificate: Certificate | None = None, ax: Axes | None = None) -> Axes:
    """Of the matrix that a nuclear penalty acts on. A `certificate` colours the components that are supported."""
    style.require(model, SparseLinearModel, "plot_singular_values", _LINEAR)
    if "singular values" not in presentation_of(model).pictures():
        raise ValueError(f"plot_singular_values needs a Nuclear penalty; the model has {model.penalty!r}.")
    values, ax = model.structure_.values[:_MOST_VALUES], style.axes(ax)
    if not len(values):
        return style.nothing(ax, "The fit has rank 0.")
    findings = certificate.findings() if certificate else {}
    ax.bar(range(len(values)), values, color=style.status_colours(ax, findings, range(len(values))), width=0.7)
    ax.set(xlabel="component, from 0", ylabel="singular value", xlim=(-0.6, max(len(values), 4) - 0.4))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    style.note_cut(ax, len(values), model.structure_.rank, "largest of {}")
    return ax
