"""A rough flow from cheap primal-dual steps (Chambolle and Pock 2011), which leaves little for the exact method."""

import math
from typing import NamedTuple

import numpy as np

from parsimon.runtime.jit import kernel, span
from parsimon.runtime.threads import slices
from parsimon.runtime.types import Array, Indices

_EDGES_PER_CALL = 50_000_000
# These affect only the speed.
_COLD_STEP, _WARM_STEP, _ACCELERATION = 50.0, 0.3, 0.1
_STEPS = 160
_RUN_COST = 4
_HUGE = 1e20  # well within single precision


class EdgeRuns(NamedTuple):
    """Edges in runs along which both nodes count up, as on a grid, so that the steps vectorise."""

    edges: Indices
    runs: Indices  # rows of the first edge, its two nodes, and the length
    degrees: Array

    @classmethod
    def of(cls, size: int, edges: Indices) -> "EdgeRuns":
        breaks = (np.diff(edges[:, 0]) != 1) | (np.diff(edges[:, 1]) != 1)
        starts = np.flatnonzero(np.append(len(edges) > 0, breaks))
        runs = np.column_stack([starts, edges[starts], np.diff(starts, append=len(edges))])
        return cls(edges, runs, np.maximum(np.bincount(edges.ravel(), minlength=size), 1).astype(np.float32))


def _step_count(graph: EdgeRuns, y: Array, capacity: Array) -> int:
    """Regions widen as the capacity outgrows the differences of the data, and a flow moves one edge in each step."""
    sample = slice(None, None, len(capacity) // 1000 + 1)
    roughness = np.abs(y[graph.edges[sample, 0]] - y[graph.edges[sample, 1]]).mean()
    reach = min(_STEPS * math.sqrt(capacity[sample].mean() / max(roughness, 1e-9)), 4 * math.sqrt(len(y)))
    return int(reach / (1 + _RUN_COST * len(graph.runs) / len(capacity)))


@kernel
def _iterate(
    runs: Indices, capacity: Array, flow: Array, nodes: Array, shrink: float, step: float, count: int
) -> float:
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
        momentum = np.float32(1 / math.sqrt(1 + _ACCELERATION * step))
        for i in span(0, len(y)):
            held = rate * inertia[i]
            force = held * values[i] + weights[i] * y[i] - outflow[i]
            value = (force - min(max(force, -bound), bound)) / (held + weights[i])
            ahead[i], values[i], outflow[i] = value + momentum * (value - values[i]), value, zero
        step *= float(momentum)
    return step


def guess_flow(
    graph: EdgeRuns, y: Array, weights: Array, capacity: Array, shrink: float, warm: tuple[Array, Array] | None
) -> Array:
    """The flow of each edge, as a fraction of its capacity. `warm` holds such fractions, and values.

    Single precision is enough, in units of the data.
    """
    mass, unit = float(weights.mean()), float(np.abs(y).max())
    if not (unit and len(capacity)):
        return np.zeros(len(capacity))
    # No edge needs more than all the residuals together, and a larger flow round a cycle would drown them.
    capacity, most = capacity / (mass * unit), 2.0 * len(y)
    limit = np.clip(capacity, 1 / _HUGE, most).astype(np.float32)
    nodes = np.zeros((6, len(y)), np.float32)
    nodes[0], nodes[1], nodes[2] = y / unit, weights / mass, 2 * graph.degrees
    count, shrink = _step_count(graph, nodes[0], limit), min(shrink / (mass * unit), _HUGE)
    if warm is None:
        step, flow = _COLD_STEP, np.zeros_like(limit)
        nodes[3:5] = nodes[0]
    else:
        step, flow, count = _WARM_STEP, limit * warm[0].astype(np.float32), count // 4
        nodes[3:5] = np.clip(warm[1] / unit, -1, 1)
    for part in slices(count, _EDGES_PER_CALL // len(limit)):
        step = _iterate(graph.runs, limit, flow, nodes, shrink, step, part.stop - part.start)
    return flow / limit * (most / np.maximum(capacity, most))
