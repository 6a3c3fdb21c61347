"""Simulated problems, and the losses that judge an answer."""

import numpy as np
import scipy.sparse as sp
from scipy.special import logsumexp, xlogy


def design(rng, n, p, correlation=0.3, density=None):
    if density:
        return sp.random_array((n, p), density=density, rng=rng, data_sampler=rng.standard_normal, format="csc")
    X = np.sqrt(1 - correlation) * rng.standard_normal((n, p)) + np.sqrt(correlation) * rng.standard_normal((n, 1))
    return np.asfortranarray((X - X.mean(0)) / X.std(0))


def response(rng, X, loss, active=20, outputs=None):
    outputs = outputs or (4 if loss == "multinomial" else 1)
    signal = X[:, :active] @ rng.standard_normal((active, outputs))
    signal /= signal.std()
    if loss == "multinomial":
        return (2 * signal + rng.gumbel(size=signal.shape)).argmax(axis=1)
    signal = signal[:, 0] if outputs == 1 else signal
    if loss == "logistic":
        return (3 * signal + rng.logistic(size=signal.shape) > 0).astype(int)
    if loss == "poisson":
        return rng.poisson(np.exp(1 + 0.7 * signal)).astype(float)
    return signal + 0.6 * rng.standard_normal(signal.shape)


def loss_value(loss, y, eta):
    """The mean over rows, above a perfect fit."""
    if loss == "multinomial":
        return np.mean(logsumexp(eta, axis=1) - eta[np.arange(len(y)), y])
    terms = {
        "squared": lambda: (y - eta) ** 2 / 2,
        "absolute": lambda: np.abs(y - eta),
        "logistic": lambda: np.logaddexp(0, eta) - y * eta,
        "poisson": lambda: np.exp(eta) - y * eta - y + xlogy(y, y),
    }
    return terms[loss]().sum() / len(y)


def path_error(X, y, loss, penalty, reference):
    """A function of (coefs, intercepts): the worst excess over the reference path, in units of its first objective."""

    def objectives(coefs, intercepts):
        points = zip(reference.alphas, coefs, intercepts, strict=True)
        return np.array([loss_value(loss, y, X @ coef + b) + alpha * penalty(coef) for alpha, coef, b in points])

    best = objectives(reference.coefs, reference.intercepts)
    return lambda result: (objectives(*result) - best).max() / best[0]
