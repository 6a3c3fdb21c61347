"""Graphical models, beside glassoFast, a NumPy ADMM, and one glmnet path for each node.

python benchmarks/graphs.py [--seed N] [PREFIX ...]
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from harness import in_python, race, rscript_with, run_cases, run_peer, timed
from resources import memory

import parsimon as pm


def in_r(peer, X, **arrays):
    """A contender, or None if the peer is not installed."""
    if not (rscript := rscript_with(peer)):
        return None

    def contender(tol):
        with tempfile.TemporaryDirectory() as folder:
            for name, values in (arrays | {"X": X, "shape": X.shape}).items():
                np.asarray(values, float).ravel("F").tofile(Path(folder, name))
            run_peer(rscript, "graphs.R", folder, peer, tol)
            answer = np.fromfile(Path(folder, "answer"))
        return answer[0], answer[1:].reshape(-1, *X.shape)

    return contender


def chain(rng, n, p):
    X = rng.standard_normal((n, p))
    for j in range(1, p):
        X[:, j] += 0.6 * X[:, j - 1]
    return X


def sectors(rng, n, p):
    """Like stock returns: a market, ten sectors, and noise."""
    common = rng.standard_normal((n, 11))
    loadings = rng.uniform(0.3, 0.9, (2, p))
    return common[:, [10]] * loadings[0] + common[:, np.arange(p) % 10] * loadings[1] + rng.standard_normal((n, p))


def norms(matrix, width):
    """Of the blocks between nodes of one width."""
    nodes = len(matrix) // width
    return np.linalg.norm(matrix.reshape(nodes, width, nodes, width), axis=(1, 3)) * (1 - np.eye(nodes))


def excess(S, alphas, reference, width=1):
    """The largest excess of a path's objective over the reference's, for each variable."""

    def objectives(precisions):
        values = []
        for alpha, precision in zip(alphas, precisions, strict=True):
            precision = precision.precision_ if hasattr(precision, "precision_") else (precision + precision.T) / 2
            sign, logdet = np.linalg.slogdet(precision)
            penalty = alpha * width * norms(precision, width).sum()
            values.append(np.vdot(S, precision) - logdet + penalty if sign > 0 else np.inf)
        return np.array(values)

    best = objectives(reference)
    return lambda precisions: (objectives(precisions) - best).max() / len(S)


def plain(label, rng, make, n, p, alpha, count=1):
    S = np.corrcoef(make(rng, n, p).T)
    alphas = np.geomspace(alpha, np.abs(np.triu(S, 1)).max(), count)[::-1]

    def solve(tol):
        model = pm.GraphicalLasso(alpha, covariance="precomputed", tol=tol)
        return model.path(S, alphas) if count > 1 else [model.fit(S)]

    contenders = {"parsimon": in_python(solve), "glassoFast": in_r("glassoFast", S, alphas=alphas)}
    race(label, contenders, excess(S, alphas, solve(1e-9)))


def admm(S, threshold, width, tol):
    """Boyd et al. (2011), section 6.5, with their rule for the step size and a threshold on blocks."""
    sparse, dual, rho = np.eye(len(S)), np.zeros(S.shape), 1.0
    while True:
        values, vectors = np.linalg.eigh(rho * (sparse - dual) - S)
        dense = (vectors * (values + np.sqrt(values**2 + 4 * rho)) / (2 * rho)) @ vectors.T
        factors = np.maximum(1 - threshold / rho / np.maximum(norms(dense + dual, width), 1e-300), 0)
        np.fill_diagonal(factors, 1.0)
        before, sparse = sparse, (dense + dual) * factors.repeat(width, 0).repeat(width, 1)
        dual += dense - sparse
        primal_residual, dual_residual = np.linalg.norm(dense - sparse), rho * np.linalg.norm(sparse - before)
        if max(primal_residual, dual_residual) <= tol * np.linalg.norm(sparse):
            return [sparse]
        change = 2.0 if primal_residual > 10 * dual_residual else 0.5 if dual_residual > 10 * primal_residual else 1.0
        rho, dual = rho * change, dual / change


def grouped(label, rng, width, side=15, n=1000):
    """Nodes on a grid, as in Lee, Sun and Taylor's experiment."""
    line = np.eye(side, k=1)
    grid = np.kron(line, np.eye(side)) + np.kron(np.eye(side), line)
    precision = np.kron(grid, np.ones((width, width))) * rng.choice([-1, 1], (width * side**2,) * 2)
    precision += precision.T
    precision -= 1.1 * np.linalg.eigvalsh(precision)[0] * np.eye(len(precision))
    S = np.corrcoef(np.linalg.solve(np.linalg.cholesky(precision).T, rng.standard_normal((len(precision), n))))
    alpha, nodes = 2 / np.sqrt(n), np.arange(len(S)) // width

    def solve(tol):
        return [pm.GraphicalLasso(alpha, nodes=nodes, covariance="precomputed", tol=tol).fit(S)]

    contenders = {"parsimon": in_python(solve), "ADMM": in_python(lambda tol: admm(S, alpha * width, width, tol))}
    race(label, contenders, excess(S, [alpha], solve(1e-9), width))


def mixed(label, rng, levels, n=2000, p=50):
    """Every other column of a chain is cut into levels. glmnet solves other problems, at its default tolerance."""
    X = pd.DataFrame(chain(rng, n, p))
    for j in range(0, p, 2):
        X[j] = pd.qcut(X[j], levels[j // 2 % len(levels)], labels=False).astype("category")
    model = pm.MixedGraphicalModel()
    alphas = model.path(X, 1).alphas[0] * np.geomspace(1, 1e-2, 100)
    parts = [pd.get_dummies(X[j], dtype=float) if j % 2 == 0 else X[[j]] for j in X]
    sources = np.repeat(np.arange(p), [part.shape[1] for part in parts])
    t = np.sqrt([part.var(ddof=0).sum() for part in parts])

    def objectives(path):
        members = np.eye(p)[sources]
        sizes = [np.sqrt(members.T @ fit.couplings_.to_numpy() ** 2 @ members) for fit in path[::9]]
        penalties = [t @ np.triu(size, 1) @ t for size in sizes]
        return alphas[::9] * penalties - [fit.score(X) for fit in path[::9]]

    seconds, reference = timed(lambda: model.path(X, alphas))
    print(f"{label}: parsimon at its default tol {seconds * 1e3:,.1f} ms")
    best = objectives(reference)
    # The pseudolikelihood counts each edge twice, so a single regression takes half its alpha.
    peer = in_r("glmnet", np.hstack(parts), sources=sources, alphas=alphas / 2)
    contenders = {
        "parsimon": in_python(lambda tol: pm.MixedGraphicalModel(tol=tol).path(X, alphas)),
        "glmnet": peer and (lambda tol: (peer(tol)[0], reference)),
    }
    race(label, contenders, lambda path: (objectives(path) - best).max() / p)


LARGE = """
    X = rng.standard_normal((1000, 10_000))
    for j in range(1, 10_000):
        X[:, j] += 0.5 * X[:, j - 1] + 0.3 * X[:, rng.integers(j)] * rng.choice([-1, 1])
    pm.GraphicalLasso().fit(X[:, :1500])  # large enough to compile for both precisions
"""
CASES = {
    "single-sectors": (plain, sectors, 1250, 450, 0.1, {}),
    "single-chain": (plain, chain, 500, 2000, 0.2, {}),
    "path-sectors": (plain, sectors, 1250, 450, 0.1, {"count": 10}),
    "path-chain": (plain, chain, 500, 1000, 0.15, {"count": 10}),
    "grouped-2": (grouped, 2, {}),
    "grouped-4": (grouped, 4, {}),
    "mixed-2": (mixed, [2], {}),
    "mixed-3": (mixed, [3], {}),
    "mixed-varied": (mixed, [2, 3, 4, 5], {}),
    "large-fixed": (memory, LARGE, "pm.GraphicalLasso(0.2).fit(X)", {}),
    "large-ebic": (memory, LARGE, "pm.GraphicalLasso().fit(X)", {}),
}

if __name__ == "__main__":
    run_cases(CASES, __doc__)
