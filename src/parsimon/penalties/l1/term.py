"""Weighted l1 on a problem's coefficients, its choice of solver, and its faces."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from parsimon.numerics.subspace import Subspace
from parsimon.penalties.barrier import NormBarrier
from parsimon.penalties.base import Coefficients, Term
from parsimon.penalties.bounds.box import UNBOUNDED, Box
from parsimon.penalties.face import Face, selected_names
from parsimon.penalties.gauges import Rows
from parsimon.penalties.items import ColumnItems
from parsimon.penalties.l1.active_set import ActiveSetSolver
from parsimon.penalties.l1.descent import L1Descent
from parsimon.penalties.l1.ridge import WideRidgeSolver
from parsimon.quadratic.model import GRAM_LIMIT, Effort, Goal, Model, QuadraticSolver
from parsimon.runtime.jit import kernel
from parsimon.runtime.types import Array, Indices, Mask, Sparse

_DENSE_SWEEPS = 80  # to expect at least, since dense columns that share a factor take hundreds
_RIDGE_GRID_RATIO = 1e-3  # ridge has no empty model, so its grid starts where this l1_ratio's would


@kernel
def _largest_ratios(gradients: Array, reciprocals: Array, out: Array) -> None:
    # Magnitudes order like their bits, and only an integer maximum vectorises.
    for point in range(len(gradients)):
        largest: Any = 0
        for j in range(len(reciprocals)):
            largest = max(largest, np.float64(abs(gradients[point, j]) * reciprocals[j]).view(np.int64))
        out[point] = np.int64(largest).view(np.float64)


@kernel
def _split_weights(weights: Array, ratio: float, out: Array) -> float:
    """Into the l1 weights, the ridge's, and the reciprocals that give the dual norm. Returns the sum of those."""
    total = 0.0
    for j in range(len(weights)):
        weight = weights[j] if weights[j] < np.inf else 0.0
        out[0, j], out[1, j] = weight * ratio, weight * (1 - ratio)
        out[2, j] = 1 / (weight * (ratio or _RIDGE_GRID_RATIO)) if weight else 0.0
        total += out[2, j]
    return total


def _sweeps_are_quicker(model: Model, effort: Effort) -> bool:
    """By the costs of one alpha, in nanoseconds. A sweep is slower for each entry, but reads only the stored ones."""
    assert model.block is not None
    block, size = model.block, len(model.block.column_of)
    exact = size**2 * (1.5 + size / 300)
    if not block.is_sparse:
        return max(effort.sweeps_per_alpha, _DENSE_SWEEPS) * (block.entries / 2 + 15_000) < exact
    if model.known_gram is None:  # a share of the Gram matrix
        exact += min(size * block.columns.shape[1], 25 * block.entries) * (2 + size / 100)
    return effort.sweeps_per_alpha * (0.6 * block.entries + 15_000) < exact


class L1Term(Term):
    takes_bounds = True

    def __init__(self, weights: Array, ratio: float) -> None:
        self.weights, self.ratio = weights, ratio
        self.free, self.excluded = (weights == 0).nonzero()[0], (weights == np.inf).nonzero()[0]
        self.count = len(weights) - len(self.free) - len(self.excluded)
        self.empties = ratio > 0
        self.l1, self.l2, self.reciprocals = parts = np.empty((3, len(weights)))
        self.threshold = self.count / (_split_weights(np.ascontiguousarray(weights, float), float(ratio), parts) or 1.0)
        self.elastic_weights = self.l1, self.l2
        self.lasso_weights = self.reciprocals if ratio == 1 else None

    def allowed(self, size: int) -> Mask:
        return self.weights < np.inf

    def items(self, coefficients: Coefficients) -> ColumnItems:
        return ColumnItems.each(coefficients.layout.names)

    def take(self, coords: Indices) -> "L1Term":
        return L1Term(self.weights[coords], self.ratio)

    def value(self, coefs: Array) -> Array:
        total = np.abs(coefs) @ self.l1
        return total if self.ratio == 1 else total + coefs**2 @ self.l2 / 2

    def dual_norm(self, gradients: Array) -> Array:
        norms = np.empty(len(gradients))
        _largest_ratios(np.ascontiguousarray(gradients), self.reciprocals, norms)
        return norms

    def pressure(self, gradient: Array, alpha: float) -> Array:
        pressure = np.abs(gradient) * self.reciprocals / alpha if self.empties else np.full(len(gradient), np.inf)
        pressure[self.free], pressure[self.excluded] = np.inf, -1.0
        return pressure

    def dual_point(self, gradients: Array, norms: Array, alphas: Array) -> tuple[Array, Array]:
        if self.ratio == 1:
            return super().dual_point(gradients, norms, alphas)
        excess = np.maximum(np.abs(gradients) - alphas[:, None] * self.l1, 0)
        reciprocals = np.divide(1, self.l2, out=np.zeros(len(self.l2)), where=self.l2 > 0)
        return np.ones(len(alphas)), np.square(excess, out=excess) @ reciprocals / (2 * alphas)

    def solver(self, model: Model, goal: Goal, effort: Effort) -> QuadraticSolver:
        return self.solver_within(UNBOUNDED, model, goal, effort)

    def solver_within(self, box: Box, model: Model, goal: Goal, effort: Effort) -> QuadraticSolver:
        block, size = model.block, len(self.weights)
        # A ridge lets more columns in than there are rows, and then even dense ones may be quicker to sweep.
        may_sweep = block is not None and (block.is_sparse or (self.ratio < 1 and size > 2 * model.rank_bound))
        is_ridge = not self.ratio and box is UNBOUNDED and len(self.free) <= model.rank_bound
        if block is not None and may_sweep and is_ridge and not (block.is_sparse or block.outputs > 1):
            return WideRidgeSolver(model, self.l2, goal)
        if size > GRAM_LIMIT or (may_sweep and _sweeps_are_quicker(model, effort)):
            return L1Descent(self.l1, self.l2, model, goal, effort, box)
        return ActiveSetSolver(model, self.l1, self.l2, goal, box)

    def barrier(self, size: int) -> NormBarrier:
        rows = np.diag(self.l1)[self.l1 > 0]
        return NormBarrier(rows, np.arange(len(rows)), ridge=self.l2)

    def along_face(self, coefs: Array, vectors: Array) -> Array:
        return (coefs != 0)[:, None] * vectors

    def face(self, coef: Array) -> "L1Face":
        return L1Face(self, coef)


class L1Face(Face):
    def __init__(self, term: L1Term, coef: Array) -> None:
        self._term, self._support = term, coef.nonzero()[0]
        coords = ((coef != 0) | (term.weights == 0)).nonzero()[0]
        self.subspace, self.is_flat = Subspace(coords), term.ratio == 1
        self._l1, self._l2 = term.l1[coords], term.l2[coords]
        self._signs = np.sign(coef[coords]) * (self._l1 > 0)

    def centre(self, values: Array) -> Array:
        return self._l1 * self._signs + self._l2 * values

    def curvature(self, values: Array) -> Sparse:
        return sp.diags_array(self._l2)

    def gauge(self, excess: Array) -> float:
        ratios = np.abs(excess) * self._term.reciprocals * self._term.empties
        ratios[self.subspace.coords] = 0.0
        return float(ratios.max())

    def inactive_rows(self) -> Rows:
        zeros = np.setdiff1d(np.flatnonzero(self._term.l1), self.subspace.coords)
        return Rows(sp.eye_array(len(self._term.l1), format="csr")[zeros], np.arange(len(zeros)), self._term.l1[zeros])

    def inequalities(self, values: Array) -> Array:
        return (self._signs * values)[self._signs != 0]

    def solution_span(self, excess: Array, tolerance: float) -> Subspace:
        if not (
            self.is_flat and self._signs.any()
        ):  # the ridge is strictly convex, and all solutions share one penalty
            return Subspace(self._term.free)
        tight = np.flatnonzero(np.abs(excess) * self._term.reciprocals >= 1 - tolerance)
        return Subspace(np.union1d(tight, self.subspace.coords))

    @property
    def pattern(self) -> bytes:
        return ((self.subspace.coords + 1) * self._signs)[self._signs != 0].tobytes()

    def describe(self, features: Indices, names: Any) -> list[Any]:
        return selected_names(self._support, features, names)
