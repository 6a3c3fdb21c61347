"""Who else could be the source of each member's effect, and with what probability."""

import math
from typing import NamedTuple

import numpy as np

from parsimon.inference.support.pool import Fit, Pool
from parsimon.inference.support.sampler import Seating, sweep
from parsimon.inference.support.search import FAR, Search, changed
from parsimon.numerics.tolerances import TINY
from parsimon.runtime.threads import checkpoint, slices
from parsimon.runtime.types import Array, Indices

ALIKE = 0.5  # the least correlation between two members of a set
COVERAGE = 0.95  # the least probability that a set holds the real one
_AIM = 0.995  # a set grows to this if it can, since the probabilities are only as right as the prior
_SWEEPS, _FEWEST_SWEEPS = 100, 10
_WORK, _UNBROKEN_WORK = 1e9, 5e7  # operations in all, and between two looks for Ctrl-C
_SPARE_SEATS = 3
_RESTARTS = 3
_CLEARLY_BETTER = 2.0  # in deviance: a model that leads by less is not worth starting again from
_CROWDED = 0.25  # the prior's charge for the reference model, for each row
_TEMPTING = 8.0  # in deviance: a part this far behind is drawn once in 50 times
_COLD_RUNS, _BURN_IN = 3, 10
_REFITTED_RIVALS = 5


class StandIns(NamedTuple):
    """For one member's effect. The member itself is among them."""

    parts: Indices  # the likeliest first
    chances: Array  # that each is its source, given that the effect is real
    risk: float  # that the member is not its source
    together: list[int]  # the parts that would take its place together, if they are the main risk


def stand_ins(search: Search, tail: float) -> dict[int, StandIns]:
    """For the members that pass this threshold and may have a rival. The search may move on the way."""
    for remaining in reversed(range(_RESTARTS)):
        fit, contests, likelihood = search.fit, search.contests, search.likelihood
        passing = search.passing(tail)
        # With few rows, some false columns together fit better than the true ones, and no single change shows it.
        is_crowded = len(fit.members) > 1 and search.charge(fit) > _CROWDED * likelihood.observations
        is_crowded = is_crowded and not _stand_out(search, passing)
        contested = [part for part in fit.members if is_crowded or contests[part].margin < FAR]
        watched = [part for part in contested if part in passing]
        if not watched:
            shares, temper = {}, 1.0
            break
        sampler = _Sampler(search, [part for part in contested if part in watched or part not in search.kept], watched)
        shares, temper = sampler.shares(_COLD_RUNS * is_crowded), sampler.temper
        if not (remaining and search.improves(sampler.best)):
            break
        search.settle()
    for member, contest in contests.items():
        if member not in shares and len(contest.others) > 1:
            shares[member] = np.eye(1, len(search.pool.parts), search.pool.place[member])[0]
    return {member: _summary(search, member, own, temper) for member, own in shares.items()}


def _stand_out(search: Search, members: list[int]) -> bool:
    """Whether a search from the empty model would take these, one by one, and never be tempted by an outsider."""
    model = search.model_of(search.kept, len(members))
    waiting = search.pool.places(set(members).difference(search.kept))
    is_outsider = np.bincount(search.fit.places, minlength=len(search.pool.parts)) == 0
    while len(waiting):
        falls, ranks = model.gains()
        profits = falls - search.prices(ranks, model.dimension)
        best = waiting[profits[waiting].argmax()]
        if profits[best] < profits[is_outsider & (ranks > 0)].max(initial=-np.inf) + _TEMPTING:
            return False
        model.join(int(best))
        waiting = waiting[waiting != best]
    return True


class _Sampler:
    """Over the models that keep all members but the `moving` ones."""

    def __init__(self, search: Search, moving: list[int], watched: list[int]) -> None:
        pool, fit, likelihood = search.pool, search.fit, search.likelihood
        self._search, self._settled = search, tuple(sorted(set(fit.members).difference(moving)))
        self.best, self._best_score = fit.members, -_CLEARLY_BETTER
        self.temper = max(1 - fit.dimension / likelihood.observations, 0.1) if likelihood.is_exact else 1.0
        count, alone = len(pool.parts), search.model_of((), 0).gains()[0]
        is_open = np.bincount(pool.places(self._settled), minlength=count) == 0
        order = np.argsort(-alone.astype(np.float32), kind="stable")  # rounded, so that copies of a column tie
        order = order[is_open[order]]
        self._seated, places = (order[np.isin(order, pool.places(parts))] for parts in (moving, watched))
        seats = np.full(len(moving) + _SPARE_SEATS + len(moving) // 4, -1)
        likeness = np.ascontiguousarray(pool.likeness(places, np.arange(count)))
        likeness[np.arange(len(places)), places] = 2.0  # above that of an exact copy
        prices = search.prices(np.arange((pool.sizes + pool.hidden).max() + 1), fit.dimension - 1)
        needed = np.array([search.contests[part].needed for part in pool.parts[places].tolist()])
        self._seating = Seating(
            seats, max(len(self._settled) - len(search.kept), 0), order, is_open, prices, self.temper, places,
            likeness, needed, np.zeros(likeness.shape), seats.copy(), np.zeros(2), np.empty((2, count)),
            np.empty((2, count), dtype=int), np.empty(count), np.zeros(count),
        )  # fmt: skip
        width, self._rng = pool.sizes + len(pool.total), np.random.default_rng(0)
        self._work = (len(seats) + len(places)) * float(pool.sizes @ (width * (fit.dimension + width) + 20))

    def shares(self, cold_runs: int) -> dict[int, Array]:
        """For each watched member, the chance of each part that it stands in its place."""
        sweeps = int(np.clip(_WORK / self._work, _FEWEST_SWEEPS, _SWEEPS))
        each = sweeps // (1 + cold_runs) + 1
        runs = [self._run(self._seated, 0, each)]
        for _ in range(cold_runs):
            run = self._run(self._seated[:0], _BURN_IN, each)
            has_arrived = np.isin(self._seating.watched, self._seating.seats).all()  # so all before was burn-in
            runs.append(runs[0] if has_arrived else run)
        shares = np.mean([shares for shares, counts in runs if counts], axis=0)
        return dict(zip(self._search.pool.parts[self._seating.watched].tolist(), shares, strict=True))

    def _run(self, seated: Indices, burn_in: int, sweeps: int) -> tuple[Array, bool]:
        """The mean shares, and whether they count. A cold run does not, if it has only got stuck."""
        search, seating = self._search, self._seating
        seating.seats[:], seating.scores[:] = -1, 0.0
        seating.seats[: len(seated)] = seated
        seating.best[:] = seating.seats
        # The members that join last leave at the least cost.
        model = search.model_of((*self._settled, *search.pool.parts[seated].tolist()), len(seating.seats) + 1)
        for count in burn_in, sweeps:
            seating.shares[:] = 0.0
            uniforms = self._rng.random((count, len(seating.seats) + len(seating.watched)))
            for part in slices(count, max(int(_UNBROKEN_WORK / self._work), 1)):
                checkpoint()
                sweep(model.basis, seating, uniforms[part])
        chosen = search.pool.parts[seating.best[seating.best >= 0]]
        best = changed((*self._settled, *search.kept), None, *chosen.tolist())
        behind = 0.0 if best == search.fit.members else search.criterion(Fit(search.pool, best)) - search.best
        if behind < self._best_score:
            self.best, self._best_score = best, behind
        # Far from the reference model, many poor ones may outweigh it. Near it, the weight is as small as it looks.
        is_near = 2 * len(set(best) & set(search.fit.members)) > len(search.fit.members)
        return seating.shares / sweeps, not burn_in or behind < (_TEMPTING if is_near else FAR)


def _summary(search: Search, member: int, shares: Array, temper: float) -> StandIns:
    contest, pool, place = search.contests[member], search.pool, search.pool.place[member]
    own, shares[place], margin = shares[place], 0.0, contest.margin
    if not search.likelihood.is_exact and margin < FAR:
        shares = shares * _corrections(search, member, shares)
        margin = _behind(search, member, *contest.others) if len(contest.others) > 1 else margin
    # A sampler seldom crosses to a model that differs in several parts, but the search may have seen one.
    odds, together = math.exp(min(-temper * margin / 2, 50)) * (len(contest.others) > 1), contest.others
    # The prior prefers an impostor to the real parts that it sums up, since they are several. So they get a test.
    if len(contest.others) > 1 and len(real_ones := search.real_ones(member)) > 1:
        odds, together = max((odds, together), (_least_odds(search.chance_beside(member, real_ones)), real_ones))
    if is_main := own * odds > shares.sum():
        shares[pool.place[together[0]]] += own * odds - shares.sum()
    shares[place] = own + TINY
    chances = shares / shares.sum()
    order = np.argsort(-chances, kind="stable")[: np.count_nonzero(chances)]
    return StandIns(pool.parts[order], chances[order], float(1 - chances[place]), together if is_main else [])


def _least_odds(chance: float) -> float:
    """For the hypothesis that a test has rejected at this chance: the bound of Sellke, Bayarri and Berger."""
    return -math.e * chance * math.log(chance + TINY) if chance < 1 / math.e else 1.0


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
    is_alike, is_open = pool.likeness(places, places) >= ALIKE, np.ones(len(places), dtype=bool)
    chosen, total = [], 0.0
    for index in range(len(places)):
        if is_open[index] and total < _AIM:
            chosen.append(index)
            total, is_open = total + chances[index], is_open & is_alike[index]
    return chosen if total >= COVERAGE else []
