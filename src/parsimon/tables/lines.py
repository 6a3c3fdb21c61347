"""Lines of delimited text as rows of cells: the separator between them, and the quotes around them."""

import csv
from itertools import dropwhile, pairwise
from typing import Any

from parsimon.tables.header import SAMPLE_ROWS, usual_width
from parsimon.tables.numbers import is_number
from parsimon.tables.options import ReadOptions

_SEPARATORS = ("\t", ";", "|", ",", " ")  # a comma or a space may also be part of a number, so they lose a tie


def quoting(quotes: bool | None) -> Any:
    return csv.QUOTE_NONE if quotes is False else csv.QUOTE_MINIMAL


def split_rows(lines: list[str], separator: Any, quotes: bool | None = None) -> list[list[str]]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, quoting=quoting(quotes))
    try:
        return [list(map(str.strip, row)) for row in reader]
    except csv.Error:  # with the wrong separator, a wide row is one cell over the module's size limit
        return []


def without_hashes(lines: list[str]) -> list[str]:
    """Those that are surely the table's. Below its top, a line with a quote may end a cell."""
    table = dropwhile(_starts_with_hash, filter(str.strip, lines))
    return [line for line in table if '"' in line or not _starts_with_hash(line)]


def _starts_with_hash(line: str) -> bool:
    return line.lstrip().startswith("#")


def find_separator(lines: list[str]) -> str:
    lines = without_hashes(lines) or lines
    first, *rest = [line.strip() for line in lines] or [""]
    if rest and not any(mark in first for mark in _SEPARATORS) and all(map(is_number, rest)):
        return "\t"  # one column, whose commas are part of its numbers

    def regularity(separator: str) -> tuple[bool, int]:
        if not any(separator in line for line in lines):
            return False, 0
        rows = split_rows(lines, separator)
        if len(rows) < len(lines):  # a stray quote may have hidden rows
            return max(_regularity(rows), _regularity(split_rows(lines, separator, quotes=False)))
        return _regularity(rows)

    return max(_SEPARATORS, key=regularity)


def _regularity(rows: list[list[str]]) -> tuple[bool, int]:
    """A separator should give rows of one width, under a header."""
    width, count = usual_width(rows)
    filled = [row for row in rows if any(row)]
    if width < 2 or 2 * count < len(filled):
        return False, 0
    first = next(row for row in filled if len(row) >= max(2, width - 1))
    has_header = not all(is_number(cell) for cell in first if cell)
    return has_header, count + (len(first) != width)


def refuse_stray_quote(lines: list[str], options: ReadOptions) -> None:
    """Two stray quotes make one cell of all that lies between them. Its lines then each look like a row."""
    if options.quotes is not None or not any('"' in line for line in lines):
        return
    reader = csv.reader(lines, delimiter=options.separator or ",", skipinitialspace=True)
    ends = [reader.line_num for _ in reader]
    if len(ends) == len(lines):
        return
    width = usual_width(split_rows(lines[:SAMPLE_ROWS], options.separator, quotes=False))[0]
    for start, end in pairwise([0, *ends]):
        if end > start + 1:
            rows = [row for row in split_rows(lines[start:end], options.separator, quotes=False) if any(row)]
            numeric = [sum(map(is_number, column)) for column in zip(*rows, strict=False)]
            if len(numeric) >= width and (len(rows) > 2 or 2 in numeric):
                raise ValueError(
                    f"A quote on line {start + 1} joins the lines up to {end}, though each looks like a row. "
                    "If quotes are plain text, say --no-quotes. If they enclose a cell of several lines, say --quotes."
                )
