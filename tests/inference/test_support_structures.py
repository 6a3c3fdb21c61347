"""Support for change points, regions, ranks and edges, against planted truths."""

import json

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import parsimon as pm
from parsimon.inference.support.assess import assess
from parsimon.inference.support.finding import Fitted, support_record
from parsimon.inference.support.rate import ErrorRate


def support(model, X, y=None, sample_weight=None):
    return assess(Fitted.of(model.fit(X, y, sample_weight=sample_weight), X, y), ErrorRate(0.05)).support


def assert_located(found, truth):
    assert len(found.supported) == len(truth)
    for change, where in zip(found.supported, truth, strict=True):
        first, last = found.intervals[change]
        assert first <= min(change, where) <= max(change, where) <= last


STEPS = np.repeat([0.0, 3, 1], [40, 30, 50])


@pytest.mark.parametrize("penalty", [pm.Fused(), pm.Fused(sparsity=0.05), pm.Trend(0)])
@pytest.mark.parametrize("loss", ["squared", "absolute", "poisson"])
def test_change_points_of_a_signal(penalty, loss):
    rng = np.random.default_rng(0)
    y = rng.poisson(np.exp(1 + STEPS)) if loss == "poisson" else STEPS + 0.5 * rng.normal(size=120)
    certificate = pm.certify(pm.SparseRegressor(penalty, 0.012, loss=loss).fit(None, y), None, y)
    assert_located(certificate, [40, 70])
    assert certificate.verdict == "partly supported"
    assert json.loads(json.dumps(support_record(certificate)))["intervals"][0] == list(
        certificate.intervals[certificate.supported[0]]
    )


def test_intervals_hold_a_true_change_at_the_level():
    false = 0
    for seed in range(100):
        y = STEPS / 2 + np.random.default_rng(seed).normal(size=120)
        found = support(pm.SparseRegressor(pm.Fused(), 0.005), None, y)
        false += any(not (first <= 40 <= last or first <= 70 <= last) for first, last in found.intervals.values())
    assert false <= 5


def test_an_outlier_is_no_change_and_a_clean_step_is():
    y = np.random.default_rng(1).normal(size=120)
    y[50] = 12
    assert support(pm.SparseRegressor(pm.Fused(), 0.01), None, y).verdict == "unsupported"
    assert support(pm.SparseRegressor(pm.Fused(), 0.01), None, STEPS).supported == [40, 70]


@pytest.mark.parametrize("order", [1, 2])
def test_knots_at_uneven_positions_with_missing_points(order):
    rng = np.random.default_rng(2)
    x, weights = np.round(rng.uniform(0, 10, 400), 2), rng.integers(0, 3, 400)
    y = (
        1e3
        + 5 * x**order
        + 3 * np.maximum(x - 6, 0) ** order
        + 0.2 * rng.normal(size=400) / np.sqrt(np.maximum(weights, 1))
    )
    assert_located(support(pm.SparseRegressor(pm.Trend(order, x), 1e-3), None, y, weights), [6])


def test_changes_in_the_coefficients_of_a_design():
    rng = np.random.default_rng(3)
    X, coef = rng.normal(size=(300, 30)), np.repeat([0.0, 1, -0.5], 10)
    y = X @ coef + rng.normal(size=300)
    assert_located(support(pm.SparseRegressor(pm.Fused(), 0.02), X, y), [10, 20])
    assert_located(support(pm.SparseClassifier(pm.Fused(), 0.01), X, y > 0), [10, 20])
    assert_located(support(pm.SparseRegressor(pm.Fused(), 0.02), X, np.column_stack([y, -y])), [10, 20])
    assert_located(support(pm.SparseRegressor(pm.Analysis(np.diff(np.eye(30), axis=0)), 0.02), X, y), [9, 19])
    bent = X @ np.abs(np.arange(30) - 12) / 10 + rng.normal(size=300)
    assert_located(support(pm.SparseRegressor(pm.Trend(), 0.02), X, bent), [12])


@pytest.mark.parametrize("has_design", [False, True])
def test_regions_of_an_image(has_design):
    rng, image = np.random.default_rng(4), np.pad(np.full((4, 4), 3.0), 2).ravel()
    X = rng.normal(size=(200, 64)) if has_design else None
    noise, model = 0.3 * rng.normal(size=200 if has_design else 64), pm.SparseRegressor(pm.Fused(shape=(8, 8)), 0.002)
    y = (X @ image if has_design else image) + noise
    certificate = pm.certify(model.fit(X, y), X, y)
    assert len(certificate.supported) == 16
    assert all(image[i] != image[j] for i, j in certificate.supported)
    assert len(certificate.suspects)
    assert support(model, X, noise).verdict == "unsupported"


def test_groups_of_rows_of_any_d():
    rng = np.random.default_rng(5)
    X = rng.normal(size=(200, 13))
    y = X @ np.repeat([0.0, 2], [5, 8]) + rng.normal(size=200)
    model = pm.SparseRegressor(pm.Analysis(np.diff(np.eye(13), axis=0), pm.Group(np.arange(12) // 3)), 0.01)
    found = support(model, X, y)
    assert found.supported == [1]
    assert sorted(found.supported + found.suspects) == model.structure_


@pytest.mark.parametrize("rank", [0, 2])
@pytest.mark.parametrize("kind", ["tall", "wide", "trace", "classes", "completion", "denoising"])
def test_rank(kind, rank):
    rng = np.random.default_rng(6)

    def low(rows, columns):
        return np.linalg.qr(rng.normal(size=(rows, rank)))[0] @ np.linalg.qr(rng.normal(size=(columns, rank)))[0].T

    X, model = rng.normal(size=(400, 8)), pm.SparseRegressor(pm.Nuclear(), 0.05)
    if kind in ("tall", "wide"):
        X = X if kind == "tall" else rng.normal(size=(80, 100))
        y = 4 * X @ low(X.shape[1], 6) + rng.normal(size=(len(X), 6)) * np.linspace(0.5, 1.5, 6)
    elif kind == "trace":
        X, model = rng.normal(size=(300, 30)), pm.SparseRegressor(pm.Nuclear((6, 5)), 0.03)
        y = 2 * X @ low(6, 5).ravel() + rng.normal(size=300)
    elif kind == "classes":
        y, model = (3 * X @ low(8, 5) + rng.gumbel(size=(400, 5))).argmax(1), pm.SparseClassifier(pm.Nuclear(), 0.01)
    elif kind == "completion":
        X, at, model = None, np.nonzero(rng.random((40, 30)) < 0.6), pm.SparseRegressor(pm.Nuclear(), 0.008)
        y = sp.coo_array(((40 * low(40, 30) + rng.normal(size=(40, 30)))[at], at))
    else:
        X, y, model = None, 30 * low(20, 12) + rng.normal(size=(20, 12)), pm.SparseRegressor(pm.Nuclear(), 0.2)
    found = support(model, X, y)
    assert found.supported.tolist() == list(range(rank))
    assert found.suspects.tolist() == list(range(rank, model.structure_.rank)) != []


def chain(seed, rows=500, nodes=7):
    X = np.random.default_rng(seed).normal(size=(rows, nodes))
    for j in range(1, nodes):
        X[:, j] += 0.7 * X[:, j - 1]
    return X


CHAIN = [(j, j + 1) for j in range(6)]


def test_edges_of_a_gaussian_graph():
    X = chain(7)
    model = pm.GraphicalLasso(0.03).fit(X)
    certificate = pm.certify(model, X)
    assert sorted(certificate.supported) == CHAIN
    assert sorted(certificate.supported + certificate.suspects) == sorted(model.structure_)
    assert any(text.startswith("explained by") for text in certificate.reasons.values())
    assert str(certificate).startswith("There is signal")
    assert (
        sorted(support(pm.GraphicalLasso(0.03, covariance="precomputed", n_samples=500), np.cov(X.T)).supported)
        == CHAIN
    )
    assert support(pm.GraphicalLasso(0.02, nodes=list("aabbccd")), X).verdict == "partly supported"
    assert sorted(support(pm.GraphicalLasso(0.02, nodes=list("aabbccd")), X).supported) == [
        ("a", "b"),
        ("b", "c"),
        ("c", "d"),
    ]


def test_a_matrix_without_a_sample_size_is_not_tested():
    found = support(pm.GraphicalLasso(0.03, covariance="precomputed"), np.cov(chain(8).T))
    assert found.verdict == "unsupported"
    assert "n_samples" in found.sentences()[0]


def test_an_edge_to_one_of_two_copies_has_a_twin():
    X = chain(9, nodes=3)
    X[:, 2] = X[:, 1] + 0.01 * np.random.default_rng(0).normal(size=500)
    found = support(pm.GraphicalLasso(0.05), X)
    assert found.supported == [(1, 2)]
    assert [(0, 1), (0, 2)] in list(map(sorted, found.twins))


def test_edges_of_a_mixed_graph():
    rng, X = np.random.default_rng(10), chain(10, nodes=3)
    frame = pd.DataFrame(X, columns=list("abc"))
    frame["kind"] = np.array(list("xyz"))[(np.outer(X[:, 0], [-1, 0, 1]) + rng.gumbel(size=(500, 3))).argmax(1)]
    frame["flag"], frame["coin"] = 2 * (frame["kind"] == "y") + rng.logistic(size=500) > 1, rng.random(500) < 0.5
    found = support(pm.MixedGraphicalModel(0.03), frame)
    assert sorted(found.supported) == [("a", "b"), ("a", "kind"), ("b", "c"), ("kind", "flag")]
    assert found.suspects
