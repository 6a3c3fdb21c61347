"""Support for the rank of a completed matrix. The test is that of `rank.py`, on the entries that were seen."""

from functools import partial

import numpy as np
import scipy.sparse as sp

from parsimon.inference.support.finding import Assessment, Fitted
from parsimon.inference.support.rank import (
    MOST_USED,
    PERFECT,
    ROUNDS,
    SETTLED,
    exceeds,
    leading_factors,
    supported_rank,
)
from parsimon.numerics.linalg import solve_semidefinite
from parsimon.penalties.nuclear.factors import Factors, decompose
from parsimon.penalties.nuclear.lanczos import leading
from parsimon.problems.base import single
from parsimon.problems.completion import MatrixCompletion
from parsimon.runtime.threads import checkpoint
from parsimon.runtime.types import Array


class _Completion:
    def __init__(self, problem: MatrixCompletion) -> None:
        self._at, self._y, self._noise = problem.entries, problem.part.y[:, 0], problem.noise
        self._shape, self._intercept = problem.shape, problem.intercept
        self._weights = problem.part.weights / problem.part.weights.mean()
        self._scale = self._loss(self._y - self._level(self._y))

    def _matrix(self, entries: Array) -> sp.csr_array:
        return sp.csr_array((entries, self._at), shape=self._shape)

    def _level(self, residuals: Array) -> float:
        return float(np.average(residuals, weights=self._weights)) if self._intercept else 0.0

    def _loss(self, residuals: Array) -> float:
        return float(np.average(residuals**2, weights=self._weights))

    def _alternate(self, factors: Factors) -> tuple[Factors, Array]:
        """Alternating least squares. A ridge as large as the noise keeps a row with few entries from running away."""
        pattern, rank, loss = self._matrix(self._weights), factors.rank, np.inf
        for _ in range(ROUNDS):
            checkpoint()
            residuals = self._y - factors.at(*self._at)
            level = self._level(residuals)
            last, loss = loss, self._loss(residuals - level)
            if not rank or abs(loss - last) < SETTLED * loss or loss <= PERFECT * self._scale:
                break
            data, (left, values, right) = self._matrix(self._weights * (self._y - level)), factors
            for weights, targets in (pattern, data), (pattern.T, data.T):
                grams = (weights @ (right[:, :, None] * right[:, None]).reshape(len(right), -1)).reshape(-1, rank, rank)
                ridge = np.diag(loss * len(left) / np.maximum(values**2, PERFECT * self._scale) + 1e-14)
                solved = np.linalg.solve(grams + ridge, (targets @ right)[:, :, None])[:, :, 0]
                solved, values, turn = decompose(solved)
                left, right = right @ turn, solved
            factors = Factors(left, values, right)
        residuals = self._y - factors.at(*self._at)
        return factors, residuals - self._level(residuals)

    def stands_out(self, start: Factors, level: float) -> bool:
        used = start.rank * (sum(self._shape) - start.rank) + self._intercept
        if used > MOST_USED * len(self._y):
            return False
        factors, residuals = self._alternate(start)
        if self._loss(residuals) <= PERFECT * self._scale:
            return False

        def norm(slopes: Array) -> float:
            return float(leading(self._matrix(slopes.ravel()), factors).bound)

        return exceeds(norm, self._weights * residuals, self._noise.redrawn, 1 - used / len(self._y), level)

    def refit(self, start: Factors) -> tuple[Factors, float]:
        """The directions come from `_alternate`, and their sizes from plain least squares."""
        left, _, right = self._alternate(start)[0]
        columns = np.column_stack(
            [left[self._at[0]] * right[self._at[1]], np.full(len(self._y), float(self._intercept))]
        )
        *sizes, level = solve_semidefinite((columns.T * self._weights) @ columns, (self._weights * self._y) @ columns)
        return Factors.of(np.diag(sizes)).within(left, right) if sizes else start, float(level)


def assess_completion(fitted: Fitted, level: float) -> Assessment:
    completion, factors = _Completion(fitted.problem), fitted.point.values[0]
    first = partial(leading_factors, factors)
    support = supported_rank(factors.rank, lambda rank: completion.stands_out(first(rank), level), level)
    return Assessment(support, lambda _: (single(0.0, completion.refit(first(len(support.supported)))), True))
