"""The least multiple of a graph's capacities that can carry a given flow: its dual norm."""

from collections.abc import Callable

import numpy as np

from parsimon.runtime.jit import kernel
from parsimon.runtime.threads import checkpoint
from parsimon.runtime.types import Array, Indices, Mask
from parsimon.signals.max_flow import max_flow, patience
from parsimon.signals.network import Arcs, Network, connect, route_on_trees


@kernel
def _advance(net: Network, size: int) -> bool:
    connect(net, 0, size)
    route_on_trees(net, 0, size)
    return max_flow(net, 0, size, patience(size))


def congestion(
    arcs: Arcs, edges: Indices, capacity: Array, ground: Array, z: Array, components: Callable[[Mask], Indices]
) -> float:
    """The largest `z[S].sum() / (capacity that leaves S)` over sets of nodes, by Dinkelbach's method.

    `ground` is the capacity from each node out of the graph. At any ratio that is too small, a maximum flow leaves
    some excess stranded, and the nodes that it can reach have a larger ratio.
    """
    size, (first, second), unit = len(z), edges.T, np.empty(len(arcs.head))
    unit[arcs.forward] = unit[arcs.twin[arcs.forward]] = capacity

    def best_ratio(labels: Indices, inside: Mask) -> float:
        crossing = capacity * (labels[first] != labels[second])
        exits = np.bincount(labels, ground + np.bincount(first, crossing, size) + np.bincount(second, crossing, size))
        return float((np.abs(np.bincount(labels, z * inside))[exits > 0] / exits[exits > 0]).max(initial=0.0))

    ratio = best_ratio(np.arange(size), np.ones(size, bool))
    net = Network.of(arcs, np.empty(len(unit)), np.zeros(len(unit)))
    for sign in (1, -1) if ground.any() else (1,):
        net.flow[:] = 0.0
        while ratio:
            np.multiply(unit, ratio, out=net.limit)
            net.excess[:] = sign * z - ratio * ground + np.bincount(arcs.head, net.flow, size)
            while not _advance(net, size):
                checkpoint()
            tree = net.tree
            labels = components((tree[first] == tree[second]) & (capacity > 0))
            larger = best_ratio(labels, tree != 0)
            if larger <= ratio * (1 + 1e-13):
                break
            net.flow[:] *= larger / ratio
            ratio = larger
    return ratio
