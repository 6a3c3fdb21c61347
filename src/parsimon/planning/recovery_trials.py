"""One simulated study: draw data from a supposed truth, fit the model, and compare the structures."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from parsimon.data.layout import Layout, as_input, in_memory, read_design
from parsimon.engine.solution import Limits
from parsimon.estimators.base import Estimator
from parsimon.estimators.graph_base import GraphModel
from parsimon.estimators.graphical import GraphicalLasso
from parsimon.estimators.linear import SparseRegressor
from parsimon.estimators.linear_base import SparseLinearModel
from parsimon.estimators.mixed import MixedGraphicalModel
from parsimon.graphs.base import pairs
from parsimon.graphs.gaussian.problem import read_edge_weights, read_nodes
from parsimon.penalties.face import Face
from parsimon.planning.supposed import (
    finite_array,
    in_solver_units,
    read_precision,
    read_truth,
    semidefinite,
)
from parsimon.problems.inputs import as_loss
from parsimon.runtime.errors import NoSolutionError, check_number
from parsimon.runtime.types import Array

Generator = np.random.Generator
_PATH_ALPHAS = 100
_PATH_DEPTH = 1e-4
_STRIDE = 8  # alphas that are solved together


class Outcome(NamedTuple):
    is_exact: bool
    is_clean: bool  # nothing false
    is_complete: bool  # nothing missed
    is_unsolvable: bool = False


def _best(outcomes: Iterable[Outcome]) -> Outcome:
    """Along a path: a success, or else the first fit that misses nothing, or else the last."""
    best = None
    for outcome in outcomes:
        if outcome.is_exact:
            return outcome
        best = outcome if best is None or not best.is_complete else best
    assert best is not None
    return best


def _of_sets(found: Array, true: Array, has_signs: bool = True) -> Outcome:
    is_clean, is_complete = bool(np.isin(found, true).all()), bool(np.isin(true, found).all())
    return Outcome(is_clean and is_complete and has_signs, is_clean, is_complete)


def _of_faces(found: Face, true: Face) -> Outcome:
    is_clean, is_complete = true.holds(found), found.holds(true)
    return Outcome(found.pattern == true.pattern, is_clean, is_complete)


def _root(covariance: Array) -> Array:
    values, vectors = np.linalg.eigh(covariance)
    return vectors * np.sqrt(np.maximum(values, 0)) @ vectors.T


class Trial(ABC):
    width: int  # of a row of data

    @abstractmethod
    def run(self, n: int, rng: Generator, is_oracle: bool) -> Outcome: ...


def make_trial(coef: Any, X: Any, model: Any, covariance: Any, signal: bool, intercept: Any, noise: Any) -> Trial:
    if model is None:
        model = coef if isinstance(coef, Estimator) else SparseRegressor(alpha="ebic")
    if not isinstance(model, Estimator):
        raise ValueError(f"model must be a parsimon estimator; got {type(model).__name__}.")
    if hasattr(model, "predict_survival"):
        raise ValueError("recovery cannot simulate Cox's model, which has no law for the times or their censoring.")
    model = clone(model).set_params(n_jobs=1, verbose=False)
    if isinstance(coef, Estimator):
        check_is_fitted(coef)
    if isinstance(model, GraphModel):
        if X is not None or covariance is not None or signal:
            raise ValueError("A graph's rows are drawn from coef itself, so it takes no X, covariance or signal.")
        return GraphTrial(coef, model)
    if (X is not None) + (covariance is not None) + signal > 1:
        raise ValueError("Give only one of X, covariance and signal.")
    if isinstance(coef, SparseLinearModel):
        if "offset" in coef.result_.row_values and not coef.result_.loss.is_residual:
            raise ValueError(
                "recovery draws no offsets. Pass the model's coef_, and add a typical offset to intercept."
            )
        coef, intercept = coef.coef_, coef.intercept_
    return LinearTrial(coef, X, model, covariance, signal, intercept, noise)


class LinearTrial(Trial):
    def __init__(
        self, coef: Any, X: Any, model: SparseLinearModel, covariance: Any, signal: bool, intercept: Any, noise: Any
    ) -> None:
        self._model, self._noise = model, noise if callable(noise) else check_number("noise", noise)
        self._loss = as_loss(getattr(model, "loss", "logistic"))
        if not hasattr(self._loss, "sample"):
            raise ValueError(f"recovery can simulate only a built-in loss; got {getattr(model, 'loss', None)!r}.")
        if signal and not self._loss.is_residual:
            raise ValueError("A signal is simulated only under a loss of the residuals, such as squared or absolute.")
        layout: Layout | None = None
        self._design: Callable[[int, Generator], Any] | None = None
        if callable(X):
            self._design, layout = X, read_design(X(100, np.random.default_rng(0)))[1]
        elif X is not None:
            pilot = in_memory(X, "recovery")
            pilot = pilot.tocsr() if hasattr(pilot, "tocsr") else pilot
            rows, layout = getattr(pilot, "iloc", pilot), read_design(pilot)[1]
            self._design = lambda n, rng: rows[rng.choice(pilot.shape[0], n, replace=n > pilot.shape[0])]
        elif covariance is not None:
            root, columns = _root(semidefinite("covariance", covariance)), getattr(covariance, "columns", None)
            layout = Layout(len(root), None if columns is None else list(columns))
            self._design = lambda n, rng: _framed(rng.standard_normal((n, len(root))) @ root, columns)
        self._truth = read_truth(coef, layout.names if layout else None, model.penalty)
        self._layout, self.width = layout or Layout(len(self._truth)), len(self._truth)
        if layout is None and not signal:
            self._design = lambda n, rng: rng.standard_normal((n, self.width))
        if self._loss.for_classes and self._truth.shape[1] > 2:
            self._loss = as_loss("multinomial")
        if self._loss.for_classes and self._truth.shape[1] == 2:
            raise ValueError("For two classes, coef has one row: the log odds of the second.")
        self._intercept = finite_array("intercept", np.atleast_1d(intercept))
        if self._intercept.shape not in ((1,), self._truth.shape[1:]):
            raise ValueError(f"intercept must be one number, or one for each of the {self._truth.shape[1]} outputs.")

    def _noisy(self, shape: tuple[int, ...], rng: Generator) -> Array:
        if not callable(self._noise):
            return self._noise * rng.standard_normal(shape)
        if (noise := finite_array("noise(shape, rng)", self._noise(shape, rng))).shape != shape:
            raise ValueError(f"noise(shape, rng) must return an array of shape {shape}; got {noise.shape}.")
        return noise

    def _draw(self, n: int, rng: Generator) -> tuple[Any, Array]:
        X, outputs = None if self._design is None else as_input(self._design(n, rng)), self._truth.shape[1]
        eta = (self._truth if X is None else self._layout.encode(X).predict(self._truth)) + self._intercept
        shape = eta.shape[: 1 + (outputs > 1)]
        if X is None:
            is_gaussian = not callable(self._noise)  # then one draw does for the mean of all the copies
            copies = (self._noisy(shape, rng) for _ in range(1 if is_gaussian else n))
            return None, eta.reshape(shape) + sum(copies) / (np.sqrt(n) if is_gaussian else n)
        drawn = (lambda: self._noisy(shape, rng).reshape(eta.shape)) if callable(self._noise) else self._noise
        y = self._loss.sample(eta, rng, drawn)
        if self._loss.for_classes and len(np.unique(y)) < max(outputs, 2):
            raise NoSolutionError("A class was never drawn.")
        return X, y.ravel() if y.size == len(eta) else y

    def run(self, n: int, rng: Generator, is_oracle: bool) -> Outcome:
        X, y = self._draw(n, rng)
        model = clone(self._model).set_params(random_state=int(rng.integers(2**31)))
        if is_oracle:
            problem = model.problem(X, y).expecting(_PATH_ALPHAS)
            alphas = (problem.top_alpha() or 1.0) * np.geomspace(1, min(problem.depth, _PATH_DEPTH), _PATH_ALPHAS)
            points = problem.walk(alphas, Limits(model.tol, model.max_iter), _STRIDE)
        else:
            problem, *points = model.fit(X, y).restore(X, y)
        if self._layout.levels and problem.names != self._layout.names:
            raise NoSolutionError("A level was never drawn.")
        if problem.kind == "signal":
            true = problem.structure.signs(self._truth[problem.found.firsts, 0])
            return _best(
                _of_sets(np.flatnonzero(signs), np.flatnonzero(true), np.array_equal(signs, true))
                for signs in (problem.structure.signs(point.values[0]) for point in points)
            )
        term = problem.engine.term
        face = term.face(in_solver_units(problem, self._truth, np.ones(self._truth.shape[1])))
        return _best(_of_faces(term.face(problem.dense(point)), face) for point in points)


def _framed(values: Array, columns: Any) -> Any:
    return values if columns is None else pd.DataFrame(values, columns=columns)


class GraphTrial(Trial):
    """The structure is the set of penalised edges, whatever their signs."""

    def __init__(self, truth: Any, model: GraphModel) -> None:
        self._model, self._truth = model, truth
        if isinstance(truth, MixedGraphicalModel):
            if not isinstance(model, MixedGraphicalModel):
                raise ValueError("A mixed graph as the truth needs a MixedGraphicalModel as the model.")
            edges = truth.result_.pairs
            self.width = self._nodes = len(truth.nodes_)
            self._is_free = np.zeros(self._nodes**2, dtype=bool)
        else:
            is_fitted = isinstance(truth, GraphicalLasso)
            precision = truth.precision_ if is_fitted else read_precision(truth)
            self._columns = getattr(truth, "feature_names_in_" if is_fitted else "columns", None)
            self._root, self.width = _root(np.linalg.inv(precision)), len(precision)
            variables = list(range(self.width) if self._columns is None else self._columns)
            node_of, names = read_nodes(getattr(model, "nodes", None), variables)
            weights, self._nodes = read_edge_weights(getattr(model, "weights", None), names), len(names)
            self._is_free = np.zeros(self._nodes**2, dtype=bool) if weights is None else weights.ravel() == 0
            first, second = precision.nonzero()
            edges = pairs(node_of[first], node_of[second], self._nodes)
            if isinstance(model, GraphicalLasso):
                model.set_params(covariance=None, n_samples=None)
        self._edges = self._codes(edges)

    def _codes(self, edges: Array) -> Array:
        codes = edges @ [self._nodes, 1]
        return codes[~self._is_free[codes]]

    def run(self, n: int, rng: Generator, is_oracle: bool) -> Outcome:
        if isinstance(self._truth, MixedGraphicalModel):
            X = self._truth.sample(n, rng)
        else:
            X = _framed(rng.standard_normal((n, self.width)) @ self._root, self._columns)
        model = clone(self._model).set_params(random_state=int(rng.integers(2**31)))
        if not is_oracle:
            return _of_sets(self._codes(model.fit(X).result_.pairs), self._edges)
        problem = model.problem(X)
        fits = problem.path(problem.grid(_PATH_ALPHAS).alphas, Limits(model.tol, model.max_iter))
        # Dense graphs cost the most, and a path does not come back from far past the truth's size.
        near = takewhile(
            lambda codes: len(codes) <= 3 * len(self._edges) + 10, (self._codes(fit.coefs[0].edges) for fit in fits)
        )
        return _best(_of_sets(codes, self._edges) for codes in near)
