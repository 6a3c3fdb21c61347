"""Linear constraints on any penalty's solver, by the method of multipliers."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from parsimon.quadratic.model import Goal, Model, QuadraticSolver
from parsimon.runtime.types import Array

_STIFF = 1e3  # an exact solver does not mind it, and each update then gains as many digits
_STIFFEST = 1e5  # for when each update costs a walk along the whole stretch
_SOFT = 3.0  # for iterative solvers
_MOST_UPDATES = 300
_MOST_PASSES = 5


class Multipliers:
    """What solvers found at each alpha. Any value gives a valid dual point; a good one gives a small gap."""

    def __init__(self, count: int) -> None:
        self.latest, self._found = np.zeros(count), dict[float, Array]()

    def record(self, alpha: float, values: Array) -> None:
        if len(self._found) * len(values) > 2**24:
            del self._found[next(iter(self._found))]
        self.latest = self._found[float(alpha)] = values

    def at(self, alphas: Array) -> Array:
        return np.array([self._found.get(alpha, self.latest) for alpha in alphas.tolist()])


class ConstrainedSolver(QuadraticSolver):
    def __init__(
        self,
        model: Model,
        build: Callable[[Model, Goal], QuadraticSolver],
        constraints: tuple[Array, Array],
        multipliers: Multipliers,
        threshold: float,
        is_exact: bool,
        goal: Goal,
    ) -> None:
        self._model, self._build, self._multipliers, self.goal = model, build, multipliers, goal
        (self._rows, self._right), self._threshold = constraints, threshold
        # Rows are made orthonormal in the columns' own scales, so that one stiffness suits them all.
        is_seen = model.norms > 1e-100  # a constant column has no scale, and would leave its rows with no stiffness
        typical = np.median(model.norms[is_seen]) if is_seen.any() else 1.0
        norms = np.where(is_seen, np.maximum(model.norms, 1e-6 * typical), typical)
        vectors, sizes, directions = np.linalg.svd(self._rows / norms, full_matrices=False)
        kept = sizes > 1e-12 * sizes.max(initial=0)
        leverage = (directions[kept] ** 2).sum(axis=0).max(initial=0) + 1e-300
        self._whitening = (vectors[:, kept] / sizes[kept]).T / np.sqrt(leverage)
        self._stiffness, self.is_exact = 0.0, is_exact

    def _stiffen(self, stiffness: float) -> None:
        root = np.sqrt(stiffness) * self._whitening
        self._stiffness, self._pull = stiffness, root.T @ root
        self._stiff_model = self._model.with_rows(root @ self._rows)
        self._inner = self._build(self._stiff_model, self.goal)
        self.noise = self._inner.noise

    def _updates(self, coefs: Array) -> Array:
        return (coefs @ self._rows.T - self._right) @ self._pull

    def _excess(self, updates: Array, alphas: Array | float) -> Array:
        """How much the updates would move the gradient, as a multiple of what the goal allows."""
        allowed = np.multiply.outer(alphas, self.goal.accuracy * self._threshold) * max(1, self._stiffness / 5)
        return np.abs(updates @ self._rows).max(axis=-1, initial=0) / (allowed + 1e-300)

    def solve(self, coef: Array, gradient: Array, alpha: float, guess: Array | None = None) -> float:
        if not self._stiffness:
            self._stiffen(_STIFF if self.is_exact else _SOFT)
        multipliers = self._multipliers.latest.copy()
        gradient += multipliers @ self._rows
        first_residual, last_excess = -1.0, np.inf
        for _ in range(min(_MOST_UPDATES, self.goal.max_steps)):
            before = self._updates(coef)
            residual = self._inner.solve(coef, gradient, alpha, guess)
            guess, update = None, self._updates(coef)
            multipliers += update - before
            excess = float(self._excess(update, alpha))
            first_residual = max(residual, float(self._excess(before, alpha))) if first_residual < 0 else first_residual
            is_rounding = np.abs(coef @ self._rows.T - self._right).max() <= 1e-15 * np.abs(coef).sum()
            if (excess <= 1 or is_rounding) and (self.is_exact or residual <= 1):
                break
            if excess > max(1, 0.5 * last_excess) and self._stiffness < 1e7:
                self._stiffen(10 * self._stiffness)
                update, excess = self._updates(coef), np.inf
            multipliers += update
            gradient += update @ self._rows
            last_excess = excess
        self.force = multipliers @ self._rows
        gradient -= self.force
        self._multipliers.record(alpha, multipliers)
        return first_residual

    def follow(self, coef: Array, gradient: Array, alphas: Array, shifts: Array | None = None) -> Array:
        """An exact solver walks the whole stretch for each update of the multipliers."""
        if not self.is_exact or len(alphas) < 3:
            return super().follow(coef, gradient, alphas)
        self._stiffen(_STIFFEST)
        multipliers = np.tile(self._multipliers.latest, (len(alphas), 1))
        start = gradient + self._updates(coef) @ self._rows
        for _ in range(_MOST_PASSES):
            shifts = np.diff(multipliers, axis=0, prepend=0) @ self._rows
            coefs = self._inner.follow(coef.copy(), start.copy(), alphas, shifts)
            alphas, updates = alphas[: len(coefs)], self._updates(coefs)
            multipliers = multipliers[: len(coefs)] + updates
            self._inner = self._build(self._stiff_model, replace(self.goal, crowd=len(coef)))
            if (self._excess(updates, alphas) <= 10).all():  # a further pass is dear, and the gap will tell
                for alpha, found in zip(alphas, multipliers, strict=True):
                    self._multipliers.record(alpha, found)
                return coefs
        self._stiffness = 0.0
        return super().follow(coef, gradient, alphas)
