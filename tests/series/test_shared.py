import numpy as np
import pytest
from scipy.signal import lfilter

import parsimon as pm
from parsimon.series.pooling import FactorModel, WhitePanel

T = np.arange(200)[:, None]


def verdict(Y, level=0.05):
    return pm.certify(pm.SparseRegressor(pm.Trend("auto"), loss="auto").fit(None, Y), None, Y, level=level)


def correlated(rng, count):
    return rng.normal(size=(200, count)) + rng.normal(size=(200, 1))


@pytest.mark.parametrize("order", [0, 1])
def test_a_contrast_is_the_t_statistic_of_its_hinge(rng, order):
    x, values, weights = np.sort(rng.random(30)), rng.normal(size=(2, 30)), rng.choice([0, 0.5, 1], (2, 30))
    z = WhitePanel(values, weights, x, np.array([False, True])).contrasts(slice(None), order)[0]
    for j in range(2):
        design = np.column_stack([x[:, None] ** np.arange(1 + (order or j)), (x >= x[14]) * (x - x[14]) ** order])
        covariance = np.linalg.inv(design.T * weights[j] @ design)
        size = (covariance @ design.T @ (weights[j] * values[j]))[-1]
        assert z[j, 14] == pytest.approx(size / np.sqrt(covariance[-1, -1]))


def test_factors_invert_the_correlation_of_the_series_that_are_seen(rng):
    factors = FactorModel.of(correlated(rng, 12).T)
    correlation = factors.own * (np.eye(12) + factors.loadings @ factors.loadings.T)
    assert np.abs(correlation - (np.eye(12) + 1) / 2).mean() < 0.1
    is_seen = np.column_stack([np.ones(12, bool), np.arange(12) < 7])
    z = rng.normal(size=(12, 2)) * is_seen
    solved = factors.solve(z, is_seen)
    np.testing.assert_allclose(solved[:, 0], np.linalg.solve(correlation, z[:, 0]))
    np.testing.assert_allclose(solved[:7, 1], np.linalg.solve(correlation[:7, :7], z[:7, 1]))


def test_a_change_too_small_for_any_series_is_found_in_all(rng):
    Y = correlated(rng, 40) + 0.3 * (T >= 90) * rng.choice([-1, 1], 40)
    ((first, last),) = verdict(Y).intervals.values()
    assert first <= 90 <= last < first + 30
    assert not any(verdict(y, 0.001 / 40).supported for y in Y.T)


def test_it_names_the_series_that_move_whatever_their_units_and_spans(rng):
    sizes, scales = np.array([2.5, -2, 0, 0, 0, 0]), 10.0 ** np.arange(-3, 3)
    Y = correlated(rng, 6) / 2 + (T >= 120) * sizes + np.sin(2 * np.pi * T / 12) * [0, 2, 2, 0, 0, 0]
    Y[:40, 0] = Y[170:, 1] = Y[rng.random(Y.shape) < 0.05] = np.nan
    series = verdict(Y * scales + 7).series
    (change,) = series.changes
    moves = sorted(move for move in change.moves if move.is_shown)
    assert change.earliest <= 120 <= change.latest and [move.series for move in moves] == [0, 1]
    assert all(move.lower < (sizes * scales)[move.series] < move.upper for move in moves)
    assert np.isnan(series.fitted[:40, 0]).all() and np.isfinite(series.fitted[45:165]).all()
    (same,) = verdict(Y[:, ::-1]).series.changes
    assert same[:4] == change[:4]


def test_a_shared_change_of_slope(rng):
    Y = rng.normal(size=(200, 15)) + T / 50 * rng.normal(size=15) + np.maximum(T - 110, 0) / 12 * rng.normal(size=15)
    (change,) = verdict(Y).series.changes
    assert change.kind == "slope" and change.earliest <= 110 <= change.latest


NOISES = {
    "correlated": lambda rng: correlated(rng, 10),
    "serial": lambda rng: lfilter([1], [1, -0.7], correlated(rng, 10), axis=0),
    "random walks": lambda rng: correlated(rng, 10).cumsum(axis=0),
    "trends": lambda rng: correlated(rng, 10) + T / 50 * rng.normal(size=10),
    "seasons": lambda rng: correlated(rng, 10) + 2 * np.sin(2 * np.pi * T / 24 + rng.normal(size=10)),
}


def test_series_without_a_change_seldom_show_one():
    false = [
        name
        for name, noise in NOISES.items()
        for seed in range(2)
        if verdict(noise(np.random.default_rng(seed))).supported
    ]
    assert len(false) <= 1, false


@pytest.mark.parametrize("rows", [1, 5, 13, 40])
def test_short_constant_and_sparse_series(rng, rows):
    Y = np.column_stack([np.full(rows, 3.0), rng.normal(size=(rows, 2)), np.append(np.full(rows - 1, np.nan), 1)])
    certificate = verdict(Y)
    assert not certificate.supported and (certificate.series.fitted[:, 0] == 3).all()
