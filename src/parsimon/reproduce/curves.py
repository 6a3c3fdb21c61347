"""Success curves for an alpha that falls as the root of the sample size."""

import math
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from parsimon.planning.recovery import recovery
from parsimon.reproduce.estimates import share
from parsimon.reproduce.result import columns


def point(n: int, alpha: float, successes: int, trials: int, clean: int, complete: int) -> dict[str, float]:
    return {
        "n": n,
        "alpha": alpha,
        "trials": trials,
        "successes": successes,
        **columns("success", share(successes, trials)),
        "nothing false": clean / trials,
        "nothing missed": complete / trials,
    }


def success_curve(truth: Any, model: Any, unit_alpha: float, sizes: list[int], trials: int, seed: Any) -> pd.DataFrame:
    """Each study is fitted at `unit_alpha / sqrt(n)`."""
    rows = []
    for n in sizes:
        alpha = unit_alpha / math.sqrt(n)
        fitted = clone(model).set_params(alpha=alpha)
        found = recovery(truth, n_samples=n, model=fitted, draws=trials, random_state=seed, verbose=False)
        shares = np.concatenate([found.probability, found.nothing_false, found.nothing_missed])
        successes, clean, complete = np.rint(trials * shares).astype(int).tolist()
        rows.append(point(n, alpha, successes, trials, clean, complete))
    return pd.DataFrame(rows)


def side_by_side(data: pd.DataFrame, by: str) -> pd.DataFrame:
    """A row for each sample size, and a column of successes for each curve."""
    return data.pivot_table("success", "n", by, sort=False).reset_index()
