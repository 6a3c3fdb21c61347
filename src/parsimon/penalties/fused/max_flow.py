"""Maximum flow by push and relabel (Goldberg and Tarjan 1988).

`side` is 1 to move excess towards deficit, and -1 for the reverse. Multiplying by it lets one piece of code serve both.
"""

from typing import Any

import numpy as np

from parsimon.penalties.fused.network import Network, leaving, push
from parsimon.runtime.jit import helper, kernel, routine, span

_UNREACHED = 2**30
_VISITS_PER_CALL = 12_000_000  # after which Python gets a chance to see Ctrl-C


@routine
def _relabel_all(net: Network, start: int, stop: int, side: int) -> int:
    """Set `depth` to the distance to a deficit, and list the nodes that can reach one on `stack`, nearest first."""
    end = start
    for i in span(start, stop):
        node = net.order[i]
        net.depth[node], net.waiting[node], net.queue[i] = _UNREACHED, False, node
        if side * net.excess[node] < 0:
            net.depth[node], net.stack[end] = 0, node
            end += 1
    while start < end:
        node = net.stack[np.uint64(start)]
        for arc in leaving(net.starts, node):
            other = net.head[arc]
            if net.limit[arc] + side * net.flow[arc] > 0 and net.depth[other] == _UNREACHED:
                net.depth[other], net.stack[np.uint64(end)] = net.depth[node] + 1, other
                end += 1
        start += 1
    return end


@helper
def _enqueue(net: Network, node: Any, start: int, stop: int, tail: int) -> int:
    """Put a node on the circular queue, and return its new tail."""
    if net.waiting[node]:
        return tail
    net.waiting[node], net.queue[np.uint64(tail)] = True, node
    return tail + 1 if tail + 1 < stop else start


@kernel
def max_flow(net: Network, start: int, stop: int, side: int) -> bool:
    """Move the excess on a range of `order` until none can reach a deficit. Returns False if it must be resumed."""
    depth, excess, limit, flow = net.depth, net.excess, net.limit, net.flow
    size = stop - start
    for _ in range(_VISITS_PER_CALL // (2 * size) + 1):
        end = _relabel_all(net, start, stop, side)
        front = tail = start
        for i in range(end - 1, start - 1, -1):
            if side * excess[net.stack[i]] > 0:
                tail = _enqueue(net, net.stack[i], start, stop, tail)
        for _ in range(size):
            node = net.queue[front]
            if not net.waiting[node]:
                return True
            net.waiting[node], lowest = False, _UNREACHED
            front = front + 1 if front + 1 < stop else start
            for arc in leaving(net.starts, node):
                room, other = limit[arc] - side * flow[arc], net.head[arc]
                if room > 0 and depth[other] >= depth[node]:
                    lowest = min(lowest, depth[other])
                elif room > 0:
                    amount = side * min(room, side * excess[node])
                    push(limit, flow, net.twin, arc, amount)
                    excess[node] -= amount
                    excess[other] += amount
                    if side * excess[other] > 0:
                        tail = _enqueue(net, other, start, stop, tail)
                    if excess[node] == 0:
                        break
            if excess[node] != 0:
                depth[node] = min(lowest + 1, _UNREACHED)
                if lowest < size:
                    tail = _enqueue(net, node, start, stop, tail)
    return False


@helper
def mark_cut(net: Network, start: int, stop: int, side: int) -> None:
    """After a maximum flow, find the nodes that the excess can still reach: one side of a minimum cut."""
    _relabel_all(net, start, stop, -side)


@helper
def is_stranded(net: Network, node: Any) -> bool:
    """Whether `mark_cut` found this node."""
    return net.depth[node] != _UNREACHED
