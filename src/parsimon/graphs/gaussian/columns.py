"""A sweep of the plain graphical lasso, one column at a time.

Each lasso is solved on the gathered block of its active variables, and checked against the rest by the product that
gives the new column anyway. Columns are written as rows, and mirrored a strip at a time, which spares the cache.
W may be in single precision. The lassos are always solved in double.
"""

from typing import NamedTuple

import numpy as np

from parsimon.graphs.gaussian.lasso import Lasso, solve_lasso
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
from parsimon.numerics.cholesky import add_rows
from parsimon.numerics.tolerances import SINGULAR
from parsimon.runtime.jit import helper, kernel, plain_zero, span
from parsimon.runtime.types import Array, Indices

_TILE = 64
_MOST_ROUNDS = 50


class ColumnSpace(NamedTuple):
    lasso: Lasso
    active: Indices
    column: Array  # this and the next have the precision of W
    amounts: Array

    @classmethod
    def make(cls, dual: Array, room: int, width: int) -> "ColumnSpace":
        size = len(dual)
        return cls(Lasso.make(size, room), np.empty(size, dtype=np.int64), *np.empty((2, size), dual.dtype))


@helper
def _gather(sweep: Sweep, space: ColumnSpace, known: int, size: int, j: int, strip: int) -> None:
    """Extend the lasso from the first `known` active variables."""
    dual, active, lasso, (_, unit, weights) = sweep.dual, space.active, space.lasso, sweep.thresholds
    for a in span(known, size):
        k = active[a]
        for i in span(k + 1 if strip <= k < j else strip, j):  # what the strip has not yet mirrored
            dual[np.uint64(k), i] = dual[i, np.uint64(k)]
        for b in span(0, a):
            lasso.gram[a, b] = lasso.gram[b, a] = dual[np.uint64(k), np.uint64(active[b])]
        lasso.gram[a, a] = dual[k, k]
        lasso.inverse[a] = 1 / lasso.gram[a, a]
        lasso.limit[a] = unit[j] * unit[k] * weights[min(j, len(weights) - 1), k]
    for a in span(known, size):
        total = 0.0
        for b in span(0, size):
            total += lasso.gram[a, b] * lasso.coef[b]
        lasso.downhill[a] = sweep.sample[j, active[a]] - total


@helper
def _make_column(dual: Array, space: ColumnSpace, size: int) -> int:
    """Returns the number of nonzero coefficients."""
    rows, count = space.lasso.face, plain_zero()
    for a in span(0, size):
        rows[count], space.amounts[count] = space.active[a], space.lasso.coef[a]
        count += space.lasso.coef[a] != 0
    for i in span(0, len(dual)):
        space.column[i] = 0
    add_rows(dual, rows, space.amounts, count, space.column)
    return count


@helper
def _find_entrants(sweep: Sweep, space: ColumnSpace, size: int, j: int, tolerance: float) -> int:
    """The variables that break their thresholds go to `face`, and by how much to `step`. Returns how many."""
    (_, unit, weights), lasso, sample, column = sweep.thresholds, space.lasso, sweep.sample[j], space.column
    own, row, count = unit[j], weights[min(j, len(weights) - 1)], plain_zero()
    column[j] = sample[j]
    for a in span(0, size):  # hide those that are in already
        space.amounts[a], column[space.active[a]] = column[space.active[a]], sample[space.active[a]]
    for left in range(0, len(unit), _TILE):
        tile, is_broken = span(left, min(left + _TILE, len(unit))), False
        for i in tile:
            is_broken |= abs(sample[i] - column[i]) - own * unit[i] * row[i] > tolerance
        if is_broken:
            for i in tile:
                excess = abs(sample[i] - column[i]) - own * unit[i] * row[i]
                lasso.face[np.uint64(count)], lasso.step[np.uint64(count)] = i, excess
                count += excess > tolerance
    for a in span(0, size):
        column[space.active[a]] = space.amounts[a]
    return count


@helper
def _drop_zeros(space: ColumnSpace, size: int) -> int:
    kept, coef = 0, space.lasso.coef
    for a in range(size):
        if coef[a] != 0 or space.lasso.limit[a] == 0:
            space.active[kept], coef[kept] = space.active[a], coef[a]
            kept += 1
    return kept


@helper
def _store(sweep: Sweep, space: ColumnSpace, size: int, j: int, is_solved: bool) -> None:
    """Take the new column if it keeps W positive definite."""
    dual, column, coef, new = sweep.dual[j], space.column, space.lasso.coef, sweep.new
    column[j] = dual[j]
    residual = np.float64(dual[j])
    for a in range(size):
        residual -= coef[a] * column[space.active[a]]
    if not (is_solved and residual > 10 * SINGULAR):
        keep_row(sweep.old, new, j)
        sweep.tally[FAILURES] += 1
        return
    space.amounts[0] = sweep.momentum
    momentum, squares = space.amounts[0], column[j] - dual[j]  # in the precision of W
    for i in span(0, len(dual)):
        move = column[i] - dual[i]
        squares += move * move
        dual[i] = column[i] + momentum * move
    sweep.tally[MOVEMENT] += squares
    sweep.tally[CHANGE] += squares / residual**2
    sweep.residual[j, 0], start = residual, new.starts[j]
    for a in range(size):
        new.columns[start + a], new.values[start + a] = space.active[a], coef[a]
    new.starts[j + 1] = start + size


@kernel
def sweep_columns(sweep: Sweep, space: ColumnSpace, j: int, tolerance: float, may_grow: bool) -> int:
    """Update the columns from `j` on, and return the next, early if it is time to pause or room has run out.

    Unless `may_grow`, each regression keeps the variables that it has.
    """
    old, lasso, count, strip, work = sweep.old, space.lasso, len(sweep.sample), j, 0.0
    # Each active variable reads across the strip, and each mirroring goes down all of W.
    width = 16 * min(max(count * count // (32 * (old.starts[count] + count)), 1), 4) if old.starts[count] else 32
    while j < count and work < PAUSE_WORK and sweep.new.starts[j] + count <= len(sweep.new.values):
        known, size, spent = plain_zero(), old.starts[j + 1] - old.starts[j], 0.0
        for a in range(size):
            space.active[a], lasso.coef[a] = old.columns[old.starts[j] + a], old.values[old.starts[j] + a]
        for attempt in range(_MOST_ROUNDS):
            if size > len(lasso.gram):
                sweep.tally[WANTED_ROOM] = size
                break
            _gather(sweep, space, known, size, j, strip)
            spent = solve_lasso(lasso, size, tolerance)
            used = _make_column(sweep.dual, space, size)
            work += abs(spent) + (size + 10) * count
            if spent < 0 or not may_grow or attempt == _MOST_ROUNDS - 1:
                break
            found = _find_entrants(sweep, space, size, j, tolerance)
            if not found:
                break
            known = size
            if 4 * used < 3 * size:
                known, size = plain_zero(), _drop_zeros(space, size)
            found = keep_largest(lasso.face, lasso.step, found, 24 + used)
            for a in range(found):
                space.active[size], lasso.coef[size] = lasso.face[a], 0.0
                size += 1
        if sweep.tally[WANTED_ROOM]:
            break
        size = _drop_zeros(space, size)
        _store(sweep, space, size, j, spent >= 0)
        j += 1
        if j - strip == width:
            mirror_rows(sweep.dual, strip, j)
            strip = j
    mirror_rows(sweep.dual, strip, j)
    return j
