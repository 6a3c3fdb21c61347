"""The Hessians of Cox's model, in which rows interact."""

from typing import Self

import numpy as np

from parsimon.data.block import Curvature
from parsimon.losses import risk_sets
from parsimon.runtime.types import Array, Indices


class RiskSetCurvature(Curvature):
    """That of the partial likelihood, plus the square of the level's move. `diagonal` holds the expected events."""

    _sets: risk_sets.RiskSets
    _contrasts: risk_sets.Contrasts

    def __new__(cls, sets: risk_sets.RiskSets, contrasts: risk_sets.Contrasts, expected: Array) -> Self:
        self = super().__new__(cls, expected[None])
        self._sets, self._contrasts = sets, contrasts
        return self

    def couples_rows(self) -> bool:
        return True

    def _level(self, values: Array) -> Array:
        return values @ self.diagonal[0] / self.diagonal.sum()

    def times(self, change: Array) -> Array:
        values = np.ascontiguousarray(change).reshape(-1, self.diagonal.size)
        product = self._level(values)[:, None] * self.diagonal
        if (values != values[:, :1]).any():  # most often it is only the intercept that moves
            risk_sets.add_hessian_times(self._sets, self._contrasts, values, product, np.empty(self.diagonal.size))
        return product.reshape(change.shape)

    def uncoupled(self, columns: Array) -> tuple[Array, Curvature]:
        columns, weights = np.ascontiguousarray(columns), self._contrasts.weights.copy()
        contrasts = np.empty(columns.shape)
        risk_sets.contrast(self._sets, self._contrasts.shares, columns, contrasts)
        # The first row has nothing to be contrasted with, so the level takes its place.
        contrasts[:, 0], weights[0] = self._level(columns), self.diagonal.sum()
        return contrasts, Curvature(weights[None])


class WithinStrata(Curvature):
    """For working responses: a variance for each row, once the differences between the strata's means are taken out."""

    _strata: Indices

    def __new__(cls, variances: Array, strata: Indices) -> Self:
        self = super().__new__(cls, variances[None])
        self._strata = np.unique(strata, return_inverse=True)[1]
        return self

    def times(self, change: Array) -> Array:
        product, variances = self.diagonal * change, self.diagonal[0]
        if self._strata.any():
            masses = np.bincount(self._strata, variances)
            for row in product.reshape(-1, len(variances)):
                means = np.bincount(self._strata, row) / masses
                row -= variances * (means - row.sum() / masses.sum())[self._strata]
        return product
