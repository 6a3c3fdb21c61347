"""A Parquet file, or a folder of them, as one table: its columns, and parts of its rows that can each be read alone."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from parsimon.runtime.errors import listing
from parsimon.tables.options import ReadOptions
from parsimon.tables.parquet import Declared, cast_to, common_type, open_parquet, range_index, reading_parquet
from parsimon.tables.parsed import Parsed, RowError
from parsimon.tables.source import MOST_BYTES, MOST_CELLS, check_cells, check_size, is_parquet
from parsimon.tables.walk import walk

_SMALL_CELLS, _SMALL_BYTES = 25_000_000, 2**28
_PART_CELLS, _PART_BYTES = 2**22, 2**26


class Span(NamedTuple):
    """Neighbouring row groups of one file."""

    path: Path  # absolute, for the workers
    keys: dict[str, str | None]  # from the folders named key=value above it
    groups: range
    rows: range  # in the file, from 0
    size: int  # unpacked
    content: bytes | None  # of a file that was packed, or came down a pipe


class Part(NamedTuple):
    spans: list[Span]
    rows: pd.RangeIndex  # in the whole table, from 1


@dataclass(frozen=True)
class Schema:
    types: dict[str, pa.DataType]  # that hold the values of every file
    declared: Declared

    def read(self, part: Part, options: ReadOptions, only: Collection[str] | None = None) -> Parsed:
        """Every column, with those that `options` do not need left blank; or else `only` these."""
        wanted = self.declared.wanted(self.types, options) if only is None else set(only)
        chunks: dict[str, list[pa.Array]] = defaultdict(list)
        for span in part.spans:
            with reading_parquet(span.path):
                for name, column in self._columns(span, wanted):
                    chunks[name] += getattr(column, "chunks", [column])
        columns = [
            (name, pa.chunked_array(chunks[name], kind) if name in wanted else None)
            for name, kind in self.types.items()
            if only is None or name in wanted
        ]
        with reading_parquet(part.spans[0].path):
            return self.declared.parsed(columns, part.rows, options)

    def _columns(self, span: Span, wanted: set[str]) -> Iterator[tuple[str, Any]]:
        with _source(span.path, span.content) as source:
            file = open_parquet(source)
            schema, rows = file.schema_arrow, len(span.rows)
            table = file.read_row_groups(span.groups, [name for name in schema.names if name.strip() in wanted])
        found = {key: pa.repeat(pa.scalar(span.keys[key], pa.string()), rows) for key in span.keys.keys() & wanted}
        for name, steps in range_index(schema, file.metadata.num_rows).items():
            found[name] = pa.array(steps.start + steps.step * np.arange(span.rows.start, span.rows.stop))
        found |= zip(map(str.strip, table.column_names), table.columns, strict=True)
        for name in wanted:
            yield name, cast_to(found[name] if name in found else pa.nulls(rows), self.types[name])


@dataclass(frozen=True)
class Folder:
    path: Path
    schema: Schema
    spans: list[Span]  # a row group each
    notes: list[str]

    @classmethod
    def open(cls, path: Path, options: ReadOptions, content: bytes | None = None) -> "Folder":
        """From the files' metadata alone. `path` may also be one file."""
        files, notes = _find_files(path) if path.is_dir() else ([path], [])
        spans: list[Span] = []
        kinds: dict[str, set[pa.DataType]] = defaultdict(set)
        declared, headers = Declared(set(), set()), dict[frozenset[str], Path]()
        for file in files:
            with reading_parquet(file), _source(file, content) as source, pq.ParquetFile(source) as opened:
                metadata, schema = opened.metadata, opened.schema_arrow
            if not metadata.num_rows:  # the types of an empty file are often wrong
                continue
            keys = _keys(file.relative_to(path))
            own = _types(file, schema, metadata.num_rows, keys)
            for name, kind in own.items():
                kinds[name].add(kind)
            headers.setdefault(frozenset(own), file)
            declared = Declared(*map(set.union, declared, Declared.of(schema, metadata.num_rows)))
            start = 0
            for i, group in enumerate(map(metadata.row_group, range(metadata.num_row_groups))):
                rows = range(start, start + group.num_rows)
                start = rows.stop
                if rows:
                    spans.append(Span(file.absolute(), keys, range(i, i + 1), rows, group.total_byte_size, content))
        if not spans:
            raise ValueError(f"{path} has no rows of data.")
        needed = declared.wanted(kinds, options) - declared.saved_index
        for names, file in headers.items():
            if absent := sorted(needed - names):
                other = next(other for theirs, other in headers.items() if absent[0] in theirs)
                raise ValueError(
                    f"{file} has no column {absent[0]!r}, which {other} has. The files must share the columns in use."
                )
        types = {name: common_type(each) for name, each in kinds.items()}
        return cls(path, Schema(types, declared), spans, notes)

    @property
    def shape(self) -> tuple[int, int]:
        return sum(len(span.rows) for span in self.spans), len(self.schema.types)

    def suits_memory(self, has_cluster: bool) -> bool:
        (rows, width), size = self.shape, sum(span.size for span in self.spans)
        if not self.path.is_dir():
            return rows * width <= MOST_CELLS and size <= MOST_BYTES
        may_be_matrix = 0 <= width - rows <= 3  # square, apart from a few columns that name the rows
        return rows * width <= _SMALL_CELLS and size <= _SMALL_BYTES and (may_be_matrix or not has_cluster)

    def whole(self, options: ReadOptions) -> Parsed:
        """The limits are on the columns that are read."""
        (rows, width), wanted = self.shape, self.schema.declared.wanted(self.schema.types, options)
        check_cells(self.path, rows, len(wanted))
        check_size(self.path, sum(span.size for span in self.spans) * len(wanted) // max(width, 1))
        return self.schema.read(Part(_joined(self.spans), pd.RangeIndex(1, rows + 1)), options)

    def parts(self) -> list[Part]:
        """Small row groups and files are read together. A large row group is read whole."""
        batches: list[list[Span]] = []
        width, rows, size = self.shape[1], 0, 0
        for span in self.spans:
            check_cells(f"A row group of {span.path}", len(span.rows), width)
            check_size(f"A row group of {span.path}", span.size)
            rows, size = rows + len(span.rows), size + span.size
            if not batches or rows * width > _PART_CELLS or size > _PART_BYTES:
                batches.append([])
                rows, size = len(span.rows), span.size
            batches[-1].append(span)
        ends = np.cumsum([1, *(sum(len(span.rows) for span in batch) for batch in batches)]).tolist()
        return [Part(_joined(batch), pd.RangeIndex(ends[i], ends[i + 1])) for i, batch in enumerate(batches)]

    @contextmanager
    def naming_files(self) -> Iterator[None]:
        """An error about a row also says which file holds it."""
        try:
            yield
        except RowError as error:
            if not self.path.is_dir():
                raise
            ends = np.cumsum([len(span.rows) for span in self.spans])
            place = int(np.searchsorted(ends, error.row))
            span = self.spans[place]
            row = span.rows.stop - (ends[place] - error.row)
            file = span.path.relative_to(self.path.absolute())
            raise ValueError(f"{error} That is row {row} of {self.path / file}.") from None


def _source(path: Path, content: bytes | None) -> pa.NativeFile:
    return pa.OSFile(str(path)) if content is None else pa.BufferReader(content)


def _find_files(folder: Path) -> tuple[list[Path], list[str]]:
    """In natural order, and a note on the others."""
    files, others = [], []
    tree = list(walk(folder))
    for root in [*folder.resolve().parents, *(root for root, _ in tree)]:
        if any(any(root.glob(log)) for log in ("_delta_log", ".hoodie", "metadata/*.metadata.json*")):
            raise ValueError(
                f"{root} is a Delta, Hudi or Iceberg table, whose files may hold deleted rows. Export it first."
            )
    for _, paths in tree:
        for path in paths:
            if is_parquet(path) or (path.suffix.lower() in (".parquet", ".parq", ".pq") and path.stat().st_size):
                files.append(path)
            elif path.is_file() and path.stat().st_size:
                others.append(path.name)  # a report repeats the note, and shows no folders
    if not files:
        raise ValueError(f"{folder} is a folder with no Parquet files. For another kind of table, name one file.")
    files.sort(key=lambda path: ([_natural(name) for name in path.parts], path))
    if not others:
        return files, []
    return files, [f"Skipped as not Parquet: {listing(map(repr, sorted(others)), 4)}."]


def _natural(name: str) -> list[Any]:
    """So that part.2 comes before part.10."""
    return [int(piece) if i % 2 else piece for i, piece in enumerate(re.split(r"(\d+)", name))]


def _keys(relative: Path) -> dict[str, str | None]:
    pairs = (map(unquote, name.split("=", 1)) for name in relative.parent.parts if "=" in name[1:])
    return {key.strip(): None if value == "__HIVE_DEFAULT_PARTITION__" else value for key, value in pairs}


def _types(file: Path, schema: pa.Schema, rows: int, keys: Collection[str]) -> dict[str, pa.DataType]:
    """The keys of its folders come last, unless pandas recorded their place."""
    types = {field.name.strip(): field.type for field in schema}
    if len(types) < len(schema):
        names = pd.Index(schema.names).str.strip()
        raise ValueError(f"More than one column is named {names[names.duplicated()][0]!r} in {file}.")
    types |= {key: pa.string() for key in keys if key not in types}
    types |= dict.fromkeys(range_index(schema, rows), pa.int64())
    if not keys:
        return types
    recorded = [str(entry["field_name"]).strip() for entry in (schema.pandas_metadata or {}).get("columns", ())]
    return {name: types[name] for name in recorded} if set(recorded) == set(types) else types


def _joined(spans: Sequence[Span]) -> list[Span]:
    """So that a file is opened once."""
    joined: list[Span] = []
    for span in spans:
        if joined and (last := joined[-1]).path == span.path:
            groups, rows = range(last.groups.start, span.groups.stop), range(last.rows.start, span.rows.stop)
            joined[-1] = last._replace(groups=groups, rows=rows, size=last.size + span.size)
        else:
            joined.append(span)
    return joined
