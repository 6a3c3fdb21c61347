"""What a rule for alpha returns."""

from typing import Any, NamedTuple

from parsimon.engine.composite import Point
from parsimon.runtime.types import Array

SELECTION_TOL = 1e-4  # ample for comparing alphas; the chosen fit is then finished to the user's tol


class Selection(NamedTuple):
    problem: Any  # on all the rows, as the rule prepared it
    alphas: Array
    scores: Array | None = None  # lower is better
    errors: Array | None = None  # standard errors of the scores
    chosen: int = 0
    start: Point | None = None  # the chosen fit, to the accuracy that choosing needs, if the rule made it
    noise: float | None = None  # the standard deviation that the rule "theory" found
    dependence: str = "independent"  # or "clustered" or "serial": what the rule allowed for
