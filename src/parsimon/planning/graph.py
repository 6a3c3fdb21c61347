"""The diagnosis of either graphical model. The Kronecker Hessian is never formed."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils.validation import check_is_fitted

from parsimon.data.layout import as_input
from parsimon.estimators.graph_base import GraphModel
from parsimon.estimators.graphical import GraphicalLasso
from parsimon.graphs.gaussian.problem import read_edge_weights, read_nodes
from parsimon.graphs.mixed.engine import MixedEngine
from parsimon.graphs.mixed.problem import MixedProblem
from parsimon.penalties.base import Term
from parsimon.penalties.group.term import GroupTerm
from parsimon.penalties.l1.term import L1Term
from parsimon.planning.diagnosis import Diagnosis
from parsimon.planning.examine import examine
from parsimon.planning.family import QUICK, THOROUGH, Budget
from parsimon.planning.supposed import finite_array, read_precision
from parsimon.planning.window import RADII, Conditions
from parsimon.quadratic.model import Model
from parsimon.quadratic.products import HessianOperator
from parsimon.runtime.threads import slices
from parsimon.runtime.types import Array, Indices

_CHUNK_ENTRIES = 2**21
_SMALL_GRAPH = 64  # variables: a dense product then takes less time than to set up a sparse one


class KroneckerHessian(HessianOperator):
    """Of `-logdet`, in all the entries of the precision matrix, row by row."""

    def __init__(self, covariance: Array) -> None:
        self._covariance, self.size = covariance, covariance.size

    def _half(self, coords: Indices, vector: Array) -> Array:
        entries = np.divmod(coords, len(self._covariance))
        return sp.csr_array((vector, entries), shape=self._covariance.shape) @ self._covariance

    def times(self, coords: Indices, vectors: Array) -> Array:
        out, covariance = np.zeros((vectors.shape[1], self.size)), self._covariance
        if len(covariance) <= _SMALL_GRAPH:
            out[:, coords] = vectors.T
            return (covariance @ out.reshape(-1, *covariance.shape) @ covariance).reshape(out.shape).T
        for row, vector in zip(out, vectors.T, strict=True):
            row[:] = (covariance @ self._half(coords, vector)).ravel()
        return out.T

    def within(self, coords: Indices, vector: Array) -> Array:
        half, (rows, columns) = self._half(coords, vector).T.copy(), np.divmod(coords, len(self._covariance))
        parts = slices(len(coords), _CHUNK_ENTRIES // len(half))
        return np.concatenate([np.vecdot(self._covariance[rows[part]], half[columns[part]]) for part in parts])

    def model(self, coords: Indices) -> Model:
        rows, columns = np.divmod(coords, len(self._covariance))
        return Model(None, None, self._covariance[np.ix_(rows, rows)] * self._covariance[np.ix_(columns, columns)])

    def diagonal(self) -> Array:
        return np.outer(self._covariance.diagonal(), self._covariance.diagonal()).ravel()


class MixedHessian(HessianOperator):
    """A sum of dense blocks, which are made afresh for each product."""

    def __init__(self, engine: MixedEngine, matrix: Array) -> None:
        self._objective, self._matrix, self.size = engine.objective, matrix, engine.objective.size

    def _blocks(self, coords: Indices | slice) -> Any:
        objective = self._objective
        return objective.likelihood.hessian(self._matrix, objective.first[coords], objective.second[coords], True)

    def times(self, coords: Indices, vectors: Array) -> Array:
        spread, out = np.zeros((2, self.size, vectors.shape[1]))
        spread[coords] = vectors
        for block in self._blocks(slice(None)):
            out[block.members] += block.entries @ spread[block.members]
        return out

    def within(self, coords: Indices, vector: Array) -> Array:
        out = np.zeros(len(coords))
        for block in self._blocks(coords):
            out[block.members] += block.entries @ vector[block.members]
        return out

    def model(self, coords: Indices) -> Model:
        gram = np.zeros((len(coords),) * 2)
        for block in self._blocks(coords):
            gram[np.ix_(block.members, block.members)] += block.entries
        return Model(None, None, gram)


def diagnose_fitted_graph(model: Any, problem: Any) -> Diagnosis:
    """As `diagnose_face`, for a graph. Only the mixed model reads the problem, which is from its `restore`."""
    if isinstance(model, GraphicalLasso):
        variables = list(getattr(model, "feature_names_in_", range(len(model.precision_))))
        return _gaussian(model.precision_, variables, model, Conditions(), QUICK)
    return _mixed(problem, problem.point_of(model.result_).values.parameters, Conditions(), QUICK)


def diagnose_supposed_graph(
    truth: Any, X: Any, graph: Any, fields: Any, sample_weight: Any, conditions: Conditions
) -> Diagnosis:
    if is_fitted := isinstance(truth, GraphModel):
        check_is_fitted(truth)
    graph = truth if graph is None else graph
    if not isinstance(graph, GraphModel) or (is_fitted and type(graph) is not type(truth)):
        raise ValueError(f"graph must be a GraphicalLasso or a MixedGraphicalModel, to suit coef; got {graph!r}.")
    if isinstance(graph, GraphicalLasso):
        if math.isnan(conditions.samples):
            samples = graph.n_samples if X is None or graph.covariance else len(X)
            conditions = replace(conditions, samples=math.nan if samples is None else samples)
        names = getattr(truth, "feature_names_in_" if is_fitted else "columns", None)
        precision = truth.precision_ if is_fitted else read_precision(truth)
        return _gaussian(
            precision, list(range(len(precision)) if names is None else names), graph, conditions, THOROUGH
        )
    if X is None:
        raise ValueError("The mixed model's Hessian needs rows of data as X. A fitted model's `sample` can draw them.")
    problem = graph.problem(as_input(X), sample_weight=sample_weight)
    given = (truth.couplings_, truth.fields_) if is_fitted else (truth, fields)
    return _mixed(problem, _mixed_matrix(problem.engine, *given), conditions, THOROUGH)


def _gaussian(
    precision: Array, variables: list[Any], graph: GraphicalLasso, conditions: Conditions, budget: Budget
) -> Diagnosis:
    if precision.size > budget.entries:
        return Diagnosis.of(
            "unknown", int(np.count_nonzero(precision)), {}, notes=["The graph is too large to examine."]
        )
    node_of, names = read_nodes(graph.nodes, variables)
    weights, sizes = read_edge_weights(graph.weights, names), np.bincount(node_of)
    weights = np.sqrt(np.outer(sizes, sizes)) if weights is None else weights
    np.fill_diagonal(weights, 0.0)
    covariance = np.linalg.inv(precision)
    if graph.standardize:
        scale = np.sqrt(np.outer(covariance.diagonal(), covariance.diagonal()))
        precision, covariance = precision * scale, covariance / scale
    labels = (node_of[:, None] * len(names) + node_of).ravel()
    term: Term = (
        L1Term(weights.ravel(), 1.0)
        if len(names) == len(variables)
        else GroupTerm(labels, weights.ravel(), np.zeros(weights.size))
    )

    def name(coords: Indices) -> list[Any]:
        return [(names[g], names[h]) for g, h in np.sort(np.divmod(labels[coords], len(names)), axis=0).T.tolist()]

    if len(barred := np.flatnonzero((precision.ravel() != 0) & ~term.allowed(precision.size))):
        raise ValueError(f"coef has the edge {name(barred)[0]}, which an infinite weight excludes.")

    def balls(convexity: float) -> tuple[Array, Array, Array]:
        least, most = np.linalg.eigvalsh(precision)[[0, -1]]
        radii = RADII * least
        lipschitz = 2 / (least - radii) ** 3
        return radii, np.maximum((most + radii) ** -2, convexity - lipschitz * radii), lipschitz

    # An entry of the sample covariance has at most twice the variance on Q's diagonal.
    conditions = replace(conditions, balls=conditions.balls or balls, sigma=math.sqrt(2), is_asymptotic=True)
    return examine(term, precision.ravel(), KroneckerHessian(covariance), name, budget, conditions)


def _mixed_matrix(engine: MixedEngine, couplings: Any, fields: Any) -> Array:
    coding, couplings = engine.coding, finite_array("coef", couplings)
    width, fields = len(coding.mean), finite_array("intercept", np.atleast_1d(fields))
    if couplings.shape != (width, width) or fields.shape not in ((1,), (width,)):
        raise ValueError(
            f"The couplings need a row and a column, and the fields an entry, for each of the {width} continuous "
            f"columns and levels of X; got shapes {couplings.shape} and {fields.shape}."
        )
    matrix = coding.from_centred(couplings, fields + couplings @ coding.mean)
    if not np.allclose(coding.to_user(matrix)[0], couplings, rtol=1e-6, atol=1e-9 * np.abs(couplings).max()):
        raise ValueError("The couplings must be symmetric, and sum to zero over the levels that each column has in X.")
    if not engine.likelihood.evaluate(matrix)[0] < math.inf:
        raise ValueError("The continuous columns' couplings must be minus a precision matrix, so negative definite.")
    return matrix


def _mixed(problem: MixedProblem, matrix: Array, conditions: Conditions, budget: Budget) -> Diagnosis:
    engine, names = problem.engine, problem.names
    objective, nodes = engine.objective, len(names)
    coef = objective.everything.coefficients(matrix)
    if objective.size * len(matrix) > 4 * budget.entries:
        return Diagnosis.of("unknown", int(np.count_nonzero(coef)), {}, notes=["The graph is too large to examine."])
    node_of = np.append(engine.coding.node_of, nodes)

    def name(coords: Indices) -> list[Any]:
        ends = zip(node_of[objective.first[coords]].tolist(), node_of[objective.second[coords]].tolist(), strict=True)
        return [names[g] if h in (g, nodes) else (names[g], names[h]) for g, h in ends]

    # A pseudolikelihood counts each edge twice, so its score has about twice the variance of its Hessian.
    samples = problem.observations if math.isnan(conditions.samples) and budget is not QUICK else conditions.samples
    conditions = replace(conditions, sigma=math.sqrt(engine.likelihood.counting), samples=samples, is_asymptotic=True)
    return examine(engine.composite.term, coef, MixedHessian(engine, matrix), name, budget, conditions)
