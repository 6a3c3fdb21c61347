"""All the evidence on one regression's parts, before any threshold is applied."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from parsimon.data.responses import FALSE_ALARM
from parsimon.data.whitening import Whitening
from parsimon.inference.support.candidates import Candidates
from parsimon.inference.support.dependent import allowing_for_dependence
from parsimon.inference.support.finding import BETWEEN, EXPLAINED, FEW_BLOCKS, FEW_ROWS, FILLED, NOISE, SHORT
from parsimon.inference.support.likelihoods import Likelihood, Ratio
from parsimon.inference.support.observed import observed_chances
from parsimon.inference.support.pool import Fit, Members, Pool, Stepwise
from parsimon.inference.support.rate import ErrorRate
from parsimon.inference.support.search import Search
from parsimon.inference.support.stand_ins import StandIns, alike_set, stand_ins
from parsimon.inference.support.unevenness import (
    Unevenness,
    effect_directions,
    rows_worth,
    unevenness,
)
from parsimon.inference.support.working import Spread, Working
from parsimon.runtime.cached import cached_property
from parsimon.runtime.types import Array

_USUAL_LEVEL = 0.05  # a stricter level changes the thresholds, and not the prior
_SEARCHES = 3
_SAME_SIZE = 0.05  # a smaller change in the effective rows is not worth another search
_TELLING = 0.01  # the chance at which one test, picked beforehand, is not put down to noise
_MOST_EXPLAINERS = 3
_ONE_ROW = 1.01  # in effect: a jackknife of one row says nothing


class Doubt(NamedTuple):
    wording: str
    others: list[int]


class Member(NamedTuple):
    """Of the reference model."""

    chances: dict[str, float]  # that noise would pass each test as well, by the wording of a failure
    stand_ins: StandIns | None  # None if it has no rival

    @property
    def chance(self) -> float:
        return max(self.chances.values())

    @property
    def risk(self) -> float:
        return self.stand_ins.risk if self.stand_ins else 0.0

    def failure(self, tail: float) -> str:
        return next((wording for wording, chance in self.chances.items() if chance > tail), "")


@dataclass
class Examination:
    search: Search
    selected: list[int]
    members: dict[int, Member]

    @property
    def whitening(self) -> Whitening:
        return self.search.likelihood.whitening

    @cached_property
    def _at_empty(self) -> tuple[Likelihood, Pool]:
        """A loss's curvature at a good fit hides what a part would be worth by itself, and what it is like."""
        search = self.search
        if search.likelihood.is_exact:
            return search.likelihood, search.pool
        likelihood = search.likelihood.at(search.candidates.distinct(search.likelihood, search.kept))
        rivals = (member.stand_ins.parts.tolist() for member in self.members.values() if member.stand_ins)
        parts = {*self.members, *search.kept, *(part for part in self.selected if part in search.pool.place)}
        return likelihood, search.candidates.pool(likelihood, parts.union(*rivals))

    def twins(self, part: int) -> dict[int, float]:
        """The set of parts that holds the source of a member's effect, with their probabilities, or nothing."""
        found = self.members[part].stand_ins
        assert found is not None
        chosen = alike_set(self._at_empty[1], found.parts, found.chances)
        return dict(zip(found.parts[chosen].tolist(), found.chances[chosen].tolist(), strict=True))

    def outsiders(self, parts: list[int], tail: float) -> dict[int, Doubt]:
        """Why each of these is not in the reference model."""
        search, doubts = self.search, dict.fromkeys(parts, Doubt(NOISE, []))
        if not (parts := [part for part in parts if part in search.pool.place]):
            return doubts
        (likelihood, pool), (beside, added) = self._at_empty, search.model.gains()
        empty = Stepwise(pool, pool.places(search.kept), 0, likelihood.observations, likelihood.dispersion)
        (alone, ranks), dimension, fit = empty.gains(), empty.dimension, Fit(pool, search.fit.members)
        for part in parts:
            place, rank = pool.place[part], int(ranks[pool.place[part]])
            is_copy = not rank and fit.members  # of the unpenalised parts
            if not is_copy and alone[place] < likelihood.price(rank, dimension + rank, tail):
                continue
            searched = search.pool.place[part]
            doubts[part], rank = Doubt(SHORT, []), int(added[searched])
            telling = search.likelihood.price(rank, fit.dimension + rank, _TELLING)
            if fit.members and beside[searched] <= min(telling, alone[place] / 2):
                shares = fit.accounts(part)
                order = np.argsort(-shares, kind="stable")[:_MOST_EXPLAINERS]
                order = order[shares[order] >= shares[order[0]] / 5]
                others = sorted(fit.members[index] for index in order.tolist())
                doubts[part] = Doubt(EXPLAINED, others) if shares.max() > 0 else Doubt(NOISE, [])
        return doubts


def examine(
    likelihood: Likelihood, candidates: Candidates, selected: list[int], rate: ErrorRate, tests: int,
    kept: Members = (), regressions: int = 1,
) -> Examination:  # fmt: skip
    """`tests` counts the chances for a false finding, in all the `regressions` that share them."""
    eligible = max(int(np.count_nonzero(candidates.is_eligible)), 1)
    prior = max(rate.tail(eligible, 1), _USUAL_LEVEL / 2 / eligible)
    search = _search(likelihood, candidates, selected, prior, rate.tail(tests, 1), kept)
    search = allowing_for_dependence(search, selected, FALSE_ALARM / regressions)
    rivals = stand_ins(search, rate.tail(tests, tests))
    share = rate.level / 2 * eligible / max(tests, 1) / max(len(search.fit.members), 1)
    findings = len(search.fit.members) * regressions // min(regressions, 2)  # an edge has two ends
    tail = rate.tail(tests, findings)
    chances = dict(zip(search.fit.members, _chances(search, tail, share), strict=True))
    return Examination(search, selected, {part: Member(chances[part], rivals.get(part)) for part in chances})


def _search(
    likelihood: Likelihood, candidates: Candidates, selected: list[int], prior: float, strict: float, kept: Members
) -> Search:
    """Under uneven weights, the reference model's residuals say what the rows are worth, which may change the model."""
    for remaining in reversed(range(_SEARCHES)):
        search = Search(likelihood, candidates, prior, strict, kept).run(selected)
        if not (remaining and candidates.noise and candidates.noise.is_uneven):
            break
        observations = rows_worth(likelihood, search.fit, candidates.noise.counts)
        if math.isclose(observations, likelihood.observations, rel_tol=_SAME_SIZE):
            break
        likelihood.observations = observations
    return search


def _ratios(search: Search, tail: float) -> list[Ratio]:
    """Members that fail `tail` may be the luckiest of the noise, so what they explain still counts as noise."""
    likelihood, contests = search.likelihood, [search.contests[part] for part in search.fit.members]
    ratios = list(map(search.ratio, search.fit.members))
    if not likelihood.is_exact:
        return ratios
    lucky = [
        max(contest.evidence - ratio.rank, 0) * (ratio.chance() > tail)
        for contest, ratio in zip(contests, ratios, strict=True)
    ]
    values = likelihood.observations * len(likelihood.total)
    return [
        ratio._replace(value=ratio.value * math.exp((own - sum(lucky)) / values))
        for ratio, own in zip(ratios, lucky, strict=True)
    ]


def _chances(search: Search, tail: float, share: float) -> list[dict[str, float]]:
    likelihood, fit, noise = search.likelihood, search.fit, search.candidates.noise
    ratios = _ratios(search, tail)
    found = [{SHORT: ratio.chance()} for ratio in ratios]
    if noise is None or not fit.members:
        return found
    directions = effect_directions(likelihood, fit)
    if search.candidates.filled is not None:
        for chances, chance in zip(found, observed_chances(search, directions).tolist(), strict=True):
            chances[FILLED] = chance
    may_be_uneven = likelihood.has_free_noise or noise.is_uneven
    if likelihood.whitening.stages:
        spreads = _spreads(search, noise.counts)
        rows = [spread.rows for spread in spreads]
        for chances, ratio, spread in zip(found, ratios, spreads, strict=True):
            chances |= _dependent_chances(ratio, spread, share)
    elif may_be_uneven:
        rows = unevenness(likelihood, fit, noise.counts, directions)
    if may_be_uneven:
        for chances, ratio, uneven in zip(found, ratios, rows, strict=True):
            chances[FEW_ROWS] = _uneven_chance(ratio, uneven, share)
    return found


def _spreads(search: Search, counts: Array) -> list[Spread]:
    working: Any = search.likelihood
    fit = search.fit
    if not working.is_exact:  # it is tempered, and its rows are not yet whitened
        working = Working(working, working.whitening)
        fit = Fit(search.candidates.pool(working, fit.members), fit.members)
    return working.spreads(fit, counts, effect_directions(working, fit))


def _uneven_chance(ratio: Ratio, uneven: Unevenness, share: float) -> float:
    # An effect that rests on one row is as wild as that row's noise, which is taken to be no worse than Student's t3.
    along = Ratio(ratio.value * ratio.rank, 1, uneven.rows + 2)
    if uneven.rows <= _ONE_ROW or along.chance(uneven.inflation) > share:
        return 1.0
    return ratio.chance(uneven.beyond(1))


def _dependent_chances(ratio: Ratio, spread: Spread, share: float) -> dict[str, float]:
    blocks = [_uneven_chance(ratio, spread.clusters, share)] if spread.clusters else []
    if stretches := spread.stretches:  # only a check on the model of the memory, so it counts beyond two errors
        blocks.append(ratio.chance(stretches.beyond(2)))
    within = 2 * float(ndtr(-spread.within)) if spread.disagreement > -ndtri(_USUAL_LEVEL) else 0.0
    return {BETWEEN: within, FEW_BLOCKS: max([ratio.chance(freedom=spread.freedom), *blocks])}
