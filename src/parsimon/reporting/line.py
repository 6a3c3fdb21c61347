"""The positions and values of a fit to series along a line."""

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from parsimon.data.data import unmasked
from parsimon.estimators.display import cell_text, presentation_of
from parsimon.penalties.presentation import Line
from parsimon.runtime.types import Array, Indices, Mask


def is_series(model: Any) -> bool:
    """Whether the model is a fit to one signal along a line."""
    result = model.result_
    return result.kind == "signal" and not result.has_outputs and presentation_of(model).line() is not None


def is_several(model: Any) -> bool:
    """Whether the model is a fit to series that share their changes."""
    result = model.result_
    return result.kind == "signal" and model.penalty is not None and model.penalty.is_shared(result.outputs)


def signal_line(model: Any) -> Line:
    """Of a series, with its positions as an index."""
    degree, positions = presentation_of(model).line() or Line()
    return Line(degree, pd.RangeIndex(model.coef_.shape[-1]) if positions is None else pd.Index(positions))


def distinct_rows(positions: pd.Index) -> Indices:
    """One for each position, in their order."""
    rows = np.flatnonzero(~positions.duplicated())
    return rows[positions[rows].argsort()]


def fitted_values(model: Any) -> Any:
    """Of a model with no X."""
    return model.predict(None, model.result_.row_values.get("offset"))


def observed_values(model: Any, y: Any) -> Array:
    """y as numbers, with NaN where it has no weight."""
    values = np.array(y.to_numpy(float, na_value=np.nan) if hasattr(y, "to_numpy") else unmasked(y), dtype=float)
    if values.shape != (shape := model.coef_.T.shape):
        raise ValueError(f"y has shape {values.shape}, but the model was fitted on {shape[0]} points.")
    values[model.result_.row_values.get("sample_weight", np.ones(len(values))) == 0] = np.nan
    return values


def is_outside(positions: pd.Index, values: Array, at: pd.Index) -> Mask:
    """For each series, which of `at` lie before its first value or after its last."""
    seen = [positions[~np.isnan(own)] for own in values.reshape(len(values), -1).T]
    return np.column_stack([(at < own.min()) | (at > own.max()) for own in seen]).reshape(len(at), *values.shape[1:])


def within_span(fitted: Array, positions: pd.Index, values: Array) -> Array:
    """A fit at the distinct positions, with NaN where it would only extrapolate."""
    return np.where(is_outside(positions, values, positions[distinct_rows(positions)]), np.nan, fitted)


def plain(position: Any) -> Any:
    if position is None:
        return None
    if isinstance(position, float) and position.is_integer():
        return int(position)
    return position if isinstance(position, Real) else cell_text(position)


def all_plain(positions: Any) -> pd.Series:
    return pd.Series(list(map(plain, positions)), dtype=object)


def as_list(positions: pd.Index) -> list[Any]:
    """As `plain` gives them, but quickly for a million."""
    if positions.dtype.kind in "iu" or (positions.dtype.kind == "f" and not (positions % 1 == 0).any()):
        return positions.tolist()
    if isinstance(positions, pd.DatetimeIndex) and positions.tz is None and (positions == positions.floor("s")).all():
        return [text.removesuffix("T00:00:00") for text in np.datetime_as_string(positions.to_numpy(), "s").tolist()]
    return list(map(plain, positions.tolist()))


def series_names(y: Any) -> list[str]:
    return list(map(str, y.columns)) if hasattr(y, "columns") else [f"series {j}" for j in range(np.shape(y)[1])]
