"""A Parquet file, whose columns have types of their own."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from parsimon.tables.options import ReadOptions
from parsimon.tables.parsed import Parsed, is_label
from parsimon.tables.source import Source, check_cells, check_size


def parse_parquet(source: Source, options: ReadOptions) -> Parsed:
    try:
        return _parse(source, options)
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"Cannot read {source.path} as Parquet: {str(error).strip().rstrip('.')}.") from None


def _parse(source: Source, options: ReadOptions) -> Parsed:
    file = pq.ParquetFile(pa.BufferReader(source.content))
    metadata, schema = file.metadata, file.schema_arrow
    check_cells(source.path, metadata.num_rows, metadata.num_columns)
    check_size(source.path, sum(metadata.row_group(i).total_byte_size for i in range(metadata.num_row_groups)))
    saved = schema.pandas_metadata or {}
    index = [name for name in saved.get("index_columns", ()) if isinstance(name, str)]
    categorical = {
        column["field_name"] for column in saved.get("columns", ()) if column["pandas_type"] == "categorical"
    }
    categorical |= {field.name for field in schema if pa.types.is_dictionary(field.type)}
    if texts := [field.name for field in schema if field.type in (pa.string(), pa.large_string())]:
        # A text that many rows repeat is then held once.
        file = pq.ParquetFile(pa.BufferReader(source.content), metadata=metadata, read_dictionary=texts)
    table, only = file.read(), None if options.only is None else {*options.only, *index}
    columns = []
    for name, column in zip(schema.names, table.columns, strict=True):
        is_wanted = name.strip() not in options.ignore if only is None else name.strip() in only
        if is_label(name.strip(), options) and pa.types.is_integer(column.type):
            column = column.cast(pa.string())  # beside a gap, long numbers would be rounded
        columns.append(_plain(name, column) if is_wanted or is_label(name.strip(), options) else pa.nulls(len(column)))
    names = schema.names
    order = sorted(range(len(names)), key=lambda j: (names[j] not in index, not names[j].startswith("__index_level")))
    frame = pa.table([columns[j] for j in order], [str(j) for j in order]).to_pandas(date_as_object=False)
    frame.index, frame.columns = pd.RangeIndex(1, len(frame) + 1), [names[j].strip() for j in order]
    for entry in saved.get("index_columns", ()):  # pandas stores an evenly spaced index as three numbers
        if isinstance(entry, dict) and entry["name"] is not None and (name := str(entry["name"])) not in frame:
            steps = range(entry["start"], entry["stop"], entry["step"])
            if len(steps) == len(frame):
                frame.insert(0, name, np.array(steps))
                index.append(name)
    return Parsed(
        frame, options.decimal, categorical=set(map(str.strip, categorical)), saved_index=set(map(str.strip, index))
    )


def _plain(name: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
    kind = column.type
    if pa.types.is_nested(getattr(kind, "storage_type", kind)):
        raise ValueError(f"Column {name!r} holds nested values ({kind}). Flatten it, or leave it out with --ignore.")
    if pa.types.is_decimal(kind):
        return column.cast(pa.string()).cast(pa.float64())  # the direct cast does not give the nearest number
    if pa.types.is_float16(kind):
        return column.cast(pa.float64())
    if pa.types.is_timestamp(kind):
        return column.cast(pa.timestamp(kind.unit))
    return column
