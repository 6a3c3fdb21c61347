"""The commands' reader, for Python."""

import os
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from parsimon.runtime.errors import check_count, check_flag, listing
from parsimon.tables.doubts import check_levels, refuse_codes
from parsimon.tables.options import ReadOptions
from parsimon.tables.read import open_table
from parsimon.tables.table import Table, category_columns, with_sorted_levels


def read_table(
    file: str | os.PathLike[str],
    *,
    columns: Any = None,
    ignore: Any = None,
    categorical: Any = None,
    transpose: bool = False,
    join: str | os.PathLike[str] | None = None,
    missing: Any = None,
    not_missing: Any = None,
    sheet: str | int | None = None,
    header: int | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    quotes: bool | None = None,
    comments: bool | None = None,
    date_format: str | None = None,
    first_year: int | None = None,
) -> pd.DataFrame:
    """Read a file as the commands do, into a data frame of numbers, categories and dates.

    Each note that a command would print is a warning. Where a file can be read in two ways, `ValueError` names the
    option that settles it.

    Parameters
    ----------
    file : path
        Delimited text, a workbook, Parquet or a folder of it, SPSS, Stata or svmlight.
    columns, ignore : a name or a pattern such as "gene*", or a list of them
        The columns to keep, and those to leave out.
    categorical : a name or a list of them
        Columns to read as categories.
    transpose : bool
        The file has a variable in each row, and a sample in each column.
    join : path
        A second file, with a row for each sample. Samples without a match are left out.
    missing, not_missing : a mark or a list of them
        Cells that mean no value, such as "?" or -99; and those that look so, but are data.
    sheet : str or int
        A workbook's sheet, by name or by number from 1.
    header : int
        The row of names, from 1.
    encoding, separator, decimal, quotes, comments, date_format, first_year
        As the commands' options of these names.

    Returns
    -------
    DataFrame
        Gaps are NaN. Its index holds the samples' names, if the file has row names or is transposed or joined.
    """
    for name, flag in {"quotes": quotes, "comments": comments}.items():
        if flag is not None:
            check_flag(name, flag)
    for name, number in {"header": header, "first_year": first_year}.items():
        if number is not None:
            check_count(name, number)
    options = ReadOptions(
        encoding=encoding or ReadOptions.encoding, separator=separator, decimal=decimal, quotes=quotes,
        comments=comments, sheet=None if sheet is None else str(sheet), missing=_texts(missing),
        not_missing=_texts(not_missing), header=header,
        columns=_texts(columns), ignore=_texts(ignore), categorical=_texts(categorical), named=_texts(categorical),
        transpose=check_flag("transpose", transpose), join=None if join is None else Path(join).expanduser(),
        dates=date_format or "", first_year=first_year, in_memory=True,
    )  # fmt: skip
    try:
        with open_table(Path(file).expanduser(), options) as table:
            frame = _indexed(table)
            identifiers = table.identifiers(options.categorical)
            table.frame = table.frame.drop(columns=identifiers)
            refuse_codes(table, table.frame.columns)
            check_levels(table)
    except ValueError as error:
        if "--" in str(error):
            error.add_note("In read_table, options are arguments: --not-missing=-99 is not_missing=-99.")
        raise
    if kept := [name for name in identifiers if name in frame]:
        table.notes.append(f"Kept {listing(map(repr, kept))}, which the commands leave out as identifiers.")
    for note in table.notes:
        warnings.warn(note, stacklevel=2)
    return frame


def _indexed(table: Table) -> pd.DataFrame:
    """By the samples' names, or else from 0."""
    frame = with_sorted_levels(table.frame)
    names = [name for name in frame.columns.tolist() if name == table.key or (not table.key and name in table.index)]
    if names:
        return frame.astype(dict.fromkeys(category_columns(frame[names]), object)).set_index(names)
    if table.row_names is None:
        return frame.reset_index(drop=True)
    return frame.set_axis(table.row_names.to_numpy())


def _texts(given: Any) -> list[str]:
    if given is None:
        return []
    is_list = isinstance(given, Iterable) and not isinstance(given, str)
    return [str(each).strip() for each in (given if is_list else [given])]
