"""Writing a table that a spreadsheet can open without running anything."""

import codecs
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from parsimon.runtime.errors import check_choice
from parsimon.runtime.files import RESULTS, FileKind, atomic_write

SEPARATORS = {".csv": ",", ".tsv": "\t"}
# A cell can also begin after a semicolon or a tab, where a spreadsheet is set to split on those.
# Text that already has apostrophes there gets one more, so that two names never become one.
_FORMULA = re.compile(r"^(?='*([\t\r]|\s*[=+\-@]))|(?<=[;\t])(?='*[=+\-@])")
_SIGNED_NUMBER = re.compile(r"[+-]\d+(\.\d+)?")


def without_formula(cell: Any) -> Any:
    return _FORMULA.sub("'", cell) if isinstance(cell, str) and not _SIGNED_NUMBER.fullmatch(cell) else cell


def as_csv(frame: pd.DataFrame, safe: Callable[[Any], Any], with_header: bool, separator: str, ending: str) -> str:
    """Without the index, and with `safe` applied to every name and every cell that may be text."""
    frame = frame.copy(deep=False)
    for j, dtype in enumerate(frame.dtypes):
        if dtype.kind in "OU":
            frame.isetitem(j, pd.Series(list(map(safe, frame.iloc[:, j].tolist())), frame.index, dtype=object))
    return frame.rename(columns=safe).to_csv(index=False, header=with_header, sep=separator, lineterminator=ending)


def write_csv(
    parts: pd.DataFrame | Iterable[pd.DataFrame], file: str | os.PathLike[str], kind: FileKind = RESULTS
) -> None:
    """Write a table, whole or in parts, to a .csv or .tsv file. Text that would be a formula gets an apostrophe."""
    ending, is_ascii = Path(file).suffix.lower(), True
    check_choice("The ending of a table's file", ending, SEPARATORS)
    with atomic_write(file, kind) as out, tempfile.TemporaryFile(dir=Path(out.name).parent) as body:
        for i, part in enumerate([parts] if isinstance(parts, pd.DataFrame) else parts):
            # With this line ending, the csv module quotes a cell that holds either half of it.
            text = as_csv(part, without_formula, not i, SEPARATORS[ending], "\r\n")
            is_ascii &= text.isascii()
            body.write(text.encode())
        out.write(b"" if is_ascii else codecs.BOM_UTF8)  # Excel knows UTF-8 only by its mark
        body.seek(0)
        shutil.copyfileobj(body, out)
