"""Matrix completion, on the whole matrix and in factors, against CVXPY and dense linear algebra."""

import tracemalloc

import cvxpy as cp
import numpy as np
import pytest
from scipy.sparse import random_array

from parsimon.penalties.nuclear import completion
from parsimon.penalties.nuclear.completion import Completion
from parsimon.penalties.nuclear.factors import Factors
from parsimon.penalties.nuclear.lanczos import leading


@pytest.fixture(params=["filled", "factored", "factored at first"])
def either_solver(request, monkeypatch):
    if request.param == "factored":
        monkeypatch.setattr(completion, "_FILLED_SIZE", 0)
    if request.param == "factored at first":
        monkeypatch.setattr(completion, "_TINY_WORK", 0)


def draw(shape, count):
    """Repeated entries, uneven weights with a zero, and a last row with no entry."""
    rng = np.random.default_rng(count)
    rows, columns = rng.integers(shape[0] - 1, size=count), rng.integers(shape[1], size=count)
    truth = Factors(rng.standard_normal((shape[0], 2)), np.ones(2), rng.standard_normal((shape[1], 2)))
    weights = rng.uniform(0.5, 2, count) * (np.arange(count) > 0)
    return rows, columns, truth.at(rows, columns) + 0.3 * rng.standard_normal(count) + 1, shape, weights / weights.sum()


@pytest.mark.usefixtures("either_solver")
@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize("size", [((30, 20), 350), ((8, 25), 60), ((9, 1), 12), ((2, 6), 9)])
def test_gap_and_margin_hold_on_the_data(size, fit_intercept):
    rows, columns, values, shape, weights = data = draw(*size)
    solver = Completion(*data, fit_intercept)
    _, empty, alpha_max = solver.empty()
    assert solver.solve(alpha_max)[0].rank == 0
    for alpha in alpha_max * np.array([0.999, 0.5, 0.45, 0.4, 0.02]):
        factors, intercept, gap, _ = solver.solve(alpha)
        residual, slope = values - intercept - factors.dense()[rows, columns], np.zeros(shape)
        np.add.at(slope, (rows, columns), weights * residual)
        singular = np.append(np.linalg.svd(slope / alpha, compute_uv=False), 0)
        dual = residual / max(1, singular[0])
        primal = weights @ residual**2 / 2 + alpha * np.linalg.norm(factors.dense(), "nuc")
        assert primal - weights @ (dual * (values - dual / 2)) <= gap + 1e-13 <= 1.001e-8 * empty
        assert factors.rank > 0 and not factors.left[-1].any()
        witnessed, margin = solver.witness(factors, intercept, alpha)
        assert witnessed <= 2e-8 * empty and margin == pytest.approx(1 - singular[factors.rank], abs=1e-4)
    assert solver.witness(factors, intercept + 1, alpha)[0] == pytest.approx(0.5)


@pytest.mark.usefixtures("either_solver")
@pytest.mark.parametrize("scale", [1e-30, 1.0, 1e30])
def test_agrees_with_cvxpy_in_any_units(scale):
    rows, columns, values, shape, weights = draw((7, 6), 60)
    B, b = cp.Variable(shape), cp.Variable()
    loss = weights @ cp.square(values - b - B[rows, columns]) / 2
    cp.Problem(cp.Minimize(loss + 0.03 * cp.normNuc(B))).solve(cp.CLARABEL)
    factors, intercept, _, _ = Completion(rows, columns, scale * values, shape, weights, True).solve(0.03 * scale)
    np.testing.assert_allclose(np.append(factors.dense(), intercept) / scale, np.append(B.value, b.value), atol=2e-3)


def test_refit_is_least_squares_on_the_tangent_space():
    rows, columns, values, shape, weights = data = draw((14, 10), 200)
    solver = Completion(*data, True)
    factors = solver.solve(0.4 * solver.empty()[2])[0]
    basis = np.hstack([np.kron(factors.left, np.eye(shape[1])), np.kron(np.eye(shape[0]), factors.right)])
    design = np.column_stack([basis[rows * shape[1] + columns], np.ones(200)]) * np.sqrt(weights)[:, None]
    target = values * np.sqrt(weights)
    residual = target - design @ np.linalg.lstsq(design, target)[0]
    assert solver.refit_loss(factors) == pytest.approx(residual @ residual / 2, rel=1e-6)


@pytest.mark.usefixtures("either_solver")
def test_degenerate_problems():
    index = np.arange(20)
    assert Completion(index, index, np.full(20, 0.3), (20, 20), None, True).empty() == (0.3, 0, 0)
    solver = Completion(index, index, np.ones(20), (20, 20))  # every singular value is the same
    np.testing.assert_allclose(solver.solve(0.02)[0].at(index, index), 0.6, atol=1e-3)
    with pytest.raises(ValueError, match="alpha above 0"):
        solver.solve(0.0)


@pytest.mark.usefixtures("either_solver")
def test_tied_singular_values_are_all_found():
    left, _, right = Factors.of(np.random.default_rng(0).standard_normal((60, 50)))
    matrix = Factors(left, np.append(np.full(5, 2.0), np.linspace(1, 0.1, 45)), right).dense()
    rows, columns = np.nonzero(matrix)
    factors = Completion(rows, columns, matrix.ravel(), matrix.shape).solve(1.5 / matrix.size)[0]
    np.testing.assert_allclose(factors.values, np.full(5, 0.5), atol=1e-6)


def test_a_large_matrix_is_never_formed():
    data = draw((4000, 4000), 300_000)
    Completion(*draw((5, 4), 10)).witness(Factors.zero((5, 4)), 0.0, 1.0)  # compiling takes memory too
    tracemalloc.start()
    solver = Completion(*data, True)
    factors, _, gap, _ = solver.solve(0.5 * solver.empty()[2])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert factors.rank == 2 and gap <= 1e-8 * solver.empty()[1] and peak < 8 * 4000**2 / 2


@pytest.mark.parametrize("shape", [(300, 200), (40, 90)])
def test_lanczos_finds_the_next_singular_value(shape):
    matrix = random_array(shape, density=0.1, format="csr", rng=0)
    left, values, right = Factors.of(matrix.toarray())
    known = Factors(left[:, :3], values[:3], right[:, :3])
    assert leading(matrix, known).bound == pytest.approx(values[3], rel=1e-10)
    assert values[3] * (1 - 1e-12) <= leading(matrix, known, 1.2 * values[3]).bound < 1.2 * values[3]
