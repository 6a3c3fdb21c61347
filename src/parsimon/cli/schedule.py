"""Which columns of a table say whose each row is, and when it was taken."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from parsimon.cli.options import RowOptions, names
from parsimon.runtime.errors import counted, listing
from parsimon.tables.dates import to_dates
from parsimon.tables.options import ReadOptions
from parsimon.tables.parsed import ID_NAME, ROW_NAME, SUBJECT_NAME
from parsimon.tables.table import Table, category_columns

_FEWEST_DATES = 13  # fewer are more likely batches or visits, and stay a category
_BIRTH = re.compile(r"(?i)birth|born|dob")
_REPEATED = 0.1  # of the rows: text under another name may repeat a little by accident
_ENOUGH_CLUSTERS = 10
_MAY_BE_SCHEDULE = re.compile(rf"{ROW_NAME.pattern}|(?i:.*(?:date|timestamp).*|time|day|week|month)")


@dataclass(frozen=True)
class ScheduleColumns:
    """Each is indexed by row number."""

    groups: pd.Series | None = None
    time: pd.Series | None = None

    @property
    def names(self) -> dict[str, Any]:
        """For the JSON."""
        return {"cluster": getattr(self.groups, "name", None), "time": getattr(self.time, "name", None)}

    def for_fit(self, table: Table) -> dict[str, Any]:
        """On the rows that the table still has."""
        return {name: table.remaining(own).to_numpy() for name, own in vars(self).items() if own is not None}


def with_schedule(reading: ReadOptions, ignore: list[str] | None, categorical: list[str] | None) -> ReadOptions:
    """For a table that `take_schedule` will search. --columns chooses predictors, and must not hide the clusters."""
    return replace(reading, ignore=names(ignore), categorical=names(categorical), spare=_MAY_BE_SCHEDULE)


def take_schedule(
    table: Table, asked: RowOptions, taken: Collection[str] = (), adjusted: Collection[str] = (), searches: bool = True
) -> ScheduleColumns:
    """The columns leave the table, unless they are `adjusted` or categorical, or will leave as identifiers.

    `taken` ones have another part to play. A row is dropped if it has no value in a column that was asked for.
    Unless it `searches`, no others are taken.
    """
    for option, name in ("--cluster", asked.cluster), ("--time", asked.time):
        table.require([name] if name else [], option)
        if name in taken:
            raise ValueError(f"{option} names {name!r}, which already has another part in the fit.")
    if given := [name for name in dict.fromkeys([asked.cluster, asked.time]) if name]:
        table.drop_incomplete_rows(given)
    kept = {*taken, *adjusted, *table.options.categorical, asked.cluster, asked.time}
    time = groups = None
    if asked.time:
        time = _given_time(table, asked)
    elif searches:
        time = _found_time(table, asked, kept)
    kept.add(getattr(time, "name", None))
    if asked.cluster:
        groups = table.gather([asked.cluster])[asked.cluster]
    elif searches:
        groups = _found_clusters(table, kept)
    if groups is not None:
        groups = _codes(table, groups)
    if time is not None:
        time = _filled(table, time)
    found = ScheduleColumns(groups, time)
    leaving = {asked.cluster, found.names["time"]}.difference(table.options.categorical, adjusted)
    table.frame = table.frame.drop(columns=[name for name in leaving if name in table.frame])
    return found


def _codes(table: Table, groups: pd.Series) -> pd.Series:
    codes = pd.factorize(groups)[0]
    count, is_blank = int(codes.max()) + 1, codes < 0
    meaning = "rows that share a value may be alike" if 1 < count < len(codes) else "it has no effect"
    table.notes.append(f"Took {groups.name!r} as {counted(count, 'cluster')}: {meaning}.")
    if is_blank.any():
        table.notes.append(
            f"Took each of {counted(int(is_blank.sum()), 'row')} with no {groups.name!r} as its own cluster."
        )
    return pd.Series(np.where(is_blank, count + is_blank.cumsum(), codes), groups.index, name=groups.name)


def _filled(table: Table, time: pd.Series) -> pd.Series:
    table.notes.append(f"Took {time.name!r} as the time of each row.")
    if blanks := int(time.isna().sum()):
        table.notes.append(f"Gave each of {counted(blanks, 'row')} with no {time.name!r} that of the row before.")
    return time.ffill().bfill()


def _found_clusters(table: Table, kept: Collection[str | None]) -> pd.Series | None:
    """Of several identifiers that repeat, the coarsest that still gives enough clusters."""
    counts = {}
    for name in table.identifiers(kept):
        is_named = name == table.key or ID_NAME.fullmatch(name) or SUBJECT_NAME.fullmatch(name)
        if not is_named and (name in table.index or table.frame[name].dtype.kind in "iuf"):
            continue
        count, filled, _ = table.variety(name)
        most = filled if is_named else filled * (1 - _REPEATED)
        if 1 < count < most:
            counts[name] = count
    if not counts:
        return None
    enough = [name for name, count in counts.items() if count >= _ENOUGH_CLUSTERS]
    name = min(enough, key=counts.__getitem__) if enough else max(counts, key=counts.__getitem__)
    repeating = listing(map(repr, counts))
    table.notes.append(
        f"Identifiers repeat in {repeating}. --cluster names another column, and --ignore leaves one out."
    )
    return table.gather([name])[name]


def _as_dates(table: Table, column: pd.Series, asked: RowOptions) -> pd.Series | None:
    """Each distinct cell is read once."""
    options = replace(table.options, dates=asked.date_format or "", first_year=asked.first_year)
    firsts = column.dropna().drop_duplicates()
    if (dates := to_dates(firsts.astype(object), options, table.notes)) is None:
        return None
    places = pd.Index(firsts.astype(object)).get_indexer(column.astype(object))
    return pd.Series(dates.to_numpy()[places], column.index, name=column.name).where(places >= 0)


def _given_time(table: Table, asked: RowOptions) -> pd.Series:
    column = table.gather([str(asked.time)]).iloc[:, 0]
    time = column if column.dtype.kind in "iuf" else _as_dates(table, column, asked)
    if time is None:
        raise ValueError(f"--time needs numbers or dates, but {asked.time!r} starts with {column.dropna().iloc[0]!r}.")
    return time


def _found_time(table: Table, asked: RowOptions, kept: Collection[str | None]) -> pd.Series | None:
    """The one column of dates, or of several, the one in whose order the rows stand."""
    texts = [name for name in category_columns(table.frame) if name not in kept and not _BIRTH.search(name)]
    columns = [table.gather([name])[name] for name in texts if _may_be_dates(table.levels(name))]
    if table.row_names is not None and not table.is_lazy and table.row_names.dtype.kind in "OM":
        columns.append(table.row_names.rename("the row index"))
    found = []
    for column in columns:
        try:
            if (dates := _as_dates(table, column, asked)) is not None:
                found.append(dates)
        except ValueError as doubt:  # the fit needs no dates, so it goes on in the rows' own order
            table.notes.append(f"Did not take {column.name!r} as the time. {doubt}")
    ordered = [dates for dates in found if dates.dropna().is_monotonic_increasing]
    if len(found) > 1 and not ordered:
        table.notes.append(f"{listing(repr(dates.name) for dates in found)} hold dates. --time names the rows' own.")
        return None
    return next(iter(ordered or found), None)


def _may_be_dates(levels: pd.Index) -> bool:
    return len(levels) >= _FEWEST_DATES and bool(levels[:_FEWEST_DATES].str.contains(r"\d\d").mean() > 0.5)
