"""Changes, the evidence for each between its neighbours, and a local search that moves, drops and adds them.

The evidence for a change is `2 log sum(exp(gain / 2))` over its possible places, where the gain is in deviance. That is
the statistic of Andrews and Ploberger (1994). Divided among all the points, it has nearly one law under any noise.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from parsimon.runtime.threads import checkpoint
from parsimon.runtime.types import EPS, TINY, Array, Indices

SHORTEST = 2  # points between changes: a single one is an outlier
_SLIGHT_MOVE = 0.05  # of a segment
_ALIKE = 8  # the shape of that law: lengths vary by about a third
_MOST_TIERS = 3
_LEAST_GAP, _WIDE_GAP = 1.2, 2.0  # ratios of sizes
_AMPLE_FREEDOM = 1000
_BARRED = -1e12  # the gain of a place that is not allowed
_NEGLIGIBLE = -60.0  # a log weight: to take the exponential of far less is slow


class Changes(NamedTuple):
    points: Indices  # the first after a step, or the corner
    kinds: Indices  # 0 for the level, 1 for the slope, and so on

    @classmethod
    def at(cls, points: Indices, kind: int = 0) -> "Changes":
        return cls(points, np.full(len(points), kind))

    @property
    def total(self) -> int:
        return len(self.points)

    def take(self, which: Indices | slice) -> "Changes":
        return Changes(self.points[which], self.kinds[which])

    def without(self, which: Indices | int) -> "Changes":
        return Changes(np.delete(self.points, which), np.delete(self.kinds, which))

    def joined(self, other: "Changes") -> "Changes":
        both = Changes(np.concatenate([self.points, other.points]), np.concatenate([self.kinds, other.kinds]))
        return both.take(np.argsort(both.points, kind="stable"))

    def is_near(self, other: "Changes", size: int) -> bool:
        """Whether none has moved enough to matter to its neighbours."""
        if not np.array_equal(self.kinds, other.kinds):
            return False
        lengths = np.diff(self.edges(size))
        return bool((np.abs(self.points - other.points) <= _SLIGHT_MOVE * np.minimum(lengths[1:], lengths[:-1])).all())

    def evenness(self, size: int) -> float:
        """What they gain in deviance if half the prior is on segments of similar lengths, by a Dirichlet law."""
        count, shares = self.total, np.diff(self.edges(size)) / size
        scale = gammaln(_ALIKE * (count + 1)) - (count + 1) * gammaln(_ALIKE) - gammaln(count + 1)
        return float(2 * (np.logaddexp(0, scale + (_ALIKE - 1) * np.log(shares).sum()) - math.log(2)))

    def edges(self, size: int) -> Indices:
        return np.concatenate([[0], self.points, [size]])


NO_CHANGES = Changes.at(np.zeros(0, int))


class Tier(NamedTuple):
    steps: Changes
    is_apart: bool  # whether they are of another order than the rest

    def shelter(self, others: int) -> float:
        """How much cheaper so many others are beside them than alone: the prior favours changes with company."""
        own = self.steps.total
        return float(2 * (gammaln(own + others + 1) - gammaln(own + 1) - gammaln(others + 1))) * self.is_apart


class Judge(NamedTuple):
    """A model of the noise, as the search sees it."""

    size: int
    kinds: tuple[int, ...]
    # Given all the changes and the edges of windows: what one change gains at each point, in place of any that its
    # window has, and the variance of its size. Each has a row for each kind.
    gains: Callable[[Changes, Indices], tuple[Array, Array]]
    freedom: float = math.inf  # of the variance that the gains are divided by


class Windows:
    """The best change in each window between those of `kept`."""

    def __init__(self, judge: Judge, changes: Changes, kept: Changes) -> None:
        edges = kept.edges(judge.size)
        gains, variances = judge.gains(changes, edges)
        self.starts, self.lengths = starts, lengths = edges[:-1], np.diff(edges)
        gains[:, (edges[:, None] + np.arange(1 - SHORTEST, SHORTEST)).clip(0, judge.size - 1)] = _BARRED
        peaks = np.maximum.reduceat(gains, starts, axis=1)
        falls = gains - np.repeat(peaks, lengths, axis=1)
        if math.isfinite(freedom := judge.freedom):  # each place has its own estimate of the variance
            peaks = np.where(peaks > 0, freedom * np.log1p(peaks.clip(0) / freedom), peaks)
            falls = -freedom * np.log1p(-falls / freedom) if freedom < _AMPLE_FREEDOM else falls
        weights = np.exp(np.maximum(falls / 2, _NEGLIGIBLE))
        evidence = peaks + 2 * np.log(np.add.reduceat(weights, starts, axis=1))
        rows, each = evidence.argmax(axis=0), np.arange(len(starts))
        chosen = (np.repeat(rows, lengths), np.arange(judge.size)) if len(gains) > 1 else 0
        self._falls, self._weights = falls[chosen], weights[chosen]
        points = self.within(0.0)[0]
        self.best = Changes(points, np.array(judge.kinds)[rows])
        self.gains, self.variances = peaks[rows, each], variances[rows, points]
        self.evidence = evidence[rows, each] - 2 * math.log(len(gains))

    def within(self, fall: float) -> tuple[Indices, Indices]:
        """The first and last places that gain at most this much less than the best."""
        near = np.flatnonzero(self._falls >= -fall)
        return near[np.searchsorted(near, self.starts)], near[np.searchsorted(near, self.starts + self.lengths) - 1]

    def medians(self) -> Indices:
        """Of the places, weighed by their likelihoods. They err less than the likeliest."""
        totals = np.append(0, self._weights.cumsum())
        return np.searchsorted(totals, (totals[self.starts] + totals[self.starts + self.lengths]) / 2) - 1

    def are_worth_it(self, size: int, count: int) -> Array:
        """Whether each lowers the score of a model that has `count` with it."""
        return self.evidence > 2 * math.log(size / max(count, 1)) + _size_prices(self.gains)


def _size_prices(gains: Array) -> Array:
    """Occam's factor, under a normal prior as wide as the size itself."""
    return np.log1p(np.maximum(gains, 0)) + 1


class Weighed:
    """Each change, given its neighbours."""

    def __init__(self, judge: Judge, changes: Changes, halves: list[Windows] | None = None) -> None:
        self.changes, self._size = changes, judge.size
        parities = range(min(changes.total, 2))
        self._halves = halves or [Windows(judge, changes, _others(changes, parity)) for parity in parities]
        self.evidence = self._each(lambda half: half.evidence)
        self.gains = self._each(lambda half: half.gains)
        self.variances = self._each(lambda half: half.variances)

    def _each(self, field: Callable[[Windows], Array]) -> Array:
        found = np.zeros(self.changes.total)
        for parity, half in enumerate(self._halves):
            found[parity::2] = field(half)[parity:][: len(found[parity::2])]
        return found

    def tiers(self) -> list["Tier"]:
        """The level steps above the widest gaps in their sizes."""
        sizes = np.sqrt(self.gains.clip(0) * self.variances) * (self.changes.kinds == 0)
        ranks = np.argsort(-sizes)
        ratios = sizes[ranks[:-1]] / (sizes[ranks[1:]] + EPS * sizes.max(initial=0) + TINY)
        gaps = [gap for gap in np.argsort(-ratios)[:_MOST_TIERS].tolist() if ratios[gap] > _LEAST_GAP]
        return [Tier(self.changes.take(np.sort(ranks[: gap + 1])), ratios[gap] > _WIDE_GAP) for gap in gaps]

    def places(self) -> Indices:
        """The medians, where those keep their order."""
        points, medians = self.changes.points, self._each(Windows.medians).astype(int)
        middles = (points[1:] + points[:-1]) // 2
        return medians.clip(np.append(0, middles + 1), np.append(middles, self._size))[: len(points)]

    def ranges(self, chance: float) -> tuple[Indices, Indices]:
        """Each misses its change with at most about this chance (Siegmund 1988)."""
        fall = 2 * math.log(2 / chance)
        firsts, lasts = (self._each(lambda half, end=end: half.within(fall)[end]) for end in (0, 1))  # type: ignore[misc]
        return firsts.astype(int), lasts.astype(int)

    @property
    def price(self) -> float:
        """What the changes add to the deviance at their best places and sizes, in the marginal likelihood."""
        count = self.changes.total
        places = 2 * (count * math.log(self._size) - gammaln(count + 1)) - (self.evidence - self.gains).sum()
        return float(places + _size_prices(self.gains).sum())


def _others(changes: Changes, parity: int) -> Changes:
    return changes.take(slice(1 - parity, None, 2))


def swept(judge: Judge, changes: Changes) -> tuple[Changes, Weighed | None]:
    """After each is moved or dropped, and others are added. If that changed next to nothing, they come weighed."""
    checkpoint()
    before, halves = changes, []
    for parity in range(2):
        if changes.total > parity:
            halves.append(windows := Windows(judge, changes, kept := _others(changes, parity)))
            own = np.arange(parity, parity + changes.total - kept.total)
            changes = kept.joined(windows.best.take(own[windows.are_worth_it(judge.size, changes.total)[own]]))
    windows = Windows(judge, changes, changes)
    added = windows.best.take(windows.are_worth_it(judge.size, changes.total + 1))
    if added.total or not changes.is_near(before, judge.size):
        return changes.joined(added), None
    return changes, Weighed(judge, changes, halves)


def rough_price(size: int, count: int) -> float:
    """About `Weighed.price`, for changes that are just clear."""
    return float(2 * (count * math.log(size) - gammaln(count + 1)) + count)
