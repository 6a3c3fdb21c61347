"""Least squares with many outputs under the nuclear norm, along a path of alphas."""

import math
from collections.abc import Generator, Iterator
from itertools import islice
from typing import Self

import numpy as np

from parsimon.penalties.nuclear.common import DEFAULT_TOLERANCE, blas_for, stages
from parsimon.penalties.nuclear.factors import Factors, decompose
from parsimon.penalties.nuclear.reduction import Reduction, reduce_gram
from parsimon.penalties.nuclear.ridge import DiagonalProblem, Ridge
from parsimon.runtime.threads import checkpoint
from parsimon.runtime.types import Array

_STAGE_TOLERANCE = 1e-2  # of the objective
_MOST_STALLS = 5
_NEAR_END = 1e-6  # of the objective: from here on, the central path may show the face


def _newton(point: Ridge, gap: float, tolerance: float) -> Generator[tuple[Ridge, float], None, tuple[Ridge, float]]:
    """Projected Newton steps, each with its gap, for as long as they make headway. Returns the last."""
    stalls, least = 0, gap
    while stalls <= _MOST_STALLS:
        reduction = min(0.1, max(gap / point.value, 0.1 * tolerance / gap, 1e-4))
        if (trial := point.step(reduction)) is None:
            break
        point, gap = trial, trial.gap()
        yield point, gap
        stalls, least = (0, gap) if gap < least / 4 else (stalls + 1, least)
    return point, gap


def _search(start: Ridge, gap: float, tolerance: float) -> Iterator[tuple[Ridge, float]]:
    """Newton's method, and if that fails a barrier method to give it better starts, whose points have no exact rank."""
    start, gap = yield from _newton(start, gap, tolerance)
    for point, distance in start.central_path(gap):
        yield point, math.inf
        if distance < max(_NEAR_END * point.value, tolerance):
            yield from _newton(point, max(point.gap(), distance), tolerance)


class Multivariate:
    """Minimises `tr(B'GB) / 2 - tr(B'C) + constant + alpha ||B||_*`. Each solve starts from the one before."""

    def __init__(self, reduction: Reduction) -> None:
        self._reduction = reduction
        self._shape = (len(reduction.basis), reduction.target.shape[1])
        self.empty_loss = reduction.floor + float(np.vdot(reduction.target, reduction.target)) / 2
        cross = reduction.roots[:, None] * reduction.target
        _, values, self._outputs = decompose(cross)
        self.alpha_max = float(values.max(initial=0.0))
        if self.alpha_max > 0:
            # Work in units where the largest eigenvalue and alpha_max are both one.
            curvature = reduction.roots.max() ** 2
            self._unit = self.alpha_max / curvature
            self._floor = reduction.floor / (self.alpha_max * self._unit)
            self._spectrum = reduction.roots[:, None] ** 2 / curvature
            self._cross = cross @ self._outputs / self.alpha_max
        self._alpha, self._weights, self._axes = 1.0, np.zeros(len(values)), np.eye(len(values))
        self._earlier = self._alpha, self._weights

    @classmethod
    def from_gram(cls, gram: Array, cross: Array, constant: float) -> Self:
        with blas_for(gram.size):
            return cls(reduce_gram(gram, cross, constant))

    def solve(self, alpha: float, tolerance: float | None = None, max_iter: int = 1000) -> tuple[Factors, float, int]:
        """The solution, its duality gap and the Newton steps taken. A gap above `tolerance` means it stopped short."""
        basis, roots, target, _ = self._reduction
        if alpha >= self.alpha_max:
            return Factors.zero(self._shape), 0.0, 0
        if alpha == 0:
            least = Factors.of(target / roots[:, None])
            return least._replace(left=basis @ least.left), 0.0, 0
        tolerance = DEFAULT_TOLERANCE * self.empty_loss if tolerance is None else tolerance
        alpha, loss_unit, steps = alpha / self.alpha_max, self.alpha_max * self._unit, 0
        with blas_for(self._cross.size):
            for stage in stages(self._alpha, alpha):
                steps += self._converge(stage, None, max_iter - steps)[2]
            point, gap, taken = self._converge(alpha, tolerance / loss_unit, max_iter - steps)
            rank = point.rank
            core = Factors.of(point.dual[:, :rank] * (self._unit * point.weights[:rank]))
            return core.within(basis, self._outputs @ point.axes[:, :rank]), gap * loss_unit, steps + taken

    def _guess(self, alpha: float) -> Array:
        """The weights, if they go on changing as they did over the last fall in alpha."""
        earlier_alpha, earlier_weights = self._earlier
        fall, last_fall = self._alpha - alpha, earlier_alpha - self._alpha
        if not 0 < fall < 2 * last_fall:
            return self._weights
        return np.sort(self._weights + np.maximum(self._weights - earlier_weights, 0) * (fall / last_fall))[::-1]

    def _converge(self, alpha: float, tolerance: float | None, max_iter: int) -> tuple[Ridge, float, int]:
        best = Ridge(DiagonalProblem(self._spectrum, self._cross, self._floor, alpha), self._guess(alpha), self._axes)
        least, steps = best.gap(), 0
        tolerance = _STAGE_TOLERANCE * best.value if tolerance is None else tolerance
        for point, gap in islice(_search(best, least, tolerance), max_iter if least > tolerance else 0):
            checkpoint()
            steps += 1
            if gap < least:
                best, least = point, gap
            if gap <= tolerance:
                break
        self._earlier = self._alpha, self._weights
        self._alpha, self._weights, self._axes = alpha, best.weights, best.axes
        return best, least, steps

    def refit_loss(self, factors: Factors) -> float:
        """The least loss over `U A' + D V'`: the outputs along `V` are fitted on all of X, and the rest on `X U`."""
        basis, roots, target, floor = self._reduction
        rest = target - target @ factors.right @ factors.right.T
        span = Factors.of(roots[:, None] * (basis.T @ factors.left)).left
        return floor + float(np.square(rest - span @ (span.T @ rest)).sum()) / 2
