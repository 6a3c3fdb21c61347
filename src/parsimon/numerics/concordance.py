"""Harrell's concordance, in n log n."""

import numpy as np

from parsimon.runtime.jit import helper, kernel
from parsimon.runtime.types import Array, Indices


def concordance(times: Array, events: Array, risks: Array, weights: Array, strata: Indices) -> float:
    """Of the pairs in one stratum whose order is known, the share in which the first event has the higher risk.

    A pair weighs the product of its weights, and counts half if the risks tie. A row that is censored at the time of an
    event outlives it. Two events at one time have no order.
    """
    order = np.lexsort((events, -times, strata))
    times, events, weights, strata = times[order], events[order], weights[order], strata[order]
    opens_stratum = np.append(True, np.diff(strata) != 0)
    starts = np.flatnonzero(opens_stratum | np.append(True, (np.diff(times) != 0) | (np.diff(events) != 0)))
    # Each stratum has a tree of its own, over its own ranks.
    levels = np.unique(risks[order], return_inverse=True)[1]
    keys, places = np.unique(strata * len(times) + levels, return_inverse=True)
    bounds = np.searchsorted(keys, np.array([strata, strata + 1]) * len(times))
    agreeing, known = _count(np.append(starts, len(times)), events, weights, places, bounds, np.zeros(len(keys)))
    if not known:
        raise ValueError("The concordance needs an event that some other row outlives.")
    return agreeing / known


@helper
def _below(tree: Array, rank: int) -> float:
    """The weight at lower ranks, from a Fenwick tree."""
    total = 0.0
    while rank > 0:
        total += tree[rank - 1]
        rank &= rank - 1
    return total


@kernel
def _count(
    starts: Indices, events: Array, weights: Array, places: Indices, bounds: Indices, trees: Array
) -> tuple[float, float]:
    agreeing = known = 0.0
    for run in range(len(starts) - 1):
        first, stop = bounds[0, starts[run]], bounds[1, starts[run]]
        tree = trees[first:stop]
        if events[starts[run]]:
            for i in range(starts[run], starts[run + 1]):
                rank = places[i] - first
                agreeing += weights[i] * (_below(tree, rank) + _below(tree, rank + 1)) / 2
                known += weights[i] * _below(tree, stop - first)
        for i in range(starts[run], starts[run + 1]):
            rank = places[i] - first
            while rank < len(tree):
                tree[rank] += weights[i]
                rank |= rank + 1
    return agreeing, known
