"""Numbers as people write them, with either decimal mark and with thousands grouped."""

import math
import re
from collections.abc import Iterable

_SPACING = " '\u00a0\u202f\u2019"


def _pattern(decimal: str) -> re.Pattern[str]:
    grouping, mark = ("," if decimal == "." else ".") + _SPACING, re.escape(decimal)
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{grouping}]\d{{3}})+)"
    return re.compile(rf"[-+\u2212]?(?:{whole}(?:{mark}\d*)?|{mark}\d+)(?:[eE][-+]?\d+)?".replace(r"\u2212", "\u2212"))


_NUMBER = {".": _pattern("."), ",": _pattern(",")}
_PLAIN = {mark: str.maketrans(dict.fromkeys(".," + _SPACING) | {mark: ".", "\u2212": "-"}) for mark in _NUMBER}


def is_number(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in _NUMBER.values())


def decimal_mark(cells: Iterable[str], may_group_by_points: bool = False) -> str | None:
    """The mark that the cells show, if any. It is an error if they could be read either way."""
    marked = [cell for cell in cells if "," in cell or "." in cell]
    readings = [(bool(_NUMBER["."].fullmatch(cell)), bool(_NUMBER[","].fullmatch(cell))) for cell in marked]
    points, commas = readings.count((True, False)), readings.count((False, True))
    if points or commas:
        return "," if commas > points else "."
    for cell, reading in zip(marked, readings, strict=True):
        if all(reading) and ("," in cell or may_group_by_points):
            raise ValueError(
                f"{cell!r} could be a decimal or a number of thousands. Say which: --decimal . or --decimal ,"
            )
    return None


def to_number(cell: str, decimal: str) -> float:
    """NaN if the cell is not a number."""
    return float(cell.translate(_PLAIN[decimal])) if _NUMBER[decimal].fullmatch(cell) else math.nan
