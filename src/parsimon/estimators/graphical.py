"""`GraphicalLasso`."""

import math
import warnings
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.utils.validation import check_is_fitted, validate_data

from parsimon.data.layout import Layout, as_input, as_inputs, header_of, read_design
from parsimon.engine.solution import Limits
from parsimon.estimators.graph_base import GraphModel, dense_values
from parsimon.graphs.base import GraphData, GraphFit, GraphProblem
from parsimon.graphs.gaussian.chunked import ChunkedGaussianData, moment_loss, moments_of
from parsimon.graphs.gaussian.data import VARIABLE_LIMIT, GaussianData, mean_loss, read_edge_weights, read_nodes
from parsimon.graphs.gaussian.definite import inverse_of
from parsimon.graphs.gaussian.problem import GaussianProblem
from parsimon.problems.inputs import as_weights
from parsimon.runtime.errors import check_choice, check_flag, check_number, counted, listing
from parsimon.runtime.types import Array, Sparse


class GraphicalLasso(GraphModel):
    """A sparse precision matrix T that minimises `trace(S @ T) - logdet(T) + alpha * penalty`.

    The penalty is the weighted l1 norm of T off its diagonal, in both triangles. With `nodes` it is the weighted sum
    of the Frobenius norms of the blocks between nodes.

    Parameters
    ----------
    alpha : float or {"ebic", "bic", "cv", "cv-1se", "theory"}
        The penalty's strength, or the rule that chooses it.
    nodes : list or dict, optional
        A label for each variable. Variables with one label form a node, and its own block is not penalised.
    weights : symmetric matrix, optional
        A weight for each pair of nodes, in order of first appearance, or by name in a data frame. 0 is unpenalised and
        `inf` is excluded. The default is the root of the block's size.
    covariance : {None, "precomputed"}
        Whether X is the covariance matrix S, and not rows of data.
    n_samples : float, optional
        The number of rows behind a precomputed matrix, which "ebic" and "bic" need.
    standardize : bool
        Penalise the precision matrix of the standardized variables. Results stay in the units of X.
    alphas : int or array, optional
        The alphas that a rule chooses among, or how many (50).
    tol : float
        The duality gap to reach, for each variable.
    max_iter : int
        The most sweeps over the variables at one alpha.
    frequency_weights, cv, n_jobs, random_state, verbose
        As in `SparseRegressor`.

    Attributes
    ----------
    precision_ : array
        Exactly symmetric and positive definite, with exact zeros.
    covariance_ : array
        Its inverse, computed when first read.
    location_ : array
    edges_ : DataFrame
        `source`, `target` and `weight`, strongest first. The weight is the partial correlation, or where a node has
        several variables, the norm of the block of them.
    nodes_, structure_
        The names of the nodes, and the edges as pairs of them.
    alpha_, gap_, n_iter_, alphas_, scores_, score_errors_
        As in `SparseRegressor`.
    """

    def __init__(
        self,
        alpha: float | str = "ebic",
        *,
        nodes: Any = None,
        weights: Any = None,
        covariance: str | None = None,
        n_samples: float | None = None,
        standardize: bool = True,
        frequency_weights: bool = False,
        alphas: Any = None,
        cv: Any = 5,
        tol: float = Limits.tol,
        max_iter: int = Limits.max_iter,
        n_jobs: int | None = None,
        random_state: Any = 0,
        verbose: bool | None = None,
    ) -> None:
        self.alpha = alpha
        self.nodes = nodes
        self.weights = weights
        self.covariance = covariance
        self.n_samples = n_samples
        self.standardize = standardize
        self.frequency_weights = frequency_weights
        self.alphas = alphas
        self.cv = cv
        self.tol = tol
        self.max_iter = max_iter
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def graph_data(self, X: Any, sample_weight: Any = None) -> GaussianData:
        check_choice("covariance", self.covariance, (None, "precomputed"))
        if (X := as_input(X)) is None:
            raise ValueError("X must be an array or a data frame; got None.")
        if X.shape[1] > VARIABLE_LIMIT:
            raise ValueError(f"X has {X.shape[1]:,} columns; the limit for a graph is {VARIABLE_LIMIT:,}.")
        matrix, layout = read_design(X)
        if layout.levels:
            categories = listing(repr(header_of(X).columns[j]) for j in layout.levels)
            raise ValueError(
                f"GraphicalLasso needs numbers, but X has categories in {categories}. Use MixedGraphicalModel."
            )
        if matrix.is_chunked and self.covariance:
            raise ValueError('With covariance="precomputed", X must be in memory. Pass X.compute().')
        kind, values = (ChunkedGaussianData, matrix) if matrix.is_chunked else (GaussianData, dense_values(X, matrix))
        node_of, names = read_nodes(self.nodes, variables := list(layout.names))
        are_counts = check_flag("frequency_weights", self.frequency_weights)
        data = kind(
            names, as_weights(sample_weight, matrix.shape[0], are_counts), values, variables, node_of,
            read_edge_weights(self.weights, names), check_flag("standardize", self.standardize), are_counts=are_counts,
        )  # fmt: skip
        if self.covariance is None:
            _check_rows(data)
            return data
        if sample_weight is not None:
            raise ValueError('sample_weight needs rows of data, but covariance="precomputed".')
        _check_covariance(X, data)
        data.is_precomputed = True
        if self.n_samples is not None:
            data.given_observations = check_number("n_samples", self.n_samples, 2)
        return data

    def _warn_about(self, data: GaussianData) -> None:
        values = data.values
        is_square = not (data.is_precomputed or data.is_chunked) and len(values) == values.shape[1]
        if is_square and (values.diagonal() > 0).all() and np.allclose(values, values.T, rtol=1e-5, atol=0):
            warnings.warn(
                "X is square and symmetric, but is being read as rows of data. If it is a covariance or correlation "
                'matrix, pass covariance="precomputed".',
                stacklevel=3,
            )

    def _select(self, data: GraphData, problem: GraphProblem, *rest: Any) -> Any:
        if self.covariance and self.alpha in ("cv", "cv-1se"):
            raise ValueError(
                f"alpha={self.alpha!r} needs rows of data. For a precomputed matrix, use 'ebic' with n_samples."
            )
        if isinstance(self.alpha, str) and math.isnan(problem.observations):
            raise ValueError(
                f"alpha={self.alpha!r} on a precomputed matrix needs n_samples. Or give alpha as a number."
            )
        return super()._select(data, problem, *rest)

    def _store(self, data: GaussianData, problem: GaussianProblem, fit: GraphFit) -> Array:
        precision = problem.basis @ fit.parameters @ problem.basis.T
        self._precision = precision = sp.csr_array((precision + precision.T) / 2)
        self.precision_, self.location_ = precision.toarray(), problem.mean
        self.__dict__.pop("covariance_", None)
        scale, (first, second) = 1 / np.sqrt(precision.diagonal()), fit.edges.T
        if len(data.names) == len(scale):
            return -self.precision_[first, second] * scale[first] * scale[second]
        member = sp.csr_array((np.ones(len(scale)), data.node_of, np.arange(len(scale) + 1)))
        partial = -precision * scale * scale[:, None]
        sums, squares = ((member.T @ entries @ member).toarray()[first, second] for entries in (partial, partial**2))
        sizes = np.bincount(data.node_of)
        return np.where(sizes[first] * sizes[second] == 1, sums, np.sqrt(squares))

    def _parameters_in(self, data: GaussianData, problem: GaussianProblem) -> Sparse:
        # The basis is a scaling times an orthogonal matrix.
        spread = sp.diags_array(1 / sp.linalg.norm(problem.basis, axis=1))
        inverse = (spread @ problem.basis).T @ spread
        precision = inverse @ sp.csr_array(self.precision_) @ inverse.T
        return sp.csr_array((precision + precision.T) / 2)

    @cached_property
    def covariance_(self) -> Array:
        return inverse_of(self._precision)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log-likelihood of rows of data. After a precomputed matrix, their mean is taken to be zero."""
        check_is_fitted(self)
        X, sample_weight = as_inputs(X, sample_weight)
        validate_data(self, header_of(X), skip_check_array=True, reset=False)
        matrix = Layout(size := len(self.location_), list(getattr(header_of(X), "columns", ())) or None).encode(X)
        weights = as_weights(sample_weight, matrix.shape[0])
        if matrix.is_chunked:
            moments = moments_of(matrix, weights, np.flatnonzero(weights))
            loss = moment_loss(moments, self.location_, sp.eye_array(size))(self._precision)
        else:
            loss = mean_loss(self._precision, dense_values(X, matrix) - self.location_, weights)
        return -(loss + size * math.log(2 * math.pi)) / 2


def _check_rows(data: GaussianData) -> None:
    if len(constant := np.flatnonzero(data.spreads() == 0)):
        names = listing(repr(data.variables[j]) for j in constant)
        raise ValueError(
            f"X has {counted(len(constant), 'constant column')}, whose precision is infinite. Drop {names}."
        )


def _check_covariance(X: Any, data: GaussianData) -> None:
    if data.values.shape[0] != data.values.shape[1]:
        raise ValueError(f'With covariance="precomputed", X must be a square matrix; got shape {data.values.shape}.')
    if isinstance(X, pd.DataFrame) and set(X.index) == set(X.columns) and not X.index.equals(X.columns):
        data.values = data.values[X.index.get_indexer(X.columns)]
    if len(bad := np.flatnonzero(data.values.diagonal() <= 1e-280)):
        name, variance = data.variables[bad[0]], data.values[bad[0], bad[0]]
        raise ValueError(f"Column {name!r} has variance {variance:g}; it must be positive. Drop a constant column.")
    data.values = np.require(data.values.T if data.values.flags.f_contiguous else data.values, requirements=["C", "W"])
