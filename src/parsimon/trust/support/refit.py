"""The best fit on a supported subspace, with no shrinkage."""

import warnings

import numpy as np

from parsimon.designs.subspace import Subspace
from parsimon.penalties.constrained import ConstrainedTerm
from parsimon.runtime.errors import NoSolutionError
from parsimon.runtime.types import Array
from parsimon.solvers.face_fit import FaceFit
from parsimon.solvers.problem import Problem


class SeparationWarning(UserWarning):
    """A fit without a penalty has no finite coefficients."""


def warn_of_separation() -> None:
    warnings.warn(
        "The supported structure predicts some rows perfectly (separation), so without shrinkage its coefficients "
        "have no finite value. Rely on their signs, not on their sizes.",
        SeparationWarning,
        stacklevel=2,
    )


def refit_on(problem: Problem, subspace: Subspace, start: Array | None = None) -> FaceFit:
    """Its values are all the coefficients, and meet the constraints. `start` is a point of the subspace."""
    coef, term = np.zeros(problem.objective.size), problem.term
    start = np.zeros(len(subspace.coords)) if start is None else start
    if isinstance(term, ConstrainedTerm):
        rows = term.rows[:, subspace.coords]
        start = start + subspace.expand(
            np.linalg.lstsq(subspace.reduce(rows.T).T, term.right - rows @ start, rcond=1e-11)[0]
        )
        if np.abs(rows @ start - term.right).max() > 1e-9 * max(np.abs(term.right).max(), np.abs(start).max(initial=0)):
            raise NoSolutionError("No model with only the supported structure meets the constraints.")
        subspace = subspace.where_zero(term.rows)
    is_bounded = True
    if subspace.dimension and not problem.empty.scale:  # nothing is left to explain
        return FaceFit(problem.empty.point.dense(len(coef)), 0.0, True)
    if subspace.dimension:
        start, _, is_bounded, _ = problem.refit(subspace, start)
    coef[subspace.coords] = start
    return FaceFit(coef, problem.measure(coef)[0], is_bounded)
