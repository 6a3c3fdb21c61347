"""Problems stated directly in CVXPY, with nothing borrowed from parsimon."""

import warnings

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

SMOOTH_LOSSES = ["squared", "logistic", "poisson", "multinomial"]


def simulate(rng, loss, n=60, p=12, correlation=0.3, density=1.0):
    X = np.sqrt(1 - correlation) * rng.normal(size=(n, p)) + np.sqrt(correlation) * rng.normal(size=(n, 1)) + 0.5
    X *= rng.random((n, p)) < density
    signal = X[:, :3] @ np.array([1.0, -0.8, 0.6])[: min(p, 3)]
    if loss == "logistic":
        return X, (signal + rng.logistic(size=n) > np.median(signal)).astype(int)
    if loss == "poisson":
        return X, rng.poisson(np.exp(signal / 2)).astype(float)
    if loss == "multinomial":
        noisy = signal + rng.normal(size=n)
        return X, np.digitize(noisy, np.quantile(noisy, [1 / 3, 2 / 3]))
    return X, signal + rng.normal(size=n)


def l1(weights=1.0, ratio=1.0):
    def penalty(coef):
        w = np.broadcast_to(weights, coef.shape[0])[:, None]
        total = ratio * cp.sum(cp.multiply(w, cp.abs(coef)))
        return total + (1 - ratio) / 2 * cp.sum(cp.multiply(w, cp.square(coef))) if ratio < 1 else total

    return penalty


class Oracle:
    """`penalty` maps a (p, q) variable, in standardized units if asked, to an expression.

    `loss` is a name, or maps y and the predictors to each row's loss.
    """

    def __init__(self, X, y, loss, penalty, *, weights=None, intercept=True, standardize=False):
        X = X.toarray() if sp.issparse(X) else np.asarray(X, dtype=float)
        n, p = X.shape
        w = np.ones(n) / n if weights is None else weights / weights.sum()
        Y = (y[:, None] == np.unique(y)).astype(float) if loss == "multinomial" else np.reshape(y, (n, -1))
        self.coef, self.intercept = cp.Variable((p, Y.shape[1])), cp.Variable((1, Y.shape[1]))
        eta = X @ self.coef + (np.ones((n, 1)) @ self.intercept if intercept else 0)
        if loss == "multinomial":
            rows = cp.log_sum_exp(eta, axis=1) - cp.sum(cp.multiply(Y, eta), axis=1)
        else:
            terms = {
                "squared": lambda: cp.square(Y - eta) / 2,
                "absolute": lambda: cp.abs(Y - eta),
                "logistic": lambda: cp.logistic(eta) - cp.multiply(Y, eta),
                "poisson": lambda: cp.exp(eta) - cp.multiply(Y, eta),
            }
            rows = cp.sum(terms[loss]() if isinstance(loss, str) else loss(Y, eta), axis=1)
        self.loss = w @ rows
        sd = np.sqrt(w @ (X - w @ X) ** 2) if standardize else np.ones(p)
        self.penalty = penalty(cp.multiply(sd[:, None], self.coef))

    def solve(self, alpha, constraints=()):
        """The least objective. The minimiser is left in `coef.value`."""
        return minimise(self.loss + alpha * self.penalty, constraints)

    def value(self, coef, intercept, alpha):
        self.coef.value = np.reshape(coef, self.coef.shape)
        self.intercept.value = np.broadcast_to(intercept, self.intercept.shape).astype(float)
        return self.loss.value + alpha * self.penalty.value

    def assert_solves(self, path, constraints=(), tolerance=2e-7):
        for alpha, coef, intercept in zip(path.alphas, path.coefs, path.intercepts, strict=True):
            best = self.solve(alpha, constraints)
            assert abs(self.value(coef, intercept, alpha) - best) <= tolerance * max(1, abs(best))
            assert all(np.max(constraint.violation()) < 1e-10 for constraint in constraints)


def minimise(objective, constraints=()):
    problem = cp.Problem(cp.Minimize(objective), list(constraints))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return problem.solve("CLARABEL", tol_gap_abs=1e-10, tol_gap_rel=1e-10, tol_feas=1e-10)
        except cp.SolverError:
            return problem.solve("SCS", eps=1e-9)


def owl(weights):
    return lambda coef: cp.dotsort(cp.abs(cp.vec(coef, order="C")), np.asarray(weights, dtype=float))


def group(groups, weights=None, ratio=0.0):
    """A sum of norms, whether or not the groups overlap."""
    weights = np.sqrt([len(members) for members in groups]) if weights is None else weights

    def penalty(coef):
        norms = sum(w * cp.norm(coef[list(members)], "fro") for w, members in zip(weights, groups, strict=True))
        return (1 - ratio) * norms + ratio * cp.sum(cp.abs(coef))

    return penalty
