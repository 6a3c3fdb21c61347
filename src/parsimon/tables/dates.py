"""Dates as people write them. Where day and month could be either way round, it is an error."""

import warnings

import pandas as pd
from pandas.tseries.api import guess_datetime_format


def to_dates(cells: pd.Series, date_format: str) -> pd.Series | None:
    """None if the cells are not dates. `date_format` may be empty."""
    filled = cells.dropna()
    if not date_format and not any(character.isdigit() for character in filled.iloc[0]):
        return None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        guesses = [guess_datetime_format(filled.iloc[0], dayfirst=first) for first in (False, True)]
    if filled.iloc[0][:4].isdigit() and guesses[0]:  # a year first is never followed by the day
        guesses = [guesses[0], "ISO8601"]
    if not any(guesses) and (short := filled.iloc[0][-3:-2]) in tuple("/.-") and filled.iloc[0].count(short) == 2:
        guesses = [short.join(parts) for parts in (("%m", "%d", "%y"), ("%d", "%m", "%y"), ("%d", "%b", "%y"))]
    formats = [date_format] if date_format else list(dict.fromkeys(filter(None, guesses)))
    readings = [pd.to_datetime(cells, format=form, errors="coerce", utc=True).dt.tz_localize(None) for form in formats]
    best = max(readings, key=pd.Series.count, default=None)
    if best is None or 2 * best.count() < len(filled):
        return None
    if best.count() < len(filled):
        row = (best.isna() & cells.notna()).idxmax()
        raise ValueError(
            f"Column {cells.name!r} holds dates, but row {row} has {cells[row]!r}. --date-format may help."
        )
    if any(reading.count() == len(filled) and not reading.equals(best) for reading in readings):
        raise ValueError(
            f"In column {cells.name!r}, dates such as {filled.iloc[0]!r} could have the day or the month first. "
            f"Say which: --date-format {formats[0]} or --date-format {formats[1]}"
        )
    return best
