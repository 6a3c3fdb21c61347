import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import parsimon as pm
from parsimon.numerics.hinges import hinge_products, hinge_squares, hinge_sum


@given(st.integers(0, 1), st.integers(1, 12), st.integers(0, 1000))
def test_running_sums_are_products_with_the_hinges(order, size, seed):
    rng = np.random.default_rng(seed)
    x, values = np.sort(rng.uniform(0, 9, size)), rng.random((2, size))
    hinges = np.triu((x - x[:, None]) ** order)
    np.testing.assert_allclose(hinge_products(values, x, order), values @ hinges.T, atol=1e-12)
    np.testing.assert_allclose(hinge_squares(values, x, order), values @ hinges.T**2, atol=1e-12)
    np.testing.assert_allclose(hinge_sum(values, x, order), values @ hinges, atol=1e-12)


@pytest.mark.parametrize("order", [0, 1])
@pytest.mark.parametrize("is_awkward", [False, True])
def test_the_fit_minimises_the_documented_objective(rng, order, is_awkward):
    x = rng.choice(np.sort(rng.uniform(0, 30, 30)), 45) if is_awkward else np.arange(45.0)
    Y = (rng.normal(size=(45, 3)) + np.outer(x > 15, [3, -2, 0])) * [1, 50, 0.01] + [0, 1e4, 0]
    weights = rng.uniform(0.5, 1, 45) if is_awkward else np.ones(45)
    if is_awkward:
        Y[rng.random(Y.shape) < 0.15] = np.nan
    model = pm.SparseRegressor(pm.Trend(order, x, shared=True), 0.04).fit(None, Y, weights)

    points, places = np.unique(x, return_inverse=True)
    D = np.diff(np.eye(len(points)), axis=0)
    D = np.diff(D / np.diff(points)[:, None], axis=0) if order else D
    centres, scales = np.nanmean(Y, axis=0), np.nanstd(Y, axis=0)
    fit, roots = cp.Variable((len(points), 3)), np.sqrt(weights[:, None] / weights.sum()) * ~np.isnan(Y)
    errors = cp.multiply(roots, np.nan_to_num((Y - centres) / scales) - fit[places])
    objective = cp.sum_squares(errors) / 2 + 0.04 * cp.sum(cp.norm(D @ fit, axis=1))
    least = cp.Problem(cp.Minimize(objective)).solve(cp.CLARABEL)
    knots = np.linalg.norm(D @ fit.value, axis=1) > 1e-5

    fit.value = ((model.predict(None) - centres) / scales)[np.unique(x, return_index=True)[1]]
    assert objective.value == pytest.approx(least, abs=1e-7)
    assert model.structure_ == points[1 : len(points) - order][knots].tolist() != []
    certificate = pm.certify(model, None, Y)
    assert certificate.gap < 1e-8 and certificate.unique == (not is_awkward)
    assert pm.certify(model, None, Y + np.outer(x > 5, scales)).gap > 1e-3


@pytest.mark.parametrize("rule", ["auto", "ebic", "cv"])
def test_each_rule_keeps_a_shared_step_and_the_model_is_saved(rng, tmp_path, rule):
    days = pd.date_range("2020-01-01", periods=80)
    Y = pd.DataFrame(rng.normal(size=(80, 4)) + np.outer(np.arange(80) >= 30, [3, -3, 2, 0]))
    model = pm.SparseRegressor(pm.Trend("auto", days, shared=True), rule).fit(None, Y)
    pm.save(model, tmp_path / "model")
    loaded = pm.load(tmp_path / "model")
    assert days[30] in loaded.structure_ and pm.certify(loaded, None, Y).supported == [days[30]]
    means = np.repeat([Y[:30].mean(), Y[30:].mean()], [30, 50], axis=0)
    np.testing.assert_allclose(pm.SupportedModel(model).fit(None, Y).predict(None), means)


@pytest.mark.parametrize(
    ("settings", "y", "message"),
    [
        ({}, np.ones(9), "a column for each series"),
        ({}, pd.DataFrame({"a": np.ones(9), "b": np.nan}), "'b' of y is empty"),
        ({"loss": "absolute"}, np.ones((9, 2)), "'auto' or 'squared'"),
        ({"penalty__order": 2}, np.ones((9, 2)), "order 0 or 1"),
        ({"alpha": 1e-9}, np.random.default_rng(0).normal(size=(3000, 2)), "Raise alpha"),
    ],
)
def test_refusals(settings, y, message, monkeypatch):
    monkeypatch.setattr("parsimon.penalties.shared.solver._MOST_ENTRIES", 1e4)
    with pytest.raises(ValueError, match=message):
        pm.SparseRegressor(pm.Trend(0, shared=True)).set_params(**settings).fit(None, y)
