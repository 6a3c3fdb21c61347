"""The rule "theory" for graphs: the alpha at which independent nodes would get an edge only one time in twenty."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from parsimon.graphs.base import GraphData
from parsimon.graphs.gaussian.chunked import ChunkedGaussianData
from parsimon.graphs.gaussian.data import GaussianData
from parsimon.graphs.mixed.problem import MixedData
from parsimon.problems.weights import effective_rows
from parsimon.runtime.randomness import generator
from parsimon.runtime.threads import checkpoint
from parsimon.runtime.types import Array
from parsimon.tuning.theory import draw_count, upper_quantile

_SIMULATED_ROWS = 500  # past this the quantile only scales, as one over the root of the rows


def graph_theory_alpha(data: GraphData, random_state: Any) -> float:
    """Shuffling each node's rows by itself keeps every margin and breaks every edge, so no distribution is assumed.

    For a precomputed matrix, or rows that Dask holds, Gaussian rows stand in.
    """
    assert isinstance(data, GaussianData | MixedData)
    rng, observations = generator(random_state), data.observations(data.rows)
    if isinstance(data, ChunkedGaussianData):
        data = _simulated(data, data.moments.scatter / data.moments.weight, observations, rng)
    elif isinstance(data, GaussianData) and data.is_precomputed:
        data = _simulated(data, data.values, observations := data.given_observations, rng)
    values, node_of = (
        (data.values, data.node_of) if isinstance(data, GaussianData) else (data.indicators, data.layout.sources)
    )
    values, weights = values[data.rows], data.weights[data.rows] / data.weights.max()
    order = np.tile(np.arange(len(values)), (len(data.names), 1))

    def draw() -> float:
        checkpoint()
        shuffled = np.take_along_axis(values, rng.permuted(order, axis=1)[node_of].T, axis=0)
        if isinstance(data, GaussianData):
            return replace(data, values=shuffled, weights=weights).problem().alpha_max
        return replace(data, indicators=shuffled, weights=weights).problem().alpha_max

    cost = (5e6 if isinstance(data, GaussianData) else 2e7) + values.size * (40 + values.shape[1] / 20)
    # Shuffled rows are worth `effective_rows`. The data may be worth another number, as counts are.
    factor = math.sqrt(effective_rows(weights) / observations)
    return factor * upper_quantile([draw() for _ in range(draw_count(cost))])


def _simulated(data: GaussianData, covariance: Array, observations: float, rng: np.random.Generator) -> GaussianData:
    """Gaussian rows whose sample covariance within each node is the given one."""
    sizes = np.bincount(data.node_of)
    rows = max(min(round(observations), _SIMULATED_ROWS), int(sizes.max()) + 1)
    values: Array = rng.standard_normal((rows, len(data.node_of)))
    values -= values.mean(axis=0)
    for own in np.split(np.argsort(data.node_of, kind="stable"), sizes.cumsum()[:-1]):
        root = np.linalg.cholesky(covariance[np.ix_(own, own)])
        values[:, own] = math.sqrt(rows) * np.linalg.qr(values[:, own])[0] @ root.T
    return GaussianData(
        data.names, np.ones(rows), values, data.variables, data.node_of, data.edge_weights, data.standardize
    )
