"""Any file as a `Table`. Each kind's library is imported only for that kind."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

from parsimon.tables.cells import as_text
from parsimon.tables.clean import clean
from parsimon.tables.columns import to_labels
from parsimon.tables.delimited import delimited_cells, parse_delimited
from parsimon.tables.foot import without_footnotes
from parsimon.tables.join import joined
from parsimon.tables.options import ReadOptions
from parsimon.tables.parsed import Parsed, RowError
from parsimon.tables.source import Source, is_parquet, open_source
from parsimon.tables.table import Table
from parsimon.tables.transposed import transposed

if TYPE_CHECKING:
    from parsimon.tables.folder import Folder

_WorkerCheck = Callable[[Collection[Path]], None]


def read_table(path: Path, options: ReadOptions) -> Table:
    """In memory."""
    with open_table(path, replace(options, in_memory=True)) as table:
        return table


@contextmanager
def open_table(path: Path, options: ReadOptions, check_workers: _WorkerCheck | None = None) -> Iterator[Table]:
    """Much Parquet stays on disk. So does any folder if there is a cluster, whose `check_workers` gets the files.

    While it is open, an error about a row of a folder names its file.
    """
    source = _source(path)
    if options.join is None:
        _check_sheet(path, source, options)
    if options.has_sample_names:
        with _keeping_notes([]) as notes:
            samples = _samples(path, source, options, notes)
            with samples.naming_rows():
                table = clean(samples.parsed, options, notes)
        with samples.naming_rows():
            yield table
    elif source:
        with _keeping_notes([]) as notes:
            table = _read(source, options, notes)
        yield table
    else:
        from parsimon.tables.folder import Folder

        folder = Folder.open(path, options)
        with _keeping_notes(list(folder.notes)) as notes, folder.naming_files():
            table = _read_folder(folder, options, notes, check_workers)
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
    if not all(each.is_dir() or each.is_file() for each in (path, options.join or path)):
        return pd.DataFrame()
    if options.has_sample_names:
        frame = _samples(path, _source(path), options, []).parsed.frame
    else:
        frame = _parse(path, _source(path), options, []).frame
    return frame.loc[:, frame.columns.isin(options.used(frame.columns.tolist()))]


def read_cells(path: Path, encoding: str) -> list[list[str]]:
    """A small table as text, with or without a header."""
    source = open_source(path)
    if source.kind == "workbook":
        from parsimon.tables.workbook import workbook_cells

        return workbook_cells(source)
    if source.kind in ("parquet", "SPSS", "Stata"):
        frame = _parse(path, source, ReadOptions(), []).frame
        return [list(frame), *frame.apply(to_labels).fillna("").to_numpy().tolist()]
    return delimited_cells(source, encoding)


def _read(source: Source, options: ReadOptions, notes: list[str]) -> Table:
    if source.kind == "svmlight" and options.keeps_sparse:
        from parsimon.tables.svmlight import read_svmlight

        return read_svmlight(source, options)
    return clean(_with_rows(source.path, source, options, notes), options, notes)


def _read_folder(folder: "Folder", options: ReadOptions, notes: list[str], check_workers: _WorkerCheck | None) -> Table:
    if options.in_memory or folder.suits_memory(check_workers is not None):
        return clean(folder.whole(options), options, notes)
    require_dask(f"{folder.path} is too large to read into memory, and reading it in parts")
    from parsimon.tables.lazy import LazyTable

    if check_workers:
        check_workers({span.path for span in folder.spans})
    return LazyTable.scan(folder, options, notes)


def _source(path: Path) -> Source | None:
    """None for Parquet on disk."""
    return None if path.is_dir() or is_parquet(path) else open_source(path)


def _is_workbook(source: Source | None) -> bool:
    return source is not None and source.kind == "workbook"


def _check_sheet(path: Path, source: Source | None, options: ReadOptions) -> None:
    if options.sheet is not None and options.needs_workbook and not _is_workbook(source):
        raise ValueError(f"--sheet is for workbooks, but {path} is not one.")


class _Samples(NamedTuple):
    """A table that was transposed or joined."""

    parsed: Parsed
    place: Callable[[int], str]  # of a row, in the files

    @contextmanager
    def naming_rows(self) -> Iterator[None]:
        try:
            yield
        except RowError as error:
            if error.row not in self.parsed.frame.index:
                raise
            name = as_text(self.parsed.frame[self.parsed.key][error.row])
            raise ValueError(f"{error} That is the sample {name!r}: {self.place(error.row)}.") from None


def _samples(path: Path, source: Source | None, options: ReadOptions, notes: list[str]) -> _Samples:
    """Where the header or the cells are is said of the first file alone. So is the sheet, if that is a workbook."""
    if source and source.kind == "svmlight":
        raise ValueError("--transpose and --join do not apply to an svmlight file.")
    own = replace(options, labels=options.labels or ())  # so that names stay as they are written
    first = own
    if options.transpose:  # the options name its rows
        first = replace(own, categorical=(), numeric=(), ignore=(), columns=(), only=None)
    parsed = _with_rows(path, source, first, notes)
    if options.transpose:
        parsed = transposed(parsed, options, notes)
    line = "column" if options.transpose else "row"
    if (other := options.join) is None:
        return _Samples(parsed, lambda row: f"{line} {row} of {path}")
    second = replace(own, transpose=False, header=None, separator=None)
    if _is_workbook(source):
        second = replace(second, sheet=None)
    other_source = _source(other)
    _check_sheet(other, other_source, second)
    said: list[str] = []
    try:
        added = _with_rows(other, other_source, second, said)
    except ValueError as error:
        raise ValueError(f"In the file of --join: {error}") from None
    notes += [f"In {other}: {note}" for note in said]
    parsed, rows = joined(parsed, added, (path, other), options, notes)
    return _Samples(parsed, lambda row: f"{line} {row} of {path}, and row {rows[row]} of {other}")


def _with_rows(path: Path, source: Source | None, options: ReadOptions, notes: list[str]) -> Parsed:
    parsed = _parse(path, source, options, notes)
    if parsed.frame.empty:
        raise ValueError(f"{path} has no rows of data.")
    return parsed._replace(frame=without_footnotes(parsed.frame, notes))


def _parse(path: Path, source: Source | None, options: ReadOptions, notes: list[str]) -> Parsed:
    if source is None or source.kind == "parquet":
        from parsimon.tables.folder import Folder

        return Folder.open(path, options, source.content if source else None).whole(options)
    if source.kind == "workbook":
        from parsimon.tables.workbook import parse_workbook

        return parse_workbook(source, options, notes)
    if source.kind in ("SPSS", "Stata"):
        from parsimon.tables.labelled import parse_labelled

        return parse_labelled(source, options, notes)
    if source.kind == "svmlight":
        from parsimon.tables.svmlight import as_dense, read_svmlight

        return Parsed(as_dense(source, read_svmlight(source, options)))
    return parse_delimited(source, options, notes)
