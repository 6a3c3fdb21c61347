"""`parsimon predict`: from a saved model and a file to a prediction for each row."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from parsimon.cli.cluster import table_on
from parsimon.cli.long_form import series_name
from parsimon.cli.model_input import (
    Encoder,
    as_in_fit,
    fills_gaps,
    has_names,
    match_features,
    match_names,
    offset_columns,
    reading_for,
)
from parsimon.cli.options import names
from parsimon.cli.output import note, show
from parsimon.cli.predict import PredictOptions
from parsimon.cli.roles import offset_of
from parsimon.estimators.linear_base import SparseLinearModel
from parsimon.reporting.line import distinct_rows, fitted_values, signal_line
from parsimon.runtime.errors import counted, printable
from parsimon.runtime.names import distinct
from parsimon.runtime.spreadsheet import as_csv, without_formula, write_csv
from parsimon.storage.archive import load
from parsimon.tables.doubts import refuse_codes
from parsimon.tables.options import ReadOptions
from parsimon.tables.parsed import RowError
from parsimon.tables.read import read_table
from parsimon.tables.table import Table, filled_in


def run(asked: PredictOptions) -> None:
    model, is_supported = _load(asked.model)
    file = asked.file
    if not isinstance(model, SparseLinearModel):
        kind = "graph" if hasattr(model, "edges_") else type(model).__name__
        raise ValueError(f"{asked.model} holds a {kind}, and predict needs a model from parsimon fit --save.")
    reading = replace(asked.reading, ignore=names(asked.ignore), dates=asked.date_format, first_year=asked.first_year)
    reading = as_in_fit(reading, model.notes_)
    if not model.result_.has_design:
        table, found = _signal(asked, model, reading)
        note(*table.take_notes())
        _deliver(asked, [_labelled(table, found)])
        return
    if has_names(model) and asked.first_index is not None:
        raise ValueError("--first-index does not apply: this model's columns have names.")
    with table_on(asked.scheduler, file, reading_for(model, reading)) as table:
        if has_names(model):
            encode = match_names(model, table, file, needs_all=not is_supported)
        else:
            encode = match_features(model, table, file, asked.first_index)
        refuse_codes(table, table.frame.columns)
        needed = offset_columns(model) if fills_gaps(model) and not asked.drop_incomplete else None
        note(*table.take_notes(), *_on_gaps(model, table, needed))
        _deliver(asked, table.map_parts(partial(_predict_part, model, encode, needed)))


def _load(path: Path) -> tuple[Any, bool]:
    """The model, and whether it is a supported one, which predicts through its refit."""
    saved = load(path)
    model = getattr(saved, "refit_", saved)
    model.notes_ = saved.notes_
    return model, model is not saved


def _on_gaps(model: Any, table: Table, needed: list[str] | None) -> Iterator[str]:
    """`needed` are the columns that cannot be filled, or None for all."""
    count, where = table.find_gaps(needed)
    if count:
        yield f"No prediction for {count} of {counted(table.rows, 'row')}, for missing values in {where}."
    if count and not fills_gaps(model):
        yield "This model was saved without values to fill gaps with. One from parsimon fit has them by default."
    if needed is not None and len(gaps := table.count_gaps().drop(needed, errors="ignore")):
        yield f"{filled_in(gaps)}, as in the fit. --drop-incomplete gives their rows no prediction."


def _signal(asked: PredictOptions, model: Any, reading: ReadOptions) -> tuple[Table, pd.DataFrame]:
    """The fitted values, at the positions that the fit had."""
    if (x := model.notes_.get("positions")) is None:
        raise ValueError(
            f"{asked.model} was fitted to a signal with no column of positions, so nothing in {asked.file} can be "
            "matched to it. parsimon smooth --json gives the fitted values."
        )
    by = model.notes_.get("by")
    table = read_table(asked.file, replace(reading, only=[x, by] if by else [x], dates=reading.dates or ""))
    table.require([x], "The model")
    at, fitted = table.frame[x], _fitted(model)
    table.labels[x] = at.astype(str).where(at.notna()) if at.dtype.kind == "M" else at.convert_dtypes()
    at = _known(table, at, fitted.index)
    found = fitted.reindex(at).set_axis(at.index)
    if by not in table.frame:
        return table, found
    # In long form, a row asks for its own series.
    series = pd.Index(model.notes_["targets"])
    table.labels[by] = table.frame[by].map(series_name, na_action="ignore")
    keys = _known(table, table.labels[by][at.index], series)
    own = found.loc[keys.index].to_numpy()[np.arange(len(keys)), series.get_indexer(keys)]
    return table, pd.DataFrame({"prediction": own}, keys.index)


def _fitted(model: Any) -> pd.DataFrame:
    """By position, with a column for each series."""
    positions, notes = signal_line(model).positions, model.notes_
    rows = distinct_rows(positions)
    values = notes["fitted"] if "fitted" in notes else fitted_values(model)[rows]
    columns = _prediction_columns(model, 1 if values.ndim == 1 else values.shape[1])
    return pd.DataFrame(values, positions[rows], columns).dropna(how="all")


def _known(table: Table, cells: pd.Series, fitted: pd.Index) -> pd.Series:
    """Those that the fit had. A note counts the rest."""
    known = cells[cells.isin(fitted)]
    if unknown := len(cells) - len(known):
        table.notes.append(f"No prediction for {counted(unknown, 'row')} whose {cells.name!r} the fit did not have.")
    return known


def _deliver(asked: PredictOptions, results: Iterable[pd.DataFrame]) -> None:
    """Part by part, except that JSON goes column by column and so needs them all."""
    if asked.as_json:
        results = list(results)
    if asked.output is not None:
        write_csv(results, asked.output)
        note(f"Wrote {asked.output}.")
    if asked.as_json:
        whole = pd.concat(results)
        show({name: cells.astype(object).where(cells.notna(), None).tolist() for name, cells in whole.items()})
    elif asked.output is None:  # it may reach a terminal or a spreadsheet, and must be text in both
        for i, result in enumerate(results):
            show(as_csv(result, _printable_cell, not i, ",", "\n")[:-1])


def _predict_part(model: Any, encode: Encoder, needed: list[str] | None, part: Table) -> pd.DataFrame:
    is_complete = ~part.incomplete_rows(needed)
    rows, offset = part.frame.index[is_complete], offset_columns(model)
    offsets = offset_of(part.frame.loc[rows, offset], model.notes_) if offset else None
    return _labelled(part, _predictions(model, rows, encode(part, is_complete), offsets))


def _labelled(table: Table, found: pd.DataFrame) -> pd.DataFrame:
    """Every row, with its number, its labels and any prediction."""
    rows = table.frame.index
    if (is_infinite := found.isin([np.inf, -np.inf]).any(axis=1)).any():
        row = is_infinite.idxmax()
        raise RowError(f"The prediction for row {row} overflows. Check that row's values.", row)
    labels = dict(zip(distinct(table.labels, ["row", *found]), table.labels.values(), strict=True))
    return pd.DataFrame({"row": rows} | labels | dict(found.reindex(rows).items()), rows)


def _predictions(model: Any, rows: pd.Index, X: Any, offset: Any) -> pd.DataFrame:
    if model.result_.classes is not None:
        columns = [f"probability_{label}" for label in model.classes_]
        found = pd.DataFrame(model.predict_proba(X, offset) if len(rows) else None, rows, columns, dtype=float)
        likeliest = model.classes_[found.to_numpy().argmax(axis=1)]
        found.insert(0, "prediction", pd.Series(likeliest, rows, dtype=object))
        return found
    columns = _prediction_columns(model, model.result_.outputs)
    with np.errstate(over="ignore"):
        return pd.DataFrame(model.predict(X, offset) if len(rows) else None, rows, columns, dtype=float)


def _prediction_columns(model: Any, count: int) -> list[str]:
    if count == 1:
        return ["prediction"]
    return [f"prediction_{target}" for target in model.notes_.get("targets", range(count))]


def _printable_cell(cell: Any) -> Any:
    return printable(without_formula(cell)) if isinstance(cell, str) else cell
