"""The fused lasso with a design. The coefficients are the graph's points, then any intercept."""

from typing import Any

import numpy as np

from parsimon.penalties.fused.graph import Graph
from parsimon.penalties.fused.regions import Cuts, cut_regions, factor_regions, largest_residual, settle_regions
from parsimon.penalties.owl.clusters import Clusters
from parsimon.penalties.owl.solver import empty_clusters
from parsimon.quadratic.hessian import Hessian
from parsimon.quadratic.model import Goal, Model, QuadraticSolver
from parsimon.runtime.threads import checkpoint
from parsimon.runtime.types import Array

_MOST_STALLS = 20
_FAR = 1e4  # a residual this large is not rounding, so it gets a further step for each coefficient
_REGIONS_BETWEEN_CHECKS = 200  # for Ctrl-C


class RegionSolver(QuadraticSolver):
    """An active set of regions: Newton steps merge them, and the direction of steepest descent cuts them."""

    is_exact = True

    def __init__(self, model: Model, graph: Graph, gain: float, goal: Goal, outputs: int = 1) -> None:
        """Each output has a copy of the graph."""
        self._model, self._graph, self._gain, self.goal = model, graph, gain, goal
        self._hessian = Hessian(model, gram_preference=2)
        size, rows, self._points = len(model.norms), graph.row_ends, graph.size * outputs
        self._slack = goal.slack(model.norms, np.arange(self._points, size))
        ends, weights = rows.ends, rows.weights
        if outputs > 1:
            ends = np.vstack([np.where(ends < 0, -1, ends * outputs + k) for k in range(outputs)])
            weights = np.tile(weights, outputs)
        labels, column_of = np.empty(self._points + 1, dtype=np.int64), np.empty(size + 1, dtype=np.int64)
        self._cuts = Cuts(ends, weights, labels, column_of, np.empty_like(ends), np.empty(len(weights)))
        self._clusters = self._room_for(0)
        self._warm: list[Any] = [None] * outputs

    def _room_for(self, count: int) -> Clusters:
        size = len(self._model.norms)
        capacity = min(size, count + count // 2 + 24) + 1
        return empty_clusters(self._hessian, self._model, self._cuts.column_of, np.ones(size), capacity)

    def _settle(self, coef: Array, gradient: Array, direction: Array, strength: float) -> None:
        """Cut the regions along `direction`, and walk to the minimiser of the face that gives."""
        cuts, operator = self._cuts, self._hessian.operator
        count, boundaries = cut_regions(cuts, coef, direction, strength, self._model.rank_bound)
        if count >= len(self._clusters.factor):
            self._clusters = self._room_for(count)
        for start in range(0, count, _REGIONS_BETWEEN_CHECKS):
            if start:
                checkpoint()
            factor_regions(operator, self._clusters, start, min(start + _REGIONS_BETWEEN_CHECKS, count))
        settle_regions(operator, self._clusters, cuts.boundaries[:boundaries], cuts.slopes, coef, gradient)

    def _residual(self, coef: Array, gradient: Array, strength: float) -> tuple[Array, float]:
        """The direction of steepest descent, and its size as a multiple of what the goal allows."""
        graph, outputs, warm = self._graph, len(self._warm), self._warm
        direction, rounding = np.empty(self._points), 0.0
        for k in range(outputs):
            values, slopes = np.ascontiguousarray(coef[k::outputs]), np.ascontiguousarray(gradient[k::outputs])
            direction[k::outputs], own_rounding, warm[k] = graph.steepest(values, slopes, strength, warm[k])
            rounding = max(rounding, own_rounding)
        allowed = rounding + self.goal.accuracy * strength * graph.row_ends.typical_weight / graph.size
        return direction, largest_residual(direction, coef, gradient, self._model.norms, self._slack, allowed)

    def solve(self, coef: Array, gradient: Array, alpha: float, guess: Array | None = None) -> float:
        residual = self._residual(coef, gradient, alpha * self._gain)[1]
        if residual > 1:
            self.finish(coef, gradient, alpha)
        return residual

    def finish(self, coef: Array, gradient: Array, alpha: float, guess: Array | None = None) -> None:
        strength, least, stalls = alpha * self._gain, np.inf, 0
        direction = np.zeros(self._points)  # the regions first answer to the new alpha or gradient, uncut
        for _ in range(self.goal.max_steps):
            checkpoint()
            self._settle(coef, gradient, direction, strength)
            direction, residual = self._residual(coef, gradient, strength)
            stalls = stalls + 1 if residual >= least else 0
            least = min(least, residual)
            if residual <= 1 or stalls > _MOST_STALLS + len(coef) * (residual > _FAR):
                break
