"""A sweep of the plain graphical lasso, one column at a time.

Each lasso is solved on the gathered block of its active variables, and checked against the rest by the product that
gives the new column anyway. Columns are written as rows, and mirrored a strip at a time, which spares the cache.
"""

import math
from typing import NamedTuple

import numpy as np

from parsimon.graphs.gaussian.state import (
    CHANGE,
    FAILURES,
    MOVEMENT,
    PAUSE_WORK,
    WANTED_ROOM,
    Sweep,
    keep_largest,
    keep_row,
    mirror_rows,
)
from parsimon.numerics.cholesky import add_rows, back_solve, cholesky, delete_column, forward_solve
from parsimon.numerics.tolerances import SINGULAR, THRESHOLD_TIE
from parsimon.runtime.jit import helper, kernel, plain_zero, routine, span
from parsimon.runtime.types import Array, Indices

_STRIP = 64
_MOST_ROUNDS = 50


class ColumnSpace(NamedTuple):
    """One column's lasso on its active variables, and scratch arrays."""

    gram: Array
    factor: Array
    active: Indices
    face: Indices
    coef: Array
    downhill: Array  # minus the gradient
    limit: Array
    forward: Array
    step: Array
    column: Array

    @classmethod
    def make(cls, size: int, room: int, width: int) -> "ColumnSpace":
        squares, indices = np.empty((2, room, room)), np.empty((2, size), dtype=np.int64)
        return cls(*squares, *indices, *np.empty((6, size)))


@helper
def _move(space: ColumnSpace, size: int, a: int, value: float) -> None:
    change, space.coef[a] = value - space.coef[a], value
    for b in span(0, size):
        space.downhill[b] -= change * space.gram[a, b]


@helper
def _coordinate_pass(space: ColumnSpace, size: int) -> float:
    """Returns the largest move."""
    largest = 0.0
    for a in range(size):
        diagonal = space.gram[a, a]
        target = space.downhill[a] + diagonal * space.coef[a]
        excess = abs(target) - space.limit[a]
        value = math.copysign(excess, target) / diagonal if excess > THRESHOLD_TIE * space.limit[a] else 0.0
        if value != space.coef[a]:
            largest = max(largest, abs(value - space.coef[a]))
            _move(space, size, a, value)
    return largest


@routine
def _solve_face(space: ColumnSpace, size: int) -> bool:
    """Minimise exactly with the signs held, dropping each coefficient that reaches zero."""
    face, factor, coef, forward, step = space.face, space.factor, space.coef, space.forward, space.step
    count = plain_zero()
    for a in range(size):
        if coef[a] != 0 or space.limit[a] == 0:
            face[count], forward[count] = a, space.downhill[a] - math.copysign(space.limit[a], coef[a])
            count += 1
    for a in range(count):
        for b in span(a, count):
            factor[a, b] = space.gram[face[a], face[b]]
    if not cholesky(factor, count):
        return False
    forward_solve(factor, count, forward)
    while count:
        back_solve(factor, count, forward, step)
        length, blocking = 1.0, -1
        for a in range(count):
            if space.limit[face[a]] > 0 and coef[face[a]] * (coef[face[a]] + length * step[a]) < 0:
                length, blocking = -coef[face[a]] / step[a], a
        for a in range(count):
            _move(space, size, face[a], 0.0 if a == blocking else coef[face[a]] + length * step[a])
            forward[a] *= 1 - length
        if blocking < 0:
            break
        delete_column(factor, count, blocking, forward)
        count -= 1
        for a in range(blocking, count):
            face[a] = face[a + 1]
    return True


@routine
def _solve_lasso(space: ColumnSpace, size: int, tolerance: float) -> float:
    """By coordinates while that promises to cost less than a factor. Returns the work done, or -1 on a breakdown."""
    budget, work = 3 + size // 10, 0.0
    for _ in range(_MOST_ROUNDS):
        last = math.inf
        for done in range(budget):
            largest = _coordinate_pass(space, size)
            work += size * size
            if largest <= tolerance:
                return work
            if done and largest * (largest / last) ** float(budget - done) > tolerance:
                break
            last = largest
        work += size**3 / 6
        if not _solve_face(space, size):
            return -1.0
        if not _has_entrant(space, size, tolerance):
            break
    return work


@helper
def _has_entrant(space: ColumnSpace, size: int, tolerance: float) -> bool:
    found = False
    for a in range(size):
        found |= space.coef[a] == 0 and abs(space.downhill[a]) > space.limit[a] + tolerance
    return found


@routine
def _gather(sweep: Sweep, space: ColumnSpace, size: int, j: int, strip: int) -> None:
    dual, active, unit, weights = sweep.dual, space.active, sweep.thresholds.unit, sweep.thresholds.weights
    for a in range(size):
        k = active[a]
        for i in span(k + 1 if strip <= k < j else strip, j):  # what the strip has not yet mirrored
            dual[k, i] = dual[i, k]
        total = 0.0
        for b in span(0, size):
            entry = dual[k, np.uint64(active[b])]
            space.gram[a, b] = entry
            total += entry * space.coef[b]
        space.downhill[a] = sweep.sample[j, k] - total
        space.limit[a] = unit[j] * unit[k] * weights[min(j, len(weights) - 1), k]


@routine
def _admit(sweep: Sweep, space: ColumnSpace, size: int, j: int, tolerance: float) -> int:
    """Add the variables that most break their thresholds. Returns the new size."""
    unit, weights, excess = sweep.thresholds.unit, sweep.thresholds.weights, space.step
    sample, column, own, row = sweep.sample[j], space.column, unit[j], weights[min(j, len(weights) - 1)]
    count = 0
    for i in span(0, len(unit)):
        excess[i] = abs(sample[i] - column[i]) - own * unit[i] * row[i]
        count += excess[i] > tolerance
    count -= excess[j] > tolerance
    excess[j] = 0.0
    for a in range(size):
        count -= excess[space.active[a]] > tolerance
        excess[space.active[a]] = 0.0
    if not count:
        return size
    count = 0
    for i in range(len(unit)):
        if excess[i] > tolerance:
            space.face[count], excess[count] = i, excess[i]
            count += 1
    for a in range(keep_largest(space.face, excess, count, 24 + size)):
        space.active[size], space.coef[size] = space.face[a], 0.0
        size += 1
    return size


@helper
def _drop_zeros(space: ColumnSpace, size: int) -> int:
    kept = 0
    for a in range(size):
        if space.coef[a] != 0 or space.limit[a] == 0:
            space.active[kept], space.coef[kept] = space.active[a], space.coef[a]
            kept += 1
    return kept


@routine
def _store(sweep: Sweep, space: ColumnSpace, size: int, j: int, is_solved: bool) -> None:
    """Take the new column if it keeps W positive definite."""
    dual, column, new = sweep.dual[j], space.column, sweep.new
    residual = column[j] = dual[j]
    for a in range(size):
        residual -= space.coef[a] * column[space.active[a]]
    if not (is_solved and residual > 10 * SINGULAR):
        keep_row(sweep.old, new, j)
        sweep.tally[FAILURES] += 1
        return
    squares = 0.0
    for i in span(0, len(dual)):
        squares += (column[i] - dual[i]) ** 2
        dual[i] = column[i] + sweep.momentum * (column[i] - dual[i])
    sweep.tally[MOVEMENT] += squares
    sweep.tally[CHANGE] += squares / residual**2
    sweep.residual[j, 0], start = residual, new.starts[j]
    for a in range(size):
        new.columns[start + a], new.values[start + a] = space.active[a], space.coef[a]
    new.starts[j + 1] = start + size


@kernel
def sweep_columns(sweep: Sweep, space: ColumnSpace, j: int, tolerance: float, may_grow: bool) -> int:
    """Update the columns from `j` on, and return the next, early if it is time to pause or room has run out.

    Unless `may_grow`, each regression keeps the variables that it has.
    """
    old, count, strip, work = sweep.old, len(sweep.sample), j, 0.0
    while j < count and work < PAUSE_WORK and sweep.new.starts[j] + count <= len(sweep.new.values):
        size, spent = old.starts[j + 1] - old.starts[j], 0.0
        for a in range(size):
            space.active[a], space.coef[a] = old.columns[old.starts[j] + a], old.values[old.starts[j] + a]
        for attempt in range(_MOST_ROUNDS):
            if size > len(space.gram):
                sweep.tally[WANTED_ROOM] = size
                break
            _gather(sweep, space, size, j, strip)
            spent = _solve_lasso(space, size, tolerance)
            size = _drop_zeros(space, size)
            space.column[:] = 0.0
            add_rows(sweep.dual, space.active, space.coef, size, space.column)
            work += abs(spent) + (size + 10) * count
            if spent < 0 or not may_grow or attempt == _MOST_ROUNDS - 1:
                break
            before, size = size, _admit(sweep, space, size, j, tolerance)
            if size == before:
                break
        if sweep.tally[WANTED_ROOM]:
            break
        _store(sweep, space, size, j, spent >= 0)
        j += 1
        if j - strip == _STRIP:
            mirror_rows(sweep.dual, strip, j)
            strip = j
    mirror_rows(sweep.dual, strip, j)
    return j
