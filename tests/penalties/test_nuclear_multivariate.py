"""Least squares with many outputs, against CVXPY, closed forms and a gap computed from the data."""

import cvxpy as cp
import numpy as np
import pytest

from parsimon.penalties.nuclear.factors import nuclear_norm
from parsimon.penalties.nuclear.multivariate import Multivariate
from parsimon.penalties.nuclear.reduction import reduce_rows

DESIGNS = {
    "plain": lambda X, rng: X,
    "unscaled": lambda X, rng: X * 10 ** rng.uniform(-3, 3, X.shape[1]),
    "spectra": lambda X, rng: X.cumsum(1).cumsum(1),
    "repeated": lambda X, rng: X[:, np.arange(X.shape[1]) // 2] * (np.arange(X.shape[1]) != 1),
    "common factor": lambda X, rng: 0.01 * X + X[:, :1],
}


def draw(n, p, q, design="plain"):
    rng = np.random.default_rng(n + p + q)
    X = DESIGNS[design](rng.standard_normal((n, p)), rng)
    signal = X @ rng.standard_normal((p, 2)) @ rng.standard_normal((2, q))
    return X, signal / signal.std() + 0.3 * rng.standard_normal((n, q))


def from_rows(X, Y):
    return Multivariate(reduce_rows(X, Y))


def from_gram(X, Y):
    return Multivariate.from_gram(X.T @ X, X.T @ Y, np.square(Y).sum() / 2)


@pytest.mark.parametrize("build", [from_gram, from_rows])
@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("size", [(40, 12, 6), (10, 30, 20), (30, 4, 9), (20, 7, 1), (9, 1, 3)])
def test_the_gap_holds_on_the_data(size, design, build):
    X, Y = draw(*size, design)
    solver, empty = build(X, Y), np.square(Y).sum() / 2
    for alpha in np.linalg.norm(X.T @ Y, 2) * np.array([1.1, 0.5, 0.4, 1e-2, 1e-5, 0.1]):
        factors, gap, _ = solver.solve(alpha)
        residual = Y - X @ factors.dense()
        dual = residual * min(1, alpha / np.linalg.norm(X.T @ residual, 2))
        primal = np.square(residual).sum() / 2 + alpha * np.linalg.norm(factors.dense(), "nuc")
        assert primal - np.vdot(dual, Y - dual / 2) <= gap + 1e-9 * empty <= 1.1e-8 * empty
        assert np.all(factors.values > 0) and np.all(np.diff(factors.values) <= 0)
        for side in (factors.left, factors.right):
            np.testing.assert_allclose(side.T @ side, np.eye(factors.rank), atol=1e-12)


def test_agrees_with_cvxpy():
    X, Y = draw(15, 6, 5)
    B = cp.Variable((6, 5))
    cp.Problem(cp.Minimize(cp.sum_squares(Y - X @ B) / 2 + 3 * cp.normNuc(B))).solve(cp.CLARABEL)
    np.testing.assert_allclose(from_gram(X, Y).solve(3.0)[0].dense(), B.value, atol=1e-4)


@pytest.mark.parametrize("scale", [1e-30, 1.0, 1e30])
def test_an_orthogonal_design_shrinks_singular_values(scale):
    Y = draw(8, 3, 5)[1]
    values = np.linalg.svd(Y, compute_uv=False)
    alpha = values[2:4].mean()
    factors = from_rows(scale * np.eye(8), Y).solve(alpha * scale, 1e-12)[0]
    np.testing.assert_allclose(factors.values * scale, values[:3] - alpha, atol=1e-9)


def test_refit_is_least_squares_on_the_tangent_space():
    X, Y = draw(25, 7, 5, "repeated")
    solver = from_gram(X, Y)
    factors = solver.solve(0.2 * solver.alpha_max)[0]
    design = np.hstack([np.kron(X @ factors.left, np.eye(5)), np.kron(X, factors.right)])
    residual = Y.ravel() - design @ np.linalg.lstsq(design, Y.ravel())[0]
    assert solver.refit_loss(factors) == pytest.approx(residual @ residual / 2)


def test_degenerate_problems():
    X, Y = draw(12, 4, 3)
    for build in (from_gram, from_rows):
        for solver in (build(0 * X, Y), build(X, 0 * Y)):
            factors, gap, _ = solver.solve(0.1)
            assert (factors.rank, gap, solver.refit_loss(factors)) == (0, 0, pytest.approx(solver.empty_loss))
    np.testing.assert_allclose(from_gram(X, Y).solve(0.0)[0].dense(), np.linalg.lstsq(X, Y)[0])
    _, gap, steps = from_gram(X, Y).solve(0.01, 1e-12, max_iter=1)
    assert gap > 1e-12 and steps == 1


def test_a_path_of_low_rank_among_many_outputs_is_optimal_and_its_gaps_are_true():
    rng = np.random.default_rng(4)
    X = rng.normal(size=(120, 70)) + rng.normal(size=(120, 1))
    Y = X @ rng.normal(size=(70, 4)) @ rng.normal(size=(4, 60)) + 5 * rng.normal(size=(120, 60))
    solver, rough, ranks = from_gram(X, Y), from_gram(X, Y), set()
    for alpha in solver.alpha_max * np.geomspace(0.9, 0.004, 25):
        left, values, right = factors = solver.solve(alpha, 1e-11 * solver.empty_loss)[0]
        pull = X.T @ (Y - X @ factors.dense()) / alpha
        np.testing.assert_allclose(pull @ right, left, atol=1e-4)
        assert np.linalg.norm(pull, 2) < 1 + 1e-4
        near, gap, _ = rough.solve(alpha, 1e-3 * solver.empty_loss)
        best, found = (np.square(Y - X @ f.dense()).sum() / 2 + alpha * f.values.sum() for f in (factors, near))
        assert found - best <= gap + 1e-10 * best
        ranks.add(len(values))
    assert {1, 4} <= ranks


@pytest.mark.parametrize("values", [[], [3.0], [5.0, 1e-5, 1e-11], np.ones(50), [1.0] + [1e-10] * 49])
def test_the_nuclear_norm_of_a_large_matrix_counts_its_smallest_values(values):
    rng = np.random.default_rng(0)
    left, right = (np.linalg.qr(rng.normal(size=(side, 50)))[0][:, : len(values)] for side in (50, 80))
    assert nuclear_norm(left * values @ right.T) == pytest.approx(np.sum(values), rel=1e-13)
