import cvxpy as cp
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from oracle import Oracle, group, l1, minimise, owl, simulate
from scipy.optimize import lsq_linear, nnls
from sklearn.base import clone
from sklearn.linear_model import lasso_path

import parsimon as pm
from parsimon.engine.restricted import RestrictedProblem

P = 12
GROUPS = np.arange(P).reshape(4, 3)
OVERLAPPING = [[0, 1, 2, 3], [3, 4, 5, 6], [6, 7, 8, 9, 10, 11]]
D = np.random.default_rng(1).normal(size=(15, P)) * (np.random.default_rng(2).random((15, P)) < 0.3)
SOME_FREE = np.r_[0, 0, np.ones(P - 2)]
PENALTIES = {
    "l1": (pm.L1(), l1()),
    "elastic net": (pm.L1(l1_ratio=0.5), l1(ratio=0.5)),
    "some unpenalised": (pm.L1(SOME_FREE), l1(SOME_FREE)),
    "sparse group": (pm.Group(GROUPS.tolist(), l1_ratio=0.3), group(GROUPS, ratio=0.3)),
    "overlap": (pm.Group(OVERLAPPING, overlap="sum"), group(OVERLAPPING)),
    "owl": (pm.OSCAR(), lambda coef: owl(np.linspace(4, 1, coef.size))(coef)),
    "fused": (pm.Fused(), lambda coef: cp.sum(cp.abs(coef[1:] - coef[:-1]))),
    "trend": (pm.Trend(), lambda coef: cp.sum(cp.abs(np.diff(np.eye(P), 2, axis=0) @ coef))),
    "analysis": (pm.Analysis(D), lambda coef: cp.sum(cp.abs(D @ coef))),
    "nuclear": (pm.Nuclear((3, 4)), lambda coef: cp.normNuc(cp.reshape(coef, (3, 4), order="C"))),
}
MIXED = np.resize([-np.inf, -0.2, 0, 0.1], P), np.resize([0.3, np.inf, 0.15], P)


def check(penalty, loss, bounds, total=None, standardize=False):
    X, y = simulate(np.random.default_rng(0), loss)
    X, weights = X * np.linspace(0.5, 2, P), np.linspace(0.5, 2, len(y))
    ours, theirs = PENALTIES[penalty]
    path = pm.path(
        X, y, penalty=ours, loss=loss, bounds=bounds, standardize=standardize, sample_weight=weights,
        constraints=total and (np.ones(P), total), alphas=[2, 0.02, 0],
    )  # fmt: skip
    lower, upper = (np.broadcast_to(ends, P)[:, None] for ends in bounds)
    oracle = Oracle(X, y, loss, theirs, weights=weights, standardize=standardize)
    constraints = [oracle.coef >= np.maximum(lower, -1e3), oracle.coef <= np.minimum(upper, 1e3)]
    oracle.assert_solves(path, constraints + [cp.sum(oracle.coef, axis=0) == (total or 0)] * bool(total))
    coefs = path.coefs.reshape(3, P, -1)
    room = np.minimum(coefs - lower, upper - coefs)
    assert path.gaps.max() <= 1e-8 and (room == 0).any() and ((room == 0) | (room > 1e-9)).all()


@pytest.mark.parametrize("penalty", PENALTIES)
def test_every_penalty_agrees_with_cvxpy_within_bounds(penalty):
    check(penalty, "squared", (0, np.inf))
    check(penalty, "squared", MIXED, standardize=True)


@pytest.mark.parametrize("loss", ["logistic", "poisson", "multinomial", "absolute"])
@pytest.mark.parametrize("penalty", ["l1", "sparse group", "fused"])
def test_other_losses_agree_with_cvxpy_within_bounds(penalty, loss):
    check(penalty, loss, MIXED)


@pytest.mark.parametrize("penalty", ["l1", "owl", "fused"])
@pytest.mark.parametrize("loss", ["squared", "absolute"])
def test_bounds_hold_together_with_constraints(penalty, loss):
    check(penalty, loss, (0, 0.4), total=1, standardize=True)


@pytest.mark.parametrize("penalty", ["elastic net", "trend"])
def test_the_barrier_method_keeps_within_bounds(penalty, monkeypatch):
    monkeypatch.setattr(RestrictedProblem, "patience", lambda self, alphas: 0)
    check(penalty, "absolute", (0, 0.4), total=1)


def test_a_ridge_on_capped_shares_with_a_constant_column(rng):
    X, y = simulate(rng, "squared", n=25, p=20)
    X[:, 6] = 1
    path = pm.path(X, y, penalty=pm.L1(l1_ratio=0), bounds=(0, 0.3), constraints=(np.ones(20), 1), alphas=8)
    oracle = Oracle(X, y, "squared", l1(ratio=0))
    oracle.assert_solves(path, [oracle.coef >= 0, oracle.coef <= 0.3, cp.sum(oracle.coef) == 1])


@pytest.mark.parametrize("form", [np.asarray, sp.csc_array])
def test_a_wide_nonnegative_path_is_scikit_learns(rng, form):
    X = rng.normal(size=(150, 1000)) * (rng.random((150, 1000)) < 0.3)
    y = X[:, :8] @ rng.normal(size=8) + rng.normal(size=150)
    path = pm.path(form(X), y, bounds=(0, None), fit_intercept=False, alphas=30)
    assert path.alphas[0] == pytest.approx((X.T @ y).max() / 150)
    theirs = lasso_path(X, y, alphas=path.alphas[:20], positive=True, tol=1e-12, max_iter=10**5)[1].T
    np.testing.assert_allclose(path.coefs[:20], theirs, atol=1e-5)
    np.testing.assert_array_equal(path.coefs[:20] > 0, theirs > 0)


def test_without_a_penalty_it_is_nonnegative_least_squares(base):
    model = pm.SparseRegressor(alpha=0, bounds=(0, None), fit_intercept=False).fit(*base)
    np.testing.assert_allclose(model.coef_, nnls(*base)[0], rtol=1e-9)
    assert pm.certify(model, *base).unique


def test_latent_groups_take_signs_and_refuse_sizes(base):
    (X, y), groups = base, [list(range(12)), list(range(8, 20))]
    model = pm.SparseRegressor(pm.Group(groups, overlap="latent"), 0.02, bounds=(0, None), fit_intercept=False)
    first, second = cp.Variable(12), cp.Variable(12)
    coef = np.eye(20)[:, :12] @ first + np.eye(20)[:, 8:] @ second
    minimise(cp.sum_squares(y - X @ coef) / 200 + 0.02 * 12**0.5 * (cp.norm(first) + cp.norm(second)), [coef >= 0])
    np.testing.assert_allclose(model.fit(X, y).coef_, coef.value, atol=1e-4)
    with pytest.raises(ValueError, match="Column 8 is in several latent groups"):
        model.set_params(bounds=(0, 1)).fit(X, y)


def test_a_bounded_fused_signal_is_the_free_one_clipped(rng):
    y = np.repeat([0, 1, -1, 2], 50) + rng.normal(size=200) / 3
    free, bounded = (pm.SparseRegressor(pm.Fused(), 0.01, bounds=ends).fit(None, y) for ends in (None, (0, 1.5)))
    np.testing.assert_allclose(bounded.coef_, np.clip(free.coef_, 0, 1.5), atol=1e-7)
    assert bounded.coef_.min() == 0 and bounded.coef_.max() == 1.5


@pytest.mark.parametrize("penalty", ["sparse group", "fused", "nuclear"])
def test_alpha_max_is_where_the_bounded_model_empties(penalty):
    X, y = simulate(np.random.default_rng(0), "squared")
    settings = {"penalty": PENALTIES[penalty][0], "bounds": (None, 0)}
    top = pm.alpha_max(X, y, **settings)
    empty, at, below = pm.path(X, y, alphas=[100 * top, top, 0.99 * top], **settings).coefs
    assert np.array_equal(at, empty) and not np.allclose(below, empty, atol=1e-6)


def test_bounds_go_by_name_and_dask_agrees(base):
    X, y = base
    frame = pd.DataFrame(X).add_prefix("x")
    by_name = pm.SparseClassifier(alpha=0.02, bounds=({"x1": 0, "x5": 0.1}, pd.Series({"x0": 0.5}))).fit(frame, y > 0)
    lower, upper = [None, 0, None, None, None, 0.1] + [None] * 14, [0.5] + [np.inf] * 19
    chunked = clone(by_name).set_params(bounds=(lower, upper)).fit(da.from_array(X, (40, 20)), y > 0)
    assert by_name.coef_[0, [0, 1, 5]].tolist() == [0.5, 0, 0.1]
    np.testing.assert_allclose(chunked.coef_, by_name.coef_, atol=1e-6)


@pytest.mark.parametrize("rule", ["cv", "ebic", "theory"])
def test_rules_and_the_verdict_leave_out_a_forbidden_effect(base, rule):
    model = pm.SparseRegressor(alpha=rule, bounds=(0, None)).fit(*base)
    certificate = pm.certify(model, *base)
    assert model.coef_.min() == 0 and certificate.gap < 1e-8 and certificate.unique and certificate.margin > 0
    assert 0 in certificate.supported and 1 not in [*certificate.supported, *certificate.missed]
    assert "forbidden sign" in str(certificate)


def test_a_group_whose_effect_is_forbidden_is_not_called_for(rng):
    X = rng.normal(size=(200, 9))
    y = X[:, 0] - X[:, 4] + rng.normal(size=200)
    certificate = pm.certify(pm.SparseRegressor(pm.Group(np.arange(9) // 3), 0.2, bounds=(0, None)).fit(X, y), X, y)
    assert certificate.supported == [0] and not certificate.missed


def test_the_supported_model_is_bounded_least_squares(base):
    X, y = base
    lower = np.r_[-1, -1, -1, 0.05, np.full(16, -1)]
    model = pm.SparseRegressor(alpha=0.1, bounds=(lower, 2), standardize=True)
    refit = pm.SupportedModel(model).fit(X, y).coef_
    theirs = lsq_linear(X[:, :4] - X[:, :4].mean(axis=0), y - y.mean(), (lower[:4], 2), "bvls").x
    np.testing.assert_allclose(refit, np.r_[theirs, np.zeros(16)], atol=1e-9)
    assert refit[:2].tolist() == [2, -1]


def test_stability_never_selects_a_forbidden_effect(base):
    found = pm.stability(pm.SparseRegressor(bounds=(0, None)), *base, subsamples=10, false_positives=3)
    assert found.frequencies[0] == 1 and found.frequencies[1] == 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"bounds": (0, {3: -1})}, "column 3 are crossed"),
        ({"bounds": (0, 0.01), "constraints": (np.ones(20), 1)}, "within the bounds meet the constraints"),
        ({"bounds": 0}, "must be a pair"),
        ({"bounds": (np.nan, 1)}, "lower bounds hold NaN"),
        ({"bounds": (0, "high")}, "upper bounds must be numbers"),
        ({"bounds": ([0, 0], 1)}, "2 entries, but X has 20 columns"),
        ({"bounds": ({"age": 0}, None)}, "names column 'age'"),
        ({"bounds": (1, 2), "penalty": pm.L1({0: np.inf})}, "infinite weight"),
    ],
)
def test_bad_bounds_name_their_cause(base, settings, message):
    with pytest.raises(ValueError, match=message):
        pm.SparseRegressor(alpha=0.1, **settings).fit(*base)
