"""Linear constraints on any penalty's solver, by the method of multipliers.

The augmented Lagrangian adds `rho` times the squared violation, in a metric in which the coefficients answer to every
constraint alike. Where columns differ much in size, that depends on which coefficients are free to move, so the metric
follows the face.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

import numpy as np

from parsimon.numerics.equations import Restricted, whiten
from parsimon.numerics.subspace import Subspace, is_uneven
from parsimon.quadratic.model import Goal, Model, QuadraticSolver
from parsimon.runtime.threads import checkpoint
from parsimon.runtime.types import EPS, TINY, Array

_EXACT_RHO = 1e3  # an exact solver does not mind it, and each update then gains as many digits
_STRETCH_RHO = 1e5  # for when each update costs a walk along the whole stretch
_ITERATIVE_RHO = 3.0
_LARGEST_RHO = 1e7  # past it, too few digits of the Hessian would be left
_MOST_UPDATES = 40
_MOST_PASSES = 5
_MOST_STORED = 2**24  # multipliers, over all alphas


class Multipliers:
    """What solvers found at each alpha. Any value gives a valid dual point; a good one gives a small gap."""

    def __init__(self, count: int) -> None:
        self.latest, self._found = np.zeros(count), dict[float, Array]()

    def record(self, alpha: float, values: Array) -> None:
        if not np.isfinite(values).all():
            return  # a solver broke down, and the next must not start from that
        if len(self._found) * len(values) > _MOST_STORED:
            del self._found[next(iter(self._found))]
        self.latest = self._found[float(alpha)] = values

    def at(self, alphas: Array) -> Array:
        return np.array([self._found.get(alpha, self.latest) for alpha in alphas.tolist()])


class Constraints(Protocol):
    """`rows @ coef == right`, around a penalty."""

    rows: Array
    right: Array
    threshold: float
    multipliers: Multipliers

    def movable(self, coef: Array) -> Subspace:
        """The subspace of the penalty's face."""

    def is_met(self, coef: Array, slack: float) -> bool: ...


class ConstrainedSolver(QuadraticSolver):
    def __init__(
        self, model: Model, build: Callable[[Model, Goal], QuadraticSolver], constraints: Constraints, goal: Goal
    ) -> None:
        self._model, self._build, self._constraints, self.goal = model, build, constraints, goal
        self._rows, self._right = constraints.rows, constraints.right
        self.is_exact = build(model, goal).is_exact
        self._rho = 0.0
        self._off_face = 1.0  # how much the coefficients that are not free to move count in the metric
        self._norms = goal.effective_norms(model.norms)
        sizes = np.linalg.norm(self._rows, axis=0)
        self._is_uneven = is_uneven(self._norms[sizes > 0] / sizes[sizes > 0])

    def _augment(self, rho: float, face: Restricted | None = None) -> None:
        if face is None:
            mixing, rows = whiten(self._rows, self._norms)
        else:
            mixing, rows = whiten(
                np.hstack([face.rows, self._rows]),
                np.append(face.weights, self._norms / np.sqrt(self._off_face)),
                np.append(face.sizes, np.linalg.norm(self._rows, axis=0)),
            )
        leverage = (rows**2).sum(axis=0).max(initial=EPS)
        self._rho, self._root = rho, mixing * np.sqrt(rho / leverage)
        self._augmented = self._model.with_rows(self._root @ self._rows)
        self._inner = self._build(self._augmented, self.goal)
        self.noise = self._inner.noise

    def _updates(self, coefs: Array, root: Array | None = None) -> Array:
        root = self._root if root is None else root
        return (coefs @ self._rows.T - self._right) @ root.T @ root

    def _excess(self, updates: Array, alphas: Array | float) -> Array:
        """How much the updates would move the gradient, as a multiple of what the goal allows."""
        allowed = np.multiply(alphas, self.goal.accuracy * self._constraints.threshold) * max(1, self._rho / 5)
        return np.abs(updates @ self._rows).max(axis=-1, initial=0) / (allowed + TINY)

    def solve(self, coef: Array, gradient: Array, alpha: float, guess: Array | None = None) -> float:
        if not self._rho:
            self._augment(_EXACT_RHO if self.is_exact else _ITERATIVE_RHO)
        multipliers = self._constraints.multipliers.latest.copy()
        gradient += multipliers @ self._rows
        first_residual, last_excess, last_shape = -1.0, np.inf, None
        for _ in range(min(_MOST_UPDATES, self.goal.max_steps)):
            checkpoint()
            before = self._updates(coef)
            residual = self._inner.solve(coef, gradient, alpha, guess)
            guess, update = None, self._updates(coef)
            multipliers += update - before
            excess = own_excess = float(self._excess(update, alpha))
            face = None
            if self._is_uneven:  # Newton's update says how far off the multipliers really are
                face = Restricted(self._rows, self._constraints.movable(coef), self._norms)
                excess = max(excess, float(self._excess(self._updates(coef, face.whitened.mixing), alpha)))
            if first_residual < 0:
                first_residual = max(residual, float(self._excess(before, alpha)))
            if (excess <= 1 or self._constraints.is_met(coef, 4 * EPS)) and (self.is_exact or residual <= 1):
                break
            is_slow = excess > max(1, 0.5 * last_excess)
            is_skewed = excess > 3 * own_excess
            shape = None if face is None or self._off_face == 1 else face.rows.shape
            if is_slow or is_skewed or shape != last_shape:
                if face is not None and (is_slow or is_skewed):
                    self._off_face /= 100
                growth = 10 if is_slow and not is_skewed else 1
                self._augment(min(growth * self._rho, _LARGEST_RHO), face)
                update, excess = self._updates(coef), np.inf
            multipliers += update
            gradient += update @ self._rows
            last_excess, last_shape = excess, shape
        self.force = multipliers @ self._rows
        gradient -= self.force
        self._constraints.multipliers.record(alpha, multipliers)
        return first_residual

    def follow(self, coef: Array, gradient: Array, alphas: Array, shifts: Array | None = None) -> Array:
        """An exact solver walks the whole stretch for each update of the multipliers."""
        if not self.is_exact or len(alphas) < 3 or self._is_uneven:
            return super().follow(coef, gradient, alphas)
        self._augment(_STRETCH_RHO)
        multipliers = np.tile(self._constraints.multipliers.latest, (len(alphas), 1))
        start = gradient + self._updates(coef) @ self._rows
        for _ in range(_MOST_PASSES):
            shifts = np.diff(multipliers, axis=0, prepend=0) @ self._rows
            coefs = self._inner.follow(coef.copy(), start.copy(), alphas, shifts)
            alphas, updates = alphas[: len(coefs)], self._updates(coefs)
            multipliers = multipliers[: len(coefs)] + updates
            self._inner = self._build(self._augmented, replace(self.goal, most_nonzero=len(coef)))
            if (self._excess(updates, alphas) <= 10).all():  # a further pass is dear, and the gap will tell
                for alpha, found in zip(alphas, multipliers, strict=True):
                    self._constraints.multipliers.record(alpha, found)
                return coefs
        self._rho = 0.0
        return super().follow(coef, gradient, alphas)
