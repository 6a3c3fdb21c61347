"""The last rows of a table, which may be footnotes or totals, and not data."""

import re
from collections.abc import Callable

import numpy as np
import pandas as pd

from parsimon.runtime.errors import counted
from parsimon.tables.parsed import RowError, is_blank

_SUMMARY = {"total", "totals", "sum", "grand total", "mean", "average", "avg", "median", "stdev", "standard deviation"}
# These may follow a summary, but alone could be names.
_STATISTICS = {"sd", "std", "std dev", "se", "sem", "cv", "n", "count", "variance", "min", "max", "minimum", "maximum"}
_FOOT_ROWS = 10
FOOT = np.s_[-_FOOT_ROWS:, :3]  # the cells that may label a summary
# Lines that need no blank row above them: a rule or a code fence, DOS's end of file, a database's count, and a remark.
_CLOSING = re.compile(r"(?i)[-=_~`]{3,}|\x1a|\(\d+ rows?( affected)?\)|(sources?|notes?): .+")


def without_footnotes(frame: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """Those are the last rows, below a blank one or a closing line, with text in the first column and nothing else."""
    if frame.shape[1] < 2:
        return frame
    end, firsts = len(frame), frame.iloc[:, 0]
    for place in reversed(range(1, len(frame))[-_FOOT_ROWS:]):
        first = firsts.iat[place]
        if not (isinstance(first, str) and is_blank(frame.iloc[place, 1:]).all()):
            break
        is_closing = bool(_CLOSING.fullmatch(first.strip())) and (firsts == first).sum() == 1  # else it is a category
        if not (is_closing or any(map(str.isalpha, first))):
            break
        if is_closing or frame.index[place] > frame.index[place - 1] + 1:
            end = place
    if end < len(frame):
        notes.append(f"Skipped {counted(len(frame) - end, 'line')} below the table, from row {frame.index[end]}.")
    return frame.iloc[:end]


def refuse_summary_row(end: pd.DataFrame, count: Callable[[int, str], int]) -> None:
    """`count` says how often a numbered column of the whole table has a cell."""
    found = None
    for row, *cells in end.iloc[FOOT].dropna(how="all")[::-1].itertuples(name=None):
        labels = [cell for j, cell in enumerate(cells) if _is_among(cell, _SUMMARY) and count(j, cell) == 1]
        if labels:
            found = row, labels[0]
        elif pd.notna(cells[1:]).any() and not any(_is_among(cell, _STATISTICS) for cell in cells):
            break  # data, and not a remark or a further statistic
    if found:
        row, label = found
        advice = "Delete it and any rows below, or else rename it."
        raise RowError(f"Row {row} is a summary ({label!r}), and not data. {advice}", row)


def _is_among(cell: object, words: set[str]) -> bool:
    return isinstance(cell, str) and cell.strip(" :.").lower() in words
