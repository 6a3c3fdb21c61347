"""`MixedGraphicalModel`."""

import math
from numbers import Number
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.utils.validation import check_is_fitted, validate_data

from parsimon.data.data import Data, as_weights
from parsimon.data.layout import Layout, in_memory, read_layout
from parsimon.engine.composite import Point
from parsimon.engine.solution import Limits
from parsimon.estimators.graph_base import GraphModel, check_observed, dense_values
from parsimon.estimators.result import MixedResult
from parsimon.graphs.base import check_spread
from parsimon.graphs.mixed.coding import Coding
from parsimon.graphs.mixed.completion import completed, mean_field
from parsimon.graphs.mixed.engine import LIKELIHOODS
from parsimon.graphs.mixed.exact import check_states
from parsimon.graphs.mixed.joint import Joint, sample_features
from parsimon.graphs.mixed.problem import GappyMixedProblem, MixedProblem
from parsimon.quadratic.model import GRAM_LIMIT
from parsimon.runtime.errors import check_choice, check_count
from parsimon.runtime.types import Array

LEVEL_LIMIT = 100
WIDTH_LIMIT = 3000  # continuous columns and levels, together
_NO_JOINT = (
    "The pseudolikelihood fit is not a joint distribution: its precision matrix is not positive definite. "
    'Raise alpha, or use likelihood="exact".'
)


def are_ordered(levels: Any) -> bool:
    """Whether these have an order of their own, as numbers and booleans do."""
    return all(isinstance(level, Number | np.bool_) for level in levels)


class MixedGraphicalModel(GraphModel):
    """The pairwise model of continuous and categorical columns. With only binary columns it is the Ising model.

    With e the continuous values and the indicators of the levels, the log density is `e @ J @ e / 2 + h @ e` less a
    constant. The penalty is the sum over pairs of columns of `t[u] * t[v] * norm(J[u, v])`, where t is the standard
    deviation of a continuous column, and `sqrt(1 - sum(shares**2))` for a categorical one.

    Parameters
    ----------
    alpha : float or {"ebic", "bic", "cv", "cv-1se", "theory"}
        The penalty's strength, or the rule that chooses it.
    likelihood : {"pseudo", "exact"}
        The exact likelihood sums over all combinations of levels, of which there may be at most 65,536.
    categorical : list, optional
        Numeric columns to read as categories: names, indices or a mask. Text, categories and booleans always are.
    missing : {"error", "fill"}
        "fill" takes NaN in X. The fit is then to copies of each row, with its gaps drawn given the rest of it.
    frequency_weights, alphas, cv, tol, max_iter, n_jobs, random_state, verbose
        As in `GraphicalLasso`.

    Attributes
    ----------
    edges_ : DataFrame
        `source`, `target` and `weight`, strongest first. The weight is the norm of the edge's standardized block: for
        two continuous columns, their partial correlation. It has a sign only if both ends are continuous, or have
        two levels in a natural order: booleans, numbers or ordered categories.
    couplings_ : DataFrame
        J, in the units of X, with a level named `column=level`. Its blocks sum to zero over each column's levels.
    fields_ : Series
        h, likewise.
    levels_ : dict
        The levels of each categorical column.
    nodes_, structure_, alpha_, gap_, n_iter_, alphas_, scores_, score_errors_
        As in `GraphicalLasso`.
    """

    mirrored = GraphModel.mirrored | {"couplings_": "couplings", "fields_": "fields"}

    def __init__(
        self,
        alpha: float | str = "ebic",
        *,
        likelihood: str = "pseudo",
        categorical: Any = None,
        missing: str = "error",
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
        self.likelihood = likelihood
        self.categorical = categorical
        self.missing = missing
        self.frequency_weights = frequency_weights
        self.alphas = alphas
        self.cv = cv
        self.tol = tol
        self.max_iter = max_iter
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def _named_categorical(self, frame: pd.DataFrame) -> list[int]:
        if self.categorical is None:
            return []
        named = list(self.categorical) if pd.api.types.is_list_like(self.categorical) else [self.categorical]
        if len(named) == frame.shape[1] and all(isinstance(flag, bool | np.bool_) for flag in named):
            return np.flatnonzero(named).tolist()
        return Layout(frame.shape[1], frame.columns.tolist()).positions(named, "categorical").tolist()

    def problem(self, X: Any, y: Any = None, **row_values: Any) -> MixedProblem:
        check_choice("likelihood", self.likelihood, LIKELIHOODS)
        frame = _as_frame(X).copy(deep=False)
        is_signed = np.array([dtype.kind in "biuf" or getattr(dtype, "ordered", False) for dtype in frame.dtypes])
        is_boolean = [pd.api.types.infer_dtype(column) == "boolean" for _, column in frame.items()]
        for j in {*self._named_categorical(frame), *np.flatnonzero(is_boolean).tolist()}:
            frame.isetitem(j, frame.iloc[:, j].astype("category"))
        matrix, _ = self._read(frame, layout := read_layout(frame))
        _check_size(layout, self.likelihood)
        for j, levels in layout.levels.items():
            is_signed[j] = len(levels) <= 2 and (is_signed[j] or are_ordered(levels))
        data, indicators = self._data(row_values, matrix), dense_values(frame, matrix)
        check_spread(indicators, data.rows, layout.names)
        check_observed(indicators[data.rows], layout)
        return (GappyMixedProblem if np.isnan(indicators[data.rows]).any() else MixedProblem)(
            data=data, names=frame.columns.tolist(), indicators=indicators, layout=layout, likelihood=self.likelihood,
            is_signed=is_signed,
        )  # fmt: skip

    def _found(self, problem: MixedProblem, point: Point, **common: Any) -> MixedResult:
        (pairs, matrix), layout, coding = point.values, problem.layout, problem.engine.coding
        couplings, fields = coding.to_user(matrix)
        scale, squares = problem.engine.likelihood.moments.diagonal()[:-1].copy(), np.zeros((layout.count,) * 2)
        scale[coding.continuous] = -1 / matrix.diagonal()[coding.continuous]
        np.add.at(squares, (coding.node_of[:, None], coding.node_of), matrix[:-1, :-1] ** 2 * scale * scale[:, None])
        last, (first, second) = np.bincount(layout.sources).cumsum() - 1, pairs.T
        is_negative = (couplings[last[first], last[second]] < 0) & problem.is_signed[first] & problem.is_signed[second]
        weights = np.sqrt(squares[first, second]) * np.where(is_negative, -1, 1)
        return MixedResult(
            couplings=pd.DataFrame(couplings, layout.names, layout.names), fields=pd.Series(fields, layout.names),
            means=coding.mean, sds=coding.sds, centred_fields=coding.transform @ matrix[:-1, -1], layout=layout,
            **self._graph_fields(problem, pairs, weights), **common,
        )  # fmt: skip

    def adopt(self, result: Any) -> Self:
        self._layout, self._coding = result.layout, Coding.of_moments(result.means, result.sds, result.layout)
        self._matrix = self._coding.from_centred(result.couplings.to_numpy(), result.centred_fields)
        self.levels_ = {result.names[j]: levels for j, levels in result.layout.levels.items()}
        return super().adopt(result)

    def _indicators(self, X: Any, unknown: int | None = None) -> Array:
        """The column at `unknown` is not read, and need not be there."""
        check_is_fitted(self)
        frame, layout = _as_frame(X), self._layout
        if unknown is not None:
            frame, name = frame.copy(deep=False), self.nodes_[unknown]
            columns = np.flatnonzero(layout.sources == unknown)
            value = layout.levels[unknown][self._coding.mean[columns].argmax()] if unknown in layout.levels else 0.0
            if frame.shape[1] == layout.count - 1 and not (isinstance(X, pd.DataFrame) and name in frame.columns):
                frame.insert(unknown, name, value, allow_duplicates=True)
            elif frame.shape[1] == layout.count:
                frame.isetitem(unknown, pd.Series(value, frame.index))
        checked = frame if isinstance(X, pd.DataFrame) else frame.set_axis(range(frame.shape[1]), axis=1)
        validate_data(self, checked, skip_check_array=True, reset=False)
        indicators = dense_values(frame, self._read(checked, layout)[0])
        if len(unseen := np.flatnonzero(self._coding.absent & (indicators > 0).any(axis=0))):
            raise ValueError(f"The model saw {layout.names[unseen[0]]!r} only in rows of weight 0.")
        return indicators

    def _features(self, X: Any, unknown: int) -> Array:
        """With each gap at about its expectation under the model."""
        indicators = self._indicators(X, unknown)
        if (is_gappy := np.isnan(indicators).any(axis=1)).any():
            indicators = indicators.copy()
            indicators[np.ix_(is_gappy, self._layout.sources == unknown)] = np.nan
            indicators[is_gappy] = mean_field(self._coding, self._matrix, indicators[is_gappy], self._layout.sources)
        return self._coding.features(indicators)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, *, likelihood: str | None = None) -> float:
        """The mean log (pseudo)likelihood, by default the one that was fitted. Constant columns are left out.

        Rows with gaps are completed among themselves, as for a fit.
        """
        check_choice("likelihood", likelihood, (None, *LIKELIHOODS))
        indicators, layout = self._indicators(X), self._layout
        weights = as_weights(sample_weight, len(indicators))
        if np.isnan(indicators).any():
            data = Data(len(weights), {"sample_weight": weights})
            check_observed(rows := indicators[data.rows], layout)
            indicators, weights, _ = completed(rows, layout.sources, layout.levels, data.used.weights, data.noise)
        features = self._coding.features(indicators)
        loss = LIKELIHOODS[likelihood or self.likelihood](self._coding, features, weights).evaluate(self._matrix)[0]
        if loss == math.inf:
            raise ValueError(_NO_JOINT)
        return self._coding.log_jacobian - loss

    def _node(self, column: Any) -> int:
        check_is_fitted(self)
        return int(self._layout.positions([column], "column")[0])

    def predict_column(self, X: Any, column: Any) -> Array:
        """Given the other columns of X, the mean of a continuous column or the likeliest level of a categorical one."""
        node, coding = self._node(column), self._coding
        if node in self._layout.levels:
            return pd.Index(self._layout.levels[node]).to_numpy()[
                self.predict_column_proba(X, column).to_numpy().argmax(1)
            ]
        features, place = self._features(X, node), int(np.searchsorted(self._layout.sources, node))
        own = np.flatnonzero(coding.node_of == node)  # nothing, for a constant column
        features[own] = 0.0
        means = self._matrix[own] @ features / -self._matrix[own, own, None]
        return coding.mean[place] + coding.inverse[own].sum(axis=1) @ means

    def predict_column_proba(self, X: Any, column: Any) -> pd.DataFrame:
        """Given the other columns of X, the probability of each level of a categorical column."""
        node, coding = self._node(column), self._coding
        if node not in self._layout.levels:
            raise ValueError(f"Column {column!r} is continuous, so it has no levels. Use predict_column.")
        columns = np.flatnonzero(self._layout.sources == node)
        logits = (coding.transform[columns] @ self._matrix[:-1] @ self._features(X, node)).T
        logits[:, coding.absent[columns]] = -np.inf
        return pd.DataFrame(softmax(logits, axis=1), _as_frame(X).index, self._layout.levels[node])

    def sample(self, n_samples: int = 1, random_state: Any = None, *, sweeps: int = 200) -> pd.DataFrame:
        """Independent rows from the model, seeded by the estimator's `random_state` unless one is given.

        They are exact up to 65,536 combinations of levels. Past that, each row ends its own Gibbs chain of `sweeps`
        sweeps, which may be too few where edges are very strong.
        """
        check_is_fitted(self)
        coding, layout = self._coding, self._layout
        if (joint := Joint.of(coding, self._matrix)) is None:
            raise ValueError(_NO_JOINT)
        rng = np.random.default_rng(self.random_state if random_state is None else random_state)
        features = sample_features(
            coding, joint, check_count("n_samples", n_samples), check_count("sweeps", sweeps), rng
        )
        parts = np.split(
            features[:, :-1] @ coding.inverse + coding.mean, np.bincount(layout.sources).cumsum()[:-1], axis=1
        )
        columns = {
            name: pd.Categorical.from_codes(part.argmax(axis=1), layout.levels[j]) if j in layout.levels else part[:, 0]
            for j, (name, part) in enumerate(zip(self.nodes_, parts, strict=True))
        }
        return pd.DataFrame(columns)


def _as_frame(X: Any) -> pd.DataFrame:
    X = in_memory(X, "The mixed model")
    if isinstance(X, np.ndarray):
        return pd.DataFrame(X)
    if not isinstance(X, pd.DataFrame):
        raise ValueError(f"X must be a data frame or a dense array, not {'None' if X is None else 'a sparse matrix'}.")
    if X.empty:
        raise ValueError(f"X is empty: its shape is {X.shape}.")
    return X


def _check_size(layout: Layout, likelihood: str) -> None:
    for j, levels in layout.levels.items():
        if len(levels) > LEVEL_LIMIT:
            raise ValueError(
                f"Column {(layout.labels or range(layout.count))[j]!r} has {len(levels):,} levels; the limit is "
                f"{LEVEL_LIMIT}. Drop it if it is an identifier, or merge its rare levels."
            )
    if (width := len(layout.sources)) > WIDTH_LIMIT:
        raise ValueError(
            f"X has {width:,} continuous columns and levels; the limit is {WIDTH_LIMIT:,}. "
            "For numbers alone, use GraphicalLasso."
        )
    if likelihood == "exact":
        check_states(math.prod(map(len, layout.levels.values())))
        sizes = np.bincount(layout.sources) - np.isin(np.arange(layout.count), list(layout.levels))
        if (count := (sizes.sum() ** 2 - sizes @ sizes) // 2) > GRAM_LIMIT:
            raise ValueError(
                f"The exact likelihood would have {count:,} edge parameters; the limit is {GRAM_LIMIT:,}. "
                'Use likelihood="pseudo".'
            )
