"""A file as a clean data frame, with notes on what was done to it."""

import difflib
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from parsimon.runtime.errors import check_choice, counted, listing
from parsimon.tables.dates import to_dates
from parsimon.tables.delimited import parse_delimited
from parsimon.tables.numbers import to_numbers

_IDENTIFIER_NAME = re.compile(
    r"(?i:(?:.*[\W_])?(?:id|index)|row(?:[\W_]?(?:names?|number))?|sample|subject)|.*[a-z]I[dD]"
)
_WITH_UNIT = r"[-+(]?[$€£¥]? ?[-+]?\d[\d.,' ]* ?[%$€£¥)]?|[-+]?\d+[.,]\d+ ?[^\W\d]{1,4}|[<>≤≥~] ?\d[\d.,]*|\d[\d.,]*-"
_MISSING = {"", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "None", "<NA>", "#N/A", "#NA"}
_SUMMARY = {"total", "totals", "sum", "grand total"}


@dataclass(frozen=True)
class ReadOptions:
    encoding: str = "utf-8-sig"
    separator: str | None = None
    decimal: str | None = None
    categorical: Sequence[str] = ()
    ignore: Sequence[str] = ()
    only: Sequence[str] | None = None  # the columns to read, if not all
    dates: str | None = None  # to read dates as such: their format, or "" to find it


@dataclass
class Table:
    frame: pd.DataFrame  # numbers and categories, indexed by row number in the file
    notes: list[str] = field(default_factory=list)
    header: set[str] = field(default_factory=set)  # every name in the file, whatever became of its column

    def require(self, names: Sequence[str], option: str) -> None:
        columns = self.frame.columns.tolist()
        for name in names:
            if name not in columns:
                by_lower = {column.lower(): column for column in columns}
                close = [by_lower[match] for match in difflib.get_close_matches(name.lower(), by_lower, 3)]
                hint = (
                    f"Did you mean {' or '.join(map(repr, close))}?"
                    if close
                    else f"It has {listing(map(repr, columns))}."
                )
                raise ValueError(f"{option} names {name!r}, but the table has no such column. {hint}")

    def drop_identifiers(self, keep: Sequence[str]) -> None:
        """Columns that name the rows say nothing about other rows."""
        frame = self.frame
        suspects = [
            name
            for name, dtype in frame.dtypes.items()
            if name not in keep and (isinstance(dtype, pd.CategoricalDtype) or _IDENTIFIER_NAME.fullmatch(name))
        ]
        if found := [name for name in suspects if _is_identifier(frame[name].dropna())]:
            self.frame = frame.drop(columns=found)
            self.notes.append(f"Left out as identifiers: {listing(map(repr, found))}.")

    def drop_incomplete_rows(self) -> None:
        missing = self.frame.isna()
        if not (count := int(missing.any(axis=1).sum())):
            return
        by_column = missing.sum().loc[lambda counts: counts > 0].sort_values(ascending=False, kind="stable")
        where = listing((f"{name!r} ({number})" for name, number in by_column.items()), 4)
        if count == len(missing):
            raise ValueError(f"Every row has a missing value. They are in {where}; --ignore leaves a column out.")
        self.frame = self.frame[~missing.any(axis=1)]
        self.notes.append(f"Dropped {count} of {counted(len(missing), 'row')} for missing values, in {where}.")


def read_table(path: Path, options: ReadOptions) -> Table:
    check_choice("--decimal", options.decimal, (None, ".", ","))
    separator = {"tab": "\t", "\\t": "\t"}.get(options.separator or "", options.separator)
    if separator is not None and len(separator) != 1:
        raise ValueError(f"--separator must be one character, or 'tab'; got {separator!r}.")
    frame, decimal, title_rows = parse_delimited(path, options.encoding, separator, options.decimal)
    table = Table(frame, [f"Skipped {counted(title_rows, 'line')} above the header."] if title_rows else [])
    _settle_names(table)
    table.require(options.ignore, "--ignore")
    table.require(options.categorical, "--categorical")
    table.require(options.only or (), "An option")
    table.header = set(table.frame.columns)
    frame = (
        table.frame[list(dict.fromkeys(options.only))]
        if options.only
        else table.frame.drop(columns=list(options.ignore))
    )
    converted = {
        name: _convert(frame[name], decimal, name in options.categorical, options.dates)
        for name, dtype in frame.dtypes.items()
        if dtype.kind not in "iuf" or name in options.categorical
    }
    if converted:
        frame = pd.concat([frame.drop(columns=list(converted)), pd.DataFrame(converted)], axis=1)[frame.columns]
    is_filled = frame.notna()
    table.frame = frame.loc[is_filled.any(axis=1), is_filled.any()].copy()
    if table.frame.empty:
        raise ValueError(f"{path} has no rows of data.")
    numbers = table.frame.select_dtypes("float")
    if len(infinite := np.argwhere(np.isinf(numbers.to_numpy()))):
        row, column = infinite[0]
        raise ValueError(
            f"Column {numbers.columns[column]!r} is infinite in row {numbers.index[row]}. Correct it or leave it empty."
        )
    if empty := frame.columns[~is_filled.any()].tolist():
        table.notes.append(f"Left out as empty: {listing(map(repr, empty))}.")
    return table


def _settle_names(table: Table) -> None:
    """Drop padding and a saved row index. Any other column needs a name of its own."""
    frame = table.frame
    _refuse_summary_row(frame)
    names = pd.Series(frame.columns).str.replace(r"^Unnamed: \d+(\.\d+)?$", "", regex=True)
    unnamed = [
        j for j in names.index[names == ""] if frame.iloc[:, j].replace(r"^\s*$", np.nan, regex=True).notna().any()
    ]
    for j in unnamed:
        if j > (names != "").argmax():
            row = frame.iloc[:, j].first_valid_index()
            raise ValueError(f"Column {j + 1} has no name, but row {row} has a value there ({frame.loc[row].iloc[j]}).")
    if unnamed:
        table.notes.append("Left out the first column, which has no name, as a row index.")
    table.frame = frame = frame.loc[:, (names != "").to_numpy()]
    if not frame.columns.is_unique:
        raise ValueError(f"More than one column is named {frame.columns[frame.columns.duplicated()][0]!r}.")


def _refuse_summary_row(frame: pd.DataFrame) -> None:
    labels = frame.iloc[:, :3].dropna(how="all")
    for j, cell in enumerate(labels.iloc[-1] if len(labels) else ()):
        if isinstance(cell, str) and cell.strip(" :").lower() in _SUMMARY and (labels.iloc[:, j] == cell).sum() == 1:
            raise ValueError(f"Row {labels.index[-1]} is a summary ({cell!r}), and not data. Delete it.")


def _convert(column: pd.Series, decimal: str, is_categorical: bool, date_format: str | None) -> pd.Series:
    if column.dtype.kind in "iuf":
        return column.map(lambda value: f"{value:.15g}", "ignore").astype("category")
    cells = column.map(lambda cell: unicodedata.normalize("NFC", str(cell).strip()), "ignore").astype(object)
    cells = cells.mask(cells.isin(_MISSING))
    if is_categorical or cells.isna().all():
        return cells.astype("category")
    numbers = to_numbers(cells, decimal)
    others = cells[numbers.isna() & cells.notna()]
    if others.empty:
        return numbers
    if (
        date_format is not None
        and 2 * len(others) > cells.count()
        and (dates := to_dates(cells, date_format)) is not None
    ):
        return dates
    has_units = others.str.fullmatch(_WITH_UNIT).mean() > 0.5 and others.nunique() > 2
    if numbers.count() >= len(others) or numbers.nunique() > max(4, others.nunique()) or has_units:
        raise ValueError(
            f"Column {column.name!r} holds numbers, but row {others.index[0]} has {others.iloc[0]!r}. Correct it or "
            "leave it empty. If the column holds categories, say so with --categorical; --ignore leaves it out."
        )
    return cells.astype("category")


def _is_identifier(column: pd.Series) -> bool:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return bool(column.nunique() > max(len(column) / 2, min(10, len(column) - 1)))
    return bool(column.is_unique and (column == column.round()).all())
