"""A file as a clean data frame, with notes on what was done to it."""

import difflib
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple
from unicodedata import normalize

import numpy as np
import pandas as pd

from parsimon.runtime.errors import counted, listing
from parsimon.runtime.patterns import WILDCARD
from parsimon.tables.cells import GAP, Tally
from parsimon.tables.columns import with_columns
from parsimon.tables.options import ReadOptions
from parsimon.tables.parsed import ID_NAME, ROW_NAME, SUBJECT_NAME

_MOST_TOPICS = 20


class Variety(NamedTuple):
    distinct: int  # values of a column
    filled: int  # rows with a value
    are_labels: bool  # whether all are text or whole numbers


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
    key: str | None = None  # the column of the samples' names, if the table was transposed or joined
    orders: dict[str, list[str]] = field(default_factory=dict)  # of the labels, where the file declares one
    _varieties: dict[str, Variety] = field(default_factory=dict)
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

    def single_valued(self, names: Sequence[str]) -> list[str]:
        """Those of these columns that had one distinct value when they were read. It takes no pass over them."""
        ends = self.extremes.to_numpy(float)
        is_flat = np.fmin.reduce(ends, initial=np.inf) == np.fmax.reduce(ends, initial=-np.inf)
        flat = set(self.extremes.columns[is_flat])
        flat.update(name for name in category_columns(self.frame) if len(self.levels(name)) == 1)
        return [name for name in names if name in flat]

    def take_notes(self) -> list[str]:
        notes, self.notes = self.notes, []
        return notes

    def require(self, names: Collection[str], option: str) -> None:
        present = set(self.frame.columns) if names else set()
        for name in names:
            if name in self.empty:
                raise ValueError(f"{option} names {name!r}, but that column has no values.")
            if name not in present and name not in self.header and WILDCARD.search(name):
                raise ValueError(f"{option} names {name!r}, but no column matches it. {self.hint(name)}")
            if name not in present:
                raise ValueError(f"{option} names {name!r}, but the table has no such column. {self.hint(name)}")

    def hint(self, name: str) -> str:
        """For a name that is not in the file."""
        if name in self.header:
            return "--ignore leaves it out."
        if any(name in set(column) for column in self._row_labels()):
            return "A row has that name. Transpose the table with --transpose, so that each row is a sample."
        if twins := [column for column in sorted(self.header) if normalize("NFKC", column) == normalize("NFKC", name)]:
            return f"It has {twins[0]!a}, which only looks like {name!a}. Retype one of them."
        by_lower = {column.lower(): column for column in sorted(self.header)}
        if self.options.transpose and self.options.join is None and name.lower() not in by_lower:
            return f"Its rows are {listing(map(repr, self.frame.columns[1:]), 4)}. --join adds another file's columns."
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
            if name not in keep and (name == self.key or name in self.index or self._is_identifier(name, dtype))
        ]

    def drop_identifiers(self, keep: Collection[str]) -> pd.DataFrame:
        """Returns them. The spare columns go too, having been searched for clusters and time."""
        frame, found, names = self.frame, self.identifiers(keep), self.frame.columns.tolist()
        spare = set(names) - self.options.chosen(self.header | set(names)) - set(keep)
        if leaving := spare.union(found):
            self.frame = frame.drop(columns=list(leaving))
        if found:
            self.notes.append(f"Left out as identifiers: {listing(map(repr, found))}.")
        return frame[found]

    def _is_identifier(self, name: str, dtype: Any) -> bool:
        if isinstance(dtype, pd.CategoricalDtype):
            tally, count = self.tallies[name], self.variety(name).distinct
            # A subject may also be one that is taught.
            is_coded = SUBJECT_NAME.fullmatch(name) and (
                count > _MOST_TOPICS or self.levels(name).str.contains(r"\d").all()
            )
            if count > 2 and (is_coded or ID_NAME.fullmatch(name)):
                return True
            return count > max(tally.filled / 2, min(10, tally.rows[:GAP].sum() - 1))
        if not ROW_NAME.fullmatch(name):
            return False
        distinct, filled, are_labels = self.variety(name)
        may_repeat = ID_NAME.fullmatch(name) or SUBJECT_NAME.fullmatch(name)
        return are_labels and (distinct == filled or bool(may_repeat and distinct > 2))

    def variety(self, name: str) -> Variety:
        """Counted once, since that may take a pass over the column."""
        if name in self._varieties:
            return self._varieties[name]
        if isinstance(self.frame[name].dtype, pd.CategoricalDtype):
            found = Variety(self._count_levels(name), int(self.tallies[name].rows[:GAP].sum()), True)
        else:
            column = self.gather([name])[name].dropna()
            is_whole = column.dtype.kind in "iuf" and bool((column == column.round()).all())
            found = Variety(column.nunique(), len(column), is_whole)
        return self._varieties.setdefault(name, found)

    def levels(self, name: str) -> pd.Index:
        return self.frame[name].cat.categories

    def _count_levels(self, name: str) -> int:
        return len(self.levels(name))

    def design(self, without: Sequence[str] = ()) -> Any:
        """The columns as X."""
        return as_design(self.frame.drop(columns=list(without)))

    def incomplete_rows(self, names: Sequence[str] | None = None) -> np.ndarray:
        """Those with a gap in one of these columns, or by default in any."""
        if names is not None:
            return self.frame[list(names)].isna().to_numpy().any(axis=1)
        rows = self.frame.isna().to_numpy().any(axis=1)
        if self.features is not None:
            gaps = np.flatnonzero(np.isnan(self.features.data))
            rows[np.searchsorted(self.features.indptr, gaps, side="right") - 1] = True
        return rows

    def count_gaps(self, names: Sequence[str] | None = None) -> pd.Series:
        """For each of these columns that has any, with the most first."""
        counts = self._gaps() if names is None else self._gaps()[list(names)]
        return counts[counts > 0].sort_values(ascending=False, kind="stable")

    def _gaps(self) -> pd.Series:
        counts = pd.Series(self.frame.isna().to_numpy().sum(axis=0), self.frame.columns, int)
        if self.features is None:
            return counts
        columns = self.features.indices[np.isnan(self.features.data)]
        return pd.concat([counts, pd.Series(columns).astype(str).value_counts()])

    def _count_incomplete(self, names: Sequence[str] | None) -> int:
        return int(self.incomplete_rows(names).sum())

    def find_gaps(self, names: Sequence[str] | None = None) -> tuple[int, str]:
        """How many rows have a missing value, and in words where those are."""
        return self._count_incomplete(names), where_gaps(self.count_gaps(names))

    def drop_incomplete_rows(self, names: Sequence[str] | None = None) -> int:
        """Returns how many."""
        count, where = self.find_gaps(names)
        if not count:
            return 0
        if count == self.rows:
            advice = "; --ignore leaves a column out" if names is None else ""
            raise ValueError(f"Every row has a missing value. They are in {where}{advice}.")
        self.notes.append(f"Dropped {count} of {counted(self.rows, 'row')} for missing values, in {where}.")
        self._drop_rows(count, names)
        return count

    def _drop_rows(self, count: int, names: Sequence[str] | None) -> None:
        """The incomplete ones, which are this many."""
        self.keep_rows(~self.incomplete_rows(names))

    def keep_rows(self, is_kept: Any) -> None:
        self.frame = self.frame[is_kept]
        if self.row_names is not None:
            self.row_names = self.row_names[is_kept]
        if self.features is not None:
            self.features = self.features[is_kept]

    def remaining(self, column: pd.Series) -> pd.Series:
        """On the rows that the table still has."""
        return column if len(column) == self.rows else column[self.gather(self.frame.columns[:1]).index]


def where_gaps(counts: pd.Series) -> str:
    return listing((f"{name!r} ({number})" for name, number in counts.items()), 4)


def filled_in(counts: pd.Series) -> str:
    """The start of a note on gaps."""
    return f"Filled in {counted(int(counts.sum()), 'missing cell')}, in {where_gaps(counts)}"


def category_columns(frame: pd.DataFrame) -> list[str]:
    return frame.select_dtypes("category").columns.tolist()


def as_design(frame: pd.DataFrame) -> pd.DataFrame:
    """Categories are sorted. Numbers alone are gathered in one array, so that nothing later has to copy them."""
    if category_columns(frame):
        return with_sorted_levels(frame)
    if (frame.dtypes == np.float32).any():  # the type tells how much of a column's spread is rounding
        return frame
    return pd.DataFrame(frame.to_numpy(float), frame.index, frame.columns, copy=False)


def with_sorted_levels(frame: pd.DataFrame) -> pd.DataFrame:
    return with_columns(frame, {name: _sorted(frame[name]) for name in category_columns(frame)})


def _sorted(column: pd.Series) -> pd.Series:
    return column.cat.reorder_categories(column.cat.categories.sort_values())


def count_values(frame: pd.DataFrame) -> np.ndarray:
    """How many distinct values each column has, which is exact up to 2. The first rows settle most columns."""
    counts = frame.iloc[:20].nunique().to_numpy(copy=True)
    counts[counts <= 2] = frame.loc[:, counts <= 2].nunique()
    return counts
