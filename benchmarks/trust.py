"""How often `certify` supports something false, and how often it finds the whole truth.

    python benchmarks/trust.py                          every case, 100 draws each
    python benchmarks/trust.py impostor/heavy/0.6 rank/gaussian/1 --draws 500
    python benchmarks/trust.py --real riboflavin.csv.gz --peers abess LassoCV

A case is design/noise/effect. With `--log`, draws are kept in a file, and a later run goes on from there.
"""

import argparse
import json
import time
import warnings
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LassoCV
from trust_cases import STRUCTURES, columns

from parsimon.inference.support.assess import assess
from parsimon.inference.support.finding import Fitted
from parsimon.inference.support.rate import ErrorRate

DESIGNS = ["independent", "toeplitz-0.5", "toeplitz-0.9", "equicorrelated-0.5", "impostor", "real"]
CASES = [
    *(f"{design}/{rest}" for design in DESIGNS for rest in ("gaussian/1", "heavy/0.6", "logistic/1")),
    *(f"{design}/gaussian/0.4" for design in ("independent", "toeplitz-0.9", "impostor", "real")),
    *(f"{design}/{noise}/0" for design in ("independent", "real") for noise in ("gaussian", "heavy", "logistic")),
    *(f"{design}/gaussian/0.5" for design in ("proxy", "twins", "factors", "equicorrelated-0.8")),
    *("markers/heavy/0.5", "skewed/heavy/0.5", "toeplitz-0.5/uneven/0.6"),
    *("toeplitz-0.5/counts/1", "toeplitz-0.5/cauchy/1"),
    *(f"{name}/{rest}" for name in STRUCTURES for rest in ("gaussian/1", "heavy/1", "gaussian/0")),
]


def judged(support, truth):
    """Whether anything supported is false; whether it is just the truth; and the same with twins counted as found."""
    found = set(
        np.asarray(support.supported).tolist() if isinstance(support.supported, np.ndarray) else support.supported
    )
    if support.noun == "change point":
        held = [truth & set(range(first, last + 1)) for first, last in support.intervals.values()]
        is_exact = all(held) and len(held) == len(truth)
        return {"false": not all(held), "exact": is_exact, "with twins": is_exact}
    if support.noun == "boundary":  # the claim is that regions differ, which is false only if nothing does
        return {
            "false": bool(found) and not truth,
            "exact": found == truth,
            "with twins": len(found & truth) >= len(truth) / 2,
        }
    sets = [truth & set(twins) for twins in support.twins]
    return {
        "false": not found <= truth,
        "exact": found == truth,
        "with twins": all(sets) and found.union(*sets) == truth,
    }


def peer_coef(name, X, y, is_logistic):
    """None where the peer has no such model."""
    if name == "LassoCV":
        return None if is_logistic else LassoCV(alphas=30, cv=5, tol=1e-3).fit(X, y).coef_
    import abess

    return (abess.LogisticRegression if is_logistic else abess.LinearRegression)().fit(X, y).coef_


def one_draw(case, seed, real, peers):
    design, noise, effect = case.split("/")
    rng = np.random.default_rng([seed, zlib.crc32(case.encode())])
    if design in STRUCTURES:
        model, X, y, truth = STRUCTURES[design](rng, float(effect), noise == "heavy")
    else:
        model, X, y, truth = columns(rng, design, noise, float(effect), real)
    support = assess(Fitted.of(model.fit(X, y), X, y), ErrorRate(0.05)).support
    row = {"case": case, "seed": seed, **judged(support, truth)}
    for name in peers if design not in STRUCTURES and noise not in ("counts", "cauchy") else ():
        with warnings.catch_warnings(action="ignore"):
            coef = peer_coef(name, X, y, noise == "logistic")
        if coef is not None:
            found = set(np.flatnonzero(coef).tolist())
            row |= {f"{name} false": not found <= truth, f"{name} exact": found == truth}
    return row


def table(rows, cases):
    frame = pd.DataFrame(rows).drop(columns="seed").set_index("case").astype(float).groupby("case")
    rates = (100 * frame.mean()).round(1)
    for column in rates.columns[rates.columns.str.endswith("false")]:
        rates.insert(rates.columns.get_loc(column), column.replace("false", "draws"), frame[column].count())
    return rates.loc[[case for case in cases if case in rates.index]].to_string(na_rep="")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=CASES)
    parser.add_argument("--draws", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument(
        "--real", type=Path, help="a CSV file whose first column is skipped, and whose others are a design"
    )
    parser.add_argument("--peers", nargs="*", choices=["abess", "LassoCV"], default=[])
    parser.add_argument("--log", type=Path)
    parser.add_argument("--seconds", type=float, default=np.inf, help="stop after this long")
    options = parser.parse_args()
    real = options.real and pd.read_csv(options.real).iloc[:, 1:].select_dtypes("number").to_numpy(float)
    cases = [case for case in options.cases if options.real or not case.startswith("real/")]
    rows = list(map(json.loads, options.log.read_text().splitlines())) if options.log and options.log.exists() else []
    done, end = {(row["case"], row["seed"]) for row in rows}, time.monotonic() + options.seconds
    for seed in range(options.first_seed, options.first_seed + options.draws):
        for case in cases:
            if (case, seed) not in done and time.monotonic() < end:
                rows.append(one_draw(case, seed, real, options.peers))
                if options.log:
                    with options.log.open("a") as file:
                        print(json.dumps(rows[-1]), file=file)
    print("Percent of draws, at level 0.05.", table(rows, cases), sep="\n")


if __name__ == "__main__":
    main()
