"""Support for the edges of a graph: each node is regressed on the others, and both ends must vouch for an edge."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from parsimon.data.dense import DenseMatrix
from parsimon.data.design import Design, Units
from parsimon.graphs.base import Nodewise, pairs
from parsimon.inference.support.candidates import Candidates
from parsimon.inference.support.correlations import edge_effects
from parsimon.inference.support.examination import Examination, examine
from parsimon.inference.support.finding import (
    FEW_ROWS,
    NOISE,
    SHORT,
    Assessment,
    Fitted,
    Refitted,
    allowed_for,
    reason,
    split,
)
from parsimon.inference.support.judge import Judgement, judgement
from parsimon.inference.support.likelihoods import likelihood_of
from parsimon.inference.support.rate import ErrorRate
from parsimon.losses import LOSSES
from parsimon.penalties.items import membership
from parsimon.runtime.types import Array, Mask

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
        self._norms: list[Array] = []

    def examine(self, node: int, neighbours: list[int], is_allowed: Mask, rate: ErrorRate, tests: int) -> Examination:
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
        likelihood = likelihood_of(design, loss, self._observations, start.ravel(), self._norms)
        return examine(likelihood, candidates, neighbours, rate, tests, regressions=self.nodes)


def assess_edges(fitted: Fitted, rate: ErrorRate) -> Assessment:
    problem = fitted.problem
    names, nodes, regressions = problem.names, len(problem.names), _Regressions(rows := problem.nodewise())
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
    # A node with no neighbour has nothing to vouch for, and may be constant.
    examined = {
        node: regressions.examine(node, others, is_allowed[node], rate, tests)
        for node, others in enumerate(neighbours)
        if others
    }
    firm = _firm_edges(examined, rate, tests)
    tail = rate.tail(tests, len(firm))
    found = {
        node: judgement(own, [other for other in own.members if _edge(node, other) in firm], tail)
        for node, own in examined.items()
    }
    sets = {
        frozenset(twins): twins
        for node, own in found.items()
        for twins in ({_edge(node, other): chance for other, chance in parts.items()} for parts in own.twins)
    }
    twins = list(sets.values())
    placed = {edge for edges in twins for edge in edges}
    unlocated = sorted({_edge(node, other) for node, own in found.items() for other in own.unlocated} - placed)
    reasons = {named([edge])[0]: _reason(edge, found, named) for edge in strongest if edge not in firm}
    support = replace(
        split(named(strongest), named(firm), rate.level, "edge", reasons),
        twins=list(map(named, twins)),
        probabilities=[list(edges.values()) for edges in twins],
        unlocated=named(unlocated),
        missed=named(sorted(firm - set(strongest))),
    )
    support = allowed_for(support, *(own.whitening for own in found.values()))
    if rows.noise is not None and len(rows.values) < problem.part.size:
        support = replace(
            support, allowance=f"{support.allowance or 'nothing'}, on the first {len(rows.values):,} rows"
        )
    likely = [*firm, *(next(iter(edges)) for edges in twins), *unlocated]

    def refit(with_twins: bool) -> Refitted:
        edges = np.array(likely if with_twins else [*(firm & set(strongest))], dtype=int).reshape(-1, 2)
        return problem.engine.refit(pairs(edges[:, 0], edges[:, 1], nodes))

    return Assessment(support, refit, partial(edge_effects, rows, names, examined, support, rate, tests))


def _firm_edges(examined: dict[int, Examination], rate: ErrorRate, tests: int) -> set[Edge]:
    edges, chances, risks = [], [], []
    for node, own in examined.items():
        for other, near in own.members.items():
            if other < node or other not in examined or (far := examined[other].members.get(node)) is None:
                continue
            # With heavy tails, a true edge makes the noise uneven in one of its regressions, so one may fail that test.
            either = min(end.chances.get(FEW_ROWS, 0.0) for end in (near, far))
            both = [chance for end in (near, far) for test, chance in end.chances.items() if test != FEW_ROWS]
            edges.append((node, other))
            chances.append(max(either, *both))
            risks.append(max(near.risk, far.risk))
    return set(compress(edges, rate.passes(np.array(chances), np.array(risks), tests)))


def _reason(edge: Edge, found: dict[int, Judgement], named: Callable[[Any], list[Any]]) -> str:
    """The more telling of its two ends' doubts."""
    doubts = [(node, found[node].doubts[other]) for node, other in (edge, edge[::-1])]
    node, doubt = max(
        doubts, key=lambda pair: (bool(pair[1].others), pair[1].wording not in (NOISE, SHORT), pair[1].wording != NOISE)
    )
    return reason(doubt.wording, named(_edge(node, other) for other in doubt.others))
