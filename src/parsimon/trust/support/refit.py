"""The best fit on a supported subspace, with no shrinkage."""

import warnings

import numpy as np

from parsimon.designs.subspace import Subspace
from parsimon.penalties.constrained import ConstrainedTerm
from parsimon.runtime.errors import NoSolutionError
from parsimon.runtime.types import Array
from parsimon.solvers.problem import Problem


def refit_on(problem: Problem, subspace: Subspace, start: Array | None = None) -> Array:
    """All coefficients. They meet the problem's constraints. `start` is a point of the subspace, on its coordinates."""
    coef, term = np.zeros(problem.objective.size), problem.term
    start = np.zeros(len(subspace.coords)) if start is None else start
    if isinstance(term, ConstrainedTerm):
        rows = term.rows[:, subspace.coords]
        start = start + subspace.expand(np.linalg.lstsq(subspace.reduce(rows.T).T, term.right - rows @ start, rcond=1e-11)[0])
        if np.abs(rows @ start - term.right).max() > 1e-9 * max(np.abs(term.right).max(), np.abs(start).max(initial=0)):
            raise NoSolutionError("No model with only the supported structure meets the constraints.")
        subspace = subspace.where_zero(term.rows)
    if subspace.dimension and problem.empty.scale:
        start, _, is_bounded, _ = problem.refit(subspace, start)
        if not is_bounded:
            warnings.warn(
                "The supported columns predict some rows perfectly (separation), so without shrinkage their "
                "coefficients have no finite value. Rely on their signs, not on their sizes.",
                stacklevel=2,
            )
    elif subspace.dimension:  # nothing is left to explain
        return problem.empty.point.dense(len(coef))
    coef[subspace.coords] = start
    return coef
