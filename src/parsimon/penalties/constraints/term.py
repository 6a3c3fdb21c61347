"""Any penalty, on the coefficients that meet `C @ coef == d`."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.linalg import qr, solve_triangular
from scipy.optimize import minimize

from parsimon.numerics.equations import Restricted
from parsimon.numerics.subspace import Subspace, complement, is_uneven
from parsimon.numerics.tolerances import SUM_ROUNDING, TINY
from parsimon.penalties.barrier import Barrier
from parsimon.penalties.base import Coefficients, Equations, Reduced, Term
from parsimon.penalties.bounds.box import feasible_point
from parsimon.penalties.bounds.term import bound
from parsimon.penalties.constraints.solver import ConstrainedSolver, Multipliers
from parsimon.penalties.face import Face, Optimality
from parsimon.penalties.gauges import least_gauge, least_on_line
from parsimon.penalties.items import Items
from parsimon.quadratic.model import Effort, Goal, Model, QuadraticSolver
from parsimon.runtime.cached import cached_property
from parsimon.runtime.errors import NoSolutionError
from parsimon.runtime.types import Array, DenseOrSparse, Indices

_NO_PART = 1e-13  # of a row of length one: a smaller part of it in some direction is rounding
_DEPENDENT = 1e-11  # a row with less of its own on a subspace is a combination of the others there


def constrain(term: Term, rows: Array, right: Array, sds: Array | None = None, norms: Array | None = None) -> Term:
    """The penalty where `rows @ (coef / sds) == right`. Redundant rows are dropped, and inconsistent ones are an error.

    `rows` spans all coefficients, and `norms` gives the sizes of their columns.
    """
    sds = np.ones(rows.shape[1]) if sds is None else sds
    if (own := term.equations) is not None:
        rows, right = np.vstack([own.rows * sds, rows]), np.append(own.right, right)
        return constrain(bound(term.bare, term.box), rows, right, sds, norms)
    rows = rows * term.allowed(rows.shape[1])
    lengths = np.linalg.norm(rows, axis=1)
    lengths[lengths == 0] = 1.0
    rows, right = rows / lengths[:, None], right / lengths
    triangle, order = qr(rows.T, mode="r", pivoting=True)
    kept = np.sort(order[: np.count_nonzero(np.abs(triangle.diagonal()) > 1e-12)])
    if len(kept) < len(rows):
        misses = np.abs(rows @ np.linalg.lstsq(rows[kept], right[kept])[0] - right)
        if misses.max() > 1e-9 * np.abs(right).max():
            raise NoSolutionError(
                f"The constraints are inconsistent: no coefficients meet row {misses.argmax()} and the others together."
            )
    if not len(kept):
        return term
    # Each row loses multiples of those before it, which keeps every entry's own relative accuracy.
    equations = np.column_stack([rows[kept] / sds, right[kept]])
    for _ in range(1 if len(kept) == 1 else 3):
        equations = solve_triangular(np.linalg.qr(equations[:, :-1].T, mode="r"), equations, trans="T")
    rows, right = np.ascontiguousarray(equations[:, :-1]), equations[:, -1]
    return ConstrainedTerm(term, rows, right, np.ones(len(sds)) if norms is None else norms).started()


class ConstrainedTerm(Term):
    """The rows are orthonormal. Its dual norm and its pressure are those of the gradient that `reduce` gives."""

    needs_multipliers = True
    _start: Array | None = None  # a point that meets both the constraints and the bounds

    def __init__(
        self, inner: Term, rows: Array, right: Array, norms: Array, multipliers: Multipliers | None = None
    ) -> None:
        self.inner, self.rows, self.right, self.norms = inner, rows, right, norms
        self.equations, self.differences = Equations(rows, right), inner.differences
        self.multipliers = multipliers or Multipliers(len(rows))
        self.free, self.count, self.threshold = inner.free, inner.count, inner.threshold
        self.extra_depth, self.box = inner.extra_depth, inner.box
        self.grain, self.is_whole, self.can_snap = inner.grain, inner.is_whole, False
        self._on_null = inner.null.reduce(rows[:, inner.null.coords].T)
        self._to_multipliers = np.linalg.pinv(self._on_null * (np.abs(self._on_null) > _NO_PART), rtol=_DEPENDENT)
        reached = right @ self._to_multipliers @ self._on_null
        self._meets_null = bool(np.abs(reached - right).max() <= 1e-10 * np.abs(right).max())
        self.empties = inner.empties and self._meets_null

    def started(self) -> "ConstrainedTerm":
        """Under bounds, only a linear program can tell whether there is an empty model, or any model."""
        if self.box is None:
            return self
        size, equations = self.rows.shape[1], self.equations
        self._start = feasible_point(self.box, self.inner.null, equations, self._costs)
        self.empties = self.inner.empties and self._start is not None
        if self._start is None:
            allowed = Subspace(np.flatnonzero(self.inner.allowed(size)))
            self._start = feasible_point(self.box, allowed, equations, self._costs)
        if self._start is None:
            raise NoSolutionError("No coefficients within the bounds meet the constraints. Widen the bounds.")
        return self

    @cached_property
    def null(self) -> Subspace:
        return self.inner.null.where_zero(self.rows)

    @property
    def bare(self) -> Term:
        return self.inner.bare

    def around(self, term: Term) -> Term:
        return constrain(bound(term, self.box), self.rows, self.right, norms=self.norms)

    def items(self, coefficients: Coefficients) -> Items:
        return self.inner.items(coefficients)

    @cached_property
    def _costs(self) -> Array:
        """Of moving each coefficient. A constant column costs no less than the smallest of the others."""
        return np.maximum(self.norms, self.norms[self.norms > 0].min(initial=1.0))

    @cached_property
    def _pivots(self) -> Indices:
        """The cheapest coefficients that can meet the constraints by themselves."""
        if self._start is not None:
            return np.flatnonzero(self._start)
        if not self.right.any():
            return np.arange(0)
        return qr(self.rows / self._costs, mode="r", pivoting=True)[1][: len(self.rows)]

    def anchor(self, size: int, is_empty: bool = True) -> Array:
        if self._start is not None:
            return self._start.copy()
        coef = np.zeros(size)
        if self.right.any():
            subspace = self.inner.null if is_empty and self._meets_null else Subspace(self._pivots)
            self.project(coef, subspace, self._costs)
        return coef

    def project(self, coef: Array, subspace: Subspace, norms: Array) -> None:
        restricted = Restricted(self.rows, subspace, norms)
        for _ in range(2):  # the second step removes the rounding of the first
            coef[subspace.coords] += restricted.least_step(self.right - self.rows @ coef)

    def movable(self, coef: Array) -> Subspace:
        return self.inner.face(coef).subspace

    def is_met(self, coef: Array, slack: float = 1e-13) -> bool:
        return bool((np.abs(self.rows @ coef - self.right) <= slack * (np.abs(self.rows) @ np.abs(coef))).all())

    def fresh(self) -> "ConstrainedTerm":
        return ConstrainedTerm(self.inner.fresh(), self.rows, self.right, self.norms).started()

    def take(self, coords: Indices) -> "ConstrainedTerm":
        inner = self.inner.take(coords)
        return ConstrainedTerm(inner, self.rows[:, coords], self.right, self.norms[coords], self.multipliers)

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
        # A row that barely touches those directions would magnify this rounding.
        left[np.abs(left) <= SUM_ROUNDING * np.abs(gradients).max(axis=1, keepdims=True)] = 0.0
        return multipliers - left @ self._to_multipliers.T

    def bound_forces(self, alphas: Array) -> Array | None:
        return self.inner.bound_forces(alphas)

    def reduce(self, gradients: Array, alphas: Array) -> Reduced:
        forces = self.bound_forces(alphas)
        multipliers = self._balanced(gradients if forces is None else gradients + forces, self.multipliers.at(alphas))
        reduced = self.inner.reduce(gradients + multipliers @ self.rows, alphas)
        return reduced._replace(offsets=reduced.offsets + multipliers @ self.right)

    def empty_alpha(self, gradient: Array) -> tuple[float, bool]:
        best = self._balanced(gradient[None], -(self.rows @ gradient)[None])[0]
        spare = complement(self._on_null.T, _DEPENDENT).T
        # Without an empty model this only says where a grid begins, and there bounds could make it zero.
        alpha, is_exact = (self.inner if self.empties else self.bare).empty_alpha(gradient + best @ self.rows)
        is_exact = is_exact and self.box is None
        if len(spare) == 1 and is_exact and alpha > 0:
            start, direction = gradient + best @ self.rows, spare[0] @ self.rows
            reach = 2 * alpha / (self.inner.empty_alpha(direction)[0] + TINY)
            distance, alpha = least_on_line(lambda t: self.inner.empty_alpha(start + t * direction)[0], reach)
            best = best + distance * spare[0]
        self.multipliers.record(np.inf, best)
        return alpha, (is_exact and len(spare) <= 1) or not self.empties

    def solver(self, model: Model, goal: Goal, effort: Effort) -> QuadraticSolver:
        def build(model: Model, goal: Goal) -> QuadraticSolver:
            return self.inner.solver(model, goal, effort)

        return ConstrainedSolver(model, build, self, goal)

    def align(self, known: Optimality, gradient: Array, alpha: float) -> None:
        multipliers, subspace = self.multipliers.at(np.array([alpha]))[0], known.subspace
        if SUM_ROUNDING * np.abs(multipliers).max() > np.abs(gradient).max() + alpha * self.threshold:
            multipliers[:] = 0.0  # a solver broke down, and left them too large to correct
        restricted = Restricted(self.rows, subspace, np.ones(len(gradient)))
        mixing, rows = restricted.whitened
        for _ in range(2):  # the second step removes the rounding of the first
            left = subspace.reduce((gradient + multipliers @ self.rows)[subspace.coords] + known.slope)
            multipliers -= rows @ (left / restricted.weights) @ mixing
        self.multipliers.record(alpha, multipliers)
        self.inner.align(known, gradient + multipliers @ self.rows, alpha)

    def feasible(self, size: int) -> Subspace:
        return super().feasible(size).where_zero(self.rows)

    @property
    def barrier_rows(self) -> int:
        return self.inner.barrier_rows

    def barrier(self, size: int) -> Barrier:
        return self.inner.barrier(size)

    def tidy(self, coefs: Array, negligible: Array, norms: Array) -> None:
        """Drop what only the multipliers' slack let in, and meet the constraints to rounding on the same face."""
        if self.box is not None:
            self.inner.tidy(coefs, negligible, norms)
        elif not self.inner.is_whole:
            coefs[np.abs(coefs) < negligible[:, None]] = 0.0
        before, sizes = coefs.copy(), np.linalg.norm(self.rows, axis=0)
        if is_uneven(norms[sizes > 0] / sizes[sizes > 0]):
            for coef in coefs:
                self.project(coef, self.movable(coef), norms)
            rounding = 0.0
        else:
            coefs += self._even_steps(coefs)
            rounding = SUM_ROUNDING * np.abs(coefs).max(axis=1, keepdims=True) * (coefs != before)
        coefs[np.abs(coefs) <= 1e-6 * np.abs(coefs - before) + rounding] = 0.0
        if self.box is not None:
            self.inner.tidy(coefs, np.zeros(len(coefs)), norms)

    def _even_steps(self, coefs: Array) -> Array:
        """The same projection for a whole stretch at once, where the metric does not matter."""
        along = self.inner.along_face(coefs, self.rows)
        sizes, axes = np.linalg.eigh(along @ self.rows.T)
        inverse = (axes / np.where(sizes > 1e-13, sizes, np.inf)[:, None]) @ axes.transpose(0, 2, 1)
        misses = self.right - coefs @ self.rows.T
        return np.einsum("km,kml,klw->kw", misses, inverse, along, optimize=len(self.rows) > 8)

    def face(self, coef: Array) -> Face:
        return ConstrainedFace(self.inner.face(coef), self.rows, self.right)


class ConstrainedFace(Face):
    def __init__(self, inner: Face, rows: Array, right: Array) -> None:
        self.inner, self._rows, self._right = inner, rows, right
        self.subspace, self.is_flat = inner.subspace.where_zero(rows), inner.is_flat
        self.is_fixed = inner.is_fixed
        self._on_face = inner.subspace.reduce(rows[:, inner.subspace.coords].T)
        self._spare = complement(self._on_face.T, _DEPENDENT).T @ rows  # multipliers that the face does not pin down
        self.gauge_is_exact = inner.gauge_is_exact and (len(self._spare) <= 1 or inner.inactive_rows() is not None)

    def centre(self, values: Array) -> Array:
        return self.inner.centre(values)

    def optimality(self, values: Array, alpha: float) -> Optimality:
        return self.inner.optimality(values, alpha)

    def curvature(self, values: Array) -> DenseOrSparse:
        return self.inner.curvature(values)

    def inequalities(self, values: Array) -> Array:
        return self.inner.inequalities(values)

    def absorb(self, excess: Array) -> Array:
        face = self.inner.subspace
        on_face = self._on_face * (np.abs(self._on_face) > _NO_PART)
        excess = excess - np.linalg.lstsq(on_face, face.reduce(excess[face.coords]), rcond=_DEPENDENT)[0] @ self._rows
        excess -= (self._spare @ excess) @ self._spare
        if not len(self._spare):
            return excess
        if len(self._spare) == 1:
            bare = self.inner.bare
            size = max(bare.gauge(excess), self.inner.gauge(excess))
            reach = 2 * size / (min(bare.gauge(s * self._spare[0]) for s in (1, -1)) + TINY)
            distance, _ = least_on_line(lambda t: self.inner.gauge(excess + t * self._spare[0]), reach)
            return excess + distance * self._spare[0]
        if (inactive := self.inner.inactive_rows()) is not None:
            off_face = excess.copy()
            off_face[face.coords] -= face.expand(face.reduce(excess[face.coords]))
            return excess - least_gauge(inactive, off_face, sp.csr_array(self._spare))[1] @ self._spare
        size = np.abs(excess).max() + TINY
        search = minimize(
            lambda t: self.inner.gauge(excess / size + t @ self._spare), 0 * self._spare[:, 0], method="Powell"
        )
        return excess + size * search.x @ self._spare

    def gauge(self, excess: Array) -> float:
        return self.inner.gauge(self.absorb(excess))

    def solution_span(self, excess: Array, tolerance: float) -> Subspace:
        return self.inner.solution_span(self.absorb(excess), tolerance).where_zero(self._rows)

    @property
    def pattern(self) -> bytes:
        return self.inner.pattern

    def describe(self, features: Indices, names: Any) -> Any:
        return self.inner.describe(features, names)
