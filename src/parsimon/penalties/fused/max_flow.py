"""Maximum flow by two search trees, from the nodes with an excess and those with a deficit (Boykov, Kolmogorov 2004).

`tree` is 1 or -1 on those trees, and 0 elsewhere. Multiplying a flow by it lets one piece of code serve both.
"""

from typing import Any

import numpy as np

from parsimon.penalties.fused.network import FAR, ROOT, Network, leaving, push, signed, wake
from parsimon.runtime.jit import helper, kernel, span

_ORPHAN = -2
_STEPS_PER_NODE = 10  # past this, paths are too long to follow one at a time
_STEPS_PER_CALL = 10_000_000


@helper
def _bottleneck(net: Network, node: Any, amount: float) -> tuple[float, int]:
    side, length = net.tree[node], 1
    while net.parent[node] != ROOT:
        arc = np.uint32(net.parent[node])
        amount, node = min(amount, net.limit[arc] + side * net.flow[arc]), net.head[arc]
        length += 1
    return min(amount, side * net.excess[node]), length


@helper
def _carry(net: Network, node: Any, amount: float, top: int) -> int:
    """Move flow between a node and its root. Nodes that this cuts off go on the stack, whose new top is returned."""
    amount *= net.tree[node]
    while True:
        link = net.parent[node]
        if link == ROOT:
            net.excess[node] -= amount
            cut_off = net.excess[node] == 0
        else:
            cut_off = push(net.limit, net.flow, net.twin, np.uint32(link), -amount)
        if cut_off:
            net.parent[node], net.stack[top] = _ORPHAN, node
            top += 1
        if link == ROOT:
            return top
        node = net.head[np.uint32(link)]


@helper
def _distance(net: Network, origin: Any, now: int) -> int:
    """Arcs from a node to its root, or `FAR` if it is cut off. Nodes on the way remember theirs."""
    node, length = origin, 0
    while net.stamp[node] != now:
        if net.parent[node] == _ORPHAN:
            return FAR
        if net.parent[node] == ROOT:
            net.stamp[node], net.depth[node] = now, 0
        else:
            node, length = net.head[np.uint32(net.parent[node])], length + 1
    left = length = length + net.depth[node]
    while net.stamp[origin] != now:
        net.stamp[origin], net.depth[origin] = now, left
        origin, left = net.head[np.uint32(net.parent[origin])], left - 1
    return length


@helper
def _adopt(net: Network, node: Any, now: int) -> bool:
    side, best, nearest = net.tree[node], _ORPHAN, FAR
    for arc in leaving(net.starts, node):
        if net.limit[arc] + side * net.flow[arc] > 0 and net.tree[net.head[arc]] == side:
            distance = _distance(net, net.head[arc], now)
            if distance < nearest:
                best, nearest = signed(arc), distance
    if best == _ORPHAN:
        return False
    net.parent[node], net.stamp[node], net.depth[node] = best, now, nearest + 1
    return True


@kernel
def max_flow(net: Network, start: int, stop: int) -> bool:
    """Cancel excess against deficit on a range of `order`. Returns False if the paths prove too long.

    Otherwise tree 1 is what the remaining excess can reach, and tree -1 is what can reach the remaining deficit.
    """
    budget = min(_STEPS_PER_NODE * (stop - start) + 1000, _STEPS_PER_CALL)
    tree, parent, limit, flow, head = net.tree, net.parent, net.limit, net.flow, net.head
    front = tail = start
    for i in span(start, stop):
        node = net.order[i]
        tree[node] = np.int8(net.excess[node] > 0) - np.int8(net.excess[node] < 0)
        parent[node], net.stamp[node], net.depth[node], net.waiting[node] = ROOT, 0, 0, False
        net.queue[i] = node
        if tree[node]:
            tail = wake(net, node, start, stop, tail)
    now = 0
    while net.waiting[net.queue[front]]:
        node = net.queue[front]
        side, bridge = tree[node], -1
        for arc in leaving(net.starts, node):
            if side and limit[arc] - side * flow[arc] > 0:
                other = head[arc]
                if tree[other] == -side:
                    bridge = signed(arc)
                    break
                if not tree[other] or (net.stamp[other] <= net.stamp[node] and net.depth[other] > net.depth[node]):
                    parent[other], net.stamp[other] = net.twin[arc], net.stamp[node]
                    net.depth[other] = net.depth[node] + 1
                    if not tree[other]:
                        tree[other], tail = side, wake(net, other, start, stop, tail)
        if bridge < 0:
            net.waiting[node], front = False, front + 1 if front + 1 < stop else start
            continue
        if budget < 0:
            return False
        amount, near = _bottleneck(net, node, limit[bridge] - side * flow[bridge])
        amount, far = _bottleneck(net, head[bridge], amount)
        push(limit, flow, net.twin, bridge, side * amount)
        top = _carry(net, head[bridge], amount, _carry(net, node, amount, start))
        now, budget = now + 1, budget - near - far
        while top > start:
            top, budget = top - 1, budget - 4
            orphan = net.stack[top]
            if _adopt(net, orphan, now):
                continue
            side, tree[orphan] = tree[orphan], 0
            for arc in leaving(net.starts, orphan):
                other = head[arc]
                if limit[arc] > 0 and tree[other] == side:
                    if limit[arc] + side * flow[arc] > 0:
                        tail = wake(net, other, start, stop, tail)
                    if parent[other] == net.twin[arc]:
                        parent[other], net.stack[top] = _ORPHAN, other
                        top += 1
    return True
