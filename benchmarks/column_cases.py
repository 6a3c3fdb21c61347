"""Sets of twins on real designs with a planted truth, and false discovery rates."""

import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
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


def our_sets(problems):
    """For each problem: the sets, with a single column as a set of one, and the seconds that `certify` took."""
    for X, y, _ in problems:
        model, start = pm.SparseRegressor().fit(X, y), time.process_time()
        certificate = pm.certify(model, X, y)
        singles = [[column] for column in (*certificate.supported, *certificate.missed)]
        yield singles + certificate.twins, time.process_time() - start


def susie_sets(rscript, problems):
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{index}.bin") for index in range(len(problems))]
        for file, (X, y, _) in zip(files, problems, strict=True):
            np.append(len(y), np.column_stack([y, X]).T).tofile(file)
        subprocess.run([rscript, Path(__file__).with_name("susie.R"), folder], check=True)
        for file in files:
            seconds, *sets = file.with_suffix(".txt").read_text().splitlines()
            yield [list(map(int, line.split())) for line in sets], float(seconds)


def set_cell(method, file, explained, rngs):
    design = pd.read_csv(file).iloc[:, int("genotypes" not in file.name) :].to_numpy(float)
    problems = [planted(rng, design, 3, explained) for rng in rngs]
    sets, seconds = zip(*method(problems), strict=True)
    mean = 100 * pd.DataFrame(map(set_scores, sets, (truth for *_, truth in problems))).mean()
    found = f"{mean['false single']:.1f} / {mean['singly']:.1f}, {mean['with sets']:.0f} with sets"
    return f"{found}, which cover {100 * mean['covering'] / mean['sets']:.1f}, in {1e3 * np.median(seconds):.0f} ms"


def set_cases(folder, rscript):
    """Both methods see the same draws, since a case's seeds go by its row."""
    methods = {"parsimon": our_sets} | ({"susieR": partial(susie_sets, rscript)} if rscript else {})
    return {
        (f"sets: {name}", label): partial(set_cell, method, folder / f"{name}.csv.gz", explained)
        for name, explained in [("riboflavin", 0.75), ("gasoline", 0.9), ("genotypes", 0.25)]
        for label, method in methods.items()
    }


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
