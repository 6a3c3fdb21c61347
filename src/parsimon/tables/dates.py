"""Dates as people write them. Where the order of their parts or the century is in doubt, it is an error."""

import datetime
import re
import warnings

import pandas as pd
from pandas.tseries.api import guess_datetime_format

from parsimon.tables.columns import to_labels
from parsimon.tables.options import LEVEL_WORDS, ReadOptions

_SHORT_YEAR = re.compile(r"\d\d?([-/. ])\w+\1\d\d")
_SHORT_FORMATS = ["%m/%d/%y", "%d/%m/%y", "%d/%b/%y", "%y/%m/%d"]


def to_dates(column: pd.Series, options: ReadOptions, notes: list[str]) -> pd.Series | None:
    """None if the cells are not dates."""
    cells = to_labels(column)
    cells = cells.where(~cells.isin(options.gaps | LEVEL_WORDS)).dropna()
    if cells.empty:
        return None
    given = "ISO8601" if isinstance(column[cells.index[0]], datetime.date) else options.dates
    formats = [given] if given else _formats(cells.iloc[0])
    found = {form: pd.to_datetime(cells, format=form, errors="coerce", utc=True) for form in formats}
    best = max(found, key=lambda form: found[form].count(), default="")
    if not best or 2 * (dates := found[best]).count() < len(cells):
        return None
    if dates.hasnans:
        row = dates.isna().idxmax()
        raise ValueError(
            f"Column {column.name!r} holds dates, but row {row} has {cells[row]!r}. Try --date-format or --missing."
        )
    for form, other in found.items():
        is_likely = not form.startswith("%y") or (_is_ordered(other) and not _is_ordered(dates))
        if is_likely and not other.hasnans and not other.equals(dates):
            raise ValueError(
                f"In column {column.name!r}, dates such as {cells.iloc[0]!r} could have their parts in another order. "
                f"Say which: --date-format {best} or --date-format {form}"
            )
    dates = dates.dt.tz_localize(None)
    if "%y" in best:
        dates = _in_century(dates, column.name, options.first_year, notes)
    return dates.reindex(column.index)


def _formats(cell: str) -> list[str]:
    if short := _SHORT_YEAR.fullmatch(cell):
        return [form.replace("/", short[1]) for form in _SHORT_FORMATS]
    with warnings.catch_warnings(action="ignore"):
        guesses = [guess_datetime_format(cell, dayfirst=first) for first in (False, True)]
    if cell[:4].isdigit() and guesses[0]:  # a year first is never followed by the day
        return [guesses[0], "ISO8601"]
    return list(filter(None, guesses)) if any(map(str.isdigit, cell)) else []


def _is_ordered(dates: pd.Series) -> bool:
    return dates.is_monotonic_increasing or dates.is_monotonic_decreasing


def _in_century(dates: pd.Series, name: str, first_year: int | None, notes: list[str]) -> pd.Series:
    """pandas puts two-digit years between 1969 and 2068. A date still to come suggests that it is wrong."""
    if first_year is not None:
        shifts = first_year + (dates.dt.year - first_year) % 100 - dates.dt.year
        dates = dates.groupby(shifts).transform(lambda same: same + pd.DateOffset(years=int(same.name)))
    elif (last := dates.max().year) > datetime.date.today().year:
        raise ValueError(
            f"Column {name!r} has two-digit years, and {last % 100} could be {last - 100} or {last}. "
            "Give the earliest year with --first-year."
        )
    notes.append(f"Read the two-digit years of {name!r} as {dates.min().year} to {dates.max().year}.")
    return dates
