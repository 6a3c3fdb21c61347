import cvxpy as cp
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn.linear_model import GammaRegressor

import parsimon as pm


@pytest.fixture
def claims(rng):
    X, exposure = rng.normal(size=(300, 6)), np.exp(2 * rng.normal(size=300))
    return X, rng.poisson(exposure * np.exp(0.5 * X[:, 0])), exposure


def test_gamma_matches_scikit_learn_and_cvxpy(rng):
    X = rng.normal(size=(120, 6))
    y = 1e4 * np.exp(X[:, 0]) * rng.gamma(2, 0.5, 120)
    ridge = pm.SparseRegressor(pm.L1(l1_ratio=0), 0.1, loss="gamma", tol=1e-13).fit(X, y)
    assert ridge.predict(X) == approx(GammaRegressor(alpha=0.1, tol=1e-12).fit(X, y).predict(X), rel=1e-5)
    coef, level = cp.Variable(6), cp.Variable()
    eta = X @ coef + level
    cp.Problem(cp.Minimize(cp.mean(cp.exp(np.log(y) - eta) + eta) + 0.05 * cp.norm1(coef))).solve(cp.CLARABEL)
    assert pm.path(X, y, loss="gamma", alphas=[0.05]).coefs[0] == approx(coef.value, abs=1e-3)
    with pytest.raises(ValueError, match="not positive .* row 3"):
        pm.SparseRegressor(loss="gamma").fit(X, y * (np.arange(120) != 3))


def test_gamma_is_diagnosed_by_its_fisher_information(rng):
    """Under a log link that is the Hessian of least squares."""
    X, coef = rng.normal(size=(200, 5)) + rng.normal(size=(200, 1)), np.array([2.0, -1, 0, 0, 0])
    ours, plain = pm.diagnose(coef, X, loss="gamma"), pm.diagnose(coef, X)
    assert (ours.irrepresentability, ours.strong_convexity) == approx(
        (plain.irrepresentability, plain.strong_convexity)
    )


def test_a_log_exposure_is_a_weighted_rate(claims):
    X, y, exposure = claims
    ours = pm.path(X, y, loss="poisson", offset=np.log(exposure), alphas=[0.2], tol=1e-13)
    rates = pm.path(X, y / exposure, loss="poisson", sample_weight=exposure, alphas=[0.2 / exposure.mean()], tol=1e-13)
    assert ours.coefs == approx(rates.coefs, abs=1e-6) and ours.intercepts == approx(rates.intercepts, abs=1e-6)
    chunks = pm.path(da.from_array(X, (70, 6)), y, loss="poisson", offset=np.log(exposure), alphas=[0.2], tol=1e-13)
    assert chunks.coefs == approx(ours.coefs, abs=1e-6)


def test_a_logistic_offset_matches_cvxpy(rng):
    X, offset = rng.normal(size=(150, 5)), 3 + 3 * rng.normal(size=150)
    y = rng.logistic(size=150) < X[:, 0] + offset - 3
    coef, level = cp.Variable(5), cp.Variable()
    eta = X @ coef + level + offset
    cp.Problem(cp.Minimize(cp.mean(cp.logistic(eta) - cp.multiply(y, eta)) + 0.02 * cp.norm1(coef))).solve(cp.CLARABEL)
    model = pm.SparseClassifier(alpha=0.02).fit(X, y, offset=offset)
    assert model.decision_function(X, offset) == approx(eta.value, abs=2e-3)


def test_an_offset_that_explains_a_column_takes_its_support(rng):
    X = rng.normal(size=(400, 5))
    y = rng.poisson(np.exp(X[:, 0] + 0.5 * X[:, 1]))
    model = pm.SparseRegressor(loss="poisson").fit(X, y, offset=X[:, 0])
    assert pm.certify(model, X, y).supported.tolist() == [1]


def test_a_signal_takes_an_offset(rng):
    season, steps = 5 * np.sin(np.arange(90)), np.repeat([0.0, 3, 1], 30) + 0.3 * rng.normal(size=90)
    model = pm.SparseRegressor(pm.Fused(), "ebic").fit(None, steps + season, offset=season)
    assert model.predict(None, season) == approx(pm.SparseRegressor(pm.Fused(), "ebic").fit(None, steps).coef_ + season)
    assert pm.certify(model, None, steps + season).supported == [30, 60]


@pytest.mark.parametrize(
    ("offset", "message"), [(np.ones(7), "shape"), (np.full(300, -np.inf), "row 0"), (["a"] * 300, "numbers")]
)
def test_a_bad_offset_is_named(claims, offset, message):
    with pytest.raises(ValueError, match=f"offset.*{message}"):
        pm.SparseRegressor(loss="poisson").fit(*claims[:2], offset=offset)


def test_a_prediction_never_drops_the_offset_unasked(claims):
    X, y, exposure = claims
    model = pm.SparseRegressor(alpha=0.1, loss="poisson").fit(X, y, offset=np.log(exposure))
    with pytest.raises(ValueError, match="pass offset="):
        model.predict(X)
    assert model.predict(X, np.log(exposure)) == approx(exposure * model.predict(X, 0))


def test_the_command_fits_and_predicts_with_an_offset(run, claims):
    X, y, exposure = claims
    frame = pd.DataFrame(X).add_prefix("x")
    frame.assign(years=np.log(exposure), claims=y).to_csv("claims.csv", index=False)
    options = "--target", "claims", "--loss", "poisson", "--alpha", "0.1", "--offset", "years"
    assert not run("fit", "claims.csv", *options, "--save", "rates.parsimon")[0]
    assert not run("predict", "rates.parsimon", "claims.csv", "--output", "out.csv")[0]
    model = pm.SparseRegressor(alpha=0.1, loss="poisson", standardize=True).fit(frame, y, offset=np.log(exposure))
    assert pd.read_csv("out.csv").prediction.to_numpy() == approx(model.predict(frame, np.log(exposure)), rel=1e-6)


def test_a_remembered_offset_serves_only_its_own_rows(claims):
    X, y, exposure = claims
    model = pm.SparseRegressor(alpha=0.3, loss="poisson").fit(X, y, offset=np.log(exposure))
    for task in pm.certify, pm.stability, pm.supported_model:
        with pytest.raises(ValueError, match="Pass offset="):
            task(model, X[::-1], y[::-1])
    assert pm.certify(model, X[::-1], y[::-1], offset=np.log(exposure)[::-1]).supported.tolist() == [0]
    with pytest.raises(ValueError, match="draws no offsets"):
        pm.recovery(model, X, n_samples=100)


def test_a_row_without_exposure_can_be_dropped(claims):
    X, y, exposure = claims
    offset, model = np.append(-np.inf, np.log(exposure[1:])), pm.SparseRegressor(alpha=0.3, loss="poisson")
    dropped = model.fit(X, y, offset > -np.inf, offset=offset).coef_
    assert dropped == approx(model.fit(X[1:], y[1:], offset=offset[1:]).coef_)


def test_the_units_of_a_gamma_signal_do_not_matter(rng):
    y = np.repeat([1.0, 4, 2], 40) * rng.gamma(5, 0.2, 120)
    small, large = (pm.SparseRegressor(pm.Fused(), loss="gamma").fit(None, unit * y) for unit in (1, 1e12))
    assert large.predict() == approx(1e12 * small.predict(), rel=1e-4)


def test_a_weighted_signal_keeps_its_offset_in_the_verdict():
    rng = np.random.default_rng(1)
    offset = rng.normal(size=100)
    y = np.repeat([2, 9], 50) * np.exp(offset) * rng.gamma(9, 1 / 9, 100)
    model = pm.SparseRegressor(pm.Fused(), "ebic", loss="gamma").fit(None, y, rng.lognormal(size=100), offset=offset)
    assert pm.certify(model, None, y).supported == [50]


@pytest.mark.parametrize("loss", ["poisson", "gamma", pm.Tweedie(1.5)])
def test_an_exposure_given_without_its_log_is_refused(loss, rng):
    X, y, days = rng.normal(size=(60, 3)), 1 + rng.poisson(2, 60), rng.uniform(1, 5000, 60)
    with pytest.raises(ValueError, match="log of an exposure"):
        pm.SparseRegressor(alpha=0.1, loss=loss).fit(X, y, offset=days)


def test_a_wide_offset_that_floats_can_hold_keeps_its_exact_intercept(rng):
    X, y, offset = rng.normal(size=(60, 3)), 1 + rng.poisson(2, 60), rng.uniform(0, 600, 60)
    model = pm.SparseRegressor(alpha=1e9, loss="poisson").fit(X, y, offset=offset)
    assert model.intercept_ == approx(np.log(y.sum() / np.exp(offset).sum()), abs=1e-9)
