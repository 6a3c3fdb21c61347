"""Whether a path has gone far enough, judged in each column's own units, and so whatever the penalty makes of them.

A column's score is the loss's gradient there over the column's size. On standardized columns under the lasso, the
strongest score is alpha itself.
"""

import math

import numpy as np

from parsimon.engine.composite import Composite, Point
from parsimon.numerics.subspace import Subspace
from parsimon.runtime.cached import cached_property
from parsimon.runtime.types import Array

_UNEVEN = 10  # sizes, or scores, that differ by less are ordinary
_DWARFED = 10  # a fit's loss over its refit's, past which shrinkage hides whatever else there is
_LEFT_OVER = 0.01  # of the empty model's loss: an effect that dwarfs the others leaves less
_BEYOND_NOISE = 2  # standard errors: a weaker score is not worth a refit


class Reach:
    def __init__(self, problem: Composite, observations: float, depth: float) -> None:
        """On ordinary data, a default grid takes the strongest score down to `depth` times that at the empty model."""
        self._problem, self._observations, self._depth = problem, observations, depth
        self._luckiest = math.sqrt(2 * math.log(2 * problem.objective.size))  # score, in standard errors, of noise

    @cached_property
    def _sizes(self) -> Array:
        """Of each coefficient's column, and infinite where the coefficient cannot move."""
        problem, objective = self._problem, self._problem.objective
        sizes = objective.column_norms(problem.empty.point.dense(objective.size))
        return np.where(problem.term.allowed(objective.size) & (sizes > 1e-140), sizes, np.inf)

    def _score(self, gradient: Array, point: Point) -> float:
        """The strongest, less what constraints and bounds hold back."""
        scores, term = gradient / self._sizes, self._problem.term
        if term.box is not None:
            coef = point.dense(len(scores))
            if term.equations is not None:
                rows, moves = term.equations.rows / self._sizes, ~term.box.touches(coef)
                scores -= np.linalg.lstsq(rows[:, moves].T, scores[moves])[0] @ rows
            return float(np.abs(scores[~term.box.blocks(coef, -scores)]).max(initial=0))
        if term.equations is not None:
            normals = np.linalg.qr((term.equations.rows / self._sizes).T)[0]
            scores -= normals @ (scores @ normals)
        return float(np.abs(scores).max())

    def _score_at(self, point: Point, dual: Array | None) -> tuple[float, float, float]:
        """The strongest score, its standard error, and the loss."""
        restriction = self._problem.objective.restrict(point.coords)
        values, gradients, *_ = restriction.dual_points(point.values[None], Subspace(np.arange(0)), None, dual)
        error = self._problem.loss.slope_spread(loss := float(values[0])) / math.sqrt(self._observations)
        return self._score(gradients[0], point), error, loss

    @cached_property
    def _is_even_whole(self) -> bool:
        """Such a penalty sums many scores into its alpha_max, so that single ones lag behind alpha on any data."""
        sizes = self._sizes[: self._problem.units.features * self._problem.loss.outputs]
        sizes = sizes[sizes < np.inf]
        return self._problem.term.is_whole and sizes.max(initial=0) <= _UNEVEN * sizes.min(initial=np.inf)

    def falls_short(self, point: Point, dual: Array | None, may_refit: bool) -> bool:
        problem, empty = self._problem, self._problem.empty
        score, error, loss = self._score_at(point, dual)
        rounding = 10 * problem.objective.resolution * empty.scale
        if score <= error or loss <= rounding:
            return False
        if score > _UNEVEN * self._depth * self._score(empty.gradient, empty.point) and not self._is_even_whole:
            return True
        # Else only an effect that dwarfs the others can hide them, and a refit takes it out of the residuals.
        if not (may_refit and loss < _LEFT_OVER * empty.scale and score > _BEYOND_NOISE * error > 0):
            return False
        coef = point.dense(problem.objective.size)
        face = problem.term.face(coef).subspace.holding(coef)
        refit = problem.refit(face, coef[face.coords])
        score, error, least = self._score_at(Point(0.0, face.coords, refit.values), refit.dual)
        return least > rounding and (score > (self._luckiest + 1) * error or loss > _DWARFED * least > 0)
