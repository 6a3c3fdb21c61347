"""What `SparseRegressor` and `SparseClassifier` share: fitting, storing and predicting."""

import math
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from parsimon.data.layout import Layout, as_input, as_inputs, header_of
from parsimon.engine.composite import Composite, Point
from parsimon.engine.noise_bound import solve_noise_bound
from parsimon.engine.path_loop import warn_if_short
from parsimon.engine.solution import Limits, Stretch
from parsimon.estimators.display import ShowsStructure
from parsimon.estimators.result import LinearResult
from parsimon.penalties.base import Penalty
from parsimon.penalties.nuclear.factors import Factors
from parsimon.penalties.nuclear.term import LowRank
from parsimon.problems.completion import CompletionStudy
from parsimon.problems.inputs import make_study
from parsimon.problems.regression import RegressionFitter
from parsimon.problems.study import Fitter, Study
from parsimon.runtime.progress import Progress
from parsimon.runtime.threads import thread_limit
from parsimon.runtime.types import Array
from parsimon.tuning.criteria import GAMMAS, choose_by_criterion
from parsimon.tuning.cross_validation import cross_validate
from parsimon.tuning.effective_rows import count_observations
from parsimon.tuning.folds import make_folds
from parsimon.tuning.grid import read_alphas
from parsimon.tuning.rules import check_alpha
from parsimon.tuning.selection import SELECTION_TOL, Selection
from parsimon.tuning.theory import theory_alpha


class SparseLinearModel(ShowsStructure, BaseEstimator):
    def __init__(
        self,
        penalty: Penalty | None = None,
        alpha: float | str = "cv",
        *,
        constraints: Any = None,
        fit_intercept: bool = True,
        standardize: bool = False,
        frequency_weights: bool = False,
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

    def _read_target(self, y: Any) -> tuple[Any, str]:
        """The target as `make_study` takes it, and the name of its loss."""
        raise NotImplementedError

    def _study(self, X: Any, y: Any, sample_weight: Any, layout: Layout | None = None) -> Study:
        y, loss = self._read_target(y)
        return make_study(
            X, y, penalty=self.penalty, loss=loss, fit_intercept=self.fit_intercept, standardize=self.standardize,
            sample_weight=sample_weight, frequency_weights=self.frequency_weights, constraints=self.constraints,
            layout=layout, is_general=getattr(self, "noise_bound", None) is not None,
        )  # fmt: skip

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit the model. A weight of 0 drops a row. `groups` goes to the splitter."""
        limits = Limits(self.tol, self.max_iter)
        check_alpha(self.alpha)
        X, y, sample_weight, groups = as_inputs(X, y, sample_weight, groups)
        with thread_limit(self.n_jobs), Progress("Fitting", self.verbose) as progress:
            study = self._study(X, y, sample_weight)
            selection, bound = None, getattr(self, "noise_bound", None)
            alpha, noise, rough = self.alpha, None, Limits(max(self.tol, SELECTION_TOL), self.max_iter)
            if bound is None and alpha in ("theory", *GAMMAS):
                count_observations(study, rough, progress)
            if bound is None and alpha == "theory":
                alpha, noise = theory_alpha(study, rough, self.random_state)
            elif bound is None:
                selection = self._select(study, groups, rough, progress)
            fitter = selection.fitter if selection else study.fitter(1 if bound is None else 0)
            if bound is not None and isinstance(fitter, RegressionFitter):
                final = solve_noise_bound(fitter.problem, bound, limits)
            else:
                alpha, start = (selection.alphas[selection.chosen], selection.start) if selection else (alpha, None)
                progress.expect(1)
                (final,) = fitter.solve(np.array([alpha], dtype=float), limits, start, progress)
        warn_if_short(final.alphas, final.gaps, limits)

        # Nothing is stored until here, so a fit that fails leaves the last one whole.
        if isinstance(X, np.ndarray):  # as `validate_data` would, which takes long to see that it is no data frame
            self.n_features_in_ = X.shape[1]
            self.__dict__.pop("feature_names_in_", None)
        elif X is not None:
            validate_data(self, header_of(X), skip_check_array=True)
        self._store(study, fitter, final)
        self._has_design = X is not None
        self._sample_weight = None if sample_weight is None else study.weights
        self.gap_, self.n_iter_, self.noise_ = float(final.gaps[0]), final.steps, noise
        self.alphas_ = selection.alphas if selection else final.alphas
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
        return cross_validate(study, alphas, folds, self.alpha == "cv-1se", limits, self.n_jobs, progress)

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

    @property
    def result_(self) -> LinearResult:
        """The fit."""
        state = vars(self)
        if "alpha_" not in state:
            raise AttributeError("result_")
        kind = "regression" if self._has_design else "completion" if self._is_completion else "signal"
        return LinearResult(
            kind=kind if isinstance(getattr(self, "loss", ""), str) else "custom",
            alpha=self.alpha_, gap=self.gap_, steps=self.n_iter_, structure=self.structure_, names=self.coef_names_,
            alphas=self.alphas_, scores=self.scores_, score_errors=self.score_errors_, layout=self._layout,
            row_values={} if self._sample_weight is None else {"sample_weight": self._sample_weight},
            coef=state.get("coef_"), intercept=self.intercept_, classes=state.get("classes_"), noise=self.noise_,
        )  # fmt: skip

    def _slopes(self) -> Array:
        """(features, outputs)."""
        return self.coef_.reshape(np.size(self.intercept_), -1).T

    def study(self, X: Any, y: Any, sample_weight: Any = None) -> Study:
        """These data, as this fitted model reads them. `sample_weight` defaults to what `fit` had."""
        check_is_fitted(self)
        X, y, sample_weight = as_inputs(X, y, sample_weight)
        if (X is not None) != self._has_design:
            raise ValueError(f"The model was fitted {'with a design X' if self._has_design else 'with X=None'}.")
        if X is not None:
            validate_data(self, header_of(X), skip_check_array=True, reset=False)
        weights = self._sample_weight if sample_weight is None else sample_weight
        study = self._study(X, y, weights, self._layout and self._layout.restored(X))
        size = len(self.structure_.left) * len(self.structure_.right) if self._is_completion else self.coef_.size
        if math.prod(study.shape) != size or (
            study.classes is not None and not np.array_equal(study.classes, self.classes_)
        ):
            raise ValueError("y does not have the shape or the classes that the model was fitted on.")
        return study

    def as_point(self, problem: Composite) -> Point:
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
        validate_data(self, header_of(X), skip_check_array=True, reset=False)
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
