"""The general quadratic model, against CVXPY and the optimality conditions."""

import cvxpy as cp
import numpy as np
import pytest

from parsimon.penalties.nuclear import semismooth
from parsimon.penalties.nuclear.quadratic import NuclearQuadratic


def minimise(hessian, shape, coef, *rest):
    return NuclearQuadratic(hessian, shape, len(coef)).minimise(coef, *rest)


def draw(shape, free, rows, spread=1.0):
    rng = np.random.default_rng(rows)
    total = shape[0] * shape[1] + free
    A = rng.standard_normal((rows, total))
    A[: rows // 8] *= spread
    truth = rng.standard_normal((shape[0], 2)) @ rng.standard_normal((2, shape[1]))
    return A, A @ np.append(truth, np.ones(free)) + 0.3 * rng.standard_normal(rows)


def check_optimal(A, y, coef, factors, alpha, accuracy):
    matrix, gradient = factors.dense(), A.T @ (A @ coef - y)
    slope = -gradient[: matrix.size].reshape(matrix.shape) / alpha
    np.testing.assert_allclose(coef[: matrix.size], matrix.ravel(), atol=1e-12)
    assert np.linalg.norm(slope, 2) <= 1 + accuracy
    np.testing.assert_allclose(slope @ factors.right, factors.left, atol=accuracy)
    np.testing.assert_allclose(slope.T @ factors.left, factors.right, atol=accuracy)
    np.testing.assert_allclose(gradient[matrix.size :] / alpha, 0, atol=10 * accuracy)


@pytest.mark.parametrize("is_dense", [True, False])
@pytest.mark.parametrize("spread", [1.0, 1e3])
@pytest.mark.parametrize("size", [((8, 5), 0, 90), ((4, 9), 2, 20), ((10, 10), 1, 64), ((6, 1), 1, 16)])
def test_reaches_the_optimality_conditions_and_then_rests(size, spread, is_dense):
    A, y = draw(*size, spread)
    hessian = A.T @ A if is_dense else lambda vector: A.T @ (A @ vector)
    coef, gradient = np.zeros(A.shape[1]), -A.T @ y
    for alpha in np.abs(gradient).max() * np.array([0.5, 0.4, 1e-2, 1e-4]):
        factors, start = minimise(hessian, size[0], coef, gradient, alpha, 1e-9, 300)
        assert start > 1 or factors.rank == 0
        check_optimal(A, y, coef, factors, alpha, 2e-9)
        np.testing.assert_allclose(gradient, A.T @ (A @ coef - y), atol=1e-9 * alpha)
        before = coef.copy()
        assert minimise(hessian, size[0], coef, gradient, alpha, 2e-9, 300)[1] <= 1
        np.testing.assert_array_equal(coef, before)


def test_converges_on_products_alone(monkeypatch):
    monkeypatch.setattr(semismooth, "_DENSE_LIMIT", 0)
    A, y = draw((9, 7), 1, 48, 30.0)
    coef = np.zeros(64)
    factors, _ = minimise(lambda vector: A.T @ (A @ vector), (9, 7), coef, -A.T @ y, 5.0, 1e-9, 2000)
    check_optimal(A, y, coef, factors, 5.0, 1e-8)


@pytest.mark.parametrize("scale", [1e-20, 1.0, 1e20])
def test_agrees_with_cvxpy_in_any_units(scale):
    A, y = draw((4, 3), 2, 30)
    x = cp.Variable(14)
    penalty = cp.normNuc(cp.reshape(x[:12], (4, 3), order="C"))
    cp.Problem(cp.Minimize(cp.sum_squares(y - A @ x) / 2 + 8 * penalty)).solve(cp.CLARABEL)
    units = scale * np.append(np.ones(12), [1e6, 1e-6])
    A, coef = A * units, np.zeros(14)
    minimise(A.T @ A, (4, 3), coef, -A.T @ y, 8 * scale, 1e-9, 100)
    np.testing.assert_allclose(coef * units, x.value, atol=1e-3)


def test_without_curvature_the_matrix_goes_to_zero():
    coef = np.arange(7.0)
    assert minimise(np.zeros((7, 7)), (2, 3), coef, np.zeros(7), 1.0, 1e-9, 100)[0].rank == 0
    np.testing.assert_array_equal(coef, [0, 0, 0, 0, 0, 0, 6])
