"""The best model of a series without its season.

Changes look like memory, and memory looks like changes, so neither can be estimated first. The search starts from no
change, and from the best of some partitions into levels and into lines. Each start is taken to a local optimum, and
the marginal likelihood decides.
"""

import math
from itertools import chain, compress
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from parsimon.numerics.pieces import partitions, without_pieces
from parsimon.runtime.cached import cached_property
from parsimon.runtime.types import TINY, Array, Indices
from parsimon.series.changes import NO_CHANGES, SHORTEST, Changes, Tier, Weighed, rough_price
from parsimon.series.levels import Levels
from parsimon.series.models import SHORT, Account, Form, Series, rebate
from parsimon.series.process import WHITE, Periodogram, Process

_THINNING = 0.7  # the next partition to be tried has at most this share of the cuts of one that lost
_MOST_BINS = 20_000  # a longer series suggests its corners by the means of bins
_WORTH_A_TRY = 15.0  # in deviance: a start that seems further behind is dropped
_ROUGHNESS = 3.0  # in deviance: what a change may still gain by moving
_PIECE_PRICE = 3.0  # for each coefficient: short pieces fit the noise, and leave residuals that seem too orderly
_NOTABLE = 4.0  # the odds for each point: a change with less evidence is not supported at any usual level
_HINT = 3.0  # in deviance
_MOST_PRUNED = 10  # changes

# In deviance. Set by simulation, to hold false steps on gentle lines near the level at the least cost in power.
_LINE_BENEFITS = 5.0, 2.0, -3.0  # against one step, two, and more
_MEMORY_BENEFIT = 2.0
_MIXED_PRICE = 6.0  # of putting some of several like steps down to a drift or a trend


class Start(NamedTuple):
    score: float  # by Whittle's likelihood
    points: Indices
    process: Process
    uncut: float = math.inf  # the score with no cut


Trial = tuple[Form, Changes, Process]


def forms(order: int | None) -> list[Form]:
    """For the order of `Trend`, or None to choose it."""
    if order is None:
        return [Form(0, (0,)), Form(1, (0, 1)), Form(2, (0,))]
    if order == 0:
        return [Form(degree, (0,)) for degree in range(3)]
    return [Form(order, (order,))]


def ladder(y: Array, weights: Array, times: Array, order: int, variance: float) -> list[Indices]:
    """The cuts of ever coarser partitions, down to none."""
    rungs = []
    for starts, _ in partitions(y, weights, times, order, variance):
        cuts = starts[1:]
        is_apart = (np.diff(starts) >= SHORTEST) & (cuts <= len(y) - SHORTEST)
        rungs.append(cuts[is_apart])
    return rungs


def best_start(y: Array, weights: Array, times: Array, order: int, least: float, rungs: list[Indices]) -> Start:
    """Of the partitions that have a cut, each with the process that suits its residuals."""
    best, most = Start(math.inf, rungs[-1], WHITE), len(y) / (2 * order + 5)
    for cuts in rungs:
        if len(cuts) <= most:
            residuals = without_pieces(y, weights, times, np.append(0, cuts), order)
            score, process = Periodogram(residuals * np.sqrt(weights), least).best()
            score += rough_price(len(y), len(cuts)) + _PIECE_PRICE * (order + 1) * len(cuts)
            if not len(cuts):
                return best._replace(uncut=score)
            if score < best.score:
                best = Start(score, cuts, process)
            else:
                most = len(cuts) * (_THINNING if len(y) < SHORT else _THINNING**3)
    return best


def _binned_start(y: Array, weights: Array, times: Array, order: int, least: float) -> Start:
    """From the means of bins, if the series is long."""
    firsts = np.arange(0, len(y), width := -(-len(y) // _MOST_BINS))
    masses = np.add.reduceat(weights, firsts)
    y, times = (np.add.reduceat(weights * values, firsts) / masses for values in (y, times))
    differences = np.diff(y, order + 1) * np.sqrt(masses[order + 1 :])
    variance = np.median(differences**2) / math.comb(2 * order + 2, order + 1) * 2 + least
    start = best_start(y, masses, times, order, least, ladder(y, masses, times, order, variance))
    return start._replace(points=width * start.points)


def rough_score(series: Series) -> float:
    """Of the best steps, or none."""
    start = _binned_start(series.y, series.weights, series.times, 0, series.least_variance)
    return min(start.score, start.uncut)


def doubtful_tiers(series: Series, weighed: Weighed) -> list[Tier]:
    """Those of the largest steps that, with a drift or a line in place of the other changes, may do about as well."""
    changes, weights = weighed.changes, series.weights / series.scales
    notable = changes.points[weighed.evidence > 2 * math.log(_NOTABLE * series.size)]
    tiers = [tier for tier in weighed.tiers() if not np.isin(notable, tier.steps.points).all()]
    if changes.kinds.any() or not tiers:
        return tiers
    levels = Levels(series.y, weights, 0.0).trend(changes)

    def rough(steps: Changes) -> tuple[float, Process]:
        jumps = np.zeros(series.size)
        jumps[steps.points] = levels[steps.points] - levels[steps.points - 1]
        rest = series.y - jumps.cumsum()
        score, process = Periodogram((rest - rest.mean()) * np.sqrt(weights), series.least_variance).best()
        return score + rough_price(series.size, steps.total), process

    def is_doubtful(tier: Tier) -> bool:
        (score, process), others = rough(tier.steps), changes.total - tier.steps.total
        is_near = score < bound + 2 * _ROUGHNESS * others + tier.shelter(others)
        return is_near and (process.is_serial or slope_gains(series, tier.steps)[0] > _HINT)

    bound = rough(changes)[0] + 2 * _WORTH_A_TRY
    return list(filter(is_doubtful, tiers))


def slope_gains(series: Series, steps: Changes) -> tuple[float, float]:
    """In deviance, under independent noise: of one slope in all the segments, and of its own in each."""
    weights, starts = series.weights / series.scales, steps.edges(series.size)[:-1]
    y, times = without_pieces(np.array([series.y, series.times]), weights, series.times, starts, 0) * np.sqrt(weights)
    products, squares = np.add.reduceat(times * y, starts), np.add.reduceat(times**2, starts) + TINY
    variance = max(float(y @ y) / series.freedom(steps, 0), series.least_variance)
    return products.sum() ** 2 / squares.sum() / variance, (products**2 / squares).sum() / variance


class Choice:
    """`rungs` are the series' partitions into levels, of which `steps` is the best under independent noise."""

    def __init__(self, series: Series, order: int | None, rungs: list[Indices], steps: Changes) -> None:
        self.series, self._forms, self._rungs, self._steps = series, forms(order), rungs, steps
        self._forms = self._forms[:1] + [form for form in self._forms[1:] if 5 * (form.degree + 1) <= series.size]

    @cached_property
    def unchanged(self) -> list[Account]:
        """With no change, for each form."""
        return self._in_each_form(NO_CHANGES)

    def _in_each_form(self, changes: Changes) -> list[Account]:
        series, models, process = self.series, [], WHITE
        for form in self._forms:
            process = series.process(changes, form.degree, process)
            models.append(series.model(form, changes, process))
        return models

    @property
    def likeliest(self) -> Account:
        """With no change."""
        least = self.series.least_variance
        exact = [model for model in self.unchanged if model.variance <= least and not model.process.is_serial]
        return min(exact or self.unchanged, key=_score)

    @cached_property
    def _on_drift(self) -> Account:
        """With the changes that stand out of the likeliest account without any."""
        return self.series.settled(self.likeliest.form, NO_CHANGES, self.likeliest.process)

    def _starts(self) -> list[Trial]:
        series, first, drift = self.series, self._forms[0], self.unchanged[0].process
        y, weights, times, starts = series.y, series.weights / series.scales, series.times, []
        if first.kinds == (0,):
            start = best_start(y, weights, times, 0, series.least_variance, self._rungs)
            starts.append((first, Changes.at(start.points), start))
        for form in self._forms:
            if series.size < 5 * (form.degree + 1) or not form.degree or form.degree > max(*form.kinds, 1):
                continue
            start = _binned_start(y, weights, times, form.degree, series.least_variance)
            starts.append((form, Changes.at(start.points, form.kinds[-1]), start))
            if form.kinds[-1] == 1 and drift.is_serial:  # the corners of a walk are steps in its increments
                steps = np.diff(times)
                start = _binned_start(
                    np.diff(y) / steps, steps / series.scales[1:], times[1:], 0, series.least_variance
                )
                starts.append((form, Changes.at(start.points, 1), start._replace(process=Process(1.0))))
        return [
            (form, changes, start.process)
            for form, changes, start in starts
            if start.score < start.uncut + _WORTH_A_TRY
        ]

    def best(self) -> Account:
        series, unchanged = self.series, self.likeliest
        drift, starts, models = unchanged.process, self._starts(), []
        steps = [(self._forms[0], self._steps, WHITE)] * (self._steps.total > 0 and self._forms[0].kinds == (0,))
        if series.size >= SHORT:
            steps, starts = self._promising(steps, starts)
        if series.size < SHORT or not starts or np.ptp(series.weights):  # the starts' periodograms cannot use weights
            models.append(self._on_drift)
        models += [series.model(*each) for each in steps]
        models += [series.settled(form, changes, process, drift) for form, changes, process in starts]
        if not (changed := [model for model in models if model.changes.total]):
            return unchanged
        best = min(changed, key=self._wary)
        if self._wary(best) > self._wary(unchanged) + _WORTH_A_TRY:
            return unchanged
        best = self._doubted(self._pruned(self._reformed(best), drift))
        return best if self._wary(best) < min(self._bar(rival, best) for rival in self.unchanged) else unchanged

    def _doubted(self, best: Account) -> Account:
        """Large steps vouch for no others: beside them too, the rest must beat a drift and a trend."""
        bars, tiers = [(self._wary(best), best)], doubtful_tiers(self.series, best.weighed)
        if best.changes.total > 1 and self._may_be_weak(best) and (self.series.size < SHORT or not tiers):
            steps = self._on_drift.changes.take(self._on_drift.changes.kinds == 0)
            if 0 < steps.total < best.changes.total and all(steps.total != tier.steps.total for tier in tiers):
                tiers.append(Tier(steps, is_apart=False))
        for tier in tiers:
            for rival in self._rivals(tier.steps):
                others = best.changes.total - rival.changes.total
                is_restless = rival.process.is_serial or rival.form.degree > best.form.degree
                if others > 0 and rival.changes.total and (is_restless or best.changes.kinds.any()):
                    doubted = self._bar(rival, best) - tier.shelter(others)
                    mixed = rival.score + _MIXED_PRICE - best.spacing(self.series.size)
                    bars.append((doubted if tier.is_apart else mixed, rival))
        return min(bars, key=itemgetter(0))[1]

    def _rivals(self, steps: Changes) -> list[Account]:
        """With these steps for each form, and the best of those with any other changes that it needs."""
        models = self._in_each_form(steps)
        best = min(models, key=self._wary)
        return [*models, self.series.settled(best.form, steps, best.process)]

    def _bar(self, rival: Account, best: Account) -> float:
        """The score that the best changes must be under, to rule out a rival with fewer."""
        if best.changes.kinds.any() and not rival.changes.kinds.any():  # a corner must beat a curve, however gentle
            return self._wary(rival) - rival.process.faintness
        if rival.form.degree == 1 and not best.form.degree:  # one step explains three quarters of what a line does
            benefit = _LINE_BENEFITS[0 if rival.changes.total else min(best.changes.total, 3) - 1]
            benefit += best.spacing(self.series.size)  # the steps that follow a line are evenly spaced too
            return min(self._wary(rival), rival.score - benefit) - _MEMORY_BENEFIT * rival.process.is_mild
        return self._wary(rival)

    def _wary(self, model: Account) -> float:
        return model.wary_score(self.series.size)

    def _promising(self, *lists: list[Trial]) -> list[list[Trial]]:
        """In a long series each search costs much, so only those that start near the best are made."""
        series = self.series

        def score(form: Form, changes: Changes, process: Process) -> float:
            slack = max(rebate(series.size, changes.total), 0.0) + _ROUGHNESS * min(changes.total, _MOST_PRUNED)
            return series.rough_score(changes, process, form.degree) - slack

        scores = [[score(*trial) for trial in trials] for trials in lists]
        bound = min([self.likeliest.score, *chain(*scores)]) + 2 * _WORTH_A_TRY
        return [list(compress(trials, np.less(own, bound))) for trials, own in zip(lists, scores, strict=True)]

    def _reformed(self, best: Account) -> Account:
        """The same steps may do better on a line, or without one."""
        series, steps, models = self.series, best.changes.take(best.changes.kinds == 0), [best]
        bound = series.rough_score(best.changes, best.process, best.form.degree)
        bound += _WORTH_A_TRY * (series.size < SHORT)
        for form in self._forms:
            is_tried = form != best.form and abs(form.degree - best.form.degree) == 1
            is_tried = is_tried and steps.total > 0 and (form.degree < 2 or steps.total == best.changes.total)
            if is_tried and series.rough_score(steps, best.process, form.degree) < bound:
                models.append(self.series.settled(form, steps, best.process))
        return min(models, key=self._wary)

    def _may_be_weak(self, model: Account) -> bool:
        return self.series.size < SHORT or model.weighed.evidence.min() < 4 * math.log(self.series.size)

    def _pruned(self, best: Account, drift: Process) -> Account:
        """A change that only follows the noise hides some of it, and so seems needed until the noise is fitted anew."""
        while 1 < best.changes.total <= _MOST_PRUNED and self._may_be_weak(best):
            fewer = best.changes.without(np.argsort(best.weighed.evidence)[0])
            trial = self.series.settled(best.form, fewer, best.process, drift)
            if self._wary(trial) >= self._wary(best) or trial.changes.total >= best.changes.total:
                break
            best = trial
        return best


def _score(model: Account) -> float:
    return model.score
