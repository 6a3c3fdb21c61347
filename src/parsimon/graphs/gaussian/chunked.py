"""Rows that Dask holds. The graphical lasso needs only their moments."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from parsimon.data.data import PAIRED, Data
from parsimon.data.matrix import Matrix
from parsimon.data.moments import Moments, merge
from parsimon.data.shared_moments import Fold, SharedMoments, parts_of_folds
from parsimon.graphs.base import Nodewise, all_columns, check_rows, gathered, glimpse_of
from parsimon.graphs.gaussian.problem import WithoutRows, sample_loss
from parsimon.runtime.types import Array, Indices, Mask, Sparse

_FETCHED_ENTRIES = 2**24


def moments_of(matrix: Matrix, weights: Array, rows: Indices) -> Moments:
    subset = matrix if np.array_equal(rows, np.arange(len(weights))) else matrix.take_rows(rows)
    return subset.moments(np.empty((len(rows), 0)), weights[rows] / weights.max(), centred=True)


def first_look(data: Data) -> tuple[Moments, Array]:
    """The moments of the rows and the first few of them, in one pass."""
    part, count = data.used, glimpse_of(data.matrix)

    def of_tile(tile: Matrix, weights: Array) -> tuple[Moments, Array]:
        head = tile.take_rows(np.arange(min(count, len(weights))))
        return tile.moments(np.empty((len(weights), 0)), weights, centred=True), all_columns(head)

    def combine(results: Sequence[tuple[Moments, Array]]) -> tuple[Moments, Array]:
        moments, heads = zip(*results, strict=True)
        return merge(moments), np.hstack(heads)[:, :count]

    moments, head = part.matrix.total(of_tile, part.weights / part.weights.max(), combine=combine)
    return moments, head.T


def moment_loss(moments: Moments, mean: Array, basis: Sparse) -> Callable[[Sparse], float]:
    """`mean_loss` of `(rows - mean) @ basis`, as a function of the precision."""
    return sample_loss(moments.scatter / moments.weight, moments.mean - mean, basis)


def _varies(moments: Moments) -> Mask:
    """By more than rounding."""
    return np.sqrt(np.maximum(moments.scatter.diagonal(), 0) / moments.weight) > Matrix.rounding * np.abs(moments.mean)


@dataclass(eq=False, kw_only=True)
class ChunkedGaussian(WithoutRows):
    """`values` is a `Matrix`."""

    moments: Moments  # of all the rows
    head: Array  # the first of them
    shared: SharedMoments | None = None

    def expecting(self, alphas: int, folds: Sequence[Fold] = ()) -> Self:
        weights = self.data.weights
        if not folds or (part_of := parts_of_folds(folds, weights, len(self.variables))) is None:
            return self
        parts = self.values.part_moments(part_of, np.empty((len(part_of), 0)), weights / weights.max(), centred=True)
        return replace(self, shared=SharedMoments(part_of, parts))

    def _moments_of(self, rows: Indices) -> Moments:
        return self.shared.of(rows) if self.shared else moments_of(self.values, self.data.weights, rows)

    def _scaled_covariance(self) -> tuple[Array, Array, Array]:
        moments = self.moments if self.rows is None else self._moments_of(self.used)
        varies = _varies(moments)
        return moments.mean, moments.scatter / moments.weight * varies * varies[:, None], varies * 1.0

    def columns(self) -> tuple[Matrix, Indices]:
        return self.part.matrix, self.node_of

    def first_rows(self) -> Array:
        return self.head if self.data.row_values.keys().isdisjoint(PAIRED) else super().first_rows()

    def nodewise(self) -> Nodewise:
        """Dependent rows cannot be stood in for. As many as fit in memory are fetched: whole series, or their start."""
        if not self.dependent_noise().whitening.stages:
            return super().nodewise()
        rows = np.arange(self.part.size)[self.part.schedule.order][: _FETCHED_ENTRIES // len(self.node_of)]
        part = self.part.take(rows := np.sort(rows))
        return Nodewise(
            gathered(self.part.matrix, rows), self.node_of, part.weights, part.noise, part.noise.observations
        )

    def spreads(self) -> Array:
        check_rows(self.used)
        return self.moments.scatter.diagonal() * _varies(self.moments)

    def held_out_loss(self, rows: Indices) -> Callable[[Sparse], float]:
        return moment_loss(self._moments_of(rows), self.engine.mean, self.engine.basis)
