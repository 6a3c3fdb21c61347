"""Figueiredo and Nowak, Theorems 2.1 and 2.2: where OWL must tie two columns, and where it does."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from parsimon.estimators.linear import SparseRegressor
from parsimon.penalties.owl.penalty import OWL
from parsimon.planning.owl_guarantees import clustering_weights, must_cluster
from parsimon.reproduce.estimates import half_point, share
from parsimon.reproduce.result import Claim, Panel, Result, Run, columns, without_exception
from parsimon.runtime.types import Array

ROWS, COLUMNS = 100, 5
THRESHOLD = 0.99
CORRELATIONS = (0.999, 0.995, 0.991, 0.989, 0.985, 0.98, 0.97, 0.95, 0.92, 0.88, 0.8, 0.7, 0.5, 0.2)
_ALPHA = 0.01
_THEOREMS = {"squared": "2.1", "absolute": "2.2"}


class Pair(NamedTuple):
    is_guaranteed: bool
    is_tied: bool
    is_zero: bool  # both coefficients, which is a tie that says nothing


def draw(correlation: float, rng: np.random.Generator) -> tuple[Array, Array]:
    """Standardized columns, of which the first two have exactly this sample correlation."""
    X = rng.standard_normal((ROWS, COLUMNS))
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    across = X[:, 1] - X[:, 0] * np.mean(X[:, 0] * X[:, 1])
    X[:, 1] = correlation * X[:, 0] + math.sqrt(1 - correlation**2) * across / across.std()
    return X, X[:, 0] + 0.5 * rng.standard_normal(ROWS)


def _trial(correlation: float, loss: str, rng: np.random.Generator) -> Pair:
    sign = int(rng.choice([-1, 1]))
    X, y = draw(sign * correlation, rng)
    penalty = OWL(clustering_weights(THRESHOLD, COLUMNS, _ALPHA, y, loss=loss))
    first, second = SparseRegressor(penalty, _ALPHA, loss=loss, verbose=False).fit(X, y).coef_[:2]
    pairs = zip(*must_cluster(X, y, penalty, _ALPHA, loss=loss), strict=True)
    return Pair((0, 1, sign) in pairs, first == sign * second, first == second == 0)


def _point(loss: str, correlation: float, found: list[Pair]) -> dict[str, str | float]:
    is_guaranteed, is_tied, is_zero = np.array(found).T
    return {
        "loss": loss,
        "correlation": correlation,
        "1 - correlation": round(1 - correlation, 12),
        "trials": len(found),
        "guaranteed": is_guaranteed.mean(),
        **columns("tied", share(int((is_tied & ~is_zero).sum()), len(found))),
        "both zero": is_zero.mean(),
        "tested": int((is_guaranteed & ~is_zero).sum()),
        "exceptions": int((is_guaranteed & ~is_tied).sum()),
    }


def run(how: Run) -> Result:
    trials, rng, rows = how.trials(20), np.random.default_rng(how.seed), []
    for loss in _THEOREMS:
        how.progress(f"{loss} loss")
        rows += [_point(loss, rho, [_trial(rho, loss, rng) for _ in range(trials)]) for rho in CORRELATIONS]
    data, claims, notes = pd.DataFrame(rows), [], []
    for loss, curve in data.groupby("loss", sort=False):
        exceptions, tested = int(curve["exceptions"].sum()), int(curve["tested"].sum())
        claims.append(
            Claim(
                f"Under {loss} loss, columns closer than the threshold get one magnitude (Theorem {_THEOREMS[loss]}).",
                "no exception, with magnitudes compared exactly",
                f"{exceptions:,} exceptions in {tested:,} guaranteed pairs that are not both zero",
                without_exception(exceptions, tested),
            )
        )
        sure, real = (
            half_point(curve["correlation"].to_numpy(), 1 - curve[c].to_numpy()) for c in ("guaranteed", "tied")
        )
        notes.append(
            f"Under {loss} loss, half of the pairs are guaranteed at a correlation of about {sure:.3f}, and half are "
            f"still tied at about {real:.2f}."
        )
    wide = data.pivot_table(["guaranteed", "tied"], "correlation", "loss", sort=False)
    table = pd.DataFrame({f"{loss}: {what}": wide[what, loss] for loss in _THEOREMS for what in ("guaranteed", "tied")})
    return Result(
        "Figueiredo and Nowak, Theorems 2.1 and 2.2: the clustering thresholds",
        {
            "from the paper": "the conditions alone. The paper has no experiment",
            "data": f"{ROWS} rows of {COLUMNS} standardized Gaussian columns. The first two have the given sample "
            "correlation, with a random sign. y is the first plus noise of 0.5, so nothing but the penalty ties them",
            "weights": f"linear, down to {_ALPHA}, with the step at which Corollaries 2.1 and 2.3 guarantee a tie "
            f"above a correlation of {THRESHOLD}",
            "trials": f"{trials} at each point",
        },
        data,
        {"The share of pairs that the theorem covers, and that are tied and not zero": table.rename(str).reset_index()},
        claims,
        [
            Panel(f"{loss.capitalize()} loss", "1 - correlation", ("guaranteed", "tied"), "share of pairs",
                  where=("loss", loss), log="x")
            for loss in _THEOREMS
        ],
        [*notes, "The conditions are sufficient, and the paper does not claim that they are necessary."],
    )  # fmt: skip
