"""Finding the reference model: the likeliest under the prior that docs/trust.md states.

A model of `k` parts has the weight `k! * exp(-(deviance + prices) / 2)`, where a part's price is the fall in deviance
that a useless one exceeds with probability `tail`. The constants here only say how hard to look.
"""

import math
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from parsimon.inference.support.candidates import Candidates
from parsimon.inference.support.likelihoods import Likelihood, Ratio
from parsimon.inference.support.pool import Fit, Members, Stepwise
from parsimon.runtime.threads import checkpoint
from parsimon.runtime.types import Array, Indices

FAR = 25.0  # in deviance: a model this far behind has four millionths of the weight
_LARGEST_START = 2000  # coefficients
_SMALL_POOL, _USUAL_POOL, _LARGEST_POOL = 120, 450, 2500  # coefficients
_ROOM_PER_MEMBER = 10
_POOL_WORK = 1e8  # operations: a Gram matrix of all columns that takes fewer is cheaper than a screen
_SCREENS = 5
_FOLLOWED = 3  # leads, in each screen
_PATIENCE = 3  # parts can mask each other, so a greedy search goes on through this many losing steps
_LONGEST_LOOK = 15
_ROWS_FOR_QUADRATIC = 100  # for each coefficient: with so many, the quadratic alone picks the start
_OVERWHELMING = 6.0  # times the threshold: for classes and events the quadratic understates such evidence, if anything
_SLACK = 5.0  # in deviance: how far a quadratic may understate a gain, and still be worth a refit


class Contest(NamedTuple):
    """A member of the reference model, against the models that do without it."""

    evidence: float  # the fall in deviance that it brings
    rank: int
    needed: float  # beside parts that leave it less than this, in the quadratic, it counts as replaced
    behind: Array  # for each part of the pool, how much worse the criterion is with it in the member's place
    others: list[int]  # the likeliest parts that replace it together, as far as a greedy search can tell
    margin: float  # how much worse the criterion is with those
    lead: list[int]  # several parts that each earn their price in its place, but leave it some evidence


def changed(members: Members, leaving: int | None, *joining: int) -> Members:
    return tuple(sorted({*members, *joining} - {leaving}))


class Search:
    """`kept` parts are in every model. `strict` is the tail that a member must pass to be supported."""

    def __init__(
        self, likelihood: Likelihood, candidates: Candidates, tail: float, strict: float, kept: Members = ()
    ) -> None:
        self.likelihood, self.candidates, self.tail, self.strict, self.kept = likelihood, candidates, tail, strict, kept
        self._room = likelihood.observations * likelihood.width / 2
        self._seen: set[Members] = set()
        self.contests: dict[int, Contest] = {}

    def run(self, selected: list[int], others: Sequence[int] = (), is_thorough: bool = True) -> "Search":
        """From `selected`, with `others` in the pool too. Both come strongest first.

        Afterwards `fit` is the reference model, and each member has a contest. Only a thorough search screens X.
        """
        likelihood, candidates, given = self.likelihood, self.candidates, [*selected, *others]
        self._sizes = candidates.sizes * likelihood.width
        self._parts = {*self.kept, *given[: max(1, self._how_many(given, _LARGEST_START))]}
        first_parts = self._parts if likelihood.is_exact else set(self._parts)  # else the first move makes a new pool
        most = _SMALL_POOL
        if likelihood.is_exact and not likelihood.whitening.stages:  # then the pool is formed only once
            most = np.clip(math.sqrt(_POOL_WORK / len(likelihood.weights)), _SMALL_POOL, _USUAL_POOL)
        if is_whole := self._sizes[candidates.is_eligible].sum() <= most:
            self._parts.update(np.flatnonzero(candidates.is_eligible).tolist())
        self._may_screen, self._screened = is_thorough and not is_whole, set[Members]()
        self.pool = candidates.pool(likelihood, first_parts)
        start = selected[: self._how_many(selected, min(self._room, _LARGEST_START))]
        self._move(self._prune(changed(self.kept, None, *start)))
        self.settle()
        return self

    def _how_many(self, parts: list[int], coefficients: float) -> int:
        return int(np.searchsorted(self._sizes[parts].cumsum(), coefficients, "right"))

    def settle(self) -> None:
        """Until neither the pool nor the model changes."""
        for remaining in reversed(range(_SCREENS)):
            if self._may_screen and remaining and self.fit.members not in self._screened:
                self._screen()
            if self._may_screen and remaining:
                self._follow_leads()
            if self._is_settled:
                break
            self._climb()

    def _screen(self) -> None:
        self._screened.add(self.fit.members)
        found = self.candidates.screen(self.likelihood, self.fit)
        room = _USUAL_POOL if self.likelihood.is_exact else _SMALL_POOL
        room = min(room + _ROOM_PER_MEMBER * self.fit.dimension, _LARGEST_POOL)
        new = [part for part in found[: max(self._how_many(found, room), 1)] if part not in self._parts]
        # The tail of a later screen is not worth a new pool, unless its head is new too.
        if new and (len(self._screened) == 1 or not self._parts.issuperset(found[: len(found) // 4 + 1])):
            self._parts.update(new)
            self._move(self.fit.members, is_new_pool=True)

    def _follow_leads(self) -> None:
        """What would complete them may not be in the pool."""
        members, new = self.fit.members, set[int]()
        leads = [changed(members, member, *contest.lead) for member, contest in self.contests.items() if contest.lead]
        for model in [model for model in leads if model not in self._screened][:_FOLLOWED]:
            self._screened.add(model)
            new.update(self.candidates.screen(self.likelihood, Fit(self.pool, model), with_rivals=False)[:_PATIENCE])
        if not self._parts.issuperset(new):
            self._parts |= new
            self._move(members, is_new_pool=True)

    def _move(self, members: Members, is_new_pool: bool = False) -> None:
        checkpoint()
        likelihood = self.likelihood
        if not likelihood.is_exact:
            self._expect(chain([self.kept, members], (changed(members, part) for part in members)))
            likelihood.move_to(self.candidates.distinct(likelihood, members))
        if is_new_pool or not likelihood.is_exact:
            self.pool = self.candidates.pool(likelihood, self._parts)
        self.fit, self.contests, self._is_settled = Fit(self.pool, members), {}, False
        self.model = self.model_of(members, _LONGEST_LOOK + 1)
        self._seen.add(members)
        self.best = self.criterion(self.fit)

    def model_of(self, members: Members, spare: int) -> Stepwise:
        likelihood = self.likelihood
        return Stepwise(self.pool, self.pool.places(members), spare, likelihood.observations, likelihood.dispersion)

    def _expect(self, models: Iterable[Members]) -> None:
        self.likelihood.expect_refits(self.candidates.distinct(self.likelihood, members) for members in models)

    def ratio(self, member: int) -> Ratio:
        """Its evidence beside the other members."""
        contest = self.contests[member]
        return self.likelihood.ratio(contest.evidence, contest.rank, self.fit.dimension)

    def passing(self, tail: float) -> list[int]:
        """The members whose evidence noise would match with at most this chance."""
        return [part for part in self.fit.members if self.ratio(part).chance() <= tail]

    def real_ones(self, member: int) -> list[int]:
        """Of the parts that would replace a member together, those that then earn their price."""
        others = self.contests[member].others
        fit = Fit(self.pool, changed(self.fit.members, member, *others))
        criterion = self.criterion(fit)
        return [part for part in others if self.criterion(Fit(self.pool, changed(fit.members, part))) > criterion]

    def chance_beside(self, member: int, others: list[int]) -> float:
        """That noise would give a member the evidence that it keeps beside these parts."""
        both = Fit(self.pool, changed(self.fit.members, None, *others))
        without = Fit(self.pool, changed(both.members, member))
        rank, fall = both.dimension - without.dimension, self.deviance(without) - self.deviance(both)
        return self.likelihood.ratio(fall, rank, both.dimension).chance() if rank else 1.0

    def charge(self, fit: Fit) -> float:
        """Minus twice the log of the prior."""
        steps = zip(fit.members, np.diff(fit.dimensions).tolist(), fit.dimensions[1:].tolist(), strict=True)
        prices = [self.likelihood.price(rank, size, self.tail) for part, rank, size in steps if part not in self.kept]
        return sum(prices) - 2 * math.lgamma(len(prices) + 1)

    def deviance(self, fit: Fit) -> float:
        likelihood = self.likelihood
        if likelihood.is_exact:
            return likelihood.deviance(fit.squares)
        return likelihood.refit_deviance(self.candidates.distinct(likelihood, fit.members), fit)

    def criterion(self, fit: Fit) -> float:
        return self.deviance(fit) + self.charge(fit)

    def prices(self, ranks: Indices, dimension: int) -> Array:
        """For adding each of these ranks to a model of `dimension`."""
        table = np.bincount(ranks) * 1.0
        for rank in table.nonzero()[0].tolist():
            table[rank] = self.likelihood.price(rank, dimension + rank, self.tail)
        return table[ranks]

    def _weakest(self, fit: Fit) -> list[int]:
        squares, ranks = fit.losses(self.likelihood.whitener(fit.squares))
        order = np.argsort(squares / self.prices(ranks, fit.dimension - ranks.max(initial=0)), kind="stable")
        return [fit.members[index] for index in order.tolist() if fit.members[index] not in self.kept]

    def _prune(self, members: Members) -> Members:
        """Backward elimination all the way, since an overfitted model makes each of its members look needed."""
        path = [Fit(self.pool, members)]
        while weakest := self._weakest(path[-1]):
            leaving = set(weakest[: 1 + len(weakest) // 12])
            path.append(Fit(self.pool, tuple(part for part in path[-1].members if part not in leaving)))
        likelihood, best, least = self.likelihood, path[-1].members, math.inf
        if likelihood.is_exact or likelihood.observations > _ROWS_FOR_QUADRATIC * path[0].dimension:
            return min(reversed(path), key=lambda fit: likelihood.deviance(fit.squares) + self.charge(fit)).members
        self._expect(fit.members for fit in reversed(path))
        for fit in reversed(path):
            if self.charge(fit) > least:  # no refit has a deviance below zero
                break
            if (criterion := self.criterion(fit)) < least:
                best, least = fit.members, criterion
            elif criterion > least + 2 * FAR:
                break
        return best

    def improves(self, members: Members) -> bool:
        """Move there if it is better."""
        if members in self._seen:
            return False
        fit = Fit(self.pool, members)
        if fit.dimension > max(self._room + 1, self.fit.dimension) or not self.criterion(fit) < self.best - 1e-6:
            return False
        self._move(members)
        return True

    def _profits(self, size: int) -> tuple[Array, Array, Indices]:
        """For each part of the pool, as member number `size`: the fall in deviance, that less its charge, its rank."""
        falls, ranks = self.model.gains()
        charges = self.prices(ranks, self.model.dimension) - 2 * math.log(max(size - len(self.kept), 1))
        return falls, np.where(ranks > 0, falls - charges, -np.inf), ranks

    def _climb(self) -> None:
        """Until no change is better."""
        last = -1
        while True:
            while self._steps_once():
                pass
            # Go on from where the last move was made, so that a sweep is not begun again for each.
            members = self.fit.members
            first = bisect_right(members, last)
            last = next((part for part in members[first:] + members[:first] if not self._survives(part)), -1)
            if last < 0:
                self._is_settled = True
                return

    def _steps_once(self) -> bool:
        members, model, total, joined = self.fit.members, self.model, 0.0, []
        if any(self.improves(changed(members, part)) for part in self._weakest(self.fit)[:1]):
            return True
        for _ in range(_PATIENCE):
            profits = self._profits(len(members) + 1)[1]
            if profits.max(initial=-np.inf) == -np.inf:
                break
            joined.append(best := int(profits.argmax()))
            members, total = changed(members, None, int(self.pool.parts[best])), total + profits[best]
            if total > self._slack and self.improves(members):
                return True
            model.join(best)
        for place in reversed(joined):
            model.leave(place)
        return False

    @property
    def _slack(self) -> float:
        return 0.0 if self.likelihood.is_exact else -_SLACK

    def _survives(self, member: int) -> bool:
        """Hold the member's contest, unless a better model turns up, and then move there."""
        likelihood, fit, model, place = self.likelihood, self.fit, self.model, self.pool.place[member]
        model.leave(place)
        falls, profits, ranks = self._profits(len(fit.members))
        evidence, rank, own = float(falls[place]), int(ranks[place]), profits[place]
        # To lose a little of a narrow pass is chance, and not a rival's doing.
        needed = min(likelihood.price(rank, fit.dimension, self.strict), evidence / 2)
        rest, may_leave = changed(fit.members, member), member not in self.kept
        is_plain = not likelihood.has_free_noise and evidence > _OVERWHELMING * needed
        if not (likelihood.is_exact or is_plain):
            evidence = self.deviance(Fit(self.pool, rest)) - self.deviance(fit)
        if may_leave and own + evidence - falls[place] < 0 and self.improves(rest):
            return False
        profits[place] = -np.inf
        with np.errstate(invalid="ignore"):
            behind = own - profits
        joined, others, margin, total, losses = list[int](), list[int](), math.inf, 0.0, 0
        lead: list[int] = []
        longest = max(min(_LONGEST_LOOK, (likelihood.observations - fit.dimension) // 3), 1) if rank else 0
        while profits.max() > -np.inf and len(joined) < longest and losses < _PATIENCE:
            joined.append(best := int(profits.argmax()))
            parts = self.pool.parts[joined].tolist()
            total, losses = total + profits[best], losses + (profits[best] < 0)
            if may_leave and total > own + self._slack and self.improves(changed(rest, None, *parts)):
                return False
            model.join(best)
            falls, profits, _ = self._profits(len(fit.members) + len(joined))
            profits[place], is_replaced = -np.inf, falls[place] < needed
            if is_replaced and own - total < margin:
                others, margin = parts, own - total
            if not losses:
                lead = parts * bool(len(parts) > 1 and falls[place] > _SLACK)
            if is_replaced and losses:
                break
        for other in reversed(joined):
            model.leave(other)
        model.join(place)
        self.contests[member] = Contest(evidence, rank, needed, behind, others, float(margin), lead)
        return True
