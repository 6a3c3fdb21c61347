import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from oracle import SMOOTH_LOSSES, Oracle, l1, simulate
from scipy.special import expit, softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import enet_path, lars_path

import parsimon as pm

STORAGES = {"C": np.ascontiguousarray, "F": np.asfortranarray, "sparse": sp.csr_array}


def optimality_residual(X, y, loss, path, ratio=1.0):
    """The worst violation of the optimality conditions, in proportion to alpha."""
    worst = 0.0
    for alpha, coef, intercept in zip(path.alphas, path.coefs, path.intercepts, strict=True):
        eta = X @ coef + intercept
        if loss == "multinomial":
            residual = (y[:, None] == np.unique(y)) - softmax(eta, axis=1)
        else:
            residual = y - {"squared": lambda e: e, "logistic": expit, "poisson": np.exp}[loss](eta)
        z = X.T @ residual / len(y) / alpha - (1 - ratio) * coef
        off = np.where(coef != 0, np.abs(z - ratio * np.sign(coef)), np.abs(z) - ratio)
        worst = max(worst, off.max(), np.abs(residual.mean(axis=0)).max() / alpha)
    return worst


@pytest.mark.parametrize("loss", SMOOTH_LOSSES)
@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("shape", [(60, 12), (30, 70)])
def test_agrees_with_cvxpy(rng, loss, storage, weighted, shape):
    X, y = simulate(rng, loss, *shape, density=0.6)
    rows = rng.integers(0, 4, len(y)) * rng.random(len(y)) if weighted else None
    columns = np.append(0, rng.uniform(0.5, 2, X.shape[1] - 1)) if weighted else np.ones(X.shape[1])
    options = {"penalty": pm.L1(columns), "loss": loss, "sample_weight": rows, "standardize": weighted}
    top = pm.alpha_max(STORAGES[storage](X), y, **options)
    path = pm.path(STORAGES[storage](X), y, alphas=top * np.array([0.5, 0.03]), **options)
    Oracle(X, y, loss, l1(columns), weights=rows, standardize=weighted).assert_solves(path)
    assert path.gaps.max() <= 1e-8


@pytest.mark.parametrize("loss", SMOOTH_LOSSES)
@pytest.mark.parametrize("ratio", [0.0, 0.3])
@pytest.mark.parametrize("intercept", [False, True])
def test_elastic_net_agrees_with_cvxpy(rng, loss, ratio, intercept):
    X, y = simulate(rng, loss, 40, 60)
    weights = rng.uniform(0.5, 2, 60)
    path = pm.path(X, y, penalty=pm.L1(weights, ratio), loss=loss, alphas=[0.3, 0.02], fit_intercept=intercept)
    Oracle(X, y, loss, l1(weights, ratio), intercept=intercept).assert_solves(path)


@pytest.mark.parametrize("shape", [(80, 10), (20, 60)])
@pytest.mark.parametrize("storage", STORAGES)
def test_several_outputs_are_separate_lassos(rng, shape, storage):
    X, Y = rng.normal(size=shape), rng.normal(size=(shape[0], 3))
    together = pm.path(STORAGES[storage](X), Y, alphas=[0.2, 0.05])
    for k in range(3):
        alone = pm.path(X, Y[:, k], alphas=[0.2, 0.05])
        np.testing.assert_allclose(together.coefs[:, :, k], alone.coefs, atol=1e-6)
        np.testing.assert_allclose(together.intercepts[:, k], alone.intercepts, atol=1e-6)


def test_matches_lars_and_scikit_learn(rng):
    X, y = simulate(rng, "squared", 50, 900, correlation=0.8)
    knots, _, coefs = lars_path(X, y, method="lasso")
    np.testing.assert_allclose(pm.path(X, y, alphas=knots[:40], fit_intercept=False).coefs, coefs.T[:40], atol=1e-7)
    alphas, coefs, _ = enet_path(X, y, l1_ratio=0.5, alphas=[1.0, 0.1], tol=1e-12, max_iter=100_000)
    ours = pm.path(X, y, penalty=pm.L1(l1_ratio=0.5), alphas=alphas, fit_intercept=False)
    np.testing.assert_allclose(ours.coefs, coefs.T, atol=1e-6)


@pytest.mark.parametrize("loss", SMOOTH_LOSSES)
@pytest.mark.parametrize(("shape", "density"), [((120, 2500), 1.0), ((300, 330), 1.0), ((900, 3000), 0.005)])
def test_whole_paths_meet_the_optimality_conditions(rng, loss, shape, density):
    X, y = simulate(rng, loss, *shape, density=density)
    X = sp.csc_array(X) if density < 1 else X
    path = pm.path(X, y, loss=loss, alphas=30)
    assert not path.coefs[0].any()
    assert optimality_residual(X, y, loss, path) < 1e-5


@given(
    seed=st.integers(0, 10_000), loss=st.sampled_from(SMOOTH_LOSSES), n=st.integers(12, 50), p=st.integers(1, 80),
    correlation=st.sampled_from([0, 0.9, 0.999]), ratio=st.sampled_from([1.0, 1.0, 0.5]), copies=st.integers(0, 3),
)  # fmt: skip
def test_any_small_problem_is_solved(seed, loss, n, p, correlation, ratio, copies):
    X, y = simulate(np.random.default_rng(seed), loss, n, p, correlation)
    X = np.hstack([X, -X[:, :copies]])
    path = pm.path(X, y, penalty=pm.L1(l1_ratio=ratio), loss=loss, alphas=12)
    assert optimality_residual(X, y, loss, path, ratio) < 1e-5


@pytest.mark.parametrize("loss", SMOOTH_LOSSES)
@pytest.mark.parametrize("ratio", [1.0, 0.5])
def test_gap_bounds_the_distance_from_the_optimum(rng, loss, ratio):
    X, y = simulate(rng, loss, 50, 60)
    weights = np.append(0, np.ones(59))
    options = {"penalty": pm.L1(weights, ratio), "loss": loss}
    top, oracle = pm.alpha_max(X, y, **options), Oracle(X, y, loss, l1(weights, ratio))
    with pytest.warns(ConvergenceWarning, match="stopped short"):
        rough = pm.path(X, y, alphas=[top / 30], max_iter=1, **options)
    perfect = np.mean(y - y * np.log(np.maximum(y, 1))) if loss == "poisson" else 0
    scale = oracle.solve(2 * top) - perfect
    distance = oracle.value(rough.coefs[0], rough.intercepts[0], top / 30) - oracle.solve(top / 30)
    assert 1e-7 < distance <= rough.gaps[0] * scale


@pytest.mark.parametrize("loss", SMOOTH_LOSSES)
def test_alpha_max_is_where_the_model_empties(rng, loss):
    X, y = simulate(rng, loss)
    options = {"penalty": pm.L1([0, np.inf, *range(1, 11)]), "loss": loss}
    top = pm.alpha_max(X, y, **options)
    at, below, low = pm.path(X, y, alphas=[top, top * (1 - 1e-5), top / 1000], **options).coefs
    assert at[0].any() and not at[1:].any()
    assert below[2:].any()
    assert not low[1].any()


def test_alphas_keep_their_order_and_zero_is_least_squares(base):
    X, y = base
    path = pm.path(X, y, alphas=[0.1, 0, 50, 0.1, 1])
    solution = np.linalg.lstsq(np.column_stack([X, np.ones(100)]), y)[0]
    np.testing.assert_allclose([*path.coefs[1], path.intercepts[1]], solution, atol=1e-11)
    np.testing.assert_allclose(path.coefs[0], path.coefs[3], atol=1e-12)
    assert [np.count_nonzero(coef) for coef in path.coefs[[2, 4]]] == [0, 2]


def test_identity_design_soft_thresholds():
    path = pm.path(None, [3.0, -1.0, 0.2, 0.0], alphas=[0.125], fit_intercept=False)
    np.testing.assert_allclose(path.coefs[0], [2.5, -0.5, 0, 0])


def test_a_weak_variable_is_found_beside_a_huge_one(rng):
    X = rng.normal(size=(80, 3000))
    y = 1e6 * X[:, 0] + X[:, 1]
    assert pm.path(X, y, alphas=[0.1]).coefs[0][1] > 0.5


@pytest.mark.parametrize("loss", SMOOTH_LOSSES)
def test_columns_of_very_different_scales(rng, loss):
    X, y = simulate(rng, loss, 200, 12)
    scales = np.geomspace(1e-5, 1e7, 12)
    scaled = pm.path(X * scales, y, penalty=pm.L1(scales), loss=loss, alphas=[0.01])
    np.testing.assert_allclose(
        scaled.coefs[0].T * scales, pm.path(X, y, loss=loss, alphas=[0.01]).coefs[0].T, atol=1e-6
    )
    assert pm.path(X * scales, y, loss=loss, alphas=[1e-7]).gaps[0] <= 1e-8


def test_a_large_path_builds_its_coefficients_on_access(rng):
    X = sp.random_array((200, 60_000), density=0.002, rng=rng)
    path = pm.path(X, rng.normal(size=200))
    whole = np.asarray(path.coefs)
    assert not isinstance(path.coefs, np.ndarray) and whole.shape == path.coefs.shape == (100, 60_000)
    np.testing.assert_array_equal(path.coefs[-1], whole[-1])
    np.testing.assert_array_equal(path.coefs[90:, :500], whole[90:, :500])
    assert whole[-1].any()


@pytest.mark.parametrize("alpha", [10, 1e-5])
def test_a_wide_ridge_has_its_closed_form(alpha, rng):
    X, y, weights = rng.normal(size=(30, 200)) + 5, rng.normal(size=30), np.append([0, 0], rng.uniform(1, 3, 198))
    model = pm.SparseRegressor(pm.L1(weights, l1_ratio=0), alpha).fit(X, y)
    centred = X - X.mean(axis=0)
    expected = np.linalg.solve(centred.T @ centred + 30 * alpha * np.diag(weights), centred.T @ y)
    np.testing.assert_allclose(model.coef_, expected, atol=1e-7)
    assert pm.certify(model, X, y).alpha_interval == (0, np.inf)
    classifier = pm.SparseClassifier(pm.L1(weights, l1_ratio=0), alpha).fit(X, y > 0)
    errors = classifier.predict_proba(X)[:, 1] - (y > 0)
    np.testing.assert_allclose(centred.T @ errors / 30, -alpha * weights * classifier.coef_[0], atol=1e-5)
