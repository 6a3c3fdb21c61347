"""`GraphicalLasso`."""

import math
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse as sp

from parsimon.data.data import as_weights
from parsimon.data.layout import Layout, as_inputs, header_of, in_memory, read_layout
from parsimon.engine.composite import Point
from parsimon.engine.solution import Limits
from parsimon.estimators.graph_base import GraphModel, check_observed, dense_values
from parsimon.estimators.result import GaussianResult
from parsimon.graphs.base import check_rows
from parsimon.graphs.gaussian.chunked import ChunkedGaussian, first_look, moment_loss, moments_of
from parsimon.graphs.gaussian.correlations import latent_correlations
from parsimon.graphs.gaussian.definite import inverse_of
from parsimon.graphs.gaussian.estimated import EstimatedProblem, observed_loss
from parsimon.graphs.gaussian.problem import (
    VARIABLE_LIMIT,
    GaussianProblem,
    Precomputed,
    mean_loss,
    read_edge_weights,
    read_nodes,
    sample_loss,
)
from parsimon.penalties.items import membership
from parsimon.runtime.cached import cached_property
from parsimon.runtime.errors import check_choice, check_flag, check_number, counted, listing
from parsimon.runtime.types import Array


class GraphicalLasso(GraphModel):
    """A sparse precision matrix T that minimises `trace(S @ T) - logdet(T) + alpha * penalty`.

    The penalty is the weighted l1 norm of T off its diagonal, in both triangles. With `nodes` it is the weighted sum
    of the Frobenius norms of the blocks between nodes.

    Parameters
    ----------
    alpha : float or {"auto", "ebic", "bic", "cv", "cv-1se", "theory"}
        The penalty's strength, or the rule that chooses it. "auto" is "ebic", lowered if that leaves out edges which
        Holm's tests of the partial correlations show.
    nodes : list or dict, optional
        A label for each variable. Variables with one label form a node, and its own block is not penalised.
    weights : symmetric matrix, optional
        A weight for each pair of nodes, in order of first appearance, or by name in a data frame. 0 is unpenalised and
        `inf` is excluded. The default is the root of the block's size.
    correlation : {"pearson", "latent"}
        "latent" takes each column for a rising function of a normal variable, and fits the graph of those: with
        polychoric correlations for ordinal columns, and ranks for the rest. X may then have ordered categories.
    missing : {"error", "fill"}
        "fill" takes NaN in X, and estimates the correlations from all that was observed.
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

    mirrored = GraphModel.mirrored | {"precision_": "precision", "location_": "location"}
    precision_: Array
    location_: Array

    def __init__(
        self,
        alpha: float | str = "auto",
        *,
        nodes: Any = None,
        weights: Any = None,
        correlation: str = "pearson",
        missing: str = "error",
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
        self.correlation = correlation
        self.missing = missing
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

    def problem(self, X: Any, y: Any = None, **row_values: Any) -> GaussianProblem:
        check_choice("covariance", self.covariance, (None, "precomputed"))
        check_choice("correlation", self.correlation, ("pearson", "latent"))
        X, *values = as_inputs(X, *row_values.values())
        if X is None:
            raise ValueError("X must be an array or a data frame; got None.")
        if X.shape[1] > VARIABLE_LIMIT:
            raise ValueError(f"X has {X.shape[1]:,} columns; the limit for a graph is {VARIABLE_LIMIT:,}.")
        layout = read_layout(X := self._as_numbers(X))
        if layout.levels:
            categories = listing(repr(header_of(X).columns[j]) for j in layout.levels)
            raise ValueError(
                f"GraphicalLasso needs numbers, but X has categories in {categories}. Use MixedGraphicalModel, or "
                'make them ordered categories and pass correlation="latent".'
            )
        matrix, has_gaps = self._read(X, layout)
        if matrix.is_chunked and self.covariance:
            raise ValueError('With covariance="precomputed", X must be in memory. Pass X.compute().')
        data = self._data(dict(zip(row_values, values, strict=True)), matrix)
        node_of, names = read_nodes(self.nodes, variables := list(layout.names))
        settings: dict[str, Any] = {
            "data": data, "names": names, "variables": variables, "node_of": node_of,
            "edge_weights": read_edge_weights(self.weights, names),
            "standardize": check_flag("standardize", self.standardize),
        }  # fmt: skip
        if self.covariance:
            if data.row_values:
                raise ValueError(f'{next(iter(data.row_values))} needs rows of data, but covariance="precomputed".')
            n_samples = np.nan if self.n_samples is None else check_number("n_samples", self.n_samples, 2)
            return Precomputed(
                values=_covariance(X, dense_values(X, matrix), variables), n_samples=n_samples, **settings
            )
        if matrix.is_chunked:
            moments, head = first_look(data)
            return _without_constants(ChunkedGaussian(values=matrix, moments=moments, head=head, **settings))
        rows = dense_values(X, matrix)
        if has_gaps:
            check_observed(rows[data.rows], layout)
        if self._is_latent or (has_gaps and np.isnan(rows[data.rows]).any()):
            return _without_constants(EstimatedProblem(values=rows, is_latent=self._is_latent, **settings))
        return _without_constants(GaussianProblem(values=np.nan_to_num(rows) if has_gaps else rows, **settings))

    @property
    def _is_latent(self) -> bool:
        return self.correlation == "latent"

    def _as_numbers(self, X: Any) -> Any:
        """Under "latent", a category that has an order, or only two levels, becomes its levels' places."""
        if self.covariance and (self._is_latent or self.missing == "fill"):
            option = 'correlation="latent"' if self._is_latent else 'missing="fill"'
            raise ValueError(f'{option} needs rows of data, but covariance="precomputed".')
        if not self._is_latent:
            return X
        if isinstance(X := in_memory(X, 'correlation="latent"'), pd.DataFrame):
            X = X.copy(deep=False)
            for j, levels in read_layout(X).levels.items():
                column = X.iloc[:, j].astype("category")
                if column.cat.ordered or len(levels) <= 2:
                    X.isetitem(j, column.cat.codes.where(column.notna()))
        return X

    def _found(self, problem: GaussianProblem, point: Point, **common: Any) -> GaussianResult:
        (pairs, parameters), basis = point.values, problem.engine.basis
        precision = basis @ parameters @ basis.T
        precision = sp.csr_array((precision + precision.T) / 2)
        dense, scale, (first, second) = precision.toarray(), 1 / np.sqrt(precision.diagonal()), pairs.T
        if len(problem.names) == len(scale):
            weights = -dense[first, second] * scale[first] * scale[second]
        else:
            member, sizes = membership(problem.node_of, len(problem.names)), np.bincount(problem.node_of)
            partial = -precision * scale * scale[:, None]
            sums, squares = (
                (member @ entries @ member.T).toarray()[first, second] for entries in (partial, partial**2)
            )
            weights = np.where(sizes[first] * sizes[second] == 1, sums, np.sqrt(squares))
        fields = self._graph_fields(problem, pairs, weights)
        return GaussianResult(precision=dense, location=problem.engine.mean, **fields, **common)

    def adopt(self, result: Any) -> Self:
        self.__dict__.pop("covariance_", None)
        return super().adopt(result)

    @cached_property
    def covariance_(self) -> Array:
        return inverse_of(sp.csr_array(self.precision_))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log-likelihood of rows of data. After a precomputed matrix, their mean is taken to be zero.

        A row with gaps has that of its other cells. Under "latent" it is that of normal rows with the latent
        correlations of X, which therefore needs many rows.
        """
        X, sample_weight = as_inputs(X, sample_weight)
        self._check_columns(X)
        precision = sp.csr_array(self.precision_)
        layout = Layout(size := len(self.location_), list(getattr(header_of(X), "columns", ())) or None)
        matrix, has_gaps = self._read(X := self._as_numbers(X) if self._is_latent else X, layout)
        weights = as_weights(sample_weight, matrix.shape[0])
        if self._is_latent:
            check_rows(rows := np.flatnonzero(weights))
            found = latent_correlations(dense_values(X, matrix)[rows], weights[rows] / weights.sum(), len(rows))
            loss = sample_loss(found.matrix, self.location_, sp.eye_array(size))(precision)
        elif has_gaps:
            loss = observed_loss(self.precision_, dense_values(X, matrix) - self.location_, weights)
        elif matrix.is_chunked:
            moments = moments_of(matrix, weights, np.flatnonzero(weights))
            loss = moment_loss(moments, self.location_, sp.eye_array(size))(precision)
        else:
            loss = mean_loss(precision, dense_values(X, matrix) - self.location_, weights)
        return -(loss + size * math.log(2 * math.pi)) / 2


def _without_constants(problem: GaussianProblem) -> GaussianProblem:
    if len(constant := np.flatnonzero(problem.spreads() == 0)):
        names = listing(repr(problem.variables[j]) for j in constant)
        raise ValueError(
            f"X has {counted(len(constant), 'constant column')}, whose precision is infinite. Drop {names}."
        )
    return problem


def _covariance(X: Any, values: Array, variables: list[Any]) -> Array:
    if values.shape[0] != values.shape[1]:
        raise ValueError(f'With covariance="precomputed", X must be a square matrix; got shape {values.shape}.')
    if isinstance(X, pd.DataFrame) and set(X.index) == set(X.columns) and not X.index.equals(X.columns):
        values = values[X.index.get_indexer(X.columns)]
    if len(bad := np.flatnonzero(values.diagonal() <= 1e-280)):
        name, variance = variables[bad[0]], values[bad[0], bad[0]]
        raise ValueError(f"Column {name!r} has variance {variance:g}; it must be positive. Drop a constant column.")
    return np.require(values.T if values.flags.f_contiguous else values, requirements=["C", "W"])
