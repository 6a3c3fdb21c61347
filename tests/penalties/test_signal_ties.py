"""Rounded readings, rare counts and outliers mislead neither the rules for alpha nor the solvers."""

import numpy as np
import pytest

import parsimon as pm

NOISES = {
    "rounded": lambda rng, step: np.round(rng.normal(7 + step, 0.25)) / 10,
    "counts": lambda rng, step: rng.poisson(0.1 + 1.5 * step) * 1.0,
    "binary": lambda rng, step: (rng.random(step.shape) < 0.05 + 0.7 * step) * 1.0,
    "rain": lambda rng, step: (rng.random(step.shape) < 0.15 + 0.8 * step) * rng.gamma(3, size=step.shape),
}
FLAT, STEP = np.zeros(240), np.repeat([0.0, 1], 120)


def changes(model):
    return np.flatnonzero(np.diff(model.predict(None))) + 1


@pytest.mark.parametrize("noise", NOISES.values(), ids=NOISES)
@pytest.mark.parametrize("rule", ["bic", "ebic", "theory"])
def test_tied_noise_has_few_changes_and_hides_no_step(rng, noise, rule):
    model = pm.SparseRegressor(pm.Fused(), rule)
    assert sum(len(changes(model.fit(None, noise(rng, FLAT)))) for _ in range(3)) <= 3
    found = changes(model.fit(None, noise(rng, STEP)))
    assert np.abs(found - 120).min() <= 8 and len(found) <= 12


@pytest.mark.parametrize("noise", NOISES.values(), ids=NOISES)
def test_tied_noise_in_an_image_a_trend_and_two_outputs(rng, noise):
    y = noise(rng, FLAT)
    for penalty, targets in [(pm.Fused(shape=(12, 20)), y), (pm.Trend(), y), (pm.Fused(), y.reshape(-1, 4)[:, :2])]:
        fit = pm.SparseRegressor(penalty, "ebic", alphas=25).fit(None, targets).predict(None)
        assert fit.std() < 0.3 * y.std()


@pytest.mark.parametrize("share", [0.1, 0.5])
def test_coin_flips_have_no_change_under_absolute_loss(rng, share):
    y = (rng.random(200) < share) * 1.0
    assert len(pm.SparseRegressor(pm.Fused(), "ebic", loss="absolute", alphas=20).fit(None, y).structure_) == 1


@pytest.mark.parametrize("rule", ["bic", "ebic"])
def test_a_signal_without_noise_keeps_its_slightest_step(rule):
    y = np.repeat([0.0, 1e5, 0, 1, 1e5], [30, 3, 30, 30, 30])
    assert changes(pm.SparseRegressor(pm.Fused(), rule).fit(None, y)).tolist() == [30, 33, 63, 93]


def test_no_blip_of_rounded_noise_is_supported(rng):
    y = np.zeros(300)
    y[rng.choice(290, 24, replace=False)] = rng.choice([-1, 1], 24)
    y[294:296] = 1, -1
    assert not pm.certify(pm.SparseRegressor(pm.Fused(), 1e-4).fit(None, y), None, y).supported


@pytest.mark.parametrize("outlier", [9999, -1e9])
@pytest.mark.parametrize("rule", ["cv", "cv-1se", "bic", "ebic", "theory"])
def test_an_outlier_does_not_empty_a_regression_under_absolute_loss(rng, outlier, rule):
    X = rng.normal(size=(80, 6))
    y = X[:, :2] @ [2, -1] + 0.2 * rng.normal(size=80)
    y[11] = outlier
    model = pm.SparseRegressor(alpha=rule, loss="absolute", alphas=15).fit(X, y)
    np.testing.assert_allclose(model.coef_, [2, -1, 0, 0, 0, 0], atol=0.3)


@pytest.mark.parametrize("outlier", [9999, 1e9])
@pytest.mark.parametrize("alpha", ["ebic", 0.05])
def test_outliers_among_ties_do_not_hide_a_step(outlier, alpha):
    y = np.repeat([4.0, 5], 50)
    y[[20, 66, 81]] = outlier
    # With every other residual exactly zero, the dual point is found to fewer digits than the fit.
    model = pm.SparseRegressor(pm.Fused(), alpha, loss="absolute", alphas=20, tol=1e-4).fit(None, y)
    assert changes(model).tolist() == [50]


def test_a_small_alpha_follows_an_outlier_all_the_way(rng):
    y = rng.normal(size=50)
    y[7] = 1e8
    model = pm.SparseRegressor(pm.Fused(), 0.2 / 50, loss="absolute").fit(None, y)
    np.testing.assert_allclose(model.predict(None), y, atol=1e-5)


@pytest.mark.parametrize("penalty", [pm.Fused(), pm.Fused(sparsity=1), pm.Fused(shape=(15, 20))])
@pytest.mark.parametrize("offset", [0, -1000])
def test_rounding_splits_no_tie(rng, penalty, offset):
    for strength in np.tile([0.1, 0.2, 0.5], 50):
        y = offset + np.round(0.1 * (rng.normal(size=300).cumsum() + rng.normal(size=300)), 1)
        model = pm.SparseRegressor(penalty, strength / 300, fit_intercept=False).fit(None, y)
        fit = model.coef_.reshape(penalty.shape or (1, -1))
        sizes = np.abs(np.r_[np.diff(fit).ravel(), np.diff(fit, axis=0).ravel(), fit.ravel() * penalty.sparsity])
        assert sizes[sizes > 0].min(initial=1) > 1e-9
