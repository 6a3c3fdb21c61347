"""Proximal Newton along a stretch of the path, on one working set.

Gradients are exact, so the Hessian need only be close: it is kept until progress slows. The last step at each alpha
is not evaluated here, because the duality gap will check it.

The loss's derivative gives a gap that falls only as fast as the residual. The model's derivative after the last step is
a better dual point: it meets the optimality conditions exactly, and its gap falls as the square of that step.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from parsimon.engine.objective import Restriction
from parsimon.numerics.line_search import backtrack
from parsimon.numerics.tolerances import OBJECTIVE_ROUNDING
from parsimon.penalties.base import Term
from parsimon.quadratic.model import Effort, Goal
from parsimon.runtime.types import Array, Indices

_SLOW = 0.3  # a step that leaves more than this of the residual calls for a fresh Hessian
TYPICAL_RATE = 0.15  # what a step leaves, until it has been measured
_MOST_STALLS = 3
DUAL_SHARE = 0.3  # of the last step's squared length in the model: as a rule, more than the gap that it leaves


class Followed:
    """The solution at each alpha and, `with_slopes`, the model's derivative in the predictors there."""

    def __init__(self, restriction: Restriction, count: int, with_slopes: bool) -> None:
        self._restriction, self._settled = restriction, 0
        width, derivative = len(restriction.coords), restriction.derivative
        shape = (0, 0) if derivative is None else derivative.shape
        self.coefs, self.steps = np.empty((count, width)), np.empty((count * with_slopes, width))
        self.slopes = np.empty((count * with_slopes, *shape))

    def note(self, i: int, derivative: Array | None, step: Array | float) -> None:
        """The loss's derivative at some point, and the step from there to solution `i`."""
        if len(self.slopes):
            self.slopes[i], self.steps[i] = derivative, step

    def settle(self, count: int) -> None:
        """Before the model is replaced: add what it makes of the steps that were noted."""
        part, self._settled = slice(self._settled, count), count
        if len(self.slopes[part]):
            self.slopes[part] += self._restriction.modelled_change(self.steps[part])

    def first(self, count: int) -> Self:
        self.settle(count)
        self.coefs, self.slopes = self.coefs[:count], self.slopes[:count]
        return self


class _Evaluated(NamedTuple):
    coef: Array
    loss: float
    gradient: Array
    penalty: float
    derivative: Array | None


class ProximalNewton:
    def __init__(
        self,
        restriction: Restriction,
        term: Term,
        coef: Array,
        goal: Goal,
        effort: Effort,
        spent: Indices | None = None,
    ) -> None:
        """`spent` is as in `EmptyModel`."""
        self._is_spent = None if spent is None else np.isin(restriction.coords, spent)
        self._restriction, self._term, self._goal, self._effort = restriction, term, goal, effort
        self._noise = goal.noise
        self._known = self._evaluate(coef)
        self._refresh()
        has_slopes = self._known.derivative is not None and spent is None
        self._leeway = goal.leeway if has_slopes else 1.0

    def _evaluate(self, coef: Array) -> _Evaluated:
        loss, gradient = self._restriction.evaluate(coef)
        if self._is_spent is not None:  # on an exponential tail, steps would go on for no gain until it underflows
            gradient[self._is_spent & (np.abs(gradient * coef) <= self._noise)] = 0.0
        return _Evaluated(coef, loss, gradient, self._term.value(coef), self._restriction.derivative)

    def _refresh(self) -> None:
        """Go back to the last evaluated point, and build the model there."""
        self._coef, self._gradient = self._known.coef.copy(), self._known.gradient.copy()
        model = self._restriction.model(self._coef)
        self._solver, self.norms = self._term.solver(model, self._goal, self._effort), model.norms
        self._is_fresh, self._rate = True, TYPICAL_RATE

    def _rise(self, trial: _Evaluated, alpha: float) -> float:
        """How much worse than the last evaluated point, beyond rounding."""
        known, force = self._known, self._solver.force
        before = known.loss + alpha * known.penalty
        after = trial.loss + alpha * trial.penalty
        if force is not None:
            after += float(force @ (trial.coef - known.coef))
        return after - before - OBJECTIVE_ROUNDING * abs(before) - self._noise - self._solver.noise

    def _backtrack(self, step: Array, alpha: float) -> _Evaluated:
        shorter, _ = backtrack(
            lambda length: self._evaluate(self._known.coef + length * step),
            lambda trial, _: self._rise(trial, alpha) <= 0,
            first=0.5,
            tries=60,
        )
        return shorter or self._known

    def _is_close(self, residual: float) -> bool:
        """With this residual after the latest step."""
        if not 1 < residual <= self._leeway:
            return residual <= 1
        length = (self._coef - self._known.coef) @ (self._gradient - self._known.gradient)
        return bool(DUAL_SHARE * length <= self._goal.gap)

    def _solve(self, alpha: float, guess: Array | None, error: Array | None, flush: Callable[[], None]) -> Array | None:
        """Solve at `alpha`, given a likely step and the model's likely error in the gradient after it.

        Returns the error that the model did make, unless it was replaced on the way.
        """
        is_prediction = error is not None or guess is not None
        error = np.zeros(len(self._coef)) if error is None else error
        self._gradient += error
        last_residual, least_residual, stalls, is_same_model = math.inf, math.inf, 0, True
        for step in range(self._goal.max_steps):
            self._effort.steps += 1
            residual = self._solver.solve(self._coef, self._gradient, alpha, None if step else guess)
            if last_residual < math.inf:
                self._rate = min(1.0, max(residual / last_residual, self._rate / 2))
            if (step and self._is_close(residual * self._rate)) or (residual <= 1 and not is_prediction):
                if self._leeway > 1 and residual * self._rate > 1 and not self._solver.is_exact:
                    self._solver.finish(self._coef, self._gradient, alpha)
                break
            trial, was_fresh = self._evaluate(self._coef.copy()), self._is_fresh
            overshot = not self._rise(trial, alpha) <= 0
            before = self._known.loss
            if overshot and was_fresh and not is_prediction:
                self._known = trial = self._backtrack(trial.coef - self._known.coef, alpha)
            elif not overshot:
                self._known = trial
                error += trial.gradient - self._gradient
                self._gradient, self._is_fresh = trial.gradient.copy(), False
            is_level = abs(trial.loss - before) <= self._noise + self._goal.gap / 100
            stalls += is_level and residual > 0.9 * least_residual
            least_residual = min(least_residual, residual) if step else least_residual
            if overshot or self._rate > _SLOW or self._restriction.brings_model:
                flush()
                self._refresh()
                is_same_model = False
            if stalls > _MOST_STALLS:
                break
            last_residual = residual if step and not overshot else math.inf
            is_prediction = False
        return error if is_same_model else None

    def follow(self, start_alpha: float, alphas: Array) -> Followed:
        """The solution at each of `alphas`, or at the first few if it passes a limit of the goal's."""
        found = Followed(self._restriction, len(alphas), self._leeway > 1)
        start, last_distance, error = self._coef.copy(), 0.0, None
        before = start
        for i, alpha in enumerate(alphas.tolist()):
            # The solution and the model's error are taken to move as they did over the last step in log alpha.
            distance = math.log(start_alpha / alpha)
            ratio = distance / last_distance if 0 < distance < 3 * last_distance else 0.0
            guess = (start - before) * ratio if ratio and not self._solver.is_exact else None
            error = error * ratio if ratio and error is not None else None
            error = self._solve(alpha, guess, error, partial(found.settle, i))
            found.coefs[i] = self._coef
            found.note(i, self._known.derivative, self._coef - self._known.coef)
            before, start, start_alpha, last_distance = start, found.coefs[i], alpha, distance
            if np.count_nonzero(start) > self._goal.most_nonzero:
                break
            if self._term.needs_multipliers and i + 1 >= self._goal.most_ahead:
                break
        return found.first(i + 1)
