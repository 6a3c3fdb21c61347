"""Numbers that stand for a missing value: those that the user names, and those that look the part."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from parsimon.tables.numbers import to_number

_NINES = r"9\.?9[9.]*(?:e\+\d+)?"
_OTHER_CODES = r"-?(?:99+[0-8]|9+\.25|(\d)\1\1+|77|88|9[5-8]|3276[678]|65535|214748364[78]|.*e\+[2-9]\d+)|-[789]|-\d00+"
_CODE = re.compile(f"{_OTHER_CODES}|-?{_NINES}")
# A code's least distance from the other values, in multiples of their range. The plainer the code, the less it takes.
_DISTANCES = {f"-{_NINES}": 0.25, _NINES: 1.5, _OTHER_CODES: 10}
_LEAST_CODE = 7  # in size, which spares most values the pattern
_SEVEN_DIGITS = 5e-7  # the rounding of `written`
_OUTERMOST = 6  # distinct values at each end of a column: a few codes, and the first real value


def are_named(values: np.ndarray, marks: Collection[str]) -> np.ndarray:
    """Which values are the number of some mark, to the digits that `written` gives."""
    found = np.zeros(values.shape, bool)
    for code in (to_number(mark, "," if "," in mark else ".") for mark in marks):
        found |= values == code if _is_whole(code) else np.isclose(values, code, rtol=_SEVEN_DIGITS, atol=0)
    return found


def _is_whole(value: float) -> bool:
    return abs(value) < 2**53 and value % 1 == 0


def written(value: float) -> str:
    """Seven digits hide the rounding of single precision."""
    return f"{value:.0f}" if _is_whole(value) else f"{value:.7g}"


def look_like_codes(values: np.ndarray) -> np.ndarray:
    candidates = np.unique(values[abs(values) >= _LEAST_CODE])
    return np.isin(values, [value for value in candidates if _CODE.fullmatch(written(value))])


def count_outermost(frame: pd.DataFrame) -> dict[str, pd.Series]:
    """How often each column has its least and its greatest values."""
    counts = {name: column.astype(float).value_counts().sort_index() for name, column in frame.items()}
    return {
        name: pd.concat([each.head(_OUTERMOST), each.iloc[_OUTERMOST:].tail(_OUTERMOST)])
        for name, each in counts.items()
    }


def find_code(counts: pd.Series, real: Collection[str]) -> str | None:
    """A repeated, far-out code among a column's values, which are in order. Those that are `real` are no codes."""
    values = counts.index.to_numpy()
    is_code = look_like_codes(values) & ~are_named(values, real)
    if is_code.all() or all(written(value).endswith("9") for value in values):  # as prices do
        return None
    first, last = np.flatnonzero(~is_code)[[0, -1]]
    for outer, far_end in [(np.arange(first), values[last]), (np.arange(len(values) - 1, last, -1), values[first])]:
        if len(outer) >= _OUTERMOST:  # a run of values, whose neighbour was not counted
            continue
        for place in outer[counts.iloc[outer].cumsum().to_numpy() > 1]:
            code = written(values[place])
            nearest = values[place + 1 if place < first else place - 1]
            distance = next(distance for form, distance in _DISTANCES.items() if re.fullmatch(form, code))
            is_only_negative = code.startswith("-9") and nearest >= 0
            is_far = abs(values[place] - nearest) > distance * abs(far_end - nearest) > 0
            if is_only_negative or is_far:
                return code
    return None
