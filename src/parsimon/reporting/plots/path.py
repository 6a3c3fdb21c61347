"""Plots against alpha: the coefficients, and the score that chose it."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from parsimon.engine.solution import Limits
from parsimon.estimators.display import output_names
from parsimon.estimators.graph_base import GraphModel
from parsimon.estimators.linear_base import SparseLinearModel
from parsimon.reporting.common import column_spreads
from parsimon.reporting.plots.style import (
    BLUE,
    GREY,
    INK,
    PALETTE,
    alpha_axis,
    axes,
    distinct_labels,
    legend,
    note_cut,
    nothing,
    require,
)  # fmt: skip
from parsimon.runtime.threads import thread_limit
from parsimon.runtime.types import Array
from parsimon.tuning.path import LazyCoefs, Path
from parsimon.tuning.selection import SELECTION_TOL

_MOST_LINES = 150
_STEPS = 30


def _refit_path(model: SparseLinearModel, X: Any, y: Any) -> tuple[Array, LazyCoefs]:
    """From the empty model to a little past the model's alpha, as accurately as a picture needs."""
    study = model.study(X, y)
    fitter = study.fitter(_STEPS)
    top = max(fitter.top_alpha(), model.alpha_) or 1.0
    least = model.alpha_ or top * fitter.depth
    if model.scores_ is not None or model.alpha_ > top / 3:  # the rule went further, or going further is cheap
        least = max(least / 3, model.alphas_.min() if model.scores_ is not None else 0.0)
    alphas = np.unique([*np.geomspace(top, least or top * fitter.depth, _STEPS), model.alpha_ or top])[::-1]
    stretches = fitter.solve(alphas, Limits(SELECTION_TOL / 10, model.max_iter))
    return alphas, LazyCoefs([solution for stretch in stretches for solution in fitter.export(stretch)], study.shape)


def plot_path(source: Any, X: Any = None, y: Any = None, *, ax: Axes | None = None) -> Axes:
    """Coefficients against alpha, of a `Path`, or of a fitted model, which is refitted on its `X` and `y`.

    A model's coefficients are shown for one standard deviation of each column, and its own alpha is marked.
    """
    if isinstance(source, Path):
        return _draw(source.alphas, source.coefs, source.names, source.classes, None, None, ax)
    require(source, SparseLinearModel, "plot_path", "a Path, or a SparseRegressor or SparseClassifier and its data")
    return draw_refitted_path(source, X, y, None, ax)


def draw_refitted_path(model: SparseLinearModel, X: Any, y: Any, spreads: Array | None, ax: Axes | None) -> Axes:
    """A caller that has the columns' standard deviations saves a pass over X."""
    with thread_limit(model.n_jobs):
        alphas, coefs = _refit_path(model, X, y)
    spreads = None if X is None else column_spreads(model, X) if spreads is None else spreads
    # The path goes on past the fit, and must not name the levels that a saved model would withhold.
    names = model._layout.withholding(model._slopes().any(axis=1)).names if model._layout else model.coef_names_
    return _draw(alphas, coefs, names, output_names(model), spreads, model.alpha_, ax)


def _draw(
    alphas: Array, coefs: Any, names: Any, outputs: Any, spreads: Array | None, chosen: float | None, ax: Axes | None
) -> Axes:
    order, ax = np.argsort(-alphas), axes(ax)

    def flat(i: int) -> Array:
        return (coefs[i].reshape(len(names), -1) * (1 if spreads is None else spreads[:, None])).ravel()

    peaks = np.abs(flat(order[0]))
    for i in order[1:]:
        np.maximum(peaks, np.abs(flat(i)), out=peaks)
    if not peaks.any():
        return nothing(ax, "Every coefficient is zero along this path.")
    last = np.abs(flat(order[-1] if chosen is None else int(np.abs(alphas - chosen).argmin())))
    shown = np.lexsort((-peaks, -last))[: min(_MOST_LINES, np.count_nonzero(peaks))]
    lines, width = np.array([flat(i)[shown] for i in order]).T, len(peaks) // len(names)
    rest = [np.column_stack([alphas[order], line]) for line in lines[len(PALETTE) :]]
    ax.add_collection(LineCollection(rest, colors=GREY, linewidths=0.7))
    named = {}
    for index, line, colour in zip(shown.tolist(), lines, PALETTE, strict=False):
        column, output = divmod(index, width)
        name = names[column] if width == 1 else f"{names[column]} ({output if outputs is None else outputs[output]})"
        named[ax.plot(alphas[order], line, color=colour, linewidth=1.6)[0]] = name
    entries = list(zip(named, distinct_labels(list(named.values()), 16), strict=True))
    if chosen:
        entries.append((ax.axvline(chosen, color=INK, linestyle="--", linewidth=1), "this fit"))
    legend(ax, entries, loc="upper left", bbox_to_anchor=(1, 1), borderaxespad=0)
    alpha_axis(ax, alphas)
    ax.set_ylabel("coefficient" if spreads is None else "effect of one standard deviation")
    note_cut(ax, len(shown), np.count_nonzero(peaks), "largest of {} coefficients")
    return ax


def plot_scores(model: Any, *, ax: Axes | None = None) -> Axes:
    """The cross-validation curve with its standard errors, or the criterion, that chose a model's alpha."""
    require(model, SparseLinearModel | GraphModel, "plot_scores", "a fitted parsimon estimator")
    if model.scores_ is None:
        raise ValueError("plot_scores needs a model whose alpha was chosen by 'cv', 'cv-1se', 'bic' or 'ebic'.")
    is_finite, ax = np.isfinite(model.scores_), axes(ax)
    if not is_finite.any():
        return nothing(ax, "No alpha has a finite score.")
    alphas, scores, entries = model.alphas_[is_finite], model.scores_[is_finite], []
    if model.score_errors_ is None:
        scores = scores - scores.min()
        ax.set_ylabel(f"{'extended ' * (model.alpha == 'ebic')}BIC above its least")
    else:
        errors = model.score_errors_[is_finite]
        band = ax.fill_between(alphas, scores - errors, scores + errors, color=BLUE, alpha=0.15, linewidth=0)
        entries.append((band, "one standard error"))
        ax.set_ylabel("mean held-out loss")
    ax.plot(alphas, scores, color=BLUE, marker=".", markersize=3, linewidth=1.3)
    legend(ax, [*entries, (ax.axvline(model.alpha_, color=INK, linestyle="--", linewidth=1), "this fit")])
    alpha_axis(ax, alphas)
    return ax
