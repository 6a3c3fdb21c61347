"""How often alpha="theory" selects anything from pure noise, and how well it estimates a noise level of 1."""

import numpy as np
from harness import run_cases

import parsimon as pm


def null(label, rng, model, n, p, draws):
    hits = 0
    for _ in range(draws):
        y = rng.normal(size=n)
        hits += bool(
            model.fit(rng.normal(size=(n, p)), y > 0 if isinstance(model, pm.SparseClassifier) else y).structure_
        )
    print(f"{label}: something selected in {hits} of {draws} draws", flush=True)


def noise(label, rng, n, p, true, size, draws=40):
    estimates = []
    for _ in range(draws):
        X = rng.normal(size=(n, p))
        estimates.append(LASSO.fit(X, size * X[:, :true].sum(axis=1) + rng.normal(size=n)).noise_)
    print(f"{label}: quartiles {np.quantile(estimates, [0.25, 0.5, 0.75]).round(2)}", flush=True)


LASSO = pm.SparseRegressor(alpha="theory")
CASES = {
    "null lasso 200x50": (null, LASSO, 200, 50, 300, {}),
    "null lasso 100x500": (null, LASSO, 100, 500, 300, {}),
    "null groups 100x300": (null, pm.SparseRegressor(pm.Group(np.arange(300) // 5), "theory"), 100, 300, 200, {}),
    "null logistic 100x200": (null, pm.SparseClassifier(alpha="theory"), 100, 200, 200, {}),
    "null graph 100x15": (null, pm.GraphicalLasso("theory"), 100, 15, 100, {}),
    "noise 200x500, 8 true": (noise, 200, 500, 8, 1.0, {}),
    "noise 60x200, 5 true": (noise, 60, 200, 5, 1.0, {}),
    "noise 100x3000, 5 true": (noise, 100, 3000, 5, 2.0, {}),
    "noise 100x500, 15 true": (noise, 100, 500, 15, 1.0, {}),
}

if __name__ == "__main__":
    run_cases(CASES, __doc__)
