"""An augmented Lagrangian for a sum of norms of affine rows: absolute residuals, or the rows of `D @ coef`.

With a multiplier and a penalty parameter `rho`, each norm becomes its Moreau envelope, which is quadratic in a zone
around zero. Newton's method minimises that, with the dual estimate carried along in the curvature so that a row which
leaves the zone is not forgotten at once. The multipliers then converge to a dual solution, and the zone to the zeros.
"""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from parsimon.numerics.line_search import backtrack
from parsimon.numerics.tolerances import SUM_ROUNDING
from parsimon.runtime.jit import helper, kernel, span
from parsimon.runtime.threads import checkpoint
from parsimon.runtime.types import Array, Indices, Mask

_GROWTH = 6.0  # of rho, after each round that leaves the gap open
_FLAT = 1e-11  # of the objective: a step that changes it by less has stalled
_MOST_ROUNDS = 60
_MOST_NEWTON_STEPS = 40


class RowCurvature(NamedTuple):
    """For each group of rows, `diag(diagonal) - outer(radial, radial)`."""

    diagonal: Array
    radial: Array  # zero for a row that is alone


class _Envelope(NamedTuple):
    value: float
    shifted: Array  # the multiplier plus rho times the rows
    lengths: Array  # of each row's group in `shifted`
    dual: Array  # `shifted`, projected on the dual ball: the envelope's derivative


@helper
def _length(values: Array, start: int, stop: int) -> float:
    if stop == start + 1:
        return abs(values[start])
    total = 0.0
    for r in range(start, stop):
        total += values[r] ** 2
    return math.sqrt(total)


@kernel
def _fill_envelope(
    ends: Indices, rows: Array, change: Array, length: float, multipliers: Array, radii: Array, rho: Array, out: Array
) -> float:
    """The vectors and the value of an `_Envelope`, at `rows + length * change`."""
    shifted, lengths, dual, start, value = out[0], out[1], out[2], 0, 0.0
    for r in range(len(rows)):
        shifted[r] = multipliers[r] + rho[r] * (rows[r] + length * change[r])
    for stop in ends:
        size = _length(shifted, start, stop)
        for r in span(start, stop):
            lengths[r], dual[r] = size, shifted[r] / size * radii[r] if size > radii[r] else shifted[r]
        start = stop
    for r in range(len(rows)):
        value += dual[r] / rho[r] * (shifted[r] - dual[r] / 2)
    return value


@kernel
def bend(ends: Indices, curvature: RowCurvature, change: Array) -> None:
    """Multiply a change in the rows by the curvature, in place."""
    start = 0
    for stop in ends:
        along = 0.0
        for r in span(start, stop):
            along += curvature.radial[r] * change[r]
        for r in span(start, stop):
            change[r] = curvature.diagonal[r] * change[r] - along * curvature.radial[r]
        start = stop


@kernel
def _fill_curvature(
    ends: Indices, here: _Envelope, estimate: Array, radii: Array, rho: Array, damping: float, out: RowCurvature
) -> None:
    """`estimate` is the dual that the last step foretold, before its projection."""
    start = 0
    for stop in ends:
        length, radius, diagonal, lost = here.lengths[start], radii[start], rho[start], 0.0
        if length > radius:
            reach = max(_length(estimate, start, stop), radius)
            for r in range(start, stop):
                lost += estimate[r] / reach * (here.shifted[r] / length)
            # The share of the curvature that is lost along the row's own direction.
            diagonal, lost = diagonal * radius / length, min(lost, 1 - damping)
        if stop == start + 1:
            diagonal, lost = diagonal * (1 - lost), 0.0
        root = math.sqrt(diagonal * lost) / length if lost > 0 else 0.0
        for r in range(start, stop):
            out.diagonal[r], out.radial[r] = diagonal, root * here.shifted[r]
        start = stop


@kernel
def _gap(ends: Indices, rows: Array, multipliers: Array, radii: Array) -> float:
    """The norms' share of the duality gap."""
    start, gap = 0, 0.0
    for stop in ends:
        own = radii[start] * _length(rows, start, stop)
        for r in span(start, stop):
            own -= multipliers[r] * rows[r]
        start, gap = stop, gap + own
    return gap


class Splitting(ABC):
    """Minimises `rest(coef) + sum over groups of radius * norm(rows(coef))`. Subclasses supply the other terms."""

    most_growth = 1e9  # of rho
    warm_power = 0.0  # a later solve starts at this power of the growth that the last one needed

    def __init__(self, labels: Indices | None, multipliers: Array) -> None:
        """`labels` gives each row's group; None means that each is alone."""
        self.labels, self.multipliers = labels, multipliers
        self._ends = np.arange(1, len(multipliers) + 1) if labels is None else np.bincount(labels).cumsum()
        self.zone: Mask = np.zeros(len(multipliers), dtype=bool)
        self.steps, self.first_factor = 0, 1.0
        self.allowed_rise = 0.0  # how far an inexact Newton step may raise the objective

    @abstractmethod
    def aim(self, step: Array) -> Array:
        """How a step in the coefficients moves the rows. `rest` and `moved` then concern this step."""

    @abstractmethod
    def rest(self, coef: Array, step: Array, length: float) -> float:
        """How much this multiple of the step adds to the other terms."""

    @abstractmethod
    def newton_step(self, coef: Array, dual: Array, curvature: RowCurvature, accuracy: float) -> tuple[Array, float]:
        """The minimiser of the local model, and the residual at `coef` as a multiple of what `accuracy` allows."""

    def moved(self, length: float) -> None:  # noqa: B027
        """Hears how much of each step was taken."""

    def lengths(self, rows: Array) -> Array:
        """For each row, that of its group."""
        return np.abs(rows) if self.labels is None else np.sqrt(np.bincount(self.labels, rows**2))[self.labels]

    def _envelope(self, rows: Array, change: Array, length: float, radii: Array, rho: Array) -> _Envelope:
        out = np.empty((3, len(rows)))
        value = _fill_envelope(self._ends, rows, change, length, self.multipliers, radii, rho, out)
        return _Envelope(value, out[0], out[1], out[2])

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
        self.multipliers = self._envelope(rows, rows, -1.0, radii, rho).dual  # at zero rows, it only projects them
        factor, target, last_step = self.first_factor, max(accuracy, 0.03), self.steps + max_steps
        for _ in range(_MOST_ROUNDS):
            envelope, is_solved = self._newton(coef, rows, radii, factor * rho, target, last_step)
            self.multipliers, self.zone = envelope.dual.copy(), envelope.lengths < radii
            gap = _gap(self._ends, rows, self.multipliers, radii)
            if (gap <= tolerance and target <= accuracy and is_solved) or self.steps >= last_step:
                self.first_factor = factor**self.warm_power
                return
            # The other terms need be no more accurate than these, until these are done.
            target = accuracy if gap <= tolerance else max(accuracy, min(target, 0.1 * accuracy * gap / tolerance))
            if is_solved and gap > tolerance:
                factor = min(factor * _GROWTH, self.most_growth)

    def _row_curvature(
        self, here: _Envelope, estimate: Array, radii: Array, rho: Array, damping: float
    ) -> RowCurvature:
        curvature = RowCurvature(np.empty(len(rho)), np.empty(len(rho)))
        _fill_curvature(self._ends, here, estimate, radii, rho, damping, curvature)
        return curvature

    def _newton(
        self, coef: Array, rows: Array, radii: Array, rho: Array, accuracy: float, last_step: int
    ) -> tuple[_Envelope, bool]:
        def trial_at(length: float) -> tuple[_Envelope, float]:
            there = self._envelope(rows, change, length, radii, rho)
            return there, there.value - here.value + self.rest(coef, step, length)

        def is_acceptable(trial: tuple[_Envelope, float], _: float) -> bool:
            return trial[1] <= SUM_ROUNDING * abs(here.value) + self.allowed_rise

        here, estimate, damping = self._envelope(rows, rows, 0.0, radii, rho), self.multipliers, 1e-3
        least_residual, stalls = np.inf, 0
        for _ in range(min(_MOST_NEWTON_STEPS, last_step - self.steps)):
            checkpoint()
            self.steps += 1
            curvature = self._row_curvature(here, estimate, radii, rho, damping)
            target, residual = self.newton_step(coef, here.dual, curvature, accuracy)
            if residual <= 1 or stalls > 2:
                return here, True
            step = target - coef
            change = self.aim(step)
            bend(self._ends, curvature, estimate := change.copy())
            estimate += here.dual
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
            self.moved(length)
        return here, False
