"""Reading a target that is a time to an event, which may be censored."""

from typing import Any

import numpy as np
import pandas as pd

from parsimon.data.data import unmasked
from parsimon.runtime.errors import listing
from parsimon.runtime.types import Array

_FORM = "y must have two columns, the time and then the event (1 or True), or be scikit-survival's structured array"


def read_censored(y: Any) -> tuple[Array, Array]:
    """The times, and 1 for each that ended in an event."""
    given_times, given_events = _columns(y)
    times, events = _numbers("time", given_times), _numbers("event", given_events)
    if (is_bad := (times < 0) | np.isinf(times)).any():
        what = "a negative" if times[is_bad.argmax()] < 0 else "an infinite"
        raise ValueError(f"y has {what} time ({times[is_bad.argmax()]:g} in row {is_bad.argmax()}).")
    if not _is_binary(events):
        if _is_binary(times):
            raise ValueError("y has its columns the wrong way round: the time comes first, and then the event.")
        codes = listing((f"{code:g}" for code in np.unique(events)), 5)
        raise ValueError(f"The event column of y must be 1 for an event and 0 if censored, but it holds {codes}.")
    if not events.any():
        raise ValueError("y has no events: every time is censored.")
    return times, events


def _is_binary(values: Array) -> bool:
    return bool(((values == 0) | (values == 1)).all())


def _columns(y: Any) -> tuple[Array, Array]:
    if y is None:
        raise ValueError("Fitting requires y to be passed, but the target y is None.")
    if isinstance(y, pd.DataFrame) and y.shape[1] == 2:  # each column keeps its own type
        return y.iloc[:, 0].to_numpy(), y.iloc[:, 1].to_numpy()
    if isinstance(y, np.ndarray) and (fields := y.dtype.names):
        flags = [name for name in fields if y.dtype[name].kind == "b"]
        if y.ndim != 1 or len(fields) != 2 or len(flags) != 1:
            raise ValueError(f"A structured y needs two fields, a boolean event and a time; got {y.dtype}.")
        return unmasked(y[fields[1 - fields.index(flags[0])]]), unmasked(y[flags[0]])
    values = unmasked(y)
    if values.ndim != 2 or values.shape[1] != 2:
        raise ValueError(f"{_FORM}; got shape {values.shape}.")
    return values[:, 0], values[:, 1]


def _numbers(name: str, values: Array) -> Array:
    if (is_missing := pd.isna(values)).any():
        raise ValueError(f"y contains NaN in row {is_missing.argmax()}: its {name} is missing. Drop the row.")
    if values.dtype.kind not in "biufOSU":
        raise ValueError(f"The {name} column of y must hold real numbers; got {values.dtype}.")
    try:
        return values.astype(float)
    except (TypeError, ValueError) as error:
        wanted = "numbers" if name == "time" else "1 for an event and 0 if censored"
        raise ValueError(f"The {name} column of y must hold {wanted} ({error}).") from None
