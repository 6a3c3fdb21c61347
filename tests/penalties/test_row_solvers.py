"""Sums of norms of rows at the sizes where band factors, conjugate gradients and sparse hinges take over."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.linalg import null_space

import parsimon as pm
from parsimon.numerics.subspace import RowSpace
from parsimon.penalties.analysis.layout import RowLayout
from parsimon.penalties.gauges import Rows

P = 240
WINDOWS = [list(range(j, j + 4)) for j in range(0, P - 2, 2)]
SCATTERED = [np.random.default_rng(g).choice(P, 12, replace=False).tolist() for g in range(60)] + [list(range(P))]
SQUARE = sp.csr_array(sp.eye_array(P) - sp.eye_array(P, k=1) / 2 - sp.eye_array(P, k=3) / 2)
TALL = sp.csr_array(sp.vstack([SQUARE, 0.3 * sp.eye_array(P)]))


def summed(groups):
    def expression(coef):
        return sum(np.sqrt(len(group)) * cp.norm(coef[group]) for group in groups)

    return pm.Group(groups, overlap="sum"), expression


PENALTIES = {
    "windows": summed(WINDOWS),
    "scattered": summed(SCATTERED),
    "square": (pm.Analysis(SQUARE), lambda coef: cp.norm1(SQUARE @ coef)),
    "tall": (pm.Analysis(TALL), lambda coef: cp.norm1(TALL @ coef)),
}


@pytest.mark.parametrize("loss", ["squared", "absolute"])
@pytest.mark.parametrize("name", PENALTIES)
@pytest.mark.parametrize("tol", [1e-4, 1e-8])
def test_a_wide_fit_is_within_its_gap_of_cvxpy(name, loss, tol):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, P)) + 0.5 * rng.normal(size=(40, 1))
    y = X[:, :6].sum(axis=1) + rng.normal(size=40)
    (penalty, expression), coef = PENALTIES[name], cp.Variable(P)
    path = pm.path(X, y, penalty=penalty, loss=loss, alphas=[0.1, 0.05], fit_intercept=False, tol=tol)

    def mean_loss(coef):
        return cp.sum_squares(y - X @ coef) / 80 if loss == "squared" else cp.norm1(y - X @ coef) / 40

    objective = mean_loss(coef) + 0.05 * expression(coef)
    best = cp.Problem(cp.Minimize(objective)).solve(cp.CLARABEL)
    coef.value = path.coefs[1]
    assert path.gaps.max() <= tol
    assert objective.value - best <= (path.gaps[1] + 1e-9) * mean_loss(np.zeros(P)).value


def test_a_projection_on_dependent_rows_is_the_orthogonal_one_with_exact_zeros():
    rng = np.random.default_rng(1)
    is_zero, coef = rng.random(2 * P) < 0.35, rng.normal(size=P)
    found = RowLayout(Rows(TALL, np.arange(2 * P), np.ones(2 * P))).project(coef, is_zero)
    basis = null_space(TALL.toarray()[is_zero])
    np.testing.assert_allclose(found, basis @ (basis.T @ coef), atol=1e-3)
    np.testing.assert_allclose((TALL @ found)[is_zero], 0, atol=1e-13)
    assert not found[is_zero[P:]].any()


@pytest.mark.parametrize("matrix", [SQUARE, TALL, sp.csr_array(np.diff(np.eye(P), 5, axis=0))])
def test_a_sparse_lift_is_the_pseudoinverse(matrix):
    vector = np.random.default_rng(2).normal(size=P)
    expected = np.linalg.lstsq(matrix.T.toarray(), vector)[0]
    np.testing.assert_allclose(RowSpace(matrix).lift(vector), expected, atol=1e-6 * np.abs(expected).max())


@pytest.mark.parametrize("order", [1, 2])
def test_a_long_trend_that_starts_from_bins_ends_where_a_warm_path_does(order):
    rng = np.random.default_rng(3)
    y = np.sin(np.linspace(0, 20, 20_003)) + rng.normal(size=20_003)
    top = pm.alpha_max(None, y, penalty=pm.Trend(order))
    alone = pm.path(None, y, penalty=pm.Trend(order), alphas=[top / 1e4])
    warm = pm.path(None, y, penalty=pm.Trend(order), alphas=[2 * top, top / 1e4])
    assert alone.gaps[0] <= 1e-8
    np.testing.assert_allclose(alone.coefs[0], warm.coefs[1], atol=1e-3)
