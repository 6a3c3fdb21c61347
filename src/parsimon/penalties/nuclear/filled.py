"""Matrix completion on the whole matrix, while that is small: a quadratic model whose Hessian is a mask."""

import math
from itertools import islice

import numpy as np

from parsimon.penalties.nuclear.common import duality_gap, extrapolate
from parsimon.penalties.nuclear.entries import Entries, Residual
from parsimon.penalties.nuclear.factors import Factors, spectral_norm
from parsimon.penalties.nuclear.pairs import FlatMatrix
from parsimon.penalties.nuclear.semismooth import HessianProduct, Semismooth
from parsimon.runtime.types import Array

_REMEMBERED = 3


class Filled:
    def __init__(self, entries: Entries) -> None:
        self._entries, self._positions, self._layout = entries, entries.positions(), FlatMatrix(*entries.shape)
        self._mask = self._scatter(entries.weights)
        self._path: dict[float, Array] = {}

    def _scatter(self, data: Array) -> Array:
        return np.bincount(self._positions, data, self._layout.size)

    def _product(self, vector: Array) -> Array:
        return self._mask * (vector - self._mask @ vector if self._entries.has_intercept else vector)

    def _residual(self, coef: Array) -> tuple[Residual, Array]:
        residual = self._entries.residual(coef[self._positions])
        return residual, self._scatter(residual.slope)

    def remember(self, alpha: float, solution: Array) -> None:
        self._path.pop(alpha, None)
        self._path = dict([*self._path.items(), (alpha, solution.ravel())][-_REMEMBERED:])

    def _guess(self, alpha: float) -> Array:
        """The polynomial through the last few solutions, leaving out any too close together to reach `alpha`."""
        known: list[float] = []
        for earlier in reversed(self._path):
            if not known or 0 < known[-1] - alpha < 5 * (earlier - known[-1]):
                known.append(earlier)
        solutions = np.array([self._path[node] for node in known]).reshape(len(known), self._layout.size)
        return extrapolate(known, solutions, alpha)

    def solve(self, alpha: float, tolerance: float, max_iter: int) -> tuple[Factors, float, float, int]:
        coef, mask = self._guess(alpha), self._mask
        nuclear = math.sqrt(min(self._layout)) * float(np.linalg.norm(coef))
        curvature = HessianProduct(self._product, len(mask), float(mask.max()), float(mask.mean()), None)
        search = Semismooth(curvature, self._layout, alpha, 3 * tolerance / nuclear if nuclear else 0.0)
        least, steps = math.inf, -1
        for point in islice(search.iterates(coef, -self._residual(coef)[1]), max_iter + 1):
            steps += 1
            factors, (residual, slope) = point.shrinkage.factors, self._residual(point.shrinkage.coef)
            spectral = spectral_norm(slope.reshape(self._layout))
            gap = duality_gap(alpha, residual.loss, factors.values.sum(), residual.alignment, spectral)
            if gap < least:
                least, coef, best = gap, point.shrinkage.coef, (factors, residual.intercept)
            if gap <= tolerance:
                break
        self.remember(alpha, coef)
        return *best, least, steps
