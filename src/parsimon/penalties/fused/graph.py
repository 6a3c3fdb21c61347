"""The fused lasso on any graph."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from parsimon.penalties.differences.structure import (
    VALUE_ROUNDING,
    SignalFit,
    Structure,
    plain,
    weighted_mean,
    weights_or_ones,
)
from parsimon.penalties.fused.congestion import congestion
from parsimon.penalties.fused.flow_guess import EdgeRuns, guess_flow
from parsimon.penalties.fused.level_sets import LevelSets
from parsimon.penalties.fused.network import Arcs
from parsimon.penalties.l1.kernels import GRADIENT_ROUNDING
from parsimon.runtime.cached import cached_property
from parsimon.runtime.errors import check_count, check_number
from parsimon.runtime.jit import helper, kernel
from parsimon.runtime.types import Array, Indices, Mask, Sparse

_MEAN_ROUNDING = 1e-13  # of the mean of a long constant signal


@helper
def _root(labels: Indices, node: int) -> int:
    while labels[node] != node:
        labels[node] = labels[labels[node]]
        node = labels[node]
    return node


@helper
def join(labels: Indices, first: int, second: int) -> None:
    """Union and find. Every node points to an earlier one, so one pass then numbers the components in order."""
    first, second = _root(labels, first), _root(labels, second)
    labels[max(first, second)] = min(first, second)


@kernel
def _label(edges: Indices, joined: Mask, labels: Indices) -> None:
    for e in range(len(edges)):
        if joined[e]:
            join(labels, edges[e, 0], edges[e, 1])
    count = 0
    for node in range(len(labels)):
        if labels[node] == node:
            labels[node], count = count, count + 1
        else:
            labels[node] = labels[labels[node]]


def _checked_edges(edges: Indices, size: int) -> Indices:
    edges = np.asarray(edges) if np.size(edges) else np.empty((0, 2), np.int64)
    if edges.ndim != 2 or edges.shape[1] != 2 or edges.dtype.kind not in "iu":
        raise ValueError("edges must be pairs of whole numbers, one pair in each row.")
    if len(edges) and (edges.min() < 0 or edges.max() >= size):
        row, end = np.argwhere((edges < 0) | (edges >= size))[0]
        raise ValueError(f"Edge {row} leads to node {edges[row, end]}, but the nodes are 0 to {size - 1}.")
    return np.array(edges, np.int64, order="C")


class RowEnds(NamedTuple):
    """The rows of `D` that have a weight, each as the difference of two points. An end of -1 is the constant zero."""

    ends: Indices
    weights: Array
    typical_weight: float
    degree: float  # the most weight that meets at a point


class Graph(Structure):
    """A row `weight * (theta[j] - theta[i])` for each edge `(i, j)`, then `sparsity * I` if `sparsity` is positive.

    A missing point gets the least value that it has in any solution. If nothing in its component is observed, it
    gets the weighted mean of `y`, or zero with sparsity.
    """

    is_connected = False  # whether it is known to be

    def __init__(self, size: int, edges: Indices, edge_weights: Array | None = None, sparsity: float = 0.0) -> None:
        self.size, self.sparsity = check_count("size", size), check_number("sparsity", sparsity)
        self.edges = _checked_edges(edges, self.size)
        self.edge_weights = np.ones(len(self.edges)) if edge_weights is None else np.array(edge_weights, float)
        weights = self.edge_weights
        if weights.shape != (len(self.edges),) or not (np.isfinite(weights) & (weights >= 0)).all():
            raise ValueError("edge_weights must hold one finite, non-negative number for each edge.")

    @staticmethod
    def grid(shape: Sequence[int], sparsity: float = 0.0) -> "Graph":
        """Neighbours along each axis in turn, of an array in C order."""
        nodes = np.arange(math.prod(check_count("shape", length) for length in shape)).reshape(shape)
        firsts = [nodes[(slice(None),) * axis + (slice(-1),)].ravel() for axis in range(nodes.ndim)]
        seconds = [first + math.prod(shape[axis + 1 :]) for axis, first in enumerate(firsts)]
        graph = Graph(nodes.size, np.column_stack([np.concatenate(firsts), np.concatenate(seconds)]), None, sparsity)
        graph.is_connected = True
        return graph

    @property
    def changes(self) -> int:
        return len(self.edge_weights)

    @property
    def unit_strength(self) -> float:
        return 1 / float(self.edge_weights.max(initial=0) or 1)

    def without_sparsity(self) -> "Graph":
        return Graph(self.size, self.edges, self.edge_weights) if self.sparsity else self

    def among(self, points: Indices) -> Sparse:
        matrix = sp.csr_array(self.matrix[:, points])
        matrix.eliminate_zeros()
        return matrix[np.diff(matrix.indptr) == 2]

    def dimension(self, signs: Array) -> int:
        return int(self.regions(signs)[1].sum())

    @cached_property
    def _arcs(self) -> Arcs:
        return Arcs.of(self.size, self.edges, self.edge_weights * (self.edges[:, 0] != self.edges[:, 1]))

    @cached_property
    def _runs(self) -> EdgeRuns:
        return EdgeRuns.of(self.size, self.edges)

    @cached_property
    def row_ends(self) -> RowEnds:
        nodes, is_weighted = np.arange(self.size if self.sparsity else 0), self.edge_weights > 0
        ends = np.full((np.count_nonzero(is_weighted) + len(nodes), 2), -1)
        weights, count = np.full(len(ends), self.sparsity), len(ends) - len(nodes)
        ends[:count], ends[count:, 1] = self.edges.compress(is_weighted, axis=0), nodes
        weights[:count] = self.edge_weights[is_weighted]
        typical = np.sort(weights)[len(weights) // 2] if len(weights) else 1.0
        return RowEnds(ends, weights, typical, np.bincount(ends.ravel() + 1, weights.repeat(2), 2)[1:].max())

    def steepest(self, coef: Array, gradient: Array, strength: float, warm: Any) -> tuple[Array, float, Any]:
        """The direction of steepest descent of a function plus the penalty, its rounding, and the next `warm`.

        It is the proximal step from a point of the same face whose levels are too far apart to meet. The points
        lead `coef` and the function's `gradient`.
        """
        levels, ranks = np.unique(np.append(coef[: self.size], 0.0), return_inverse=True)
        spacing = 4 * (np.abs(gradient[: self.size]).max() + strength * self.row_ends.degree)
        spread = spacing * (ranks[:-1] - ranks[-1])
        fit = self.solve(spread - gradient[: self.size], None, strength, 0.0, warm=warm)
        return fit.values - spread, 2 * GRADIENT_ROUNDING * spacing * len(levels), fit.warm

    def _build_matrix(self) -> Sparse:
        entries, count = np.outer(self.edge_weights, [-1.0, 1.0]).ravel(), len(self.edges)
        matrix = sp.csr_array((entries, (np.arange(2 * count) // 2, self.edges.ravel())), (count, self.size))
        return sp.vstack([matrix, self.sparsity * sp.eye_array(self.size)], format="csr") if self.sparsity else matrix

    def _across_edges(self, theta: Array) -> Array:
        return theta[self.edges[:, 1]] - theta[self.edges[:, 0]]

    def _components(self, joined: Mask) -> Indices:
        labels = np.arange(self.size)
        _label(self.edges, joined, labels)
        return labels

    def differences(self, theta: Array) -> Array:
        theta = plain(theta)
        out = np.append(self._across_edges(theta), theta) if self.sparsity else self._across_edges(theta)
        out[np.abs(out) <= VALUE_ROUNDING * np.abs(theta).max()] = 0.0
        out[: self.changes] *= self.edge_weights
        out[self.changes :] *= self.sparsity
        return out

    def regions(self, signs: Array) -> tuple[Indices, Mask]:
        """The region of each node on a face, and whether each region is free rather than held at zero."""
        count = self.changes
        labels = self._components((signs[:count] == 0) & (self.edge_weights > 0))
        free = np.ones(labels.max() + 1, bool)
        if self.sparsity:
            free[labels[signs[count:] == 0]] = False
        return labels, free

    def basis(self, signs: Array) -> Sparse:
        labels, free = self.regions(signs)
        nodes = np.flatnonzero(free[labels])
        columns = (np.cumsum(free) - 1)[labels[nodes]]
        return sp.csr_array((np.ones(len(nodes)), (nodes, columns)), (self.size, int(free.sum())))

    def null_basis(self) -> Sparse:
        basis = self.basis(np.zeros(self.rows, np.int8))
        basis.data /= np.sqrt(np.bincount(basis.indices))[basis.indices]
        return basis

    def empty_values(self, y: Array, weights: Array | None) -> Array:
        if self.sparsity:
            return np.broadcast_to(0.0, self.size)
        if not self.is_connected:
            return super().empty_values(y, weights)
        level = y.mean() if weights is None else weighted_mean(y, weights)
        if abs(level - y[0]) <= _MEAN_ROUNDING * abs(level):
            level = y[0]
        return np.broadcast_to(level, self.size)

    def refit(self, y: Array, weights: Array | None, signs: Array, strength: float = 0.0) -> Array:
        """A region with no observed point gets the weighted mean of `y`, or zero with sparsity."""
        (labels, free), weights = self.regions(signs), weights_or_ones(weights, self.size)
        centre = 0.0 if self.sparsity else weighted_mean(y, weights)
        supply = weights * (y - centre)
        if strength:
            count = self.changes
            flow = strength * self.edge_weights * signs[:count]
            supply += np.bincount(self.edges[:, 0], flow, self.size) - np.bincount(self.edges[:, 1], flow, self.size)
            supply -= strength * self.sparsity * signs[count:] if self.sparsity else 0.0
        mass = np.bincount(labels, weights)
        return (centre + np.bincount(labels, supply) / np.where(free & (mass > 0), mass, np.inf))[labels]

    def gauge(self, z: Array, signs: Array) -> float:
        count = self.changes
        capacity = self._arcs.weight[self._arcs.forward] * (signs[:count] == 0)
        ground = self.sparsity * (signs[count:] == 0) if self.sparsity else np.zeros(self.size)
        return congestion(self._arcs, self._arcs.spread(capacity), ground, z - self.refit(z, None, signs))

    def _solve(
        self, y: Array, weights: Array | None, strength: float, tolerance: float | None, max_iter: int, warm: Any
    ) -> SignalFit:
        weights, arcs = weights_or_ones(weights, self.size), self._arcs
        centre = 0.0 if self.sparsity else weighted_mean(y, weights)
        if strength == 0:
            return SignalFit(np.where(weights > 0, y, centre), 0.0, 0, None)
        if tolerance is None:
            tolerance = self._default_tolerance(y, weights)
        y, capacity = np.where(weights > 0, y - centre, 0.0), strength * arcs.weight[arcs.forward]
        guess = guess_flow(self._runs, y, weights, capacity, strength * self.sparsity, warm)
        search = LevelSets(arcs, y, centre, weights, strength, self.sparsity, arcs.spread(guess, -1.0))
        gap, rounds = search.run(tolerance, max_iter)
        return SignalFit(centre + search.values, gap, rounds, (search.fractions(), search.values))
