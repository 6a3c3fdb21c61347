"""Differences on a signal: each row of the data observes one point."""

from typing import Any

import numpy as np

from parsimon.penalties.differences.intercept import solve_with_intercept
from parsimon.penalties.differences.structure import Structure
from parsimon.quadratic.model import Goal, Model, QuadraticSolver
from parsimon.runtime.types import Array

_LEAST_NORM = 1e-140  # a smaller one has no square to divide by, so its point is missing
_FIT_ROUNDING = 1e-14  # of the sizes of the data and the fit


class SignalSolver(QuadraticSolver):
    """Where each row observes one point, the model is a weighted signal, which the structure solves directly."""

    is_exact = True

    def __init__(self, model: Model, structure: Structure, gain: float, goal: Goal) -> None:
        self._structure, self._gain, self.goal, self._norms = structure, gain, goal, model.norms
        self._weights = np.where(model.norms > _LEAST_NORM, model.norms**2, 0.0)[: structure.size]
        self._warm: Any = None

    def solve(self, coef: Array, gradient: Array, alpha: float, guess: Array | None = None) -> float:
        size, weights, goal = self._structure.size, self._weights, self.goal
        fitted = coef[:size] + coef[size:].sum()
        y = fitted - gradient[:size] / np.where(weights > 0, weights, 1.0)
        fit, intercept = solve_with_intercept(
            self._structure, y, weights, alpha * self._gain, goal.gap / 100, self._warm, len(coef) > size
        )
        self._warm, coef[:size], coef[size:] = fit.warm, fit.values, intercept
        change = weights * (fit.values + intercept - fitted)
        gradient += np.append(change, change.sum())[: len(coef)]
        rounding = _FIT_ROUNDING * weights @ (np.abs(y) + np.abs(fitted)) + np.max(goal.floor * self._norms)
        scale = min(alpha * self._gain, weights @ np.abs(y - fitted))
        return float(np.abs(change).sum() / (goal.accuracy * scale + rounding))
