"""The path by working sets.

Each round guesses which coefficients the next stretch of alphas needs, solves all of them on those alone, and checks
them against every column in one pass over X. A matrix product makes that pass cost little more than for one alpha.
"""

from collections.abc import Iterator

import numpy as np

from parsimon.quadratic.model import Effort, Goal
from parsimon.runtime.threads import checkpoint
from parsimon.runtime.types import Array, Indices
from parsimon.solvers.gap import ROUNDING, check_points
from parsimon.solvers.newton import follow_newton
from parsimon.solvers.objective import Restriction
from parsimon.solvers.problem import Point, Problem
from parsimon.solvers.solution import Limits, Stretch

_BATCH_ENTRIES = 2**23
_LONGEST_JUMP = 0.6  # a longer jump in alpha is taken through waypoints
_ROUGH = 1e-2  # the accuracy of waypoints
T = dict(span=.55, enter=.85, stay=.7, room=100, grow=1.0, gspan=.65)


def _with_waypoints(start: float, alphas: Array) -> tuple[Array, Array]:
    """The alphas to solve at, and which of them were asked for."""
    before = np.concatenate([[max(start, alphas[0])], alphas[:-1]])
    jumps = np.clip(np.ceil(np.log(alphas / before) / np.log(_LONGEST_JUMP)), 1, 40).astype(int)
    remaining = np.repeat(jumps.cumsum(), jumps) - np.arange(1, jumps.sum() + 1)
    return np.repeat(alphas, jumps) * np.repeat((before / alphas) ** (1 / jumps), jumps) ** remaining, remaining == 0


def _choose(pressure: Array, support: Indices, previous: Indices, whole_limit: int) -> Indices:
    """The next working set: first the coefficients that stay from the last one, in their order, then the new ones."""
    if len(pressure) <= whole_limit:
        return np.flatnonzero(pressure >= 0)
    pressure[support] = np.inf
    pressure[previous] *= T["enter"] / T["stay"]
    chosen = np.flatnonzero(pressure >= T["enter"])
    most = len(support) + max(T["room"], int(T["grow"] * len(support)))
    threshold = np.partition(pressure[chosen], -most)[-most] if len(chosen) > most else T["enter"]
    wanted = pressure >= threshold
    kept = previous[wanted[previous]]
    wanted[kept] = False
    return np.concatenate([kept, np.flatnonzero(wanted)])


def follow_working_sets(problem: Problem, alphas: Array, limits: Limits, start: Point | None) -> Iterator[Stretch]:
    """Solve at descending alphas, all above zero."""
    objective, term, empty = problem.objective, problem.term, problem.empty
    point, gradient = empty.point, empty.gradient
    if start is not None:
        point = start
        gradient = objective.restrict(start.coords).dual_points(start.values[None], np.arange(0)).gradients[0]
    stops, wanted = _with_waypoints(point.alpha, alphas)
    slope, missed = np.zeros(len(gradient)), None
    restriction: Restriction | None = None
    effort, done, tightening, attempts, best_gap = Effort(), 0, 1.0, 0, np.inf
    is_whole = objective.size <= objective.whole_limit
    while done < len(stops):
        checkpoint()
        span = T["span"] if objective.is_quadratic else T["gspan"]
        count = len(stops) if is_whole else np.count_nonzero(stops[done:] >= span * min(point.alpha, stops[done]))
        batch = stops[done : done + max(1, min(count, _BATCH_ENTRIES // objective.point_entries))]
        is_wanted = wanted[done : done + len(batch)]

        pressure = term.pressure(gradient + slope * (batch[-1] - point.alpha), batch[-1])
        if missed is not None:
            pressure = np.maximum(pressure, missed)
        previous = np.arange(0) if restriction is None else restriction.coords
        coords = _choose(pressure, np.union1d(point.coords[point.values != 0], term.free), previous, objective.whole_limit)
        if restriction is None or not np.array_equal(coords, previous):
            restriction = objective.restrict(coords, restriction)
        local, coef = term.take(coords), point.dense(objective.size)[coords]

        accuracy = tightening * min(limits.tol, _ROUGH) if is_wanted.any() else _ROUGH
        floor = ROUNDING / 4 * empty.magnitude
        free_floor = floor + accuracy * np.sqrt(empty.scale) * min(1, batch[-1] / max(empty.point.alpha, 1e-300)) / 4
        goal = Goal(accuracy, floor, free_floor, limits.max_iter)
        if objective.is_quadratic:
            solver = local.solver(restriction.model(coef), goal, effort)
            coefs = solver.follow(coef, restriction.evaluate(coef)[1], batch)
            del solver
        else:
            coefs = follow_newton(restriction, local, coef, point.alpha, batch, goal, effort)
        norms = restriction.model(coefs[-1]).norms
        gaps, gradients, outside_excess = check_points(restriction, term, local, coefs, batch, norms, empty.magnitude)
        gaps /= empty.scale

        is_complete = outside_excess <= np.where(is_wanted, max(limits.tol, 1e-10), 0.1)
        is_solved = is_complete & ((gaps <= limits.tol) | ~is_wanted)
        solved = len(batch) if is_solved.all() else int(is_solved.argmin())
        if solved:
            attempts, best_gap = 0, np.inf
        if solved < len(batch):
            attempts += 1
            is_stuck = is_complete[solved] and tightening * limits.tol < 1e-15 and not gaps[solved] < best_gap / 2
            best_gap = min(best_gap, gaps[solved])
            if is_stuck or attempts >= min(limits.max_iter, 200):
                solved, attempts, best_gap = solved + 1, 0, np.inf
            elif is_complete[solved]:
                tightening *= np.clip(0.3 * limits.tol / gaps[solved], 1e-3, 0.3)
        if T.get("log"): print(done, len(batch), solved, len(coords), np.count_nonzero(coefs[-1]), tightening, effort)
        if is_wanted[:solved].any():
            kept = np.flatnonzero(is_wanted[:solved])
            yield Stretch(batch[kept], coords, coefs[kept], gaps[kept], effort.steps + 1)

        # Carry on from the first point that failed, if any: it is solved but for the coefficients that it lacked.
        last = min(solved, len(batch) - 1)
        earlier = max(0, len(batch) - 4) if len(batch) > 1 else None
        earlier_alpha, earlier_gradient = (point.alpha, gradient) if earlier is None else (batch[earlier], gradients[earlier])
        if earlier_alpha > batch[-1] * 1.001:
            slope = (gradients[-1] - earlier_gradient) / (batch[-1] - earlier_alpha)
        point, gradient = Point(batch[last], coords, coefs[last]), gradients[last].copy()
        missed = None
        if solved < len(batch):
            missed = term.pressure(gradient, batch[last])
            missed = np.maximum(np.where(missed > 1, missed * 100, missed), term.pressure(gradients[-1], batch[-1]))
        done += solved
