"""Analysis, Fused and Trend."""

import cvxpy as cp
import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from oracle import Oracle, group, l1, simulate
from sklearn.base import clone
from test_absolute_loss_and_constraints import LOSSES

import parsimon as pm

P = 12
IDENTITY = np.eye(P)
CYCLES = [(0, 1), (1, 2), (2, 0), (2, 3), (3, 0), (5, 6), (6, 7), (7, 8), (8, 5), (9, 10)]  # 4 and 11 stand alone
POSITIONS = np.array([3, 0.5, 7, 1, 9, 4, 12, 6.5, 2, 10, 15, 8])
RANDOM = np.random.default_rng(1).normal(size=(15, 7)) @ np.random.default_rng(2).normal(size=(7, P))  # rank 7
PAIRS = [[2 * i, 2 * i + 1] for i in range(7)] + [[14]]


def incidence(edges):
    return np.array([IDENTITY[j] - IDENTITY[i] for i, j in edges])


def differences(order, x):
    D, x = np.eye(len(x))[np.argsort(x)], np.sort(x)
    for k in range(1, order + 1):
        D = np.diff(D, axis=0) * (k / (x[k:] - x[:-k]))[:, None]
    return np.diff(D, axis=0)


def of(D, inner=None):
    return lambda coef: (inner or l1())(D @ coef)


CHAIN = np.diff(IDENTITY, axis=0)
GRID = incidence(nx.convert_node_labels_to_integers(nx.grid_2d_graph(3, 4)).edges)
PENALTIES = {
    "chain": (pm.Fused(), of(CHAIN)),
    "sparse-chain": (pm.Fused(sparsity=0.5), of(np.vstack([CHAIN, 0.5 * IDENTITY]))),
    "grid": (pm.Fused(shape=(3, 4)), of(GRID)),
    "cycles": (pm.Fused(CYCLES), of(incidence(CYCLES))),
    "linear": (pm.Trend(), of(differences(1, np.arange(P)))),
    "uneven": (pm.Trend(2, POSITIONS), of(differences(2, POSITIONS))),
    "deficient": (pm.Analysis(RANDOM), of(RANDOM)),
    "grouped": (pm.Analysis(sp.csr_array(RANDOM), pm.Group(PAIRS)), of(RANDOM, group(PAIRS))),
    "stacked": (
        pm.Analysis(np.vstack([differences(1, np.arange(P)), IDENTITY])),
        of(np.vstack([differences(1, np.arange(P)), IDENTITY])),
    ),
    "weighted": (pm.Analysis(CHAIN, pm.L1(np.arange(11))), of(CHAIN, l1(np.arange(11)))),
}


@pytest.mark.parametrize("name", PENALTIES)
@pytest.mark.parametrize(("loss", "n"), [*((loss, 80) for loss in LOSSES), ("squared", 9)])
@pytest.mark.parametrize("constrained", [False, True])
def test_agrees_with_cvxpy(rng, name, loss, n, constrained):
    X, y = simulate(rng, loss, n, P)
    (penalty, expression), weights = PENALTIES[name], rng.uniform(0.5, 2, n)
    C = np.array([np.ones(P), np.arange(P) < 2]) if constrained else None
    options = {"penalty": penalty, "loss": loss, "sample_weight": weights, "constraints": C}
    path = pm.path(X, y, alphas=pm.alpha_max(X, y, **options) * np.array([1, 0.95, 0.2, 0.02]), **options)
    oracle = Oracle(X, y, loss, expression, weights=weights)
    oracle.assert_solves(path, [C @ oracle.coef == 0] if constrained else [])
    penalties = [expression(cp.Constant(coef.reshape(P, -1))).value for coef in path.coefs]
    assert penalties[0] < 1e-10 and penalties[1] > 1e-6


@pytest.mark.parametrize("name", PENALTIES)
@pytest.mark.parametrize("loss", ["squared", "absolute", "poisson"])
@pytest.mark.parametrize("missing", [False, True])
def test_signals_agree_with_cvxpy(rng, name, loss, missing):
    y, (penalty, expression) = rng.poisson(np.repeat([3, 20, 8], 4)) + 1.0, PENALTIES[name]
    weights = rng.uniform(0.5, 2, P) * ~np.isin(np.arange(P), [2, 7]) if missing else None
    options = {"penalty": penalty, "loss": loss, "sample_weight": weights}
    observed = np.where(weights > 0, y, np.nan) if missing else y
    path = pm.path(None, observed, alphas=pm.alpha_max(None, observed, **options) * np.array([1, 0.4, 0.02]), **options)
    Oracle(IDENTITY, y, loss, expression, weights=weights).assert_solves(path)
    assert path.intercepts.any() == (name in ("sparse-chain", "deficient", "grouped", "stacked"))


@given(
    seed=st.integers(0, 10_000),
    n=st.integers(8, 60),
    p=st.integers(2, 150),
    correlation=st.sampled_from([0, 0.9, 0.999]),
    penalty=st.sampled_from([pm.Fused(), pm.Fused(sparsity=1), pm.Trend(0), pm.Trend(1), pm.Trend(2)]),
    loss=st.sampled_from(["squared", "squared", "poisson"]),
)
def test_any_small_problem_is_solved(seed, n, p, correlation, penalty, loss):
    X, y = simulate(np.random.default_rng(seed), "poisson", n, p, correlation)
    assert pm.path(X, y + 1, penalty=penalty, loss=loss, alphas=8).gaps.max() <= 1e-8


@pytest.mark.parametrize("penalty", [pm.Trend(3), pm.Analysis(np.diff(np.eye(2000), 4, axis=0))])
def test_fourth_differences_at_2000_points(rng, penalty):
    y = np.sin(8 * np.linspace(0, 1, 2000)) + 0.3 * rng.normal(size=2000)
    cold = pm.SparseRegressor(penalty, 1e6 / 2000).fit(None, y)
    warm = pm.path(None, y, penalty=penalty, alphas=np.geomspace(1e9, 1e6, 10) / 2000)
    assert 0 < len(cold.structure_) < 20 and cold.gap_ <= 1e-8
    np.testing.assert_allclose(warm.coefs[-1], cold.coef_, atol=1e-6)


def test_a_large_general_matrix(rng):
    p = 1500
    D = sp.vstack([sp.diags_array([1.0, -2, 1], offsets=[0, 1, 2], shape=(p - 2, p)), 0.1 * sp.eye_array(p)])
    X = rng.normal(size=(40, p))
    y = X[:, 100:200].sum(axis=1) + rng.normal(size=40)
    for design, target, alpha in [
        (X, y, 2.0),
        (None, np.maximum(np.sin(np.arange(p) / 100), 0) + rng.normal(size=p) / 9, 1e-3),
    ]:
        model = pm.SparseRegressor(pm.Analysis(D), alpha, fit_intercept=False).fit(design, target)
        assert model.gap_ <= 1e-8 and 0 < np.count_nonzero(model.coef_) < p


def test_ways_to_give_a_graph_agree(rng):
    X, y = simulate(rng, "squared", 50, P)
    frame, graph = pd.DataFrame(X).add_prefix("x"), nx.Graph(CYCLES)
    graph.add_nodes_from(range(P))
    expected = pm.SparseRegressor(pm.Fused(CYCLES), 0.1).fit(X, y)
    adjacency, named = nx.to_scipy_sparse_array(graph, range(P)), nx.relabel_nodes(graph, lambda j: f"x{j}")
    for edges in (np.array(CYCLES), graph, adjacency, sp.triu(adjacency), sp.tril(adjacency), named, list(named.edges)):
        np.testing.assert_allclose(
            pm.SparseRegressor(pm.Fused(edges), 0.1).fit(frame, y).coef_, expected.coef_, atol=1e-9
        )
    assert len(expected.structure_) == len(np.unique(expected.coef_)) < P
    assert all((expected.coef_[region.members] == region.value).all() for region in expected.structure_)


@pytest.mark.parametrize("rule", ["ebic", "cv-1se"])
def test_rules_find_a_step_and_a_knot(rng, rule):
    t = np.arange(300)
    steps = pm.SparseRegressor(pm.Fused(), rule).fit(None, 3.0 * (t >= 120) + 0.3 * rng.normal(size=300))
    assert 120 in [segment.first for segment in steps.structure_] and (rule != "ebic" or len(steps.structure_) == 2)
    bend = pm.SparseRegressor(pm.Trend(x=t / 7), rule).fit(None, np.abs(t - 100) / 10 + 0.3 * rng.normal(size=300))
    assert min(abs(7 * knot - 100) for knot in bend.structure_) < 5 and len(bend.structure_) < 8
    assert np.abs(bend.predict(None) - np.abs(t - 100) / 10).mean() < 0.4


def test_an_image_keeps_its_shape(rng):
    truth = np.kron([[0, 3], [6, 0]], np.ones((8, 10)))
    model = pm.SparseRegressor(pm.Fused(shape=truth.shape), "ebic").fit(
        None, truth + 0.2 * rng.normal(size=truth.shape)
    )
    assert model.predict(None).shape == truth.shape and len(model.structure_) == 4


@pytest.mark.parametrize("order", [0, 1, 2])
@pytest.mark.parametrize("with_design", [False, True])
def test_unsorted_and_repeated_positions(rng, order, with_design):
    x = rng.integers(0, 10, 25).astype(float) ** 1.3
    X = rng.normal(size=(40, 25)) if with_design else np.eye(25)
    y, distinct, place = X @ np.abs(x - 8) + rng.normal(size=len(X)), *np.unique(x, return_inverse=True)
    model = pm.SparseRegressor(pm.Trend(order, x), 0.05, fit_intercept=False).fit(X if with_design else None, y)
    oracle = Oracle(X @ np.eye(len(distinct))[place], y, "squared", of(differences(order, distinct)), intercept=False)
    oracle.solve(0.05)
    np.testing.assert_allclose(model.coef_, oracle.coef.value[place, 0], atol=1e-5)
    assert set(model.structure_) <= set(x)


def test_dates_count_in_days(rng):
    days, y = np.sort(rng.choice(400, 50, replace=False)), rng.normal(size=50)
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")
    by_date, by_day = (pm.SparseRegressor(pm.Trend(x=x), 0.1).fit(None, y) for x in (dates, days))
    np.testing.assert_allclose(by_date.coef_, by_day.coef_)
    assert [(knot - dates[0]).days + days[0] for knot in by_date.structure_] == by_day.structure_


@pytest.mark.parametrize("name", PENALTIES)
@pytest.mark.parametrize("with_design", [False, True])
def test_certificate(rng, name, with_design):
    X, y = simulate(rng, "squared", 50, P) if with_design else (None, np.repeat([0, 3, 0], 4) + rng.normal(size=P))
    model = pm.SparseRegressor(PENALTIES[name][0], fit_intercept=with_design)
    model.set_params(alpha=pm.alpha_max(X, y, penalty=model.penalty, fit_intercept=with_design) / 3).fit(X, y)
    certificate = pm.certify(model, X, y)
    assert certificate.unique and certificate.gap <= 1e-8 and 0 <= certificate.margin <= 1

    def pattern(alpha):
        fitted = clone(model).set_params(alpha=alpha).fit(X, y)
        return [np.ravel(item[:-1]).tolist() if isinstance(item, tuple) else item for item in fitted.structure_]

    low, high = certificate.alpha_interval
    assert pattern(max(low * 1.0001, 1e-6)) == pattern(model.alpha_) == pattern(high * 0.9999) != pattern(high * 1.003)


def test_a_gap_in_a_step_is_not_unique():
    y, weights = np.array([0, 0, np.nan, 5, 5.0]), np.array([1, 1, 0, 1, 1])
    model = pm.SparseRegressor(pm.Fused(), 0.1).fit(None, y, weights)
    assert model.coef_[2] == model.coef_[1] and not pm.certify(model, None, y).unique


@pytest.mark.parametrize(
    ("penalty", "message"),
    [
        (pm.Analysis(np.eye(5)), r"D has shape \(5, 5\), but needs 12 columns"),
        (pm.Analysis(CHAIN, pm.L1([1, 2])), "D has 11 rows"),
        (pm.Analysis(CHAIN, pm.OSCAR()), "Analysis takes L1"),
        (pm.Fused([(0, 12)]), "missing node.*12"),
        (pm.Fused(np.array([(0, 12)])), "node 12"),
        (pm.Fused([("a", "b")]), "missing node.*'a'"),
        (pm.Fused(shape=(5, 2)), "holds 10 coefficients, but there are 12"),
        (pm.Trend(x=[1, 2]), "x has shape"),
        (pm.Trend(-1), "must be a whole number"),
        (pm.Fused(), "Neither X nor the penalty pins down"),
        (pm.Analysis(RANDOM[:1]), "Neither X nor the penalty pins down"),
    ],
)
def test_bad_input_names_its_cause(rng, penalty, message):
    X, y = simulate(rng, "squared", 10, P)
    with pytest.raises(ValueError, match=message):
        pm.path(X - X.mean(axis=1, keepdims=True), y, penalty=penalty)


@pytest.mark.parametrize("alpha", ["ebic", "cv", 1e-12, 0.05])
@pytest.mark.parametrize("loss", ["squared", "absolute"])
@pytest.mark.parametrize("order", [1, 2])
def test_a_signal_that_the_empty_model_fits(alpha, loss, order):
    model = pm.SparseRegressor(pm.Trend(order), alpha, loss=loss).fit(None, np.arange(20.0) / 3)
    np.testing.assert_allclose(model.predict(None), np.arange(20.0) / 3, atol=1e-9)
    assert not model.structure_


def test_a_noise_bound_that_the_empty_model_meets(rng):
    X, Y = rng.normal(size=(40, 6)), rng.normal(size=(40, 2))
    model = pm.SparseRegressor(pm.Trend(), noise_bound=10).fit(X, Y)
    assert model.structure_ == [[], []] and model.gap_ == 0


@pytest.mark.parametrize("name", ["sparse-chain", "deficient", "grouped"])
@pytest.mark.parametrize("loss", ["absolute", "multinomial"])
def test_units_do_not_matter(rng, name, loss):
    (X, y), options = simulate(rng, loss, 41, P), {"penalty": PENALTIES[name][0], "loss": loss}
    small, plain = pm.path(X * 1e-7, y, alphas=[4e-9], **options), pm.path(X, y, alphas=[0.04], **options)
    np.testing.assert_allclose(*(np.diff(X @ coef) for coef in (small.coefs[0] * 1e-7, plain.coefs[0])), atol=1e-4)


def test_a_shift_of_all_classes_is_no_second_solution(rng):
    X, y = simulate(rng, "multinomial", 80, 6)
    assert pm.certify(pm.SparseClassifier(pm.Fused(), 0.03).fit(X, y), X, y).unique
