"""`SparseRegressor` and `SparseClassifier`."""

import math
import warnings
from dataclasses import replace
from typing import Any, Self

import joblib
import numpy as np
import scipy.sparse as sp
from scipy.special import expit, log_expit, log_softmax, softmax
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import DataConversionWarning
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from parsimon.designs.layout import Layout, as_input
from parsimon.losses.base import as_numbers
from parsimon.lowrank.factors import Factors
from parsimon.penalties.base import Penalty
from parsimon.penalties.nuclear import LowRank
from parsimon.runtime.errors import check_choice, check_number
from parsimon.runtime.progress import Progress
from parsimon.runtime.threads import cores
from parsimon.runtime.types import Array
from parsimon.solvers.completion import CompletionStudy
from parsimon.solvers.inputs import as_target, make_study
from parsimon.solvers.noise_bound import solve_noise_bound
from parsimon.solvers.path_loop import warn_if_short
from parsimon.solvers.problem import Point, Problem
from parsimon.solvers.regression import RegressionFitter
from parsimon.solvers.solution import Limits, Stretch
from parsimon.solvers.study import Fitter, Study
from parsimon.tuning.criteria import GAMMAS, choose_by_criterion
from parsimon.tuning.cross_validation import cross_validate
from parsimon.tuning.folds import make_folds
from parsimon.tuning.grid import read_alphas
from parsimon.tuning.selection import SELECTION_TOL, Selection
from parsimon.tuning.theory import theory_alpha

RULES = ("cv", "cv-1se", *GAMMAS, "theory")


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

    def _study(self, X: Any, y: Any, sample_weight: Any, layout: Layout | None = None) -> Study:
        y, loss = self._read_target(y)
        return make_study(
            X, y, penalty=self.penalty, loss=loss, fit_intercept=self.fit_intercept, standardize=self.standardize,
            sample_weight=sample_weight, constraints=self.constraints, layout=layout,
            is_general=getattr(self, "noise_bound", None) is not None,
        )  # fmt: skip

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit the model. A weight of 0 drops a row, and 2 repeats it. `groups` goes to the splitter."""
        limits = Limits(self.tol, self.max_iter)
        if isinstance(self.alpha, str):
            check_choice("alpha, if not a number,", self.alpha, RULES)
        else:
            check_number("alpha", self.alpha)
        X = as_input(X)
        study = self._study(X, y, sample_weight)
        with Progress("Fitting", self.verbose) as progress:
            selection, bound = None, getattr(self, "noise_bound", None)
            alpha, noise, rough = self.alpha, None, replace(limits, tol=max(limits.tol, SELECTION_TOL))
            if bound is None and alpha == "theory":
                alpha, noise = theory_alpha(study, rough, self.random_state)
            elif bound is None:
                selection = self._select(study, groups, rough, progress)
            fitter = selection.fitter if selection else study.fitter(1 if bound is None else 0)
            if bound is not None and isinstance(fitter, RegressionFitter):
                final = solve_noise_bound(fitter.problem, bound, limits)
            else:
                start = selection.points[selection.chosen] if selection else None
                progress.expect(1)
                (final,) = fitter.solve(
                    np.array([start.alpha if start else alpha], dtype=float), limits, start, progress
                )
        warn_if_short(final.alphas, final.gaps, limits)

        # Nothing is stored until here, so a fit that fails leaves the last one whole.
        if X is not None:
            validate_data(self, X, skip_check_array=True)
        self._store(study, fitter, final)
        self._has_design = X is not None
        self._sample_weight = None if sample_weight is None else study.weights
        self.gap_, self.n_iter_, self.noise_ = float(final.gaps[0]), final.steps, noise
        self.alphas_ = np.array([point.alpha for point in selection.points]) if selection else final.alphas
        self.scores_: Array | None = selection.scores if selection else None
        self.score_errors_: Array | None = selection.errors if selection else None
        return self

    def _select(self, study: Study, groups: Any, limits: Limits, progress: Progress) -> Selection | None:
        if not isinstance(self.alpha, str):
            return None
        alphas = read_alphas(self.alphas)
        if self.alpha in GAMMAS:
            return choose_by_criterion(study, alphas, GAMMAS[self.alpha], limits, progress)
        folds = make_folds(study, self.cv, groups, self.random_state)
        jobs = cores() if self.n_jobs is None else joblib.effective_n_jobs(self.n_jobs)
        return cross_validate(study, alphas, folds, self.alpha == "cv-1se", limits, jobs, progress)

    def _store(self, study: Study, fitter: Fitter, final: Stretch) -> None:
        (solution,), point = fitter.export(final), final.point(0)
        self.alpha_, self.structure_, self.coef_names_ = point.alpha, fitter.describe(point), study.names
        self._layout = getattr(study, "layout", None)
        self._solution = point if isinstance(fitter, RegressionFitter) else None
        # Outputs come first, as in scikit-learn, where two classes also get an axis.
        self._has_outputs = study.has_outputs or study.classes is not None
        self.intercept_: Any = solution.intercept if self._has_outputs else float(solution.intercept[0])
        if study.classes is not None:
            self.classes_ = study.classes
        self._is_completion = isinstance(study, CompletionStudy)
        self.__dict__.pop("coef_", None)
        if not self._is_completion:
            solution.fill(coef := np.zeros(study.shape))
            coef = np.moveaxis(coef, -1, 0) if study.has_outputs else coef[None] if self._has_outputs else coef
            self.coef_ = np.ascontiguousarray(coef)

    def __getattr__(self, name: str) -> Any:
        if name == "coef_" and vars(self).get("_is_completion"):  # the whole matrix, only on request
            return Factors(*self.structure_[1:]).dense()
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def _slopes(self) -> Array:
        """(features, outputs)."""
        return self.coef_.reshape(np.size(self.intercept_), -1).T

    def study(self, X: Any, y: Any, sample_weight: Any = None) -> Study:
        """These data, as this fitted model reads them. `sample_weight` defaults to what `fit` had."""
        check_is_fitted(self)
        X = as_input(X)
        if (X is not None) != self._has_design:
            raise ValueError(f"The model was fitted {'with a design X' if self._has_design else 'with X=None'}.")
        if X is not None:
            validate_data(self, X, skip_check_array=True, reset=False)
        study = self._study(X, y, self._sample_weight if sample_weight is None else sample_weight, self._layout)
        size = len(self.structure_.left) * len(self.structure_.right) if self._is_completion else self.coef_.size
        if math.prod(study.shape) != size or (
            study.classes is not None and not np.array_equal(study.classes, self.classes_)
        ):
            raise ValueError("y does not have the shape or the classes that the model was fitted on.")
        return study

    def as_point(self, problem: Problem) -> Point:
        """This model, in the units of a problem from `study`."""
        coef, intercept = self._slopes(), np.atleast_1d(self.intercept_)
        # The solver's own point has the exact ties, and latent groups' shares, that the user's units have lost.
        if self._solution is not None and problem.is_same(self._solution, coef, intercept):
            return problem.point(self._solution.dense(problem.objective.size), self.alpha_)
        return problem.from_user(coef, intercept, self.alpha_)

    def _predictor(self, X: Any) -> Array:
        check_is_fitted(self)
        if not self._has_design:
            return self._fitted_values(X)
        if (X := as_input(X)) is None or self._layout is None:
            raise ValueError("The model was fitted with a design, so it needs X.")
        validate_data(self, X, skip_check_array=True, reset=False)
        return self._layout.encode(X).predict(self.coef_.T) + self.intercept_

    def _fitted_values(self, at: Any) -> Array:
        """Of a signal or a matrix: all of them, or those at the stored entries of a sparse matrix."""
        if at is None:
            return (np.moveaxis(self.coef_, 0, -1) if self._has_outputs else self.coef_) + self.intercept_
        if not (sp.issparse(at) and isinstance(self.structure_, LowRank)):
            raise ValueError(
                "The model was fitted with X=None: pass None, or for completion a sparse matrix of entries."
            )
        factors, entries = Factors(*self.structure_[1:]), at.tocoo()
        if entries.shape != (shape := (len(factors.left), len(factors.right))):
            raise ValueError(f"The entries are of a matrix of shape {entries.shape}, but the model's is {shape}.")
        return factors.at(entries.row, entries.col) + self.intercept_


class SparseRegressor(RegressorMixin, SparseLinearModel):
    """Regression that minimises `loss + alpha * penalty`, stopped by a duality gap.

    Parameters
    ----------
    penalty : penalty object, optional
        The default is `L1()`.
    alpha : float or {"cv", "cv-1se", "bic", "ebic", "theory"}
        The penalty's strength, or the rule that chooses it.
    loss : {"squared", "absolute", "poisson"} or object
        An object is a custom loss, which holds its own data: fit it with `fit(None, None)`.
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
        Seeds the folds, and the draws of the rule "theory".
    verbose : bool, optional
        Show a progress bar. By default, long work shows one on a terminal.

    Attributes
    ----------
    coef_, intercept_
        With a 2-D `y`, `coef_` is (outputs, features).
    coef_names_
        The name of each feature of `coef_`, or its index.
    alpha_, gap_, n_iter_
    noise_
        Under the rule "theory" and least squares, the estimate of the noise's standard deviation. Else None.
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
        loss: Any = "squared",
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
            penalty,
            alpha,
            constraints=constraints,
            fit_intercept=fit_intercept,
            standardize=standardize,
            alphas=alphas,
            cv=cv,
            tol=tol,
            max_iter=max_iter,
            n_jobs=n_jobs,
            random_state=random_state,
            verbose=verbose,
        )
        self.loss = loss
        self.noise_bound = noise_bound

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = self.loss != "poisson"
        tags.target_tags.positive_only = self.loss == "poisson"
        return tags

    def _read_target(self, y: Any) -> tuple[Any, str]:
        if isinstance(self.loss, str):
            check_choice("loss", self.loss, ("squared", "absolute", "poisson"))
        if self.noise_bound is not None:
            check_number("noise_bound", self.noise_bound)
            check_choice("loss, with a noise_bound,", self.loss, ("squared", "absolute"))
        return _one_column(y) if self.loss == "poisson" and not sp.issparse(y) else y, self.loss

    def predict(self, X: Any = None) -> Array:
        """The fitted mean of y. After completion, a sparse X asks for its stored entries alone, in COO order."""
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
