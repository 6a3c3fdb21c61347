"""Figueiredo and Nowak, Theorem 1.1 and Corollary 3.1: the error and its bound as columns are duplicated."""

import math
from typing import Any

import numpy as np
import pandas as pd

from parsimon.estimators.linear import SparseRegressor
from parsimon.penalties.l1.penalty import L1
from parsimon.penalties.owl.penalty import OSCAR
from parsimon.planning.owl_guarantees import error_bound, width_bound
from parsimon.reproduce.estimates import mean
from parsimon.reproduce.result import Claim, Estimate, Panel, Result, Run, all_of, columns, without_exception
from parsimon.runtime.types import Array

ROWS, DISTINCT, SPARSITY = 100, 200, 5
COPIES = (1, 2, 4, 8, 16)
NOISE, OUTLYING_NOISE = 0.1, 10.0
_OSCAR = OSCAR(ratio=2.0)
_SUMS = np.where(np.arange(DISTINCT) < SPARSITY, 1 / math.sqrt(SPARSITY), 0.0)
_PRICE = 1.1


def _truth(copies: int) -> Array:
    return np.repeat(_SUMS / copies, copies)


def _fit(Z: Array, noise: Array, copies: int, penalty: Any, bound: float, loss: str = "squared") -> Array:
    """(distinct columns, copies)."""
    model = SparseRegressor(penalty, loss=loss, noise_bound=bound, fit_intercept=False, verbose=False)
    return model.fit(np.repeat(Z, copies, axis=1), Z @ _SUMS + noise).coef_.reshape(DISTINCT, copies)


def _errors_of_sums(fits: Array) -> Array:
    return np.linalg.norm(fits.sum(axis=2) - _SUMS, axis=1)


def _point(copies: int, fits: dict[str, Array], seed: int) -> dict[str, float]:
    truth, weights = _truth(copies), _OSCAR.weights_for(DISTINCT * copies)
    mixing, l1_norm, radius = np.repeat(np.eye(DISTINCT), copies, axis=1), math.sqrt(SPARSITY), float(weights @ truth)
    row: dict[str, float] = {"copies": copies, "trials": len(fits["OWL"])}
    row["Corollary 3.1"] = error_bound(weights, l1_norm, NOISE, mixing=mixing).at(ROWS)
    row["width bound"] = width_bound(weights, radius, NOISE, mixing=mixing, random_state=seed).at(ROWS)
    row["Theorem 1.1"] = error_bound(weights, l1_norm, NOISE).at(ROWS)
    # All on one copy: a solution too, since the loss and the l1 norm of the lasso's copies depend only on their sum.
    alone = np.pad(fits["lasso"].sum(axis=2, keepdims=True), [(0, 0), (0, 0), (0, copies - 1)])
    for name, coefs in (fits | {"one-copy lasso": alone}).items():
        row |= columns(f"{name} sums", mean(_errors_of_sums(coefs)))
        row |= columns(f"{name} coefficients", mean(np.linalg.norm(coefs.reshape(len(coefs), -1) - truth, axis=1)))
    row["OWL unequal fits"] = int(np.ptp(fits["OWL"], axis=2).any(axis=1).sum())
    return row


def _under_bound(data: pd.DataFrame, error: str, bound: str) -> Claim:
    ratios = data[[f"OWL {error}", f"OWL {error} lower", f"OWL {error} upper"]].div(data[bound], axis=0)
    estimates = [Estimate(*row) for row in ratios.to_numpy().tolist()]
    return Claim(
        f"The expected error of the {error} is within the bound of {bound}.",
        "the mean error over the bound is at most 1, for every number of copies",
        f"the largest is {max(estimates)}",
        all_of(*(estimate.within(high=1) for estimate in estimates)),
    )


def _with_outlier(designs: Array) -> list[Claim]:
    """The noise meets the paper's condition (5), on its mean absolute value, but not the constraint of (7)."""
    noise, claims = ROWS * OUTLYING_NOISE * np.eye(ROWS)[0], []
    bound = error_bound(_OSCAR.weights_for(DISTINCT), math.sqrt(SPARSITY), OUTLYING_NOISE).at(ROWS)
    for loss, program in [("squared", 7), ("absolute", 8)]:
        error = mean(_errors_of_sums(np.array([_fit(Z, noise, 1, _OSCAR, OUTLYING_NOISE, loss) for Z in designs])))
        claims.append(
            Claim(
                f"Theorem 1.1 as printed: a bound on the mean absolute noise is enough for program ({program}), which "
                f"constrains the {loss} residuals.",
                f"with all the noise in one row and eps = {OUTLYING_NOISE:g}, the mean error is at most {bound:.1f}",
                str(error),
                error.within(high=bound),
            )
        )
    return claims


def run(how: Run, counts: tuple[int, ...] = COPIES) -> Result:
    trials, rng = how.trials(10), np.random.default_rng(how.seed)
    designs, noises = rng.standard_normal((trials, ROWS, DISTINCT)), rng.standard_normal((trials, ROWS))
    noises *= NOISE / np.sqrt(np.mean(noises**2, axis=1, keepdims=True))
    rows, errors = [], []
    for copies in counts:
        how.progress(f"{DISTINCT * copies:,} columns")
        fits = {
            name: np.array([_fit(Z, noise, copies, penalty, NOISE) for Z, noise in zip(designs, noises, strict=True)])
            for name, penalty in [("OWL", _OSCAR), ("lasso", L1())]
        }
        rows.append(_point(copies, fits, how.seed))
        errors.append(_errors_of_sums(fits["OWL"]))
    how.progress("an outlier")
    data, price = pd.DataFrame(rows), mean(errors[-1] / errors[0])
    unequal, cases = data.loc[data["copies"] > 1, ["OWL unequal fits", "trials"]].sum().tolist()
    sums = ("OWL sums", "lasso sums", "width bound", "Corollary 3.1")
    each = ("OWL coefficients", "lasso coefficients", "one-copy lasso coefficients", "Theorem 1.1")
    useful = error_bound(_OSCAR.weights_for(DISTINCT), math.sqrt(SPARSITY), NOISE).sample_size(1.0)
    return Result(
        "Figueiredo and Nowak, Theorem 1.1 and Corollary 3.1: duplicated columns",
        {
            "from the paper": "program (7): the least penalty with a root mean square residual of at most eps. The "
            "paper has no experiment",
            "data": f"{ROWS} rows of {DISTINCT} standard Gaussian columns, each repeated; Gaussian noise, scaled to a "
            f"root mean square of eps = {NOISE}",
            "truth": f"{SPARSITY} sets of copies with equal sums, of norm 1 together, spread evenly over the copies",
            "weights": f"OSCAR, linear from {_OSCAR.ratio:g} down to 1",
            "trials": f"{trials}, with the same data for every number of copies",
        },
        data,
        {
            "The mean error of the sums over copies, and its bounds": data[["copies", *sums]],
            "The mean error of the coefficients, and its bound": data[["copies", *each]],
        },
        [
            Claim(
                "OWL gives identical columns identical coefficients (Theorem 1.1).",
                "no exception, with coefficients compared exactly",
                f"{unequal:,} exceptions in {cases:,} fits",
                without_exception(unequal, cases),
            ),
            _under_bound(data, "coefficients", "Theorem 1.1"),
            _under_bound(data, "sums", "Corollary 3.1"),
            Claim(
                "OWL pays no price for duplicated columns.",
                f"the error of the sums with {counts[-1]} copies is on average at most {_PRICE} times that with "
                f"{counts[0]}",
                str(price),
                price.within(high=_PRICE),
            ),
            *_with_outlier(designs),
        ],
        [
            Panel("The sums over copies", "copies", sums, "mean error", log="xy"),
            Panel("The coefficients", "copies", each, "mean error", log="xy"),
        ],
        [
            f"Estimating zero has an error of at most 1. The bound of Corollary 3.1 is below that only from {useful:,} "
            "rows on.",
            "The lasso's sums do not depend on the copies either, but any split among them is a solution. The "
            "table has the split that this solver returns, and the worst one, which puts all on one copy.",
        ],
    )
