"""`Schedule`: whose each row is, and when it was taken."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from parsimon.runtime.cached import cached_property
from parsimon.runtime.types import Array, Indices

_DATES = ("datetime64", "datetime", "date")  # as pandas infers them


def read_time(values: Any) -> Array:
    """Numbers, dates, durations or ordered labels, as usual steps since the first. A missing one is NaN."""
    series = pd.Series(values)
    kind = pd.api.types.infer_dtype(series)
    if kind == "categorical" and series.cat.ordered:
        series = series.cat.codes.where(series.notna())
    elif kind == "categorical":
        return read_time(np.asarray(series))
    elif kind == "period":
        return read_time(pd.PeriodIndex(series).to_timestamp())
    elif kind in (*_DATES, "string"):
        series = _as_dates(series)
    try:
        elapsed = series - series.min()
        steps = elapsed.dropna().drop_duplicates().sort_values().diff().dropna()
        time = (elapsed / steps.median() if len(steps) else elapsed.notna() * 0.0).to_numpy(float, na_value=np.nan)
    except TypeError:
        raise ValueError(f"time must hold numbers, dates or ordered categories; got {kind} values.") from None
    return np.where(series.notna(), time, np.nan)


def _as_dates(series: pd.Series) -> pd.Series:
    dates = pd.to_datetime(series, format="ISO8601", errors="coerce", utc=True)
    if (is_unread := dates.isna() & series.notna()).any():
        raise ValueError(f"time has {series[is_unread].iloc[0]!r}, which is not a number or a date such as 2024-01-31.")
    return dates


def _repeated(labels: Array | None) -> Indices | None:
    """Codes in the labels' order, if they make at least two sets and some set has several rows."""
    if labels is None:
        return None
    codes = pd.factorize(labels, sort=True)[0]
    return codes if 0 < codes.max() < len(codes) - 1 else None


@dataclass(frozen=True, eq=False)
class Schedule:
    """A series is the rows of one cluster, or all the rows if there are no clusters."""

    size: int
    groups: Indices | None = None
    time: Array | None = None  # without it, the rows' own order stands for it

    @cached_property
    def clusters(self) -> Indices | None:
        return _repeated(self.groups)

    @cached_property
    def dates(self) -> Indices | None:
        """In order, if rows share them."""
        return _repeated(self.time)

    @cached_property
    def order(self) -> Indices | slice:
        """Puts the series end to end, each in its order."""
        keys = [key for key in (self.time, self.clusters) if key is not None]
        return np.lexsort(keys) if keys else slice(None)

    @cached_property
    def ages(self) -> Indices:
        """In that order, how many rows of its series come before each. Rows that only share dates have none."""
        places = np.arange(self.size)
        if self.clusters is None:
            return places if self.dates is None else 0 * places
        sizes = np.bincount(self.clusters)
        return places - np.repeat(sizes.cumsum() - sizes, sizes)

    def unordered(self, ordered: Array) -> Array:
        """Back from `order`, along the last axis."""
        values = np.empty_like(ordered)
        values[..., self.order] = ordered
        return values

    @cached_property
    def positions(self) -> Array:
        """Of each row, in time."""
        return self.unordered(self.ages.astype(float)) if self.time is None else self.time

    def periods(self, count: int) -> Indices:
        """For each row, which of at most `count` stretches of time holds it. They have about as many rows each."""
        earlier = np.searchsorted(np.sort(self.positions), self.positions)
        return np.unique(earlier * count // self.size, return_inverse=True)[1]

    @cached_property
    def stretches(self) -> Indices:
        """Periods that are as many as they are long, so that both grow with the rows."""
        return self.periods(math.isqrt(len(np.unique(self.positions))))
