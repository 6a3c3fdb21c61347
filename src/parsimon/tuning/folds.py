"""Splitting the rows into folds."""

import warnings
from numbers import Integral
from typing import Any

import numpy as np
from sklearn import model_selection

from parsimon.data.shared_moments import Fold
from parsimon.problems.base import Problem
from parsimon.runtime.errors import check_count
from parsimon.runtime.types import Indices


def make_folds(problem: Problem, cv: Any, random_state: Any) -> list[Fold]:
    """`cv` is a number of folds, a scikit-learn splitter, or (train, test) pairs. Rows of weight 0 are left out."""
    data = problem.data
    n, labels, groups = data.size, data.labels, data.groups
    if cv is None or isinstance(cv, Integral):
        rows = data.rows
        count = check_count("cv", 5 if cv is None else cv, 2)
        groups = None if groups is None else groups[rows]
        splitter = _default_splitter(count, labels[rows] if data.classes is not None else None, groups, random_state)
        if len(rows) < count:
            raise ValueError(
                f"Cross-validation with cv={count} needs at least {count} rows; got n_samples={len(rows)}. "
                "Lower cv, or give alpha as a number."
            )
        if groups is None and (places := problem.places()) is not None:  # so that a held-out point keeps its neighbours
            return [Fold(rows[places[rows] % count != i], rows[places[rows] % count == i]) for i in range(count)]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The least populated class")  # such a fold scores the classes it has
            return [Fold(rows[train], rows[test]) for train, test in splitter.split(rows, labels[rows], groups)]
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
