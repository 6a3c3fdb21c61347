"""What `SparseRegressor` and `SparseClassifier` share: fitting, storing and predicting."""

import math
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from parsimon.data.layout import Layout, as_input, as_inputs, as_rows
from parsimon.engine.composite import Point
from parsimon.engine.solution import Limits, Stretch
from parsimon.estimators.base import Estimator
from parsimon.estimators.result import LinearResult
from parsimon.losses.offset import read_offset
from parsimon.penalties.base import Penalty
from parsimon.penalties.others import Others
from parsimon.problems.inputs import Settings, make_problem
from parsimon.runtime.progress import Progress
from parsimon.runtime.types import Array
from parsimon.tuning.selection import Selection


class SparseLinearModel(Estimator):
    mirrored = Estimator.mirrored | {
        "coef_": "coef", "intercept_": "intercept", "coef_names_": "names", "noise_": "noise", "classes_": "classes",
    }  # fmt: skip
    optional = ("coef_", "classes_")
    noise_bound: float | None = None
    intercept_: Any
    classes_: Array

    def __init__(
        self,
        penalty: Penalty | None = None,
        alpha: float | str = "auto",
        *,
        adjust: Any = None,
        bounds: Any = None,
        max_features: int | None = None,
        constraints: Any = None,
        fit_intercept: bool = True,
        standardize: bool = False,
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
        self.penalty = penalty
        self.alpha = alpha
        self.adjust = adjust
        self.bounds = bounds
        self.max_features = max_features
        self.constraints = constraints
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.missing = missing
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
        tags.input_tags.allow_nan = self.missing == "fill"
        return tags

    def read_target(self, y: Any) -> tuple[Any, Any]:
        """The target and its loss, as `make_problem` takes them."""
        raise NotImplementedError

    def _problem(self, X: Any, y: Any, row_values: dict[str, Any], layout: Layout | None, fitted: Any = None) -> Any:
        """`fitted` is the loss of an earlier fit, whose estimate then stands."""
        X, y, row_values = as_rows(X, y, row_values)
        y, loss = self.read_target(y)
        if is_open := isinstance(loss, str) and loss == "auto":
            loss = "squared"
        settings = Settings(
            self.penalty, fitted or loss, self.fit_intercept, self.standardize, self.constraints,
            self.frequency_weights, self.noise_bound, self.adjust, self.bounds, self.missing, is_open,
        )  # fmt: skip
        return make_problem(X, y, settings, row_values, layout)

    def problem(self, X: Any, y: Any = None, **row_values: Any) -> Any:
        return self._problem(X, y, row_values, None)

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, offset: Any = None, time: Any = None
    ) -> Self:
        """Fit the model. A weight of 0 drops a row, and `offset` joins the predictor.

        `groups` says which rows share a subject or a site, and `time` when each was taken. They shape the rules for
        alpha and the verdict.
        """
        return self._fit(X, y, sample_weight=sample_weight, groups=groups, offset=offset, time=time)

    def solve(self, problem: Any, limits: Limits, progress: Progress) -> tuple[Selection, Stretch]:
        if self.noise_bound is None:
            return super().solve(problem, limits, progress)
        if self.max_features is not None:
            raise ValueError("noise_bound and max_features each decide the alpha, so give only one.")
        problem = problem.expecting(0)
        final = problem.within_noise(limits)
        return Selection(problem, final.alphas), final

    def _found(self, problem: Any, point: Point, **common: Any) -> LinearResult:
        (solution,), classes = problem.export(Stretch.of(point)), problem.data.classes
        coef, structure = None, problem.describe(point)  # first, since it has temporaries as large as `coef`
        if not problem.keeps_factors:
            solution.fill(coef := np.zeros(problem.shape))
            # Outputs come first, as in scikit-learn, where two classes also get an axis.
            if problem.has_outputs:
                coef = np.ascontiguousarray(np.moveaxis(coef, -1, 0))
            elif classes is not None:
                coef = coef[None]
        has_outputs = problem.has_outputs or classes is not None
        layout = problem.data.layout if problem.source == "regression" else None
        if layout and self.missing == "fill":
            layout = replace(layout, fills=problem.fills())
        return LinearResult(
            kind=problem.source, structure=structure, names=problem.names, coef=coef, classes=classes,
            intercept=solution.intercept if has_outputs else float(solution.intercept[0]), loss=problem.loss_object,
            layout=layout, penalised=problem.penalised(point), **common,
        )  # fmt: skip

    def adopt(self, result: Any) -> Self:
        """A model file holds `adjust` only among the settings."""
        if self.adjust is not None:
            result = replace(result, adjusted=Others.read(self.adjust, result.columns, result.outputs).adjusted)
        return super().adopt(result)

    def __getattr__(self, name: str) -> Any:
        if name == "coef_" and "_result" in vars(self):  # after completion: the whole matrix, only on request
            return self.structure_.dense()
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def _fitted_problem(self, X: Any, y: Any, row_values: dict[str, Any]) -> Any:
        result = self.result_
        if (X is not None) != result.has_design:
            raise ValueError(f"The model was fitted {'with a design X' if result.has_design else 'with X=None'}.")
        if X is not None:
            self._check_columns(X)
        loss = result.loss if result.classes is None and result.kind != "custom" else None
        problem = self._problem(X, y, row_values, result.layout and result.layout.restored(X), loss)
        size = len(result.structure.left) * len(result.structure.right) if result.coef is None else result.coef.size
        has_classes = result.classes is None or np.array_equal(problem.data.classes, result.classes)
        if math.prod(problem.shape) != size or not has_classes:
            raise ValueError("y does not have the shape or the classes that the model was fitted on.")
        return problem

    def linear_predictor(self, X: Any, offset: Any = None) -> Array:
        """`X @ coef + intercept + offset`, with any outputs last."""
        X, offset = (X, offset) if offset is None or X is None else as_inputs(X, offset)
        eta = self._own_predictor(X)
        if offset is None and "offset" in self.result_.row_values:
            raise ValueError("The model was fitted with an offset, so pass offset= here too. To leave it out, pass 0.")
        if offset is None:
            return eta
        outputs = self.result_.outputs
        offset = np.reshape(offset, (-1, outputs)) if np.shape(offset) == eta.shape else offset  # as for an image
        return eta + read_offset(offset, eta.size // outputs, outputs).reshape(eta.shape)

    def _own_predictor(self, X: Any) -> Array:
        check_is_fitted(self)
        result = self.result_
        if not result.has_design:
            return result.fitted_values(X)
        if (X := as_input(X)) is None:
            raise ValueError("The model was fitted with a design, so it needs X.")
        self._check_columns(X)
        return result.layout.encode(X).predict(result.coef.T) + result.intercept
