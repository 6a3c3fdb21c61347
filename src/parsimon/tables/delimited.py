"""Delimited text as people save it: find the separator, the header and the decimal mark, then let pandas parse."""

import csv
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice

import numpy as np
import pandas as pd

from parsimon.tables.header import SAMPLE_ROWS, find_header, usual_width
from parsimon.tables.numbers import decimal_mark, is_number
from parsimon.tables.options import ReadOptions
from parsimon.tables.parsed import NO_NAME, Parsed, is_label, without_blank_rows
from parsimon.tables.source import Source

_SAMPLE_CHARACTERS = 2**19
_TALL_BYTES_A_COLUMN = 2**17
_SEPARATORS = ("\t", ";", "|", ",", " ")  # a comma or a space may also be part of a number, so they lose a tie


def parse_delimited(source: Source, options: ReadOptions, notes: list[str]) -> Parsed:
    with _opened(source, options.encoding) as text:
        return _parse(source, text, options, notes)


def delimited_cells(source: Source, encoding: str) -> list[list[str]]:
    """A small table as text, with or without a header."""
    with _opened(source, encoding) as text:
        lines = text.readlines()
    return _rows(lines, max(_SEPARATORS, key=lambda candidate: _regularity(_rows(lines[:SAMPLE_ROWS], candidate))[1]))


@contextmanager
def _opened(source: Source, encoding: str) -> Iterator[io.TextIOWrapper]:
    try:
        text = io.TextIOWrapper(io.BytesIO(source.content), encoding=encoding)
    except LookupError:
        raise ValueError(f"Unknown --encoding {encoding!r}.") from None
    try:
        yield text
    except UnicodeError:
        raise ValueError(
            f"{source.path} is not text in the encoding {encoding}. Name its encoding, as in --encoding cp1252 or "
            "utf-16."
        ) from None
    except (pd.errors.ParserError, csv.Error) as error:
        cause = str(error).split("C error: ")[-1].strip()
        raise ValueError(f"Cannot read {source.path} as a table: {cause}.") from None


def _parse(source: Source, text: io.TextIOWrapper, options: ReadOptions, notes: list[str]) -> Parsed:
    lines = (text.readlines(_SAMPLE_CHARACTERS) + list(islice(text, 10)))[:SAMPLE_ROWS]
    if any("\0" in line for line in lines):
        raise ValueError("The file holds NUL characters, so it is not text in this encoding. Try --encoding utf-16.")
    separator = options.separator or _find_separator(lines)
    rows = _rows(lines, separator)
    start, header = find_header(rows, notes, options.only or ())
    sample = [cell for row in rows[start + 1 :][:100] for cell in row[:300]]
    decimal = options.decimal or decimal_mark(sample, may_group_by_points=separator == ";")
    width = max(len(header), *map(len, rows[start:]))
    header += [""] * (width - len(header))
    # As written, since 007 and 7 are different names.
    as_text = {j: object for j, name in enumerate(header) if name in options.categorical or is_label(name, options)}
    read = partial(
        pd.read_csv, sep=separator, decimal=decimal or ".", header=None, names=range(width), skiprows=start + 1,
        index_col=False, skipinitialspace=True, skip_blank_lines=False, dtype=as_text or None,
    )  # fmt: skip

    def says_missing() -> np.ndarray:
        text.seek(0)
        return read(text, usecols=[0], dtype=object, na_filter=False)[0].str.strip().to_numpy() != ""

    frame = None
    if source.is_plain and len(source.content) > _TALL_BYTES_A_COLUMN * width and text.newlines in ("\n", "\r\n"):
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            frame = read(source.path.absolute(), encoding=options.encoding, compression=None)  # by chunks, on all cores
    if frame is None or _has_mixed_types(frame):
        text.seek(0)
        frame = read(text, low_memory=False)
    frame = without_blank_rows(frame.copy(), says_missing)  # the copy gathers the columns in a few arrays
    texts = [
        j for j, dtype in enumerate(frame.dtypes.tolist()) if dtype.kind == "O" and not NO_NAME.fullmatch(header[j])
    ]
    if with_gaps := [j for j in texts if frame[j].hasnans and not is_label(header[j], options)]:
        text.seek(0)  # a note says how those are spelt, since "None" may have been meant as a category
        frame[with_gaps] = read(text, usecols=with_gaps, dtype=object, keep_default_na=False, na_values=[""])
    frame.index, frame.columns = frame.index + start + 2, header
    return Parsed(frame, decimal, separator == ";")


def _find_separator(lines: list[str]) -> str:
    first, *rest = [line.strip() for line in lines if line.strip()] or [""]
    if rest and not any(mark in first for mark in _SEPARATORS) and all(map(is_number, rest)):
        return "\t"  # one column, whose commas are part of its numbers
    return max(_SEPARATORS, key=lambda candidate: _regularity(_rows(lines, candidate)))


def _has_mixed_types(frame: pd.DataFrame) -> bool:
    """As when one chunk of a column was taken for numbers, and another for text."""
    return any(pd.api.types.infer_dtype(frame[j]).startswith("mixed") for j in frame if frame[j].dtype == object)


def _rows(lines: list[str], separator: str) -> list[list[str]]:
    try:
        return [[cell.strip() for cell in row] for row in csv.reader(lines, delimiter=separator, skipinitialspace=True)]
    except csv.Error:  # with the wrong separator, a wide row is one cell over the module's size limit
        return []


def _regularity(rows: list[list[str]]) -> tuple[bool, int]:
    """A separator should give rows of one width, under a header."""
    width, count = usual_width(rows)
    filled = [row for row in rows if any(row)]
    if width < 2 or 2 * count < len(filled):
        return False, 0
    first = next(row for row in filled if len(row) >= max(2, width - 1))
    return not all(is_number(cell) for cell in first if cell), count + (len(first) != width)
