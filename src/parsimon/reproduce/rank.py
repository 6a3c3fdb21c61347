"""Lee, Sun and Taylor, Corollary 5.5: the nuclear norm finds the rank in multivariate regression."""

import math

import numpy as np
import pandas as pd

from parsimon.estimators.linear import SparseRegressor
from parsimon.penalties.nuclear.penalty import Nuclear
from parsimon.planning.diagnose import diagnose
from parsimon.reproduce.curves import side_by_side, success_curve
from parsimon.reproduce.estimates import NEARLY_ONE, alignment, pooled
from parsimon.reproduce.result import Claim, Panel, Result, Run

SIDES = (8, 16, 32)
RANK = 2


def run(how: Run, sides: tuple[int, ...] = SIDES) -> Result:
    trials = how.trials(15)
    sizes = np.geomspace(64 * min(sides), 256 * max(sides), 25 if how.full else 17).round().astype(int).tolist()
    model, curves, guaranteed = SparseRegressor(Nuclear(), fit_intercept=False), [], []
    for side in sides:
        how.progress(f"{side} x {side} coefficients")
        # Design, noise and penalty are all invariant under rotation, so a diagonal truth loses no generality.
        truth = np.diag(np.arange(side) < RANK).astype(float)
        curve = success_curve(truth, model, 8 * math.sqrt(2 * side), sizes, trials, [how.seed, side])
        curve.insert(0, "shape", f"{side} x {side}")
        curve.insert(2, "rescaled n", curve["n"] / (2 * side))
        curves.append(curve)
        white = math.sqrt(side) * np.eye(side)
        guaranteed.append(math.ceil(diagnose(truth, white, penalty=Nuclear(), noise=1.0).samples_needed))
    data, aligned = pd.concat(curves, ignore_index=True), alignment(curves, 2 * np.array(sides), how.seed)
    last = pooled(data[data["n"] == sizes[-1]])
    halves = {"half point": aligned.half_points, "rescaled": aligned.rescaled_half_points, "guaranteed": guaranteed}
    return Result(
        "Lee, Sun and Taylor, Corollary 5.5: rank recovery under the nuclear norm",
        {
            "from the paper": "lambda = 8 sigma sqrt((p1 + p2) / n), for p1 x p2 coefficients and an "
            "irrepresentability of 0. The paper has no experiment",
            "truth": f"rank {RANK}, with singular values of 1",
            "data": "independent standard Gaussian columns and noise",
            "n": "from half the size at which lambda is 1 for the smallest shape, to twice that for the largest",
            "trials": f"{trials} at each point",
        },
        data,
        {
            "The share of trials with the true rank": side_by_side(data, "shape"),
            "The half point, the n at which half succeed; the same over p1 + p2; and the n from which the repaired "
            "corollary guarantees 95%, at its own lambda": pd.DataFrame({"shape": data["shape"].unique()} | halves),
        },
        [
            Claim(
                "With enough rows, the fit has the true rank.",
                f"over all the shapes, success is at least {NEARLY_ONE} at the last n",
                str(last),
                last.within(low=NEARLY_ONE),
            ),
            aligned.claim("The rows needed grow as p1 + p2, so the curves align when n is divided by it."),
        ],
        [
            Panel("Against the sample size", "n", ("success",), "share with the true rank", "shape", log="x"),
            Panel("Against n / (p1 + p2)", "rescaled n", ("success",), "share with the true rank", "shape", log="x"),
        ],
        [
            f"The rank was too high in {round((data['trials'] * (1 - data['nothing false'])).sum()):,} of "
            f"{data['trials'].sum():,} trials. The other failures are of a lambda so large that it removes a true "
            "direction, so the half points measure the paper's lambda, and not the fewest rows that any would need."
        ],
    )
