"""Support for the edges of a graph, by two tests.

One holds all other nodes fixed, and needs many rows. The other regresses each node on those that a search finds for it,
and both ends must vouch for an edge. It needs fewer rows, and tells twins apart.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from parsimon.data.dense import DenseMatrix
from parsimon.data.design import Design, Units
from parsimon.graphs.base import Nodewise, pairs
from parsimon.graphs.holm import null_count
from parsimon.inference.support.candidates import Candidates
from parsimon.inference.support.edge_effects import edge_effects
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
from parsimon.inference.support.partials import Partials, Sampling, Sizes
from parsimon.inference.support.rate import ErrorRate
from parsimon.losses import LOSSES
from parsimon.penalties.items import membership
from parsimon.runtime.errors import Unsupported
from parsimon.runtime.types import Array, Indices, Mask

Edge = tuple[int, int]

_TWINS = 0.8  # a partial correlation past which a node's edges may be hard to tell from its neighbour's
_AMPLE = 20  # rows for each column: to hold all of them fixed then adds little to a variance
_COARSE_SHARE = 0.7  # of the level: Holm's rule spends all that it gets, and these tests hold only for many rows
_TELLING = 0.01  # the chance at which one test, picked beforehand, is not put down to noise


def _edge(first: int, second: int) -> Edge:
    return min(first, second), max(first, second)


class _Regressions:
    def __init__(self, rows: Nodewise) -> None:
        values, node_of, weights, noise, self._observations, self._categorical, _ = rows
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
    names, nodes, rows = problem.names, len(problem.names), problem.nodewise()
    position, given = {name: index for index, name in enumerate(names)}, problem.edge_weights
    strongest = [(position[source], position[target]) for source, target in fitted.structure]

    def named(edges: Any) -> list[tuple[Any, Any]]:
        return [(names[first], names[second]) for first, second in edges]

    is_allowed = np.broadcast_to(True if given is None else given < np.inf, (nodes, nodes))
    tests = (int(is_allowed.sum()) - nodes) // 2
    noise = problem.evident_noise if rows.estimated else None
    sampling, whole = Sampling(rows, noise), None
    with suppress(Unsupported):
        whole = sampling.whole()
    tested = whole if whole and sampling.has_single_columns and not whole.is_singular else None
    is_enough = tested and _needs_no_search(tested)
    examined = {} if is_enough else _examine(rows, sampling, strongest, is_allowed, rate, tests)
    firm, measured = _firm_edges(examined, rate, tests), dict[Edge, Sizes]()
    if tested:
        is_open = is_allowed if noise else is_allowed & _have_white_ends(examined, nodes)
        measured, alone = _given_all_others(tested, np.argwhere(np.triu(is_open, 1)), rate, tests)
        firm |= alone
    tail, partners = rate.tail(tests, len(firm)), _neighbours(sorted(firm), nodes)
    found = {node: judgement(own, partners[node], tail) for node, own in examined.items()}
    sets = {
        frozenset(twins): twins
        for node, own in found.items()
        for twins in ({_edge(node, other): chance for other, chance in parts.items()} for parts in own.twins)
    }
    twins = list(sets.values())
    placed = {edge for edges in twins for edge in edges}
    unlocated = sorted({_edge(node, other) for node, own in found.items() for other in own.unlocated} - placed)
    doubted = [edge for edge in strongest if edge not in firm]
    if tested and not found:
        chances = tested.rough_chances(
            np.array(doubted, dtype=int).reshape(-1, 2), _inflation(tested, measured.values())
        )
        reasons = [SHORT if chance < _TELLING else NOISE for chance in chances]
    else:
        reasons = [_reason(edge, found, named) for edge in doubted]
    support = replace(
        split(named(strongest), named(firm), rate.level, "edge", dict(zip(named(doubted), reasons, strict=True))),
        twins=list(map(named, twins)),
        probabilities=[list(edges.values()) for edges in twins],
        unlocated=named(unlocated),
        missed=named(sorted(firm - set(strongest))),
    )
    support = allowed_for(support, *([noise.whitening] if noise else (own.whitening for own in found.values())))
    if rows.noise is not None and len(rows.values) < problem.part.size:
        support = replace(
            support, allowance=f"{support.allowance or 'nothing'}, on the first {len(rows.values):,} rows"
        )
    likely = [*firm, *(next(iter(edges)) for edges in twins), *unlocated]

    def refit(with_twins: bool) -> Refitted:
        edges = np.array(likely if with_twins else [*(firm & set(strongest))], dtype=int).reshape(-1, 2)
        return problem.engine.refit(pairs(edges[:, 0], edges[:, 1], nodes))

    tail = rate.interval_tail(tests, len(firm))
    return Assessment(
        support, refit, partial(edge_effects, problem, support, sampling, whole, measured, examined, tail)
    )


def _needs_no_search(whole: Partials) -> bool:
    """A search only has a rough model of the errors in ordinal rows, so it serves just where it must."""
    return whole.is_coarse and whole.rows_per_column >= _AMPLE and np.abs(np.triu(whole.estimates, 1)).max() < _TWINS


def _neighbours(edges: list[Edge], nodes: int) -> list[list[int]]:
    neighbours: list[list[int]] = [[] for _ in range(nodes)]
    for first, second in edges:
        neighbours[first].append(second)
        neighbours[second].append(first)
    return neighbours


def _examine(
    rows: Nodewise, sampling: Sampling, strongest: list[Edge], is_allowed: Mask, rate: ErrorRate, tests: int
) -> dict[int, Examination]:
    """A node with no neighbour has nothing to vouch for, and may be constant."""
    regressions, examined = _Regressions(rows), {}
    for node, others in enumerate(_neighbours(strongest, len(is_allowed))):
        if not others:
            continue
        own = examined[node] = regressions.examine(node, others, is_allowed[node], rate, tests)
        if rows.estimated and own.members:  # the real rows say what the model's test is worth
            ends = np.array([(node, other) for other in own.members])
            chances = sampling.among([node, *own.members]).sizes(ends).chances
            for member, chance in zip(own.members.values(), chances.tolist(), strict=True):
                member.chances[SHORT] = max(member.chances[SHORT], chance)
    return examined


def _have_white_ends(examined: dict[int, Examination], nodes: int) -> Mask:
    """The pairs of which some end's regression has shown independent rows, and neither has shown dependent ones."""
    is_examined, is_dependent = np.zeros((2, nodes), dtype=bool)
    for node, own in examined.items():
        is_examined[node], is_dependent[node] = True, bool(own.whitening.stages)
    return (is_examined | is_examined[:, None]) & ~(is_dependent | is_dependent[:, None])


def _given_all_others(
    partials: Partials, candidates: Indices, rate: ErrorRate, tests: int
) -> tuple[dict[Edge, Sizes], set[Edge]]:
    """The sizes of the pairs that might pass, and those that do."""
    rough = partials.rough_chances(candidates)
    rate = replace(rate, level=rate.level * _COARSE_SHARE) if partials.is_coarse else rate
    close = candidates[rate.passes_alone(rough, tests, null_count(rough, tests))]
    if not len(close):
        return {}, set()
    sizes, edges = partials.sizes(close), [(first, second) for first, second in close.tolist()]
    measured = dict(zip(edges, map(Sizes._make, zip(*sizes, strict=True)), strict=True))
    nulls = null_count(partials.rough_chances(candidates, _inflation(partials, measured.values())), tests)
    return measured, set(compress(edges, rate.passes_alone(sizes.chances, tests, nulls)))


def _inflation(partials: Partials, measured: Iterable[Sizes]) -> float:
    """A usual pair's variance, over that in normal rows."""
    return float(np.median([size.errors**2 * partials.spare for size in measured] or 1.0))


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
