import pickle

import cvxpy as cp
import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import KFold
from sklearn.utils.estimator_checks import check_estimator

import parsimon as pm
from parsimon.engine.solution import Limits
from parsimon.graphs.gaussian import definite


def chain(rng, n, p):
    X = rng.normal(size=(n, p))
    for j in range(1, p):
        X[:, j] += 0.6 * X[:, j - 1]
    return X


def blocks(nodes, weights=None):
    """Each ordered pair of nodes, as an index and its weight."""
    members = [np.flatnonzero(np.asarray(nodes) == label) for label in pd.unique(np.asarray(nodes))]
    for g, rows in enumerate(members):
        for h, columns in enumerate(members):
            default = np.sqrt(len(rows) * len(columns))
            yield np.ix_(rows, columns), 0.0 if g == h else default if weights is None else weights[g, h]


def oracle(S, alpha, nodes, weights=None):
    T = cp.Variable(S.shape, symmetric=True)
    penalty = sum(w * cp.norm(T[block], "fro") for block, w in blocks(nodes, weights) if w < np.inf)
    zeros = [T[block] == 0 for block, w in blocks(nodes, weights) if w == np.inf]
    problem = cp.Problem(cp.Minimize(cp.trace(S @ T) - cp.log_det(T) + alpha * penalty), zeros)
    problem.solve(cp.CLARABEL)
    return T.value, problem.value


def objective(S, T, alpha, nodes, weights=None):
    penalty = sum(w * np.linalg.norm(T[block]) for block, w in blocks(nodes, weights) if w < np.inf)
    return np.vdot(S, T) - np.linalg.slogdet(T)[1] + alpha * penalty


def assert_optimal(S, T, alpha, nodes, weights=None, slack=1e-5):
    assert np.array_equal(T, T.T)
    assert np.linalg.eigvalsh(T)[0] > 0
    excess = np.linalg.inv(T) - S
    for block, w in blocks(nodes, weights):
        if norm := np.linalg.norm(T[block]):
            assert np.linalg.norm(excess[block] - alpha * w * T[block] / norm) <= slack
        else:
            assert np.linalg.norm(excess[block]) <= alpha * w + slack


def random_weights(rng, size):
    upper = np.triu(rng.choice([0, 0.5, 1, 2, np.inf], (size, size), p=[0.1, 0.25, 0.3, 0.25, 0.1]), 1)
    return upper + upper.T


@pytest.mark.parametrize("nodes", [range(8), list("abacbdda")])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("standardize", [False, True])
def test_agrees_with_cvxpy(rng, nodes, weighted, standardize):
    X = chain(rng, 40, 8) * rng.uniform(0.5, 2, 8) + 100
    weights = random_weights(rng, len(set(nodes))) if weighted else None
    model = pm.GraphicalLasso(0.15, nodes=nodes, weights=weights, standardize=standardize).fit(X)
    scale = np.outer(X.std(0), X.std(0)) if standardize else 1
    S, T = np.cov(X.T, bias=True) / scale, model.precision_ * scale
    expected, value = oracle(S, 0.15, nodes, weights)
    np.testing.assert_allclose(T, expected, atol=1e-3)
    assert objective(S, T, 0.15, nodes, weights) == pytest.approx(value, abs=1e-6)
    certificate = pm.certify(model, X)
    assert certificate.unique and certificate.gap <= 1e-8


@given(st.integers(0, 10**6), st.integers(5, 40), st.integers(1, 24), st.floats(-3, 0), st.booleans(), st.booleans())
def test_optimality_conditions(seed, n, p, log_alpha, grouped, weighted):
    rng = np.random.default_rng(seed)
    X = chain(rng, n + 30 * weighted, p) + rng.normal(size=(n + 30 * weighted, 1)) * rng.uniform(0, 3)
    nodes = rng.permutation(p) // (3 if grouped else 1)
    weights = random_weights(rng, len(set(nodes))) if weighted else None
    S = np.atleast_2d(np.corrcoef(X.T))
    model = pm.GraphicalLasso(10**log_alpha, nodes=nodes, weights=weights, covariance="precomputed").fit(S)
    assert_optimal(S, model.precision_, model.alpha_, nodes, weights)


@pytest.mark.parametrize("width", [1, 2])
def test_a_path_through_merging_components_is_optimal_throughout(rng, width):
    X = np.hstack([chain(rng, 80, size) for size in (140, 70, 30, 30, 10)])[
        :, rng.permutation(140).repeat(2) * 2 + [0, 1] * 140
    ]
    alphas, nodes = [0.3, 0.7, 0.45, 0.2, 0.45, 2.0], np.arange(280) // width
    path = pm.GraphicalLasso(nodes=nodes).path(X, np.array(alphas) / width)
    assert (path.alphas * width).tolist() == alphas and path.gaps.max() <= 1e-8 and path.edge_counts[-1] == 0
    for fit in path:
        cold = pm.GraphicalLasso(fit.alpha_, nodes=nodes).fit(X)
        np.testing.assert_allclose(fit.precision_, cold.precision_, atol=1e-5)
        assert set(fit.structure_) == set(cold.structure_)
    assert_optimal(np.corrcoef(X.T), path[2].precision_ * np.outer(X.std(0), X.std(0)), 0.45 / width, nodes)


@pytest.mark.parametrize("options", [{"tol": 1e-2}, {"max_iter": 1}, {"max_iter": 3}])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_gap_is_a_true_bound(rng, options):
    S = np.corrcoef(rng.normal(size=(50, 25)).cumsum(1).T)
    rough, exact = (pm.GraphicalLasso(0.05, covariance="precomputed", **o).fit(S) for o in (options, {"tol": 1e-12}))
    excess = (objective(S, rough.precision_, 0.05, range(25)) - objective(S, exact.precision_, 0.05, range(25))) / 25
    assert np.linalg.eigvalsh(rough.precision_)[0] > 0
    assert 0 < excess <= min(rough.gap_, pm.certify(rough, S).gap)


def test_stopping_short_warns(rng):
    with pytest.warns(ConvergenceWarning):
        pm.GraphicalLasso(0.01, max_iter=1).fit(chain(rng, 30, 20))


def test_the_ends_of_the_path(rng):
    X = chain(rng, 50, 6)
    np.testing.assert_allclose(pm.GraphicalLasso(0).fit(X).covariance_, np.cov(X.T, bias=True))
    with pytest.raises(ValueError, match="too small"):
        pm.GraphicalLasso(0).fit(X[:5])
    for weights in None, random_weights(rng, 6):
        model = pm.GraphicalLasso(weights=weights)
        top, free = model.path(X, 1).alphas[0], 0 if weights is None else (np.triu(weights == 0, 1)).sum()
        assert model.path(X, [top * 1.000001, top * 0.999]).edge_counts.tolist() == [free, free + 1]


def test_edges_are_partial_correlations_by_name(rng, tmp_path):
    X = pd.DataFrame(chain(rng, 500, 5) * [1, 10, -100, 1, 1], columns=list("abcde")).assign(f=rng.normal(size=500))
    model = pm.GraphicalLasso().fit(X)
    assert sorted(model.structure_) == [("a", "b"), ("b", "c"), ("c", "d"), ("d", "e")]
    T = pd.DataFrame(model.precision_, X.columns, X.columns)
    for source, target, weight in model.edges_.itertuples(index=False):
        assert weight == pytest.approx(-T.loc[source, target] / np.sqrt(T.loc[source, source] * T.loc[target, target]))
    model.to_graphml(tmp_path / "g.graphml")
    model.to_edgelist(tmp_path / "g.csv")
    assert nx.to_dict_of_dicts(nx.read_graphml(tmp_path / "g.graphml")) == nx.to_dict_of_dicts(model.to_networkx())
    assert list(model.to_networkx()) == list("abcdef")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "g.csv"), model.edges_, check_dtype=False)
    assert pickle.loads(pickle.dumps(model)).score(X) == model.score(X)


@pytest.mark.parametrize("nodes", [np.arange(6), np.arange(6) // 2])
def test_a_refit_is_the_constrained_maximum_likelihood(rng, nodes):
    X = chain(rng, 60, 6)
    problem, edges = (
        pm.GraphicalLasso(nodes=nodes).problem(X).engine,
        np.array([[0, 1], [1, 2], [0, 2]][: nodes[-1]]),
    )
    weights = np.full((nodes[-1] + 1,) * 2, np.inf)
    weights[*edges.T] = weights[*edges.T[::-1]] = 0
    assert problem.deviance(edges) == pytest.approx(60 * oracle(np.corrcoef(X.T), 1, nodes, weights)[1], abs=1e-3)


def test_a_refit_that_does_not_exist_has_infinite_deviance(rng):
    problem = pm.GraphicalLasso().problem(rng.normal(size=(4, 8))).engine
    assert problem.deviance(np.column_stack(np.triu_indices(5, 1))) == np.inf
    assert problem.deviance(np.array([[0, j] for j in range(1, 8)])) < np.inf


def test_cross_validation_scores_held_out_rows(rng):
    X, alphas, folds = chain(rng, 90, 7) * np.arange(1, 8), [0.4, 0.1, 0.01], KFold(3)
    model = pm.GraphicalLasso("cv", alphas=alphas, cv=folds).fit(X)
    scores = [np.mean([pm.GraphicalLasso(a).fit(X[i]).score(X[j]) for i, j in folds.split(X)]) for a in alphas]
    np.testing.assert_allclose(np.diff(model.scores_), -2 * np.diff(scores), atol=1e-4)
    assert pm.GraphicalLasso("cv-1se").fit(X).alpha_ > pm.GraphicalLasso("cv").fit(X).alpha_


def test_rules_recover_a_chain_and_little_in_noise(rng):
    X = chain(rng, 600, 120)
    assert sorted(pm.GraphicalLasso().fit(X).structure_) == [(j, j + 1) for j in range(119)]
    given_matrix = pm.GraphicalLasso(covariance="precomputed", n_samples=600).fit(np.cov(X.T))
    assert len(given_matrix.edges_) == 119
    assert len(pm.GraphicalLasso().fit(rng.normal(size=(100, 40))).edges_) <= 2
    one, two = (pm.GraphicalLasso("cv", alphas=8, n_jobs=jobs).fit(X) for jobs in (1, 2))
    np.testing.assert_allclose(one.scores_, two.scores_, rtol=1e-12)


def test_weights_repeat_rows_and_storage_does_not_matter(rng):
    X, weights = rng.integers(0, 3, (40, 5)).cumsum(1), rng.integers(0, 3, 40)
    expected = pm.GraphicalLasso().fit(X.repeat(weights, axis=0)).precision_
    for stored in X, X.astype(np.float32), sp.csr_array(X), pd.DataFrame(X), np.asfortranarray(X):
        np.testing.assert_allclose(
            pm.GraphicalLasso().fit(stored, sample_weight=weights).precision_, expected, atol=1e-7
        )


def test_the_certificate_matches_refits(rng):
    X = chain(rng, 100, 8)
    model = pm.GraphicalLasso(0.3).fit(X)
    certificate = pm.certify(model, X)
    excess = np.abs(model.covariance_ / np.outer(X.std(0), X.std(0)) - np.corrcoef(X.T))
    assert certificate.margin == pytest.approx(1 - excess[model.precision_ == 0].max() / 0.3, abs=1e-6)
    low, high = certificate.alpha_interval
    same = [
        set(fit.structure_) == set(model.structure_) for fit in model.path(X, [low / 1.002, low, high, high * 1.002])
    ]
    assert same == [False, True, True, False]
    assert "for each variable" in str(certificate)
    other = pm.certify(model, chain(rng, 100, 8)[:, ::-1][:, rng.permutation(8)])
    assert not other.unique and other.margin < 0 and other.gap > 1e-3
    assert pm.certify(pm.GraphicalLasso(2).fit(X), X).alpha_interval[1] == np.inf


def test_determinants_and_inverses_in_panels(rng, monkeypatch):
    monkeypatch.setattr(definite, "_PANEL", 70)
    links = sp.random_array((900, 900), density=1e-3, rng=rng)
    matrix = sp.csr_array(links + links.T + 4 * sp.eye_array(900))
    assert definite.log_determinant(matrix) == pytest.approx(np.linalg.slogdet(matrix.toarray())[1])
    assert definite.log_determinant(sp.csr_array(matrix - 3.5 * sp.eye_array(900))) == -np.inf
    np.testing.assert_allclose(definite.inverse_of(matrix) @ matrix, np.eye(900), atol=1e-12)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": -1}, "alpha"),
        ({"alpha": "aic"}, "alpha"),
        ({"nodes": [0, 1]}, "one label for each"),
        ({"nodes": [0, None, 1]}, "missing label"),
        ({"weights": np.ones(3)}, "a row and a column"),
        ({"weights": -np.ones((3, 3))}, "zero or more"),
        ({"weights": np.triu(np.ones((3, 3)))}, "symmetric"),
        ({"covariance": "precomputed"}, "square"),
        ({"covariance": "mcd"}, "covariance"),
    ],
)
def test_bad_parameters(rng, options, message):
    with pytest.raises(ValueError, match=message):
        pm.GraphicalLasso(**options).fit(rng.normal(size=(20, 3)))


def test_bad_data(rng):
    X = pd.DataFrame(rng.normal(size=(20, 3)), columns=list("abc"))
    for options, data, message in [
        ({}, X.assign(b=X.b.where(X.index != 4)), "column 'b', row 4"),
        ({}, X.assign(d=list("xy") * 10), "MixedGraphicalModel"),
        ({"nodes": list("ppqp")}, X.assign(d=X.a - X.b), "node 'p'"),
        ({}, np.empty((2, 30_001)), "limit"),
        ({"covariance": "precomputed"}, X.cov(), "n_samples"),
        ({"covariance": "precomputed", "alpha": "cv"}, X.cov(), "rows of data"),
        ({"covariance": "precomputed", "alpha": 0.1}, np.triu(X.cov()), "not symmetric"),
        ({"covariance": "precomputed", "alpha": 0.1}, X.assign(c=1.0).cov(), "'c' has variance 0"),
    ]:
        with pytest.raises(ValueError, match=message):
            pm.GraphicalLasso(**options).fit(data)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learn_conventions():
    results = check_estimator(pm.GraphicalLasso(0.1), on_fail=None)
    assert not [(result["check_name"], result["exception"]) for result in results if result["status"] == "failed"]


def test_paths_on_resampled_rows(rng):
    X, rows = chain(rng, 60, 10), rng.integers(60, size=60)
    (fit,) = pm.GraphicalLasso().problem(X).on(rows).solve(0.2, Limits()).coefs
    assert list(map(tuple, fit.edges.tolist())) == sorted(pm.GraphicalLasso(0.2).fit(X[rows]).structure_)


def _factor_model(rng, rows, size):
    X = rng.normal(size=(rows, size)) + 0.6 * rng.normal(size=(rows, 1))
    X[:, 1:] += 0.5 * X[:, :-1]
    return X


@pytest.mark.parametrize("rows", [60, 600])
def test_rough_fits_in_single_precision_have_true_gaps(rng, rows):
    sample, alphas = np.corrcoef(_factor_model(rng, rows, 260).T), [0.6, 0.4, 0.2, 0.1]

    def objective(fit):
        precision = fit.precision_
        penalty = np.abs(precision).sum() - precision.trace()
        return (
            np.vdot(sample, precision)
            - 2 * np.log(np.linalg.cholesky(precision).diagonal()).sum()
            + fit.alpha * penalty
        )

    rough, exact = (pm.GraphicalLasso(covariance="precomputed", tol=tol).path(sample, alphas) for tol in (1e-3, 1e-10))
    for ours, best in zip(rough, exact, strict=True):
        assert (ours.precision_ == ours.precision_.T).all()
        assert -1e-12 <= (objective(ours) - objective(best)) / len(sample) <= ours.gap_ + 1e-12
        assert ours.gap_ <= 1e-3


@pytest.mark.parametrize("has_copy", [False, True])
def test_refits_that_start_from_the_last_score_as_cold_ones_do(rng, monkeypatch, has_copy):
    X = rng.normal(size=(400, 260))
    X[:, 1:] += 0.6 * X[:, :-1]
    X[:, -1] = X[:, 0 if has_copy else -1]
    problem = pm.GraphicalLasso().problem(X)
    graphs = [fit.coefs[0].edges for fit in problem.path(np.array([0.35, 0.2, 0.13]), Limits(1e-4))]
    quick = [problem.engine.deviance(edges) for edges in graphs]
    monkeypatch.setattr("parsimon.graphs.gaussian.engine._SINGLE_SIZE", np.inf)
    np.testing.assert_allclose(quick, [problem.engine.deviance(edges) for edges in graphs], atol=1, rtol=0)


def test_definiteness_by_dominance_agrees_with_eigenvalues():
    for link, expected in (0.45, True), (0.501, False):
        chain = sp.csr_array(sp.eye_array(500) + link * (sp.eye_array(500, k=1) + sp.eye_array(500, k=-1)))
        assert definite.is_definite(chain) == expected == (np.linalg.eigvalsh(chain.toarray())[0] > 0)
