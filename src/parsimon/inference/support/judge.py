"""Which selected parts are supported: those of the reference model that neither chance nor a rival accounts for."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from parsimon.inference.support.candidates import Candidates, Unevenness
from parsimon.inference.support.finding import EXPLAINED, FEW_ROWS, NOISE, TOGETHER, TWIN
from parsimon.inference.support.likelihoods import Likelihood, critical_ratio
from parsimon.inference.support.search import Contest, Search
from parsimon.inference.support.sweep import Fit, Members
from parsimon.runtime.types import Array

_MOST_EXPLAINERS = 3
_SETTLED = 0.1  # the summed odds of all rivals
_SEARCHES = 3
_SAME_SIZE = 0.05  # a smaller change in the effective rows is not worth another search


class Doubt(NamedTuple):
    wording: str
    others: list[int]


@dataclass
class Judgement:
    """In terms of parts, selected or not."""

    firm: list[int] = field(default_factory=list)
    fragile: list[int] = field(default_factory=list)  # would be firm, if the noise were even
    twins: dict[int, list[int]] = field(default_factory=dict)  # a real effect's likeliest source, then the others
    doubts: dict[int, Doubt] = field(default_factory=dict)  # for every selected part that is not firm


def judge(
    likelihood: Likelihood, candidates: Candidates, selected: list[int], level: float, tests: int, kept: Members = ()
) -> Judgement:
    """Half of `level` is shared among `tests` chances to pass for an effect, and half among mistaken identities."""
    search = _search(likelihood, candidates, selected, level / (2 * max(tests, 1)), kept)
    fit, contests, found = search.fit, search.contests, Judgement()
    allowance = level / 2 * np.count_nonzero(candidates.is_eligible) / max(tests, 1)
    share = allowance / max(len(fit.members), 1)
    odds, is_settled = _odds(search)
    unevenness = dict(zip(fit.members, candidates.unevenness(likelihood, fit), strict=True))
    for part in sorted(fit.members, key=lambda part: odds[part].sum()):
        contest, risk = contests[part], float(odds[part].sum())
        explainers = _explaining_chain(search, contest, share, is_settled)
        wording = _chance(search, contest, unevenness[part], share)
        if is_clear := risk <= allowance and not explainers and wording != NOISE:
            allowance -= risk
            (found.fragile if wording else found.firm).append(part)
        if wording:
            found.doubts[part] = Doubt(wording, [])
        if wording or is_clear:
            continue
        rivals = contest.rivals[: np.count_nonzero(odds[part][::-1].cumsum() > min(share, risk / 2))].tolist()
        is_single = risk > allowance or len(explainers) == 1
        others = list(dict.fromkeys(rivals + explainers)) if is_single else explainers
        found.doubts[part], found.twins[part] = Doubt(TWIN if is_single else TOGETHER, others), [part, *others]
    for part, twins in found.twins.items():
        for twin in twins[1:]:
            found.doubts.setdefault(twin, Doubt(TWIN, [part]))
    explained = _explainers(search)
    for part in set(selected) - {*found.firm, *found.doubts}:
        found.doubts[part] = Doubt(EXPLAINED, explained[part]) if part in explained else Doubt(NOISE, [])
    found.firm.sort()
    return found


def _search(likelihood: Likelihood, candidates: Candidates, selected: list[int], tail: float, kept: Members) -> Search:
    """Under uneven weights, the reference model's residuals say what the rows are worth, which may change the model."""
    for remaining in reversed(range(_SEARCHES)):
        search = Search(likelihood, candidates, tail, kept)
        search.run(selected)
        if not (remaining and candidates.noise and candidates.noise.is_uneven):
            break
        observations = candidates.effective_rows(likelihood, search.fit)
        if math.isclose(observations, likelihood.observations, rel_tol=_SAME_SIZE):
            break
        likelihood.observations = observations
    return search


def _odds(search: Search) -> tuple[dict[int, Array], bool]:
    """For each member, the likelihood ratio of each rival in its place; and whether the model is probably right."""
    likelihood, contests = search.likelihood, search.contests
    # With the noise level fitted, a likelihood ratio runs high by the dimensions used up.
    temper = max(1 - search.fit.dimension / likelihood.observations, 0.0) if likelihood.is_exact else 1.0
    odds = {part: np.exp(np.minimum(-temper * contest.behind / 2, 50)) for part, contest in contests.items()}
    is_settled = sum(odds[part].sum() for part, contest in contests.items() if contest.is_contested) <= _SETTLED
    for part, contest in contests.items():
        # If a covered rival were the truth, the member would be a chance finding, and those are paid for already.
        if is_settled or not contest.is_contested:
            odds[part] *= ~contest.is_covered
    return odds, bool(is_settled)


def _chance(search: Search, contest: Contest, uneven: Unevenness, share: float) -> str:
    """Why the member's effect may be no effect, if it may."""
    likelihood, rank = search.likelihood, max(contest.rank, 1)
    price = likelihood.price(rank, search.fit.dimension, search.tail)
    if contest.evidence < price:
        return NOISE
    if uneven.rows == math.inf:
        return ""
    evidence, size = contest.evidence, likelihood.observations
    if likelihood.is_exact:  # from the log of a ratio of variances to the ratio, which an inflation divides
        spare = size - search.fit.dimension
        evidence, price = (spare * math.expm1(min(value / size, 500)) for value in (evidence, price))
    # The jackknife is noisy itself: at the strict threshold it counts only beyond its own standard error.
    is_strong = evidence * (1 + math.sqrt(2 / uneven.rows)) >= price * uneven.inflation
    # An effect that rests on one row is as wild as that row's noise, which is taken to be no worse than Student's t3.
    is_spread = uneven.rows > 1.01 and evidence >= uneven.inflation * critical_ratio(1, uneven.rows + 2, share)
    return "" if is_strong and is_spread else FEW_ROWS


def _explaining_chain(search: Search, contest: Contest, share: float, is_settled: bool) -> list[int]:
    """The first few steps of the member's chain, if with them it is no longer needed.

    While some member's identity is open, part of its effect may be left over for a correlated column to take up. Such
    a column must then keep its full significance, even beside steps that look like chance.
    """
    is_strict = not is_settled and contest.is_contested
    for index, step in enumerate(contest.chain):
        if not (is_strict or index == 0 or contest.chain[index - 1].is_real):
            break
        if step.evidence < search.likelihood.price(step.rank, step.dimension, search.tail if is_strict else share):
            return [step.part for step in contest.chain[: index + 1]]
    return []


def _explainers(search: Search) -> dict[int, list[int]]:
    """For each part that would pass by itself, the members that it closely follows."""
    fit, pool = search.fit, search.pool
    if not fit.members:
        return {}

    def lengths(blocks: list[Array]) -> Array:
        return np.concatenate([np.trace(block, axis1=1, axis2=2) for block in blocks])

    shared = np.array(
        [((fit.own_directions(index) @ fit.loadings) ** 2).sum(axis=0) for index in range(len(fit.members))]
    )
    shared = np.hstack([shared[:, batch].sum(axis=2) for batch in pool.batches])
    shares = shared / (shared + np.maximum(lengths(fit.remainder.blocks), 0) + 1e-9)
    least = min(search.likelihood.price(1, 1, search.tail) / search.likelihood.observations, 0.5)
    passes = search.profits(Fit(pool, ()).remainder)[1] > 0
    found = {}
    for place in np.flatnonzero(passes & (shares.max(axis=0) > least)).tolist():
        order = np.argsort(-shares[:, place], kind="stable")[:_MOST_EXPLAINERS]
        is_close = shares[order, place] > max(least, shares[order[0], place] / 5)
        found[int(pool.parts[place])] = sorted(fit.members[index] for index in order[is_close].tolist())
    return found
