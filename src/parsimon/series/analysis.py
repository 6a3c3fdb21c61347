"""From the observed points of a series to its season, its changes and its noise. No penalised fit plays a part."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from parsimon.numerics.pieces import without_pieces
from parsimon.numerics.seasons import harmonics
from parsimon.penalties.differences.noise import least_variance, noise_level, rounding_of
from parsimon.runtime.cached import cached_property
from parsimon.runtime.types import TINY, Array, Indices
from parsimon.series.changes import Changes, Weighed
from parsimon.series.choice import Choice, ladder, rough_score
from parsimon.series.levels import Counts, Levels
from parsimon.series.models import SHORT, Account, Form, Series, rebate
from parsimon.series.process import WHITE, Periodogram, Process
from parsimon.series.season import Folding, Lines, Season, fitted_season, found_season
from parsimon.series.tails import Tails, local_variances, running_median, scales, without_outliers

_LONG_GAP = 5  # times the median step
_EXACT = 1e-5  # of the largest move between neighbours: noise below it is taken for rounding
_EXACT_SEASON = 2e-2  # of a season's size: its fit may be off by so much
_MOST_REFITS = 4  # of the process, each without one of the weakest changes
_MOST_SEASONS = 3
_SIDEBAND = 2.5  # cycles, over the whole series
_SLIP = 0.02  # cycles, over the whole series
_EVEN = 0.05  # of their mean: weights that vary by less count as equal
_CLEAR = 25.0  # in deviance: steps that beat every process by so much need no closer look
_LONGEST_FLAT_PERIOD = 24.5  # steps: a longer cycle that is flat between its jumps is taken for regular changes
_MOST_JUMPS = 3.0  # in a cycle: with more, pieces are too short to show that they are not flat
_STEPS_OF_A_SEASON = 5  # that three cycles take at least
_WAVY_GAIN = 13.8  # a cycle that is not there gains this much one time in a thousand
_HEAVY_GAIN = 6.0  # Student's t gains this much on Gaussian innovations less than one time in a hundred
_WINSOR = 3.5  # standard deviations
_LEAST_MOVES = 2.0
_RANGES_SHARE = 0.4  # of the level
_TRIFLE = 0.1  # the log of the ratio by which a memory changes the variance of a long sum
_WANDERING = 0.98  # a first autocorrelation
_UNEXPLAINED = 0.3  # a further term of a walk's course must leave at most this share of the variance
_PAIR_PRICE = 9.0  # at the threshold for one change, bumps of all widths pass about ninety times as often
_FALSE_RATE = 0.4  # without a change, the mean of exp(gain / 2) passes x with a chance of about this over x


def _beside_polynomial(values: Array, times: Array, degree: int) -> Array:
    return without_pieces(values, np.ones(len(values)), times, np.zeros(1, int), degree)


def usual_step(x: Array) -> float:
    steps = np.diff(x)
    return float(np.minimum(steps, _LONG_GAP * np.median(steps)).mean()) if len(steps) else 1.0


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
        return local_variances(restored**2 / np.mean(innovations**2), self.model.changes.points, self.is_serial)

    @cached_property
    def _hidden(self) -> Array:
        """What of each change's gain a serial process would take up, if it were fitted without that change."""
        series, (form, weighed, process, *_) = self.series, self.model
        hidden = np.zeros(weighed.changes.total)
        if not self.is_serial or series.size >= SHORT:
            return hidden
        for change in np.argsort(weighed.evidence)[:_MOST_REFITS].tolist():
            rest = weighed.changes.take(np.delete(np.arange(len(hidden)), change))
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
        weighed = self.model.weighed
        gains = (weighed.gains - self._hidden) / self._inflations
        # A lone change has also had to beat a drift and a trend, which leaves room for its range to miss.
        share = 1 - _RANGES_SHARE * (weighed.changes.total > 1)
        surplus = weighed.evidence - weighed.gains - 2 * math.log(self.series.size * _FALSE_RATE / (share * level))
        is_kept = surplus + np.minimum(gains, self._paired(gains) - _PAIR_PRICE) > 0
        is_kept &= self._are_visible
        changes = Changes(weighed.places(), weighed.changes.kinds).take(is_kept)
        firsts, lasts = (ends[is_kept] for ends in weighed.ranges(_RANGES_SHARE * level / max(changes.total, 1)))
        errors = np.sqrt(weighed.variances * self._inflations)[is_kept] / self.step**changes.kinds
        return Supported(changes, np.minimum(firsts, changes.points), np.maximum(lasts, changes.points), errors)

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

    def model(self, weighed: Weighed) -> Account:
        return Account(Form(0, (0,)), weighed, WHITE, self.levels.variance(weighed.changes), math.nan)

    @cached_property
    def _rival(self) -> tuple[Periodogram, float, Process]:
        """With no change."""
        periodogram = Periodogram(self.series.y * np.sqrt(self._weights.mean()), self.series.least_variance)
        return periodogram, *periodogram.ranked()[0]

    @cached_property
    def _left(self) -> tuple[float, Process]:
        """The best process for the residuals, after its score."""
        return Periodogram(self._residuals, self.series.least_variance).ranked()[0]

    @cached_property
    def leaves_nothing(self) -> bool:
        # In a long series even a trifle shows, such as the memory that pulling in outliers leaves.
        spectrum = self._left[1].spectrum(np.pi * np.array([1 / self.series.size, 0.5]))
        return abs(math.log(spectrum[0] / spectrum[1])) <= _TRIFLE and not self._has_slopes

    @cached_property
    def is_clear(self) -> bool:
        """Whether nothing is left in the residuals, and the steps are far better than any process."""
        if not (self.leaves_nothing and (count := self.weighed.changes.total)):
            return self.leaves_nothing
        if self._weights.std() > _EVEN * self._weights.mean():  # a periodogram cannot use them, and would lose by that
            return False
        return self._left[0] + self.weighed.price - rebate(self.series.size, count) + _CLEAR < self._rival[1]

    @property
    def may_have_season(self) -> bool:
        """For clear steps: whether one shows beside them, or they may themselves follow one."""
        series, changes = self.series, self.weighed.changes
        if Lines(self._residuals, series.times, WHITE, self.levels.variance(changes)).has_peak:
            return True
        if changes.total < _STEPS_OF_A_SEASON:
            return False
        periodogram, _, process = self._rival
        lines = Lines(series.y, series.times, process, periodogram.variance(process))
        return lines.has_peak and not self.is_flat(1 / lines.strongest())

    @cached_property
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
        """Whether a long cycle does not show within the segments."""
        series, starts = self.series, self.weighed.changes.edges(self.series.size)[:-1]
        if period <= _LONGEST_FLAT_PERIOD or not 1 < len(starts) * period / series.times[-1] < _MOST_JUMPS:
            return False
        squares = float(self._residuals @ self._residuals)
        gain = squares - self._beside_sine(series.y, period, starts)
        return gain < _WAVY_GAIN * squares / series.size and not self._has_slopes

    def is_sharp(self, season: Season) -> bool:
        """Whether it is plainly no sine."""
        squares = self._beside_sine(season.values, season.period, np.zeros(1, int))
        return squares > season.price * self.levels.variance(self.weighed.changes)

    def _beside_sine(self, values: Array, period: float, starts: Indices) -> float:
        """The sum of squares that is left by a sine and a level on each piece."""
        times = self.series.times
        columns = np.vstack([values, harmonics(times, 1 / period)])
        y, *waves = without_pieces(columns, self._weights, times, starts, 0) * np.sqrt(self._weights)
        left = y - np.linalg.lstsq(np.transpose(waves), y)[0] @ waves
        return float(left @ left)


def _without(series: Series, seasons: list[Season]) -> Series:
    values = sum(season.values for season in seasons)
    least = max(series.least_variance, _EXACT_SEASON**2 * float(np.var(values)))
    spent = sum(season.parameters for season in seasons)
    return replace(series, y=series.y - values, least_variance=least, spent=spent)


def _snapped(period: float, size: int) -> float:
    """A year is 12 steps of a month, though not quite of the mean month in these data."""
    is_whole = abs(1 / round(period) - 1 / period) * size < _SLIP
    return float(round(period)) if is_whole else period


def _is_better(rest: Series, season: Season) -> bool:
    """Whether a slow season does better than steps, which are also slow."""
    without = replace(rest, y=rest.y - season.values)
    return rough_score(without) + season.price < rough_score(rest)


def _seasons(series: Series, plain: _Plain) -> list[Season] | None:
    """None for steps that come regularly.

    Large outliers would hide a season, but a sharp season would pass for outliers, so both are tried.
    """
    seasons: list[Season] = []
    for whole in [series, replace(series, y=plain.series.y)][: 1 + (plain.series.y is not series.y)]:
        rest = whole
        while len(seasons) < _MOST_SEASONS:
            season = found_season(rest.y, rest.times, rest.weights, rest.least_variance)
            if not season:
                break
            if not seasons and plain.is_flat(season.period) and plain.is_sharp(season):
                return None
            if season.period > _LONGEST_FLAT_PERIOD and not _is_better(rest, season):
                break
            seasons.append(season)
            rest = _without(whole, seasons)
        if seasons:
            break
    return seasons


def _weighings(series: Series) -> list[Series]:
    """A stretch of low weights may have only larger errors, or larger shocks too."""
    of_errors = replace(series, scales=np.ones(series.size))
    stretches = scales(series.weights**-0.5, TINY) if np.ptp(series.weights) else of_errors.scales
    if not np.ptp(stretches):
        return [of_errors]
    return [of_errors, replace(series, weights=series.weights * stretches, scales=stretches)]


def _chosen(plain: _Plain, order: int | None) -> tuple[Series, Account]:
    """Under serial noise the scales are those of the innovations, and large shocks count for less if common."""
    series = plain.series

    def choice(series: Series) -> Choice:
        return Choice(series, order, plain.rungs, plain.weighed.changes)

    def innovations(model: Account) -> Array:
        return series.smoothed(model.changes, model.process, model.form.degree).innovations

    is_uneven = bool(np.ptp(series.scales) or np.ptp(series.weights))
    first = min(map(choice, _weighings(series)), key=lambda each: each.likeliest.score)
    series, best = first.series, first.best()
    if is_uneven and np.ptp(own_scales := scales(innovations(best), series.least_variance)):
        series = replace(series, scales=series.scales * own_scales)
        best = (first := choice(series)).best()
    unchanged = first.likeliest
    if not (best.changes.total and unchanged.process.is_serial):
        return series, best
    shocks = innovations(unchanged)
    tails, own = (Tails(errors, series.least_variance) for errors in (shocks, innovations(best)))
    lead = unchanged.wary_score(series.size) - best.wary_score(series.size)
    if tails.gain > _HEAVY_GAIN / 2 and lead < tails.gain - own.gain + _HEAVY_GAIN:
        own = tails
    elif own.gain < _HEAVY_GAIN or not best.process.is_serial:
        return series, best
    series = replace(series, scales=series.scales * own.inflations(shocks))
    return series, choice(series).best()


def _as_counts(series: Series, model: Account, counts: Counts, y: Array, order: int | None) -> Account:
    """A rate that drifts makes bursts, which pass for steps unless the counts are given an even variance."""
    even = counts.stabilised(y, series.weights)
    plain = _Plain(replace(series, y=even, least_variance=least_variance(even) + TINY**0.5), is_robust=False)
    if plain.is_clear and not order:
        return model
    found = _chosen(plain, order)[1]
    is_simpler = found.process.is_serial and found.changes.total < model.changes.total
    return series.model(found.form, found.changes, found.process) if is_simpler else model


def analyse(
    y: Array, weights: Array, x: Array, order: int | None = None, period: float | None = None,
    counts: Counts | None = None, least: float | None = None,
) -> Breakdown:  # fmt: skip
    """The weights are precisions, and `x` increases. `order` and `period` are as in `Trend`; None chooses them.

    `least` is a floor on the variance, for values that are bounded and so have no outliers.
    """
    step, is_robust = usual_step(x), least is None and not (counts and counts.excess < 0)
    largest = max(np.abs(np.diff(running_median(y))).max(), np.median(np.abs(np.diff(y))))
    exact = max(_EXACT * float(largest), rounding_of(y), TINY**0.25)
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
    is_clear = plain.is_clear
    if period is None and (not is_clear or plain.may_have_season):
        found = _seasons(whole, plain)
        if found is None:  # a process that rings would beat the steps, as the season did
            is_clear = plain.leaves_nothing
        elif seasons := found:
            plain = _Plain(_without(whole, seasons), is_robust)
            is_clear = plain.is_clear
    series, model = (plain.series, plain.model(plain.weighed)) if is_clear and not order else _chosen(plain, order)
    if counts and counts.excess >= 0 and model.changes.total and not seasons:
        model = _as_counts(series, model, counts, y, order)
    if counts and not (seasons or model.process.is_serial or model.form.degree):
        weighed = Levels(y, weights, least, counts=counts).best(plain.rungs)
        return Breakdown(whole, plain.model(weighed), [], 0 * y, step, are_counts=True)
    return Breakdown(series, model, seasons, plain.raw.y - series.y, step)
