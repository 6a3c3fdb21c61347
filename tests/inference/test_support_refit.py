"""The supported model where a plain refit has no answer, and verdicts on a column with many levels."""

import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from pytest import approx
from sklearn.linear_model import LogisticRegression

import parsimon as pm
from parsimon.inference.support import candidates
from parsimon.inference.support.search import Search

separates = pytest.mark.filterwarnings("ignore:.*separation")


@pytest.mark.parametrize("penalty", [pm.L1(), pm.Group(np.arange(20)), pm.SLOPE(), pm.Analysis(np.eye(20))])
@pytest.mark.parametrize("total", [0, 1])
def test_weak_effects_make_up_the_balance_of_a_constraint(penalty, total, rng):
    X = rng.normal(size=(150, 20))
    y = 2 * X[:, 0] + (total - 2) * X[:, 1:].mean(axis=1) + 2 * rng.normal(size=150)
    model = pm.SupportedModel(pm.SparseRegressor(penalty, 0.1, constraints=(np.ones(20), total))).fit(X, y)
    assert model.coef_.sum() == approx(total, abs=1e-10) and model.coef_[0] == approx(2, abs=0.4)
    assert np.abs(model.coef_[1:]).max() < 0.2


@separates
@pytest.mark.parametrize("cuts", [[0], [-0.5, 0.5]])
def test_separated_classes_get_the_sizes_of_the_certificate(cuts, rng):
    X = rng.normal(size=(90, 5))
    y = np.digitize(X[:, 0], cuts)
    model = pm.SupportedModel(pm.SparseClassifier(alpha=0.02)).fit(X, y)
    slopes = model.coef_[:, 0] if len(cuts) == 1 else model.coef_[1:, 0] - model.coef_[0, 0]
    assert pm.certify(model.estimator_, X, y).effects["estimate"].tolist() == approx(slopes, rel=1e-3)
    assert model.score(X, y) > 0.97


@separates
@pytest.mark.parametrize("cuts", [[0], [-0.5, 0.5]])
def test_within_bounds_separated_classes_gain_one_row_of_the_empty_model(cuts, rng):
    X = rng.normal(size=(90, 5))
    y, classes = np.digitize(X[:, 0], cuts), np.arange(len(cuts) + 1)
    model = pm.SupportedModel(pm.SparseClassifier(alpha=0.02, bounds=(-1e3, 1e3))).fit(X, y)
    weights = (y == classes[:, None]) + np.bincount(y)[:, None] / 90**2
    plain = LogisticRegression(C=np.inf, tol=1e-12, solver="newton-cg")
    plain.fit(np.tile(X[:, :1], (len(classes), 1)), classes.repeat(90), weights.ravel())
    assert model.predict_proba(X) == approx(plain.predict_proba(X[:, :1]), abs=1e-5)


@separates
def test_a_group_of_zero_counts_gains_half_a_count(rng):
    X = np.column_stack([np.arange(100) < 40, rng.normal(size=100)])
    y = rng.poisson(300, 100) * (X[:, 0] == 0)
    means = pm.SupportedModel(pm.SparseRegressor(alpha=0.1, loss="poisson")).fit(X, y).predict(X)
    assert means[0] == approx(0.5 / 40, rel=0.01) and means[-1] == approx(y[40:].mean(), rel=1e-3)


@separates
def test_a_separated_mixed_graph_is_finite(rng):
    x = rng.normal(size=100)
    frame = pd.DataFrame({"a": x > 0, "b": x > 0.5, "c": rng.normal(size=100)})
    model = pm.SupportedModel(pm.MixedGraphicalModel(0.05)).fit(frame)
    assert len(model.edges_) == 1 and np.abs(model.couplings_.to_numpy()).max() < 3


@separates
@pytest.mark.parametrize("cuts", [None, [0], [-1, 1]])
def test_narrowing_many_levels_changes_no_evidence(cuts, rng, monkeypatch):
    level, numbers = np.arange(6400) % 160, rng.normal(size=(6400, 3))
    numbers[:, 1] += rng.normal(size=160)[level]
    X = sp.hstack([sp.eye_array(160, format="csr")[level], numbers], format="csr")
    y = 0.3 * numbers[:, 0] + 0.5 * rng.normal(size=160)[level] + rng.logistic(size=6400)
    kind, y = (pm.SparseRegressor, y) if cuts is None else (pm.SparseClassifier, np.digitize(y, cuts))
    model = kind(pm.Group([0] * 160 + [1, 2, 3]), 0.01).fit(X, y)
    searches, run = [], Search.run
    monkeypatch.setattr(Search, "run", lambda self, selected: searches.append(self) or run(self, selected))
    pm.supported_model(model, X, y)
    monkeypatch.setattr(candidates, "MANY_LEVELS", np.inf)
    pm.supported_model(model, X, y)
    narrow, whole = searches
    assert len(narrow.pool.gram) < 30 < len(whole.pool.gram) and narrow.fit.members == whole.fit.members == (0, 1)
    for part, contest in whole.contests.items():
        assert narrow.contests[part].evidence == approx(contest.evidence, rel=1e-5)
        assert narrow.contests[part].rank == contest.rank


@pytest.mark.parametrize("seed", range(3))
def test_a_rank_is_certified_where_classes_separate_on_unequal_columns(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(20, 8))
    y = (X @ rng.normal(size=(8, 4))).argmax(axis=1)
    X *= np.logspace(-3, 3, 8)
    model = pm.SparseClassifier(pm.Nuclear(), 0.05).fit(X, y)
    low, high = pm.certify(model, X, y).alpha_interval
    assert 0.05 / 21 < low <= 0.05 <= high


@pytest.mark.parametrize("seed", range(3))
def test_an_affine_constraint_beside_a_column_of_dollars(seed):
    rng = np.random.default_rng(seed)
    Z = rng.normal(size=(120, 6))
    X, y = Z * [2e4, 1, 1, 1, 1, 1] + [5e4, 0, 0, 0, 0, 0], rng.poisson(np.exp(Z[:, :3] @ [0.6, -0.6, 0.6]))
    model = pm.SupportedModel(pm.SparseRegressor(alpha="ebic", loss="poisson", constraints=(np.ones((1, 6)), [1.0])))
    with warnings.catch_warnings(action="error"):
        model.fit(X, y)
    assert model.coef_.sum() == pytest.approx(1) and model.predict(X).mean() == pytest.approx(y.mean(), rel=1e-6)


@pytest.mark.parametrize("scale", [1, 1e5, 3e7])
def test_one_large_column_hides_no_change(rng, scale):
    Z = rng.normal(size=(200, 10))
    X, y = Z * np.append(np.ones(9), scale), Z @ np.repeat([1.0, 0], 5) + 0.3 * rng.normal(size=200)
    assert pm.certify(pm.SparseRegressor(pm.Fused()).fit(X, y), X, y).supported == [5]
