"""The path by working sets.

Each round guesses which coefficients the next stretch of alphas needs, solves all of them on those alone, and checks
them against every column in one pass over X. A matrix product makes that pass cost little more than for one alpha.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial

import numpy as np

from parsimon.engine.composite import Composite, EmptyModel, Point
from parsimon.engine.gap import ROUNDING
from parsimon.engine.objective import Restriction
from parsimon.engine.restricted import Attempt, RestrictedProblem
from parsimon.engine.solution import Limits, Stretch
from parsimon.quadratic.model import Effort, Goal
from parsimon.runtime.progress import Progress
from parsimon.runtime.threads import BudgetSpent, budget, checkpoint, serial_blas
from parsimon.runtime.types import Array, Indices

SPAN = 0.3  # a round reaches down to this fraction of its first alpha
_LIGHT_SPAN = 0.2  # where a round's own overhead costs more than its alphas
HORIZON = 0.7  # and its working set is chosen for this fraction
_WIDE_BATCH = 10
_AHEAD = 3  # dear alphas that are solved ahead of a caller that may stop
_LONGEST_JUMP = 0.6  # a longer jump in alpha is taken through waypoints
_ROUGH = 1e-2  # the accuracy of waypoints
_LEAST_PRESSURE = 0.5
_MOST_ATTEMPTS = 200
_DEAR_BARRIER = 300  # coefficients, past which it costs far more than two more attempts by the quick solver
# With more nonzeros than the first, alphas that a working set fails cost more than a round. So the next goes only a
# little further than the last one came.
_DEAR, _FURTHER, _LEAST_REACH, _ANY = 100, 3, 12, 2**31
_PATH_RESIDUAL = 0.005  # times the root of tol: how nearly each point of a path meets the optimality conditions
_LEAST_LEEWAY = 10.0  # that repays the better dual point
# At a kink the gradient jumps, so its trend foretells little, and simplex steps mind spare columns less than rounds.
_SIMPLEX_SPAN, _SIMPLEX_ROOM, _SIMPLEX_WHOLE = 0.8, 4, 200

# Until it has freed one large block, glibc hands every mid-sized temporary back to the system, and the page faults
# then cost a small path a third of its time.
np.empty(2**22 - 2**10)  # just within the largest size that it learns from


def with_waypoints(start: float, alphas: Array, most: int = 40) -> tuple[Array, Array]:
    """The alphas to solve at, and which of them were asked for."""
    before = np.concatenate([[max(start, alphas[0])], alphas[:-1]])
    jumps = np.clip(np.ceil(np.log(alphas / before) / np.log(_LONGEST_JUMP)), 1, most).astype(int)
    remaining = np.repeat(jumps.cumsum(), jumps) - np.arange(1, jumps.sum() + 1)
    return np.repeat(alphas, jumps) * np.repeat((before / alphas) ** (1 / jumps), jumps) ** remaining, remaining == 0


def floors(empty: EmptyModel, accuracy: float, alpha: float, scale: float) -> tuple[float, float]:
    """Those of a `Goal`."""
    floor, depth = ROUNDING / 4 * empty.magnitude, min(1, alpha / (empty.point.alpha or alpha))
    return floor, floor + accuracy * depth * math.sqrt(scale) / 4


def path_leeway(accuracy: float) -> float:
    leeway = _PATH_RESIDUAL / math.sqrt(accuracy)
    return leeway if leeway > _LEAST_LEEWAY else 1.0


def next_reach(solved: int, coefs: Array) -> int:
    """How many alphas the next round should try, after one that solved so many of these points."""
    is_cut = solved < len(coefs) and np.count_nonzero(coefs[-1]) > _DEAR
    return max(solved + _FURTHER, _LEAST_REACH) if is_cut else _ANY


def _most_pressed(pressure: Array, previous: Indices, most: int) -> Indices:
    """First the coefficients that stay from the last working set, in their order, then the new ones."""
    pressure[previous] *= 1.05  # their columns and products are already paid for
    likely = pressure[pressure >= _LEAST_PRESSURE]
    wanted = pressure >= (np.partition(likely, -most)[-most] if len(likely) > most else _LEAST_PRESSURE)
    kept = previous[wanted[previous]]
    wanted[kept] = False
    return np.concatenate([kept, np.flatnonzero(wanted)])


class WorkingSetPath:
    def __init__(self, problem: Composite, limits: Limits, start: Point | None) -> None:
        self._objective, self._term, self._empty = problem.objective, problem.term, problem.empty
        self._limits, self._effort = limits, Effort()
        self._span = _LIGHT_SPAN if self._objective.is_light else SPAN
        self._room, whole_limit = self._objective.room, self._objective.whole_limit
        if self._objective.suits_simplex and self._term.lasso_weights is not None:
            self._span, self._room, whole_limit = _SIMPLEX_SPAN, _SIMPLEX_ROOM * self._room, _SIMPLEX_WHOLE
        self._is_whole = self._term.is_whole or self._objective.size <= whole_limit
        self._point, self._gradient = self._empty.point, self._empty.gradient
        if start is not None:
            self._point, self._gradient = start, self._objective.restrict(start.coords).full_gradient(start.values)
        if not self._is_whole:
            self._gradient = self._term.reduce(self._gradient[None], np.array([self._point.alpha])).gradients[0]
        self._is_direct = self._objective.is_quadratic and not self._term.is_whole and self._term.grain == 1
        self._may_leap = self._is_whole and not self._term.is_whole and self._objective.is_forgiving
        self._may_leap |= self._term.leaps and self._objective.is_quadratic
        self._is_wide = self._term.is_whole and self._objective.is_wide and self._objective.size > 200
        self._slope = np.zeros(self._objective.size)  # of the gradient, in alpha
        self._missed: Array | None = None  # the pressures that the last round found too late
        self._restriction: Restriction | None = None
        self._tightening, self._attempts, self._best_gap = 1.0, 0, np.inf
        self._problem, self._has_barrier, self._used_barrier = problem, False, False
        self._failures = self._barrier_turns = 0
        self._reach = _ANY  # how many alphas the next working set is likely to serve

    def follow(self, alphas: Array, progress: Progress | None) -> Iterator[Stretch]:
        """Solve at descending alphas, all above zero."""
        self._is_path = len(alphas) > 1
        if self._may_leap:
            stops, wanted = alphas, np.ones(len(alphas), dtype=bool)
        else:
            stops, wanted = with_waypoints(self._point.alpha, alphas, 12 if self._is_whole else 40)
        if progress:
            progress.expect(len(stops) - len(alphas))
        closest: Stretch | None = None  # of the attempts at the first of `stops`
        while len(stops):
            if self._barrier_turns and (skipped := int(wanted.argmax())):  # it needs no waypoints
                stops, wanted, closest = stops[skipped:], wanted[skipped:], None
                if progress:
                    progress.advance(skipped)
            found, solved = self._round(stops[: self._batch_length(stops, wanted)], wanted)
            if closest is None and solved == len(stops) and wanted.all():
                yield found
                return
            kept = wanted[:solved].nonzero()[0]
            if solved and wanted[0] and closest is not None and closest.gaps[0] < found.gaps[0] > self._limits.tol:
                yield closest  # it gave up on this alpha
                kept = kept[1:]
            if len(kept):
                yield found.take(kept)
            if solved or closest is None or found.gaps[0] < closest.gaps[0]:
                closest = found.take(np.array([solved])) if solved < len(found.alphas) else None
            if progress:
                progress.advance(int(np.count_nonzero(~wanted[:solved])))
            stops, wanted = stops[solved:], wanted[solved:]

    def _batch_length(self, stops: Array, wanted: Array) -> int:
        count = len(stops) if self._is_whole else int(np.count_nonzero(stops >= self._span * stops[0]))
        count = min(count, self._reach)
        if self._is_wide:  # so that a caller can stop before the costly end
            count = min(count, _WIDE_BATCH)
        if not (wanted[0] or self._is_direct):  # where accuracy is dear, waypoints do not share a round's
            count = min(count, int(wanted.argmax()))
        return min(count, max(2, self._objective.batch_entries // self._objective.point_entries))

    def _round(self, batch: Array, wanted: Array) -> tuple[Stretch, int]:
        """Attempts at the first few of these alphas, and how many of them are done with."""
        checkpoint()
        with nullcontext() if self._objective.suits_threads else serial_blas():
            coords, most_nonzero = self._choose(batch)
            coefs, duals, checked = self._solve(coords, most_nonzero, batch, bool(wanted[: len(batch)].any()))
        batch = batch[: len(coefs)]
        gaps = checked.gaps / self._problem.scales(partial(self._objectives, coords, coefs, batch))
        solved = self._accept(gaps, checked.outside_excess, wanted[: len(batch)], len(coords))
        self._reach = _ANY if self._is_whole else next_reach(solved, coefs)
        if solved < len(wanted):
            self._move_on(batch, coords, coefs, checked.gradient, solved)
        return Stretch(batch, coords, coefs, gaps, self._effort.steps, duals, checked.factors), solved

    def _objectives(self, coords: Indices, coefs: Array, alphas: Array | float) -> Array:
        dense = np.zeros((len(coefs), self._objective.size))
        dense[:, coords] = coefs
        return self._objective.restrict(coords).values(coefs) + alphas * self._term.value(dense)

    def _choose(self, batch: Array) -> tuple[Indices, int]:
        """The working set, and the number of nonzeros past which it is probably too small."""
        point, size = self._point, self._objective.size
        if self._is_whole:
            return self._term.allowed(size).nonzero()[0], size
        horizon = max(batch[-1], min(HORIZON * point.alpha, batch[0]))
        pressure = self._term.pressure(self._gradient + self._slope * (horizon - point.alpha), horizon)
        if self._missed is not None:
            np.maximum(pressure, self._missed, out=pressure)
        pressure[point.coords[point.values != 0]] = np.inf
        held = self._term.hold(pressure)
        grain, doublings = self._term.grain, min(max(self._attempts - 1, 0), 20)
        room = (int(self._room * grain**0.5 + 4 * grain) + held // (2 if grain == 1 else 4)) << doublings
        previous = np.arange(0) if self._restriction is None else self._restriction.coords
        most_nonzero = held + int(0.45 * room)
        coords = _most_pressed(pressure, previous, held + room)
        if self._objective.keeps_columns:
            coords = np.concatenate([previous, coords[~np.isin(coords, previous)]])
        return coords, most_nonzero

    def _solve(self, coords: Indices, most_nonzero: int, batch: Array, is_wanted: bool) -> Attempt:
        objective, empty, limits = self._objective, self._empty, self._limits
        if self._restriction is None or not np.array_equal(coords, self._restriction.coords):
            self._restriction = objective.restrict(coords, self._restriction)
        local = self._term if self._is_whole and len(coords) == objective.size else self._term.take(coords)
        accuracy = self._tightening * min(limits.tol, _ROUGH) if is_wanted else _ROUGH
        _, used, values = self._point
        scale = float(np.max(self._problem.scales(partial(self._objectives, used, values[None], batch[-1]))))
        floor, free_floor = floors(empty, accuracy, batch[-1], scale)
        # A solver that stops on a gap of its own is seldom the one at fault, and suffers most from being pressed.
        gap = accuracy * scale / (math.sqrt(self._tightening) if is_wanted else 1)
        least_norm = batch[-1] * local.threshold / math.sqrt(scale)
        leeway, most_ahead = self._leeway(accuracy), _AHEAD if limits.may_stop else np.inf
        goal = Goal(accuracy, floor, free_floor, limits.max_iter, most_nonzero, gap, least_norm, leeway, most_ahead)
        enough = limits.tol * min(scale, empty.least_scale) if is_wanted else np.inf
        restricted = RestrictedProblem(self._problem, self._restriction, local, goal, self._effort, enough)
        self._has_barrier = restricted.suits_barrier
        if not self._has_barrier:
            return restricted.follow(self._point, batch)
        self._used_barrier = self._barrier_turns > 0
        if not self._used_barrier:
            try:
                with budget(restricted.patience(len(batch))), np.errstate(all="raise", under="ignore"):
                    return restricted.follow(self._point, batch)
            except (BudgetSpent, FloatingPointError, np.linalg.LinAlgError):
                self._turn_to_barrier()
        self._barrier_turns, self._used_barrier = self._barrier_turns - 1, True
        return restricted.by_barrier(self._point, batch[0])

    def _leeway(self, accuracy: float) -> float:
        """A lone fit gets the full accuracy, which costs it only a few steps."""
        term = self._term
        is_allowed = self._is_path and self._tightening == 1 and not (term.is_whole or term.needs_multipliers)
        return path_leeway(accuracy) if is_allowed else 1.0

    def _turn_to_barrier(self) -> None:
        """For ever more alphas, each time that the quick solver fails."""
        self._failures += 1
        self._barrier_turns = 2**self._failures

    def _accept(self, gaps: Array, outside_excess: Array, wanted: Array, width: int) -> int:
        """How many leading points are done with. One that cannot be improved counts, and its gap tells."""
        tol = self._limits.tol
        # A small gap alone would let a weak variable go missing beside a strong one.
        is_complete = outside_excess <= np.where(wanted, max(tol / 10, 1e-10), 0.1)
        is_solved = is_complete & ((gaps <= tol) | ~wanted)
        solved = len(gaps) if is_solved.all() else int(is_solved.argmin())
        if solved:
            self._attempts, self._best_gap = 0, np.inf
        if solved == len(gaps):
            return solved
        gap, self._attempts = gaps[solved], self._attempts + 1
        is_stuck = is_complete[solved] and self._tightening * tol < 1e-13 and not gap < self._best_gap / 2
        is_stuck = is_stuck and not solved and (self._used_barrier or not self._has_barrier)
        if is_stuck or self._attempts >= min(self._limits.max_iter, _MOST_ATTEMPTS):
            self._attempts, self._best_gap, self._tightening = 0, np.inf, 1.0
            return solved + 1
        is_unmoved, self._best_gap = not gap < self._best_gap / 2, min(self._best_gap, gap)
        allowed = 5 if not is_complete[solved] else 4 if width > _DEAR_BARRIER else 2
        if self._has_barrier and not self._used_barrier and self._attempts >= allowed:
            self._turn_to_barrier()
        if is_complete[solved]:
            is_pressed = is_unmoved and self._has_barrier and not self._barrier_turns and not self._used_barrier
            self._tightening *= 1e-2 if is_pressed else max(1e-3, min(0.3, 0.3 * tol / gap))
        return solved

    def _move_on(self, batch: Array, coords: Indices, coefs: Array, at: Callable[[int], Array], solved: int) -> None:
        """Carry on from the first point that failed, if any: it is solved but for the coefficients that it lacked."""
        later = min(solved + 2, len(batch) - 1)  # further on, what the working set lacked has bent the gradient
        earlier = max(0, later - 3)
        alpha, gradient = (batch[earlier], at(earlier)) if len(batch) > 1 else (self._point.alpha, self._gradient)
        if alpha > 1.001 * batch[later]:
            self._slope = (at(later) - gradient) / (batch[later] - alpha)
        last = min(solved, len(batch) - 1)
        self._point, self._gradient = Point(batch[last], coords, coefs[last]), at(last)
        self._missed = None
        if solved < len(batch) and not self._is_whole:
            now, ahead = (self._term.pressure(at(i), batch[i]) for i in (last, min(last + 5, len(batch) - 1)))
            self._missed = np.maximum(np.where(now > 1, 100 * now, now), ahead)
