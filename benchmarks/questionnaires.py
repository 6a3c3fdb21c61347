"""Graphs of questionnaires: how often an edge is false, how often an interval covers, and the race with qgraph.

    python benchmarks/questionnaires.py errors --draws 200
    python benchmarks/questionnaires.py errors --answers bfi.csv   # with that file's own margins
    python benchmarks/questionnaires.py mixed
    python benchmarks/questionnaires.py speed --answers bfi.csv --rscript Rscript

bfi.csv is `write.csv(psych::bfi, row.names = FALSE, na = "")`. Its first 25 columns are the items.
"""

import argparse
import itertools
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import parsimon as pm
from parsimon.inference.support.partials import partials_of

ITEMS = 25
# The shares at or below each answer. "exact" is not cut, and is fitted with Pearson's correlations.
SHAPES = {"symmetric": [0.1, 0.3, 0.7, 0.9], "floor": [0.6, 0.8, 0.9, 0.97], "binary": [0.8], "exact": None}
GAPS = ("none", "random", "driven")
QGRAPH = """
suppressMessages(library(qgraph)); files <- commandArgs(TRUE); answers <- read.csv(files[1])
run <- function() suppressWarnings(suppressMessages(EBICglasso(cor_auto(answers), nrow(answers))))
cat(min(replicate(5, system.time(run())[3])))
S <- suppressMessages(cor_auto(answers))
write.csv(rbind(S, as.matrix(wi2net(solve(S)))), files[2], row.names = FALSE)
"""


def partial_correlations(correlation):
    precision = np.linalg.inv(correlation)
    return -precision / np.sqrt(np.outer(precision.diagonal(), precision.diagonal()))


def planted(items):
    """The correlations of a ring with some chords, whose edges are of either sign and from 0.15 to 0.4."""
    rng, precision = np.random.default_rng(0), np.eye(items)
    for j in range(items):
        precision[j, j - 1] = precision[j - 1, j] = -rng.uniform(0.25, 0.4) * (-1 if j % 6 == 5 else 1)
    for j in range(0, items - 3, 5):
        precision[j, j + 3] = precision[j + 3, j] = -0.15
    covariance = np.linalg.inv(precision)
    return covariance / np.sqrt(np.outer(covariance.diagonal(), covariance.diagonal()))


def survey(rng, correlation, rows, shares, gaps):
    answers = rng.normal(size=(rows, len(correlation))) @ np.linalg.cholesky(correlation).T
    if shares is not None:
        cuts = itertools.cycle(map(stats.norm.ppf, shares))
        answers = np.column_stack([np.digitize(column, next(cuts)) for column in answers.T]).astype(float)
    return np.where(blanks(rng, answers, gaps), np.nan, answers)


def blanks(rng, answers, gaps):
    """A fifth of the answers, at random or mostly where two others are high."""
    chances = np.full(answers.shape, 0.0 if gaps == "none" else 0.2)
    if gaps == "driven":
        chances[:] = 0.65 * (stats.rankdata(answers[:, 2] + answers[:, 4])[:, None] / len(answers)) ** 2
        chances[:, [2, 4]] = 0.0
    return rng.random(answers.shape) < chances


def holm_count(chances):
    return int(np.logical_and.accumulate(np.sort(chances) * np.arange(len(chances), 0, -1) <= 0.05).sum())


def pearson_chances(rows):
    """Of the partial correlations, by the usual t test."""
    sizes = partial_correlations(np.corrcoef(rows.T))[np.triu_indices(rows.shape[1], 1)]
    spare = len(rows) - rows.shape[1]
    return 2 * stats.t.sf(np.abs(sizes) * np.sqrt(spare / (1 - sizes**2)), spare)


def errors(options):
    shapes = {name: shares and [shares] for name, shares in SHAPES.items()}
    if options.answers:
        items = pd.read_csv(options.answers).iloc[:, :ITEMS]
        shapes = {"own": [items[name].value_counts(normalize=True).sort_index().cumsum()[:-1] for name in items]}
    correlation = planted(ITEMS)
    truth = partial_correlations(correlation)
    is_edge = np.triu(np.abs(truth) > 1e-9, 1)
    print("answers    gaps    rows  false%  found%  cover%  all cover%")
    for case in itertools.product(shapes if options.answers else options.shapes, options.gaps, options.rows):
        (shape, gaps, rows), results = case, []
        rng = np.random.default_rng([options.seed, list(shapes).index(shape), GAPS.index(gaps), rows])
        model = pm.GraphicalLasso(correlation="pearson" if shape == "exact" else "latent", missing="fill")
        for _ in range(options.draws):
            answers = survey(rng, correlation, rows, shapes[shape], gaps)
            effects = pm.certify(model.fit(answers), answers).effects.query("status != 'set'")
            ends = tuple(np.array(effects["name"].tolist(), dtype=int).reshape(-1, 2).T)
            covers = (effects["lower"] <= truth[ends]) & (truth[ends] <= effects["upper"])
            results.append([not is_edge[ends].all(), is_edge[ends].sum(), covers.sum(), len(covers), covers.all()])
        false, found, covered, shown, all_cover = 100 * np.mean(results, axis=0)
        figures = false, found / is_edge.sum(), 100 * covered / shown, all_cover
        print(f"{shape:10} {gaps:6} {rows:5}", *(f"{figure:7.1f}" for figure in figures), flush=True)


def mixed(options):
    """A Markov chain of ten columns: numbers, and between them categories of two and three levels."""
    print("gaps    rows  false%  found%")
    for gaps, rows in itertools.product(options.gaps, options.rows):
        rng, results = np.random.default_rng([options.seed, GAPS.index(gaps), rows]), []
        for _ in range(options.draws):
            answers = rng.normal(size=(rows, 10))
            for j in range(1, 10):
                last = stats.zscore(answers[:, j - 1])
                codes = np.arange(2 if j % 4 == 1 else 3)
                level = (np.outer(0.8 * last - 0.5, codes) + rng.gumbel(size=(rows, len(codes)))).argmax(axis=1)
                answers[:, j] = level if j % 2 else 0.5 * last + answers[:, j]
            answers[blanks(rng, answers, gaps)] = np.nan
            model = pm.MixedGraphicalModel(categorical=range(1, 10, 2), missing="fill").fit(answers)
            certificate = pm.certify(model, answers)
            steps = [second - first for first, second in [*certificate.supported, *certificate.missed]]
            results.append([max(steps, default=1) > 1, steps.count(1) / 9])
        print(f"{gaps:6} {rows:5}", *(f"{figure:7.1f}" for figure in 100 * np.mean(results, axis=0)), flush=True)


def timed(name, rows, repeats, **settings):
    times = []
    for seed in range(repeats):
        rows = pd.DataFrame(rows).sample(frac=1, random_state=seed)  # the last estimate is remembered
        start = time.perf_counter()
        model = pm.GraphicalLasso(**settings).fit(rows)
        fitted = time.perf_counter()
        supported = (pm.certify(model, rows).effects["status"] == "supported").sum()
        times.append((time.perf_counter() - start, fitted - start))
    whole, fit = min(times)
    print(f"{name}: {whole:.3f} s, of which the fit {fit:.3f} s; {supported} edges supported", flush=True)
    return whole


def race(name, items, rscript):
    ours = timed(f"{name}, latent", items, 6, correlation="latent", missing="fill")
    model = pm.GraphicalLasso(correlation="latent", missing="fill").fit(items)
    pairs = np.transpose(np.triu_indices(items.shape[1], 1))
    print(f"  Holm's tests find {holm_count(partials_of(model.problem(items)).sizes(pairs).chances)}")
    if not rscript:
        return
    with tempfile.TemporaryDirectory() as folder:
        script, given, found = (Path(folder, file) for file in ("race.R", "answers.csv", "found.csv"))
        script.write_text(QGRAPH)
        items.to_csv(given, index=False)
        theirs = float(subprocess.run([rscript, script, given, found], capture_output=True, check=True).stdout)
        correlation, sizes = np.split(pd.read_csv(found).to_numpy(), 2)
    effects, place = pm.certify(model, items).effects, items.columns.get_loc
    apart = max(abs(size - sizes[place(a), place(b)]) for (a, b), size in effects[["name", "estimate"]].to_numpy())
    print(f"  qgraph: {theirs:.3f} s, {theirs / ours:.1f} times as long")
    print(f"  largest differences: correlation {np.abs(model.problem(items).correlation - correlation).max():.1e}")
    print(f"  and size {apart:.1e}")


def speed(options):
    if options.answers:
        items = pd.read_csv(options.answers).iloc[:, :ITEMS]
        race("all rows", items, options.rscript)
        race("whole rows", items.dropna(), options.rscript)
        timed("whole rows, Pearson", items.dropna(), 3)
        print(f"  Holm's tests find {holm_count(pearson_chances(items.dropna().to_numpy()))}")
    if options.large:
        rng, floor = np.random.default_rng(options.seed), [SHAPES["floor"]]
        for gaps in "none", "random":
            answers = survey(rng, planted(100), 20_000, floor, gaps)
            timed(f"100 items, 20,000 rows, gaps: {gaps}", answers, 1, correlation="latent", missing="fill")
        skewed = np.exp(survey(rng, planted(500), 2500, None, "none"))
        timed("500 skewed columns, 2,500 rows, latent", skewed, 1, correlation="latent")
        timed("their logarithms, Pearson", np.log(skewed), 1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task", choices=["errors", "mixed", "speed"])
    parser.add_argument("--answers", help="a CSV file whose first 25 columns are items")
    parser.add_argument("--rscript", help="an Rscript that has qgraph")
    parser.add_argument("--large", action="store_true", help="also time large simulated surveys")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=["symmetric", "floor"])
    parser.add_argument("--gaps", nargs="+", choices=GAPS, default=GAPS)
    parser.add_argument("--rows", nargs="+", type=int, default=[300, 1000, 5000])
    parser.add_argument("--draws", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    {"errors": errors, "mixed": mixed, "speed": speed}[options.task](options)
