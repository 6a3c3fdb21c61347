"""What a rule for alpha returns."""

from typing import Any, NamedTuple

import numpy as np

from parsimon.engine.composite import Point
from parsimon.problems.study import Fitter
from parsimon.runtime.types import Array


class Selection(NamedTuple):
    fitter: Fitter  # on all the rows
    alphas: Array
    scores: Array  # lower is better
    errors: Array | None  # standard errors of the scores
    chosen: int
    start: Point | None = None  # the chosen fit, to the accuracy that choosing needs, if the rule made it


SELECTION_TOL = 1e-4  # ample for comparing alphas; the chosen fit is then finished to the user's tol


def summarise_folds(losses: Any, weights: Any) -> tuple[Array, Array]:
    """The mean held-out loss at each alpha, and its standard error. `losses` has a row for each fold."""
    mean = np.average(losses, axis=0, weights=weights)
    variance = np.average((np.asarray(losses) - mean) ** 2, axis=0, weights=weights)
    return mean, np.sqrt(variance / max(1, len(weights) - 1))


def choose_by_loss(scores: Array, errors: Array, one_error: bool) -> int:
    """The first of the best, or with `one_error` the first within a standard error of it."""
    best = int(scores.argmin())
    return int(np.argmax(scores <= scores[best] + (errors[best] if one_error else 0)))
