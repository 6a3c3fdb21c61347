"""Inputs that are large or awkward, checked by optimality conditions and by one method against another."""

from fractions import Fraction
from itertools import accumulate

import cvxpy as cp
import numpy as np
import pytest

from parsimon.penalties.fused import taut_string
from parsimon.penalties.fused.chain import Chain
from parsimon.penalties.fused.graph import Graph
from parsimon.penalties.trend.spline import Spline


def wave(size, noise=0.3):
    return np.sin(8 * np.linspace(0, 1, size)) + noise * np.random.default_rng(0).normal(size=size)


def empty_loss(structure, y, weights=None):
    return np.sum((1 if weights is None else weights) * (y - structure.empty_values(y, weights)) ** 2) / 2


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("strength", [0.01, 3.0, 500.0, 1e7])
@pytest.mark.parametrize("shape", ["noise", "ties", "ramp", "parabola"])
def test_long_chains_meet_the_optimality_conditions_across_seams(shape, strength, weighted, monkeypatch):
    monkeypatch.setattr(taut_string, "cores", lambda: 4)
    size, rng = 200_000, np.random.default_rng(1)
    ramp = np.linspace(0, 1, size)
    y = {"noise": wave(size), "ties": rng.integers(3, size=size) / 10, "ramp": ramp, "parabola": ramp**2}[shape]
    weights = rng.uniform(0.5, 2, size) if weighted else None
    fit = Chain(size).solve(y, weights, strength)
    flow, steps = np.cumsum((1 if weights is None else weights) * (y - fit.values)), np.diff(fit.values)
    assert abs(flow[-1]) < 1e-7
    assert np.abs(flow).max() <= strength + 1e-7
    assert np.allclose(flow[:-1][steps != 0], -strength * np.sign(steps[steps != 0]), rtol=0, atol=1e-7)
    assert np.all(np.abs(steps) > 1e-15, where=steps != 0)
    assert fit.gap < 1e-12


def test_a_chain_and_the_same_graph_agree():
    size, y = 3000, wave(3000)
    graph = Graph(size, np.random.default_rng(0).permutation(Chain(size).edges))
    assert np.allclose(graph.solve(y, None, 5.0, 0.0).values, Chain(size).solve(y, None, 5.0).values, atol=1e-12)
    assert graph.empty(y, None)[1] == pytest.approx(np.abs(np.cumsum(y - y.mean())).max())


@pytest.mark.parametrize("strength", [0.3, 4.0, 40.0])
def test_an_image_of_equal_rows_is_a_chain(strength):
    row = wave(150)
    values = Graph.grid((140, 150)).solve(np.tile(row, 140), None, strength, 1e-12).values.reshape(140, 150)
    assert np.array_equal(values, np.tile(values[0], (140, 1)))
    assert np.allclose(values[0], Chain(150).solve(row, None, strength).values, atol=1e-10)


@pytest.mark.parametrize(("fraction", "sparsity"), [(0.02, 0.0), (0.9, 0.0), (0.3, 0.05)])
def test_an_image_with_holes_agrees_with_cvxpy(fraction, sparsity):
    rng, grid = np.random.default_rng(2), Graph.grid((48, 48), sparsity)
    y = np.kron(rng.normal(size=(3, 3)), np.ones((16, 16))).ravel() + rng.normal(size=grid.size)
    weights = 1.0 * (rng.random(grid.size) < 0.6)
    strength, theta = fraction * grid.empty(y, weights)[1], cp.Variable(grid.size)
    objective = weights @ cp.square(y - theta) / 2 + strength * cp.norm1(grid.matrix @ theta)
    best = cp.Problem(cp.Minimize(objective)).solve(cp.CLARABEL)
    theta.value = grid.solve(y, weights, strength).values
    assert objective.value == pytest.approx(best, rel=1e-7)


def test_missing_points_follow_the_stated_rules():
    y, weights = np.array([9.0, 4, 9, 9, 0, 9]), np.array([0.0, 1, 0, 0, 1, 0])
    assert Chain(6).solve(y, weights, 1.0).values == pytest.approx([3, 3, 3, 3, 1, 1])
    assert Graph.grid((6,)).solve(y, weights, 1.0).values == pytest.approx([3, 3, 1, 1, 1, 1])
    assert Graph(6, [[1, 4]]).solve(y, weights, 1.0).values == pytest.approx([2, 3, 2, 2, 1, 2])
    y, weights = np.array([9.0, 0, 9, 4, 9, 0, 9]), np.array([0.0, 1, 0, 1, 0, 1, 0])
    assert Spline(np.arange(7), 1).solve(y, weights, 1.0).values == pytest.approx(
        [-0.75, 0.5, 1.75, 3, 1.75, 0.5, -0.75]
    )


def test_even_positions_give_plain_differences():
    for order in (1, 2, 3):
        assert np.allclose(Spline(np.arange(9), order).matrix.toarray(), np.diff(np.eye(9), order + 1, axis=0))


def test_fourth_differences_have_few_exact_knots_from_any_start():
    spline, y, warm = Spline(np.arange(2000), 3), wave(2000), None
    top, loss = spline.empty(y, None)[1], empty_loss(spline, y)
    for strength in [*np.geomspace(top, 2e6, 12), 1e6]:
        cold, hot = spline.solve(y, None, strength), spline.solve(y, None, strength, warm=warm)
        warm, signs = hot.warm, spline.signs(cold.values)
        assert max(cold.gap, hot.gap) <= 1e-8 * loss
        assert np.count_nonzero(signs) <= 12
        assert np.array_equal(signs, spline.signs(hot.values))
        assert np.allclose(cold.values, hot.values, rtol=0, atol=1e-9)
        assert np.abs(np.diff(cold.values, 4)[signs == 0]).max() < 1e-13
    dual = [Fraction(a) - Fraction(b) for a, b in zip(y, cold.values, strict=True)]
    for _ in range(4):
        dual = list(accumulate(dual))
    dual = np.array(dual, float) / strength
    assert np.abs(dual).max() < 1 + 1e-6
    assert np.allclose(dual, np.append(np.where(signs, signs, dual[:-4]), np.zeros(4)), atol=1e-6)


@pytest.mark.parametrize("order", [1, 2, 3])
@pytest.mark.parametrize("holes", [False, True])
def test_long_uneven_splines_converge_at_every_strength(order, holes):
    size, rng = 30_000, np.random.default_rng(3)
    spline, y = Spline(1.7e9 + np.cumsum(rng.integers(1, 9, size)), order), wave(size)
    weights = 1.0 * (np.sin(np.arange(size) / 99) < 0.8) * (rng.random(size) < 0.8) if holes else None
    top, loss = spline.empty(y, weights)[1], empty_loss(spline, y, weights)
    for strength in top * np.geomspace(1, 10.0 ** (-3 * order - 2), 6):
        assert spline.solve(y, weights, strength).gap <= 1e-8 * loss


@pytest.mark.parametrize("structure", [Chain(12), Graph.grid((3, 4)), Spline(np.arange(12), 2)])
def test_constants_and_zero_strength_are_reproduced(structure):
    fit = structure.solve(np.full(12, 0.1), None, 2.0)
    assert np.array_equal(fit.values, np.full(12, 0.1))
    assert fit.gap == 0
    assert np.array_equal(structure.solve(wave(12), None, 0.0).values, wave(12))


@pytest.mark.parametrize("structure", [Chain(400), Graph.grid((20, 20)), Spline(np.arange(400), 2)])
def test_a_huge_strength_gives_the_empty_model(structure):
    y = wave(400)
    for warm in (None, structure.solve(y, None, 0.1).warm):
        fit = structure.solve(y, None, 1e30, warm=warm)
        assert np.allclose(fit.values, structure.empty_values(y, None))
        assert fit.gap < 1e-12


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Graph(3, [[0, 1], [1, 3]]), "Edge 1 leads to node 3"),
        (lambda: Graph(3, [[0.5, 1]]), "whole numbers"),
        (lambda: Graph(3, [[0, 1]], [-1.0]), "non-negative"),
        (lambda: Spline([0, 1, 1, 2], 1), "increase"),
        (lambda: Spline([0, 1, 2], 0), "order"),
        (lambda: Chain(3).solve(np.zeros(4), None, 1.0), "each of the 3 points"),
    ],
)
def test_bad_input_is_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()
