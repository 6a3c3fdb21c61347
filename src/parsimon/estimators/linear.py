"""`SparseRegressor` and `SparseClassifier`."""

import warnings
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.special import expit, log_expit, log_softmax, softmax
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.exceptions import DataConversionWarning
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.multiclass import check_classification_targets

from parsimon.data.data import as_target
from parsimon.data.layout import as_inputs
from parsimon.engine.solution import Limits
from parsimon.estimators.linear_base import SparseLinearModel
from parsimon.losses import LOSSES, named_loss
from parsimon.losses.base import as_numbers
from parsimon.penalties.base import Penalty
from parsimon.runtime.errors import check_choice, check_number
from parsimon.runtime.types import Array


def _one_column(y: Any) -> Array:
    y = as_target(y)
    if y.ndim == 2 and y.shape[1] == 1:
        message = "A column-vector y was passed when a 1d array was expected. Pass y.ravel()."
        warnings.warn(message, DataConversionWarning, stacklevel=7)
        return y[:, 0]
    return y


def _scored(X: Any, y: Any, sample_weight: Any) -> tuple[Any, ...]:
    """scikit-learn's scores would read what lies under a mask."""
    X, y, sample_weight = as_inputs(X, y, sample_weight)
    if np.ma.is_masked(y) or np.ma.is_masked(sample_weight):
        raise ValueError("y or sample_weight has masked entries. Drop those rows, or fill the values in.")
    return X, y, sample_weight


class SparseRegressor(RegressorMixin, SparseLinearModel):
    """Regression that minimises `loss + alpha * penalty`, stopped by a duality gap.

    Parameters
    ----------
    penalty : penalty object, optional
        The default is `L1()`.
    alpha : float or {"auto", "cv", "cv-1se", "bic", "ebic", "theory"}
        The penalty's strength, or the rule that chooses it. "auto" is "cv", but for a signal along a line it suits the
        changes that the data support.
    loss : {"squared", "absolute", "huber", "poisson", "negative-binomial", "gamma", "auto"} or object
        `Quantile(q)`, `Huber(delta)`, `Tweedie(power)` or `NegativeBinomial(theta)`. Any other object is a custom loss,
        which holds its own data: fit it with `fit(None, None)`. For a signal, "auto" is least squares, but counts and
        yes/no values are tested by their own likelihood, and sized by ratios.
    adjust : list of columns, optional
        By name or position. They are always in, and are never penalised, selected or tested.
    bounds : (lower, upper), optional
        On the coefficients, in the units of X. Each is None, a number, an array, or a mapping from column names.
    max_features : int, optional
        The most items to select: columns, groups, changes or components. A numeric alpha is raised if it must be.
    constraints : C or (C, d), optional
        `C @ coef == d`, in the units of X; `d` defaults to 0.
    noise_bound : float, optional
        Replaces alpha: the least penalty with `mean(r**2) <= noise_bound**2`, or `mean(abs(r)) <= noise_bound`.
    fit_intercept : bool
        The intercept is never penalised.
    standardize : bool
        Penalise `sd * coef`. Results stay in the units of X.
    missing : {"error", "fill"}
        "fill" puts a column's mean in its gaps, taken in each fold from the rows that are fitted. `predict` does too.
    frequency_weights : bool
        Whether a sample weight is a count of identical rows. Else weights only say how the rows compare.
    alphas : int or array, optional
        The alphas that a rule chooses among, or how many (100).
    cv : int, splitter or iterable of (train, test)
        A number gives shuffled folds, which keep `groups` together.
    tol : float
        The duality gap to reach, as a fraction of the empty model's loss.
    max_iter : int
        The most steps that a solver may take at one alpha.
    n_jobs : int, optional
        The most threads to start. The default is every core, within joblib's limits.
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
    loss_
        The loss that was minimised, with any estimate: `loss_.delta` or `loss_.theta`.
    noise_
        Under the rule "theory" and least squares, the estimate of the noise's standard deviation. Else None.
    structure_
        What was selected, by name where X had names.
    alphas_, scores_, score_errors_
        The alphas that a rule tried, its score for each (lower is better), and their standard errors over folds.
    """

    mirrored = SparseLinearModel.mirrored | {"loss_": "loss"}

    def __init__(
        self,
        penalty: Penalty | None = None,
        alpha: float | str = "auto",
        *,
        loss: Any = "squared",
        adjust: Any = None,
        bounds: Any = None,
        max_features: int | None = None,
        constraints: Any = None,
        noise_bound: float | None = None,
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
        super().__init__(
            penalty,
            alpha,
            adjust=adjust,
            bounds=bounds,
            max_features=max_features,
            constraints=constraints,
            fit_intercept=fit_intercept,
            standardize=standardize,
            missing=missing,
            frequency_weights=frequency_weights,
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
        loss = LOSSES.get(self.loss) if isinstance(self.loss, str) else self.loss
        is_positive = not getattr(loss, "is_residual", True)
        tags.target_tags.multi_output = not is_positive
        tags.target_tags.positive_only = is_positive
        return tags

    def read_target(self, y: Any) -> tuple[Any, Any]:
        if getattr(self.loss, "name", self.loss) == "cox":
            raise ValueError("For Cox's model, use SparseSurvival.")
        if isinstance(self.loss, str) and self.loss != "auto":
            named_loss(self.loss, [name for name, loss in LOSSES.items() if not loss.for_classes])
        if self.noise_bound is not None:
            check_number("noise_bound", self.noise_bound)
            check_choice("loss, with a noise_bound,", self.loss, ("squared", "absolute"))
        has_one_output = self.__sklearn_tags__().target_tags.positive_only if self.loss != "squared" else False
        # A vector is left as it is: in a signal it may hold NaN where its weight is 0.
        if has_one_output and not sp.issparse(y) and (getattr(y, "ndim", None) or np.asarray(y).ndim) != 1:
            y = _one_column(y)
        return y, self.loss

    def predict(self, X: Any = None, offset: Any = None) -> Array:
        """The fitted mean of y, or its quantile. After completion, a sparse X asks for its entries, in COO order."""
        predictor = self.linear_predictor(X, offset)
        return self.result_.loss.mean(predictor)

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """R squared."""
        X, y, sample_weight = _scored(X, y, sample_weight)
        return float(r2_score(y, self.predict(X, offset), sample_weight=sample_weight))


class SparseClassifier(ClassifierMixin, SparseLinearModel):
    """Logistic regression for two classes, and multinomial for more, with a penalty.

    The parameters and attributes are those of `SparseRegressor`, without `loss` and with `classes_`. Folds are
    stratified, and scored by the log loss. `coef_` is (1, features) for two classes, and else (classes, features).
    """

    def read_target(self, y: Any) -> tuple[Any, Any]:
        y = _one_column(y)
        if y.dtype.kind == "f":
            check_classification_targets(as_numbers(y)[:, 0])
        return y, "classes"

    def decision_function(self, X: Any, offset: Any = None) -> Array:
        """The log odds of `classes_[1]`, or with more classes a score for each."""
        scores = self.linear_predictor(X, offset)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Any, offset: Any = None) -> Array:
        scores = self.decision_function(X, offset)
        return self.classes_[(scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)]

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """The share of rows whose class is predicted."""
        X, y, sample_weight = _scored(X, y, sample_weight)
        return float(accuracy_score(y, self.predict(X, offset), sample_weight=sample_weight))

    def predict_proba(self, X: Any, offset: Any = None) -> Array:
        scores = self.decision_function(X, offset)
        return expit(np.outer(scores, [-1, 1])) if scores.ndim == 1 else softmax(scores, axis=1)

    def predict_log_proba(self, X: Any, offset: Any = None) -> Array:
        scores = self.decision_function(X, offset)
        return log_expit(np.outer(scores, [-1, 1])) if scores.ndim == 1 else log_softmax(scores, axis=1)
