"""Newton's method on the group lasso's dual, against the conditions for a minimum."""

import numpy as np
import pytest

from parsimon.data.block import Block, Curvature
from parsimon.penalties.group import dual
from parsimon.penalties.group.solver import GroupSolver
from parsimon.penalties.group.term import GroupTerm
from parsimon.quadratic.model import Effort, Goal, Model

ROWS, GROUPS = 40, 40


def problem(l1, has_copies=False):
    """Groups of mixed sizes in no order, on a common factor. One is unpenalised, and one is excluded."""
    rng = np.random.default_rng(3)
    labels = rng.permutation(np.arange(GROUPS).repeat(np.arange(GROUPS) % 5 + 1))
    columns = rng.normal(size=(len(labels), ROWS)) + rng.normal(size=ROWS)
    if has_copies:
        columns[60:] = columns[: len(labels) - 60]
    weights, l1s = np.sqrt(np.bincount(labels)), np.full(GROUPS, l1)
    weights[1], l1s[1], weights[2] = 0.0, 0.0, np.inf
    curvature = rng.uniform(0.5, 1.5, (1, ROWS)) / ROWS
    y = columns[:10].sum(axis=0) + rng.normal(size=ROWS)
    model = Model(Block(columns, np.arange(len(labels)), 1), Curvature(curvature))
    return model, -columns @ (curvature[0] * y), labels, weights, l1s


def distance_from_minimum(coef, gradient, alpha, labels, weights, l1s):
    worst = 0.0
    for g in range(GROUPS):
        values, slope, l1 = coef[labels == g], gradient[labels == g], alpha * l1s[g]
        left = np.where(values != 0, slope + l1 * np.sign(values), np.maximum(np.abs(slope) - l1, 0))
        if values.any():
            worst = max(worst, np.linalg.norm(left + alpha * weights[g] * values / np.linalg.norm(values)))
        else:
            worst = max(worst, np.linalg.norm(left) - alpha * weights[g])
    return worst


@pytest.mark.parametrize("l1", [0.0, 0.5])
@pytest.mark.parametrize("has_copies", [False, True])
@pytest.mark.parametrize("is_gram", [False, True])
def test_it_follows_a_path_without_the_help_of_descent(l1, has_copies, is_gram, monkeypatch):
    model, at_zero, labels, weights, l1s = problem(l1, has_copies)
    gram, term = model.build_gram(), GroupTerm(labels, weights, l1s)
    monkeypatch.delattr(GroupSolver, "_descend")
    goal = Goal(1e-10, 1e-14, 1e-12, 1000, len(labels), 0.0)
    solver = term.solver(Model(None, None, gram) if is_gram else model, goal, Effort(products_per_digit=1e3))
    alphas, gradient = np.geomspace(3, 0.005, 60), at_zero.copy()
    coefs = solver.follow(np.zeros(len(labels)), gradient, alphas)
    assert len(coefs) == len(alphas) and ROWS < np.count_nonzero(coefs[-1]) < len(labels) - 10
    np.testing.assert_allclose(gradient, at_zero + gram @ coefs[-1], atol=1e-11)
    for coef, alpha in zip(coefs, alphas, strict=True):
        assert distance_from_minimum(coef, at_zero + gram @ coef, alpha, labels, weights, l1s) < 1e-9 * alpha + 1e-10


def test_descent_takes_over_where_it_gives_up(monkeypatch):
    model, at_zero, labels, weights, l1s = problem(0.2)
    monkeypatch.setattr(dual, "_MOST_RENEWALS", 0)
    goal, alphas = Goal(1e-10, 1e-14, 1e-12, 1000, len(labels), 0.0), np.geomspace(3, 0.1, 10)
    solver = GroupTerm(labels, weights, l1s).solver(model, goal, Effort(products_per_digit=1e3))
    coef = solver.follow(np.zeros(len(labels)), at_zero.copy(), alphas)[9]
    assert distance_from_minimum(coef, at_zero + model.gram @ coef, 0.1, labels, weights, l1s) < 1e-9


def test_the_root_of_a_singular_gram_matrix_keeps_its_small_columns():
    sizes = np.geomspace(1e-8, 1e8, 30)
    columns = np.random.default_rng(0).normal(size=(30, 12))
    root = Model(None, None, columns @ columns.T * np.outer(sizes, sizes)).gram_root() / sizes[:, None]
    assert root.shape == (30, 12)
    np.testing.assert_allclose(root @ root.T, columns @ columns.T, atol=1e-10)
