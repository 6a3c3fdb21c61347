"""What a penalty selects among. The verdict, the supported model and stability selection all count these."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
import scipy.sparse as sp

from parsimon.runtime.cached import cached_property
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

    def beside(self, adjusted: int, features: Indices, names: Sequence[Any]) -> "Items":
        """With so many adjusted features after these, which are those columns of an X with these names."""
        return self

    def count(self, structure: Callable[[], Any], chosen: Callable[[], Chosen]) -> int:
        """How many a fit selects."""
        return len(chosen().items)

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
    """(features, outputs), without any adjusted columns or intercepts."""
    coef, is_feature = np.zeros((features, outputs)), coords < features * outputs
    coef.flat[coords[is_feature]] = values[is_feature]
    return coef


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
        if self.holders is None:
            return self
        features = np.arange(len(self.part_of))
        return ColumnItems("column", self.columns, np.where(features < len(self.columns), features, -1), by_index=True)

    def beside(self, adjusted: int, features: Indices, names: Sequence[Any]) -> Items:
        if self.by_index:  # positions stay those in X
            return replace(self, labels=names, part_of=np.append(features[self.part_of], np.full(adjusted, -1)))
        return replace(self, part_of=np.append(self.part_of, np.full(adjusted, -1)))

    def count(self, structure: Callable[[], Any], chosen: Callable[[], Chosen]) -> int:
        return len(chosen().items if self.holders is None else structure())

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

    def count(self, structure: Callable[[], Any], chosen: Callable[[], Chosen]) -> int:
        return structure().rank
