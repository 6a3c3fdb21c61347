"""What `evaluate` reports, against the fitted model's score on many new rows. docs/evaluation.md has the figures.

python benchmarks/evaluation.py [DRAWS] [CASE ...]
"""

import sys
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter
from scipy.special import expit

import parsimon as pm

NEW_SUBJECTS = 4000
REAL = 5  # columns


class Case(NamedTuple):
    target: str
    subjects: int
    columns: int
    signal: float  # the standard deviation of the true predictor
    replicates: int = 1  # rows of a subject, which share its target and most of X
    memory: float = 0.0  # the correlation of neighbouring rows, in X and in the noise of a number


CASES = {
    "shuffled classes": Case("class", 80, 5000, 0),
    "shuffled classes, replicates": Case("class", 30, 5000, 0, 3),
    "shuffled numbers": Case("number", 80, 5000, 0),
    "shuffled numbers, replicates": Case("number", 30, 5000, 0, 3),
    "few columns": Case("number", 200, 20, 1),
    "strong": Case("number", 100, 500, 2),
    "weak": Case("number", 100, 500, 0.8),
    "barely enough rows": Case("number", 70, 200, 2.2),
    "replicates": Case("number", 60, 100, 1.5, 3),
    "time series": Case("number", 300, 50, 1.5, memory=0.8),
    "classes": Case("class", 150, 300, 2.5),
    "classes, few columns": Case("class", 200, 10, 1.5),
    "counts": Case("count", 200, 50, 0.6),
    "survival": Case("time", 150, 50, 1),
}


def series(shape, memory, rng):
    shocks = rng.standard_normal(shape)
    return lfilter([(1 - memory**2) ** 0.5], [1, -memory], shocks, axis=0) if memory else shocks


def draw(case, subjects, replicates, rng):
    X = series((subjects, case.columns), case.memory, rng)
    eta = case.signal * X[:, :REAL].sum(axis=1) / REAL**0.5
    if case.target == "number":
        y = eta + series(subjects, case.memory, rng)
    elif case.target == "class":
        y = rng.random(subjects) < expit(eta)
    elif case.target == "count":
        y = rng.poisson(np.exp(eta))
    else:
        life, follow_up = rng.exponential(np.exp(-eta)), rng.exponential(2, subjects)
        y = np.column_stack([np.minimum(life, follow_up), life < follow_up])
    if case.replicates == 1:
        return X, y, None
    subject = rng.permutation(np.arange(subjects).repeat(replicates))
    return X[subject] + 0.3 * rng.standard_normal((len(subject), case.columns)), y[subject], subject


def estimator(case):
    if case.target == "class":
        return pm.SparseClassifier()
    if case.target == "time":
        return pm.SparseSurvival()
    return pm.SparseRegressor(loss="poisson" if case.target == "count" else "squared")


def run(name, draws, seed=0):
    case, rng, found = CASES[name], np.random.default_rng(seed), {}
    new = draw(case, NEW_SUBJECTS, 1, rng)[:2]
    for _ in range(draws):
        X, y, subject = draw(case, case.subjects, case.replicates, rng)
        model = estimator(case).fit(X, y, groups=subject)
        reported, truth = pm.evaluate(model, X, y), pm.evaluate(model, X, y, test=new).scores
        for score, (low, high) in reported.intervals.items():
            row = reported.scores[score], truth[score], low <= truth[score] <= high, high - low, reported.beats_baseline
            found.setdefault(score, []).append(row)
    for score, rows in found.items():
        reported, truth, covered, width, beats = np.mean(rows, axis=0)
        error = np.std(rows, axis=0)[0] / draws**0.5
        print(
            f"{name:29} {score:18} reported {reported:6.3f} ± {error:.3f}  true {truth:6.3f}  covered {covered:4.0%}  "
            f"width {width:.2f}  beats the baseline {beats:4.0%}",
            flush=True,
        )


if __name__ == "__main__":
    for name in sys.argv[2:] or CASES:
        run(name, int(sys.argv[1]) if len(sys.argv) > 1 else 100)
