"""Splitting the rows into folds."""

import warnings
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn import model_selection

from parsimon.data.data import Data
from parsimon.data.shared_moments import Fold
from parsimon.problems.base import Problem
from parsimon.runtime.errors import check_count
from parsimon.runtime.types import Indices


def make_folds(problem: Problem, cv: Any, random_state: Any) -> tuple[list[Fold], str]:
    """The folds, and the dependence that they allow for. Rows of weight 0 are left out.

    `cv` is a number of folds, a scikit-learn splitter, or (train, test) pairs.
    """
    data, rows = problem.data, problem.data.rows
    if not (cv is None or isinstance(cv, Integral)):
        return _given_folds(data, cv), "independent"
    if len(rows) < (count := check_count("cv", 5 if cv is None else cv, 2)):
        raise ValueError(
            f"Cross-validation with cv={count} needs at least {count} rows; got n_samples={len(rows)}. "
            "Lower cv, or give alpha as a number."
        )
    if (
        data.groups is None and (places := problem.places()) is not None
    ):  # so that a held-out point keeps its neighbours
        return _numbered(rows, places[rows] % count, count), "independent"
    schedule, labels = data.used.schedule, data.labels[rows]
    schedule = schedule.suited_to(labels.reshape(len(rows), -1).T)
    if schedule.series is None and problem.with_dependence().noise.whitening.is_in_time:
        periods = schedule.periods(count)
        return _numbered(rows, periods, periods.max() + 1), "serial"
    groups = (
        None if data.groups is None or not np.any(schedule.groups) else pd.factorize(data.groups[rows], sort=True)[0]
    )
    if schedule.clusters is not None:
        count = min(count, schedule.clusters.max() + 1)
    splitter = _default_splitter(count, labels if data.has_kinds else None, groups, random_state)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")  # such a fold scores the classes it has
        folds = [Fold(rows[train], rows[test]) for train, test in splitter.split(rows, labels, groups)]
    return folds, "independent" if schedule.clusters is None else "clustered"


def _numbered(rows: Indices, numbers: Indices, count: int) -> list[Fold]:
    return [Fold(rows[numbers != i], rows[numbers == i]) for i in range(count)]


def _given_folds(data: Data, cv: Any) -> list[Fold]:
    n, labels, groups = data.size, data.labels, data.groups
    folds = []
    for split in model_selection.check_cv(cv).split(np.empty((n, 0)), labels, groups):
        try:
            train, test = (np.sort(np.arange(n)[np.asarray(part)]) if len(part) else np.arange(0) for part in split)
        except IndexError as error:
            raise ValueError(f"cv gave rows that X does not have: {error}.") from None
        folds.append(Fold(train[data.weights[train] > 0], test[data.weights[test] > 0]))
    return folds


def _default_splitter(count: int, labels: Indices | None, groups: Any, random_state: Any) -> Any:
    if isinstance(random_state, np.random.Generator):
        random_state = int(random_state.integers(2**32))
    stratified = labels is not None and np.bincount(labels).max() >= count
    if groups is None:
        kind = model_selection.StratifiedKFold if stratified else model_selection.KFold
    else:
        kind = model_selection.StratifiedGroupKFold if stratified else model_selection.GroupKFold
    return kind(count, shuffle=True, random_state=random_state)
