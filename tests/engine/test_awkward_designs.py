"""Copies, constants, offsets and scales far apart, with and without constraints."""

import cvxpy as cp
import differential
import numpy as np
import oracle
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.exceptions import ConvergenceWarning

import parsimon as pm
from parsimon.engine.restricted import RestrictedProblem

ONCE_HARD = [6, 20, 29, 41, 62, 98, 155, 188, 236, 257, 270, 335, 386, 447, 554, 571, 639, 1130, 1388]
ONCE_HARD += [1313, 10144, 10471, 10713, 10756, 10896, 11646, 12010, 12090, 21553, 21917]


@pytest.mark.parametrize("seed", [*range(5000, 5100), *ONCE_HARD])
def test_a_random_fit_agrees_with_cvxpy(seed):
    assert differential.check(differential.Case(seed))[0] in ("agrees", "refused", "unchecked")


@pytest.mark.parametrize("seed", range(6000, 6060))
def test_the_barrier_method_alone_agrees_with_cvxpy(seed, monkeypatch):
    monkeypatch.setattr(RestrictedProblem, "patience", lambda self, alphas: -1)
    assert differential.check(differential.Case(seed))[0] in ("agrees", "refused", "unchecked")


@pytest.mark.parametrize("loss", ["squared", "absolute", "logistic"])
@pytest.mark.parametrize(
    "penalty",
    [pm.L1(), pm.Group(np.arange(12) // 3), pm.OSCAR(), pm.Fused(), pm.Trend(), pm.Nuclear((3, 4))],
    ids=repr,
)
def test_the_barrier_method_finds_the_same_structure(rng, monkeypatch, penalty, loss):
    X, y = oracle.simulate(rng, loss)
    options = {"penalty": penalty, "loss": loss, "constraints": np.arange(12.0) % 3 - 0.7}
    alphas = [0.3 * pm.alpha_max(X, y, **options)]
    quick = pm.path(X, y, alphas=alphas, **options).coefs[0]
    monkeypatch.setattr(RestrictedProblem, "patience", lambda self, alphas: -1)
    slow = pm.path(X, y, alphas=alphas, **options).coefs[0]
    np.testing.assert_allclose(slow, quick, atol=1e-5)
    assert ((slow == 0) == (quick == 0)).all() and ((np.diff(slow) == 0) == (np.diff(quick) == 0)).all()
    assert len(np.unique(abs(slow))) == len(np.unique(abs(quick)))


@pytest.mark.parametrize("penalty", [pm.L1(), pm.Group([0, 0, 1, 1, 2, 2]), pm.OSCAR(), pm.Trend()], ids=repr)
def test_a_timestamp_under_a_constraint_is_fitted_and_certified(rng, penalty):
    X = rng.normal(size=(80, 6))
    y = 2 * X[:, 0] - 2 * X[:, 1] + X[:, 5] + 0.1 * rng.normal(size=80)
    X[:, 5] = 1.8e9 + 1e6 * X[:, 5]
    model = pm.SparseRegressor(penalty, 0.01, constraints=np.ones(6)).fit(X, y)
    assert model.score(X, y) > 0.99 and abs(model.coef_.sum()) < 1e-14
    assert pm.certify(model, X, y).gap < 1e-7


def test_a_small_constrained_classifier_takes_few_steps():
    X = np.array([[1990, 0.4], [2011, -2.0], [2003, 5.1], [2024, 1.3], [1998, -0.7], [2017, 3.2]])
    model = pm.SparseClassifier(pm.Group([0, 1]), 0.3, constraints=([[1, 1]], [1]), fit_intercept=False)
    assert model.fit(X, [1, 0, 0, 1, 0, 1]).n_iter_ < 100
    assert pm.certify(model, X, [1, 0, 0, 1, 0, 1]).gap < 1e-7


def test_columns_far_from_zero_need_no_intercept(rng):
    Z = rng.normal(size=(50, 3))
    y = Z[:, 0] - Z[:, 1] + 0.1 * rng.normal(size=50)
    model = pm.SparseRegressor(alpha=1e-3, fit_intercept=False).fit(Z + 1e9, y)
    assert model.intercept_ == 0 and model.score(Z + 1e9, y) > 0.98


@pytest.mark.parametrize("store", [np.asarray, sp.csc_array, np.float32])
@pytest.mark.parametrize("alpha", [0.01, "cv", "ebic"])
def test_a_total_of_shares_is_a_constant(base, rng, store, alpha):
    X, y = base
    shares = rng.dirichlet(np.ones(7), len(y)).astype(np.float32 if store is np.float32 else float)
    assert np.ptp(shares.sum(axis=1)) > 0
    X = store(np.c_[X[:, :4], shares.sum(axis=1)])
    assert pm.SparseRegressor(alpha=alpha, standardize=True).fit(X, y).coef_[-1] == 0


def test_an_unpenalised_total_of_shares_is_a_constant(base, rng):
    X, y = base
    X = np.c_[X[:, :4], rng.dirichlet(np.ones(7), len(y)).sum(axis=1)]
    assert pm.SparseRegressor(pm.L1([1, 1, 1, 1, 0]), 0.1).fit(X, y).coef_[-1] == 0


@pytest.mark.parametrize(("penalty", "order"), [(pm.Fused(), 1), (pm.Trend(), 2)])
def test_a_standardized_constant_column_is_a_zero_among_its_neighbours(base, penalty, order):
    X, y = base[0][:, :6].copy(), base[1]
    X[:, 1] = 7
    path = pm.path(X, y, penalty=penalty, alphas=[0.3, 0.05], standardize=True)
    differences = np.diff(np.eye(6), order, axis=0)
    oracle.Oracle(X, y, "squared", lambda coef: cp.sum(cp.abs(differences @ coef)), standardize=True).assert_solves(
        path
    )
    assert not path.coefs[:, 1].any()


@pytest.mark.parametrize("loss", ["squared", "absolute", "poisson"])
@pytest.mark.parametrize("alpha", [0.1, "cv", "ebic"])
def test_an_empty_design_takes_the_least_penalty_that_the_constraint_allows(rng, loss, alpha):
    model = pm.SparseRegressor(pm.L1([1, 2, 3]), alpha, loss=loss, constraints=([[1, 1, 1]], [2]))
    np.testing.assert_allclose(model.fit(np.zeros((20, 3)), rng.poisson(3, 20)).coef_, [2, 0, 0], atol=1e-7)


def test_a_constraint_can_pin_down_equal_columns(rng):
    X, y = oracle.simulate(rng, "squared", p=4)
    X[:, 1] = X[:, 0]
    D, C = np.array([[1.0, 1, -1, 0], [0, 0, 1, -1]]), np.array([[1.0, -2, 0, 0]])
    path = pm.path(X, y, penalty=pm.Analysis(D), constraints=C, alphas=[0.1])
    reference = oracle.Oracle(X, y, "squared", lambda coef: cp.sum(cp.abs(D @ coef)))
    reference.assert_solves(path, [C @ reference.coef == 0])


@pytest.mark.parametrize("seed", range(8))
def test_a_fit_that_stops_short_is_no_worse_than_the_empty_model(seed):
    rng = np.random.default_rng(seed)
    X, y = oracle.simulate(rng, "poisson")
    X *= np.logspace(-6, 6, 12)
    model = pm.SparseRegressor(pm.OSCAR(), 0.01, loss="poisson", constraints=np.ones(12), max_iter=1)
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        mean = model.fit(X, y).predict(X)
    assert np.mean(mean - y * np.log(mean)) <= y.mean() - y.mean() * np.log(y.mean()) + 1e-12


@pytest.mark.parametrize("seed", range(4))
def test_a_group_with_a_timestamp_closes_its_gaps(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(120, 6))
    y = X[:, :3] @ [1, -1, 1] + 0.3 * rng.normal(size=120)
    X[:, 5] = 1.7e9 + 3e7 * X[:, 5]
    assert pm.path(X, y, penalty=pm.Group([0, 0, 1, 1, 2, 2])).gaps.max() <= 1e-8


@pytest.mark.parametrize("offset", [20, 1000])
@pytest.mark.parametrize("seed", range(3))
def test_an_offset_splits_no_tie_of_a_sparse_signal(seed, offset):
    rng = np.random.default_rng(seed)
    y = np.round(0.1 * rng.normal(size=200).cumsum() + 0.1 * rng.normal(size=200), 1) + offset
    for alpha in 0.05 / 200, 0.1 / 200:
        steps = abs(np.diff(pm.SparseRegressor(pm.Fused(sparsity=0.5), alpha).fit(None, y).predict(None)))
        assert steps[steps > 0].min() > 1e-9


def frame_with_a_single_precision_total(rng, X):
    total = rng.dirichlet(np.ones(7), len(X)).astype(np.float32).sum(axis=1)
    assert np.ptp(total) > 0
    return pd.DataFrame({"total": total, "near": 1 + 1e-7 * X[:, 0], "k": np.arange(len(X)) % 2})


@pytest.mark.parametrize("alpha", [0.01, "cv"])
@pytest.mark.parametrize("others", [{}, {"k": "category"}, {"total": "Float32"}])
def test_each_column_of_a_frame_has_the_rounding_of_its_type(base, rng, others, alpha):
    frame = frame_with_a_single_precision_total(rng, base[0]).astype(others)
    model = pm.SparseRegressor(alpha=alpha, standardize=True).fit(frame, base[0][:, 0] + 0.1 * base[0][:, 1])
    assert model.coef_[0] == 0 and model.coef_[1] == pytest.approx(1e7, rel=0.1)


def test_a_single_precision_total_in_chunks_is_a_constant(base, rng):
    frame = pytest.importorskip("dask.dataframe").from_pandas(frame_with_a_single_precision_total(rng, base[0]), 3)
    model = pm.SparseRegressor(alpha=1e-6, standardize=True).fit(frame, base[1])
    assert (model.coef_ != 0).tolist() == [False, True, True]


def test_a_single_precision_total_in_parquet_is_a_constant(base, rng, run):
    frame = frame_with_a_single_precision_total(rng, base[0])
    frame.assign(y=base[1]).to_parquet("shares.parquet")
    assert run("fit", "shares.parquet", "--target", "y", "--alpha", 1e-6, "--save", "model")[0] == 0
    assert (pm.load("model").coef_ != 0).tolist() == [False, True, True]


@pytest.mark.parametrize("store", [np.asarray, sp.csc_array])
@pytest.mark.parametrize("dtype", [float, np.float32])
@pytest.mark.parametrize("alpha", [1e-4, "cv"])
def test_a_remainder_of_shares_is_a_constant_but_a_tiny_column_is_not(base, rng, store, dtype, alpha):
    x = base[0][:, 0]
    remainder = 1 - rng.dirichlet(np.ones(7), len(x)).astype(dtype).sum(axis=1)
    X = store(np.c_[remainder, 1e-16 * x, 1e-16 * (x > 0)].astype(dtype))
    model = pm.SparseRegressor(alpha=alpha, standardize=True).fit(X, x + (x > 0) + 0.1 * base[0][:, 1])
    assert remainder.any() and (model.coef_ != 0).tolist() == [False, True, True]


def test_a_small_column_in_a_selected_group_keeps_its_coefficient(rng):
    X = rng.normal(size=(50, 6))
    y = X[:, :3].sum(axis=1) + rng.normal(size=50)
    X *= [1e3, 1e-3, 1e-3, 1, 1, 1]
    model = pm.SparseRegressor(pm.Group([0, 0, 0, 1, 1, 1]), alpha=100.0).fit(X, y)
    pulls, coef = (y - model.predict(X)) @ X[:, :3] / 50, model.coef_[:3]
    np.testing.assert_allclose(coef / np.linalg.norm(coef), pulls / (100 * np.sqrt(3)), rtol=1e-2)
