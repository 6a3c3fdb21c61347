import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from oracle import SMOOTH_LOSSES, Oracle, minimise, owl, simulate
from sklearn.base import clone

import parsimon as pm
from parsimon.penalties.owl import term as owl_term

W = np.array([3.0, 2.0, 1.0])


def test_t10():
    penalty, u = pm.OWL(W), [4, -4.5, 0.5]
    assert (penalty.norm(u), penalty.dual_norm(u)) == pytest.approx((22, 1.7))
    np.testing.assert_allclose(penalty.prox(u), [1.75, -1.75, 0])
    np.testing.assert_allclose(penalty.linear_oracle(u), [-0.2, 0.2, 0])
    np.testing.assert_allclose(pm.SLOPE(0.1).weights_for(3), [2.128045, 1.833915, 1.644854], atol=1e-6)


@given(st.integers(0, 10_000), st.integers(1, 8))
def test_norm_dual_prox_and_oracle_agree(seed, p):
    rng = np.random.default_rng(seed)
    penalty, u = pm.OWL(np.sort(rng.integers(0, 4, p))[::-1] + np.eye(p)[0]), rng.integers(-9, 9, p) + 0.5
    vertex, x = penalty.linear_oracle(u), penalty.prox(u, 0.7)
    assert (penalty.norm(vertex), u @ vertex) == pytest.approx((1, -penalty.dual_norm(u)))
    assert penalty.dual_norm(u - x) <= 0.7 + 1e-12 and (u - x) @ x == pytest.approx(0.7 * penalty.norm(x))


def test_an_orthogonal_design_gives_the_prox():
    model = pm.SparseRegressor(pm.OWL(W / 3), 1.0, fit_intercept=False).fit(np.eye(3), [9, 5, 2])
    np.testing.assert_allclose(model.coef_, [6, 3, 1])


@pytest.mark.parametrize("loss", SMOOTH_LOSSES)
@pytest.mark.parametrize("storage", [np.asarray, sp.csc_array])
@pytest.mark.parametrize("n", [15, 60])
@pytest.mark.parametrize("descent", [False, True])
def test_agrees_with_cvxpy(rng, loss, storage, n, descent, monkeypatch):
    if descent:
        monkeypatch.setattr(owl_term, "_MOST_CLUSTERS", 0)
    X, y = simulate(rng, loss, n, 16, density=0.7)
    X, rows = np.hstack([X, X[:, :1], -X[:, 1:2]]), rng.uniform(0.5, 2, n)
    weights = pm.OSCAR().weights_for(18 * (3 if loss == "multinomial" else 1))
    options = {"penalty": pm.OSCAR(), "loss": loss, "sample_weight": rows}
    path = pm.path(storage(X), y, alphas=pm.alpha_max(X, y, **options) * np.array([0.7, 0.05]), **options)
    Oracle(X, y, loss, owl(weights), weights=rows).assert_solves(path)
    assert (path.coefs[:, 0] == path.coefs[:, 16]).all() and (path.coefs[:, 1] == -path.coefs[:, 17]).all()


@given(
    seed=st.integers(0, 10_000),
    n=st.integers(8, 60),
    p=st.integers(1, 400),
    correlation=st.sampled_from([0, 0.7, 0.99]),
    kind=st.sampled_from(["oscar", "slope", "steps", "largest"]),
    loss=st.sampled_from(["squared", "logistic"]),
)
def test_paths_meet_the_optimality_conditions(seed, n, p, correlation, kind, loss):
    rng = np.random.default_rng(seed)
    X, y = simulate(rng, loss, n, p, correlation)
    steps = np.sort(rng.integers(1, 4, p))[::-1]
    penalty = {"oscar": pm.OSCAR(), "slope": pm.SLOPE(), "steps": pm.OWL(steps), "largest": pm.OWL(np.eye(p)[0])}[kind]
    path = pm.path(X, y, penalty=penalty, loss=loss, alphas=10)
    for alpha, coef, intercept in zip(path.alphas, path.coefs, path.intercepts, strict=True):
        eta = X @ coef + intercept
        z = X.T @ (y - (eta if loss == "squared" else (1 + np.tanh(eta / 2)) / 2)) / n / alpha
        assert penalty.dual_norm(z) <= 1 + 1e-5 and z @ coef == pytest.approx(penalty.norm(coef), rel=1e-5, abs=1e-9)


def test_equal_weights_are_the_lasso(rng):
    X, y = simulate(rng, "squared", 40, 700)
    np.testing.assert_allclose(
        pm.path(X, y, penalty=pm.OSCAR(1), alphas=20).coefs, pm.path(X, y, alphas=20).coefs, atol=1e-6
    )


def test_structure_lists_clusters_with_signs(rng):
    z = rng.normal(size=(80, 3))
    frame = pd.DataFrame({"a": z[:, 0], "b": -5 * z[:, 0] + 0.01 * z[:, 2], "c": z[:, 1], "d": rng.normal(size=80)})
    model = pm.SparseRegressor(pm.OSCAR(), 0.2, standardize=True).fit(frame, 6 * z[:, 0] - 2 * z[:, 1])
    assert [(cluster.members, cluster.signs) for cluster in model.structure_] == [(["a", "b"], [1, -1]), (["c"], [-1])]
    np.testing.assert_allclose(np.abs(model.coef_ * frame.std(ddof=0))[:2], model.structure_[0].value)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.parametrize("standardize", [False, True])
def test_certificate(rng, loss, standardize):
    X, y = simulate(rng, loss, 50, 12, 0.8)
    X = np.hstack([X, X[:, :1]])
    model = (pm.SparseRegressor if loss == "squared" else pm.SparseClassifier)(
        pm.OSCAR(), 0.01, standardize=standardize
    )
    certificate = pm.certify(model.fit(X, y), X, y)
    assert certificate.unique and certificate.margin > 0 and certificate.gap <= 1e-8
    low, high = certificate.alpha_interval
    for alpha, is_same in [(low * 0.997, False), (low * 1.00001, True), (high * 0.99999, True), (high * 1.003, False)]:
        other = clone(model).set_params(alpha=alpha).fit(X, y)
        assert ([c[1:] for c in other.structure_] == [c[1:] for c in model.structure_]) == is_same
    assert pm.certify(model.set_params(penalty=pm.OSCAR(1)).fit(X, y), X, y).dependent == [0, 12]


@pytest.mark.parametrize("rule", ["cv", "cv-1se", "bic", "ebic"])
@pytest.mark.parametrize("penalty", [pm.OSCAR(), pm.SLOPE()])
def test_defaults_work_with_every_rule(base, rule, penalty):
    model = pm.SparseRegressor(penalty, rule).fit(*base)
    assert [cluster.members for cluster in model.structure_[:3]] == [[0], [1], [2]]


def test_slope_controls_the_false_discovery_rate(rng):
    n, p, q = 200, 100, 0.2
    X = np.linalg.qr(np.column_stack([np.ones(n), rng.normal(size=(n, p))]))[0][:, 1:] * np.sqrt(n)
    model, rates = pm.SparseRegressor(pm.SLOPE(q), 1 / np.sqrt(n), standardize=True), []
    for _ in range(300):
        found = model.fit(X, X[:, :20].sum(axis=1) * 0.3 + rng.normal(size=n)).coef_ != 0
        rates.append(found[20:].sum() / max(1, found.sum()))
    assert q / 2 < np.mean(rates) < q


def test_prox_agrees_with_cvxpy(rng):
    u, x, weights = rng.normal(size=8) * 3, cp.Variable((8, 1)), np.linspace(2, 0.1, 8)
    minimise(cp.sum_squares(x[:, 0] - u) / 2 + owl(weights)(x))
    np.testing.assert_allclose(pm.OWL(weights).prox(u), x.value[:, 0], atol=1e-5)


@pytest.mark.parametrize(
    ("penalty", "message"),
    [
        (pm.OWL([3, 1, 2]), r"weights\[2\] = 2 follows 1"),
        (pm.OWL([3, 2, -1]), r"weights\[2\] is -1"),
        (pm.OWL([np.inf, 2, 1]), r"weights\[0\] is inf"),
        (pm.OWL([0, 0, 0]), r"weights\[0\] must be above zero"),
        (pm.OWL([2, 1]), "2 entries, but there are 3"),
        (pm.OSCAR(0.5), "ratio must be"),
        (pm.SLOPE(1), "q must be"),
    ],
)
def test_bad_weights_name_the_entry(base, penalty, message):
    with pytest.raises(ValueError, match=message):
        pm.path(base[0][:, :3], base[1], penalty=penalty)


def test_ties_survive_the_change_of_units(rng):
    X = (rng.normal(size=(60, 1)) + 0.05 * rng.normal(size=(60, 40))) * rng.uniform(0.1, 10, 40)
    y = X[:, 0] + rng.normal(size=60)
    model = pm.SparseRegressor(pm.OSCAR(), 0.02, standardize=True).fit(X, y)
    assert max(len(cluster.members) for cluster in model.structure_) > 10 and pm.certify(model, X, y).unique


@pytest.mark.parametrize("seed", range(8))
def test_one_column(seed):
    X, y = simulate(np.random.default_rng(seed), "squared", 30, 1)
    weight = pm.SLOPE().weights_for(1)
    np.testing.assert_allclose(
        pm.path(X, y, penalty=pm.SLOPE()).coefs, pm.path(X, y, penalty=pm.L1(weight)).coefs, atol=1e-9
    )
