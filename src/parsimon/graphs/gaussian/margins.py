"""The margins of a Gaussian copula: each value of a column stands for an interval of a standard normal variable.

A value's score is that variable's mean in its interval. By Mehler's formula, the scores of two columns have the
correlation `sum(c[r] * d[r] * rho**r)`, where c and d are their coefficients on the Hermite polynomials.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from parsimon.runtime.cached import cached_property
from parsimon.runtime.threads import checkpoint, slices
from parsimon.runtime.types import TINY, Array, Indices, Mask

MOST_LEVELS = 12  # of an ordinal column
STRONGEST = 0.999  # latent correlation: past it, coarse columns are copies for all that the rows can tell
BATCH_ENTRIES = 2**20
_TIED = 0.025  # of the rows: while no value has so many, the scores keep 99.4% of the latent variance
_RAREST = 1e-15  # share, which puts the outermost cuts at 8
_GRID = np.linspace(-3.1, 3.1, 32)  # cuts so close lose a third of 1% of the variance
_TRUNCATION, _MOST_TERMS = 1e-4, 200  # of rho**r, whose coefficient is by then under 0.01
_NEWTON_STEPS, _SOLVED = 40, 1e-4  # the last step is of this size, and leaves about its square


def density(values: Array) -> Array:
    return np.exp(-(values**2) / 2) / math.sqrt(2 * math.pi)


def hermite(values: Array, terms: int) -> Array:
    """The orthonormal polynomials of degree 0 to `terms - 1`, along a new first axis."""
    found = np.ones((terms + 1, *values.shape))
    found[1] = values
    for degree in range(2, terms):
        found[degree] = (values * found[degree - 1] - math.sqrt(degree - 1) * found[degree - 2]) / math.sqrt(degree)
    return found[:terms]


@dataclass(frozen=True, eq=False)
class ColumnLevels:
    """The distinct values of all the columns, numbered in one run."""

    codes: Indices  # (rows, columns); -1 in a gap
    starts: Indices  # of each column's levels, and their end
    seen: Array  # for each level, the share of all rows that show it

    @classmethod
    def of(cls, values: Array, shares: Array) -> "ColumnLevels":
        codes, starts, seen = np.empty(values.shape, dtype=np.intp, order="F"), [0], []
        for j, column in enumerate(values.T):
            own = pd.factorize(column, sort=True)[0]
            seen.append(np.bincount(own + 1, shares, 2)[1:])
            codes[:, j] = np.where(own < 0, -1, own + starts[-1])
            starts.append(starts[-1] + len(seen[-1]))
        return cls(codes, np.array(starts), np.concatenate(seen))

    @cached_property
    def sizes(self) -> Indices:
        return np.diff(self.starts)

    @cached_property
    def column_of(self) -> Indices:
        return np.arange(len(self.sizes)).repeat(self.sizes)

    @cached_property
    def ordinal(self) -> Indices:
        return np.flatnonzero((self.sizes > 1) & (self.sizes <= MOST_LEVELS))

    @cached_property
    def is_coarse(self) -> Mask:
        """Whether a column's scores are far from its latent variable: it is ordinal, or has many ties."""
        return (np.maximum.reduceat(self.seen, self.starts[:-1]) > _TIED * self.sums(self.seen)) & (self.sizes > 1)

    def sums(self, values: Array) -> Array:
        """Over each column's levels, along the last axis."""
        return np.add.reduceat(values, self.starts[:-1], axis=-1)

    @cached_property
    def seen_up_to(self) -> Array:
        totals = self.seen.cumsum()
        return totals - (totals - self.seen)[self.starts[:-1]].repeat(self.sizes)

    def margins(self) -> "Margins":
        """Those of the cells that were observed."""
        return Margins(self, self.seen_up_to / (self.sums(self.seen) + TINY)[self.column_of])


class Steps(NamedTuple):
    """Each column's score as a step function of its latent variable. Rows are padded with steps of no height."""

    levels: Indices  # (columns, steps): the last level before each step
    cuts: Array
    shares: Array  # below each cut
    heights: Array


class Margins:
    """From the share of the population at or below each level."""

    def __init__(self, levels: ColumnLevels, cumulative: Array) -> None:
        self.levels, self.cumulative = levels, np.clip(cumulative, _RAREST, 1 - _RAREST)
        firsts, lasts = levels.starts[:-1], levels.starts[1:] - 1
        self.cumulative[lasts] = 1 - _RAREST
        self.upper = ndtri(self.cumulative)
        below, self.lower = np.roll(self.cumulative, 1), np.roll(self.upper, 1)
        below[firsts], self.lower[firsts] = _RAREST, -self.upper[lasts]
        self.shares = np.maximum(self.cumulative - below, _RAREST)
        self.means = np.clip((density(self.lower) - density(self.upper)) / self.shares, self.lower, self.upper)
        self.means[firsts[levels.sizes == 1]] = 0.0
        self._spreads = np.sqrt(levels.sums(self.shares * self.means**2)) + TINY
        self.scores = self.means / self._spreads[levels.column_of]  # of variance 1
        self.jumps = np.diff(self.scores, append=0.0)
        self.jumps[lasts] = 0.0

    @property
    def fidelity(self) -> Array:
        """The correlation of each column's scores with its latent variable."""
        return np.where(self.levels.is_coarse, self._spreads, 1.0)

    def cells(self) -> Array:
        """The score of each, and NaN in the gaps."""
        return np.append(self.scores, np.nan)[self.levels.codes]

    @cached_property
    def steps(self) -> Steps:
        """Exact for an ordinal column. Any other has a step at the ends of the intervals that hold a grid's points."""
        levels, sizes = self.levels, self.levels.sizes
        count = max(sizes.max() - 1, 1) if sizes.max() <= MOST_LEVELS else 2 * len(_GRID)
        lasts = levels.starts[1:, None] - 1
        ends = np.minimum(levels.starts[:-1, None] + np.arange(count), lasts)
        for j in np.flatnonzero(sizes > MOST_LEVELS).tolist():
            holders = levels.starts[j] + np.searchsorted(self.upper[levels.starts[j] : lasts[j, 0]], _GRID)
            before = holders[self.shares[holders] > _TIED] - 1
            own = np.unique(np.append(holders, before[before >= levels.starts[j]]))
            ends[j] = np.append(own, np.full(count - len(own), lasts[j]))
        ends = ends[:, : max(int((ends < lasts).sum(axis=1).max()), 1)]
        cuts, shares = self.upper[ends], self.cumulative[ends]
        masses = np.diff(shares, prepend=0.0, append=1.0)
        means = -np.diff(density(cuts), prepend=0.0, append=0.0) / np.maximum(masses, _RAREST)
        heights = np.diff(means) * (ends < lasts)
        # Merging levels flattens the steps a little, so they get back the scores' slope on the latent variable.
        heights *= (self._spreads / (np.vecdot(heights, density(cuts)) + TINY))[:, None]
        return Steps(ends, cuts, shares, heights)

    def with_gaps(self, below: Array) -> "Margins":
        """Given the share of all rows that have a gap, and are expected under each of the cuts of `steps`."""
        levels = self.levels
        missing = np.maximum(1 - levels.sums(levels.seen), 0)
        offsets = 2.0 * np.arange(len(missing))[:, None]  # so that one interpolation serves all the columns
        known = np.hstack([offsets, offsets + self.steps.shares, offsets + 1])
        expected = np.column_stack([0 * missing, below, missing])
        unseen = np.interp(self.cumulative + offsets[levels.column_of, 0], known.ravel(), expected.ravel())
        return Margins(levels, levels.seen_up_to + unseen)

    def coefficients(self, terms: int) -> Array:
        """(terms, columns): of the scores, on the Hermite polynomials of degree 1 and up."""
        levels, found = self.levels, np.eye(terms, 1).repeat(len(self._spreads), axis=1)
        coarse, sums = np.flatnonzero(levels.is_coarse[levels.column_of]), np.zeros(found.shape)
        for part in slices(len(coarse), BATCH_ENTRIES // terms):
            cuts, columns = self.upper[coarse[part]], levels.column_of[coarse[part]]
            firsts = np.flatnonzero(np.diff(columns, prepend=-1))
            products = hermite(cuts, terms) * (self.jumps[coarse[part]] * density(cuts))
            sums[:, columns[firsts]] += np.add.reduceat(products, firsts, axis=1)
        return np.where(levels.is_coarse, sums / np.sqrt(np.arange(1, terms + 1))[:, None], found)

    def latent(self, covariance: Array) -> tuple[Array, Array]:
        """The correlations that give the scores this covariance, and its derivative in each of them."""
        slopes, coarse = np.outer(self.fidelity, self.fidelity), np.flatnonzero(self.levels.is_coarse)
        found = covariance / slopes
        found = np.where(slopes < 1, np.clip(found, -STRONGEST, STRONGEST), np.clip(found, -1, 1))
        first, second = coarse[np.array(np.triu_indices(len(coarse), 1))]
        reach = np.abs(found[first, second]).max(initial=0.5)
        coefficients = self.coefficients(min(math.ceil(math.log(_TRUNCATION, reach)), _MOST_TERMS))
        for part in slices(len(first), BATCH_ENTRIES // len(coefficients)):
            checkpoint()
            j, k = first[part], second[part]
            solved = _invert(coefficients[:, j] * coefficients[:, k], covariance[j, k], found[j, k])
            found[j, k], slopes[j, k] = found[k, j], slopes[k, j] = solved
        np.fill_diagonal(found, 1.0)
        return found, slopes

    def within_reach(self, covariance: Array, half_row: Array) -> Array:
        """At least `half_row` of the population short of a perfect order, for each pair of ordinal columns.

        A table with no pair of rows out of order would give a correlation of 1 or -1, however few rows it rests on.
        """
        ordinal, covariance = self.levels.ordinal, covariance.copy()
        shares, heights = (part[ordinal, : MOST_LEVELS - 1] for part in (self.steps.shares, self.steps.heights))
        least = np.where(heights > 0, heights, np.inf).min(axis=1)
        for part in slices(len(ordinal), BATCH_ENTRIES // (shares.size * shares.shape[1] + 1)):
            own, others, block = shares[part, :, None, None], shares, np.ix_(ordinal[part], ordinal)
            margin = half_row[block] * np.outer(least[part], least)
            low, high = (
                np.einsum("js,jskt,kt->jk", heights[part], joint - own * others, heights)
                for joint in (np.maximum(own + others - 1, 0), np.minimum(own, others))
            )
            covariance[block] = np.clip(covariance[block], np.minimum(low + margin, 0), np.maximum(high - margin, 0))
        np.fill_diagonal(covariance, 1.0)
        return covariance


def _invert(series: Array, targets: Array, start: Array) -> tuple[Array, Array]:
    """Where power series with no constant term reach their targets, and their slopes there. They rise."""
    found, slopes, active = start.copy(), np.empty(len(start)), np.arange(len(start))
    low, high = np.full((2, len(start)), [[-STRONGEST], [STRONGEST]])
    degrees = np.arange(1.0, len(series) + 1)
    for _ in range(_NEWTON_STEPS):
        rho, terms = found[active], series[:, active]
        terms[1:] *= np.broadcast_to(rho, terms[1:].shape).cumprod(axis=0)
        excess = rho * terms.sum(axis=0) - targets[active]
        slopes[active] = slope = np.maximum(degrees @ terms, _SOLVED * series[0, active])
        low, high = np.where(excess < 0, rho, low), np.where(excess > 0, rho, high)
        moved = rho - excess / slope
        found[active] = np.where((low <= moved) & (moved <= high), moved, (low + high) / 2)
        is_open = np.abs(found[active] - rho) > _SOLVED
        active, low, high = active[is_open], low[is_open], high[is_open]
        if not len(active):
            break
    return found, slopes
