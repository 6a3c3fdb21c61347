"""Writing a table that a spreadsheet can open without running anything."""

import os
import re
from pathlib import Path
from typing import Any

import pandas as pd

from parsimon.runtime.errors import check_choice
from parsimon.runtime.files import atomic_write

SEPARATORS = {".csv": ",", ".tsv": "\t"}
# A cell can also begin after a semicolon or a tab, where a spreadsheet is set to split on those.
_FORMULA = re.compile(r"^(?=[\t\r]|\s*[=+\-@])|(?<=[;\t])(?=[=+\-@])")
_SIGNED_NUMBER = re.compile(r"[+-]\d+(\.\d+)?")


def without_formula(cell: Any) -> Any:
    return _FORMULA.sub("'", cell) if isinstance(cell, str) and not _SIGNED_NUMBER.fullmatch(cell) else cell


def write_csv(frame: pd.DataFrame, file: str | os.PathLike[str]) -> None:
    """Write `frame`, without its index, to a .csv or .tsv file. Text that would be a formula gets an apostrophe."""
    ending = Path(file).suffix.lower()
    check_choice("The ending of a table's file", ending, SEPARATORS)
    safe = frame.copy(deep=False)
    for j, dtype in enumerate(frame.dtypes):
        if dtype.kind in "OU":
            safe.isetitem(j, pd.Series(list(map(without_formula, frame.iloc[:, j])), frame.index, dtype=object))
    # With this line ending, the csv module quotes a cell that holds either half of it.
    text = safe.rename(columns=without_formula).to_csv(index=False, sep=SEPARATORS[ending], lineterminator="\r\n")
    with atomic_write(file) as out:
        out.write(text.encode("utf-8" if text.isascii() else "utf-8-sig"))  # Excel knows UTF-8 only by its mark
