"""How often `compare` finds a difference that is not there, and how often it finds one that is.

    python benchmarks/comparison.py [--draws 200] [--only TEXT] [--real FILE --columns N]

With --real, the first N columns of a questionnaire are split at random. A difference is then planted by reversing one
item in a third of one group's rows, which weakens that item's edges.
"""

import argparse
import time
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit, ndtri

import parsimon as pm

PLANTED = {(0, 1), ("first", "second")}  # where a case changes one edge
EVEN, FLOOR = ndtri([0.1, 0.3, 0.7, 0.9]), ndtri([0.6, 0.82, 0.94])


def chain(p, change=0.0, spread=0.0):
    """The correlations of a chain of partial correlations of 0.35, less `change` on its first edge.

    With `spread`, every other pair has a partial correlation of that size.
    """
    partial = np.triu(spread * np.random.default_rng(p).choice([-1, 1], (p, p)), 2) + 0.35 * np.eye(p, k=1)
    partial[0, 1] -= change
    covariance = np.linalg.inv(np.eye(p) - partial - partial.T)
    return covariance / np.sqrt(np.outer(covariance.diagonal(), covariance.diagonal()))


def normal(rng, n, correlation):
    return rng.normal(size=(n, len(correlation))) @ np.linalg.cholesky(correlation).T


def survey(rng, sizes=(300, 300), p=15, cuts=None, gaps=(0, 0), tails=None, skew=False, moved=False, **difference):
    parts = []
    for side, n in enumerate(sizes):
        X = normal(rng, n, chain(p, **difference) if side else chain(p))
        X = X / np.sqrt(rng.chisquare(tails, (n, 1)) / tails) if tails else X
        X = np.exp(X) if skew else X
        X = X * rng.uniform(0.5, 3, p) + rng.normal(size=p) if moved and side else X
        X = X if cuts is None else np.searchsorted(cuts[side], X) + 1.0
        parts.append(np.where(rng.random(X.shape) < gaps[side], np.nan, X))
    return np.vstack(parts), np.repeat([0, 1], sizes), {}


def clustered(rng, clusters=60, size=10, p=10, within=False, cuts=None, share=0.5, change=0.0):
    """Each cluster is in one group or, if `within`, half in each."""
    labels = np.arange(clusters).repeat(size)
    by = (np.arange(len(labels)) if within else labels) % 2
    white = np.sqrt(share) * rng.normal(size=(clusters, p))[labels] + np.sqrt(1 - share) * rng.normal(size=(len(by), p))
    X = np.where(by[:, None], white @ np.linalg.cholesky(chain(p, change)).T, white @ np.linalg.cholesky(chain(p)).T)
    return X if cuts is None else np.searchsorted(cuts, X), by, {"groups": labels}


def weighted(rng, **settings):
    X, by, _ = survey(rng, **settings)
    return X, by, {"sample_weight": rng.lognormal(0, 0.7, len(by))}


def serial(rng, n=800, p=10):
    X = normal(rng, n, chain(p))
    for row in range(1, n):
        X[row] = 0.6 * X[row - 1] + 0.8 * X[row]
    return X, np.arange(n) >= n // 2, {"time": np.arange(n)}


def mixed(rng, sizes=(300, 300), moved=0.0, change=0.0, tails=None):
    """A tree, in which `moved` changes only the shares, means and scales of the second group."""
    parts = []
    for side, n in enumerate(sizes):
        shift, coupling = side * moved, 1.5 - side * change
        # The fields of the later columns stay, so that the couplings given all the rest do.
        first = rng.random(n) < expit(-0.5 + shift)
        second = rng.random(n) < expit(coupling * first - 0.7 - shift)
        kind = (np.outer(second, [0, 1, -1, 0]) + np.array([0.5, 0, shift, -2.5]) + rng.gumbel(size=(n, 4))).argmax(
            axis=1
        )
        noise = rng.standard_t(tails, (n, 4)) if tails else rng.normal(size=(n, 4))
        noise[:, 0] += 0.6 * first
        numbers = (noise.cumsum(axis=1) + shift) * (1 + shift)
        columns = {"first": first, "second": second, "kind": np.array(list("abcd"))[kind], "rare": rng.random(n) < 0.1}
        parts.append(pd.DataFrame(columns | dict(zip("wxyz", numbers.T, strict=True))))
    return pd.concat(parts, ignore_index=True), np.repeat([0, 1], sizes), {}


def binary(rng, sizes=(300, 300), p=12):
    X = np.zeros((sum(sizes), p), dtype=bool)
    for column in range(p):
        X[:, column] = rng.random(len(X)) < expit(1.5 * X[:, column - 1] - 1.5)
    return pd.DataFrame(X), np.repeat([0, 1], sizes), {}


def split(rng, frame, sizes=None, reversed_share=0.0):
    sizes = sizes or (len(frame) // 2,) * 2
    X, by = frame.to_numpy(float)[rng.permutation(len(frame))[: sum(sizes)]], np.repeat([0, 1], sizes)
    rows = (by == 1) & (rng.random(len(by)) < reversed_share)
    X[rows, 1] = np.nanmax(X[:, 1]) + np.nanmin(X[:, 1]) - X[rows, 1]
    return X, by, {}


PEARSON, LATENT = (pm.GraphicalLasso(correlation=kind, missing="fill") for kind in ("pearson", "latent"))
MIXED, EVENS, FLOORS = pm.MixedGraphicalModel(), (EVEN, EVEN), (FLOOR, FLOOR)
ALIKE = {
    "normal, 300 and 300": (PEARSON, survey),
    "normal, 40 and 1,000": (PEARSON, partial(survey, sizes=(40, 1000), p=8)),
    "normal, other means and scales": (PEARSON, partial(survey, moved=True)),
    "normal, 60 columns, 50 and 50": (PEARSON, partial(survey, sizes=(50, 50), p=60)),
    "t(4), 100 and 600": (PEARSON, partial(survey, sizes=(100, 600), tails=4)),
    "t(4), 150 and 150": (PEARSON, partial(survey, sizes=(150, 150), tails=4)),
    "lognormal, 100 and 1,000": (PEARSON, partial(survey, sizes=(100, 1000), p=10, skew=True)),
    "floor effects as numbers, 80 and 800": (PEARSON, partial(survey, sizes=(80, 800), p=10, cuts=FLOORS)),
    "uneven weights": (PEARSON, weighted),
    "60 clusters": (PEARSON, clustered),
    "16 clusters": (PEARSON, partial(clustered, clusters=16, size=30)),
    "clusters in both groups": (PEARSON, partial(clustered, within=True)),
    "200 people twice": (PEARSON, partial(clustered, clusters=200, size=2, within=True, share=0.8)),
    "AR(0.6) in time": (PEARSON, serial),
    "Likert, 300 and 300": (LATENT, partial(survey, cuts=EVENS)),
    "Likert, 60 and 60": (LATENT, partial(survey, sizes=(60, 60), p=10, cuts=EVENS)),
    "Likert, floor effects, 100 and 1,000": (LATENT, partial(survey, sizes=(100, 1000), p=10, cuts=FLOORS)),
    "Likert, other thresholds": (LATENT, partial(survey, sizes=(1000, 1000), p=10, cuts=(EVEN, FLOOR))),
    "Likert, 5% and 25% gaps": (LATENT, partial(survey, p=10, cuts=FLOORS, gaps=(0.05, 0.25))),
    "Likert, 60 clusters": (LATENT, partial(clustered, cuts=EVEN)),
    "Likert, floor effects, 400 and 400": (LATENT, partial(survey, sizes=(400, 400), cuts=FLOORS)),
    "ranks of t(4), 100 and 600": (LATENT, partial(survey, sizes=(100, 600), p=10, tails=4)),
    "mixed, 300 and 300": (MIXED, mixed),
    "mixed, t(4), 80 and 800": (MIXED, partial(mixed, sizes=(80, 800), tails=4)),
    "mixed, other shares, means and scales": (MIXED, partial(mixed, sizes=(1000, 1000), moved=1.0)),
    "mixed, 12 binary, 100 and 500": (MIXED, partial(binary, sizes=(100, 500))),
}
UNLIKE = {
    "normal, one edge less by 0.35": (PEARSON, partial(survey, change=0.35)),
    "normal, all pairs by 0.04, 500 and 500": (PEARSON, partial(survey, sizes=(500, 500), spread=0.04)),
    "normal, 60 columns, one edge by 0.7": (PEARSON, partial(survey, sizes=(50, 50), p=60, change=0.7)),
    "200 people twice, by 0.3": (PEARSON, partial(clustered, clusters=200, size=2, within=True, share=0.8, change=0.3)),
    "Likert, one edge by 0.35, 500 and 500": (LATENT, partial(survey, sizes=(500, 500), cuts=EVENS, change=0.35)),
    "Likert, one edge by 0.7, 60 and 60": (LATENT, partial(survey, sizes=(60, 60), cuts=EVENS, change=0.7)),
    "mixed, log odds by 1.5, 500 and 500": (MIXED, partial(mixed, sizes=(500, 500), change=1.5)),
}


def measure(name, model, draw, draws, seed):
    """The percent of fits with an edge that differs, with a p-value of at most 0.05, and with an edge not `PLANTED`."""
    rng, found, refused, start = np.random.default_rng(seed), [], 0, time.process_time()
    for _ in range(draws):
        X, by, row_values = draw(rng)
        try:
            result = pm.compare(model, X, by, **row_values)
            found.append([bool(result.different), result.p_value <= 0.05, bool(set(result.different) - PLANTED)])
        except ValueError:
            refused += 1
    edge, whole, other = 100 * np.mean(found or [[np.nan] * 3], axis=0)
    seconds = (time.process_time() - start) / draws
    print(f"{name:44}{edge:6.1f}{whole:9.1f}{other:7.1f}{refused:9}{seconds:9.3f}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", help="the cases whose names have this text")
    parser.add_argument("--real", help="a CSV file of answers")
    parser.add_argument("--columns", type=int, default=25)
    asked, alike, unlike = parser.parse_args(), ALIKE, UNLIKE
    if asked.real:
        real = partial(split, frame=pd.read_csv(asked.real).iloc[:, : asked.columns])
        alike = {
            "halves, latent": (LATENT, real),
            "200 and 1,000, latent": (LATENT, partial(real, sizes=(200, 1000))),
            "halves, Pearson": (PEARSON, real),
        }
        unlike = {"halves, latent, one item weakened": (LATENT, partial(real, reversed_share=1 / 3))}
    for title, cases in ("one population", alike), ("two populations", unlike):
        print(f"{title:44}  edge  p_value  other  refused  seconds")
        for name, case in cases.items():
            if asked.only in name:
                measure(name, *case, asked.draws, asked.seed)


if __name__ == "__main__":
    main()
