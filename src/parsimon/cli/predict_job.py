"""`parsimon predict`: from a saved model and a file to a prediction for each row."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from parsimon.cli.model_input import read_features, read_named
from parsimon.cli.output import note, show
from parsimon.estimators.linear import SparseClassifier
from parsimon.estimators.linear_base import SparseLinearModel
from parsimon.reporting.signal import signal_positions
from parsimon.runtime.errors import counted, printable
from parsimon.runtime.spreadsheet import _as_text, write_csv
from parsimon.storage.archive import load
from parsimon.tables.options import ReadOptions
from parsimon.tables.read import read_table
from parsimon.tables.table import Table


@dataclass(frozen=True)
class PredictJob:
    model_file: Path
    first_index: int | None = None
    output: Path | None = None
    as_json: bool = False

    def run(self, file: Path, reading: ReadOptions) -> None:
        model = load(self.model_file)
        if not isinstance(model, SparseLinearModel):
            raise ValueError(f"{self.model_file} holds a graph, which has no target. For one, use parsimon fit --save.")
        reading = replace(reading, labels=model.notes_.get("identifiers", ()))
        if model._layout is None:
            table, found = self._signal(model, file, reading)
        else:
            if model._layout.labels is None:
                table, rows, X = read_features(model, file, reading, self.first_index)
            elif self.first_index is not None:
                raise ValueError("--first-index does not apply: this model's columns have names.")
            else:
                table, rows, X = read_named(model._layout, file, reading)
            found = _predictions(model, rows, X)
        self._deliver(table, found)

    def _signal(self, model: Any, file: Path, reading: ReadOptions) -> tuple[Table, pd.DataFrame]:
        """The fitted values, at the positions that the fit had."""
        if (x := model.notes_.get("positions")) is None:
            raise ValueError(
                f"{self.model_file} was fitted to a signal with no column of positions, so nothing in {file} can be "
                "matched to it. parsimon smooth --json gives the fitted values."
            )
        table = read_table(file, replace(reading, only=[x], dates=reading.dates or ""))
        table.require([x], "The model")
        fitted = pd.Series(model.predict(None), signal_positions(model)).groupby(level=0).first()
        at = table.frame[x]
        if unknown := int((~(is_known := at.isin(fitted.index))).sum()):
            table.notes.append(f"No prediction for {counted(unknown, 'row')} whose {x!r} the fit did not have.")
        table.labels[x] = at.astype(str).where(at.notna()) if at.dtype.kind == "M" else at
        return table, pd.DataFrame({"prediction": fitted.reindex(at[is_known]).to_numpy()}, at.index[is_known])

    def _deliver(self, table: Table, found: pd.DataFrame) -> None:
        note(*table.take_notes())
        rows = table.frame.index
        if (is_infinite := found.isin([np.inf, -np.inf]).any(axis=1)).any():
            raise ValueError(f"The prediction for row {is_infinite.idxmax()} overflows. Check that row's values.")
        columns = {"row": rows} | table.labels | dict(found.reindex(rows).items())
        result = pd.DataFrame(columns, rows)
        if self.output is not None:
            write_csv(result, self.output)
            note(f"Wrote {self.output}.")
        if self.as_json:
            show({name: cells.astype(object).where(cells.notna(), None).tolist() for name, cells in result.items()})
        elif self.output is None:
            show(_printable_csv(result))


def _predictions(model: Any, rows: pd.Index, X: Any) -> pd.DataFrame:
    if isinstance(model, SparseClassifier):
        names = [f"probability_{label}" for label in model.classes_]
        found = pd.DataFrame(model.predict_proba(X) if len(rows) else None, rows, names, dtype=float)
        found.insert(0, "prediction", pd.Series(model.classes_[found.to_numpy().argmax(axis=1)], rows, dtype=object))
        return found
    count = np.size(model.intercept_)
    targets = model.notes_.get("targets", range(count))
    names = ["prediction"] if count == 1 else [f"prediction_{target}" for target in targets]
    with np.errstate(over="ignore"):
        return pd.DataFrame(model.predict(X) if len(rows) else None, rows, names, dtype=float)


def _printable_csv(frame: pd.DataFrame) -> str:
    """It may reach a terminal or a spreadsheet, and must be text in both."""

    def safe(cell: Any) -> Any:
        return printable(_as_text(cell)) if isinstance(cell, str) else cell

    texts = {
        name: pd.Series(map(safe, cells), frame.index, object)
        for name, cells in frame.items()
        if cells.dtype.kind == "O"
    }
    return pd.DataFrame(dict(frame.items()) | texts).rename(columns=safe).to_csv(index=False, lineterminator="\n")[:-1]
