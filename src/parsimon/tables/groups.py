"""A file that puts columns in groups."""

from pathlib import Path

from parsimon.runtime.errors import listing
from parsimon.tables.read import read_cells


def read_groups(path: Path, encoding: str, columns: set[str], what: str = "group") -> dict[str, list[str]]:
    """Each line holds a column's name and its group, in either order. Lines above the first such are a header."""
    lines = enumerate(read_cells(path, encoding), 1)
    rows = [(number, list(filter(None, row))) for number, row in lines if any(row)]
    side = max((0, 1), key=lambda side: len({cell for _, row in rows for cell in row[side : side + 1]} & columns))
    start = next((i for i, (_, row) in enumerate(rows) if len(row) > side and row[side] in columns), None)
    if start is None:
        raise ValueError(f"{path} names no column of the table. Each line needs a column's name and its {what}.")
    start -= sum(len(row) == 2 for _, row in rows[:start]) > 1  # a second header is a misspelt name
    groups: dict[str, dict[str, None]] = {}
    for number, row in rows[start:]:
        if len(row) != 2:
            raise ValueError(
                f"Line {number} of {path} needs a column's name and its {what}, but has {listing(map(repr, row))}."
            )
        if row[side] not in columns:
            raise ValueError(f"Line {number} of {path} names {row[side]!r}, but the table has no such column.")
        groups.setdefault(row[1 - side], {})[row[side]] = None
    return {name: list(members) for name, members in groups.items()}
