"""How near the columns that a fit left out are to entering."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from parsimon.engine.witness import find_witness
from parsimon.estimators.display import presentation_of
from parsimon.estimators.linear_base import SparseLinearModel
from parsimon.reporting.columns import column_items, has_margins
from parsimon.reporting.plots import style
from parsimon.reporting.plots.style import GREY, MOST_BARS, ORANGE


def plot_margins(model: Any, X: Any, y: Any, *, ax: Axes | None = None) -> Axes:
    """The witness margin of each column or group that the fit left out, nearest to entering first.

    A margin is the share of its penalty that a column's gradient leaves unused. The line is the certificate's margin,
    which is smaller still where several can enter together, or an OWL cluster can split.
    """
    style.require(model, SparseLinearModel, "plot_margins", "a SparseRegressor or SparseClassifier and its data")
    if not has_margins(model):
        raise ValueError(
            "plot_margins needs an l1, OWL or group penalty with no overlap and no constraints, an alpha above zero, "
            "and a smooth loss that is not custom. certify gives the least margin of any model."
        )
    restored, point = model.restore(X, y)
    problem, coef = restored.engine, restored.dense(point)
    witness, ax = find_witness(problem, coef, model.alpha_), style.axes(ax)
    if witness.margin < 0:
        return style.nothing(ax, "No exact solution on these data has this structure.")
    presentation = presentation_of(model)
    wholes = column_items(presentation)
    names = [wholes.get(j, name) for j, name in enumerate(model.result_.shareable_names)]
    names.append(None)  # for the intercept
    index = {name: i for i, name in enumerate(dict.fromkeys(names))}
    parts = np.array([index[name] for name in names])[problem.features]
    names = list(index)
    pressure = problem.term.pressure(witness.gradient, model.alpha_)
    is_out = (np.bincount(parts, coef != 0)[parts] == 0) & (pressure >= 0) & (pressure < np.inf)
    nearness = np.abs(witness.gradient) if presentation.enters_by_gradient else pressure
    left_out = list(dict.fromkeys(parts[is_out][np.argsort(-nearness[is_out], kind="stable")].tolist()))
    if not left_out:
        return style.nothing(ax, "The fit left nothing out.")
    margins = {part: 1 - witness.face.gauge(witness.excess * (parts == part)) for part in left_out[:MOST_BARS]}
    shown = sorted(margins, key=margins.__getitem__)
    ax.barh(range(len(shown)), [margins[part] for part in shown], color=GREY, height=0.7)
    line = ax.axvline(witness.margin, color=ORANGE, linewidth=1.2)
    style.legend(ax, [(line, f"the fit's margin, {witness.margin:.2g}")])
    style.name_rows(ax, style.distinct_labels([names[part] for part in shown]))
    ax.set_xlabel("margin (at 0 it enters)")
    style.note_cut(ax, len(shown), len(left_out), "nearest of {} left out")
    return ax
