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

from parsimon.data.responses import Responses, orthonormal
from parsimon.data.serial import bins, is_in_step, is_white, only_climbs, only_repeats
from parsimon.data.whitening import Filter, Projection, Whitening
from parsimon.numerics.seasons import harmonics, strongest_frequency
from parsimon.runtime.cached import cached_property
from parsimon.runtime.types import Array

SCREEN = 0.01  # the chance that a white series gets a closer look
_WARY = 25  # times the usual false alarms, if the columns have memory too: weak memory in the noise then misleads
_ROUNDS = 4
_MOST_TERMS = 6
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


class _Outcome(NamedTuple):
    model: Explanation
    terms: tuple[_Term, ...]
    whitening: Whitening  # for what the terms leave
    deviance: float
    criterion: float

    def whole(self) -> Whitening:
        whitening = self.whitening
        for term in self.terms:
            whitening = whitening.then(Projection(orthonormal(whitening.apply(term.columns))[0], term.name))
        return whitening

    def beats(self, other: "_Outcome") -> bool:
        """A column that alternates, or that the file is sorted by, fits just as a season or a trend does."""
        has_more_terms = len(self.terms) > len(other.terms)
        return self.criterion < other.criterion and not (has_more_terms and self.deviance > other.deviance - _BETTER)


@dataclass(frozen=True, eq=False)
class Inquiry:
    responses: Responses
    empty: Explanation
    plain: Explanation  # the best, if the rows are independent
    index: Array  # fitted values from the columns that look best, not weighted
    choose: Callable[[Whitening, Explanation], Explanation]  # the best model under this noise, searching from that one
    has_order: bool  # whether the rows may be in the order of time

    def result(self) -> tuple[Whitening, Explanation]:
        if (sorting := self._sorting) is not None and sorting.stages:
            responses, none = self.responses, self.empty.columns[:0]
            found = responses.effects(responses.residuals(self.plain.columns, sorting).values, none, sorting, False)
            return replace(found, blocks=found.blocks[: found.clusters is not None], is_sorted=True), self.plain
        best, other = self._settled(self.plain), self._settled(self.empty)
        best = other if other.beats(best) else best
        if best.terms:  # those that only made up for a poor first guess at the noise go now
            best = self._settled(best.model)
        return best.whole(), best.model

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

    def _alone(self, series: Array, columns: Array) -> tuple[Responses, Array]:
        """What is left of some series beside these columns and the clusters' effects."""
        roots = np.ones((1, series.shape[-1]))
        alone = replace(self.responses, values=series.reshape(-1, *roots.shape), roots=roots, width=1)
        whitening = alone.estimate(columns[:, None], False)
        return alone, whitening.apply(alone.residuals(columns[:, None], whitening).values)

    def _is_white(self, series: Array) -> bool:
        schedule = self.responses.schedule
        return bool(is_white(series[..., schedule.order], schedule.ages, SCREEN / len(series)).all())

    @cached_property
    def _lag_price(self) -> float:
        if not self._is_in_time:
            return math.inf
        is_calm = self._is_white(self._alone(self.index, np.ones((1, self.responses.schedule.size)))[1])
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
        if self._is_white(self._alone(self.index, np.vstack([targets, bins(targets[np.argmax(leading)])]))[1]):
            return Whitening()
        alone, rest = self._alone(self.index, np.vstack([ones, targets]))
        process = alone.memory(rest, float(chdtri(1, self.responses.alarm)))
        if not any(in_step) or process.persistence > _PERSISTENT:
            return None
        return Whitening((Filter(process, schedule),) if process.order else ())

    def _outcome(self, model: Explanation, terms: tuple[_Term, ...]) -> _Outcome:
        responses, columns = self.responses, np.concatenate([model.columns, *(term.columns for term in terms)])
        whitening = responses.estimate(columns, self._has_dates, self._lag_price)
        deviance = responses.deviance(columns, whitening)
        charge = math.log(responses.observations) * sum(stage.parameters for stage in whitening.stages)
        charge += model.charge + sum(term.charge for term in terms)
        return _Outcome(model, terms, whitening, deviance, deviance + charge)

    def _settled(self, model: Explanation) -> _Outcome:
        outcome = self._with_terms(model)
        for _ in range(_ROUNDS):
            whitening = outcome.whole()
            model = self.choose(whitening, outcome.model) if whitening.stages else self.plain
            if model.key == outcome.model.key:
                break
            outcome = self._outcome(model, outcome.terms)
        return outcome

    def _with_terms(self, model: Explanation) -> _Outcome:
        best = self._outcome(model, ())
        for _ in range(_MOST_TERMS * self._is_in_time):
            trials = [self._outcome(model, (*best.terms, term)) for term in self._terms(best)]
            if (trial := min(trials, key=lambda trial: trial.criterion, default=best)).criterion >= best.criterion:
                break
            best = trial
        return best

    def _terms(self, outcome: _Outcome) -> list[_Term]:
        """Those worth trying next."""
        responses, positions = self.responses, self.responses.schedule.positions
        columns = np.concatenate([outcome.model.columns, *(term.columns for term in outcome.terms)])
        residuals = responses.residuals(columns, outcome.whitening).values

        def term(name: str, waves: Array, tries: float) -> _Term:
            waves, outputs = waves[np.abs(waves).max(axis=1) > 1e-6], np.eye(len(responses.roots))[:, :, None]
            columns = (waves[:, None, None] * outputs * responses.roots).reshape(-1, *responses.roots.shape)
            rank = len(waves) * responses.width * len(responses.values)
            return _Term(name, columns, float(chdtri(rank, responses.alarm / tries)))

        terms = [term("a linear trend", (positions - positions.mean())[None], 1)] if np.ptp(positions) else []
        for series, tries in (self.index, 1), (residuals, len(positions)):  # the columns' own season is no lucky pick
            if frequency := strongest_frequency(series, positions):
                terms.append(term(f"a season (of period {1 / frequency:.3g})", harmonics(positions, frequency), tries))
        known = {term.name for term in outcome.terms}
        return [term for term in terms if term.name not in known]
