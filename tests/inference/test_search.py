"""The compiled least squares against NumPy's, and the sampler against a sum over all models."""

import math
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import parsimon as pm
from parsimon.inference.support import stand_ins
from parsimon.inference.support.pool import Pool, Stepwise
from parsimon.inference.support.rate import ErrorRate


def log_volume(X, Y):
    residuals = Y - X @ np.linalg.lstsq(X, Y, rcond=1e-9)[0]
    return np.linalg.slogdet(residuals.T @ residuals)[1]


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 10**6), st.sampled_from([1, 3]))
def test_gains_are_wilks_ratios_after_any_joins_and_leaves(seed, responses):
    rng, starts = np.random.default_rng(seed), np.cumsum([1, 1, 1, 1, 2, 3, 3])
    X, Y = rng.normal(size=(40, 12)), rng.normal(size=(40, responses))
    X[:, 4], X[:, 11] = X[:, 1] - X[:, 2], X[:, 0]  # spanned by two other parts, and by the fixed column
    Y += 2 * X[:, 3:4]
    model, members = (
        Stepwise(Pool(X.T @ X, X.T @ Y, Y.T @ Y, np.arange(6), starts, np.arange(12), None), starts[:0], 6, 40, 0),
        set(),
    )
    for part in rng.integers(6, size=9).tolist():
        (model.leave if part in members else model.join)(part)
        members ^= {part}

    def columns(parts):
        return X[:, [0, *(j for part in parts for j in range(*starts[part : part + 2]))]]

    for part, (fall, rank) in enumerate(zip(*model.gains(), strict=True)):
        smaller, larger = columns(members), columns({*members, part})
        assert fall == pytest.approx(40 * (log_volume(smaller, Y) - log_volume(larger, Y)), abs=1e-6)
        assert rank == np.linalg.matrix_rank(larger) - np.linalg.matrix_rank(smaller)


def test_the_probabilities_of_twins_are_those_of_the_stated_model(rng, monkeypatch):
    monkeypatch.setattr(stand_ins, "_SWEEPS", 4000)
    n, X = 400, rng.normal(size=(400, 7))
    X[:, 1:4] = X[:, :1] + 0.12 * X[:, 1:4]
    y = 0.5 * X[:, 0] + rng.normal(size=n)
    certificate = pm.certify(pm.SparseRegressor(alpha=0.05).fit(X, y), X, y)
    price = n * math.log1p(stats.f.isf(0.025 / 7, 1, n - 2) / (n - 2))
    (twins,), (chances,) = certificate.twins, certificate.probabilities
    likeness, exact = np.abs(np.corrcoef(X.T)[twins[0]]), np.zeros(7)
    for members in (each for size in range(1, 5) for each in combinations(range(7), size)):
        deviance = n * log_volume(np.c_[np.ones(n), X[:, members]], y[:, None] / np.linalg.norm(y))
        weight = math.factorial(len(members)) * math.exp(-(1 - 2 / n) * (deviance + price * len(members)) / 2)
        exact[max(members, key=likeness.__getitem__)] += weight
    assert set(twins) <= {0, 1, 2, 3} and sum(chances) >= 0.95
    assert chances == pytest.approx(exact[twins] / exact.sum(), abs=0.01)


def test_sets_are_alike_and_hold_a_true_column():
    sets = []
    for seed in range(25):
        rng = np.random.default_rng(seed)
        X = np.repeat(rng.normal(size=(150, 30)), 5, axis=1) + 0.2 * rng.normal(size=(150, 150))
        y = 0.6 * X[:, [0, 50, 100]].sum(axis=1) + rng.normal(size=150)
        for twins in pm.certify(pm.SparseRegressor(alpha=0.1).fit(X, y), X, y).twins:
            assert np.abs(np.corrcoef(X[:, twins].T)).min() >= 0.5
            sets.append(not {0, 50, 100}.isdisjoint(twins))
    assert len(sets) > 50 and np.mean(sets) >= 0.95


def test_signal_among_unlike_columns_is_unlocated_and_is_kept_for_prediction():
    found = []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        X = 0.55 * rng.normal(size=(60, 1)) + rng.normal(size=(60, 400))
        y = X.mean(axis=1) + 0.4 * rng.normal(size=60)
        model = pm.SupportedModel(pm.SparseRegressor(alpha=0.05)).fit(X, y)
        assert all(np.abs(np.corrcoef(X[:, twins].T)).min() >= 0.5 for twins in model.support_.twins)
        assert model.coef_[model.support_.unlocated].all()
        found.append(len(model.support_.unlocated) and "cannot be located" in "".join(model.support_.sentences()))
    assert sum(found) >= 6


def test_an_impostor_that_the_prior_prefers_is_not_supported():
    false = 0
    for seed in range(15):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(200, 500))
        X[:, 5] = X[:, :5].sum(axis=1) / np.sqrt(5) + X[:, 5] / 3
        y = 0.5 * X[:, :5].sum(axis=1) + rng.normal(size=200)
        false += 5 in pm.certify(pm.SparseRegressor(alpha=0.1).fit(X, y), X, y).supported
    assert false <= 1


def test_without_rivals_the_rate_is_benjamini_and_hochbergs(rng):
    chances = np.append(rng.random(80), 10 ** rng.uniform(-6, -2, 20))
    expected = stats.false_discovery_control(chances) <= 0.75 * 0.1
    assert (ErrorRate(0.1, is_fdr=True).passes(chances, np.zeros(100), 100) == expected).all()


def test_a_false_discovery_rate_finds_more_and_holds():
    false, found, strictly = [], 0, 0
    for seed in range(8):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(400, 200))
        y = 0.2 * X[:, :30].sum(axis=1) + rng.normal(size=400)
        model = pm.SparseRegressor(alpha=0.04).fit(X, y)
        certificate = pm.certify(model, X, y, fdr=0.1)
        false.append(np.mean(certificate.supported >= 30))
        found, strictly = found + len(certificate.supported), strictly + len(pm.certify(model, X, y).supported)
    assert np.mean(false) <= 0.1 and found > 1.4 * strictly
    assert certificate.fdr == 0.1 and "false discovery rate of 0.1" in str(certificate)
    with pytest.raises(ValueError, match="fdr"):
        pm.certify(model, X, y, fdr=1.0)


def test_edges_take_a_false_discovery_rate(rng):
    X = rng.normal(size=(300, 40))
    X[:, 1::2] += 0.22 * X[:, ::2]
    model, truth = pm.GraphicalLasso(alpha=0.08).fit(X), {(j, j + 1) for j in range(0, 40, 2)}
    strict, lenient = ({*pm.certify(model, X, **rate).supported} for rate in ({}, {"fdr": 0.1}))
    assert strict < lenient and len(lenient - truth) <= 0.2 * len(lenient)


def test_a_marker_that_adds_nothing_is_redundant_even_where_classes_nearly_separate(rng):
    X = rng.normal(size=(150, 200))
    X[:, 1] = X[:, 0] + 0.6 * X[:, 1]
    y = 6 * X[:, 0] + rng.logistic(size=150) > 0
    certificate = pm.certify(pm.SparseClassifier(pm.L1(l1_ratio=0.2), alpha=0.1).fit(X, y), X, y)
    assert certificate.supported.tolist() == [0] and certificate.reasons[1] == "explained by 0"


def test_a_column_just_short_of_the_threshold_is_not_explained_away(rng):
    X = rng.normal(size=(500, 100))
    X[:, 1] += X[:, 0]
    basis, noise = np.c_[np.ones(500), X[:, :2]], rng.normal(size=500)
    noise -= basis @ np.linalg.lstsq(basis, noise)[0]
    y = X[:, 0] + 3.2 * np.sqrt(noise.var() * np.linalg.inv(basis.T @ basis)[2, 2]) * X[:, 1] + noise
    certificate = pm.certify(pm.SparseRegressor(alpha=0.1).fit(X, y), X, y)
    assert certificate.reasons[1] == "falls short of the threshold" and "Do not rely" not in str(certificate)
