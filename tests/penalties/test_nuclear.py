import tracemalloc

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from oracle import Oracle, simulate
from test_absolute_loss_and_constraints import LOSSES

import parsimon as pm


def nuclear(shape=None):
    return lambda coef: cp.normNuc(coef if shape is None else cp.reshape(coef, shape, order="C"))


def low_rank(rng, n, p, q=6, noise=0.3):
    X = rng.normal(size=(n, p)) + 1
    return X, X @ rng.normal(size=(p, 2)) @ rng.normal(size=(2, q)) + noise * rng.normal(size=(n, q))


def observe(rng, shape, rank, count, noise=0.1):
    left, right = rng.normal(size=(shape[0], rank)), rng.normal(size=(shape[1], rank))
    rows, columns = np.unravel_index(rng.choice(shape[0] * shape[1], count, replace=False), shape)
    values = 2 + (left[rows] * right[columns]).sum(axis=1) + noise * rng.normal(size=count)
    return sp.coo_array((values, (rows, columns)), shape=shape), left, right


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("constrained", [False, True])
def test_trace_regression_agrees_with_cvxpy(rng, loss, constrained):
    X, y = simulate(rng, loss, 50, 12)
    shape, C = None if loss == "multinomial" else (3, 4), np.ones((1, 12)) if constrained else None
    options = {"penalty": pm.Nuclear(shape), "loss": loss, "constraints": C}
    path = pm.path(X, y, alphas=pm.alpha_max(X, y, **options) * np.array([1, 0.5, 0.05]), **options)
    oracle = Oracle(X, y, loss, nuclear(shape))
    oracle.assert_solves(path, [C @ oracle.coef == 0] if constrained else [])
    assert not path.coefs[0].any()


@pytest.mark.parametrize("shape", [(40, 8), (8, 14)])
@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(("loss", "intercept"), [("squared", True), ("squared", False), ("absolute", True)])
def test_multivariate_regression_agrees_with_cvxpy(rng, shape, storage, loss, intercept):
    (X, Y), weights = low_rank(rng, *shape, q=4), rng.uniform(0.5, 2, shape[0])
    options = {"loss": loss, "fit_intercept": intercept, "sample_weight": weights, "standardize": True}
    path = pm.path(storage(X), Y, penalty=pm.Nuclear(), alphas=[0.5, 0.03], **options)
    Oracle(X, Y, loss, nuclear(), weights=weights, intercept=intercept, standardize=True).assert_solves(path)


@pytest.mark.parametrize("rule", ["ebic", "cv-1se"])
def test_the_rank_is_exact_and_the_factors_are_given(rng, rule):
    X, Y = low_rank(rng, 200, 10)
    model = pm.SparseRegressor(pm.Nuclear(), rule).fit(X, Y)
    rank, left, values, right = model.structure_
    assert rank == np.linalg.matrix_rank(model.coef_) == 2
    np.testing.assert_allclose((left * values) @ right.T, model.coef_.T, atol=1e-12)
    certificate = pm.certify(model, X, Y)
    residual = (X - X.mean(axis=0)).T @ (Y - model.predict(X)) / 200 / model.alpha_
    assert certificate.unique and certificate.margin == pytest.approx(1 - np.linalg.svd(residual)[1][2], abs=1e-5)


@pytest.mark.parametrize("loss", ["squared", "absolute"])
@pytest.mark.parametrize("intercept", [False, True])
def test_completion_agrees_with_cvxpy(rng, loss, intercept):
    y = observe(rng, (7, 6), 2, 30)[0]
    y.data[0] = 0  # a stored zero is an observation
    path = pm.path(None, y, penalty=pm.Nuclear(), loss=loss, alphas=[0.03, 0.004], fit_intercept=intercept)
    design = np.eye(42)[y.row * 6 + y.col]
    Oracle(design, y.data, loss, nuclear((7, 6)), intercept=intercept).assert_solves(path)
    assert path.coefs.shape == (2, 7, 6)


@pytest.mark.parametrize("rule", ["cv", "ebic"])
def test_completion_with_a_rule(rng, rule):
    y, left, right = observe(rng, (40, 30), 2, 800)
    model = pm.SparseRegressor(pm.Nuclear(), rule, alphas=25).fit(None, y)
    assert np.abs(model.predict(None) - 2 - left @ right.T).mean() < 0.3 and (
        rule == "cv" or model.structure_.rank == 2
    )
    np.testing.assert_allclose(model.predict(y), model.predict(None)[y.row, y.col])
    certificate = pm.certify(model, None, y)
    assert certificate.unique and certificate.gap <= 1e-8


def test_large_completion_never_forms_the_matrix(rng):
    y = observe(rng, (4000, 4000), 2, 200_000)[0]
    model = pm.SparseRegressor(pm.Nuclear(), pm.alpha_max(None, y, penalty=pm.Nuclear()) * 0.6)
    tracemalloc.start()
    model.fit(None, y).predict(y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4000 * 4000 * 8 / 2 and model.structure_.rank == 2 and model.gap_ <= 1e-8


@pytest.mark.parametrize("rows", [20, 100])
def test_many_outputs_on_columns_of_very_different_sizes(rng, rows):
    X, Y = low_rank(rng, rows, 40, 10)
    X *= 10 ** rng.uniform(-4, 4, 40)
    path = pm.path(X, Y, penalty=pm.Nuclear(), alphas=[0.1], fit_intercept=False)
    coef = path.coefs[0].reshape(40, 10)
    slope = X.T @ (Y - X @ coef) / rows / 0.1
    assert np.linalg.norm(slope, 2) == pytest.approx(1, abs=1e-3)
    assert np.vdot(slope, coef) == pytest.approx(np.linalg.norm(coef, "nuc"), rel=1e-3)


def test_bad_shapes(base):
    with pytest.raises(ValueError, match="several outputs, or a shape"):
        pm.path(*base, penalty=pm.Nuclear())
    with pytest.raises(ValueError, match="holds 9 coefficients, but there are 20"):
        pm.path(*base, penalty=pm.Nuclear((3, 3)))
