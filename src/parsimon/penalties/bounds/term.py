"""Any penalty, on the coefficients that lie within bounds.

A bound enters the dual point as a force on the gradient, and the gap as the box's support function. Any forces give a
true gap. A penalty with a working set grows with the size of each coefficient, so there a bound at zero needs no force
from a solver: it takes up all of the gradient that pushes against it, at no cost.
"""

from typing import Any

import numpy as np

from parsimon.numerics.subspace import Subspace
from parsimon.numerics.tolerances import SUM_ROUNDING
from parsimon.penalties.barrier import Barrier
from parsimon.penalties.base import Coefficients, Reduced, Term
from parsimon.penalties.bounds.barrier import BoundedBarrier, BoundRows
from parsimon.penalties.bounds.box import Box, feasible_point, snapped
from parsimon.penalties.bounds.face import BoundedFace
from parsimon.penalties.bounds.solver import BoundedSolver, RecordingSolver
from parsimon.penalties.constraints.solver import Multipliers
from parsimon.penalties.face import Face, Optimality
from parsimon.penalties.items import Items
from parsimon.quadratic.model import Effort, Goal, Model, QuadraticSolver
from parsimon.runtime.cached import cached_property
from parsimon.runtime.errors import NoSolutionError
from parsimon.runtime.types import Array, Indices, Mask

_BALANCED = 1e-7  # of a threshold: a dual point with more gradient left in an unpenalised direction is none
_USUAL_DEPTH = 1e3  # undoes the deeper grid of a penalty that never empties


def bound(term: Term, box: Box | None) -> Term:
    """The penalty within the box, and under any constraints of its own."""
    if box is None:
        return term
    if term.equations is not None:
        return term.around(bound(term.bare, box))
    size, nearest = len(box.lower), box.nearest
    if nearest[~term.allowed(size)].any():
        raise NoSolutionError("An infinite weight holds a coefficient at zero, but its bounds exclude zero.")
    bounded = BoundedTerm(term, box, np.arange(size), Multipliers(size))
    if nearest.any():
        empty = feasible_point(box, term.null)
        bounded.start, bounded.empties = nearest if empty is None else empty, term.empties and empty is not None
        bounded.extra_depth *= _USUAL_DEPTH if term.empties and empty is None else 1
    return bounded


class BoundedTerm(Term):
    box: Box
    can_snap = False
    start: Array | None = None  # within the box, if zero is not

    def __init__(self, inner: Term, box: Box, coords: Indices, forces: Multipliers) -> None:
        """`forces` are on all the problem's coefficients, and `coords` are this term's among them."""
        self.inner, self.box, self._coords, self._forces = inner, box, coords, forces
        self.free, self.count, self.threshold, self.grain = inner.free, inner.count, inner.threshold, inner.grain
        self.empties, self.extra_depth, self.is_whole = inner.empties, inner.extra_depth, inner.is_whole
        self.differences = inner.differences
        is_growing = np.full(len(coords), not inner.is_whole)
        is_growing[inner.free] = False
        # The range of the gradient that bounds at zero leave.
        least = np.where(is_growing & (box.upper == 0), 0.0, -np.inf)
        self._left = Box(least, np.where(is_growing & (box.lower == 0), 0.0, np.inf))
        self._is_signs = bool(((box.lower == -self._left.upper) & (box.upper == -self._left.lower)).all())
        self.needs_multipliers = not (self._is_signs and inner.takes_bounds)

    @cached_property
    def null(self) -> Subspace:
        """Bounds aside."""
        return self.inner.null

    @property
    def bare(self) -> Term:
        return self.inner

    def around(self, term: Term) -> Term:
        return bound(term, self.box)

    def items(self, coefficients: Coefficients) -> Items:
        return self.inner.items(coefficients)

    def anchor(self, size: int, is_empty: bool = True) -> Array:
        return np.zeros(size) if self.start is None else self.start.copy()

    def allowed(self, size: int) -> Mask:
        return self.inner.allowed(size)

    def fresh(self) -> Any:
        return bound(self.inner.fresh(), self.box)

    def take(self, coords: Indices) -> "BoundedTerm":
        if self.is_whole:
            return self
        local = BoundedTerm(self.inner.take(coords), self.box.take(coords), self._coords[coords], self._forces)
        local.needs_multipliers = self.needs_multipliers
        return local

    def value(self, coefs: Array) -> Any:
        return self.inner.value(coefs)

    # The dual point

    def dual_norm(self, gradients: Array) -> Array:
        return self.inner.dual_norm(self._unblocked(gradients))

    def dual_point(self, gradients: Array, norms: Array, alphas: Array) -> tuple[Array, Array]:
        factors, conjugates = self.inner.dual_point(self._unblocked(gradients), norms, alphas)
        return factors * (norms < np.inf), conjugates

    @cached_property
    def _has_ceilings(self) -> bool:
        return bool((self._left.lower == 0).any())

    def _unblocked(self, gradients: Array) -> Array:
        return self._left.clip(gradients) if self._has_ceilings else np.minimum(gradients, self._left.upper)

    @cached_property
    def _never_zero(self) -> Indices:
        return np.flatnonzero(self.box.nearest)

    def pressure(self, gradient: Array, alpha: float) -> Array:
        pressure = self.inner.pressure(self._unblocked(gradient), alpha)
        pressure[self._never_zero] = np.inf
        return pressure

    def hold(self, pressure: Array) -> int:
        return self.inner.hold(pressure)

    def may_enter(self, least: Array, most: Array) -> Mask:
        return self.inner.may_enter(self._unblocked(least), self._unblocked(most))

    def bound_forces(self, alphas: Array) -> Array | None:
        return None if self._is_signs else self._forces.at(alphas)[:, self._coords]

    def reduce(self, gradients: Array, alphas: Array) -> Reduced:
        if (forces := self.bound_forces(alphas)) is None:
            return self.inner.reduce(gradients, alphas)
        pushed, null = gradients + forces, self.null
        reduced = self.inner.reduce(pushed, alphas)
        left = np.abs(null.expand(null.reduce(pushed[:, null.coords].T))[self._is_limited_in_null]).max(0, initial=0)
        allowed = _BALANCED * alphas * self.threshold + SUM_ROUNDING * np.abs(gradients).max(axis=1)
        norms = np.where(left <= allowed, reduced.norms, np.inf)
        return Reduced(reduced.gradients, norms, reduced.offsets + self.box.support(forces))

    @cached_property
    def _is_limited_in_null(self) -> Mask:
        lower, upper = self.box.take(self.null.coords)
        return np.isfinite(lower) | np.isfinite(upper)

    def empty_alpha(self, gradient: Array) -> tuple[float, bool]:
        if not self.empties and self.inner.empties:  # only a place for the grid to begin
            return self.inner.empty_alpha(gradient)[0], True
        alpha, is_least = self.inner.empty_alpha(self._unblocked(gradient))
        return alpha, is_least and not self.is_whole

    def align(self, known: Optimality, gradient: Array, alpha: float) -> None:
        if known.multipliers is not None:  # the penalty's, and then the bounds'
            own, held = np.split(known.multipliers, [len(known.multipliers) - len(self._hinges.coords)])
            if not np.isnan(held).any():
                self.record(alpha, alpha * self._hinges.forces(held, len(gradient)))
            known = known._replace(multipliers=own)
        forces = self.bound_forces(np.array([alpha]))
        self.inner.align(known, gradient if forces is None else gradient + forces[0], alpha)

    # The solver

    def solver(self, model: Model, goal: Goal, effort: Effort) -> QuadraticSolver:
        if not self.inner.takes_bounds:
            return BoundedSolver(model, lambda augmented: self.inner.solver(augmented, goal, effort), self, goal)
        solver = self.inner.solver_within(self.box, model, goal, effort)
        return solver if self._is_signs and solver.is_exact else RecordingSolver(solver, self)

    def latest_forces(self) -> Array:
        return self._forces.latest[self._coords]

    def record(self, alpha: float, forces: Array) -> None:
        spread = np.zeros(len(self._forces.latest))
        spread[self._coords] = self._unblocked(-forces) * -1.0
        self._forces.record(alpha, spread)

    def forces_at(self, coef: Array, gradient: Array, alpha: float) -> Array:
        face, forces = self.inner.face(coef), -gradient
        forces[face.subspace.coords] -= alpha * face.centre(coef[face.subspace.coords])
        return forces * self.box.blocks(coef, forces)

    def absorbing(self, forces: Array, gradient: Array, is_held: Mask) -> Array:
        blocked = self._unblocked(gradient) - gradient
        return np.where(is_held & (blocked != 0) & (blocked * forces >= 0), blocked, forces)

    def settle(self, coef: Array, targets: Array) -> None:
        is_missed = ~np.isnan(targets) & (targets != coef)
        if is_missed.any():
            face = self.inner.face(coef).subspace
            coef[face.coords] = snapped(coef[face.coords], face, targets[face.coords])
        coef[:] = self.box.clip(coef)

    def tidy(self, coefs: Array, negligible: Array, norms: Array) -> None:
        if self.is_whole:
            self.inner.tidy(coefs, negligible, norms)
        else:
            coefs[np.abs(coefs) < negligible[:, None]] = 0.0
        for coef, least in zip(coefs, negligible, strict=True):
            self.settle(coef, self.box.reached(coef, least + SUM_ROUNDING * np.abs(coef).max()))

    @property
    def barrier_rows(self) -> int:
        return self.inner.barrier_rows + len(self._hinges.coords)

    @cached_property
    def _hinges(self) -> BoundRows:
        return BoundRows(self.box, self.threshold)

    def barrier(self, size: int) -> Barrier:
        return BoundedBarrier(self.inner.barrier(size), self._hinges, self.settle)

    # Faces

    def along_face(self, coefs: Array, vectors: Array) -> Array:
        if not self.inner.takes_bounds:
            return super().along_face(coefs, vectors)
        return self.inner.along_face(coefs, vectors) * ~self.box.touches(coefs)[:, None]

    def face(self, coef: Array) -> Face:
        return BoundedFace(self.inner, self.box, coef)
