"""The fused lasso along a chain: a graph for which most questions have a direct answer."""

from typing import Any

import numpy as np

from parsimon.penalties.differences.structure import SignalFit, plain
from parsimon.penalties.fused.congestion import RISE
from parsimon.penalties.fused.graph import Graph
from parsimon.penalties.fused.taut_string import TIE, denoise, descend_segments
from parsimon.penalties.l1.kernels import GRADIENT_ROUNDING
from parsimon.runtime.cached import cached_property
from parsimon.runtime.errors import check_count, check_number
from parsimon.runtime.jit import kernel
from parsimon.runtime.types import Array, Indices, Sparse


@kernel
def _densest_interval(z: Array, ends: Array, grounds: Array) -> float:
    """The largest `abs(sum(z))` of an interval, over the capacity of its two ends and its points' own.

    Dinkelbach's method: each scan finds the interval that most exceeds the present ratio, and takes its ratio.
    """
    ratio = 0.0
    for sign in (1.0, -1.0):
        for _ in range(200):
            best, best_ratio, total, capacity = 0.0, ratio, 0.0, ends[0]
            for i in range(len(z)):
                if ends[i] == 0 or total - ratio * capacity < -ratio * ends[i]:
                    total, capacity = 0.0, ends[i]
                total, capacity = total + sign * z[i], capacity + grounds[i]
                whole = capacity + ends[i + 1]
                if whole > 0 and total - ratio * whole > best:
                    best, best_ratio = total - ratio * whole, total / whole
            if best_ratio <= RISE * ratio:
                break
            ratio = best_ratio
    return ratio


class Chain(Graph):
    """First differences, followed by the rows `sparsity * I` if `sparsity` is positive.

    A missing point repeats the last observed value before it, or else the first. With sparsity that need not be
    optimal, and the rule of `Graph` applies.
    """

    is_line = is_connected = True

    def __init__(self, size: int, sparsity: float = 0.0) -> None:
        self.size, self.sparsity = check_count("size", size), check_number("sparsity", sparsity)
        self.edge_weights = np.broadcast_to(1.0, self.size - 1)

    @cached_property
    def edges(self) -> Indices:  # type: ignore[override]
        return np.column_stack([np.arange(self.size - 1), np.arange(1, self.size)])

    @property
    def positions(self) -> Array:
        return np.arange(self.size, dtype=float)

    def without_sparsity(self) -> "Chain":
        return Chain(self.size)

    def among(self, points: Indices) -> Sparse:
        return Chain(len(points)).matrix

    def _across_edges(self, theta: Array) -> Array:
        return theta[1:] - theta[:-1]

    def _components(self, joined: Array) -> Indices:
        return np.concatenate([[0], np.cumsum(~joined)])

    def _solve(
        self, y: Array, weights: Array | None, strength: float, tolerance: float | None, max_iter: int, warm: Any
    ) -> SignalFit:
        if self.sparsity and weights is not None and not weights.min() == weights.max() > 0:
            return super()._solve(y, weights, strength, tolerance, max_iter, warm)
        if weights is None or weights.all():
            values, gap = denoise(y, weights, strength)
        elif weights.any():
            observed = weights > 0
            values, gap = denoise(y[observed], weights[observed], strength)
            values = values[np.maximum(np.cumsum(observed) - 1, 0)]
        else:
            values, gap = np.zeros(self.size), 0.0
        if self.sparsity:
            # With equal weights, soft thresholding keeps the flow and its gap (Friedman and others 2007).
            threshold = strength * self.sparsity / (1.0 if weights is None else weights[0])
            values -= np.minimum(np.maximum(values, -threshold), threshold)
            values[np.abs(values) <= TIE * (threshold + threshold / self.sparsity)] = 0.0
        return SignalFit(values, gap, 1, None)

    def steepest(self, coef: Array, gradient: Array, strength: float, warm: Any) -> tuple[Array, float, Any]:
        direction, work = np.empty(self.size), np.empty(6 * self.size)
        count, largest = descend_segments(coef, gradient, strength, strength * self.sparsity, direction, work)
        return direction, 8 * GRADIENT_ROUNDING * (largest + strength * self.row_ends.degree) * (count + 1), None

    def dual_norm(self, z: Array) -> float:
        if not self.sparsity:
            return float(np.abs(np.cumsum(z - z.mean())).max())
        ends = np.ones(self.size + 1)
        ends[0] = ends[-1] = 0.0
        return _densest_interval(plain(z), ends, np.full(self.size, self.sparsity))

    def gauge(self, z: Array, signs: Array) -> float:
        if not self.sparsity:
            starts = np.append(0, np.flatnonzero(signs != 0) + 1)
            lengths = np.diff(starts, append=self.size)
            return float(np.abs(np.cumsum(z - np.repeat(np.add.reduceat(z, starts) / lengths, lengths))).max())
        z = z - self.refit(z, None, signs) if signs.any() else plain(z)
        is_zero = signs == 0
        ends = np.concatenate([[0.0], is_zero[: self.size - 1], [0.0]])
        return _densest_interval(z, ends, self.sparsity * is_zero[self.size - 1 :])
