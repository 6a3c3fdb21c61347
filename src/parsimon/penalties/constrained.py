"""Any penalty, on the coefficients that meet `C @ coef == d`."""

from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.linalg import qr
from scipy.optimize import minimize

from parsimon.designs.subspace import Subspace, complement
from parsimon.penalties.base import Reduced, Term
from parsimon.penalties.face import Face
from parsimon.penalties.gauges import least_gauge, least_on_line
from parsimon.quadratic.constrained import ConstrainedSolver, Multipliers
from parsimon.quadratic.model import Effort, Goal, Model, QuadraticSolver
from parsimon.runtime.errors import NoSolutionError
from parsimon.runtime.types import Array, DenseOrSparse, Indices


def constrain(term: Term, rows: Array, right: Array) -> Term:
    """`rows` spans all coefficients. Redundant rows are dropped, and inconsistent ones are an error."""
    if isinstance(term, ConstrainedTerm):
        return constrain(term.inner, np.vstack([term.rows, rows]), np.append(term.right, right))
    rows = rows * term.allowed(rows.shape[1])
    lengths = np.linalg.norm(rows, axis=1)
    lengths[lengths == 0] = 1.0
    rows, right = rows / lengths[:, None], right / lengths
    vectors, sizes, directions = np.linalg.svd(rows, full_matrices=False)
    kept = sizes > 1e-12 * sizes.max(initial=0)
    misses = np.abs(right - vectors[:, kept] @ (right @ vectors[:, kept]))
    if misses.max(initial=0) > 1e-9 * np.abs(right).max(initial=0):
        raise NoSolutionError(
            f"The constraints are inconsistent: no coefficients meet row {misses.argmax()} and the others together."
        )
    if not kept.any():
        return term
    return ConstrainedTerm(term, directions[kept] * rows.any(axis=0), right @ vectors[:, kept] / sizes[kept])


class ConstrainedTerm(Term):
    """The rows are orthonormal. Its dual norm and its pressure are those of the gradient that `reduce` gives."""

    needs_multipliers = True

    def __init__(self, inner: Term, rows: Array, right: Array, multipliers: Multipliers | None = None) -> None:
        self.inner, self.rows, self.right = inner, rows, right
        self._multipliers = multipliers or Multipliers(len(rows))
        self.free, self.count, self.threshold = inner.free, inner.count, inner.threshold
        self.extra_depth = inner.extra_depth
        self.grain, self.is_whole, self.can_snap = inner.grain, inner.is_whole, False
        self._on_null = inner.null.reduce(rows[:, inner.null.coords].T)
        self._to_multipliers = np.linalg.pinv(self._on_null * (np.abs(self._on_null) > 1e-13), rtol=1e-11)
        reached = right @ self._to_multipliers @ self._on_null
        self._meets_null = bool(np.abs(reached - right).max() <= 1e-10 * np.abs(right).max())
        self.empties = inner.empties and self._meets_null

    @cached_property
    def null(self) -> Subspace:
        return self.inner.null.where_zero(self.rows)

    @cached_property
    def _pivots(self) -> Indices:
        """Coefficients that can meet the constraints by themselves."""
        return np.arange(0) if self._meets_null else qr(self.rows, mode="r", pivoting=True)[1][: len(self.rows)]

    def anchor(self, size: int) -> Array:
        coef, null = np.zeros(size), self.inner.null
        if self._meets_null:
            coef[null.coords] = null.expand(self.right @ self._to_multipliers)
        else:
            coef[self._pivots] = np.linalg.solve(self.rows[:, self._pivots], self.right)
        return coef

    def fresh(self) -> "ConstrainedTerm":
        return ConstrainedTerm(self.inner.fresh(), self.rows, self.right)

    def take(self, coords: Indices) -> "ConstrainedTerm":
        return ConstrainedTerm(self.inner.take(coords), self.rows[:, coords], self.right, self._multipliers)

    def value(self, coefs: Array) -> Any:
        return self.inner.value(coefs)

    def dual_norm(self, gradients: Array) -> Array:
        return self.inner.dual_norm(gradients)

    def dual_point(self, gradients: Array, norms: Array, alphas: Array) -> tuple[Array, Array]:
        return self.inner.dual_point(gradients, norms, alphas)

    def pressure(self, gradient: Array, alpha: float) -> Array:
        pressure = self.inner.pressure(gradient, alpha)
        pressure[self._pivots] = np.inf
        return pressure

    def hold(self, pressure: Array) -> int:
        return self.inner.hold(pressure)

    def _balanced(self, gradients: Array, multipliers: Array) -> Array:
        """The nearest multipliers that leave nothing of the gradient on the unpenalised directions."""
        left = self.inner.null.reduce(gradients[:, self.inner.null.coords].T).T + multipliers @ self._on_null.T
        return multipliers - left @ self._to_multipliers.T

    def reduce(self, gradients: Array, alphas: Array) -> Reduced:
        multipliers = self._balanced(gradients, self._multipliers.at(alphas))
        reduced = self.inner.reduce(gradients + multipliers @ self.rows, alphas)
        return reduced._replace(offsets=reduced.offsets + multipliers @ self.right)

    def empty_alpha(self, gradient: Array) -> tuple[float, bool]:
        best = self._balanced(gradient[None], -(self.rows @ gradient)[None])[0]
        spare = complement(self._on_null.T, 1e-11).T
        alpha, is_exact = self.inner.empty_alpha(gradient + best @ self.rows)
        if len(spare) == 1 and is_exact and alpha > 0:
            start, direction = gradient + best @ self.rows, spare[0] @ self.rows
            reach = 2 * alpha / (self.inner.empty_alpha(direction)[0] + 1e-300)
            distance, alpha = least_on_line(lambda t: self.inner.empty_alpha(start + t * direction)[0], reach)
            best = best + distance * spare[0]
        self._multipliers.record(np.inf, best)
        return alpha, (is_exact and len(spare) <= 1) or not self.empties

    def solver(self, model: Model, goal: Goal, effort: Effort) -> QuadraticSolver:
        def build(model: Model, goal: Goal) -> QuadraticSolver:
            return self.inner.solver(model, goal, effort)

        is_exact = build(model, goal).is_exact
        return ConstrainedSolver(
            model, build, (self.rows, self.right), self._multipliers, self.threshold, is_exact, goal
        )

    def tidy(self, coefs: Array, negligible: Array) -> None:
        """Drop what only the multipliers' slack let in, and meet the constraints to rounding on the same face."""
        self.inner.tidy(coefs, negligible)
        if not self.inner.is_whole:
            coefs[np.abs(coefs) < negligible[:, None]] = 0.0
        along = self.inner.along_face(coefs, self.rows)
        sizes, axes = np.linalg.eigh(along @ self.rows.T)
        inverse = (axes / np.where(sizes > 1e-13, sizes, np.inf)[:, None]) @ axes.transpose(0, 2, 1)
        steps = np.einsum(
            "km,kml,klw->kw", self.right - coefs @ self.rows.T, inverse, along, optimize=len(self.rows) > 8
        )
        coefs += steps
        rounding = 4e-15 * np.abs(coefs).max(axis=1, keepdims=True) * (steps != 0)
        coefs[np.abs(coefs) <= 1e-6 * np.abs(steps) + rounding] = 0.0

    def face(self, coef: Array) -> Face:
        return ConstrainedFace(self.inner.face(coef), self.rows, self.right)


class ConstrainedFace(Face):
    def __init__(self, inner: Face, rows: Array, right: Array) -> None:
        self._inner, self._rows, self._right = inner, rows, right
        self.subspace, self.is_flat = inner.subspace.where_zero(rows), inner.is_flat
        self.is_fixed = inner.is_fixed
        self._on_face = inner.subspace.reduce(rows[:, inner.subspace.coords].T)
        self._spare = complement(self._on_face.T, 1e-11).T @ rows  # multipliers that the face does not pin down
        self.gauge_is_exact = len(self._spare) <= 1 or inner.inactive_rows() is not None

    def centre(self, values: Array) -> Array:
        return self._inner.centre(values)

    def curvature(self, values: Array) -> DenseOrSparse:
        return self._inner.curvature(values)

    def inequalities(self, values: Array) -> Array:
        return self._inner.inequalities(values)

    def absorb(self, excess: Array) -> Array:
        face = self._inner.subspace
        on_face = self._on_face * (np.abs(self._on_face) > 1e-13)
        excess = excess - np.linalg.lstsq(on_face, face.reduce(excess[face.coords]), rcond=1e-11)[0] @ self._rows
        excess -= (self._spare @ excess) @ self._spare
        if not len(self._spare):
            return excess
        if len(self._spare) == 1:
            reach = (
                2 * self._inner.gauge(excess) / (min(self._inner.gauge(s * self._spare[0]) for s in (1, -1)) + 1e-300)
            )
            return (
                excess
                + least_on_line(lambda t: self._inner.gauge(excess + t * self._spare[0]), reach)[0] * self._spare[0]
            )
        if (inactive := self._inner.inactive_rows()) is not None:
            off_face = excess.copy()
            off_face[face.coords] -= face.expand(face.reduce(excess[face.coords]))
            return excess - least_gauge(inactive, off_face, sp.csr_array(self._spare))[1] @ self._spare
        size = np.abs(excess).max() + 1e-300
        search = minimize(
            lambda t: self._inner.gauge(excess / size + t @ self._spare), 0 * self._spare[:, 0], method="Powell"
        )
        return excess + size * search.x @ self._spare

    def gauge(self, excess: Array) -> float:
        return self._inner.gauge(self.absorb(excess))

    def solution_span(self, excess: Array, tolerance: float) -> Subspace:
        return self._inner.solution_span(self.absorb(excess), tolerance).where_zero(self._rows)

    @property
    def pattern(self) -> bytes:
        return self._inner.pattern

    def describe(self, features: Indices, names: Any) -> Any:
        return self._inner.describe(features, names)
