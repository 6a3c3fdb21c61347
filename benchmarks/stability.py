"""Stability selection on 100 half-samples, against a loop over scikit-learn's `lasso_path` on the same halves.

The usual loop runs the default path of 100 alphas. The tuned one knows in advance where the cap is reached, and runs 20
alphas down to there. Neither counts a check on its input, and parsimon uses one thread.

The cases named "null" count the selections on pure noise, where the budget is 1.
"""

import numpy as np
from harness import run_cases, timed
from sklearn.linear_model import lasso_path

import parsimon as pm
from parsimon.inference.stability import complementary_halves

SAMPLED = 10  # of the halves, for the loops; their time is scaled to all 100


def loop(X, y, halves, most, **options):
    """How often each column is in the last fit with at most `most`, and how far down the path that is."""
    counts, depths = np.zeros(X.shape[1]), []
    for rows in halves:
        part = np.asfortranarray(X[rows])
        alphas, coefs, _ = lasso_path(part - part.mean(axis=0), y[rows] - y[rows].mean(), check_input=False, **options)
        last = np.argmax(np.append((coefs != 0).sum(axis=0), np.inf) > most) - 1
        counts += coefs[:, last] != 0
        depths.append(alphas[last] / alphas[0])
    return counts / len(halves), min(depths)


def race(label, rng, n, p, correlation=0.0):
    X = np.sqrt(1 - correlation) * rng.normal(size=(n, p)) + np.sqrt(correlation) * rng.normal(size=(n, 1))
    y = X[:, :5] @ [2, -2, 1.5, -1.5, 1] + rng.normal(size=n)
    pm.stability(pm.SparseRegressor(), X, y, subsamples=4, false_positives=10)
    ours, found = timed(lambda: pm.stability(pm.SparseRegressor(), X, y, n_jobs=1))
    masks = complementary_halves(n, None, SAMPLED // 2, np.random.default_rng(0))
    halves = [np.flatnonzero(np.unpackbits(mask)) for mask in masks]
    usual, (_, depth) = timed(lambda: loop(X, y, halves, found.max_selected))
    tuned, _ = timed(lambda: loop(X, y, halves, found.max_selected, eps=depth, alphas=20))
    usual, tuned = usual * 100 / SAMPLED, tuned * 100 / SAMPLED
    print(
        f"{label}: parsimon {ours:.3f} s, usual loop {usual:.2f} s => {usual / ours:.1f}x, "
        f"tuned loop {tuned:.2f} s => {tuned / ours:.1f}x; selected {found.names}",
        flush=True,
    )


def null(label, rng, model, n, p, draws):
    """`p` is None for a signal."""
    counts = [
        len(pm.stability(model, p and rng.normal(size=(n, p)), rng.normal(size=n), n_jobs=1).selected)
        for _ in range(draws)
    ]
    print(f"{label}: {np.mean(counts):.2f} +- {np.std(counts) / np.sqrt(draws):.2f} in {draws} draws", flush=True)


CASES = {
    "speed small 100x30": (race, 100, 30, {}),
    "speed medium 200x500": (race, 200, 500, {}),
    "speed correlated 200x500": (race, 200, 500, {"correlation": 0.5}),
    "speed wide 100x5000": (race, 100, 5000, {}),
    "speed tall 5000x100": (race, 5000, 100, {}),
    "null features 100x30": (null, pm.SparseRegressor(), 100, 30, 300, {}),
    "null features 100x1000": (null, pm.SparseRegressor(), 100, 1000, 100, {}),
    "null groups 100x90": (null, pm.SparseRegressor(pm.Group(np.arange(90) // 3)), 100, 90, 25, {}),
    "null changes 200": (null, pm.SparseRegressor(pm.Fused()), 200, None, 25, {}),
    "null edges 100x15": (null, pm.GraphicalLasso(), 100, 15, 20, {}),
}

if __name__ == "__main__":
    run_cases(CASES, __doc__)
