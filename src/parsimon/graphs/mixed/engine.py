"""The mixed model on some rows: its path, and its refits."""

import copy
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.linalg import lapack

from parsimon.engine.composite import Composite, EmptyModel, Point
from parsimon.engine.face_fit import fit_subspace
from parsimon.engine.gap import GapCheck
from parsimon.engine.objective import Restriction
from parsimon.engine.path_loop import solve_path
from parsimon.engine.refit import finite_fit
from parsimon.engine.solution import Limits, Stretch
from parsimon.engine.witness import TIGHT, find_witness
from parsimon.graphs.base import REFIT_RIDGE, GraphEngine, GraphFit
from parsimon.graphs.mixed.exact import ExactLikelihood
from parsimon.graphs.mixed.likelihood import MixedLikelihood
from parsimon.graphs.mixed.objective import EdgeTerm, MixedObjective
from parsimon.graphs.mixed.pseudo import PseudoLikelihood
from parsimon.numerics.line_search import backtrack
from parsimon.numerics.subspace import Subspace
from parsimon.problems.base import single
from parsimon.quadratic.model import GRAM_LIMIT, Effort, Goal
from parsimon.runtime.cached import cached_property
from parsimon.runtime.errors import NoSolutionError
from parsimon.runtime.threads import serial_blas
from parsimon.runtime.types import Array, Indices

LIKELIHOODS: dict[str, type[MixedLikelihood]] = {"pseudo": PseudoLikelihood, "exact": ExactLikelihood}
_REFIT_STEPS = 100
_DEPENDENT = 1e-11  # of a unit diagonal: less curvature is rounding


def _descend(restriction: Restriction, coef: Array, step: Array, loss: float, decrement: float) -> tuple[Any, float]:
    return backtrack(
        lambda length: restriction.evaluate(coef + length * step),
        lambda trial, length: trial[0] <= loss - length * decrement / 10 + 1e-12,
    )


class MixedEngine(GraphEngine):
    """A fit's parameters are the model's matrix, in the features of `coding`."""

    def __init__(self, likelihood: MixedLikelihood, nodes: int, observations: float) -> None:
        self.likelihood, self.coding, self._nodes = likelihood, likelihood.coding, nodes
        self.node_of = self.coding.node_of
        self.objective = objective = MixedObjective(likelihood, nodes)
        term = EdgeTerm(objective.codes, nodes)
        self.observations, self.count, self.noise = observations, term.count, likelihood.counting
        gradient = objective.everything.full_gradient(np.zeros(objective.size))
        alpha_max = float(term.dual_norm(gradient[None])[0]) if term.count else 0.0
        self.alpha_max = alpha_max if alpha_max > 1e-14 else 0.0
        no_design: Any = None  # the engine reads a loss and units only to find the empty model, which is known
        self.composite = Composite(objective, term, no_design, no_design, np.zeros(0))
        empty = Point(self.alpha_max, term.free, np.zeros(len(term.free)))
        self.composite.empty = EmptyModel(empty, gradient, nodes, math.sqrt(2 * nodes), 0.0, True, None)
        self._last_refit = np.zeros(objective.size)

    def coords(self, edges: Indices) -> Indices:
        """The coefficients of these edges, and the free ones."""
        codes = np.sort(np.reshape(edges, (-1, 2)), axis=1) @ [self._nodes, 1]
        return np.flatnonzero(np.isin(self.objective.codes, np.append(codes, self._nodes**2)))

    def edges(self, coords: Indices) -> Indices:
        codes = np.unique(self.objective.codes[coords])
        return np.column_stack(np.divmod(codes[codes < self._nodes**2], self._nodes))

    def _fit(self, point: Point, gap: float, steps: int) -> Stretch:
        matrix = self.objective.restrict(point.coords).matrix(point.values)
        return single(point.alpha, GraphFit(self.edges(point.coords[point.values != 0]), matrix), gap, steps)

    def path(self, alphas: Array, limits: Limits, start: Point | None = None) -> Iterator[Stretch]:
        is_penalised = (alphas > 0) | (self.alpha_max == 0)
        if start is not None and start.alpha:
            start = self.composite.point(self.objective.everything.coefficients(start.values.parameters), start.alpha)
        else:
            start = None
        for stretch in solve_path(self.composite, alphas[is_penalised], limits, start):
            for i, gap in enumerate(stretch.gaps.tolist()):
                yield self._fit(stretch.point(i), gap, stretch.steps)
        if not is_penalised.all():
            yield from [self._unpenalised()] * np.count_nonzero(~is_penalised)

    def _unpenalised(self) -> Stretch:
        whole, size = self.objective.everything, self.objective.size
        if size > GRAM_LIMIT:
            raise ValueError(f"With alpha=0 the model has {size:,} parameters; the limit is {GRAM_LIMIT:,}.")
        values, _, is_bounded, _ = fit_subspace(whole, Subspace(whole.coords), np.zeros(size), self._nodes)
        if not is_bounded or not self.gap(values, 0.0) < 1e-6:
            raise NoSolutionError(
                "With alpha=0 there is no finite fit: some columns predict another perfectly, or a pair of levels "
                "never occurs. Use an alpha above zero."
            )
        return self._fit(Point(0.0, whole.coords, values), self.gap(values, 0.0), 1)

    def gap(self, coef: Array, alpha: float) -> float:
        """For each variable. At alpha 0, where no dual point is at hand, it is the largest entry of the gradient."""
        whole, term = self.objective.everything, self.composite.term
        if alpha == 0 or not term.count:
            return float(np.abs(whole.evaluate(coef)[1]).max(initial=0))
        norms, magnitude = np.ones(len(coef)), self.composite.empty.magnitude
        checked = GapCheck(whole, term, term, norms, magnitude).of(coef[None], np.array([alpha]))
        return float(checked.gaps[0]) / self._nodes

    def pattern(self, fit: GraphFit) -> bytes:
        return self.composite.term.face(self.objective.everything.coefficients(fit.parameters)).pattern

    def witness(self, point: Point) -> tuple[float, float, Indices, bool]:
        whole, term = self.objective.everything, self.composite.term
        coef, none = whole.coefficients(point.values.parameters), np.empty((0, 2), dtype=int)
        gap = self.gap(coef, point.alpha)
        if not term.count:
            return gap, 1.0 if gap <= TIGHT else -math.inf, none, True
        if point.alpha:
            witness = find_witness(self.composite, coef, point.alpha)
            coef, margin = witness.point.dense(len(coef)), float(witness.margin)
            coords = np.flatnonzero((term.pressure(witness.gradient, point.alpha) >= 1 - TIGHT) | (coef != 0))
        else:
            margin, coords = 1.0 if gap <= TIGHT else -math.inf, whole.coords
        if len(coords) > GRAM_LIMIT:
            return gap, margin, none, False
        if margin < 0 or not self.gap(coef, point.alpha) <= TIGHT:
            return gap, margin if margin < 0 else -math.inf, none, True
        if self.likelihood.counting == 1:  # the exact likelihood is strictly convex
            return gap, margin, none, True
        # Solutions differ only in edges that are at their thresholds, so curvature in all of those proves uniqueness.
        hessian = self.objective.restrict(coords).model(coef[coords]).gram
        scale = 1 / np.sqrt(hessian.diagonal() + 1e-300)
        hessian = hessian * scale * scale[:, None]
        if lapack.dpstrf(hessian, tol=_DEPENDENT)[2] == len(coords):
            return gap, margin, none, True
        values, vectors = np.linalg.eigh(hessian)
        flat = np.abs(vectors[:, values <= max(_DEPENDENT, values[0])]).max(axis=1)
        # Each conditional is strictly convex in its own node's terms, so a truly flat direction moves an edge.
        return gap, margin, self.edges(coords[flat > 1e-5]), True

    def refit(self, edges: Indices) -> tuple[Stretch, bool]:
        coords = self.coords(edges)
        restriction, subspace, start = self.objective.restrict(coords), Subspace(coords), np.zeros(len(coords))
        values, _, is_bounded, _ = fit_subspace(restriction, subspace, start, self._nodes)
        if not is_bounded:
            values = finite_fit(restriction, subspace, start, self.composite, 1 / (1 + self.observations))
        return self._fit(Point(0.0, coords, values), 0.0, 1), is_bounded

    def deviance(self, edges: Indices) -> float:
        """Where levels are separated the loss has an infimum but no minimiser, and the deviance is that infimum."""
        coords = self.coords(edges)
        dimension, weight = (
            len(coords) - len(self.composite.term.free),
            2 * self.observations / self.likelihood.counting,
        )
        chosen = coords[:dimension]
        regressors = np.bincount(np.append(self.objective.first[chosen], self.objective.second[chosen]))
        if regressors.max(initial=0) > self.observations / 2:  # near saturation the deviance says nothing
            return math.inf
        with serial_blas():
            return weight * self._least_loss(coords, 0.01 / weight)

    @cached_property
    def _ridged(self) -> MixedObjective:
        likelihood, own = copy.copy(self.likelihood), self.coding.continuous
        likelihood.moments = likelihood.moments.copy()
        likelihood.moments[own, own] += REFIT_RIDGE
        return MixedObjective(likelihood, self._nodes)

    def _least_loss(self, coords: Indices, precision: float) -> float:
        restriction, term = self._ridged.restrict(coords), self.composite.term.take(coords)
        coef, goal = np.zeros(len(coords)), Goal(0.0, 1e-9, 1e-9, 100, len(coords), precision)
        loss, gradient = restriction.evaluate(coef)
        if (warm := restriction.evaluate(self._last_refit[coords]))[0] < loss:
            coef, (loss, gradient) = self._last_refit[coords], warm
        for _ in range(_REFIT_STEPS if len(coords) else 0):
            target = coef.copy()
            term.solver(restriction.model(coef), goal, Effort()).solve(target, gradient.copy(), 0.0)
            step = target - coef
            decrement = float(-gradient @ step)
            trial, length = _descend(restriction, coef, step, loss, decrement)
            if trial is None:
                break
            coef, (loss, gradient) = coef + length * step, trial
            if decrement <= 10 * precision:
                self._last_refit = np.zeros(self.objective.size)
                self._last_refit[coords] = coef
                return loss
        return math.inf if len(coords) else loss
