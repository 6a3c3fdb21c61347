"""Partial correlations, with their standard errors on Fisher's scale.

Between nodes of several columns, it is the largest that any two combinations of them have: the first canonical one.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import fdtrc, fdtri

from parsimon.data.noise import Noise
from parsimon.data.whitening import Whitening, sums_by
from parsimon.graphs.base import Estimated, Nodewise
from parsimon.graphs.gaussian.correlations import definite
from parsimon.graphs.gaussian.influence import Influence
from parsimon.graphs.holm import FISHER, ROWS_PER_COLUMN, normal_chances
from parsimon.graphs.memory import shared_memory
from parsimon.runtime.cached import cached_property
from parsimon.runtime.errors import Unsupported
from parsimon.runtime.threads import checkpoint, slices
from parsimon.runtime.types import EPS, TINY, Array, Indices

_RIDGE = 1e-10  # on a unit diagonal, for columns that are dependent
_SINGULAR = 1e7  # on the diagonal of the inverse
_MOST_COARSE, _MOST_GAPPY = 150, 60  # columns: the work grows as their third and fourth power
_MOST_LEVERAGE = 0.9  # past it, a residual is too small to scale up
_BATCH_ENTRIES = 2**23
_STRETCH, _FEWEST_STRETCHES = 10, 4  # a stretch of time is so many times as long as the rows' memory


class Sizes(NamedTuple):
    """Of some pairs of nodes."""

    estimates: Array
    errors: Array  # of their inverse hyperbolic tangents
    freedoms: Array
    ranks: Array  # how many pairs of columns each stands for

    @property
    def ratios(self) -> Array:
        return np.abs(np.arctanh(self.estimates)) / self.errors

    @property
    def chances(self) -> Array:
        """That a pair with no edge gives as much. Scheffe's bound allows for the choice of combinations."""
        return fdtrc(self.ranks, self.freedoms, self.ratios**2 / self.ranks)

    def ends(self, tail: float) -> tuple[Array, Array]:
        halves = self.errors * np.sqrt(self.ranks / fdtri(self.freedoms, self.ranks, tail))
        return np.tanh(np.arctanh(self.estimates) - halves), np.tanh(np.arctanh(self.estimates) + halves)


class _Residuals(NamedTuple):
    """The combinations of all columns that are the two ends' residuals, of variance 1: (pairs, columns)."""

    first: Array
    second: Array
    correlations: Array
    ranks: Array


class Partials(ABC):
    """Of each pair of nodes, given all the other columns. Rows in one of the `blocks` may depend on each other."""

    _blocks: list[Indices]
    is_coarse = False  # if so, the model of the variance is only a rough one
    _is_whitened = False  # if so, blocks are only a check on the model of the noise

    def __init__(self, matrix: Array, node_of: Indices, observations: float, noise: Noise | None) -> None:
        self._inverse, self._node_of = np.linalg.inv(matrix + _RIDGE * np.eye(len(matrix))), node_of
        self._observations, self._counts = observations, None if noise is None else noise.counts
        self.spare, self.rows_per_column = max(observations - len(matrix) + 1, 1.0), observations / len(matrix)

    @property
    def is_singular(self) -> bool:
        return bool(self._inverse.diagonal().max() > _SINGULAR)

    @cached_property
    def estimates(self) -> Array:
        """Between columns."""
        size = int(np.count_nonzero(self._node_of >= 0))
        scale = self._inverse.diagonal()[:size] ** -0.5
        return np.clip(-self._inverse[:size, :size] * scale * scale[:, None] + 2 * np.eye(size), -1, 1)

    @abstractmethod
    def _by_row(self, residuals: _Residuals) -> tuple[Array, Array, Array]:
        """Each row's influence on the correlations, and its share of their evidence. Also their variance, in rows."""

    def _discount(self, rows: Array) -> Array | float:
        """For the variance that so many rows show. As in the search's tests, it counts beyond its own error."""
        return 1.0 if self.is_coarse else 1 + np.sqrt(2 / rows)

    @property
    @abstractmethod
    def _rooted(self) -> Array:
        """(columns, rows): the scores, each row times the root of its share of the weight."""

    @cached_property
    def _jackknife_factors(self) -> list[Array]:
        """For the rows' terms, and then for those of each kind of block, whose own leverage shrinks their residuals.

        `spare` allows for the mean leverage of a row, so only what exceeds that counts.
        """
        values = self._rooted
        white = np.linalg.inv(np.linalg.cholesky(values @ values.T + _RIDGE * np.eye(len(values)))) @ values
        leverages = [np.square(white).sum(axis=0) / self._counts]
        leverages += [np.square(sums_by(by, white)).sum(axis=0) / np.bincount(by).clip(1) for by in self._blocks]
        usual = len(values) / self._observations
        return [np.maximum((1 - usual) / (1 - own.clip(max=_MOST_LEVERAGE)), 1) for own in leverages]

    def _residuals(self, pairs: Indices) -> _Residuals:
        inverse, order = self._inverse, np.argsort(self._node_of, kind="stable")
        starts, stops = (np.searchsorted(self._node_of[order], pairs, side) for side in ("left", "right"))
        ranks, columns = (stops - starts).prod(axis=1), order[starts]
        ends = inverse[columns] / np.sqrt(inverse.diagonal()[columns, None])
        correlations = -ends[np.arange(len(pairs)), 0, columns[:, 1]] / np.sqrt(inverse.diagonal()[columns[:, 1]])
        for pair in np.flatnonzero(ranks > 1).tolist():
            blocks = [order[start:stop] for start, stop in zip(starts[pair], stops[pair], strict=True)]
            roots = [np.linalg.inv(np.linalg.cholesky(inverse[np.ix_(block, block)])) for block in blocks]
            left, sizes, right = np.linalg.svd(-roots[0] @ inverse[np.ix_(*blocks)] @ roots[1].T)
            ends[pair] = left[:, 0] @ roots[0] @ inverse[blocks[0]], right[0] @ roots[1] @ inverse[blocks[1]]
            correlations[pair] = sizes[0]
        return _Residuals(ends[:, 0], ends[:, 1], np.clip(correlations, EPS - 1, 1 - EPS), ranks)

    def influences(self, pairs: Indices) -> Array:
        """(pairs, rows). They add up to about the errors on Fisher's scale."""
        if self._counts is None:
            raise Unsupported("only the covariance matrix is at hand, and not its rows")
        return np.vstack([self._by_row(self._residuals(pairs[part]))[0] for part in self._batches(len(pairs))])

    def _batches(self, count: int) -> Iterable[slice]:
        return slices(count, _BATCH_ENTRIES // (len(self._inverse) if self._counts is None else len(self._counts)))

    def sizes(self, pairs: Indices) -> Sizes:
        return Sizes(*np.hstack([self._sizes(self._residuals(pairs[part])) for part in self._batches(len(pairs))]))

    def _sizes(self, residuals: _Residuals) -> Sizes:
        """Each variance is the largest of the model's, the rows' own and the blocks'."""
        checkpoint()
        freedoms, counts = np.full(len(residuals.ranks), FISHER * self.spare), self._counts
        if counts is None:
            return Sizes(residuals.correlations, 0 * freedoms + self.spare**-0.5, freedoms, residuals.ranks)
        terms, shares, variances = self._by_row(residuals)
        of_rows, *of_blocks = self._jackknife_factors
        rows, own = 1 / (shares**2 @ (1 / counts)), self._observations * (terms**2 @ (of_rows**2 / counts))
        variances = np.maximum(variances, own / self._discount(rows)) / self.spare
        freedoms = np.minimum(freedoms, rows**2)  # a few outliers are no evidence
        for labels, factors in zip(self._blocks, of_blocks, strict=True):
            blocks = 1 / np.square(sums_by(labels, shares)).sum(axis=1)  # how many there are, in effect
            own = np.square(sums_by(labels, terms)) @ factors**2 * self._observations / self.spare
            if self._is_whitened:
                own /= self._discount(blocks)
            else:
                freedoms = np.minimum(freedoms, np.maximum(blocks - 1, 1))
                own *= blocks / np.maximum(blocks - 1, EPS)
            variances = np.maximum(variances, own)
        return Sizes(residuals.correlations, np.sqrt(variances), freedoms, residuals.ranks)

    def rough_chances(self, pairs: Indices, inflation: float = 1.0) -> Array:
        """For pairs of columns, if their variance is so many times that of normal rows. It reads no row."""
        return normal_chances(self.estimates[*pairs.T], self.spare, inflation)


class _OfRows(Partials):
    """Pearson's, of whole rows."""

    def __init__(self, rows: Nodewise, columns: Indices, whitening: Whitening, blocks: list[Indices]) -> None:
        values, node_of, shares = rows.values.T[columns], rows.node_of[columns], rows.weights / rows.weights.sum()
        if rows.noise is not None:
            values = np.vstack([values - (values @ shares)[:, None], np.ones(len(shares))])
            node_of = np.append(node_of, -1)
        values *= np.sqrt(shares) / (np.abs(values).max(axis=1, keepdims=True) + TINY)
        if whitening.stages:
            values, self._is_whitened = whitening.columns(values[:, None])[:, 0], True
        values /= np.sqrt(np.vecdot(values, values) + TINY)[:, None]
        self._values, self._blocks = values, blocks
        super().__init__(values @ values.T, node_of, rows.observations, rows.noise)

    @property
    def _rooted(self) -> Array:
        return self._values

    def _by_row(self, residuals: _Residuals) -> tuple[Array, Array, Array]:
        first, second = (end @ self._values for end in residuals[:2])
        for end in first, second:  # the ridge shortens those of dependent columns
            end /= np.sqrt(np.vecdot(end, end) + TINY)[:, None]
        correlations, shares = residuals.correlations[:, None], (first**2 + second**2) / 2
        return (first * second + correlations * shares) / (1 - correlations**2), shares, np.ones(len(shares))


class _OfEstimate(Partials):
    """Of latent correlations, or of rows with gaps."""

    def __init__(self, estimated: Estimated, columns: Indices | None, blocks: list[Indices]) -> None:
        found, node_of, noise = estimated.correlations, estimated.node_of, estimated.noise
        if columns is not None:
            found, node_of = found.take(columns), node_of[columns]
        matrix = definite(found.matrix, found.floor)
        super().__init__(matrix, node_of, noise.observations, noise)
        self._found, self._blocks, self._has_mild_memory = found, blocks, estimated.has_mild_memory
        self.is_coarse = found.is_coarse
        self.rows_per_column *= found.efficiency(self._inverse.diagonal())

    @cached_property
    def influence(self) -> Influence | None:
        try:
            return Influence(self._found)
        except np.linalg.LinAlgError:
            return None

    @property
    def _rooted(self) -> Array:
        return self._found.centred.T * np.sqrt(self._found.shares)

    def _batches(self, count: int) -> Iterable[slice]:
        return slices(count, _BATCH_ENTRIES // max(len(self._found.shares), self._inverse.size))

    def _by_row(self, residuals: _Residuals) -> tuple[Array, Array, Array]:
        (first, second, correlations, _), weights = residuals, self._found.shares
        if self.influence is None:
            even = np.tile(weights, (len(first), 1))
            return 0 * even, even, np.full(len(first), np.inf)
        half = correlations[:, None] / 2
        gradients = first[:, :, None] * (second + half * first)[:, None] + (half * second)[:, :, None] * second[:, None]
        gradients = (gradients + gradients.mT) / (2 * (1 - correlations**2))[:, None, None]
        terms, variances = self.influence.of(gradients)
        shares = np.square(first @ self.influence.filled) + np.square(second @ self.influence.filled)
        shares *= weights / (shares @ weights + TINY)[:, None]
        return terms * weights, shares, np.maximum(variances, 1.0)

    @cached_property
    def _memory(self) -> Array:
        """What it adds to the variance, for the first column of each node."""
        added = np.zeros((len(self._inverse),) * 2)
        if self._has_mild_memory and self.influence:
            shared = shared_memory(self._inverse @ self.influence.filled)
            firsts = (self._node_of[:, None] == self._node_of).argmax(axis=1)
            np.maximum.at(added, (firsts[:, None], firsts), shared)
        return added

    def sizes(self, pairs: Indices) -> Sizes:
        sizes, firsts = super().sizes(pairs), (pairs.T[:, :, None] == self._node_of).argmax(axis=2)
        return sizes._replace(errors=sizes.errors * np.sqrt(1 + self._memory[*firsts]))


class Sampling:
    """The partial correlations of a graph's rows, among any of its nodes. `noise` has what dependence they show."""

    def __init__(self, rows: Nodewise, noise: Noise | None = None) -> None:
        self._rows, self._blocks = rows, [] if noise is None else _independent_blocks(noise)
        if rows.estimated:
            self._columns = np.arange(len(rows.estimated.node_of))
        else:
            self._columns = rows.without_references()
        self._node_of = rows.estimated.node_of if rows.estimated else rows.node_of[self._columns]

    @property
    def has_single_columns(self) -> bool:
        """Whether each node is one column of numbers, and they come in order."""
        return not self._rows.categorical and np.array_equal(self._node_of, np.arange(len(self._node_of)))

    def among(self, nodes: Collection[int], whitening: Whitening | None = None) -> Partials:
        """`whitening` is that of a regression on them."""
        columns, estimated = self._columns[np.isin(self._node_of, list(nodes))], self._rows.estimated
        if estimated:
            return _OfEstimate(estimated, columns, self._blocks)
        if whitening is None or whitening.is_sorted or not whitening.stages:
            return _OfRows(self._rows, columns, Whitening(), self._blocks)
        blocks = [whitening.clusters.sets.labels if whitening.clusters else None, whitening.stretches]
        return _OfRows(self._rows, columns, whitening, [labels for labels in blocks if labels is not None])

    def whole(self) -> Partials:
        """Among all the nodes."""
        estimated, size = self._rows.estimated, len(self._columns)
        too_few = Unsupported(f"the rows are too few to hold {size - 2:,} other columns fixed")
        if not estimated:
            if ROWS_PER_COLUMN * size > self._rows.observations:
                raise too_few
            return _OfRows(self._rows, self._columns, Whitening(), self._blocks)
        found = estimated.correlations
        if size > (most := _MOST_GAPPY if found.has_gaps else _MOST_COARSE):
            raise Unsupported(f"it takes too long to hold more than {most} such columns fixed")
        if not found.spread.all():
            raise Unsupported("a column is constant")
        partials = _OfEstimate(estimated, None, self._blocks)
        if partials.rows_per_column < ROWS_PER_COLUMN:
            raise too_few
        if definite(found.matrix, found.floor) is not found.matrix:
            raise Unsupported("some column is all but a combination of the others")
        if found.least_overlap * estimated.noise.observations < size or partials.influence is None:
            raise Unsupported("some columns are too seldom observed together")
        return partials


def _independent_blocks(noise: Noise) -> list[Indices]:
    """Clusters, and stretches of time that are much longer than the rows' memory."""
    whitening, schedule = noise.whitening, noise.schedule
    blocks = [whitening.clusters.sets.labels] if whitening.clusters else []
    if whitening.is_in_time and schedule is not None:
        count = min(int(noise.observations / _STRETCH), schedule.stretches.max() + 1)
        blocks.append(schedule.periods(max(count, _FEWEST_STRETCHES)))
    return blocks


def partials_of(problem: Any) -> Partials:
    """Among all the nodes, if the rows are enough."""
    sampling = Sampling(problem.nodewise(), problem.evident_noise)
    if not sampling.has_single_columns:
        raise Unsupported("each node must be one column of numbers")
    partials = sampling.whole()
    if partials.is_singular:
        raise Unsupported("some column is constant, or a combination of the others")
    return partials
