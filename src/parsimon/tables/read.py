"""Any file as a `Table`. Each kind's library is imported only for that kind."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import pandas as pd

from parsimon.tables.clean import clean
from parsimon.tables.columns import to_labels
from parsimon.tables.delimited import delimited_cells, parse_delimited
from parsimon.tables.options import ReadOptions
from parsimon.tables.parsed import Parsed
from parsimon.tables.source import Source, is_parquet, open_source
from parsimon.tables.table import Table


def read_table(path: Path, options: ReadOptions) -> Table:
    """In memory."""
    with open_table(path, replace(options, in_memory=True)) as table:
        return table


@contextmanager
def open_table(
    path: Path, options: ReadOptions, check_workers: Callable[[Collection[Path]], None] | None = None
) -> Iterator[Table]:
    """Much Parquet stays on disk. So does any folder if there is a cluster, whose `check_workers` gets the files.

    While it is open, an error about a row of a folder names its file.
    """
    source = None if path.is_dir() or is_parquet(path) else open_source(path)
    if options.sheet is not None and not (source and source.kind == "workbook"):
        raise ValueError(f"--sheet is for workbooks, but {path} is not one.")
    if source:
        with _keeping_notes([]) as notes:
            table = _read(source, options, notes)
        yield table
        return
    from parsimon.tables.folder import Folder

    folder = Folder.open(path, options)
    with _keeping_notes(list(folder.notes)) as notes, folder.naming_files():
        if options.in_memory or folder.suits_memory(check_workers is not None):
            table = clean(folder.whole(options), options, notes)
        else:
            require_dask(f"{path} is too large to read into memory, and reading it in parts")
            from parsimon.tables.lazy import LazyTable

            if check_workers:
                check_workers({span.path for span in folder.spans})
            table = LazyTable.scan(folder, options, notes)
    with folder.naming_files():
        yield table


def require_dask(what: str) -> None:
    if not all(map(find_spec, ["dask", "distributed", "psutil"])):
        raise ValueError(
            f"{what} needs Dask, which comes with the extra parsimon[dask]. In the clone, run: pip install '.[dask]'"
        )


@contextmanager
def _keeping_notes(notes: list[str]) -> Iterator[list[str]]:
    try:
        yield notes
    except ValueError as error:
        for note in notes:  # the cause may be a wrong sheet or header
            error.add_note(note)
        raise


def read_unchecked(path: Path, options: ReadOptions) -> pd.DataFrame:
    """The cells as the file has them, or none from a pipe, which cannot be read twice."""
    if not (path.is_dir() or path.is_file()):
        return pd.DataFrame()
    source = None if path.is_dir() or is_parquet(path) else open_source(path)
    frame = _parse(path, source, options, []).frame
    return frame.loc[:, ~frame.columns.isin(options.ignore)]


def read_cells(path: Path, encoding: str) -> list[list[str]]:
    """A small table as text, with or without a header."""
    source = open_source(path)
    if source.kind == "workbook":
        from parsimon.tables.workbook import workbook_cells

        return workbook_cells(source)
    if source.kind == "parquet":
        frame = _parse(path, source, ReadOptions(), []).frame
        return [list(frame), *frame.apply(to_labels).fillna("").to_numpy().tolist()]
    return delimited_cells(source, encoding)


def _read(source: Source, options: ReadOptions, notes: list[str]) -> Table:
    if source.kind == "svmlight" and options.keeps_sparse:
        from parsimon.tables.svmlight import read_svmlight

        return read_svmlight(source, options)
    if (parsed := _parse(source.path, source, options, notes)).frame.empty:
        raise ValueError(f"{source.path} has no rows of data.")
    return clean(parsed, options, notes)


def _parse(path: Path, source: Source | None, options: ReadOptions, notes: list[str]) -> Parsed:
    if source is None or source.kind == "parquet":
        from parsimon.tables.folder import Folder

        return Folder.open(path, options, source.content if source else None).whole(options)
    if source.kind == "workbook":
        from parsimon.tables.workbook import parse_workbook

        return parse_workbook(source, options, notes)
    if source.kind == "svmlight":
        from parsimon.tables.svmlight import as_dense, read_svmlight

        return Parsed(as_dense(source, read_svmlight(source, options)))
    return parse_delimited(source, options, notes)
