"""Least squares on a signal or an image, with no design. Nothing here costs more than a few passes over the points."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import splu

from parsimon.engine.composite import Point
from parsimon.engine.interval import linear_interval
from parsimon.engine.solution import Limits, Stretch
from parsimon.engine.witness import UNOBSERVED, settled_margin
from parsimon.losses.squared import Squared
from parsimon.penalties.differences.intercept import solve_with_intercept
from parsimon.penalties.differences.items import ChangeItems, Differences
from parsimon.penalties.differences.noise import least_variance, noise_level
from parsimon.penalties.differences.structure import weighted_mean, weights_or_ones
from parsimon.penalties.items import Chosen, Items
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
from parsimon.problems.noise_level import WhiteNoise
from parsimon.runtime.cached import cached_property
from parsimon.runtime.progress import Progress
from parsimon.runtime.threads import checkpoint, slices
from parsimon.runtime.types import Array, Indices
from parsimon.series.line import ObservedLine

_THREADED_POINTS, _CACHED_POINTS = 5000, 25_000
_LEVEL = 0.05  # of the tests, as the default alpha takes it
_MOST_STRENGTH = 3.0  # times what the noise needs: with less, a fit has several knots beside each change
_LEAST_STRENGTH = 1e-6  # of what halves a change, where there is no noise
_LAST_SHRINKAGE = (
    0.3  # of the noise: the penalty on one row where a default grid ends, and the fit all but interpolates
)


def _place(values: Array, out: Array) -> None:
    out.reshape(-1)[:] = values


@dataclass(eq=False, kw_only=True)
class Signal(LinearProblem):
    """A point's `values` are the structure's values and the intercept. Losses are sums here, not means."""

    kind = "signal"
    can_deepen = False

    found: Differences
    row_weights: Array | None  # None for ones

    def __post_init__(self) -> None:
        self.structure, places, y = self.found.structure, self.found.places, self.data.y[:, 0]
        self.y, self.weights, self._scatter = y, self.row_weights, 0.0  # at the structure's points
        self.total = len(y) if self.row_weights is None else float(self.row_weights.sum())
        if places is not None:  # rows at one point act through their mean
            weights = weights_or_ones(self.row_weights, len(y))
            self.weights = np.bincount(places, weights)
            self.y = y[0] + np.bincount(places, weights * (y - y[0])) / np.where(self.weights > 0, self.weights, 1)
            self._scatter = float(weights @ (y - self.y[places]) ** 2) / 2
        self.unit = self.total * self.found.gain  # strength for each alpha
        self._warm: Any = None

    @property
    def names(self) -> Sequence[Any]:
        return range(self.data.size)

    @property
    def point_weights(self) -> Array:
        return weights_or_ones(self.weights, len(self.y))

    def on(self, rows: Indices) -> Self:
        return replace(self, rows=rows, row_weights=self.data.weights * np.bincount(rows, minlength=self.data.size))

    @property
    def observations(self) -> float:
        return float(self.noise.counts.sum()) if self.data.is_weighted else self.data.size

    @cached_property
    def precisions(self) -> Array:
        """Of all the rows."""
        data = self.data
        if data.noise.is_uneven:
            return self.found.precisions(data.y[:, 0], data.weights)
        return data.weights if data.are_counts else np.sign(data.weights)

    @property
    def tester(self) -> Self:
        """It weighs each point by its precision, as a test must: else one heavy point passes for a change."""
        return self._by_precision if self.data.is_weighted else self

    @cached_property
    def _by_precision(self) -> Self:
        return replace(self, row_weights=self.precisions)

    def places(self) -> Indices:
        if self.found.places is not None:
            return np.argsort(np.argsort(self.found.places, kind="stable"))
        return np.arange(len(self.shape), 0, -1) @ np.indices(self.shape).reshape(len(self.shape), -1)

    @property
    def is_small(self) -> bool:
        return self.data.size < _THREADED_POINTS

    @property
    def suits_blas_threads(self) -> bool:
        return not self.structure.is_line

    # The path

    def loss(self, fitted: Array | float) -> float:
        fitted, total = np.broadcast_to(fitted, len(self.y)), 0.0
        for part in slices(len(self.y), _CACHED_POINTS):
            residual = self.y[part] - fitted[part]
            total += np.einsum("i,i", residual, residual if self.weights is None else self.weights[part] * residual)
        return float(total) / 2 + self._scatter

    @cached_property
    def _level(self) -> float:
        """The empty model's intercept."""
        return weighted_mean(self.y, self.point_weights) if self.intercept else 0.0

    @cached_property
    def scale(self) -> float:
        return self.loss(self._level if self.intercept else self.structure.empty_values(self.y, self.weights))

    @cached_property
    def _rounding(self) -> float:
        """About the loss that rounding alone leaves."""
        return 1e-31 * self.total * float(np.abs(self.y[:: 1 + len(self.y) // 100]).max()) ** 2

    @property
    def _gap_unit(self) -> float:
        """Where the empty model leaves little but rounding, a gap cannot be a small fraction of its loss."""
        return max(self.scale, 1e12 * self._rounding, 1e-300)

    @cached_property
    def _top(self) -> float:
        if self.scale <= 1e3 * self._rounding:
            return 0.0
        return self.structure.empty(self.y - self._level, self.weights)[1] / self.unit

    def top_alpha(self) -> float:
        return self._top

    @cached_property
    def depth(self) -> float:
        weights, order = self.point_weights, self.structure.order
        jumps = np.abs(np.diff(self.y[weights > 0], order + 1))
        steps = jumps[jumps > 1e-12 * np.abs(self.y).max()]
        if not (len(steps) and self._top):
            return 1e-2
        # Among ties the median is zero, and the grid must reach the slightest step.
        noise = max(np.median(jumps), min(1e-3 * jumps.mean(), steps.min())) / 2**order
        least = _LAST_SHRINKAGE * noise * self.structure.unit_strength * weights[weights > 0].mean() / self.unit
        return float(np.clip(least / self._top, 1e-18, 1e-2))

    def path(
        self, alphas: Array, limits: Limits, start: Point | None = None, progress: Progress | None = None
    ) -> Iterator[Stretch]:
        for alpha in alphas.tolist():
            fit, intercept = solve_with_intercept(
                self.structure, self.y, self.weights, alpha * self.unit, limits.tol * self._gap_unit, self._warm,
                self.intercept and alpha > 0, limits.max_iter,
            )  # fmt: skip
            self._warm = fit.warm
            yield single(alpha, (fit.values, intercept), fit.gap / self._gap_unit, fit.steps)

    def refit(self, signs: Array, strength: float = 0.0) -> tuple[Array, float]:
        """The values and the intercept that are best on a face."""
        values = self.structure.refit(self.y, self.weights, signs, strength)
        if not self.intercept:
            return values, 0.0
        weights, shift = self.point_weights, self.structure.refit(np.ones(len(values)), self.weights, signs)
        held = weights @ (1 - shift)  # the weight of the points that are held at zero, which alone pin the intercept
        intercept = float(weights @ (self.y - values) / held) if held > 1e-12 * self.total else 0.0
        return values - intercept * shift, intercept

    # The rules for alpha

    def held_out(self, rows: Indices) -> Scorer:
        y = self.data.y[rows, 0]
        return squared_scorer(lambda fit: y - self.found.on_columns(fit[0])[rows] - fit[1], self.data.weights[rows])

    @property
    def parameters(self) -> int:
        return self.structure.rows

    @cached_property
    def largest_dimension(self) -> float:
        most = min(self.observations / 2, self.part.size - 1)
        return min([most, *(self.structure.order + 1 + line.most_knots for line in self.lines if self._is_plain_line)])

    @property
    def _is_plain_line(self) -> bool:
        return self.structure.is_line and not self.structure.sparsity

    @cached_property
    def lines(self) -> list[ObservedLine]:
        """One if the points lie along a line."""
        if not self.structure.is_line:
            return []
        precisions = self.precisions if self.row_weights is None else self.precisions * (self.row_weights > 0)
        return [ObservedLine(self.found, self.data.y[:, 0], precisions, Squared())]

    @property
    def default_rule(self) -> str:
        if not self._is_plain_line:
            return "ebic" if self.structure.is_line else "cv"
        return "suited" if math.isfinite(self.lines[0].most_knots) or not self.lines[0].is_testable else "ebic"

    def suited_alpha(self) -> float:
        """Enough to keep out what is left beside the supported changes, and more if that does not halve one of them."""
        structure, rows = self.structure, self.lines[0].rows(_LEVEL)
        if not len(rows):
            return self._top or 1.0
        signs = np.zeros(structure.rows, np.int8)
        signs[rows] = 1
        values = self.refit(signs)[0]
        sizes = structure.differences(values)[rows]
        signs[rows] = np.where(sizes < 0, -1, 1)
        noise = structure.gauge(self.point_weights * (self.y - values), signs)
        rates = -structure.differences(structure.refit(0 * values, self.weights, signs, 1.0))[rows] * signs[rows]
        halving = float(np.min(np.abs(sizes[rates > 0]) / rates[rates > 0], initial=np.inf)) / 2
        strength = min(
            max(noise, min(halving, _MOST_STRENGTH * noise), _LEAST_STRENGTH * halving), self._top * self.unit
        )
        return strength / self.unit

    @cached_property
    def _least_loss(self) -> float:
        return least_variance(self.y if self.weights is None else self.y[self.weights > 0]) / 2

    def candidate(self, point: Point) -> Candidate:
        signs = self.structure.signs(point.values[0])

        def deviance() -> float:
            tester = self.tester
            values, intercept = tester.refit(signs)
            loss = max(tester.loss(values + intercept), 1e-18 * tester.scale) / tester.total
            return Squared.deviance_of(loss, self.observations, self._least_loss)

        return Candidate(np.packbits(signs != 0).tobytes(), self.structure.dimension(signs) + self.intercept, deviance)

    def null_model(self, limits: Limits) -> NullModel:
        size = self.data.size
        cost = 2e6 + size * (200 if self.structure.rows < size else 10_000)
        for line in self.lines:
            if line.is_testable and (line.analysis.is_serial or line.analysis.seasons):
                return _SerialDraws(self, line, cost)
        return WhiteNoise(self, self.precisions, cost, lambda level: self._noise_level())

    def _noise_level(self) -> float:
        """From the differences between neighbours."""
        y, weights = self.tester.y, self.tester.point_weights
        seen, order = np.flatnonzero(weights), self.structure.order
        matrix = self.structure.among(seen) if len(seen) >= order + 2 else sp.csr_array((0, 0))
        if not matrix.shape[0]:
            wanted = f"at least {order + 2} observed points" if self.structure.is_line else "two observed neighbours"
            raise ValueError(f"alpha='theory' needs {wanted} to estimate the noise.")
        variances = (matrix * matrix) @ (1 / weights[seen])
        return noise_level(matrix @ y[seen] / np.sqrt(variances), y[seen] * np.sqrt(weights[seen]))

    # What was found

    def export(self, stretch: Stretch) -> list[Solution]:
        values, intercept = stretch.coefs[0]
        values = self.found.on_columns(values)
        is_own = values.flags.owndata and not np.may_share_memory(values, self.y)
        return [Solution(partial(_place, values), np.array([intercept]), values if is_own else None)]

    def describe(self, point: Point) -> Any:
        return self.found.describe(point.values[0], self.names)

    def point_of(self, result: Any) -> Point:
        return single(result.alpha, (result.slopes[self.found.firsts, 0], result.intercept)).point(0)

    @cached_property
    def items(self) -> ChangeItems:
        return ChangeItems(self.found, self.names)

    def chosen(self, items: Items, point: Point) -> Chosen:
        return items.chosen(np.arange(self.data.size), self.found.on_columns(point.values[0]), 1, self.rows)

    def pattern(self, point: Point) -> bytes:
        return self.structure.signs(point.values[0]).tobytes()

    def prove(self, point: Point, tol: float) -> Proof:
        alpha, structure = point.alpha, self.structure
        best = self.solve(alpha, Limits(tol=1e-10))
        ours, least = (
            self.loss(values + level) + alpha * self.unit * structure.value(values)
            for values, level in (point.values, best.coefs[0])
        )
        gap = max(ours - least, 0.0) / self._gap_unit + float(best.gaps[0])
        # With every point observed the loss is strictly convex, and the solution unique whatever the margin.
        is_strict = bool(self.point_weights.all()) and not self.intercept
        is_observed = is_strict or self._is_observed(structure.signs(point.values[0]))
        margin, interval = self._witness(point, is_observed) if alpha else (1.0, None)
        if alpha and not is_observed and gap > 10 * tol:
            margin = -np.inf
        return Proof(
            gap,
            margin,
            is_strict or (is_observed and margin > 0),
            lambda: ((alpha, alpha), "bracket") if interval is None else (interval, "exact"),
            margin_kind="exact" if is_observed else "estimate",
            doubt="" if margin < 0 else UNOBSERVED,
        )

    def _is_observed(self, signs: Array) -> bool:
        """Whether the observed points determine every vector of the face."""
        basis = self.structure.basis(signs)
        if self.intercept:
            basis = sp.hstack([basis, np.ones((len(self.y), 1))])
        gram = sp.csc_array(basis.T @ sp.diags_array((self.point_weights > 0) * 1.0) @ basis)
        if not gram.shape[0]:
            return True
        try:
            return bool(np.abs(splu(gram).U.diagonal()).min() > 1e-11 * gram.diagonal().max())
        except RuntimeError:
            return False

    def _witness(self, point: Point, is_observed: bool) -> tuple[float, Interval | None]:
        """The margin, and the exact interval of alpha if there is one."""
        alpha, structure, weights = point.alpha, self.structure, self.point_weights
        strength, signs = alpha * self.unit, structure.signs(point.values[0])
        values, level = self.refit(signs, strength) if is_observed else point.values
        residual, slope = weights * (self.y - values - level), strength * (structure.matrix.T @ signs)
        room = (signs * (structure.matrix @ values))[signs != 0]
        margin = settled_margin(1 - structure.gauge(residual - slope, signs) / strength, room)
        if margin < 0 or not is_observed:
            return margin, None
        if not signs.any():
            return margin, (alpha * (1 - margin), np.inf)
        ends, end_level = self.refit(signs)
        step = ends - values
        rate, change = (signs * (structure.matrix @ step))[signs != 0], weights * (step + end_level - level)

        def gauge(t: float) -> float:
            return structure.gauge(residual - t * change - (1 - t) * slope, signs) / self.unit

        return margin, linear_interval(alpha, 1e15 * alpha, room, rate, gauge, margin)


class _SerialDraws(NullModel):
    """Noise with the signal's own memory and season in place of y, at its observed points."""

    def __init__(self, problem: Signal, line: ObservedLine, cost: float) -> None:
        self._problem, self._points, self._analysis, self.cost = problem, line.points, line.analysis, cost

    def _draw(self, rng: np.random.Generator) -> float:
        checkpoint()
        problem = self._problem
        values = np.zeros(problem.structure.size)
        values[self._points] = self._analysis.draw(rng)
        targets = problem.found.on_columns(values)[:, None]
        return replace(problem, data=replace(problem.data, targets=targets)).top_alpha()

    def alphas(self, rng: np.random.Generator, count: int) -> list[float]:
        return [self._draw(rng) for _ in range(count)]

    def scaled(self, level: float) -> tuple[float, float]:
        return level, float(np.std(self._analysis.series.y - self._analysis.trend))
