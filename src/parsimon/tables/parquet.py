"""A Parquet file, whose columns have types of their own."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from parsimon.tables.options import ReadOptions
from parsimon.tables.parsed import NO_NAME, Parsed, is_label
from parsimon.tables.source import MOST_BYTES, MOST_CELLS, Source, check_cells, check_size


class Declared(NamedTuple):
    """What a file says of its columns, beyond their types."""

    saved_index: set[str]
    categorical: set[str]

    @classmethod
    def of(cls, schema: pa.Schema, rows: int) -> "Declared":
        saved = schema.pandas_metadata or {}
        index = {name for name in saved.get("index_columns", ()) if isinstance(name, str)}
        categorical = {
            entry["field_name"] for entry in saved.get("columns", ()) if entry["pandas_type"] == "categorical"
        }
        categorical |= {field.name for field in schema if pa.types.is_dictionary(field.type)}
        return cls({*map(str.strip, index), *range_index(schema, rows)}, set(map(str.strip, categorical)))

    def wanted(self, names: Collection[str], options: ReadOptions) -> set[str]:
        """The columns whose values are needed."""
        asked = set(names) - set(options.ignore) if options.only is None else {*options.only, *self.saved_index}
        return {name for name in names if name in asked or is_label(name, options)}

    def parsed(self, columns: list[tuple[str, Any]], rows: pd.RangeIndex, options: ReadOptions) -> Parsed:
        """A column that is not wanted is None."""
        columns = sorted(
            columns,
            key=lambda c: (c[0] not in self.saved_index, not (c[0] in self.saved_index and NO_NAME.fullmatch(c[0]))),
        )
        as_written, blank = {*options.categorical, *self.categorical}, pa.nulls(len(rows), pa.float32())
        arrays = [
            blank if column is None else _plain(name, column, name in as_written or is_label(name, options))
            for name, column in columns
        ]
        frame = pa.table(arrays, list(map(str, range(len(arrays))))).to_pandas(date_as_object=False)
        frame.index, frame.columns = rows, [name for name, _ in columns]
        return Parsed(frame, options.decimal, categorical=self.categorical, saved_index=self.saved_index)


@contextmanager
def reading_parquet(path: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"Cannot read {path} as Parquet: {str(error).strip().rstrip('.')}.") from None


def open_parquet(source: Any) -> pq.ParquetFile:
    """A text that many rows repeat is held once."""
    file = pq.ParquetFile(source)
    texts = [field.name for field in file.schema_arrow if field.type in (pa.string(), pa.large_string())]
    return pq.ParquetFile(source, metadata=file.metadata, read_dictionary=texts) if texts else file


def range_index(schema: pa.Schema, rows: int) -> dict[str, range]:
    """pandas stores an evenly spaced index as three numbers."""
    found = {}
    for entry in (schema.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(entry, dict) and entry["name"] is not None:
            name, steps = str(entry["name"]).strip(), range(entry["start"], entry["stop"], entry["step"])
            if len(steps) == rows and name not in map(str.strip, schema.names):
                found[name] = steps
    return found


def range_column(steps: range) -> pa.Array:
    return pa.array(np.arange(steps.start, steps.stop, steps.step))


def is_past_limits(path: Path) -> bool:
    """Of what is read into memory."""
    with reading_parquet(path):
        metadata = pq.read_metadata(path)
    size = max(_unpacked_size(metadata), path.stat().st_size)
    return metadata.num_rows * metadata.num_columns > MOST_CELLS or size > MOST_BYTES


def _unpacked_size(metadata: pq.FileMetaData) -> int:
    return sum(metadata.row_group(i).total_byte_size for i in range(metadata.num_row_groups))


def parse_parquet(source: Source, options: ReadOptions) -> Parsed:
    with reading_parquet(source.path):
        file = pq.ParquetFile(pa.BufferReader(source.content))
        metadata, schema, rows = file.metadata, file.schema_arrow, file.metadata.num_rows
        check_cells(source.path, rows, metadata.num_columns)
        check_size(source.path, _unpacked_size(metadata))
        declared, table = Declared.of(schema, rows), open_parquet(pa.BufferReader(source.content)).read()
        columns = [(name, range_column(steps)) for name, steps in range_index(schema, rows).items()]
        columns += zip(map(str.strip, schema.names), table.columns, strict=True)
        wanted = declared.wanted([name for name, _ in columns], options)
        columns = [(name, column if name in wanted else None) for name, column in columns]
        return declared.parsed(columns, pd.RangeIndex(1, rows + 1), options)


def _plain(name: str, column: pa.ChunkedArray, is_name: bool) -> pa.ChunkedArray:
    kind = column.type
    if pa.types.is_nested(getattr(kind, "storage_type", kind)):
        raise ValueError(f"Column {name!r} holds nested values ({kind}). Flatten it, or leave it out with --ignore.")
    if is_name and pa.types.is_integer(kind):
        return column.cast(pa.string())  # beside a gap, long numbers would be rounded
    if pa.types.is_decimal(kind):
        return column.cast(pa.string()).cast(pa.float64())  # the direct cast does not give the nearest number
    if pa.types.is_float16(kind):
        return column.cast(pa.float64())
    if pa.types.is_timestamp(kind):
        return column.cast(pa.timestamp(kind.unit))
    if pa.types.is_dictionary(kind) and kind.value_type in (pa.string(), pa.large_string()):
        longest = max((pc.max(pc.binary_length(chunk.dictionary)).as_py() or 0 for chunk in column.chunks), default=0)
        if longest * len(column) <= 4 * column.nbytes:  # spelling it out costs little room, and is quicker
            return column.cast(pa.dictionary(kind.index_type, pa.large_string())).cast(pa.large_string())
    return column
