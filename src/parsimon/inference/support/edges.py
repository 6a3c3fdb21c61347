"""Support for the edges of a graph: each node is regressed on the others, and both ends must vouch for an edge."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from parsimon.data.dense import DenseMatrix
from parsimon.data.design import Design, Units
from parsimon.graphs.base import Nodewise, pairs
from parsimon.inference.support.candidates import Candidates
from parsimon.inference.support.finding import NOISE, Assessment, Fitted, Refitted, reason, split
from parsimon.inference.support.judge import Judgement, judge
from parsimon.inference.support.likelihoods import likelihood_of
from parsimon.losses import LOSSES
from parsimon.penalties.items import membership
from parsimon.runtime.types import Mask

Edge = tuple[int, int]


def _edge(first: int, second: int) -> Edge:
    return min(first, second), max(first, second)


class _Regressions:
    def __init__(self, rows: Nodewise) -> None:
        values, node_of, weights, noise, self._observations, self._categorical = rows
        matrix, intercept = DenseMatrix(values), noise is not None
        self._units = Units.of(matrix.summarise(weights, True), True, True) if intercept else Units(len(node_of), False)
        self._matrix, self._values, self._weights, self.nodes = matrix, values, weights, int(node_of.max()) + 1
        parts = membership(np.append(node_of, np.full(int(intercept), -1)), self.nodes)
        fixed = np.arange(len(node_of), parts.shape[1])
        self._candidates = Candidates(parts, np.ones(self.nodes, dtype=bool), fixed, noise)

    def judge(self, node: int, neighbours: list[int], is_allowed: Mask, level: float, tests: int) -> Judgement:
        if not neighbours:  # nothing to vouch for, and the node may be constant
            return Judgement()
        columns = self._candidates.columns(node)
        if node in self._categorical:
            targets = self._values[:, columns[self._values[:, columns].any(axis=0)]]
            name, targets = ("multinomial", targets) if targets.shape[1] > 2 else ("logistic", targets[:, :1])
        else:
            name, targets = "squared", self._matrix.columns(columns, self._units.shift, self._units.scale).T
        loss, design = LOSSES[name].on(targets, self._weights), Design(self._matrix, self._units, targets.shape[1])
        start = np.zeros((self._units.width, loss.outputs))
        if loss.for_classes:
            start[-1] = loss.best_constant()
        candidates = replace(self._candidates, is_eligible=is_allowed & (np.arange(self.nodes) != node))
        return judge(
            likelihood_of(design, loss, self._observations, start.ravel()), candidates, neighbours, level, tests
        )


def assess_edges(fitted: Fitted, level: float) -> Assessment:
    problem = fitted.problem
    names, nodes, regressions = problem.names, len(problem.names), _Regressions(problem.nodewise())
    position, given = {name: index for index, name in enumerate(names)}, problem.edge_weights
    strongest = [(position[source], position[target]) for source, target in fitted.structure]

    def named(edges: Any) -> list[tuple[Any, Any]]:
        return [(names[first], names[second]) for first, second in edges]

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

    def refit(with_twins: bool) -> Refitted:
        edges = np.array(likely if with_twins else [*(firm & set(strongest))], dtype=int).reshape(-1, 2)
        return problem.engine.refit(pairs(edges[:, 0], edges[:, 1], nodes))

    return Assessment(support, refit)


def _twin_edges(found: list[Judgement]) -> list[list[Edge]]:
    return [[_edge(node, other) for other in others] for node, own in enumerate(found) for others in own.twins.values()]


def _reason(edge: Edge, found: list[Judgement], named: Callable[[Any], list[Any]]) -> str:
    doubts = [(node, found[node].doubts[other]) for node, other in (edge, edge[::-1]) if other in found[node].doubts]
    node, (wording, others) = max(doubts, key=lambda pair: (bool(pair[1].others), pair[1].wording != NOISE))
    return reason(wording, named(_edge(node, other) for other in others))
