import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from oracle import SMOOTH_LOSSES, simulate
from sklearn.base import clone
from sklearn.linear_model import lars_path
from test_rules import estimator

import parsimon as pm
from parsimon.engine.witness import find_witness

Q1 = np.array([[1, 0, 0.6], [0, 1, 0.6], [0.6, 0.6, 1]])
Q2 = np.array([[1, 0.5, 0.3], [0.5, 1, 0.3], [0.3, 0.3, 1]])


def data_with(Q, q=(1, 0.8, 0.6)):
    """Three rows for which X'X/n is Q and X'y/n is q."""
    X = np.sqrt(3) * np.linalg.cholesky(Q).T
    return X, np.linalg.solve(X.T, 3 * np.array(q))


@pytest.mark.parametrize(
    ("alpha", "signs", "interval"),
    [
        (2, [0, 0, 0], (1, np.inf)),
        (0.9, [1, 0, 0], (0.8, 1)),
        (0.5, [1, 1, 0], (12 / 55, 0.8)),
        (0.1, [1, 1, -1], (0, 12 / 55)),
    ],
)
def test_t4_intervals(alpha, signs, interval):
    X, y = data_with(Q1)
    model = pm.SparseRegressor(alpha=alpha, fit_intercept=False).fit(X, y)
    certificate = pm.certify(model, X, y)
    assert np.sign(model.coef_).tolist() == signs
    assert certificate.alpha_interval == pytest.approx(interval, abs=1e-11)
    assert certificate.unique is True and certificate.kinds["alpha_interval"] == "exact"


def test_t4_a_pattern_that_no_alpha_gives():
    X, y = data_with(Q1)
    problem = pm.SparseRegressor(alpha=1, fit_intercept=False).problem(X, y).engine
    assert all(find_witness(problem, np.ones(3), alpha).margin < 0 for alpha in np.geomspace(1e-3, 10, 40))


def test_t4_witness():
    X, y = data_with(Q2)
    model = pm.SparseRegressor(alpha=0.5, fit_intercept=False).fit(X, y)
    np.testing.assert_allclose(model.coef_, [7 / 15, 1 / 15, 0], atol=1e-12)
    assert pm.certify(model, X, y).margin == pytest.approx(0.12)


def test_intervals_are_the_knots_of_lars(rng):
    X, y = simulate(rng, "squared", 30, 80)
    knots = lars_path(X - X.mean(0), y - y.mean(), method="lasso")[0]
    for high, low in zip(knots[:25:3], knots[1:26:3], strict=True):
        certificate = pm.certify(pm.SparseRegressor(alpha=(high + low) / 2).fit(X, y), X, y)
        assert certificate.alpha_interval == pytest.approx((low, high), rel=1e-8)
        at_knot = pm.certify(pm.SparseRegressor(alpha=high).fit(X, y), X, y)
        assert at_knot.unique and at_knot.margin >= 0


@pytest.mark.parametrize("loss", SMOOTH_LOSSES)
@pytest.mark.parametrize("ratio", [1.0, 0.5])
def test_the_pattern_changes_at_the_ends_of_the_interval(rng, loss, ratio):
    X, y = simulate(rng, loss)
    weights = rng.uniform(0.5, 2, len(y))
    model = estimator(loss, penalty=pm.L1(l1_ratio=ratio), alpha=0.05, standardize=True).fit(X, y, weights)
    certificate = pm.certify(model, X, y)
    assert certificate.unique and certificate.gap <= 1e-8 and 0 < certificate.margin <= 1
    low, high = certificate.alpha_interval
    for alpha, is_same in [(low * 0.997, False), (low * 1.00001, True), (high * 0.99999, True), (high * 1.003, False)]:
        other = clone(model).set_params(alpha=alpha).fit(X, y, weights)
        assert (np.sign(other.coef_) == np.sign(model.coef_)).all() == is_same


@pytest.mark.parametrize("loss", SMOOTH_LOSSES)
@pytest.mark.parametrize("sign", [1, -1])
def test_a_duplicated_column_is_named(rng, loss, sign):
    X, y = simulate(rng, loss)
    frame = pd.DataFrame(X).add_prefix("x").assign(copy=sign * X[:, 0])
    certificate = pm.certify(estimator(loss, alpha=0.03).fit(frame, y), frame, y)
    assert certificate.unique is False and certificate.dependent == ["x0", "copy"]
    assert "not unique" in str(certificate) and "x0 and copy" in str(certificate)
    assert pm.certify(estimator(loss, penalty=pm.L1(l1_ratio=0.5), alpha=0.03).fit(frame, y), frame, y).unique


def test_duplicates_that_are_left_out_do_no_harm(base):
    X, y = base
    X[:, 11] = X[:, 10]
    assert pm.certify(pm.SparseRegressor(alpha=0.5).fit(sp.csr_array(X), y), sp.csr_array(X), y).unique


def test_no_penalty(base):
    X, y = base
    assert pm.certify(pm.SparseRegressor(alpha=0).fit(X, y), X, y).unique
    wide = pm.certify(pm.SparseRegressor(alpha=0).fit(X[:10], y[:10]), X[:10], y[:10])
    assert not wide.unique and wide.gap <= 1e-8


def test_a_model_that_does_not_solve_these_data_is_not_certified(base):
    X, y = base
    model = pm.SparseRegressor(alpha=0.1).fit(X, y)
    certificate = pm.certify(model, X, y[::-1])
    assert certificate.gap > 0.1 and certificate.margin < 0 and not certificate.unique
    assert "not proved" in str(certificate)
    model.coef_[0] += 0.01
    assert pm.certify(model, X, y).gap > 1e-6
    with pytest.raises(ValueError, match="features"):
        pm.certify(model, X[:, :5], y)
