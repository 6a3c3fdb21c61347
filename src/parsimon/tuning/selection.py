"""What a rule for alpha returns."""

from typing import NamedTuple

from parsimon.runtime.types import Array
from parsimon.solvers.problem import Point
from parsimon.solvers.study import Fitter


class Selection(NamedTuple):
    fitter: Fitter  # on all the rows
    points: list[Point]  # the path, to the accuracy that choosing needs
    scores: Array  # lower is better
    errors: Array | None  # standard errors of the scores
    chosen: int


SELECTION_TOL = 1e-5  # ample for comparing alphas; the chosen fit is then finished to the user's tol
