"""Real clusters and real series, with a planted truth. The files are those that docs/trust.md names."""

from functools import cache, partial

import numpy as np
import pandas as pd
from row_cases import Rows, autoregressive, columns, fitted, scored

import parsimon as pm

PLANTED = 20


@cache
def read(folder, name):
    return pd.get_dummies(pd.read_csv(folder / name), drop_first=True).astype(float)


def standardized(values):
    values = np.asarray(values, float)
    return (values - values.mean(axis=0)) / values.std(axis=0)


def in_clusters(rng, labels, count, icc=0.5):
    codes = pd.factorize(labels)[0]
    shared = rng.normal(size=(codes.max() + 1, count))[codes]
    return np.sqrt(icc) * shared + np.sqrt(1 - icc) * rng.normal(size=shared.shape)


def real_target(rng, X, y, noise, given, loss="squared"):
    """Columns of noise, with the rows' own dependence, stand beside the real ones."""
    wide = np.hstack([X, noise])
    certificate = pm.certify(fitted(wide, y, given, loss), wide, y)
    return scored(certificate, {*range(X.shape[1])})[0], np.nan, np.nan


def clustered_target(folder, name, target, cluster, loss, rng):
    table = read(folder, name)
    labels, X = table[cluster].to_numpy(), table.drop(columns=[target, cluster]).to_numpy()
    noise = np.hstack([in_clusters(rng, labels, PLANTED // 2, icc) for icc in (0.5, 1.0)])
    return real_target(rng, X, table[target].to_numpy(), noise, {"groups": labels}, loss)


def clustered_design(folder, name, cluster, rng):
    table = read(folder, name)
    labels = table[cluster].to_numpy()
    return Rows(standardized(table.drop(columns=cluster)), partial(in_clusters, rng, labels), {"groups": labels})


def genes(folder, rng):
    X = standardized(read(folder, "breast_cancer.csv.gz").filter(regex="^X"))
    return Rows(X, lambda count: np.zeros((len(X), count)), {})


def macro_series(folder):
    return standardized(read(folder, "macro.csv").drop(columns=["year", "quarter"]))


def macro_target(folder, rng):
    series = macro_series(folder)
    walks = autoregressive(rng, 1.0, len(series), PLANTED)
    walks[:, ::2] += np.arange(len(series))[:, None] * rng.normal(size=PLANTED // 2)
    return real_target(rng, series[:, :0], series[:, rng.integers(series.shape[1])], walks, {})


def macro_design(folder, rho, rng):
    series = macro_series(folder)
    return Rows(series, partial(autoregressive, rng, rho, len(series)), {})


def unrelated_stocks(folder, rng, count):
    """Each is rotated in time by its own lag, which keeps its memory and breaks its ties to the others."""
    returns = read(folder, "stock_returns.csv.gz").to_numpy()
    lags = (rng.permutation(count) * (len(returns) // count)).tolist()
    chosen = returns[:, rng.permutation(returns.shape[1])[:count]].T
    return np.column_stack([np.roll(series, lag) for series, lag in zip(chosen, lags, strict=True)])


def stock_prices(folder, rng):
    prices = unrelated_stocks(folder, rng, PLANTED + 1).cumsum(axis=0)
    return real_target(rng, prices[:, :0], prices[:, 0], prices[:, 1:], {})


def stock_edges(folder, transform, rng):
    X = standardized(transform(unrelated_stocks(folder, rng, 6)))
    X[:, 1::2] += 0.4 * X[:, ::2]
    return scored(pm.certify(pm.GraphicalLasso(alpha=0.05).fit(X), X), {(j, j + 1) for j in range(0, 6, 2)})


def cases(folder):
    schools, epilepsy = (folder, "schools.csv.gz"), (folder, "epilepsy.csv")
    return {
        ("schools: MathAch, beside noise", "squared"): partial(
            clustered_target, *schools, "MathAch", "School", "squared"
        ),
        ("schools: its columns", "squared"): partial(columns, partial(clustered_design, *schools, "School"), effects=1),
        ("epilepsy: seizures, beside noise", "poisson"): partial(
            clustered_target, *epilepsy, "y", "subject", "poisson"
        ),
        **{
            ("epilepsy: its columns", loss): partial(
                columns, partial(clustered_design, *epilepsy, "subject"), loss=loss, effects=1
            )
            for loss in ("squared", "logistic", "poisson")
        },
        ("breast cancer: its genes", "cox"): partial(columns, partial(genes, folder), loss="cox", effect=0.6),
        ("macro: a series, beside random walks", "squared"): partial(macro_target, folder),
        ("macro: its columns, AR(0.9) noise", "squared"): partial(
            columns, partial(macro_design, folder, 0.9), effects=0
        ),
        ("macro: its columns, a random walk", "squared"): partial(
            columns, partial(macro_design, folder, 1.0), effects=0
        ),
        ("stocks: prices", "squared"): partial(stock_prices, folder),
        ("stocks: prices", "edges"): partial(stock_edges, folder, partial(np.cumsum, axis=0)),
        ("stocks: returns", "edges"): partial(stock_edges, folder, np.asarray),
        ("stocks: sizes of returns", "edges"): partial(stock_edges, folder, np.abs),
    }
