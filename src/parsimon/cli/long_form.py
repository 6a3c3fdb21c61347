"""Series side by side, from a table that may hold them in long form."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from parsimon.cli.series import SeriesColumns
from parsimon.estimators.display import cell_text
from parsimon.runtime.errors import counted, listing
from parsimon.runtime.names import distinct
from parsimon.tables.table import Table

_LEAST_POINTS = 3  # of a series, on average
_MOST_CELLS = 50_000_000  # of series side by side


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
