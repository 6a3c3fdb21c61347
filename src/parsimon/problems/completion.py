"""Matrix completion by least squares. Solutions stay in factors, so the whole matrix is formed only on request."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from parsimon.engine.composite import Point
from parsimon.engine.solution import Limits, Stretch
from parsimon.engine.witness import TIGHT, UNOBSERVED
from parsimon.losses.squared import Squared
from parsimon.numerics.linalg import null_vectors
from parsimon.penalties.items import RankItems
from parsimon.penalties.nuclear.completion import Completion
from parsimon.penalties.nuclear.factors import Factors
from parsimon.penalties.nuclear.term import LowRank, aligned_span
from parsimon.problems.base import (
    Candidate,
    Interval,
    LinearProblem,
    NullModel,
    Proof,
    Scorer,
    Solution,
    single,
    squared_scorer,
)
from parsimon.problems.noise_level import WhiteNoise, settled_noise
from parsimon.quadratic.model import GRAM_LIMIT
from parsimon.runtime.cached import cached_property
from parsimon.runtime.progress import Progress
from parsimon.runtime.threads import slices
from parsimon.runtime.types import Indices

_THREADED_ENTRIES = 20_000
_LARGE = 100_000  # entries: each refit then takes seconds
_ZERO_MARGIN = 1e-6  # what Lanczos iterations leave of a zero


@dataclass(eq=False, kw_only=True)
class MatrixCompletion(LinearProblem):
    """Its rows are the observed entries. A point's `values` are its factors and its intercept."""

    kind = "completion"
    keeps_factors = True
    depth = 1e-2
    items = RankItems()

    at: tuple[Indices, Indices]  # the row and the column of each of the user's entries

    @property
    def entries(self) -> tuple[Indices, Indices]:
        """Those in use."""
        used = self.part.indices
        return self.at if used is None else (self.at[0][used], self.at[1][used])

    @cached_property
    def engine(self) -> Completion:
        weights, (rows, columns) = self.part.weights, self.shape
        return Completion(*self.entries, self.part.y[:, 0], (rows, columns), weights / weights.sum(), self.intercept)

    @cached_property
    def _empty(self) -> tuple[float, float]:
        """Its loss, and the least alpha that gives it."""
        return self.engine.empty()[1:]

    @property
    def is_small(self) -> bool:
        return self.data.size < _THREADED_ENTRIES

    def top_alpha(self) -> float:
        return self._empty[1]

    def path(
        self, alphas: Any, limits: Limits, start: Point | None = None, progress: Progress | None = None
    ) -> Iterator[Stretch]:
        scale = self._empty[0]
        for alpha in alphas.tolist():
            factors, intercept, gap, steps = self.engine.solve(alpha, limits.tol * scale, limits.max_iter)
            yield single(alpha, (factors, intercept), gap / (scale or 1.0), steps)

    def dimension(self, rank: int) -> int:
        return rank * (sum(self.shape) - rank) + self.intercept

    def is_saturated(self, point: Point) -> bool:
        """Once the rank has more parameters than there are entries."""
        return self.dimension(point.values[0].rank) > self.part.size

    def held_out(self, rows: Indices) -> Scorer:
        y, at = self.data.y[rows, 0], (self.at[0][rows], self.at[1][rows])
        return squared_scorer(lambda fit: y - fit[0].at(*at) - fit[1], self.data.weights[rows])

    @property
    def parameters(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def largest_dimension(self) -> float:
        return self.part.size / 2

    def candidate(self, point: Point) -> Candidate:
        def deviance() -> float:
            loss = max(self.engine.refit_loss(point.values[0]), 1e-12 * self._empty[0])
            return Squared.deviance_of(loss, self.observations)

        return Candidate(None, self.dimension(point.values[0].rank), deviance)

    def null_model(self, limits: Limits) -> NullModel:
        precisions = np.zeros(self.data.size)
        precisions[self.data.rows] = self.noise.precisions
        cost = 2e6 + 10_000 * self.data.size
        return WhiteNoise(self, precisions, cost, lambda level: settled_noise(self, level, limits))

    def export(self, stretch: Stretch) -> list[Solution]:
        (left, values, right), intercept = stretch.coefs[0]
        return [Solution(partial(np.matmul, left * values, right.T), np.array([intercept]))]

    def describe(self, point: Point) -> LowRank:
        return LowRank.of(point.values[0])

    def point_of(self, result: Any) -> Point:
        return single(result.alpha, (Factors(*result.structure[1:]), result.intercept)).point(0)

    def pattern(self, point: Point) -> int:
        return int(point.values[0].rank)

    def prove(self, point: Point, tol: float) -> Proof:
        """Lanczos finds the residual's norm to rounding, but from a random start: that is not a proof."""
        factors, scale = point.values[0], self._empty[0]
        gap, margin = self.engine.witness(factors, point.values[1], point.alpha)
        gap /= scale or 1.0
        if gap > max(10 * tol, TIGHT):
            margin = -np.inf
        margin = margin if abs(margin) > _ZERO_MARGIN else 0.0

        def interval() -> tuple[Interval, str]:
            if not factors.rank:
                return (self.top_alpha(), np.inf), "exact"
            return self.bracket(point, Limits(tol=TIGHT), precision=0.05 if self.data.size > _LARGE else 1e-3)

        is_unique = margin >= 0 and (not factors.rank or (margin > 0 and self._pins(factors)))
        return Proof(gap, margin, is_unique, interval, doubt="" if margin < 0 else UNOBSERVED)

    def _pins(self, factors: Factors) -> bool:
        """Every solution is `left Z right'` for a symmetric Z; it is unique if the observed entries determine Z."""
        size = factors.rank * (factors.rank + 1) // 2 + self.intercept
        if size > GRAM_LIMIT:
            return False
        gram, (rows, columns) = np.zeros((size, size)), self.entries
        for part in slices(len(rows), 2**21 // size):
            design = aligned_span(factors.left[rows[part]], factors.right[columns[part]])
            design = np.pad(design, [(0, 0), (0, self.intercept)], constant_values=1.0)
            gram += design.T @ design
        return not null_vectors(gram).shape[1]
