"""Paths large enough for screening, compiled Newton steps and the model's dual points."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.special import expit

import parsimon as pm
from parsimon.engine import path_loop, row_objective, working_set
from parsimon.engine.lasso_newton import LassoNewton
from parsimon.losses.logistic import Logistic
from parsimon.penalties.l1.descent import L1Descent

MEANS = {"squared": lambda eta: eta, "logistic": expit, "poisson": np.exp}


def simulate(rng, loss, n, p, kind="C"):
    X = rng.normal(size=(n, p)) + 0.6 * rng.normal(size=(n, 1))
    if kind == "sparse":
        X = np.abs(X) * (rng.random((n, p)) < 3 / np.sqrt(np.arange(9, p + 9)))
    eta = X[:, :8] @ rng.normal(size=8)
    eta = (eta - eta.mean()) / eta.std()
    y = {
        "squared": eta + rng.normal(size=n) / 2,
        "logistic": 1.0 * (3 * eta + rng.logistic(size=n) > 0),
        "poisson": 1.0 * rng.poisson(np.exp(eta)),
        "gamma": rng.gamma(2, np.exp(eta / 2)),
        "multinomial": np.digitize(2 * eta + rng.logistic(size=n), [-1, 1]),
        "cox": np.column_stack([rng.exponential(np.exp(-eta)), rng.random(n) < 0.7]),
    }[loss]
    if kind == "uneven":
        X = (X + 5) * np.exp(1.5 * rng.normal(size=p))
    return sp.csc_array(X) if kind == "sparse" else np.array(X, order="F" if kind == "F" else "C"), y


def violations(X, y, loss, path):
    """Of the lasso's optimality conditions in every column, in proportion to alpha."""
    residuals = MEANS[loss](X @ path.coefs.T + path.intercepts).T - y
    assert np.abs(residuals.mean(axis=1)).max() < 1e-4
    gradients = (residuals - residuals.mean(axis=1, keepdims=True)) @ X / len(y) / path.alphas[:, None]
    return np.where(path.coefs == 0, np.abs(gradients) - 1, np.abs(gradients + np.sign(path.coefs))).max(axis=1)


@pytest.mark.parametrize("loss", MEANS)
@pytest.mark.parametrize("kind", ["C", "F", "uneven", "sparse"])
def test_every_column_meets_the_optimality_conditions(rng, loss, kind):
    X, y = simulate(rng, loss, *((900, 1500) if kind == "sparse" else (70, 2000)), kind)
    path = pm.path(X, y, loss=loss, alphas=pm.alpha_max(X, y, loss=loss) * np.geomspace(1, 0.03, 80))
    assert path.gaps.max() <= 1e-8
    assert violations(X, y, loss, path).max() < (1e-7 if loss == "squared" else 1e-4)


PENALTIES = {
    "net": {"penalty": pm.L1(l1_ratio=0.6)},
    "weighted": {"penalty": pm.L1(np.resize([0.3, 1, 4, np.inf], 2000)), "standardize": True},
    "group": {"penalty": pm.Group(np.arange(2000) // 4, l1_ratio=0.2)},
    "slope": {"penalty": pm.SLOPE()},
    "positive": {"bounds": (0, np.inf)},
    "adjusted": {"adjust": [5, 900]},
    "classes": {"loss": "multinomial"},
}


@pytest.mark.parametrize("name", PENALTIES)
def test_screening_changes_no_solution(rng, monkeypatch, name):
    monkeypatch.setattr(path_loop, "walk_lasso", lambda *given: None)
    X, y = simulate(rng, PENALTIES[name].get("loss", "squared"), 70, 2000)
    options = PENALTIES[name] | {"sample_weight": rng.uniform(0.5, 2, 70)}
    alphas, screened, outlooks = pm.alpha_max(X, y, **options) * np.geomspace(1, 0.1, 50), row_objective.screened, []
    monkeypatch.setattr(row_objective, "screened", lambda *given: outlooks.append(screened(*given)) or outlooks[-1])
    quick = pm.path(X, y, alphas=alphas, tol=1e-11, **options)
    assert any(outlook is not None for outlook in outlooks)
    monkeypatch.setattr(row_objective, "screened", lambda *given: None)
    np.testing.assert_allclose(quick.coefs, pm.path(X, y, alphas=alphas, tol=1e-11, **options).coefs, atol=1e-5)


def awkward(rng, X, name):
    """Another design, and options for its path."""
    n, p = X.shape
    return {
        "plain": (X, {}),
        "origin": (X + 1, {"fit_intercept": False}),
        "far": (np.asfortranarray(X + 1e6), {"standardize": True}),
        "copies": (np.hstack([X, -X[:, :20], np.ones((n, 2))]), {}),
        "weights": (X, {"sample_weight": rng.exponential(size=n) * (rng.random(n) < 0.9)}),
        "offset": (X.astype(np.float32), {"offset": rng.normal(size=n) / 2}),
        "excluded": (X, {"penalty": pm.L1(np.resize([0.3, 1, np.inf, 4], p))}),
        "alike": (X[:, :1] + X / 10, {}),
    }[name]


@pytest.mark.parametrize("loss", ["squared", "logistic", "poisson", "gamma"])
@pytest.mark.parametrize("name", ["plain", "origin", "far", "copies", "weights", "offset", "excluded", "alike"])
@pytest.mark.parametrize("count", [10, 60])
def test_the_walk_agrees_with_the_general_path(rng, monkeypatch, loss, name, count):
    X, y = simulate(rng, loss, 50, 900)
    X, options = awkward(rng, X, name)
    options |= {"loss": loss, "alphas": pm.alpha_max(X, y, loss=loss, **options) * np.geomspace(1, 0.03, count)}
    walks, walk = [], path_loop.walk_lasso
    monkeypatch.setattr(path_loop, "walk_lasso", lambda *given: walks.append(walk(*given)) or walks[-1])
    quick = pm.path(X, y, **options)
    assert len(walks[0].alphas) == count - 1 or (loss != "squared" and len(walks[0].alphas))
    monkeypatch.setattr(path_loop, "walk_lasso", lambda *given: None)
    general = pm.path(X, y, tol=1e-12, **options)
    centred = X - X.mean(axis=0)  # copies may share a coefficient in any way
    np.testing.assert_allclose(quick.coefs @ centred.T, general.coefs @ centred.T, atol=3e-5)
    assert name == "copies" or np.array_equal(quick.coefs != 0, general.coefs != 0)


def test_the_general_path_goes_on_where_the_walk_stops(rng, monkeypatch):
    X, y = simulate(rng, "squared", 70, 2000)
    walk = path_loop.walk_lasso
    monkeypatch.setattr(path_loop, "walk_lasso", lambda *given: walk(*given).take(np.arange(30)))
    path = pm.path(X, y)
    assert len(path.alphas) == 100 and violations(X, y, "squared", path).max() < 1e-7


@pytest.mark.parametrize("loss", ["logistic", "poisson", "gamma"])
@pytest.mark.parametrize("ratio", [1.0, 0.5])
@pytest.mark.parametrize("shape", [(50, 120), (2500, 30)])
def test_compiled_steps_agree_with_the_general_ones(rng, monkeypatch, loss, ratio, shape):
    X, y = simulate(rng, loss, *shape)
    weights, offset = rng.uniform(0.2, 3, len(y)), rng.normal(size=len(y)) / 3
    options = {"loss": loss, "penalty": pm.L1(l1_ratio=ratio), "sample_weight": weights, "offset": offset, "alphas": 25}
    compiled = pm.path(X, y, tol=1e-12, **options)
    monkeypatch.setattr(LassoNewton, "suits", staticmethod(lambda *given: False))
    monkeypatch.setattr(row_objective, "_FUSED_BLOCK", 2**30)
    np.testing.assert_allclose(compiled.coefs, pm.path(X, y, tol=1e-12, **options).coefs, atol=1e-5)


@pytest.mark.parametrize("loss", ["logistic", "poisson"])
@pytest.mark.parametrize("compiled", [True, False])
def test_the_gap_of_the_models_dual_point_is_a_true_bound(rng, monkeypatch, loss, compiled):
    X, y = simulate(rng, loss, 80, 150)
    alphas = pm.alpha_max(X, y, loss=loss) * np.geomspace(1, 0.02, 15)

    def objectives(path):
        eta = (X @ path.coefs.T + path.intercepts).T
        terms = np.logaddexp(0, eta) - y * eta
        if loss == "poisson":
            terms = np.exp(eta) - y * eta - y + y * np.log(np.maximum(y, 1))
        return terms.mean(axis=1) + alphas * np.abs(path.coefs).sum(axis=1)

    best = objectives(pm.path(X, y, loss=loss, alphas=alphas, tol=1e-13))
    monkeypatch.setattr(working_set, "_PATH_RESIDUAL", 100.0)  # so rough that the excess is well above rounding
    if not compiled:
        monkeypatch.setattr(LassoNewton, "suits", staticmethod(lambda *given: False))
    rough = pm.path(X, y, loss=loss, alphas=alphas, tol=1e-4)
    excess = (objectives(rough) - best) / best[0]
    assert excess.max() > 1e-10
    assert (excess <= rough.gaps + 1e-12).all()


def test_a_lone_fit_keeps_the_full_accuracy(rng):
    X, y = simulate(rng, "logistic", 70, 300)
    assert violations(X, y, "logistic", pm.path(X, y, loss="logistic", alphas=[0.02])).max() < 1e-7


def test_positive_sparse_columns_take_few_sweeps(rng, monkeypatch):
    X, y = simulate(rng, "squared", 3000, 2000, "sparse")
    sweeps, sweep = [], L1Descent.sweep
    monkeypatch.setattr(L1Descent, "sweep", lambda *given: sweeps.append(1) or sweep(*given))
    pm.path(X, y, alphas=pm.alpha_max(X, y) * np.geomspace(0.02, 0.005, 20), tol=1e-6)
    assert 0 < len(sweeps) < 25 * 20


def test_the_logistic_loss_keeps_its_digits_in_both_tails():
    for eta in [*np.linspace(-3, 3, 61), -600.0, -40.0, 40.0, 600.0]:
        value, derivative = Logistic().on(np.zeros((1, 1)), np.ones(1)).evaluate(np.full((1, 1, 1), eta))
        tolerance = 4e-15 * (1 + abs(eta))
        np.testing.assert_allclose([value[0], derivative.item()], [np.logaddexp(0, eta), expit(eta)], rtol=tolerance)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("seed", range(4))
def test_newton_steps_end_where_rounding_holds_the_residual_up(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    X, offset = rng.normal(size=(100, 10)), rng.normal(10, 1, 100)
    y = rng.gamma(1e4, np.exp(offset) / 1e4)
    models, model = [], row_objective.RowRestriction.model

    def counted(*given):
        models.append(1)
        assert len(models) < 3000
        return model(*given)

    monkeypatch.setattr(row_objective.RowRestriction, "model", counted)
    alphas = pm.alpha_max(X, y, loss="gamma", offset=offset) * np.geomspace(1, 1e-9, 20)
    assert pm.path(X, y, loss="gamma", offset=offset, alphas=alphas, tol=1e-14).gaps.max() < 1e-7
