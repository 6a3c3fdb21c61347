"""Simulated problems with a known structure, for benchmarks/trust.py."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

import parsimon as pm

ROWS, COLUMNS, ACTIVE = 200, 500, 8


class Draw(NamedTuple):
    model: Any
    X: Any
    y: Any
    truth: set


def _standard(X):
    return (X - X.mean(0)) / X.std(0)


def _toeplitz(rng, n, p, correlation):
    X = rng.standard_normal((n, p))
    for j in range(1, p):
        X[:, j] = correlation * X[:, j - 1] + np.sqrt(1 - correlation**2) * X[:, j]
    return X


def _design(rng, name, real, n):
    """A design, the true columns, and the signs of their effects."""
    X, truth, signs = (
        rng.standard_normal((n, COLUMNS)),
        rng.choice(COLUMNS, ACTIVE, replace=False),
        rng.choice([-1, 1], ACTIVE),
    )
    others = np.setdiff1d(np.arange(COLUMNS), truth)
    if name.startswith("toeplitz"):
        X = _toeplitz(rng, n, COLUMNS, float(name.split("-")[1]))
    elif name.startswith("equicorrelated"):
        shared = float(name.split("-")[1])
        X, signs = np.sqrt(1 - shared) * X + np.sqrt(shared) * rng.standard_normal((n, 1)), np.ones(ACTIVE)
    elif name == "impostor":  # a false column that is nearly the sum of two true ones
        X[:, others[0]] = 2 / 3 * X[:, truth[:2]] @ signs[:2] + X[:, others[0]] / 3
    elif name == "proxy":  # or of five
        X[:, others[0]] = X[:, truth[:5]] @ signs[:5] / np.sqrt(5) + X[:, others[0]] / 3
    elif name == "twins":  # each true column has a false one beside it, from very close to fairly close
        X[:, others[:ACTIVE]] = X[:, truth] + np.geomspace(0.05, 0.6, ACTIVE) * X[:, others[:ACTIVE]]
    elif name == "factors":
        X = 0.5 * X + rng.standard_normal((n, 5)) @ rng.standard_normal((5, COLUMNS)) / np.sqrt(5)
    elif name == "markers":  # genotypes in linkage, some of them rare
        X = (_toeplitz(rng, 2 * n, COLUMNS, 0.9) > rng.uniform(0, 1.8, COLUMNS)).reshape(2, n, -1).sum(axis=0) * 1.0
        X[0, X.std(0) == 0] = 1
    elif name == "skewed":
        X = np.exp(_toeplitz(rng, n, COLUMNS, 0.5))
    elif name == "real":
        X = real[:, rng.choice(real.shape[1], min(1000, real.shape[1]), replace=False)]
        truth, signs = np.arange(3), signs[:3]
    elif name != "independent":
        raise ValueError(f"There is no design named {name!r}.")
    return _standard(X), truth, signs


def columns(rng, design, noise, effect, real=None):
    """Each true column has a coefficient of size `effect`, against noise of variance 1."""
    X, truth, signs = _design(rng, design, real, 2 * ROWS if noise == "logistic" else ROWS)
    eta, n, settings = effect * X[:, truth] @ signs, len(X), {"n_jobs": 1, "alphas": 30}
    truth = set(truth.tolist()) if effect else set()
    if noise == "logistic":
        return Draw(pm.SparseClassifier(**settings), X, (eta + rng.logistic(size=n) > 0).astype(int), truth)
    if noise == "counts":  # with twice the variance that Poisson's law allows
        mean = np.exp(1 + eta / 3)
        return Draw(pm.SparseRegressor(loss="poisson", **settings), X, rng.poisson(rng.gamma(mean)), truth)
    if noise == "cauchy":
        return Draw(pm.SparseRegressor(alpha=0.12, loss="absolute"), X, eta + rng.standard_cauchy(n) / 2, truth)
    errors = rng.standard_t(3, n) / np.sqrt(3) if noise == "heavy" else rng.standard_normal(n)
    if noise == "uneven":
        errors *= np.abs(X[:, :3]).prod(axis=1) ** (2 / 3)
    return Draw(pm.SparseRegressor(**settings), X, eta + errors, truth)


def _noise(rng, shape, is_heavy):
    return rng.standard_t(3, shape) / np.sqrt(3) if is_heavy else rng.standard_normal(shape)


def groups(rng, effect, is_heavy):
    X, labels, truth = _toeplitz(rng, ROWS, 300, 0.7), np.arange(300) // 5, rng.choice(60, 4, replace=False)
    coef = effect * 0.5 * np.isin(labels, truth) * rng.choice([-1, 1], 300)
    model = pm.SparseRegressor(pm.Group(labels), alphas=20, n_jobs=1)
    return Draw(model, X, X @ coef + _noise(rng, ROWS, is_heavy), set(truth.tolist()) if effect else set())


def rank(rng, effect, is_heavy):
    X, coef = _toeplitz(rng, ROWS, 20, 0.5), rng.standard_normal((20, 3)) @ rng.standard_normal((3, 12))
    noise = _noise(rng, (ROWS, 12), is_heavy) + 0.7 * rng.standard_normal((ROWS, 1))
    model = pm.SparseRegressor(pm.Nuclear(), alphas=15, n_jobs=1)
    return Draw(
        model if effect else model.set_params(alpha=0.3),
        X,
        0.15 * effect * X @ coef + noise,
        set(range(3 * bool(effect))),
    )


def completion(rng, effect, is_heavy):
    full = effect * rng.standard_normal((80, 3)) @ rng.standard_normal((3, 60)) + _noise(rng, (80, 60), is_heavy)
    at = np.nonzero(rng.random(full.shape) < 0.4)
    y = sp.coo_array((full[at], at), shape=full.shape)
    return Draw(pm.SparseRegressor(pm.Nuclear(), 7 / y.nnz, tol=1e-5), None, y, set(range(3 * bool(effect))))


def _changes(rng, size, count):
    return np.arange(1, count + 1) * size // (count + 1) + rng.integers(-size // 25, size // 25, count)


def steps(rng, effect, is_heavy):
    truth, jumps = _changes(rng, 500, 4), np.zeros(500)
    jumps[truth] = 1.5 * effect * rng.choice([-1, 1], 4)
    y = jumps.cumsum() + _noise(rng, 500, is_heavy)
    return Draw(pm.SparseRegressor(pm.Fused(), 5 / 500), None, y, set(truth.tolist()) if effect else set())


def knots(rng, effect, is_heavy):
    truth, x = _changes(rng, 500, 3), np.arange(500)
    y = 0.1 * effect * np.maximum(x[:, None] - truth, 0) @ [1, -1, 1] + _noise(rng, 500, is_heavy)
    return Draw(pm.SparseRegressor(pm.Trend(), 0.2), None, y, set(truth.tolist()) if effect else set())


def steps_with_design(rng, effect, is_heavy):
    truth, jumps, X = _changes(rng, 100, 3), np.zeros(100), _toeplitz(rng, ROWS, 100, 0.5)
    jumps[truth] = 0.2 * effect * rng.choice([-1, 1], 3)
    y = X @ jumps.cumsum() + _noise(rng, ROWS, is_heavy)
    return Draw(pm.SparseRegressor(pm.Fused(), 0.2), X, y, set(truth.tolist()) if effect else set())


def image(rng, effect, is_heavy):
    """A square on a flat ground. The truth is the edges around it."""
    inside = np.pad(np.ones((12, 12)), 6)
    cells, flat = np.arange(24 * 24).reshape(24, 24), inside.ravel()
    ends = np.append(cells[:-1], cells[:, :-1]), np.append(cells[1:], cells[:, 1:])
    truth = {(i, j) for i, j in np.transpose(ends).tolist() if flat[i] != flat[j] and effect}
    y = 2 * effect * inside + _noise(rng, inside.shape, is_heavy)
    return Draw(pm.SparseRegressor(pm.Fused(shape=(24, 24)), 0.7 / 576), None, y, truth)


def _tree(rng, effect, is_heavy, rows, nodes):
    X, parents = _noise(rng, (rows, nodes), is_heavy), [int(rng.integers(j)) for j in range(1, nodes)]
    for child, parent in enumerate(parents, 1):
        X[:, child] += 0.6 * effect * X[:, parent]
    return X, {(parent, child) for child, parent in enumerate(parents, 1) if effect}


def edges(rng, effect, is_heavy):
    X, truth = _tree(rng, effect, is_heavy, 300, 20)
    return Draw(pm.GraphicalLasso(0.1), X, None, truth)


def mixed_edges(rng, effect, is_heavy):
    """A tree of numbers, with two categories as leaves of its root."""
    X, truth = _tree(rng, effect, is_heavy, 400, 6)
    frame = pd.DataFrame(X)
    for column, slopes in (6, [-0.8, 0, 0.8]), (7, [0, 1]):
        logits = effect * np.outer(X[:, 0], slopes) + rng.gumbel(size=(len(X), len(slopes)))
        frame[column] = pd.Categorical(logits.argmax(axis=1))
    return Draw(pm.MixedGraphicalModel(0.1), frame, None, truth | ({(0, 6), (0, 7)} if effect else set()))


STRUCTURES = {
    maker.__name__: maker
    for maker in (groups, rank, completion, steps, knots, steps_with_design, image, edges, mixed_edges)
}
