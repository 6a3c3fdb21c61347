"""Simulated problems, and the losses that judge an answer."""

import numpy as np
import scipy.sparse as sp
from scipy.special import logsumexp, xlogy


def design(rng, n, p, correlation=0.3, density=None, words=None):
    if words:  # documents: counts by Zipf's law, on a log scale, in rows of length 1
        chances = 1 / np.arange(5, p + 5)
        drawn = rng.choice(p, n * words, p=chances / chances.sum())
        X = sp.csr_array((np.ones(n * words), (np.arange(n).repeat(words), drawn)), (n, p)).log1p()
        return sp.csc_array(sp.diags_array(X.power(2).sum(axis=1) ** -0.5) @ X)
    if density:
        return sp.random_array((n, p), density=density, rng=rng, data_sampler=rng.standard_normal, format="csc")
    X = np.sqrt(1 - correlation) * rng.standard_normal((n, p)) + np.sqrt(correlation) * rng.standard_normal((n, 1))
    return np.asfortranarray((X - X.mean(0)) / X.std(0))


def response(rng, X, loss, active=20, outputs=None):
    outputs = outputs or (4 if loss == "multinomial" else 1)
    signal = X[:, :active] @ rng.standard_normal((active, outputs))
    signal = (signal - signal.mean()) / signal.std()
    if loss == "multinomial":
        return (2 * signal + rng.gumbel(size=signal.shape)).argmax(axis=1)
    signal = signal[:, 0] if outputs == 1 else signal
    if loss == "logistic":
        return (3 * signal + rng.logistic(size=signal.shape) > 0).astype(int)
    if loss == "cox":
        death, censoring = rng.exponential(np.exp(-signal)), rng.exponential(2, len(signal))
        return np.column_stack([np.minimum(death, censoring), death <= censoring])
    if loss == "poisson":
        return rng.poisson(np.exp(1 + 0.7 * signal)).astype(float)
    return signal + 0.6 * rng.standard_normal(signal.shape)


def loss_value(loss, y, eta):
    """The mean over rows, above a perfect fit."""
    if loss == "multinomial":
        return np.mean(logsumexp(eta, axis=1) - eta[np.arange(len(y)), y])
    if loss == "cox":  # without ties
        order = np.argsort(-y[:, 0])
        return np.mean(y[order, 1] * (np.logaddexp.accumulate(eta[order]) - eta[order]))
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
