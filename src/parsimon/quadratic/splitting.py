"""An augmented Lagrangian for a sum of norms of affine rows: absolute residuals, or the rows of `D @ coef`.

With a multiplier and a penalty parameter `rho`, each norm becomes its Moreau envelope, which is quadratic in a zone
around zero. Newton's method minimises that, with the dual estimate carried along in the curvature so that a row which
leaves the zone is not forgotten at once. The multipliers then converge to a dual solution, and the zone to the zeros.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from parsimon.numerics.line_search import backtrack
from parsimon.numerics.tolerances import SUM_ROUNDING, TINY
from parsimon.runtime.threads import checkpoint
from parsimon.runtime.types import Array, Indices, Mask

_GROWTH = 6.0  # of rho, after each round that leaves the gap open
_FLAT = 1e-11  # of the objective: a step that changes it by less has stalled
_MOST_ROUNDS = 60
_MOST_NEWTON_STEPS = 40


class RowCurvature(NamedTuple):
    """For each group of rows, `diag(diagonal) - outer(radial, radial)`."""

    diagonal: Array
    radial: Array | None


class _Envelope(NamedTuple):
    value: float
    shifted: Array  # the multiplier plus rho times the rows
    lengths: Array  # of each row's group in `shifted`
    dual: Array  # `shifted`, projected on the dual ball: the envelope's derivative


class Splitting(ABC):
    """Minimises `rest(coef) + sum over groups of radius * norm(rows(coef))`. Subclasses supply the other terms."""

    most_growth = 1e9  # of rho
    warm_power = 0.0  # a later solve starts at this power of the growth that the last one needed

    def __init__(self, labels: Indices | None, multipliers: Array) -> None:
        """`labels` gives each row's group; None means that each is alone."""
        self.labels, self.multipliers = labels, multipliers
        self.zone: Mask = np.zeros(len(multipliers), dtype=bool)
        self.steps, self._first_factor = 0, 1.0
        self.allowed_rise = 0.0  # how far an inexact Newton step may raise the objective

    @abstractmethod
    def change(self, step: Array) -> Array:
        """How a step in the coefficients moves the rows."""

    @abstractmethod
    def rest(self, coef: Array, step: Array) -> float:
        """How much a step adds to the other terms."""

    @abstractmethod
    def newton_step(self, coef: Array, dual: Array, curvature: RowCurvature, accuracy: float) -> tuple[Array, float]:
        """The minimiser of the local model, and the residual at `coef` as a multiple of what `accuracy` allows."""

    def moved(self, step: Array) -> None:  # noqa: B027
        """Hears of each step taken."""

    def dots(self, left: Array, right: Array) -> Array:
        """For each row, the dot product over its group."""
        return left * right if self.labels is None else np.bincount(self.labels, left * right)[self.labels]

    def lengths(self, rows: Array) -> Array:
        return np.abs(rows) if self.labels is None else np.sqrt(self.dots(rows, rows))

    def _project(self, dual: Array, radii: Array, lengths: Array | None = None) -> Array:
        if self.labels is None:
            return np.minimum(np.maximum(dual, -radii), radii)
        return dual * (radii / np.maximum(self.lengths(dual) if lengths is None else lengths, radii))

    def _envelope(self, rows: Array, radii: Array, rho: Array) -> _Envelope:
        shifted = rho * rows
        shifted += self.multipliers
        lengths = self.lengths(shifted)
        dual = self._project(shifted, radii, lengths)
        scaled = dual / rho
        return _Envelope(float(scaled @ shifted - scaled @ dual / 2), shifted, lengths, dual)

    def minimise(
        self,
        coef: Array,
        rows: Array,
        radii: Array,
        rho: Array,
        accuracy: float,
        tolerance: float,
        max_steps: int,
    ) -> None:
        """Update `coef`, `rows` (their values there), the multipliers and the zone.

        It stops when the norms' share of the duality gap is at most `tolerance`, and the rest is optimal to `accuracy`.
        """
        self.multipliers = self._project(self.multipliers, radii)
        factor, target, last_step = self._first_factor, max(accuracy, 0.03), self.steps + max_steps
        for _ in range(_MOST_ROUNDS):
            envelope, is_solved = self._newton(coef, rows, radii, factor * rho, target, last_step)
            self.multipliers, self.zone = envelope.dual, envelope.lengths < radii
            sizes = np.abs(rows) if self.labels is None else rows**2 / np.maximum(self.lengths(rows), TINY)
            gap = float((radii * sizes - self.multipliers * rows).sum())
            if (gap <= tolerance and target <= accuracy and is_solved) or self.steps >= last_step:
                self._first_factor = factor**self.warm_power
                return
            # The other terms need be no more accurate than these, until these are done.
            target = accuracy if gap <= tolerance else max(accuracy, min(target, 0.1 * accuracy * gap / tolerance))
            if is_solved and gap > tolerance:
                factor = min(factor * _GROWTH, self.most_growth)

    def _row_curvature(
        self, here: _Envelope, estimate: Array, radii: Array, rho: Array, damping: float
    ) -> RowCurvature:
        reach = np.maximum(here.lengths, radii)
        diagonal = rho * radii / reach
        # The share of the curvature that is lost along the row's own direction.
        lost = np.minimum(self.dots(estimate, here.shifted) / (reach * radii), 1 - damping) * (here.lengths > radii)
        if self.labels is None:
            return RowCurvature(diagonal * (1 - lost), None)
        return RowCurvature(diagonal, np.sqrt(diagonal * np.maximum(lost, 0)) * here.shifted / reach)

    def _newton(
        self, coef: Array, rows: Array, radii: Array, rho: Array, accuracy: float, last_step: int
    ) -> tuple[_Envelope, bool]:
        def trial_at(length: float) -> tuple[_Envelope, float]:
            there = self._envelope(rows + length * change, radii, rho)
            return there, there.value - here.value + self.rest(coef, length * step)

        def is_acceptable(trial: tuple[_Envelope, float], _: float) -> bool:
            return trial[1] <= SUM_ROUNDING * abs(here.value) + self.allowed_rise

        here, estimate, damping = self._envelope(rows, radii, rho), self.multipliers, 1e-3
        least_residual, stalls = np.inf, 0
        for _ in range(min(_MOST_NEWTON_STEPS, last_step - self.steps)):
            checkpoint()
            self.steps += 1
            curvature = self._row_curvature(here, estimate, radii, rho, damping)
            target, residual = self.newton_step(coef, here.dual, curvature, accuracy)
            if residual <= 1 or stalls > 2:
                return here, True
            step = target - coef
            change = self.change(step)
            estimate = here.dual + curvature.diagonal * change
            if curvature.radial is not None:
                estimate -= curvature.radial * self.dots(curvature.radial, change)
            estimate = self._project(estimate, radii)
            trial, length = backtrack(trial_at, is_acceptable, shrink=0.4, tries=30)
            if trial is None:
                return here, True  # rounding hides any further gain
            is_flat = abs(trial[1]) <= _FLAT * abs(here.value) + self.allowed_rise
            stalls = stalls + 1 if is_flat and residual > least_residual / 2 else 0
            here, least_residual = trial[0], min(least_residual, residual)
            if length == 1:
                coef[:], damping = target, max(damping / 30, 1e-12)
            else:
                coef[:], damping = coef + length * step, min(max(damping * 5, 1e-4), 0.3)
            rows += length * change
            self.moved(length * step)
        return here, False
