"""A file as a clean data frame, with notes on what was done to it."""

import difflib
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from parsimon.runtime.errors import counted, listing
from parsimon.tables.cells import GAP, Tally
from parsimon.tables.columns import with_columns
from parsimon.tables.options import ReadOptions
from parsimon.tables.parsed import ID_NAME, ROW_NAME, SUBJECT_NAME

_MOST_TOPICS = 20


@dataclass
class Table:
    frame: pd.DataFrame  # numbers and categories, indexed by row number in the file
    notes: list[str] = field(default_factory=list)
    header: set[str] = field(default_factory=set)  # every name in the file, whatever became of its column
    options: ReadOptions = field(default_factory=ReadOptions)
    features: Any = None  # an svmlight file's sparse rows, whose labels are then all that `frame` holds
    index: Collection[str] = ()  # the columns that the file calls its index
    empty: Collection[str] = ()  # those left out for having no value
    row_names: pd.Series | None = None  # a first column with no name
    labels: dict[str, pd.Series] = field(default_factory=dict)  # what identifies the rows, as text, if asked for
    tallies: dict[str, Tally] = field(default_factory=dict)  # of the columns that the file holds as text
    extremes: pd.DataFrame = field(default_factory=pd.DataFrame)  # its rows hold those of each column of numbers
    is_lazy: ClassVar[bool] = False

    @property
    def rows(self) -> int:
        return len(self.frame)

    def gather(self, names: Sequence[str]) -> pd.DataFrame:
        """A few columns, in memory."""
        return self.frame[list(names)]

    def map_columns(self, names: Collection[str], function: Callable[[pd.DataFrame], Any]) -> Iterator[Any]:
        """`function` of these columns, for each part of the rows."""
        yield function(self.frame[list(names)])

    def map_parts(self, function: Callable[["Table"], Any]) -> Iterator[Any]:
        """`function` of each part of the rows, as a table in memory."""
        yield function(self)

    def count_values(self) -> np.ndarray:
        return count_values(self.frame)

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
        if any(name in set(column) for column in self._row_labels()):
            return "A row has that name. Transpose the table, so that each row is a sample."
        by_lower = {column.lower(): column for column in sorted(self.header)}
        if close := [by_lower[match] for match in difflib.get_close_matches(name.lower(), by_lower, 3)]:
            return f"Did you mean {' or '.join(map(repr, close))}?"
        return f"It has {listing(map(repr, sorted(self.header)))}."

    def _row_labels(self) -> list[pd.Series]:
        first = self.frame.iloc[:, :1]
        named = [first[name] for name in category_columns(first) if first[name].is_unique]
        return named if self.row_names is None else [self.row_names]

    def identifiers(self, keep: Collection[str | None]) -> list[str]:
        """The columns that name the rows or their subjects, which say nothing about other rows."""
        columns = zip(self.frame.columns.tolist(), self.frame.dtypes.tolist(), strict=True)
        return [
            name
            for name, dtype in columns
            if name not in keep and (name in self.index or self._is_identifier(name, dtype))
        ]

    def drop_identifiers(self, keep: Collection[str]) -> pd.DataFrame:
        """Returns them."""
        frame, found = self.frame, self.identifiers(keep)
        if found:
            self.frame = frame.drop(columns=found)
            self.notes.append(f"Left out as identifiers: {listing(map(repr, found))}.")
        return frame[found]

    def _is_identifier(self, name: str, dtype: Any) -> bool:
        if isinstance(dtype, pd.CategoricalDtype):
            tally, count = self.tallies[name], self._count_levels(name)
            # A subject may also be one that is taught.
            is_coded = SUBJECT_NAME.fullmatch(name) and (
                count > _MOST_TOPICS or self.levels(name).str.contains(r"\d").all()
            )
            if count > 2 and (is_coded or ID_NAME.fullmatch(name)):
                return True
            return count > max(tally.filled / 2, min(10, tally.rows[:GAP].sum() - 1))
        if not ROW_NAME.fullmatch(name):
            return False
        column = self.gather([name])[name].dropna()
        may_repeat = ID_NAME.fullmatch(name) or SUBJECT_NAME.fullmatch(name)
        is_distinct = column.is_unique or (may_repeat and column.nunique() > 2)
        return bool(is_distinct and (column == column.round()).all())

    def levels(self, name: str) -> pd.Index:
        return self.frame[name].cat.categories

    def _count_levels(self, name: str) -> int:
        return len(self.levels(name))

    def design(self, without: Sequence[str] = ()) -> Any:
        """The columns as X."""
        return as_design(self.frame.drop(columns=list(without)))

    def incomplete_rows(self) -> np.ndarray:
        rows = self.frame.isna().to_numpy().any(axis=1)
        if self.features is not None:
            gaps = np.flatnonzero(np.isnan(self.features.data))
            rows[np.searchsorted(self.features.indptr, gaps, side="right") - 1] = True
        return rows

    def _count_gaps(self) -> tuple[int, pd.Series]:
        """In how many rows, and in each column."""
        rows = self.incomplete_rows()
        counts = self.frame[rows].isna().sum()
        if self.features is not None:
            columns = self.features.indices[np.isnan(self.features.data)]
            counts = pd.concat([counts.astype(int), pd.Series(columns).astype(str).value_counts()])
        return int(rows.sum()), counts

    def find_gaps(self) -> tuple[int, str]:
        """How many rows have a missing value, and in words where those are."""
        rows, counts = self._count_gaps()
        counts = counts[counts > 0].sort_values(ascending=False, kind="stable")
        return rows, listing((f"{name!r} ({number})" for name, number in counts.items()), 4)

    def drop_incomplete_rows(self) -> int:
        """Returns how many."""
        count, where = self.find_gaps()
        if not count:
            return 0
        if count == self.rows:
            raise ValueError(f"Every row has a missing value. They are in {where}; --ignore leaves a column out.")
        self.notes.append(f"Dropped {count} of {counted(self.rows, 'row')} for missing values, in {where}.")
        self._drop_rows(count)
        return count

    def _drop_rows(self, count: int) -> None:
        """The incomplete ones, which are this many."""
        is_complete = ~self.incomplete_rows()
        self.frame = self.frame[is_complete]
        if self.features is not None:
            self.features = self.features[is_complete]


def category_columns(frame: pd.DataFrame) -> list[str]:
    return frame.select_dtypes("category").columns.tolist()


def as_design(frame: pd.DataFrame) -> pd.DataFrame:
    """Categories are sorted. Numbers alone are gathered in one array, so that nothing later has to copy them."""
    if categories := category_columns(frame):
        return with_columns(frame, {name: _sorted(frame[name]) for name in categories})
    if (frame.dtypes == np.float32).any():  # the type tells how much of a column's spread is rounding
        return frame
    return pd.DataFrame(frame.to_numpy(float), frame.index, frame.columns, copy=False)


def _sorted(column: pd.Series) -> pd.Series:
    return column.cat.reorder_categories(column.cat.categories.sort_values())


def count_values(frame: pd.DataFrame) -> np.ndarray:
    """How many distinct values each column has, which is exact up to 2. The first rows settle most columns."""
    counts = frame.iloc[:20].nunique().to_numpy(copy=True)
    counts[counts <= 2] = frame.loc[:, counts <= 2].nunique()
    return counts
