"""Proximal Newton's steps for l1 on dense columns, compiled.

They keep a Hessian for as long as that is the cheaper way, scaled as the rows' curvature falls. They take only steps
that lower the objective, and leave to their caller an alpha that needs a line search.
"""

import math
from typing import Any, NamedTuple

import numba
import numpy as np

from parsimon.engine.newton import DUAL_SHARE, TYPICAL_RATE
from parsimon.losses.rowwise import Rowwise, evaluate_rows, tile_space, total_curvature
from parsimon.numerics.tolerances import OBJECTIVE_ROUNDING
from parsimon.penalties.l1.kernels import NO_SHIFTS, ActiveSet, follow_faces
from parsimon.quadratic.model import Goal
from parsimon.runtime.jit import helper, kernel, plain_zero
from parsimon.runtime.types import TINY, Array, Indices

PAUSED, STALE, STUCK = range(3)
_HOPELESS = 0.7  # a step that leaves this much of the residual needs a new Hessian, whatever that costs
_MOST_PASSES = 25  # at one alpha
MOST_MODELS = 10  # in a row that finish no alpha: rounding may hold the residual up, and no Hessian cures that
_WORK_PER_CALL = 2e8  # entries read, after which Python gets a chance to see Ctrl-C
# The places in `NewtonState.notes`.
LOSS, ALPHA, CURVATURE, SCALE, RATE, DISTANCE, PASSES, ALPHAS, AGE = range(9)


def _inlined(function: Any) -> Any:
    """Numba would compile `follow_faces` again for each layer of helpers above it."""
    return numba.njit(inline="always")(function)


class NewtonState(NamedTuple):
    """What lasts between calls of the kernel. The known point is the last that was evaluated and found no worse."""

    coef: Array
    gradient: Array  # the model's, at `coef`
    error: Array  # what the model's gradient missed over the last alpha
    known: Array
    known_gradient: Array
    derivatives: Array  # in the predictors: at the known point, and at a trial
    notes: Array
    vectors: Array  # scratch, as the rest are
    used: Indices
    tile: Array
    no_shifts: Array

    @classmethod
    def of(cls, width: int, rows: int) -> "NewtonState":
        return cls(
            np.zeros(width), np.zeros(width), np.zeros(width), np.zeros(width), np.zeros(width), np.empty((2, rows)),
            np.zeros(AGE + 1), np.empty((3, width)), np.empty(width, dtype=np.int64), tile_space(), NO_SHIFTS,
        )  # fmt: skip


class Aims(NamedTuple):
    accuracy: float
    leeway: float
    gap: float
    noise: float  # in the objective
    max_steps: int
    most_nonzero: int
    model_cost: float  # in passes over the rows
    may_scale: bool

    @classmethod
    def of(cls, goal: Goal, cost: float, may_scale: bool) -> "Aims":
        limits = float(goal.accuracy), float(goal.leeway), float(goal.gap), goal.noise
        return cls(*limits, int(goal.max_steps), int(goal.most_nonzero), cost, may_scale)


def start_afresh(notes: Array) -> None:
    """With a new Hessian."""
    notes[SCALE], notes[RATE] = 1.0, TYPICAL_RATE
    notes[DISTANCE] = notes[PASSES] = notes[ALPHAS] = notes[AGE] = 0.0


@helper
def _copy(source: Array, target: Array) -> None:
    for j in range(len(target)):
        target[j] = source[j]


@_inlined
def _step(state: ActiveSet, walk: NewtonState, aims: Aims, alpha: float) -> tuple[float, float]:
    """To the scaled model's minimiser. Returns the residual at the start, and the step's squared length."""
    scale, coef, gradient = walk.notes[SCALE], walk.coef, walk.gradient
    start, scaled = walk.vectors[0], walk.vectors[1, : len(coef)]
    for j in range(len(coef)):
        start[j], scaled[j] = coef[j], gradient[j] / scale
    walk.tile[0] = alpha / scale
    finished, _, residual = follow_faces(
        state, coef, scaled, walk.tile[:1], walk.no_shifts, aims.accuracy, aims.max_steps, len(coef), walk.vectors[2:]
    )
    length = 0.0
    for j in range(len(coef)):
        length += (coef[j] - start[j]) * (scaled[j] * scale - gradient[j])
        gradient[j] = scaled[j] * scale
    return residual if finished else np.inf, length


@helper
def _penalty(state: ActiveSet, coef: Array) -> float:
    total = 0.0
    for j in range(len(coef)):
        total += abs(coef[j]) * (state.l1[j] + state.l2[j] * abs(coef[j]) / 2)
    return total


@_inlined
def _try(rows: Rowwise, state: ActiveSet, walk: NewtonState, aims: Aims, alpha: float) -> bool:
    """Evaluate the point, which becomes the known one unless it is worse."""
    notes, coef, gradient, derivative = walk.notes, walk.coef, walk.vectors[0], walk.derivatives[1]
    loss = evaluate_rows(rows, coef, plain_zero(), len(derivative), gradient, derivative, walk.used, walk.tile)
    before = notes[LOSS] + alpha * _penalty(state, walk.known)
    notes[PASSES] += 1
    if not loss + alpha * _penalty(state, coef) <= before + OBJECTIVE_ROUNDING * abs(before) + aims.noise:
        return False
    for j in range(len(coef)):
        walk.error[j] += gradient[j] - walk.gradient[j]
        walk.known[j], walk.known_gradient[j], walk.gradient[j] = coef[j], gradient[j], gradient[j]
    _copy(derivative, walk.derivatives[0])
    notes[LOSS], notes[AGE] = loss, notes[AGE] + 1
    if aims.may_scale:
        notes[SCALE] = (total_curvature(rows, derivative) + TINY) / notes[CURVATURE]
    return True


@_inlined
def _solve(rows: Rowwise, state: ActiveSet, walk: NewtonState, aims: Aims, alpha: float) -> int:
    notes, last = walk.notes, np.inf
    # The model's error is taken to grow as it did over the last step in log alpha.
    distance = math.log(notes[ALPHA] / alpha)
    ratio = distance / notes[DISTANCE] if 0 < distance < 3 * notes[DISTANCE] else 0.0
    for j in range(len(walk.error)):
        walk.error[j] *= ratio
        walk.gradient[j] += walk.error[j]
    notes[ALPHA], notes[DISTANCE] = alpha, distance
    for step in range(min(aims.max_steps, _MOST_PASSES)):
        residual, length = _step(state, walk, aims, alpha)
        if residual == np.inf:
            return STUCK
        if last < np.inf:
            notes[RATE] = min(1.0, max(residual / last, notes[RATE] / 2))
        left = residual * notes[RATE] if step else residual
        if (step or not ratio) and (left <= 1 or (step and left <= aims.leeway and DUAL_SHARE * length <= aims.gap)):
            return PAUSED
        is_fresh = notes[AGE] == 0 and not ratio
        if not _try(rows, state, walk, aims, alpha):
            return STUCK if is_fresh else STALE
        if last < np.inf:
            passes = math.log(left / aims.leeway + TINY) / -math.log(min(notes[RATE], _HOPELESS) + TINY)
            if notes[RATE] > _HOPELESS or passes > aims.model_cost + 2:
                return STALE
        last = residual if step else np.inf
    return STUCK


@kernel
def follow_newton(
    rows: Rowwise, state: ActiveSet, walk: NewtonState, aims: Aims, alphas: Array, out: Array, steps: Array,
    slopes: Array,
) -> tuple[int, int]:  # fmt: skip
    """Returns how many alphas it finished, and why it stopped. `steps` and `slopes` are for `Followed`, or empty."""
    notes, first_pass = walk.notes, walk.notes[PASSES]
    if notes[AGE] == 0:
        notes[CURVATURE] = total_curvature(rows, walk.derivatives[0]) + TINY
    for a in range(len(alphas)):
        before = notes[PASSES]
        status = _solve(rows, state, walk, aims, alphas[a])
        if status != PAUSED:
            return a, status
        _copy(walk.coef, out[a])
        if len(steps):
            _copy(walk.derivatives[0], slopes[a, 0])
            for j in range(len(walk.coef)):
                steps[a, j] = notes[SCALE] * (walk.coef[j] - walk.known[j])
        notes[ALPHAS] += 1
        # A Hessian has served its time once an alpha costs more than the mean so far, with the Hessian counted in.
        passes, mean = notes[PASSES] - before, (notes[PASSES] + aims.model_cost) / notes[ALPHAS]
        if passes > mean and (passes - 1) * (len(alphas) - a - 1) > aims.model_cost:
            return a + 1, STALE
        if state.order[-1] > aims.most_nonzero or (notes[PASSES] - first_pass) * rows.columns.size > _WORK_PER_CALL:
            return a + 1, PAUSED
    return len(alphas), PAUSED


def model_cost(width: int, rows: int) -> float:
    """In passes. Both are in nanoseconds first."""
    return (1.5e5 + width**2 * (rows / 30 + 3 + width / 200)) / (2e3 + rows * (4 + width / 4) + width**2 / 5)
