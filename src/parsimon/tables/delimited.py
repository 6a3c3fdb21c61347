"""Delimited text as people save it: find the separator, the comments and the header, then let pandas parse."""

import csv
import io
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import dropwhile, islice, pairwise, zip_longest
from typing import Any

import numpy as np
import pandas as pd

from parsimon.runtime.errors import counted
from parsimon.tables.cells import TEXT
from parsimon.tables.header import SAMPLE_ROWS, find_header, is_data, usual_width
from parsimon.tables.numbers import is_number, shows_mark
from parsimon.tables.options import LEVEL_WORDS, ReadOptions
from parsimon.tables.parsed import Parsed, is_blank, is_label, without_blank_rows
from parsimon.tables.source import Source

_SAMPLE_CHARACTERS = 2**19
_TALL_BYTES_A_COLUMN = 2**17
_SEPARATORS = ("\t", ";", "|", ",", " ")  # a comma or a space may also be part of a number, so they lose a tie
_HASH, _LEADING = re.compile(r"\n *#.*"), re.compile(r"\A(?:\s*\n *#.*)*+")


def delimited_cells(source: Source, encoding: str) -> list[list[str]]:
    """A small table as text, with or without a header."""
    with _opened(source, encoding) as text:
        lines = ["\n" if line.startswith("# ") else line for line in text]
    return _rows(lines, _find_separator(lines[:SAMPLE_ROWS]))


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
        options = replace(options, separator=options.separator or _find_separator(lines))
        text.seek(0)
        head = text.read(source.content.rfind(b"#") + 1) + text.readline()  # as far as there may be comments
        head, comments = _blank_comments(head, lines, options)
        lines[: head.count("\n")] = [f"{line}\n" for line in head.split("\n", len(lines))[:-1]]
        if comments:
            notes.append(f"Skipped {counted(len(comments), 'line')} of comments, from row {comments[0]}.")
        # pandas can pass over the first lines of the file itself, unless a quote there joins them.
        if comments and (comments[-1] > len(comments) or b'"' in source.content[: len(head) + _SAMPLE_CHARACTERS]):
            source = Source(source.path, (head + text.read()).encode(options.encoding), "text")
    with _opened(source, options.encoding) as text:
        text.readline()  # so that it knows its line endings
        return _parse(source, text, lines, comments, options, notes)


def _without_hashes(lines: list[str]) -> list[str]:
    """Those that are surely the table's. Below its top, a line with a quote may end a cell."""
    table = dropwhile(lambda line: line.lstrip()[:1] in "#", filter(str.strip, lines))
    return [line for line in table if '"' in line or line.lstrip()[0] != "#"]


def _blank_comments(text: str, lines: list[str], options: ReadOptions) -> tuple[str, list[int]]:
    """And the numbers of their rows. A line that starts with # is kept if it can be the header or a row of data."""
    if not _HASH.search(text := "\n" + text):
        return text[1:], []
    split = partial(_rows, separator=options.separator, quotes=options.quotes)
    rows = [row for row in split(_without_hashes(lines)) if any(row)]
    width = usual_width(rows)[0]
    lacks_header = not rows or is_data(rows[0], rows[1:], replace(options, only=None))
    has_header = not lacks_header and any(is_number(cell) for row in rows[1:] for cell in row)
    pieces, comments = [], []
    top = next(_LEADING.finditer(text)).end()  # of the comments above the table
    done = number = quotes = 0
    for match in _HASH.finditer(text):
        pieces.append(before := text[done : match.start()])
        done, line, number = match.end(), match[0], number + before.count("\n") + 1
        quotes += before.count('"') * (options.quotes is not False)
        is_prose = line.lstrip().startswith(("# ", "##")) or (done <= top and (has_header or options.separator == " "))
        may_be_header = (done == top and lacks_header) or number == options.header
        if may_be_header and options.separator == " ":
            line = line.replace("# ", "", 1)  # as NumPy writes it
        cells = [cell for row in split([line.strip("\n")]) for cell in row]
        fits = not rows or len(cells) == width
        if done > top and fits and not (quotes % 2 or may_be_header):
            if options.comments is not None:
                is_prose = options.comments
            elif is_prose and any(map(is_number, cells[1:])):
                raise ValueError(
                    f"Line {number} starts with #, but looks like a row. To skip such lines, say --comments. "
                    "If they are rows, say --no-comments."
                )
        is_kept = quotes % 2 or (fits and (may_be_header or not is_prose))
        pieces.append(line if is_kept else "\n")
        quotes += pieces[-1].count('"')
        comments += [number] * (not is_kept)
    return "".join([*pieces, text[done:]])[1:], comments


def _parse(
    source: Source,
    text: io.TextIOWrapper,
    lines: list[str],
    comments: list[int],
    options: ReadOptions,
    notes: list[str],
) -> Parsed:
    _refuse_stray_quote(lines, options)
    rows = _rows(lines, options.separator, options.quotes)
    start, header = find_header(rows, options, notes)
    width = max(len(header), *map(len, rows[start:]))
    header += [""] * (width - len(header))
    samples = list(zip_longest(*rows[start + 1 :], [""] * width, fillvalue=""))
    # As written, since 007 and 7 are different names.
    as_text = {j: object for j, name in enumerate(header) if name in options.categorical or is_label(name, options)}
    if options.has_sample_names:
        as_text[0] = object
    wanted = options.used(header)
    used = [j for j, name in enumerate(header) if name in wanted and j not in as_text]
    gaps = {gap for gap in options.gaps | LEVEL_WORDS if not is_number(gap)}
    # pandas takes one mark for all columns. It leaves those with the other as text, and each is then decided alone.
    has_commas = any(_has_decimal_commas(samples[j], gaps) for j in used)
    decimal = options.decimal or ("," if has_commas else ".")
    may_group = has_commas or options.separator == ";"
    read = partial(
        pd.read_csv, sep=options.separator, decimal=decimal, header=None, names=range(width), skiprows=start + 1,
        index_col=False, skipinitialspace=True, skip_blank_lines=False, dtype=as_text or None, keep_default_na=False,
        na_values=gaps, quoting=_quoting(options.quotes),
    )  # fmt: skip

    def as_written(columns: list[int]) -> pd.DataFrame:
        text.seek(0)
        return read(text, usecols=columns, dtype=object, na_values=[""])

    frame = None
    if source.is_plain and len(source.content) > _TALL_BYTES_A_COLUMN * width and text.newlines in ("\n", "\r\n"):
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            frame = read(source.path.absolute(), encoding=options.encoding, compression=None)  # by chunks, on all cores
    if frame is None or _has_mixed_types(frame):
        text.seek(0)
        frame = read(text, low_memory=False)
    frame = frame.copy()  # it gathers the columns in a few arrays
    if b'"' in source.content and any(_spans_lines(frame[j]) for j in frame.select_dtypes(exclude=np.number)):
        text.seek(0)
        _refuse_stray_quote(text.readlines(), options)
    frame = without_blank_rows(frame, lambda: ~is_blank(as_written([0])[0]))
    if width == 1:  # where a blank is a gap
        frame = frame.drop(np.array(comments, int) - start - 2, errors="ignore")
    kinds = [dtype.kind for dtype in frame.dtypes.tolist()]
    again = [j for j, kind in enumerate(kinds) if kind == "O" and frame[j].hasnans]  # "None" may be a level
    unsure = [j for j in used if kinds[j] == "f" and not options.decimal and not shows_mark(samples[j], decimal)]
    if again := sorted(again + [j for j in unsure if _may_be_thousands(frame[j].to_numpy(), may_group)]):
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
    return may_group or (fractions.size > 0 and (sizes[sizes == np.floor(sizes)] >= 100).any())


def _spans_lines(column: pd.Series) -> bool:
    return column.astype(TEXT).str.contains("\n", regex=False).any()


def _refuse_stray_quote(lines: list[str], options: ReadOptions) -> None:
    """Two stray quotes make one cell of all that lies between them. Its lines then each look like a row."""
    if options.quotes is not None or not any('"' in line for line in lines):
        return
    reader = csv.reader(lines, delimiter=options.separator or ",", skipinitialspace=True)
    if len(ends := [reader.line_num for _ in reader]) == len(lines):
        return
    width = usual_width(_rows(lines[:SAMPLE_ROWS], options.separator, quotes=False))[0]
    for start, end in pairwise([0, *ends]):
        if end > start + 1:
            rows = [row for row in _rows(lines[start:end], options.separator, quotes=False) if any(row)]
            numeric = [sum(map(is_number, column)) for column in zip(*rows, strict=False)]
            if len(numeric) >= width and (len(rows) > 2 or 2 in numeric):
                raise ValueError(
                    f"A quote on line {start + 1} joins the lines up to {end}, though each looks like a row. "
                    "If quotes are plain text, say --no-quotes. If they enclose a cell of several lines, say --quotes."
                )


def _find_separator(lines: list[str]) -> str:
    lines = _without_hashes(lines) or lines
    first, *rest = [line.strip() for line in lines] or [""]
    if rest and not any(mark in first for mark in _SEPARATORS) and all(map(is_number, rest)):
        return "\t"  # one column, whose commas are part of its numbers

    def regularity(separator: str) -> tuple[bool, int]:
        if not any(separator in line for line in lines):
            return False, 0
        rows = _rows(lines, separator)
        if len(rows) < len(lines):  # a stray quote may have hidden rows
            return max(_regularity(rows), _regularity(_rows(lines, separator, quotes=False)))
        return _regularity(rows)

    return max(_SEPARATORS, key=regularity)


def _has_mixed_types(frame: pd.DataFrame) -> bool:
    """As when one chunk of a column was taken for numbers, and another for text."""
    return any(pd.api.types.infer_dtype(frame[j]).startswith("mixed") for j in frame if frame[j].dtype == object)


def _quoting(quotes: bool | None) -> Any:
    return csv.QUOTE_NONE if quotes is False else csv.QUOTE_MINIMAL


def _rows(lines: list[str], separator: Any, quotes: bool | None = None) -> list[list[str]]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, quoting=_quoting(quotes))
    try:
        return [list(map(str.strip, row)) for row in reader]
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
