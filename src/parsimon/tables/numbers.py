"""Numbers as people write them, with either decimal mark and with thousands grouped."""

import math
import re
from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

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


def are_numbers(texts: pd.Series, decimal: str) -> np.ndarray:
    """For Arrow strings, whose patterns have another name for the digits of every script."""
    pattern = _NUMBER[decimal].pattern.replace(r"\d", r"\p{Nd}")
    return pc.match_substring_regex(pa.array(texts), f"^(?:{pattern})$").to_numpy(zero_copy_only=False)


def to_numbers(texts: pd.Series, decimal: str) -> np.ndarray:
    """`to_number` of each Arrow string. Arrow reads the plain ones, which may be millions."""
    numbers = np.full(len(texts), np.nan)
    is_plain = texts.str.fullmatch(rf"-?[0-9]+(?:[{decimal}][0-9]+)?(?:[eE][-+]?[0-9]{{1,2}})?").to_numpy(bool)
    numbers[is_plain] = texts[is_plain].str.replace(",", ".").astype("float64[pyarrow]")
    numbers[~is_plain] = [to_number(text, decimal) for text in texts[~is_plain].tolist()]
    return numbers
