"""The alphas that a rule tries on a graph. Dense ones cost most and seldom win, so it ends once the score turns."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from parsimon.problems.grid import Grid
from parsimon.runtime.jobs import is_on_cluster
from parsimon.runtime.types import Array

if TYPE_CHECKING:
    from parsimon.graphs.base import GraphProblem

USUAL_DEPTH = 1e-2
_PATIENCE = 4  # alphas in a row that score worse than the best
_SLIGHT = 5  # prices of a parameter: one more edge may win back so small a rise
_ROUT = 50  # prices: two such rises, once edges come in by chance, need no further patience
_REFINEMENTS = 20


class GraphGrid(Grid):
    def __init__(self, problem: "GraphProblem", alphas: int | Array) -> None:
        super().__init__(problem, alphas)
        engine, usual = problem.engine, self.planned
        self._may_split = self.is_ours and usual > 1
        if self._may_split and engine.alpha_max:  # a deeper grid keeps the usual spacing, and so has more alphas
            step = USUAL_DEPTH ** (1 / (usual - 1))
            self.planned = 1 + round(math.log(problem.depth, step))
            self.alphas = engine.alpha_max * step ** np.arange(self.planned + 2 * usual)
        # Below this alpha, chance alone brings in edges.
        self._noisy = engine.noise * math.sqrt(2 * math.log(engine.count + 1) / engine.observations)
        self._reached = np.inf
        if problem.depth < USUAL_DEPTH:
            self._reached = self._noisy * engine.noise_in_reach / engine.noise
        self._may_end = self.is_ours

    def next_stop(self, count: int) -> int:
        return min(2 * count + 16 if is_on_cluster() else count + 2, len(self.alphas))

    def is_over(self, scores: Any, price: float = 0.0) -> bool:
        if not self._may_end or len(scores) < 2:
            return False
        alpha, best = self.alphas[len(scores) - 1], min(scores)
        is_noisy = alpha < self._noisy
        is_level = scores[-1] > min(scores[:-1]) - 1e-4 * (scores[0] - best)
        if is_noisy and is_level and len(scores) >= self.planned:
            return True
        if is_noisy and price and len(scores) > 2 and (np.diff(scores[-3:]) > _ROUT * price).all():
            return True
        is_lost = scores[-1] > scores[0] and alpha < self._reached
        return min(scores[-_PATIENCE:]) > best + _SLIGHT * price and (is_noisy or is_lost)

    def split_step(self, count: int) -> bool:
        """Among nearly equal columns, one step of the grid can go from too few edges to too many."""
        if not self._may_split:
            return False
        between = self.alphas[count - 1] * (self.alphas[1] / self.alphas[0]) ** np.geomspace(1e-4, 0.7, _REFINEMENTS)
        self.alphas = np.append(self.alphas[:count], between)
        self._may_split = self._may_end = False
        return True
