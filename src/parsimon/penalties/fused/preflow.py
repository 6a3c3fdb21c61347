"""Push and relabel (Goldberg and Tarjan 1988). It moves flow in bulk, so it wins where paths are many and long."""

import numpy as np

from parsimon.penalties.fused.network import FAR, Network, leaving, push, wake
from parsimon.runtime.jit import helper, kernel, span

_VISITS_PER_CALL = 12_000_000


@helper
def _measure(net: Network, start: int, stop: int, side: int) -> int:
    """Set `depth` to the distance to a deficit, and list the nodes that can reach one on `stack`, nearest first."""
    end = start
    for i in span(start, stop):
        node = net.order[i]
        net.depth[node], net.waiting[node], net.queue[i] = FAR, False, node
        if side * net.excess[node] < 0:
            net.depth[node], net.stack[end] = 0, node
            end += 1
    while start < end:
        node = net.stack[np.uint64(start)]
        for arc in leaving(net.starts, node):
            other = net.head[arc]
            if net.limit[arc] + side * net.flow[arc] > 0 and net.depth[other] == FAR:
                net.depth[other], net.stack[np.uint64(end)] = net.depth[node] + 1, other
                end += 1
        start += 1
    return end


@kernel
def push_preflow(net: Network, start: int, stop: int, side: int) -> None:
    """For a bounded time, move the excess of one sign until none of it can reach the other."""
    depth, excess, limit, flow, visits = net.depth, net.excess, net.limit, net.flow, 0
    while visits < _VISITS_PER_CALL:
        end = _measure(net, start, stop, side)
        front = tail = start
        for i in range(end - 1, start - 1, -1):
            if side * excess[net.stack[i]] > 0:
                tail = wake(net, net.stack[i], start, stop, tail)
        visits += stop - start
        for _ in range((end - start) // 2 + 1):
            node = net.queue[front]
            if not net.waiting[node]:
                return
            net.waiting[node], front, lowest = False, front + 1 if front + 1 < stop else start, FAR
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
                        tail = wake(net, other, start, stop, tail)
                    if excess[node] == 0:
                        break
            if excess[node] != 0:
                depth[node] = min(lowest + 1, FAR)
                if lowest < stop - start:
                    tail = wake(net, node, start, stop, tail)
            visits += 1
