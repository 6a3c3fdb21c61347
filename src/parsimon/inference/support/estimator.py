"""`SupportedModel`: the part of a fit that the data support, refitted without shrinkage."""

import warnings
from typing import Any, Self

from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.utils import get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from parsimon.estimators.base import check_estimator
from parsimon.estimators.linear import SparseRegressor
from parsimon.inference.support.assess import assess
from parsimon.inference.support.finding import Fitted
from parsimon.inference.support.rate import ErrorRate
from parsimon.runtime.errors import check_flag
from parsimon.runtime.threads import thread_limit

# The rest of a fit's attributes describe the penalised problem, and stay on `estimator_`.
_REFITTED = {
    "classes_", "coef_", "coef_names_", "couplings_", "covariance_", "edges_", "feature_names_in_", "fields_",
    "intercept_", "levels_", "location_", "n_features_in_", "nodes_", "precision_", "structure_",
}  # fmt: skip


class SeparationWarning(UserWarning):
    """A fit without a penalty has no finite coefficients."""


def warn_of_separation() -> None:
    warnings.warn(
        "The supported structure predicts some rows perfectly (separation), so the data set no upper limit on its "
        "coefficients. A slight penalty keeps them finite. Rely on their signs, not on their sizes.",
        SeparationWarning,
        stacklevel=2,
    )


def _given(**values: Any) -> dict[str, Any]:
    """Not every estimator has these parameters."""
    return {name: value for name, value in values.items() if value is not None}


def _has(method: str) -> Any:
    return available_if(lambda self: hasattr(self._base(), method))


class SupportedModel(MetaEstimatorMixin, BaseEstimator):
    """Fit an estimator, keep what `certify` supports, and refit that without a penalty.

    Parameters
    ----------
    estimator : a parsimon estimator, optional
        The default is `SparseRegressor()`.
    level, fdr : float
        As in `certify`.
    keep_twins : bool
        Also keep the likeliest of each set of twins, and the columns, groups or edges that the fit missed.
        Their effect is real, so predictions suffer without it.

    Attributes
    ----------
    estimator_
        The penalised fit.
    support_
        The statistical part of its certificate: `supported`, `suspects`, `reasons`, `twins` and `verdict`.
    refit_
        An estimator of the same class, with the refitted values. Its `coef_`, `intercept_`, `structure_`, `edges_`
        and the like are also attributes of this one.
    """

    def __init__(
        self, estimator: Any = None, *, level: float = 0.05, fdr: float | None = None, keep_twins: bool = True
    ) -> None:
        self.estimator = estimator
        self.level = level
        self.fdr = fdr
        self.keep_twins = keep_twins

    def _base(self) -> Any:
        return SparseRegressor() if self.estimator is None else self.estimator

    def __sklearn_tags__(self) -> Any:
        return get_tags(self._base())

    def _check(self) -> None:
        ErrorRate.read(self.level, self.fdr)
        check_flag("keep_twins", self.keep_twins)
        check_estimator(self._base(), "SupportedModel")

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None, offset: Any = None,
        time: Any = None, strata: Any = None,
    ) -> Self:  # fmt: skip
        self._check()
        given = _given(sample_weight=sample_weight, groups=groups, offset=offset, time=time, strata=strata)
        return self._keep(clone(self._base()).fit(X, y, **given), X, y)

    def _keep(self, fitted: Any, X: Any, y: Any, **row_values: Any) -> Self:
        with thread_limit(fitted.n_jobs):
            restored = Fitted.of(fitted, X, y, **row_values)
            support, refit, *_ = assess(restored, ErrorRate.read(self.level, self.fdr))
            solution, is_bounded = refit(self.keep_twins)
        if not is_bounded:
            warn_of_separation()
        self.refit_, self.estimator_, self.support_ = fitted.with_solution(restored.problem, solution), fitted, support
        return self

    def __getattr__(self, name: str) -> Any:
        if name in _REFITTED and "refit_" in vars(self):
            return getattr(self.refit_, name)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def _fitted(self) -> Any:
        check_is_fitted(self)
        return self.refit_

    @_has("predict")
    def predict(self, X: Any = None, offset: Any = None) -> Any:
        return self._fitted().predict(X, offset)

    @_has("predict_proba")
    def predict_proba(self, X: Any, offset: Any = None) -> Any:
        return self._fitted().predict_proba(X, offset)

    @_has("predict_log_proba")
    def predict_log_proba(self, X: Any, offset: Any = None) -> Any:
        return self._fitted().predict_log_proba(X, offset)

    @_has("decision_function")
    def decision_function(self, X: Any, offset: Any = None) -> Any:
        return self._fitted().decision_function(X, offset)

    @_has("predict_survival")
    def predict_survival(self, X: Any, times: Any = None, strata: Any = None, offset: Any = None) -> Any:
        return self._fitted().predict_survival(X, times, strata, offset)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, offset: Any = None, strata: Any = None) -> float:
        return float(self._fitted().score(X, y, sample_weight=sample_weight, **_given(offset=offset, strata=strata)))


def supported_model(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    level: float = 0.05,
    fdr: float | None = None,
    keep_twins: bool = True,
    sample_weight: Any = None,
    groups: Any = None,
    offset: Any = None,
    time: Any = None,
    strata: Any = None,
) -> SupportedModel:
    """A fitted `SupportedModel`, from a model that is already fitted on these data. The model is left as it is."""
    result = SupportedModel(model, level=level, fdr=fdr, keep_twins=keep_twins)
    result._check()
    given = _given(sample_weight=sample_weight, groups=groups, offset=offset, time=time, strata=strata)
    return result._keep(model, X, y, **given)
