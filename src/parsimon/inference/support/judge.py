"""From the evidence on a regression's parts to a word on each: firm, one of a set, unlocated, or in doubt."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from parsimon.data.whitening import Whitening
from parsimon.engine.composite import Composite
from parsimon.inference.support.examination import Doubt, Examination
from parsimon.inference.support.finding import SHORT, TOGETHER, TWIN, UNLOCATED
from parsimon.inference.support.likelihoods import Likelihood
from parsimon.inference.support.pool import Members
from parsimon.inference.support.rate import ErrorRate


@dataclass
class Judgement:
    """In terms of parts, selected or not."""

    firm: list[int] = field(default_factory=list)
    twins: list[dict[int, float]] = field(default_factory=list)  # each part's probability, the likeliest first
    unlocated: list[int] = field(default_factory=list)
    doubts: dict[int, Doubt] = field(default_factory=dict)  # for every selected part that is not firm
    whitening: Whitening = field(default_factory=Whitening)

    @property
    def likeliest(self) -> list[int]:
        """One part for each real effect that is not firm."""
        return [*(next(iter(twins)) for twins in self.twins), *self.unlocated]


class Judged(NamedTuple):
    """A judgement on one regression, with all that it came from."""

    found: Judgement
    selected: list[int]
    examination: Examination
    problem: Composite
    likelihood: Likelihood  # before any whitening
    model: Members  # the parts that stand for every real effect, and the unpenalised ones


def judge(examination: Examination, rate: ErrorRate, tests: int) -> Judgement:
    parts, members = np.array(list(examination.members), dtype=int), examination.members.values()
    chances, risks = np.array([each.chance for each in members]), np.array([each.risk for each in members])
    firm = parts[rate.passes(chances, risks, tests)].tolist()
    return judgement(examination, firm, rate.tail(tests, len(firm)))


def judgement(examination: Examination, firm: Collection[int], tail: float) -> Judgement:
    """Given which parts are firm, and the chance that they had to beat."""
    found, taken = Judgement(sorted(firm), whitening=examination.whitening), set(firm)
    rest = [part for part in examination.members if part not in taken]
    for part in sorted(rest, key=lambda part: examination.members[part].chance):
        member = examination.members[part]
        if (failure := member.failure(tail)) or member.stand_ins is None:
            found.doubts.setdefault(part, Doubt(failure or SHORT, []))
            continue
        twins = examination.twins(part)
        if len(twins) > 1 and taken.isdisjoint(twins):
            found.twins.append(twins)
            taken.update(twins)
            first, *others = twins
            found.doubts |= dict.fromkeys(others, Doubt(TWIN, [first])) | {first: Doubt(TWIN, others)}
        if part not in taken and list(twins) == [part]:  # likely, but the allowance for mistakes has run out
            found.doubts[part] = Doubt(SHORT, [])
        elif part not in taken and twins and taken.issuperset(twins):
            found.doubts[part] = Doubt(TWIN, [next(iter(twins))])
        elif part not in taken:
            found.unlocated.append(part)
            found.doubts[part] = Doubt(UNLOCATED, [])
        if together := member.stand_ins.together:
            found.doubts = dict.fromkeys(together, Doubt(SHORT, [])) | found.doubts | {part: Doubt(TOGETHER, together)}
    outsiders = [part for part in examination.selected if part not in taken and part not in found.doubts]
    found.doubts |= examination.outsiders(outsiders, tail)
    return found
