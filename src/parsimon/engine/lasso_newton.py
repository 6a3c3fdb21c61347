"""Proximal Newton for l1 on one working set of dense columns, where Python would take most of the time."""

from dataclasses import replace

import numpy as np

from parsimon.engine.newton import Followed, ProximalNewton
from parsimon.engine.newton_kernels import (
    ALPHA,
    LOSS,
    MOST_MODELS,
    PASSES,
    PAUSED,
    STALE,
    STUCK,
    Aims,
    NewtonState,
    follow_newton,
    model_cost,
    start_afresh,
)
from parsimon.engine.objective import Restriction
from parsimon.engine.row_objective import THREADED_BLOCK
from parsimon.penalties.base import Term
from parsimon.penalties.l1.active_set import ActiveSetSolver
from parsimon.quadratic.model import Effort, Goal
from parsimon.runtime.threads import checkpoint
from parsimon.runtime.types import Array

_WIDEST = 1500  # columns; with more, coordinate descent may be the quicker


class LassoNewton:
    def __init__(self, restriction: Restriction, term: Term, coef: Array, goal: Goal, effort: Effort) -> None:
        assert restriction.rowwise is not None and term.elastic_weights is not None
        self._restriction, self._rows, self._weights = restriction, restriction.rowwise, term.elastic_weights
        self._term, self._goal, self._effort = term, goal, effort
        width, rows = self._rows.columns.shape
        self._walk = NewtonState.of(width, rows)
        self._aims = Aims.of(goal, model_cost(width, rows), not self._weights[1].any())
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
        walk.notes[LOSS], walk.known_gradient[:] = self._restriction.evaluate(coef)
        walk.derivatives[0] = self._restriction.derivative

    def _refresh(self) -> ActiveSetSolver:
        """Go back to the known point, and build the model there."""
        walk, model = self._walk, self._restriction.model(self._walk.known)
        walk.coef[:], walk.gradient[:] = walk.known, walk.known_gradient
        start_afresh(walk.notes)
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
        walk, done, status, fruitless = self._walk, 0, STALE, 0
        walk.notes[ALPHA] = start_alpha
        while done < len(alphas):
            checkpoint()
            if status != PAUSED:
                found.settle(done)
                solver = self._refresh()
            state, passes = solver.factored(walk.coef, alphas[done]), walk.notes[PASSES]
            part = slice(done, solver.served(alphas))
            finished, status = follow_newton(
                self._rows, state, walk, self._aims, alphas[part], found.coefs[part], found.steps[part],
                found.slopes[part],
            )  # fmt: skip
            done += finished
            self._effort.steps += finished + int(walk.notes[PASSES] - passes)
            fruitless = 0 if finished else fruitless + 1
            if status == STUCK or fruitless == MOST_MODELS:
                found.settle(done)
                self._with_line_search(alphas, found, done)
                done, fruitless = done + 1, 0
            if done and np.count_nonzero(found.coefs[done - 1]) > self._goal.most_nonzero:
                break
        return found.first(done)
