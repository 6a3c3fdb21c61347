"""Rows that Dask holds. The graphical lasso needs only their moments."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from parsimon.data.matrix import Matrix
from parsimon.data.moments import Moments
from parsimon.data.shared_moments import SharedMoments, parts_of_folds
from parsimon.graphs.base import GraphFit, check_rows
from parsimon.graphs.gaussian.data import GaussianData
from parsimon.graphs.gaussian.definite import log_determinant
from parsimon.graphs.gaussian.problem import GaussianProblem
from parsimon.problems.study import Fold
from parsimon.runtime.types import Array, Indices, Mask, Sparse


def moments_of(matrix: Matrix, weights: Array, rows: Indices) -> Moments:
    subset = matrix if np.array_equal(rows, np.arange(len(weights))) else matrix.take_rows(rows)
    return subset.moments(np.empty((len(rows), 0)), weights[rows] / weights.max(), centred=True)


def moment_loss(moments: Moments, mean: Array, basis: Sparse) -> Callable[[Sparse], float]:
    """`mean_loss` of `(rows - mean) @ basis`, as a function of the precision."""
    offset = moments.mean - mean
    sample = basis.T @ (basis.T @ (moments.scatter / moments.weight + np.outer(offset, offset))).T
    return lambda precision: float(precision.multiply(sample).sum()) - log_determinant(precision)


def _varies(moments: Moments) -> Mask:
    """By more than rounding."""
    return np.sqrt(np.maximum(moments.scatter.diagonal(), 0) / moments.weight) > Matrix.rounding * np.abs(moments.mean)


class ChunkedGaussianData(GaussianData):
    values: Matrix
    is_chunked = True
    _shared: SharedMoments | None = None

    @cached_property
    def moments(self) -> Moments:
        return moments_of(self.values, self.weights, self.rows)

    def expect(self, folds: list[Fold]) -> None:
        if (part_of := parts_of_folds(folds, self.weights, len(self.variables))) is None:
            return
        nothing, weights = np.empty((len(part_of), 0)), self.weights / self.weights.max()
        self._shared = SharedMoments(part_of, self.values.part_moments(part_of, nothing, weights, centred=True))

    def _moments_of(self, rows: Indices) -> Moments:
        return self._shared.of(rows) if self._shared else moments_of(self.values, self.weights, rows)

    def _scaled_covariance(self, rows: Indices) -> tuple[Array, Array, Array]:
        moments = self.moments if np.array_equal(rows, self.rows) else self._moments_of(rows)
        varies = _varies(moments)
        return moments.mean, moments.scatter / moments.weight * varies * varies[:, None], varies * 1.0

    def spreads(self) -> Array:
        check_rows(self.rows)
        return self.moments.scatter.diagonal() * _varies(self.moments)

    def held_out(self, problem: GaussianProblem, rows: Indices) -> Callable[[GraphFit], float]:
        loss = moment_loss(self._moments_of(rows), problem.mean, problem.basis)
        return lambda fit: loss(fit.parameters)
