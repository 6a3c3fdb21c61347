"""The observed points of a signal along a line, as the analysis takes them under each loss."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from parsimon.losses.robust import weighted_quantile
from parsimon.penalties.differences.items import Differences
from parsimon.runtime.cached import cached_property
from parsimon.runtime.remembered import remember_last
from parsimon.runtime.types import TINY, Array, Indices
from parsimon.series.analysis import analyse
from parsimon.series.breakdown import Breakdown
from parsimon.series.changes import Changes
from parsimon.series.levels import Counts

_FEWEST_POINTS = 4
_FEWEST_TO_TEMPER = 20
_TEMPERING_ROUNDS = 3
_DISPERSIONS = 0.5, 4.0  # whole numbers whose variance is so many times their mean are counts
_WIDE = 0.1  # so are those whose variance is more, if it is this share of the squared mean
_KNOTS_FOR_A_CHANGE = 5  # a shrunken fit takes a few knots for each change before it reaches the weakest
_GROSS = 3.0  # standard deviations: an outlier beyond this may get a piece of its own before a change does
_YES_OR_NO = Counts(-1.0)
_QUANTILE_ROUNDS = 2
_SPARSITY_BAND = 0.5  # of the smaller tail: the width over which the density at a quantile is judged

# The choice of order, the rule for alpha and the verdict each ask for the same analysis in turn.
_remembered = remember_last(analyse)


def _excess(y: Array, weights: Array) -> float:
    """Of the variance over Poisson's, by neighbours, which few changes lie between. It is 0 if within chance."""
    pairs = 1 / weights[1:] + 1 / weights[:-1]
    poisson = (y[1:] + y[:-1]) / 2 * pairs
    surplus = float((np.diff(y) ** 2 - poisson).sum())
    if surplus <= math.sqrt(3 * (poisson @ poisson)):
        return 0.0
    return surplus / float(max((y[1:] * y[:-1]) @ pairs, y.mean() ** 2 * pairs.sum()))


def _dispersion(shares: Array, trials: Array) -> float:
    """How many times the binomial variance lies between neighbours. It is 1 if within chance."""
    pairs, (before, after) = 1 / trials[1:] + 1 / trials[:-1], (shares[:-1], shares[1:])
    binomial = pairs @ (before * (1 - after) + after * (1 - before)) / 2
    ratio = float(np.sum((after - before) ** 2) / (binomial + TINY))
    return ratio if ratio > 1 + 2 * math.sqrt(3 / len(shares)) else 1.0


def _tempered(y: Array, weights: Array) -> Array:
    """Where each point also has an error of its own, a heavy one is less precise than its weight says."""
    if len(y) < _FEWEST_TO_TEMPER or not np.ptp(weights) or not np.ptp(y):
        return weights
    moves, said = np.diff(y) / np.ptp(y), 1 / weights
    squares = -moves[1:] * moves[:-1]  # their means are the points' variances, whatever the steps and drifts
    terms, variances = np.array([said, np.full(len(y), said.mean())]), said
    for _ in range(_TEMPERING_ROUNDS):
        sums = variances[1:] + variances[:-1]
        roots = 1 / np.sqrt(sums[1:] * sums[:-1])
        falling, own = np.linalg.lstsq((terms[:, 1:-1] * roots).T, squares * roots)[0].clip(0)
        share = own / (falling + own + TINY)
        variances = (1 - share) * said + share * said.mean()
    return 1 / variances


def are_counts(y: Array) -> bool:
    """Whole numbers may as well be rounded measurements, so their scatter must be like that of counts."""
    if y.min() < 0 or not np.ptp(y) or (y != np.rint(y)).any():
        return False
    variance, mean = float(np.mean(np.diff(y) ** 2)) / 2, float(y.mean())
    is_narrow_enough = variance < _DISPERSIONS[1] * mean or variance > _WIDE * mean**2
    return bool(y.max() == 1 or (variance > _DISPERSIONS[0] * mean and is_narrow_enough))


@dataclass(eq=False)
class ObservedLine:
    """One output, with a value and a precision for each row. Under a log link, `offsets` are those of the link."""

    found: Differences
    row_values: Array
    row_weights: Array
    loss: Any
    offsets: Array | None = None

    def __post_init__(self) -> None:
        values, weights, places = self.row_values, self.row_weights, self.found.places
        self.is_logged = self.loss.name == "gamma"
        if self.is_logged:
            values = np.log(np.where(weights > 0, values, 1.0)) - (0 if self.offsets is None else self.offsets)
        elif self.offsets is not None:
            exposures = np.exp(self.offsets)
            values, weights = values / exposures, weights * exposures
        if places is not None:  # rows at one point act through their mean
            totals = np.bincount(places, weights)
            values, weights = values[0] + np.bincount(places, weights * (values - values[0])) / (totals + TINY), totals
        self.points: Indices = np.flatnonzero(weights)
        self.y, self.x = values[self.points], self.found.coordinates[self.points]
        self.weights = _tempered(self.y, weights[self.points])
        self.is_testable = len(self.points) >= _FEWEST_POINTS + self.found.structure.order
        if places is not None and len(self.y) >= _FEWEST_TO_TEMPER and self.counts == _YES_OR_NO:
            self.weights = self.weights / _dispersion(self.y, self.weights)

    @cached_property
    def counts(self) -> Counts | None:
        values, loss = self.row_values[self.row_weights > 0], self.loss
        is_found = self.found.finds_counts and are_counts(values)
        if loss.for_classes or (is_found and values.max() == 1):
            return _YES_OR_NO
        return Counts(_excess(self.y, self.weights)) if is_found or loss.has_unit_dispersion else None

    @cached_property
    def analysis(self) -> Breakdown:
        found = self.found
        order = None if found.is_order_open else found.structure.order
        analysis = _remembered(self.y, self.weights, self.x, order, found.period, self.counts)
        for _ in range(_QUANTILE_ROUNDS * hasattr(self.loss, "q")):
            y, least = self._quantile_response(analysis)
            analysis = analyse(y, self.weights, self.x, order, found.period, least=least)
        return analysis

    def trend(self, analysis: Breakdown, changes: Changes) -> Array:
        """With only these changes. Under a quantile loss, each level is the values' own quantile."""
        trend = analysis.trend_with(changes)
        if not hasattr(self.loss, "q"):
            return trend
        residuals = self.y - trend - analysis.season
        for first, stop in pairwise(changes.take(changes.kinds == 0).edges(len(trend))):
            weights = self.weights[first:stop]
            trend[first:stop] += weighted_quantile(residuals[first:stop], weights / weights.sum(), self.loss.q)
        return trend

    def _quantile_response(self, pilot: Breakdown) -> tuple[Array, float]:
        """Values whose mean is the quantile, to first order about a pilot fit, and a bound on their tails."""
        q, fit = self.loss.q, self.trend(pilot, pilot.model.changes) + pilot.season
        residuals, band = self.y - fit, _SPARSITY_BAND * min(q, 1 - q)
        sparsity = float(np.ptp(np.quantile(residuals, [q - band, q + band]))) / (2 * band)
        # The variance of a Gaussian law whose tails are no lighter than a coin's (Kearns and Saul 1998).
        proxy = 0.25 if q == 0.5 else (1 - 2 * q) / (2 * math.log((1 - q) / q))
        slopes, is_tie = q - (residuals < 0), residuals == 0
        # Ties take the slope that balances the others.
        balance = -(self.weights * slopes)[~is_tie].sum() / (self.weights[is_tie].sum() + TINY)
        slopes[is_tie] = np.clip(balance, q - 1, q)
        # Under serial noise the bound is on the innovations, which are only a share of it.
        share = min(float(pilot.innovations.var() / (self.weights @ residuals**2 / len(fit) + TINY)), 1.0)
        return fit + sparsity * slopes, proxy * sparsity**2 * float(self.weights.mean()) * share**pilot.is_serial

    def rows(self, level: float) -> Indices:
        """Those of D at the changes that are supported. In a line of slopes, a step takes two."""
        if not self.is_testable:
            return np.zeros(0, int)
        changes, structure = self.analysis.supported(level).changes, self.found.structure
        rows = self.points[changes.points] - 1
        return np.union1d(rows, rows[changes.kinds < structure.order] - 1).clip(0, structure.changes - 1)

    @property
    def most_knots(self) -> float:
        """That a criterion may give a penalised fit, which has no other way to follow a drift or a season."""
        if not self.is_testable or self.is_smooth:
            return math.inf
        analysis = self.analysis
        count, outliers = (
            analysis.model.changes.total,
            int((np.abs(analysis.excesses) > _GROSS * analysis.sigma).sum()),
        )
        return (_KNOTS_FOR_A_CHANGE * count + 2 * outliers * bool(count)) * (self.found.structure.order + 1)

    @property
    def suits_slopes(self) -> bool:
        """Whether a penalised fit of lines shows it better than one of levels."""
        if not self.is_testable:
            return False
        kinds = self.analysis.model.changes.kinds
        return bool(kinds.any() or (self.analysis.degree and not len(kinds)))

    @property
    def is_smooth(self) -> bool:
        """Whether a user who asked for slopes or curves wants them to follow what the analysis takes for noise."""
        process = self.analysis.model.process
        is_asked = self.found.structure.order and not self.found.is_order_open
        return bool(is_asked and (self.analysis.seasons or process.second or process.ratio))
