"""`parsimon smooth`: from a table to printed change points."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from parsimon.cli.long_form import side_by_side
from parsimon.cli.options import names, number_or_rule
from parsimon.cli.output import note
from parsimon.cli.period import read_period
from parsimon.cli.series import POSITION_PATTERNS, SeriesColumns, choose_columns
from parsimon.cli.smooth import SmoothOptions
from parsimon.estimators.linear import SparseRegressor
from parsimon.inference.certify import certify
from parsimon.penalties.trend.penalty import Trend
from parsimon.reporting.line import is_outside
from parsimon.reporting.several import SeveralSummary
from parsimon.reporting.signal import SignalSummary
from parsimon.runtime.errors import counted, listing
from parsimon.runtime.patterns import WILDCARD
from parsimon.tables.doubts import refuse_codes, refuse_matrix
from parsimon.tables.read import read_table, read_unchecked
from parsimon.tables.table import Table


def run(asked: SmoothOptions) -> None:
    series, chosen, dropped = _read(asked)
    is_several, seen = series.shape[1] > 1, series.notna().to_numpy()
    y = series if is_several else series.iloc[:, 0]
    order = asked.order if asked.order == "auto" else int(asked.order)
    penalty = Trend(order, series.index, read_period(asked.period, series.index), shared=is_several)
    model = _estimator(penalty, asked, series)
    values, weights = y.to_numpy(), None
    if not (is_several or seen.all()):  # a point of weight 0 may hold any value that the loss takes
        values, weights = y.fillna(y.max()).to_numpy(), seen[:, 0]
    certificate = certify(model.fit(None, values, weights), None, values, **asked.rate)
    summary = (SeveralSummary if is_several else SignalSummary)(model, certificate, None, y, dropped)
    what = f"{series.shape[1]:,} series ({listing(map(repr, series.columns), 4)})" if is_several else repr(y.name)
    against = "the row order" if chosen.x is None else repr(chosen.x)
    note(
        *([] if chosen.by else _on_gaps(series)),
        f"Fitted {what} against {against}, at {counted(len(series), 'point')}.",
    )
    notes: dict[str, Any] = {"targets": series.columns.tolist(), "positions": chosen.x, "by": None}
    if chosen.by and len(chosen.values) == 1:
        notes["by"] = chosen.by
    if asked.destinations.save and summary.is_by_default:
        notes["fitted"] = certificate.series.fitted
    asked.destinations.deliver(summary, asked.as_json, {}, notes)


def _read(asked: SmoothOptions) -> tuple[pd.DataFrame, SeriesColumns, int]:
    """The series, the columns that they came from, and the number of rows that were dropped."""
    columns, x, by = names(asked.column), asked.x and asked.x.strip(), asked.by and asked.by.strip()
    reading = replace(asked.reading, ignore=names(asked.ignore), first_year=asked.first_year)
    if reading.columns and not x:  # that option chooses series, and must not hide their positions
        reading = replace(reading, named=[*reading.named, *POSITION_PATTERNS])
    are_exact = x and columns and not any(WILDCARD.search(name) or "," in name for name in columns)
    only = [x, *columns, *filter(None, [by])] if x and are_exact else None
    table = read_table(asked.file, replace(reading, only=only, dates=asked.date_format or ""))
    note(*table.take_notes())
    refuse_matrix(Table(table.frame.select_dtypes(np.number), header=table.header), table.frame[[]])
    chosen, rows = choose_columns(table, columns, x, by), table.rows
    refuse_codes(table, [*chosen.values, *filter(None, [chosen.x])])
    series = side_by_side(table, chosen, partial(read_unchecked, asked.file, reading))
    note(*table.take_notes())
    return series, chosen, rows - table.rows


def _estimator(penalty: Trend, asked: SmoothOptions, series: pd.DataFrame) -> SparseRegressor:
    alpha = number_or_rule(asked.alpha)
    if penalty.shared and asked.loss not in ("auto", "squared", "logistic"):
        raise ValueError(
            f"--loss {asked.loss} takes one series. For several, the default resists outliers and takes counts as such."
        )
    if asked.loss != "logistic":
        return SparseRegressor(penalty, alpha, loss=asked.loss)
    if len(others := series.columns[~(series.isin([0, 1]) | series.isna()).all()]):
        raise ValueError(f"--loss logistic needs yes or no, or 1 or 0, but {others[0]!r} has other values.")
    return SparseRegressor(penalty, alpha, loss="auto")


def _on_gaps(series: pd.DataFrame) -> list[str]:
    """A blank before a series' first value or after its last is no gap in it."""
    if not (blanks := int(series.isna().to_numpy().sum())):
        return []
    outside = int(is_outside(series.index, series.to_numpy(), series.index).sum())
    inside = blanks - outside
    whose = f" of {series.columns[0]!r}" * (series.shape[1] == 1)
    lines = [f"Filled in {counted(inside, 'missing value')}{whose} from the fit."] * bool(inside)
    return lines + [f"No fit for {counted(outside, 'blank')} before a first value or after a last."] * bool(outside)
