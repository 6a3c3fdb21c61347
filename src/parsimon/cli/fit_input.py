"""The rows that `fit` learns from, and those of a second file that it is tested on."""

from collections.abc import Collection
from copy import copy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from parsimon.cli.fit import FitOptions
from parsimon.cli.loss_choice import as_known_classes
from parsimon.cli.model_input import Encoder, fills_gaps, has_names, match_all_names, match_features, reading_for
from parsimon.cli.output import note
from parsimon.cli.roles import Roles
from parsimon.cli.schedule import ScheduleColumns, take_schedule, with_schedule
from parsimon.runtime.errors import counted, listing
from parsimon.tables.doubts import check_levels, refuse_codes, refuse_matrix
from parsimon.tables.options import ReadOptions
from parsimon.tables.read import open_table
from parsimon.tables.table import Table, category_columns, where_gaps

_MOST_CODES = 12  # a column with no more whole values may be categories


def fit_reading(asked: FitOptions) -> ReadOptions:
    reading = with_schedule(asked.reading, asked.ignore, asked.categorical)
    return replace(reading, adjusted=asked.adjust or (), keeps_sparse=True)


@dataclass(frozen=True)
class FitRows:
    roles: Roles
    schedule: ScheduleColumns
    dropped: int  # rows
    filled: int  # cells
    missing: str  # the estimator's setting
    model_notes: dict[str, Any]  # what `predict` must know to read a file as this one was read
    categories: list[str]  # the columns that hold them, the targets among them


def prepare_rows(asked: FitOptions, table: Table) -> FitRows:
    """The table is left with the predictors and the columns of `roles`, on the rows that can be used."""
    roles, all_rows = Roles(asked, table), table.rows
    schedule = take_schedule(table, asked.rows, roles.columns, roles.adjusted)
    identifiers = table.drop_identifiers({*roles.columns, *roles.adjusted, *table.options.categorical})
    refuse_matrix(table, identifiers)
    refuse_codes(table, table.frame.columns)
    check_levels(table, roles.targets)
    table.drop_incomplete_rows(None if asked.rows.drop_incomplete else roles.columns)
    _drop_unfillable(table, roles.adjusted)
    _note_codes(table, roles.adjusted)
    filled = _note_gaps(table)
    note(*table.take_notes())

    labels = [name for name in schedule.names.values() if name in table.header and name not in table.frame]
    notes: dict[str, Any] = {"targets": roles.targets, "identifiers": list(dict.fromkeys([*identifiers, *labels]))}
    notes |= roles.names | {"missing": list(table.options.missing), "not_missing": list(table.options.not_missing)}
    if table.features is not None and table.features.size:
        notes["lowest_index"] = int(table.features.indices.min())
    missing = "error" if asked.rows.drop_incomplete else "fill"
    return FitRows(roles, schedule, all_rows - table.rows, filled, missing, notes, category_columns(table.frame))


def _drop_unfillable(table: Table, adjusted: Collection[str]) -> None:
    """Filled in, a column with one value would be constant. Its blanks may well mean "no"."""
    if table.features is not None or (gaps := table.count_gaps()).empty:
        return
    empty = gaps.index[gaps == table.rows].tolist()
    lone = [name for name in table.single_valued(gaps.index.tolist()) if name not in empty]
    for name in (name for name in adjusted if name in empty or name in lone):
        raise ValueError(f"--adjust names {name!r}, but apart from its gaps it does not vary in the rows to be fitted.")
    if empty:
        table.notes.append(f"Left out as empty in the rows that remain: {listing(map(repr, empty))}.")
    if lone:
        table.notes.append(
            f"Left out as having one value apart from gaps: {listing(map(repr, lone))}. If a blank means no or zero, "
            "write that in."
        )
    table.frame = table.frame.drop(columns=empty + lone)


def _note_codes(table: Table, adjusted: Collection[str]) -> None:
    """A straight line through the codes of three or more groups leaves most of their differences in."""
    categories = category_columns(table.frame)
    varieties = {name: table.variety(name) for name in adjusted if name not in categories}
    if coded := [name for name, found in varieties.items() if found.are_labels and 2 < found.distinct <= _MOST_CODES]:
        table.notes.append(
            f"Adjusted for {listing(map(repr, coded))} by a straight line. If the numbers are codes for groups, "
            "say so with --categorical."
        )


def _note_gaps(table: Table) -> int:
    """Returns how many cells the model will fill."""
    if (gaps := table.count_gaps()).empty:
        return 0
    table.notes.append(
        f"Filled in {counted(int(gaps.sum()), 'missing cell')}, in {where_gaps(gaps)}, with each column's mean or its "
        "categories' shares. --drop-incomplete drops their rows instead."
    )
    if sparse := gaps.index[2 * gaps > table.rows].tolist():
        table.notes.append(f"Most values are missing in {listing(map(repr, sparse))}. --ignore leaves a column out.")
    return int(gaps.sum())


class ScoredRows(NamedTuple):
    X: Any  # with all the fit's columns
    y: Any
    row_values: dict[str, Any]  # as arguments of `fit`
    dropped: int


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
    all_rows, encode = table.rows, _encoder(model, table, file)
    if absent := [name for name in roles.columns if name not in table.frame]:
        raise ValueError(f"{file} lacks {listing(map(repr, absent))}, and cannot be scored. {table.hint(absent[0])}")
    present: dict[str, Any] = {role: name if name in table.frame else None for role, name in fitted.names.items()}
    schedule = ScheduleColumns()
    if any(present.values()):
        schedule = take_schedule(table, asked.rows._replace(**present), roles.columns, roles.adjusted, searches=False)
    refuse_codes(table, table.frame.columns)
    table.drop_incomplete_rows(roles.columns if fills_gaps(model) else None)
    if not (gaps := table.count_gaps()).empty:
        table.notes.append(f"Filled in {counted(int(gaps.sum()), 'missing cell')}, in {where_gaps(gaps)}.")
    note(*(f"In {file}: {line}" for line in table.take_notes()))
    X = encode(table, np.ones(table.rows, bool))
    return ScoredRows(
        X, _test_target(model, roles, table), roles.row_values() | schedule.for_fit(table), all_rows - table.rows
    )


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
