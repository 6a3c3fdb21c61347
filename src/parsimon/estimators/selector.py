"""`SparseSelector`."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

from parsimon.estimators.linear import SparseRegressor
from parsimon.runtime.types import Array, Mask


class SparseSelector(MetaEstimatorMixin, SelectorMixin, BaseEstimator):
    """A pipeline step that keeps exactly the columns with a nonzero coefficient, which may be none.

    A categorical column is kept whole if any of its levels has one. Columns that are adjusted for are always kept.

    Parameters
    ----------
    estimator : SparseRegressor, SparseClassifier, SparseSurvival or a SupportedModel of one, optional
        The default is `SparseRegressor()`. If it has `missing="fill"`, X may have gaps, which `transform` leaves.

    Attributes
    ----------
    estimator_
        The fit.
    """

    def __init__(self, estimator: Any = None) -> None:
        self.estimator = estimator

    def _base(self) -> Any:
        return SparseRegressor() if self.estimator is None else self.estimator

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = get_tags(self._base()).input_tags.allow_nan
        tags.target_tags = get_tags(self._base()).target_tags
        return tags

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, offset: Any = None, time: Any = None,
        strata: Any = None,
    ) -> Self:  # fmt: skip
        if X is None or not hasattr(self._base(), "predict"):
            raise ValueError("SparseSelector needs X, and an estimator that predicts y from its columns.")
        given = {} if strata is None else {"strata": strata}
        self.estimator_ = clone(self._base()).fit(
            X, y, sample_weight=sample_weight, groups=groups, offset=offset, time=time, **given
        )
        return self

    @property
    def n_features_in_(self) -> int:
        return self.estimator_.n_features_in_

    @property
    def feature_names_in_(self) -> Array:
        return self.estimator_.feature_names_in_

    def _get_support_mask(self) -> Mask:
        check_is_fitted(self)
        model = getattr(self.estimator_, "refit_", self.estimator_)
        return np.isin(np.arange(self.n_features_in_), model.result_.used_sources)
