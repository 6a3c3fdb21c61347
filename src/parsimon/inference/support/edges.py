"""Support for the edges of a graph: each node is regressed on the others, and both ends must vouch for an edge."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from parsimon.data.dense import DenseMatrix
from parsimon.data.design import Design, Units
from parsimon.engine.composite import Point
from parsimon.engine.face_fit import fit_subspace
from parsimon.engine.solution import Limits
from parsimon.graphs.base import GraphData, GraphFit, GraphProblem
from parsimon.graphs.gaussian.data import GaussianData
from parsimon.graphs.gaussian.problem import GaussianProblem
from parsimon.graphs.mixed.problem import MixedData, MixedProblem
from parsimon.inference.support.candidates import Candidates
from parsimon.inference.support.columns import membership
from parsimon.inference.support.finding import NOISE, Assessment, reason, split
from parsimon.inference.support.judge import Judgement, judge
from parsimon.inference.support.likelihoods import likelihood_of
from parsimon.inference.support.refit import finite_fit, warn_of_separation
from parsimon.losses import LOSSES
from parsimon.numerics.subspace import Subspace
from parsimon.runtime.errors import NoSolutionError
from parsimon.runtime.types import Array, Indices, Mask

Edge = tuple[int, int]


def _edge(first: int, second: int) -> Edge:
    return min(first, second), max(first, second)


class _Regressions:
    """`values` has columns for each node, which are indicators for the nodes in `categorical`."""

    def __init__(
        self,
        values: Array,
        node_of: Indices,
        weights: Array,
        counts: Array | None,
        observations: float,
        categorical: set[int],
    ) -> None:
        matrix, intercept = DenseMatrix(values), counts is not None
        self._units = Units.of(matrix.summarise(weights, True), True, True) if intercept else Units(len(node_of), False)
        self._matrix, self._values, self._weights, self._observations = matrix, values, weights, observations
        self.nodes, self._categorical = int(node_of.max()) + 1, categorical
        parts = membership(np.append(node_of, np.full(int(intercept), -1)), self.nodes)
        self._candidates = Candidates(
            parts, np.ones(self.nodes, dtype=bool), np.arange(len(node_of), parts.shape[1]), counts
        )

    def judge(self, node: int, neighbours: list[int], is_allowed: Mask, level: float, tests: int) -> Judgement:
        if not neighbours:  # nothing to vouch for, and the node may be constant
            return Judgement()
        columns = self._candidates.columns(node)
        if node in self._categorical:
            targets = self._values[:, columns[self._values[:, columns].any(axis=0)]]
            name, targets = ("multinomial", targets) if targets.shape[1] > 2 else ("logistic", targets[:, :1])
        else:
            name, targets = "squared", self._matrix.columns(columns, self._units.shift, self._units.scale).T
        loss, design = LOSSES[name](targets, self._weights), Design(self._matrix, self._units, targets.shape[1])
        start = np.zeros((self._units.width, loss.outputs))
        if loss.for_classes:
            start[-1] = loss.best_constant()
        candidates = replace(self._candidates, is_eligible=is_allowed & (np.arange(self.nodes) != node))
        return judge(
            likelihood_of(design, loss, self._observations, start.ravel()), candidates, neighbours, level, tests
        )


def _regressions(data: GraphData, problem: GraphProblem) -> _Regressions | str:
    """Or else why there can be none."""
    rows, size = data.rows, problem.observations
    weights = data.weights[rows]
    counts = weights if data.are_counts else np.ones(len(rows))
    if isinstance(data, MixedData):
        return _Regressions(data.indicators[rows], data.layout.sources, weights, counts, size, set(data.layout.levels))
    assert isinstance(data, GaussianData) and isinstance(problem, GaussianProblem)
    if not (data.is_precomputed or data.is_chunked):
        return _Regressions(data.values[rows], data.node_of, weights, counts, size, set())
    if math.isnan(size):
        return "a precomputed matrix needs n_samples"
    sizes, vectors = np.linalg.eigh(problem.sample)
    if sizes[0] < -1e-5 * sizes[-1]:
        return "no data have this covariance matrix, which is indefinite"
    root = (vectors * np.sqrt(np.maximum(sizes, 0) * len(sizes))).T  # rows with this covariance; the mean cost one
    return _Regressions(root, problem.thresholds.node_of, np.ones(len(root)), None, size - 1, set())


def assess_edges(data: GraphData, problem: GraphProblem, strongest: list[Edge], level: float) -> Assessment:
    """`strongest` has the fit's edges in the order of `structure_`."""
    names, nodes, regressions = data.names, len(data.names), _regressions(data, problem)

    def named(edges: Any) -> list[tuple[Any, Any]]:
        return [(names[first], names[second]) for first, second in edges]

    if isinstance(regressions, str):
        support = replace(split(named(strongest), [], level, "edge"), untested=regressions)
        return Assessment(support.without_tests(), lambda _: _refit(problem, []))
    given = getattr(data, "edge_weights", None)
    is_allowed = np.broadcast_to(True if given is None else given < np.inf, (nodes, nodes))
    tests = (int(is_allowed.sum()) - nodes) // 2
    neighbours: list[list[int]] = [[] for _ in range(nodes)]
    for first, second in strongest:
        neighbours[first].append(second)
        neighbours[second].append(first)
    found = [regressions.judge(node, neighbours[node], is_allowed[node], level, tests) for node in range(nodes)]
    # With heavy tails, a true edge makes the noise uneven in one of its two regressions, so one end may fail that test.
    firm = {
        _edge(node, other)
        for node in range(nodes)
        for other in found[node].firm
        if node in found[other].firm + found[other].fragile
    }
    twins = {frozenset(edges): edges for edges in _twin_edges(found)}
    reasons = {named([edge])[0]: _reason(edge, found, named) for edge in strongest if edge not in firm}
    support = split(named(strongest), named(firm), level, "edge", reasons)
    support = replace(support, twins=list(map(named, twins.values())), missed=named(sorted(firm - set(strongest))))
    likely = [*firm, *(edges[0] for edges in twins.values())]
    return Assessment(support, lambda with_twins: _refit(problem, likely if with_twins else [*(firm & set(strongest))]))


def _twin_edges(found: list[Judgement]) -> list[list[Edge]]:
    return [[_edge(node, other) for other in others] for node, own in enumerate(found) for others in own.twins.values()]


def _reason(edge: Edge, found: list[Judgement], named: Callable[[Any], list[Any]]) -> str:
    doubts = [(node, found[node].doubts[other]) for node, other in (edge, edge[::-1]) if other in found[node].doubts]
    node, (wording, others) = max(doubts, key=lambda pair: (bool(pair[1].others), pair[1].wording != NOISE))
    return reason(wording, named(_edge(node, other) for other in others))


def _refit(problem: GraphProblem, edges: list[Edge]) -> GraphFit:
    first, second = np.array(edges, dtype=int).reshape(-1, 2).T
    if isinstance(problem, GaussianProblem):
        weights = np.full((len(problem.thresholds.unit),) * 2, np.inf)
        weights[first, second] = weights[second, first] = 0.0
        free = replace(problem, thresholds=problem.thresholds._replace(weights=weights))
        try:
            (found,) = free.path(np.ones(1), Limits(1e-12))
        except NoSolutionError:
            raise NoSolutionError(
                "The supported graph has no fit without a penalty: some variable is an exact combination of its "
                "neighbours. Drop one of them."
            ) from None
        return found._replace(alpha=0.0)
    assert isinstance(problem, MixedProblem)
    coords = problem.coords(np.column_stack([first, second]))
    restriction, subspace, start = problem.objective.restrict(coords), Subspace(coords), np.zeros(len(coords))
    values, _, is_bounded, _ = fit_subspace(restriction, subspace, start, problem.engine.empty.scale)
    if not is_bounded:
        warn_of_separation()
        values = finite_fit(restriction, subspace, start, problem.engine, 1 / (1 + problem.observations))
    return problem._fit(Point(0.0, coords, values), 0.0, 1)
