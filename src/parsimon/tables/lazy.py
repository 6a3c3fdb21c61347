"""A table that stays in its Parquet files. One scan decides how to read it, and Dask then reads it part by part."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any, NamedTuple

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from parsimon.data.chunks import current_client
from parsimon.data.layout import as_input
from parsimon.runtime.threads import cores
from parsimon.tables.cells import GAP, KINDS, SAMPLED, TEXT, Tally
from parsimon.tables.clean import arrange, drop_empty, find_extremes
from parsimon.tables.columns import Reading, convert, readings, with_columns, without_codes
from parsimon.tables.folder import Folder, Part, Schema
from parsimon.tables.foot import FOOT, refuse_summary_row
from parsimon.tables.options import ReadOptions
from parsimon.tables.table import Table, as_design, count_values


class _PartSummary(NamedTuple):
    outline: Table  # with no rows
    end: pd.DataFrame  # the last cells of the first columns
    tallies: dict[Reading, Tally]
    gaps: pd.Series  # in each column of plain numbers
    extremes: pd.DataFrame  # likewise

    def then(self, later: "_PartSummary") -> "_PartSummary":
        tallies = {reading: Tally.merge([tally, later.tallies[reading]]) for reading, tally in self.tallies.items()}
        outline = later.outline if self.outline.row_names is None else self.outline
        extremes = find_extremes(pd.concat([self.extremes, later.extremes]))
        return _PartSummary(outline, later.end, tallies, self.gaps + later.gaps, extremes)


@dataclass(frozen=True)
class _Reader:
    """All that a worker needs to read a part."""

    schema: Schema
    options: ReadOptions
    marks: dict[Reading, str | None] = field(default_factory=dict)
    required: Collection[str] = ()  # a row with a gap in one of these is dropped

    def scan(self, part: Part) -> _PartSummary:
        parsed = self.schema.read(part, self.options)
        table = arrange(parsed, replace(self.options, labels=None), [])
        frame, each = table.frame, readings(table.frame, parsed, self.options)
        tallies = {reading: reading.cells(frame[reading.name]).tally() for reading in each}
        numbers = without_codes(frame.drop(columns=[reading.name for reading in each]), self.options.missing)
        # Nothing that is returned may be a view, which would keep the part in memory.
        table.frame = pd.DataFrame(np.empty((0, frame.shape[1])), columns=frame.columns)
        table.row_names = None if table.row_names is None else pd.Series()
        end = parsed.frame.iloc[FOOT].astype(object)
        return _PartSummary(table, end, tallies, *_survey(numbers))

    def _typed(self, frame: pd.DataFrame) -> pd.DataFrame:
        typed = {r.name: convert(r.cells(frame[r.name]), mark) for r, mark in self.marks.items() if r.name in frame}
        return without_codes(with_columns(frame, typed), self.options.missing)

    def columns(self, names: list[str], function: Callable[[pd.DataFrame], Any], part: Part) -> Any:
        """`function` of these columns. No others are read, except those that may have gaps."""
        frame = self._typed(self.schema.read(part, self.options, {*names, *self.required}).frame)
        if self.required and (is_incomplete := frame[list(self.required)].isna().any(axis=1)).any():
            frame = frame[~is_incomplete]
        return function(frame[names])

    def table(self, names: list[str], has_row_names: bool, function: Callable[[Table], Any], part: Part) -> Any:
        """`function` of these columns, with the labels of their rows."""
        table = arrange(self.schema.read(part, self.options), self.options, [])
        table.frame = self._typed(table.frame[names])
        if has_row_names:  # some files may have none
            table.labels = {"index": pd.Series(None, part.rows, object)} | table.labels
        return function(table)

    def count(self, name: str, cell: str, part: Part) -> int:
        return int((self.schema.read(part, self.options, [name]).frame[name] == cell).sum())


def _attempt(function: Callable[[Part], Any], part: Part) -> Any:
    try:
        return function(part)
    except ValueError as error:
        return error


def _each(function: Callable[[Part], Any], parts: Sequence[Part]) -> Iterator[Any]:
    """In order, a few parts at a time. The error that is raised is that of the first part to have one."""
    client = current_client()
    step = 4 * (cores() if client is None else max(1, sum(client.nthreads().values())))
    for start in range(0, len(parts), step):
        tasks = [partial(_attempt, function, part) for part in parts[start : start + step]]
        for result in dask.compute(*(dask.delayed(task, name="read", pure=False)() for task in tasks)):
            if isinstance(result, ValueError):
                raise result
            yield result


@dataclass(kw_only=True)
class LazyTable(Table):
    """`frame` has the columns and their types, but no rows."""

    parts: list[Part]
    reader: _Reader
    gaps: pd.Series
    kept: int
    _value_counts: pd.Series | None = None
    is_lazy = True

    @classmethod
    def scan(cls, folder: Folder, options: ReadOptions, notes: list[str]) -> "LazyTable":
        parts, reader = folder.parts(), _Reader(folder.schema, options)
        found = reduce(_PartSummary.then, _each(reader.scan, parts))
        end, outline = found.end, found.outline
        refuse_summary_row(end, lambda j, cell: sum(_each(partial(reader.count, end.columns[j], cell), parts)))
        notes += outline.notes
        marks = {reading: reading.decide(tally) for reading, tally in found.tallies.items()}
        tallies = {reading.name: found.tallies[reading] for reading, mark in marks.items() if mark is None}
        gaps = dict(found.gaps) | {name: tally.rows[GAP] for name, tally in tallies.items()}
        table = cls(
            with_columns(outline.frame, {name: pd.Categorical(pd.array([], TEXT)) for name in tallies}),
            notes, outline.header, options, index=outline.index, row_names=outline.row_names, tallies=tallies,
            extremes=found.extremes, parts=parts, reader=replace(reader, marks=marks),
            gaps=pd.Series(gaps, outline.frame.columns).fillna(0).astype(int), kept=folder.shape[0],
        )  # fmt: skip
        if written := [reading.name for reading, mark in marks.items() if mark]:  # only now are their values known
            counts, extremes = zip(*table.map_columns(written, _survey), strict=True)
            table.gaps[written], table.extremes = sum(counts), pd.concat([table.extremes, *extremes])
        if options.only is None:
            drop_empty(table, table.gaps.index[table.gaps == table.kept].tolist())
        return table

    @property
    def rows(self) -> int:
        return self.kept

    def map_columns(self, names: Collection[str], function: Callable[[pd.DataFrame], Any]) -> Iterator[Any]:
        return _each(partial(self.reader.columns, list(names), function), self.parts)

    def map_parts(self, function: Callable[[Table], Any]) -> Iterator[Any]:
        names, has_row_names = self.frame.columns.tolist(), self.row_names is not None
        return _each(partial(self.reader.table, names, has_row_names, function), self.parts)

    def gather(self, names: Sequence[str]) -> pd.DataFrame:
        frames = list(self.map_columns(names, pd.DataFrame.copy))
        categories = {name: union_categoricals([f[name] for f in frames]) for name in names if name in self.tallies}
        return with_columns(pd.concat(frames), categories)

    def design(self, without: Sequence[str] = ()) -> Any:
        header = self.frame.drop(columns=list(without))
        read = partial(self.reader.columns, header.columns.tolist(), as_design)
        pieces = [dask.delayed(partial(read, part))() for part in self.parts]
        return as_input(dd.from_delayed(pieces, header, verify_meta=False))

    def levels(self, name: str) -> pd.Index:
        """Those that were sampled."""
        return pd.Index(self.tallies[name].texts(KINDS != GAP).unique())

    def _count_levels(self, name: str) -> int:
        if self.tallies[name].distinct.max() < SAMPLED:
            return len(self.levels(name))
        hashes = np.concatenate(list(self.map_columns([name], _hashed_levels)))
        hashes.sort()
        return 1 + int(np.count_nonzero(hashes[1:] != hashes[:-1]))

    def count_values(self) -> np.ndarray:
        if self._value_counts is None:
            names = self.frame.columns
            (first,) = _each(partial(self.reader.columns, names.tolist(), count_values), self.parts[:1])
            self._value_counts = counts = pd.Series(first, names)
            if unsettled := names[first <= 2].tolist():
                found = reduce(lambda *both: _few_values(pd.concat(both)), self.map_columns(unsettled, _few_values))
                counts[unsettled] = found.nunique().to_numpy()
        return self._value_counts[self.frame.columns].to_numpy()

    def _gaps(self) -> pd.Series:
        return self.gaps[self.frame.columns]

    def _count_incomplete(self, names: Sequence[str] | None) -> int:
        if len(gaps := self.count_gaps(names)) < 2:
            return int(gaps.sum())
        return self.kept - sum(self.map_columns(gaps.index, _count_complete))

    def _drop_rows(self, count: int, names: Sequence[str] | None) -> None:
        required = self.count_gaps(names).index.tolist()
        self.reader = replace(self.reader, required=[*self.reader.required, *required])
        self.kept, self.gaps[required], self._value_counts = self.kept - count, 0, None
        if others := self.count_gaps().index.tolist():
            self.gaps[others] = sum(self.map_columns(others, _count_gaps))


def _count_gaps(frame: pd.DataFrame) -> pd.Series:
    return frame.isna().sum()


def _survey(numbers: pd.DataFrame) -> tuple[pd.Series, pd.DataFrame]:
    return _count_gaps(numbers), find_extremes(numbers)


def _few_values(frame: pd.DataFrame) -> pd.DataFrame:
    """Up to three distinct values of each column."""
    few = {name: column.dropna().unique()[:3].tolist() for name, column in frame.items()}
    return pd.DataFrame({name: pd.Series(values, dtype=object) for name, values in few.items()})


def _count_complete(frame: pd.DataFrame) -> int:
    return int(frame.notna().all(axis=1).sum())


def _hashed_levels(frame: pd.DataFrame) -> np.ndarray:
    """Eight bytes each, however long the text."""
    return pd.util.hash_array(frame.iloc[:, 0].cat.categories.to_numpy(object), categorize=False)
