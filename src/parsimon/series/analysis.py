"""From the observed points of a series to its season, its changes and its noise. No penalised fit plays a part."""

from dataclasses import replace
from itertools import chain
from operator import attrgetter

import numpy as np

from parsimon.penalties.differences.noise import least_variance, rounding_of
from parsimon.runtime.threads import serial_blas
from parsimon.runtime.types import TINY, Array
from parsimon.series.breakdown import Breakdown
from parsimon.series.choice import Choice, rough_score
from parsimon.series.levels import Counts, Levels
from parsimon.series.models import Account, Series
from parsimon.series.plain import LONGEST_FLAT_PERIOD, Plain
from parsimon.series.season import Folding, Season, fitted_season, found_season
from parsimon.series.tails import Tails, running_median, scales

_LONG_GAP = 5  # times the median step
_EXACT = 1e-5  # of the largest move between neighbours: noise below it is taken for rounding
_EXACT_SEASON = 2e-2  # of a season's size: its fit may be off by so much
_LEAST_RATE = 0.01  # of the mean one
_MOST_SEASONS = 3
_SLIP = 0.02  # cycles, over the whole series
_HEAVY_GAIN = 6.0  # Student's t gains this much on Gaussian innovations less than one time in a hundred


def usual_step(x: Array) -> float:
    steps = np.diff(x)
    return float(np.minimum(steps, _LONG_GAP * np.median(steps)).mean()) if len(steps) else 1.0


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


def _seasons(series: Series, plain: Plain) -> list[Season] | None:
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
            if season.period > LONGEST_FLAT_PERIOD and not _is_better(rest, season):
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


def _chosen(plain: Plain, order: int | None) -> tuple[Series, Account]:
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
    own = Tails(innovations(best), series.least_variance)
    is_heavy = own.gain >= _HEAVY_GAIN and best.process.is_serial  # then no shock is too large for these tails
    # Otherwise the largest steps may be real, and only the rest large shocks.
    tiers = best.weighed.tiers() if best.process.is_serial and not is_heavy else []
    rivals = (
        series.model(best.form, tier.steps, best.process) for tier in sorted(tiers, key=attrgetter("steps.total"))
    )
    for rival in chain([unchanged], rivals):
        tails = Tails(shocks := innovations(rival), series.least_variance)
        lead = rival.wary_score(series.size) - best.wary_score(series.size)
        if tails.gain > _HEAVY_GAIN / 2 and lead < tails.gain - own.gain + _HEAVY_GAIN:
            break
    else:
        if not is_heavy:
            return series, best
        tails, shocks = own, innovations(unchanged)
    series = replace(series, scales=series.scales * tails.inflations(shocks))
    return series, choice(series).best()


def _series(y: Array, weights: Array, times: Array, order: int | None, least: float | None = None) -> Series:
    largest = max(np.abs(np.diff(running_median(y))).max(), np.median(np.abs(np.diff(y))))
    exact = max(_EXACT * float(largest), rounding_of(y), TINY**0.25)
    least = max(least_variance(y) if least is None else least, exact**2)
    return Series(y, times, weights, np.ones(len(y)), least, highest=max(order or 0, 2))


def _broken_down(
    whole: Series, step: float, order: int | None, period: float | None, is_robust: bool
) -> tuple[Breakdown, Plain]:
    seasons = []
    if period:
        folding = Folding(whole.times, whole.weights, _snapped(period / step, whole.size))
        seasons = [fitted_season(whole.y, whole.times, whole.weights, folding, whole.least_variance)]
    plain = Plain(_without(whole, seasons) if seasons else whole, is_robust)
    is_clear = plain.is_clear
    if period is None and (not is_clear or plain.may_have_season):
        found = _seasons(whole, plain)
        if found is None:  # a process that rings would beat the steps, as the season did
            is_clear = plain.leaves_nothing
        elif seasons := found:
            plain = Plain(_without(whole, seasons), is_robust)
            is_clear = plain.is_clear
    series, model = (plain.series, plain.model) if is_clear and not order else _chosen(plain, order)
    return Breakdown(series, model, seasons, plain.raw.y - series.y, step), plain


def _as_rates(even: Breakdown, whole: Series, counts: Counts) -> Breakdown:
    """The changes that counts show under an even variance, with sizes in the counts' own units."""
    y = np.where(even.excesses, counts.rates(even.series.y + even.season, whole.weights), whole.y)
    rates = counts.rates(even.trend, whole.weights)
    variances = np.maximum(rates, _LEAST_RATE * y.mean()) + counts.excess * rates**2 + TINY
    swings = even.season * np.sqrt(variances)  # a season grows with the level
    widths = np.sqrt(variances) * (swings @ (y - rates)) / (swings @ swings + TINY)
    seasons = [season._replace(values=widths * season.values) for season in even.seasons]
    series = replace(whole, y=y - widths * even.season, scales=variances / variances.mean(), spent=even.series.spent)
    form, weighed, process, *_ = even.model
    model = series.model(form, weighed.changes, process, weighed)
    return Breakdown(series, model, seasons, whole.y - y, even.step, judged=even)


@serial_blas()  # its products are of vectors
def analyse(
    y: Array, weights: Array, x: Array, order: int | None = None, period: float | None = None,
    counts: Counts | None = None, least: float | None = None,
) -> Breakdown:  # fmt: skip
    """The weights are precisions, and `x` increases. `order` and `period` are as in `Trend`; None chooses them.

    `least` is a floor on the variance, for values that are bounded and so have no outliers.
    """
    step = usual_step(x)
    whole = _series(y, weights, (x - x[0]) / step, order, least)
    if period and not 2 - _EXACT <= period / step <= (whole.times[-1] + 1) / 2 + _EXACT:
        limits = f"from two steps ({2 * step:g}) to half the series ({(x[-1] - x[0] + step) / 2:g})"
        raise ValueError(f"period must be {limits}, in the units of the positions; got {period:g}.")
    if not counts:
        return _broken_down(whole, step, order, period, is_robust=least is None)[0]
    # Where the rate is high, its swings would pass for steps and seasons, and hide true ones.
    are_rates = counts.excess >= 0
    even = _series(counts.stabilised(y, weights), weights, whole.times, order) if are_rates else whole
    found, plain = _broken_down(even, step, order, period, is_robust=are_rates)
    if found.is_plain:
        weighed = Levels(y, weights, whole.least_variance, counts=counts).best(plain.rungs)
        variance = Levels(y, weights, whole.least_variance).variance(weighed.changes)
        return Breakdown(whole, plain.model._replace(weighed=weighed, variance=variance), [], 0 * y, step, True)
    if not are_rates:
        return found
    if found.degree:  # a line bends on the even scale, and is drawn better in its own units
        own = _broken_down(whole, step, order, period, is_robust=True)[0]
        mine, theirs = own.model.changes, found.model.changes
        if mine.total <= theirs.total and (mine.kinds == 0).sum() >= (theirs.kinds == 0).sum():
            return own
    return _as_rates(found, whole, counts)
