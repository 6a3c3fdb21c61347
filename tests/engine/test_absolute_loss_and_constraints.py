"""Absolute loss, noise bounds and constraints, with every penalty."""

import re

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from oracle import SMOOTH_LOSSES, Oracle, group, l1, minimise, owl, simulate
from sklearn.linear_model import QuantileRegressor
from test_groups import DISJOINT, OVERLAPPING
from test_rules import estimator

import parsimon as pm

LOSSES = ["absolute", *SMOOTH_LOSSES]
PENALTIES = {
    "l1": lambda q: (pm.L1([0, *range(1, 12)]), l1(np.arange(12))),
    "elastic-net": lambda q: (pm.L1(l1_ratio=0.5), l1(ratio=0.5)),
    "oscar": lambda q: (pm.OSCAR(), owl(pm.OSCAR().weights_for(12 * q))),
    "group": lambda q: (pm.Group(DISJOINT), group(DISJOINT)),
    "sparse-group": lambda q: (pm.Group(DISJOINT, l1_ratio=0.5), group(DISJOINT, ratio=0.5)),
    "overlap": lambda q: (pm.Group(OVERLAPPING, overlap="sum", l1_ratio=0.2), group(OVERLAPPING, ratio=0.2)),
}


def problem(rng, name, loss, n):
    X, y = simulate(rng, loss, n, 12)
    X[:, 7], X[:, 8] = X[:, 1], -X[:, 2]
    return X, y, *PENALTIES[name](3 if loss == "multinomial" else 1)


@pytest.mark.parametrize("name", PENALTIES)
@pytest.mark.parametrize("n", [9, 60])
@pytest.mark.parametrize("storage", [np.asarray, sp.csc_array])
def test_absolute_loss_agrees_with_cvxpy(rng, name, n, storage):
    X, y, penalty, expression = problem(rng, name, "absolute", n)
    options = {"penalty": penalty, "loss": "absolute", "sample_weight": rng.uniform(0.5, 2, n)}
    path = pm.path(storage(X), y, alphas=pm.alpha_max(X, y, **options) * np.array([1, 0.9, 0.3, 0.01]), **options)
    Oracle(X, y, "absolute", expression, weights=options["sample_weight"]).assert_solves(path)


@pytest.mark.parametrize("loss", SMOOTH_LOSSES)
@pytest.mark.parametrize("n", [10, 60])
def test_overlapping_groups_agree_with_cvxpy(rng, loss, n):
    X, y = simulate(rng, loss, n, 12)
    options = {"penalty": pm.Group(OVERLAPPING, overlap="sum"), "loss": loss}
    path = pm.path(X, y, alphas=pm.alpha_max(X, y, **options) * np.array([1, 0.999, 0.5, 0.02]), **options)
    Oracle(X, y, loss, group(OVERLAPPING)).assert_solves(path)
    assert not path.coefs[0].any() and path.coefs[1].any()
    zeros = set(np.flatnonzero(~path.coefs[1].reshape(12, -1).any(axis=1)))
    assert zeros == set().union(*(members for members in OVERLAPPING if zeros >= set(members)))


@pytest.mark.parametrize("penalty", [pm.SLOPE(), pm.Fused(sparsity=0.5), pm.Group(np.arange(20) // 4)])
def test_an_absolute_path_on_tied_data_has_the_zeros_of_lone_fits(penalty):
    rng = np.random.default_rng(4)
    X = (rng.standard_normal((120, 20)) + 0.4 * rng.standard_normal((120, 3)) @ rng.standard_normal((3, 20))).round()
    y = (X[:, :4].sum(axis=1) / 2 - X[:, 8:12].sum(axis=1) / 3 + rng.standard_t(3, 120)).round()
    path = pm.path(X, y, penalty=penalty, loss="absolute", alphas=15)
    for alpha, coef in zip(path.alphas, path.coefs, strict=True):
        lone = pm.SparseRegressor(penalty, loss="absolute", alpha=alpha).fit(X, y)
        np.testing.assert_array_equal(coef == 0, lone.coef_ == 0)


def test_absolute_loss_matches_quantile_regression(rng):
    X, y = simulate(rng, "squared", 501, 8)
    y[:20] += 100
    ours, theirs = pm.SparseRegressor(loss="absolute", alpha=0.05).fit(X, y), QuantileRegressor(alpha=0.025).fit(X, y)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-9)
    certificate = pm.certify(ours, X, y)
    assert certificate.unique and certificate.gap <= 1e-8 and certificate.margin > 0


@given(
    seed=st.integers(0, 10_000), n=st.integers(5, 80), p=st.integers(1, 120), rounded=st.booleans(),
    penalty=st.sampled_from([pm.L1(), pm.SLOPE(), pm.Group()]), scale=st.sampled_from([1e-6, 1, 1e6]),
)  # fmt: skip
def test_absolute_loss_solves_any_small_problem(seed, n, p, rounded, penalty, scale):
    X, y = simulate(np.random.default_rng(seed), "squared", n, p)
    X, y = (X.round(), y.round()) if rounded else (X, y)
    path = pm.path(X, scale * y, penalty=penalty, loss="absolute", alphas=5)
    assert path.gaps.max() <= 1e-8 and not path.coefs[0].any()


def test_alpha_max_with_tied_responses(rng):
    X, y = simulate(rng, "squared", 40, 6)
    top, oracle = pm.alpha_max(X, y.round(), loss="absolute"), Oracle(X, y.round(), "absolute", l1())
    assert oracle.solve(top) == pytest.approx(oracle.solve(10 * top), abs=1e-8)
    assert oracle.solve(0.99 * top) < oracle.solve(top) - 1e-6


@pytest.mark.parametrize("rule", ["cv", "ebic"])
def test_absolute_loss_ignores_outliers(base, rule):
    X, y = base
    y[:10] += 1000
    model = pm.SparseRegressor(alpha=rule, loss="absolute", alphas=20).fit(
        X, y / 100 if rule == "cv" else np.minimum(y, 20)
    )
    assert {0, 1} <= set(model.structure_)


@pytest.mark.parametrize(
    ("options", "weights", "coef", "value"),
    [
        ({"alpha": 0.5}, 1, (3.75, 3.75, 1), 23.375),
        ({"alpha": 0.5, "loss": "absolute"}, 0.25, (5, 5, 2), 6.75),
        ({"noise_bound": 1}, 1, (4.34347, 4.34347, 1.47477), 23.192113),
        ({"noise_bound": 1, "loss": "absolute"}, 1, (4, 4, 2), 22),
    ],
)
def test_t11(options, weights, coef, value):
    A, y, penalty = np.array([[1, 1, 0], [0, 0, 1]]), np.array([10, 2]), pm.OWL(weights * np.array([3, 2, 1]))
    model = pm.SparseRegressor(penalty, fit_intercept=False, **options).fit(A, y)
    np.testing.assert_allclose(model.coef_, coef, atol=1e-5)
    residual = y - A @ model.coef_
    loss = 0 if "noise_bound" in options else np.abs(residual).sum() if "loss" in options else residual @ residual / 2
    assert loss + penalty.norm(model.coef_) == pytest.approx(value) and model.coef_[0] == model.coef_[1]


@pytest.mark.parametrize("name", PENALTIES)
@pytest.mark.parametrize("loss", ["squared", "absolute"])
@pytest.mark.parametrize(("n", "bound"), [(60, 1.0), (9, 0.3), (9, 0.0), (60, 50.0)])
def test_noise_bounds_agree_with_cvxpy(rng, name, loss, n, bound):
    X, y, penalty, expression = problem(rng, name, loss, n)
    model = pm.SparseRegressor(penalty, loss=loss, noise_bound=bound).fit(X, y)
    oracle, order = Oracle(X, y, loss, expression), 2 if loss == "squared" else 1
    within = cp.norm(y - X @ oracle.coef[:, 0] - oracle.intercept[0, 0], order) <= bound * n ** (1 / order)
    best = minimise(oracle.penalty, [within])
    oracle.value(model.coef_, model.intercept_, 0)
    assert oracle.penalty.value == pytest.approx(best, rel=1e-6, abs=1e-8) and within.violation() <= 1e-10
    assert pm.certify(model, X, y).gap <= 2e-8


@pytest.mark.parametrize("loss", ["squared", "absolute"])
@pytest.mark.parametrize("wide", [False, True])
def test_an_infeasible_bound_gives_the_smallest_feasible_one(rng, loss, wide):
    X, y = simulate(rng, "squared", 20, 30 if wide else 5)
    X[10:] = X[:10]
    with pytest.raises(ValueError, match="smallest feasible bound") as error:
        pm.SparseRegressor(noise_bound=0.01, loss=loss).fit(X, y)
    least, expected = float(re.findall(r"is ([\d.]+)\.$", str(error.value))[0]), Oracle(X, y, loss, l1()).solve(0)
    assert least == pytest.approx(np.sqrt(2 * expected) if loss == "squared" else expected, rel=1e-7)
    assert pm.SparseRegressor(noise_bound=least * 1.001, loss=loss).fit(X, y).coef_.any()


@pytest.mark.parametrize("name", PENALTIES)
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("kind", ["sum", "several", "affine"])
def test_constraints_agree_with_cvxpy(rng, name, loss, kind):
    X, y, penalty, expression = problem(rng, name, loss, 40)
    X *= rng.uniform(0.5, 2, 12)
    C, d = np.ones((1, 12)), np.zeros(1)
    if kind != "sum":
        C = np.vstack([C, np.arange(12) > 9, np.arange(12) <= 9, rng.normal(size=12)])
        d = C @ rng.normal(size=12) / 5 * (kind == "affine")
    options = {"penalty": penalty, "loss": loss, "constraints": (C, d), "standardize": kind == "several"}
    top = pm.alpha_max(X, y, **options)
    alphas = [1, 0.1, 0.01] if kind == "affine" else top * np.array([1, 0.99, 0.3, 0.02])
    path, oracle = (
        pm.path(X, y, alphas=alphas, **options),
        Oracle(X, y, loss, expression, standardize=kind == "several"),
    )
    oracle.assert_solves(path, [C @ oracle.coef == d[:, None]])
    if kind != "affine":
        assert np.count_nonzero(path.coefs[0][1:]) == 0 < np.count_nonzero(path.coefs[1][1:])
        assert np.abs(path.coefs[path.coefs != 0]).min() > 1e-9


@pytest.mark.parametrize("shape", [(50, 2000), (300, 40), (400, 3000)])
def test_sum_to_zero_paths_are_optimal(rng, shape):
    X, y = simulate(rng, "squared", *shape, density=0.01 if shape[0] == 400 else 1)
    path = pm.path(sp.csc_array(X) if shape[0] == 400 else X, y, constraints=np.ones(shape[1]), alphas=40)
    assert not path.coefs[0].any() and np.abs(path.coefs.sum(axis=1)).max() < 1e-12
    for alpha, coef, intercept in zip(path.alphas[1:], path.coefs[1:], path.intercepts[1:], strict=True):
        z = X.T @ (y - X @ coef - intercept) / len(y) / alpha
        z -= np.mean((z - np.sign(coef))[coef != 0])
        assert np.abs(z).max() < 1 + 1e-6 and np.abs(z - np.sign(coef))[coef != 0].max() < 1e-6


@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.parametrize("alpha", ["cv", "bic", 0, 10.0])
def test_constraints_with_rules_and_the_certificate(rng, loss, alpha):
    X, y = simulate(rng, loss, 150, 10)
    model = estimator(loss, alpha=alpha, constraints=np.ones((1, 10)), standardize=True).fit(X, y)
    certificate = pm.certify(model, X, y)
    assert abs(model.coef_.sum()) < 1e-13 and certificate.unique and certificate.gap <= 1e-8
    assert certificate.alpha_interval[0] <= model.alpha_ <= certificate.alpha_interval[1]


@pytest.mark.parametrize(
    ("constraints", "message"),
    [
        (([[1, 1, 0], [2, 2, 0]], [1, 1]), "inconsistent"),
        (([[0, 0, 0]], [1]), "inconsistent"),
        (np.ones((1, 4)), r"shape \(1, 4\), but X has 3 columns"),
        ((np.ones((2, 3)), [1, 1, 1]), "C has 2 rows"),
        ([[1, np.nan, 0]], "NaN"),
    ],
)
def test_bad_constraints(base, constraints, message):
    with pytest.raises(ValueError, match=message):
        pm.path(base[0][:, :3], base[1], constraints=constraints)


@pytest.mark.parametrize("alpha", [0.05, 0.005])
def test_a_constant_column_can_take_up_a_constraint(alpha, rng):
    X, y = simulate(rng, "logistic", 30, 6)
    X[:, -1] = 3
    model = pm.SparseClassifier(alpha=alpha, constraints=np.ones(6), max_iter=200).fit(X, y)
    coef, intercept = cp.Variable(6), cp.Variable()
    loss = cp.mean(cp.logistic(cp.multiply(1 - 2.0 * y, X @ coef + intercept)))
    cp.Problem(cp.Minimize(loss + alpha * cp.norm1(coef)), [cp.sum(coef) == 0]).solve()
    np.testing.assert_allclose(model.coef_[0], coef.value, atol=2e-3)
