"""From a parsed file, or a part of one, to a `Table`."""

import numpy as np
import pandas as pd

from parsimon.runtime.errors import listing
from parsimon.runtime.names import distinct
from parsimon.runtime.patterns import expand, spelled_out
from parsimon.tables.cells import as_text
from parsimon.tables.columns import convert, readings, to_labels, with_columns, without_codes
from parsimon.tables.dates import to_dates
from parsimon.tables.foot import refuse_summary_row
from parsimon.tables.numbers import is_number
from parsimon.tables.options import ReadOptions
from parsimon.tables.parsed import Parsed, RowError, are_named_columns, filled_without_name, is_blank, is_label
from parsimon.tables.table import Table


def clean(parsed: Parsed, options: ReadOptions, notes: list[str]) -> Table:
    refuse_summary_row(parsed.frame, lambda j, cell: (parsed.frame.iloc[:, j] == cell).sum())
    table, converted = arrange(parsed, options, notes), {}
    for reading in readings(table.frame, parsed, options):
        column = table.frame[reading.name]
        if getattr(column.dtype, "ordered", False):
            table.orders[reading.name] = list(map(as_text, column.cat.categories))
        cells = reading.cells(column)
        tally = cells.tally()
        is_mostly_text = 2 * tally.rows[0] > tally.filled
        may_be_dates = options.dates is not None and not reading.is_categorical and is_mostly_text
        if may_be_dates and (dates := to_dates(column, options, notes)) is not None:
            converted[reading.name] = dates
            continue
        try:
            converted[reading.name] = convert(cells, reading.decide(tally, options.dates is None))
        except RowError as error:
            raise _as_second_header(error, parsed.frame) or error from None
        table.tallies[reading.name] = tally
    table.frame = frame = without_codes(with_columns(table.frame, converted), options.missing)
    table.extremes = find_extremes(frame)
    if options.only is None:
        suspects = frame.loc[:, frame.iloc[:1].isna().to_numpy()[0]]
        drop_empty(table, suspects.columns[suspects.isna().all()].tolist())
    return table


def arrange(parsed: Parsed, options: ReadOptions, notes: list[str]) -> Table:
    """The wanted columns as they stand, and the labels of the rows."""
    frame, row_names = _split_off_unnamed(parsed.frame)
    if row_names is not None and options.dates is not None and "date" not in frame and _holds_dates(row_names, options):
        frame, row_names = pd.concat([row_names.rename("date"), frame], axis=1), None
        notes.append("Named the first column 'date'.")
    table = Table(frame, notes, set(frame.columns), options, index=parsed.saved_index, row_names=row_names)
    table.key = parsed.key
    if row_names is not None and options.labels is not None:
        table.labels["index"] = to_labels(row_names)
    if row_names is not None and options.only is None:
        notes.append("Left out the first column, which has no name, as a row index.")
    names = frame.columns
    header = names.tolist()
    if options.checks_names:
        ignored = expand(options.ignore, [*header, *parsed.left_out])
        table.require([name for name in ignored if name not in parsed.left_out], "--ignore")
        table.require(expand(options.columns, header), "--columns")
    if options.only is None:
        table.require(options.categorical, "--categorical")
    used = options.used(header)
    if parsed.key and options.only is None and parsed.key not in spelled_out(options.ignore, header):
        used.add(parsed.key)
    if doubts := [doubt for name, doubt in parsed.doubts.items() if name in used]:
        raise ValueError(doubts[0])
    is_wanted = np.array([name in used for name in header], bool)
    if (is_repeat := names[is_wanted].duplicated()).any():
        raise ValueError(f"More than one column is named {names[is_wanted][is_repeat][0]!r}.")
    if options.labels is not None:
        for j, name in enumerate(header):
            names_rows = name == parsed.key or name in parsed.saved_index or is_label(name, options)
            if names_rows and (options.only is None or not is_wanted[j]):
                table.labels[distinct([name], table.labels)[0]] = to_labels(frame.iloc[:, j])
    table.frame = frame if is_wanted.all() else frame.loc[:, is_wanted]
    return table


def _as_second_header(error: RowError, frame: pd.DataFrame) -> RowError | None:
    """A better message, if the word among numbers is in a first row that has no number or date."""
    cells = [text for text in map(as_text, frame.iloc[0].dropna()) if text]
    if error.row != frame.index[0] or frame.shape[1] < 2 or any(is_number(cell) or cell[0].isdigit() for cell in cells):
        return None
    return RowError(
        f"Row {error.row} has {listing(map(repr, cells), 4)} above columns of numbers. If it holds units or is a "
        "second header, keep one row of names and delete the other. A mark for no value goes in --missing.",
        error.row,
    )


def find_extremes(frame: pd.DataFrame) -> pd.DataFrame:
    """The least and the greatest value of each column of numbers. Infinity is an error."""
    numbers = frame.select_dtypes(np.number)
    values = numbers.to_numpy(float)
    extremes = np.array([np.fmin.reduce(values, initial=np.nan), np.fmax.reduce(values, initial=np.nan)])
    if np.isinf(extremes).any():
        place, column = np.argwhere(np.isinf(values))[0]
        row = numbers.index[place]
        raise RowError(
            f"Column {numbers.columns[column]!r} is infinite in row {row}. Correct it or leave it empty.", row
        )
    return pd.DataFrame(extremes, columns=numbers.columns)


def drop_empty(table: Table, empty: list[str]) -> None:
    if not empty:
        return
    if len(empty) == table.frame.shape[1]:
        raise ValueError("Every value in the table is missing.")
    table.frame, table.empty = table.frame.drop(columns=empty), empty
    table.notes.append(f"Left out as empty: {listing(map(repr, empty))}.")


def _split_off_unnamed(frame: pd.DataFrame) -> tuple[pd.DataFrame, pd.Series | None]:
    """The named columns, and a saved row index if there is one. Any other column with values needs a name."""
    is_named, row_names = are_named_columns(frame), None
    for j in filled_without_name(frame):
        row_names = column = frame.iloc[:, j]
        if j > is_named.argmax():
            row = frame.index[is_blank(column).argmin()]
            raise ValueError(f"Column {j + 1} has no name, but row {row} has a value there ({column[row]}).")
    return frame if is_named.all() else frame.loc[:, is_named], row_names


def _holds_dates(column: pd.Series, options: ReadOptions) -> bool:
    if column.dtype.kind != "O":
        return column.dtype.kind == "M"
    return to_dates(column.rename("date"), options, []) is not None
