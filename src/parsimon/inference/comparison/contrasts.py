"""The tests of some edges' differences, and those for edges that are partial correlations."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from parsimon.data.whitening import sums_by
from parsimon.inference.support.partials import Partials
from parsimon.inference.support.rate import two_sided
from parsimon.runtime.threads import checkpoint, slices
from parsimon.runtime.types import TINY, Array, Indices

SAMPLED = 300  # differences, whose correlations stand for those among all
_NO_EVIDENCE = 1e3  # a standard error that stands for an infinite one
_ENTRIES = 2**22  # of the influences that are held at once
_BEYOND_CHANCE = 1.0  # standard errors, by which a correlation between the groups' estimates is discounted


class SampledUnits(NamedTuple):
    """What is independent: rows, or clusters of them, which may have rows in both groups."""

    labels: Sequence[Indices]  # for the rows of each group
    size: int  # how many there are

    @property
    def are_shared(self) -> bool:
        return bool(len(np.intersect1d(self.labels[0], self.labels[1])))

    def sums(self, side: int, influences: Array) -> Array:
        """Of one group's influences, which run along the last axis."""
        sums = sums_by(self.labels[side], influences)
        return np.pad(sums, [(0, 0), (0, self.size - sums.shape[1])])


class EdgeTests(NamedTuple):
    pairs: Indices  # (edges, 2)
    sizes: Array  # (3, edges): in the first group, in the second, and of the difference
    chances: Array  # of so large a difference
    own_chances: Array  # of so large a size, in the group where that is less likely
    dimensions: Indices  # how many numbers each edge has
    ends: Callable[[float], Array]  # (2, edges), of intervals for the differences that miss with this chance
    influences: Array  # of each unit, on a sample of the differences


def some_of(count: int, most: int = SAMPLED) -> Indices:
    """A sample of so many places, which is the same each time."""
    return np.random.default_rng(0).permutation(count)[:most]


def correlation_contrasts(
    partials: Sequence[Partials], pairs: Indices, units: SampledUnits, columns: Any = None, sampled: int = SAMPLED
) -> EdgeTests:
    """Welch's tests on Fisher's scale. `columns` has each group's own numbers for `pairs`, if they differ."""
    groups = list(zip(partials, columns or [pairs, pairs], strict=True))
    sizes, errors, freedoms, _ = np.array([found.sizes(own) for found, own in groups]).transpose(1, 0, 2)
    errors = errors.clip(max=_NO_EVIDENCE)

    def influences(which: Any) -> list[Array]:
        checkpoint()
        return [units.sums(side, found.influences(own[which])) for side, (found, own) in enumerate(groups)]

    scores, variances = np.arctanh(sizes), errors**2
    total = variances.sum(axis=0)
    freedom, shares = total**2 / (variances**2 / freedoms).sum(axis=0), variances / total
    # A small group may hold none of the rare rows that make an estimate noisy, so the larger one's spread counts too.
    spares = np.array([found.spare for found in partials])
    total = np.maximum(total, spares**2 @ variances / spares.prod())
    if units.are_shared:
        parts = slices(len(pairs), max(_ENTRIES // units.size, 1))
        total -= 2 * errors.prod(axis=0) * np.concatenate([_correlations(*influences(part)) for part in parts])
        freedom = np.minimum(freedom, units.size - 1)
    difference, error = scores[1] - scores[0], np.sqrt(total)

    def ends(tail: float) -> Array:
        """The more precise group moves less, so that the interval holds 0 just if the test passes it."""
        moves = np.outer([1, -1], stdtrit(freedom, tail / 2) * error)
        return np.tanh(scores[1] + shares[1] * moves) - np.tanh(scores[0] - shares[0] * moves)

    first, second = influences(some_of(len(pairs), sampled)) if sampled else np.empty((2, 0, units.size))
    return EdgeTests(
        pairs, np.vstack([sizes, sizes[1] - sizes[0]]), two_sided(difference / error, freedom),
        two_sided(scores / errors, freedoms).min(axis=0), np.ones(len(pairs), int), ends, second - first,
    )  # fmt: skip


def _correlations(first: Array, second: Array) -> Array:
    """Of the two groups' estimates, as when the same people answer twice. Too high a one would make false findings."""
    found = np.vecdot(first, second) / np.sqrt(np.vecdot(first, first) * np.vecdot(second, second) + TINY)
    squares = first**2 + second**2
    worth = squares.sum(axis=1) ** 2 / (np.vecdot(squares, squares) + TINY)
    return np.tanh(np.arctanh(found.clip(-0.99, 0.99)) - _BEYOND_CHANCE / np.sqrt(worth + TINY))
