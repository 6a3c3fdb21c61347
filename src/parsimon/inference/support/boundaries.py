"""Boundaries between the regions of an image or a graph that noise cannot make.

Once `lam` bounds the dual norm of the noise, it moves the difference between two regions' means, `v' noise`, by at
most `lam * penalty(v)`. That holds for every `v` at once, so it does not matter that the fit chose the regions.
"""

from collections.abc import Callable

import numpy as np

from parsimon.data.noise import Noise
from parsimon.inference.support.noise import upper_quantile
from parsimon.penalties.differences.noise import noise_level
from parsimon.penalties.differences.structure import weighted_mean
from parsimon.penalties.fused.graph import Graph
from parsimon.runtime.threads import checkpoint
from parsimon.runtime.types import Array, Mask


def firm_boundaries(graph: Graph, y: Array, weights: Array, is_cut: Mask, level: float) -> Mask:
    """Which of the edges `is_cut` stay cut once regions that may be equal have merged. `graph` has no sparsity."""
    (first, second), y = graph.edges.T, y - weighted_mean(y, weights)
    seen = (weights[first] > 0) & (weights[second] > 0)
    spreads = np.sqrt(1 / weights[first[seen]] + 1 / weights[second[seen]])
    sigma = noise_level((y[first[seen]] - y[second[seen]]) / spreads, y * np.sqrt(weights))
    if not is_cut.any() or sigma == np.inf:
        return np.zeros(len(is_cut), dtype=bool)

    def bound(noise: Callable[[np.random.Generator], Array]) -> float:
        return upper_quantile(lambda rng: graph.empty(noise(rng), weights)[1], level / 2)

    scales = sigma / np.sqrt(np.where(weights > 0, weights, np.inf))
    lam = bound(lambda rng: scales * rng.standard_normal(len(y)))
    is_cut = _merged(graph, y, weights, is_cut, lam)
    if is_cut.any():  # what is left over shows outliers and unequal variances, which raise the bound
        residuals = np.where(weights > 0, y - graph.refit(y, weights, is_cut * np.int8(1)), 0.0)
        lam = max(lam, bound(lambda rng: residuals * Noise(np.ones(len(y))).flips(rng)))
        # An outlier may be a region of its own, and then leaves no residual.
        is_cut = _merged(graph, y, weights, is_cut, lam, fewest=3)
    return is_cut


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
