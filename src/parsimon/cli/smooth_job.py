"""`parsimon smooth`: from a table to printed change points."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from parsimon.cli.destinations import Destinations
from parsimon.cli.doubts import refuse_codes, refuse_matrix
from parsimon.cli.output import note
from parsimon.cli.series import choose_columns, refuse_several_series
from parsimon.estimators.linear import SparseRegressor
from parsimon.inference.certify import certify
from parsimon.penalties.trend.penalty import Trend
from parsimon.reporting.signal import SignalSummary
from parsimon.runtime.errors import counted
from parsimon.tables.table import Table


@dataclass(frozen=True)
class SmoothJob:
    column: str | None = None
    x: str | None = None
    order: int = 0
    alpha: float | str = "ebic"
    loss: str = "squared"
    as_json: bool = False
    destinations: Destinations = field(default_factory=Destinations)

    def run(self, table: Table, read_rest: Callable[[], pd.DataFrame] = pd.DataFrame) -> None:
        """`read_rest` gives the file's other columns, if the table has only the two that were named."""
        note(*table.take_notes())
        (column, x), rows = self._columns(table, read_rest), len(table.frame)
        if x is not None and (unplaced := table.frame[x].isna()).any():
            table.notes.append(f"Dropped {counted(int(unplaced.sum()), 'row')} with no {x!r}.")
            table.frame = table.frame[~unplaced]
        y = table.frame[column].to_numpy(dtype=float)
        positions = pd.Index(np.arange(1, len(y) + 1) if x is None else table.frame[x])
        if (missing := np.isnan(y)).any():
            table.notes.append(f"Filled in {counted(int(missing.sum()), 'missing value')} of {column!r} from the fit.")
        note(*table.notes)
        model = SparseRegressor(Trend(self.order, positions), self.alpha, loss=self.loss)
        model.fit(None, y, ~missing if missing.any() else None)
        kind = "level segments" if self.order == 0 else f"polynomial pieces of degree {self.order}"
        against = "the row order" if x is None else repr(x)
        note(f"Fitted {kind} to {column!r} against {against}, at {counted(len(y), 'point')}.")
        summary = SignalSummary(model, certify(model, None, y), None, pd.Series(y, name=column), rows - len(y))
        self.destinations.deliver(summary, self.as_json, {}, {"targets": [column], "positions": x})

    def _columns(self, table: Table, read_rest: Callable[[], pd.DataFrame]) -> tuple[str, str | None]:
        frame = table.frame
        refuse_matrix(Table(frame.select_dtypes(np.number), header=table.header), frame[[]])
        column, x = choose_columns(table, self.column, self.x)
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
