import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from oracle import SMOOTH_LOSSES, Oracle, group, minimise, simulate
from sklearn.linear_model import MultiTaskLasso
from test_rules import estimator

import parsimon as pm

DISJOINT = [[0, 5], [1, 2, 3], [4], [6, 7, 8, 9], [10, 11]]
OVERLAPPING = [[0, 1, 2], [2, 3, 4], [4, 5, 6, 7], [0, 8, 9], [10, 11], [11]]


@pytest.mark.parametrize("loss", SMOOTH_LOSSES)
@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("ratio", [0.0, 0.4])
@pytest.mark.parametrize("n", [10, 60])
def test_agrees_with_cvxpy(rng, loss, storage, ratio, n):
    X, y = simulate(rng, loss, n, 12)
    X[:, 5], X[:, 6], X[:, 10:] = X[:, 0], -X[:, 1], 0
    weights, rows = [1, 2, 0 if n > 10 else 1, 0.5, 1], rng.uniform(0.5, 2, n)
    options = {"penalty": pm.Group(DISJOINT, weights, l1_ratio=ratio), "loss": loss, "sample_weight": rows}
    top = pm.alpha_max(X, y, **options)
    path = pm.path(storage(X), y, alphas=top * np.array([1, 0.999, 0.5, 0.02]), **options)
    Oracle(X, y, loss, group(DISJOINT, weights, ratio), weights=rows).assert_solves(path)
    assert np.count_nonzero(path.coefs[0]) < np.count_nonzero(path.coefs[1])


@pytest.mark.parametrize("loss", SMOOTH_LOSSES)
@pytest.mark.parametrize("ratio", [0.0, 0.4])
@pytest.mark.parametrize("n", [10, 60])
def test_latent_groups_agree_with_cvxpy(rng, loss, ratio, n):
    X, y = simulate(rng, loss, n, 12)
    model = estimator(loss, penalty=pm.Group(OVERLAPPING, overlap="latent", l1_ratio=ratio), alpha=0.04).fit(X, y)
    coef = np.atleast_2d(model.coef_).T
    parts = [cp.Variable((len(members), coef.shape[1])) for members in OVERLAPPING]
    total = sum(np.eye(12)[:, members] @ part for members, part in zip(OVERLAPPING, parts, strict=True))
    norms = sum(np.sqrt(part.shape[0]) * cp.norm(part, "fro") for part in parts)
    oracle = Oracle(X, y, loss, lambda coef: (1 - ratio) * norms + ratio * cp.sum(cp.abs(coef)))
    best = oracle.solve(0.04, [oracle.coef == total])
    minimise(norms, [total == coef])
    assert oracle.value(coef, model.intercept_, 0.04) == pytest.approx(best, abs=1e-6)
    assert pm.certify(model, X, y).gap <= 1e-8
    if not ratio:
        assert set(np.flatnonzero(coef.any(axis=1))) == set().union(*(OVERLAPPING[g] for g in model.structure_))


@pytest.mark.parametrize("shape", [(100, 15), (20, 300), (30, 100)])
@pytest.mark.parametrize("correlation", [0.2, 0.99])
def test_rows_match_the_multi_task_lasso(rng, shape, correlation):
    X = simulate(rng, "squared", *shape, correlation)[0]
    Y = X[:, :4] @ rng.normal(size=(4, 6)) + rng.normal(size=(shape[0], 6))
    alpha = pm.alpha_max(X, Y, penalty=pm.Group()) / 30
    ours, theirs = (
        pm.SparseRegressor(pm.Group(), alpha).fit(X, Y),
        MultiTaskLasso(alpha, tol=1e-12, max_iter=10**6).fit(X, Y),
    )
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-4)
    assert ours.structure_ == np.flatnonzero(theirs.coef_.any(axis=0)).tolist()


@given(
    seed=st.integers(0, 10_000),
    loss=st.sampled_from(SMOOTH_LOSSES),
    n=st.integers(12, 60),
    p=st.integers(1, 300),
    correlation=st.sampled_from([0, 0.7, 0.999]),
    ratio=st.sampled_from([0.0, 0.0, 0.5, 1.0]),
    spread=st.sampled_from([0, 2]),
)
def test_any_small_problem_is_solved(seed, loss, n, p, correlation, ratio, spread):
    rng = np.random.default_rng(seed)
    X, y = simulate(rng, loss, n, p, correlation)
    penalty = pm.Group(rng.integers(0, 1 + p // 4, p), l1_ratio=ratio)
    assert pm.path(X * np.exp(spread * rng.normal(size=p)), y, penalty=penalty, loss=loss, alphas=10).gaps.max() <= 1e-8


def test_ways_to_give_groups_agree(base):
    X, y = base
    frame = pd.DataFrame(X[:, :6], columns=list("uvwxyz"))
    expected = pm.SparseRegressor(pm.Group([[0, 3], [1, 2], [4, 5]], [1, 2, np.inf]), 0.1).fit(frame, y)
    assert expected.structure_ == [0, 1] and not expected.coef_[4:].any()
    for groups in (
        list("abbacc"),
        {"a": ["u", "x"], "b": ["v", "w"], "c": ["y", "z"]},
        dict(zip("zyxwvu", "ccabba", strict=True)),
    ):
        for weights in ([1, 2, np.inf], {"c": np.inf, "b": 2, "a": 1}):
            model = pm.SparseRegressor(pm.Group(groups, weights), 0.1).fit(frame, y)
            np.testing.assert_allclose(model.coef_, expected.coef_, atol=1e-7)
            assert model.structure_ == ["a", "b"]


@pytest.mark.parametrize("loss", ["squared", "multinomial"])
@pytest.mark.parametrize("standardize", [False, True])
def test_a_categorical_column_is_one_group_whatever_its_labels(rng, loss, standardize):
    codes, noise = rng.integers(0, 4, 300), rng.integers(0, 5, 300)
    frame = pd.DataFrame(
        {"x": rng.normal(size=300), "site": np.array(list("abcd"))[codes], "noise": pd.Categorical(noise)}
    )
    y = 2 * frame["x"] + 4 * (codes == 0) + rng.normal(size=300)
    y = y if loss == "squared" else np.digitize(y, [-1, 2])
    model = estimator(loss, alpha="ebic", standardize=standardize).fit(frame, y)
    assert model.structure_ == ["x", "site"] and model.coef_[..., 1:5].all() and not model.coef_[..., 5:].any()
    renamed = estimator(loss, alpha="ebic", standardize=standardize).fit(
        frame.assign(site=np.array(list("dcba"))[codes]), y
    )
    np.testing.assert_allclose(renamed.coef_[..., 4:0:-1], model.coef_[..., 1:5], atol=1e-6)
    assert pm.certify(model, frame, y).unique


@pytest.mark.parametrize("ratio", [0.0, 0.5])
def test_certificate(rng, ratio):
    X, y = simulate(rng, "squared", 8, 12)
    model = pm.SparseRegressor(pm.Group(DISJOINT, l1_ratio=ratio), 0.03).fit(X, y)
    certificate = pm.certify(model, X, y)
    assert certificate.unique and 0 < certificate.margin <= 1
    assert certificate.alpha_interval[0] < 0.03 < certificate.alpha_interval[1]
    X, y = simulate(rng, "squared", 60, 12)
    X[:, 10:] = X[:, [0, 5]]
    assert {0, 10} <= set(pm.certify(model.fit(X, y), X, y).dependent) <= {0, 5, 10, 11}


@pytest.mark.parametrize(
    ("penalty", "message"),
    [
        (pm.Group([[0, 1], [], [2]]), "Group 1 is empty"),
        (pm.Group([[0, 1], [2, 3]]), "Group 1 names column 3, but X has 3 columns"),
        (pm.Group([[0, 1], [-1]]), "Group 1 names column -1"),
        (pm.Group([[0, 1], [1, 2]]), "Column 1 is in groups 0 and 1"),
        (pm.Group([[0, 0], [1, 2]]), "Group 0 lists column 0 twice"),
        (pm.Group([0, 1]), "2 labels, but X has 3 columns"),
        (pm.Group([0, None, 1]), r"groups\[1\] is missing"),
        (pm.Group([0, 0, 1], [1]), "1 entries, but there are 2 groups"),
        (pm.Group([0, 0, 1], [1, -2]), r"weights\[1\] is -2"),
        (pm.Group([0, 0, 1], overlap="both"), "overlap must be one of"),
    ],
)
def test_bad_groups_name_the_entry(base, penalty, message):
    with pytest.raises(ValueError, match=message):
        pm.path(base[0][:, :3], base[1], penalty=penalty)
