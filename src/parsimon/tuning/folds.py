"""Splitting the rows, and the sums over them that folds can share."""

import warnings
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn import model_selection

from parsimon.designs.moments import Moments, merge
from parsimon.runtime.errors import check_count
from parsimon.runtime.types import Indices
from parsimon.solvers.task import Task

_SHARED_ENTRIES = 2**26
_MOST_PARTS = 64


class Fold(NamedTuple):
    train: Indices
    test: Indices


def make_folds(task: Task, cv: Any, groups: Any, random_state: Any) -> list[Fold]:
    """`cv` is a number of folds, a scikit-learn splitter, or (train, test) pairs. Rows of weight 0 are left out."""
    n = len(task.weights)
    labels = task.labels
    if groups is not None and len(groups := np.asarray(groups)) != n:
        raise ValueError(f"groups has {len(groups)} entries, but X has {n} rows.")
    if cv is None or isinstance(cv, Integral):
        rows = task.rows
        count = check_count("cv", 5 if cv is None else cv, 2)
        groups = None if groups is None else groups[rows]
        splitter = _default_splitter(count, labels[rows] if task.loss.for_classes else None, groups, random_state)
        if len(rows) < count:
            raise ValueError(
                f"Cross-validation with cv={count} needs at least {count} rows; got n_samples={len(rows)}. "
                "Lower cv, or give alpha as a number."
            )
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The least populated class")  # such a fold scores the classes it has
            return [Fold(rows[train], rows[test]) for train, test in splitter.split(rows, labels[rows], groups)]
    folds = []
    for split in model_selection.check_cv(cv).split(np.empty((n, 0)), labels, groups):
        try:
            train, test = (np.sort(np.arange(n)[np.asarray(part)]) if len(part) else np.arange(0) for part in split)
        except IndexError as error:
            raise ValueError(f"cv gave rows that X does not have: {error}.") from None
        folds.append(Fold(train[task.weights[train] > 0], test[task.weights[test] > 0]))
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


class SharedMoments:
    """Reads each row once. Rows that every fold treats alike form a part, and a fold adds up its parts.

    Nothing is subtracted, so a held-out row cannot reach a training sum even through rounding.
    """

    def __init__(self, task: Task, folds: list[Fold]) -> None:
        self._task, self._parts = task, []
        part_of = (task.weights > 0).astype(np.int64)
        most = min(_MOST_PARTS, _SHARED_ENTRIES // task.matrix.shape[1] ** 2)
        for rows in (rows for fold in folds for rows in fold):
            part_of *= 2
            part_of[rows] += 1
            is_used = np.bincount(part_of) > 0
            part_of = (is_used.cumsum() - 1)[part_of]
            if is_used.sum() > most or (np.diff(rows) == 0).any():
                return
        self._part_of = part_of
        for part in range(part_of.max() + 1):
            rows = np.flatnonzero(part_of == part)
            self._parts.append(task.moments(rows) if task.weights[rows[0]] else None)

    def of(self, rows: Indices) -> Moments:
        if not self._parts:
            return self._task.moments(rows)
        present = np.flatnonzero(np.bincount(self._part_of[rows]))
        return merge([part for i in present if (part := self._parts[i])])
