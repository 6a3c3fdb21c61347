"""Finding the reference model: the best refit, when each part is charged what chance alone could gain."""

import math
from bisect import bisect_right
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from parsimon.inference.support.candidates import Candidates
from parsimon.inference.support.likelihoods import Likelihood
from parsimon.inference.support.sweep import Fit, Members, Remainder
from parsimon.runtime.threads import checkpoint
from parsimon.runtime.types import Array, Indices, Mask

_LARGEST_START = 2000  # coefficients
_LARGEST_POOL = 2500
_WHOLE_POOL = 120  # with no more coefficients than this, a screen costs more than it saves
_SCREENS = 5
_FOLLOWED = 3  # chains, in each screen
_USUAL = 0.2  # the chance that some useless part passes for a real step of a chain
_LONGEST_CHAIN = 15
_REFITTED_RIVALS = 5
_FAR = 25.0  # in deviance: a rival this far behind needs no refit


class Step(NamedTuple):
    """One more part in a member's place."""

    part: int
    is_real: bool  # whether it gains more than the best of the useless parts usually does
    evidence: float  # the fall in deviance that the member still brings
    rank: int
    dimension: int


class Contest(NamedTuple):
    """A member of the reference model, against the models that do without it."""

    evidence: float
    rank: int
    rivals: Indices
    behind: Array  # how much worse the criterion is with each rival in the member's place, in increasing order
    is_covered: Mask  # whether the member is fully significant even beside that rival
    chain: list[Step]  # its place, filled greedily with more and more parts

    @property
    def is_contested(self) -> bool:
        """Whether its best rival is more than chance."""
        return bool(self.chain) and self.chain[0].is_real


def changed(members: Members, leaving: int | None, *joining: int) -> Members:
    return tuple(sorted({*members, *joining} - {leaving}))


class Search:
    """`tail` is the chance allowed to each useless part. `kept` parts are in every model."""

    def __init__(self, likelihood: Likelihood, candidates: Candidates, tail: float, kept: Members = ()) -> None:
        self.likelihood, self.candidates, self.tail, self.kept = likelihood, candidates, tail, kept
        self._room = likelihood.observations * len(likelihood.coords(np.arange(1))) / 2
        self._seen: set[Members] = set()
        self.contests: dict[int, Contest] = {}
        self._choices = max(int(np.count_nonzero(candidates.is_eligible)), 2)

    def run(self, selected: list[int]) -> None:
        """`selected` comes strongest first. Afterwards `fit` is the reference model, and each member has a contest."""
        candidates = self.candidates
        sizes = np.diff(candidates.membership.indptr) * len(self.likelihood.coords(np.arange(1)))
        width = sizes[selected].cumsum()
        self._parts = {*self.kept, *selected[: max(1, int(np.searchsorted(width, _LARGEST_START)))]}
        is_whole = sizes[candidates.is_eligible].sum() <= _WHOLE_POOL
        if is_whole:
            self._parts.update(np.flatnonzero(candidates.is_eligible).tolist())
        self.pool = candidates.pool(self.likelihood, sorted(self._parts))
        start = selected[: np.searchsorted(width, min(self._room, _LARGEST_START), side="right")]
        self._move(self._prune(changed(self.kept, None, *start)))
        screened: set[Members] = set()
        for _ in range(_SCREENS):
            if not is_whole:
                if not (models := [model for model in self._worth_screening() if model not in screened]):
                    break
                screened.update(models)
                fits = (Fit(self.pool, model) for model in models)
                found = dict.fromkeys(part for fit in fits for part in candidates.screen(self.likelihood, fit))
                new, room = [part for part in found if part not in self._parts], _LARGEST_POOL - len(self.pool.gram)
                if new:
                    self._parts.update(
                        new[: np.searchsorted(sizes[new].cumsum(), max(room, _LARGEST_POOL // 8), "right")]
                    )
                    self._move(self.fit.members, is_new_pool=True)
            if not self.contests:
                self._settle()
            if is_whole:
                break

    def _worth_screening(self) -> list[Members]:
        """The reference model, and the chains that have gone far: what would finish them may not be in the pool."""
        models = []
        for member, contest in self.contests.items():
            steps = list(takewhile(lambda step: step.is_real, contest.chain))
            if len(steps) > 1 and 10 < steps[-1].evidence < contest.evidence / 2:
                model = changed(self.fit.members, member, *(step.part for step in steps))
                models.append((steps[-1].evidence / contest.evidence, model))
        return [self.fit.members, *(model for _, model in sorted(models)[:_FOLLOWED])]

    def _move(self, members: Members, is_new_pool: bool = False) -> None:
        checkpoint()
        if not self.likelihood.is_exact:
            self.likelihood.move_to(np.unique(self.candidates.coords(self.likelihood, members)))
        if is_new_pool or not self.likelihood.is_exact:
            self.pool = self.candidates.pool(self.likelihood, sorted(self._parts))
        self.fit, self.contests = Fit(self.pool, members), {}
        self._seen.add(members)
        self._best, self._additions = self._criterion(self.fit), self.profits(self.fit.remainder)

    def _refit_deviance(self, members: Members) -> float:
        return self.likelihood.refit_deviance(np.unique(self.candidates.coords(self.likelihood, members)))

    def _charge(self, fit: Fit) -> float:
        steps = zip(fit.members, np.diff(fit.dimensions).tolist(), fit.dimensions[1:].tolist(), strict=True)
        return sum(self.likelihood.price(rank, size, self.tail) for part, rank, size in steps if part not in self.kept)

    def _criterion(self, fit: Fit) -> float:
        is_exact = self.likelihood.is_exact
        return self._charge(fit) + (
            self.likelihood.deviance(fit.squares) if is_exact else self._refit_deviance(fit.members)
        )

    def prices(self, ranks: Indices, dimension: int) -> Array:
        """For adding each of these ranks to a model of `dimension`."""
        table = np.zeros(ranks.max(initial=0) + 1)
        for rank in np.flatnonzero(np.bincount(ranks)).tolist():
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
        best, least, patience = path[-1].members, math.inf, 4 * self.likelihood.price(1, 1, self.tail)
        for fit in reversed(path):
            if (criterion := self._criterion(fit)) < least:
                best, least = fit.members, criterion
            elif criterion > least + patience and not self.likelihood.is_exact:
                break
        return best

    def _improves(self, members: Members) -> bool:
        """Move there if it is better."""
        if members in self._seen:
            return False
        fit = Fit(self.pool, members)
        if fit.dimension > max(self._room + 1, self.fit.dimension) or not self._criterion(fit) < self._best - 1e-6:
            return False
        self._move(members)
        return True

    def profits(self, remainder: Remainder) -> tuple[Array, Array, Indices]:
        """For each part of the pool: the fall in deviance if it joins, that less its price, and its rank."""
        squares, ranks = remainder.gains(self.likelihood.whitener(remainder.squares))
        falls = self.likelihood.fall(squares)
        return falls, np.where(ranks > 0, falls - self.prices(ranks, remainder.dimension), -np.inf), ranks

    def _steps_once(self) -> bool:
        members = self.fit.members
        if any(self._improves(changed(members, part)) for part in self._weakest(self.fit)[:1]):
            return True
        # Parts can mask each other, so look a few additions ahead.
        remainder, total = self.fit.remainder, 0.0
        for _ in range(3):
            profits = self.profits(remainder)[1]
            if profits.max(initial=-np.inf) == -np.inf:
                break
            part, total = int(self.pool.parts[profits.argmax()]), total + profits.max()
            members, remainder = changed(members, None, part), remainder.with_part(part)
            if total > (0 if self.likelihood.is_exact else -5) and self._improves(members):
                return True
        return False

    def _settle(self) -> None:
        last = -1
        while True:
            while self._steps_once():
                pass
            # Go on from where the last move was made, so that a sweep is not begun again for each.
            members = self.fit.members
            start = bisect_right(members, last)
            last = next((part for part in members[start:] + members[:start] if not self._survives(part)), -1)
            if last < 0:
                return

    def _survives(self, member: int) -> bool:
        """Hold the member's contest, unless a better model turns up, and then move there."""
        likelihood, fit, pool = self.likelihood, self.fit, self.pool
        remainder, place = fit.without(fit.members.index(member)), pool.place[member]
        falls, profits, ranks = self.profits(remainder)
        evidence, rank, own = self._evidence(member, fit.members, falls[place]), int(ranks[place]), profits[place]
        if member in self.kept and not rank:
            self.contests[member] = Contest(0.0, 0, np.arange(0), np.zeros(0), np.zeros(0, dtype=bool), [])
            return True
        may_leave, ceiling = member not in self.kept, likelihood.price(rank, fit.dimension, self.tail)
        if may_leave and evidence < ceiling and self._improves(changed(fit.members, member)):
            return False
        profits[place] = -np.inf
        order = np.argsort(-profits, kind="stable")[: np.count_nonzero(profits > -np.inf)]
        behind = self._confirmed(member, pool.parts[order], own - profits[order])
        order, behind = order[np.argsort(behind, kind="stable")], np.sort(behind)
        # Its evidence beside a rival is the way from the swap back to this model, and on to the one with both.
        joined = self._additions[1][order]
        price = likelihood.price(rank, fit.dimension + int(ranks.max()), self.tail)
        is_covered = (ranks[order] == self._additions[2][order]) & (behind + joined + ceiling > price)
        chain: list[Step] = []
        members, total, last, length = fit.members, 0.0, falls[place], self._chain_length()
        while profits.max() > -np.inf and len(chain) < min(
            _LONGEST_CHAIN, (likelihood.observations - fit.dimension) // 3
        ):
            best = int(profits.argmax())
            part, total, size = int(pool.parts[best]), total + profits[best], int(ranks[best])
            is_real = falls[best] > likelihood.price(size, remainder.dimension + size, _USUAL / self._choices)
            if len(chain) >= length and not is_real:
                break
            members, remainder = changed(members, None, part), remainder.with_part(part)
            if (
                may_leave
                and total > own - (0 if likelihood.is_exact else 3)
                and self._improves(changed(members, member))
            ):
                return False
            falls, profits, ranks = self.profits(remainder)
            left, left_rank, profits[place] = falls[place], int(ranks[place]), -np.inf
            # A refit gives more evidence than the quadratic, as a rule, so it is needed only where that is low.
            checked = self._evidence(member, members, left) if left < ceiling else left
            chain.append(Step(part, bool(is_real), checked, left_rank, remainder.dimension + left_rank))
            if checked < 1 or not (is_real or (chain[0].is_real and left < min(0.95 * last, 4 * ceiling))):
                break
            last = left
        self.contests[member] = Contest(evidence, rank, pool.parts[order], behind, is_covered, chain)
        return True

    def _chain_length(self) -> int:
        """Each column picked by chance explains about `2 log(parts) / rows` of any other; they may take half in all."""
        return int(max((self.likelihood.observations - self.fit.dimension) / (4 * math.log(self._choices)), 2))

    def _evidence(self, member: int, members: Members, quadratic: float) -> float:
        if self.likelihood.is_exact:
            return float(quadratic)
        return self._refit_deviance(changed(members, member)) - self._refit_deviance(members)

    def _confirmed(self, member: int, rivals: Indices, behind: Array) -> Array:
        """Refit the nearest rivals, and move the rest as far as the last of those moved."""
        if self.likelihood.is_exact:
            return behind
        behind = behind.copy()
        for index, rival in enumerate(rivals[:_REFITTED_RIVALS].tolist()):
            if behind[index] > _FAR:
                break
            refitted = self._criterion(Fit(self.pool, changed(self.fit.members, member, rival))) - self._best
            behind[index:] += refitted - behind[index]
        return behind
