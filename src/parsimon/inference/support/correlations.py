"""The sizes of a graph's edges: partial correlations, with intervals on Fisher's scale."""

import math
from typing import Any

import numpy as np

from parsimon.data.whitening import Whitening, sums_by
from parsimon.graphs.base import Nodewise
from parsimon.inference.support.examination import Examination
from parsimon.inference.support.finding import IN_SET, MISSED, SUPPORTED, Effect, Support
from parsimon.inference.support.rate import ErrorRate
from parsimon.inference.support.sizes import errors_for
from parsimon.inference.support.unevenness import Unevenness
from parsimon.runtime.cached import cached_property
from parsimon.runtime.threads import checkpoint
from parsimon.runtime.types import EPS, TINY, Array, Indices

_ROWS_PER_COLUMN = 4  # with fewer, only the two ends' neighbours are held fixed, and not all the other nodes
_RIDGE = 1e-10  # on a unit diagonal, for columns that are dependent


def _inverted(columns: Array) -> tuple[Array, Array]:
    """The inverse of their Gram matrix once each has length 1, and its product with them."""
    columns = columns / np.sqrt(np.square(columns).sum(axis=1, keepdims=True) + TINY)
    inverse = np.linalg.inv(columns @ columns.T + _RIDGE * np.eye(len(columns)))
    return inverse, inverse @ columns


class _Partials:
    def __init__(self, rows: Nodewise, examined: dict[int, Examination]) -> None:
        self._rows, self._examined = rows, examined
        self._shares = rows.weights / rows.weights.sum()
        self._ends = np.searchsorted(np.sort(rows.node_of), np.arange(rows.node_of.max() + 2))
        self._order = np.argsort(rows.node_of, kind="stable")

    def columns(self, *nodes: int) -> Indices:
        return np.concatenate([self._order[self._ends[node] : self._ends[node + 1]] for node in nodes])

    def _rooted(self, columns: Any, whitening: Whitening) -> Array:
        """Those columns, and after them any constant, with each row times its root weight."""
        values = self._rows.values[:, columns].T
        if self._rows.noise is not None:
            values = np.vstack([values - (values @ self._shares)[:, None], np.ones(len(self._shares))])
        return whitening.columns((values * np.sqrt(self._shares))[:, None])[:, 0]

    @cached_property
    def _whole(self) -> tuple[Array, Array]:
        return _inverted(self._rooted(slice(None), Whitening()))

    def _residuals(self, edge: tuple[int, int], rivals: set[int], whitening: Whitening) -> tuple[Array, int]:
        """Of the two ends given other nodes but `rivals`, and how many columns that has used."""
        if not (rivals or whitening.stages) and _ROWS_PER_COLUMN * len(self._order) <= self._rows.observations:
            (inverse, products), pair = self._whole, self.columns(*edge)
        else:
            others = {node for end in edge if end in self._examined for node in self._examined[end].members}
            columns = self.columns(*edge, *others.difference(edge, rivals))
            (inverse, products), pair = _inverted(self._rooted(columns, whitening)), np.arange(2)
        residuals = np.linalg.solve(inverse[pair[:, None], pair], products[pair])
        return residuals / np.linalg.norm(residuals, axis=1, keepdims=True), len(inverse)

    def size(self, edge: tuple[int, int], rivals: set[int], tail: float, level: float) -> tuple[float, float, float]:
        """The partial correlation and its two ends. An edge that stands for a set is not adjusted for its `rivals`."""
        checkpoint()
        ends = (self._examined[end].search.likelihood for end in edge if end in self._examined)
        likelihood, noise = max(ends, key=lambda end: len(end.whitening.stages)), self._rows.noise
        whitening = Whitening() if likelihood.whitening.is_sorted else likelihood.whitening
        (first, second), used = self._residuals(edge, rivals, whitening)
        correlation = float(np.clip(first @ second, EPS - 1, 1 - EPS))
        spare, squares = max(likelihood.observations - used, 1.0), (first**2 + second**2) / 2
        influence = (first * second - correlation * squares) / (1 - correlation**2)
        blocks = [whitening.clusters.sets.labels if whitening.clusters else None, whitening.stretches]
        checks: list[Any] = [] if noise is None else [(influence, squares, noise.counts)]
        checks += [(sums_by(by, influence), sums_by(by, squares), 1.0) for by in blocks if by is not None]
        unevenness = [
            Unevenness(likelihood.observations * (terms**2 / counts).sum(), 1 / (shares**2 / counts).sum())
            for terms, shares, counts in checks
        ]
        half, centre = errors_for(tail, level, spare, unevenness) / math.sqrt(spare), math.atanh(correlation)
        return correlation, math.tanh(centre - half), math.tanh(centre + half)


def edge_effects(
    rows: Nodewise, names: Any, examined: dict[int, Examination], support: Support, rate: ErrorRate, tests: int
) -> list[Effect]:
    """For the edges whose ends are single columns of numbers."""
    position, partials = {name: node for node, name in enumerate(names)}, _Partials(rows, examined)
    tail, effects = rate.interval_tail(tests, len(support.supported) + len(support.missed)), []
    likeliest = {twins[0]: {position[end] for edge in twins for end in edge} for twins in support.twins}
    for status, edges in (SUPPORTED, support.supported), (MISSED, support.missed), (IN_SET, likeliest):
        for edge in edges:
            nodes = position[edge[0]], position[edge[1]]
            if len(partials.columns(*nodes)) == 2 and not any(node in rows.categorical for node in nodes):
                sizes = partials.size(nodes, likeliest.get(edge, set()), tail, rate.level)
                effects.append(Effect(edge, *sizes, status, edge))
    return effects
