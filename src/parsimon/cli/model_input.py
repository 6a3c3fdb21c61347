"""A file as the X that a saved model expects."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from parsimon.designs.layout import Layout
from parsimon.runtime.errors import counted, listing
from parsimon.tables.columns import as_category, as_text
from parsimon.tables.numbers import to_number
from parsimon.tables.options import ReadOptions
from parsimon.tables.read import read_table
from parsimon.tables.table import Table


class ModelInput(NamedTuple):
    table: Table
    rows: pd.Index  # those with no missing value, which are the rows of X
    X: Any


def read_named(layout: Layout, file: Path, reading: ReadOptions) -> ModelInput:
    """Each column is found by its name, and read as numbers or as categories because it was so in the fit."""
    names = [as_text(label) for label in layout.labels or ()]
    levels = {names[j]: known for j, known in layout.levels.items()}
    numeric = [name for name in names if name not in levels]
    table = read_table(file, replace(reading, only=names, categorical=levels, numeric=numeric))
    if absent := [name for name in names if name not in table.header]:
        raise ValueError(
            f"{file} lacks {counted(len(absent), 'column')} that the model needs: {listing(map(repr, absent))}. "
            + table.hint(absent[0])
        )
    X = table.frame.loc[_complete_rows(table), names]
    for name, known in levels.items():
        X[name] = _as_levels(X[name], known)
    return ModelInput(table, X.index, X.set_axis(layout.labels, axis=1))


def read_features(model: Any, file: Path, reading: ReadOptions, first_index: int | None) -> ModelInput:
    """For a model whose columns have no names: an svmlight file's by their index, and a table's by their order."""
    table = read_table(file, replace(reading, keeps_sparse=True))
    width, lowest = model._layout.count, model.notes_.get("lowest_index")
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
        X = table.frame[_complete_rows(table)]
        return ModelInput(table, X.index, X.to_numpy())
    if (lowest is None) == (first_index is None):
        raise ValueError(
            "The model was saved from Python. Say which index is its first column: --first-index 0 or 1."
            if lowest is None
            else "--first-index does not apply: this model's columns are named by their index as written."
        )
    indices, start = table.features.indices, first_index or 0
    if start and (indices == 0).any():
        raise ValueError(f"--first-index is 1, but {file} has index 0.")
    beyond = np.unique(indices[indices >= start + width])
    if len(beyond):
        table.notes.append(f"Ignored {counted(len(beyond), 'feature')} past the model's last: {listing(beyond)}.")
    if (lowest and (indices == 0).any()) or (lowest == 0 and width in beyond and indices.min() > 0):
        table.notes.append(
            f"Warning: indices start at {lowest} in the fitted file, and at {indices.min()} here. They were taken as "
            "written, so check that both files number their features alike."
        )
    table.features.resize((len(table.frame), start + width))
    table.frame = table.frame[[]]  # the labels play no part
    is_complete = _complete_rows(table)
    return ModelInput(table, table.frame.index[is_complete], table.features[is_complete][:, start:])


def _complete_rows(table: Table) -> np.ndarray:
    is_incomplete, where = table.find_gaps()
    if count := int(is_incomplete.sum()):
        table.notes.append(
            f"No prediction for {count} of {counted(len(is_incomplete), 'row')}, for missing values in {where}."
        )
    return ~is_incomplete


def _as_levels(column: pd.Series, levels: list[Any]) -> pd.Categorical:
    """A cell is the level with its text, or else the one level with its value: a spreadsheet turns 07 into 7."""
    by_text = {as_category(level): code for code, level in enumerate(levels)}
    by_value: dict[float, int] = {}
    for text, code in by_text.items():
        if not math.isnan(value := to_number(text, ".")):
            by_value[value] = -1 if value in by_value else code
    places = [by_text.get(text, by_value.get(to_number(text, "."), -1)) for text in column.cat.categories]
    codes = np.array(places, dtype=int)[column.cat.codes]
    if len(unseen := column[codes < 0]):
        raise ValueError(
            f"Column {column.name!r} has categories that the model has not seen: "
            f"{listing(map(repr, unseen.unique()))}, first in row {unseen.index[0]}. "
            f"It knows {listing(map(repr, levels))}."
        )
    return pd.Categorical.from_codes(codes, pd.Index(levels, dtype=object))
