"""Differences with a known structure, and what they select: change points, knots, or boundaries between regions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from parsimon.penalties.differences.structure import Structure
from parsimon.penalties.items import Chosen, ContrastItems, Items, by_feature, nonzero
from parsimon.runtime.cached import cached_property
from parsimon.runtime.types import Array, Indices, Sparse

_POWERS = (0.0, 0.5, 1.0)  # of the weight, that a point's precision may be; a finer choice would follow chance


@dataclass(frozen=True)
class Differences:
    """`gain` times the structure's penalty, on the values at its points."""

    structure: Structure
    describe: Callable[[Array, Sequence[Any]], Any]  # from those values and the columns' names
    places: Indices | None = None  # each column's point, if not its own; columns at one point are equal
    gain: float = 1.0
    positions: Any = None  # the user's label for each point, if not its column's name
    matrix: Sparse | None = None  # the user's D, if changes go by the numbers of its rows
    numbers: Indices | None = None  # the row of that D behind each change
    x: Array | None = None  # the points' positions as numbers, if they are not 0, 1, 2, ...
    # What the user said of a signal's model.
    period: float | None = None  # in the units of `x`; 0 for no season, and None to look for one
    is_order_open: bool = False  # whether it may change in level or in slope, whatever the structure's order
    finds_counts: bool = False  # whether values that look like counts are tested as such

    @property
    def coordinates(self) -> Array:
        return np.arange(self.structure.size, dtype=float) if self.x is None else self.x

    @property
    def leaves_constant(self) -> bool:
        return not self.structure.sparsity

    @cached_property
    def firsts(self) -> Indices:
        """One column for each point."""
        if self.places is None:
            return np.arange(self.structure.size)
        return np.unique(self.places, return_index=True)[1]

    def on_columns(self, values: Array) -> Array:
        return values if self.places is None else values[self.places]

    def precisions(self, y: Array, weights: Array) -> Array:
        """The power of a signal's weights that best explains the sizes of its differences, scaled to a mean of 1."""
        is_seen = weights > 0
        differences = sp.csr_array(self.structure.matrix @ sp.eye_array(len(y), format="csr")[self.firsts])
        differences = differences[(np.diff(differences.indptr) > 1) & (abs(differences) @ ~is_seen == 0)]
        sizes = np.abs(differences @ y)

        def misfit(power: float) -> float:
            """Minus the log-likelihood under Student's t3, which the few that span a change hardly move."""
            spreads = np.sqrt(differences**2 @ np.where(is_seen, weights, 1.0) ** -power)
            spreads *= np.median((sizes / spreads)[sizes > 0])
            return float((np.log(spreads) + 2 * np.log1p((sizes / spreads) ** 2 / 3)).sum())

        precisions = is_seen * weights ** (min(_POWERS, key=misfit) if sizes.any() else 0.0)
        return precisions / precisions[is_seen].mean()


class ChangeItems(Items):
    """The structure's differences, without its rows for sparsity."""

    kind = "changes"

    def __init__(self, found: Differences, names: Sequence[Any]) -> None:
        self.found, self.structure, self.names = found, found.structure, names
        self.noun = "change point" if self.structure.is_line else "boundary"
        self.reach = self.structure.is_line * (self.structure.order + 1)

    def named(self, rows: Any) -> list[Any]:
        """A change point is the first point after the change, or the knot. A boundary is an edge of the graph."""
        rows, found = np.array(rows, dtype=int), self.found
        if found.numbers is not None:
            return found.numbers[rows].tolist()
        if not self.structure.is_line:
            ends = self.structure.edges[rows]  # type: ignore[attr-defined]
            return [(self.names[i], self.names[j]) for i, j in ends.tolist()]
        return self.at(rows + self.structure.order // 2 + 1)

    def at(self, points: Indices) -> list[Any]:
        """The names of these points of a line. A row of the user's D goes by the point after it."""
        found = self.found
        if found.numbers is not None:
            return self.named((points - self.structure.order // 2 - 1).clip(0, self.structure.changes - 1))
        return [self.names[j] for j in points.tolist()] if found.positions is None else found.positions[points].tolist()

    @cached_property
    def labels(self) -> list[Any]:  # type: ignore[override]
        return self.named(np.arange(self.structure.changes))

    @property
    def counted(self) -> Items:
        return self if self.found.matrix is None else ContrastItems.each(self.found.matrix)

    @property
    def counted_noun(self) -> str:
        return ("edge", "change point", "knot")[min(self.reach, 2)]

    def selected(self, values: Array) -> Indices:
        """The changes, for these values at the points."""
        return np.flatnonzero(self.structure.signs(np.ascontiguousarray(values))[: self.structure.changes])

    def chosen(self, coords: Indices, values: Array, outputs: int, seen: Indices | None = None) -> Chosen:
        structure, firsts = self.structure, self.found.firsts
        each = by_feature(coords, values, len(self.names), outputs)[firsts].T.copy()
        sizes = np.abs([structure.differences(column)[: structure.changes] for column in each]).sum(axis=0)
        if seen is not None and self.reach == 1:  # a change could lie anywhere between two observed points
            is_seen = np.zeros(structure.size, bool)
            is_seen[seen if self.found.places is None else self.found.places[seen]] = True
            gaps = is_seen.cumsum()[: len(sizes)]
            sizes = np.bincount(gaps, sizes)[gaps]
        return nonzero(sizes)

    def face(self, values: Array, kept: Indices) -> Array:
        """The signs that keep only these changes. Under sparsity, a region stays zero if `values` has most of it so."""
        structure: Any = self.structure
        signs = np.zeros(structure.rows, np.int8)
        signs[kept] = 1
        if structure.sparsity:
            labels = structure.regions(signs)[0]
            signs[structure.changes :] = (2 * np.bincount(labels, values != 0) >= np.bincount(labels))[labels]
        return signs
