"""`parsimon fit`: from a table to a printed model."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from parsimon.cli.cluster import refuse_lazy, table_on
from parsimon.cli.fit import FitOptions
from parsimon.cli.fit_input import FitRows, fit_reading, prepare_rows
from parsimon.cli.held_out import held_out_errors
from parsimon.cli.loss_choice import as_classes, asked_loss, loss_for
from parsimon.cli.options import number_or_rule
from parsimon.cli.output import note
from parsimon.cli.penalty_choice import PenaltyChoice
from parsimon.cli.roles import Roles
from parsimon.cli.scored_rows import read_test
from parsimon.data.layout import LabelledSparse, as_input, header_of, read_layout
from parsimon.estimators.linear import SparseClassifier, SparseRegressor
from parsimon.estimators.linear_base import SparseLinearModel
from parsimon.estimators.survival import SparseSurvival
from parsimon.inference.certify import certify
from parsimon.losses import LOSSES
from parsimon.losses.base import Loss
from parsimon.reporting.accuracy import Accuracy
from parsimon.reporting.summary import summarise
from parsimon.runtime.errors import counted, listing
from parsimon.tables.table import Table, category_columns

_MOST_UNUSED = 2**18  # svmlight indices kept as columns of zeros; each costs the fit about 300 bytes


def run(asked: FitOptions) -> None:
    choice, loss = PenaltyChoice(asked), asked_loss(asked)  # checked before the file is read
    with table_on(asked.scheduler, asked.file, fit_reading(asked)) as table:
        fit_table(asked, choice, loss, table)


def fit_table(asked: FitOptions, choice: PenaltyChoice, loss: Loss | None, table: Table) -> None:
    """Without a `loss`, the target decides."""
    note(*table.take_notes())
    if loss and (asked.event or not loss.is_smooth):
        refuse_lazy(table, f"--loss {loss.name}")
    rows = prepare_rows(asked, table)
    roles, schedule = rows.roles, rows.schedule
    is_sparse = table.features is not None
    has_predictors = table.features.size if is_sparse else table.frame.shape[1] > len(roles.columns)
    if not has_predictors:
        raise ValueError(f"The table has no column besides {listing(map(repr, roles.targets))} to predict from.")
    loss, y = _target(loss, roles, table)
    X, columns = _sparse_design(table.features) if is_sparse else _design(table, roles.columns)
    has_outputs = len(roles.targets) > 1 or (loss.for_classes and y.nunique() > 2)
    others = [column for column in columns if column not in roles.adjusted] if roles.adjusted else columns
    penalty = choice.build(others, table.header, has_outputs)
    model = _model(asked, X, loss, penalty, choice.kind.standardizes, roles.adjusted)
    model.set_params(missing=rows.missing)
    model.fit(X, y, **roles.row_values(), **schedule.for_fit(table))
    size = f"{counted(len(y), 'row')} and {counted(X.shape[1], 'column')}"
    classes = [str(label) for label in getattr(model, "classes_", [])]
    scaling = "standardized" if model.standardize else "unstandardized"
    note(
        f"Fitted {listing(map(repr, roles.targets), 4)} on {size}: "
        f"{loss.name} loss, {asked.penalty} penalty on {scaling} columns. "
        "Coefficients are in the file's units.",
        *_readings(model, roles, classes, y),
    )
    if choice.kind.unless_theory and asked.alpha != "theory":
        note(choice.kind.unless_theory)
    accuracy, errors = _accuracy(asked, model, X, y, rows), None
    if choice.kind.is_held_out and not (roles.names or roles.adjusted):
        errors = held_out_errors(model, X, y)
    summary = summarise(
        model, certify(model, X, y, **asked.rate), X, y,
        dropped=rows.dropped, filled=rows.filled, accuracy=accuracy, squared_errors=errors,
    )  # fmt: skip
    details: dict[str, Any] = {"loss": loss.name, "rows": len(y)}
    if classes:
        details["classes"] = classes
    details |= schedule.names | model.result_.loss.get_params()
    asked.destinations.deliver(summary, asked.as_json, details, rows.model_notes)


def _accuracy(asked: FitOptions, model: Any, X: Any, y: Any, rows: FitRows) -> Accuracy:
    test = None if asked.test is None else read_test(asked, asked.test, model, rows)
    accuracy = Accuracy.measure(model, X, y, test=test, **asked.rate)
    if accuracy.obstacle:
        note(accuracy.obstacle)
    return accuracy


def _target(asked: Loss | None, roles: Roles, table: Table) -> tuple[Loss, Any]:
    y = table.gather(roles.targets)
    if asked and "event" in roles.names:
        if y.shape[1] > 1 or y.dtypes.iloc[0].kind not in "iuf":
            raise ValueError("With --event, the target must be one column of numbers: the time to the event.")
        return asked, roles.survival(y.iloc[:, 0])
    loss = loss_for(asked, y)
    if y.shape[1] > 1:
        return loss, y
    return loss, as_classes(y.iloc[:, 0]) if loss.for_classes else y.iloc[:, 0]


def _readings(model: Any, roles: Roles, classes: list[str], y: Any) -> Iterator[str]:
    """How to read the coefficients."""
    names, loss = roles.names, model.result_.loss
    if "offset" in names:
        yield f"{names['offset']!r} is an offset: its coefficient is fixed at 1."
    if "exposure" in names:
        yield f"Coefficients are log rate ratios, for each unit of {names['exposure']!r}."
    if len(classes) == 2:
        yield f"Coefficients are log odds of {classes[1]!r} against {classes[0]!r}."
    if "event" in names:
        yield f"Coefficients are log hazard ratios, from {counted(int(y.iloc[:, 1].sum()), 'event')}."
    elif loss.get_params():
        yield f"The loss is {loss.description}."


def _model(
    asked: FitOptions, X: Any, loss: Loss, penalty: Any, standardize: bool, adjusted: list[str]
) -> SparseLinearModel:
    settings: dict[str, Any] = {"standardize": standardize, "random_state": asked.seed, "adjust": adjusted or None}
    settings |= {"bounds": asked.limits, "max_features": asked.max_features}
    alpha = number_or_rule(asked.alpha or "cv")
    total = 0.0 if asked.sum_to_zero else asked.sum_to
    if total is not None:
        parts = _parts_of_composition(X, adjusted)[None] * 1.0
        settings |= {"constraints": (parts, total)} if total else {"constraints": parts, "standardize": False}
    if asked.noise_bound is not None and loss.name not in ("squared", "absolute"):
        raise ValueError(f"--noise-bound needs --loss squared or absolute, but the loss is {loss.name}.")
    if loss.for_classes:
        return SparseClassifier(penalty, alpha, **settings)
    if asked.event:
        return SparseSurvival(penalty, alpha, **settings)
    named = loss.name if loss is LOSSES.get(loss.name) else loss
    return SparseRegressor(penalty, alpha, loss=named, noise_bound=asked.noise_bound, **settings)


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


def _parts_of_composition(X: Any, adjusted: list[str]) -> np.ndarray:
    """Neither a category is one, nor a covariate, nor an index that an svmlight file never uses."""
    if not isinstance(header := header_of(X), pd.DataFrame):
        return np.bincount(X.indices, minlength=X.shape[1]) > 0
    categories = category_columns(header)
    is_part = ~header.columns.isin([*adjusted, *categories])
    return is_part[read_layout(as_input(X)).sources] if categories else is_part
