"""OWL, groups, steps, absolute loss and constraints, beside sortedl1, adelie, skglm, prox_tv and scikit-learn.

python benchmarks/penalties.py [--seed N] [PREFIX ...]
"""

import numpy as np
from data import design, path_error, response
from harness import in_python, peer, race, run_cases, timed
from sklearn.linear_model import QuantileRegressor, enet_path
from sklearn.model_selection import PredefinedSplit

import parsimon as pm


def prepare(X, y, loss, penalty, value, count, folds):
    """The alphas, a judge of accuracy, and our contender: a path, or with folds the whole cross-validated fit."""
    options = {"penalty": penalty, "loss": loss}
    alphas = pm.alpha_max(X, y, **options) * np.geomspace(1, 0.02, count)

    def path(tol):
        result = pm.path(X, y, alphas=alphas, tol=tol, **options)
        return result.coefs, result.intercepts

    def cross_validated(_):
        model = pm.SparseRegressor(alphas=alphas, cv=PredefinedSplit(folds), **options)
        return timed(lambda: model.fit(X, y))[0], path(1e-4)

    error = path_error(X, y, loss, value, pm.path(X, y, alphas=alphas, **options))
    return alphas, error, in_python(path) if folds is None else cross_validated


def slope(label, rng, loss, n, p, cv=False, **options):
    X, penalty, folds = design(rng, n, p, **options), pm.SLOPE(), rng.permutation(n) % 5 if cv else None
    y = response(rng, X, loss, 100 if "density" in options else 15)
    alphas, error, ours = prepare(X, y, loss, penalty, penalty.norm, 50, folds)
    theirs = peer("sortedl1", X, y, alphas, folds, loss=loss, weights=penalty.weights_for(p).tolist())
    race(label, {"parsimon": ours, "sortedl1": theirs}, error)


def groups(label, rng, loss, n, p, size=5, ratio=0.0, outputs=None, cv=False, **options):
    X, folds = design(rng, n, p, **options), rng.permutation(n) % 5 if cv else None
    y = response(rng, X, loss, 100 if "density" in options else 20, outputs)

    def value(coef):
        norms = np.linalg.norm(np.reshape(coef, (p // size, -1)), axis=1)
        return (1 - ratio) * np.sqrt(size) * norms.sum() + ratio * np.abs(coef).sum()

    alphas, error, ours = prepare(X, y, loss, pm.Group(np.arange(p) // size, l1_ratio=ratio), value, 100, folds)

    def multi_task(tol):
        coefs = enet_path(X, y - y.mean(axis=0), l1_ratio=1, alphas=alphas, tol=tol, max_iter=10**5)[1].T
        return coefs, np.tile(y.mean(axis=0), (len(alphas), 1))

    contenders = {"parsimon": ours, "scikit-learn": in_python(multi_task) if outputs else None}
    if ratio:
        contenders["skglm"] = peer("skglm", X, y, alphas, loss=loss, size=size, ratio=ratio)
    else:
        contenders["adelie"] = peer("adelie", X, y, alphas, folds, loss=loss, size=size)
    race(label, contenders, error)


def steps(label, rng, shape, strength, methods):
    """A signal or an image in noise, level on blocks."""
    block = 300 if len(shape) == 1 else 25
    y = np.kron(rng.standard_normal([side // block for side in shape]), np.ones([block] * len(shape)))
    y += 0.5 * rng.standard_normal(shape)
    alphas, penalty = np.array([strength / y.size]), pm.Fused(shape=shape)

    def objective(result):
        fit = np.reshape(result[0][0], shape)
        variation = sum(np.abs(np.diff(fit, axis=axis)).sum() for axis in range(len(shape)))
        return np.mean((y - fit) ** 2) / 2 + alphas[0] * variation

    def ours(tol):
        return pm.path(None, y.ravel(), penalty=penalty, alphas=alphas, fit_intercept=False, tol=tol).coefs, None

    best = objective(ours(1e-10))
    theirs = {f"prox_tv {method}": peer("prox_tv", np.zeros(1), y, alphas, method=method) for method in methods}
    race(label, {"parsimon": in_python(ours)} | theirs, lambda result: (objective(result) - best) / (y.var() / 2))


def absolute(label, rng, n, with_peer=False):
    X = design(rng, n, 20)
    y = response(rng, X, "squared", 5) + rng.standard_t(2, n)
    ours = timed(lambda: pm.SparseRegressor(loss="absolute", alpha=0.01).fit(X, y))[0]
    line = f"{label}: parsimon {ours * 1e3:,.0f} ms"
    if with_peer:
        theirs = timed(lambda: QuantileRegressor(alpha=0.005).fit(X, y))[0]
        line += f", QuantileRegressor {theirs * 1e3:,.0f} ms => {theirs / ours:.1f}x"
    print(line, flush=True)


def sum_to_zero(label, rng, n, p):
    X = design(rng, n, p)
    y = response(rng, X, "squared")
    plain, constrained = (timed(lambda C=C: pm.path(X, y, constraints=C))[0] for C in (None, np.ones(p)))
    print(
        f"{label}: plain {plain * 1e3:.1f} ms, constrained {constrained * 1e3:.1f} ms, {constrained / plain:.1f} times"
    )


CASES = {
    "slope-logistic": (slope, "logistic", 200, 2000, {}),
    "slope-sparse": (slope, "squared", 2000, 10_000, {"density": 0.005}),
    "slope-tall": (slope, "squared", 10_000, 200, {}),
    "slope-cv": (slope, "squared", 100, 1000, {"cv": True}),
    "group-logistic": (groups, "logistic", 200, 2000, {}),
    "group-sparse": (groups, "squared", 2000, 10_000, {"density": 0.005}),
    "group-wide": (groups, "squared", 300, 6000, {}),
    "group-tall": (groups, "squared", 10_000, 200, {}),
    "group-cv": (groups, "squared", 100, 1000, {"cv": True}),
    "group-l1": (groups, "squared", 100, 1000, {"ratio": 0.5}),
    "group-outputs": (groups, "squared", 200, 1000, {"size": 1, "outputs": 10}),
    "steps-signal": (steps, (600_000,), 5.0, ["condat", "hybridtautstring"], {}),
    "steps-image": (steps, (200, 200), 0.6, ["kolmogorov", "dr"], {}),
    "absolute-small": (absolute, 10_000, {"with_peer": True}),
    "absolute-large": (absolute, 100_000, {}),
    "absolute-million": (absolute, 1_000_000, {}),
    "sum-to-zero-small": (sum_to_zero, 100, 50, {}),
    "sum-to-zero-wide": (sum_to_zero, 200, 5000, {}),
    "sum-to-zero-tall": (sum_to_zero, 5000, 300, {}),
}

if __name__ == "__main__":
    run_cases(CASES, __doc__)
