"""Delimited text as people save it: find the separator, the comments and the header, then let pandas parse."""

import csv
import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice, zip_longest

import numpy as np
import pandas as pd

from parsimon.runtime.errors import counted
from parsimon.tables.cells import TEXT
from parsimon.tables.comments import blank_comments
from parsimon.tables.header import SAMPLE_ROWS, find_header
from parsimon.tables.lines import find_separator, quoting, refuse_stray_quote, split_rows
from parsimon.tables.numbers import is_number, shows_mark
from parsimon.tables.options import LEVEL_WORDS, ReadOptions
from parsimon.tables.parsed import Parsed, is_blank, is_label, without_blank_rows
from parsimon.tables.source import Source

_SAMPLE_CHARACTERS = 2**19
_TALL_BYTES_A_COLUMN = 2**17


def delimited_cells(source: Source, encoding: str) -> list[list[str]]:
    """A small table as text, with or without a header."""
    with _opened(source, encoding) as text:
        lines = ["\n" if line.startswith("# ") else line for line in text]
    return split_rows(lines, find_separator(lines[:SAMPLE_ROWS]))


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
        if cause.startswith(("EOF inside string", "field larger")):
            cause = "a quote opens a cell, and none closes it. Correct it, or if quotes are plain text, say --no-quotes"
        raise ValueError(f"Cannot read {source.path} as a table: {cause}.") from None


def parse_delimited(source: Source, options: ReadOptions, notes: list[str]) -> Parsed:
    with _opened(source, options.encoding) as text:
        lines = (text.readlines(_SAMPLE_CHARACTERS) + list(islice(text, 10)))[:SAMPLE_ROWS]
        if any("\0" in line for line in lines):
            raise ValueError(
                "The file holds NUL characters, so it is not text in this encoding. Try --encoding utf-16."
            )
        options = replace(options, separator=options.separator or find_separator(lines))
        text.seek(0)
        head = text.read(source.content.rfind(b"#") + 1) + text.readline()  # as far as there may be comments
        head, comments = blank_comments(head, lines, options)
        lines[: head.count("\n")] = [f"{line}\n" for line in head.split("\n", len(lines))[:-1]]
        if comments:
            notes.append(f"Skipped {counted(len(comments), 'line')} of comments, from row {comments[0]}.")
        # pandas can pass over the first lines of the file itself, unless a quote there joins them.
        are_within = bool(comments) and comments[-1] > len(comments)
        if are_within or (comments and b'"' in source.content[: len(head) + _SAMPLE_CHARACTERS]):
            source = Source(source.path, (head + text.read()).encode(options.encoding), "text")
    with _opened(source, options.encoding) as text:
        text.readline()  # so that it knows its line endings
        return _parse(source, text, lines, comments, options, notes)


def _parse(
    source: Source,
    text: io.TextIOWrapper,
    lines: list[str],
    comments: list[int],
    options: ReadOptions,
    notes: list[str],
) -> Parsed:
    refuse_stray_quote(lines, options)
    rows = split_rows(lines, options.separator, options.quotes)
    start, header = find_header(rows, options, notes)
    width = max(len(header), *map(len, rows[start:]))
    header += [""] * (width - len(header))
    samples = list(zip_longest(*rows[start + 1 :], [""] * width, fillvalue=""))
    # As written, since 007 and 7 are different names.
    as_names = {j: object for j, name in enumerate(header) if name in options.categorical or is_label(name, options)}
    if options.has_sample_names:
        as_names[0] = object
    wanted = options.used(header)
    used = [j for j, name in enumerate(header) if name in wanted and j not in as_names]
    gaps = {gap for gap in options.gaps | LEVEL_WORDS if not is_number(gap)}
    # pandas takes one mark for all columns. It leaves those with the other as text, and each is then decided alone.
    has_commas = any(_has_decimal_commas(samples[j], gaps) for j in used)
    decimal = options.decimal or ("," if has_commas else ".")
    may_group = has_commas or options.separator == ";"
    read = partial(
        pd.read_csv, sep=options.separator, decimal=decimal, header=None, names=range(width), skiprows=start + 1,
        index_col=False, skipinitialspace=True, skip_blank_lines=False, dtype=as_names or None, keep_default_na=False,
        na_values=gaps, quoting=quoting(options.quotes),
    )  # fmt: skip

    def as_written(columns: list[int]) -> pd.DataFrame:
        text.seek(0)
        return read(text, usecols=columns, dtype=object, na_values=[""])

    frame = None
    is_tall = len(source.content) > _TALL_BYTES_A_COLUMN * width
    if is_tall and source.is_plain and text.newlines in ("\n", "\r\n"):
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            frame = read(source.path.absolute(), encoding=options.encoding, compression=None)  # by chunks, on all cores
    if frame is None or _has_mixed_types(frame):
        text.seek(0)
        frame = read(text, low_memory=False)
    frame = frame.copy()  # it gathers the columns in a few arrays
    if b'"' in source.content and any(_spans_lines(frame[j]) for j in frame.select_dtypes(exclude=np.number)):
        text.seek(0)
        refuse_stray_quote(text.readlines(), options)
    frame = without_blank_rows(frame, lambda: ~is_blank(as_written([0])[0]))
    if width == 1:  # where a blank is a gap
        frame = frame.drop(np.array(comments, int) - start - 2, errors="ignore")
    kinds = [dtype.kind for dtype in frame.dtypes.tolist()]
    again = [j for j, kind in enumerate(kinds) if kind == "O" and frame[j].hasnans]  # "None" may be a level
    unsure = [j for j in used if kinds[j] == "f" and not options.decimal and not shows_mark(samples[j], decimal)]
    again += [j for j in unsure if _may_be_thousands(frame[j].to_numpy(), may_group)]
    if again:
        again.sort()
        frame[again] = as_written(again).loc[frame.index]
    frame.index, frame.columns = frame.index + start + 2, header
    return Parsed(frame, may_group)


def _has_decimal_commas(cells: Sequence[str], gaps: set[str]) -> bool:
    return "," in "".join(cells) and shows_mark(cells, ",") and all(map(is_number, set(cells) - gaps))


def _may_be_thousands(values: np.ndarray, may_group: bool) -> bool:
    """Only the text can settle it, but most columns are spared that."""
    sizes = abs(values)
    fractions = sizes[sizes > np.floor(sizes)]
    if not ((fractions > 1) & (fractions < 1000)).all():
        return False
    has_hundreds = (sizes[sizes == np.floor(sizes)] >= 100).any()
    return may_group or (fractions.size > 0 and has_hundreds)


def _spans_lines(column: pd.Series) -> bool:
    return column.astype(TEXT).str.contains("\n", regex=False).any()


def _has_mixed_types(frame: pd.DataFrame) -> bool:
    """As when one chunk of a column was taken for numbers, and another for text."""
    return any(pd.api.types.infer_dtype(frame[j]).startswith("mixed") for j in frame if frame[j].dtype == object)
