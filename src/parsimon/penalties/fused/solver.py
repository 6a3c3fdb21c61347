"""The fused lasso with a design. The coefficients are the graph's points, then any intercept."""

from typing import Any

import numpy as np

from parsimon.penalties.fused.graph import Graph
from parsimon.penalties.fused.regions import settle_regions
from parsimon.penalties.l1.kernels import GRADIENT_ROUNDING, gradient_rounding
from parsimon.penalties.owl.solver import factor_clusters
from parsimon.quadratic.hessian import Hessian
from parsimon.quadratic.model import Goal, Model, QuadraticSolver
from parsimon.runtime.threads import checkpoint
from parsimon.runtime.types import Array, Indices

_MOST_STALLS = 20
_FAR = 1e4  # a residual this large is not rounding, so it gets a further step for each coefficient
_CUT_SHARES = (0.2, 0.5, 0.8, 0.95, 1 - 1e-9)  # of the steepest move, tried in turn until the regions are few enough


class RegionSolver(QuadraticSolver):
    """An active set of regions: Newton steps merge them, and the direction of steepest descent cuts them."""

    is_exact = True

    def __init__(self, model: Model, graph: Graph, gain: float, goal: Goal) -> None:
        self._model, self._graph, self._gain, self.goal = model, graph, gain, goal
        self._hessian = Hessian(model, gram_preference=2)
        self._slack = goal.slack(model.norms, np.arange(graph.size, len(model.norms)))
        nodes = np.arange(graph.size if graph.sparsity else 0)
        self._ends = np.vstack([graph.edges, np.column_stack([-np.ones_like(nodes), nodes])])
        self._weights = np.append(graph.edge_weights, np.full(len(nodes), graph.sparsity))
        self._degree = np.bincount(self._ends.ravel() + 1, np.repeat(self._weights, 2), 2)[1:].max()
        self._typical = float(np.median(self._weights)) if len(self._weights) else 1.0
        self._warm: Any = None

    def _across(self, values: Array) -> Array:
        padded = np.append(values, 0.0)
        return padded[self._ends[:, 1]] - padded[self._ends[:, 0]]

    def _steepest(self, values: Array, gradient: Array, strength: float) -> tuple[Array, float]:
        """The direction of steepest descent, and its rounding.

        It is the proximal step from a point of the same face whose levels are too far apart to meet.
        """
        levels, ranks = np.unique(np.append(values, 0.0), return_inverse=True)
        spacing = 4 * (np.abs(gradient).max() + strength * self._degree)
        spread = spacing * (ranks[:-1] - ranks[-1])
        fit = self._graph.solve(spread - gradient, None, strength, 0.0, warm=self._warm)
        self._warm = fit.warm
        return fit.values - spread, 2 * GRADIENT_ROUNDING * spacing * len(levels)

    def _partition(self, values: Array, direction: Array) -> tuple[Array, Indices, int]:
        """The signs of the rows, each point's cluster and their number, once the steepest moves have cut regions."""
        present = np.sign(self._across(values))
        labels, is_free = self._graph.regions(present)
        most = max(is_free.sum() + 3, min(2 * is_free.sum() + 10, self._model.rank_bound + 10))
        for share in _CUT_SHARES:
            cut = np.sign(direction) * (np.abs(direction) > share * np.abs(direction).max())
            signs = np.where(present != 0, present, np.sign(self._across(cut)))
            labels, is_free = self._graph.regions(signs)
            if is_free.sum() <= most:
                break
        return signs, np.where(is_free, is_free.cumsum() - 1, -1)[labels], int(is_free.sum())

    def solve(self, coef: Array, gradient: Array, alpha: float, guess: Array | None = None) -> float:
        size, strength, norms = self._graph.size, alpha * self._gain, self._model.norms
        residuals, stalls = [], 0
        for step in range(self.goal.max_steps):
            checkpoint()
            direction, rounding = self._steepest(coef[:size], gradient[:size], strength)
            allowed = self._slack + gradient_rounding(coef, norms)
            allowed[:size] += rounding + self.goal.accuracy * strength * self._typical / size
            residuals.append(float((np.abs(np.append(direction, gradient[size:])) / allowed).max()))
            stalls = stalls + 1 if step and residuals[-1] >= min(residuals[:-1]) else 0
            if residuals[-1] <= 1 or stalls > _MOST_STALLS + len(coef) * (residuals[-1] > _FAR):
                break
            signs, column_of, count = self._partition(coef[:size], direction * (step > 0))
            column_of = np.append(column_of, count + np.arange(len(coef) - size))
            values = np.zeros(count + len(coef) - size + 1)
            values[column_of] = coef
            clusters = factor_clusters(self._hessian, self._model, column_of, np.ones(len(coef)), values[:-1])
            crosses = np.flatnonzero(signs * self._weights)
            slopes = strength * (signs * self._weights)[crosses]
            settle_regions(self._hessian.operator, clusters, self._ends[crosses], slopes, coef, gradient)
        return residuals[0]
