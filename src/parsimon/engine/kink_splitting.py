"""A loss with kinks and any penalty, as a sequence of weighted least-squares problems with that penalty.

Interior steps come near the solution. Where more accuracy is wanted, or they fail, the augmented Lagrangian ends the
work. Each step reads the working set's columns a few times, so time and memory are linear in the rows.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from parsimon.data.block import Block, Curvature, cross_product
from parsimon.engine.kink_interior import Interior
from parsimon.losses.base import Loss
from parsimon.losses.robust import median_size, typical_size
from parsimon.numerics.linalg import solve_semidefinite
from parsimon.numerics.subspace import Subspace
from parsimon.numerics.tolerances import SUM_ROUNDING, TINY
from parsimon.penalties.base import Term
from parsimon.quadratic.model import Effort, Goal, Model, QuadraticSolver
from parsimon.quadratic.splitting import RowCurvature, Splitting
from parsimon.runtime.cached import cached_property
from parsimon.runtime.types import Array

_LARGEST_SNAP = 1500  # coefficients, for a dense solve
_OUTLIER = 1e4  # typical targets: a larger residual is clipped
_LIGHT = 1e-3  # of the largest curvature: rows with less share their average
_SMALL_GRAM = 200  # coefficients
_ROUGH = 0.03  # the accuracy of the first interior steps
_ACCURACY_PER_GAP = 30.0  # nor is it rougher than this many gaps: a step that stands still lets mu fall too far
_EARLIER = 3.0  # times the last mu: what is zero in the limit is about that much larger there
_FEW_STEPS = 40  # with fewer allowed, each must lower the objective, which an interior step need not
_THIN = 200  # rows for each column: with more, the splitting gains too much from its few heavy rows
# In typical residuals:
_INTERIOR_GAP = 1e-7  # interior steps go no further, since they never make a residual exactly zero
_PATH_GAP = 1e-9  # but along a path they may go this far, if they leave no doubt of the face
_HAIR = 1e-6  # the most by which their stopping short of the kinks is taken to move the fit
_COLD_MU, _WARM_MU = 0.2, 0.1  # the second is for each unit of the fall in log alpha
_ROW_WIDTHS, _GAP_WIDTHS = 4.0, 100.0  # the least width of a kink: this over the number of rows, or this many gaps
_LEAST_WIDTH = 1e-4  # a width below which the rounding of the coefficients would spoil the slopes
_FINISHING_FACTOR = 300.0  # of the first rho, once interior steps have found the zone


class KinkSplitting(Splitting):
    """With a subspace in place of a penalty, it fits that subspace without one."""

    most_growth = 1e6

    def __init__(
        self, block: Block, loss: Loss, term: Term | Subspace, goal: Goal, effort: Effort, norms: Array
    ) -> None:
        self._block, self._loss, self.norms = block, loss, norms
        self._term: Any = term
        self._is_refit = isinstance(term, Subspace)  # on that subspace, with no penalty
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
        is_thin = self._is_tall and rows > _THIN * width
        self._suits_interior = goal.max_steps >= _FEW_STEPS and not is_thin
        self._is_warm = effort.multipliers is not None
        super().__init__(None, np.zeros(len(self._radii)) if effort.multipliers is None else effort.multipliers)

    def aim(self, step: Array) -> Array:
        return self._block.predict(step[None]).ravel()

    def rest(self, coef: Array, step: Array, length: float) -> float:
        step = length * step
        work = self._tilt_gradient @ step
        if self._is_refit:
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

    def _gradient(self, dual: Array) -> Array:
        return self._block.correlate(dual.reshape(1, *self._tilts.shape))[0] + self._tilt_gradient

    def _model(self, curvature: Array) -> Model:
        return Model(self._block, Curvature(curvature.reshape(self._tilts.shape)), is_ill_conditioned=True)

    def _solver(self, term: Term, model: Model, accuracy: float, gap: float) -> QuadraticSolver:
        if len(self.norms) <= _SMALL_GRAM and not model.can_share:
            model.known_gram = model.gram  # any solver will want it, and its diagonal gives the norms
        # A goal's floors are for each unit of the model's norms, which here grow with rho.
        ratios = self.norms / model.norms
        free_floor = (0.05 * accuracy + 1e-15) * ratios
        goal = replace(self._goal, accuracy=accuracy, floor=1e-15 * ratios, free_floor=free_floor, gap=gap)
        return term.solver(model, goal, self._effort)

    def newton_step(self, coef: Array, dual: Array, curvature: RowCurvature, accuracy: float) -> tuple[Array, float]:
        term, gradient, model = self._term, self._gradient(dual), self._model(curvature.diagonal)
        if self._is_refit:
            slope = term.reduce(gradient)
            residual = np.abs(term.expand(slope) / self.norms).max(initial=0) / (0.1 * accuracy + 1e-14)
            return coef - term.expand(solve_semidefinite(model.on(term), slope)), float(residual)
        if self._is_tall:
            model.known_gram = self._tall_gram(curvature.diagonal)
        target, solver = coef.copy(), self._solver(term, model, accuracy, self._goal.gap)
        residual = solver.solve(target, gradient, self._alpha)
        self.allowed_rise, self._force = solver.noise / 100, solver.force
        return target, residual

    def _approach(self, coef: Array, residuals: Array, interior: Interior, size: float) -> Array | None:
        """Update `coef`, `residuals` (of this typical size) and the multipliers by interior steps.

        Returns the coefficients shortly before the end, or None if the steps fail.
        """
        term, goal, radii, start = self._term, self._goal, self._radii, coef.copy()
        earlier, last_gap = coef.copy(), interior.gap / size
        last_accuracy = max(goal.accuracy, min(last_gap, _INTERIOR_GAP))

        def step(slopes: Array, curvature: Array, looseness: float) -> Array:
            self.steps += 1
            before, gradient, model = coef.copy(), self._gradient(radii * slopes), self._model(radii * curvature)
            if self._is_refit:
                coef[:] -= term.expand(solve_semidefinite(model.on(term), term.reduce(gradient)))
            else:
                accuracy = min(last_accuracy * looseness**3, _ACCURACY_PER_GAP * last_gap * looseness, _ROUGH)
                gap = looseness * max(goal.gap, interior.gap * radii.sum())
                self._solver(term, model, accuracy, gap).finish(coef, gradient, self._alpha)
            if looseness >= _EARLIER:
                earlier[:] = coef
            return self.aim(coef - before)

        moved = residuals.copy()
        slopes = interior.follow(moved, self.multipliers / radii, radii / radii.sum(), step)
        if slopes is None:
            coef[:] = start
            return None
        residuals[:], self.multipliers = moved, slopes * radii
        return earlier

    def _is_settled(self, coef: Array, earlier: Array, size: float) -> bool:
        """Whether nothing that sets the face apart from a smaller one is tiny, and was still shrinking with mu."""
        face = self._term.face(coef)
        now, before = (face.inequalities(each[face.subspace.coords]) for each in (coef, earlier))
        is_tiny = now < _HAIR * size / self.norms.min(where=coef != 0, initial=np.inf)
        return not (is_tiny & (before > 2 * now)).any()

    def solve(self, coef: Array, alpha: float, is_path: bool) -> Array:
        """Update `coef`, and return its dual point."""
        fall = math.log(self._effort.alpha / alpha) if 0 < alpha < self._effort.alpha else 0.5
        self._alpha, goal, steps = alpha, self._goal, self.steps
        reach, wanted = _OUTLIER * self._spread, goal.gap * self._robust_share
        while True:
            residuals = self.aim(coef) - self._loss.targets.ravel()
            # Only the sign of a gross outlier matters, and its size would drown the rest in rounding.
            is_gross = np.abs(residuals) > reach
            np.clip(residuals, -reach, reach, out=residuals)
            size = max(median_size(residuals), 0.02 * reach / _OUTLIER)
            gap = 0.6 * wanted / self._radii.sum()
            first_mu = min(_WARM_MU * fall, _COLD_MU) if self._is_warm else _COLD_MU
            is_deep = is_path and _PATH_GAP <= gap / size < _INTERIOR_GAP
            interior_gap = gap if is_deep else max(gap, _INTERIOR_GAP * size)
            least_width = min(_ROW_WIDTHS * size / len(residuals), max(_GAP_WIDTHS * interior_gap, _LEAST_WIDTH * size))
            interior = Interior(first_mu * size, least_width, interior_gap)
            earlier = self._approach(coef, residuals, interior, size) if self._suits_interior else None
            is_near = earlier is not None
            is_done = is_near and interior.gap == gap
            if earlier is not None and is_deep:
                is_done = self._is_settled(coef, earlier, size)
            if not is_done:
                width = size * (0.03 if self._is_warm or is_near else 0.3)
                self.first_factor = _FINISHING_FACTOR if is_near else 1.0
                rho, tolerance = self._radii / width, max(wanted / 4, 1e-13 * width)
                self.minimise(coef, residuals, self._radii, rho, goal.accuracy, tolerance, goal.max_steps)
            if not (np.abs(residuals[is_gross]) < reach / 2).any():
                break
            reach *= _OUTLIER  # the fit follows that outlier, so its size does matter
        if not is_done:
            self._snap(coef, residuals)
        self._effort.multipliers, self._effort.alpha, self._is_warm = self.multipliers, alpha, True
        self._effort.steps += self.steps - steps
        return self.multipliers.reshape(self._tilts.shape) + self._tilts

    def _snap(self, coef: Array, residuals: Array) -> None:
        """Finish on the face: make the zone's residuals exactly zero, and its multipliers exactly optimal."""
        term, face = self._term, None
        if self._is_refit:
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
        if self._radii @ (np.abs(residuals + change) - np.abs(residuals)) + self.rest(coef, step, 1.0) <= 0:
            # What the step all but cancels was never more than the solver's slack.
            coef[:] = np.where(np.abs(coef + step) <= 1e-6 * np.abs(step), 0.0, coef + step)
        if (np.abs(polished := self.multipliers + zone * correction) <= self._radii * (1 + 1e-12)).all():
            self.multipliers = polished
