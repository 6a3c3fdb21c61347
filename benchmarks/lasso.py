"""Lasso and GLM paths and cross-validation, beside scikit-learn, glmnet and adelie.

python benchmarks/lasso.py [--seed N] [PREFIX ...]
"""

import numpy as np
import scipy.sparse as sp
from data import design, path_error, response
from harness import glmnet, in_python, peer, race, rscript_with, run_cases, timed
from sklearn.linear_model import Lasso, LassoCV, LogisticRegression, lars_path, lasso_path
from sklearn.model_selection import PredefinedSplit

import parsimon as pm

FAMILIES = {"squared": "gaussian", "logistic": "binomial"}  # glmnet's names, where they are not ours


def prepare(rng, loss, n, p, active, **options):
    X = design(rng, n, p, **options)
    y = response(rng, X, loss, active)
    depth = 1e-3 if n > 2 * p else 2e-2 if sp.issparse(X) else 1e-2
    if loss == "cox" and n < p:  # further down, glmnet takes minutes
        depth = 0.1
    alphas = pm.alpha_max(X, y, loss=loss) * np.geomspace(1, depth, 100)
    reference = pm.path(X, y, loss=loss, alphas=alphas, tol=1e-10)
    return X, y, alphas, path_error(X, y, loss, lambda coef: np.abs(coef).sum(), reference)


def lars(X, y, alphas):
    knots, _, coefs = lars_path(X, y - y.mean(), method="lasso", alpha_min=alphas[-1], max_iter=10**5, Gram="auto")
    at = np.interp(-alphas, -knots, np.arange(len(knots)))
    low = np.minimum(at.astype(int), len(knots) - 2)
    return (coefs[:, low] * (low + 1 - at) + coefs[:, low + 1] * (at - low)).T, np.full(len(alphas), y.mean())


def race_path(label, rng, loss, n, p, active, **options):
    X, y, alphas, error = prepare(rng, loss, n, p, active, **options)

    def ours(tol):
        path = pm.path(X, y, loss=loss, alphas=alphas, tol=tol)
        return path.coefs, path.intercepts

    contenders = {"parsimon": in_python(ours), "glmnet": glmnet(X, y, alphas, FAMILIES.get(loss, loss))}
    if loss in FAMILIES:
        contenders["adelie"] = peer("adelie", X, y, alphas, loss=loss, size=1)
    if loss == "squared" and not sp.issparse(X):
        contenders["LARS"] = in_python(lambda tol: lars(X, y, alphas))
    race(label, contenders, error)


def race_cv(label, rng, loss, n, p, active, **options):
    """Each is timed end to end on the same folds and grid, at a tolerance at which its own path is accurate."""
    X, y, alphas, error = prepare(rng, loss, n, p, active, **options)
    folds = rng.permutation(n) % 5
    settings = {"alphas": alphas, "cv": PredefinedSplit(folds)}

    def ours(tol):
        model = pm.SparseRegressor(loss=loss) if loss in ("squared", "poisson") else pm.SparseClassifier()
        path = pm.path(X, y, loss=loss, alphas=alphas, tol=1e-4)
        return in_python(lambda _: model.set_params(**settings).fit(X, y))(tol)[0], (path.coefs, path.intercepts)

    def scikit_learn(tol):
        coefs = lasso_path(X, y - y.mean(), alphas=alphas, tol=tol, max_iter=10**5)[1].T
        result = coefs, np.full(len(alphas), y.mean())
        if error(result) > 1e-6:
            return 0.0, result
        return in_python(lambda tol: LassoCV(tol=tol, max_iter=10**5, n_jobs=-1, **settings).fit(X, y))(tol)[0], result

    contenders = {"parsimon": ours, "cv.glmnet": glmnet(X, y, alphas, FAMILIES[loss], folds)}
    race(label, contenders | {"LassoCV": scikit_learn if loss == "squared" else None}, error)


def default_cv(label, rng, loss, n, p, active):
    """Five folds, each program on its own grid and at its own default accuracy. The whole job faces ten folds."""
    X = design(rng, n, p)
    y, model = response(rng, X, loss, active), pm.SparseRegressor() if loss == "squared" else pm.SparseClassifier()
    fit = timed(lambda: model.fit(X, y))[0]
    whole = timed(lambda: (pm.evaluate(model.fit(X, y), X, y), pm.certify(model, X, y)))[0]
    line = f"{label}: fit {fit * 1e3:,.1f} ms, with evaluate and certify {whole * 1e3:,.1f} ms"
    if rscript_with("glmnet"):
        five, ten = (glmnet(X, y, [], FAMILIES[loss], rng.permutation(n) % count)(0)[0] for count in (5, 10))
        line += f"; cv.glmnet {five * 1e3:,.1f} ms and {ten * 1e3:,.1f} ms => {five / fit:.1f}x and {ten / whole:.1f}x"
    print(line, flush=True)


def tolerance(label, rng, loss, n, p, active, size=1, **options):
    """What the default `tol` costs beside one that is just accurate enough for a race."""
    X = design(rng, n, p, **options)
    y, penalty = response(rng, X, loss, active), pm.Group(np.arange(p) // size) if size > 1 else None
    loose, default = (timed(lambda t=tol: pm.path(X, y, loss=loss, penalty=penalty, tol=t))[0] for tol in (1e-3, 1e-8))
    print(f"{label}: {loose * 1e3:,.1f} ms at 1e-3, {default * 1e3:,.1f} ms at 1e-8, {default / loose:.2f} times")


def one_fit(label, rng, loss, n, p, active):
    """At a fixed alpha, each at its default tolerance."""
    X, y, alphas = prepare(rng, loss, n, p, active)[:3]
    alpha = alphas[0] / 20
    pair = pm.SparseRegressor(alpha=alpha), Lasso(alpha)
    if loss == "logistic":
        pair = pm.SparseClassifier(alpha=alpha), LogisticRegression(C=1 / (n * alpha), l1_ratio=1, solver="liblinear")
    ours, theirs = (timed(lambda model=model: [model.fit(X, y) for _ in range(50)])[0] / 50 for model in pair)
    print(f"{label}: parsimon {ours * 1e3:.2f} ms, scikit-learn {theirs * 1e3:.2f} ms => {theirs / ours:.2f}x")


CASES = {
    "fit-small": (one_fit, "squared", 100, 20, 5, {}),
    "fit-logistic": (one_fit, "logistic", 100, 20, 5, {}),
    "path-small": (race_path, "squared", 100, 20, 5, {}),
    "path-square": (race_path, "squared", 1000, 1100, 300, {}),
    "path-wide": (race_path, "squared", 300, 10_000, 20, {}),
    "path-narrow": (race_path, "squared", 200_000, 50, 20, {}),
    "path-sparse": (race_path, "squared", 5000, 20_000, 200, {"density": 0.004}),
    "logistic-tall": (race_path, "logistic", 10_000, 200, 20, {}),
    "logistic-sparse": (race_path, "logistic", 5000, 20_000, 200, {"density": 0.004}),
    "logistic-text": (race_path, "logistic", 8000, 30_000, 500, {"words": 60}),
    "logistic-small": (race_path, "logistic", 60, 2300, 10, {}),
    "cox-wide": (race_path, "cox", 200, 500, 10, {}),
    "cox-tall": (race_path, "cox", 5000, 150, 20, {}),
    "poisson-wide": (race_path, "poisson", 300, 3000, 10, {}),
    "poisson-tall": (race_path, "poisson", 10_000, 200, 20, {}),
    "multinomial-wide": (race_path, "multinomial", 300, 3000, 10, {}),
    "multinomial-tall": (race_path, "multinomial", 5000, 100, 20, {}),
    "cv-small": (race_cv, "squared", 100, 20, 5, {}),
    "cv-genes": (race_cv, "squared", 80, 4000, 10, {}),
    "cv-wide": (race_cv, "squared", 200, 1500, 20, {"correlation": 0.1}),
    "cv-tall": (race_cv, "squared", 20_000, 200, 30, {}),
    "cv-logistic": (race_cv, "logistic", 100, 6000, 10, {}),
    "cv-logistic-tall": (race_cv, "logistic", 5000, 100, 20, {}),
    "default-genes": (default_cv, "squared", 80, 4000, 10, {}),
    "default-classes": (default_cv, "logistic", 100, 6000, 10, {}),
    "default-square": (default_cv, "squared", 500, 500, 20, {}),
    "default-tall": (default_cv, "logistic", 5000, 100, 20, {}),
    "tol-logistic-wide": (tolerance, "logistic", 200, 3000, 10, {}),
    "tol-logistic-tall": (tolerance, "logistic", 20_000, 100, 20, {}),
    "tol-logistic-sparse": (tolerance, "logistic", 5000, 20_000, 200, {"density": 0.004}),
    "tol-multinomial": (tolerance, "multinomial", 300, 1000, 10, {}),
    "tol-cox": (tolerance, "cox", 2000, 200, 20, {}),
    "tol-group": (tolerance, "squared", 200, 3000, 20, {"size": 5}),
}

if __name__ == "__main__":
    run_cases(CASES, __doc__)
