"""Who else could be the source of each member's effect, and with what probability."""

import math
from typing import NamedTuple

import numpy as np

from parsimon.inference.support.pool import Fit, Pool
from parsimon.inference.support.sampler import Seating, sweep
from parsimon.inference.support.search import FAR, Search, changed
from parsimon.runtime.threads import checkpoint, slices
from parsimon.runtime.types import Array, Indices

ALIKE = 0.5  # the least correlation between two members of a set
COVERAGE = 0.95  # the least probability that a set holds the real one
_AIM = 0.99  # a set grows to this if it can, since the probabilities are only as right as the prior
_SWEEPS, _FEWEST_SWEEPS = 200, 10
_WORK, _UNBROKEN_WORK = 1e9, 5e7  # operations in all, and between two looks for Ctrl-C
_SPARE_SEATS = 3
_RESTARTS = 3
_REFITTED_RIVALS = 5


class StandIns(NamedTuple):
    """For one member's effect. The member itself is among them."""

    parts: Indices  # the likeliest first
    chances: Array  # that each is its source, given that the effect is real
    risk: float  # that the member is not its source


def stand_ins(search: Search, is_wanted: float) -> dict[int, StandIns]:
    """For the members that have a rival, and a chance of at most `is_wanted`. The search may move on the way."""
    for remaining in reversed(range(_RESTARTS)):
        fit, contests, likelihood = search.fit, search.contests, search.likelihood
        contested = [member for member in fit.members if contests[member].margin < FAR]
        ratios = [likelihood.ratio(contests[part].evidence, contests[part].rank, fit.dimension) for part in contested]
        watched = [part for part, ratio in zip(contested, ratios, strict=True) if ratio.chance() <= is_wanted]
        if not watched:
            return {}
        chain, sweeps = _sample(
            search, [part for part in contested if part in watched or part not in search.kept], watched
        )
        seated = search.pool.parts[chain.best[chain.best >= 0]].tolist()
        best = changed((*set(fit.members).difference(contested), *search.kept), None, *seated)
        if not (remaining and search.improves(best)):
            break
        search.settle()
    shares = dict(zip(search.pool.parts[chain.watched].tolist(), chain.shares / sweeps, strict=True))
    return {member: _summary(search, member, shares[member], chain.temper) for member in watched}


def _sample(search: Search, moving: list[int], watched: list[int]) -> tuple[Seating, int]:
    pool, fit, likelihood = search.pool, search.fit, search.likelihood
    count, alone = len(pool.parts), search.model_of((), 0).gains()[0]
    settled = pool.places(set(fit.members).difference(moving))
    order = np.argsort(-alone.astype(np.float32), kind="stable")  # rounded, so that copies of a column tie
    order = order[~np.isin(order, settled)]
    seated, places = (order[np.isin(order, pool.places(parts))] for parts in (moving, watched))
    seats = np.append(seated, np.full(_SPARE_SEATS + len(seated) // 4, -1))
    likeness = pool.likeness(places)
    likeness[np.arange(len(places)), places] = 2.0  # above that of an exact copy
    ranks = np.arange((pool.sizes + pool.hidden).max() + 1)
    temper = max(1 - fit.dimension / likelihood.observations, 0.1) if likelihood.is_exact else 1.0
    needed = np.array([search.contests[part].needed for part in pool.parts[places].tolist()])
    chain = Seating(
        seats, max(len(settled) - len(search.kept), 0), order, search.prices(ranks, fit.dimension - 1), temper, places,
        np.ascontiguousarray(likeness), needed, np.zeros(likeness.shape), seats.copy(), np.zeros(2),
        np.empty((2, count)), np.empty((2, count), dtype=int), np.empty(count), np.zeros(count),
    )  # fmt: skip
    members = (*pool.parts[settled].tolist(), *pool.parts[seated].tolist())  # the last leave at least cost
    model, steps = search.model_of(members, len(seats) + 1), len(seats) + len(places)
    width = pool.sizes + len(pool.total)
    work = steps * float(pool.sizes @ (width * (fit.dimension + width) + 40))
    sweeps = int(np.clip(_WORK / work, _FEWEST_SWEEPS, _SWEEPS))
    uniforms = np.random.default_rng(0).random((sweeps, steps))
    for part in slices(sweeps, max(int(_UNBROKEN_WORK / work), 1)):
        checkpoint()
        sweep(model.basis, chain, uniforms[part])
    return chain, sweeps


def _summary(search: Search, member: int, shares: Array, temper: float) -> StandIns:
    contest, pool, place = search.contests[member], search.pool, search.pool.place[member]
    own, margin = shares[place], contest.margin
    shares[place] = 0.0
    if not search.likelihood.is_exact:
        shares = shares * _corrections(search, member, shares)
        margin = _behind(search, member, *contest.others)
    # A sampler seldom crosses to a model that differs in several parts, but the search may have seen one.
    if len(contest.others) > 1:
        missed = own * math.exp(min(-temper * margin / 2, 50)) - shares.sum()
        shares[pool.place[contest.others[0]]] += max(missed, 0.0)
    shares[place] = own + 1e-300
    chances = shares / shares.sum()
    order = np.argsort(-chances, kind="stable")[: np.count_nonzero(chances)]
    return StandIns(pool.parts[order], chances[order], float(1 - chances[place]))


def _behind(search: Search, member: int, *others: int) -> float:
    return search.criterion(Fit(search.pool, changed(search.fit.members, member, *others))) - search.best


def _corrections(search: Search, member: int, shares: Array) -> Array:
    """For the error of the quadratic: refit the nearest rivals, and correct the rest as the last of those."""
    behind, errors = search.contests[member].behind, np.zeros(len(shares))
    order = np.argsort(behind, kind="stable")
    for index, place in enumerate(order[:_REFITTED_RIVALS].tolist()):
        if not behind[place] + errors[place] < FAR:
            break
        errors[order[index:]] = _behind(search, member, int(search.pool.parts[place])) - behind[place]
    return np.exp(-np.clip(errors, -FAR, 10 * FAR) / 2)


def alike_set(pool: Pool, parts: Indices, chances: Array) -> list[int]:
    """The places in `parts` of the fewest that are all alike and hold the source; none, if no such set does."""
    count = int(np.searchsorted(chances.cumsum(), (1 + _AIM) / 2)) + 1
    places = pool.places(parts[:count].tolist())
    is_alike, is_open = pool.likeness(places)[:, places] >= ALIKE, np.ones(len(places), dtype=bool)
    chosen, total = [], 0.0
    for index in range(len(places)):
        if is_open[index] and total < _AIM:
            chosen.append(index)
            total, is_open = total + chances[index], is_open & is_alike[index]
    return chosen if total >= COVERAGE else []
