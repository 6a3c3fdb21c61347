"""A signal that has no direct solver, as a regression on the identity. Its rules can look at neighbouring points."""

import numpy as np

from parsimon.penalties.differences.noise import least_variance
from parsimon.problems.base import Candidate, Point
from parsimon.problems.regression import Regression
from parsimon.runtime.cached import cached_property
from parsimon.runtime.types import Array, Indices
from parsimon.series.line import ObservedLine


class SignalRegression(Regression):
    is_signal = True

    @property
    def precisions(self) -> Array:
        """Uneven weights are judged by the differences of neighbours."""
        found, data = self.term.differences, self.data
        if self.noise.is_uneven and self.loss.is_residual and found is not None:
            return found.precisions(data.y[:, 0], data.weights)[data.rows]
        return super().precisions

    @cached_property
    def lines(self) -> list[ObservedLine]:
        """One for each output of a signal along a line. An offset of classes has no place in their analysis."""
        found, data = self.term.differences, self.data
        offsets = None if self.loss.is_residual else data.row_values.get("offset")
        if not (found and found.structure.is_line) or (self.loss.for_classes and offsets is not None):
            return []
        precisions = np.bincount(data.rows, self.precisions, data.size)
        return [
            ObservedLine(found, y, precisions, self.loss, None if offsets is None else offsets[:, 0]) for y in data.y.T
        ]

    def places(self) -> Indices:
        return np.arange(self.data.size)

    @property
    def default_rule(self) -> str:
        return "ebic" if self.lines else "cv"

    @cached_property
    def largest_dimension(self) -> float:
        most = super().largest_dimension
        if not self.lines or self.lines[0].found.structure.sparsity:
            return most
        return min(most, self.engine.term.null.dimension + sum(line.most_knots for line in self.lines))

    @property
    def _has_neighbours(self) -> bool:
        return self.loss.is_residual and self.term.bare.is_whole and self.penalty.must_be_pinned

    @cached_property
    def _floor(self) -> float:
        """The least loss that the noise of a signal with ties is taken to have."""
        is_needed = self._has_neighbours and self.loss.is_quadratic
        return sum(map(least_variance, self.engine.loss.targets)) / 2 if is_needed else 0.0

    def deviance(self, value: float) -> float:
        if not (floor := self._floor):
            return super().deviance(value)
        loss, count = self.engine.loss, self.observations
        return loss.deviance(max(value, floor), count) + count * loss.outputs * min(value / floor - 1, 0)

    @cached_property
    def _outlier_alpha(self) -> float:
        """Under a loss with kinks: below it, a lone point pulls a signal's fit to itself, however far out it lies."""
        if self.loss.is_smooth or not self._has_neighbours:
            return 0.0
        size = self.engine.objective.size
        some = np.linspace(0, size - 1, 9).astype(int)[1:-1]
        price = max(self.engine.term.value(np.eye(1, size, j)[0]) for j in some.tolist())
        pull = np.median(self.engine.loss.weights) * np.abs(self.loss.slope_range).max()
        return min(float(pull / price), self.top_alpha()) if price else 0.0

    def candidate(self, point: Point) -> Candidate:
        candidate = super().candidate(point)
        if point.alpha < self._outlier_alpha:  # among ties it has few pieces, but it is the saturated fit
            return candidate._replace(key=None, dimension=self.engine.objective.size)
        return candidate
