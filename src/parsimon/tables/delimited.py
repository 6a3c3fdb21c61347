"""Delimited text as people save it: find the separator, the header and the decimal mark, then let pandas parse."""

import bz2
import codecs
import csv
import gzip
import io
import lzma
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple

import pandas as pd

from parsimon.tables.numbers import decimal_mark, is_number

MOST_BYTES = 2 * 2**30
_SAMPLE_ROWS = 100
_SAMPLE_CHARACTERS = 2**21
_SEPARATORS = ("\t", ";", "|", ",", " ")  # a comma or a space may also be part of a number, so they lose a tie


class Parsed(NamedTuple):
    frame: pd.DataFrame  # indexed by row number in the file, with the header's cells as they stand
    decimal: str
    title_rows: int


def _open_zip(path: Path) -> IO[bytes]:
    archive = zipfile.ZipFile(path)
    members = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]
    if len(members) != 1:
        raise ValueError(f"{path} holds {len(members)} files; it must hold one table.")
    return archive.open(members[0])


def read_bytes(path: Path) -> bytes:
    openers: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zip": _open_zip}
    too_large = ValueError(f"{path} is larger than the limit of {MOST_BYTES // 2**30} GiB. Load it in Python instead.")
    try:
        if path.stat().st_size > MOST_BYTES:
            raise too_large
        content = io.BytesIO()
        with openers.get(path.suffix.lower(), lambda file: file.open("rb"))(path) as stream:
            while chunk := stream.read(2**24):
                if content.write(chunk) and content.tell() > MOST_BYTES:
                    raise too_large
        return content.getvalue()
    except (OSError, EOFError, lzma.LZMAError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None


def parse_delimited(path: Path, encoding: str, separator: str | None, decimal: str | None) -> Parsed:
    with _opened(path, encoding) as text:
        return _parse(text, separator, decimal)


def read_cells(path: Path, encoding: str) -> list[list[str]]:
    """A small table as text, with or without a header."""
    with _opened(path, encoding) as text:
        lines = text.readlines()
    return _rows(lines, max(_SEPARATORS, key=lambda candidate: _regularity(_rows(lines[:_SAMPLE_ROWS], candidate))[1]))


@contextmanager
def _opened(path: Path, encoding: str) -> Iterator[IO[str]]:
    try:
        codecs.lookup(encoding)
    except LookupError:
        raise ValueError(f"Unknown --encoding {encoding!r}.") from None
    try:
        yield io.TextIOWrapper(io.BytesIO(read_bytes(path)), encoding=encoding)
    except UnicodeError:
        raise ValueError(
            f"{path} is not text in the encoding {encoding}. Name its encoding, as in --encoding cp1252 or utf-16."
        ) from None
    except (pd.errors.ParserError, csv.Error) as error:
        raise ValueError(f"Cannot read {path} as a table: {str(error).split('C error: ')[-1].strip()}.") from None


def _parse(text: IO[str], separator: str | None, decimal: str | None) -> Parsed:
    lines = (text.readlines(_SAMPLE_CHARACTERS) + list(islice(text, 10)))[: 4 * _SAMPLE_ROWS]
    if any("\0" in line for line in lines):
        raise ValueError("The file holds NUL characters, so it is not text in this encoding. Try --encoding utf-16.")
    separator = separator or max(_SEPARATORS, key=lambda candidate: _regularity(_rows(lines, candidate)))
    rows = _rows(lines, separator)
    start, header = find_header(rows)
    decimal = decimal or decimal_mark(
        [cell for row in rows[start + 1 :][:_SAMPLE_ROWS] for cell in row[:300]], separator
    )
    text.seek(0)
    for _ in islice(csv.reader(text, delimiter=separator, skipinitialspace=True), start + 1):
        pass
    width = max(len(header), *map(len, rows[start:]))
    frame = pd.read_csv(
        text, sep=separator, decimal=decimal, header=None, names=range(width), index_col=False, skipinitialspace=True,
        skip_blank_lines=False, low_memory=False,
    )  # fmt: skip
    frame.index = frame.index + start + 2
    frame.columns = header + [""] * (width - len(header))
    return Parsed(frame, decimal, sum(any(row) for row in rows[:start]))


def _rows(lines: list[str], separator: str) -> list[list[str]]:
    try:
        return [[cell.strip() for cell in row] for row in csv.reader(lines, delimiter=separator, skipinitialspace=True)]
    except csv.Error:  # with the wrong separator, a wide row is one cell over the module's size limit
        return []


def _usual_width(rows: list[list[str]]) -> tuple[int, int]:
    """The commonest number of cells, and how many rows have it."""
    widths = Counter(len(row) for row in reversed(rows) if any(row))
    return widths.most_common(1)[0] if widths else (0, 0)


def _regularity(rows: list[list[str]]) -> tuple[bool, int]:
    """A separator should give rows of one width, under a header."""
    width, count = _usual_width(rows)
    filled = [row for row in rows if any(row)]
    if width < 2 or 2 * count < len(filled):
        return False, 0
    first = next(row for row in filled if len(row) >= max(2, width - 1))
    return not all(is_number(cell) for cell in first if cell), count + (len(first) != width)


def _is_header(rows: list[list[str]], usual: int) -> bool:
    """Whether these rows start with a full row of names, above numbers."""
    first, *rest = [row for row in rows[:10] if any(row)] or [[]]
    has_numbers = any(is_number(cell) for row in rest for cell in row)
    return sum(map(bool, first)) >= usual and not any(map(is_number, first)) and has_numbers


def find_header(rows: list[list[str]]) -> tuple[int, list[str]]:
    """The first row that is about as full as the data below it: any above it are a title."""
    fullness = sorted(sum(map(bool, row)) for row in rows if any(row))
    if not fullness:
        raise ValueError("The file is empty.")
    usual, width = fullness[len(fullness) // 2], _usual_width(rows)[0]
    for start, row in enumerate(rows):
        cells = [cell for cell in row if cell]
        is_title = len(cells) == 1 < usual and (row[0] != "" or usual > 2)
        if not cells or is_title or len(cells) < max(usual / 2, 1) or len(row) < width - 1:
            continue
        if len(cells) < usual and row[0] and _is_header(rows[start + 1 :], usual):
            continue
        if all(map(is_number, cells)):
            raise ValueError(f"The table has no header: row {start + 1} holds only numbers. Add a row of column names.")
        # R writes no name above its row names. A separator at the end of each data row is not that.
        has_row_names = len(row) == width - 1 and any(other[-1] for other in rows if len(other) == width)
        return start, [""] * has_row_names + row
    raise ValueError("Cannot find a row of column names.")
