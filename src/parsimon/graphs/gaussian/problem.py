"""From the user's rows or covariance matrix, nodes and weights, to the graphical lasso's problem."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from parsimon.data.data import Data
from parsimon.data.dense import DenseMatrix
from parsimon.data.matrix import Matrix
from parsimon.data.moments import exact_mean
from parsimon.data.noise import Noise
from parsimon.engine.composite import Point
from parsimon.engine.solution import Limits
from parsimon.graphs.base import GraphFit, GraphProblem, Nodewise, Shuffled, check_spread, true_range
from parsimon.graphs.gaussian.definite import invert, log_determinant
from parsimon.graphs.gaussian.engine import GaussianEngine
from parsimon.graphs.gaussian.passes import scale_symmetric
from parsimon.graphs.gaussian.state import Thresholds
from parsimon.graphs.holm import ROWS_PER_COLUMN, holm, normal_chances, null_count
from parsimon.problems.base import single
from parsimon.runtime.cached import cached_property
from parsimon.runtime.errors import NoSolutionError, Unsupported
from parsimon.runtime.threads import PANEL_WORK, slices
from parsimon.runtime.types import Array, Indices, Mask, Sparse

VARIABLE_LIMIT = 30_000  # a few dense matrices of this size are held at once
_SIMULATED_ROWS = 500  # past this the rule "theory" only scales, as one over the root of the rows
_MOST_TESTED = 500  # variables: past that, a few more edges are not worth a second path
_EVIDENT = 0.05  # the chance of any false edge among them, in normal rows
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
    for panel in slices(size, max(64, PANEL_WORK // rows.size)):
        out[panel, panel] = rows[:, panel].T @ rows[:, panel]
        out[panel, panel.stop :] = rows[:, panel].T @ rows[:, panel.stop :]
        out[panel.stop :, panel] = out[panel, panel.stop :].T
    return out


def mean_loss(precision: Sparse, centred: Array, weights: Array) -> float:
    """`trace(S @ precision) - logdet(precision)`, where S is the mean outer product of the rows."""
    squares = np.einsum("ij,ij->i", centred @ precision, centred)
    return float(weights @ squares / weights.sum()) - log_determinant(precision)


def sample_loss(covariance: Array, offset: Array, basis: Sparse) -> Callable[[Sparse], float]:
    """`mean_loss` of rows with this covariance and mean, times `basis`, as a function of the precision."""
    sample = basis.T @ (basis.T @ (covariance + np.outer(offset, offset))).T
    return lambda precision: float(precision.multiply(sample).sum()) - log_determinant(precision)


@dataclass(eq=False, kw_only=True)
class GaussianProblem(GraphProblem):
    values: Any  # the rows, or their covariance matrix
    variables: list[Any]
    node_of: Indices
    standardize: bool

    @property
    def is_signed(self) -> Mask:
        """Which nodes are one column."""
        return np.bincount(self.node_of) == 1

    def warn_of_oddities(self) -> None:
        values = self.values
        if len(values) == values.shape[1] and (values.diagonal() > 0).all() and np.allclose(values, values.T, 1e-5, 0):
            warnings.warn(
                "X is square and symmetric, but is being read as rows of data. If it is a covariance or correlation "
                'matrix, pass covariance="precomputed".',
                stacklevel=4,
            )

    @cached_property
    def engine(self) -> GaussianEngine:
        mean, covariance, extent = self._scaled_covariance()
        sample, spread = self._room_for(covariance), np.sqrt(covariance.diagonal())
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
        return GaussianEngine(sample, thresholds, basis, mean, self.observations)

    @property
    def correlation(self) -> Array:
        """Of the variables, as the fit has them."""
        covariance = self._scaled_covariance()[1]
        scale = _reciprocal(np.sqrt(covariance.diagonal()))
        return np.where(np.eye(len(scale), dtype=bool), 1.0, covariance * scale * scale[:, None])

    def evident_edges(self) -> Mask:
        is_evident, size = super().evident_edges(), len(self.variables)
        if len(self.names) < size or size > _MOST_TESTED or self.observations < ROWS_PER_COLUMN * size:
            return is_evident
        if (inverse := invert(self.engine.sample.copy())) is None:
            return is_evident
        scale, is_open = inverse.diagonal() ** -0.5, self.open_items(self.items).reshape(size, size)
        found = self.estimated and self.estimated.correlations
        inflation = found.efficiency() / found.efficiency(inverse.diagonal()) if found else 1.0
        chances = normal_chances((inverse * scale * scale[:, None])[is_open], self.observations - size, inflation)
        is_evident[is_open] = holm(chances, len(chances), null_count(chances, len(chances)), _EVIDENT)
        return is_evident

    def _room_for(self, covariance: Array) -> Array:
        """For the correlations."""
        return covariance

    def _scaled_covariance(self) -> tuple[Array, Array, Array]:
        """The mean, the covariance of each column over its extent, and the extents. So no square underflows."""
        centred, weights = self.values[self.used], self.part.weights / self.part.weights.max()
        extent = true_range(centred)
        centred -= (mean := exact_mean(centred, weights))
        centred /= np.where(extent > 0, extent, np.inf)
        centred *= np.sqrt(weights / weights.sum())[:, None]
        return mean, _cross_products(centred), extent

    def spreads(self) -> Array:
        """Of each column: zero just if it is constant."""
        return check_spread(self.values, self.used, self.variables)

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

    def held_out_loss(self, rows: Indices) -> Callable[[Sparse], float]:
        centred = (self.values[rows] - self.engine.mean) @ self.engine.basis
        return partial(mean_loss, centred=centred, weights=self.data.weights[rows])

    def columns(self) -> tuple[Matrix, Indices]:
        return DenseMatrix(self.values).take_rows(self.used), self.node_of

    def nodewise(self) -> Nodewise:
        return Nodewise(self.values[self.used], self.node_of, self.part.weights, self.noise, self.observations)

    def null_model(self, limits: Limits) -> Shuffled:
        return self._shuffled(self.values[self.used], self.part.weights / self.part.weights.max())

    def _shuffled(self, values: Array, weights: Array) -> Shuffled:
        settings = {
            name: getattr(self, name) for name in ("names", "edge_weights", "variables", "node_of", "standardize")
        }
        plain = GaussianProblem(data=Data(len(values), {"sample_weight": weights}), values=values, **settings)
        return Shuffled(plain.nodewise(), lambda values: replace(plain, values=values), self.observations, 5e6)

    def point_of(self, result: Any) -> Point:
        basis = self.engine.basis  # a scaling times an orthogonal matrix
        spread = sp.diags_array(1 / sp.linalg.norm(basis, axis=1))
        inverse = (spread @ basis).T @ spread
        precision = inverse @ sp.csr_array(result.precision) @ inverse.T
        return single(result.alpha, GraphFit(result.pairs, sp.csr_array((precision + precision.T) / 2))).point(0)


class WithoutRows(GaussianProblem):
    """Only the covariance matrix is at hand, so rows that have it stand in for the real ones."""

    def warn_of_oddities(self) -> None:
        pass

    def nodewise(self) -> Nodewise:
        if math.isnan(self.observations):
            raise Unsupported("a precomputed matrix needs n_samples")
        sizes, vectors = np.linalg.eigh(self.engine.sample)
        if sizes[0] < -1e-5 * sizes[-1]:
            raise Unsupported("no data have this covariance matrix, which is indefinite")
        root = (vectors * np.sqrt(np.maximum(sizes, 0) * len(sizes))).T
        return Nodewise(root, self.engine.node_of, np.ones(len(root)), None, self.observations - 1)  # one for the mean

    def null_model(self, limits: Limits) -> Shuffled:
        """Gaussian rows whose sample covariance within each node is the given one."""
        covariance, sizes = self._scaled_covariance()[1], np.bincount(self.node_of)
        rows = max(min(round(self.sample_size), _SIMULATED_ROWS), int(sizes.max()) + 1)
        values = np.random.default_rng(0).standard_normal((rows, len(self.node_of)))
        values -= values.mean(axis=0)
        for own in np.split(np.argsort(self.node_of, kind="stable"), sizes.cumsum()[:-1]):
            root = np.linalg.cholesky(covariance[np.ix_(own, own)])
            values[:, own] = math.sqrt(rows) * np.linalg.qr(values[:, own])[0] @ root.T
        return self._shuffled(values, np.ones(rows))


@dataclass(eq=False, kw_only=True)
class Precomputed(WithoutRows):
    """`values` is the covariance matrix."""

    n_samples: float = np.nan

    @property
    def observations(self) -> float:
        return self.n_samples

    @property
    def sample_size(self) -> float:
        if math.isnan(self.n_samples):
            raise ValueError("On a precomputed matrix, a rule for alpha needs n_samples. Or give alpha as a number.")
        return self.n_samples

    def dependent_noise(self, with_design_effect: bool = False) -> Noise:
        return self.noise

    def check_rows(self, task: str) -> None:
        raise ValueError(
            f"{task} needs rows of data, and not only their covariance matrix. To choose alpha, use 'ebic' with "
            "n_samples."
        )

    def _scaled_covariance(self) -> tuple[Array, Array, Array]:
        return np.zeros(len(self.values)), self.values, np.ones(len(self.values))

    def _room_for(self, covariance: Array) -> Array:
        return np.empty(covariance.shape)  # the matrix is the user's


def _reciprocal(values: Array) -> Array:
    """Zero for a constant variable, which then stands alone."""
    return 1 / np.where(values > 0, values, np.inf)
