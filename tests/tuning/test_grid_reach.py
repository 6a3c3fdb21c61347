"""Default grids reach every column that can enter, and the criteria take the alpha that the manual gives."""

import numpy as np
import pytest
import scipy.sparse as sp

import parsimon as pm

TRUTH = np.array([1.0, 1, 1, -1, -1, 0, 0, 0])
PAIRS = np.arange(8) // 2


def sample(rng, rows=200):
    X = rng.normal(size=(rows, 8))
    return X, X @ TRUTH + 0.3 * rng.normal(size=rows)


def last_coef(rule, X, y, penalty=None, **options):
    if rule != "path":
        return pm.SparseRegressor(penalty, rule, alphas=30, **options).fit(X, y).coef_
    path = pm.path(X, y, penalty=penalty, alphas=30, **options)
    assert len(path.alphas) == 30
    return path.coefs[-1]


@pytest.mark.parametrize("rule", ["path", "cv", "cv-1se", "bic", "ebic"])
@pytest.mark.parametrize("penalty", [pm.L1(), pm.L1(l1_ratio=0.5), pm.Group(PAIRS), pm.OSCAR()])
@pytest.mark.parametrize("units", [[1e6, 1, 1, 1, 1, 1, 1, 1], [1e6, 1e3, 1, 1, 1e6, 1e6, 1e6, 1]])
def test_large_units_do_not_end_the_grid(rng, rule, penalty, units):
    X, y = sample(rng)
    np.testing.assert_allclose(last_coef(rule, X * units, y, penalty) * units, TRUTH, atol=0.3)


@pytest.mark.parametrize("rule", ["path", "cv", "ebic"])
@pytest.mark.parametrize("penalty", [pm.L1([1e-8, *[1] * 7]), pm.Group(PAIRS, weights=[1e-8, 1, 1, 1])])
def test_a_tiny_weight_does_not_end_the_grid(rng, rule, penalty):
    np.testing.assert_allclose(last_coef(rule, *sample(rng), penalty, standardize=True), TRUTH, atol=0.25)


@pytest.mark.parametrize("rule", ["path", "cv", "ebic"])
@pytest.mark.parametrize("penalty", [pm.L1(), pm.Fused()])
@pytest.mark.parametrize("effect", [900, 1e6])
def test_one_huge_effect_does_not_hide_the_others(rng, rule, penalty, effect):
    X, y = sample(rng)
    np.testing.assert_allclose(last_coef(rule, X, y + effect * X[:, 7], penalty)[:7], TRUTH[:7], atol=0.25)


@pytest.mark.parametrize("loss", ["absolute", "poisson", "logistic"])
def test_the_path_of_any_loss_reaches_the_small_columns(rng, loss):
    X, y = sample(rng)
    y = {"absolute": y, "poisson": rng.poisson(np.exp(y / 2)), "logistic": y > rng.logistic(size=200)}[loss]
    X[:, 0] *= 1e7
    assert (np.sign(last_coef("path", sp.csr_array(X), y, loss=loss)[:5]) == TRUTH[:5]).all()


@pytest.mark.parametrize(("shape", "depth"), [((5000, 20), 1e-3), ((100, 300), 1e-2)])
@pytest.mark.parametrize("noise", [0, 0.2, 3])
def test_ordinary_data_keep_the_usual_grid(rng, shape, depth, noise):
    X = rng.normal(size=shape)
    alphas = pm.path(X, X[:, :3] @ [3, -2, 1] + noise * rng.normal(size=len(X))).alphas
    assert alphas[-1] / alphas[0] == pytest.approx(depth)


def test_a_constraint_that_the_data_resist_does_not_deepen_the_grid(rng):
    alphas = pm.path(*sample(rng), constraints=[1, 1, 1, 0, 0, 0, 0, 0]).alphas
    assert alphas[-1] / alphas[0] == pytest.approx(1e-3)


@pytest.mark.parametrize("model", [pm.SparseRegressor(), pm.SparseRegressor(alpha=0.1), pm.SparseRegressor(pm.OSCAR())])
def test_stability_reaches_the_small_columns(rng, model):
    X = rng.normal(size=(200, 40))
    y = X[:, :3].sum(axis=1) + 0.3 * rng.normal(size=200)
    X[:, 0] *= 1e7
    assert {0, 1, 2} <= set(pm.stability(model, X, y, subsamples=20).names)


@pytest.mark.parametrize("rule", ["path", "cv", "ebic"])
def test_large_variables_do_not_end_the_grid_of_a_graph(rng, rule):
    X = rng.normal(size=(300, 6))
    X[:, 1] += X[:, 0]
    X[:, 4:] *= 1e6
    model = pm.GraphicalLasso(alpha="ebic" if rule == "path" else rule, alphas=12, standardize=False)
    assert (0, 1) in (model.path(X)[-1] if rule == "path" else model.fit(X)).structure_


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("is_list", [False, True])
def test_bic_takes_the_smallest_alpha_of_the_best_structure(seed, is_list):
    rng = np.random.default_rng(seed)
    X, y = sample(rng, 40)
    X += 2 * rng.normal(size=(40, 1))
    alphas = pm.alpha_max(X, y) * np.geomspace(1, 1e-3, 100)
    model = pm.SparseRegressor(alpha="bic", alphas=alphas if is_list else None).fit(X, y)
    alphas, scores = max(alphas, model.alphas_, key=len), []
    for coef in pm.path(X, y, alphas=alphas).coefs:
        columns = np.column_stack([X[:, coef != 0], np.ones(40)])
        scores.append(40 * np.log(np.linalg.lstsq(columns, y)[1][0]) + columns.shape[1] * np.log(40))
    assert model.alpha_ == pytest.approx(alphas[np.equal(scores, min(scores))].min())
    assert not is_list or len(model.scores_) == 100


def test_refits_that_differ_by_rounding_tie(rng):
    X = rng.normal(size=(80, 3))
    Y = X @ np.diag([3.0, 2, 1]) + 0.1 * rng.normal(size=(80, 3))
    assert pm.SparseRegressor(pm.Nuclear(), "bic", alphas=np.geomspace(0.5, 1e-3, 30)).fit(X, Y).alpha_ == 1e-3
