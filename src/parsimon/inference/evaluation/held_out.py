"""The two ways to try a model on rows that it has not seen: by cross-validation, or on a test set."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from parsimon.data.censored import read_censored
from parsimon.data.data import Data, as_target
from parsimon.data.layout import as_rows
from parsimon.data.shared_moments import Fold
from parsimon.engine.composite import Point
from parsimon.engine.solution import Stretch
from parsimon.inference.evaluation.folds import DEFAULT_FOLDS, Recipe, Refitter, baseline_point, best_constant
from parsimon.inference.evaluation.scores import Answers
from parsimon.losses.offset import read_offset
from parsimon.problems.regression import Regression
from parsimon.runtime.errors import counted, listing
from parsimon.runtime.types import Array, Indices
from parsimon.tuning.folds import make_folds

# One fold is enough with this many rows, of each class or with an event, and clusters: an AUC is then good to 0.02.
_AMPLE_ROWS, _AMPLE_CASES, _AMPLE_CLUSTERS = 4000, 400, 200
_FEWEST_ROWS = 2 * DEFAULT_FOLDS
_ROW_VALUES = ("sample_weight", "groups", "offset", "time", "strata")
_ALLOWANCES = {"clustered": ", with clusters kept whole", "serial": ", allowing for time"}


class Holdout(ABC):
    """Predictors are (rows, outputs), for the rows of `answers`."""

    answers: Answers
    rows: Indices  # the place of each among the user's
    eta: Array
    baseline: Array
    method: str
    dependence: str
    unseen: float = 0.0  # the share of the model's rows that these fits lacked
    has_separation: bool = False  # whether the adjusted columns gave one of them an infinite prediction

    @abstractmethod
    def supported(self) -> Array:
        """The supported model's predictors."""

    @abstractmethod
    def predictions(self) -> Array:
        """For each of the user's rows."""

    def apparent(self) -> dict[str, float]:
        """The model's scores on the rows that fitted it, if other fits stood in for it."""
        return {}


class CrossValidated(Holdout):
    def __init__(self, model: Any, problem: Regression, cv: Any, recipe: Recipe, is_supported: bool) -> None:
        """With `is_supported`, the model to score is the supported one."""
        self._model, self._problem, self._recipe, self._is_supported = model, problem, recipe, is_supported
        self._refitter = Refitter(model, problem)
        folds, self.dependence = _folds(model, problem, cv)
        count = 1 if cv is None and self.dependence != "serial" and _is_ample(problem.data, folds[0]) else len(folds)
        self._folds, self._other_folds = folds[:count], folds[count:]
        self._fits = self._refitter.fits(self._folds)
        self.rows = np.concatenate([test for _, test in self._folds])
        numbers = np.arange(count).repeat([len(test) for _, test in self._folds])
        data = _with_own_targets(problem, self.rows)
        self.answers = Answers(problem.loss, data, numbers, _units(problem.data, self.dependence)[self.rows])
        self.eta = self.supported() if is_supported else np.concatenate([fit.eta for fit in self._fits])
        self.baseline = np.concatenate([fit.baseline for fit in self._fits])
        self.unseen = 1 - float(np.mean([len(train) for train, _ in self._folds])) / len(problem.data.rows)
        self.has_separation = any(fit.has_separation for fit in self._fits)
        self.method = self._describe()

    def _describe(self) -> str:
        how = _ALLOWANCES.get(self.dependence, "")
        if self.dependence == "serial" and "time" not in self._problem.data.row_values:
            how = ", allowing for neighbouring rows being alike"
        if self._other_folds:
            return f"a refit without {counted(len(self.rows), 'row')} that were set aside{how}"
        nested = "nested " * (self._model.rule in ("cv", "cv-1se"))
        return f"{nested}{len(self._folds)}-fold cross-validation{how}"

    def supported(self) -> Array:
        return np.concatenate(self._refitter.supported(self._folds, self._fits, self._recipe))

    def predictions(self) -> Array:
        rows, eta = self.rows, self.eta
        if folds := self._other_folds:
            fits = self._refitter.fits(folds)
            more = [fit.eta for fit in fits]
            if self._is_supported:
                more = self._refitter.supported(folds, fits, self._recipe)
            rows, eta = np.concatenate([rows, *(test for _, test in folds)]), np.concatenate([eta, *more])
        return _by_row(self.answers.predictions(eta), rows, self._problem.data.size)

    def apparent(self) -> dict[str, float]:
        problem, result, rows = self._problem, self._model.result_, np.flatnonzero(np.bincount(self.rows))
        data, slopes, copies = _with_own_targets(problem, rows), result.slopes, problem.coefficients.copies
        if copies is not None:
            slopes = slopes[copies] / np.bincount(copies)[copies, None]
        eta = np.concatenate([tile.predict(slopes) for _, tile in problem.data.matrix.tiles(rows)])
        eta += result.intercept + data.row_values.get("offset", 0.0)
        return Answers(problem.loss, data, np.zeros(len(rows), dtype=int)).scores(eta)


class OnTestSet(Holdout):
    def __init__(self, model: Any, problem: Regression, test: Any, recipe: Recipe, tried: Any) -> None:
        """`tried` is the model, or its supported refit."""
        self._model, self._problem, self._recipe = model, problem, recipe
        self._X, y, given = as_rows(*_parts_of(test))
        self._data = whole = _read_test_rows(model, self._X, y, given)
        self.rows, data = whole.rows, whole.used
        self.dependence = "independent" if data.schedule.clusters is None else "clustered"
        if self.dependence == "independent" and (model.result_.dependence == "serial" or "time" in data.row_values):
            self.dependence = "serial"
        self.answers = Answers(problem.loss, data, np.zeros(data.size, dtype=int), _units(data, self.dependence))
        self.eta, self.method = self._predict(tried), f"a test set of {counted(data.size, 'row')}"
        if problem.adjusted:
            self.baseline = self._at(problem, baseline_point(problem))
        else:
            self.baseline = best_constant(problem.engine) + data.row_values.get("offset", np.zeros(data.y.shape))

    def _predict(self, model: Any) -> Array:
        offset = self._data.row_values.get("offset")
        offset = offset if offset is None or model.result_.has_outputs else offset[:, 0]
        return model.linear_predictor(self._X, offset).reshape(self._data.size, -1)[self.rows]

    def _at(self, problem: Regression, point: Point) -> Array:
        return self._predict(self._model.with_solution(problem, Stretch.of(point)))

    def supported(self) -> Array:
        problem = self._problem.expecting(1).with_design
        return self._at(problem, self._recipe.point(problem, problem.point_of(self._model.result_)))

    def predictions(self) -> Array:
        return _by_row(self.answers.predictions(self.eta), self.rows, self._data.size)


def _folds(model: Any, problem: Regression, cv: Any) -> tuple[list[Fold], str]:
    """Without `cv`, the model's own, unless they would flatter it or leave no pair of rows to rank."""
    data, asked = problem.data, model.cv if cv is None else cv
    if cv is None and len(data.rows) < _FEWEST_ROWS:
        raise ValueError(f"Scoring on held-out rows needs at least {_FEWEST_ROWS} rows; got {len(data.rows)}.")
    if isinstance(asked, Integral | None):
        count = _fold_count(data, int(asked or DEFAULT_FOLDS)) if cv is None else cv
        return make_folds(problem, count, model.random_state)
    folds = [fold for fold in make_folds(problem, asked, None)[0] if len(fold.train) and len(fold.test)]
    units = _units(data, "independent")
    leaks = any(np.isin(units[test], units[train]).any() for train, test in folds)
    if cv is None and (leaks or all(len(test) == 1 for _, test in folds)):
        return make_folds(problem, _fold_count(data, DEFAULT_FOLDS), model.random_state)
    if leaks:
        raise ValueError("cv puts a row, or rows of one cluster, both in a training set and in its test set.")
    if not folds:
        raise ValueError("cv gave no fold with rows both to fit and to score.")
    if data.used.schedule.clusters is not None:
        return folds, "clustered"
    return folds, "serial" if problem.with_dependence().noise.whitening.is_in_time else "independent"


def _fold_count(data: Data, count: int) -> int:
    """Few enough that each fold can hold two rows, and where clusters are of one class, two classes."""
    if 2 * count > len(data.rows):
        count = DEFAULT_FOLDS
    used = data.used
    if data.classes is None or used.schedule.clusters is None:
        return count
    holders = [len(np.unique(used.schedule.clusters[used.labels == k])) for k in range(len(data.classes))]
    return max(2, min(count, sorted(holders)[-2]))


def _is_ample(data: Data, fold: Fold) -> bool:
    if len(fold.test) < _AMPLE_ROWS:
        return False
    part = data.take(fold.test)
    if data.has_kinds:
        counts = np.bincount(part.labels, minlength=max(2, part.y.shape[1]))
        if (counts.min() if data.durations is None else counts[1]) < _AMPLE_CASES:
            return False
    return part.schedule.clusters is None or part.schedule.clusters.max() >= _AMPLE_CLUSTERS


def _units(data: Data, dependence: str) -> Indices:
    """For each row, the number of what it shares its noise with: its stretch of time, its cluster, or itself."""
    schedule, units = data.used.schedule, np.zeros(data.size, dtype=int)
    if dependence == "serial":
        units[data.rows] = replace(schedule, is_pooled=schedule.clusters is not None).stretches
    else:
        units[data.rows] = np.arange(schedule.size) if schedule.clusters is None else schedule.clusters
    return units


def _with_own_targets(problem: Regression, rows: Indices) -> Data:
    data = problem.data.take(rows)
    if problem.loss.is_residual and "offset" in data.row_values:
        return replace(data, targets=data.y + data.row_values["offset"])
    return data


def _by_row(values: Array, rows: Indices, size: int) -> Array:
    """The mean for a row that several folds held out, and NaN for one that none did."""
    totals, counts = np.zeros((size, *values.shape[1:])), np.bincount(rows, minlength=size)
    np.add.at(totals, rows, values)
    return (totals.T / np.where(counts > 0, counts, np.nan)).T


def _parts_of(test: Any) -> tuple[Any, Any, dict[str, Any]]:
    if not isinstance(test, tuple | list) or len(test) not in (2, 3) or not isinstance([*test, {}][2], Mapping):
        raise ValueError("test must be (X, y), or (X, y, values) with a dict of values for each row, such as offset.")
    X, y = test[:2]
    given = test[2] if len(test) == 3 else {}
    if unknown := [name for name in given if name not in _ROW_VALUES]:
        raise ValueError(f"test has values named {unknown[0]!r}, but takes only {listing(_ROW_VALUES)}.")
    if X is None:
        raise ValueError("test needs a design X.")
    return X, y, dict(given)


def _read_test_rows(model: Any, X: Any, y: Any, given: dict[str, Any]) -> Data:
    result, durations = model.result_, None
    for name in ("offset", "strata"):
        if name in result.row_values and given.get(name) is None:
            raise ValueError(f"The model was fitted with {name}=, so pass test=(X, y, {{{name!r}: ...}}).")
    if result.loss.name == "cox":
        durations, y = read_censored(y)
    y = as_target(y)
    if len(y) != X.shape[0]:
        raise ValueError(f"In test, X has {X.shape[0]} rows but y has {len(y)}.")
    data = Data.read(len(y), given, model.frequency_weights, classes=result.classes, durations=durations)
    targets = result.loss.encode(y)[0] if result.classes is None else _indicators(y, result.classes, data.rows)
    if targets.shape[1] != result.outputs:
        raise ValueError(f"In test, y has {counted(targets.shape[1], 'column')}, but the model has {result.outputs}.")
    values = dict(data.row_values)
    if "offset" in values:
        values["offset"] = read_offset(values["offset"], len(y), result.outputs, data.weights == 0)
    return replace(data, targets=targets, row_values=values)


def _indicators(y: Array, classes: Array, rows: Indices) -> Array:
    if y.size != len(y):
        raise ValueError(f"In test, y must be one column of class labels; got shape {y.shape}.")
    codes = pd.Index(classes.tolist(), dtype=object).get_indexer(pd.Index(y.ravel().tolist(), dtype=object))
    if len(unseen := pd.unique(y.ravel()[rows][codes[rows] < 0])):
        raise ValueError(f"In test, y has classes that the model has not seen: {listing(map(repr, unseen.tolist()))}.")
    indicators = (codes[:, None] == np.arange(len(classes))).astype(float)
    return indicators[:, 1:] if len(classes) == 2 else indicators
