"""The columns of Parquet data, which have types of their own, and may have others in the next file."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from parsimon.runtime.patterns import spelled_out
from parsimon.tables.options import ReadOptions
from parsimon.tables.parsed import NO_NAME, Parsed, is_label

_TEXT = pa.dictionary(pa.int32(), pa.large_string())


class Declared(NamedTuple):
    """What a file says of its columns, beyond their types."""

    saved_index: set[str]
    categorical: set[str]

    @classmethod
    def of(cls, schema: pa.Schema, rows: int) -> "Declared":
        saved = schema.pandas_metadata or {}
        index = {name for name in saved.get("index_columns", ()) if isinstance(name, str)}
        columns = saved.get("columns", ())
        categorical = {entry["field_name"] for entry in columns if entry["pandas_type"] == "categorical"}
        categorical |= {field.name for field in schema if pa.types.is_dictionary(field.type)}
        return cls({*map(str.strip, index), *range_index(schema, rows)}, set(map(str.strip, categorical)))

    def wanted(self, names: Collection[str], options: ReadOptions) -> set[str]:
        """The columns whose values are needed."""
        index = self.saved_index if options.only is not None else ()
        if options.has_sample_names:  # any column may be the one to join on
            return set(names) - (spelled_out(options.ignore, names) - set(list(names)[:1]) - self.saved_index)
        return options.used(names) | {name for name in names if name in index or is_label(name, options)}

    def parsed(self, columns: list[tuple[str, Any]], rows: pd.RangeIndex, options: ReadOptions) -> Parsed:
        """A column that is not wanted is None."""
        unnamed = set(filter(NO_NAME.fullmatch, self.saved_index))
        columns = sorted(columns, key=lambda column: (column[0] not in self.saved_index, column[0] not in unnamed))
        as_written, blank = {*options.categorical, *self.categorical}, pa.nulls(len(rows), pa.float32())
        arrays = [
            blank if column is None else _plain(name, column, name in as_written or is_label(name, options))
            for name, column in columns
        ]
        frame = pa.table(arrays, list(map(str, range(len(arrays))))).to_pandas(date_as_object=False)
        frame.index, frame.columns = rows, [name for name, _ in columns]
        return Parsed(frame, categorical=self.categorical, saved_index=self.saved_index)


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


def common_type(found: set[pa.DataType]) -> pa.DataType:
    """Where some files hold text, all do, and it is later read as numbers if it can be."""
    kinds = {kind.value_type if pa.types.is_dictionary(kind) else kind for kind in found} - {pa.null()}
    if len(kinds) == 1 and not kinds & {pa.string(), pa.large_string()}:
        return kinds.pop()
    if kinds and all(pa.types.is_integer(kind) and kind != pa.uint64() for kind in kinds):
        return pa.int64()
    if all(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind) for kind in kinds):
        return pa.float64()
    if all(pa.types.is_timestamp(kind) or pa.types.is_date(kind) for kind in kinds):
        return pa.timestamp("us")
    return next(filter(pa.types.is_nested, kinds), _TEXT)


def cast_to(column: Any, kind: pa.DataType) -> Any:
    if column.type == kind:
        return column
    if kind == _TEXT and not pa.types.is_dictionary(column.type):
        column = column.cast(pa.float64()) if pa.types.is_floating(column.type) else column
        return column.cast(_TEXT.value_type).dictionary_encode()
    if pa.types.is_decimal(column.type):
        column = column.cast(pa.string())  # the direct cast does not give the nearest number
    return column.cast(kind, safe=False)


def _plain(name: str, column: pa.ChunkedArray, is_name: bool) -> pa.ChunkedArray:
    kind = column.type
    if pa.types.is_nested(getattr(kind, "storage_type", kind)):
        raise ValueError(f"Column {name!r} holds nested values ({kind}). Flatten it, or leave it out with --ignore.")
    if is_name and pa.types.is_integer(kind):
        return column.cast(pa.string())  # beside a gap, long numbers would be rounded
    if pa.types.is_decimal(kind) or pa.types.is_float16(kind):
        return cast_to(column, pa.float64())
    if pa.types.is_timestamp(kind):
        return column.cast(pa.timestamp(kind.unit))
    if pa.types.is_dictionary(kind) and kind.value_type in (pa.string(), pa.large_string()):
        longest = max((pc.max(pc.binary_length(chunk.dictionary)).as_py() or 0 for chunk in column.chunks), default=0)
        if longest * len(column) <= 4 * column.nbytes:  # spelling it out costs little room, and is quicker
            return column.cast(pa.dictionary(kind.index_type, pa.large_string())).cast(pa.large_string())
    return column
