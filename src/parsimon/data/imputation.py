"""What the cells that were observed say of those that were not.

A gap that holds its column's mean leaves that column's effect in the residuals, for a correlated one to take up. The
best linear prediction from the rest of its row leaves nothing that those other cells could explain.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from parsimon.data.block import dense
from parsimon.data.dense import DenseMatrix
from parsimon.data.gaps import Gaps
from parsimon.data.matrix import Matrix, side_by_side
from parsimon.data.repeated import repeated
from parsimon.data.schedule import Schedule
from parsimon.data.sparse import SparseMatrix
from parsimon.data.whitening import sums_by
from parsimon.numerics.linalg import solve_semidefinite
from parsimon.runtime.threads import checkpoint, slices
from parsimon.runtime.types import TINY, Array, Indices, Mask

_RIDGE = 1e-6  # on a unit diagonal, for columns that are dependent, as a category's levels are
_MOST_STEPS = 20
_SETTLED = 0.02  # in the mean log variance of a column given the rest. To go on would only fit the noise
_REFILLS = 5  # each leaves of the error about the share of cells that are gaps
_BATCH_ENTRIES, _SAMPLE_ENTRIES, _FEWEST_ROWS = 2**20, 2**24, 2000
_CLEAR = 4.0  # standard errors, for other rows to have a say


def conditionals(is_gap: Mask, precision: Array) -> Iterator[tuple[Indices, Indices, Array]]:
    """For rows with equally many gaps: the rows, their gaps' columns, and the covariance of those given the rest."""
    counts = is_gap.sum(axis=1)
    for count in np.unique(counts[counts > 0]).tolist():
        alike = np.flatnonzero(counts == count)
        for part in slices(len(alike), max(_BATCH_ENTRIES // count**2, 1)):
            checkpoint()
            columns = is_gap[alike[part]].nonzero()[1].reshape(-1, count)
            yield alike[part, None], columns, np.linalg.inv(precision[columns[:, :, None], columns[:, None]])


def scattered(blocks: Array, columns: Indices, size: int) -> Array:
    """The sum of square blocks, each in its own columns of a matrix."""
    places = columns[:, :, None] * size + columns[:, None]
    return np.bincount(places.ravel(), blocks.ravel(), size**2).reshape(size, size)


def expectations(values: Array, precision: Array, weights: Array | None = None) -> tuple[Array, Array]:
    """Centred rows with each NaN at its expectation, and the weighted sum of the covariances that this leaves out."""
    is_gap, size = np.isnan(values), len(precision)
    values, spread = np.where(is_gap, 0.0, values), np.zeros((size, size))
    slopes = values @ precision
    for rows, columns, covariances in conditionals(is_gap, precision):
        values[rows, columns] = -np.einsum("nij,nj->ni", covariances, slopes[rows, columns])
        spread += scattered(covariances if weights is None else covariances * weights[rows, None], columns, size)
    return values, spread


def _gaussian(values: Array) -> tuple[Array, Array]:
    """The mean and precision of standardized rows with NaN in their gaps, by the EM algorithm."""
    identity, last = np.eye(values.shape[1]), 0.0
    mean, precision = np.zeros(len(identity)), identity
    for _ in range(_MOST_STEPS):
        expected, spread = expectations(values - mean, precision)
        mean, expected = mean + expected.mean(axis=0), expected - expected.mean(axis=0)
        precision = np.linalg.inv((expected.T @ expected + spread) / len(values) + _RIDGE * identity)
        sharpness = float(np.log(precision.diagonal()).mean())
        if abs(sharpness - last) < _SETTLED and last:
            break
        last = sharpness
    return mean, precision


@dataclass(frozen=True, eq=False)
class Imputation:
    """The `core` columns are predicted from each other, and all others with gaps from those."""

    gaps: Gaps
    core: Indices
    centre: Array
    spread: Array
    precision: Array  # of the core, in those units
    gappy: Indices  # the columns that have gaps
    slopes: Array  # (gappy, the core and a constant)

    @classmethod
    def learn(cls, gaps: Gaps, core: Indices, gappy: Indices) -> "Imputation":
        sample, columns = gaps.unfilled, np.append(core, gappy)
        if sample.shape[0] > (most := max(_SAMPLE_ENTRIES // len(columns), _FEWEST_ROWS)):
            sample = sample.take_rows(np.linspace(0, sample.shape[0] - 1, most).astype(int))
        values = _read(sample, columns) - gaps.fills[columns]
        own, others = values[:, : len(core)], values[:, len(core) :]
        spread = np.sqrt(np.nansum(own**2, axis=0) / np.maximum(np.isfinite(own).sum(axis=0), 1))
        spread[spread == 0] = 1.0
        mean, precision = _gaussian(own / spread)
        predictors = np.column_stack([expectations(own / spread - mean, precision)[0], np.ones(len(own))])
        projector, is_gap = solve_semidefinite(predictors.T @ predictors, predictors.T), np.isnan(others)
        slopes = np.zeros((len(core) + 1, len(gappy)))
        for _ in range(_REFILLS):
            slopes = projector @ np.where(is_gap, predictors @ slopes, others)
        slopes[-1] += gaps.fills[gappy]
        centre = gaps.fills[core] + spread * mean
        _, among_core, among_gappy = np.intersect1d(core, gappy, return_indices=True)
        slopes[:, among_gappy] = np.vstack([np.diag(spread), centre])[:, among_core]
        return cls(gaps, core, centre, spread, precision, gappy, slopes.T)

    def matrix(self, schedule: Schedule) -> Matrix:
        """As `Gaps.matrix`. On Dask each row is filled by itself."""
        unfilled = self.gaps.unfilled
        model = self.core, self.centre, self.spread, self.precision, self.gappy, self.slopes
        fill = partial(_fill, *model, None if unfilled.is_chunked else schedule)
        return repeated(unfilled.viewed(fill, unfilled.shape[1]), self.gaps.copies)

    def variances(self, coefs: Array) -> Array:
        """Of what each row's gaps leave unknown of `X @ coefs.T`, summed. `coefs` is on the core."""
        core, precision, coefs = self.core, self.precision, coefs * self.spread

        def of_rows(matrix: Matrix) -> Array:
            found = np.zeros(matrix.shape[0])
            for rows, columns, covariances in conditionals(np.isnan(_read(matrix, core)), precision):
                found[rows[:, 0]] = np.einsum("sni,nij,snj->n", coefs[:, columns], covariances, coefs[:, columns])
            return found

        return self.gaps.unfilled.total(of_rows, combine=side_by_side)


def _read(matrix: Matrix, columns: Indices) -> Array:
    return matrix.total(lambda rows: dense(rows.columns(columns)), combine=side_by_side).T


def _fill(
    core: Indices, centre: Array, spread: Array, precision: Array, gappy: Indices, slopes: Array,
    schedule: Schedule | None, matrix: Matrix,
) -> Matrix:  # fmt: skip
    values = (_read(matrix, core) - centre) / spread
    expected = expectations(values, precision)[0]
    if schedule is not None:
        surprises = expected @ precision / precision.diagonal()
        expected += _from_other_rows(surprises.T, np.isfinite(values.T), schedule).T
    predictors, block = np.column_stack([expected, np.ones(len(expected))]), matrix.columns(np.arange(matrix.shape[1]))
    cells = block.data if matrix.is_sparse else block.reshape(-1)
    places = np.flatnonzero(np.isnan(cells))
    if matrix.is_sparse:
        columns, rows = np.searchsorted(block.indptr, places, side="right") - 1, block.indices[places]
    else:
        columns, rows = np.divmod(places, matrix.shape[0])
    which = np.searchsorted(gappy[:-1], columns)  # a column that the problem does not use may take any fill
    for part in slices(len(places), _BATCH_ENTRIES // predictors.shape[1]):
        cells[places[part]] = np.vecdot(slopes[which[part]], predictors[rows[part]])
    filled = SparseMatrix(block.T) if matrix.is_sparse else DenseMatrix(block.T)
    filled.rounding = matrix.rounding
    return filled


def _from_other_rows(surprises: Array, is_seen: Mask, schedule: Schedule) -> Array:
    """For each gap, what its column's surprises in the same cluster, on the same date, and just before and after say.

    A test for dependent rows compares each with those, so a fill must leave nothing that they could explain either.
    """
    guides = [_neighbours(surprises, schedule) / np.maximum(_neighbours(is_seen * 1.0, schedule), 1)]
    for labels in (labels for labels in (schedule.clusters, schedule.dates) if labels is not None):
        totals, counts = (sums_by(labels, values)[:, labels] - values for values in (surprises, is_seen * 1.0))
        guides.append(totals / np.maximum(counts, 1))
    shifts = np.zeros(surprises.shape)
    for shift, own, seen, guide in zip(shifts, surprises, is_seen, np.stack(guides, axis=1), strict=True):
        gram, cross = guide[:, seen] @ guide[:, seen].T, guide[:, seen] @ own[seen]
        weights = solve_semidefinite(gram, cross)
        # Each pair of rows counts twice in `cross`, which doubles its variance.
        if math.sqrt(max(seen.sum() * (weights @ cross) / (2 * own @ own + TINY), 0)) > _CLEAR:
            shift[~seen] = weights @ guide[:, ~seen]
    return shifts


def _neighbours(values: Array, schedule: Schedule) -> Array:
    """The sum of the values just before and after each, in its series."""
    ordered, follows = values[:, schedule.order], schedule.ages[1:] > 0
    sums = np.zeros(values.shape)
    sums[:, 1:] = ordered[:, :-1] * follows
    sums[:, :-1] += ordered[:, 1:] * follows
    return schedule.unordered(sums)
