"""What `GraphicalLasso` and `MixedGraphicalModel` share."""

import copy
import re
from collections.abc import Callable, Sequence
from functools import partial
from os import PathLike
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from parsimon.data.block import dense
from parsimon.data.data import Data
from parsimon.data.layout import Layout, as_inputs, in_memory
from parsimon.data.matrix import Matrix
from parsimon.engine.solution import Limits, Stretch
from parsimon.estimators.base import Estimator
from parsimon.graphs.base import GraphProblem
from parsimon.problems.grid import read_alphas
from parsimon.runtime.errors import check_choice, check_flag, printable
from parsimon.runtime.files import EDGE_LIST, GRAPHML, atomic_write
from parsimon.runtime.names import distinct
from parsimon.runtime.progress import Progress
from parsimon.runtime.spreadsheet import write_csv
from parsimon.runtime.threads import thread_limit
from parsimon.runtime.types import Array, Indices
from parsimon.tuning.evident import with_evident_edges
from parsimon.tuning.path import follow_path
from parsimon.tuning.rules import choose_alpha
from parsimon.tuning.selection import SELECTION_TOL, Selection

_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def dense_values(X: Any, matrix: Matrix) -> Array:
    """The checked values of X, which are copied only if they must be."""
    if isinstance(X, np.ndarray):
        return np.asarray(X, dtype=float)
    columns: Any = matrix.columns(np.arange(matrix.shape[1]))
    return (columns.toarray() if sp.issparse(columns) else columns).T


def check_observed(values: Array, layout: Layout) -> None:
    if (is_unseen := np.isnan(values).all(axis=0)).any():
        name = (layout.labels or range(layout.count))[layout.sources[is_unseen.argmax()]]
        raise ValueError(f"Column {name!r} has only gaps.")


def write_graphml(graph: Any, file: str | PathLike[str]) -> None:
    """Of a `networkx.Graph`, with names that XML can hold."""
    import networkx

    names = distinct(_NOT_IN_XML.sub(lambda found: printable(found[0]), str(node)) for node in graph)
    with atomic_write(file, GRAPHML) as out:
        networkx.write_graphml(networkx.relabel_nodes(graph, dict(zip(graph, names, strict=True))), out)


class GraphPath(Sequence[Any]):
    """Fits at many alphas. `path[i]` builds the fitted estimator at `alphas[i]`."""

    def __init__(self, fits: list[Stretch], build: Callable[[Stretch], Any]) -> None:
        self._fits, self._build = fits, build
        self.alphas = np.array([fit.alphas[0] for fit in fits])
        self.gaps = np.array([fit.gaps[0] for fit in fits])
        self.edge_counts = np.array([len(fit.coefs[0].edges) for fit in fits])

    def __len__(self) -> int:
        return len(self._fits)

    def __getitem__(self, index: Any) -> Any:
        return list(map(self._build, self._fits[index])) if isinstance(index, slice) else self._build(self._fits[index])

    def __repr__(self) -> str:
        return f"GraphPath({len(self)} alphas, {self.edge_counts.min()} to {self.edge_counts.max()} edges)"


class GraphModel(Estimator):
    mirrored = Estimator.mirrored | {"edges_": "edges", "nodes_": "names"}
    edges_: pd.DataFrame
    nodes_: list[Any]
    missing: str

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "fill"
        return tags

    def solve(self, problem: Any, limits: Limits, progress: Progress) -> tuple[Selection, Stretch]:
        if not self._is_automatic:
            return super().solve(problem, limits, progress)
        settings = copy.copy(self)
        settings.alpha = "ebic"
        rough = Limits(max(limits.tol, SELECTION_TOL), limits.max_iter)
        selection = with_evident_edges(choose_alpha(problem, settings, progress), rough)
        progress.expect(1)
        return selection, selection.problem.solve(selection.alphas[selection.chosen], limits, selection.start)

    @property
    def _is_automatic(self) -> bool:
        return isinstance(self.alpha, str) and self.alpha == "auto"

    @property
    def rule(self) -> float | str:
        if not self._is_automatic:
            return self.alpha
        if (
            self.scores_ is None
            or np.isclose(self.scores_[self.alphas_ == self.alpha_], self.scores_.min(), 1e-9).all()
        ):
            return "ebic"
        return "evident"

    def _read(self, X: Any, layout: Layout) -> tuple[Matrix, bool]:
        """As numbers, and whether some are NaN. Dask's rows may have none."""
        check_choice("missing", self.missing, ("error", "fill"))
        if self.missing == "fill":
            in_memory(X, 'A graph with missing="fill"')
        return layout.read(X, allows_gaps=self.missing == "fill")

    def _data(self, row_values: dict[str, Any], matrix: Matrix) -> Data:
        if row_values.get("offset") is not None:
            raise ValueError("A graph takes no offset.")
        are_counts = check_flag("frequency_weights", self.frequency_weights)
        if matrix.is_chunked:  # a checksum would take a pass, and Dask's rows are checked to keep their order
            return Data.read(matrix.shape[0], row_values, are_counts, source=matrix)
        data = Data.read(matrix.shape[0], row_values, are_counts)
        return data.with_checksum(np.nan_to_num(dense(matrix.columns(np.arange(1))).T))

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None, time: Any = None) -> Self:
        """Fit the graph. `y` is ignored. A weight of 0 drops a row. `groups` and `time` are as for a regression."""
        return self._fit(X, None, sample_weight=sample_weight, groups=groups, time=time)

    def path(self, X: Any, alphas: Any = None, sample_weight: Any = None) -> GraphPath:
        """Warm-started fits at `alphas`: a list in any order, or a count for the default grid."""
        limits, template = Limits(self.tol, self.max_iter), clone(self)
        X, sample_weight = as_inputs(X, sample_weight)
        with thread_limit(self.n_jobs):
            problem = self.problem(X, sample_weight=sample_weight)
            problem.warn_of_oddities()
            wanted = read_alphas(self.alphas if alphas is None else alphas, problem.default_count)
            fits = follow_path(problem, wanted, lambda fit: [fit], limits, self.verbose)[2]
        template._note_columns(X)
        return GraphPath(fits, partial(template._fitted_copy, problem))

    def _fitted_copy(self, problem: GraphProblem, fit: Stretch) -> Self:
        return self.with_solution(problem, fit).set_params(alpha=float(fit.alphas[0]))

    @staticmethod
    def _graph_fields(problem: GraphProblem, pairs: Indices, weights: Array) -> dict[str, Any]:
        """For the result, from the weight of each edge."""
        order = np.argsort(-np.abs(weights), kind="stable")
        names = pd.Index(problem.names, tupleize_cols=False)
        (first, second), labels = pairs[order].T, np.fromiter(names.tolist(), dtype=object)
        return {
            "kind": problem.kind,
            "names": list(problem.names),
            "pairs": pairs,
            "edges": pd.DataFrame({"source": names[first], "target": names[second], "weight": weights[order]}),
            "structure": list(zip(labels[first].tolist(), labels[second].tolist(), strict=True)),
        }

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
        write_graphml(self.to_networkx(), file)

    def to_edgelist(self, file: str | PathLike[str]) -> None:
        """Write `edges_` to a .csv or .tsv file, in which no name is a spreadsheet's formula."""
        check_is_fitted(self)
        write_csv(self.edges_, file, EDGE_LIST)
