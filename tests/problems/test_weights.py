"""Weights are relative, unless `frequency_weights` says that they are counts."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from pytest import approx

import parsimon as pm
from parsimon.data.noise import effective_rows

R, C = pm.SparseRegressor, pm.SparseClassifier


def case(name, rng):
    """A maker of estimators, X, y and the number of rows."""
    X = rng.normal(size=(120, 6))
    X[:, 1] += X[:, 0]
    y, steps = X[:, 0] + 0.4 * X[:, 2] + rng.normal(size=120), np.repeat([0.0, 2, 0], 40) + rng.normal(size=120)
    matrix = sp.coo_array(3 * np.outer(rng.normal(size=12), rng.normal(size=10)) + rng.normal(size=(12, 10)))
    return {
        "squared": (R, {}, X, y),
        "absolute": (R, {"loss": "absolute"}, X, y),
        "poisson": (R, {"loss": "poisson"}, X, rng.poisson(np.exp(X[:, 0] / 2))),
        "classes": (C, {}, X, y > 0),
        "signal": (R, {"penalty": pm.Fused()}, None, steps),
        "completion": (R, {"penalty": pm.Nuclear()}, None, matrix),
        "graph": (pm.GraphicalLasso, {}, X, None),
        "mixed": (pm.MixedGraphicalModel, {}, pd.DataFrame({"a": X[:, 0], "b": X[:, 1] > 0, "c": X[:, 2]}), None),
    }[name]


@pytest.mark.parametrize("rule", ["cv", "ebic", "theory"])
@pytest.mark.parametrize("name", ["squared", "poisson", "classes", "signal", "completion", "graph", "mixed"])
def test_the_unit_of_the_weights_changes_nothing(name, rule, rng):
    kind, options, X, y = case(name, rng)
    weights = rng.integers(0, 9, 120)
    first, *others = (
        pm.SupportedModel(kind(alpha=rule, alphas=8, **options)).fit(X, y, unit * weights) for unit in (1, 7.5e-9, 1e9)
    )
    for other in others:
        assert other.estimator_.alpha_ == approx(first.estimator_.alpha_, rel=1e-6)
        assert list(other.support_.supported) == list(first.support_.supported)


@pytest.mark.parametrize("name", ["squared", "absolute", "poisson", "classes", "graph", "mixed"])
def test_counts_equal_repeated_rows(name, rng):
    kind, options, X, y = case(name, rng)
    counts = rng.integers(0, 4, 120)
    rows = np.repeat(np.arange(120), counts)
    many = X.take(rows, axis=0), None if y is None else y[rows]
    counted = kind(alpha="ebic", alphas=10, frequency_weights=True, **options).fit(X, y, counts)
    repeated = kind(alpha="ebic", alphas=10, **options).fit(*many)
    assert counted.alpha_ == approx(repeated.alpha_) and counted.scores_ == approx(repeated.scores_, rel=1e-3)
    assert list(pm.certify(counted, X, y).supported) == list(pm.certify(repeated, *many).supported)


@pytest.mark.parametrize("name", ["squared", "classes", "signal", "completion", "graph", "mixed"])
def test_a_fractional_count_is_an_error(name, rng):
    kind, options, X, y = case(name, rng)
    with pytest.raises(ValueError, match=r"sample_weight\[0\] is 1.5.*whole number"):
        kind(alpha=0.1, frequency_weights=True, **options).fit(X, y, np.full(120, 1.5))


def test_effective_rows_run_from_kishs_number_to_all(rng):
    weights = rng.lognormal(size=50)
    assert effective_rows(weights) == approx(weights.sum() ** 2 / (weights**2).sum())
    assert effective_rows(weights, 1 / weights) == approx(50)


def weighted_draw(kind, effect, rng):
    X, weights = rng.normal(size=(400, 15)), np.ceil(20 * rng.lognormal(size=400))
    if kind == "class":
        y = effect * 4 * X[:, 0] + rng.logistic(size=400) > 3
        return C, X, y, np.where(y, 10, 1)
    noise = np.sqrt(weights.mean() / weights) if kind == "precision" else 1.0
    return R, X, effect * X[:, 0] + noise * rng.normal(size=400), weights


@pytest.mark.parametrize("kind", ["class", "survey", "precision"])
def test_weighted_noise_is_seldom_selected_or_supported(kind, rng):
    false = np.zeros(3)
    for _ in range(20):
        estimator, X, y, weights = weighted_draw(kind, 0, rng)
        ebic, theory, loose = (estimator(alpha=alpha).fit(X, y, weights) for alpha in ("ebic", "theory", 0.01))
        false += ebic.coef_.any(), theory.coef_.any(), len(pm.certify(loose, X, y).supported) > 0
    assert false.max() <= 3


def test_precisions_cost_no_power(rng):
    """The effect is 5 standard errors. By Kish's number it would be 3."""
    found = 0
    for _ in range(20):
        estimator, X, y, weights = weighted_draw("precision", 0.25, rng)
        found += 0 in pm.certify(estimator(alpha="ebic").fit(X, y, weights), X, y).supported
    assert found >= 17


@pytest.mark.parametrize("power", [0, 1])
def test_a_heavy_point_is_no_change(power, rng):
    false = 0
    for _ in range(20):
        weights = rng.lognormal(0, 1.5, 300)
        y = rng.normal(size=300) / weights ** (power / 2)
        loose, ebic = (R(pm.Fused(), alpha).fit(None, y, weights) for alpha in (0.003, "ebic"))
        false += len(pm.certify(loose, None, y).supported) > 0 or np.ptp(ebic.coef_) > 0
    assert false <= 3


def test_dask_counts_weighted_rows_as_memory_does(rng):
    _, X, y, weights = weighted_draw("precision", 0.3, rng)
    chunks = da.from_array(X, chunks=(150, 15))
    here, there = (R(alpha="ebic", alphas=10).fit(each, y, weights) for each in (X, chunks))
    assert there.scores_ == approx(here.scores_, rel=1e-4)
    assert pm.certify(there, chunks, y).supported.tolist() == [0]
