"""An augmented Lagrangian for a sum of norms of affine rows: absolute residuals, or the rows of `D @ coef`.

With a multiplier and a stiffness, each norm becomes its Moreau envelope, which is quadratic in a zone around zero.
Newton's method minimises that, with the dual estimate carried along in the curvature so that a row which leaves the
zone is not forgotten at once. The multipliers then converge to a dual solution, and the zone to the exact zeros.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from parsimon.runtime.threads import checkpoint
from parsimon.runtime.types import Array, Indices, Mask

_STIFFENING = 6.0
_MOST_ROUNDS = 60
_MOST_NEWTON_STEPS = 40


class RowCurvature(NamedTuple):
    """For each group of rows, `diag(diagonal) - outer(radial, radial)`."""

    diagonal: Array
    radial: Array | None


class _Envelope(NamedTuple):
    value: float
    pushed: Array  # the multiplier plus stiffness times the rows
    lengths: Array  # of each row's group in `pushed`
    dual: Array  # `pushed`, projected on the dual ball: the envelope's derivative


class Splitting(ABC):
    """Minimises `rest(coef) + sum over groups of radius * norm(rows(coef))`. Subclasses supply the other terms."""

    most_stiffening = 1e9
    warm_power = 0.0  # a later solve starts at this power of the stiffening that the last one needed

    def __init__(self, labels: Indices | None, multipliers: Array) -> None:
        """`labels` gives each row's group; None means that each is alone."""
        self.labels, self.multipliers = labels, multipliers
        self.zone: Mask = np.zeros(len(multipliers), dtype=bool)
        self.steps, self._first_factor = 0, 1.0
        self.slop = 0.0  # how far an inexact Newton step may raise the objective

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

    def _envelope(self, rows: Array, radii: Array, stiffness: Array) -> _Envelope:
        pushed = stiffness * rows
        pushed += self.multipliers
        lengths = self.lengths(pushed)
        dual = self._project(pushed, radii, lengths)
        scaled = dual / stiffness
        return _Envelope(float(scaled @ pushed - scaled @ dual / 2), pushed, lengths, dual)

    def minimise(
        self,
        coef: Array,
        rows: Array,
        radii: Array,
        stiffness: Array,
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
            envelope, is_solved = self._newton(coef, rows, radii, factor * stiffness, target, last_step)
            self.multipliers, self.zone = envelope.dual, envelope.lengths < radii
            sizes = np.abs(rows) if self.labels is None else rows**2 / np.maximum(self.lengths(rows), 1e-300)
            gap = float((radii * sizes - self.multipliers * rows).sum())
            if (gap <= tolerance and target <= accuracy and is_solved) or self.steps >= last_step:
                self._first_factor = factor**self.warm_power
                return
            # The other terms need be no more accurate than these, until these are done.
            target = accuracy if gap <= tolerance else max(accuracy, min(target, 0.1 * accuracy * gap / tolerance))
            if is_solved and gap > tolerance:
                factor = min(factor * _STIFFENING, self.most_stiffening)

    def _newton(
        self, coef: Array, rows: Array, radii: Array, stiffness: Array, accuracy: float, last_step: int
    ) -> tuple[_Envelope, bool]:
        here, estimate, damping = self._envelope(rows, radii, stiffness), self.multipliers, 1e-3
        least_residual, stalls = np.inf, 0
        for _ in range(min(_MOST_NEWTON_STEPS, last_step - self.steps)):
            checkpoint()
            self.steps += 1
            is_outside = here.lengths > radii
            reach = np.maximum(here.lengths, radii)
            diagonal = stiffness * radii / reach
            # The share of the curvature that is lost along the row's own direction.
            lost = self.dots(estimate, here.pushed) / (reach * radii)
            lost = np.minimum(lost if self.labels is None else np.maximum(lost, 0), 1 - damping) * is_outside
            if self.labels is None:
                curvature = RowCurvature(diagonal * (1 - lost), None)
            else:
                curvature = RowCurvature(diagonal, np.sqrt(diagonal * lost) * here.pushed / reach)
            target, residual = self.newton_step(coef, here.dual, curvature, accuracy)
            if residual <= 1 or stalls > 2:
                return here, True
            step = target - coef
            change, length = self.change(step), 1.0
            estimate = here.dual + curvature.diagonal * change
            if curvature.radial is not None:
                estimate -= curvature.radial * self.dots(curvature.radial, change)
            estimate = self._project(estimate, radii)
            for _ in range(30):
                there = self._envelope(rows + length * change, radii, stiffness)
                rise = there.value - here.value + self.rest(coef, length * step)
                if rise <= 4e-15 * abs(here.value) + self.slop:
                    break
                length *= 0.4
            else:
                return here, True  # rounding hides any further gain
            is_flat = abs(rise) <= 1e-11 * abs(here.value) + self.slop
            stalls = stalls + 1 if is_flat and residual > least_residual / 2 else 0
            least_residual = min(least_residual, residual)
            coef[:] = target if length == 1 else coef + length * step
            rows += length * change
            self.moved(length * step)
            here, damping = there, max(damping / 30, 1e-12) if length == 1 else min(max(damping * 5, 1e-4), 0.3)
        return here, False
