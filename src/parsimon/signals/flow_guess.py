"""A rough flow from cheap primal-dual steps (Chambolle and Pock 2011), which leaves little for the exact method."""

import math

import numpy as np

from parsimon.runtime.jit import kernel, span
from parsimon.runtime.threads import slices
from parsimon.runtime.types import Array, Indices

_EDGES_PER_CALL = 100_000_000


def edge_runs(edges: Indices) -> Indices:
    """Rows of (first edge, its two nodes, length) for stretches in which both nodes count up, as along a grid."""
    breaks = (np.diff(edges[:, 0]) != 1) | (np.diff(edges[:, 1]) != 1)
    starts = np.flatnonzero(np.append(len(edges) > 0, breaks))
    return np.column_stack([starts, edges[starts], np.diff(starts, append=len(edges))])


@kernel
def _iterate(runs: Indices, capacity: Array, flow: Array, nodes: Array, shrink: float, step: float, count: int) -> float:
    y, weights, inertia, values, ahead, outflow = nodes[0], nodes[1], nodes[2], nodes[3], nodes[4], nodes[5]
    zero, bound = np.float32(0), np.float32(shrink)
    for _ in range(count):
        rate = np.float32(1 / step)
        for run in range(len(runs)):
            edge, first, second = np.uint64(runs[run, 0]), np.uint64(runs[run, 1]), np.uint64(runs[run, 2])
            for i in span(0, runs[run, 3]):
                moved = flow[edge + i] + rate * (ahead[first + i] - ahead[second + i])
                flow[edge + i] = min(max(moved, -capacity[edge + i]), capacity[edge + i])
            for i in span(0, runs[run, 3]):
                outflow[first + i] += flow[edge + i]
            for i in span(0, runs[run, 3]):
                outflow[second + i] -= flow[edge + i]
        momentum = np.float32(1 / math.sqrt(1 + GAMMA * step))
        for i in span(0, len(y)):
            held = rate * inertia[i]
            force = held * values[i] + weights[i] * y[i] - outflow[i]
            value = (force - min(max(force, -bound), bound)) / (held + weights[i])
            ahead[i], values[i], outflow[i] = value + momentum * (value - values[i]), value, zero
        step *= momentum
    return step


def guess_flow(
    runs: Indices, degrees: Array, y: Array, weights: Array, capacity: Array, shrink: float, warm: tuple[Array, Array] | None
) -> Array:
    """The flow of each edge, as a fraction of its capacity. Single precision is enough, in units of the data."""
    mass, unit = float(weights.mean()), float(np.abs(y).max())
    if not (mass and unit and len(capacity)):
        return np.zeros(len(capacity))
    limit = np.clip(capacity / (mass * unit), 1e-20, 1e20).astype(np.float32)
    nodes = np.zeros((6, len(y)), np.float32)
    nodes[0], nodes[1], nodes[2] = y / unit, weights / mass, 2 * np.maximum(degrees, 1)
    nodes[3:5] = nodes[0] if warm is None else np.clip(warm[1] / unit, -1, 1)
    flow = np.zeros_like(limit) if warm is None else limit * warm[0].astype(np.float32)
    step = STEP if warm is None else WSTEP
    for part in slices(ITERS, _EDGES_PER_CALL // len(limit)):
        step = _iterate(runs, limit, flow, nodes, min(shrink / (mass * unit), 1e20), step, part.stop - part.start)
    return (flow / limit).astype(float)


GAMMA = 0.1
STEP, WSTEP, ITERS = 8.0, 0.5, 150
