"""Matrix completion under the nuclear norm, along a path of alphas."""

import numpy as np

from parsimon.penalties.nuclear.common import DEFAULT_TOLERANCE, duality_gap, stages
from parsimon.penalties.nuclear.entries import Entries
from parsimon.penalties.nuclear.factored import Factored, FactoredPoint
from parsimon.penalties.nuclear.factors import Factors
from parsimon.penalties.nuclear.filled import Filled
from parsimon.penalties.nuclear.lanczos import leading
from parsimon.runtime.threads import serial_blas
from parsimon.runtime.types import Array, Indices

_FILLED_SIZE = 1_000_000  # a matrix with more entries is never formed
_TINY_WORK = 200_000  # in a decomposition of the whole matrix: below this, factors save nothing at any rank
_HIGH_RANK = 1 / 6  # of the shorter side: above this, they save nothing at any size
_STAGE_TOLERANCE = 0.1  # of the empty model's loss, for each unit of alpha over alpha_max


class Completion:
    """Minimises `sum_k w_k (y_k - b - B[i_k, j_k])^2 / 2 + alpha ||B||_*`. Each solve starts from the one before.

    The weights sum to one. An entry may be observed more than once. Rows and columns with no entry are zero in `B`.
    """

    def __init__(
        self,
        rows: Indices,
        columns: Indices,
        values: Array,
        shape: tuple[int, int],
        weights: Array | None = None,
        fit_intercept: bool = False,
    ) -> None:
        self._shape, self._entries = shape, Entries(rows, columns, values, weights, fit_intercept)
        entries, size = self._entries, self._entries.shape[0] * self._entries.shape[1]
        self._may_fill = size <= _FILLED_SIZE
        is_tiny = self._may_fill and size * min(entries.shape) <= _TINY_WORK
        with serial_blas():
            self._solver = Filled(entries) if is_tiny else Factored(entries)
            intercept, loss, slope, _ = entries.residual(np.zeros(len(entries.values)))
            self._alpha = leading(entries.matrix(slope), Factors.zero(entries.shape)).bound
        self._empty = (intercept, loss, self._alpha)

    def empty(self) -> tuple[float, float, float]:
        """The intercept and the loss where `B` is zero, and the least alpha at which that is the solution."""
        return self._empty

    def solve(
        self, alpha: float, tolerance: float | None = None, max_iter: int = 1000
    ) -> tuple[Factors, float, float, int]:
        """The factors, the intercept, the duality gap and the steps taken. A gap above `tolerance` stopped short."""
        intercept, loss, alpha_max = self._empty
        if alpha >= alpha_max:
            return Factors.zero(self._shape), intercept, 0.0, 0
        if alpha <= 0:
            raise ValueError("Matrix completion needs alpha above 0: without it nothing fixes the missing entries.")
        tolerance, steps = DEFAULT_TOLERANCE * loss if tolerance is None else tolerance, 0
        with serial_blas():
            for stage in stages(self._alpha, alpha):
                rough = _STAGE_TOLERANCE * loss * stage / alpha_max
                steps += self._advance(stage, rough, max_iter - steps)[3]
            factors, intercept, gap, taken = self._advance(alpha, tolerance, max_iter - steps)
        left, right = (np.zeros((length, factors.rank)) for length in self._shape)
        left[self._entries.kept_rows], right[self._entries.kept_columns] = factors.left, factors.right
        return Factors(left, factors.values, right), intercept, gap, steps + taken

    def _advance(self, alpha: float, tolerance: float, max_iter: int) -> tuple[Factors, float, float, int]:
        solution, self._alpha = self._solver.solve(alpha, tolerance, max_iter), alpha
        is_high = solution[0].rank > _HIGH_RANK * min(self._entries.shape)
        if is_high and self._may_fill and isinstance(self._solver, Factored):
            self._solver = Filled(self._entries)
            self._solver.remember(alpha, solution[0].dense())
        return solution

    def _observed(self, factors: Factors) -> Factors:
        """The factors of the part in the rows and columns that have entries."""
        left, right = factors.left[self._entries.kept_rows], factors.right[self._entries.kept_columns]
        return Factors.of_product(left, factors.values, right)

    def witness(self, factors: Factors, intercept: float, alpha: float) -> tuple[float, float]:
        """The duality gap of any fit, and its margin.

        The margin is one less the norm, over alpha, of the residual outside the factors. At a solution of rank r that
        norm is singular value r + 1 of the residual.
        """
        entries = self._entries
        with serial_blas():
            point = FactoredPoint(entries, self._observed(factors))
            residual = point.residual
            outside = leading(entries.matrix(residual.slope), point.factors).bound
            gap = duality_gap(alpha, residual.loss, factors.values.sum(), residual.alignment, point.spectral(outside))
        return gap + (intercept - residual.intercept) ** 2 / 2, 1 - outside / alpha

    def refit_loss(self, factors: Factors) -> float:
        """The least loss over `U A' + D V'` and the intercept, from above: conjugate gradients may stop short."""
        entries = self._entries
        with serial_blas():
            point = FactoredPoint(entries, self._observed(factors))
            if not point.factors.rank:
                return point.residual.loss
            move = point.tangent.solve(point.projected, 0.0, np.zeros(len(entries.values)), 1e-6)[0]
            point.tangent.split(move)[2][...] += np.diag(point.factors.values)
            return min(point.residual.loss, entries.residual(point.tangent.sample(move)).loss)
