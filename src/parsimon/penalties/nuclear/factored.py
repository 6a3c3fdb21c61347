"""Matrix completion in factors, for a matrix too large to form.

Newton steps solve the problem among the matrices of the current rank. Lanczos on the rest of the residual then either
closes the duality gap or finds the directions in which the rank must grow.
"""

import math
from collections.abc import Callable

import numpy as np

from parsimon.numerics.line_search import backtrack
from parsimon.numerics.tolerances import OBJECTIVE_ROUNDING
from parsimon.penalties.nuclear.common import duality_gap
from parsimon.penalties.nuclear.entries import Entries, Residual
from parsimon.penalties.nuclear.factors import Factors, spectral_norm
from parsimon.penalties.nuclear.lanczos import leading
from parsimon.penalties.nuclear.pairs import FlatMatrix
from parsimon.penalties.nuclear.shrinkage import Shrinkage
from parsimon.penalties.nuclear.tangent import CompletionTangent
from parsimon.runtime.cached import cached_property
from parsimon.runtime.types import EPS, Array

_MOST_STALLS = 12
_LEAST_GROWTH = 12


class FactoredPoint:
    """A matrix with its residual `Z`, which is minus the loss's gradient."""

    def __init__(self, entries: Entries, factors: Factors, residual: Residual | None = None) -> None:
        self._entries, self.factors = entries, factors
        self.residual, self.tangent = residual or entries.residual_of(factors), CompletionTangent(entries, factors)

    @cached_property
    def projected(self) -> Array:
        return self.tangent.project(self.residual.slope)

    def objective(self, alpha: float) -> float:
        return self.residual.loss + alpha * float(self.factors.values.sum())

    def descent(self, alpha: float) -> Array:
        """Minus the objective's gradient among the matrices of this rank."""
        descent = self.projected.copy()
        self.tangent.split(descent)[2][...] -= alpha * np.eye(self.factors.rank)
        return descent

    def spectral(self, outside: float) -> float:
        """A bound on the norm of `Z`, given that of its block outside the factors: the norm of the blocks' norms.

        The values that cluster at alpha are all in the block inside, whose norm is exact.
        """
        across, down, inside = map(spectral_norm, self.tangent.split(self.projected))
        return spectral_norm(np.array([[inside, down], [across, outside]]))

    def gap(self, alpha: float, outside: float) -> float:
        residual, nuclear = self.residual, self.factors.values.sum()
        return duality_gap(alpha, residual.loss, nuclear, residual.alignment, self.spectral(outside))


class Factored:
    def __init__(self, entries: Entries) -> None:
        self._entries, self._point = entries, FactoredPoint(entries, Factors.zero(entries.shape))
        self._alpha, self._outside = math.inf, math.inf  # of the last solve, with the norm of `Z` outside its factors
        self._earlier = self._alpha, self._point.factors

    def _guess(self, alpha: float) -> FactoredPoint:
        """Along the line through the last two solutions, if they have one rank and that does better than the last."""
        point, (earlier_alpha, earlier) = self._point, self._earlier
        fall, last_fall, factors = self._alpha - alpha, earlier_alpha - self._alpha, self._point.factors
        if not (0 < fall < 2 * last_fall and 0 < factors.rank == earlier.rank):
            return point
        ratio = fall / last_fall
        left, right = np.hstack([factors.left, earlier.left]), np.hstack([factors.right, earlier.right])
        line = Factors.of_product(left, np.append((1 + ratio) * factors.values, -ratio * earlier.values), right)
        return min(point, FactoredPoint(self._entries, line.truncated(factors.rank)), key=lambda p: p.objective(alpha))

    def solve(self, alpha: float, tolerance: float, max_iter: int) -> tuple[Factors, float, float, int]:
        point, stalls, least = self._guess(alpha), 0, math.inf
        # The error at which to look outside the factors. What is there falls with alpha, as a rule.
        due = 0.0 if self._outside < alpha else 0.1
        caution = 0.3  # the damping of a Newton step, as a multiple of the error
        for steps in range(max_iter + 1):
            descent, inner_gap = point.descent(alpha), point.gap(alpha, 0.0)
            error = float(np.linalg.norm(descent / alpha, axis=0).max(initial=0.0))
            is_last, before = steps == max_iter or stalls > _MOST_STALLS, point
            entering = Factors.zero(self._entries.shape)
            is_guess = not steps and point is not self._point  # a step from it costs less than a look that fails
            if is_last or (not is_guess and (inner_gap <= tolerance or error <= due)):
                wanted = 0 if is_last else max(_LEAST_GROWTH, point.factors.rank // 2)
                bound, entering = leading(self._entries.matrix(point.residual.slope), point.factors, alpha, wanted)
                gap = point.gap(alpha, bound)
                if gap <= tolerance or is_last:
                    break
                due = 0.3 * (bound / alpha - 1)
            if entering.rank:
                point = self._proximal_step(point, alpha, entering)
            elif point.factors.rank:
                reduction = min(0.3, max(error, 0.2 * tolerance / (inner_gap or math.inf), 1e-4))
                point, is_sound = self._newton_step(point, alpha, descent, reduction, caution * error * alpha)
                caution = max(caution / 2, 0.01) if is_sound else min(4 * caution, 100.0)
                if not is_sound:
                    point, due = self._proximal_step(point, alpha, entering), max(due, error / 2)
            is_level = point.objective(alpha) > before.objective(alpha) * (1 - OBJECTIVE_ROUNDING)
            stalls += is_level and error > least / 2
            least = min(least, error) if is_level else math.inf
        self._earlier = self._alpha, self._point.factors
        self._point, self._alpha, self._outside = point, alpha, bound
        return point.factors, point.residual.intercept, gap, steps

    def _newton_step(
        self, point: FactoredPoint, alpha: float, descent: Array, reduction: float, damping: float
    ) -> tuple[FactoredPoint, bool]:
        """The new point, and whether the step went as planned."""
        move, is_solved = point.tangent.solve(descent, alpha, point.residual.slope, reduction, damping)
        trial, length = self._search(point, alpha, lambda length: point.tangent.retract(length * move), 1.0, 6)
        return trial or point, is_solved and length == 1

    def _search(
        self, point: FactoredPoint, alpha: float, factors_at: Callable[[float], Factors], first: float, tries: int
    ) -> tuple[FactoredPoint | None, float]:
        highest = point.objective(alpha) * (1 + 64 * EPS)
        return backtrack(
            lambda length: FactoredPoint(self._entries, factors_at(length)),
            lambda trial, _: trial.objective(alpha) <= highest,
            first=first,
            shrink=0.3,
            tries=tries,
        )

    def _proximal_step(self, point: FactoredPoint, alpha: float, entering: Factors) -> FactoredPoint:
        """A proximal gradient step between the spans of the factors and of `entering`, which can change the rank."""
        left, values, right = (np.hstack(pair) for pair in zip(point.factors, entering, strict=True))
        if not len(values):
            return point
        left, right = (side @ np.linalg.inv(np.linalg.cholesky(side.T @ side)).T for side in (left, right))
        values[point.factors.rank :] = 0
        slope = left.T @ (self._entries.matrix(point.residual.slope) @ right)
        last = slice(-entering.rank, None)
        curvature = self._entries.weights @ self._entries.sample(left[:, last] ** 2, right[:, last] ** 2)
        longest = left[:, last].shape[1] / max(curvature, EPS * self._entries.weights.min())

        def factors_at(step: float) -> Factors:
            core = Shrinkage((np.diag(values) + step * slope).ravel(), FlatMatrix(*slope.shape), step, alpha).factors
            return core.within(left, right)

        return self._search(point, alpha, factors_at, longest, 32)[0] or point
