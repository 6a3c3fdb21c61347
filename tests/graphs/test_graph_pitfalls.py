"""Inputs that break other packages."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from test_graphical_lasso import assert_optimal, chain, objective

import parsimon as pm
from parsimon.engine.solution import Limits


def standardized(X):
    return (X - X.mean(0)) / X.std(0)


def factor(rng, n, p, k, noise):
    return standardized(rng.normal(size=(n, k)) @ rng.normal(size=(k, p)) + noise * rng.normal(size=(n, p)))


def test_more_variables_than_rows(rng):
    X = factor(rng, 40, 60, 3, 0.3)
    model = pm.GraphicalLasso(0.05).fit(X)
    assert len(model.edges_) == 463
    assert objective(np.corrcoef(X.T), model.precision_, 0.05, range(60)) == pytest.approx(-60.69651, abs=1e-5)


@pytest.mark.parametrize("rank", [1, 2, 5])
@pytest.mark.parametrize("alpha", [0.5, 1e-2, 1e-4])
def test_any_semidefinite_matrix_with_a_positive_diagonal(rng, rank, alpha):
    root = rng.normal(size=(15, rank))[[*range(15), 0, 0]]
    model = pm.GraphicalLasso(alpha, covariance="precomputed", standardize=False).fit(root @ root.T)
    assert_optimal(root @ root.T, model.precision_, alpha, range(17), slack=alpha / 100)


def test_a_random_walk(rng):
    model = pm.GraphicalLasso(0.1).fit(standardized(rng.normal(size=(200, 30)).cumsum(1)))
    assert len(model.edges_) == 151 and 0 <= model.gap_ <= 1e-8
    np.testing.assert_allclose(model.precision_ @ model.covariance_, np.eye(30), atol=1e-12)
    assert np.array_equal(model.precision_, model.precision_.T) and np.linalg.eigvalsh(model.precision_)[0] > 0


@pytest.mark.parametrize("c", [1e-6, 1e-2, 1, 1e3, 1e6])
def test_units(rng, c):
    assert len(pm.GraphicalLasso(0.1 * c**2, standardize=False).fit(c * factor(rng, 250, 20, 2, 1.0)).edges_) == 103


@pytest.mark.parametrize("width", [1, 2])
def test_an_indefinite_matrix_is_solved_just_where_a_solution_exists(rng, width):
    X, nodes = factor(rng, 30, 12, 2, 0.3), np.arange(12) // width
    S = pd.DataFrame(X).mask(rng.random(X.shape) < 0.5).corr().fillna(0).to_numpy()
    W, reach = cp.Variable((12, 12), PSD=True), cp.Variable()
    near = [
        cp.norm((W - S)[g : g + width, h : h + width], "fro") <= reach * width * (g != h)
        for g in range(0, 12, width)
        for h in range(g, 12, width)
    ]
    least = cp.Problem(cp.Minimize(reach), near).solve(cp.CLARABEL)
    assert np.linalg.eigvalsh(S)[0] < -0.1
    for alpha in least * np.array([1.02, 1.5, 4]):
        assert_optimal(
            S, pm.GraphicalLasso(alpha, nodes=nodes, covariance="precomputed").fit(S).precision_, alpha, nodes
        )
    for alpha in least * np.array([0.98, 0.1, 0]):
        with pytest.raises(ValueError, match=r"alpha=.* is too small for this"):
            pm.GraphicalLasso(alpha, nodes=nodes, covariance="precomputed").fit(S)
    assert pm.GraphicalLasso(nodes=nodes, covariance="precomputed", n_samples=30).fit(S).alpha_ > least


def test_a_correlation_matrix_passed_as_data(rng):
    with pytest.warns(UserWarning, match='covariance="precomputed"'):
        pm.GraphicalLasso(0.3).fit(np.corrcoef(factor(rng, 50, 8, 2, 1.0).T))


@pytest.mark.parametrize("model", [pm.GraphicalLasso("cv"), pm.MixedGraphicalModel("cv", alphas=5)])
def test_a_column_that_is_constant_in_a_resample(rng, model):
    X = pd.DataFrame(factor(rng, 50, 4, 1, 0.5)).assign(rare=0.1 + np.eye(50)[0]).rename(columns=str)
    (fit,) = model.problem(X).on(np.arange(1, 50)).solve(0.01, Limits()).coefs
    assert len(fit.edges) and 4 not in fit.edges
    assert np.isfinite(model.fit(X).scores_).all()


def test_a_constant_column_is_named(rng):
    X = pd.DataFrame(factor(rng, 50, 3, 1, 0.5), columns=list("abc")).assign(flat=0.1)
    with pytest.raises(ValueError, match="'flat'"):
        pm.GraphicalLasso().fit(X)
    with pytest.warns(UserWarning, match="'flat' and 'one'"):
        model = pm.MixedGraphicalModel().fit(X.assign(one="level"))
    assert model.structure_ == pm.MixedGraphicalModel().fit(X[list("abc")]).structure_
    assert (model.sample(3).flat == 0.1).all() and (model.predict_column(X.assign(one="level"), "flat") == 0.1).all()


@pytest.mark.parametrize("likelihood", ["pseudo", "exact"])
@pytest.mark.parametrize("alpha", ["cv", "ebic"])
def test_a_category_with_three_cases(rng, likelihood, alpha):
    x = rng.normal(size=120)
    X = pd.DataFrame({"x": x, "y": x + rng.normal(size=120), "kind": np.where(x + rng.normal(size=120) > 0, "a", "b")})
    X.loc[:2, "kind"] = "rare"
    folds = [(np.arange(60, 120), np.arange(60)), (np.arange(60), np.arange(60, 120))]
    model = pm.MixedGraphicalModel(alpha, likelihood=likelihood, cv=folds, alphas=15).fit(X)
    assert model.levels_ == {"kind": ["a", "b", "rare"]} and ("x", "kind") in model.structure_
    assert np.isfinite(model.scores_).all()


def test_relabelled_categories(rng):
    Z = factor(rng, 300, 5, 1, 1.0) * [1, -1, 1, 1, 1]
    X = pd.DataFrame({"x": Z[:, 0], "y": Z[:, 1], "flag": Z[:, 2] > 0})
    X["two"], X["three"] = np.where(Z[:, 3] > 0, "a", "b"), np.array(list("abc"))[np.digitize(Z[:, 4], [-1, 0])]
    relabelled = X.replace({"a": "z", "b": "y", "c": "yy"})
    first, second = (pm.MixedGraphicalModel(0.02).fit(frame).edges_ for frame in (X, relabelled))
    pd.testing.assert_frame_equal(first, second, atol=1e-6)
    is_text = first.target.isin(["two", "three"])
    assert (first.weight[is_text] > 0).all()
    for source, target, weight in first[~is_text].itertuples(index=False):
        assert np.sign(weight) == np.sign(X[source].corr(X[target]))


@pytest.mark.parametrize(
    "model", [pm.GraphicalLasso(), pm.MixedGraphicalModel(), pm.MixedGraphicalModel(likelihood="exact")]
)
def test_an_exact_dependence_does_not_hide_the_rest_of_the_graph(rng, model):
    X = chain(rng, 500, 8)
    for extra in X[:, 0], X[:, 0] + X[:, 1]:
        assert {(0, 8), *((j, j + 1) for j in range(2, 7))} <= {*model.fit(np.column_stack([X, extra])).structure_}


def test_nearly_equal_columns_still_get_a_graph(rng):
    X = 30 * rng.normal(size=(30, 1)) + rng.normal(size=(30, 50)).cumsum(1)
    assert sum(target == source + 1 for source, target in pm.GraphicalLasso().fit(X).structure_) > 20
