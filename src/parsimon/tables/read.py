"""Any file as a `Table`. Each kind's library is imported only for that kind."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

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
    if not (path.is_dir() or (is_parquet(path) and _is_past_limits(path))):
        with _keeping_notes([]) as notes:
            table = _read(open_source(path), options, notes)
        yield table
        return
    from parsimon.tables.folder import Folder

    _refuse_sheet(path, "Parquet data", options)
    folder = Folder.open(path, options)
    with _keeping_notes(list(folder.notes)) as notes, folder.naming_files():
        if options.in_memory or (folder.is_small and (check_workers is None or folder.may_be_matrix)):
            parsed = folder.whole(options)
            unread = folder.schema.types.keys() - set(parsed.frame)
            table = clean(
                parsed, replace(options, ignore=[name for name in options.ignore if name not in unread]), notes
            )
            table.header |= unread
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


def _is_past_limits(path: Path) -> bool:
    from parsimon.tables.parquet import is_past_limits

    return is_past_limits(path)


@contextmanager
def _keeping_notes(notes: list[str]) -> Iterator[list[str]]:
    try:
        yield notes
    except ValueError as error:
        for note in notes:  # the cause may be a wrong sheet or header
            error.add_note(note)
        raise


def _refuse_sheet(path: Path, kind: str, options: ReadOptions) -> None:
    if options.sheet is not None:
        raise ValueError(f"--sheet is for workbooks, but {path} is {kind}.")


def read_cells(path: Path, encoding: str) -> list[list[str]]:
    """A small table as text, with or without a header."""
    source = open_source(path)
    if source.kind == "workbook":
        from parsimon.tables.workbook import workbook_cells

        return workbook_cells(source)
    if source.kind == "parquet":
        frame = _parse(source, ReadOptions(), []).frame
        return [list(frame), *frame.apply(to_labels).fillna("").to_numpy().tolist()]
    return delimited_cells(source, encoding)


def _read(source: Source, options: ReadOptions, notes: list[str]) -> Table:
    if source.kind != "workbook":
        _refuse_sheet(source.path, f"a {source.kind} file", options)
    if source.kind != "svmlight":
        parsed = _parse(source, options, notes)
    else:
        from parsimon.tables.svmlight import as_dense, read_svmlight

        table = read_svmlight(source)
        if options.keeps_sparse:
            if options.ignore or options.categorical:
                raise ValueError("--ignore and --categorical do not apply to an svmlight file.")
            return table
        parsed = Parsed(as_dense(source, table))
    if parsed.frame.empty:
        raise ValueError(f"{source.path} has no rows of data.")
    return clean(parsed, options, notes)


def _parse(source: Source, options: ReadOptions, notes: list[str]) -> Parsed:
    if source.kind == "workbook":
        from parsimon.tables.workbook import parse_workbook

        return parse_workbook(source, options, notes)
    if source.kind == "parquet":
        from parsimon.tables.parquet import parse_parquet

        return parse_parquet(source, options)
    return parse_delimited(source, options, notes)
