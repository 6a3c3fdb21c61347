"""The rule alpha="theory"."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from pytest import approx
from scipy.stats import beta, chi2, norm

import parsimon as pm


def theory(penalty=None, **options):
    return pm.SparseRegressor(penalty, "theory", **options)


def orthogonal(rng, n, p):
    noise = rng.normal(size=(n, p))
    return np.sqrt(n) * np.linalg.qr(noise - noise.mean(axis=0))[0]


def test_an_orthogonal_design_has_known_quantiles(rng):
    X = orthogonal(rng, 400, 40)
    y = 3 * X[:, 0] + 2 * rng.normal(size=400)
    model = theory().fit(X, y)
    assert model.noise_ == approx(np.sqrt(np.linalg.lstsq(X, y - y.mean())[1][0] / 359))
    assert model.alpha_ == approx(model.noise_ / 20 * norm.ppf(0.5 + 0.95 ** (1 / 40) / 2), rel=0.04)
    grouped = theory(pm.Group(np.arange(40) // 4)).fit(X, y)
    assert grouped.alpha_ == approx(model.noise_ / 20 * np.sqrt(chi2.ppf(0.95 ** (1 / 10), 4) / 4), rel=0.04)
    assert theory(pm.SLOPE(), standardize=True).fit(X * np.arange(1, 41), y).alpha_ == approx(model.noise_ / 20)
    assert theory(pm.SLOPE()).fit(3 * X, y).alpha_ == approx(3 * model.noise_ / 20, rel=0.02)
    with pytest.warns(UserWarning, match="false discovery"):
        theory(pm.SLOPE()).fit(X * np.arange(1, 41) ** 2, y)


@pytest.mark.parametrize("strength", [0, 1, 30])
def test_noise_is_estimated_with_more_columns_than_rows(strength, rng):
    noises = []
    for _ in range(6):
        X = rng.normal(size=(120, 500))
        model = theory().fit(X, strength * X[:, :5].sum(axis=1) + 0.5 * rng.normal(size=120))
        assert not strength or model.structure_[:5] == [0, 1, 2, 3, 4]
        noises.append(model.noise_)
    assert np.mean(noises) == approx(0.5, rel=0.1)


@pytest.mark.parametrize(
    ("options", "outputs"),
    [
        ({"penalty": pm.L1([0, 0, 1, 2, 3, np.inf, 1, 1])}, 1),
        ({"penalty": pm.OSCAR()}, 1),
        ({"penalty": pm.Fused()}, 1),
        ({"penalty": pm.Nuclear()}, 3),
        ({"constraints": np.ones((1, 8))}, 1),
        ({"loss": "absolute"}, 1),
    ],
)
def test_noise_alone_passes_it_one_time_in_twenty(options, outputs, rng):
    X = rng.normal(size=(300, 8)) + 2 * rng.normal(size=(300, 1)) + 5

    def noise():
        return (rng.normal(size=(300, outputs)) * np.arange(1, outputs + 1)).squeeze()

    model = theory(**options).fit(X, noise())
    unit = model.alpha_ / (
        1 if model.noise_ is None else model.noise_ / np.sqrt(np.mean(np.arange(1, outputs + 1) ** 2))
    )
    assert 0.01 <= np.mean([pm.alpha_max(X, noise(), **options) > unit for _ in range(200)]) <= 0.11


def test_the_bootstrap_follows_the_spread_of_counts_and_classes(rng):
    X, quantile = orthogonal(rng, 2000, 10), norm.ppf(0.5 + 0.95 ** (1 / 10) / 2) / np.sqrt(2000)
    counts = rng.negative_binomial(2, 0.25, 2000)
    assert theory(loss="poisson").fit(X, counts).alpha_ == approx(counts.std() * quantile, rel=0.08)
    assert pm.SparseClassifier(alpha="theory").fit(X, rng.random(2000) < 0.2).alpha_ == approx(0.4 * quantile, rel=0.08)
    classes = (np.outer(X[:, 3], [1, 0, -1]) + rng.gumbel(size=(2000, 3))).argmax(axis=1)
    assert pm.SparseClassifier(pm.Group(), "theory").fit(X, classes).structure_ == [3]


def test_units_storage_and_weights(base, rng):
    X, y = base
    alpha, counts = theory().fit(X, y).alpha_, rng.integers(0, 3, 100)
    assert theory().fit(1e3 * X + 50, 1e-5 * y).alpha_ == approx(1e-2 * alpha)
    assert theory(n_jobs=2).fit(sp.csr_array(X), y).alpha_ == approx(alpha)
    weighted = theory(frequency_weights=True).fit(X, y, counts)
    repeated = theory().fit(X.repeat(counts, axis=0), y.repeat(counts))
    assert weighted.noise_ == approx(repeated.noise_) and weighted.alpha_ == approx(repeated.alpha_, rel=0.05)


def test_without_noise(base):
    X = base[0]
    for rows in (100, 18):
        assert theory().fit(X[:rows], X[:rows, :2] @ [2, -1]).coef_ == approx([2, -1] + [0] * 18, abs=1e-5)
    assert not theory().fit(X, np.ones(100)).coef_.any()
    assert not theory().fit(np.ones((30, 3)), base[1][:30]).coef_.any()


def test_signals(rng):
    steps, observed = np.repeat([0.0, 4, -2], 400) + 0.5 * rng.normal(size=1200), rng.random(1200) < 0.6
    model = theory(pm.Fused()).fit(None, steps)
    assert model.noise_ == approx(0.5, rel=0.1)
    assert model.alpha_ == approx(1.358 * model.noise_ / np.sqrt(1200), rel=0.07)  # Kolmogorov's quantile
    assert theory(pm.Fused()).fit(None, np.where(observed, steps, np.nan), observed).noise_ == approx(0.5, rel=0.15)
    x = np.sort(rng.uniform(0, 10, 500))
    assert theory(pm.Trend(x=x)).fit(None, 5 * np.abs(x - 4) + rng.normal(size=500)).noise_ == approx(1, rel=0.15)
    image = np.kron([[0, 3], [3, 0]], np.ones((6, 6))) + rng.normal(size=(12, 12))
    assert theory(pm.Fused(shape=(12, 12))).fit(None, image).noise_ == approx(1, rel=0.3)


def test_matrix_completion(rng):
    matrix = rng.normal(size=(40, 2)) @ rng.normal(size=(2, 30)) + 0.3 * rng.normal(size=(40, 30))
    model = theory(pm.Nuclear()).fit(None, sp.coo_array(matrix * (rng.random((40, 30)) < 0.7)))
    assert model.structure_.rank == 2 and model.noise_ == approx(0.3, rel=0.15)


def test_graphs(rng):
    X = rng.normal(size=(200, 12))
    X[:, 1] += X[:, 0]
    expected = np.sqrt(beta.ppf(0.95 ** (1 / 66), 0.5, 99))  # of the largest of 66 null correlations
    model = pm.GraphicalLasso("theory").fit(X)
    assert model.alpha_ == approx(expected, rel=0.05) and model.structure_ == [(0, 1)]
    precomputed = pm.GraphicalLasso("theory", covariance="precomputed", n_samples=20_000).fit(np.cov(X.T))
    assert precomputed.alpha_ == approx(expected / 10, rel=0.05)
    counted = pm.GraphicalLasso("theory", frequency_weights=True).fit(X, sample_weight=np.full(200, 4))
    assert counted.alpha_ == approx(model.alpha_ / 2)
    frame = pd.DataFrame(X[:, 1:]).add_prefix("x").assign(kind=np.where(X[:, 0] > 0, "a", "b"))
    mixed = pm.MixedGraphicalModel("theory").fit(frame)
    assert mixed.alpha_ == approx(2 * expected, rel=0.1) and mixed.structure_ == [("x0", "kind")]


def test_bad_input(base):
    with pytest.raises(ValueError, match="ridge"):
        theory(pm.L1(l1_ratio=0)).fit(*base)
    with pytest.raises(ValueError, match="n_samples"):
        pm.GraphicalLasso("theory", covariance="precomputed").fit(np.eye(3))
    with pytest.raises(ValueError, match="observed points"):
        theory(pm.Trend(2)).fit(None, [1.0, 2, 4])
