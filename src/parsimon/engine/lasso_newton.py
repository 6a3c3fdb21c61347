"""Proximal Newton for l1 on dense columns, in one kernel: on a small working set, Python would take most of the time.

It keeps a Hessian for as long as that is the cheaper way, scaled as the rows' curvature falls. It takes only steps that
lower the objective, and leaves an alpha that needs a line search to `ProximalNewton`.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from parsimon.engine.newton import DUAL_SHARE, TYPICAL_RATE, Followed, ProximalNewton
from parsimon.engine.objective import Restriction
from parsimon.engine.row_objective import THREADED_BLOCK
from parsimon.losses.rowwise import Rowwise, evaluate_rows, tile_space, total_curvature
from parsimon.numerics.tolerances import OBJECTIVE_ROUNDING
from parsimon.penalties.base import Term
from parsimon.penalties.l1.active_set import ActiveSetSolver
from parsimon.penalties.l1.kernels import ActiveSet, follow_faces
from parsimon.quadratic.model import Effort, Goal
from parsimon.runtime.jit import helper, kernel, plain_zero
from parsimon.runtime.threads import checkpoint
from parsimon.runtime.types import TINY, Array, Indices

_PAUSED, _STALE, _STUCK = range(3)
_HOPELESS = 0.7  # a step that leaves this much of the residual needs a new Hessian, whatever that costs
_MOST_PASSES = 25  # at one alpha
_MOST_MODELS = 10  # in a row that finish no alpha: rounding may hold the residual up, and no Hessian cures that
_WORK_PER_CALL = 2e8  # entries read, after which Python gets a chance to see Ctrl-C
_WIDEST = 1500  # columns; with more, coordinate descent may be the quicker
# The places in `_NewtonState.notes`. Those from the scale on start afresh with each Hessian.
_LOSS, _ALPHA, _CURVATURE, _SCALE, _RATE, _DISTANCE, _PASSES, _ALPHAS, _AGE = range(9)


class _NewtonState(NamedTuple):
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


class _Aims(NamedTuple):
    accuracy: float
    leeway: float
    gap: float
    noise: float  # in the objective
    max_steps: int
    most_nonzero: int
    model_cost: float  # in passes over the rows
    may_scale: bool


@helper
def _copy(source: Array, target: Array) -> None:
    for j in range(len(target)):
        target[j] = source[j]


@helper
def _step(state: ActiveSet, walk: _NewtonState, aims: _Aims, alpha: float) -> tuple[float, float]:
    """To the scaled model's minimiser. Returns the residual at the start, and the step's squared length."""
    scale, coef, gradient = walk.notes[_SCALE], walk.coef, walk.gradient
    start, scaled = walk.vectors[0], walk.vectors[1]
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


@helper
def _try(rows: Rowwise, state: ActiveSet, walk: _NewtonState, aims: _Aims, alpha: float) -> bool:
    """Evaluate the point, which becomes the known one unless it is worse."""
    notes, coef, gradient, derivative = walk.notes, walk.coef, walk.vectors[0], walk.derivatives[1]
    loss = evaluate_rows(rows, coef, plain_zero(), len(derivative), gradient, derivative, walk.used, walk.tile)
    before = notes[_LOSS] + alpha * _penalty(state, walk.known)
    notes[_PASSES] += 1
    if not loss + alpha * _penalty(state, coef) <= before + OBJECTIVE_ROUNDING * abs(before) + aims.noise:
        return False
    for j in range(len(coef)):
        walk.error[j] += gradient[j] - walk.gradient[j]
        walk.known[j], walk.known_gradient[j], walk.gradient[j] = coef[j], gradient[j], gradient[j]
    _copy(derivative, walk.derivatives[0])
    notes[_LOSS], notes[_AGE] = loss, notes[_AGE] + 1
    if aims.may_scale:
        notes[_SCALE] = (total_curvature(rows, derivative) + TINY) / notes[_CURVATURE]
    return True


@helper
def _solve(rows: Rowwise, state: ActiveSet, walk: _NewtonState, aims: _Aims, alpha: float) -> int:
    notes, last = walk.notes, np.inf
    # The model's error is taken to grow as it did over the last step in log alpha.
    distance = math.log(notes[_ALPHA] / alpha)
    ratio = distance / notes[_DISTANCE] if 0 < distance < 3 * notes[_DISTANCE] else 0.0
    for j in range(len(walk.error)):
        walk.error[j] *= ratio
        walk.gradient[j] += walk.error[j]
    notes[_ALPHA], notes[_DISTANCE] = alpha, distance
    for step in range(min(aims.max_steps, _MOST_PASSES)):
        residual, length = _step(state, walk, aims, alpha)
        if residual == np.inf:
            return _STUCK
        if last < np.inf:
            notes[_RATE] = min(1.0, max(residual / last, notes[_RATE] / 2))
        left = residual * notes[_RATE] if step else residual
        if (step or not ratio) and (left <= 1 or (step and left <= aims.leeway and DUAL_SHARE * length <= aims.gap)):
            return _PAUSED
        is_fresh = notes[_AGE] == 0 and not ratio
        if not _try(rows, state, walk, aims, alpha):
            return _STUCK if is_fresh else _STALE
        if last < np.inf:
            passes = math.log(left / aims.leeway + TINY) / -math.log(min(notes[_RATE], _HOPELESS) + TINY)
            if notes[_RATE] > _HOPELESS or passes > aims.model_cost + 2:
                return _STALE
        last = residual if step else np.inf
    return _STUCK


@kernel
def _follow(
    rows: Rowwise, state: ActiveSet, walk: _NewtonState, aims: _Aims, alphas: Array, out: Array, steps: Array,
    slopes: Array,
) -> tuple[int, int]:  # fmt: skip
    """Returns how many alphas it finished, and why it stopped. `steps` and `slopes` are for `Followed`, or empty."""
    notes, first_pass = walk.notes, walk.notes[_PASSES]
    if notes[_AGE] == 0:
        notes[_CURVATURE] = total_curvature(rows, walk.derivatives[0]) + TINY
    for a in range(len(alphas)):
        before = notes[_PASSES]
        status = _solve(rows, state, walk, aims, alphas[a])
        if status != _PAUSED:
            return a, status
        _copy(walk.coef, out[a])
        if len(steps):
            _copy(walk.derivatives[0], slopes[a, 0])
            for j in range(len(walk.coef)):
                steps[a, j] = notes[_SCALE] * (walk.coef[j] - walk.known[j])
        notes[_ALPHAS] += 1
        # A Hessian has served its time once an alpha costs more than the mean so far, with the Hessian counted in.
        passes, mean = notes[_PASSES] - before, (notes[_PASSES] + aims.model_cost) / notes[_ALPHAS]
        if passes > mean and (passes - 1) * (len(alphas) - a - 1) > aims.model_cost:
            return a + 1, _STALE
        if state.order[-1] > aims.most_nonzero or (notes[_PASSES] - first_pass) * rows.columns.size > _WORK_PER_CALL:
            return a + 1, _PAUSED
    return len(alphas), _PAUSED


def _model_cost(width: int, rows: int) -> float:
    """In passes. Both are in nanoseconds first."""
    return (1.5e5 + width**2 * (rows / 30 + 3 + width / 200)) / (2e3 + rows * (4 + width / 4) + width**2 / 5)


class LassoNewton:
    def __init__(self, restriction: Restriction, term: Term, coef: Array, goal: Goal, effort: Effort) -> None:
        assert restriction.rowwise is not None and term.elastic_weights is not None
        self._restriction, self._rows, self._weights = restriction, restriction.rowwise, term.elastic_weights
        self._term, self._goal, self._effort = term, goal, effort
        width, rows = self._rows.columns.shape
        self._walk = _NewtonState(
            np.zeros(width), np.zeros(width), np.zeros(width), np.zeros(width), np.zeros(width), np.empty((2, rows)),
            np.zeros(_AGE + 1), np.empty((3, width)), np.empty(width, dtype=np.int64), tile_space(), np.empty((1, 0)),
        )  # fmt: skip
        self._aims = _Aims(
            float(goal.accuracy), float(goal.leeway), float(goal.gap), float(goal.noise), int(goal.max_steps),
            int(goal.most_nonzero), _model_cost(width, rows), not self._weights[1].any(),
        )  # fmt: skip
        self._start_at(coef)

    @staticmethod
    def suits(restriction: Restriction, term: Term) -> bool:
        if restriction.rowwise is None or term.elastic_weights is None:
            return False
        width, rows = restriction.rowwise.columns.shape
        is_ridge_wide = width > 2 * rows and term.elastic_weights[1].any()
        return width <= _WIDEST and width * rows <= THREADED_BLOCK and not is_ridge_wide

    def _start_at(self, coef: Array) -> None:
        walk = self._walk
        walk.known[:] = coef
        walk.notes[_LOSS], walk.known_gradient[:] = self._restriction.evaluate(coef)
        walk.derivatives[0] = self._restriction.derivative

    def _refresh(self) -> ActiveSetSolver:
        """Go back to the known point, and build the model there."""
        walk, model = self._walk, self._restriction.model(self._walk.known)
        walk.coef[:], walk.gradient[:] = walk.known, walk.known_gradient
        walk.notes[_SCALE:] = 1.0, TYPICAL_RATE, 0.0, 0.0, 0.0, 0.0
        solver = ActiveSetSolver(model, *self._weights, self._goal)
        self.norms = model.norms
        return solver

    def _with_line_search(self, alphas: Array, found: Followed, i: int) -> None:
        goal, start = replace(self._goal, leeway=1.0), self._walk.known.copy()
        newton = ProximalNewton(self._restriction, self._term, start, goal, self._effort)
        found.coefs[i] = newton.follow(alphas[i], alphas[i : i + 1]).coefs[0]
        self._start_at(found.coefs[i])
        found.note(i, self._restriction.derivative, 0.0)

    def follow(self, start_alpha: float, alphas: Array) -> Followed:
        """As `ProximalNewton.follow`."""
        found, alphas = Followed(self._restriction, len(alphas), self._goal.leeway > 1), alphas.copy()
        walk, done, status, fruitless = self._walk, 0, _STALE, 0
        walk.notes[_ALPHA] = start_alpha
        while done < len(alphas):
            checkpoint()
            if status != _PAUSED:
                found.settle(done)
                solver = self._refresh()
            state, passes = solver.factored(walk.coef, alphas[done]), walk.notes[_PASSES]
            part = slice(done, solver.served(alphas))
            finished, status = _follow(
                self._rows, state, walk, self._aims, alphas[part], found.coefs[part], found.steps[part],
                found.slopes[part],
            )  # fmt: skip
            done += finished
            self._effort.steps += finished + int(walk.notes[_PASSES] - passes)
            fruitless = 0 if finished else fruitless + 1
            if status == _STUCK or fruitless == _MOST_MODELS:
                found.settle(done)
                self._with_line_search(alphas, found, done)
                done, fruitless = done + 1, 0
            if done and np.count_nonzero(found.coefs[done - 1]) > self._goal.most_nonzero:
                break
        return found.first(done)
