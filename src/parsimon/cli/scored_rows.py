"""The file of `fit --test`, read as the fitted one was."""

from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from parsimon.cli.fit import FitOptions
from parsimon.cli.fit_input import FitRows, fit_reading
from parsimon.cli.loss_choice import as_known_classes
from parsimon.cli.model_input import Encoder, fills_gaps, has_names, match_all_names, match_features, reading_for
from parsimon.cli.output import note
from parsimon.cli.roles import Roles
from parsimon.cli.schedule import ScheduleColumns, take_schedule
from parsimon.runtime.errors import listing
from parsimon.tables.doubts import refuse_codes
from parsimon.tables.options import ReadOptions
from parsimon.tables.read import open_table
from parsimon.tables.table import Table, filled_in


class ScoredRows(NamedTuple):
    """The `test` of `evaluate`."""

    X: Any  # with all the fit's columns
    y: Any
    row_values: dict[str, Any]  # as arguments of `fit`


def read_test(asked: FitOptions, file: Path, model: Any, rows: FitRows) -> ScoredRows:
    """As `predict` would read it, with the targets and whatever else belongs to a row."""
    model = copy(model)
    model.notes_, roles = rows.model_notes, rows.roles
    try:
        with open_table(file, _test_reading(asked, model, rows)) as table:
            return _test_rows(asked, file, model, roles.on(table), rows.schedule, table)
    except ValueError as error:
        error.add_note(f"While reading {file}, for --test:")
        raise


def _test_reading(asked: FitOptions, model: Any, rows: FitRows) -> ReadOptions:
    reading = replace(fit_reading(asked), checks_names=False, needs_workbook=False, in_memory=True)
    if not has_names(model):
        return reading
    reading, columns = reading_for(model, reading), rows.roles.columns
    schedule = [name for name in rows.schedule.names.values() if name]
    return replace(
        reading,
        only=[*(reading.only or ()), *columns, *schedule],
        categorical={*reading.categorical, *rows.categories},
        numeric={*reading.numeric, *columns}.difference(rows.categories),
    )


def _test_rows(
    asked: FitOptions, file: Path, model: Any, roles: Roles, fitted: ScheduleColumns, table: Table
) -> ScoredRows:
    encode = _encoder(model, table, file)
    if absent := [name for name in roles.columns if name not in table.frame]:
        raise ValueError(f"{file} lacks {listing(map(repr, absent))}, and cannot be scored. {table.hint(absent[0])}")
    present: dict[str, Any] = {role: name if name in table.frame else None for role, name in fitted.names.items()}
    schedule = ScheduleColumns()
    if any(present.values()):
        schedule = take_schedule(table, asked.rows._replace(**present), roles.columns, roles.adjusted, searches=False)
    refuse_codes(table, table.frame.columns)
    table.drop_incomplete_rows(roles.columns if fills_gaps(model) else None)
    if not (gaps := table.count_gaps()).empty:
        table.notes.append(f"{filled_in(gaps)}.")
    note(*(f"In {file}: {line}" for line in table.take_notes()))
    X = encode(table, np.ones(table.rows, bool))
    return ScoredRows(X, _test_target(model, roles, table), roles.row_values() | schedule.for_fit(table))


def _encoder(model: Any, table: Table, file: Path) -> Encoder:
    if has_names(model):
        return match_all_names(model, table, file)
    return match_features(model, copy(table), file, None)  # a copy, since it drops the labels


def _test_target(model: Any, roles: Roles, table: Table) -> Any:
    y = table.gather(roles.targets)
    if y.shape[1] > 1:
        return y
    if "event" in roles.names:
        return roles.survival(y.iloc[:, 0])
    if model.result_.classes is None:
        return y.iloc[:, 0]
    return as_known_classes(y.iloc[:, 0], model.classes_.tolist())
