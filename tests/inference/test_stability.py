import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog
from sklearn.linear_model import lars_path

import parsimon as pm
from parsimon.engine.solution import Limits
from parsimon.inference.selectable import Selectable, first_to_enter
from parsimon.inference.stability import chance_bound, complementary_halves

LASSO = pm.SparseRegressor()


@given(st.integers(0, 10**6), st.booleans(), st.booleans(), st.integers(1, 14))
def test_the_first_columns_are_those_of_lars(seed, intercept, standardize, most):
    rng = np.random.default_rng(seed)
    X = (rng.normal(size=(40, 25)) + 2 * rng.normal(size=(40, 1))) * rng.uniform(0.5, 2, 25) + 1
    y, weights, counts = (
        X[:, :4] @ [2, -2, 1, -1] + rng.normal(size=40),
        rng.uniform(0.5, 2, 25),
        rng.integers(1, 4, 40),
    )
    model = pm.SparseRegressor(pm.L1(weights), fit_intercept=intercept, standardize=standardize)
    rows = np.arange(0, 40, 2)
    found = first_to_enter(Selectable(model.problem(X, y, sample_weight=counts), None), rows, most, Limits(), 0.0)
    A, b = X[rows].repeat(counts[rows], axis=0), y[rows].repeat(counts[rows])
    A = (A - intercept * A.mean(axis=0)) / weights / A.std(axis=0) ** standardize
    knots = lars_path(A, b - intercept * b.mean(), method="lasso")[2]
    supports = [np.flatnonzero(np.abs(middle) > 1e-12) for middle in (knots[:, 1:] + knots[:, :-1]).T]
    assert sorted(found) == list(next(support for support in supports if len(support) == most))


def test_the_general_path_agrees_with_the_lassos_own(base):
    X, y = base
    for alpha in ("cv", 0.8):
        dense, sparse = (
            pm.stability(pm.SparseRegressor(alpha=alpha), A, y, subsamples=40) for A in (X, sp.csr_array(X))
        )
        assert np.abs(dense.frequencies - sparse.frequencies).max() <= (0.08 if alpha == "cv" else 0)


def test_awkward_columns(base):
    X, y = base
    plain = pm.stability(LASSO, X, y, max_selected=4)
    assert plain.selected.tolist() == plain.names == [0, 1, 2] and "impostor" in str(plain)
    assert np.array_equal(pm.stability(LASSO, X * 1e-6 + 10, y + 1e6, max_selected=4).frequencies, plain.frequencies)
    padded = pm.stability(LASSO, np.column_stack([X, X[:, 0], np.full(100, 0.1)]), y, max_selected=4).frequencies
    assert np.allclose(padded[1:20], plain.frequencies[1:]) and (padded[0] + padded[20], padded[21]) == (1, 0)
    assert not pm.stability(LASSO, X, np.full(100, 0.1)).frequencies.any()
    assert "standardize=True" in str(pm.stability(LASSO, X * np.arange(1, 21) ** 2, y))


@pytest.mark.parametrize(("budget", "correlation"), [(1.0, 0.0), (0.2, 0.0), (1.0, 0.6)])
def test_pure_noise_stays_within_the_budget(budget, correlation, rng):
    counts = []
    for _ in range(60):
        X = rng.normal(size=(100, 30)) + np.sqrt(correlation / (1 - correlation)) * rng.normal(size=(100, 1))
        found = pm.stability(LASSO, X, rng.normal(size=100), false_positives=budget)
        assert found.bound <= budget and found.frequencies.sum() <= found.max_selected + 1e-9
        counts.append(len(found.selected))
    assert np.mean(counts) <= budget


@pytest.mark.parametrize("votes", [12, 14, 15, 16, 18, 20])
def test_the_bound_covers_the_worst_unimodal_distribution(votes):
    """Of the share of 10 pairs that agree, whose mean is at most the square of the selection probability."""
    shares, steps, worst = np.arange(11) / 10, np.diff(np.eye(11), axis=0), 0.0
    for mode in range(11):
        shape = steps * np.where(np.arange(10) < mode, -1, 1)[:, None]
        tail = -1.0 * (np.arange(11) >= votes - 10)
        result = linprog(tail, np.vstack([shape, shares]), [0] * 10 + [0.1**2], np.ones((1, 11)), [1])
        worst = max(worst, -result.fun if result.success else 0)
    assert 100 * worst <= chance_bound(10, 100, votes, 20, True) + 1e-9
    assert chance_bound(10, 100, votes, 20, False) == pytest.approx(1 / (votes / 10 - 1))


def test_an_impostor_is_stable(rng):
    X = rng.normal(size=(1000, 10))
    X[:, 2] = 2 / 3 * (X[:, 0] + X[:, 1]) + X[:, 2] / 3
    assert 2 in pm.stability(LASSO, X, 2 * X[:, 0] + 3 * X[:, 1] + rng.normal(size=1000)).selected


def test_the_answer_hardly_moves_with_the_seed_and_not_at_all_with_threads(rng):
    X = rng.normal(size=(120, 200))
    y = X[:, :5] @ [2, -2, 2, -2, 2] + rng.normal(size=120)
    assert all(pm.stability(LASSO, X, y, random_state=seed).names == [0, 1, 2, 3, 4] for seed in range(5))
    for model in (LASSO, pm.SparseRegressor(pm.SLOPE())):
        one, two = (pm.stability(model, X, y, subsamples=10, n_jobs=jobs).frequencies for jobs in (1, 2))
        assert np.array_equal(one, two)


@pytest.mark.parametrize("penalty", [None, pm.Group(np.arange(20) // 2)])
def test_weights_travel_with_their_rows(penalty, base, rng):
    X, y = base
    junk = rng.normal(size=(100, 20))
    order = np.arange(200).reshape(2, -1).T.ravel()
    both, target = np.vstack([X, junk])[order], np.append(y, 5 * junk[:, 10])[order]
    model = pm.SparseRegressor(penalty, 0.01)
    alone = pm.stability(model, X, y, subsamples=20)
    model.fit(both, target, sample_weight=np.tile([1, 0], 100))
    assert np.array_equal(pm.stability(model, both, target, subsamples=20).frequencies, alone.frequencies)
    light = pm.stability(model, both, target, subsamples=20, sample_weight=np.tile([1, 1e-6], 100))
    assert light.names[:2] == [0, 1] and light.frequencies[10 if penalty is None else 5] < 0.5


def test_cluster_ids_travel_with_their_rows(base):
    X, y = base
    copies = np.tile(np.arange(100), 4)
    found = pm.stability(LASSO, X[copies], y[copies], groups=copies)
    assert np.array_equal(found.frequencies, pm.stability(LASSO, X, y).frequencies)


def test_halves_are_disjoint_and_share_each_class(rng):
    classes = (np.arange(41) < 6) * 1
    halves = [np.flatnonzero(np.unpackbits(half)) for half in complementary_halves(41, classes, 20, rng)]
    for first, second in zip(halves[::2], halves[1::2], strict=True):
        assert len(first) == len(second) == 20 and not np.intersect1d(first, second).size
        assert abs(classes[first].sum() - classes[second].sum()) <= 1


def test_features_groups_and_categories_by_name(rng):
    frame = pd.DataFrame(rng.normal(size=(300, 24))).add_prefix("x")
    y = 2 * frame["x4"] - 2 * frame["x5"] + rng.normal(size=300)

    def names(model, X=frame, target=y):
        return pm.stability(model, X, target, subsamples=20, max_selected=2).names

    for penalty in (pm.SLOPE(), pm.L1(l1_ratio=0.5)):
        assert names(pm.SparseRegressor(penalty)) == ["x4", "x5"]
    assert names(pm.SparseRegressor(loss="absolute")) == names(pm.SparseClassifier(), target=y > 0) == ["x4", "x5"]
    assert names(pm.SparseRegressor(constraints=np.ones((1, 24)))) == ["x4", "x5"]
    assert names(pm.SparseClassifier(pm.Group()), target=np.digitize(y, [-1, 1, np.sort(y)[-1]])) == ["x4", "x5"]
    assert names(pm.SparseRegressor(pm.Group([f"g{j // 3}" for j in range(24)], {"g0": 0}), 0.3)) == ["g1"]
    assert names(pm.SparseRegressor(pm.L1({"x4": 0}), 0.3)) == ["x5"]
    kinds = frame.assign(x4=pd.cut(frame["x4"], [-9, -0.5, 0.5, 9], labels=list("abc")))
    assert names(LASSO, kinds) == ["x4", "x5"]


def test_change_points_and_knots(rng):
    steps = np.repeat([0.0, 3, 1, 4], 100) + 0.3 * rng.normal(size=400)
    found = pm.stability(pm.SparseRegressor(pm.Fused()), None, steps, subsamples=40)
    assert {100, 200, 300} <= set(found.names) and found.kinds["bound"] == "estimate"
    assert all(abs(name - round(name, -2)) <= 1 for name in found.names)
    bent = np.abs(np.arange(200) - 60) / 10 + 0.1 * rng.normal(size=200)
    (window,) = pm.stability(pm.SparseRegressor(pm.Trend(), 0.05), None, bent, subsamples=10, max_selected=3).names
    assert window[0] <= 60 <= window[1]
    X, truth = rng.normal(size=(200, 20)), np.repeat([0.0, 2], 10)
    y, options = X @ truth + rng.normal(size=200), {"subsamples": 10, "max_selected": 1}
    assert pm.stability(pm.SparseRegressor(pm.Fused()), X, y, **options).names == [10]
    assert pm.stability(pm.SparseRegressor(pm.Analysis(np.diff(np.eye(20), axis=0))), X, y, **options).names == [9]


@pytest.mark.parametrize("model", [pm.GraphicalLasso(), pm.MixedGraphicalModel()])
def test_edges(model, rng):
    frame = pd.DataFrame(rng.normal(size=(300, 10)), columns=list("abcdefghij"))
    frame["b"] += frame["a"]
    frame["f"] -= frame["e"]
    frame["j"] = np.arange(300) == 0  # constant in one half of each pair
    frame["j"] *= 1.0
    if isinstance(model, pm.MixedGraphicalModel):
        frame["f"] = pd.cut(frame["f"], [-9, -1, 1, 9], labels=list("xyz"))
    found = pm.stability(model, frame, subsamples=20, false_positives=0.3)
    assert found.names == [("a", "b"), ("e", "f")] and found.selected.tolist() == [[0, 1], [4, 5]]
    assert found.frequencies[1, 0] == found.frequencies[0, 1] == 1 and found.candidates == 45


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"false_positives": 0}, "false_positives"),
        ({"false_positives": 1e-6}, "cannot be met"),
        ({"max_selected": 15, "threshold": 0.6}, "cannot be met"),
        ({"subsamples": 5}, "even"),
        ({"threshold": 0.5}, "threshold"),
        ({"groups": np.arange(100) % 3}, "at least 4 groups"),
        ({"groups": [1, 2]}, "100 rows"),
        ({"random_state": "x"}, "random_state"),
        ({"model": pm.SparseRegressor(pm.Nuclear((4, 5)))}, "nuclear"),
        ({"model": pm.GraphicalLasso(covariance="precomputed"), "X": np.eye(20)}, "needs rows"),
        ({"model": pm.L1()}, "estimator"),
    ],
)
def test_bad_input(options, message, base):
    with pytest.raises(ValueError, match=message):
        pm.stability(**{"model": LASSO, "X": base[0], "y": base[1]} | options)


def test_many_rows_are_drawn_in_blocks_with_the_same_halves_for_any_solver(rng):
    X = rng.normal(size=(4100, 12))
    y, weights = X[:, :2].sum(axis=1) + 8 * rng.normal(size=len(X)), np.arange(len(X)) > 50
    models = LASSO, pm.SparseRegressor(pm.Group(np.arange(12)))  # one reads rows, and the other shared moments
    by_rows, by_moments = (pm.stability(model, X, y, sample_weight=weights, max_selected=3) for model in models)
    assert by_rows.names[:2] == [0, 1]
    np.testing.assert_allclose(by_moments.frequencies, by_rows.frequencies, atol=0.08)


def test_tall_halves_that_start_late_select_what_whole_paths_do(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(8000, 20)) + 0.4 * rng.normal(size=(8000, 1))
    y = X[:, :3] @ [1.0, -0.7, 0.5] + rng.logistic(size=8000) > 0
    settings = {"subsamples": 10, "max_selected": 6, "false_positives": 5}
    whole = pm.stability(pm.SparseClassifier(), X, y, **settings)
    monkeypatch.setattr("parsimon.inference.selectable._TALL", 0)
    np.testing.assert_array_equal(pm.stability(pm.SparseClassifier(), X, y, **settings).frequencies, whole.frequencies)
