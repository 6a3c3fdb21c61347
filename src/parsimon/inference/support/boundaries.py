"""Boundaries between the regions of an image or a graph that noise cannot make.

Once `lam` bounds the dual norm of the noise, it moves the difference between two regions' means, `v' noise`, by at
most `lam * penalty(v)`. That holds for every `v` at once, so it does not matter that the fit chose the regions.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import dijkstra

from parsimon.inference.support.noise import upper_quantile
from parsimon.penalties.differences.noise import noise_level, rounding_of
from parsimon.penalties.differences.structure import weighted_mean
from parsimon.penalties.fused.graph import Graph
from parsimon.runtime.threads import checkpoint
from parsimon.runtime.types import TINY, Array, Mask

ALLOWANCE = "noise that is correlated between neighbours"

_FEWEST_POINTS = 3  # of a region: an outlier may be a region of its own, and then leaves no residual
_CORRELATION_ERRORS = 3.0  # standard errors
_LEAST_CORRELATION = 0.1  # between neighbours: misplaced boundaries and faint regions leave less
_MARGIN = 1.8  # for the part of correlated noise that the regions still hold; set by simulation
_PATCH = 2.0  # times the root of the number of points: the size of a patch, whose noise keeps one sign in a draw


def _residuals(graph: Graph, y: Array, weights: Array, is_cut: Mask) -> Array:
    return np.where(weights > 0, y - graph.refit(y, weights, is_cut * np.int8(1)), 0.0)


def is_correlated(graph: Graph, y: Array, weights: Array, is_cut: Mask) -> bool:
    """Whether neighbours within these regions have like residuals. Ranks keep outliers from hiding it."""
    is_seen = weights > 0
    ends = graph.edges[~is_cut & is_seen[graph.edges].all(axis=1) & (graph.edges[:, 0] != graph.edges[:, 1])]
    residuals = (_residuals(graph, y, weights, is_cut) * np.sqrt(weights))[is_seen]
    if not len(ends) or np.ptp(residuals) <= rounding_of(y * np.sqrt(weights)):
        return False
    ordered, ranks = np.sort(residuals), np.zeros(len(y))
    ranks[is_seen] = np.searchsorted(ordered, residuals) + np.searchsorted(ordered, residuals, "right")
    # Among ties, ranks differ from region to region.
    first, second = _residuals(graph, ranks, 1.0 * is_seen, is_cut)[ends.T]
    correlation = 2 * (first @ second) / (first @ first + second @ second + TINY)
    return bool(correlation > max(_LEAST_CORRELATION, _CORRELATION_ERRORS / math.sqrt(len(ends))))


def _patch_flips(graph: Graph, rng: np.random.Generator) -> Array:
    """Random signs. Each point takes that of the nearest of some random centres, if it can reach one."""
    links = sp.csr_matrix((np.ones(len(graph.edges)), tuple(graph.edges.T)), (graph.size, graph.size))
    centres = rng.choice(graph.size, math.ceil(math.sqrt(graph.size) / _PATCH), replace=False)
    nearest = dijkstra(links, False, centres, return_predecessors=True, unweighted=True, min_only=True)[2]
    return rng.choice([-1.0, 1.0], graph.size)[np.where(nearest < 0, np.arange(graph.size), nearest)]


def firm_boundaries(graph: Graph, y: Array, weights: Array, is_cut: Mask, level: float) -> tuple[Mask, bool]:
    """Which of the edges `is_cut` stay cut once regions that may be equal have merged. `graph` has no sparsity.

    Also whether that allowed for correlated noise.
    """
    (first, second), y = graph.edges.T, y - weighted_mean(y, weights)
    seen = (weights[first] > 0) & (weights[second] > 0)
    spreads = np.sqrt(1 / weights[first[seen]] + 1 / weights[second[seen]])
    sigma = noise_level((y[first[seen]] - y[second[seen]]) / spreads, y * np.sqrt(weights))
    if not is_cut.any() or sigma == np.inf:
        return np.zeros(len(is_cut), dtype=bool), False

    def bound(sizes: Array, draw: Callable[[np.random.Generator], Array]) -> float:
        return upper_quantile(lambda rng: graph.empty(sizes * draw(rng), weights)[1], level / 2)

    lam = bound(sigma / np.sqrt(np.where(weights > 0, weights, np.inf)), lambda rng: rng.standard_normal(len(y)))
    is_cut = _merged(graph, y, weights, is_cut, lam)
    if is_cut.any():  # what is left over shows outliers and unequal variances, which raise the bound
        lam = max(lam, bound(_residuals(graph, y, weights, is_cut), lambda rng: 2.0 * rng.integers(2, size=len(y)) - 1))
        is_cut = _merged(graph, y, weights, is_cut, lam, _FEWEST_POINTS)
    if not (is_cut.any() and is_correlated(graph, y, weights, is_cut)):
        return is_cut, False
    while is_cut.any():  # regions that merge give back the noise that they had taken up
        raised = _MARGIN * bound(_residuals(graph, y, weights, is_cut), partial(_patch_flips, graph))
        lam, before = max(lam, raised), is_cut
        is_cut = _merged(graph, y, weights, is_cut, lam, _FEWEST_POINTS)
        if (is_cut == before).all():
            break
    return is_cut, True


def _merged(graph: Graph, y: Array, weights: Array, is_cut: Mask, lam: float, fewest: int = 1) -> Mask:
    while True:
        checkpoint()
        labels = graph.regions(is_cut * np.int8(1))[0]
        ends = labels[graph.edges]
        is_cut = (ends[:, 0] != ends[:, 1]) & (graph.edge_weights > 0)
        cut, mass = np.flatnonzero(is_cut), np.bincount(labels, weights) + 1e-100
        ends, means = ends[cut], np.bincount(labels, weights * y) / mass
        outlines = np.bincount(ends.ravel(), np.repeat(graph.edge_weights[cut], 2), len(mass))
        steps, is_tiny = np.abs(means[ends[:, 0]] - means[ends[:, 1]]), np.bincount(labels, weights > 0) < fewest
        weak = np.flatnonzero((steps <= lam * (outlines / mass)[ends].sum(axis=1)) | is_tiny[ends].any(axis=1))
        if not len(weak):
            return is_cut
        # The smaller region joins its likest neighbour, and no other, so that it bridges no real boundary.
        costs = steps[weak] ** 2 / (1 / mass)[ends[weak]].sum(axis=1)
        weak = weak[np.argsort(costs, kind="stable")]
        movers = ends[weak, mass[ends[weak]].argmin(axis=1)]
        leading = np.sort(np.unique(movers, return_index=True)[1])
        is_cut[cut[weak[leading[: 1 + len(leading) // 4]]]] = False
