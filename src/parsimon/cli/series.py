"""Which columns of a table hold series and their positions, and those series side by side."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from parsimon.estimators.display import cell_text
from parsimon.runtime.errors import counted, listing
from parsimon.runtime.names import distinct
from parsimon.tables.patterns import expand
from parsimon.tables.table import Table

_POSITION_WORDS = "t x ds time when hour day week month quarter year period step index pos position *date* *timestamp*"
POSITION_PATTERNS = [form(word) for word in _POSITION_WORDS.split() for form in (str.lower, str.title, str.upper)]
_LEAST_POINTS = 3  # of a series, on average
_MOST_CELLS = 50_000_000  # of series side by side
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
            table.frame = frame = frame.assign(**{name: answers})
    wanted = dict.fromkeys(columns, ("iufb", "numbers, or yes and no"))
    for name, (kinds, words) in (wanted | ({x: ("iufM", "numbers or dates")} if x else {})).items():
        if frame[name].isna().all():
            raise ValueError(f"{name!r} has no values.")
        if frame[name].dtype.kind not in kinds:
            raise ValueError(f"{name!r} must hold {words}, but starts with {str(frame[name].dropna().iloc[0])!r}.")


def side_by_side(table: Table, chosen: SeriesColumns, read_rest: Callable[[], pd.DataFrame]) -> pd.DataFrame:
    """A column for each series, indexed by position. `read_rest` gives the columns that were not read."""
    columns, x, by = chosen
    for name in filter(None, (x, by)):
        if (unplaced := table.frame[name].isna()).any():
            table.notes.append(f"Dropped {counted(int(unplaced.sum()), 'row')} with no {name!r}.")
            table.frame = table.frame[~unplaced]
    frame = table.frame
    if x is None:
        _note_row_order(table, chosen)
        positions = pd.RangeIndex(1, len(frame) + 1) if by is None else frame.groupby(by, observed=True).cumcount() + 1
        positions = pd.Index(np.asarray(positions))
    else:
        positions = pd.Index(frame[x])
        _note_ties(table, chosen, read_rest)
    values = frame[columns].astype(float).set_axis(positions)
    wide = values if by is None else _widened(values, frame[by])
    if len(empty := wide.columns[wide.isna().all()]):
        if len(empty) == wide.shape[1]:
            raise ValueError(f"No row with a position has a value of {listing(map(repr, columns))}.")
        table.notes.append(f"Left out as empty: {listing(map(repr, empty))}.")
    return wide.drop(columns=empty)


def _note_row_order(table: Table, chosen: SeriesColumns) -> None:
    frame = table.frame
    if others := [name for name in frame.columns if name not in (*chosen.values, chosen.by)]:
        if chosen.by is None and len(numbers := frame[others].select_dtypes(np.number).columns) == 1:
            refuse_several_series(frame[chosen.values[0]], frame[numbers[0]], frame.select_dtypes("category"))
        table.notes.append(f"Took the rows as evenly spaced. --x names their positions, such as {others[0]!r}.")


def _note_ties(table: Table, chosen: SeriesColumns, read_rest: Callable[[], pd.DataFrame]) -> None:
    (columns, x, by), frame = chosen, table.frame
    keys = [name for name in (x, by) if name]
    if not (ties := int(frame.duplicated(keys).sum())):
        return
    if by is None:
        rest = read_rest().reindex(frame.index) if table.options.only else frame
        others = rest.drop(columns=[columns[-1], x], errors="ignore")
        refuse_several_series(frame[columns[-1]], frame[x], others)
    shared = listing(map(repr, keys))
    table.notes.append(f"Pooled the rows that share a value of {shared}: {ties:,} repeat an earlier one.")


def series_name(key: object) -> str:
    """From a value of --by."""
    return key if isinstance(key, str) else cell_text(key, 15)


def _widened(values: pd.DataFrame, keys: pd.Series) -> pd.DataFrame:
    """From long form. A series' second value at one position goes on a second row of that position."""
    series, labels = pd.factorize(keys.astype(str) if keys.dtype.kind == "O" else keys, sort=True)
    if len(labels) > len(values) / _LEAST_POINTS:
        raise ValueError(
            f"--by {keys.name!r} has {len(labels):,} values in {counted(len(values), 'row')}, which leaves next to "
            "nothing for each series."
        )
    places, positions = pd.factorize(values.index, sort=True)
    turns = pd.Series(places).groupby(places * len(labels) + series).cumcount().to_numpy()
    rows, kept = pd.factorize(places * (turns.max() + 1) + turns, sort=True)
    if len(kept) * len(labels) * values.shape[1] > _MOST_CELLS:
        raise ValueError(
            f"The {len(labels):,} series of --by have {len(kept):,} positions among them, which makes more than "
            f"{_MOST_CELLS:,} cells. Round the positions, so that the series share them."
        )
    cells = np.full((len(kept), len(labels), values.shape[1]), np.nan)
    cells[rows, series] = values.to_numpy()
    names = list(map(series_name, labels))
    if values.shape[1] > 1:
        names = [f"{name}: {column}" for name in names for column in values.columns]
    index = positions[kept // (turns.max() + 1)].rename(values.index.name)
    return pd.DataFrame(cells.reshape(len(kept), -1), index, distinct(names))


def refuse_several_series(signal: pd.Series, positions: pd.Series, others: pd.DataFrame) -> None:
    """In long form, another column tells apart the rows that share a position."""
    places, rows = pd.factorize(positions, use_na_sentinel=False)[0], len(positions)
    if rows < 1.5 * (places.max() + 1):  # a few ties
        return
    deviations = signal - signal.groupby(places).transform("mean")
    keys = []
    for name, column in others.items():
        series, levels = pd.factorize(column, use_na_sentinel=False)
        if not 2 <= len(levels) <= rows / _LEAST_POINTS:
            continue
        pairs = len(np.unique(places * len(levels) + series))
        is_key = pairs > 0.95 * rows and column.dtype.kind not in "iuf"
        # Numbers may as well count months or replicates, so there the series must differ.
        is_crossed = 2 * pairs > len(levels) * (places.max() + 1)
        if is_key or (is_crossed and 2 * deviations.groupby(series).transform("mean").var() > deviations.var()):
            keys.append(name)
    if keys:
        raise ValueError(
            f"The table holds several series of {signal.name!r} along {positions.name!r}, told apart by "
            f"{listing(map(repr, keys))}. Give --by {keys[0]!r} to find their changes together, or to pool them, "
            "name each such column with --ignore."
        )
