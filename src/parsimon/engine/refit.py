"""The best fit on a supported subspace, with no shrinkage."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.linalg import orth
from scipy.special import chdtri

from parsimon.engine.bounded_fit import fit_within
from parsimon.engine.composite import Composite, Point
from parsimon.engine.face_fit import FaceFit, fit_subspace
from parsimon.engine.objective import Restriction
from parsimon.numerics.equations import Restricted
from parsimon.numerics.subspace import Subspace
from parsimon.penalties.base import Equations
from parsimon.penalties.bounds.box import Box, feasible_point
from parsimon.runtime.errors import NoSolutionError
from parsimon.runtime.types import Array

_ROUNDING = 1e-9  # of the largest coefficient: what a constraint may be missed by, or leave of a coefficient it zeroes


class _Tilt(NamedTuple):
    """A linear term, in the form of a flat face."""

    slope: Array
    is_flat: bool = True

    def centre(self, values: Array) -> Array:
        return self.slope


def finite_fit(restriction: Restriction, subspace: Subspace, start: Array, problem: Composite, share: float) -> Array:
    """The fit once each target has moved by `share` towards the empty model's mean, so that none is 0 or 1.

    That move adds a linear term to the loss. Unlike a ridge, it does not depend on the columns' units.
    """
    tilt: Any = _Tilt(-problem.empty.gradient[subspace.coords])
    if (box := problem.term.box) is not None:
        return fit_within(
            restriction, subspace, start, problem.empty.scale, box.take(subspace.coords), tilt, share
        ).values
    return fit_subspace(restriction, subspace, start, problem.empty.scale, tilt, share).values


def _within(problem: Composite, box: Box, subspace: Subspace, start: Array) -> Array:
    """`start`, or if that breaks the bounds or the constraints, a point of the subspace that does not."""
    coef: Any = Point(0.0, subspace.coords, start).dense(problem.objective.size)
    if not (np.array_equal(box.clip(coef), coef) and problem.term.is_met(coef)):
        coef = feasible_point(box, subspace, problem.term.equations)
    if coef is None:
        raise NoSolutionError("No model with only the supported structure meets the bounds and any constraints.")
    return coef[subspace.coords]


def _feasible(problem: Composite, equations: Equations, subspace: Subspace, start: Array) -> Array:
    """The point that meets the equations with the least change in the predictions, which may else overflow."""
    rows, norms = equations.rows[:, subspace.coords], _spreads(problem)
    restricted = Restricted(equations.rows, subspace, np.where(norms < np.inf, norms, norms.min(initial=1.0)))
    for _ in range(2):  # the second step removes the rounding of the first
        start = start + restricted.least_step(equations.right - rows @ start)
    size = max(np.abs(equations.right).max(), np.abs(start).max(initial=0))
    if np.abs(rows @ start - equations.right).max() > _ROUNDING * size:
        raise NoSolutionError("No model with only the supported structure meets the constraints.")
    return start


def _spreads(problem: Composite) -> Array:
    """Of each coefficient's column. Infinite for one that is constant."""
    units = problem.units
    spreads = np.asarray(problem.rows.matrix.summarise(problem.loss.weights, True).sd)
    spreads = np.append(spreads * (1.0 if units.scale is None else units.scale), np.zeros(int(units.intercept)))
    return np.repeat(np.where(spreads > 0, spreads, np.inf), problem.loss.outputs)


def refit_on(problem: Composite, subspace: Subspace, observations: float, start: Array | None = None) -> FaceFit:
    """Its values are all the coefficients, are finite, and meet the constraints. `start` is a point of the subspace."""
    coef, term = np.zeros(problem.objective.size), problem.term
    start = np.zeros(len(subspace.coords)) if start is None else start
    if term.box is not None:
        start = _within(problem, term.box, subspace, start)
    elif term.equations is not None:
        start = _feasible(problem, term.equations, subspace, start)
    if term.equations is not None:
        subspace = subspace.where_zero(term.equations.rows)
    values, loss, is_bounded = start, None, True
    if subspace.dimension and not problem.empty.scale:  # nothing is left to explain
        return FaceFit(problem.empty.point.dense(len(coef)), 0.0, True)
    if subspace.dimension:
        values, loss, is_bounded, _ = problem.refit(subspace, start)
    if not is_bounded:
        # For counts above 1 a whole row would be too much, so one count is added.
        mean = float(problem.loss.targets.mean(axis=0) @ problem.loss.weights)
        share = 1 / (1 + observations * max(mean, 1.0))
        values = finite_fit(problem.objective.restrict(subspace.coords), subspace, start, problem, share)
    coef[subspace.coords] = values
    return FaceFit(coef, loss if is_bounded and loss is not None else problem.measure(coef)[0], is_bounded)


def balanced_refit(problem: Composite, subspace: Subspace, observations: float, level: float) -> FaceFit:
    """As `refit_on`, unless the supported structure cannot meet the constraints by itself, or the data say it does not.

    Then effects that are too small to support make up the balance. They are not told apart: it is spread over them all.
    """
    if (equations := problem.term.equations) is None:
        return refit_on(problem, subspace, observations)
    wider = _with_balance(problem, equations.rows, subspace)
    balanced = refit_on(problem, wider, observations)
    try:
        alone = refit_on(problem, subspace, observations)
    except NoSolutionError:
        return balanced
    if (extra := wider.dimension - subspace.dimension) <= 0:
        return alone
    kept, wanted = (np.abs(subspace.reduce(fit.values[subspace.coords])) for fit in (alone, balanced))
    is_erased = (kept < _ROUNDING * wanted) & np.abs(subspace.reduce(equations.rows[:, subspace.coords].T)).any(axis=1)
    least = _ROUNDING**2 * problem.empty.scale  # below it, two perfect fits differ only by rounding
    worse, better = (problem.loss.deviance(max(fit.loss, least), observations) for fit in (alone, balanced))
    is_refuted = worse - better > chdtri(extra, level / (2 * max(problem.term.count, 1)))
    return balanced if is_erased.any() or is_refuted else alone


def _with_balance(problem: Composite, rows: Array, subspace: Subspace) -> Subspace:
    """The subspace, and for each constraint the move that changes it most for the least change in the predictions."""
    everything = np.arange(problem.objective.size)
    moves = (rows * problem.term.allowed(len(everything)) / _spreads(problem) ** 2).T
    basis = subspace.widened(everything).basis
    basis = sp.eye_array(len(everything)) if basis is None else basis
    rest = moves - basis @ (basis.T @ moves)
    sizes = np.linalg.norm(rest, axis=0)
    is_new = np.linalg.norm(rows.T - basis @ (basis.T @ rows.T), axis=0) > _ROUNDING
    is_new &= sizes > 0
    return Subspace(everything, sp.hstack([sp.csr_array(basis), orth(rest[:, is_new] / sizes[is_new])], format="csr"))
