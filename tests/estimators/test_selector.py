import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.linear_model import Lasso, LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import parsimon as pm


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
def test_it_keeps_the_lassos_columns_in_any_units(base, storage):
    X, y = base
    wanted = Lasso(0.1, tol=1e-12).fit(X, y).coef_ != 0
    selector = pm.SparseSelector(pm.SparseRegressor(alpha=0.1 * 1e-9)).fit(storage(X), y * 1e-9)
    np.testing.assert_array_equal(selector.get_support(), wanted)
    assert selector.transform(storage(X)).shape == (100, wanted.sum())


def test_an_empty_fit_keeps_nothing(base):
    with pytest.warns(UserWarning, match="No features were selected"):
        assert pm.SparseSelector(pm.SparseRegressor(alpha=99)).fit_transform(*base).shape == (100, 0)


def test_a_categorical_column_is_kept_whole(base, tmp_path):
    X = pd.DataFrame({"noise": base[0][:, 9], "site": list("abcd") * 25, "x": base[0][:, 0]})
    y = np.where(X.site == "a", 2, X.x > 0)
    selector = pm.SparseSelector(pm.SparseClassifier(pm.L1(), 0.12)).set_output(transform="pandas")
    pd.testing.assert_frame_equal(selector.fit_transform(X, y), X[["site", "x"]])
    pm.save(selector, tmp_path / "selector")
    assert pm.load(tmp_path / "selector").get_feature_names_out().tolist() == ["site", "x"]


def test_a_pipeline_refits_what_is_supported(base):
    X, y = base
    steps = make_pipeline(pm.SparseSelector(pm.SupportedModel()), LinearRegression()).fit(X, y)
    np.testing.assert_allclose(steps[-1].coef_, LinearRegression().fit(X[:, :3], y).coef_)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning", "ignore:No features were selected")
def test_scikit_learn_conventions():
    results = check_estimator(pm.SparseSelector(pm.SparseRegressor(alpha=0.01)), on_fail=None)
    assert not [(result["check_name"], result["exception"]) for result in results if result["status"] == "failed"]
