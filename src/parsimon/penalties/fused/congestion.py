"""The least multiple of a graph's capacities that can carry a given flow: its dual norm.

That is the largest `|z[S].sum()| / (capacity that leaves S)` over sets of nodes. At a ratio that is too small, a
maximum flow leaves some excess stranded. The nodes that it can reach have a larger ratio (Dinkelbach's method).
The search goes on among those alone, which is cheap, and ends when a flow on the whole graph strands nothing.
"""

import numpy as np

from parsimon.penalties.fused.max_flow import is_stranded, mark_cut, max_flow
from parsimon.penalties.fused.network import Arcs, Network, connect, leaving, route_on_trees
from parsimon.runtime.jit import kernel, span
from parsimon.runtime.threads import checkpoint
from parsimon.runtime.types import Array

RISE = 1 + 1e-14  # a ratio that is no larger than this multiple of the last differs by rounding


@kernel
def _keep_stranded(net: Network, count: int, unit: Array, exits: Array) -> int:
    """Keep the nodes that excess can reach. Their arcs to the others, which are full, become exits."""
    mark_cut(net, 0, count, 1)
    kept = 0
    for i in span(0, count):
        node = net.order[i]
        if is_stranded(net, node):
            net.order[kept] = node
            kept += 1
            for arc in leaving(net.starts, node):
                if not is_stranded(net, net.head[arc]):
                    exits[node] += unit[arc]
                    unit[arc] = net.limit[arc] = net.flow[arc] = 0.0
    return kept


def _raise_ratio(arcs: Arcs, unit: Array, exits: Array, z: Array, ratio: float) -> float:
    """The ratio of a better set with a positive sum, or `ratio` itself if there is none."""
    net, count = Network.of(arcs, ratio * unit, np.zeros(len(unit))), len(z)
    net.excess[:] = z - ratio * exits
    connect(net, 0, count)
    while True:
        checkpoint()
        route_on_trees(net, 0, count)
        while not max_flow(net, 0, count, 1):
            checkpoint()
        count = _keep_stranded(net, count, unit, exits)
        if not count:
            return ratio
        connect(net, 0, count)
        nodes = net.order[:count]
        roots = np.flatnonzero(net.parent[nodes] < 0)
        larger = _best(np.add.reduceat(z[nodes], roots), np.add.reduceat(exits[nodes], roots))
        if larger <= RISE * ratio:
            return ratio
        net.excess[nodes] -= (larger - ratio) * exits[nodes]
        np.multiply(unit, larger, out=net.limit)
        ratio = larger


def _best(sums: Array, capacities: Array) -> float:
    return float((sums[capacities > 0] / capacities[capacities > 0]).max(initial=0.0))


def congestion(arcs: Arcs, unit: Array, ground: Array, z: Array) -> float:
    """`unit` is the capacity of each arc, and `ground` that from each node out of the graph."""
    ratio = _best(np.abs(z), ground + np.bincount(arcs.head, unit, len(z)))
    # With no way out, a set and its complement have opposite sums, so one sign is enough.
    for sign in (1, -1) if ground.any() else (1,):
        while ratio and (larger := _raise_ratio(arcs, unit.copy(), ground.copy(), sign * z, ratio)) > ratio:
            ratio = larger
    return ratio
