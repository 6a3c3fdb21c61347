"""A graph laid out for flows, and the spanning trees that settle most of a flow in one pass."""

from typing import Any, NamedTuple

import numpy as np

from parsimon.runtime.jit import helper, kernel, span
from parsimon.runtime.types import Array, Indices, Mask

ROOT = -1
_ROOMY = 0.9  # an arc that is fuller than this joins a tree last


class Arcs(NamedTuple):
    """Both directions of every edge, grouped by the node that they leave. Indices are uint32."""

    starts: Indices
    head: Indices
    twin: Indices
    forward: Indices  # the arc of each edge that leaves its first node
    weight: Array

    @classmethod
    def of(cls, size: int, edges: Indices, weights: Array) -> "Arcs":
        count = len(edges)
        starts, head, twin, forward = (np.zeros(n, np.uint32) for n in (size + 2, 2 * count, 2 * count, count))
        arcs = cls(starts, head, twin, forward, np.empty(2 * count))
        _sort_arcs(edges, weights, arcs)
        return arcs

    def spread(self, per_edge: Array, back: float = 1.0) -> Array:
        """A number for each arc: that of its edge, times `back` in the reverse direction."""
        out = np.empty(len(self.head))
        _spread(self.forward, self.twin, np.ascontiguousarray(per_edge, float), back, out)
        return out


class Network(NamedTuple):
    """A flow, and room to improve it. A piece is a range of `order`; threads can work on different pieces."""

    starts: Indices
    head: Indices
    twin: Indices
    limit: Array  # of each arc; a closed arc has no limit and no flow
    flow: Array
    excess: Array  # what each node has yet to send
    order: Indices
    stops: Indices  # where the piece that starts here ends
    parent: Indices  # the arc from each node towards its root
    waiting: Mask
    queue: Indices
    stack: Indices
    depth: Indices
    offer: Array

    @classmethod
    def of(cls, arcs: Arcs, limit: Array, flow: Array) -> "Network":
        size = len(arcs.starts) - 2
        order, parent, depth = np.arange(size, dtype=np.uint32), np.zeros(size, np.int32), np.zeros(size, np.int32)
        stops, queue, stack = np.zeros((3, size), np.uint32)
        excess, offer, waiting = np.zeros(size), np.zeros(size), np.zeros(size, bool)
        return cls(*arcs[:3], limit, flow, excess, order, stops, parent, waiting, queue, stack, depth, offer)


@kernel
def _spread(forward: Indices, twin: Indices, per_edge: Array, back: float, out: Array) -> None:
    for e in range(len(forward)):
        out[forward[e]], out[twin[forward[e]]] = per_edge[e], back * per_edge[e]


@kernel
def _sort_arcs(edges: Indices, weights: Array, arcs: Arcs) -> None:
    starts = arcs.starts
    for e in range(len(edges)):
        starts[edges[e, 0] + 2] += 1
        starts[edges[e, 1] + 2] += 1
    for node in range(2, len(starts)):
        starts[node] += starts[node - 1]
    for e in range(len(edges)):
        first, second = edges[e, 0], edges[e, 1]
        out = starts[first + 1]
        starts[first + 1] += 1
        back = starts[second + 1]
        starts[second + 1] += 1
        arcs.head[out], arcs.twin[out], arcs.weight[out] = second, back, weights[e]
        arcs.head[back], arcs.twin[back], arcs.weight[back] = first, out, weights[e]
        arcs.forward[e] = out


@helper
def signed(index: Any) -> Any:
    """Numba turns a sum of signed and unsigned integers into a float."""
    return np.int64(index)


@helper
def leaving(starts: Indices, node: Any) -> range:
    return span(starts[node], starts[np.uint64(node) + np.uint64(1)])


@helper
def push(limit: Array, flow: Array, twin: Indices, arc: Any, amount: float) -> None:
    """Send `amount`, of either sign, along an arc. An arc that this fills is exactly full."""
    sign = 1.0 if amount > 0 else -1.0
    full = sign * amount >= limit[arc] - sign * flow[arc]
    flow[arc] = sign * limit[arc] if full else flow[arc] + amount
    flow[twin[arc]] = -flow[arc]


@kernel
def connect(net: Network, start: int, stop: int) -> None:
    """Sort a range of `order` into connected pieces. Each is listed from the root of a tree that avoids full arcs."""
    order, queue, waiting, limit, flow = net.order, net.queue, net.waiting, net.limit, net.flow
    for i in span(start, stop):
        waiting[order[i]] = True
    end = start
    for i in span(start, stop):
        if not waiting[order[i]]:
            continue
        first = next_roomy = next_any = end  # two searches: by roomy arcs while there are any, then by all
        queue[end], waiting[order[i]], net.parent[order[i]] = order[i], False, ROOT
        end += 1
        while next_any < end < stop:
            if next_roomy < end:
                node, fullest = queue[next_roomy], _ROOMY
                next_roomy += 1
            else:
                node, fullest = queue[next_any], 2.0
                next_any += 1
            for arc in leaving(net.starts, node):
                other = net.head[arc]
                if waiting[other] and abs(flow[arc]) < fullest * limit[arc]:
                    queue[end], waiting[other], net.parent[other] = other, False, net.twin[arc]
                    end += 1
        net.stops[first] = end
    for i in span(start, stop):
        order[i] = queue[i]


@helper
def _shared(a: float, b: float) -> float:
    """The smaller of two amounts with one sign, else zero."""
    return max(min(a, b), min(max(a, b), 0.0))


@kernel
def route_on_trees(net: Network, start: int, stop: int) -> None:
    """The maximum flow on the trees that `connect` left. Subtrees offer their excess, and take back what is unmet."""
    order, excess, offer, limit, flow = net.order, net.excess, net.offer, net.limit, net.flow
    for i in span(start, stop):
        offer[order[i]] = excess[order[i]]
    for i in range(stop - 1, start - 1, -1):
        node = order[i]
        if net.parent[node] != ROOT:
            arc = np.uint32(net.parent[node])
            offer[net.head[arc]] += min(max(offer[node], -limit[arc] - flow[arc]), limit[arc] - flow[arc])
    for i in span(start, stop):
        node = order[i]
        if net.parent[node] != ROOT:
            arc = np.uint32(net.parent[node])
            offered = min(max(offer[node], -limit[arc] - flow[arc]), limit[arc] - flow[arc])
            unmet = _shared(offered, offer[net.head[arc]])
            offer[net.head[arc]] -= unmet
            offer[node] = unmet if offered == offer[node] else offer[node] - offered + unmet
            if offered != unmet:
                push(limit, flow, net.twin, arc, offered - unmet)
        excess[node] = _shared(excess[node], offer[node])
        offer[node] -= excess[node]
