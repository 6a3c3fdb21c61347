"""Which row of a table holds the names of its columns."""

from collections import Counter
from collections.abc import Collection

from parsimon.runtime.errors import counted
from parsimon.tables.numbers import is_number

SAMPLE_ROWS = 400


def usual_width(rows: list[list[str]]) -> tuple[int, int]:
    """The commonest number of cells, and how many rows have it."""
    widths = Counter(len(row) for row in reversed(rows) if any(row))
    return widths.most_common(1)[0] if widths else (0, 0)


def _is_header(rows: list[list[str]], usual: int) -> bool:
    """Whether these rows start with a full row of names, above numbers."""
    first, *rest = [row for row in rows[:10] if any(row)] or [[]]
    has_numbers = any(is_number(cell) for row in rest for cell in row)
    return sum(map(bool, first)) >= usual and not any(map(is_number, first)) and has_numbers


def find_header(rows: list[list[str]], notes: list[str], known: Collection[str]) -> tuple[int, list[str]]:
    """The first row that is about as full as the data below it: any above it are a title.

    Names that are `known` mark it, even if they are numbers such as wavelengths.
    """
    fullness = sorted(sum(map(bool, row)) for row in rows if any(row))
    if not fullness:
        raise ValueError("The file is empty.")
    usual, width = fullness[len(fullness) // 2], usual_width(rows)[0]
    for start, row in enumerate(rows):
        cells = [cell for cell in row if cell]
        is_title = len(cells) == 1 < usual and (row[0] != "" or usual > 2)
        if not cells or is_title or len(cells) < max(usual / 2, 1) or len(row) < width - 1:
            continue
        if len(cells) < usual and row[0] and _is_header(rows[start + 1 :], usual):
            continue
        if all(map(is_number, cells)) and not (known and set(known) <= set(cells)):
            raise ValueError(f"The table has no header: row {start + 1} holds only numbers. Add a row of column names.")
        # R writes no name above its row names. A separator at the end of each data row is not that.
        has_row_names = len(row) == width - 1 and any(other[-1] for other in rows if len(other) == width)
        if titles := sum(map(any, rows[:start])):
            notes.append(f"Skipped {counted(titles, 'line')} above the header.")
        return start, [""] * has_row_names + row
    raise ValueError("Cannot find a row of column names.")
