"""`SparseRegressor` and `SparseClassifier`."""

import warnings
from dataclasses import replace
from typing import Any, Self

import joblib
import numpy as np
from scipy.special import expit, log_expit, log_softmax, softmax
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import DataConversionWarning
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from parsimon.designs.layout import Layout, as_input
from parsimon.losses.base import as_numbers
from parsimon.penalties.base import Penalty
from parsimon.runtime.errors import check_choice, check_number
from parsimon.runtime.progress import Progress
from parsimon.runtime.threads import cores
from parsimon.runtime.types import Array
from parsimon.solvers.noise_bound import solve_noise_bound
from parsimon.solvers.path_loop import solve_path, warn_if_short
from parsimon.solvers.problem import Point, Problem
from parsimon.solvers.solution import Limits
from parsimon.solvers.task import Task, as_target, make_task
from parsimon.tuning.criteria import GAMMAS, choose_by_criterion
from parsimon.tuning.cross_validation import cross_validate
from parsimon.tuning.folds import make_folds
from parsimon.tuning.grid import read_alphas
from parsimon.tuning.selection import SELECTION_TOL, Selection

RULES = ("cv", "cv-1se", *GAMMAS)


def _one_column(y: Any) -> Array:
    y = as_target(y)
    if y.ndim == 2 and y.shape[1] == 1:
        message = "A column-vector y was passed when a 1d array was expected. Pass y.ravel()."
        warnings.warn(message, DataConversionWarning, stacklevel=5)
        return y[:, 0]
    return y


class SparseLinearModel(BaseEstimator):
    """What the two estimators share."""

    def __init__(
        self,
        penalty: Penalty | None = None,
        alpha: float | str = "cv",
        *,
        constraints: Any = None,
        fit_intercept: bool = True,
        standardize: bool = False,
        alphas: Any = None,
        cv: Any = 5,
        tol: float = Limits.tol,
        max_iter: int = Limits.max_iter,
        n_jobs: int | None = None,
        random_state: Any = 0,
        verbose: bool | None = None,
    ) -> None:
        self.penalty = penalty
        self.alpha = alpha
        self.constraints = constraints
        self.fit_intercept = fit_intercept
        self.standardize = standardize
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

    def _read_target(self, y: Any) -> tuple[Any, str]:
        """The target as `make_task` takes it, and the name of its loss."""
        raise NotImplementedError

    def _store(self, task: Task, coef: Array, intercept: Array) -> None:
        """Set `coef_` from `coef`, which is (outputs, features), and `intercept_`."""
        raise NotImplementedError

    def _task(self, X: Any, y: Any, sample_weight: Any, layout: Layout | None = None) -> Task:
        y, loss = self._read_target(y)
        return make_task(
            X, y, penalty=self.penalty, loss=loss, fit_intercept=self.fit_intercept, standardize=self.standardize,
            sample_weight=sample_weight, constraints=self.constraints, layout=layout,
        )  # fmt: skip

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit the model. A weight of 0 drops a row, and 2 repeats it. `groups` goes to the splitter."""
        limits = Limits(self.tol, self.max_iter)
        if isinstance(self.alpha, str):
            check_choice("alpha, if not a number,", self.alpha, RULES)
        else:
            check_number("alpha", self.alpha)
        X = as_input(X)
        task = self._task(X, y, sample_weight)
        with Progress("Fitting", self.verbose) as progress:
            selection, bound = None, getattr(self, "noise_bound", None)
            if bound is not None:
                problem = task.problem(task.rows)
                final = solve_noise_bound(problem, bound, limits)
            else:
                selection = self._select(task, groups, replace(limits, tol=max(limits.tol, SELECTION_TOL)), progress)
                problem = selection.problem if selection else task.whole_problem(1)
                start = selection.points[selection.chosen] if selection else None
                progress.expect(1)
                alpha = start.alpha if start else self.alpha
                (final,) = solve_path(problem, np.array([alpha], dtype=float), limits, start, progress)
        warn_if_short(final.alphas, final.gaps, limits)

        # Nothing is stored until here, so a fit that fails leaves the last one whole.
        if X is not None:
            validate_data(self, X, skip_check_array=True)
        self._store_fit(task, problem, final.point(0))
        self._sample_weight = None if sample_weight is None else task.weights
        self.gap_, self.n_iter_ = float(final.gaps[0]), final.steps
        self.alphas_ = np.array([point.alpha for point in selection.points]) if selection else final.alphas
        self.scores_, self.score_errors_ = (selection.scores, selection.errors) if selection else (None, None)
        return self

    def _select(self, task: Task, groups: Any, limits: Limits, progress: Progress) -> Selection | None:
        if not isinstance(self.alpha, str):
            return None
        alphas = read_alphas(self.alphas)
        if self.alpha in GAMMAS:
            return choose_by_criterion(task, alphas, GAMMAS[self.alpha], limits, progress)
        folds = make_folds(task, self.cv, groups, self.random_state)
        jobs = cores() if self.n_jobs is None else joblib.effective_n_jobs(self.n_jobs)
        return cross_validate(task, alphas, folds, self.alpha == "cv-1se", limits, jobs, progress)

    def _store_fit(self, task: Task, problem: Problem, point: Point) -> None:
        indices, slopes, intercepts = problem.to_user(point.coords, point.values[None])
        self._latent = None if problem.copies is None else (indices, slopes[0])
        indices, slopes = problem.add_copies(indices, slopes)
        coef = np.zeros((len(task.layout.sources), problem.loss.outputs))
        coef.flat[indices] = slopes[0]
        self._store(task, np.ascontiguousarray(coef.T), intercepts[0])
        self._layout, self.alpha_ = task.layout, point.alpha
        self.coef_names_ = task.layout.names
        self.structure_ = problem.term.face(point.dense(problem.objective.size)).describe(
            problem.features, self.coef_names_
        )

    def restore(self, X: Any, y: Any, sample_weight: Any = None) -> tuple[Task, Problem, Point]:
        """The problem that this model solves on these data, and the model as a point of it."""
        X, coef = as_input(X), np.atleast_2d(self.coef_).T
        if X is not None:
            validate_data(self, X, skip_check_array=True, reset=False)
        task = self._task(X, y, self._sample_weight if sample_weight is None else sample_weight, self._layout)
        if task.targets.shape[1] != coef.shape[1] or not np.array_equal(task.classes, getattr(self, "classes_", None)):
            raise ValueError("y does not have the outputs or classes that the model was fitted on.")
        problem = task.whole_problem(1)
        if self._latent is not None:  # the coefficients alone do not say how they are shared among the groups
            coef = np.zeros((problem.units.features, problem.loss.outputs))
            coef.flat[self._latent[0]] = self._latent[1]
        return task, problem, problem.from_user(coef, np.atleast_1d(self.intercept_), self.alpha_)

    def _predictor(self, X: Any) -> Array:
        check_is_fitted(self)
        X = as_input(X)
        if X is None:
            return self.coef_.T + self.intercept_
        validate_data(self, X, skip_check_array=True, reset=False)
        return self._layout.encode(X).predict(self.coef_.T) + self.intercept_


class SparseRegressor(RegressorMixin, SparseLinearModel):
    """Regression that minimises `loss + alpha * penalty`, stopped by a duality gap.

    Parameters
    ----------
    penalty : penalty object, optional
        The default is `L1()`.
    alpha : float or {"cv", "cv-1se", "bic", "ebic"}
        The penalty's strength, or the rule that chooses it.
    loss : {"squared", "absolute", "poisson"}
    constraints : C or (C, d), optional
        `C @ coef == d`, in the units of X; `d` defaults to 0.
    noise_bound : float, optional
        Replaces alpha: the least penalty with `mean(r**2) <= noise_bound**2`, or `mean(abs(r)) <= noise_bound`.
    fit_intercept : bool
        The intercept is never penalised.
    standardize : bool
        Penalise `sd * coef`. Results stay in the units of X.
    alphas : int or array, optional
        The alphas that a rule chooses among, or how many (100).
    cv : int, splitter or iterable of (train, test)
        A number gives shuffled folds, which keep `groups` together.
    tol : float
        The duality gap to reach, as a fraction of the empty model's loss.
    max_iter : int
        The most steps that a solver may take at one alpha.
    n_jobs : int, optional
        Threads for the folds. The default is every core.
    random_state : int
        Seeds the folds.
    verbose : bool, optional
        Show a progress bar. By default, long work shows one on a terminal.

    Attributes
    ----------
    coef_, intercept_
        With a 2-D `y`, `coef_` is (outputs, features).
    coef_names_
        The name of each feature of `coef_`, or its index.
    alpha_, gap_, n_iter_
    structure_
        What was selected, by name where X had names.
    alphas_, scores_, score_errors_
        The alphas that a rule tried, its score for each (lower is better), and their standard errors over folds.
    """

    def __init__(
        self,
        penalty: Penalty | None = None,
        alpha: float | str = "cv",
        *,
        loss: str = "squared",
        constraints: Any = None,
        noise_bound: float | None = None,
        fit_intercept: bool = True,
        standardize: bool = False,
        alphas: Any = None,
        cv: Any = 5,
        tol: float = Limits.tol,
        max_iter: int = Limits.max_iter,
        n_jobs: int | None = None,
        random_state: Any = 0,
        verbose: bool | None = None,
    ) -> None:
        super().__init__(
            penalty, alpha, constraints=constraints, fit_intercept=fit_intercept, standardize=standardize, alphas=alphas, cv=cv, tol=tol,
            max_iter=max_iter, n_jobs=n_jobs, random_state=random_state, verbose=verbose,
        )  # fmt: skip
        self.loss = loss
        self.noise_bound = noise_bound

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = self.loss != "poisson"
        tags.target_tags.positive_only = self.loss == "poisson"
        return tags

    def _read_target(self, y: Any) -> tuple[Any, str]:
        check_choice("loss", self.loss, ("squared", "absolute", "poisson"))
        if self.noise_bound is not None:
            check_number("noise_bound", self.noise_bound)
            check_choice("loss, with a noise_bound,", self.loss, ("squared", "absolute"))
        return _one_column(y) if self.loss == "poisson" else y, self.loss

    def _store(self, task: Task, coef: Array, intercept: Array) -> None:
        self.coef_ = coef[0] if task.is_single_output else coef
        self.intercept_ = float(intercept[0]) if task.is_single_output else intercept

    def predict(self, X: Any) -> Array:
        """The fitted mean of y."""
        predictor = self._predictor(X)
        return np.exp(predictor) if self.loss == "poisson" else predictor


class SparseClassifier(ClassifierMixin, SparseLinearModel):
    """Logistic regression for two classes, and multinomial for more, with a penalty.

    The parameters and attributes are those of `SparseRegressor`, without `loss` and with `classes_`. Folds are
    stratified, and scored by the log loss. `coef_` is (1, features) for two classes, and else (classes, features).
    """

    def _read_target(self, y: Any) -> tuple[Any, str]:
        y = _one_column(y)
        if y.dtype.kind == "f":
            check_classification_targets(as_numbers(y)[:, 0])
        return y, "classes"

    def _store(self, task: Task, coef: Array, intercept: Array) -> None:
        self.coef_, self.intercept_, self.classes_ = coef, intercept, task.classes

    def decision_function(self, X: Any) -> Array:
        """The log odds of `classes_[1]`, or with more classes a score for each."""
        scores = self._predictor(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Any) -> Array:
        scores = self.decision_function(X)
        return self.classes_[(scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)]

    def predict_proba(self, X: Any) -> Array:
        scores = self.decision_function(X)
        return expit(np.outer(scores, [-1, 1])) if scores.ndim == 1 else softmax(scores, axis=1)

    def predict_log_proba(self, X: Any) -> Array:
        scores = self.decision_function(X)
        return log_expit(np.outer(scores, [-1, 1])) if scores.ndim == 1 else log_softmax(scores, axis=1)
