"""The duality gap: an upper bound on how far an objective is above the best possible."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from parsimon.engine.objective import DualPoints, Restriction
from parsimon.engine.screening import Outlook, Screen
from parsimon.numerics.subspace import Subspace, is_uneven
from parsimon.penalties.base import Term
from parsimon.penalties.bounds.box import holding_still
from parsimon.penalties.face import Optimality
from parsimon.runtime.jit import kernel
from parsimon.runtime.types import Array, Indices

ROUNDING = 4e-15  # of a product, relative to the sizes that go into it
_LARGEST_FACE = 1500  # coefficients, for a dense Newton step
_DAMPING = 1e-4  # of the curvature at which a column is too small to enter on its own merit


class Checked(NamedTuple):
    gaps: Array  # in the objective's units
    gradients: Array  # in all coefficients, or in those that `outlook` has seen
    factors: Array  # by which each was scaled to be dual feasible
    outside_excess: Array  # how far coefficients outside the working set push the dual norm past alpha, in proportion
    outlook: Outlook | None

    def gradient(self, point: int) -> Array:
        """In all coefficients, to choose a working set by."""
        exact = self.gradients[point]
        return exact.copy() if self.outlook is None else self.outlook.gradient(point, exact)


@kernel
def _shrink(gradients: Array, rounding: Array, norms: Array, out: Array) -> None:
    for point in range(len(gradients)):
        for j in range(len(norms)):
            limit = rounding[point] * norms[j]
            out[point, j] = gradients[point, j] - np.minimum(np.maximum(gradients[point, j], -limit), limit)


class _FaceStep(Subspace):
    """A Newton step on a face, for the loss plus the penalty's slope there, with some curvature added."""

    is_plain = False

    def __init__(self, face: Subspace, slope: Array, added: Array) -> None:
        super().__init__(face.coords, face.basis)
        self._slope, self._added = slope, added

    def newton_steps(self, hessian: Array, gradients: Array) -> Array:
        return super().newton_steps(hessian + self._added, gradients + self._slope)


class _GivenStep(Subspace):
    is_plain = False

    def __init__(self, directions: Subspace, step: Array) -> None:
        super().__init__(directions.coords, directions.basis)
        self._step = step

    def newton_steps(self, hessian: Array, gradients: Array) -> Array:
        return -self._step[None]


@dataclass
class GapCheck:
    """Gaps of the whole problem at points on a working set. `local` is the penalty there, `norms` its columns'."""

    restriction: Restriction
    term: Term
    local: Term
    norms: Array
    magnitude: float
    spent: Indices | None = None  # as in `EmptyModel`

    def of(
        self, coefs: Array, alphas: Array, duals: Array | None = None, enough: float = np.inf,
        slopes: Array | None = None,
    ) -> Checked:  # fmt: skip
        """Where the plain dual point leaves a gap above `enough`, a better one is tried.

        `duals` are the subgradients of a loss with kinks. `slopes` stand in for the derivatives of a smooth one.
        """
        term, null = self.term, self.local.null
        if self.spent is not None:
            null = holding_still(null, np.isin(self.restriction.coords[null.coords], self.spent))
        is_tied = term.is_whole or term.needs_multipliers
        screen = None if is_tied else Screen(alphas, term.threshold, term.may_enter)
        free = null.graded(self.norms[null.coords])
        if (forces := self.local.bound_forces(alphas)) is not None:
            free = _FaceStep(free, forces[:, free.coords], np.zeros(1))
        points = self.restriction.dual_points(coefs, free, screen, duals if slopes is None else slopes)
        checked = self._check(coefs, alphas, duals, points)
        if coefs.shape[1] > _LARGEST_FACE or not (is_tied or is_uneven(self.norms)):
            return checked
        for i in np.flatnonzero(checked.gaps > enough).tolist():
            if checked.outside_excess[i] > 0:  # the working set is at fault
                break
            one = slice(i, i + 1)
            dual = None if duals is None else duals[one]
            better = self._after_face_step(coefs[i], alphas[i], dual)
            if better.gaps[0] < checked.gaps[i]:
                if checked.outlook is not None:
                    better = better._replace(gradients=better.gradients[:, checked.outlook.seen])
                for whole, part in zip(checked[:-1], better[:-1], strict=True):
                    whole[one] = part
            if checked.gaps[i] > enough:
                break
        return checked

    def _rounding(self, coefs: Array, duals: Array | None) -> Array:
        """Of each point's gradient, for each unit of a column's norm."""
        return ROUNDING * (self.magnitude + (np.abs(coefs) @ self.norms) * (duals is None))

    def _after_face_step(self, coef: Array, alpha: float, dual: Array | None) -> Checked:
        """With the dual point that a Newton step on the face would have.

        Beside a large column, the last digit of a coefficient can move the gradient by more than alpha, and the
        objective by nothing. The step is too small to take, but the dual point can still follow it.
        """
        face = self.local.face(coef)
        positions = face.subspace.coords
        subspace, known = face.subspace.graded(self.norms[positions]), face.optimality(coef[positions], alpha)
        # A small column would have to move far, and the dual norm takes its share for less. Free ones must move.
        null = self.local.null.widened(positions)
        along_null = subspace.reduce(null.expand(np.eye(null.dimension)))
        added = self._damping(alpha) * (np.eye(subspace.dimension) - along_null @ along_null.T)
        step = _FaceStep(subspace, known.slope, added)
        return self._after(coef, alpha, dual, step, known)

    def after_given_step(
        self, coef: Array, alpha: float, dual: Array | None, step: Array, known: Optimality
    ) -> Checked:
        """With the dual point that the loss has after this step, where the penalty's subgradient is known in full."""
        feasible = self.local.feasible(len(coef)).graded(self.norms)
        return self._after(coef, alpha, dual, _GivenStep(feasible, step), known)

    def _after(self, coef: Array, alpha: float, dual: Array | None, step: Subspace, known: Optimality) -> Checked:
        points = self.restriction.dual_points(coef[None], step, None, dual)
        gradient, coords = points.gradients[0], self.restriction.coords
        norms, along = self.norms[step.coords], coords[step.coords]
        sizes, limit = norms + np.sqrt(self._damping(alpha)), self._rounding(coef, dual) * norms
        before = gradient[coords]
        for _ in range(2):  # what is left along the step's directions is the rounding of the products
            left = sizes**2 * step.nearest((gradient[along] + known.slope) / sizes**2, sizes)
            gradient[along] -= np.clip(left, -limit, limit)
        self.local.align(known, gradient[coords], alpha)
        forgiven = abs((gradient[coords] - before) @ coef)
        checked = self._check(coef[None], np.array([alpha]), dual, points)
        return checked._replace(gaps=checked.gaps + forgiven)

    def _damping(self, alpha: float) -> float:
        return _DAMPING * (alpha * self.term.threshold / self.magnitude) ** 2

    def _check(self, coefs: Array, alphas: Array, duals: Array | None, points: DualPoints) -> Checked:
        term, local, norms, coords = self.term, self.local, self.norms, self.restriction.coords
        if points.outlook is not None:
            term, coords = term.take(points.outlook.seen), np.arange(len(coords))
        pairing = np.vecdot(coefs, points.gradients.take(coords, axis=1))
        gradients, least_norms, offsets = term.reduce(points.gradients, alphas)
        inside, lenient = gradients.take(coords, axis=1), np.empty(coefs.shape)
        # A gradient entry is known only to the rounding of its product, which at a tiny alpha would hide the optimum.
        rounding = self._rounding(coefs, duals)
        _shrink(inside, rounding * (not term.is_whole), norms, lenient)
        gradients[:, coords] = lenient
        dual_norms = np.maximum(term.dual_norm(gradients), least_norms)
        if term.is_whole and not term.needs_multipliers and (dual_norms > alphas * (1 + 1e-10)).any():
            # Such a dual norm sums entries, and their rounding with them.
            waves = rounding[-1] * norms * np.cos(np.linspace(0, 3 * np.pi, len(coords)))
            dual_norms -= np.minimum(term.dual_norm(waves[None])[0], 1e-6 * alphas)
        factors, conjugates = term.dual_point(gradients, dual_norms, alphas)
        inside_norms = alphas
        if conjugates.any():  # a ridge lets the gradients inside pass alpha, where they would hide those outside
            gradients[:, coords] = 0.0
            dual_norms = np.maximum(term.dual_norm(gradients), alphas)
        elif len(coords) < gradients.shape[1]:
            inside_norms = np.maximum(local.dual_norm(lenient), alphas)
        gradients[:, coords] = inside
        gaps = points.divergence(factors) + alphas * local.value(coefs) + factors * (pairing + offsets) + conjugates
        is_whole = len(coords) == gradients.shape[1]
        outside_excess = 0 * alphas if is_whole else dual_norms / inside_norms - 1
        return Checked(np.maximum(gaps, 0), gradients, factors, outside_excess, points.outlook)
