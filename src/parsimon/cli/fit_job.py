"""`parsimon fit`: from a table to a printed model."""

from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
import pandas as pd

from parsimon.cli.cluster import refuse_lazy, table_on
from parsimon.cli.doubts import check_levels, refuse_codes, refuse_matrix
from parsimon.cli.fit import FitOptions
from parsimon.cli.held_out import held_out_errors
from parsimon.cli.options import names, number_or_rule
from parsimon.cli.output import note
from parsimon.cli.penalty_choice import PenaltyChoice
from parsimon.cli.schedule import take_schedule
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


def run(asked: FitOptions) -> None:
    choice = PenaltyChoice(asked)  # checked before the file is read
    if asked.loss is not None:
        check_choice("--loss", asked.loss, LOSSES)
    reading = replace(asked.reading, categorical=names(asked.categorical), ignore=names(asked.ignore))
    with table_on(asked.scheduler, asked.file, replace(reading, keeps_sparse=True)) as table:
        fit_table(asked, choice, table)


def fit_table(asked: FitOptions, choice: PenaltyChoice, table: Table) -> None:
    note(*table.take_notes())
    if asked.loss is not None and not LOSSES[asked.loss].is_smooth:
        refuse_lazy(table, f"--loss {asked.loss}")
    targets = _find_targets(asked.target or (), table)
    given = [*targets, *_find_offset(asked.offset, targets, table)]
    schedule = take_schedule(table, asked.rows, given)
    identifiers = table.drop_identifiers({*given, *table.options.categorical})
    refuse_matrix(table, identifiers)
    refuse_codes(table, table.frame.columns)
    check_levels(table, targets)
    dropped = table.drop_incomplete_rows()
    note(*table.take_notes())
    y, is_sparse = table.gather(targets), table.features is not None
    if not (table.features.size if is_sparse else table.frame.shape[1] > len(given)):
        raise ValueError(f"The table has no column besides {listing(map(repr, targets))} to predict from.")
    loss = _loss(asked.loss, y)
    is_multiclass = LOSSES[loss].for_classes and y.iloc[:, 0].nunique() > 2
    if len(targets) == 1:
        y = _as_classes(y.iloc[:, 0]) if LOSSES[loss].for_classes else y.iloc[:, 0]
    X, columns = _sparse_design(table.features) if is_sparse else _design(table, given)
    penalty = choice.build(columns, table.header, has_outputs=is_multiclass or len(targets) > 1)
    offset = None if asked.offset is None else table.gather([asked.offset]).to_numpy()
    model = _model(asked, X, loss, penalty, choice.kind.standardizes).fit(
        X, y, offset=offset, **schedule.for_fit(table)
    )
    classes = [str(label) for label in getattr(model, "classes_", [])]
    note(
        f"Fitted {listing(map(repr, targets), 4)} on {counted(len(y), 'row')} and {counted(X.shape[1], 'column')}: "
        f"{loss} loss, {asked.penalty} penalty on {'' if model.standardize else 'un'}standardized columns. "
        "Coefficients are in the file's units."
    )
    if asked.offset is not None:
        note(f"{asked.offset!r} is an offset: its coefficient is fixed at 1.")
    if len(classes) == 2:
        note(f"Coefficients are log odds of {classes[1]!r} against {classes[0]!r}.")
    if choice.kind.unless_theory and asked.alpha != "theory":
        note(choice.kind.unless_theory)
    summary = FitSummary(model, certify(model, X, y, **asked.rate), X, y, dropped)
    if choice.kind.is_held_out and offset is None:
        summary.held_out = held_out_errors(model, X, y)
    details = {"loss": loss, "rows": len(y)} | ({"classes": classes} if classes else {}) | schedule.names
    labels = [name for name in schedule.names.values() if name in table.header and name not in table.frame]
    notes: dict[str, Any] = {"targets": targets, "identifiers": [*identifiers, *labels]}
    notes |= {"missing": list(table.options.missing), "not_missing": list(table.options.not_missing)}
    if asked.offset is not None:
        notes["offset"] = asked.offset
    if is_sparse:
        notes["lowest_index"] = int(table.features.indices.min())
    asked.destinations.deliver(summary, asked.as_json, details, notes)


def _model(asked: FitOptions, X: Any, loss: str, penalty: Any, standardize: bool) -> SparseLinearModel:
    settings: dict[str, Any] = {"standardize": standardize, "random_state": asked.seed}
    alpha = number_or_rule(asked.alpha or "cv")
    if asked.sum_to_zero:
        settings |= {"constraints": _parts_of_composition(X)[None] * 1.0, "standardize": False}
    if asked.noise_bound is not None and loss not in ("squared", "absolute"):
        raise ValueError(f"--noise-bound needs --loss squared or absolute, but the loss is {loss}.")
    if LOSSES[loss].for_classes:
        return SparseClassifier(penalty, alpha, **settings)
    return SparseRegressor(penalty, alpha, loss=loss, noise_bound=asked.noise_bound, **settings)


def _loss(named: str | None, targets: pd.DataFrame) -> str:
    wants_classes = named is not None and LOSSES[named].for_classes
    if targets.shape[1] > 1 and named and not LOSSES[named].is_residual:
        raise ValueError(f"--loss {named} takes one target.")
    if not wants_classes and (named or targets.shape[1] > 1):
        for name, y in targets.items():
            if isinstance(y.dtype, pd.CategoricalDtype):
                raise ValueError(f"This fit needs numbers to predict, but {name!r} holds text ({y.iloc[0]!r}).")
            if named and (is_outside := LOSSES[named].is_outside(y.to_numpy())).any():
                row = y.index[is_outside.argmax()]
                raise RowError(f"{name!r} has {LOSSES[named].misfit} ({y[row]:g} in row {row}).", row)
        return named or "squared"
    y = targets.iloc[:, 0]
    count, is_text = y.nunique(), isinstance(y.dtype, pd.CategoricalDtype)
    if count == 1:
        raise ValueError(f"The target {y.name!r} has only one class or value ({y.iloc[0]}).")
    if is_text and count > max(2, len(y) / 2):
        raise ValueError(f"The target {y.name!r} is text, such as {y.iloc[0]!r}, with {count} values in {len(y)} rows.")
    if named == "logistic" and count > 2:
        raise ValueError(f"--loss logistic needs two classes, but {y.name!r} has {count} values.")
    if count == 2:
        return "logistic"
    return "multinomial" if is_text or named else "squared"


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


def _find_offset(name: str | None, targets: list[str], table: Table) -> list[str]:
    if name is None:
        return []
    table.require([name], "--offset")
    if name in targets or table.frame[name].dtype.kind not in "iuf":
        raise ValueError(f"--offset needs a column of numbers other than the target; {name!r} is not one.")
    return [name]


def _design(table: Table, targets: list[str]) -> tuple[Any, Sequence[Any]]:
    """X, and the names of its columns."""
    X = table.design(targets)
    if categories := category_columns(header_of(X)):
        note(f"Read as categories: {listing(map(repr, categories))}.")
    return X, header_of(X).columns.tolist()


def _sparse_design(features: Any) -> tuple[Any, Sequence[Any]]:
    used = np.flatnonzero(np.bincount(features.indices))
    note(f"Columns are named by their index as written, up to {features.shape[1] - 1}, and stay sparse.")
    if (unused := features.shape[1] - len(used)) <= _MOST_UNUSED:
        return LabelledSparse(features), range(features.shape[1])
    note(f"Left out the {unused:,} indices that no row uses.")
    X = LabelledSparse(features[:, used])
    X.labels = used.tolist()
    return X, X.labels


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
