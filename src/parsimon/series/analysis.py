"""From the observed points of a series to its season, its changes and its noise. No penalised fit plays a part."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from parsimon.numerics.pieces import without_pieces
from parsimon.numerics.seasons import harmonics
from parsimon.penalties.differences.noise import least_variance, noise_level, rounding_of
from parsimon.runtime.cached import cached_property
from parsimon.runtime.types import TINY, Array, Indices
from parsimon.series.changes import Changes, Weighed
from parsimon.series.choice import Choice, ladder
from parsimon.series.levels import Counts, Levels
from parsimon.series.models import Form, Model, Series
from parsimon.series.process import WHITE, Periodogram
from parsimon.series.season import Folding, Lines, Season, fitted_season, found_season
from parsimon.series.tails import Tails, scales, without_outliers

_LONG_GAP = 5  # times the median step
_EXACT = 1e-5  # of the largest move between neighbours: noise below it is taken for rounding
_EXACT_SEASON = 2e-2  # of a season's size: its fit may be off by so much
_MOST_SEASONS = 3
_SLIP = 0.02  # cycles, over the whole series
_CLEAR = 25.0  # in deviance: steps that beat every process by so much need no closer look
_LONGEST_FLAT_PERIOD = 24.5  # steps: a longer cycle that is flat between its jumps is taken for regular changes
_WAVY_GAIN = 9.2  # a cycle that is not there gains this much one time in a hundred
_HEAVY_GAIN = 6.0  # Student's t gains this much on Gaussian innovations less than one time in a hundred
_FALSE_RATE = 0.4  # without a change, the mean of exp(gain / 2) passes x with a chance of about this over x


def usual_step(x: Array) -> float:
    steps = np.diff(x)
    return float(np.minimum(steps, _LONG_GAP * np.median(steps)).mean()) if len(steps) else 1.0


class Supported(NamedTuple):
    changes: Changes  # at their best places
    firsts: Indices  # of their ranges
    lasts: Indices
    errors: Array  # the standard errors of their sizes, in the units of `x`


@dataclass(frozen=True, eq=False)
class Analysis:
    """`series` is without its seasons, and has its outliers pulled in."""

    series: Series
    model: Model
    seasons: list[Season]
    step: float  # the usual one between positions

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
    def sigma(self) -> float:
        return math.sqrt(self.model.variance)

    @cached_property
    def trend(self) -> Array:
        return self.trend_with(self.model.changes)

    @cached_property
    def innovations(self) -> Array:
        return self.series.smoothed(self.model.changes, self.model.process, self.model.form.degree).innovations

    def draw(self, rng: np.random.Generator) -> Array:
        """The season, and noise like the series' own."""
        return self.season + self.sigma * self.model.process.draw(rng, self.series.size)

    def trend_with(self, changes: Changes) -> Array:
        series, model = self.series, self.model
        if not (self.is_serial or model.form.degree):
            return Levels(series.y, series.weights / series.scales, 0.0).trend(changes)
        noise = series.smoothed(changes, model.process, model.form.degree).noise
        return series.y - noise + noise.mean() * (model.process.first == 1)  # a walk has no level of its own

    def supported(self, level: float) -> Supported:
        """With about this chance, the range of one of them holds no change."""
        weighed = self.model.weighed
        is_kept = weighed.evidence > 2 * math.log(self.series.size * _FALSE_RATE / level)
        changes = Changes(weighed.places(), weighed.changes.kinds).take(is_kept)
        firsts, lasts = (ends[is_kept] for ends in weighed.ranges(level / (2 * max(changes.total, 1))))
        errors = np.sqrt(weighed.variances[is_kept]) / self.step**changes.kinds
        return Supported(changes, np.minimum(firsts, changes.points), np.maximum(lasts, changes.points), errors)

    def sides(self, changes: Changes, trend: Array) -> Array:
        """The level, or the slope for each unit of `x`, just before and just after each change of this trend."""
        (points, kinds), times, sides = changes, self.series.times, np.zeros((2, changes.total))
        terms = trend
        for kind in range(kinds.max(initial=0) + 1):
            own = points[kinds == kind]
            sides[:, kinds == kind] = np.array([terms[own - 1], terms[own]]) / self.step**kind
            if not kind and self.model.form.degree:  # the level would have gone on along the line
                slopes = (trend[own - 1] - trend[own - 2]) / (times[own - 1] - times[own - 2])
                sides[0, kinds == kind] += slopes * (times[own] - times[own - 1])
            terms = np.diff(terms) * (kind + 1) / (times[kind + 1 :] - times[: -kind - 1])
        return sides


class _Plain:
    """A series without its seasons, as steps in independent noise. That is quick, and often all there is to it."""

    def __init__(self, series: Series, is_robust: bool) -> None:
        y, weights, self.raw = series.y, series.weights, series
        moves = np.diff(y) / np.sqrt(1 / weights[1:] + 1 / weights[:-1])
        own = scales(np.append(moves[0], moves), series.least_variance)
        self._sigma = noise_level(moves / np.sqrt(own[1:]), y)
        if is_robust:
            y = without_outliers(y, max(self._sigma, math.sqrt(series.least_variance)) * np.sqrt(own / weights))
        self.series = replace(series, y=y, scales=own)
        self._weights = weights / own
        self.levels = Levels(y, self._weights, series.least_variance, series.spent)
        self.rungs = ladder(y, self._weights, series.times, 0, self._sigma**2 + series.least_variance)
        self.weighed = self.levels.best(self.rungs)

    @cached_property
    def _residuals(self) -> Array:
        return (self.series.y - self.levels.trend(self.weighed.changes)) * np.sqrt(self._weights)

    def model(self, weighed: Weighed) -> Model:
        return Model(Form(0, (0,)), weighed, WHITE, self.levels.variance(weighed.changes), math.nan)

    def is_clear(self, may_have_season: bool) -> bool:
        """Whether nothing is left in the residuals, and the steps are far better than any process."""
        series, changes = self.series, self.weighed.changes
        score, process = Periodogram(self._residuals, series.least_variance).ranked()[0]
        if process.is_serial or self._has_slopes():
            return False
        if changes.total:
            rival = Periodogram(series.y * np.sqrt(self._weights.mean()), series.least_variance).ranked()[0][0]
            if score + self.weighed.price + _CLEAR > rival:
                return False
        variance = self.levels.variance(changes)
        return not (may_have_season and Lines(self._residuals, series.times, WHITE, variance).has_peak)

    def _has_slopes(self) -> bool:
        """Whether the segments slope, all one way or each its own."""
        series, changes = self.series, self.weighed.changes
        starts, count = changes.edges(series.size)[:-1], changes.total + 1
        times = without_pieces(series.times, self._weights, series.times, starts, 0) * np.sqrt(self._weights)
        products, squares = np.add.reduceat(times * self._residuals, starts), np.add.reduceat(times**2, starts) + TINY
        variance = self.levels.variance(changes)
        shared, own = products.sum() ** 2 / squares.sum(), (products**2 / squares).sum()
        return bool(shared > math.log(series.size) * variance or own > (count + 4 * math.sqrt(2 * count)) * variance)

    def is_flat(self, period: float) -> bool:
        """Whether no cycle shows within the segments."""
        series, starts = self.series, self.weighed.changes.edges(self.series.size)[:-1]
        waves = without_pieces(harmonics(series.times, 1 / period), self._weights, series.times, starts, 0)
        waves *= np.sqrt(self._weights)
        explained = self._residuals @ (np.linalg.lstsq(waves.T, self._residuals)[0] @ waves)
        return len(starts) > series.times[-1] / period and explained < _WAVY_GAIN * np.mean(self._residuals**2)


def _without(series: Series, seasons: list[Season]) -> Series:
    values = sum(season.values for season in seasons)
    least = max(series.least_variance, _EXACT_SEASON**2 * float(np.var(values)))
    spent = sum(season.parameters for season in seasons)
    return replace(series, y=series.y - values, least_variance=least, spent=spent)


def _snapped(period: float, size: int) -> float:
    """A year is 12 steps of a month, though not quite of the mean month in these data."""
    is_whole = abs(1 / round(period) - 1 / period) * size < _SLIP
    return float(round(period)) if is_whole else period


def _seasons(series: Series, plain: _Plain) -> list[Season]:
    seasons: list[Season] = []
    # Large outliers would hide a season, but a sharp season would pass for outliers.
    for y in (series.y, plain.series.y) if plain.series.y is not series.y else (series.y,):
        rest = replace(series, y=y)
        while len(seasons) < _MOST_SEASONS and (
            season := found_season(rest.y, rest.times, rest.weights, rest.least_variance)
        ):
            if season.period > _LONGEST_FLAT_PERIOD and not seasons and plain.is_flat(season.period):
                return []
            seasons.append(season)
            rest = _without(replace(series, y=y), seasons)
        if seasons:
            break
    return seasons


def _chosen(plain: _Plain, order: int | None) -> tuple[Series, Model]:
    """Under serial noise the scales are those of the innovations, and large shocks count for less if common."""
    series = plain.series

    def choice(series: Series) -> Choice:
        return Choice(series, order, plain.rungs, plain.weighed.changes)

    def innovations(model: Model) -> Array:
        return series.smoothed(model.changes, model.process, model.form.degree).innovations

    first = choice(series)
    if np.ptp(series.scales) and first.likeliest.process.first > 0.9:
        series = replace(series, scales=np.ones(series.size))
        series = replace(series, scales=scales(innovations(choice(series).likeliest), series.least_variance))
        first = choice(series)
    best, unchanged = first.best(), first.likeliest
    if not (best.changes.total and unchanged.process.is_serial):
        return series, best
    shocks = innovations(unchanged)
    tails, own = (Tails(errors, series.least_variance) for errors in (shocks, innovations(best)))
    if tails.gain > _HEAVY_GAIN and unchanged.score - tails.gain < best.score - own.gain:
        own = tails
    elif own.gain < _HEAVY_GAIN or not best.process.is_serial:
        return series, best
    series = replace(series, scales=series.scales * own.inflations(shocks))
    return series, choice(series).best()


def analyse(
    y: Array, weights: Array, x: Array, order: int | None = None, period: float | None = None,
    counts: Counts | None = None, least: float | None = None,
) -> Analysis:  # fmt: skip
    """The weights are precisions, and `x` increases. `order` and `period` are as in `Trend`; None chooses them.

    `least` is a floor on the variance, for values that are bounded and so have no outliers.
    """
    step, is_robust = usual_step(x), least is None and not (counts and counts.excess < 0)
    exact = max(_EXACT * float(np.abs(np.diff(y)).max()), rounding_of(y), TINY**0.25)
    least = max(least_variance(y) if least is None else least, exact**2)
    whole = Series(y, (x - x[0]) / step, weights, np.ones(len(y)), least, highest=max(order or 0, 2))
    seasons = []
    if period:
        if not 2 - _EXACT <= period / step <= (whole.times[-1] + 1) / 2 + _EXACT:
            limits = f"from two steps ({2 * step:g}) to half the series ({(x[-1] - x[0] + step) / 2:g})"
            raise ValueError(f"period must be {limits}, in the units of the positions; got {period:g}.")
        seasons = [
            fitted_season(
                y, whole.times, weights, Folding(whole.times, weights, _snapped(period / step, len(y))), least
            )
        ]
    plain = _Plain(_without(whole, seasons) if seasons else whole, is_robust)
    is_clear = not order and plain.is_clear(period is None)
    if not is_clear and period is None and (seasons := _seasons(whole, plain)):
        plain = _Plain(_without(whole, seasons), is_robust)
        is_clear = not order and plain.is_clear(False)
    series, model = (plain.series, plain.model(plain.weighed)) if is_clear else _chosen(plain, order)
    if counts and not (seasons or model.process.is_serial or model.form.degree):
        series = whole
        model = plain.model(Levels(y, weights, least, counts=counts).best(plain.rungs))
    return Analysis(series, model, seasons, step)
