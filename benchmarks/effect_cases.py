"""How often the intervals of `Certificate.effects` hold a planted size; gaps in X; and batches with no real column."""

from functools import cache, partial

import numpy as np
import pandas as pd
import row_cases
from row_cases import COLUMNS, EFFECT, ROWS
from scipy.special import expit, ndtr

import parsimon as pm


def drawn(rng, eta, noise, loss):
    """Targets whose linear predictor is `eta` plus a constant. Classes follow the noise through a copula."""
    if loss == "logistic":
        return ndtr(noise) < expit(eta)
    if loss == "poisson":
        return rng.poisson(np.exp(1 + eta + 0.4 * noise))
    if loss == "cox":
        death, end = -np.log(ndtr(noise)) * np.exp(-eta), rng.exponential(2, len(eta))
        return np.column_stack([np.minimum(death, end), death <= end])
    return eta + noise


def fitted(X, y, given, loss="squared", **settings):
    """At a fixed alpha, to be quick: the fit only starts the search."""
    kind = {"logistic": pm.SparseClassifier, "cox": pm.SparseSurvival}.get(loss, partial(pm.SparseRegressor, loss=loss))
    return kind(alpha=0.1 * np.std(y) if loss == "squared" else 0.05, standardize=True, **settings).fit(X, y, **given)


def scores(certificate, coef, set_sizes=None):
    """Counts for `cell`. A false finding's interval counts as one that misses."""
    rows = certificate.effects
    single, sets = rows[rows["status"].isin(["supported", "missed"])], rows[rows["status"] == "set"]
    sets = sets[:0] if set_sizes is None else sets
    adjusted = rows[rows["status"] == "adjusted"]

    def holding(table, truth):
        sizes = truth[table["name"].to_numpy(int)] if len(table) else 0.0
        return ((table["lower"] <= sizes) & (sizes <= table["upper"])).sum()

    is_true = coef[single["name"].to_numpy(int)] != 0
    return {
        "false": not is_true.all(),
        "found": is_true.sum() / np.count_nonzero(np.delete(coef, adjusted["name"].to_numpy(int))),
        "intervals": len(single), "covering": holding(single, coef),
        "adjusted": len(adjusted), "adjusted covering": holding(adjusted, coef),
        "sets": len(sets), "sets covering": holding(sets, set_sizes),
    }  # fmt: skip


def cell(draw, rngs):
    """In percent: false / found, and the share of the intervals that cover, with their number."""
    total = pd.DataFrame(map(draw, rngs)).sum()
    text = f"{100 * total['false'] / len(rngs):.0f} / {100 * total['found'] / len(rngs):.0f}"
    for count, covering in [("intervals", "covering"), ("sets", "sets covering"), ("adjusted", "adjusted covering")]:
        if total[count]:
            text += f"; {100 * total[covering] / total[count]:.0f} of {total[count]:.0f} {count}"
    return text


def planted(rng, columns, effects, size):
    coef = np.zeros(columns)
    coef[rng.permutation(columns)[:effects]] = size * rng.choice([-1, 1], effects)
    return coef


def sizes(design, rng, loss="squared", size=EFFECT):
    """The first column is adjusted for."""
    X, noise, given = design(rng)
    coef = np.append(size / 2, planted(rng, COLUMNS - 1, 3, size))
    y = drawn(rng, X @ coef, noise(1)[:, 0], loss)
    return scores(pm.certify(fitted(X, y, given, loss, adjust=[0]), X, y), coef)


def uneven(rng):
    X = rng.normal(size=(ROWS, COLUMNS))
    return row_cases.Rows(X, lambda count: X[:, :1] * rng.normal(size=(ROWS, count)), {})


def survey(rng):
    X, noise, _ = row_cases.INDEPENDENT(rng)
    return row_cases.Rows(X, noise, {"sample_weight": rng.lognormal(0, 0.7, ROWS)})


@cache
def read(file):
    return pd.read_csv(file).iloc[:, int("genotypes" not in file.name) :].to_numpy(float)


def real_sizes(file, explained, rng, gaps=0.0):
    """A set's interval is for its likeliest member's coefficient, in the best fit to the true mean by those kept."""
    design = read(file)
    X = design[:, np.sort(rng.permutation(design.shape[1])[:1000])]
    X = X[:, X.std(axis=0) > 0]
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    mean = X @ (coef := planted(rng, X.shape[1], 3, 1.0))
    y = mean + mean.std() * np.sqrt(1 / explained - 1) * rng.normal(size=len(X))
    seen = np.where(rng.random(X.shape) < gaps, np.nan, X)
    found = pm.certify(fitted(seen, y, {}, missing="fill"), seen, y)
    kept, projected = [*found.effects["name"], *found.unlocated], np.zeros(len(coef))
    projected[kept] = np.linalg.lstsq(X[:, kept], mean)[0]
    return scores(found, coef, projected)


def with_gaps(
    rng, loss="squared", size=0.5, effects=3, rho=0.8, rows=ROWS, columns=COLUMNS, design=None, lowest=False, share=0.1
):  # fmt: skip
    """Neighbouring columns correlate by `rho`. Cells are blank at random, or where a column is at its `lowest`."""
    X, noise, given = (design or partial(row_cases.serial, rho=0.0, rows=rows, columns=columns))(rng)
    lags = np.abs(np.subtract.outer(np.arange(columns), np.arange(columns)))
    X = X @ np.linalg.cholesky(rho**lags).T
    y = drawn(rng, X @ (coef := planted(rng, columns, effects, size)), noise(1)[:, 0], loss)
    is_gap = np.quantile(X, share, axis=0) > X if lowest else rng.random(X.shape) < share
    X[is_gap] = np.nan
    return scores(pm.certify(fitted(X, y, given, loss, missing="fill"), X, y), coef)


def batches(rng, loss, rows=120, genes=500, count=4, in_order=True):
    """Batches shift both the genes and the target. Whether anything is left to follow up."""
    batch = np.arange(rows) * count // rows if in_order else rng.integers(count, size=rows)
    X = pd.DataFrame(rng.normal(size=(count, genes))[batch] + rng.normal(size=(rows, genes))).add_prefix("g")
    y = drawn(rng, np.linspace(-1.5, 1.5, count)[rng.permutation(count)][batch], rng.normal(size=rows), loss)
    X["batch"] = pd.Categorical(batch)
    return pm.certify(fitted(X, y, {}, loss, adjust=["batch"]), X, y).has_signal


def share_of(draw, rngs):
    return f"{100 * np.mean([draw(rng) for rng in rngs]):.0f}"


DESIGNS = {name: (row_cases.CLUSTERS | row_cases.SERIES)[name] for name in [
    "independent", "30 clusters of 10", "10 clusters of 30", "half the columns constant in a cluster", "random slopes",
    "AR(0.6)", "AR(0.9)",
]} | {"uneven noise": uneven, "survey weights": survey}  # fmt: skip
GAPS = {
    "effects of 0.5": {},
    "effects of 0.5, no gaps": {"share": 0.0},
    "effects of 3": {"size": 3.0},
    "correlation 0.97, effects of 1": {"rho": 0.97, "size": 1.0},
    "20 effects in 500 x 60": {"effects": 20, "rows": 500, "columns": 60, "rho": 0.6},
    "20 effects in 500 x 60, no gaps": {"effects": 20, "rows": 500, "columns": 60, "rho": 0.6, "share": 0.0},
    "150 x 500, effects of 1": {"rows": 150, "columns": 500, "size": 1.0},
    "the lowest values are blank, effects of 1": {"lowest": True, "size": 1.0},
    "30 clusters of 10, effects of 1": {"design": DESIGNS["30 clusters of 10"], "size": 1.0},
    "AR(0.9), effects of 1": {"design": DESIGNS["AR(0.9)"], "size": 1.0},
}


def cases(folder):
    draws = {(f"sizes: {name}", "squared"): partial(sizes, design) for name, design in DESIGNS.items()}
    for loss, size in {"logistic": 0.9, "poisson": 0.25, "cox": 0.45}.items():
        for name in "independent", "30 clusters of 10":
            draws[f"sizes: {name}", loss] = partial(sizes, DESIGNS[name], loss=loss, size=size)
        draws["gaps: effects of 0.5", loss] = partial(with_gaps, loss=loss, size=1.5 if loss == "logistic" else 0.7)
    draws |= {(f"gaps: {name}", "squared"): partial(with_gaps, **settings) for name, settings in GAPS.items()}
    for name, explained in [("riboflavin", 0.75), ("gasoline", 0.9), ("genotypes", 0.25)] if folder else []:
        draws[f"sizes: {name}", "squared"] = partial(real_sizes, folder / f"{name}.csv.gz", explained)
        draws[f"gaps: {name}", "squared"] = partial(draws[f"sizes: {name}", "squared"], gaps=0.1)
    found = {key: partial(cell, draw) for key, draw in draws.items()}
    for loss in "squared", "logistic":
        found["batches", loss] = partial(share_of, partial(batches, loss=loss))
    return found
