"""What the parser of each kind of table returns, and the rules that they share."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from parsimon.tables.options import ReadOptions

ID_NAME = re.compile(r"(?i:(?:.*[\W_])?id)|.*[a-z]I[dD]")
SUBJECT_NAME = re.compile(r"(?i:(?:subject|patient|participant)(?:[\W_]?(?:id|no|nr|number|code))?|u?subjid)")
ROW_NAME = re.compile(
    rf"{ID_NAME.pattern}|{SUBJECT_NAME.pattern}|(?i:(?:.*[\W_])?index|row(?:[\W_]?(?:names?|number))?|sample|#)"
)
BATCH_NAME = re.compile(  # of a column whose numbers are only codes
    rf"{ID_NAME.pattern}|{SUBJECT_NAME.pattern}|(?i:(?:(?:.*[\W_])?(?:batch|plate)|chip|lane|scanner|site|cent(?:er|re)"
    r"|hospital|clinic|school|cohort|study)(?:[\W_]?(?:no|nr|num|number|code))?)"
)
NO_NAME = re.compile(r"|Unnamed: \d+(\.\d+)?|\.\.\.1|__index_level_\d+__|__null_dask_index__")  # as libraries say so


class RowError(ValueError):
    """Its arguments are a message, and the number of the row that it is about."""

    def __str__(self) -> str:
        return self.args[0]

    @property
    def row(self) -> int:
        return self.args[1]


class Parsed(NamedTuple):
    frame: pd.DataFrame  # indexed by row number in the file, with the header's cells as they stand
    may_group_by_points: bool = False  # whether the text 1.250 is in doubt
    categorical: Collection[str] = ()  # the columns that the file itself declares so
    saved_index: Collection[str] = ()  # those that it declares to be its index
    key: str | None = None  # the column of the samples' names, in a table that was transposed or joined
    left_out: Collection[str] = ()  # columns of those files that are gone, and that --ignore may name
    doubts: Mapping[str, str] = {}  # for a column, an error if it is used


def is_label(name: str, options: ReadOptions) -> bool:
    """Whether to keep this column as a name for each row."""
    if options.labels is None:
        return False
    return name in options.labels or bool(NO_NAME.fullmatch(name) or ROW_NAME.fullmatch(name))


def is_blank(column: pd.Series) -> np.ndarray:
    if column.dtype.kind != "O":
        return column.isna().to_numpy()
    codes, cells = pd.factorize(column)
    return np.array([isinstance(cell, str) and not cell.strip() for cell in cells.tolist()] + [True])[codes]


def are_named_columns(frame: pd.DataFrame) -> np.ndarray:
    return np.array([not NO_NAME.fullmatch(name) for name in frame.columns.tolist()], bool)


def filled_without_name(frame: pd.DataFrame) -> list[int]:
    """The places of the columns that have no name, and yet are no padding."""
    unnamed = np.flatnonzero(~are_named_columns(frame)).tolist()
    return [j for j in unnamed if not is_blank(frame.iloc[:, j]).all()]


def without_blank_rows(frame: pd.DataFrame, says_missing: Callable[[], np.ndarray] | None = None) -> pd.DataFrame:
    """`says_missing` tells which rows spell their gaps out, as in NA,NA. Those are data."""
    rows = np.arange(len(frame))
    for j in range(frame.shape[1]):
        if not len(rows := rows[is_blank(frame.iloc[rows, j])]):
            return frame
    blank = np.zeros(len(frame), dtype=bool)
    blank[rows] = True
    if says_missing:
        blank &= ~says_missing()
    if frame.shape[1] == 1:  # a gap within a lone column is a missing value
        blank = np.logical_and.accumulate(blank) | np.logical_and.accumulate(blank[::-1])[::-1]
    return frame[~blank]
