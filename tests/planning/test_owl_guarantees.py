import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

import parsimon as pm


def near_copies(rng, n, originals, copies, noise):
    Z = rng.normal(size=(n, originals))
    signs = rng.choice([-1, 1], originals * copies)
    return Z.repeat(copies, axis=1) * signs + noise * rng.normal(size=(n, originals * copies)), Z


@given(seed=st.integers(0, 10_000), loss=st.sampled_from(["squared", "absolute"]), standardize=st.booleans())
def test_theorems_2_1_and_2_2_fire_and_hold(seed, loss, standardize):
    rng = np.random.default_rng(seed)
    X, Z = near_copies(rng, 30, 3, 3, 0.001)
    X[:, 8] += 0.1 * rng.normal(size=30)
    y, options = Z @ [2, -1, 0.5] + rng.normal(size=30), {"loss": loss, "standardize": standardize}
    first, second, signs = pm.must_cluster(X + 3, y, pm.OSCAR(), 0.05, **options)
    coef = pm.SparseRegressor(pm.OSCAR(), 0.05, **options).fit(X + 3, y).coef_ * (X.std(axis=0) if standardize else 1)
    assert len(first) >= 7 and coef[first].any()
    np.testing.assert_allclose(coef[first], signs * coef[second], rtol=1e-12)


@pytest.mark.parametrize("loss", ["squared", "absolute"])
@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
def test_pairs_match_the_definition(rng, loss, storage):
    X, y = near_copies(rng, 6, 400, 3, 0.02)[0], rng.normal(size=6)
    weights, expected = 1 + 0.03 * np.arange(1200)[::-1], set()
    for sign in (1, -1):
        differences = X[:, :, None] - sign * X[:, None, :]
        sizes = (
            np.abs(differences).sum(axis=0)
            if loss == "absolute"
            else np.linalg.norm(y) * np.linalg.norm(differences, axis=0)
        )
        expected |= {(i, j, sign) for i, j in np.argwhere(np.triu(sizes < 6 * 0.03, 1)).tolist()}
    found = pm.must_cluster(storage(X), y, weights, 1.0, loss=loss, fit_intercept=False)
    assert set(zip(*found, strict=True)) == expected and 100 < len(expected) < 1500


def test_no_square_matrix_is_held(rng):
    X = rng.normal(size=(20, 6000))
    tracemalloc.start()
    pm.must_cluster(X, X[:, 0], pm.OSCAR(), 1.0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6000**2 * 8 / 4


@pytest.mark.parametrize("loss", ["squared", "absolute"])
def test_clustering_weights_force_correlated_columns_together(rng, loss):
    X, Z = near_copies(rng, 50, 4, 2, 0.1)
    y, correlations = Z[:, 0] + rng.normal(size=50), np.abs(np.corrcoef(X.T)[::2, 1::2].diagonal())
    weights = pm.clustering_weights(np.median(correlations), 8, 0.01, y, loss=loss)
    found = set(pm.must_cluster(X, y, weights, 0.01, loss=loss, standardize=True).first // 2)
    above = set(np.flatnonzero(correlations > np.median(correlations)))
    assert above == found if loss == "squared" else above <= found


@pytest.mark.parametrize("loss", ["squared", "absolute"])
def test_error_bounds_hold_and_the_width_is_sharper(rng, loss):
    mixing, weights = np.eye(15).repeat(2, axis=1), pm.OSCAR(2).weights_for(30)
    truth, errors = np.repeat([0.5, 0], [4, 26]), []
    for _ in range(5):
        X, noise = rng.normal(size=(40, 15)) @ mixing, rng.choice([-0.1, 0.1], 40)
        model = pm.SparseRegressor(pm.OWL(weights), noise_bound=0.1, loss=loss, fit_intercept=False).fit(
            X, X @ truth + noise
        )
        errors.append(np.linalg.norm(mixing @ (model.coef_ - truth)))
    plain = pm.error_bound(weights, 2, 0.1, mixing=mixing)
    width = pm.width_bound(weights, pm.OWL(weights).norm(truth), 0.1, mixing=mixing)
    assert np.mean(errors) < width.at(40) < plain.at(40)
    assert plain.at(40) == pytest.approx(
        np.sqrt(2 * np.pi) * (4 * np.sqrt(2) * 2 / 1.5 * np.sqrt(4 * np.log(15) / 40) + 0.1)
    )
    n = width.sample_size(1.0)
    assert width.at(n) <= 1 < width.at(n - 1)
    with pytest.raises(ValueError, match="the noise alone"):
        plain.sample_size(0.2)


def test_the_width_of_one_coefficient_is_known():
    bound = pm.width_bound([2.0], 3.0, draws=4000)
    assert abs(bound.constant - 6) < 4 * bound.standard_error  # E|g| is sqrt(2 / pi)
