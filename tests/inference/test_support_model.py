"""The supported model, against fits without a penalty from other libraries."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.base import is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression, LogisticRegression, QuantileRegressor
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import parsimon as pm
from parsimon.inference.support.estimator import SupportedModel, supported_model


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 15)) * np.linspace(1, 3, 15) + 5
    return X, (X[:, :3] - 5) @ [2, -1, -1] + rng.normal(size=300)


def test_the_refit_is_the_plain_fit_on_the_supported_columns(data):
    X, y = data
    weights = np.random.default_rng(1).uniform(1, 2, 300)
    for model, plain, target in [
        (pm.SparseRegressor(alpha=0.03, standardize=True), LinearRegression(), y),
        (pm.SparseRegressor(pm.OSCAR(), 0.03), LinearRegression(), np.column_stack([y, y + X[:, 0] ** 2 / 10])),
        (pm.SparseRegressor(alpha=0.03, loss="absolute"), QuantileRegressor(alpha=0), y),
        (pm.SparseClassifier(alpha=0.01), LogisticRegression(C=1e12, tol=1e-10, solver="newton-cholesky"), y > 0),
    ]:
        ours = SupportedModel(model).fit(X, target, weights)
        plain.fit(X[:, :3], target, sample_weight=weights)
        assert not ours.coef_[..., 3:].any()
        assert ours.coef_[..., :3] == pytest.approx(plain.coef_, abs=1e-4)
        assert ours.predict(X) == pytest.approx(plain.predict(X[:, :3]), abs=1e-3)


def test_in_a_pipeline_and_a_grid_search(data):
    X, y = data
    pipeline = make_pipeline(StandardScaler(), SupportedModel(pm.SparseClassifier(alpha=0.02)))
    assert is_classifier(pipeline)
    search = GridSearchCV(pipeline, {"supportedmodel__level": [0.01, 0.1]}, cv=2, scoring="roc_auc").fit(X, y > 0)
    assert search.best_score_ > 0.9
    assert pickle.loads(pickle.dumps(search)).predict_proba(X) == pytest.approx(search.predict_proba(X))
    assert not hasattr(SupportedModel(), "predict_proba")
    with pytest.raises(NotFittedError):
        SupportedModel().predict(X)
    with pytest.raises(ValueError, match="parsimon estimator"):
        SupportedModel(LinearRegression()).fit(X, y)


def test_one_twin_stands_for_its_set_and_the_model_is_left_alone(data):
    X, y = data
    X[:, 9] = X[:, 0]
    model = pm.SparseRegressor(alpha=0.05).fit(X, y)
    before = model.coef_.copy()
    assert sorted(supported_model(model, X, y).structure_) in ([0, 1, 2], [1, 2, 9])
    assert supported_model(model, X, y, keep_twins=False).structure_ == [1, 2]
    assert np.array_equal(model.coef_, before)


def test_constraints_are_met_and_an_empty_model_predicts_the_mean(data):
    X, y = data
    coef = SupportedModel(pm.SparseRegressor(alpha=0.03, constraints=np.ones(15))).fit(X, y).coef_
    assert coef[:2] == pytest.approx(LinearRegression().fit(X[:, :2] - X[:, 2:3], y).coef_)
    assert coef.sum() == pytest.approx(0, abs=1e-12)
    assert SupportedModel(pm.SparseRegressor(alpha=0.01)).fit(X[:, 3:], y).predict(X[:, 3:]) == pytest.approx(y.mean())
    pinned = SupportedModel(pm.SparseRegressor(alpha=0.1, constraints=(np.eye(15)[9], 1e-3))).fit(X, y).coef_
    assert np.flatnonzero(pinned).tolist() == [0, 1, 2, 9] and pinned[9] == pytest.approx(1e-3)


def test_separation_is_announced(data):
    X, _ = data
    with pytest.warns(UserWarning, match="separation"):
        assert SupportedModel(pm.SparseClassifier(alpha=0.01)).fit(X, X[:, 0] > 5).score(X, X[:, 0] > 5) == 1


def test_segments_get_their_means():
    y = np.repeat([0.0, 4], 50) + 0.5 * np.random.default_rng(2).normal(size=100)
    fitted = SupportedModel(pm.SparseRegressor(pm.Fused(), 0.01)).fit(None, y).predict()
    assert fitted == pytest.approx(np.repeat([y[:50].mean(), y[50:].mean()], 50))


def test_a_rank_gets_reduced_rank_regression_and_completion_its_full_size(data):
    rng, X = np.random.default_rng(3), data[0]
    Y = np.outer(X[:, 0], rng.normal(size=6)) + rng.normal(size=(300, 6))
    fitted = LinearRegression().fit(X, Y).predict(X) - Y.mean(0)
    direction = np.linalg.svd(fitted, full_matrices=False)[2][:1]
    ours = SupportedModel(pm.SparseRegressor(pm.Nuclear(), 0.05)).fit(X, Y)
    assert ours.predict(X) == pytest.approx(fitted @ direction.T @ direction + Y.mean(0))
    full, at = 3 * np.outer(rng.normal(size=40), rng.normal(size=30)), np.nonzero(rng.random((40, 30)) < 0.6)
    entries = sp.coo_array((full[at] + 0.1 * rng.normal(size=len(at[0])), at))
    ours = SupportedModel(pm.SparseRegressor(pm.Nuclear(), 0.01)).fit(None, entries)
    assert ours.structure_.rank == 1
    assert np.std(ours.predict() - full) < 0.05 < np.std(ours.estimator_.predict() - full)


def test_a_graph_matches_the_sample_covariance_on_its_edges():
    X = np.random.default_rng(4).normal(size=(400, 5)).cumsum(axis=1)
    ours, near = SupportedModel(pm.GraphicalLasso(0.05)).fit(X), np.abs(np.subtract.outer(range(5), range(5))) <= 1
    assert not ours.precision_[~near].any()
    assert ours.covariance_[near] == pytest.approx(np.cov(X.T, bias=True)[near], rel=1e-5)
    frame = pd.DataFrame(X[:, :3], columns=list("abc"))
    mixed = SupportedModel(pm.MixedGraphicalModel(0.05, likelihood="exact")).fit(frame)
    assert sorted(mixed.structure_) == [("a", "b"), ("b", "c")]
    assert mixed.score(frame) == pytest.approx(SupportedModel(pm.GraphicalLasso(0.05)).fit(frame).score(frame))


def _two_effects():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 8))
    return X, 2 * X[:, 0] + 3 * X[:, 1] + rng.normal(size=200)


def test_an_empty_fit_is_told_what_it_missed():
    X, y = _two_effects()
    X[:, 2] *= 1000
    model = pm.SparseRegressor(alpha="theory").fit(X, y)
    certificate = pm.certify(model, X, y)
    assert not model.coef_.any()
    assert certificate.missed.tolist() == [0, 1]
    assert "also call for 0 and 1" in str(certificate)
    assert "standardize=True" in str(certificate)


def test_the_supported_model_keeps_an_effect_that_the_penalty_missed():
    X, y = _two_effects()
    X[:, :2] *= [1e-3, 1e3]
    expected = np.linalg.lstsq(np.column_stack([X[:, :2], np.ones(len(y))]), y)[0][:2]
    model = pm.SupportedModel(pm.SparseRegressor()).fit(X, y)
    np.testing.assert_allclose(model.coef_, np.pad(expected, (0, 6)), rtol=1e-6)


def test_a_constant_target_has_nothing_supported_or_missed():
    X, y = _two_effects()[0], np.full(200, 3.0)
    certificate = pm.certify(pm.SparseRegressor(alpha=0.1).fit(X, y), X, y)
    assert certificate.verdict == "unsupported"
    assert not len(certificate.missed)


@pytest.mark.filterwarnings("ignore:.*constant")
@pytest.mark.parametrize("constant", ["x", True, 1.0])
def test_a_constant_node_leaves_a_mixed_graphs_support_alone(constant):
    X, y = _two_effects()
    frame = pd.DataFrame({"a": X[:, 1], "b": y, "c": np.where(X[:, 2] > 0, "u", "v"), "k": constant})
    assert pm.certify(pm.MixedGraphicalModel(alpha=0.1).fit(frame), frame).supported == [("a", "b")]


def test_a_categorical_truth_must_name_a_level():
    frame = pd.DataFrame({"dose": np.arange(9.0), "site": list("uvw") * 3})
    with pytest.raises(ValueError, match="name a level in coef, such as 'site=u'"):
        pm.diagnose({"site": 3}, frame)


def test_an_empty_wide_classifier_without_an_intercept_is_unsupported():
    X, y = np.random.default_rng(0).normal(size=(30, 700)), np.arange(30) % 3
    model = pm.SparseClassifier(alpha=1e3, fit_intercept=False).fit(X, y)
    assert pm.certify(model, X, y).verdict == "unsupported"
