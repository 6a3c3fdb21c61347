"""Level steps under absolute and quantile loss, against the linear program."""

import numpy as np
import pytest
from scipy.optimize import linprog

import parsimon as pm


def least_objective(y, weights, quantile, alpha):
    n = len(y)
    eye, steps, shares = np.eye(n), np.diff(np.eye(n), axis=0), weights / weights.sum()
    costs = np.concatenate([np.zeros(n), quantile * shares, (1 - quantile) * shares, np.full(2 * n - 2, alpha)])
    fit = np.hstack([eye, eye, -eye, np.zeros((n, 2 * n - 2))])
    jumps = np.hstack([steps, np.zeros((n - 1, 2 * n)), -np.eye(n - 1), np.eye(n - 1)])
    bounds = [(None, None)] * n + [(0, None)] * (4 * n - 2)
    return linprog(costs, A_eq=np.vstack([fit, jumps]), b_eq=np.append(y, np.zeros(n - 1)), bounds=bounds).fun


@pytest.mark.parametrize("seed", range(24))
def test_objective_is_the_linear_programs(seed):
    """With ties, weights, missing points and shuffled positions, by turns."""
    rng = np.random.default_rng(seed)
    n, quantile = int(rng.integers(5, 90)), [0.5, 0.2, 0.9][seed % 3]
    y = np.repeat(rng.normal(size=n), 12)[:n] * 2 + rng.standard_t(2, n)
    y = y.round() if seed % 2 else y
    weights = np.ones(n) if seed % 4 < 2 else rng.uniform(0.5, 2, n) * (rng.random(n) > 0.2)
    order = rng.permutation(n) if seed % 5 == 0 else np.arange(n)
    alphas = np.array([8, 2, 1, 0.5, 0.3, 0.05]) / n
    settings = {"penalty": pm.Trend(0, order), "loss": pm.Quantile(quantile), "sample_weight": weights[order]}
    path = pm.path(None, y[order], alphas=alphas, **settings)
    assert path.gaps.max() <= 1e-10
    for alpha, levels in zip(alphas, path.coefs[:, np.argsort(order)], strict=True):
        loss = np.average(np.maximum(quantile * (y - levels), (quantile - 1) * (y - levels)), weights=weights)
        objective = loss + alpha * np.abs(np.diff(levels)).sum()
        assert objective == pytest.approx(least_objective(y, weights, quantile, alpha), rel=1e-8)


def test_a_long_path_reaches_its_tolerance():
    rng = np.random.default_rng(0)
    y = np.repeat(rng.normal(size=10), 500) + rng.normal(size=5000)
    assert pm.path(None, y, penalty=pm.Trend(0), loss="absolute").gaps.max() <= 1e-8
