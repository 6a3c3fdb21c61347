"""Plots against alpha: the coefficients, and the score that chose it."""

from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from sklearn.utils.validation import validate_data

from parsimon.data.layout import as_inputs, header_of
from parsimon.engine.solution import Limits
from parsimon.estimators.graph_base import GraphModel
from parsimon.estimators.linear_base import SparseLinearModel
from parsimon.problems.grid import default_grid
from parsimon.reporting.columns import column_spreads
from parsimon.reporting.plots import style
from parsimon.reporting.plots.style import BLUE, GREY, INK, PALETTE
from parsimon.runtime.threads import thread_limit
from parsimon.runtime.types import Array
from parsimon.tuning.path import LazyCoefs, follow_path
from parsimon.tuning.selection import SELECTION_TOL

_MOST_LINES = 150
_STEPS = 30
_PAST = 3  # the factor by which a path goes past the model's alpha


def _refit_path(model: Any, X: Any, y: Any) -> tuple[Array, LazyCoefs]:
    """From the empty model to a little past the model's alpha, as accurately as a picture needs."""
    problem = _without_schedule(model).restored_problem(X, y).expecting(_STEPS)
    limits = Limits(SELECTION_TOL / 10, model.max_iter)
    alphas, _, solutions = follow_path(problem, _grid(model, problem), problem.export, limits, verbose=False)
    return alphas, LazyCoefs(solutions, problem.shape)


def _without_schedule(model: Any) -> Any:
    """Clusters and time change no coefficient, so they must not tie a path to the fit's own rows."""
    kept = {name: values for name, values in model.result_.row_values.items() if name not in ("groups", "time")}
    return copy(model).adopt(replace(model.result_, row_values=kept))


def _grid(model: Any, problem: Any) -> Array | int:
    result = model.result_
    if not result.alpha:
        return _STEPS
    # A rule's own grid starts at the empty model, and finding that again would take a pass over X.
    knows_top = result.scores is not None and np.ndim(model.alphas) == 0
    top = result.alphas.max() if knows_top else max(default_grid(problem, 1)[0], result.alpha)
    least = result.alpha
    if result.scores is not None:  # the rule went further
        least = max(least / _PAST, result.alphas.min())
    elif least > top / _PAST:  # going further is cheap
        least /= _PAST
    return np.unique([*np.geomspace(top, least, _STEPS), result.alpha])


def plot_path(source: Any, X: Any = None, y: Any = None, *, ax: Axes | None = None) -> Axes:
    """Coefficients against alpha, of a `Path`, or of a fitted model, which is refitted on its `X` and `y`.

    A model's coefficients are shown for one standard deviation of each column, and its own alpha is marked.
    """
    if hasattr(source, "coefs"):
        return _draw(source.alphas, source.coefs, source.names, source.classes, None, None, ax)
    style.require(
        source, SparseLinearModel, "plot_path", "a Path, or a SparseRegressor or SparseClassifier and its data"
    )
    if (X is not None) != source.result_.has_design:
        raise ValueError(f"The model was fitted with {'a design X' if X is None else 'X=None'}.")
    X, y = as_inputs(X, y)
    if X is not None:
        validate_data(source, header_of(X), skip_check_array=True, reset=False)
    return draw_refitted_path(source, X, y, column_spreads(source.result_, X), ax)


def draw_refitted_path(model: Any, X: Any, y: Any, spreads: Array | None, ax: Axes | None) -> Axes:
    """For a caller that has the columns' standard deviations, which take a pass over X."""
    result = model.result_
    with thread_limit(model.n_jobs):
        alphas, coefs = _refit_path(model, X, y)
    # The path goes on past the fit, and must not name the levels that a saved model would withhold.
    return _draw(alphas, coefs, result.shareable_names, result.output_names, spreads, result.alpha, ax)


def _draw(
    alphas: Array, coefs: Any, names: Any, outputs: Any, spreads: Array | None, chosen: float | None, ax: Axes | None
) -> Axes:
    ax = style.axes(ax)
    order = np.argsort(-alphas)
    scales = 1 if spreads is None else spreads[:, None]

    def flat(i: int) -> Array:
        return (coefs[i].reshape(len(names), -1) * scales).ravel()

    peaks = np.abs(flat(order[0]))
    for i in order[1:]:
        np.maximum(peaks, np.abs(flat(i)), out=peaks)
    if not peaks.any():
        return style.nothing(ax, "Every coefficient is zero along this path.")
    ranked_at = order[-1] if chosen is None else int(np.abs(alphas - chosen).argmin())
    ranking = np.lexsort((-peaks, -np.abs(flat(ranked_at))))
    shown = ranking[: min(_MOST_LINES, np.count_nonzero(peaks))]
    lines = np.array([flat(i)[shown] for i in order]).T
    width = len(peaks) // len(names)
    rest = [np.column_stack([alphas[order], line]) for line in lines[len(PALETTE) :]]
    ax.add_collection(LineCollection(rest, colors=GREY, linewidths=0.7))
    named = {}
    for index, line, colour in zip(shown.tolist(), lines, PALETTE, strict=False):
        column, output = divmod(index, width)
        name = names[column]
        if width > 1:
            name = f"{name} ({output if outputs is None else outputs[output]})"
        named[ax.plot(alphas[order], line, color=colour, linewidth=1.6)[0]] = name
    entries = list(zip(named, style.distinct_labels(list(named.values()), 16), strict=True))
    if chosen:
        entries.append((ax.axvline(chosen, color=INK, linestyle="--", linewidth=1), "this fit"))
    style.legend(ax, entries, loc="upper left", bbox_to_anchor=(1, 1), borderaxespad=0)
    style.alpha_axis(ax, alphas)
    ax.set_ylabel(style.effect_label(spreads))
    style.note_cut(ax, len(shown), np.count_nonzero(peaks), "largest of {} coefficients")
    return ax


def plot_scores(model: Any, *, ax: Axes | None = None) -> Axes:
    """The cross-validation curve with its standard errors, or the criterion, that chose a model's alpha."""
    style.require(model, SparseLinearModel | GraphModel, "plot_scores", "a fitted parsimon estimator")
    if model.scores_ is None:
        raise ValueError("plot_scores needs a model whose alpha was chosen by 'cv', 'cv-1se', 'bic' or 'ebic'.")
    is_finite, ax = np.isfinite(model.scores_), style.axes(ax)
    if not is_finite.any():
        return style.nothing(ax, "No alpha has a finite score.")
    alphas, scores, entries = model.alphas_[is_finite], model.scores_[is_finite], []
    if model.score_errors_ is None:
        scores = scores - scores.min()
        ax.set_ylabel(f"{'extended ' * (model.rule == 'ebic')}BIC above its least")
    else:
        errors = model.score_errors_[is_finite]
        band = ax.fill_between(alphas, scores - errors, scores + errors, color=BLUE, alpha=0.15, linewidth=0)
        entries.append((band, "one standard error"))
        ax.set_ylabel("mean held-out loss")
    ax.plot(alphas, scores, color=BLUE, marker=".", markersize=3, linewidth=1.3)
    style.legend(ax, [*entries, (ax.axvline(model.alpha_, color=INK, linestyle="--", linewidth=1), "this fit")])
    style.alpha_axis(ax, alphas)
    return ax
