"""The least penalty among fits within a noise bound, by a search over alpha.

Every solution of the penalised problem gives a lower bound on that least penalty. Under squared loss the search
closes in on the alpha that meets the bound. Under absolute loss the residual jumps past the bound at one alpha, where
the solutions form a segment, and the answer is the point of that segment which meets it.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from parsimon.engine.composite import Composite
from parsimon.engine.face_fit import DIMENSION_LIMIT
from parsimon.engine.path_loop import solve_path, without_penalty
from parsimon.engine.solution import Limits, Stretch
from parsimon.numerics.tolerances import TINY
from parsimon.runtime.errors import NoSolutionError
from parsimon.runtime.types import Array

_MOST_SOLVES = 120
_DEPTH = 1e-13  # the smallest alpha tried, as a fraction of the empty model's


class _Fit(NamedTuple):
    alpha: float
    coef: Array
    loss: float
    penalty: float


class _Search:
    def __init__(self, problem: Composite, bound: float, limits: Limits) -> None:
        self.problem, self._limits, self._bound = problem, limits, bound
        self._is_squared = problem.loss.is_quadratic
        self.target = problem.loss.outputs * (bound**2 / 2 if self._is_squared else bound)
        rounding = (1e-13 * problem.empty.magnitude) ** 2 if self._is_squared else 1e-13 * problem.empty.scale
        self.ceiling = self.target * (1 + 1e-13) + rounding
        self.lower_bound, self.steps = 0.0, 0

    def measure(self, alpha: float, coef: Array) -> _Fit:
        return _Fit(alpha, coef, *self.problem.measure(coef))

    def solve(self, alpha: float, near: _Fit) -> _Fit:
        problem, tol = self.problem, self._limits.tol
        share = min(1.0, max(alpha * near.penalty / problem.empty.scale, 1e-4))
        start = problem.point(near.coef, near.alpha)
        (stretch,) = solve_path(problem, np.array([alpha]), replace(self._limits, tol=tol * share / 4), start)
        fit, gap = self.measure(alpha, stretch.point(0).dense(len(near.coef))), stretch.gaps[0] * problem.empty.scale
        bonus = 0.0
        if self._is_squared and stretch.factors is not None:
            # The dual point's own length improves on the Lagrangian's bound.
            bonus = max(stretch.factors[0] * np.sqrt(max(fit.loss - gap, 0)) - np.sqrt(self.target), 0) ** 2
        self.lower_bound = max(self.lower_bound, fit.penalty + (fit.loss - gap - self.target + bonus) / alpha)
        self.steps += stretch.steps
        return fit

    def gap(self, fit: _Fit) -> float:
        return max(0.0, 1 - self.lower_bound / fit.penalty) if fit.penalty else 0.0

    def refit(self, fit: _Fit) -> _Fit:
        """The least loss on the face of `fit`: where the path is heading as alpha goes to zero."""
        subspace, coef = self.problem.term.face(fit.coef).subspace, fit.coef.copy()
        coef[subspace.coords] = self.problem.refit(subspace, coef[subspace.coords]).values
        coef[np.abs(coef) < 1e-7 * np.abs(fit.coef)] = 0.0
        return self.measure(fit.alpha, coef)

    def mix(self, loose: _Fit, tight: _Fit) -> _Fit:
        """The point between them that just meets the bound."""

        def at(t: float) -> _Fit:
            return self.measure(tight.alpha, tight.coef + t * (loose.coef - tight.coef))

        return at(brentq(lambda t: at(t).loss - self.target, 0, 1, xtol=1e-15)) if tight.loss < self.target else tight

    def next_alpha(self, loose: _Fit, tight: _Fit, turn: int) -> float:
        crossing = (loose.loss - tight.loss) / max(tight.penalty - loose.penalty, TINY)  # where the two tie
        if not self._is_squared or turn % 3 == 2:
            return crossing if tight.alpha < crossing < loose.alpha else (tight.alpha + loose.alpha) / 2
        # On one face the loss is linear in alpha squared. The aim is a hair inside the bound.
        aim = self.target - 0.2 * self._limits.tol * tight.alpha * tight.penalty
        share = np.clip((aim - tight.loss) / (loose.loss - tight.loss), 1e-12, 1 - 1e-12)
        return float(np.sqrt(tight.alpha**2 + share * (loose.alpha**2 - tight.alpha**2)))

    def refuse(self, loss: float) -> NoSolutionError:
        loss /= self.problem.loss.outputs
        least = np.sqrt(2 * loss) if self._is_squared else loss
        least *= 1 + 5e-10  # so that the printed digits are feasible
        return NoSolutionError(
            f"No fit meets noise_bound={self._bound:g}: the smallest feasible bound is {least:.10g}."
        )


def solve_noise_bound(problem: Composite, bound: float, limits: Limits) -> Stretch:
    """Its alpha is the one at which the penalised problem has this solution, and its gap a fraction of the penalty."""
    search, empty = _Search(problem, bound, limits), problem.empty
    top = empty.point.alpha
    loose = search.measure(top, empty.point.dense(problem.objective.size))
    if not problem.term.empties and top:
        loose = search.solve(1e6 * top, loose)
        search.lower_bound = max(search.lower_bound, loose.penalty * (loose.loss <= search.ceiling))
    if problem.term.empties:
        loose = loose._replace(penalty=0.0)  # but for rounding
    best = loose if loose.loss <= search.ceiling else None
    if best is None and len(loose.coef) <= min(problem.loss.targets.size + 1, DIMENSION_LIMIT // 5):
        unpenalised = without_penalty(problem).empty.point
        if (least := search.measure(0.0, unpenalised.dense(len(loose.coef))).loss) > search.ceiling:
            raise search.refuse(least)
    tight: _Fit | None = None
    for turn in range(_MOST_SOLVES):
        if (best is not None and search.gap(best) <= limits.tol) or loose.alpha <= _DEPTH * top:
            break
        alpha = loose.alpha / 3 if tight is None else search.next_alpha(loose, tight, turn)
        fit = search.solve(alpha, tight or loose)
        loose, tight = (loose, fit) if fit.loss <= search.ceiling else (fit, tight)
        candidates = [] if tight is None else [tight]
        if tight is None and fit.alpha < 1e-3 * top and (end := search.refit(fit)).loss <= search.ceiling:
            candidates = [end]
        if tight is not None and not problem.loss.is_smooth and search.gap(tight) > limits.tol:
            candidates.append(search.mix(loose, tight)._replace(alpha=fit.alpha))
        best = min(candidates, key=lambda candidate: candidate.penalty, default=best)
    if best is None:
        raise search.refuse(min(loose.loss, search.refit(loose).loss))
    _, coords, values = problem.point(best.coef, best.alpha)
    return Stretch(np.array([best.alpha]), coords, values[None], np.array([search.gap(best)]), search.steps + 1)


def noise_bound_gap(problem: Composite, coef: Array, bound: float) -> float:
    """How far the penalty of `coef` may be above the least, as a fraction of it; infinite if it is not feasible."""
    best = solve_noise_bound(problem, bound, Limits(tol=1e-9))
    loss, penalty = problem.measure(coef)
    if loss > _Search(problem, bound, Limits()).ceiling * (1 + 1e-9) + 1e-14 * problem.empty.scale:
        return np.inf
    if problem.term.empties and best.alphas[0] == problem.empty.point.alpha:
        return float(penalty * best.alphas[0] > 1e-12 * problem.empty.scale)
    least = problem.measure(best.point(0).dense(len(coef)))[1] * (1 - best.gaps[0])
    return max(0.0, float(1 - least / penalty)) if penalty else 0.0
