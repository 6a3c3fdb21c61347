"""Several series whose changes are penalised together, by least squares."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from parsimon.data.data import Data, unmasked
from parsimon.data.layout import Layout
from parsimon.engine.composite import Point
from parsimon.engine.solution import Limits, Stretch
from parsimon.engine.witness import UNOBSERVED
from parsimon.losses.squared import Squared
from parsimon.penalties.differences.items import ChangeItems, Differences
from parsimon.penalties.differences.noise import rounding_of
from parsimon.penalties.items import Chosen, Items
from parsimon.penalties.shared.solver import SharedChanges, SharedFit
from parsimon.problems.base import Candidate, HeldOut, LinearProblem, NullModel, Proof, Scorer, Solution, single
from parsimon.runtime.cached import cached_property
from parsimon.runtime.errors import NoSolutionError
from parsimon.runtime.progress import Progress
from parsimon.runtime.remembered import remember_last
from parsimon.runtime.types import TINY, Array, Indices
from parsimon.series.line import ObservedLine
from parsimon.series.shared import SeveralSeries
from parsimon.series.whitening import one_row_if_alike

_LEVEL = 0.05  # of the tests, as the default alpha takes it
_NOISE_MARGIN = 1.5  # times the alpha that just keeps out what the supported changes leave
_LEAST_ALPHA = 1e-6  # of the largest, where there is no noise
_SUITED_KNOTS = 100  # and a few for each change: a default fit has no need of more
_KNOTS_FOR_A_CHANGE = 5
_SLIGHT = 1e-10  # of a series' range: a change in a fit that is this small is rounding


@remember_last
def _several(values: Array, weights: Array, x: Array, said: tuple[Any, ...], *, found: Differences) -> SeveralSeries:
    """`said` is all that `found` adds to the arrays."""
    found = replace(found, places=None)
    lines = [ObservedLine(found, y, own, Squared()) for y, own in zip(values, weights, strict=True)]
    return SeveralSeries(lines, x, None if found.is_order_open else found.structure.order)


@dataclass(eq=False, kw_only=True)
class SharedSignals(LinearProblem):
    """Each series is divided by its standard deviation. A point's `values` are a `SharedFit` in those units."""

    kind = "series"
    can_deepen = False
    default_count = 20

    found: Differences
    row_weights: Array

    @classmethod
    def read(cls, y: Any, penalty: Any, given: dict[str, Any], are_counts: bool, finds_counts: bool) -> Self:
        """A NaN in y is a gap."""
        if given.get("offset") is not None:
            raise ValueError("Trend(shared=True) takes no offset. Subtract it from y.")
        try:
            values = (y.to_numpy(float, na_value=np.nan) if isinstance(y, pd.DataFrame) else unmasked(y)).astype(float)
        except (TypeError, ValueError):
            raise ValueError("With Trend(shared=True), y must hold numbers.") from None
        if values.ndim != 2 or not values.size:
            raise ValueError(f"With Trend(shared=True), y needs a column for each series; got shape {values.shape}.")
        data = Data.read(len(values), given, are_counts)
        values[data.weights == 0] = np.nan
        for is_bad, fault in (np.isinf(values).any(axis=0), "is infinite"), (np.isnan(values).all(axis=0), "is empty"):
            if is_bad.any():
                raise ValueError(f"Column {getattr(y, 'columns', range(len(is_bad)))[is_bad.argmax()]!r} of y {fault}.")
        found = replace(penalty.differences(Layout(len(values), what="y has {} points")), finds_counts=finds_counts)
        if found.structure.order > 1:
            raise ValueError("Series that share their changes take order 0 or 1.")
        problem = cls(
            data=replace(data, targets=values), shape=values.shape, intercept=False, has_outputs=True, found=found,
            row_weights=data.weights,
        )  # fmt: skip
        if found.is_order_open and problem.suits_slopes:
            lines = penalty.with_slopes().differences(Layout(len(values)))
            return replace(problem, found=replace(lines, finds_counts=finds_counts))
        return problem

    @property
    def source(self) -> str:
        return "signal"

    def on(self, rows: Indices) -> Self:
        return replace(self, rows=rows, row_weights=self.data.weights * np.bincount(rows, minlength=self.data.size))

    def places(self) -> Indices:
        return np.argsort(np.argsort(self.found.on_columns(np.arange(self.found.structure.size)), kind="stable"))

    @property
    def is_small(self) -> bool:
        return True

    @cached_property
    def _scales(self) -> Array:
        """Of all the rows, so that folds share them."""
        spreads = np.nanstd(self.data.y, axis=0)
        return np.where(spreads > [rounding_of(y[~np.isnan(y)]) for y in self.data.y.T], spreads, 1.0)

    def _at_points(self, row_weights: Array) -> tuple[Array, Array]:
        """Values and weights, (series, points). Rows at one point act through their mean."""
        values, weights = np.nan_to_num(self.data.y.T), row_weights * ~np.isnan(self.data.y.T)
        if (places := self.found.places) is None:
            return np.ascontiguousarray(values), np.ascontiguousarray(weights)
        totals, sums = (np.array([np.bincount(places, row) for row in each]) for each in (weights, weights * values))
        return sums / np.where(totals > 0, totals, 1), totals

    @cached_property
    def several(self) -> SeveralSeries:
        found, weights = self.found, self.data.weights
        said = -1 if found.is_order_open else found.structure.order, found.period, found.finds_counts
        precisions = weights if self.data.are_counts else np.sign(weights)
        return _several(*self._at_points(precisions), found.coordinates.copy(), said, found=found)

    @property
    def suits_slopes(self) -> bool:
        kinds = [change.kind for change in self.several.findings(_LEVEL).changes]
        degrees = [analysis.model.form.degree > 0 for analysis in self.several.analyses.values()]
        return self.found.structure.size > 2 and (any(kinds) or (not kinds and 2 * sum(degrees) > len(degrees)))

    @cached_property
    def solver(self) -> SharedChanges:
        values, weights = self._at_points(self.row_weights)
        centred = (values - self._centres[:, None]) / self._scales[:, None] * (weights > 0)
        return SharedChanges(centred, one_row_if_alike(weights), self.found.coordinates, self.found.structure.order)

    @cached_property
    def _centres(self) -> Array:
        return np.nanmean(self.data.y, axis=0)

    @property
    def _unit(self) -> float:
        """The strength for each alpha."""
        return float(self.row_weights.sum())

    @cached_property
    def _empty_loss(self) -> float:
        return max(self.solver.loss(self.solver.empty.values), _SLIGHT * self._unit)

    def _pressure(self, fit: SharedFit) -> float:
        """The alpha that keeps out all that this fit leaves."""
        return float(np.linalg.norm(self.solver.duals(fit.values), axis=0).max()) / self._unit

    def top_alpha(self) -> float:
        is_exact = self.solver.loss(self.solver.empty.values) <= _SLIGHT**2 * self._unit
        return 0.0 if is_exact else self._pressure(self.solver.empty) * (1 + _SLIGHT)

    @property
    def depth(self) -> float:
        return 1e-2 ** (1 + self.found.structure.order)

    def path(
        self, alphas: Array, limits: Limits, start: Point | None = None, progress: Progress | None = None
    ) -> Iterator[Stretch]:
        fit, tolerance = start.values if start else None, limits.tol * self._empty_loss
        for alpha in alphas.tolist():
            if not alpha:
                raise ValueError("With Trend(shared=True), alpha must be above 0.")
            fit, gap, rounds = self.solver.solve(alpha * self._unit, tolerance, limits.max_iter, fit)
            yield single(alpha, fit, gap / self._empty_loss, rounds)

    def refit(self, points: Indices, kinds: Indices) -> SharedFit:
        """With only these changes. In a line of slopes, a step takes two knots."""
        order = self.found.structure.order
        knots = np.union1d(points, points[kinds < order] - 1).astype(int)
        return self.solver.refit(knots[(knots > 0) & (knots < self.found.structure.size - order)])

    # The rules for alpha

    @property
    def default_rule(self) -> str:
        return "suited"

    def suited_alpha(self) -> float:
        changes, top = self.several.findings(_LEVEL).changes, self.top_alpha()
        if not (changes and top):
            return top or 1.0
        widest = sorted(changes, key=lambda change: (not change.is_pooled, -len(change.claims)))[:_SUITED_KNOTS]
        points, kinds = np.array([(change.point, change.kind) for change in widest]).T
        alpha = max(_NOISE_MARGIN * self._pressure(self.refit(points, kinds)), _LEAST_ALPHA * top)
        alpha, most = min(alpha, top / _NOISE_MARGIN), _SUITED_KNOTS + _KNOTS_FOR_A_CHANGE * len(points)
        while True:
            try:
                self.solver.solve(alpha * self._unit, _LEAST_ALPHA * self._empty_loss, Limits.max_iter, most=most)
                return alpha
            except NoSolutionError:
                alpha = min(2 * alpha, top)

    def held_out(self, rows: Indices) -> Scorer:
        y, weights = self.data.y[rows], self.data.weights[rows]

        def score(stretch: Stretch) -> HeldOut:
            errors = (y - self._fitted(stretch.coefs[0])[rows]) / self._scales
            return HeldOut(np.array([np.average(np.nansum(errors**2, axis=1), weights=weights) / 2]))

        return Scorer(score, float(weights.sum()))

    @property
    def parameters(self) -> int:
        return self.found.structure.changes

    @property
    def largest_dimension(self) -> float:
        return _KNOTS_FOR_A_CHANGE * len(self.several.findings(_LEVEL).changes) * (self.found.structure.order + 1)

    def candidate(self, point: Point) -> Candidate:
        """A knot counts once, and its sizes in the further series cost what Akaike charges for them."""
        solver, knots = self.solver, point.values.knots

        def deviance() -> float:
            squares = (solver.weights * (solver.y - solver.refit(knots).values) ** 2).sum(axis=1)
            counts = np.count_nonzero(solver.weights, axis=1)
            return float((counts * np.log(squares + _SLIGHT * self._unit)).sum()) + 2 * len(knots) * (len(squares) - 1)

        return Candidate(knots.tobytes(), len(knots), deviance)

    def null_model(self, limits: Limits) -> NullModel:
        raise ValueError("alpha='theory' does not apply to series that share their changes. Use the default.")

    # What was found

    def _fitted(self, fit: SharedFit) -> Array:
        """(rows, series), in the user's units."""
        return self.found.on_columns(fit.values.T * self._scales + self._centres)

    def export(self, stretch: Stretch) -> list[Solution]:
        return [Solution(partial(np.copyto, src=self._fitted(stretch.coefs[0])), np.zeros(self.shape[1]))]

    def describe(self, point: Point) -> Any:
        return self.items.at(point.values.knots)

    def point_of(self, result: Any) -> Point:
        values = ((result.slopes[self.found.firsts] - self._centres) / self._scales).T
        labels = self.found.positions
        knots = np.array(result.structure if labels is None else labels.get_indexer(result.structure), dtype=int)
        if (knots <= 0).any():
            raise ValueError("The positions are not those that the model was fitted on.")
        if self.found.structure.order:  # over whole pieces, which keeps the most digits
            ends = np.concatenate([[0], knots, [values.shape[1] - 1]])
            changes = np.diff(np.diff(values[:, ends]) / np.diff(self.found.coordinates[ends]))
        else:
            changes = values[:, knots] - values[:, knots - 1]
        return Point(result.alpha, np.arange(0), SharedFit(knots, changes, values))

    @cached_property
    def items(self) -> ChangeItems:
        return ChangeItems(self.found, self.names)

    def chosen(self, items: Items, point: Point) -> Chosen:
        return Chosen(point.values.knots - 1, np.linalg.norm(point.values.changes, axis=0))

    def pattern(self, point: Point) -> bytes:
        return point.values.knots.tobytes()

    def prove(self, point: Point, tol: float) -> Proof:
        solver, fit, alpha = self.solver, point.values, point.alpha
        strength, best = alpha * self._unit, solver.fit_with(fit.knots, fit.changes)
        duals = solver.duals(best.values)
        gap = solver.gap(best, duals, strength) + max(solver.loss(fit.values) - solver.loss(best.values), 0.0)
        gap /= self._empty_loss
        margin = 1 - np.delete(np.linalg.norm(duals, axis=0), fit.knots).max() / (strength + TINY)
        is_strict = bool(solver.weights.all())
        return Proof(
            gap, max(margin, 0.0) if gap <= 10 * tol else -np.inf, is_strict, lambda: ((alpha, alpha), "bracket"),
            margin_kind="estimate", doubt=UNOBSERVED,
        )  # fmt: skip

    @property
    def names(self) -> Sequence[Any]:
        return range(self.data.size)
