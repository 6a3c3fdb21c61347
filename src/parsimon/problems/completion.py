"""Matrix completion by least squares. Solutions stay in factors, so the whole matrix is formed only on request."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from parsimon.engine.composite import Point
from parsimon.engine.solution import Limits, Stretch
from parsimon.losses.squared import Squared
from parsimon.penalties.nuclear.completion import Completion
from parsimon.penalties.nuclear.term import LowRank
from parsimon.problems.study import Candidate, Fitter, Fold, FoldMaker, HeldOut, Solution, Study
from parsimon.runtime.errors import NoSolutionError
from parsimon.runtime.progress import Progress
from parsimon.runtime.types import Array, Indices

_NONE = np.arange(0)


class CompletionStudy(Study):
    """Its rows are the observed entries."""

    def __init__(
        self, at: tuple[Indices, Indices], y: Array, weights: Array, shape: tuple[int, int], intercept: bool,
        are_counts: bool = False,
    ) -> None:  # fmt: skip
        self.at, self.y, self.weights, self.shape, self.intercept = at, y, weights, shape, intercept
        self.names, self.is_small, self.are_counts = range(shape[0]), len(y) < 20_000, are_counts

    def fitter(self, alphas: int = 1) -> "CompletionFitter":
        return CompletionFitter(self, self.rows)

    def split(self, folds: list[Fold], alphas: int) -> tuple[Fitter, FoldMaker]:
        def make(fold: Fold) -> tuple[Fitter, Any, float]:
            train, test = fold
            if not (len(train) and len(test)):
                raise NoSolutionError("A fold is empty.")

            def score(stretch: Stretch) -> HeldOut:
                factors, intercept = stretch.coefs[0]
                errors = (self.y[test] - factors.at(self.at[0][test], self.at[1][test]) - intercept) ** 2
                return HeldOut(np.array([np.average(errors, weights=self.weights[test]) / 2]))

            return CompletionFitter(self, train), score, float(self.weights[test].sum())

        return self.fitter(), make


class CompletionFitter(Fitter):
    """A point's `values` are its factors and its intercept."""

    depth = 1e-2

    def __init__(self, study: CompletionStudy, rows: Indices) -> None:
        self.study, weights = study, study.weights[rows]
        self._shape = study.shape[0], study.shape[1]
        self.solver = Completion(
            study.at[0][rows], study.at[1][rows], study.y[rows], self._shape, weights / weights.sum(), study.intercept
        )
        _, self.scale, self._top = self.solver.empty()
        self.parameters, self.largest_dimension, self._entries = (
            self._shape[0] * self._shape[1],
            len(rows) / 2,
            len(rows),
        )

    def top_alpha(self) -> float:
        return self._top

    def solve(
        self, alphas: Array, limits: Limits, start: Point | None = None, progress: Progress | None = None
    ) -> Iterator[Stretch]:
        for alpha in alphas.tolist():
            factors, intercept, gap, steps = self.solver.solve(alpha, limits.tol * self.scale, limits.max_iter)
            gaps = np.array([gap / (self.scale or 1.0)])
            yield Stretch(np.array([alpha]), _NONE, [(factors, intercept)], gaps, max(steps, 1))

    def _dimension(self, rank: int) -> int:
        return rank * (sum(self._shape) - rank) + self.study.intercept

    def is_saturated(self, point: Point) -> bool:
        """Once the rank has more parameters than there are entries."""
        return self._dimension(point.values[0].rank) > self._entries

    def candidate(self, point: Point) -> Candidate:
        def deviance() -> float:
            loss = max(self.solver.refit_loss(point.values[0]), 1e-12 * self.scale)
            return Squared.deviance_of(loss, self.study.observations)

        return Candidate(None, self._dimension(point.values[0].rank), deviance)

    def export(self, stretch: Stretch) -> list[Solution]:
        (left, values, right), intercept = stretch.coefs[0]
        return [Solution(partial(np.matmul, left * values, right.T), np.array([intercept]))]

    def describe(self, point: Point) -> LowRank:
        return LowRank.of(point.values[0])
