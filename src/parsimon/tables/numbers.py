"""Numbers as people write them, with either decimal mark and with thousands grouped."""

import re

import pandas as pd

_SPACING = " '\u00a0\u202f\u2019"


def _pattern(decimal: str) -> re.Pattern[str]:
    grouping, mark = ("," if decimal == "." else ".") + _SPACING, re.escape(decimal)
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{grouping}]\d{{3}})+)"
    return re.compile(rf"[-+\u2212]?(?:{whole}(?:{mark}\d*)?|{mark}\d+)(?:[eE][-+]?\d+)?".replace(r"\u2212", "\u2212"))


_NUMBER = {".": _pattern("."), ",": _pattern(",")}


def is_number(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in _NUMBER.values())


def decimal_mark(cells: list[str], separator: str) -> str:
    """The mark that the cells show. It is an error if they could be read either way."""
    marked = [cell for cell in cells if "," in cell or "." in cell]
    readings = [(bool(_NUMBER["."].fullmatch(cell)), bool(_NUMBER[","].fullmatch(cell))) for cell in marked]
    points, commas = readings.count((True, False)), readings.count((False, True))
    if points or commas:
        return "," if commas > points else "."
    for cell, reading in zip(marked, readings, strict=True):
        if all(reading) and ("," in cell or separator == ";"):
            raise ValueError(
                f"{cell!r} could be a decimal or a number of thousands. Say which: --decimal . or --decimal ,"
            )
    return "."


def to_numbers(cells: pd.Series, decimal: str) -> pd.Series:
    """NaN where a cell is not a number."""
    is_valid = cells.str.fullmatch(_NUMBER[decimal].pattern, na=False)
    table = dict.fromkeys(("," if decimal == "." else ".") + _SPACING) | {decimal: ".", "\u2212": "-"}
    return (
        cells.where(is_valid)
        .astype(object)
        .map(lambda cell: float(cell.translate(str.maketrans(table))), "ignore")
        .astype(float)
    )
