"""Peers that need an environment of their own: python peers.py NAME FOLDER TOL, as harness.py calls it.

Each returns a function from rows of X and y to (coefs, intercepts), one entry for each alpha.
"""

import json
import os
import sys
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from harness import timed


def sortedl1(alphas, tol, loss, weights):
    from sortedl1 import Slope

    model = Slope(lam=np.array(weights), tol=tol, loss={"squared": "quadratic"}.get(loss, loss))

    def solve(X, y):
        options = {"tol_dev_change": 0.0, "tol_dev_ratio": 1.0, "max_clusters": X.shape[1] + 1}
        path = model.path(X, y.astype(float), alphas=alphas, **options)
        return path.coefs[:, 0, :].T, path.intercepts.ravel()

    return solve


def adelie(alphas, tol, loss, size):
    import adelie as ad

    def solve(X, y):
        family = ad.glm.binomial if loss == "logistic" else ad.glm.gaussian if y.ndim == 1 else ad.glm.multigaussian
        outputs = y.size // len(y)  # its loss is a mean over outputs, and its weights count them
        state = ad.grpnet(
            ad.matrix.sparse(sp.csc_matrix(X)) if sp.issparse(X) else np.asfortranarray(X),
            family(y.astype(float)),
            groups=np.arange(0, X.shape[1], size),
            lmda_path=alphas / outputs**1.5,
            tol=tol * 1e-3,
            irls_tol=tol * 1e-3,
            early_exit=False,
            progress_bar=False,
            max_iters=10**7,
        )
        return state.betas.toarray().reshape(len(alphas), X.shape[1], *y.shape[1:]), state.intercepts

    return solve


def skglm(alphas, tol, loss, size, ratio):
    from skglm.datafits import QuadraticGroup
    from skglm.penalties import WeightedL1GroupL2
    from skglm.solvers import GroupBCD

    def solve(X, y):
        p = X.shape[1]
        layout = np.arange(0, p + 1, size, dtype=np.int32), np.arange(p, dtype=np.int32)
        weights = np.full(p // size, (1 - ratio) * np.sqrt(size)), np.full(p, ratio)
        solver, coefs = GroupBCD(tol=tol * alphas[0], ws_strategy="fixpoint", fit_intercept=False), [np.zeros(p)]
        for alpha in alphas:
            penalty, start = WeightedL1GroupL2(alpha, *weights, *layout), coefs[-1].copy()
            coefs.append(solver.solve(X, y - y.mean(), QuadraticGroup(*layout), penalty, start, X @ start)[0])
        return np.array(coefs[1:]), np.full(len(alphas), y.mean())

    return solve


def prox_tv(alphas, tol, method):
    """X is not used."""
    import prox_tv

    def solve(X, y):
        if y.ndim == 1:
            return [prox_tv.tv1_1d(y, alphas[0] * y.size, method=method)], [0.0]
        sweeps = int(10 * 2 ** (-np.log10(tol) - 3))  # it has no tolerance
        fit = prox_tv.tv1_2d(y, alphas[0] * y.size, n_threads=os.cpu_count(), max_iters=sweeps, method=method)
        return [fit], [0.0]

    return solve


if __name__ == "__main__":
    name, folder, tol = sys.argv[1], Path(sys.argv[2]), float(sys.argv[3])
    arrays = np.load(folder / "arrays.npz")
    X = arrays["X"] if "X" in arrays else sp.csc_matrix(sp.load_npz(folder / "X.npz"))
    y, folds = arrays["y"], arrays["folds"]
    solve = globals()[name](arrays["alphas"], tol, **json.loads((folder / "settings.json").read_text()))
    trains = [(np.asfortranarray(X[folds != fold]), y[folds != fold]) for fold in np.unique(folds)]
    if name == "skglm":
        solve(X[:20].copy("F"), y[:20])  # compiles
    seconds, results = timed(lambda: [solve(*rows) for rows in [(X, y), *trains]])
    np.savez(folder / "answer.npz", seconds=seconds, coefs=results[0][0], intercepts=results[0][1])
