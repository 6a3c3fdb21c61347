"""The mixed model's problem: continuous columns, and indicators of the levels of the others."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from parsimon.data.data import Data
from parsimon.data.dense import DenseMatrix
from parsimon.data.layout import Layout
from parsimon.data.matrix import Matrix
from parsimon.data.noise import Noise
from parsimon.engine.composite import Point
from parsimon.engine.solution import Limits
from parsimon.graphs.base import Estimated, GraphFit, GraphProblem, Nodewise, Shuffled, true_range
from parsimon.graphs.mixed.coding import Coding
from parsimon.graphs.mixed.completion import CompletedRows, completed
from parsimon.graphs.mixed.engine import LIKELIHOODS, MixedEngine
from parsimon.problems.base import Proof, single
from parsimon.runtime.cached import cached_property
from parsimon.runtime.errors import NoSolutionError, listing
from parsimon.runtime.types import Array, Indices, Mask


@dataclass(eq=False, kw_only=True)
class MixedProblem(GraphProblem):
    indicators: Array
    layout: Layout
    likelihood: str
    is_signed: Mask  # which nodes have two ends that are not mere labels

    def warn_of_oddities(self) -> None:
        varies = np.bincount(self.layout.sources, true_range(self.indicators[self.used]) > 0)
        if constant := [self.names[j] for j in np.flatnonzero(varies == 0)]:
            warnings.warn(f"Constant, and so left with no edges: {listing(map(repr, constant))}.", stacklevel=4)

    @cached_property
    def observations(self) -> float:
        return self._fewest_rows()

    def _fewest_rows(self) -> float:
        """Weights that favour a rare level leave its column with fewer rows, in effect. The fewest count."""
        noises = [self.noise]
        for node in self.layout.levels if self.noise.is_uneven else ():
            own = np.nan_to_num(self.indicators[np.ix_(self.used, self.layout.sources == node)])
            noises.append(self.noise.given(((own - np.average(own, 0, self.part.weights)) ** 2).sum(axis=1)))
        return min(noise.observations for noise in noises)

    def whole_rows(self) -> tuple[Array, Array]:
        """Those in use, and their weights."""
        return self.indicators[self.used], self.part.weights

    @cached_property
    def engine(self) -> MixedEngine:
        indicators, weights = self.whole_rows()
        weights = weights / self.data.weights.max()
        coding = Coding.of(indicators, weights, self.layout)
        likelihood = LIKELIHOODS[self.likelihood](coding, coding.features(indicators), weights)
        return MixedEngine(likelihood, len(self.names), self.observations)

    def held_out_loss(self, rows: Indices) -> Callable[[Array], float]:
        """A row with a level that the fit never saw has an infinite loss at every alpha, so it is left out."""
        coding, (indicators, weights) = self.engine.coding, self.on(rows).whole_rows()
        if not (is_known := coding.is_known(indicators)).any():
            raise NoSolutionError("No held-out row has only levels that the fit has seen.")
        likelihood = LIKELIHOODS[self.likelihood](coding, coding.features(indicators[is_known]), weights[is_known])
        return lambda matrix: likelihood.evaluate(matrix)[0]

    def columns(self) -> tuple[Matrix, Indices]:
        return DenseMatrix(self.indicators).take_rows(self.used), self.layout.sources

    def nodewise(self) -> Nodewise:
        values, layout = self.indicators[self.used], self.layout
        return Nodewise(values, layout.sources, self.part.weights, self.noise, self.observations, layout.levels)

    def null_model(self, limits: Limits) -> Shuffled:
        data = Data(self.part.size, {"sample_weight": self.part.weights / self.part.weights.max()})
        return Shuffled(
            self.nodewise(), lambda values: replace(self, data=data, indicators=values), self.observations, 2e7
        )

    def point_of(self, result: Any) -> Point:
        coding, fitted = self.engine.coding, Coding.of_moments(result.means, result.sds, result.layout)
        if self.layout.levels != result.layout.levels or not np.array_equal(coding.node_of, fitted.node_of):
            raise ValueError("X does not have the levels, or the constant columns, that the model was fitted on.")
        couplings = result.couplings.to_numpy()
        matrix = coding.from_centred(couplings, result.centred_fields + couplings @ (coding.mean - result.means))
        return single(result.alpha, GraphFit(result.pairs, matrix)).point(0)

    def prove(self, point: Point, tol: float) -> Proof:
        return replace(super().prove(point, tol), gap_kind="bound" if point.alpha else "residual")


class GappyMixedProblem(MixedProblem):
    """`indicators` has NaN in its gaps. Any rows are completed among themselves alone."""

    @cached_property
    def _completion(self) -> CompletedRows:
        values, layout = self.indicators[self.used], self.layout
        if len(unseen := np.flatnonzero(np.isnan(values).all(axis=0))):  # in a fold, the column is then a constant
            lenders = self.data.rows[np.isnan(self.indicators[np.ix_(self.data.rows, unseen)]).argmin(axis=0)]
            values[:, unseen] = self.indicators[lenders, unseen]
        return completed(values, layout.sources, layout.levels, self.part.weights, self.part.noise)

    @property
    def estimated(self) -> Estimated:
        return self._completion.estimated

    def whole_rows(self) -> tuple[Array, Array]:
        return self._completion[:2]

    @cached_property
    def observations(self) -> float:
        return self._fewest_rows() * self.estimated.correlations.efficiency()

    @property
    def sample_size(self) -> float:
        return max(self.noise.observations, self.part.size)

    def columns(self) -> tuple[Matrix, Indices]:
        return DenseMatrix(self.estimated.correlations.centred), self.estimated.node_of

    def nodewise(self) -> Nodewise:
        (values, weights, estimated), layout = self._completion, self.layout
        worth = self.observations * self.evident_noise.observations / self.noise.observations
        return Nodewise(
            values, layout.sources, weights, Noise(worth * weights / weights.sum()), worth, layout.levels, estimated
        )

    def null_model(self, limits: Limits) -> Shuffled:
        """The completed rows are shuffled, and their alphas scaled to what the real ones are worth."""
        values, weights = self.whole_rows()
        settings = {field.name: getattr(self, field.name) for field in fields(self)}
        settings |= {"data": Data(len(values), {"sample_weight": weights / weights.max()}), "indicators": values}
        settings.update(rows=None, known_noise=None)
        plain = MixedProblem(**settings)
        return Shuffled(plain.nodewise(), lambda values: replace(plain, indicators=values), self.observations, 2e7)
