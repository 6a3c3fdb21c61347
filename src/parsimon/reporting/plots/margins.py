"""How near the columns that a fit left out are to entering."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from parsimon.estimators.linear_base import SparseLinearModel
from parsimon.inference.witness import find_witness
from parsimon.penalties.group.penalty import ByColumn, Group
from parsimon.penalties.l1.penalty import L1
from parsimon.penalties.owl.penalty import OrderedPenalty
from parsimon.problems.task import Task
from parsimon.reporting.columns import column_groups
from parsimon.reporting.plots.style import (
    GREY,
    MOST_BARS,
    ORANGE,
    axes,
    distinct_labels,
    legend,
    name_rows,
    note_cut,
    nothing,
    require,
)


def has_margins(model: SparseLinearModel) -> bool:
    """Whether each column or group has a margin of its own. Elsewhere multipliers tie them together."""
    penalty, loss = model.penalty, getattr(model, "loss", "logistic")
    is_separate = isinstance(penalty, L1 | Group | OrderedPenalty | None) and getattr(penalty, "overlap", None) is None
    is_smooth = isinstance(loss, str) and loss != "absolute"
    return is_separate and is_smooth and model.constraints is None and model.alpha_ > 0


def plot_margins(model: Any, X: Any, y: Any, *, ax: Axes | None = None) -> Axes:
    """The witness margin of each column or group that the fit left out, nearest to entering first.

    A margin is the share of its penalty that a column's gradient leaves unused. The line is the certificate's margin,
    which is smaller still where several can enter together, or an OWL cluster can split.
    """
    require(model, SparseLinearModel, "plot_margins", "a SparseRegressor or SparseClassifier and its data")
    if not has_margins(model):
        raise ValueError(
            "plot_margins needs an l1, OWL or group penalty with no overlap and no constraints, an alpha above zero, "
            "and squared, logistic, multinomial or Poisson loss. certify gives the least margin of any model."
        )
    task = model.study(X, y)
    assert isinstance(task, Task)
    problem = task.whole_problem(1)
    coef = model.as_point(problem).dense(problem.objective.size)
    witness, ax = find_witness(problem, coef, model.alpha_), axes(ax)
    if witness.margin < 0:
        return nothing(ax, "No exact solution on these data has this structure.")
    names = [*task.layout.withholding(model._slopes().any(axis=1)).names, None]
    if isinstance(task.penalty, ByColumn) and task.layout.labels:
        names[:-1] = [task.layout.labels[j] for j in task.layout.sources]
    for column, groups in column_groups(model).items():
        names[column] = groups[0]
    index = {name: i for i, name in enumerate(dict.fromkeys(names))}
    parts, names = np.array([index[name] for name in names])[problem.features], list(index)
    pressure = problem.term.pressure(witness.gradient, model.alpha_)
    is_out = (np.bincount(parts, coef != 0)[parts] == 0) & (pressure >= 0) & (pressure < np.inf)
    pull = np.abs(witness.gradient) if isinstance(task.penalty, OrderedPenalty) else pressure
    left_out = list(dict.fromkeys(parts[is_out][np.argsort(-pull[is_out], kind="stable")].tolist()))
    if not left_out:
        return nothing(ax, "The fit left nothing out.")
    margins = {part: 1 - witness.face.gauge(witness.excess * (parts == part)) for part in left_out[:MOST_BARS]}
    shown = sorted(margins, key=margins.__getitem__)
    ax.barh(range(len(shown)), [margins[part] for part in shown], color=GREY, height=0.7)
    line = ax.axvline(witness.margin, color=ORANGE, linewidth=1.2)
    legend(ax, [(line, f"the fit's margin, {witness.margin:.2g}")])
    name_rows(ax, distinct_labels([names[part] for part in shown]))
    ax.set_xlabel("margin (at 0 it enters)")
    note_cut(ax, len(shown), len(left_out), "nearest of {} left out")
    return ax
