"""Proximal Newton along a stretch of the path, on one working set.

Gradients are always exact, so the Hessian need only be close: it is kept until progress slows.
"""

import numpy as np

from parsimon.penalties.base import Term
from parsimon.quadratic.model import Effort, Goal
from parsimon.runtime.types import Array
from parsimon.solvers.objective import Restriction

_SLOW = 0.3  # a step that leaves more than this of the residual calls for a fresh Hessian


def follow_newton(
    restriction: Restriction, term: Term, coef: Array, start_alpha: float, alphas: Array, goal: Goal, effort: Effort
) -> Array:
    """The solution at each of `alphas`, from `coef`, which is near the one at `start_alpha`."""
    out = np.empty((len(alphas), len(coef)))
    loss, gradient = restriction.evaluate(coef)
    penalty = term.value(coef[None])[0]
    solver = term.solver(restriction.model(coef), goal, effort)
    # For each unit of log alpha: how the solution moved, and how far the true gradient left the model's.
    velocity = drift = None
    for i, alpha in enumerate(alphas):
        distance = np.log(start_alpha / alpha)
        start, error = coef, np.zeros(len(coef))
        last_residual, age, stalls = np.inf, 1, 0
        for step in range(goal.max_steps):
            trial, modelled, guess = coef.copy(), gradient.copy(), None
            predicts = step == 0 and velocity is not None
            if predicts:
                guess = velocity * distance
                if drift is not None:
                    error = drift * distance
                    modelled += error
            residual = solver.solve(trial, modelled, alpha, guess)
            if residual <= 1 and not predicts:
                break
            trial_loss, trial_gradient = restriction.evaluate(trial)
            trial_penalty = term.value(trial[None])[0]
            before = loss + alpha * penalty
            allowed = before + 1e-13 * abs(before) + goal.floor**2 * 1e15
            overshot = not trial_loss + alpha * trial_penalty <= allowed
            if overshot and (predicts or age > 0):
                trial, trial_loss, trial_gradient, trial_penalty = coef, loss, gradient, penalty
            for _ in range(60 if overshot else 0):
                if trial_loss + alpha * trial_penalty <= allowed:
                    break
                trial = (coef + trial) / 2
                (trial_loss, trial_gradient), trial_penalty = restriction.evaluate(trial), term.value(trial[None])[0]
            if before - trial_loss - alpha * trial_penalty <= 1e-15 * abs(before) and residual > 0.9 * last_residual:
                stalls += 1
            coef, loss, gradient, penalty = trial, trial_loss, trial_gradient, trial_penalty
            error += gradient - modelled
            age += 1
            if overshot or (residual > _SLOW * last_residual and age > 1) or not solver.is_exact:
                if stalls > 3:
                    break
                solver = term.solver(restriction.model(coef), goal, effort)
                age, error = 0, np.full(len(coef), np.nan)
            last_residual = np.inf if step == 0 else residual
        effort.steps += step + 1
        if distance > 1e-3:
            velocity, drift = (coef - start) / distance, None if np.isnan(error[0]) else error / distance
        out[i], start_alpha = coef, alpha
    return out
