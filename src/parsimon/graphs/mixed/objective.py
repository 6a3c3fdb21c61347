"""The mixed model as an objective and a penalty of the shared working-set engine."""

import math

import numpy as np

from parsimon.engine.objective import DualPoints, Objective, Restriction
from parsimon.engine.screening import Screen
from parsimon.graphs.mixed.likelihood import MixedLikelihood
from parsimon.graphs.mixed.solver import BlockHessian, BlockModel, EdgeSolver
from parsimon.numerics.subspace import Subspace
from parsimon.penalties.group.term import GroupTerm
from parsimon.quadratic.model import Effort, Goal, Model, QuadraticSolver
from parsimon.runtime.cached import cached_property
from parsimon.runtime.types import Array, Indices, Mask


class MixedObjective(Objective):
    """Coefficients are entries of the model's matrix, less those of independence: edge by edge, then the free ones."""

    is_quadratic, suits_threads, resolution = False, False, 1e-14
    whole_limit, room = 100, 150
    point_entries = 2**19  # so that the engine runs only a few alphas ahead of a rule that may stop

    def __init__(self, likelihood: MixedLikelihood, nodes: int) -> None:
        self.likelihood, coding = likelihood, likelihood.coding
        self.origin = coding.independence()
        first, second = np.nonzero(coding.node_of[:, None] < coding.node_of)
        codes = coding.node_of[first] * nodes + coding.node_of[second]
        order, features = np.argsort(codes, kind="stable"), np.arange(coding.size - 1)
        self.first = np.concatenate([first[order], coding.continuous, features])
        self.second = np.concatenate([second[order], coding.continuous, np.full(len(features), len(features))])
        self.size = len(self.first)
        self.codes = np.append(codes[order], np.full(self.size - len(codes), nodes**2))  # of each one's edge, or none

    def restrict(self, coords: Indices, previous: Restriction | None = None) -> "MixedRestriction":
        return MixedRestriction(self, coords)

    @cached_property
    def everything(self) -> "MixedRestriction":
        return self.restrict(np.arange(self.size))


class MixedRestriction(Restriction):
    def __init__(self, objective: MixedObjective, coords: Indices) -> None:
        self.coords, self._objective, self._likelihood = coords, objective, objective.likelihood
        self._first, self._second = objective.first[coords], objective.second[coords]
        size = len(objective.origin)
        self._upper, self._lower = self._first * size + self._second, self._second * size + self._first
        self._halves = np.where(self._first == self._second, 0.5, 1.0)

    def matrix(self, coef: Array) -> Array:
        matrix = self._objective.origin.copy()
        entries = matrix.reshape(-1)
        entries[self._upper] = entries[self._lower] = entries[self._upper] + coef
        return matrix

    @cached_property
    def _is_used(self) -> Mask:
        is_used = np.zeros(self._objective.origin.shape, dtype=bool)
        is_used[self._first, self._second] = is_used[self._second, self._first] = True
        return is_used

    def coefficients(self, matrix: Array) -> Array:
        return (matrix - self._objective.origin).take(self._upper)

    def flatten(self, gradient: Array) -> Array:
        return (gradient.take(self._upper) + gradient.take(self._lower)) * self._halves

    def evaluate(self, coef: Array) -> tuple[float, Array]:
        loss, gradient = self._likelihood.evaluate(self.matrix(coef), self._is_used)
        return loss, self.flatten(gradient)

    def values(self, coefs: Array) -> Array:
        return np.array([self.evaluate(coef)[0] for coef in coefs])

    def full_gradient(self, coef: Array, dual: Array | None = None) -> Array:
        return self._objective.everything.flatten(self._likelihood.evaluate(self.matrix(coef))[1])

    def model(self, coef: Array) -> BlockModel:
        where = self.matrix(coef), self._first, self._second
        return BlockModel(lambda is_exact: list(self._likelihood.hessian(*where, is_exact)), len(coef))

    def reach(self, step: Array) -> float:
        sizes = np.ones(len(self._objective.origin))  # the range of each categorical feature
        for node in self._likelihood.coding.categoricals:
            sizes[node.features] = np.ptp(node.levels, axis=0)
        return float((np.abs(step) * sizes[self._first] * sizes[self._second]).max())

    def dual_points(
        self, coefs: Array, free: Subspace, screen: Screen | None = None, duals: Array | None = None
    ) -> DualPoints:
        losses, matrices, objectives = zip(*(self._likelihood.dual(self.matrix(coef)) for coef in coefs), strict=True)
        gradients = np.array([self._objective.everything.flatten(matrix) for matrix in matrices])
        gradients[:, self.coords[free.coords]] = 0.0
        products = np.einsum("kw,kw->k", coefs, gradients[:, self.coords])

        def divergence(factors: Array) -> Array:
            values = np.array([dual(factor) for dual, factor in zip(objectives, factors.tolist(), strict=True)])
            return np.where(values > -math.inf, losses - values - factors * products, math.inf)

        return DualPoints(np.array(losses), gradients, divergence)


class EdgeTerm(GroupTerm):
    """The sum of the edges' norms, on the mixed model's Hessian."""

    def __init__(self, codes: Indices, nodes: int) -> None:
        self._codes, self._nodes = codes, nodes
        labels, is_edge = np.cumsum(np.diff(codes, prepend=-1) != 0) - 1, codes < nodes**2
        weights = np.zeros(len(codes))
        weights[labels] = is_edge
        super().__init__(labels, weights, np.zeros(len(codes)))

    def take(self, coords: Indices) -> "EdgeTerm":
        return EdgeTerm(self._codes[coords], self._nodes)

    def solver(self, model: Model, goal: Goal, effort: Effort) -> QuadraticSolver:
        assert isinstance(model, BlockModel)
        return EdgeSolver(model, self.groups, self.labels, goal, BlockHessian(model))
