"""What a graph's supported edges say of each node: how strongly it is tied, and how well the others predict it."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from parsimon.graphs.base import Nodewise
from parsimon.graphs.holm import ROWS_PER_COLUMN
from parsimon.inference.support.finding import Effect, Support
from parsimon.inference.support.partials import partials_of
from parsimon.runtime.errors import Unsupported
from parsimon.runtime.types import TINY, Array, Indices

_PARTNERS = 3  # whose partial correlations with a node show how many rows its answers are worth
_RIDGE = 1e-10  # on a unit diagonal, for columns that are dependent


class NodeMeasures(NamedTuple):
    """A row of `Certificate.nodes`. docs/networks.md defines the fields."""

    node: Any
    edges: int
    strength: float
    expected_influence: float
    predictability: float


def node_measures(problem: Any, support: Support, effects: Sequence[Effect]) -> list[NodeMeasures]:
    position = {name: node for node, name in enumerate(problem.names)}
    size_of = {frozenset(row.item): row.estimate for row in effects}
    neighbours: list[dict[int, float]] = [{} for _ in position]
    for edge in [*support.supported, *support.missed]:
        first, second = position[edge[0]], position[edge[1]]
        neighbours[first][second] = neighbours[second][first] = size_of.get(frozenset(edge), np.nan)
    shares, is_signed, rows = _predictabilities(problem, neighbours).tolist(), problem.is_signed, []
    for node, own in enumerate(neighbours):
        influence = sum(own.values()) if not own or is_signed[[node, *own]].all() else np.nan
        strength = float(sum(map(abs, own.values())))
        rows.append(NodeMeasures(problem.names[node], len(own), strength, float(influence), shares[node]))
    return rows


def _moments(problem: Any, rows: Nodewise) -> tuple[Array, Array, Indices]:
    """The columns' correlations, what each counts for within its node, and their nodes."""
    if not hasattr(problem, "indicators"):
        return problem.correlation, np.ones(len(problem.node_of)), problem.node_of
    covariance = np.atleast_2d(np.cov(rows.values.T, aweights=rows.weights, ddof=0))
    spreads = np.where(np.ptp(rows.values, axis=0) > 0, np.sqrt(covariance.diagonal()), np.inf)
    return covariance / spreads / spreads[:, None], covariance.diagonal() * np.isfinite(spreads), rows.node_of


def _predictabilities(problem: Any, neighbours: Sequence[dict[int, float]]) -> Array:
    """R squared on new rows, from the supported neighbours or from all other nodes, whichever does better.

    The fit's own neighbours would flatter it, since they were chosen for predicting these rows.
    """
    rows = problem.nodewise()
    (correlation, importance, node_of), worth = _moments(problem, rows), _rows_worth(problem, rows)
    columns = np.split(np.argsort(node_of, kind="stable"), np.bincount(node_of).cumsum()[:-1])
    has_rows = ROWS_PER_COLUMN * len(node_of) <= rows.observations
    whole = _inverse(correlation) if has_rows else None
    shares = np.zeros(len(columns))
    for node, own in enumerate(columns):
        used = np.concatenate([own, *(columns[other] for other in neighbours[node])])
        fits = [(_inverse(correlation[np.ix_(used, used)])[: len(own), : len(own)], len(used))] * (len(used) > len(own))
        fits += [(whole[np.ix_(own, own)], len(node_of))] if whole is not None else []
        for precision, width in fits if importance[own].any() else ():
            unexplained = np.average(np.linalg.inv(precision).diagonal(), weights=importance[own])
            shares[node] = max(shares[node], 1 - unexplained * _optimism(worth[node], width - len(own)))
    return shares


def _inverse(correlation: Array) -> Array:
    return np.linalg.inv(correlation + _RIDGE * np.eye(len(correlation)))


def _optimism(rows: float, predictors: int) -> float:
    """The expected error on new rows over that on the fitted ones, by Stein's formula."""
    spare = rows - predictors - 2
    return (rows**2 - 1) * (rows - 2) / (rows * spare * (spare + 1)) if spare > 0 else np.inf


def _rows_worth(problem: Any, rows: Nodewise) -> Array:
    """For each node. Coarse answers, gaps, clusters and outliers make its correlations as noisy as fewer rows would."""
    nodes, worth = len(problem.names), min(rows.observations, problem.evident_noise.observations)
    if rows.estimated is None and rows.noise is not None and nodes > 1:  # else `observations` is all that is known
        with suppress(Unsupported):
            own = np.arange(nodes).repeat(partners := min(_PARTNERS, nodes - 1))
            others = (own + np.tile(np.linspace(1, nodes - 1, partners).astype(int), nodes)) % nodes
            variances = partials_of(problem).sizes(np.sort([own, others], axis=0).T).errors.reshape(nodes, -1) ** 2
            return np.minimum(1 / (variances.mean(axis=1) + TINY) + nodes, rows.observations)
    return np.full(nodes, worth)
