"""Sets of twins on real designs with a planted truth, and false discovery rates."""

import numpy as np
from row_cases import autoregressive

import parsimon as pm


def planted(rng, design, effects, explained, columns=1000):
    """Effects of equal size and random sign, on standardized columns, that explain this share of the variance."""
    X = design[:, np.sort(rng.permutation(design.shape[1])[:columns])]
    X = X[:, X.std(axis=0) > 0]
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    truth = rng.permutation(X.shape[1])[:effects]
    signal = X[:, truth] @ rng.choice([-1.0, 1.0], effects)
    noise = signal.std() * np.sqrt(1 / explained - 1) * rng.normal(size=len(X))
    return X, signal + noise, {*truth.tolist()}


def verdict_sets(X, y):
    certificate = pm.certify(pm.SparseRegressor().fit(X, y), X, y)
    return [[column] for column in (*certificate.supported, *certificate.missed)] + certificate.twins


def set_scores(sets, truth):
    """Counts: of fits with a false single, sets of several, those that hold a true column, and true columns found."""
    singles, several = {each[0] for each in sets if len(each) == 1}, [{*each} for each in sets if len(each) > 1]
    return {
        "false single": not singles <= truth,
        "sets": len(several),
        "covering": sum(bool(each & truth) for each in several),
        "singly": len(singles & truth) / len(truth),
        "with sets": len(singles.union(*several) & truth) / len(truth),
    }


def discoveries(rng, rows, columns, rho, effects, effect, q=0.1):
    """The share of the findings that is false, and the shares of the truth that are supported, and that passed."""
    X, truth = autoregressive(rng, rho, columns, rows).T, rng.permutation(columns)[:effects]
    y = effect * X[:, truth] @ rng.choice([-1, 1], effects) + rng.normal(size=rows)
    certificate = pm.certify(pm.SparseRegressor().fit(X, y), X, y, fdr=q)
    supported, passed = certificate.supported, np.union1d(certificate.supported, certificate.missed)
    false = np.isin(passed, truth, invert=True).sum() / max(len(passed), 1)
    return false, np.isin(truth, supported).mean(), np.isin(truth, passed).mean()


CASES = {
    ("1,000 x 1,000, 50 effects of 0.14", "fdr"): lambda rng: discoveries(rng, 1000, 1000, 0.0, 50, 0.14),
    ("500 x 250, AR(0.6) columns, 25 effects of 0.25", "fdr"): lambda rng: discoveries(rng, 500, 250, 0.6, 25, 0.25),
}
