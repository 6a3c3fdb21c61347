"""The primal-dual witness: solve on a pattern's own subspace, then see whether everything else stays put."""

from typing import NamedTuple

import numpy as np

from parsimon.data.block import Curvature
from parsimon.engine.composite import Composite, Point
from parsimon.engine.face_fit import fit_subspace
from parsimon.engine.gap import GapCheck
from parsimon.engine.objective import Restriction
from parsimon.engine.path_loop import solve_path
from parsimon.engine.solution import Limits
from parsimon.numerics.subspace import Subspace
from parsimon.numerics.tolerances import TINY
from parsimon.penalties.face import Face
from parsimon.quadratic.model import GRAM_LIMIT, Model
from parsimon.runtime.types import Array, Indices

ZERO_MARGIN = 1e-9
TIGHT = 1e-7  # a subgradient this close to its limit is taken to be at it
_AT_KNOT = 1e-10  # of the largest room: at a knot of the path, one is zero but for rounding
UNOBSERVED = "the observations do not pin down every direction that the solution could take"


class Witness(NamedTuple):
    point: Point  # the minimiser on the face's subspace
    face: Face
    restriction: Restriction
    gradient: Array  # of the loss, in all coefficients
    excess: Array
    margin: float  # minus infinity if the minimiser has left the pattern


def excess_of(face: Face, values: Array, gradient: Array, alpha: float) -> Array:
    """`alpha` times the subgradient that optimality asks for, less the face's centre."""
    vector = -gradient
    vector[face.subspace.coords] -= alpha * face.centre(values)
    return vector


def settled_margin(margin: float, room: Array, slack: float = 1) -> float:
    """Minus infinity if some of `room` is negative, and zero if the margin is only rounding."""
    if room.min(initial=0) < -_AT_KNOT * np.abs(room).max(initial=0):
        return -np.inf
    return margin if abs(margin) > slack * ZERO_MARGIN else 0.0


def gap_at(problem: Composite, point: Point) -> tuple[float, Array | None]:
    """The point's duality gap, and under a loss with kinks a dual solution."""
    alphas, empty = np.array([point.alpha]), problem.empty
    if problem.term.needs_multipliers or not problem.loss.is_smooth:  # the point alone gives no dual point
        (best,) = solve_path(problem, alphas, Limits(tol=1e-10), point)
        sizes = (problem.measure(other.dense(problem.objective.size)) for other in (point, best.point(0)))
        ours, least = (loss + point.alpha * penalty for loss, penalty in sizes)
        return problem.relative(max(ours - least, 0.0)) + float(best.gaps[0]), best.dual
    restriction, local = problem.objective.restrict(point.coords), problem.term.take(point.coords)
    norms = restriction.model(point.values).norms
    check = GapCheck(restriction, problem.term, local, norms, empty.magnitude, empty.spent)
    checked = check.of(point.values[None], alphas, None, 0.0)
    return problem.relative(float(checked.gaps[0])), None


def find_witness(problem: Composite, coef: Array, alpha: float, dual: Array | None = None) -> Witness:
    """For the pattern of `coef`. Past `GRAM_LIMIT` dimensions, `coef` itself stands in for the minimiser.

    A loss with kinks has no Hessian, so there `coef` stands too, and `dual` is a dual solution.
    """
    face = problem.term.face(coef)
    coords = face.subspace.coords
    restriction, values = problem.objective.restrict(coords), coef[coords]
    if dual is None and face.is_fixed and 0 < face.subspace.dimension <= GRAM_LIMIT:
        values = fit_subspace(restriction, face.subspace, values, problem.empty.magnitude**2, face, alpha).values
    gradient = restriction.full_gradient(values, dual)
    excess = excess_of(face, values, gradient, alpha) / alpha
    margin = settled_margin(1 - face.gauge(excess), face.inequalities(values), 1 if dual is None else 100)
    return Witness(Point(alpha, coords, values), face, restriction, gradient, excess, margin)


def dependent_columns(
    problem: Composite, span: Subspace, dual: Array | None = None, pinned: Array | None = None
) -> Indices:
    """The columns that can move within `span` and leave every prediction as it is. None can, if the fit is unique.

    Under a loss with kinks only the rows whose `dual` is short of its bound count. Moves are orthogonal to `pinned`.
    """
    if not span.dimension:
        return np.arange(0)
    restriction, columns = problem.objective.restrict(span.coords), problem.features[span.coords]
    model = restriction.model(np.zeros(len(span.coords)))
    norms, harmless = model.norms, None
    if dual is not None:
        is_short = problem.loss.saturation(dual) < 1 - 1e-6
        model = Model(model.block, Curvature(problem.loss.weights * is_short))
    if pinned is not None:
        harmless = pinned[span.coords, None] / (np.abs(pinned[span.coords] / norms).max() + TINY)
    if problem.loss.is_shift_invariant:  # a shift common to all classes is no difference, where it is unpenalised
        null, outputs = problem.term.null, problem.loss.outputs
        is_same_row = span.coords[:, None] // outputs == null.coords // outputs
        harmless = null.reduce(is_same_row.T * 1.0).T
        harmless = harmless / (np.abs(harmless / norms[:, None]).max(axis=0, initial=0) + TINY)
    return np.unique(columns[model.loose(span, harmless)])
