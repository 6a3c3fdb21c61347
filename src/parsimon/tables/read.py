"""Any file as a `Table`. Each kind's library is imported only for that kind."""

from pathlib import Path

import numpy as np
import pandas as pd

from parsimon.runtime.errors import listing
from parsimon.tables.columns import convert, to_categories, to_labels
from parsimon.tables.dates import to_dates
from parsimon.tables.delimited import delimited_cells, parse_delimited
from parsimon.tables.options import ReadOptions
from parsimon.tables.parsed import NO_NAME, Parsed, is_blank, is_label
from parsimon.tables.source import Source, open_source
from parsimon.tables.table import Table

_SUMMARY = {"total", "totals", "sum", "grand total"}


def read_table(path: Path, options: ReadOptions) -> Table:
    notes: list[str] = []
    try:
        return _read(open_source(path), options, notes)
    except ValueError as error:
        for note in notes:  # the cause may be a wrong sheet or header
            error.add_note(note)
        raise


def read_cells(path: Path, encoding: str) -> list[list[str]]:
    """A small table as text, with or without a header."""
    source = open_source(path)
    if source.kind == "workbook":
        from parsimon.tables.workbook import workbook_cells

        return workbook_cells(source)
    if source.kind == "parquet":
        frame = _parse(source, ReadOptions(), []).frame
        return [list(frame), *frame.apply(to_labels).fillna("").to_numpy().tolist()]
    return delimited_cells(source, encoding)


def _read(source: Source, options: ReadOptions, notes: list[str]) -> Table:
    if options.sheet is not None and source.kind != "workbook":
        raise ValueError(f"--sheet is for workbooks, but {source.path} is a {source.kind} file.")
    if source.kind != "svmlight":
        parsed = _parse(source, options, notes)
    else:
        from parsimon.tables.svmlight import as_dense, read_svmlight

        table = read_svmlight(source)
        if options.keeps_sparse:
            if options.ignore or options.categorical:
                raise ValueError("--ignore and --categorical do not apply to an svmlight file.")
            return table
        parsed = Parsed(as_dense(source, table))
    if parsed.frame.empty:
        raise ValueError(f"{source.path} has no rows of data.")
    return _clean(parsed, options, notes)


def _parse(source: Source, options: ReadOptions, notes: list[str]) -> Parsed:
    if source.kind == "workbook":
        from parsimon.tables.workbook import parse_workbook

        return parse_workbook(source, options, notes)
    if source.kind == "parquet":
        from parsimon.tables.parquet import parse_parquet

        return parse_parquet(source, options)
    return parse_delimited(source, options, notes)


def _clean(parsed: Parsed, options: ReadOptions, notes: list[str]) -> Table:
    _refuse_summary_row(parsed.frame)
    frame, row_names = _split_off_unnamed(parsed.frame)
    if row_names is not None and options.dates is not None and "date" not in frame and _holds_dates(row_names, options):
        frame, row_names = pd.concat([row_names.rename("date"), frame], axis=1), None
        notes.append("Named the first column 'date'.")
    table = Table(frame, notes, set(frame.columns), index=parsed.saved_index, row_names=row_names)
    if row_names is not None and options.labels is not None:
        table.labels["index"] = to_labels(row_names)
    if row_names is not None and options.only is None:
        notes.append("Left out the first column, which has no name, as a row index.")
    table.require(options.ignore, "--ignore")
    if options.only is None:
        table.require(options.categorical, "--categorical")
    names = frame.columns
    is_wanted = ~names.isin(options.ignore) if options.only is None else names.isin(options.only)
    if (is_repeat := names[is_wanted].duplicated()).any():
        raise ValueError(f"More than one column is named {names[is_wanted][is_repeat][0]!r}.")
    if options.labels is not None:
        for j, name in enumerate(names.tolist()):
            if (options.only is None or not is_wanted[j]) and (name in parsed.saved_index or is_label(name, options)):
                table.labels[name] = to_labels(frame.iloc[:, j])
    frame = _typed(frame if is_wanted.all() else frame.loc[:, is_wanted], parsed, options)
    _refuse_infinite(frame)
    if options.only is None and (empty := _empty_columns(frame)):
        if (frame := frame.drop(columns=empty)).empty:
            raise ValueError("Every value in the table is missing.")
        table.empty = empty
        notes.append(f"Left out as empty: {listing(map(repr, empty))}.")
    table.frame = frame
    return table


def _typed(frame: pd.DataFrame, parsed: Parsed, options: ReadOptions) -> pd.DataFrame:
    numeric = set(options.numeric)
    categorical = {*options.categorical, *parsed.categorical} - numeric
    converted = {
        name: to_categories(frame[name], parsed.decimal)
        if name in categorical
        else convert(frame[name], parsed, options.dates, name in numeric)
        for name, dtype in zip(frame.columns.tolist(), frame.dtypes.tolist(), strict=True)
        if dtype.kind not in "iuf" or name in categorical
    }
    if not converted:
        return frame
    return pd.concat([frame.drop(columns=list(converted)), pd.DataFrame(converted, frame.index)], axis=1)[frame.columns]


def _split_off_unnamed(frame: pd.DataFrame) -> tuple[pd.DataFrame, pd.Series | None]:
    """The named columns, and a saved row index if there is one. Any other column with values needs a name."""
    is_named = np.array([not NO_NAME.fullmatch(name) for name in frame.columns.tolist()])
    row_names = None
    for j in np.flatnonzero(~is_named):
        if not (blank := is_blank(column := frame.iloc[:, j])).all():
            if j > is_named.argmax():
                row = frame.index[blank.argmin()]
                raise ValueError(f"Column {j + 1} has no name, but row {row} has a value there ({column[row]}).")
            row_names = column
    return frame if is_named.all() else frame.loc[:, is_named], row_names


def _holds_dates(column: pd.Series, options: ReadOptions) -> bool:
    if column.dtype.kind in "iuf":
        return False
    return column.dtype.kind == "M" or to_dates(to_labels(column).rename("date"), options.dates or "") is not None


def _refuse_summary_row(frame: pd.DataFrame) -> None:
    labels = frame.iloc[-10:, :3].dropna(how="all")
    for j, cell in enumerate(labels.iloc[-1] if len(labels) else ()):
        if isinstance(cell, str) and cell.strip(" :").lower() in _SUMMARY and (frame.iloc[:, j] == cell).sum() == 1:
            raise ValueError(f"Row {labels.index[-1]} is a summary ({cell!r}), and not data. Delete it.")


def _refuse_infinite(frame: pd.DataFrame) -> None:
    numbers = frame.select_dtypes(np.floating)
    if (is_infinite := np.isinf(numbers.to_numpy())).any():
        row, column = np.argwhere(is_infinite)[0]
        raise ValueError(
            f"Column {numbers.columns[column]!r} is infinite in row {numbers.index[row]}. Correct it or leave it empty."
        )


def _empty_columns(frame: pd.DataFrame) -> list[str]:
    suspects = frame.loc[:, frame.iloc[:1].isna().to_numpy()[0]]
    return suspects.columns[suspects.isna().all()].tolist()
