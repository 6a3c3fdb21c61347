"""The columns of a table that play another part in a fit than that of a predictor."""

from collections.abc import Sequence
from copy import copy
from typing import Any

import numpy as np
import pandas as pd

from parsimon.cli.fit import FitOptions
from parsimon.runtime.errors import listing
from parsimon.runtime.patterns import expand
from parsimon.tables.numbers import to_number
from parsimon.tables.parsed import RowError
from parsimon.tables.table import Table

_EVENTS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}


class Roles:
    def __init__(self, asked: FitOptions, table: Table) -> None:
        self._table, self.targets = table, _find_targets(asked.target or (), table)
        event, self._event_value = asked.event and asked.event.strip(), None
        if event and event not in table.header and "=" in event:
            event, self._event_value = map(str.strip, event.rsplit("=", 1))
        given = {
            "offset": asked.offset,
            "exposure": asked.exposure,
            "weights": asked.weights,
            "event": event,
            "strata": asked.strata,
        }
        self.names = {role: name.strip() for role, name in given.items() if name is not None}
        self.adjusted = matching(asked.adjust or (), table, "--adjust")
        for role, name in self.names.items():
            table.require([name], f"--{role}")
            is_other_number = name not in self.targets and table.frame[name].dtype.kind in "iuf"
            if role in ("offset", "exposure", "weights") and not is_other_number:
                raise ValueError(f"--{role} needs a column of numbers other than the target; {name!r} is not one.")
        named = pd.Index([*self.columns, *self.adjusted])
        if named.has_duplicates:
            raise ValueError(f"{named[named.duplicated()][0]!r} is given two parts in the fit.")

    @property
    def columns(self) -> list[str]:
        """Those that are not in X."""
        return [*self.targets, *self.names.values()]

    def on(self, table: Table) -> "Roles":
        """In another table with the same columns."""
        roles = copy(self)
        roles._table = table
        return roles

    def _column(self, role: str) -> pd.Series:
        return self._table.gather([self.names[role]]).iloc[:, 0]

    def row_values(self) -> dict[str, Any]:
        """As arguments of `fit`."""
        values = {}
        if offsets := offset_columns(self.names):
            values["offset"] = offset_of(self._table.gather(offsets), self.names)
        if "weights" in self.names:
            weights = self._column("weights")
            _refuse(weights < 0, weights, "a negative weight")
            values["sample_weight"] = weights.to_numpy()
        if "strata" in self.names:
            values["strata"] = self._column("strata").to_numpy()
        return values

    def survival(self, times: pd.Series) -> pd.DataFrame:
        """The times, and 1 for each event."""
        column, value = self._column("event"), self._event_value
        _refuse(times < 0, times, "a negative time")
        is_text = isinstance(column.dtype, pd.CategoricalDtype)
        if value is not None:
            events = column.astype(str) == value if is_text else column == to_number(value, ".")
        else:
            events = column.astype(str).str.lower().map(_EVENTS) if is_text else column
        codes = listing((repr(code) if is_text else f"{code:g}" for code in sorted(column.unique())), 6)
        if not events.isin([0, 1]).all():
            raise ValueError(
                f"--event needs 1 for an event and 0 for a censored time, but {column.name!r} has {codes}. "
                f"Name the one that is the event, as in --event {column.name}=VALUE; the rest then count as censored."
            )
        if not events.any():
            raise ValueError(f"No row has an event: {column.name!r} has only {codes}.")
        return pd.concat([times, events.astype(float)], axis=1)


def _refuse(is_bad: pd.Series, column: pd.Series, what: str) -> None:
    if is_bad.any():
        row = is_bad.idxmax()
        raise RowError(f"{column.name!r} has {what} ({column[row]:g} in row {row}).", row)


def offset_columns(names: dict[str, Any]) -> list[str]:
    """`names` go by role, as in a model's notes."""
    return [names[role] for role in ("offset", "exposure") if role in names]


def offset_of(frame: pd.DataFrame, names: dict[str, Any]) -> Any:
    """The offset, plus the log of the exposure."""
    total = frame[names["offset"]].to_numpy(float) if "offset" in names else 0.0
    if "exposure" in names:
        exposure = frame[names["exposure"]]
        _refuse(exposure <= 0, exposure, "an exposure that is not above zero, so that its row has no rate")
        total = total + np.log(exposure.to_numpy(float))
    return total


def _find_targets(given: Sequence[str], table: Table) -> list[str]:
    if table.features is not None:
        if set(given) - set(table.frame):
            raise ValueError("An svmlight file's target is the label that starts each line. Leave --target out.")
        return list(table.frame)
    if not given:
        raise ValueError(f"Name the column to predict with --target. The table has {listing(map(repr, table.frame))}.")
    return matching(given, table, "--target")


def matching(given: Sequence[str], table: Table, option: str) -> list[str]:
    found = expand(given, [name for name in table.frame.columns.tolist() if name != table.key])
    table.require(found, option)
    return found
