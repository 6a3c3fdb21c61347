"""The rows that `fit` learns from."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from parsimon.cli.fit import FitOptions
from parsimon.cli.output import note
from parsimon.cli.roles import Roles
from parsimon.cli.schedule import ScheduleColumns, take_schedule, with_schedule
from parsimon.runtime.errors import listing
from parsimon.tables.doubts import check_levels, refuse_codes, refuse_matrix
from parsimon.tables.options import ReadOptions
from parsimon.tables.table import Table, category_columns, filled_in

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
    if flat := [name for name in adjusted if name in empty or name in lone]:
        raise ValueError(
            f"--adjust names {flat[0]!r}, but apart from its gaps it does not vary in the rows to be fitted."
        )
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
        f"{filled_in(gaps)}, with each column's mean or its categories' shares. "
        "--drop-incomplete drops their rows instead."
    )
    if sparse := gaps.index[2 * gaps > table.rows].tolist():
        table.notes.append(f"Most values are missing in {listing(map(repr, sparse))}. --ignore leaves a column out.")
    return int(gaps.sum())
