"""The problem on one working set: which solver it gets, and the gaps of what that finds."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from parsimon.engine.barrier import BarrierSolver, Central
from parsimon.engine.composite import Composite, Point
from parsimon.engine.gap import Checked, GapCheck
from parsimon.engine.kinks import KinkSolver
from parsimon.engine.lasso_newton import LassoNewton
from parsimon.engine.newton import ProximalNewton
from parsimon.engine.objective import Restriction
from parsimon.numerics.subspace import Subspace
from parsimon.penalties.barrier import Barrier
from parsimon.penalties.base import Term
from parsimon.penalties.face import Optimality
from parsimon.quadratic.model import Effort, Goal
from parsimon.runtime.cached import cached_property
from parsimon.runtime.types import Array

_BARRIER_ENTRIES = 2**23  # of the dense system, which has a column for each coefficient
_SHORT_STEP = 0.78  # of the last alpha; waypoints, which a lone alpha is reached by, are further apart
_ZERO_SHRINKAGES = (0.6, 0.3, 0.15, 0.0)  # a norm that fell by more than this with mu is taken for a zero


class Attempt(NamedTuple):
    coefs: Array  # a row for each alpha that was reached
    duals: Array | None
    checked: Checked


@dataclass
class RestrictedProblem:
    problem: Composite
    restriction: Restriction
    term: Term
    goal: Goal
    effort: Effort
    enough: float  # a gap, in the objective's units

    def _start(self, point: Point) -> Array:
        return point.dense(self.problem.objective.size)[self.restriction.coords]

    def _check(self, norms: Array) -> GapCheck:
        empty = self.problem.empty
        return GapCheck(self.restriction, self.problem.term, self.term, norms, empty.magnitude, empty.spent)

    def _newton(self, coef: Array) -> LassoNewton | ProximalNewton:
        spent = self.problem.empty.spent
        if spent is None and LassoNewton.suits(self.restriction, self.term):
            return LassoNewton(self.restriction, self.term, coef, self.goal, self.effort)
        return ProximalNewton(self.restriction, self.term, coef, self.goal, self.effort, spent)

    def follow(self, start: Point, alphas: Array) -> Attempt:
        restriction, term, goal, effort = self.restriction, self.term, self.goal, self.effort
        coef, duals, slopes = self._start(start), None, None
        if self.problem.objective.is_quadratic:
            model = restriction.model(coef)
            coefs = term.solver(model, goal, effort).follow(coef, restriction.evaluate(coef)[1], alphas)
            norms = model.norms
            effort.steps += len(coefs)
        elif kinks := restriction.kinks():
            moves_little = alphas[-1] > start.alpha * _SHORT_STEP ** len(alphas)
            solver = KinkSolver(*kinks, term, goal, effort, moves_little)
            (coefs, duals), norms = solver.follow(coef, alphas), solver.norms
        elif self.problem.empty.spent is None and (bulk := restriction.follow(term, coef, alphas, goal, effort)):
            coefs, norms = bulk
        else:
            newton = self._newton(coef)
            found = newton.follow(max(start.alpha, alphas[0]), alphas)
            coefs, slopes, norms = found.coefs, found.slopes if len(found.slopes) else None, newton.norms
            del newton
        alphas = alphas[: len(coefs)]
        if term.needs_multipliers or term.is_whole:
            unit = 1.0 if duals is None else self.problem.typical_loss
            slack = 0.1 * goal.accuracy * alphas * term.threshold * unit
            sizes = goal.effective_norms(norms)  # a saturated loss has no curvature to judge by
            term.tidy(coefs, slack / sizes.max() ** 2, sizes)
        elif duals is None:  # a column on the edge of entering may be left a hair from zero
            is_negligible = np.abs(coefs) * norms**2 < min(goal.accuracy, 1e-8) / 100 * alphas[-1] * term.threshold
            if (spent := self.problem.empty.spent) is not None:
                is_negligible &= ~np.isin(restriction.coords, spent)
            coefs[term.removable(is_negligible)] = 0.0
        return Attempt(coefs, duals, self._check(norms).of(coefs, alphas, duals, self.enough, slopes))

    @property
    def _barrier_shape(self) -> tuple[int, int]:
        loss, size = self.problem.loss, len(self.restriction.coords)
        return 2 * size + self.term.barrier_rows + (loss.targets.size if self.problem.objective.has_kinks else 0), size

    @property
    def suits_barrier(self) -> bool:
        """Whether the quick solver is one that can fail, and the barrier method can take over."""
        term = self.term
        can_fail = term.is_whole or term.needs_multipliers or self.problem.objective.has_kinks
        return can_fail and math.prod(self._barrier_shape) <= _BARRIER_ENTRIES

    def patience(self, alphas: int) -> float:
        """How many checkpoints the quick solver may pass: they take a few times what the barrier method would."""
        return (300 + 100 * alphas) * (1 + math.sqrt(math.prod(self._barrier_shape)) / 150)

    @cached_property
    def _barrier(self) -> Barrier:
        return self.term.barrier(len(self.restriction.coords))

    def _objective(self, coef: Array, alpha: float) -> float:
        return float(self.restriction.values(coef[None])[0] + alpha * self.term.value(coef))

    def by_barrier(self, start: Point, alpha: float) -> Attempt:
        size, starts = len(self.restriction.coords), (self._start(self.problem.empty.point), self._start(start))
        coef = min(starts, key=lambda each: (not self.term.is_met(each, 1e-10), self._objective(each, alpha)))
        goal = self.goal if self.enough == math.inf else replace(self.goal, gap=self.enough)  # pressing it does harm
        solver = BarrierSolver(self.restriction, self._barrier, self.term.feasible(size), alpha, goal)
        central = solver.solve(coef)
        self.effort.steps += solver.steps
        norms, step, duals = self.restriction.model(central.coef).norms, central.step, None
        if central.dual is not None:
            loss = self.problem.loss
            slopes = loss.kink.tilt + loss.kink.radius * central.dual.reshape(1, *loss.targets.shape)
            step, duals = np.zeros(size), slopes * loss.weights
        known = Optimality(Subspace(np.arange(size)), central.slope, central.multipliers)
        checked = self._check(norms).after_given_step(central.coef, alpha, duals, step, known)
        coef, rise = self._with_zeros(central, alpha, self.goal.effective_norms(norms))
        return Attempt(coef[None], duals, checked._replace(gaps=np.maximum(checked.gaps + rise, 0)))

    def _with_zeros(self, central: Central, alpha: float, norms: Array) -> tuple[Array, float]:
        """The solution with exact zeros and ties, and what they add to the objective."""
        before = self._objective(central.coef, alpha)
        is_rounding = self._barrier.sizes(central.coef) < 1e-14 * self._barrier.sizes(1 / norms)
        for limit in _ZERO_SHRINKAGES:
            coef = self._barrier.zeroed(central.coef, (central.shrinkage < limit) | is_rounding, norms)
            self.term.tidy(coef[None], np.zeros(1), norms)
            rise = self._objective(coef, alpha) - before
            if rise <= self.goal.gap / 2 and self.term.is_met(coef):
                break
        return coef, rise
