"""Finding out how the rows' noise hangs together, while the columns that explain the target are still to be found.

Each hides the other: columns soak up dependent noise, and a real effect of slow columns looks like such noise. So the
search starts from both ends, and the likelier result stands.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtri

from parsimon.data.responses import LAG_PRICE, Responses, orthonormal
from parsimon.data.serial import bins, is_in_step, only_climbs, only_repeats, wanders
from parsimon.data.whitening import Filter, Projection, Whitening
from parsimon.numerics.seasons import harmonics, strongest_frequency
from parsimon.numerics.tolerances import TINY
from parsimon.runtime.cached import cached_property
from parsimon.runtime.types import Array

SCREEN = 0.01  # the chance that a white series gets a closer look
_WARY = 25  # times the usual false alarms, if the columns have memory too: weak memory in the noise then misleads
_PARAMETER_PRICE = 4.0  # of the noise, in deviance. It is low, since to miss dependence costs more than to imagine it
_CAUTION = 1.5  # times the usual price: a column that earns less does not shape the estimate of the noise
_MANY_CYCLES = 10  # fewer may be the columns' wandering, fitted to the target
_PARTLY, _MOSTLY = 0.15, 0.7  # shares of a column's variance
_WALK_LUCK = 20.0  # in deviance
_WALK_STEPS = 25.0  # a walk's squared steps over its variance add to about 6, and seldom to this
_ROUNDS = 4
_MOST_TERMS, _ROWS_PER_TERM = 6, 15
_SAMPLED = 8  # columns of a model, that stand for all of X
_FLAT = 1e-9  # of its size: a column with a smaller range is constant
_VANISHED = 1e-6  # a wave this small is zero at every row, as the sine of period 2 is
_BETTER = 6.0  # in deviance: a trend or a season takes the place of columns only if it fits better by this
_PERSISTENT = 0.8  # past this, the columns are taken for series in time, and not for batches in a sorted file


class Explanation(NamedTuple):
    """Columns that explain the responses."""

    key: Any  # equal for equal models
    columns: Array  # (columns, outputs, rows), each row times its root weight
    charge: float  # in deviance, for having chosen them


class _Term(NamedTuple):
    """A trend or a season."""

    name: str
    columns: Array
    charge: float
    is_shared: bool  # whether columns follow it in part


class _Outcome(NamedTuple):
    model: Explanation
    terms: tuple[_Term, ...]
    whitening: Whitening  # for what the terms leave
    deviance: float
    criterion: float

    def whole(self) -> Whitening:
        whitening = self.whitening.wary()
        for term in self.terms:
            whitening = whitening.then(Projection(orthonormal(whitening.apply(term.columns))[0], term.name))
        return whitening

    def beats(self, other: "_Outcome", head_start: float) -> bool:
        """A column that alternates, or that the file is sorted by, fits just as a season or a trend does."""
        has_more_terms = len(self.terms) > len(other.terms)
        fits_better = self.deviance < other.deviance - _BETTER + head_start
        return self.criterion < other.criterion + head_start and (fits_better or not has_more_terms)


@dataclass(frozen=True, eq=False)
class Inquiry:
    responses: Responses
    empty: Explanation
    plain: Explanation  # the best, if the rows are independent
    index: Array  # fitted values from the columns that look best, not weighted
    # The best model under a noise, searching from a model, with the prices so many times the usual.
    choose: Callable[[Whitening, Explanation, float], Explanation]
    has_order: bool  # whether the rows may be in the order of time

    def result(self) -> tuple[Whitening, Explanation]:
        if self._is_plain():
            return Whitening(), self.plain
        if (sorting := self._sorting) is not None and sorting.stages:
            responses, none = self.responses, self.empty.columns[:0]
            found = responses.effects(responses.residuals(self.plain.columns, sorting).values, none, sorting, False)
            return replace(found, stretches=None, is_sorted=True), self.plain
        start = self.choose(Whitening(), self.plain, self._caution) if self._wanders else self.plain
        best, other = self._settled(self._with_terms(start)), self._with_terms(self.empty)
        if best.whole().stages or not self._withstands(other):
            other = self._settled(other)
            best = other if other.beats(best, self._head_start) else best
        # Terms that only made up for a poor first guess at the noise go now.
        if not all(term.is_shared for term in best.terms):
            best = self._settled(self._with_terms(best.model))
        return best.whole(), best.model

    def _is_plain(self) -> bool:
        """Whether the plain model leaves white noise, and has no columns that could be hiding anything else."""
        responses, schedule, none = self.responses, self.responses.schedule, Whitening()
        if schedule.is_grouped:
            return False
        residuals = responses.residuals(self.plain.columns, none).values.reshape(-1, schedule.size)
        if not schedule.are_white(residuals, _WARY * responses.alarm / len(residuals)) or self._has_slow_column:
            return False
        columns = self.plain.columns
        deviance = responses.deviance(columns, none)
        return all(
            not term.is_shared
            and deviance - responses.deviance(np.concatenate([columns, term.columns]), none) < _BETTER
            for term in self._terms([self._columns])
        )

    @cached_property
    def _has_dates(self) -> bool:
        return self.responses.shares_dates(self.empty.columns) or self.responses.shares_dates(self.plain.columns)

    @cached_property
    def _is_in_time(self) -> bool:
        return self._may_be_serial and self._sorting is None

    @cached_property
    def _may_be_serial(self) -> bool:
        """A row that is written several times over counts as it would under a frequency weight."""
        schedule, targets = self.responses.schedule, self.responses.targets
        series = np.vstack([targets, self.index.reshape(-1, schedule.size)])[:, schedule.order]
        is_open = self.has_order and self.responses.varies_in_clusters
        return is_open and not only_repeats(series, schedule.ages, self.responses.alarm)

    @cached_property
    def _columns(self) -> Array:
        """A few series that stand for X. An index that was fitted to the target may hide its columns' memory."""
        columns = (self.plain.columns[:_SAMPLED] / self.responses.roots).sum(axis=1)
        varies = np.ptp(columns, axis=1) > _FLAT * np.abs(columns).max(axis=1)
        series = np.vstack([self.index.reshape(-1, columns.shape[1]), columns[varies]])
        series = series - series.mean(axis=1, keepdims=True)
        return series / (np.linalg.norm(series, axis=1, keepdims=True) + TINY)

    @cached_property
    def _wanders(self) -> bool:
        """Whether X moves slowly to and fro. False columns then pass with ease, and soak up the noise's memory."""
        return self.responses.schedule.series is None and self._is_in_time and self._has_slow_column

    @cached_property
    def _has_slow_column(self) -> bool:
        return any(wanders(column[self.responses.schedule.order]) for column in self._columns)

    @property
    def _head_start(self) -> float:
        """For the search that began with the noise. Among random walks, one matches a slow target far too easily."""
        steps = np.square(np.diff(self._columns[:, self.responses.schedule.order])).sum(axis=1)
        are_walks = self._wanders and np.median(steps) * self.responses.schedule.size < _WALK_STEPS
        return _WALK_LUCK if are_walks else 0.0

    @property
    def _caution(self) -> float:
        return _CAUTION if self._wanders else 1.0

    def _alone(self, series: Array, columns: Array) -> tuple[Responses, Array]:
        """What is left of some series beside these columns and the clusters' effects."""
        roots = np.ones((1, series.shape[-1]))
        values = series.reshape(-1, *roots.shape)
        values = values / (np.abs(values).max(axis=-1, keepdims=True) + TINY)
        alone = replace(self.responses, values=values, roots=roots, width=1)
        whitening = alone.estimate(columns[:, None], False)
        return alone, whitening.apply(alone.residuals(columns[:, None], whitening).values)

    def _is_white(self, series: Array) -> bool:
        return self.responses.schedule.are_white(series, SCREEN / len(series))

    @cached_property
    def _lag_price(self) -> float:
        if not self._is_in_time:
            return math.inf
        if self._wanders:
            return LAG_PRICE
        is_calm = self._is_white(self._alone(self._columns, np.ones((1, self.responses.schedule.size)))[1])
        return float(chdtri(1, self.responses.alarm * (1 if is_calm else _WARY)))

    @cached_property
    def _sorting(self) -> Whitening | None:
        """If the file is sorted by the target or its like, the filter for the columns given the target.

        A test of association needs only one of its two sides to be white, and filtering a sorted target leaves nothing.
        """
        schedule, targets = self.responses.schedule, self.responses.targets
        if schedule.time is not None or not self._may_be_serial:
            return None
        ones, ordered = np.ones((1, schedule.size)), targets[:, schedule.order]
        in_step = [is_in_step(target, schedule.ages) for target in ordered]
        leading = [is_so or only_climbs(target, schedule.ages) for is_so, target in zip(in_step, ordered, strict=True)]
        if not any(leading) or self._is_white(self._alone(targets, ones)[1]):
            return None
        series = self._columns
        alone, rests = self._alone(series, np.vstack([targets, bins(targets[np.argmax(leading)])]))
        if self._is_white(rests):
            return Whitening()
        price, rests = float(chdtri(1, self.responses.alarm)), self._alone(series, np.vstack([ones, targets]))[1]
        process = max((alone.memory(rest, price) for rest in rests), key=lambda process: process.persistence)
        if not any(in_step) or process.persistence > _PERSISTENT:
            return None
        return Whitening((Filter(process, schedule),) if process.order else ())

    def _outcome(self, model: Explanation, terms: tuple[_Term, ...]) -> _Outcome:
        responses, columns = self.responses, np.concatenate([model.columns, *(term.columns for term in terms)])
        whitening = responses.estimate(columns, self._has_dates, self._lag_price)
        deviance = responses.deviance(columns, whitening)
        charge = _PARAMETER_PRICE * sum(stage.parameters for stage in whitening.stages)
        charge += model.charge + sum(term.charge for term in terms)
        return _Outcome(model, terms, whitening, deviance, deviance + charge)

    def _withstands(self, outcome: _Outcome) -> bool:
        """Whether each column of the plain model earns its price even under this noise, which saves a search."""
        added, whitening = len(self.plain.columns) - len(self.empty.columns), outcome.whole()
        if not (added and whitening.stages):
            return not whitening.stages
        rises = np.sort(self.responses.rises(self.plain.columns, whitening))
        return bool(rises[len(self.empty.columns)] > self.plain.charge / added)

    def _settled(self, outcome: _Outcome) -> _Outcome:
        for _ in range(_ROUNDS):
            whitening = outcome.whole()
            is_open = whitening.stages or self._wanders
            model = self.choose(whitening, outcome.model, self._caution) if is_open else self.plain
            if model.key == outcome.model.key:
                break
            outcome = self._outcome(model, outcome.terms)
        return outcome

    def _with_terms(self, model: Explanation) -> _Outcome:
        best = self._outcome(model, ())
        if not self._is_in_time:
            return best
        for _ in range(min(_MOST_TERMS, self.responses.schedule.size // _ROWS_PER_TERM)):
            columns = np.concatenate([model.columns, *(term.columns for term in best.terms)])
            terms = self._terms([self._columns, self.responses.residuals(columns, best.whitening).values])
            known = {term.name for term in best.terms}
            trials = [self._outcome(model, (*best.terms, term)) for term in terms if term.name not in known]
            trials = [self._without_proxies(trial, best) for trial in trials]
            if (trial := min(trials, key=lambda trial: trial.criterion, default=best)).criterion >= best.criterion:
                break
            best, model = trial, trial.model
        return best

    def _without_proxies(self, trial: _Outcome, best: _Outcome) -> _Outcome:
        """A term that adds nothing beside the columns that stand in for it may still replace them."""
        if trial.criterion < best.criterion or not (trial.terms[-1].is_shared and trial.model.charge):
            return trial
        return self._outcome(self.choose(trial.whole(), trial.model, self._caution), trial.terms)

    def _partly_follow(self, waves: Array) -> bool:
        """Whether columns have some of these waves. They then stand in for them, and leave little of them to be seen.

        A column that is little else is more likely one that the file is sorted by, or a factor of a design.
        """
        basis = orthonormal(waves - waves.mean(axis=1, keepdims=True))[0]
        own = self._columns[math.prod(self.index.shape[:2]) :]  # an index sums up what its columns share
        share = np.square(own @ basis.T).sum(axis=1).max(initial=0)
        return bool(max(_PARTLY, chdtri(len(waves), self.responses.alarm**2) / waves.shape[1]) < share < _MOSTLY)

    def _terms(self, cyclic: list[Array]) -> list[_Term]:
        """A trend, and the strongest season of each of these series."""
        responses, positions = self.responses, self.responses.schedule.positions

        def term(name: str, waves: Array, tries: float) -> _Term:
            waves = waves[np.abs(waves).max(axis=1) > _VANISHED]
            outputs = np.eye(len(responses.roots))[:, :, None]
            columns = (waves[:, None, None] * outputs * responses.roots).reshape(-1, *responses.roots.shape)
            rank = len(waves) * responses.width * len(responses.values)
            is_shared = tries == 1 and self._partly_follow(waves)
            charge = LAG_PRICE * rank if is_shared else float(chdtri(rank, responses.alarm / tries))
            return _Term(name, columns, charge, is_shared)

        terms = [term("a linear trend", (positions - positions.mean())[None], 1)] if np.ptp(positions) else []
        for series in cyclic:
            if frequency := strongest_frequency(series, positions):
                is_given = series is self._columns and frequency * np.ptp(positions) >= _MANY_CYCLES
                tries = 1 if is_given else len(positions)
                terms.append(term(f"a season (of period {1 / frequency:.3g})", harmonics(positions, frequency), tries))
        return terms
