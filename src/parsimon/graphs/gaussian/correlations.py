"""Correlations of rows that are ordinal, or have gaps.

Each pair's own rows would do only if cells went missing by pure chance. The EM algorithm puts in each gap what the
rest of its row expects, and is right also where other answers decide which cells are missing.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from parsimon.data.imputation import expectations
from parsimon.graphs.gaussian.margins import STRONGEST, ColumnLevels, Margins
from parsimon.graphs.gaussian.polychoric import towards_likeliest
from parsimon.graphs.gaussian.unseen import Unseen
from parsimon.runtime.cached import cached_property
from parsimon.runtime.threads import checkpoint
from parsimon.runtime.types import TINY, Array, Indices

_MOST_STEPS = 300
_SETTLED = 0.01  # standard errors: the most that all further steps of EM would change
_SLOWEST = 0.95  # the ratio of one step to the last is taken to be at most this
_ROUNDING = 1e-8  # in an eigenvalue
FLOOR = 1e-5  # of the eigenvalues, where their squares must keep some digits
_LATENT_FLOOR = 0.01  # ordinal answers cannot show a closer tie
_UNLINKING_STEPS, _UNLINKING = 20, 0.25  # all pairs move at once, so each goes a share of its way
_CROWDED, _MOST_SHRINKAGE = 0.2, 0.5  # columns for each row, past which the E step shrinks the correlations
_LEAST_SHARE = 0.1  # of rows that show a pair: one with fewer learns as much from the other columns


@dataclass(frozen=True, eq=False)
class Correlations:
    matrix: Array  # may be indefinite, as its entries are estimated one by one
    mean: Array
    spread: Array  # zero for a constant column
    scores: Array  # (rows, columns): standardized, with NaN in the gaps
    shares: Array  # of the rows
    covariance: Array  # of the scores
    slopes: Array  # of its entries, in those of `matrix`
    margins: Margins | None  # None for Pearson's correlations
    columns: Indices  # among those of the margins
    least_overlap: float  # the share of rows that show both columns, for the pair that has the fewest
    misfits: Sequence[Sequence[int]] = ()  # the pairs of ordinal columns whose table no normal pair would give

    def take(self, columns: Indices) -> "Correlations":
        block = np.ix_(columns, columns)
        return replace(
            self, matrix=self.matrix[block], mean=self.mean[columns], spread=self.spread[columns],
            scores=self.scores[:, columns], covariance=self.covariance[block], slopes=self.slopes[block],
            columns=self.columns[columns],
        )  # fmt: skip

    @cached_property
    def has_gaps(self) -> bool:
        return bool(np.isnan(self.scores).any())

    @cached_property
    def centred(self) -> Array:
        """The scores, with 0 in the gaps."""
        return np.where(np.isnan(self.scores), 0.0, self.scores)

    @cached_property
    def seen(self) -> Array:
        """The share of each column's cells that were observed."""
        return self.shares @ ~np.isnan(self.scores)

    @property
    def is_coarse(self) -> bool:
        """Whether some column is ordinal, or has many ties."""
        return self.margins is not None and bool(self.margins.levels.is_coarse[self.columns].any())

    @property
    def floor(self) -> float:
        """The least eigenvalue that can be told from zero."""
        return _LATENT_FLOOR if self.is_coarse else FLOOR

    def efficiency(self, precisions: Array | float = 1.0) -> float:
        """What a row is worth to a usual weak correlation, beside a whole row of exact values.

        To a partial one, given the diagonal of the inverse: rounding counts for more where less is left to explain.
        """
        rounding = 0.0 if self.margins is None else self.margins.fidelity[self.columns] ** -2 - 1
        return float(np.mean(self.seen / (1 + rounding * precisions))) ** 2


def definite(matrix: Array, floor: float = 0.0) -> Array:
    """With the same diagonal. A negative eigenvalue shows how large the errors are, so none stays under its size."""
    sizes, vectors = np.linalg.eigh(matrix)
    if sizes[0] >= (floor or -_ROUNDING):
        return matrix
    raised = (vectors * np.maximum(sizes, max(-sizes[0], floor))) @ vectors.T
    scale = np.sqrt(matrix.diagonal() / raised.diagonal())
    return (raised + raised.T) / 2 * scale * scale[:, None]


class _Iteration:
    """What EM does between one step's correlations and the next."""

    def __init__(self, values: Array, shares: Array, observations: float, floor: float) -> None:
        is_gap = np.isnan(values)
        self.gappy = np.flatnonzero(is_gap.any(axis=1))
        gaps = is_gap[self.gappy] * np.sqrt(shares[self.gappy, None])
        self.both_missing = gaps.T @ gaps
        missing = self.both_missing.diagonal()
        overlap = 1 - missing - missing[:, None] + self.both_missing
        self.both_seen, self.least_overlap = np.maximum(overlap, _LEAST_SHARE), float(overlap.min())
        self.is_apart = (overlap < _ROUNDING) & ~np.eye(len(missing), dtype=bool)
        crowding = len(missing) / (observations * self.both_seen.mean())
        self._shrinkage = float(np.clip(crowding - _CROWDED, 0, _MOST_SHRINKAGE))
        self._floor, self._tolerance = floor, _SETTLED / math.sqrt(observations)
        self.given, self._steps, self._change = np.eye(len(missing)), 0, TINY

    def extrapolated(self, found: Array) -> Array:
        """A step's gaps only repeat the correlations that it was given, so it went just part of the way."""
        return self._unlinked(np.clip(self.given + (found - self.given) / self.both_seen, -1, 1))

    def _unlinked(self, matrix: Array) -> Array:
        """Columns that no row has together are taken to be independent given the rest."""
        matrix = np.where(self.is_apart, self.given, matrix)
        for _ in range(_UNLINKING_STEPS * self.is_apart.any()):
            inverse = np.linalg.inv(definite(matrix, _LATENT_FLOOR))
            matrix += _UNLINKING * self.is_apart * (inverse + inverse.T) / 2 / np.outer(*[inverse.diagonal()] * 2)
        return matrix

    def goes_on(self, found: Array, shift: float) -> bool:
        """If so, `given` is for the next step. `shift` is how far this one has moved the margins."""
        checkpoint()
        found = self._unlinked(found) if self._steps else self.extrapolated(found)
        following = definite(found + self._shrinkage * (np.eye(len(found)) - found), self._floor)
        self._steps += 1
        change = max(np.abs(following - self.given).max(), shift)
        rate = min(change / self._change, _SLOWEST) if self._steps > 2 else _SLOWEST
        self._change = change + TINY
        if self._steps == _MOST_STEPS or change * rate / (1 - rate) < self._tolerance:
            return False
        self.given = following
        return True


def pearson_correlations(values: Array, shares: Array, observations: float) -> Correlations:
    """The likeliest for normal rows with NaN in their gaps. `shares` are the rows' weights, and add up to 1."""
    is_seen, size = ~np.isnan(values), values.shape[1]
    low, high = (np.nan_to_num(end.reduce(values)) for end in (np.fmin, np.fmax))
    scores = (values - low) / np.where(high > low, high - low, 1.0)  # so that no square underflows
    totals = shares @ is_seen + TINY
    centre = shares @ np.where(is_seen, scores, 0) / totals
    spread = np.sqrt(shares @ np.where(is_seen, scores - centre, 0) ** 2 / totals)
    scores[:, high == low], spread[high == low] = 0.0, 1.0
    iteration = _Iteration(scores, shares, observations, _ROUNDING)
    while True:
        filled, unexplained = expectations((scores - centre) / spread, np.linalg.inv(iteration.given), shares)
        shift = shares @ filled
        covariance = (filled.T * shares) @ filled + unexplained - np.outer(shift, shift)
        growth = np.where(high > low, np.sqrt(covariance.diagonal()), 1.0)
        centre, spread, found = centre + spread * shift, spread * growth, covariance / np.outer(growth, growth)
        np.fill_diagonal(found, 1.0)
        if not iteration.goes_on(found := (found + found.T) / 2, max(*np.abs(shift), *np.abs(growth - 1))):
            break
    matrix, extent = iteration.extrapolated(found), high - low
    return Correlations(
        matrix, low + extent * centre, extent * spread, (scores - centre) / spread, shares, found,
        np.ones((size, size)), None, np.arange(size), iteration.least_overlap,
    )  # fmt: skip


def latent_correlations(values: Array, shares: Array, observations: float) -> Correlations:
    """Those of a Gaussian copula: the ones that the scores call for, and between ordinal columns the likeliest."""
    levels, size = ColumnLevels.of(values, shares), values.shape[1]
    margins, iteration = levels.margins(), _Iteration(values, shares, observations, _LATENT_FLOOR)
    unseen, expected = Unseen(margins, iteration.gappy, shares), None
    while True:
        filled, used = margins.cells(), margins
        if len(iteration.gappy):
            expected = unseen.expected(margins, np.linalg.inv(iteration.given))
            filled[expected.rows, expected.columns] = expected.scores
            margins = margins.with_gaps(expected.shares_below(shares))
        filled -= shares @ filled
        filled *= np.sqrt(shares)[:, None]
        scale = 1 / np.sqrt(levels.sums(margins.shares * used.scores**2) + TINY)
        products = (filled.T @ filled + (expected.spread if expected else 0.0)) * np.outer(scale, scale)
        covariance = margins.within_reach(products, 0.5 / (observations * iteration.both_seen))
        found, slopes = margins.latent(covariance)
        if not (expected and iteration.goes_on(found, np.abs(margins.cumulative - used.cumulative).max())):
            break
    is_free = (covariance == products) & ~iteration.is_apart
    changes, misfits = towards_likeliest(
        margins, shares, found, is_free, expected, iteration.both_missing, observations
    )
    matrix = (iteration.extrapolated(found) if expected else found) + changes
    is_exact = ~(levels.is_coarse | levels.is_coarse[:, None]) | np.eye(size, dtype=bool)
    return Correlations(
        np.where(is_exact, matrix, np.clip(matrix, -STRONGEST, STRONGEST)), np.zeros(size), (levels.sizes > 1) * 1.0,
        margins.cells(), shares, covariance, slopes, margins, np.arange(size), iteration.least_overlap, misfits,
    )  # fmt: skip
