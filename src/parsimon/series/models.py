"""A series under any `Process`: the marginal likelihood of a set of changes, and the best set near a given one."""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from parsimon.numerics.pieces import without_pieces
from parsimon.runtime.cached import cached_property
from parsimon.runtime.types import Array, Indices
from parsimon.series.changes import NO_CHANGES, Changes, Judge, Weighed, rough_price, swept
from parsimon.series.kalman import DIFFUSE, Kalman, Smoothing
from parsimon.series.process import MILD, WHITE, Periodogram, Process, descend

SHORT = 2000  # points: with more, a few changes hardly bias an estimate of the noise from the residuals
_MOST_SWEEPS = 4
_REACH = 2  # changes on each side of a window, past which the series says next to nothing of it
_MEMORY = 100  # points
_SLIGHT = 1e4  # times the least variance: the filter's own rounding may leave so much of an exact fit
_TERM_PRICE = 2.0  # of a slope or a curvature, besides Occam's factor
_NEAR = 12.0  # in deviance: a family of processes that Whittle's likelihood puts further behind is not tried

# Set by simulation, to hold false changes under drifts and trends near the level at the least cost in power.
_DRIFT_BENEFITS = np.log([40, 500]), [7.5, 1.5]  # of the doubt, by the length: a short series shows little of its noise
_CURVE_DISCOUNTS = 0.0, 5.0, 7.0  # from that, for a polynomial with no change, by its degree
_CORNER_PRICE = 2.0  # once, so that steps are not taken for bends
_CROWDING_PRICE = 2.0
_SHORT_SEGMENT, _LONG_SEGMENTS = 9, (15, 20)  # points, on average


class Form(NamedTuple):
    """What a model may have."""

    degree: int  # of the polynomial that the changes are added to
    kinds: tuple[int, ...]  # of change


class Account(NamedTuple):
    form: Form
    weighed: Weighed
    process: Process
    variance: float
    score: float  # minus twice the log of its marginal likelihood and prior

    @property
    def changes(self) -> Changes:
        return self.weighed.changes

    def spacing(self, size: int) -> float:
        """In its favour against a drift, which steps follow at any distances. A rebate counts towards it."""
        count = self.changes.total
        if self.process.is_serial or self.form.degree or size < _SHORT_SEGMENT * count:
            return 0.0
        evenness, allowed = self.changes.evenness(size), rebate(size, count)
        return max(evenness - allowed, 0.0) if allowed else evenness

    def wary_score(self, size: int) -> float:
        """By which rival accounts of a series are compared."""
        count, degree = self.changes.total, self.form.degree
        benefit = float(np.interp(math.log(size), *_DRIFT_BENEFITS))
        if not (self.process.first > 0 or self.process.echo):
            benefit = (benefit - _CURVE_DISCOUNTS[min(degree, 2)]) * (degree > 0 and not count)
        allowed = rebate(size, count)
        if degree or self.process.first > MILD:
            allowed = min(allowed, 0.0)
        return self.score - allowed - benefit - self.spacing(size) + _CORNER_PRICE * self.changes.kinds.any()


def rebate(size: int, count: int) -> float:
    """For many steps, whose marginal likelihood leaves out all the sets with further, slight ones.

    It is a little less than what steps that follow a walk lose to that walk.
    """
    if size < _SHORT_SEGMENT * count:  # such frequent changes are the series' usual behaviour
        return -_CROWDING_PRICE * count
    share = float(np.interp(size / max(count, 1), _LONG_SEGMENTS, (0, 1)))
    return share * max(min(2 * (count - 11), 1.4 * count + 1.5 * math.sqrt(count)), 0)


@dataclass(frozen=True, eq=False)
class Series:
    y: Array
    times: Array  # in usual steps
    weights: Array  # the precisions of the errors
    scales: Array  # of the variances of both shocks and errors
    least_variance: float
    spent: int = 0  # degrees of freedom, on a season
    highest: int = 2  # degree

    @property
    def size(self) -> int:
        return len(self.y)

    @cached_property
    def _spacings(self) -> Array:
        spacings = np.ones((self.highest, self.size))
        for lag in range(1, min(self.highest + 1, self.size)):
            spacings[lag - 1, :-lag] = (self.times[lag:] - self.times[:-lag]) / lag
        return spacings

    @cached_property
    def _spreads(self) -> Array:
        return np.array([self.scales, self.scales / self.weights, np.ones(self.size)])

    @cached_property
    def _mean_weight(self) -> float:
        """Harmonic: that of an error of the mean variance."""
        return float(self.scales.sum() / self._spreads[1].sum())

    @cached_property
    def _steps(self) -> Array | None:
        """Before each point, or None if they are even."""
        steps = np.append(1.0, np.diff(self.times))
        return None if np.ptp(steps) < 0.2 else steps  # months differ by less

    def _kalman(self, process: Process, degree: int) -> Kalman:
        spreads, decay = self._spreads, process.first**2
        if self._steps is not None and decay:  # shocks add up over a gap
            growth = self._steps if decay == 1 else (1 - decay**self._steps) / (1 - decay)
            spreads = np.array([spreads[0] * growth, *spreads[1:]])
            if not process.second:  # and the memory of earlier ones fades
                spreads[2, :-1] = abs(process.first) ** (self._steps[1:] - 1)
        return Kalman(self.y, self._spacings, spreads, process, degree)

    def _frees(self, changes: Changes) -> Indices:
        frees = np.zeros(self.size, np.int64)
        frees[changes.points] = changes.kinds + 1
        return frees

    def freedom(self, changes: Changes, degree: int) -> int:
        return max(self.size - changes.total - degree - 1 - self.spent, 1)

    def smoothed(self, changes: Changes, process: Process, degree: int) -> Smoothing:
        return self._kalman(process, degree).smoothed(self._frees(changes), 0, self.size)

    def deviance(self, changes: Changes, process: Process, degree: int) -> tuple[float, float]:
        """Of the restricted likelihood, and the variance that goes with it."""
        squares, log_determinant = self._kalman(process, degree).squares(self._frees(changes))
        fitted = changes.total + degree + 1
        variance = max(squares / self.freedom(changes, degree), self.least_variance)
        rest = log_determinant - fitted * math.log(DIFFUSE) + squares / variance
        deviance = (self.size - fitted) * math.log(variance) + rest
        return (deviance if math.isfinite(deviance) else math.inf), variance

    def process(self, changes: Changes, degree: int, *known: Process) -> Process:
        """The best beside these changes. The first of `known` gives the residuals that suggest others."""
        residuals = self.smoothed(changes, known[0], degree).noise
        is_slight = residuals @ residuals <= _SLIGHT * self.least_variance * self.size
        if is_slight and self.deviance(changes, WHITE, degree)[1] <= self.least_variance:
            return WHITE
        periodogram = Periodogram(residuals, self.least_variance)

        def scores(processes: list[Process]) -> Array:
            return np.array([self.deviance(changes, each, degree)[0] + each.price(self.size) for each in processes])

        if self.size >= SHORT:
            trials = list({self._weighted(periodogram.best()[1]), known[0]})
            return trials[scores(trials).argmin()] if len(trials) > 1 else trials[0]
        ranked = [(score, self._weighted(process)) for score, process in periodogram.ranked()]
        trials = sorted({*known, WHITE, *(process for score, process in ranked if score < ranked[0][0] + _NEAR)})
        return descend(trials[scores(trials).argmin()], scores, self.size)[0]

    def _weighted(self, process: Process) -> Process:
        """A periodogram sees the errors' mean variance, where a process has that of an error of weight 1."""
        return process._replace(ratio=process.ratio * self._mean_weight)

    def refitted(self, changes: Changes, process: Process, degree: int) -> float:
        """The least deviance among the processes with this one's parameters."""

        def deviances(processes: list[Process]) -> Array:
            return np.array([self.deviance(changes, each, degree)[0] for each in processes])

        return descend(process, deviances, self.size)[1]

    def rough_score(self, changes: Changes, process: Process, degree: int) -> float:
        """About that of their model, in two passes."""
        deviance, variance = self.deviance(NO_CHANGES, process, degree)
        gain = self.size * math.log(variance / self.deviance(changes, process, degree)[1]) + changes.total
        prices = rough_price(self.size, changes.total) + process.price(self.size) + self._terms_price(changes, degree)
        return float(deviance - gain + prices)

    def judge(self, form: Form, process: Process, variance: float, count: int = 0) -> Judge:
        """The variance was estimated beside this many changes."""
        gains = partial(self._gains, form, self._kalman(process, form.degree), variance)
        return Judge(self.size, form.kinds, gains, max(self.size - count - form.degree - 1 - self.spent, 1))

    def _gains(
        self, form: Form, kalman: Kalman, variance: float, changes: Changes, edges: Indices
    ) -> tuple[Array, Array]:
        frees, kinds, bounds = self._frees(changes), list(form.kinds), changes.edges(self.size)
        scores, informations = np.empty((2, len(kinds), self.size))
        if len(edges) == len(bounds):  # no window has a change to leave out, so one pass serves them all
            smoothed = kalman.smoothed(frees, 0, self.size)
            scores, informations = smoothed.scores[kinds], smoothed.informations[kinds]
        else:
            ranks, reach = np.searchsorted(bounds, edges), _REACH if self.size < SHORT else 1
            firsts, stops = bounds[np.maximum(ranks[:-1] - reach, 0)], bounds[(ranks[1:] + reach).clip(0, ranks[-1])]
            if not form.degree:  # beyond a step, points tell only of the noise
                firsts, stops = np.maximum(edges[:-1] - _MEMORY, firsts), np.minimum(edges[1:] + _MEMORY, stops)
            for start, end, first, stop in np.column_stack([edges[:-1], edges[1:], firsts, stops]).tolist():
                own, frees[start + 1 : end] = frees[start + 1 : end].copy(), 0
                smoothed, inside = kalman.smoothed(frees, first, stop), slice(start - first, end - first)
                scores[:, start:end] = smoothed.scores[kinds, inside]
                informations[:, start:end] = smoothed.informations[kinds, inside]
                frees[start + 1 : end] = own
        informations = np.maximum(informations, 0) + 1 / DIFFUSE
        return scores**2 / (informations * variance), variance / informations

    def model(self, form: Form, changes: Changes, process: Process, weighed: Weighed | None = None) -> Account:
        deviance, variance = self.deviance(changes, process, form.degree)
        weighed = weighed or Weighed(self.judge(form, process, variance, changes.total), changes)
        # The restricted likelihood has a flat prior on each size, where `weighed` prices a normal one.
        score = deviance + weighed.price + np.log(weighed.variances).sum() + process.price(self.size)
        return Account(form, weighed, process, variance, float(score) + self._terms_price(changes, form.degree))

    def _terms_price(self, changes: Changes, degree: int) -> float:
        """Under a prior by which each term of the polynomial might account for all the variance between steps."""
        if not degree:
            return 0.0
        starts = changes.take(changes.kinds == 0).edges(self.size)[:-1]
        variance = without_pieces(self.y, self.weights, self.times, starts, 0).var() + self.least_variance
        widths = np.cumprod(4 * np.arange(1, degree + 1) / self.times[-1])
        return float((np.log(variance * widths**2) + _TERM_PRICE).sum())

    def settled(self, form: Form, changes: Changes, *known: Process) -> Account:
        """A local optimum of the changes and the process together."""
        if len(form.kinds) > 1 and changes.total:  # a step that starts as a corner would be left to the process
            variance = self.deviance(changes, known[0], form.degree)[1]
            changes = swept(self.judge(form, known[0], variance, changes.total), changes)[0]
        process, weighed = self.process(changes, form.degree, *known), None
        for _ in range(_MOST_SWEEPS):
            variance, count = self.deviance(changes, process, form.degree)[1], changes.total
            changes, weighed = swept(self.judge(form, process, variance, count), changes)
            if weighed:
                break
            if changes.total != count or self.size < SHORT:
                process = self.process(changes, form.degree, process, *known)
        return self.model(form, changes, process, weighed)
