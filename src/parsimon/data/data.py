"""`Data`: X, y and all else that belongs to a row, checked, and kept together when rows are taken."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from parsimon.data.gaps import Gaps
from parsimon.data.layout import Layout
from parsimon.data.matrix import Matrix
from parsimon.data.noise import Noise
from parsimon.data.schedule import Schedule, read_time
from parsimon.runtime.cached import cached_property
from parsimon.runtime.types import Array, Indices, Sparse

PAIRED = ("offset", "groups", "time", "strata")  # row values that are wrong, and not just odd, beside other rows


@dataclass(frozen=True, eq=False)
class Data:
    size: int
    row_values: Mapping[str, Array] = field(default_factory=dict)  # by the name of the argument that gave them
    are_counts: bool = False  # whether a weight is a number of identical rows, or only relative
    targets: Array | None = None  # (rows, outputs)
    durations: Array | None = None  # if the targets say which rows ended in an event: how long each was followed
    classes: Array | None = None
    layout: Layout | None = None
    checksum: int | None = None  # of y, or of a graph's rows: it shows whether they are still in that order
    source: Matrix | None = None  # X on all the rows that the user gave
    indices: Indices | None = None  # of these rows among those, if they are not all
    gaps: Gaps | None = None  # if some cells of `source` were missing, and have been filled

    @classmethod
    def read(cls, size: int, given: Mapping[str, Any], are_counts: bool = False, **parts: Any) -> "Data":
        """`given` holds what the user passed for each row, or None."""
        values = {name: value for name, value in given.items() if value is not None}
        if "sample_weight" in values:
            values["sample_weight"] = as_weights(values["sample_weight"], size, are_counts)
        if "time" in values:
            _one_each("time", np.asarray(values["time"]), size)
            values["time"] = read_time(values["time"])
        for name in ("groups", "time", "strata"):
            if name in values:
                values[name] = _one_each(name, np.asarray(values[name]), size)
                _check_present(name, values[name], values.get("sample_weight"))
        return cls(size, values, are_counts, **parts)

    def take(self, rows: Indices) -> "Data":
        """These rows, which may repeat. X is not touched until it is asked for."""
        return replace(
            self,
            size=len(rows),
            row_values={name: values[rows] for name, values in self.row_values.items()},
            targets=None if self.targets is None else self.targets[rows],
            durations=None if self.durations is None else self.durations[rows],
            indices=rows if self.indices is None else self.indices[rows],
        )

    def filled_from(self, rows: Indices) -> "Data":
        """With gaps filled from these rows alone, so that the others can be held out."""
        if self.gaps is None or np.array_equal(rows, self.rows):
            return self
        gaps = self.gaps.refilled(np.bincount(rows, self.weights[rows], self.size))
        return replace(self, gaps=gaps, source=gaps.matrix())

    def only(self, rows: Indices) -> "Data":
        """As if the user had given these rows and no others."""
        part = self.take(rows)
        if self.gaps is None:
            return replace(part, source=part.matrix, indices=None)
        gaps = self.gaps.take(rows).refilled(part.weights)
        return replace(part, source=gaps.matrix(), indices=None, gaps=gaps)

    @cached_property
    def filled_cells(self) -> Sparse | None:
        """Of `matrix`, if X had any gaps."""
        if self.gaps is None:
            return None
        return (self.gaps if self.indices is None else self.gaps.take(self.indices)).cells()

    @property
    def used(self) -> "Data":
        """Without the rows of weight 0, which are as good as absent."""
        return self if not self.is_weighted or len(self.rows) == self.size else self._with_weight

    @cached_property
    def _with_weight(self) -> "Data":
        """Cached apart from `used`: a cycle through `self` would keep X until the next collection."""
        return self.take(self.rows)

    @cached_property
    def matrix(self) -> Matrix:
        assert self.source is not None
        return self.source if self.indices is None else self.source.take_rows(self.indices)

    @property
    def y(self) -> Array:
        assert self.targets is not None
        return self.targets

    @property
    def is_weighted(self) -> bool:
        return "sample_weight" in self.row_values

    @cached_property
    def weights(self) -> Array:
        return self.row_values["sample_weight"] if self.is_weighted else np.ones(self.size)

    @property
    def groups(self) -> Array | None:
        return self.row_values.get("groups")

    @property
    def kept_values(self) -> dict[str, Array]:
        """The row values that a fit remembers. Labels may name people, so it holds only their first places."""
        kept = dict(self.row_values)
        if self.groups is not None:
            kept["groups"] = self._group_codes
        if "strata" in kept:
            kept["strata"] = self.strata[0]
        return kept

    @cached_property
    def strata(self) -> tuple[Indices, list[Any] | None]:
        """Each row's place among the labels, and those if there are any. A stratum with no weight has None for one."""
        if "strata" not in self.row_values:
            return np.zeros(self.size, dtype=int), None
        places, labels = pd.factorize(self.row_values["strata"], use_na_sentinel=False)
        totals = np.bincount(places, self.weights)
        return places, [label if total else None for label, total in zip(pd.Index(labels), totals, strict=True)]

    @cached_property
    def _group_codes(self) -> Indices:
        return pd.factorize(self.row_values["groups"], use_na_sentinel=False)[0]

    @cached_property
    def schedule(self) -> Schedule:
        time = self.row_values.get("time")
        time = None if time is None or not np.nanmax(time) > np.nanmin(time) else time
        return Schedule(self.size, None if self.groups is None else self._group_codes, time)

    def with_checksum(self, values: Array) -> "Data":
        """Of some values for each row, if others must stay paired with them."""
        if self.row_values.keys().isdisjoint(PAIRED):
            return self
        return replace(self, checksum=zlib.crc32(np.ascontiguousarray(values[self.rows], float).data) % 2**16)

    @cached_property
    def rows(self) -> Indices:
        """Those with positive weight."""
        return self.weights.nonzero()[0] if self.is_weighted else np.arange(self.size)

    @cached_property
    def noise(self) -> Noise:
        """Of `rows`."""
        if not self.is_weighted:
            return Noise(self.weights, schedule=self.schedule)
        return Noise.of(self.used.weights, self.are_counts, self.used.schedule)

    @property
    def outcomes(self) -> Array:
        """y as a file may be sorted by it: (rows, outcomes)."""
        return self.y if self.durations is None else np.column_stack([ranks(self.durations), self.y])

    @property
    def has_kinds(self) -> bool:
        """Whether `labels` are kinds of row that a split should share out evenly: classes, or events."""
        return self.classes is not None or self.durations is not None

    @property
    def labels(self) -> Array:
        """y as a splitter wants it."""
        if self.targets is None:
            return np.zeros(self.size)
        if self.targets.shape[1] > 1:
            return self.targets if self.classes is None else self.targets.argmax(axis=1)
        return self.targets[:, 0].astype(int) if self.has_kinds else self.targets[:, 0]


def ranks(values: Array) -> Array:
    """How many of the values are below each."""
    return np.searchsorted(np.sort(values), values).astype(float)


def _one_each(name: str, values: Array, rows: int) -> Array:
    if values.ndim != 1:
        raise ValueError(f"{name} has shape {values.shape}, but needs one entry for each of the {rows} rows.")
    if len(values) != rows:
        raise ValueError(f"{name} has {len(values)} entries, but there are {rows} rows.")
    return values


def _check_present(name: str, values: Array, weights: Array | None) -> None:
    is_missing = pd.isna(values) if weights is None else pd.isna(values) & (weights > 0)
    if is_missing.any():
        raise ValueError(f"{name}[{is_missing.argmax()}] is missing. Fill it in, or give the row a weight of 0.")


def unmasked(values: Any) -> Array:
    """An array with NaN for each masked entry, where `np.asarray` would bare whatever lies under the mask."""
    if not np.ma.is_masked(values):
        return np.asarray(values)
    return np.ma.filled(values.astype(float if values.dtype.kind in "biuf" else object), np.nan)


def as_target(y: Any) -> Array:
    if y is None:
        raise ValueError("Fitting requires y to be passed, but the target y is None.")
    values = y.toarray() if sp.issparse(y) else unmasked(y)
    if values.ndim not in (1, 2) or not values.size:
        raise ValueError(f"y must have one entry, or one row, for each sample; got shape {values.shape}.")
    if values.dtype.kind == "c":
        raise ValueError("Complex data not supported: y is complex.")
    if values.dtype.kind in "fO" and (missing := (np.isnan if values.dtype.kind == "f" else pd.isna)(values)).any():
        raise ValueError(
            f"y contains NaN in row {np.argwhere(missing)[0, 0]}: the value is missing or masked. Drop the row or fill "
            "the value in; in a signal, give it weight 0."
        )
    return values


def as_weights(sample_weight: Any, rows: int, are_counts: bool = False) -> Array:
    """Relative weights are scaled so that the largest is 1. Nothing after this can then depend on their unit."""
    if sample_weight is None:
        return np.ones(rows)
    if np.ma.is_masked(sample_weight):
        raise ValueError("sample_weight has masked entries. Fill them in: a weight of 0 drops its row.")
    given = np.full(rows, sample_weight) if np.isscalar(sample_weight) else sample_weight
    weights = _one_each("sample_weight", weight_vector("sample_weight", np.asarray(given), allow_infinite=False), rows)
    if not weights.any():
        raise ValueError("Every sample weight is zero, so there is nothing to fit.")
    if not are_counts:
        return weights / weights.max()
    if len(bad := np.flatnonzero(weights != weights.round())):
        raise ValueError(
            f"sample_weight[{bad[0]}] is {weights[bad[0]]}, but with frequency_weights=True a weight is a count of "
            "rows, so it must be a whole number."
        )
    return weights


def weight_vector(name: str, weights: Any, *, allow_infinite: bool = True) -> Array:
    try:
        values = np.array(weights, dtype=float)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be numbers; got {weights!r}.") from None
    if values.ndim != 1:
        raise ValueError(f"{name} must be a flat list of numbers; got shape {values.shape}.")
    bad = ~(values >= 0) | (np.isinf(values) & (not allow_infinite))
    if bad.any():
        wanted = "zero or more" if allow_infinite else "finite, and zero or more"
        raise ValueError(f"{name}[{bad.argmax()}] is {values[bad.argmax()]:g}; weights must be {wanted}.")
    return values
