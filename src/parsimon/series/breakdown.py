"""A series as its season, its changes and its noise, and which of the changes are supported."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from parsimon.numerics.pieces import without_pieces
from parsimon.runtime.cached import cached_property
from parsimon.runtime.types import TINY, Array, Indices, Mask
from parsimon.series.changes import Changes
from parsimon.series.levels import Levels
from parsimon.series.models import SHORT, Account, Series
from parsimon.series.season import Season
from parsimon.series.tails import LONGEST_STORM, local_variances, storm_variances

_MOST_REFITS = 4  # of the process, each without one of the weakest changes
_SIDEBAND = 2.5  # cycles, over the whole series
_WINSOR = 3.5  # standard deviations
_LEAST_MOVES = 2.0
_RANGES_SHARE = 0.4  # of the level
_WANDERING = 0.98  # a first autocorrelation
_UNEXPLAINED = 0.3  # a further term of a walk's course must leave at most this share of the variance
_PAIR_PRICE = 9.0  # at the threshold for one change, bumps of all widths pass about ninety times as often
_DISCRETE_PRICE = 0.7  # a stretch without events passes the threshold a little more often than Gaussian noise does
_FALSE_RATE = 0.4  # without a change, the mean of exp(gain / 2) passes x with a chance of about this over x


def _beside_polynomial(values: Array, times: Array, degree: int) -> Array:
    return without_pieces(values, np.ones(len(values)), times, np.zeros(1, int), degree)


class Supported(NamedTuple):
    changes: Changes  # at their best places
    firsts: Indices  # of their ranges
    lasts: Indices
    errors: Array  # the standard errors of their sizes, in the units of `x`


@dataclass(frozen=True, eq=False)
class Breakdown:
    """`series` is without its seasons, and has its outliers pulled in."""

    series: Series
    model: Account
    seasons: list[Season]
    excesses: Array  # by how much each point was pulled in
    step: float  # the usual one between positions
    are_counts: bool = False  # whether the changes were weighed by the likelihood of counts
    judged: "Breakdown | None" = None  # the same changes on another scale, where they are tested

    @property
    def is_serial(self) -> bool:
        return self.model.process.is_serial

    @property
    def is_plain(self) -> bool:
        """Whether it has only steps, in independent noise."""
        return not (self.seasons or self.is_serial or self.model.form.degree)

    @property
    def freedom(self) -> int:
        return self.series.freedom(self.model.changes, self.model.form.degree)

    @property
    def season(self) -> Array:
        return sum((season.values for season in self.seasons), np.zeros(self.series.size))

    @property
    def periods(self) -> list[float]:
        """In the units of `x`. A cycle near a harmonic of a longer one only mends the shape of that."""
        kept: list[float] = []
        for period in (season.period for season in self.seasons):
            if not any(self._is_harmonic(period, other) for other in kept):
                kept = [*(other for other in kept if not self._is_harmonic(other, period)), period]
        return [float(period * self.step) for period in kept]

    def _is_harmonic(self, period: float, longer: float) -> bool:
        return abs(1 / period - round(longer / period) / longer) * self.series.times[-1] < _SIDEBAND

    @cached_property
    def degree(self) -> int:
        """Of the polynomial in the trend. A walk has no course of its own, so it is shown with one that it keeps to."""
        series, (form, weighed, process, *_) = self.series, self.model
        if process.first < _WANDERING or weighed.changes.kinds.any():
            return form.degree
        noise = series.smoothed(weighed.changes, process, form.degree).noise
        squares, degree = [_beside_polynomial(noise, series.times, each).var() for each in range(3)], 0
        for higher in (1, 2):
            degree = higher if squares[higher] < _UNEXPLAINED * squares[degree] else degree
        return max(degree, form.degree)

    @property
    def sigma(self) -> float:
        return math.sqrt(self.model.variance)

    @cached_property
    def trend(self) -> Array:
        return self.trend_with(self.model.changes)

    @cached_property
    def innovations(self) -> Array:
        series, model = self.series, self.model
        if not (self.is_serial or model.form.degree):
            return (series.y - self.trend) * np.sqrt(series.weights / series.scales)
        return series.smoothed(model.changes, model.process, model.form.degree).innovations

    @cached_property
    def _inflations(self) -> Array:
        """Of the variance of each change's size. The likelihood of counts has its own variances."""
        if self.are_counts or not self.model.changes.total or self.model.variance <= self.series.least_variance:
            return np.ones(self.model.changes.total)
        # To pull points in to their neighbours also smooths the noise, so here they are let out again, part of the way.
        series, innovations = self.series, self.innovations
        bound = np.maximum(np.abs(innovations), _WINSOR * self.sigma)
        restored = np.clip(innovations + self.excesses * np.sqrt(series.weights / series.scales), -bound, bound)
        squares, points = restored**2 / np.mean(innovations**2), self.model.changes.points
        storms = storm_variances(squares * series.scales, points) / series.scales[points]
        return np.maximum(local_variances(squares, points, self.is_serial), storms)

    @cached_property
    def _hidden(self) -> Array:
        """What of each change's gain a serial process would take up, if it were fitted without that change."""
        series, (form, weighed, process, *_) = self.series, self.model
        hidden = np.zeros(weighed.changes.total)
        if not self.is_serial or series.size >= SHORT:
            return hidden
        for change in np.argsort(weighed.evidence)[:_MOST_REFITS].tolist():
            rest = weighed.changes.without(change)
            hidden[change] = series.deviance(rest, process, form.degree)[0] - series.refitted(
                rest, process, form.degree
            )
        return hidden

    @cached_property
    def _are_visible(self) -> Array:
        """In a series that wanders smoothly, a step no larger than its usual moves is one more of them."""
        changes = self.model.changes
        if self.model.process.first < 1 or not changes.total:
            return np.ones(changes.total, bool)
        before, after = self.sides(changes, self.trend)
        usual = np.median(np.abs(np.diff(self.series.y)))
        return (changes.kinds > 0) | (np.abs(after - before) > _LEAST_MOVES * usual)

    def _paired(self, gains: Array) -> Array:
        """What each change gains together with a neighbour, if that is less for one side than for the other.

        Two that cancel make a bump. Each is clear given the other, but chance has far more bumps to offer than steps.
        """
        changes = self.model.changes
        if changes.total < 2:
            return np.full(changes.total, np.inf)
        before, after = self.sides(changes, self.trend)
        sizes, shares = np.sign(after - before) * np.sqrt(gains.clip(0)), 1 / np.diff(changes.edges(self.series.size))
        variances = shares[1:] + shares[:-1]
        overlaps = shares[1:-1] / np.sqrt(variances[1:] * variances[:-1]) * (np.diff(changes.kinds) == 0)
        pairs = sizes[1:] ** 2 + (sizes[:-1] + overlaps * sizes[1:]) ** 2 / (1 - overlaps**2)
        return np.minimum(np.append(pairs, np.inf), np.append(np.inf, pairs))

    def draw(self, rng: np.random.Generator) -> Array:
        """The season, and noise like the series' own."""
        return self.season + self.sigma * self.model.process.draw(rng, self.series.size)

    def trend_with(self, changes: Changes) -> Array:
        series, model = self.series, self.model
        if not (self.is_serial or model.form.degree):
            return Levels(series.y, series.weights / series.scales, 0.0).trend(changes)
        noise = series.smoothed(changes, model.process, model.form.degree).noise
        if model.process.first >= _WANDERING:
            noise = _beside_polynomial(noise, series.times, 0 if changes.kinds.any() else self.degree)
        return series.y - noise

    @cached_property
    def supported(self) -> Callable[[float], Supported]:
        """At a level: with about that chance, the range of one of them holds no change."""
        return cache(self._supported)

    def _supported(self, level: float) -> Supported:
        if judged := self.judged:  # each size is as many standard errors as it is there
            found = judged.supported(level)
            ratios = self._sizes(found.changes) / (judged._sizes(found.changes) + TINY)
            return found._replace(errors=found.errors * ratios)
        weighed = self.model.weighed
        gains = (weighed.gains - self._hidden) / self._inflations - _DISCRETE_PRICE * self.are_counts
        # A lone change has also had to beat a drift and a trend, which leaves room for its range to miss.
        share = 1 - _RANGES_SHARE * (weighed.changes.total > 1)
        surplus = weighed.evidence - weighed.gains - 2 * math.log(self.series.size * _FALSE_RATE / (share * level))
        is_kept = (surplus + np.minimum(gains, self._paired(gains) - _PAIR_PRICE) > 0) & self._are_visible
        changes = Changes(weighed.places(), weighed.changes.kinds).take(is_kept)
        firsts, lasts = (ends[is_kept] for ends in weighed.ranges(_RANGES_SHARE * level / max(changes.total, 1)))
        errors = np.sqrt(weighed.variances * self._inflations)[is_kept] / self.step**changes.kinds
        found = Supported(changes, np.minimum(firsts, changes.points), np.maximum(lasts, changes.points), errors)
        merged = self._with_pairs_merged(~is_kept, level)
        return merged if merged and merged.changes.total > changes.total else found

    def _with_pairs_merged(self, fails: Mask, level: float) -> Supported | None:
        """Two steps close together leave each other little to show. If both fail, they are tested as one."""
        form, weighed, process, *_ = self.model
        points, is_open = weighed.changes.points, fails & (weighed.changes.kinds == 0)
        pairs = np.flatnonzero(is_open[:-1] & is_open[1:] & (np.diff(points) < LONGEST_STORM))
        if self.are_counts or not len(pairs):
            return None
        weaker = pairs + (weighed.evidence[pairs + 1] < weighed.evidence[pairs])
        rest = weighed.changes.without(weaker)
        found = replace(self, model=self.series.model(form, rest, process)).supported(level)
        # The true step may be either of the two, so a range that meets them takes in both.
        starts, ends = points[pairs], points[pairs + 1]
        meets = (found.firsts[:, None] <= ends) & (found.lasts[:, None] >= starts)
        firsts = np.minimum(found.firsts, np.where(meets, starts, self.series.size).min(axis=1))
        return found._replace(firsts=firsts, lasts=np.maximum(found.lasts, np.where(meets, ends, 0).max(axis=1)))

    def _sizes(self, changes: Changes) -> Array:
        before, after = self.sides(changes, self.trend_with(changes))
        return np.abs(after - before)

    def sides(self, changes: Changes, trend: Array) -> Array:
        """The level, or the slope for each unit of `x`, just before and just after each change of this trend."""
        (points, kinds), times, sides = changes, self.series.times, np.zeros((2, changes.total))
        terms = trend
        for kind in range(kinds.max(initial=0) + 1):
            own = points[kinds == kind]
            sides[:, kinds == kind] = np.array([terms[own - 1], terms[own]]) / self.step**kind
            if not kind and self.degree:  # the level would have gone on along the line
                slopes = (trend[own - 1] - trend[own - 2]) / (times[own - 1] - times[own - 2])
                sides[0, kinds == kind] += slopes * (times[own] - times[own - 1])
            terms = np.diff(terms) * (kind + 1) / (times[kind + 1 :] - times[: -kind - 1])
        return sides
