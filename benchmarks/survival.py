"""The verdict on Cox models: how many draws have a false finding, and how many of three planted effects it finds."""

import sys

import numpy as np

import parsimon as pm

DRAWS, ROWS, COLUMNS = 200, 200, 40
EFFECTS = np.array([0.7, -0.6, 0.5])
CASES = [
    "noise", "planted", "ties", "censored", "sorted", "skewed", "frailty", "noise frailty small", "strata frailty",
]  # fmt: skip


def draw(case, rng):
    """X, y, the other values for each row, and how many of the first columns matter."""
    X = np.sqrt(0.7) * rng.normal(size=(ROWS, COLUMNS)) + np.sqrt(0.3) * rng.normal(size=(ROWS, 1))
    effects = EFFECTS[: 0 if "noise" in case else 3] * (1.5 if "censored" in case else 1)
    given, shared = {}, np.zeros(ROWS)
    if "skewed" in case:
        X = np.column_stack([X[:, :3], np.exp(1.3 * X[:, 3:20]), X[:, 20:] > 1.9])
    if "frailty" in case:
        size = 4 if "small" in case else 10
        groups = given["groups"] = np.arange(ROWS) // size
        X[:, 2:22] = rng.normal(size=(ROWS // size, 20))[groups]
        shared = rng.normal(size=ROWS // size)[groups]
    eta = X[:, : len(effects)] @ effects + shared
    if "strata" in case:
        strata = given["strata"] = rng.integers(4, size=ROWS)
        X, eta = X + 2 * rng.normal(size=(4, COLUMNS))[strata], eta + rng.normal(size=4)[strata]
    event, censoring = rng.exponential(np.exp(-eta)), rng.exponential(0.08 if "censored" in case else 2, ROWS)
    y = np.column_stack([np.minimum(event, censoring), event <= censoring])
    if "ties" in case:
        y[:, 0] = np.ceil(2 * np.minimum(y[:, 0], 2))
    order = np.argsort(y[:, 0]) if "sorted" in case else slice(None)
    return X[order], y[order], given, len(effects)


if __name__ == "__main__":
    for case in sys.argv[1:] or CASES:
        false = found = 0
        for seed in range(DRAWS):
            X, y, given, real = draw(case, np.random.default_rng([seed, len(case)]))
            model = pm.SparseSurvival(alphas=15, cv=3, standardize=True, n_jobs=1).fit(X, y, **given)
            certificate = pm.certify(model, X, y)
            claimed = np.append(certificate.supported, certificate.missed)
            false, found = false + (claimed >= real).any(), found + (certificate.supported < real).sum()
        print(f"{case}: a false finding in {false / DRAWS:.1%}, and {found / DRAWS:.1f} effects found", flush=True)
