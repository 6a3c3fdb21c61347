"""From `--period`, as people write it, to a length in the units of the positions."""

import re

import numpy as np
import pandas as pd

_YEAR = 365.25
_DAYS = {
    "s|sec|second": 1 / 86_400, "min|minute": 1 / 1440, "h|hr|hour|hourly": 1 / 24, "d|day|daily": 1.0,
    "w|wk|week|weekly": 7.0, "mo|month|monthly": _YEAR / 12, "q|quarter|quarterly": _YEAR / 4,
    "y|yr|year|yearly|annual": _YEAR,
}  # fmt: skip
_WRITTEN = re.compile(r"(\d+\.?\d*|\.\d+)?\s*([a-z]*)")
_CALENDAR_SLACK = 0.09  # February is so much shorter than the mean month
_FORMS = "a number of points, such as 12, or 'none'; for dates also a duration, such as year, week, 7d or 24h"


def read_period(text: str | None, positions: pd.Index) -> float | None:
    """Dates count in days. None looks for a season, and 0 says that there is none."""
    if text is None or (written := text.strip().lower()) == "auto":
        return None
    match = _WRITTEN.fullmatch("0" if written == "none" else written)
    if not (match and written):
        raise ValueError(f"--period must be {_FORMS}; got {text!r}.")
    number, unit, are_dates = float(match[1] or 1), match[2], positions.dtype.kind == "M"
    if not number:
        return 0.0
    distinct = positions.unique().sort_values()
    x = ((distinct - distinct[0]) / pd.Timedelta(days=1) if are_dates else distinct).to_numpy(float)
    if len(x) < 4:
        raise ValueError(f"--period needs at least two whole seasons, but there are only {len(x)} positions.")
    step, span = _usual_step(x, are_dates), x[-1] - x[0]
    if unit in ("point", "points") or (are_dates and not unit):
        period = _of_dates(number, step, distinct, is_bare=not unit) if are_dates else number * step
    elif are_dates:
        period = number * _days_in(unit, text)
    elif unit in ("unit", "units"):
        period = number
    elif unit:
        _days_in(unit, text)
        raise ValueError(f"--period {text} needs dates as positions. Give the season's number of points, such as 12.")
    else:
        period = _of_numbers(number, step, span)
    if not _fits(period, step, span):
        raise ValueError(
            f"--period {text} is {period / step:.4g} points, but a season must have from 2 to half of the "
            f"{round(span / step) + 1:,} that the series spans."
        )
    return period


def _fits(period: float, step: float, span: float) -> bool:
    return 2 * step <= period * (1 + 1e-9) and period <= (span + step) / 2 * (1 + 1e-9)


def _usual_step(x: np.ndarray, are_dates: bool) -> float:
    """Months differ in length, and rounded positions in their last digit, so the usual steps are averaged."""
    steps = np.diff(x)
    median = float(np.sort(steps)[len(steps) // 2])
    months = round(median / (_YEAR / 12))
    if are_dates and months and abs(median / (months * _YEAR / 12) - 1) < _CALENDAR_SLACK:
        return months * _YEAR / 12
    return float(steps[np.abs(steps - median) < median / 2].mean())


def _days_in(unit: str, text: str) -> float:
    for names, days in _DAYS.items():
        if re.fullmatch(f"({names})s?", unit):
            return days
    raise ValueError(f"--period must be {_FORMS}; got {text!r}.")


def _of_dates(number: float, step: float, dates: pd.Index, is_bare: bool) -> float:
    """A number counts points, but 365 is a year at any step. Without weekends, 5 points are a week."""
    if is_bare and step != 1 and 365 <= number <= 366:
        return _YEAR
    has_no_weekends = step == 1 and (pd.DatetimeIndex(dates).day_of_week < 5).all()
    if has_no_weekends and not (is_bare and (number == 7 or 365 <= number <= 366)):
        return _YEAR if 250 <= number <= 262 else number * 7 / 5
    return number * step


def _of_numbers(number: float, step: float, span: float) -> float:
    if np.isclose(step, 1) or not _fits(number * step, step, span):
        return number
    if _fits(number, step, span):
        raise ValueError(
            f"The positions are {step:.4g} apart, so --period {number:g} could count points or the positions' own "
            f"units. Write --period {number:g}points or --period {number:g}units."
        )
    return number * step
