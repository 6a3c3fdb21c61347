"""Which row of a table holds the names of its columns."""

import re
from collections import Counter
from itertools import filterfalse, pairwise

from parsimon.runtime.errors import counted
from parsimon.tables.numbers import is_number, to_number
from parsimon.tables.options import LEVEL_WORDS, ReadOptions

SAMPLE_ROWS = 400
_LEAST_REPEATS = 10  # of each level on average, so that a row of data seldom has a new one
_LEAST_SERIES = 6  # numbers that are seldom in order by chance
CORNER = re.compile(r"(?i)(?:gene|probe|feature|variable|sample)s?(?:[\W_]?(?:id|name|symbol))?|id|id_ref|name|symbol")
_PADDED = re.compile(r"0\d+")


def usual_width(rows: list[list[str]]) -> tuple[int, int]:
    """The commonest number of cells, and how many rows have it."""
    widths = Counter(len(row) for row in reversed(rows) if any(row))
    return widths.most_common(1)[0] if widths else (0, 0)


def _is_header(rows: list[list[str]], usual: int) -> bool:
    """Whether these rows start with a full row of names, above numbers."""
    first, *rest = [row for row in rows[:10] if any(row)] or [[]]
    has_numbers = any(is_number(cell) for row in rest for cell in row)
    return sum(map(bool, first)) >= usual and not any(map(is_number, first)) and has_numbers


def _has_letters(cell: str) -> bool:
    return any(map(str.isalpha, cell))


def is_data(row: list[str], below: list[list[str]], options: ReadOptions) -> bool:
    """Whether a row is like those below it, so that nothing marks it as names."""
    if options.only and set(options.only) <= set(row):  # even numbers, such as wavelengths
        return False
    gaps, numbers, recurring = options.gaps | LEVEL_WORDS, [], 0
    for j, name in enumerate(row):
        if is_number(name):
            numbers.append(to_number(name.replace(",", "."), "."))
        elif name not in gaps:
            cells = [other[j] for other in below if j < len(other) and other[j] not in gaps]
            has_figures = 2 * sum(is_number(cell) or not _has_letters(cell) for cell in cells) > len(cells)
            has_levels = name not in cells and _LEAST_REPEATS * len(set(cells)) < len(cells)
            if _has_letters(name) and (has_figures or has_levels):
                return False
            recurring += name in cells
    if not numbers:
        return 1 < recurring == len(row)
    steps = [later - earlier for earlier, later in pairwise(numbers)]
    is_even = len(steps) > 1 and min(steps) == max(steps) != 0
    is_ordered = len(numbers) >= _LEAST_SERIES and min(steps) * max(steps) > 0
    is_series = is_even or is_ordered  # such as years
    return not is_series or recurring > 0 or len(numbers) == sum(map(bool, row))


def _names_samples(row: list[str], width: int, options: ReadOptions) -> bool:
    """Their names may be any numbers. A join shows whether they are names; else the corner or their zeros must."""
    if not options.transpose:
        return False
    has_corner = not row[0] or len(row) == width - 1 or CORNER.fullmatch(row[0]) is not None
    return has_corner or options.join is not None or any(_PADDED.fullmatch(cell) for cell in row)


def find_header(rows: list[list[str]], options: ReadOptions, notes: list[str]) -> tuple[int, list[str]]:
    """The first row that is about as full as the data below it: any above it are a title."""
    fullness = sorted(sum(map(bool, row)) for row in rows if any(row))
    if not fullness:
        raise ValueError("The file is empty.")
    usual, width = fullness[len(fullness) // 2], usual_width(rows)[0]

    def is_title(start: int) -> bool:
        row, count = rows[start], sum(map(bool, rows[start]))
        if options.transpose and row and row[0].startswith("!"):  # what GEO writes above a series matrix
            return True
        if count < max(usual / 2, 1) or len(row) < width - 1:
            return True
        if count == 1 < usual and (row[0] or usual > 2):  # but ",y" is a header over row names and one column
            return True
        return count < usual and row[0] != "" and _is_header(rows[start + 1 :], usual)

    start = options.header - 1 if options.header else next(filterfalse(is_title, range(len(rows))), len(rows))
    if start >= len(rows) or not any(row := rows[start]):
        raise ValueError(f"Cannot find a row of column names. --header gives its number, up to {SAMPLE_ROWS}.")
    if not (options.header or _names_samples(row, width, options)) and is_data(row, rows[start + 1 :], options):
        raise ValueError(
            f"The table seems to have no header: row {start + 1} is like the rows below it. Add a row of column "
            f"names, or if that row holds them, say --header {start + 1}."
        )
    # R writes no name above its row names. A separator at the end of each data row is not that.
    has_row_names = len(row) == width - 1 and any(other[-1] for other in rows if len(other) == width)
    if titles := sum(map(any, rows[:start])):
        notes.append(f"Skipped {counted(titles, 'line')} above the header.")
    return start, [""] * has_row_names + row
