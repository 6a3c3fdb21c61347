import gc
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import ElasticNet, LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks

import parsimon as pm
from parsimon.data.data import Data


@parametrize_with_checks(
    [
        pm.SparseRegressor(),
        pm.SparseClassifier(),
        pm.SparseRegressor(alpha=0.01, loss="poisson"),
        pm.SparseClassifier(alpha=0.01),
    ]
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_column_names_are_checked():
    check_dataframe_column_names_consistency("SparseRegressor", pm.SparseRegressor(alpha=0.1))


def test_pipeline_and_grid_search(base):
    X, y = base
    pipeline = make_pipeline(StandardScaler(), pm.SparseRegressor(pm.L1()))
    grid = {"sparseregressor__penalty__l1_ratio": [0.2, 1.0], "sparseregressor__alpha": [0.1, 5]}
    search = GridSearchCV(pipeline, grid).fit(X, y)
    assert list(search.best_params_.values()) == [0.1, 1.0]
    expected = make_pipeline(StandardScaler(), ElasticNet(0.1, l1_ratio=1, tol=1e-12)).fit(X, y).predict(X)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(search)).predict(X), expected, atol=1e-8)


@pytest.mark.parametrize("cuts", [[0], [-1, 1]])
def test_classifier_matches_scikit_learn(base, cuts):
    X, y = base
    labels = np.array(["low", "mid", "high"])[np.digitize(y, cuts)]
    ours = pm.SparseClassifier(pm.L1(l1_ratio=0), 0.1).fit(X, labels)
    theirs = LogisticRegression(C=0.1, tol=1e-12, solver="newton-cg").fit(X, labels)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-6)
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-6)
    assert ours.predict(X).tolist() == theirs.predict(X).tolist()


def test_names_carry_through(base):
    X, y = base
    frame = pd.DataFrame(X, columns=[f"g{j}" for j in range(20)])
    model = pm.SparseRegressor(pm.L1({"g7": 0, "g0": np.inf}), 1.2).fit(frame, y)
    assert model.structure_ == ["g1", "g7"]
    assert pm.path(frame, y, alphas=2).names == list(frame)


def test_categories_become_named_indicators(base):
    X, y = base
    frame = pd.DataFrame({"x": X[:, 0], "site": np.array(["b", "a", "c"])[np.arange(100) % 3]})
    y = y + 5 * (frame["site"] == "c")
    model = pm.SparseRegressor(pm.L1(), 0.3).fit(frame, y)
    dummies = pd.get_dummies(frame, prefix_sep="=")
    assert model.coef_names_ == list(dummies) and model.structure_ == ["x", "site=c"]
    np.testing.assert_allclose(
        model.predict(frame[:2]), pm.SparseRegressor(alpha=0.3).fit(dummies, y).predict(dummies[:2])
    )
    with pytest.raises(ValueError, match=r"'site'.*not seen: 'z'"):
        model.predict(frame.assign(site="z"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": -1}, "alpha must be a number of at least 0"),
        ({"alpha": np.nan}, "alpha must be"),
        ({"alpha": "aic"}, "'cv', 'cv-1se', 'bic', 'ebic'"),
        ({"loss": "hinge"}, "loss must be one of"),
        ({"penalty": "l1"}, "penalty object"),
        ({"penalty": pm.L1([1, 2])}, "2 entries, but X has 20 columns"),
        ({"penalty": pm.L1([1] * 19 + [-1])}, r"weights\[19\] is -1"),
        ({"penalty": pm.L1({"age": 0})}, "column 'age'"),
        ({"penalty": pm.L1(l1_ratio=2)}, "l1_ratio must be a number between 0 and 1"),
        ({"cv": 1}, "cv must be a whole number of at least 2"),
        ({"cv": 101}, "at least 101 rows"),
        ({"alphas": [1, -1]}, r"alphas\[1\] is -1"),
        ({"tol": 0}, "tol must be"),
        ({"loss": "poisson"}, "negative count"),
    ],
)
def test_bad_parameters_name_their_cause(base, options, message):
    with pytest.raises(ValueError, match=message):
        pm.SparseRegressor(**options).fit(*base)


def test_bad_data_names_its_cause_and_the_last_fit_survives(base):
    X, y = base
    model = pm.SparseRegressor(alpha=0.1).fit(X, y)
    before = model.predict(X)
    for arguments, message in [
        ((X[:50, :3], y), "X has 50 rows but y has 100"),
        ((X, y, np.ones(3)), "sample_weight has 3 entries"),
        ((X, y, -np.ones(100)), r"sample_weight\[0\] is -1"),
        ((X, ["a"] * 100), "y must hold numbers"),
        ((pd.DataFrame({"a": [1, "x"] * 50}), y), "'a' mixes numbers and text"),
        ((pd.DataFrame({"day": pd.date_range("2020", periods=100)}), y), "'day' holds datetime"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(*arguments)
    np.testing.assert_array_equal(model.predict(X), before)
    with pytest.raises(ValueError, match="only one class"):
        pm.SparseClassifier().fit(X, ["a"] * 100)
    with pytest.raises(ValueError, match="only one class"):
        pm.SparseClassifier().fit(X, y > 0, sample_weight=y > 0)


def test_reordered_columns_with_numbers_for_names_are_refused(base):
    X, y = pd.DataFrame(base[0]), base[1]
    with pytest.raises(ValueError, match="in their order: 0, 1"):
        pm.SparseRegressor(alpha=0.1).fit(X, y).predict(X.iloc[:, ::-1])


def test_a_column_on_the_edge_of_entering_is_exactly_zero():
    X = np.sqrt(2) * np.linalg.cholesky([[1, 1], [1, 2]]).T
    assert pm.SparseRegressor(alpha=0.1, fit_intercept=False).fit(X, X[:, 0]).coef_.tolist() == [pytest.approx(0.9), 0]


@pytest.mark.parametrize("is_signal", [False, True])
def test_a_fit_lets_go_of_the_data_at_once(base, is_signal):
    X, y = base
    gc.collect()
    gc.disable()
    before = sum(type(each) is Data for each in gc.get_objects())
    try:
        pm.SparseRegressor(pm.Fused(), "ebic").fit(None, y) if is_signal else pm.SparseRegressor().fit(X, y)
        assert sum(type(each) is Data for each in gc.get_objects()) == before
    finally:
        gc.enable()
