"""A file as the X that a saved model expects."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from parsimon.cli import roles
from parsimon.data.layout import Layout
from parsimon.runtime.errors import counted, listing
from parsimon.tables.cells import as_category, as_text
from parsimon.tables.numbers import to_number
from parsimon.tables.options import ReadOptions
from parsimon.tables.parsed import RowError
from parsimon.tables.table import Table

_GAP, _UNSEEN = -1, -2  # in place of a category's code
# From a part of the table, and which of its rows to take, to their X.
Encoder = Callable[[Table, np.ndarray], Any]


def as_in_fit(reading: ReadOptions, notes: dict[str, Any]) -> ReadOptions:
    """What the fit was told of marks still holds, unless the user now says otherwise."""
    missing = set(notes.get("missing", ())).difference(reading.not_missing).union(reading.missing)
    not_missing = {*notes.get("not_missing", ()), *reading.not_missing} - missing
    return replace(reading, labels=notes.get("identifiers", ()), missing=missing, not_missing=not_missing)


def has_names(model: Any) -> bool:
    """An svmlight file's indices are not names."""
    return model.result_.layout.labels is not None and "lowest_index" not in model.notes_


def fills_gaps(model: Any) -> bool:
    return model.result_.layout.fills is not None


def offset_columns(model: Any) -> list[str]:
    """Those that the fit had as its offset and its exposure."""
    if "offset" not in model.result_.row_values:
        return []
    if not (names := roles.offset_columns(model.notes_)):
        raise ValueError("The model was fitted with an offset that has no column's name. Predict from Python.")
    return names


def reading_for(model: Any, reading: ReadOptions) -> ReadOptions:
    """Each named column is read as numbers or as categories because it was so in the fit."""
    if not has_names(model):
        return replace(reading, keeps_sparse=True)
    layout = model.result_.layout
    names = [as_text(label) for label in layout.labels]
    numeric = [name for j, name in enumerate(names) if j not in layout.levels]
    offset = offset_columns(model)
    return replace(
        reading, only=names + offset, categorical={names[j] for j in layout.levels}, numeric=numeric + offset
    )


def _keep_selected(model: Any, table: Table, names: list[str]) -> None:
    """The rest have no effect, so a gap in one costs no prediction. `names` are in the model's order."""
    table.frame = table.frame[[names[j] for j in model.result_.used_sources] + offset_columns(model)]


def _require_names(model: Any, table: Table, file: Path, needs_all: bool = True) -> list[str]:
    names = [as_text(label) for label in model.result_.layout.labels or ()]
    needed = names if needs_all else [names[j] for j in model.result_.used_sources]
    if absent := [name for name in needed + offset_columns(model) if name not in table.header]:
        raise ValueError(
            f"{file} lacks {counted(len(absent), 'column')} that the model needs: {listing(map(repr, absent))}. "
            + table.hint(absent[0])
        )
    return names


def match_names(model: Any, table: Table, file: Path, needs_all: bool) -> Encoder:
    """Unless it `needs_all` the fit's columns, the file may lack those that have no effect."""
    names = _require_names(model, table, file, needs_all)
    _keep_selected(model, table, names)
    return partial(_by_name, model.result_.layout, names, {})


def match_all_names(model: Any, table: Table, file: Path) -> Encoder:
    """Also those that were not selected, which a refit may need. A new category in one of them is no error."""
    layout = model.result_.layout
    unused = set(layout.levels).difference(model.result_.used_sources.tolist())
    stand_ins = dict.fromkeys(unused, _GAP if fills_gaps(model) else 0)
    return partial(_by_name, layout, _require_names(model, table, file), stand_ins)


def _by_name(
    layout: Layout, names: list[str], stand_ins: dict[int, int], part: Table, is_complete: np.ndarray
) -> pd.DataFrame:
    X = _widened(names, part, is_complete)
    for j, known in layout.levels.items():
        if names[j] in part.frame:
            unknown = next(iter(layout.withheld(j)), stand_ins.get(j, _UNSEEN))
            X[names[j]] = _as_levels(X[names[j]], known, unknown)
        else:
            X[names[j]] = pd.Categorical(known[:1] * len(X))
    return X.set_axis(layout.labels, axis=1)


def _by_order(names: list[str], part: Table, is_complete: np.ndarray) -> np.ndarray:
    return _widened(names, part, is_complete).to_numpy()


def _widened(names: list[str], part: Table, is_complete: np.ndarray) -> pd.DataFrame:
    """With zeros for the columns that were not selected."""
    return part.frame[is_complete].reindex(columns=names, fill_value=0.0)


def match_features(model: Any, table: Table, file: Path, first_index: int | None) -> Encoder:
    """For a model whose columns have no names: an svmlight file's by their index, and a table's by their order."""
    width, lowest = model.result_.layout.count, model.notes_.get("lowest_index")
    if table.features is None:
        if lowest is not None:
            raise ValueError(f"The model was fitted on an svmlight file, but {file} is not one.")
        table.drop_identifiers(())
        if table.empty or table.frame.shape[1] != width:
            raise ValueError(
                f"The model's columns have no names, so {file} must hold those {width} alone, in order. It has "
                f"{counted(table.frame.shape[1], 'column')} with values."
            )
        table.notes.append("The model's columns have no names, so the file's were taken in order.")
        names = table.frame.columns.tolist()
        _keep_selected(model, table, names)
        return partial(_by_order, names)
    columns = np.array(model.result_.layout.labels or np.arange(width))
    columns += _index_shift(table.features.indices, columns[-1], lowest, first_index, file)
    if len(beyond := np.unique(table.features.indices[table.features.indices > columns[-1]])):
        table.notes.append(f"Ignored {counted(len(beyond), 'feature')} past the model's last: {listing(beyond)}.")
    table.features.resize((len(table.frame), columns[-1] + 2))  # a column of zeros, for an index shifted to -1
    table.features.data[table.features.indices > columns[-1]] = 0
    table.frame = table.frame[[]]  # the labels play no part
    return lambda part, is_complete: part.features[is_complete][:, columns]


def _index_shift(indices: np.ndarray, last: int, lowest: int | None, first_index: int | None, file: Path) -> int:
    """From the model's indices, which end at `last`, to a file's. `lowest` is the least that the fitted file had."""
    has_zero = (indices == 0).any()
    if first_index is not None:
        if first_index and has_zero and not lowest:
            raise ValueError(f"--first-index is 1, but {file} has index 0.")
        return first_index - bool(lowest)
    if lowest is None:
        raise ValueError("The model was saved from Python. Say which index is its first column: --first-index 0 or 1.")
    starts_lower = bool(lowest) and has_zero
    starts_higher = not (lowest or has_zero) and last + 1 in indices
    if starts_lower or starts_higher:
        raise ValueError(
            f"Indices start at {lowest} in the fitted file, but at {indices.min()} in {file}. If it counts from "
            f"{int(not lowest)}, say --first-index {int(not lowest)}. If both number their features alike, say "
            f"--first-index {int(bool(lowest))}."
        )
    return 0


def _as_levels(column: pd.Series, levels: list[Any], unknown: int) -> pd.Categorical:
    """A cell is the level with its text, or else the one level with its value: a spreadsheet turns 07 into 7."""
    by_text = {as_category(level): code for code, level in enumerate(levels)}
    by_value: dict[float, int] = {}
    for text, code in by_text.items():
        if not math.isnan(value := to_number(text, ".")):
            by_value[value] = _UNSEEN if value in by_value else code
    places = [by_text.get(text, by_value.get(to_number(text, "."), unknown)) for text in column.cat.categories]
    codes = np.array([*places, _GAP], dtype=int)[column.cat.codes]
    if len(unseen := column[codes == _UNSEEN]):
        raise RowError(
            f"Column {column.name!r} has categories that the model has not seen: "
            f"{listing(map(repr, unseen.unique()))}, first in row {unseen.index[0]}. "
            f"It knows {listing(map(repr, levels))}. If a cell means no value, name it with --missing.",
            unseen.index[0],
        )
    return pd.Categorical.from_codes(codes, pd.Index(levels, dtype=object))
