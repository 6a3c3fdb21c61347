"""`parsimon fit`: from a table to a printed model."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.model_selection import KFold

from parsimon.cli.cluster import refuse_lazy
from parsimon.cli.destinations import Destinations
from parsimon.cli.doubts import check_levels, refuse_codes, refuse_matrix
from parsimon.cli.held_out import least_squares_error
from parsimon.cli.output import note
from parsimon.cli.penalty_choice import PenaltyChoice
from parsimon.data.layout import LabelledSparse, header_of, read_design
from parsimon.estimators.linear import SparseClassifier, SparseRegressor
from parsimon.estimators.linear_base import SparseLinearModel
from parsimon.inference.certify import certify
from parsimon.losses import LOSSES
from parsimon.reporting.fit import FitSummary
from parsimon.runtime.errors import check_choice, counted, listing
from parsimon.tables.parsed import RowError
from parsimon.tables.table import Table, category_columns

_MOST_UNUSED = 2**18  # svmlight indices kept as columns of zeros; each costs the fit about 300 bytes


@dataclass(frozen=True)
class FitJob:
    targets: Sequence[str]
    penalty: PenaltyChoice = field(default_factory=PenaltyChoice)
    alpha: float | str = "cv"
    loss: str | None = None
    noise_bound: float | None = None
    sum_to_zero: bool = False
    seed: int = 0
    as_json: bool = False
    destinations: Destinations = field(default_factory=Destinations)

    def __post_init__(self) -> None:
        if self.loss is not None:
            check_choice("--loss", self.loss, LOSSES)

    def run(self, table: Table) -> None:
        note(*table.take_notes())
        if self.loss == "absolute":
            refuse_lazy(table, "--loss absolute")
        targets = _find_targets(self.targets, table)
        identifiers = table.drop_identifiers({*targets, *table.options.categorical})
        refuse_matrix(table, identifiers)
        refuse_codes(table, table.frame.columns)
        check_levels(table, targets)
        dropped = table.drop_incomplete_rows()
        note(*table.take_notes())
        y, is_sparse = table.gather(targets), table.features is not None
        if not (table.features.size if is_sparse else table.frame.shape[1] > len(targets)):
            raise ValueError(f"The table has no column besides {listing(map(repr, targets))} to predict from.")
        loss = self._loss(y)
        outputs = y.iloc[:, 0].nunique() if loss == "multinomial" else len(targets)
        y = y if len(targets) > 1 else _as_classes(y.iloc[:, 0]) if LOSSES[loss].for_classes else y.iloc[:, 0]
        X = _sparse_design(table.features) if is_sparse else table.design(targets)
        if not is_sparse and (categories := category_columns(header_of(X))):
            note(f"Read as categories: {listing(map(repr, categories))}.")
        columns = (X.labels or range(X.shape[1])) if is_sparse else header_of(X).columns.tolist()
        model = self._model(X, loss, self.penalty.build(columns, table.header, outputs)).fit(X, y)
        classes = [str(label) for label in getattr(model, "classes_", [])]
        note(
            f"Fitted {listing(map(repr, targets), 4)} on {counted(len(y), 'row')} and {counted(X.shape[1], 'column')}: "
            f"{loss} loss, {self.penalty.name} penalty on {'' if model.standardize else 'un'}standardized columns. "
            "Coefficients are in the file's units."
        )
        if len(classes) == 2:
            note(f"Coefficients are log odds of {classes[1]!r} against {classes[0]!r}.")
        if self.penalty.name == "slope" and self.alpha != "theory":
            note("At this alpha, q only shapes the weights: it is not a false discovery rate.")
        summary = FitSummary(model, certify(model, X, y), X, y, dropped, self._held_out(model, X, y))
        details = {"loss": loss, "rows": len(y)} | ({"classes": classes} if classes else {})
        notes: dict[str, Any] = {"targets": targets, "identifiers": identifiers.columns.tolist()}
        notes |= {"missing": list(table.options.missing), "not_missing": list(table.options.not_missing)}
        if is_sparse:
            notes["lowest_index"] = int(table.features.indices.min())
        self.destinations.deliver(summary, self.as_json, details, notes)

    def _model(self, X: Any, loss: str, penalty: Any) -> SparseLinearModel:
        settings: dict[str, Any] = {"standardize": self.penalty.standardizes, "random_state": self.seed}
        if self.sum_to_zero:
            settings |= {"constraints": _parts_of_composition(X)[None] * 1.0, "standardize": False}
        if self.noise_bound is not None and loss not in ("squared", "absolute"):
            raise ValueError(f"--noise-bound needs --loss squared or absolute, but the loss is {loss}.")
        if LOSSES[loss].for_classes:
            return SparseClassifier(penalty, self.alpha, **settings)
        return SparseRegressor(penalty, self.alpha, loss=loss, noise_bound=self.noise_bound, **settings)

    def _held_out(self, model: SparseLinearModel, X: Any, y: Any) -> tuple[float, float] | None:
        """For a low-rank fit, its mean squared error on held-out rows, and that of least squares on the same folds."""
        if self.penalty.name != "nuclear" or getattr(model, "loss", None) != "squared" or self.noise_bound is not None:
            return None
        if len(y) < 2 * model.cv or len(model.coef_names_) > 2000:
            return None
        folds = list(KFold(model.cv, shuffle=True, random_state=self.seed).split(y))
        ours = clone(model).set_params(alpha="cv", alphas=[model.alpha_], cv=folds).fit(X, y).scores_[0]
        plain = least_squares_error(read_design(X)[0], y.to_numpy(float), [test for _, test in folds])
        return float(2 * ours / y.shape[1]), plain

    def _loss(self, targets: pd.DataFrame) -> str:
        wants_classes = self.loss is not None and LOSSES[self.loss].for_classes
        if targets.shape[1] > 1 and (wants_classes or self.loss == "poisson"):
            raise ValueError(f"--loss {self.loss} takes one target.")
        if not wants_classes and (self.loss or targets.shape[1] > 1):
            for name, y in targets.items():
                if isinstance(y.dtype, pd.CategoricalDtype):
                    raise ValueError(f"This fit needs numbers to predict, but {name!r} holds text ({y.iloc[0]!r}).")
                if self.loss == "poisson" and (y < 0).any():
                    row = (y < 0).idxmax()
                    raise RowError(f"{name!r} has a negative count ({y[row]:g} in row {row}).", row)
            return self.loss or "squared"
        y = targets.iloc[:, 0]
        count, is_text = y.nunique(), isinstance(y.dtype, pd.CategoricalDtype)
        if count == 1:
            raise ValueError(f"The target {y.name!r} has only one class or value ({y.iloc[0]}).")
        if is_text and count > max(2, len(y) / 2):
            raise ValueError(
                f"The target {y.name!r} is text, such as {y.iloc[0]!r}, with {count} values in {len(y)} rows."
            )
        if self.loss == "logistic" and count > 2:
            raise ValueError(f"--loss logistic needs two classes, but {y.name!r} has {count} values.")
        return "logistic" if count == 2 else "multinomial" if is_text or self.loss else "squared"


def _find_targets(given: Sequence[str], table: Table) -> list[str]:
    """A name stands for itself if the table has it; otherwise commas separate names, and `*` matches any text."""
    if table.features is not None:
        if set(given) - set(table.frame):
            raise ValueError("An svmlight file's target is the label that starts each line. Leave --target out.")
        return list(table.frame)
    if not given:
        raise ValueError(f"Name the column to predict with --target. The table has {listing(map(repr, table.frame))}.")
    columns, found = table.frame.columns.tolist(), []
    for entry in given:
        for name in map(str.strip, [entry] if entry.strip() in columns else entry.split(",")):
            matches = [] if name in columns or "*" not in name else [c for c in columns if fnmatchcase(c, name)]
            found += matches or [name]
    table.require(found, "--target")
    return list(dict.fromkeys(found))


def _sparse_design(features: Any) -> LabelledSparse:
    used = np.flatnonzero(np.bincount(features.indices))
    note(f"Columns are named by their index as written, up to {features.shape[1] - 1}, and stay sparse.")
    if (unused := features.shape[1] - len(used)) <= _MOST_UNUSED:
        return LabelledSparse(features)
    note(f"Left out the {unused:,} indices that no row uses.")
    X = LabelledSparse(features[:, used])
    X.labels = used.tolist()
    return X


def _parts_of_composition(X: Any) -> np.ndarray:
    """Neither a category is one, nor an index that an svmlight file never uses."""
    if not isinstance(header := header_of(X), pd.DataFrame):
        return np.bincount(X.indices, minlength=X.shape[1]) > 0
    if not category_columns(header):
        return np.ones(X.shape[1], dtype=bool)
    layout = read_design(X)[1]
    return ~np.isin(layout.sources, list(layout.levels))


def _as_classes(y: pd.Series) -> pd.Series:
    """Labels that scikit-learn accepts, with numbers kept in their order."""
    if isinstance(y.dtype, pd.CategoricalDtype):
        return y.astype(object)
    return y.astype(int) if (y == y.round()).all() else y.astype(object)
