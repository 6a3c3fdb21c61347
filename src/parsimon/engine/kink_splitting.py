"""A loss with kinks and any penalty, as a sequence of weighted least-squares problems with that penalty.

Each step reads the working set's columns a few times, so time and memory are linear in the rows.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from parsimon.data.block import Block, Curvature, cross_product
from parsimon.losses.base import Loss
from parsimon.losses.robust import median_size, typical_size
from parsimon.numerics.linalg import solve_semidefinite
from parsimon.numerics.subspace import Subspace
from parsimon.numerics.tolerances import SUM_ROUNDING, TINY
from parsimon.penalties.base import Term
from parsimon.quadratic.model import Effort, Goal, Model
from parsimon.quadratic.splitting import RowCurvature, Splitting
from parsimon.runtime.types import Array

_LARGEST_SNAP = 1500  # coefficients, for a dense solve
_OUTLIER = 1e4  # typical targets: a larger residual is clipped
_LIGHT = 1e-3  # of the largest curvature: rows with less share their average


class KinkSplitting(Splitting):
    """With a subspace in place of a penalty, it fits that subspace without one."""

    most_growth = 1e6

    def __init__(
        self, block: Block, loss: Loss, term: Term | Subspace, goal: Goal, effort: Effort, norms: Array
    ) -> None:
        self._block, self._loss, self._term, self.norms = block, loss, term, norms
        self._goal, self._effort, self._alpha = goal, effort, 0.0
        weights, (tilt, radius) = np.tile(loss.weights, loss.outputs), loss.kink
        self._radii, self._tilts = radius * weights, tilt * weights.reshape(loss.targets.shape)
        self._tilt_gradient = block.correlate(self._tilts[None])[0]
        targets = np.abs(loss.targets.ravel())
        self._spread = typical_size(targets)
        mean_target = float(weights @ targets)
        self._robust_share = self._spread / max(mean_target, self._spread)  # outliers inflate the scale
        self._force: Array | None = None
        width, rows = block.columns.shape
        is_plain = not block.is_sparse and loss.outputs == 1 and width <= _LARGEST_SNAP
        self._is_tall = is_plain and rows > 3 * width and rows * width**2 > 1e6
        self._is_warm = effort.multipliers is not None
        super().__init__(None, np.zeros(len(self._radii)) if effort.multipliers is None else effort.multipliers)

    def change(self, step: Array) -> Array:
        return self._block.predict(step[None]).ravel()

    def rest(self, coef: Array, step: Array) -> float:
        work = self._tilt_gradient @ step
        if isinstance(self._term, Subspace):
            return float(work)
        if self._force is not None:
            work += self._force @ step
        before = self._term.value(coef)
        return float(work + self._alpha * (self._term.value(coef + step) - before - SUM_ROUNDING * before))

    @cached_property
    def _even_gram(self) -> Array:
        return self._block.column_gram(self._radii)

    def _tall_gram(self, curvature: Array) -> Array:
        """Rows far from their kink have next to no curvature, and it does to give them all their average."""
        ratios = curvature / self._radii
        is_heavy = ratios > _LIGHT * ratios.max()
        light = curvature @ ~is_heavy / (self._radii @ ~is_heavy + TINY)
        columns = self._block.columns.compress(is_heavy, axis=1)
        return cross_product(columns, (curvature - light * self._radii)[is_heavy]) + light * self._even_gram

    def newton_step(self, coef: Array, dual: Array, curvature: RowCurvature, accuracy: float) -> tuple[Array, float]:
        shape, term = self._loss.targets.shape, self._term
        gradient = self._block.correlate(dual.reshape(1, *shape))[0] + self._tilt_gradient
        model = Model(self._block, Curvature(curvature.diagonal.reshape(shape)))
        if isinstance(term, Subspace):
            slope = term.reduce(gradient)
            residual = np.abs(term.expand(slope) / self.norms).max(initial=0) / (0.1 * accuracy + 1e-14)
            return coef - term.expand(solve_semidefinite(model.on(term), slope)), float(residual)
        if self._is_tall:
            model.known_gram = self._tall_gram(curvature.diagonal)
        elif len(coef) <= 100 and not model.can_share:
            model.known_gram = model.build_gram()  # any solver will want it, and its diagonal gives the norms
        # A goal's floors are for each unit of the model's norms, which here grow with rho.
        ratios = self.norms / model.norms
        goal = replace(
            self._goal, accuracy=accuracy, floor=1e-15 * ratios, free_floor=(0.05 * accuracy + 1e-15) * ratios
        )
        target = coef.copy()
        solver = term.solver(model, goal, self._effort)
        residual = solver.solve(target, gradient, self._alpha)
        self.allowed_rise, self._force = solver.noise / 100, solver.force
        return target, residual

    def solve(self, coef: Array, alpha: float) -> Array:
        """Update `coef`, and return its dual point."""
        self._alpha, goal, steps = alpha, self._goal, self.steps
        reach = _OUTLIER * self._spread
        while True:
            residuals = self.change(coef) - self._loss.targets.ravel()
            # Only the sign of a gross outlier matters, and its size would drown the rest in rounding.
            is_gross = np.abs(residuals) > reach
            np.clip(residuals, -reach, reach, out=residuals)
            width = max(median_size(residuals), 0.02 * reach / _OUTLIER) * (0.03 if self._is_warm else 0.3)
            tolerance = max(goal.gap * self._robust_share / 4, 1e-13 * width)
            self.minimise(coef, residuals, self._radii, self._radii / width, goal.accuracy, tolerance, goal.max_steps)
            if not (np.abs(residuals[is_gross]) < reach / 2).any():
                break
            reach *= _OUTLIER  # the fit follows that outlier, so its size does matter
        self._snap(coef, residuals)
        self._effort.multipliers, self._is_warm = self.multipliers, True
        self._effort.steps += self.steps - steps
        return self.multipliers.reshape(self._tilts.shape) + self._tilts

    def _snap(self, coef: Array, residuals: Array) -> None:
        """Finish on the face: make the zone's residuals exactly zero, and its multipliers exactly optimal."""
        term, face = self._term, None
        if isinstance(term, Subspace):
            subspace, positions = term, np.arange(len(coef))
        elif np.count_nonzero(coef) <= _LARGEST_SNAP and term.can_snap:
            face = term.face(coef)
            positions = face.subspace.coords
            subspace = face.subspace.graded(self.norms[positions])
        else:
            return
        if not len(positions):
            return
        shape, block = (1, *self._loss.targets.shape), self._block.take(positions)
        zone = self.zone * self._radii
        gradient = block.correlate(self.multipliers.reshape(shape))[0] + self._tilt_gradient[positions]
        gradient += 0.0 if face is None else self._alpha * face.centre(coef[positions])
        slopes = np.column_stack([block.correlate((zone * residuals).reshape(shape))[0], gradient])
        gram = Model(block, Curvature(zone.reshape(shape[1:]))).on(subspace)
        steps = -subspace.expand(solve_semidefinite(gram, subspace.reduce(slopes))).T
        change, correction = block.predict(steps).reshape(2, -1)
        step = np.zeros(len(coef))
        step[positions] = steps[0]
        if self._radii @ (np.abs(residuals + change) - np.abs(residuals)) + self.rest(coef, step) <= 0:
            # What the step all but cancels was never more than the solver's slack.
            coef[:] = np.where(np.abs(coef + step) <= 1e-6 * np.abs(step), 0.0, coef + step)
        if (np.abs(polished := self.multipliers + zone * correction) <= self._radii * (1 + 1e-12)).all():
            self.multipliers = polished
