"""The lasso's path on a wide design with few rows, such as genes.

There a round of `WorkingSetPath` is three quarters Python. These rounds keep their Gram matrix, and only make sure that
no other column can enter. The usual check gives the gaps once, at the end, on the few columns that take part. Whatever
the walk cannot do is left to `WorkingSetPath`.
"""

import math
from typing import NamedTuple

import numpy as np

from parsimon.data.design import Design
from parsimon.engine.composite import Composite
from parsimon.engine.gap import GapCheck
from parsimon.engine.newton_kernels import (
    AGE,
    ALPHA,
    DISTANCE,
    LOSS,
    MOST_MODELS,
    STALE,
    Aims,
    NewtonState,
    follow_newton,
    model_cost,
    start_afresh,
)  # fmt: skip
from parsimon.engine.row_objective import RowRestriction
from parsimon.engine.screening import FEW_TERMS, Curve
from parsimon.engine.solution import Limits, Stretch
from parsimon.engine.walk_kernels import Slots, choose, factor, look_ahead, screen
from parsimon.engine.working_set import HORIZON, SPAN, floors, next_reach, path_leeway, with_waypoints
from parsimon.losses.rowwise import Rowwise
from parsimon.penalties.bounds.box import UNBOUNDED
from parsimon.penalties.l1.kernels import NO_SHIFTS, ActiveSet, follow_faces
from parsimon.quadratic.model import Goal
from parsimon.runtime.threads import checkpoint, serial_blas
from parsimon.runtime.types import TINY, Array, Indices

_MOST_ROWS = 256  # with more, a round's arithmetic outweighs Python's share
_MOST_ENTRIES = 2**22  # likewise
_FEWEST_ALPHAS = 8
_MOST_ATTEMPTS = 8
_ROUGHEST = 1e-2
_SPARE_RANK = 16  # of the factor, for columns that depend on each other


class _Walked(NamedTuple):
    """Solutions at some alphas, which are zero outside `coords`, and their dual points."""

    coords: Indices
    coefs: Array
    duals: Array


class _SquaresWalk:
    """Under least squares."""

    spare = 3.0  # times the columns: the square of how many the working set has to spare

    def __init__(self, problem: Composite, design: Design, goal: Goal) -> None:
        (n, p), units, found = design.matrix.shape, design.units, design.matrix.stored()
        assert found is not None and problem.term.lasso_weights is not None
        self._design, self._loss, self._goal, self._curvature = design, problem.loss, goal, problem.loss.weights
        self._width, self._room = int(units.intercept), int(math.sqrt(self.spare * p))
        most, both = min(2 * n + 4 * self._room, p) + 1, np.empty((2, p))
        both[0], both[1] = 0.0 if units.shift is None else units.shift, 1.0 if units.scale is None else units.scale
        self._slots = Slots(
            *found[0], found[1], both, design.spreads[:p], problem.term.lasso_weights[:p], self._width,
            np.empty((most + 1, n)), np.full(most, p), np.full(p, -1), np.zeros(p), np.zeros(p, dtype=np.int64),
            np.empty(1, dtype=np.int64), np.empty((2, 1)),
        )  # fmt: skip
        norms, l1, l2, slack, diagonal, signs = np.zeros((6, most))
        self._state = ActiveSet(
            np.empty((most, most)), norms, l1, l2, slack, diagonal, np.empty((min(n, p) + _SPARE_RANK,) * 2),
            np.zeros(most + 1, dtype=np.int64), signs, np.zeros((3, most)), np.empty(most, dtype=np.int64), *UNBOUNDED,
        )  # fmt: skip
        self._coef, self._fresh = np.zeros(most), np.empty(most, dtype=np.int64)
        self._coef[: self._width] = problem.empty.point.values
        self._slots.columns[0] = self._state.gram[0, 0] = 1.0
        look_ahead(self._slots, problem.empty.gradient[:p] / (HORIZON * problem.empty.point.alpha))

    @property
    def _columns(self) -> Array:
        return self._slots.columns[: self._width]

    def _multiply(self, slots: Indices) -> None:
        """Their rows and columns of the Gram matrix."""
        gram = self._state.gram[: self._width, : self._width]
        gram[slots] = products = self._columns[slots] * self._curvature @ self._columns.T
        gram[:, slots] = products.T

    def _factor(self, coef: Array) -> bool:
        return factor(self._slots, self._state, coef, self._goal.floor, self._goal.free_floor)

    def _residuals(self, coefs: Array) -> Array:
        return (coefs @ self._columns - self._loss.targets[0]) * self._curvature

    def _solve(self, fresh: Indices, alphas: Array, most_nonzero: int) -> tuple[Array, Array]:
        """On the working set: the solutions at the first few alphas, and their dual points."""
        coef, coefs, count = self._coef[: self._width], np.empty((len(alphas), self._width)), 0
        self._multiply(fresh)
        if self._factor(coef):
            gradient, limits = self._columns @ self._residuals(coef), (self._goal.accuracy, self._goal.max_steps)
            count = follow_faces(self._state, coef, gradient, alphas, NO_SHIFTS, *limits, most_nonzero, coefs)[0]
        return coefs[:count], self._residuals(coefs[:count])

    def _check(self, alphas: Array, coefs: Array, duals: Array) -> int:
        """How many leading points lacked no column. It leaves the next round's pressures."""
        points, count = duals / alphas[:, None], len(self._slots.pressure)
        curve = Curve.through(points, FEW_TERMS, self._design.matrix)
        products = np.ascontiguousarray(self._design.correlate(curve.terms[:, None])[:, :count])
        solved = screen(self._slots, coefs, points, curve.basis, curve.errors, products)
        last, later = min(solved, len(alphas) - 1), min(solved + 2, len(alphas) - 1)
        earlier, horizon, mixes = max(later - 4, 0), HORIZON * alphas[last], curve.basis * alphas[:, None]
        run = alphas[later] - alphas[earlier]
        trend = (horizon - alphas[last]) / run if run < -1e-3 * alphas[later] else 0.0
        look_ahead(self._slots, (mixes[last] + trend * (mixes[later] - mixes[earlier])) / horizon @ products)
        return solved

    def follow(self, alphas: Array) -> list[_Walked]:
        """The first few alphas, and as a rule all."""
        rounds, done, reach, attempts = [], 0, len(alphas), 0
        while done < len(alphas) and attempts < _MOST_ATTEMPTS:
            checkpoint()
            room = self._room << attempts // 2
            self._width, fresh, held = choose(self._slots, self._coef, self._width, room, self._fresh)
            count = min(reach, int(np.count_nonzero(alphas[done:] >= SPAN * alphas[done])))
            coefs, duals = self._solve(self._fresh[:fresh], alphas[done : done + count], held + (held // 2 + room) // 2)
            if not len(coefs):
                break
            solved = self._check(alphas[done : done + len(coefs)], coefs, duals)
            rounds.append(_Walked(self._slots.column_of[: self._width].copy(), coefs[:solved], duals[:solved]))
            self._coef[: self._width] = coefs[min(solved, len(coefs) - 1)]
            done, attempts, reach = done + solved, 0 if solved else attempts + 1, next_reach(solved, coefs)
        return rounds

    def joined(self, rounds: list[_Walked]) -> _Walked:
        """On the coefficients that take part."""
        coords = np.flatnonzero(np.append(self._slots.takes_part, self._slots.intercept))
        places, blocks = np.full(len(self._slots.pressure) + 1, -1), []
        places[coords] = np.arange(len(coords))
        for columns, coefs, _ in rounds:
            blocks.append(np.zeros((len(coefs), len(coords) + 1)))  # the last place takes the others' zeros
            blocks[-1][:, places[columns]] = coefs
        return _Walked(coords, np.concatenate(blocks)[:, :-1], np.concatenate([each.duals for each in rounds]))


class _NewtonWalk(_SquaresWalk):
    """Under a loss that `Rowwise` has. The model's Hessian outlasts a round, unless most of its columns are new."""

    spare = 1.0  # less, since it builds many Gram matrices
    _notes: Array | None = None

    def _renew(self, newton: NewtonState, rows: Rowwise) -> None:
        self._curvature = rows.curvatures(newton.derivatives[0])
        weighted = self._columns * np.sqrt(self._curvature)
        self._state.gram[: self._width, : self._width] = weighted @ weighted.T
        start_afresh(newton.notes)

    def _started(self, rows: Rowwise, fresh: Indices, alpha: float) -> NewtonState:
        newton, last, everywhere = NewtonState.of(*rows.columns.shape), self._notes, slice(0, len(rows.weights))
        newton.known[:], newton.notes[:] = self._coef[: self._width], 0.0 if last is None else last
        self._notes = newton.notes
        newton.notes[LOSS], newton.known_gradient[:] = rows.evaluate(newton.known, newton.derivatives[0], everywhere)
        newton.notes[ALPHA], newton.notes[DISTANCE], newton.notes[AGE] = alpha, 0.0, 1.0
        if last is None or 2 * len(fresh) > self._width:
            self._renew(newton, rows)
        else:
            self._multiply(fresh)
        return newton

    def _dual_points(self, slopes: Array, changes: Array, rows: Rowwise) -> Array:
        """The model's derivative, kept within the conjugate's domain and orthogonal to the intercept."""
        masses = rows.curvatures(slopes) / 2
        duals = slopes + np.minimum(np.maximum(changes, -masses), masses)
        if self._slots.intercept:
            duals -= masses * (duals.sum(axis=1) / (masses.sum(axis=1) + TINY))[:, None]
        return duals

    def _solve(self, fresh: Indices, alphas: Array, most_nonzero: int) -> tuple[Array, Array]:
        rows = Rowwise.of(self._columns, self._loss)
        assert rows is not None
        (width, n), newton = rows.columns.shape, self._started(rows, fresh, alphas[0])
        aims = Aims.of(self._goal, model_cost(width, n), True)._replace(most_nonzero=most_nonzero)
        (coefs, steps), (slopes, curvatures) = np.empty((2, len(alphas), width)), np.empty((2, len(alphas), 1, n))
        done = fruitless = 0
        while self._factor(newton.known):
            newton.coef[:], newton.gradient[:] = newton.known, newton.known_gradient
            finished, status = follow_newton(
                rows, self._state, newton, aims, alphas[done:], coefs[done:], steps[done:], slopes[done:]
            )
            curvatures[done : done + finished] = self._curvature
            done, fruitless = done + finished, 0 if finished else fruitless + 1
            if status != STALE or done == len(alphas) or fruitless == MOST_MODELS:
                break
            self._renew(newton, rows)
        changes = steps[:done] @ rows.columns * curvatures[:done, 0]
        return coefs[:done], self._dual_points(slopes[:done, 0], changes, rows)


def _suits(problem: Composite, design: Design) -> bool:
    (n, p), term, loss = design.matrix.shape, problem.term, problem.loss
    is_lasso = term.lasso_weights is not None and term.elastic_weights is not None
    is_wide = n <= min(p, _MOST_ROWS) and p > problem.objective.whole_limit and n * p < _MOST_ENTRIES
    if not (is_lasso and is_wide and loss.outputs == 1):
        return False
    has_kernels = design.matrix.stored() is not None and (loss.is_quadratic or Rowwise.has(loss))
    return has_kernels and term.free.tolist() == [p] * design.units.intercept


def walk_lasso(problem: Composite, alphas: Array, limits: Limits) -> Stretch | None:
    """From the empty model, the solutions at the first few of these descending alphas, and as a rule at all."""
    design, empty = problem.objective.design_in_memory, problem.empty
    if len(alphas) < _FEWEST_ALPHAS or design is None or not _suits(problem, design):
        return None
    (stops, wanted), accuracy = with_waypoints(empty.point.alpha, alphas), min(limits.tol, _ROUGHEST)
    least = floors(empty, accuracy, stops[-1], empty.scale)
    goal = Goal(accuracy, *least, int(limits.max_iter), 0, accuracy * empty.scale, leeway=path_leeway(accuracy))
    with serial_blas():
        walk = (_SquaresWalk if problem.loss.is_quadratic else _NewtonWalk)(problem, design, goal)
        if not (rounds := walk.follow(stops)):
            return None
        coords, coefs, duals = walk.joined(rounds)
        points = np.flatnonzero(wanted[: len(coefs)])
        if not (len(points) and len(coords)):
            return None
        alphas, coefs, local = stops[points], coefs[points], problem.term.take(coords)
        restriction = RowRestriction(problem.loss, np.arange(len(coords)), design.block(coords), None)
        check = GapCheck(restriction, local, local, restriction.model(coefs[0]).norms, empty.magnitude)
        gaps = check.of(coefs, alphas, slopes=duals[points, None]).gaps / empty.scale
    count = int(np.append(gaps <= limits.tol, False).argmin())
    return Stretch(alphas[:count], coords, coefs[:count], gaps[:count], count) if count else None
