"""`SparseSurvival`."""

from dataclasses import fields
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from parsimon.data.censored import read_censored
from parsimon.data.data import Data
from parsimon.data.layout import in_memory
from parsimon.engine.composite import Point
from parsimon.engine.solution import Limits, Stretch
from parsimon.estimators.baseline import Baseline, SurvivalResult
from parsimon.estimators.linear_base import SparseLinearModel
from parsimon.losses.cox import Cox
from parsimon.numerics.concordance import concordance
from parsimon.penalties.base import Penalty
from parsimon.runtime.types import Array

_MOST_CURVE_ENTRIES = 2**27


class SparseSurvival(SparseLinearModel):
    """Cox's proportional hazards model, with a penalty.

    `y` has two columns: the time, and then 1 for an event or 0 if the time is censored. It may also be
    scikit-survival's structured array. The other parameters and the attributes are those of `SparseRegressor`, without
    `loss`, `noise_bound` and `fit_intercept`. `coef_` holds log hazard ratios.

    Parameters
    ----------
    ties : {"efron", "breslow"}
        The rule for events at the same time.
    """

    def __init__(
        self,
        penalty: Penalty | None = None,
        alpha: float | str = "cv",
        *,
        ties: str = "efron",
        adjust: Any = None,
        bounds: Any = None,
        max_features: int | None = None,
        constraints: Any = None,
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
            fit_intercept=False,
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
        self.ties = ties

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def read_target(self, y: Any) -> tuple[Any, Any]:
        return y, Cox(self.ties)

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, offset: Any = None, time: Any = None,
        strata: Any = None,
    ) -> Self:  # fmt: skip
        """As `SparseRegressor.fit`. Each of the `strata` has a baseline hazard of its own.

        `time` is each row's date, such as that of its entry to a study. The time to its event is in `y`.
        """
        X = in_memory(X, "Cox's model")
        return self._fit(X, y, sample_weight=sample_weight, groups=groups, offset=offset, time=time, strata=strata)

    def _found(self, problem: Any, point: Point, **common: Any) -> SurvivalResult:
        found = super()._found(problem, point, **common)
        parts = {field.name: getattr(found, field.name) for field in fields(found)}
        return SurvivalResult(**parts, baseline=Baseline(problem.data.strata[1], *problem.log_hazards(point)))

    def with_solution(self, problem: Any, solution: Stretch) -> Self:
        """The problem may have only the numbers that the fit remembers its strata by."""
        model = super().with_solution(problem, solution)
        if problem.data.row_values.get("strata") is not self._result.row_values.get("strata"):
            return model
        return model.adopt(model.result_.with_strata(self._result.baseline.labels))

    def predict(self, X: Any, offset: Any = None) -> Array:
        """The log relative hazard, `X @ coef_` plus any offset. The higher it is, the sooner an event is expected."""
        return self.linear_predictor(X, offset)

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None, strata: Any = None) -> float:
        """Harrell's concordance: 0.5 for a guess, and 1 for the right order. With `strata`, pairs are within them."""
        risks, (times, events) = self.predict(X, offset), read_censored(y)
        if len(times) != len(risks):
            raise ValueError(f"X has {len(risks)} rows but y has {len(times)}: inconsistent numbers of samples.")
        data = Data.read(len(times), {"sample_weight": sample_weight, "strata": strata})
        return concordance(times, events, risks, data.weights, data.strata[0])

    def predict_survival(self, X: Any, times: Any = None, strata: Any = None, offset: Any = None) -> pd.DataFrame:
        """The chance of no event up to and including each time: a row for each of X, and a column for each time.

        The default `times` are those of the fit's events. A curve stays level after the last of its stratum's.
        """
        check_is_fitted(self)
        eta, baseline = self.predict(X, offset), self.result_.baseline
        if strata is None and baseline.labels is not None:
            raise ValueError("The model was fitted with strata, so pass strata= here too.")
        if strata is not None and baseline.labels is None:
            raise ValueError("The model was fitted without strata.")
        places = np.zeros(len(eta), dtype=int)
        if strata is not None:
            given = np.full(len(eta), strata) if np.ndim(strata) == 0 else strata
            places = baseline.places(Data.read(len(eta), {"strata": given}).row_values["strata"])
        times = np.unique(baseline.times) if times is None else _read_times(times)
        if len(eta) * len(times) > _MOST_CURVE_ENTRIES:
            size = f"{len(eta):,} rows at {len(times):,} times"
            raise ValueError(f"Curves for {size} pass the limit of {_MOST_CURVE_ENTRIES:,} entries. Give fewer times.")
        index = X.index if isinstance(X, pd.DataFrame) else None
        return pd.DataFrame(baseline.survival(eta, places, times), index, pd.Index(times, name="time"), copy=False)


def _read_times(times: Any) -> Array:
    values = np.atleast_1d(times)
    if values.ndim != 1 or values.dtype.kind not in "iuf" or not (values >= 0).all():
        raise ValueError(f"times must be a flat list of numbers that are zero or more; got {times!r}.")
    return values.astype(float)
