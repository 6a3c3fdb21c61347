"""`evaluate`: how well a model predicts new rows."""

import copy
import math
from dataclasses import replace
from typing import Any

from sklearn.base import clone

from parsimon.data.layout import as_rows
from parsimon.estimators.base import check_estimator
from parsimon.inference.evaluation.folds import Recipe
from parsimon.inference.evaluation.held_out import CrossValidated, Holdout, OnTestSet
from parsimon.inference.evaluation.intervals import interval, is_gain_sure
from parsimon.inference.evaluation.result import LABELS, Evaluation
from parsimon.inference.support.rate import ErrorRate
from parsimon.problems.inputs import as_loss
from parsimon.runtime.errors import Unsupported
from parsimon.runtime.threads import thread_limit

_FEW_UNITS = 10  # with fewer, the jackknife's own error is a quarter of the interval's width
_PAIRS = "no two rows that one fit predicts can be put in order"
_SEPARATED = (
    "In some fold a rare level that is adjusted for had only zeros to learn from. One held-out row of it can then "
    "outweigh all the others: merge such levels."
)
_UNDEFINED = {"auc": _PAIRS, "concordance": _PAIRS}


def evaluate(
    model: Any, X: Any, y: Any, *, test: Any = None, cv: Any = None, level: float = 0.05, fdr: float | None = None,
    sample_weight: Any = None, groups: Any = None, offset: Any = None, time: Any = None, strata: Any = None,
) -> Evaluation:  # fmt: skip
    """Score a model on rows that chose neither its columns nor its alpha. The model is left as it is.

    Parameters
    ----------
    model : SparseRegressor, SparseClassifier, SparseSurvival or a SupportedModel of one
        If it is not yet fitted, a copy is.
    X, y
        The data of the fit. Without `test`, the model's settings are fitted again without each fold of them.
    test : (X, y) or (X, y, values), optional
        Other rows, on which to score the fit itself. `values` is a dict with their `offset`, `groups` and the like.
    cv : int, splitter or iterable of (train, test), optional
        The folds to score. The default is the model's own, or on large data the first of them.
    level : float
        The chance that an interval misses. With `fdr`, it also sets the supported model, as in `certify`.
    sample_weight, groups, offset, time, strata : array, optional
        For the rows of X. They default to those of `fit`.
    """
    recipe = Recipe(ErrorRate.read(level, fdr))
    is_supported = hasattr(model, "keep_twins")
    if not is_supported:
        check_estimator(model, "evaluate")
    if X is None or not hasattr(model, "predict"):
        raise ValueError("evaluate needs a design X, and a model that predicts y from its columns.")
    if test is not None and cv is not None:
        raise ValueError("test and cv each say which rows to score, so give only one.")
    given = {"sample_weight": sample_weight, "groups": groups, "offset": offset, "time": time, "strata": strata}
    X, y, given = as_rows(X, y, {name: values for name, values in given.items() if values is not None})
    if not hasattr(model, "refit_" if is_supported else "result_"):
        model = clone(model).fit(X, y, **given)
    tried = model
    if is_supported:
        recipe = Recipe(ErrorRate.read(model.level, model.fdr), model.keep_twins)
        model, tried = model.estimator_, model.refit_
    model = copy.copy(model)  # some scores are computed later, when the user may have fitted theirs again
    with thread_limit(model.n_jobs):
        problem = model.restored_problem(X, y, **given)
        if test is not None:
            return _summary(OnTestSet(model, problem, test, recipe, tried), problem, level)
        asked = as_loss(getattr(model, "loss", problem.loss))
        if asked.stand_in() is not None:  # each fold makes its own estimate
            problem = replace(problem, open_loss=asked)
        try:
            return _summary(CrossValidated(model, problem, cv, recipe, is_supported), problem, level)
        except Unsupported as refusal:
            raise ValueError(f"The supported model cannot be tested once a fold is held out: {refusal}.") from None


def _summary(holdout: Holdout, problem: Any, level: float) -> Evaluation:
    answers, apparent = holdout.answers, holdout.apparent()
    jackknifed = answers.jackknifed(holdout.eta)
    scores = {name: float(values[0]) for name, values in jackknifed.items()}
    intervals = {
        name: interval(name, values, answers, level, apparent.get(name), holdout.unseen)
        for name, values in jackknifed.items()
    }
    notes = [
        f"The {LABELS[name]} is undefined, as {_UNDEFINED.get(name, 'y does not vary')}."
        for name, score in scores.items()
        if math.isnan(score)
    ]
    if answers.unit_count < _FEW_UNITS:
        units = {"clustered": "clusters", "serial": "stretches of time"}.get(holdout.dependence, "rows")
        notes.append(f"The intervals rest on few {units} ({answers.unit_count}), so they are rough.")
    if holdout.has_separation and "deviance_explained" in scores:
        notes.append(_SEPARATED)
    baseline, leading = answers.scores(holdout.baseline), next(iter(scores))
    beats_baseline = intervals[leading][0] > baseline[leading]
    if problem.adjusted and not beats_baseline:  # much of the interval is then noise that the baseline shares
        beats_baseline = is_gain_sure(jackknifed[leading], answers.jackknifed(holdout.baseline)[leading], level)
    return Evaluation(
        scores, intervals, baseline, _baseline_name(problem), beats_baseline, level, holdout.method,
        holdout.dependence, notes, holdout,
    )  # fmt: skip


def _baseline_name(problem: Any) -> str:
    if problem.adjusted:
        return "the adjusted columns alone"
    if "offset" in problem.data.row_values:
        return "the offset alone"
    if problem.data.has_kinds:
        return "a guess"
    return "a constant" if problem.loss.is_robust else "the mean"
