"""Solvers for ordered weighted l1: an exact one, and descent for when clusters are too many to factorise."""

import numpy as np
from scipy.optimize import isotonic_regression

from parsimon.numerics.operator import DENSE
from parsimon.penalties.owl.clusters import SIZE, SLOT, VALUE, WORK, Clusters, factor_between
from parsimon.penalties.owl.kernels import Ranking, solve_clusters, sweep_clusters
from parsimon.quadratic.descent import Descent, DescentSolver
from parsimon.quadratic.hessian import Hessian
from parsimon.quadratic.model import Effort, Goal, Model, QuadraticSolver
from parsimon.runtime.threads import checkpoint, slices
from parsimon.runtime.types import Array, Indices


def owl_value(coefs: Array, weights: Array) -> Array:
    return np.sort(np.abs(coefs))[..., ::-1] @ weights


def owl_prox(vector: Array, weights: Array, order: Indices | None = None) -> Array:
    """`order` ranks the magnitudes from the largest down, in the result too."""
    order = np.argsort(-np.abs(vector)) if order is None else order
    shrunk = np.empty(len(vector))
    shrunk[order] = np.maximum(isotonic_regression(np.abs(vector[order]) - weights, increasing=False).x, 0)
    return np.sign(vector) * shrunk + 0.0


def rank_clusters(values: Array) -> tuple[Indices, Indices]:
    """The nonzero entries from the largest down, and where each run of equal magnitudes starts and the last ends."""
    members = np.flatnonzero(values)
    return _runs(values, members[np.argsort(-np.abs(values[members]), kind="stable")])


def _runs(values: Array, members: Indices) -> tuple[Indices, Indices]:
    return members, np.flatnonzero(np.diff(np.abs(values[members]), prepend=np.inf, append=-1.0))


def empty_clusters(hessian: Hessian, model: Model, column_of: Indices, signs: Array, capacity: int) -> Clusters:
    """Room for this many, of which none is factored yet."""
    has_images = hessian.operator.storage == DENSE and model.block is not None and model.block.outputs == 1
    images = np.empty((capacity, hessian.image_size) if has_images else (0, 0))
    factor, table = np.empty((capacity, capacity)), np.zeros((WORK + 1, capacity))
    table[SLOT] = np.arange(capacity)
    return Clusters(factor, column_of, signs, model.norms, table, np.empty(hessian.image_size), images)


def factor_clusters(hessian: Hessian, model: Model, column_of: Indices, signs: Array, values: Array) -> Clusters:
    """`column_of` gives each coefficient's cluster, or -1."""
    count = len(values)
    capacity = min(len(signs), max(count, model.rank_bound) + 24) + 2
    clusters = empty_clusters(hessian, model, np.append(column_of, count), signs, capacity)
    clusters.table[VALUE, :count] = values
    clusters.table[SIZE, :count] = np.bincount(column_of + 1, minlength=count + 1)[1:]
    for part in slices(count, 100):
        factor_between(hessian.operator, clusters, part.start, part.stop)
    return clusters


class ClusterSolver(QuadraticSolver):
    is_exact = True

    def __init__(self, model: Model, weights: Array, free: Indices, goal: Goal) -> None:
        self._model, self._hessian, self._free, self.goal = model, Hessian(model, gram_preference=3), free, goal
        size = len(model.norms)
        self._ranking = Ranking(
            np.append(0, weights.cumsum()), goal.slack(model.norms, free), len(free),
            np.zeros((5, size + 1), dtype=np.int64), np.empty(size),
        )  # fmt: skip
        self._clusters: Clusters | None = None

    def _start(self, coef: Array) -> Clusters:
        penalised, free = coef.copy(), self._free
        penalised[free] = 0.0
        members, starts = rank_clusters(penalised)
        columns = len(free) + np.arange(len(starts) - 1)
        column_of = np.full(len(coef), -1)
        column_of[free], column_of[members] = np.arange(len(free)), np.repeat(columns, np.diff(starts))
        self._ranking.lists[0, : len(columns)] = columns
        values = np.concatenate([coef[free], np.abs(coef[members[starts[:-1]]])])
        return factor_clusters(self._hessian, self._model, column_of, np.where(penalised < 0, -1.0, 1.0), values)

    def solve(self, coef: Array, gradient: Array, alpha: float, guess: Array | None = None) -> float:
        return self._follow(coef, gradient, np.array([alpha], dtype=float))[1]

    def follow(self, coef: Array, gradient: Array, alphas: Array, shifts: Array | None = None) -> Array:
        if shifts is not None:
            return super().follow(coef, gradient, alphas, shifts)
        return self._follow(coef, gradient, np.ascontiguousarray(alphas))[0]

    def _follow(self, coef: Array, gradient: Array, alphas: Array) -> tuple[Array, float]:
        """The minimisers, and the residual at the start."""
        self._clusters, goal = self._clusters or self._start(coef), self.goal
        state = self._hessian.operator, self._clusters, self._ranking, coef, gradient
        limits = goal.accuracy, goal.max_steps, goal.most_nonzero
        out, done, step, residuals = np.empty((len(alphas), len(coef))), 0, 0, []
        while True:
            checkpoint()
            done, step, residual = solve_clusters(*state, alphas, out, *limits, done, step)
            residuals.append(residual)
            if done == len(alphas) or (not step and np.count_nonzero(coef) > goal.most_nonzero):
                return out[:done], residuals[0]


class OwlDescent(DescentSolver):
    """A proximal gradient step finds the clusters, and a pass over them moves each to its best value."""

    def __init__(self, model: Model, weights: Array, free: Indices, goal: Goal, effort: Effort) -> None:
        super().__init__(model, goal, effort)
        self._norms, self._free, self._weights = model.norms, free, weights
        self._penalised = np.setdiff1d(np.arange(len(self._norms)), free)
        self._totals, self._slack = np.append(0, weights.cumsum()), goal.slack(self._norms, free)
        self._bound = float(np.mean(self._norms[self._penalised] ** 2))  # on the curvature along recent steps
        self._spare = np.zeros(self.hessian.image_size)

    def penalty(self, coef: Array) -> float:
        return float(owl_value(coef[self._penalised], self._weights))

    def sweep(self, state: Descent) -> float:
        coef, penalised, free = state.coef, self._penalised, self._free
        gradient = self.hessian.add_to(state.start_gradient.copy(), state.image)
        relative = np.ones(len(coef))
        while True:
            relative[free] = max(1, len(free)) * self._norms[free] ** 2 / self._bound * 2 + 1
            target = coef - gradient / (self._bound * relative)
            order = np.argsort(-np.abs(target[penalised]))
            target[penalised] = owl_prox(target[penalised], self._weights * (state.alpha / self._bound), order)
            step = target - coef
            image = self.hessian.image(step)
            if self.hessian.rise(step, self._spare, image) <= 0.9 * self._bound * (relative @ step**2):
                break
            self._bound *= 2
        allowed = self._slack.copy()
        allowed[penalised] += self.goal.accuracy * state.alpha * self._weights[0]
        residual = float((np.abs(step) * self._bound * relative / allowed).max())
        self._bound *= 0.95
        coef[:] = target
        state.image += image
        members, starts = _runs(target, penalised[order[: np.count_nonzero(target[penalised])]])
        sweep_clusters(
            self.hessian.operator, members, starts, self._totals, self._norms, coef, state.start_gradient, state.image,
            state.alpha, np.empty((3, len(starts)), dtype=np.int64), np.empty(len(starts) - 1), self._spare,
        )  # fmt: skip
        return residual
