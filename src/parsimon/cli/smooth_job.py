"""`parsimon smooth`: from a table to printed change points."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from parsimon.cli.destinations import Destinations
from parsimon.cli.output import note
from parsimon.estimators.linear import SparseRegressor
from parsimon.penalties.trend import Trend
from parsimon.reporting.signal import SignalSummary
from parsimon.runtime.errors import counted, listing
from parsimon.tables.table import Table
from parsimon.trust.certify import certify


@dataclass(frozen=True)
class SmoothJob:
    column: str | None = None
    x: str | None = None
    order: int = 0
    alpha: float | str = "ebic"
    loss: str = "squared"
    as_json: bool = False
    destinations: Destinations = field(default_factory=Destinations)

    def run(self, table: Table) -> SparseRegressor:
        note(*table.take_notes())
        (column, x), rows = self._columns(table), len(table.frame)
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
        summary = SignalSummary(model, certify(model, None, y), self.order, positions, y, column, rows - len(y))
        result = summary.record() if self.as_json else summary.text()
        self.destinations.deliver(summary, result, {"targets": [column], "positions": x})
        return model

    def _columns(self, table: Table) -> tuple[str, str | None]:
        frame, column, x = table.frame, self.column, self.x
        for option, name in [("--column", column), ("--x", x)]:
            table.require([name] if name else [], option)
        rest = [name for name, dtype in frame.dtypes.items() if dtype.kind in "iufM" and name not in (column, x)]
        dates = [name for name in rest if frame[name].dtype.kind == "M"]
        if x is None and (len(dates) == 1 or len(rest) == 1 + (column is None)):
            ordered = [name for name in rest if frame[name].dropna().is_monotonic_increasing and frame[name].is_unique]
            # Beside a named signal, one other column is its positions only if it looks the part.
            x = next(iter(dates or ordered or (rest if column is None else [])), None)
        if column is None:
            if len(candidates := [name for name in rest if name != x and name not in dates]) != 1:
                raise ValueError(f"Name the signal with --column. The table has {listing(map(repr, frame.columns))}.")
            column = candidates[0]
        if column == x:
            raise ValueError(f"--column and --x both name {column!r}.")
        for name, kinds, wanted in [(column, "iuf", "numbers"), (x, "iufM", "numbers or dates")]:
            if name is not None and frame[name].isna().all():
                raise ValueError(f"{name!r} has no values.")
            if name is not None and frame[name].dtype.kind not in kinds:
                raise ValueError(f"{name!r} must hold {wanted}, but starts with {frame[name].dropna().iloc[0]!r}.")
        if x is None and (others := [name for name in frame.columns if name != column]):
            table.notes.append(f"Took the rows as evenly spaced. --x names their positions, such as {others[0]!r}.")
        return column, x
