"""A file as a clean data frame, with notes on what was done to it."""

import difflib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from parsimon.runtime.errors import counted, listing
from parsimon.tables.parsed import ID_NAME, ROW_NAME


@dataclass
class Table:
    frame: pd.DataFrame  # numbers and categories, indexed by row number in the file
    notes: list[str] = field(default_factory=list)
    header: set[str] = field(default_factory=set)  # every name in the file, whatever became of its column
    features: Any = None  # an svmlight file's sparse rows, whose labels are then all that `frame` holds
    index: Collection[str] = ()  # the columns that the file calls its index
    empty: Collection[str] = ()  # those left out for having no value
    row_names: pd.Series | None = None  # a first column with no name
    labels: dict[str, pd.Series] = field(default_factory=dict)  # what identifies the rows, as text, if asked for

    def take_notes(self) -> list[str]:
        notes, self.notes = self.notes, []
        return notes

    def require(self, names: Collection[str], option: str) -> None:
        present = set(self.frame.columns) if names else set()
        for name in names:
            if name in self.empty:
                raise ValueError(f"{option} names {name!r}, but that column has no values.")
            if name not in present:
                raise ValueError(f"{option} names {name!r}, but the table has no such column. {self.hint(name)}")

    def hint(self, name: str) -> str:
        """For a name that is not in the file."""
        if name in self.header:
            return "--ignore leaves it out."
        by_lower = {column.lower(): column for column in sorted(self.header)}
        if close := [by_lower[match] for match in difflib.get_close_matches(name.lower(), by_lower, 3)]:
            return f"Did you mean {' or '.join(map(repr, close))}?"
        return f"It has {listing(map(repr, sorted(self.header)))}."

    def drop_identifiers(self, keep: Collection[str]) -> pd.DataFrame:
        """Take out the columns that name the rows, which say nothing about other rows, and return them."""
        frame = self.frame
        found = [
            name
            for name, dtype in zip(frame.columns.tolist(), frame.dtypes.tolist(), strict=True)
            if name not in keep and (name in self.index or _is_identifier(frame, name, dtype))
        ]
        if found:
            self.frame = frame.drop(columns=found)
            self.notes.append(f"Left out as identifiers: {listing(map(repr, found))}.")
        return frame[found]

    def design(self, without: Sequence[str] = ()) -> Any:
        """The columns as X. Numbers alone are gathered in one array, so that nothing later has to copy them."""
        if self.features is not None:
            return self.features
        frame = self.frame.drop(columns=list(without))
        if category_columns(frame):
            return frame
        return pd.DataFrame(frame.to_numpy(float), frame.index, frame.columns, copy=False)

    def find_gaps(self) -> tuple[np.ndarray, str]:
        """Which rows have a missing value, and in words where those are."""
        missing = self.frame.isna().to_numpy()
        rows = missing.any(axis=1)
        counts = pd.Series(missing[rows].sum(axis=0), self.frame.columns)
        if self.features is not None and len(gaps := np.flatnonzero(np.isnan(self.features.data))):
            rows[np.searchsorted(self.features.indptr, gaps, side="right") - 1] = True
            counts = pd.concat([counts, pd.Series(self.features.indices[gaps]).astype(str).value_counts()])
        counts = counts[counts > 0].sort_values(ascending=False, kind="stable")
        return rows, listing((f"{name!r} ({number})" for name, number in counts.items()), 4)

    def drop_incomplete_rows(self) -> int:
        """Returns how many."""
        is_incomplete, where = self.find_gaps()
        if not (count := int(is_incomplete.sum())):
            return 0
        if count == len(self.frame):
            raise ValueError(f"Every row has a missing value. They are in {where}; --ignore leaves a column out.")
        self.notes.append(f"Dropped {count} of {counted(len(self.frame), 'row')} for missing values, in {where}.")
        self.frame = self.frame[~is_incomplete]
        if self.features is not None:
            self.features = self.features[~is_incomplete]
        return count


def category_columns(frame: pd.DataFrame) -> list[str]:
    return frame.select_dtypes("category").columns.tolist()


def _is_identifier(frame: pd.DataFrame, name: str, dtype: Any) -> bool:
    if isinstance(dtype, pd.CategoricalDtype):
        filled = frame[name].count()
        return bool(len(dtype.categories) > max(filled / 2, min(10, filled - 1)))
    if not ROW_NAME.fullmatch(name):
        return False
    column = frame[name].dropna()
    is_distinct = column.is_unique or (ID_NAME.fullmatch(name) and column.nunique() > 2)
    return bool(is_distinct and (column == column.round()).all())
