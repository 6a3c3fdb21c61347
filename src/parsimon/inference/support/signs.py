"""Effects whose sign the bounds forbid.

The tests do not use the bounds: leaving a real effect out of their model would make its neighbours look real. So such
an effect is allowed for, and then not reported.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtri

from parsimon.data.block import coords_of
from parsimon.engine.bounded_fit import fit_within
from parsimon.engine.composite import Composite
from parsimon.inference.support.candidates import Candidates
from parsimon.inference.support.examination import Doubt
from parsimon.inference.support.finding import UNLOCATED
from parsimon.inference.support.judge import Judgement
from parsimon.inference.support.pool import Members
from parsimon.numerics.subspace import Subspace
from parsimon.numerics.tolerances import OBJECTIVE_ROUNDING
from parsimon.penalties.bounds.box import Box

FORBIDDEN = "its effect has a sign that the bounds forbid"


@dataclass
class SignCheck:
    problem: Composite
    box: Box
    candidates: Candidates
    observations: float
    tail: float  # the chance allowed to each test

    def _deviance(self, loss: float) -> float:
        return self.problem.loss.deviance(max(loss, OBJECTIVE_ROUNDING * self.problem.empty.scale), self.observations)

    def forbidden(self, model: list[int], parts: list[int]) -> set[int]:
        """Those of these parts of the model that, with allowed signs, lose most of their gain and fail their test."""
        candidates, scale, outputs = self.candidates, self.problem.empty.scale, self.problem.loss.outputs
        unbounded = replace(self.problem, term=self.problem.term.bare)
        used = coords_of(candidates.model_columns(model), outputs)
        start = self.problem.empty.point.dense(self.problem.objective.size)[used]
        best, box, found = unbounded.refit(Subspace(used), start, scale), self.box.take(used), set()
        for part in parts:
            is_own = np.isin(used, coords_of(candidates.columns(part), outputs))
            lower = np.where(is_own & (box.lower >= 0), 0, -np.inf)
            upper = np.where(is_own & (box.upper <= 0), 0, np.inf)
            if ((lower <= best.values) & (best.values <= upper)).all():
                continue
            absent = unbounded.refit(Subspace(used[~is_own]), start[~is_own], scale).loss
            restriction = unbounded.objective.restrict(used)
            signed = fit_within(restriction, Subspace(used), start * ~is_own, scale, Box(lower, upper)).loss
            whole, gain = (self._deviance(absent) - self._deviance(loss) for loss in (best.loss, signed))
            if gain <= min(whole / 2, chdtri(is_own.sum(), self.tail)):
                found.add(part)
        return found

    def applied(self, found: Judgement, kept: Members) -> Judgement:
        """`kept` parts are in every model."""
        if not (members := [*found.firm, *found.likeliest]):
            return found
        wrong = self.forbidden([*kept, *members], members)
        for first, *others in found.twins:
            rest = [*kept, *(part for part in members if part != first)]
            wrong.update(*(self.forbidden([*rest, twin], [twin]) for twin in others))
        sets = [{part: chance for part, chance in twins.items() if part not in wrong} for twins in found.twins]
        alone = [part for twins in sets if len(twins) == 1 for part in twins]
        doubts = dict.fromkeys(alone, Doubt(UNLOCATED, [])) | dict.fromkeys(wrong, Doubt(FORBIDDEN, []))
        return replace(
            found,
            firm=[part for part in found.firm if part not in wrong],
            twins=[twins for twins in sets if len(twins) > 1],
            unlocated=[part for part in [*found.unlocated, *alone] if part not in wrong],
            doubts=found.doubts | doubts,
        )
