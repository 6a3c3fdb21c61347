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


def shows_mark(cells: Iterable[str], mark: str) -> bool:
    """Whether some cell is a number with this decimal mark, and not with the other."""
    other = _NUMBER["," if mark == "." else "."]
    return any(mark in cell and _NUMBER[mark].fullmatch(cell) and not other.fullmatch(cell) for cell in cells)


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
