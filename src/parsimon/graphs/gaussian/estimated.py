"""The graphical lasso on latent correlations, or on rows with gaps."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from parsimon.data.data import Data
from parsimon.data.dense import DenseMatrix
from parsimon.data.imputation import conditionals, expectations
from parsimon.data.matrix import Matrix
from parsimon.engine.solution import Limits
from parsimon.graphs.base import Estimated, Nodewise, Shuffled
from parsimon.graphs.gaussian.correlations import Correlations, definite, latent_correlations, pearson_correlations
from parsimon.graphs.gaussian.problem import WithoutRows, mean_loss, sample_loss
from parsimon.runtime.cached import cached_property
from parsimon.runtime.remembered import remember_last
from parsimon.runtime.types import Array, Indices, Sparse

_WORK_PER_CELL = 2000  # operations, for one estimate from whole rows; EM takes about ten such steps

# A fit and its verdict ask for the same estimate in turn.
_latent, _pearson = remember_last(latent_correlations), remember_last(pearson_correlations)


def observed_loss(precision: Array, centred: Array, weights: Array) -> float:
    """`mean_loss`, with each row's gaps integrated out of the density."""
    loss = mean_loss(sp.csr_array(precision), expectations(centred, precision)[0], weights)
    for rows, _, covariances in conditionals(np.isnan(centred), precision):
        loss -= float(weights[rows[:, 0]] @ np.linalg.slogdet(2 * np.pi * covariances)[1] / weights.sum())
    return loss


@dataclass(eq=False, kw_only=True)
class EstimatedProblem(WithoutRows):
    """`values` has NaN in its gaps. Any rows are ranked and filled among themselves alone."""

    is_latent: bool

    @cached_property
    def found(self) -> Correlations:
        estimate, weights = _latent if self.is_latent else _pearson, self.part.weights
        return estimate(self.values[self.used], weights / weights.sum(), self.part.noise.observations)

    @cached_property
    def estimated(self) -> Estimated | None:
        """With no gaps and few ties, normal scores serve as well as the latent values (Klaassen and Wellner, 1997)."""
        is_plain = not (self.found.is_coarse or self.found.has_gaps)
        return None if is_plain else Estimated(self.found, self.node_of, self.part.noise)

    @cached_property
    def observations(self) -> float:
        return self.noise.observations * self.found.efficiency()

    @property
    def sample_size(self) -> float:
        return max(self.noise.observations, self.part.size)

    def with_dependence(self, with_design_effect: bool = False) -> "EstimatedProblem":
        problem = super().with_dependence(with_design_effect)
        vars(problem)["found"] = self.found  # the rows are the same
        return problem

    def _scaled_covariance(self) -> tuple[Array, Array, Array]:
        found, varies = self.found, self.found.spread > 0
        matrix = definite(found.matrix) if self.estimated else found.matrix
        return found.mean, matrix * varies * varies[:, None], found.spread

    def held_out_loss(self, rows: Indices) -> Callable[[Sparse], float]:
        mean, basis = self.engine.mean, self.engine.basis
        if self.is_latent:
            return sample_loss(self.on(rows).found.matrix, mean, basis)
        found = self.on(rows).found
        offset = np.where(np.isnan(self.values[rows]).all(axis=0), 0.0, found.mean - mean)
        return sample_loss(found.matrix * np.outer(found.spread, found.spread), offset, basis)

    def misfits(self) -> list[tuple[Any, Any]]:
        return [(self.variables[j], self.variables[k]) for j, k in self.found.misfits]

    def columns(self) -> tuple[Matrix, Indices]:
        return DenseMatrix(self.found.centred), self.node_of

    def nodewise(self) -> Nodewise:
        if not self.estimated:
            return Nodewise(self.found.scores, self.node_of, self.part.weights, self.noise, self.observations)
        worth = self.evident_noise.observations * self.found.efficiency()
        return super().nodewise()._replace(observations=max(worth - 1, 1), estimated=self.estimated)

    def null_model(self, limits: Limits) -> Shuffled:
        rows = Nodewise(self.values[self.used], self.node_of, self.part.weights, None, self.noise.observations)
        data = Data(self.part.size, {"sample_weight": rows.weights / rows.weights.max()})
        plain = replace(self, data=data, rows=None, known_noise=None)
        work = 2e7 + rows.values.size * _WORK_PER_CELL * (10 if self.found.has_gaps else 1)
        return Shuffled(rows, lambda values: replace(plain, values=values), rows.observations, work)
