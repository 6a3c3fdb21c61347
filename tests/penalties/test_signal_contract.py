"""Every structure against CVXPY, linear programs and dense linear algebra, on small random problems."""

import cvxpy as cp
import numpy as np
import pytest
from scipy.linalg import null_space, orth
from scipy.optimize import linprog

from parsimon.penalties.fused.chain import Chain
from parsimon.penalties.fused.graph import Graph
from parsimon.penalties.trend.spline import Spline

KINDS = ["chain", "sparse chain", "grid", "sparse grid", "graph", "sparse graph", "order 1", "order 2", "order 3"]
each_problem = pytest.mark.parametrize(("kind", "seed"), [(kind, seed) for kind in KINDS for seed in range(12)])


def draw_structure(kind, rng):
    size, sparsity = int(rng.integers(1, 50)), rng.choice([0.1, 0.5, 1.0]) * ("sparse" in kind)
    if "chain" in kind:
        return Chain(size, sparsity)
    if "grid" in kind:
        return Graph.grid(rng.integers(1, 6, rng.integers(2, 4)), sparsity)
    if "graph" in kind:
        edges = rng.integers(size, size=(rng.integers(3 * size), 2))
        return Graph(size, edges, rng.choice([0.0, 0.3, 1.0, 1.0, 2.0], len(edges)), sparsity)
    return Spline(np.cumsum(rng.uniform(0.2, 2, size)) if rng.random() < 0.5 else np.arange(size), int(kind[-1]))


def draw(kind, seed):
    """A structure, read-only data with ties or without, weights with zeros or without, and a strength."""
    rng = np.random.default_rng([seed, KINDS.index(kind)])
    structure = draw_structure(kind, rng)
    size = structure.size
    y = rng.integers(-2, 3, size).astype(float) if seed % 2 else np.sin(np.arange(size) / 4) + rng.normal(size=size)
    weights = [None, rng.uniform(0.1, 3, size), 1.0 * (rng.random(size) < rng.uniform(0.3, 0.9))][seed % 3]
    for array in (y, weights):
        if array is not None:
            array.flags.writeable = False
    return structure, y, weights, rng.choice([0.01, 0.1, 0.25, 0.5, 1.0, 3.0, 20.0])


def objective(structure, y, weights, strength, theta):
    loss = np.sum((1 if weights is None else weights) * (y - theta) ** 2) / 2
    return loss + strength * np.abs(structure.matrix @ theta).sum()


def optimum(structure, y, weights, strength):
    if not structure.rows:
        return 0.0
    theta = cp.Variable(len(y))
    loss = cp.sum(cp.multiply(1 if weights is None else weights, cp.square(y - theta))) / 2
    cp.Problem(cp.Minimize(loss + strength * cp.norm1(structure.matrix @ theta))).solve(cp.CLARABEL)
    return objective(structure, y, weights, strength, theta.value)


def least_sup_norm(rows, z):
    """The least `max|u|` with `rows.T @ u = z`."""
    count = len(rows)
    eye, ones = np.eye(count), np.ones((count, 1))
    bounds, equal = np.block([[eye, -ones], [-eye, -ones]]), np.column_stack([rows.T, 0 * z])
    span = orth(rows.T).T  # redundant equations disagree by rounding
    return linprog(np.eye(count + 1)[-1], bounds, np.zeros(2 * count), span @ equal, span @ z, (None, None)).fun


@each_problem
def test_the_fit_is_optimal_and_its_gap_is_a_bound(kind, seed):
    structure, y, weights, strength = draw(kind, seed)
    best = optimum(structure, y, weights, strength)
    exact = structure.solve(y, weights, strength, 1e-10)
    assert 0 <= exact.gap <= 1e-10
    for fit in (exact, structure.solve(y, weights, strength, 1.0), structure.solve(y, weights, strength, 0.0, 1)):
        assert objective(structure, y, weights, strength, fit.values) <= best + fit.gap + 1e-9


@each_problem
def test_the_fit_lies_on_the_face_of_its_signs(kind, seed):
    structure, y, weights, strength = draw(kind, seed)
    values = structure.solve(y, weights, strength, 1e-12).values
    signs, differences = structure.signs(values), structure.matrix @ values
    assert signs.dtype == np.int8
    assert np.all(signs * differences > 0, where=signs != 0)
    assert np.all(np.abs(differences) <= (1e-11 if "order" in kind else 0.0), where=signs == 0)
    assert structure.value(values) == pytest.approx(np.abs(differences).sum(), abs=1e-10)
    again = structure.refit(y, weights, signs, strength)
    assert np.allclose(again, values, atol=1e-7) if weights is None else np.allclose(weights * (again - values), 0)


@each_problem
def test_units_warm_starts_and_ignored_values_do_not_change_the_fit(kind, seed):
    structure, y, weights, strength = draw(kind, seed)
    cold = structure.solve(y, weights, strength, 1e-12).values
    missing = np.zeros(len(y), bool) if weights is None else weights == 0
    compared = ~missing if kind in ("order 2", "order 3") else np.full(len(y), not missing.all())
    warm = structure.solve(y[::-1], weights, 3 * strength).warm
    assert np.allclose(structure.solve(y, weights, strength, 1e-12, warm=warm).values[compared], cold[compared])
    assert np.array_equal(structure.solve(np.where(missing, 1e30, y), weights, strength, 1e-12).values, cold)
    for scale in (1e-9, 1e9):
        shift = 0.0 if "sparse" in kind else 1e4
        moved = structure.solve(scale * (y + shift), weights, scale * strength, 1e-12 * scale**2).values
        assert np.allclose(moved[compared] / scale - shift, cold[compared], atol=1e-6)


@each_problem
def test_the_empty_model_starts_at_the_largest_strength(kind, seed):
    structure, y, weights, _ = draw(kind, seed)
    values, top = structure.empty(y, weights)
    assert not structure.signs(values).any()
    if top > 1e-9:
        above = structure.solve(y, weights, top * (1 + 1e-9), 1e-14).values
        assert not structure.signs(above).any()
        assert np.allclose(above, values)
        assert structure.signs(structure.solve(y, weights, top * (1 - 1e-4), 1e-14).values).any()


@each_problem
def test_bases_refits_and_gauges_match_dense_algebra(kind, seed):
    structure, y, *_ = draw(kind, seed)
    rng, matrix = np.random.default_rng(seed), structure.matrix.toarray()
    null = structure.null_basis()
    assert np.allclose(null.T @ null @ np.eye(null.shape[1]), np.eye(null.shape[1]))
    assert np.allclose(matrix @ null, 0)
    assert null.shape[1] == structure.size - (np.linalg.matrix_rank(matrix) if len(matrix) else 0)
    signs = (rng.choice([-1, 1], len(matrix)) * (rng.random(len(matrix)) < rng.choice([0, 0.2, 0.8]))).astype(np.int8)
    closed = matrix[signs == 0]
    face, basis = null_space(closed) if len(closed) else np.eye(len(y)), structure.basis(signs).toarray()
    assert basis.shape == face.shape
    assert np.allclose(basis @ np.linalg.pinv(basis), face @ face.T)
    assert np.allclose(structure.refit(y, None, signs, 0.3), face @ face.T @ (y - 0.3 * matrix.T @ signs))
    z = closed.T @ rng.normal(size=len(closed))
    assert structure.gauge(z, signs) == pytest.approx(least_sup_norm(closed, z) if len(closed) else 0, abs=1e-7)


@each_problem
def test_a_structure_describes_its_own_matrix(kind, seed):
    structure, y, weights, strength = draw(kind, seed)
    matrix, plain = structure.matrix.toarray(), structure.without_sparsity()
    assert np.array_equal(plain.matrix.toarray(), matrix[: structure.changes])
    assert plain.is_line == structure.is_line == ("chain" in kind or "order" in kind)
    signs = structure.signs(structure.solve(y, weights, strength).values)
    held = np.vstack([matrix[signs == 0], np.zeros(structure.size)])
    assert structure.dimension(signs) == null_space(held).shape[1]


def test_differences_among_some_points_step_over_the_rest_only_on_a_line():
    points = np.array([0, 1, 3])
    assert Chain(4, 0.5).among(points).toarray().tolist() == [[-1, 1, 0], [0, -1, 1]]
    assert Spline(np.arange(4), 1).among(points).toarray().tolist() == [[1, -1.5, 0.5]]
    graph = Graph(4, [[0, 1], [1, 2], [2, 3], [0, 3]], [2, 1, 1, 0], 0.5)
    assert graph.among(points).toarray().tolist() == [[-2, 2, 0]]


def test_unit_strength_undoes_the_spacing_and_the_heaviest_edge():
    assert Spline(3 * np.arange(9), 2).unit_strength == 9
    assert Graph(3, [[0, 1], [1, 2]], [4, 1]).unit_strength == 0.25
    assert Chain(1).unit_strength == 1
