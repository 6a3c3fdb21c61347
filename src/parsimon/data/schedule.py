"""`Schedule`: whose each row is, and when it was taken."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from parsimon.data.serial import is_white
from parsimon.numerics.tolerances import TINY
from parsimon.runtime.cached import cached_property
from parsimon.runtime.types import Array, Indices

_DATES = ("datetime64", "datetime", "date")  # as pandas infers them
_UNEVEN_STEP = 0.15  # months differ by less
_FEW_TIES = 0.1  # of the rows
_FEWEST_STRETCHES = 4
_ALIKE = 2.0  # standard errors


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
    elif series.dtype.kind in "biu":  # so that no difference overflows
        series = series.astype("Int64")
    if series.isin([np.inf, -np.inf]).any():
        raise ValueError(f"time[{series.isin([np.inf, -np.inf]).argmax()}] is infinite.")
    try:
        elapsed = series - series.min()
        steps = elapsed.dropna().drop_duplicates().sort_values().diff().dropna()
        if len(steps):
            usual = steps[abs(steps / steps.median() - 1) < _UNEVEN_STEP]
            time = elapsed / (usual.mean() if len(usual) else steps.median())
        else:
            time = elapsed.notna() * 0.0
    except TypeError:
        raise ValueError(f"time must hold numbers, dates or ordered categories; got {kind} values.") from None
    return np.where(series.notna(), time.to_numpy(float, na_value=np.nan), np.nan)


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
    """A series is the rows of one cluster, or all the rows if there are no clusters or they are pooled."""

    size: int
    groups: Indices | None = None
    time: Array | None = None  # without it, the rows' own order stands for it
    is_pooled: bool = False

    def suited_to(self, targets: Array) -> "Schedule":
        """Pooled, if clusters that follow each other are alike in these targets, as stretches of one series are."""
        if self.clusters is None or self.dates is not None:
            return self
        pooled = replace(self, is_pooled=True)
        sizes, order = np.bincount(self.clusters), np.argsort(pooled.cluster_positions, kind="stable")
        means = np.array([np.bincount(self.clusters, target - target.mean()) / sizes for target in targets])[:, order]
        memory = np.vecdot(means[:, 1:], means[:, :-1]) / (np.vecdot(means, means) + TINY)
        return pooled if memory.mean() * math.sqrt(len(sizes)) > _ALIKE else self

    @property
    def cluster_positions(self) -> Array:
        assert self.clusters is not None
        return np.bincount(self.clusters, self.positions) / np.bincount(self.clusters)

    @property
    def series(self) -> Indices | None:
        """For each row, unless there is only one."""
        return None if self.is_pooled else self.clusters

    @cached_property
    def clusters(self) -> Indices | None:
        return _repeated(self.groups)

    @cached_property
    def dates(self) -> Indices | None:
        """In order, if rows share them."""
        dates = _repeated(self.time)
        return None if dates is None or dates.max() + 1 > (1 - _FEW_TIES) * self.size else dates

    @property
    def is_grouped(self) -> bool:
        """Whether rows share a cluster or a date."""
        return self.clusters is not None or self.dates is not None

    def are_white(self, series: Array, alarm: float) -> bool:
        """In `order`, with the rows along the last axis. Each series of noise fails with the chance `alarm`."""
        return bool(is_white(series[..., self.order], self.ages, alarm).all())

    @cached_property
    def order(self) -> Indices | slice:
        """Puts the series end to end, each in its order."""
        keys = [key for key in (self.time, self.series) if key is not None]
        return np.lexsort(keys) if keys else slice(None)

    @cached_property
    def ages(self) -> Indices:
        """In that order, how many rows of its series come before each."""
        places = np.arange(self.size)
        if self.series is None:
            return places
        sizes = np.bincount(self.series)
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
        """For each row, which of at most `count` stretches of time holds it. They have about as many rows each.

        Pooled clusters are not split. Nor are the rows of a date, unless that would leave too few stretches.
        """
        positions = self.cluster_positions[self.clusters] if self.is_pooled else self.positions
        earlier = np.searchsorted(np.sort(positions), positions)
        if len(np.unique(earlier * count // self.size)) < min(count, 3):
            earlier[np.argsort(positions, kind="stable")] = np.arange(self.size)
        return np.unique(earlier * count // self.size, return_inverse=True)[1]

    @cached_property
    def stretches(self) -> Indices:
        """Periods that are as many as they are long, so that both grow with the rows."""
        return self.periods(max(math.isqrt(len(np.unique(self.positions))), _FEWEST_STRETCHES))
