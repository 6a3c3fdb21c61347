"""Which columns of a table hold series and their positions."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from parsimon.runtime.errors import listing
from parsimon.runtime.patterns import expand
from parsimon.tables.columns import with_columns
from parsimon.tables.table import Table

_POSITION_WORDS = "t x ds time when hour day week month quarter year period step index pos position *date* *timestamp*"
POSITION_PATTERNS = [form(word) for word in _POSITION_WORDS.split() for form in (str.lower, str.title, str.upper)]
_ANSWERS = {"yes": 1.0, "no": 0.0, "y": 1.0, "n": 0.0, "true": 1.0, "false": 0.0, "t": 1.0, "f": 0.0}


class SeriesColumns(NamedTuple):
    values: list[str]
    x: str | None
    by: str | None


def choose_columns(table: Table, named: list[str], x: str | None, by: str | None) -> SeriesColumns:
    """The user may have named any of them."""
    frame, chosen = table.frame, set(expand(table.options.columns or ["*"], table.frame.columns))
    columns = expand(named, frame.columns)
    for option, names in [("--column", columns), ("--x", filter(None, [x])), ("--by", filter(None, [by]))]:
        table.require(list(names), option)
    columns = [name for name in columns if name in named or name not in (x, by)]  # a pattern passes over those
    for option, name, others in ("--column and --x", x, columns), ("--by and another option", by, [*columns, x]):
        if name is not None and name in others:
            raise ValueError(f"{option} both name {name!r}.")
    rest = [name for name, dtype in frame.dtypes.items() if dtype.kind in "iufbM" and name not in (*columns, x, by)]
    if not columns and not any(frame[name].dtype.kind != "M" for name in rest[x is None :]):
        texts = [name for name in frame.select_dtypes("category") if name not in (x, by)]
        columns = [name for name in texts if _as_answers(frame[name]) is not None]
    if x is None:
        x = _positions(frame[rest], bool(columns), chosen if table.options.columns else None, by and frame[by])
    if not columns:
        columns = [name for name in rest if name != x and name in chosen and frame[name].dtype.kind != "M"]
        is_open = x is None or any(map(_is_position_name, columns))
        if not columns or (len(columns) > 1 and is_open and not table.options.columns):
            raise ValueError(
                f"Name the signal with --column, or several with a pattern, as in --column '*'; and any positions "
                f"with --x. The table has {listing(map(repr, frame.columns))}."
            )
    _check_cells(table, columns, x)
    return SeriesColumns(columns, x, by)


def _positions(rest: pd.DataFrame, has_signal: bool, chosen: set[str] | None, by: pd.Series | None) -> str | None:
    """Among the columns of numbers and dates that have no other part. `chosen` are those of --columns."""
    names = rest.columns.tolist()
    if len(dates := [name for name in names if rest[name].dtype.kind == "M"]) == 1:
        return dates[0]
    if chosen is not None and len(spare := [name for name in names if name not in chosen]) == 1:
        return spare[0] if _looks_the_part(rest[spare[0]], by) else None
    if len(names) == 2 and not has_signal and chosen is None:
        if _is_even(rest[names[1]]) and not _is_even(rest[names[0]]):
            raise ValueError(
                f"The first column, {names[0]!r}, would hold the positions, but {names[1]!r} looks the part. Give --x."
            )
        return names[0]
    if len(names) == 1:  # beside a named signal, one other column is its positions only if it looks the part
        return names[0] if has_signal and _looks_the_part(rest[names[0]], by) else None
    if not names or not _looks_the_part(first := rest[names[0]], by):
        return None
    # Among many, a column that only rises may as well be a total.
    return names[0] if _is_position_name(names[0]) or _is_even(first.drop_duplicates().sort_values()) else None


def _is_position_name(name: str) -> bool:
    return name in expand(POSITION_PATTERNS, [name])


def _is_even(values: pd.Series) -> bool:
    steps = np.diff(values.dropna().to_numpy(float))
    return len(steps) > 1 and steps[0] != 0 and np.allclose(steps, steps[0], atol=0)


def _looks_the_part(values: pd.Series, by: pd.Series | None) -> bool:
    """Whether these could be positions: no series has one twice, and they are in order or named as such."""
    values = values.dropna()
    if (values.duplicated() if by is None else pd.concat([values, by[values.index]], axis=1).duplicated()).any():
        return False
    if _is_position_name(str(values.name)) or _is_even(values.drop_duplicates().sort_values()):
        return True
    steps = (values if by is None else values.groupby(by, observed=True)).diff().dropna()
    return bool((steps > 0).all() or (steps < 0).all())


def _as_answers(column: pd.Series) -> pd.Series | None:
    """1 for yes and 0 for no, if the text is such."""
    numbers = column.cat.categories.astype(str).str.strip().str.lower().map(_ANSWERS)
    if numbers.hasnans:
        return None
    return pd.Series(np.append(numbers.to_numpy(float), np.nan)[column.cat.codes], column.index)


def _check_cells(table: Table, columns: list[str], x: str | None) -> None:
    frame = table.frame
    for name in columns:
        if isinstance(frame[name].dtype, pd.CategoricalDtype) and (answers := _as_answers(frame[name])) is not None:
            table.notes.append(f"Read {name!r} as 1 for yes or true, and 0 for no or false.")
            table.frame = frame = with_columns(frame, {name: answers})
    wanted = dict.fromkeys(columns, ("iufb", "numbers, or yes and no"))
    for name, (kinds, words) in (wanted | ({x: ("iufM", "numbers or dates")} if x else {})).items():
        if frame[name].isna().all():
            raise ValueError(f"{name!r} has no values.")
        if frame[name].dtype.kind not in kinds:
            raise ValueError(f"{name!r} must hold {words}, but starts with {str(frame[name].dropna().iloc[0])!r}.")
