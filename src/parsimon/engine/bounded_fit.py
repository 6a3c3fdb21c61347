"""The least loss on a subspace, within bounds: the empty model, or a refit without shrinkage."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.optimize import linprog, nnls

from parsimon.data.block import Block, dense
from parsimon.engine.face_fit import FaceFit, fit_subspace
from parsimon.engine.objective import Restriction
from parsimon.losses.base import Loss
from parsimon.numerics.linalg import solve_semidefinite
from parsimon.numerics.line_search import backtrack
from parsimon.numerics.subspace import Subspace, complement
from parsimon.numerics.tolerances import OBJECTIVE_ROUNDING, SUM_ROUNDING, TINY
from parsimon.penalties.bounds.box import AT_BOUND, Box, basis_of, holding_still, snapped
from parsimon.runtime.errors import NoSolutionError
from parsimon.runtime.threads import checkpoint
from parsimon.runtime.types import Array

_DAMPING = 1e-9  # of each direction's curvature: the least-distance problem needs a definite Hessian
_NEAR = 1e-6  # of the largest coefficient: one this near its bound is tried at it
_DEPENDENT = 1e-10  # a bound's normal with less of its own is a combination of the others
_MOST_STEPS = 100
_MOST_PIVOTS = 30  # of nonnegative least squares, for each bound
_LP_TOLERANCE = 1e-10


def fit_within(
    restriction: Restriction, subspace: Subspace, start: Array, scale: float, box: Box, tilt: Any = None,
    share: float = 0.0,
) -> FaceFit:  # fmt: skip
    """As `fit_subspace`, from a start in the box, which is on the subspace's coordinates. `tilt` is a flat face."""
    if kinks := restriction.kinks():
        values, dual = _linear_program(*kinks, subspace, start, box)
        values = _settled(values, subspace, box, AT_BOUND)
        return FaceFit(values, float(restriction.values(values[None])[0]), True, dual)
    if not box.touches(start)[_moves(subspace)].any():
        fit = fit_subspace(restriction, subspace, start, scale, tilt, share)
        if np.array_equal(box.clip(fit.values), fit.values):
            return fit
    slope = np.zeros(len(start)) if tilt is None else share * tilt.centre(start)
    values = _descend(restriction, subspace, start, scale, box, slope)
    least = restriction.evaluate(values)[0] + slope @ values
    # With the bounds that hold known, the plain method gives the last digits, and tells of separation.
    for slack in (_NEAR, AT_BOUND):
        held = _settled(values, subspace, box, slack)
        fit = fit_subspace(restriction, holding_still(subspace, box.touches(held)), held, scale, tilt, share)
        stray = held - values - subspace.expand(subspace.reduce(held - values))
        is_inside = np.abs([stray, box.clip(fit.values) - fit.values]).max() <= AT_BOUND * np.abs(values).max()
        if is_inside and fit.loss + slope @ fit.values <= least + OBJECTIVE_ROUNDING * scale:
            return fit._replace(values=box.clip(fit.values))
    return FaceFit(held, restriction.evaluate(held)[0], fit.is_bounded)


def _moves(subspace: Subspace) -> Any:
    """Which of its coordinates can."""
    return abs(basis_of(subspace)).sum(axis=1) > SUM_ROUNDING


def _settled(values: Array, subspace: Subspace, box: Box, slack: float) -> Array:
    return box.clip(snapped(values, subspace, box.reached(values, slack * np.abs(values).max(initial=0))))


def _limits(subspace: Subspace, values: Array, box: Box) -> tuple[Any, Array]:
    """`rows @ step >= -rooms` keeps a step in the subspace within the box."""
    basis, moves = sp.csr_array(basis_of(subspace)), _moves(subspace)
    floors, ceilings = (moves & np.isfinite(ends) for ends in box)
    rooms = np.append((values - box.lower)[floors], (box.upper - values)[ceilings])
    return sp.vstack([basis[floors], -basis[ceilings]], format="csr"), np.maximum(rooms, 0)


def _descend(
    restriction: Restriction, subspace: Subspace, values: Array, scale: float, box: Box, slope: Array
) -> Array:
    """Newton's method, in which each step minimises the quadratic model within the box."""

    def trial_at(length: float) -> tuple[Array, Array]:
        moved = values + length * step
        return moved, restriction.evaluate(moved)[1] + slope

    gradient = restriction.evaluate(values)[1] + slope
    for _ in range(_MOST_STEPS):
        checkpoint()
        model = restriction.model(values)
        graded = subspace.graded(model.norms)
        step = graded.expand(_bounded_step(model.on(graded), graded.reduce(gradient), *_limits(graded, values, box)))
        gain = -float(gradient @ step)
        if gain <= OBJECTIVE_ROUNDING * scale:
            return values + step
        # It may pass the minimum along the step, but not far.
        trial = backtrack(trial_at, lambda trial, _: float(trial[1] @ step) <= gain / 2)[0]  # noqa: B023
        if trial is None:
            break
        values, gradient = trial
    return values


def _bounded_step(hessian: Array, gradient: Array, rows: Any, rooms: Array) -> Array:
    """By Lawson and Hanson's least-distance programming, which does not mind bounds that repeat each other."""
    sizes = np.sqrt(np.where(hessian.diagonal() > 0, hessian.diagonal(), hessian.diagonal().max(initial=0) or 1.0))
    values, vectors = np.linalg.eigh(hessian / sizes / sizes[:, None])
    roots, axes = np.sqrt(np.maximum(values, _DAMPING)), vectors / sizes[:, None]
    gradient, rows = gradient @ axes, rows @ axes
    free, normals = -gradient / roots, rows / roots
    length, lengths = np.linalg.norm(free), np.linalg.norm(normals, axis=1) + TINY
    near = np.flatnonzero(rooms < 2 * length * lengths)  # the step is no longer than the free one
    if not len(near):
        return axes @ (free / roots)
    needs = -(rooms + normals @ free)[near] / length
    system, target = np.vstack([normals[near].T, needs]) / lengths[near], np.append(np.zeros(len(free)), 1.0)
    held = near[nnls(system, target, maxiter=_MOST_PIVOTS * len(near))[0] > 0]
    # That tells which bounds hold. Its own step has lost the digits that whitening costs.
    lengths = np.linalg.norm(rows[held], axis=1)
    normals = rows[held] / lengths[:, None]
    step, along = np.linalg.lstsq(normals, -rooms[held] / lengths)[0], complement(normals.T, _DEPENDENT)
    rooted = roots[:, None] * along
    return axes @ (step - along @ solve_semidefinite(rooted.T @ rooted, (gradient + roots**2 * step) @ along))


def _linear_program(block: Block, loss: Loss, subspace: Subspace, start: Array, box: Box) -> tuple[Array, Array]:
    """For a loss with kinks: the solution and its subgradient in the predictors."""
    directions = dense(basis_of(subspace)).T
    columns = block.predict(directions).reshape(len(directions), loss.targets.size)
    residuals = (loss.targets - block.predict(start[None])[0]).ravel()
    unit, sizes = np.abs(residuals).mean() or 1.0, np.abs(columns).max(axis=1, initial=0)
    sizes[sizes == 0] = 1.0
    away = 1 + np.abs(loss.targets)
    slopes = loss.evaluate(np.array([loss.targets - away, loss.targets + away]))[1].reshape(2, -1).T
    rows, rooms = _limits(subspace, start, box)
    rows = rows * (unit / sizes)
    lengths = np.sqrt((rows * rows).sum(axis=1))
    # In its dual form, which has an equation for each direction and not for each row.
    heaviest = np.abs(slopes).max()
    found = linprog(
        np.append(residuals / unit, rooms / lengths),
        A_eq=sp.hstack([sp.csr_array(columns / sizes[:, None]), -(rows / lengths[:, None]).T]),
        b_eq=np.zeros(len(columns)),
        bounds=np.vstack([slopes / heaviest, np.tile([0, np.inf], (len(rooms), 1))]),
        options={"primal_feasibility_tolerance": _LP_TOLERANCE, "dual_feasibility_tolerance": _LP_TOLERANCE},
    )
    if not found.success:
        raise NoSolutionError("The fit within the bounds is too ill-conditioned to solve.")
    dual = np.clip(heaviest * found.x[: len(residuals)], *slopes.T).reshape(1, *loss.targets.shape)
    return start + (found.eqlin.marginals * unit / sizes) @ directions, dual


def balancing_forces(box: Box, subspace: Subspace, coef: Array, gradient: Array) -> Array:
    """What the bounds add to the gradient at a best fit on the subspace, so that none is left there."""
    forces, coords = np.zeros(len(coef)), subspace.coords
    own, values, moves = box.take(coords), coef[coords], _moves(subspace)
    floors, ceilings = np.flatnonzero(moves & (values <= own.lower)), np.flatnonzero(moves & (values >= own.upper))
    held, signs = np.append(floors, ceilings), np.repeat([-1.0, 1.0], [len(floors), len(ceilings)])
    if len(held):
        normals = dense(basis_of(subspace)[held]).T * signs
        sizes = nnls(normals, -subspace.reduce(gradient[coords]), maxiter=_MOST_PIVOTS * len(held))[0]
        np.add.at(forces, coords[held], signs * sizes)
    return forces
