"""Coordinate descent with Anderson acceleration, for working sets where a factorisation would cost too much."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from parsimon.numerics.tolerances import TINY
from parsimon.quadratic.hessian import Hessian
from parsimon.quadratic.model import NEWTON_REDUCTION, Effort, Goal, Model, QuadraticSolver
from parsimon.runtime.threads import checkpoint
from parsimon.runtime.types import Array

_MEMORY = 5  # sweeps behind each extrapolation
_LEAST_RATE = 0.3
_ROUGH_REDUCTION = 0.1  # of the residual, in the first step at an alpha: the model is no better than that


@dataclass
class Descent:
    """One solve in progress."""

    alpha: float
    start: Array
    start_gradient: Array
    coef: Array
    image: Array  # of `coef - start`
    sweeps: int = 0


class DescentSolver(QuadraticSolver):
    """A penalty supplies its sweep and its value."""

    is_exact = False

    def __init__(self, model: Model, goal: Goal, effort: Effort) -> None:
        self.hessian, self.goal, self._effort = Hessian(model), goal, effort

    @abstractmethod
    def sweep(self, state: Descent) -> float:
        """Update every coefficient once. Returns the largest residual met, as a multiple of what the goal allows."""

    @abstractmethod
    def penalty(self, coef: Array) -> float: ...

    def _improve(self, state: Descent, coef: Array, image: Array) -> None:
        """Move to `coef` if that lowers the objective."""
        step, penalty = coef - state.coef, state.alpha * self.penalty(coef)
        change = state.start_gradient @ step + self.hessian.rise(step, state.image, image)
        if change + penalty - state.alpha * self.penalty(state.coef) < 1e-15 * penalty:
            state.coef[:], state.image[:] = coef, image

    def _minimise(self, coef: Array, gradient: Array, alpha: float, guess: Array | None, reduction: float) -> float:
        state = Descent(alpha, coef.copy(), gradient, coef, np.zeros(self.hessian.image_size))
        if guess is not None:
            guess = np.where(coef * (coef + guess) > 0, guess, -coef)
            coef += guess
            state.image = self.hessian.image(guess)
        coefs, images = np.empty((_MEMORY + 1, len(coef))), np.empty((_MEMORY + 1, len(state.image)))
        first_residual, last, held = 0.0, 0.0, 0
        for sweeps in range(self.goal.max_steps):
            checkpoint()
            residual = self.sweep(state)
            first_residual = first_residual or residual
            # A sweep measures the residual that it finds, and leaves about what the last one left of its own.
            left = residual * (max(residual / last, _LEAST_RATE) if residual < last else 1.0)
            last, state.sweeps = residual, sweeps + 1
            if left <= max(1, reduction * first_residual) or state.sweeps == self.goal.max_steps:
                break
            coefs[held], images[held], held = coef, state.image, held + 1
            if held > _MEMORY:
                mix, held = anderson_weights(coefs), 0
                self._improve(state, mix @ coefs[1:], mix @ images[1:])
        self._effort.sweeps_per_alpha += (sweeps + 1 - self._effort.sweeps_per_alpha) / 4
        self.hessian.add_to(gradient, state.image)
        return first_residual

    def solve(self, coef: Array, gradient: Array, alpha: float, guess: Array | None = None) -> float:
        return self._minimise(coef, gradient, alpha, guess, NEWTON_REDUCTION if guess is None else _ROUGH_REDUCTION)

    def finish(self, coef: Array, gradient: Array, alpha: float, guess: Array | None = None) -> None:
        self._minimise(coef, gradient, alpha, guess, 0.0)


def anderson_weights(iterates: Array) -> Array:
    """The mix of `iterates[1:]`, summing to one, whose steps most nearly cancel."""
    steps = iterates[1:] - iterates[:-1]
    products = steps @ steps.T
    products /= products.trace() + TINY
    products.flat[:: len(steps) + 1] += 1e-12
    mix = np.linalg.solve(products, np.ones(len(steps)))
    return mix / mix.sum()
