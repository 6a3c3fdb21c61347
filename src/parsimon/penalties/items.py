"""What a penalty selects among. The verdict, the supported model and stability selection all count these."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
import scipy.sparse as sp

from parsimon.runtime.errors import Unsupported
from parsimon.runtime.types import Array, Indices, Sparse

ROW_ROUNDING = 3e-13  # of the sizes in a row of `D @ coef`: what a solver's projection leaves of a zero


class Chosen(NamedTuple):
    """The items that one fit selects."""

    items: Indices
    sizes: Array


class Items:
    kind: ClassVar[str]  # which test suits them
    noun: str
    labels: Sequence[Any]
    reach: int = 0  # for items along a line, how many steps of it each spans

    @property
    def counted(self) -> "Items":
        """What stability selection counts."""
        return self

    @property
    def counted_noun(self) -> str:
        return self.noun

    def is_open(self, is_penalised: Array) -> Array:
        """Which items compete, given the features that are penalised and not excluded."""
        return np.ones(len(self.labels), dtype=bool)

    def chosen(self, coords: Indices, values: Array, outputs: int, seen: Indices | None = None) -> Chosen:
        """At coefficients that are zero outside `coords`. On a signal, `seen` gives the observed features."""
        raise Unsupported(f"it selects a number of {self.noun}s, and no particular ones")


def membership(labels: Indices, count: int) -> Sparse:
    """(count, len(labels)): a 1 where an entry has that label. A negative label is none."""
    held = np.flatnonzero(labels >= 0)
    return sp.csr_array((np.ones(len(held)), (labels[held], held)), shape=(count, len(labels)))


def nonzero(sizes: Array) -> Chosen:
    items = np.flatnonzero(sizes)
    return Chosen(items, sizes[items])


def by_feature(coords: Indices, values: Array, features: int, outputs: int) -> Array:
    """(features, outputs), without any intercepts."""
    coef = np.zeros((features + 1, outputs))
    coef.flat[coords] = values
    return coef[:features]


@dataclass(frozen=True)
class ColumnItems(Items):
    """Columns, or sets of them. The parts that are tested are the items, unless groups overlap under a sum of norms."""

    kind = "columns"
    noun: str
    labels: Sequence[Any]
    part_of: Indices  # for each feature, or -1
    by_index: bool = False  # whether the verdict lists positions and not labels
    holders: Sparse | None = None  # (parts, items): the groups that hold each part
    columns: Sequence[Any] = ()  # the features' names, where groups overlap

    @classmethod
    def each(cls, names: Sequence[Any]) -> "ColumnItems":
        return cls("column", names, np.arange(len(names)), by_index=True)

    @property
    def counted(self) -> Items:
        return self if self.holders is None else self.each(self.columns)

    @property
    def counted_noun(self) -> str:
        return "feature" if self.noun == "column" else self.noun

    def is_open(self, is_penalised: Array) -> Array:
        return np.isin(np.arange(len(self.labels)), self.part_of[is_penalised])

    @cached_property
    def _parts(self) -> Indices:
        return np.append(self.part_of, -1)  # an intercept is in none

    def chosen(self, coords: Indices, values: Array, outputs: int, seen: Indices | None = None) -> Chosen:
        parts = self._parts[coords // outputs]
        is_used = (values != 0) & (parts >= 0)
        if self.by_index and outputs == 1:
            return Chosen(parts[is_used], np.abs(values[is_used]))
        items, place = np.unique(parts[is_used], return_inverse=True)
        return Chosen(items, np.bincount(place, values[is_used] ** 2))


@dataclass(frozen=True)
class ContrastItems(Items):
    """Rows of `D @ coef`, or groups of them."""

    kind = "contrasts"
    noun: str
    labels: Sequence[Any]
    matrix: Sparse  # (rows, features), for each output alike; or with `is_flat`, (rows, all coefficients)
    holders: Sparse  # (items, rows)
    is_flat: bool = False

    @classmethod
    def each(cls, matrix: Sparse) -> "ContrastItems":
        return cls("row", range(matrix.shape[0]), matrix, sp.eye_array(matrix.shape[0], format="csr"))

    @property
    def counted(self) -> Items:
        return self if self.is_flat else self.each(self.matrix)

    def chosen(self, coords: Indices, values: Array, outputs: int, seen: Indices | None = None) -> Chosen:
        coef = by_feature(coords, values, self.matrix.shape[1], 1 if self.is_flat else outputs)
        sizes = np.abs(self.matrix @ coef)
        rounding = ROW_ROUNDING * np.outer(np.abs(self.matrix).sum(axis=1), np.abs(coef).max(axis=0))
        return nonzero(self.holders @ (sizes * (sizes > rounding)).sum(axis=1))


class RankItems(Items):
    """The components of a matrix. They have no identity from one fit to the next, only a number."""

    kind, noun, labels = "rank", "component", ()
