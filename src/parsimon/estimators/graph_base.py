"""What `GraphicalLasso` and `MixedGraphicalModel` share."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import check_is_fitted, validate_data

from parsimon.data.layout import as_inputs, header_of
from parsimon.data.matrix import Matrix
from parsimon.engine.path_loop import warn_if_short
from parsimon.engine.solution import Limits
from parsimon.estimators.display import ShowsStructure
from parsimon.estimators.result import GraphResult
from parsimon.graphs.base import GraphData, GraphFit, GraphProblem
from parsimon.runtime.errors import printable
from parsimon.runtime.files import EDGE_LIST, GRAPHML, atomic_write
from parsimon.runtime.names import distinct
from parsimon.runtime.progress import Progress
from parsimon.runtime.spreadsheet import write_csv
from parsimon.runtime.threads import thread_limit
from parsimon.runtime.types import Array
from parsimon.tuning import graph_rules
from parsimon.tuning.criteria import GAMMAS
from parsimon.tuning.grid import read_alphas
from parsimon.tuning.rules import check_alpha
from parsimon.tuning.selection import SELECTION_TOL
from parsimon.tuning.theory_graph import graph_theory_alpha

_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def dense_values(X: Any, matrix: Matrix) -> Array:
    """The checked values of X, which are copied only if they must be."""
    if isinstance(X, np.ndarray):
        return np.asarray(X, dtype=float)
    columns: Any = matrix.columns(np.arange(matrix.shape[1]))
    return (columns.toarray() if sp.issparse(columns) else columns).T


class GraphPath(Sequence[Any]):
    """Fits at many alphas. `path[i]` builds the fitted estimator at `alphas[i]`."""

    def __init__(self, fits: list[GraphFit], build: Callable[[GraphFit], Any]) -> None:
        self._fits, self._build = fits, build
        self.alphas = np.array([fit.alpha for fit in fits])
        self.gaps = np.array([fit.gap for fit in fits])
        self.edge_counts = np.array([len(fit.edges) for fit in fits])

    def __len__(self) -> int:
        return len(self._fits)

    def __getitem__(self, index: Any) -> Any:
        return list(map(self._build, self._fits[index])) if isinstance(index, slice) else self._build(self._fits[index])

    def __repr__(self) -> str:
        return f"GraphPath({len(self)} alphas, {self.edge_counts.min()} to {self.edge_counts.max()} edges)"


class GraphModel(ShowsStructure, BaseEstimator):
    """For resampling and refits, `graph_data(X).problem(rows)` has `path(alphas, limits)` and `refit(edges)`."""

    alpha: float | str
    frequency_weights: bool
    alphas: Any
    cv: Any
    tol: float
    max_iter: int
    n_jobs: int | None
    random_state: Any
    verbose: bool | None
    scores_: Array | None

    def graph_data(self, X: Any, sample_weight: Any = None) -> GraphData:
        """The data, checked against the parameters. The estimator is left as it is."""
        raise NotImplementedError

    def _store(self, data: Any, problem: Any, fit: GraphFit) -> Array:
        """Set the model's own attributes, and return the weight of each of the fit's edges."""
        raise NotImplementedError

    def _parameters_in(self, data: Any, problem: Any) -> Any:
        """The fitted parameters, in the units of `problem`."""
        raise NotImplementedError

    def _warn_about(self, data: Any) -> None:
        """Say what is odd in data that can still be fitted."""

    def _read_alphas(self, alphas: Any) -> int | Array:
        return graph_rules.DEFAULT_COUNT if alphas is None else read_alphas(alphas)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit the graph. `y` is ignored. A weight of 0 drops a row. `groups` goes to the splitter."""
        limits = Limits(self.tol, self.max_iter)
        check_alpha(self.alpha)
        X, sample_weight, groups = as_inputs(X, sample_weight, groups)
        data = self.graph_data(X, sample_weight)
        self._warn_about(data)
        with thread_limit(self.n_jobs), Progress("Fitting", self.verbose) as progress:
            problem = data.problem()
            selection = self._select(
                data, problem, groups, replace(limits, tol=max(limits.tol, SELECTION_TOL)), progress
            )
            alpha = graph_theory_alpha(data, self.random_state) if self.alpha == "theory" else self.alpha
            alphas = np.array([selection.alphas[selection.chosen] if selection else alpha], dtype=float)
            progress.expect(1)
            (fit,) = problem.path(alphas, limits)
            progress.advance(1)
        warn_if_short(alphas, np.array([fit.gap]), limits)
        self._store_fit(X, data, problem, fit, sample_weight)
        if selection:
            self.alphas_, self.scores_, self.score_errors_ = selection[:3]
        return self

    def path(self, X: Any, alphas: Any = None, sample_weight: Any = None) -> GraphPath:
        """Warm-started fits at `alphas`: a list in any order, or a count for the default grid."""
        limits, template = Limits(self.tol, self.max_iter), clone(self)
        X, sample_weight = as_inputs(X, sample_weight)
        data = self.graph_data(X, sample_weight)
        self._warn_about(data)
        with thread_limit(self.n_jobs), Progress("Fitting the path", self.verbose) as progress:
            problem, wanted = data.problem(), self._read_alphas(self.alphas if alphas is None else alphas)
            grid, fits = graph_rules.graph_grid(problem, wanted), []
            progress.expect(len(grid))
            for fit in problem.path(grid, limits):
                fits.append(fit)
                progress.advance(1)
        warn_if_short(grid, np.array([fit.gap for fit in fits]), limits)
        if not isinstance(wanted, int):
            fits = [fits[i] for i in np.argsort(np.argsort(-wanted, kind="stable"))]
        return GraphPath(fits, partial(template._fitted_copy, header_of(X), data, problem, sample_weight))

    def _fitted_copy(self, X: Any, data: GraphData, problem: GraphProblem, sample_weight: Any, fit: GraphFit) -> Self:
        return clone(self).set_params(alpha=fit.alpha)._store_fit(X, data, problem, fit, sample_weight)

    def _select(
        self, data: GraphData, problem: GraphProblem, groups: Any, limits: Limits, progress: Progress
    ) -> graph_rules.GraphSelection | None:
        if not isinstance(self.alpha, str) or self.alpha == "theory":
            return None
        alphas = self._read_alphas(self.alphas)
        if self.alpha in GAMMAS:
            # Uneven weights lessen the evidence for an edge, and must not lessen its price too.
            n = len(data.rows) if np.ptp(data.weights) and not data.are_counts else problem.observations
            return graph_rules.choose_by_criterion(problem, n, alphas, GAMMAS[self.alpha], limits, progress)
        folds = graph_rules.graph_folds(data, self.cv, groups, self.random_state)
        one_error = self.alpha == "cv-1se"
        return graph_rules.cross_validate(data, problem, alphas, folds, one_error, limits, self.n_jobs, progress)

    def _store_fit(self, X: Any, data: GraphData, problem: GraphProblem, fit: GraphFit, sample_weight: Any) -> Self:
        validate_data(self, header_of(X), skip_check_array=True)
        weights = self._store(data, problem, fit)
        order = np.argsort(-np.abs(weights), kind="stable")
        names = pd.Index(data.names, tupleize_cols=False)
        source, target = names[fit.edges[order, 0]], names[fit.edges[order, 1]]
        self.edges_ = pd.DataFrame({"source": source, "target": target, "weight": weights[order]})
        self.nodes_, self.structure_ = list(data.names), list(zip(source.tolist(), target.tolist(), strict=True))
        self.alpha_, self.gap_, self.n_iter_ = fit.alpha, float(fit.gap), fit.steps
        self.alphas_, self.scores_, self.score_errors_ = np.array([fit.alpha]), None, None
        self._edges, self._sample_weight = fit.edges, None if sample_weight is None else data.weights
        return self

    @property
    def result_(self) -> GraphResult:
        """The fit."""
        return GraphResult(
            kind="graph", alpha=self.alpha_, gap=self.gap_, steps=self.n_iter_, structure=self.structure_,
            names=self.nodes_, alphas=self.alphas_, scores=self.scores_, score_errors=self.score_errors_,
            layout=getattr(self, "_layout", None), edges=self.edges_, pairs=self._edges,
            row_values={} if self._sample_weight is None else {"sample_weight": self._sample_weight},
        )  # fmt: skip

    def restore(self, X: Any, sample_weight: Any = None) -> tuple[GraphData, GraphProblem, GraphFit]:
        """The data, the problem that this model solves on them, and the model as a point of it."""
        check_is_fitted(self)
        X, sample_weight = as_inputs(X, sample_weight)
        validate_data(self, header_of(X), skip_check_array=True, reset=False)
        data = self.graph_data(X, self._sample_weight if sample_weight is None else sample_weight)
        problem = data.problem()
        return data, problem, GraphFit(self.alpha_, self._edges, self._parameters_in(data, problem), self.gap_, 0)

    def to_networkx(self) -> Any:
        """A `networkx.Graph` of every node, whose edges have a `weight` and its size, `strength`."""
        import networkx

        check_is_fitted(self)
        graph = networkx.Graph()
        graph.add_nodes_from(self.nodes_)
        for (source, target), weight in zip(self.structure_, self.edges_["weight"].tolist(), strict=True):
            graph.add_edge(source, target, weight=weight, strength=abs(weight))
        return graph

    def to_graphml(self, file: str | PathLike[str]) -> None:
        """Write the graph for Gephi, Cytoscape or igraph."""
        import networkx

        graph = self.to_networkx()
        names = distinct(_NOT_IN_XML.sub(lambda found: printable(found[0]), str(node)) for node in graph)
        with atomic_write(file, GRAPHML) as out:
            networkx.write_graphml(networkx.relabel_nodes(graph, dict(zip(graph, names, strict=True))), out)

    def to_edgelist(self, file: str | PathLike[str]) -> None:
        """Write `edges_` to a .csv or .tsv file, in which no name is a spreadsheet's formula."""
        check_is_fitted(self)
        write_csv(self.edges_, file, EDGE_LIST)
