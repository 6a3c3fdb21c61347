"""From the user's rows or covariance matrix, nodes and weights, to a `GaussianProblem`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from parsimon.data.moments import exact_mean
from parsimon.graphs.base import GraphData, GraphFit, check_spread, true_range
from parsimon.graphs.gaussian.definite import log_determinant
from parsimon.graphs.gaussian.passes import scale_symmetric
from parsimon.graphs.gaussian.problem import GaussianProblem
from parsimon.graphs.gaussian.state import Thresholds
from parsimon.runtime.errors import NoSolutionError
from parsimon.runtime.threads import slices
from parsimon.runtime.types import Array, Indices, Sparse

VARIABLE_LIMIT = 30_000  # a few dense matrices of this size are held at once
_PANEL_WORK = 2**34
_ASYMMETRY = 1e-6  # in a correlation: what single precision or a printed table leaves


def read_nodes(nodes: Any, variables: list[Any]) -> tuple[Indices, list[Any]]:
    """Each variable's node, and the names of the nodes."""
    if nodes is None:
        return np.arange(len(variables)), variables
    if isinstance(nodes, dict):
        if missing := [name for name in variables if name not in nodes]:
            raise ValueError(f"nodes has no label for column {missing[0]!r}.")
        nodes = [nodes[name] for name in variables]
    if not pd.api.types.is_list_like(nodes) or len(nodes) != len(variables):
        raise ValueError(f"nodes must have one label for each of the {len(variables)} variables.")
    try:
        node_of, names = pd.factorize(pd.Series(list(nodes)))
    except TypeError:
        raise ValueError("nodes must be a flat list of labels, one for each variable.") from None
    if (node_of < 0).any():
        raise ValueError(f"nodes has a missing label for column {variables[node_of.argmin()]!r}.")
    return node_of, names.tolist()


def read_edge_weights(weights: Any, names: list[Any]) -> Array | None:
    if weights is None:
        return None
    if isinstance(weights, pd.DataFrame) and set(weights.index) == set(weights.columns) == set(names):
        weights = weights.loc[names, names]
    try:
        values = np.array(weights, dtype=float, order="C")
    except (TypeError, ValueError):
        raise ValueError("weights must be a square matrix of numbers.") from None
    if values.shape != (len(names),) * 2:
        raise ValueError(
            f"weights must have a row and a column for each of the {len(names)} nodes; got {values.shape}."
        )
    np.fill_diagonal(values, 0.0)
    if not (values >= 0).all():
        g, h = np.argwhere(~(values >= 0))[0]
        raise ValueError(f"weights[{g}, {h}] is {values[g, h]:g}; weights must be zero or more.")
    if not (is_even := np.isclose(values, values.T, rtol=1e-8, atol=0)).all():
        g, h = np.argwhere(~is_even)[0]
        raise ValueError(f"weights must be symmetric, but weights[{g}, {h}] is not weights[{h}, {g}].")
    values = (values + values.T) / 2
    np.fill_diagonal(values, values.any())  # never used, so it should not look like a free edge
    return values


def _cross_products(rows: Array) -> Array:
    size = rows.shape[1]
    out = np.empty((size, size))
    for panel in slices(size, max(64, _PANEL_WORK // rows.size)):
        out[panel, panel] = rows[:, panel].T @ rows[:, panel]
        out[panel, panel.stop :] = rows[:, panel].T @ rows[:, panel.stop :]
        out[panel.stop :, panel] = out[panel, panel.stop :].T
    return out


def mean_loss(precision: Sparse, centred: Array, weights: Array) -> float:
    """`trace(S @ precision) - logdet(precision)`, where S is the mean outer product of the rows."""
    squares = np.einsum("ij,ij->i", centred @ precision, centred)
    return float(weights @ squares / weights.sum()) - log_determinant(precision)


@dataclass
class GaussianData(GraphData):
    values: Any  # the rows, or their covariance matrix
    variables: list[Any]
    node_of: Indices
    edge_weights: Array | None
    standardize: bool
    is_precomputed: bool = False
    given_observations: float = np.nan

    def problem(self, rows: Indices | None = None) -> GaussianProblem:
        if self.is_precomputed:
            if rows is not None:
                raise ValueError("Resampling needs the rows, and not only their covariance matrix.")
            mean, covariance, observations = np.zeros(len(self.values)), self.values, self.given_observations
            sample, spread = np.empty(covariance.shape), np.sqrt(covariance.diagonal())
            scale = 1 / spread
        else:
            rows = self.rows if rows is None else rows[self.weights[rows] > 0]
            (mean, covariance, extent), observations = self._scaled_covariance(rows), self.observations(rows)
            sample, spread = covariance, np.sqrt(covariance.diagonal())
            spread, scale = spread * extent, _reciprocal(spread)
        if not scale_symmetric(covariance, scale, sample) <= _ASYMMETRY**2:
            self._check_symmetry(covariance * scale * scale[:, None])
        np.fill_diagonal(sample, 1.0)
        size = len(spread)
        unit = np.ones(size) if self.standardize else 1 / np.where(spread > 0, spread, spread.max() or 1.0)
        basis, starts = sp.csr_array((_reciprocal(spread), np.arange(size), np.arange(size + 1))), np.arange(size + 1)
        if len(self.names) < size:
            rotation, sample, unit, starts = self._rotate(sample, unit)
            basis = basis @ rotation
        if self.edge_weights is None:
            thresholds = Thresholds(starts, unit * np.sqrt(np.diff(starts)), np.ones((1, len(unit))))
        else:
            thresholds = Thresholds(starts, unit, self.edge_weights)
        return GaussianProblem(sample, thresholds, basis, mean, observations)

    def _scaled_covariance(self, rows: Indices) -> tuple[Array, Array, Array]:
        """The mean, the covariance of each column over its extent, and the extents. So no square underflows."""
        centred, weights = self.values[rows], self.weights[rows] / self.weights[rows].max()
        extent = true_range(centred)
        centred -= (mean := exact_mean(centred, weights))
        centred /= np.where(extent > 0, extent, np.inf)
        centred *= np.sqrt(weights / weights.sum())[:, None]
        return mean, _cross_products(centred), extent

    def spreads(self) -> Array:
        """Of each column: zero just if it is constant."""
        return check_spread(self.values, self.rows, self.variables)

    def _check_symmetry(self, scaled: Array) -> None:
        skew = np.abs(scaled - scaled.T)
        i, j = np.unravel_index(skew.argmax(), skew.shape)
        if not skew[i, j] <= _ASYMMETRY:
            first, second = self.variables[i], self.variables[j]
            raise ValueError(f"The covariance matrix is not symmetric: see the entries for {first!r} and {second!r}.")

    def _rotate(self, correlation: Array, unit: Array) -> tuple[Sparse, Array, Array, Indices]:
        """The change to variables that are uncorrelated within each node, their covariance, and the nodes' units."""
        order, sizes = np.argsort(self.node_of, kind="stable"), np.bincount(self.node_of)
        starts, node_unit = np.append(0, sizes.cumsum()), 1 / np.sqrt(np.bincount(self.node_of, unit**-2.0) / sizes)
        variances, entries = np.empty(len(order)), []
        for size in np.unique(sizes):
            nodes = np.flatnonzero(sizes == size)
            places = starts[nodes, None] + np.arange(size)
            members = order[places]
            scale, own = node_unit[nodes, None] / unit[members], correlation[members[:, :, None], members[:, None]]
            variances[places], vectors = np.linalg.eigh(own * scale[:, :, None] * scale[:, None])
            if (is_singular := variances[places[:, 0]] < 1e-11).any():
                raise NoSolutionError(
                    f"The variables of node {self.names[nodes[is_singular.argmax()]]!r} are linearly dependent, or of "
                    "very different scales. Their own block is not penalised, so their covariance must be definite."
                )
            entries.append(np.broadcast_arrays(vectors * scale[:, :, None], members[:, :, None], places[:, None]))
        values, rows, columns = (
            np.concatenate([part.ravel() for part in parts]) for parts in zip(*entries, strict=True)
        )
        rotation = sp.csr_array((values, (rows, columns)))
        sample = np.ascontiguousarray(rotation.T @ (rotation.T @ correlation).T)
        scale_symmetric(sample, np.ones(len(sample)), sample)
        sample[np.argsort(order)[rows], columns] = 0.0
        np.fill_diagonal(sample, variances)
        return rotation, sample, node_unit, starts

    def held_out(self, problem: GaussianProblem, rows: Indices) -> Callable[[GraphFit], float]:
        centred, weights = (self.values[rows] - problem.mean) @ problem.basis, self.weights[rows]
        return lambda fit: mean_loss(fit.parameters, centred, weights)


def _reciprocal(values: Array) -> Array:
    """Zero for a constant variable, which then stands alone."""
    return 1 / np.where(values > 0, values, np.inf)
