"""Least squares on a signal or an image, with no design. Nothing here costs more than a few passes over the points."""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np

from parsimon.engine.composite import Point
from parsimon.engine.solution import Limits, Stretch
from parsimon.losses.squared import Squared
from parsimon.penalties.differences.intercept import solve_with_intercept
from parsimon.penalties.differences.noise import least_variance
from parsimon.penalties.differences.structure import weighted_mean, weights_or_ones
from parsimon.penalties.differences.term import Differences
from parsimon.penalties.fused.graph import Graph
from parsimon.penalties.trend.spline import Spline
from parsimon.problems.study import Candidate, Fitter, Fold, FoldMaker, HeldOut, Solution, Study
from parsimon.problems.weights import signal_precisions
from parsimon.runtime.errors import NoSolutionError
from parsimon.runtime.progress import Progress
from parsimon.runtime.types import Array, Indices

_NONE = np.arange(0)


class SignalStudy(Study):
    def __init__(
        self, y: Array, weights: Array | None, found: Differences, intercept: bool, shape: tuple[int, ...],
        are_counts: bool = False,
    ) -> None:  # fmt: skip
        self.y, self._weights, self.found, self.shape = y, weights, found, shape
        self.intercept, self.names = intercept and not found.leaves_constant, range(len(y))
        self.is_small, self.are_counts = len(y) < 5000, are_counts

    @cached_property
    def weights(self) -> Array:  # type: ignore[override]
        return weights_or_ones(self._weights, len(self.y))

    @cached_property
    def observations(self) -> float:
        return float(self.counts.sum()) if self._weights is not None else len(self.y)

    @cached_property
    def precisions(self) -> Array:
        return signal_precisions(self.y, self.weights, self.found) if self.is_uneven else super().precisions

    def tester(self) -> "SignalFitter":
        """It weighs each point by its precision, as a test must: else one heavy point passes for a change."""
        return SignalFitter(self, None if self._weights is None else self.precisions)

    def places(self) -> Indices:
        if self.found.places is not None:
            return np.argsort(np.argsort(self.found.places, kind="stable"))
        return np.arange(len(self.shape), 0, -1) @ np.indices(self.shape).reshape(len(self.shape), -1)

    def on_rows(self, values: Array) -> Array:
        return values if self.found.places is None else values[self.found.places]

    def fitter(self, alphas: int = 1) -> "SignalFitter":
        return SignalFitter(self, self._weights)

    def split(self, folds: list[Fold], alphas: int) -> tuple[Fitter, FoldMaker]:
        def make(fold: Fold) -> tuple[Fitter, Any, float]:
            train, test = fold
            if not (len(train) and len(test)):
                raise NoSolutionError("A fold is empty.")
            fitter = SignalFitter(self, self.weights * np.bincount(train, minlength=len(self.y)))

            def score(stretch: Stretch) -> HeldOut:
                values, intercept = stretch.coefs[0]
                errors = (self.y[test] - self.on_rows(values)[test] - intercept) ** 2
                return HeldOut(np.array([np.average(errors, weights=self.weights[test]) / 2]))

            return fitter, score, float(self.weights[test].sum())

        return self.fitter(), make


def _place(values: Array, places: Indices | None, out: Array) -> None:
    out.reshape(-1)[:] = values if places is None else values[places]


class SignalFitter(Fitter):
    """A point's `values` are the structure's values and the intercept. Losses are sums here, not means."""

    can_deepen = False

    def __init__(self, study: SignalStudy, weights: Array | None) -> None:
        self.study, self.structure, places = study, study.found.structure, study.found.places
        self.y, self.weights, self._scatter = study.y, weights, 0.0
        self.total = len(study.y) if weights is None else float(weights.sum())
        if places is not None:  # rows at one point act through their mean
            weights, centre = weights_or_ones(weights, len(study.y)), study.y[0]
            self.weights = np.bincount(places, weights)
            self.y = centre + np.bincount(places, weights * (study.y - centre)) / np.where(
                self.weights > 0, self.weights, 1
            )
            self._scatter = float(weights @ (study.y - self.y[places]) ** 2) / 2
        self.parameters, self.unit = self.structure.rows, self.total * study.found.gain  # strength for each alpha
        self._warm: Any = None

    @cached_property
    def largest_dimension(self) -> float:  # type: ignore[override]
        return min(self.study.observations / 2, len(self.study.rows) - 1)

    def loss(self, fitted: Array | float) -> float:
        residual = self.y - fitted
        return (
            float(np.einsum("i,i", residual, residual if self.weights is None else self.weights * residual)) / 2
            + self._scatter
        )

    @cached_property
    def _level(self) -> float:
        """The empty model's intercept."""
        return weighted_mean(self.y, weights_or_ones(self.weights, len(self.y))) if self.study.intercept else 0.0

    @cached_property
    def scale(self) -> float:
        return self.loss(self._level if self.study.intercept else self.structure.empty_values(self.y, self.weights))

    @cached_property
    def _rounding(self) -> float:
        """About the loss that rounding alone leaves."""
        return 1e-31 * self.total * float(np.abs(self.y[:: 1 + len(self.y) // 100]).max()) ** 2

    @cached_property
    def _top(self) -> float:
        if self.scale <= 1e3 * self._rounding:
            return 0.0
        return self.structure.empty(self.y - self._level, self.weights)[1] / self.unit

    def top_alpha(self) -> float:
        return self._top

    @cached_property
    def depth(self) -> float:  # type: ignore[override]
        """Down to where the penalty on one row is a fraction of the noise, so that the fit all but interpolates."""
        weights = weights_or_ones(self.weights, len(self.y))
        order = self.structure.order if isinstance(self.structure, Spline) else 0
        jumps = np.abs(np.diff(self.y[weights > 0], order + 1))
        # Among ties the median is zero, and the grid must reach the slightest step.
        steps = jumps[jumps > 1e-12 * np.abs(self.y).max()]
        noise = max(np.median(jumps), min(1e-3 * jumps.mean(), steps.min())) / 2**order if len(steps) else 0.0
        spacing = (
            np.median(np.diff(self.structure.x)) ** order if isinstance(self.structure, Spline) and len(jumps) else 1
        )
        heaviest = self.structure.edge_weights.max(initial=0) if isinstance(self.structure, Graph) else 1
        least = 0.3 * noise * spacing * weights[weights > 0].mean() / self.unit / (heaviest or 1)
        return float(np.clip(least / self._top, 1e-18, 1e-2)) if self._top and least else 1e-2

    def solve(
        self, alphas: Array, limits: Limits, start: Point | None = None, progress: Progress | None = None
    ) -> Iterator[Stretch]:
        for alpha in alphas.tolist():
            fit, intercept = solve_with_intercept(
                self.structure, self.y, self.weights, alpha * self.unit, limits.tol * self._yardstick, self._warm,
                self.study.intercept and alpha > 0, limits.max_iter,
            )  # fmt: skip
            self._warm, gap = fit.warm, self.relative(fit.gap)
            yield Stretch(np.array([alpha]), _NONE, [(fit.values, intercept)], np.array([gap]), max(fit.steps, 1))

    @property
    def _yardstick(self) -> float:
        """Where the empty model leaves little but rounding, a gap cannot be a small fraction of its loss."""
        return max(self.scale, 1e12 * self._rounding, 1e-300)

    def relative(self, gap: float) -> float:
        return gap / self._yardstick

    def refit(self, signs: Array, strength: float = 0.0) -> tuple[Array, float]:
        """The values and the intercept that are best on a face."""
        values = self.structure.refit(self.y, self.weights, signs, strength)
        if not self.study.intercept:
            return values, 0.0
        weights, shift = (
            weights_or_ones(self.weights, len(values)),
            self.structure.refit(np.ones(len(values)), self.weights, signs),
        )
        held = weights @ (1 - shift)  # the weight of the points that are held at zero, which alone pin the intercept
        intercept = float(weights @ (self.y - values) / held) if held > 1e-12 * self.total else 0.0
        return values - intercept * shift, intercept

    def dimension(self, signs: Array) -> int:
        if isinstance(self.structure, Spline):
            return int(np.count_nonzero(signs)) + self.structure.size - self.structure.rows
        return int(self.structure.regions(signs)[1].sum()) + self.study.intercept  # type: ignore[attr-defined]

    @cached_property
    def _tester(self) -> "SignalFitter":
        return self.study.tester()

    @cached_property
    def _least_loss(self) -> float:
        return least_variance(self.y if self.weights is None else self.y[self.weights > 0]) / 2

    def candidate(self, point: Point) -> Candidate:
        signs = self.structure.signs(point.values[0])

        def deviance() -> float:
            tester = self._tester
            values, intercept = tester.refit(signs)
            loss = max(tester.loss(values + intercept), 1e-18 * tester.scale) / tester.total
            return Squared.deviance_of(loss, self.study.observations, self._least_loss)

        return Candidate(np.packbits(signs != 0).tobytes(), self.dimension(signs), deviance)

    def export(self, stretch: Stretch) -> list[Solution]:
        values, intercept = stretch.coefs[0]
        return [Solution(partial(_place, values, self.study.found.places), np.array([intercept]))]

    def describe(self, point: Point) -> Any:
        return self.study.found.describe(point.values[0], self.study.names)
