"""The columns that a penalty concerns, once some are adjusted for."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from parsimon.data.layout import Layout
from parsimon.runtime.cached import cached_property
from parsimon.runtime.types import Indices, Mask


def is_by_name(values: Any) -> bool:
    """A series with the default index is a list."""
    if isinstance(values, pd.Series):
        return not isinstance(values.index, pd.RangeIndex)
    return isinstance(values, Mapping)


@dataclass(frozen=True)
class Others:
    whole: Layout
    adjusted: tuple[int, ...]  # positions among the user's columns
    outputs: int = 1

    @classmethod
    def read(cls, adjust: Any, layout: Layout, outputs: int) -> "Others":
        """From the user's names or positions."""
        if adjust is None:
            return cls(layout, (), outputs)
        columns = list(adjust) if pd.api.types.is_list_like(adjust) else [adjust]
        if any(isinstance(column, bool | np.bool_) or not pd.api.types.is_hashable(column) for column in columns):
            raise ValueError("adjust must list columns by name or by position.")
        adjusted = np.unique(layout.positions(columns, "adjust"))
        if len(adjusted) == layout.count:
            raise ValueError("adjust names every column, which leaves none to select. To penalise none, use alpha=0.")
        return cls(layout, tuple(adjusted.tolist()), outputs)

    @cached_property
    def is_kept(self) -> Mask:
        """For each of the user's columns."""
        is_kept = np.ones(self.whole.count, dtype=bool)
        is_kept[list(self.adjusted)] = False
        return is_kept

    @cached_property
    def features(self) -> Indices:
        """Their columns of the matrix."""
        return np.flatnonzero(self.is_kept[self.whole.sources])

    @cached_property
    def layout(self) -> Layout:
        """Of these columns alone. Where X has no names, each is named by its position in X."""
        if not self.adjusted:
            return self.whole
        kept, levels = np.flatnonzero(self.is_kept).tolist(), self.whole.levels
        own_levels = {place: levels[j] for place, j in enumerate(kept) if j in levels}
        return Layout(len(kept), self.labels(kept), own_levels, "X has {} columns besides those adjusted for")

    def labels(self, columns: Any) -> list[Any]:
        """Of the user's columns at these positions."""
        labels = self.whole.labels or range(self.whole.count)
        return [labels[j] for j in columns]

    def per_column(self, values: Any, owner: str) -> Any:
        """An argument that may cover all columns, by name or in order, without its entries for the adjusted ones."""
        if is_by_name(values):
            given = dict(values)
            columns = self.whole.positions(list(given), owner)
            entries = zip(self.labels(columns), given.values(), self.is_kept[columns], strict=True)
            return {label: value for label, value, is_kept in entries if is_kept}
        return np.asarray(values)[self.is_kept] if np.shape(values) == (self.whole.count,) else values

    def check_positions(self, columns: Indices, owner: str) -> None:
        """Refuse positions that may well have been counted among the other columns alone."""
        could_be_own = self.whole.labels is None and columns.max(initial=0) < self.layout.count
        if could_be_own and not self.is_kept[columns].all():
            column = columns[~self.is_kept[columns]][0]
            raise ValueError(
                f"{owner} names column {column}, which is adjusted for. Positions count all the columns of X: "
                "leave that one out."
            )
