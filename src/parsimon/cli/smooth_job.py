"""`parsimon smooth`: from a table to printed change points."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from parsimon.cli.options import names, number_or_rule
from parsimon.cli.output import note
from parsimon.cli.series import choose_columns, refuse_several_series
from parsimon.cli.smooth import SmoothOptions
from parsimon.estimators.linear import SparseRegressor
from parsimon.inference.certify import certify
from parsimon.penalties.trend.penalty import Trend
from parsimon.reporting.signal import SignalSummary
from parsimon.runtime.errors import counted
from parsimon.tables.doubts import refuse_codes, refuse_matrix
from parsimon.tables.read import read_table, read_unchecked
from parsimon.tables.table import Table


def run(asked: SmoothOptions) -> None:
    column, x = asked.column and asked.column.strip(), asked.x and asked.x.strip()
    reading = replace(asked.reading, ignore=names(asked.ignore), first_year=asked.first_year)
    only = [x, column] if x and column else None
    table = read_table(asked.file, replace(reading, only=only, dates=asked.date_format or ""))
    note(*table.take_notes())
    column, x = _columns(table, column, x, partial(read_unchecked, asked.file, reading))
    rows = len(table.frame)
    if x is not None and (unplaced := table.frame[x].isna()).any():
        table.notes.append(f"Dropped {counted(int(unplaced.sum()), 'row')} with no {x!r}.")
        table.frame = table.frame[~unplaced]
    y = table.frame[column].to_numpy(dtype=float)
    positions = pd.Index(np.arange(1, len(y) + 1) if x is None else table.frame[x])
    if (missing := np.isnan(y)).any():
        table.notes.append(f"Filled in {counted(int(missing.sum()), 'missing value')} of {column!r} from the fit.")
    note(*table.notes)
    model = SparseRegressor(Trend(asked.order, positions), number_or_rule(asked.alpha), loss=asked.loss)
    model.fit(None, y, ~missing if missing.any() else None)
    kind = "level segments" if asked.order == 0 else f"polynomial pieces of degree {asked.order}"
    against = "the row order" if x is None else repr(x)
    note(f"Fitted {kind} to {column!r} against {against}, at {counted(len(y), 'point')}.")
    summary = SignalSummary(
        model, certify(model, None, y, **asked.rate), None, pd.Series(y, name=column), rows - len(y)
    )
    asked.destinations.deliver(summary, asked.as_json, {}, {"targets": [column], "positions": x})


def _columns(
    table: Table, column: str | None, x: str | None, read_rest: Callable[[], pd.DataFrame]
) -> tuple[str, str | None]:
    """`read_rest` gives the file's other columns, if the table has only the two that were named."""
    frame = table.frame
    refuse_matrix(Table(frame.select_dtypes(np.number), header=table.header), frame[[]])
    column, x = choose_columns(table, column, x)
    refuse_codes(table, [name for name in (column, x) if name])
    if x is None and (others := [name for name in frame.columns if name != column]):
        if len(numbers := frame[others].select_dtypes(np.number).columns) == 1:
            refuse_several_series(frame[column], frame[numbers[0]], frame.select_dtypes("category"))
        table.notes.append(f"Took the rows as evenly spaced. --x names their positions, such as {others[0]!r}.")
    if x is not None and (ties := int(frame[x].dropna().duplicated().sum())):
        rest = read_rest().reindex(frame.index) if table.options.only else frame
        refuse_several_series(frame[column], frame[x], rest.drop(columns=[column, x], errors="ignore"))
        table.notes.append(f"Pooled the rows that share a value of {x!r}: {ties:,} repeat an earlier one.")
    return column, x
