"""Total variation on a graph, by cutting pieces at their own level (Hochbaum 2001, Chambolle and Darbon 2009).

The dual variable is a flow, which is full on each edge that leads down. A piece is flat if a flow inside it can
balance its residuals. Otherwise the minimum cut parts the nodes above its level from the rest, and each side is a
problem of its own. The first pieces are a guess: where a cut turns out to lead up, it is opened and solved again.
Each such round maximises the dual over the open edges.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from parsimon.penalties.fused.max_flow import is_stranded, mark_cut, max_flow
from parsimon.penalties.fused.network import Arcs, Network, connect, leaving, route_on_trees, signed
from parsimon.runtime.jit import helper, kernel, span
from parsimon.runtime.threads import checkpoint, cores, map_threads
from parsimon.runtime.types import EPS, Array, Indices

_NODES_PER_CALL = 100_000  # after which Python gets a chance to see Ctrl-C
_NODES_PER_THREAD = 8_000
_ROUNDS_FOR_EXACTNESS = 100
_SUM_ROUNDING = 16 * EPS  # of the sizes of a sum's terms
_FULL = 1 - 1e-10  # of its capacity: an arc that is short of it by the rounding of many pushes is full


class _Levels(NamedTuple):
    y: Array
    weights: Array
    capacity: Array  # strength times weight, for each arc
    shrink: float  # strength times sparsity
    resolution: float  # levels closer than this are tied
    values: Array
    supply: Array  # weighted y, less what leaves through cuts
    cut: Array  # 1 for a closed arc that leads down, -1 for one that leads up, else 0


@helper
def _level(net: Network, levels: _Levels, start: int, stop: int) -> tuple[float, float]:
    """The best single value for a piece, and how much rounding its flows can hold."""
    total = mass = scale = 0.0
    for i in span(start, stop):
        node = net.order[i]
        total, mass = total + levels.supply[node], mass + levels.weights[node]
        scale += abs(levels.supply[node])
    shrink, before = levels.shrink * (stop - start), levels.values[net.order[start]]
    noise = _SUM_ROUNDING * (scale + shrink) + mass * levels.resolution
    if mass == 0:
        if shrink == 0 or abs(total - np.sign(before) * shrink) <= noise:
            return before, noise
        return 0.0, noise
    if shrink > 0 and abs(total) <= shrink + noise:
        return 0.0, noise
    return np.sign(total) * (abs(total) - shrink) / mass, noise


@helper
def _set_level(net: Network, levels: _Levels, start: int, stop: int, level: float, side: int) -> None:
    for i in span(start, stop):
        node = net.order[i]
        excess = levels.supply[node] - levels.weights[node] * level - side * levels.shrink
        scale = abs(levels.supply[node]) + levels.weights[node] * abs(level) + levels.shrink
        for arc in leaving(net.starts, node):
            excess, scale = excess - net.flow[arc], scale + abs(net.flow[arc])
        levels.values[node] = level
        net.excess[node] = excess if abs(excess) > _SUM_ROUNDING * scale else 0.0  # rounding is not worth moving


@helper
def _imbalance(net: Network, start: int, stop: int) -> float:
    above = below = 0.0
    for i in span(start, stop):
        excess = net.excess[net.order[i]]
        above, below = above + max(excess, 0.0), below + max(-excess, 0.0)
    return min(above, below)


@helper
def _close_around(net: Network, levels: _Levels, start: int, stop: int, side: int) -> bool:
    """Close the arcs that leave the stranded excess. Returns whether there were any."""
    mark_cut(net, start, stop, side)
    found = False
    for i in span(start, stop):
        node = net.order[i]
        if is_stranded(net, node):
            for arc in leaving(net.starts, node):
                other, twin = net.head[arc], net.twin[arc]
                if net.limit[arc] > 0 and not is_stranded(net, other):
                    levels.supply[node] -= side * net.limit[arc]
                    levels.supply[other] += side * net.limit[arc]
                    levels.cut[arc], levels.cut[twin], found = side, -side, True
                    net.limit[arc] = net.limit[twin] = net.flow[arc] = net.flow[twin] = 0.0
    return found


@kernel
def _settle(net: Network, levels: _Levels, start: int, last: int) -> int:
    """Cut the pieces from `start` to `last` until they are flat, for a bounded time. Returns how far it got."""
    work, falling = 0, False
    while start < last and (falling or work < _NODES_PER_CALL):
        stop = signed(net.stops[start])
        level, noise = _level(net, levels, start, stop)
        side = -1 if level < 0 or falling else 1
        _set_level(net, levels, start, stop, level, side)
        route_on_trees(net, start, stop)
        split = _imbalance(net, start, stop) > noise
        if split:
            if not max_flow(net, start, stop, side):
                connect(net, start, stop)  # new trees for the flow so far
                break
            split = _imbalance(net, start, stop) > noise and _close_around(net, levels, start, stop, side)
        # The penalty has a corner at zero: there, look for nodes that would rise, then for nodes that would fall.
        falling = not (split or falling) and level == 0 and levels.shrink > 0
        work += stop - start
        if split or falling:
            connect(net, start, stop)
        else:
            start = stop
    return start


@kernel
def _reopen(net: Network, levels: _Levels, everything: bool) -> int:
    """Open the cuts that do not lead down. Lists the nodes of the pieces that change, and returns their number."""
    values, cut, waiting, order, count = levels.values, levels.cut, net.waiting, net.order, 0
    for node in span(0, len(values)):
        waiting[node] = everything
        for arc in leaving(net.starts, node):
            if cut[arc] and not everything:
                drop = cut[arc] * (values[node] - values[net.head[arc]])
                if drop != 0 and drop <= levels.resolution:
                    net.limit[arc], net.flow[arc] = levels.capacity[arc], cut[arc] * levels.capacity[arc]
                    cut[arc], waiting[node] = 0, True
        if waiting[node]:
            order[count] = node
            count += 1
    done = 0
    while done < count:
        member = order[done]
        supply = levels.weights[member] * levels.y[member]
        for arc in leaving(net.starts, member):
            supply -= cut[arc] * levels.capacity[arc]
            if net.limit[arc] > 0 and not waiting[net.head[arc]]:
                order[count], waiting[net.head[arc]] = net.head[arc], True
                count += 1
        levels.supply[member] = supply
        done += 1
    return count


@helper
def _flow(net: Network, levels: _Levels, arc: Any) -> float:
    return net.flow[arc] + levels.cut[arc] * levels.capacity[arc]


@kernel
def _gap(net: Network, levels: _Levels, low: float, high: float) -> float:
    """Some solution lies between `low` and `high`, which bounds the cost of a flow that ends at a missing node."""
    gap, values, shrink = 0.0, levels.values, levels.shrink
    for node in span(0, len(values)):
        value, weight = values[node], levels.weights[node]
        misfit = weight * (levels.y[node] - value)
        for arc in leaving(net.starts, node):
            flow, drop = _flow(net, levels, arc), value - values[net.head[arc]]
            misfit -= flow
            gap += max(levels.capacity[arc] - flow, 0.0) * max(drop, 0.0)
        misfit -= np.sign(value) * shrink if value != 0 else min(max(misfit, -shrink), shrink)
        if weight > 0:
            gap += misfit**2 / (2 * weight)
        else:
            gap += max(misfit * (high - value), misfit * (low - value), 0.0)
    return gap


@kernel
def _lower_missing(net: Network, levels: _Levels, seeds: Indices, heights: Array) -> None:
    """Give each missing node its least optimal value: the highest seed that can still send flow to it."""
    for node in span(0, len(levels.values)):
        net.waiting[node] = levels.weights[node] == 0
    for i in range(len(seeds)):
        if levels.weights[seeds[i]] == 0 and not net.waiting[seeds[i]]:
            continue
        levels.values[seeds[i]], net.waiting[seeds[i]] = heights[i], False
        net.stack[0], top = seeds[i], 1
        while top:
            top -= 1
            for arc in leaving(net.starts, net.stack[top]):
                other = net.head[arc]
                if net.waiting[other] and _flow(net, levels, arc) < _FULL * levels.capacity[arc]:
                    levels.values[other], net.waiting[other], net.stack[top] = heights[i], False, other
                    top += 1


@kernel
def _fractions(net: Network, levels: _Levels, forward: Indices, out: Array) -> None:
    for e in range(len(forward)):
        capacity = levels.capacity[forward[e]]
        out[e] = levels.cut[forward[e]] + (net.flow[forward[e]] / capacity if capacity > 0 else 0.0)


class LevelSets:
    """One problem, from a guess at the flow of each arc as a fraction of its capacity. Full arcs start closed."""

    def __init__(
        self, arcs: Arcs, y: Array, offset: float, weights: Array, strength: float, sparsity: float, guess: Array
    ) -> None:
        """`offset` was taken from `y`, which still has the rounding of numbers of that size."""
        size, capacity, cut = len(y), strength * arcs.weight, guess.astype(np.int8)
        self._missing, self._arcs = weights == 0, arcs
        if self._missing.any():  # a closed arc could leave a piece of missing nodes with no finite level
            beside = self._missing[arcs.head]
            cut[beside | beside[arcs.twin]] = 0
        limit = capacity * (cut == 0)
        self._net = Network.of(arcs, limit, guess * limit)
        self._bounds = low, high = float(y.min(initial=0.0)), float(y.max(initial=0.0))
        resolution = _SUM_ROUNDING * max(high, -low) + 2 * EPS * abs(offset)
        self.values, supply = np.zeros(size), np.empty(size)
        self._levels = _Levels(y, weights, capacity, strength * sparsity, resolution, self.values, supply, cut)

    def _settle_range(self, bounds: tuple[int, int]) -> None:
        start, stop = bounds
        while start < stop:
            checkpoint()
            start = _settle(self._net, self._levels, start, stop)

    def _round(self, count: int) -> None:
        connect(self._net, 0, count)
        if count < 2 * _NODES_PER_THREAD:
            self._settle_range((0, count))
            return
        roots = np.append(np.flatnonzero(self._net.parent[self._net.order[:count]] < 0), count)
        cuts = np.unique(roots[np.searchsorted(roots, np.linspace(0, count, 4 * cores() + 1))]).tolist()
        map_threads(self._settle_range, sorted(pairwise(cuts), key=lambda bounds: bounds[0] - bounds[1]))

    def _fill(self) -> None:
        levels, size = self._levels, len(self.values)
        seeds = np.flatnonzero(~self._missing)
        heights = self.values[seeds]
        if levels.shrink:  # a node cannot be negative unless the arc that the sparsity adds to it is full
            inflow = np.bincount(self._arcs.head, self._net.flow + levels.cut * levels.capacity, size)
            grounded = np.flatnonzero(self._missing & (inflow > -_FULL * levels.shrink))
            seeds, heights = np.append(seeds, grounded), np.append(heights, np.zeros(len(grounded)))
        order = np.argsort(-heights)
        seeds, heights = seeds[order], heights[order]
        # Filling in can bring together regions whose levels differ by rounding alone.
        apart = np.diff(heights, prepend=np.inf) < -levels.resolution
        _lower_missing(self._net, levels, seeds, heights[apart][np.cumsum(apart) - 1])

    def gap(self) -> float:
        return _gap(self._net, self._levels, *self._bounds)

    def run(self, tolerance: float, max_iter: int) -> tuple[float, int]:
        """The gap and the number of rounds. Late rounds are cheap and make regions exact, so it rarely stops short."""
        count, rounds = _reopen(self._net, self._levels, True), 0
        while count and rounds < max_iter:
            self._round(count)
            count, rounds = _reopen(self._net, self._levels, False), rounds + 1
            if count and rounds >= _ROUNDS_FOR_EXACTNESS and self.gap() <= tolerance:
                break
        if self._missing.any() and not count:
            self._fill()
        return self.gap(), rounds

    def fractions(self) -> Array:
        """The flow of each edge, as a fraction of its capacity."""
        _fractions(self._net, self._levels, self._arcs.forward, out := np.empty(len(self._arcs.forward)))
        return out
