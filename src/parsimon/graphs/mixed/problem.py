"""The mixed model on some rows: its path, and its refits."""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from parsimon.data.layout import Layout
from parsimon.engine.composite import Composite, EmptyModel, Point
from parsimon.engine.face_fit import fit_subspace
from parsimon.engine.gap import GapCheck
from parsimon.engine.path_loop import solve_path
from parsimon.engine.solution import Limits
from parsimon.graphs.base import REFIT_RIDGE, GraphData, GraphFit, GraphProblem, Refit
from parsimon.graphs.mixed.coding import Coding
from parsimon.graphs.mixed.exact import ExactLikelihood
from parsimon.graphs.mixed.likelihood import MixedLikelihood
from parsimon.graphs.mixed.objective import EdgeTerm, MixedObjective
from parsimon.graphs.mixed.pseudo import PseudoLikelihood
from parsimon.numerics.subspace import Subspace
from parsimon.problems.weights import effective_rows
from parsimon.quadratic.model import GRAM_LIMIT, Effort, Goal
from parsimon.runtime.errors import NoSolutionError
from parsimon.runtime.threads import serial_blas
from parsimon.runtime.types import Array, Indices, Mask

LIKELIHOODS: dict[str, type[MixedLikelihood]] = {"pseudo": PseudoLikelihood, "exact": ExactLikelihood}
_REFIT_STEPS = 100


class MixedProblem(GraphProblem):
    """A fit's parameters are the model's matrix, in the features of `coding`."""

    def __init__(self, likelihood: MixedLikelihood, nodes: int, observations: float) -> None:
        self.likelihood, self.coding, self._nodes = likelihood, likelihood.coding, nodes
        self.objective = objective = MixedObjective(likelihood, nodes)
        term = EdgeTerm(objective.codes, nodes)
        self.observations, self.count, self.noise = observations, term.count, likelihood.counting
        gradient = objective.everything.full_gradient(np.zeros(objective.size))
        alpha_max = float(term.dual_norm(gradient[None])[0]) if term.count else 0.0
        self.alpha_max = alpha_max if alpha_max > 1e-14 else 0.0
        no_design: Any = None  # the engine reads a loss and units only to find the empty model, which is known
        self.engine = Composite(objective, term, no_design, no_design, np.zeros(0))
        empty = Point(self.alpha_max, term.free, np.zeros(len(term.free)))
        self.engine.empty = EmptyModel(empty, gradient, nodes, math.sqrt(2 * nodes), 0.0, True, None)
        self._last_refit = np.zeros(objective.size)

    def coords(self, edges: Indices) -> Indices:
        """The coefficients of these edges, and the free ones."""
        codes = np.sort(np.reshape(edges, (-1, 2)), axis=1) @ [self._nodes, 1]
        return np.flatnonzero(np.isin(self.objective.codes, np.append(codes, self._nodes**2)))

    def edges(self, coords: Indices) -> Indices:
        codes = np.unique(self.objective.codes[coords])
        return np.column_stack(np.divmod(codes[codes < self._nodes**2], self._nodes))

    def _fit(self, point: Point, gap: float, steps: int) -> GraphFit:
        matrix = self.objective.restrict(point.coords).matrix(point.values)
        return GraphFit(point.alpha, self.edges(point.coords[point.values != 0]), matrix, gap, steps)

    def path(self, alphas: Array, limits: Limits) -> Iterator[GraphFit]:
        is_penalised = (alphas > 0) | (self.alpha_max == 0)
        for stretch in solve_path(self.engine, alphas[is_penalised], limits):
            for i, gap in enumerate(stretch.gaps.tolist()):
                yield self._fit(stretch.point(i), gap, stretch.steps)
        if not is_penalised.all():
            yield from [self._unpenalised()] * np.count_nonzero(~is_penalised)

    def _unpenalised(self) -> GraphFit:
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
        whole, term = self.objective.everything, self.engine.term
        if alpha == 0 or not term.count:
            return float(np.abs(whole.evaluate(coef)[1]).max(initial=0))
        norms, magnitude = np.ones(len(coef)), self.engine.empty.magnitude
        checked = GapCheck(whole, term, term, norms, magnitude).of(coef[None], np.array([alpha]))
        return float(checked.gaps[0]) / self._nodes

    def is_same_pattern(self, first: GraphFit, second: GraphFit) -> bool:
        faces = [
            self.engine.term.face(self.objective.everything.coefficients(fit.parameters)) for fit in (first, second)
        ]
        return faces[0].pattern == faces[1].pattern

    def refit(self, edges: Indices) -> Refit:
        """Where levels are separated the loss has an infimum but no minimiser, and the deviance is that infimum."""
        coords = self.coords(edges)
        dimension, weight = len(coords) - len(self.engine.term.free), 2 * self.observations / self.likelihood.counting
        chosen = coords[:dimension]
        regressors = np.bincount(np.append(self.objective.first[chosen], self.objective.second[chosen]))
        if regressors.max(initial=0) > self.observations / 2:  # near saturation the deviance says nothing
            return Refit(math.inf, dimension)
        with serial_blas():
            return Refit(weight * self._least_loss(coords, 0.01 / weight), dimension)

    @cached_property
    def _ridged(self) -> MixedObjective:
        likelihood, own = copy.copy(self.likelihood), self.coding.continuous
        likelihood.moments = likelihood.moments.copy()
        likelihood.moments[own, own] += REFIT_RIDGE
        return MixedObjective(likelihood, self._nodes)

    def _least_loss(self, coords: Indices, precision: float) -> float:
        restriction, term = self._ridged.restrict(coords), self.engine.term.take(coords)
        coef, goal = np.zeros(len(coords)), Goal(0.0, 1e-9, 1e-9, 100, len(coords), precision)
        loss, gradient = restriction.evaluate(coef)
        if (warm := restriction.evaluate(self._last_refit[coords]))[0] < loss:
            coef, (loss, gradient) = self._last_refit[coords], warm
        for _ in range(_REFIT_STEPS if len(coords) else 0):
            target = coef.copy()
            term.solver(restriction.model(coef), goal, Effort()).solve(target, gradient.copy(), 0.0)
            step = target - coef
            decrement = -gradient @ step
            while not (trial := restriction.evaluate(coef + step))[0] <= loss + gradient @ step / 10 + 1e-12:
                step /= 2
            coef, (loss, gradient) = coef + step, trial
            if decrement <= 10 * precision:
                self._last_refit = np.zeros(self.objective.size)
                self._last_refit[coords] = coef
                return loss
        return math.inf if len(coords) else loss


@dataclass
class MixedData(GraphData):
    indicators: Array
    layout: Layout
    likelihood: str
    is_signed: Mask  # which nodes have two ends that are not mere labels

    def observations(self, rows: Indices) -> float:
        """Weights that favour a rare level leave its column with fewer rows, in effect. The fewest count."""
        weights, observations = self.weights[rows], super().observations(rows)
        if self.are_counts or not np.ptp(weights):
            return observations
        for node in self.layout.levels:
            own = self.indicators[np.ix_(rows, self.layout.sources == node)]
            squares = ((own - np.average(own, axis=0, weights=weights)) ** 2).sum(axis=1)
            observations = min(observations, effective_rows(weights, squares))
        return observations

    def problem(self, rows: Indices | None = None) -> MixedProblem:
        rows = self.rows if rows is None else rows[self.weights[rows] > 0]
        indicators, weights = self.indicators[rows], self.weights[rows] / self.weights.max()
        is_categorical = np.isin(np.arange(self.layout.count), list(self.layout.levels))
        coding = Coding.of(indicators, weights, self.layout.sources, is_categorical)
        likelihood = LIKELIHOODS[self.likelihood](coding, coding.features(indicators), weights)
        return MixedProblem(likelihood, len(self.names), self.observations(rows))

    def held_out(self, problem: MixedProblem, rows: Indices) -> Callable[[GraphFit], float] | None:
        """A row with a level that the fit never saw has an infinite loss at every alpha, so it is left out."""
        coding = problem.coding
        if not len(rows := rows[coding.is_known(self.indicators[rows])]):
            return None
        likelihood = LIKELIHOODS[self.likelihood](coding, coding.features(self.indicators[rows]), self.weights[rows])
        return lambda fit: likelihood.evaluate(fit.parameters)[0]
