"""A sweep of the grouped graphical lasso, one node at a time."""

import math

from parsimon.graphs.gaussian.node import MOST_ROUNDS, BlockSpace, block_squares, solve_node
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
from parsimon.runtime.jit import kernel, plain_zero, routine, span


@routine
def _append(sweep: Sweep, space: BlockSpace, count: int, node: int, other: int) -> None:
    """Make `other` the active node after the first `count`."""
    starts, unit, weights = sweep.thresholds
    space.nodes[count], space.offsets[count + 1] = other, space.offsets[count] + starts[other + 1] - starts[other]
    space.limit[count] = unit[node] * unit[other] * weights[min(node, len(weights) - 1), other]
    for a in range(space.offsets[count], space.offsets[count + 1]):
        space.active[a] = starts[other] + a - space.offsets[count]
        for c in range(len(space.coef)):
            space.coef[c, a] = 0.0


@routine
def _load(sweep: Sweep, space: BlockSpace, node: int, first: int, width: int) -> int:
    """Start from the node's last regression. Returns the number of active nodes."""
    old, starts, count = sweep.old, sweep.thresholds.starts, plain_zero()
    space.column[:width] = 0.0
    for c in range(width):
        for a in range(old.starts[first + c], old.starts[first + c + 1]):
            space.column[c, old.columns[a]] = old.values[a]
        for d in range(width):
            space.held[c, d] = sweep.residual[first + c, d]
    space.offsets[0] = 0
    for other in range(len(starts) - 1):
        if block_squares(space.column, width, starts[other], starts[other + 1]) > 0:
            _append(sweep, space, count, node, other)
            count += 1
    for c in range(width):
        for a in range(space.offsets[count]):
            space.coef[c, a] = space.column[c, space.active[a]]
    return count


@routine
def _admit(sweep: Sweep, space: BlockSpace, count: int, node: int, tolerance: float) -> int:
    """Add the nodes that most break their thresholds. Returns the new count."""
    starts, unit, weights = sweep.thresholds
    squares, excess, found = space.forward, space.step, plain_zero()
    squares[:] = 0.0
    for c in range(starts[node + 1] - starts[node]):
        for i in span(0, len(squares)):
            squares[i] += (sweep.sample[starts[node] + c, i] - space.column[c, i]) ** 2
    squares[starts[node] : starts[node + 1]] = 0.0
    for a in range(space.offsets[count]):
        squares[space.active[a]] = 0.0
    for other in range(len(unit)):
        total, limit = 0.0, unit[node] * unit[other] * weights[min(node, len(weights) - 1), other]
        for i in range(starts[other], starts[other + 1]):
            total += squares[i]
        if total > (limit + tolerance) ** 2:
            space.face[found], excess[found] = other, math.sqrt(total) - limit
            found += 1
    for a in range(keep_largest(space.face, excess, found, 12 + count)):
        _append(sweep, space, count, node, space.face[a])
        count += 1
    return count


@routine
def _store(sweep: Sweep, space: BlockSpace, size: int, first: int, width: int) -> None:
    new, squares, least = sweep.new, 0.0, math.inf
    for c in range(width):
        row, end = first + c, new.starts[first + c]
        for d in range(width):
            space.column[c, first + d], sweep.residual[row, d] = sweep.dual[row, first + d], space.held[c, d]
        for i in span(0, len(sweep.dual)):
            squares += (space.column[c, i] - sweep.dual[row, i]) ** 2
            sweep.dual[row, i] = space.column[c, i] + sweep.momentum * (space.column[c, i] - sweep.dual[row, i])
        for a in range(size):
            new.columns[end], new.values[end] = space.active[a], space.coef[c, a]
            end += space.coef[c, a] != 0
        new.starts[row + 1], least = end, min(least, space.held[c, c])
    sweep.tally[MOVEMENT] += squares
    sweep.tally[CHANGE] += squares / least**2
    mirror_rows(sweep.dual, first, first + width)


@kernel
def sweep_blocks(sweep: Sweep, space: BlockSpace, node: int, tolerance: float, may_grow: bool) -> int:
    """Like `sweep_columns`, for nodes. It also returns after a node that fails, which the caller may then redo."""
    starts, variables, work = sweep.thresholds.starts, len(sweep.sample), 0.0
    while node < len(starts) - 1 and work < PAUSE_WORK:
        first, width = starts[node], starts[node + 1] - starts[node]
        if sweep.new.starts[first] + width * variables > len(sweep.new.values):
            break
        count, before, size = _load(sweep, space, node, first, width), -1, 0
        rounds = 1 - space.is_stalled[node]  # zero means failure
        while count > before and rounds:
            size = space.offsets[count]
            if size > len(space.gram):
                sweep.tally[WANTED_ROOM] = size
                return node
            for a in range(size):
                for b in span(0, size):
                    space.gram[a, b] = sweep.dual[space.active[a], space.active[b]]
            rounds = solve_node(sweep, space, count, first, width, tolerance)
            work += width * ((size + 10) * variables + (rounds or MOST_ROUNDS) * (size + 100) * (size + width) ** 2 / 4)
            for c in range(width):
                space.column[c] = 0.0
                add_rows(sweep.dual, space.active, space.coef[c], size, space.column[c])
            before = count
            if may_grow:
                count = _admit(sweep, space, count, node, tolerance)
        if rounds:
            _store(sweep, space, size, first, width)
        else:
            sweep.tally[FAILURES] += 1
            space.is_stalled[node] = True
            for row in range(first, first + width):
                keep_row(sweep.old, sweep.new, row)
            return node + 1
        node += 1
    return node
