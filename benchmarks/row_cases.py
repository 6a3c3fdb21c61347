"""Rows in clusters and in time, with a planted truth. Each case draws data, fits them and asks for the verdict."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter
from scipy.special import expit

import parsimon as pm

ROWS, COLUMNS, EFFECT = 300, 30, 0.3
POSITIVE = ("poisson", "negative-binomial", "tweedie", "gamma")


class Rows(NamedTuple):
    """A design, and a way to draw noise of variance 1 with its dependence."""

    X: np.ndarray
    noise: object  # a function of how many series are wanted
    given: dict  # for `fit`


def autoregressive(rng, rho, rows, count):
    """With variance 1. At `rho=1`, random walks with steps of variance 1."""
    shocks = rng.normal(size=(rows, count))
    if rho < 1:
        shocks[1:] *= np.sqrt(1 - rho**2)
    return lfilter([1], [1, -rho], shocks, axis=0)


def clustered(rng, clusters, icc, constant=0, columns=COLUMNS, size=None):
    labels = np.repeat(np.arange(clusters), size or ROWS // clusters)

    def noise(count):
        shared, own = rng.normal(size=(clusters, count))[labels], rng.normal(size=(len(labels), count))
        return np.sqrt(icc) * shared + np.sqrt(1 - icc) * own

    X = noise(columns)
    X[:, rng.permutation(columns)[:constant]] = rng.normal(size=(clusters, constant))[labels]
    return Rows(X, noise, {"groups": labels})


def random_slopes(rng):
    X, noise, given = clustered(rng, 30, 0.0)
    some = rng.permutation(COLUMNS)[:5]

    def sloped(count):
        slopes = 0.3 * rng.normal(size=(30, 5, count))[given["groups"]]
        return (np.einsum("nj,njk->nk", X[:, some], slopes) + noise(count)) / np.sqrt(1.45)

    return Rows(X, sloped, given)


def confounded(rng):
    """The clusters' effects go with their means of five columns, which have no effect within them."""
    X, noise, given = clustered(rng, 100, 0.5)
    means = X[:, rng.permutation(COLUMNS)[:5]].reshape(100, -1).sum(axis=1)[given["groups"], None]
    return Rows(X, lambda count: 0.6 * means / means.std() + 0.8 * noise(count), given)


def serial(rng, rho, white=0.0, columns=COLUMNS, rows=ROWS):
    def noise(count):
        return np.sqrt(1 - white) * autoregressive(rng, rho, rows, count) + np.sqrt(white) * rng.normal(
            size=(rows, count)
        )

    return Rows(noise(columns), noise, {})


def sharing(rng, wave, share=0.5):
    def noise(count):
        return np.sqrt(share) * wave(count) + np.sqrt(1 - share) * rng.normal(size=(ROWS, count))

    return Rows(noise(COLUMNS), noise, {})


def season(rng, period=12, share=0.5):
    def wave(count):
        return np.sqrt(2) * np.sin(2 * np.pi * (np.arange(ROWS)[:, None] / period + rng.random(count)))

    return sharing(rng, wave, share)


def trend(rng):
    return sharing(rng, lambda count: np.linspace(-1, 1, ROWS)[:, None] * np.sqrt(3) * rng.choice([-1, 1], count))


def panel(rng, subjects=20, rho=0.7, dates=0.0):
    """Subjects' own levels, memory within each, and shocks that they share on a date. The rows are shuffled."""
    visits, order = ROWS // subjects, rng.permutation(ROWS)
    subject, visit = np.divmod(order, visits)

    def noise(count):
        own = autoregressive(rng, rho, visits, subjects * count).reshape(visits, subjects, count)[visit, subject]
        level, shock = rng.normal(size=(subjects, count))[subject], autoregressive(rng, rho, visits, count)[visit]
        return np.sqrt(0.3) * level + np.sqrt(dates) * shock + np.sqrt(0.7 - dates) * own

    return Rows(noise(COLUMNS), noise, {"groups": subject, "time": visit})


def scored(certificate, truth):
    """Whether anything that passed is false; and the shares of the truth that are supported, and that passed."""
    supported = {*certificate.supported}
    passed = supported | {*certificate.missed}
    return not passed <= truth, *(len(found & truth) / len(truth) if truth else np.nan for found in (supported, passed))


def targets(rng, eta, noise, loss):
    """Under a link, the noise is a latent one on top of the loss's own."""
    if loss == "logistic":
        return rng.random(len(eta)) < expit(3 * eta + 1.5 * noise)
    if loss == "multinomial":
        return np.digitize(3 * eta + 1.5 * noise + rng.logistic(size=len(eta)), [-1, 1])
    mean = np.exp(1 + 0.7 * eta + 0.6 * noise) if loss in POSITIVE else None
    if loss in ("poisson", "negative-binomial"):
        return rng.poisson(mean)
    if loss == "tweedie":
        return rng.gamma(2 * rng.poisson(mean / 2), 1.0)
    if loss == "gamma":
        return rng.gamma(4, mean)
    if loss == "cox":
        death, end = rng.exponential(np.exp(-eta - 0.6 * noise)), rng.exponential(2, len(eta))
        return np.column_stack([np.minimum(death, end), death <= end])
    return eta + noise


def fitted(X, y, given, loss="squared", penalty=None, alpha="cv"):
    if loss in ("logistic", "multinomial"):
        return pm.SparseClassifier(penalty, alpha, standardize=True).fit(X, y, **given)
    if loss == "cox":
        return pm.SparseSurvival(penalty, alpha, standardize=True).fit(X, y, **given)
    loss = {"quantile": pm.Quantile(0.8), "tweedie": pm.Tweedie(1.5)}.get(loss, loss)
    return pm.SparseRegressor(penalty, alpha, loss=loss, standardize=True).fit(X, y, **given)


def columns(design, rng, loss="squared", effects=3, effect=EFFECT, sort=None):
    X, noise, given = design(rng)
    truth = rng.permutation(X.shape[1])[:effects]
    if sort == "treatment":
        X[:, truth[0]] = np.sign(X[:, truth[0]])
    errors = noise(1)[:, 0]
    if not effects:  # a walk may stray so far that all rows have one class
        errors = (errors - errors.mean()) / errors.std()
    y = targets(rng, effect * X[:, truth] @ rng.choice([-1, 1], effects), errors, loss)
    if sort:
        key = {"y": y, "proxy": y + y.std() * rng.normal(size=len(y)) / 2}.get(sort, X[:, truth[0]])
        X, y = (values[np.argsort(key, kind="stable")] for values in (X, y))
    return scored(pm.certify(fitted(X, y, given, loss), X, y), {*truth.tolist()})


def replicates(rng, effects=1, loss="logistic"):
    """Each of 60 subjects has one diagnosis, and three noisy measurements of 500 markers."""
    subject, markers = np.repeat(np.arange(60), 3), rng.normal(size=(60, 500))
    y = targets(rng, markers[:, :effects].sum(axis=1), rng.normal(size=60) / 2, loss)[subject]
    X = markers[subject] + 0.3 * rng.normal(size=(180, 500))
    return scored(pm.certify(fitted(X, y, {"groups": subject}, loss), X, y), {*range(effects)})


def groups(design, rng):
    X, noise, given = design(rng)
    truth = rng.permutation(COLUMNS // 3)[:2]
    labels = np.arange(COLUMNS) // 3
    y = 0.2 * X[:, np.isin(labels, truth)].sum(axis=1) + noise(1)[:, 0]
    return scored(pm.certify(fitted(X, y, given, penalty=pm.Group(labels)), X, y), {*truth.tolist()})


def edges(design, rng, nodes=6):
    """Pairs of neighbours."""
    _, noise, given = design(rng)
    X = noise(nodes)
    X[:, 1::2] += 0.4 * X[:, ::2]
    model = pm.GraphicalLasso(alpha=0.05).fit(X, **given)
    return scored(pm.certify(model, X), {(j, j + 1) for j in range(0, nodes, 2)})


def rank(design, rng, true=1):
    X, noise, given = design(rng)
    X = X[:, :10]
    Y = 0.15 * X @ rng.normal(size=(10, true)) @ rng.normal(size=(true, 6)) + noise(6)
    return scored(pm.certify(fitted(X, Y, given, penalty=pm.Nuclear(), alpha=0.05), X, Y), {*range(true)})


def slow_columns(rng, rho):
    return Rows(autoregressive(rng, rho, ROWS, COLUMNS), lambda count: rng.normal(size=(ROWS, count)), {})


INDEPENDENT, WALKS = partial(serial, rho=0.0), partial(serial, rho=1.0)
CLUSTERS = {
    "independent, 30 labels": partial(clustered, clusters=30, icc=0.0),
    "30 clusters of 10": partial(clustered, clusters=30, icc=0.5),
    "10 clusters of 30": partial(clustered, clusters=10, icc=0.5),
    "half the columns constant in a cluster": partial(clustered, clusters=30, icc=0.5, constant=15),
    "random slopes": random_slopes,
}
SERIES = {
    "independent": INDEPENDENT,
    "AR(0.6)": partial(serial, rho=0.6),
    "AR(0.9)": partial(serial, rho=0.9),
    "a shared season": season,
}
HARDER = {
    "clusters' effects go with X": confounded,
    "AR(0.9) plus white noise": partial(serial, rho=0.9, white=0.5),
    "AR(0.9) columns, independent noise": partial(slow_columns, rho=0.9),
    "a shared trend": trend,
    "a panel": panel,
    "a panel with shocks on each date": partial(panel, dates=0.3),
}
MODELS = {
    "squared": columns,
    "logistic": partial(columns, loss="logistic"),
    "poisson": partial(columns, loss="poisson"),
    "groups": groups,
    "edges": edges,
}
CASES = {
    (name, model): partial(draw, design)
    for name, design in (CLUSTERS | SERIES).items()
    for model, draw in MODELS.items()
}
for model, draw in MODELS.items():
    CASES["random walks", model] = partial(draw, WALKS, **({} if model in ("groups", "edges") else {"effects": 0}))
for name, design in [
    ("30 clusters of 10", CLUSTERS["30 clusters of 10"]),
    ("AR(0.9)", SERIES["AR(0.9)"]),
    ("random walks", WALKS),
]:
    CASES[name, "rank"] = partial(rank, design)
for key in "y", "proxy", "a column", "treatment":
    for loss in ("squared", "logistic", "poisson") if key in ("y", "proxy") else ("squared",):
        CASES[f"independent, sorted by {key}", loss] = partial(columns, INDEPENDENT, loss=loss, sort=key)
CASES |= {(name, "squared"): partial(columns, design) for name, design in HARDER.items()}
for loss in "quantile", "huber", "negative-binomial", "tweedie", "gamma", "cox":
    CASES["independent, other losses", loss] = partial(columns, INDEPENDENT, loss=loss)
    CASES["30 clusters of 10, other losses", loss] = partial(columns, CLUSTERS["30 clusters of 10"], loss=loss)
CASES["one target for 3 replicates, 500 columns", "logistic"] = replicates
