"""A sweep of the grouped graphical lasso, one node at a time.

Let C be the node's covariance given the others. With C held, its block of the precision matrix solves a group lasso
whose Hessian is `W kron C`, and that solution gives the next C. Nodes come rotated so that their own blocks of W are
diagonal, and each step rotates C to be diagonal too: neither changes a Frobenius norm, and every block's step is exact.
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
from parsimon.graphs.steps import SINGULAR, cholesky, shrink_block
from parsimon.kernels.linalg import add_rows, back_solve, forward_solve
from parsimon.runtime.jit import helper, kernel, routine, span
from parsimon.runtime.types import Array, Indices

_MOST_ROUNDS = 1000


class BlockSpace(NamedTuple):
    """One node's group lasso on its active nodes, and scratch arrays."""

    gram: Array
    factor: Array
    nodes: Indices  # the active ones
    offsets: Indices  # where each starts among the active variables
    active: Indices
    face: Indices
    limit: Array
    ridge: Array
    forward: Array
    step: Array
    coef: Array  # this and the next three have a row for each of the node's variables
    turned: Array  # the coefficients in the eigenvectors of C, over its eigenvalues: minus the precision matrix
    pull: Array  # minus the gradient in `turned`
    column: Array
    held: Array  # C
    values: Array  # its eigenvalues, on the diagonal
    vectors: Array
    implied: Array  # the next C
    block: Array
    curvature: Array

    @classmethod
    def make(cls, size: int, room: int, width: int) -> "BlockSpace":
        return cls(
            *np.empty((2, room, room)), *np.empty((4, size + 1), dtype=np.int64), *np.empty((4, size)),
            *np.empty((4, width, size)), *np.empty((4, width, width)), *np.empty((2, width * width)),
        )  # fmt: skip


@routine
def _diagonalise(matrix: Array, vectors: Array, size: int) -> None:
    """By Jacobi rotations. The rows of `vectors` become the eigenvectors."""
    for a in range(size):
        for b in range(size):
            vectors[a, b] = a == b
    is_done = False
    while not is_done:
        is_done = True
        for a in range(size):
            for b in range(a):
                if not matrix[a, b] ** 2 > 1e-32 * abs(matrix[a, a] * matrix[b, b]) + 1e-200:
                    continue
                is_done, ratio = False, (matrix[b, b] - matrix[a, a]) / (2 * matrix[a, b])
                tan = math.copysign(1.0, ratio) / (abs(ratio) + math.sqrt(1 + ratio**2))
                cos = 1 / math.sqrt(1 + tan**2)
                first, second = matrix[a, a] - tan * matrix[a, b], matrix[b, b] + tan * matrix[a, b]
                for c in range(size):
                    x, y, u, v = matrix[a, c], matrix[b, c], vectors[a, c], vectors[b, c]
                    matrix[a, c] = matrix[c, a] = cos * (x - tan * y)
                    matrix[b, c] = matrix[c, b] = cos * (y + tan * x)
                    vectors[a, c], vectors[b, c] = cos * (u - tan * v), cos * (v + tan * u)
                matrix[a, a], matrix[b, b], matrix[a, b], matrix[b, a] = first, second, 0.0, 0.0


@helper
def _move(space: BlockSpace, size: int, c: int, a: int, value: float) -> float:
    """Returns the size of the change in the gradient."""
    change, space.turned[c, a] = (value - space.turned[c, a]) * space.values[c, c], value
    for b in span(0, size if change else 0):
        space.pull[c, b] -= change * space.gram[a, b]
    return abs(change) * space.gram[a, a]


@routine
def _block_pass(space: BlockSpace, count: int, width: int) -> float:
    largest = 0.0
    for g in range(count):
        first, last = space.offsets[g], space.offsets[g + 1]
        for a in range(first, last):
            for c in range(width):
                at = (a - first) * width + c
                space.curvature[at] = space.gram[a, a] * space.values[c, c]
                space.block[at] = space.pull[c, a] + space.curvature[at] * space.turned[c, a]
        shrink_block(space.block, space.curvature, (last - first) * width, space.limit[g])
        for a in range(first, last):
            for c in range(width):
                largest = max(largest, _move(space, space.offsets[count], c, a, space.block[(a - first) * width + c]))
    return largest


@helper
def _squares(rows: Array, width: int, first: int, last: int) -> float:
    total = 0.0
    for c in range(width):
        for a in range(first, last):
            total += rows[c, a] ** 2
    return total


@routine
def _reweighted_step(space: BlockSpace, count: int, width: int) -> None:
    """Minimise with each norm replaced by a quadratic above it: exact in W, which passes over blocks are not."""
    face, used = space.face, 0
    for g in range(count):
        norm = math.sqrt(_squares(space.turned, width, space.offsets[g], space.offsets[g + 1]))
        for a in range(space.offsets[g], space.offsets[g + 1] if norm > 0 else 0):
            face[used], space.ridge[used] = a, space.limit[g] / norm
            used += 1
    for c in range(width):
        for a in range(used):
            for b in span(a, used):
                space.factor[a, b] = space.gram[face[a], face[b]] * space.values[c, c]
            space.factor[a, a] += space.ridge[a]
            space.forward[a] = space.pull[c, face[a]] - space.ridge[a] * space.turned[c, face[a]]
        if cholesky(space.factor, used):
            forward_solve(space.factor, used, space.forward)
            back_solve(space.factor, used, space.forward, space.step)
            for a in range(used):
                _move(space, space.offsets[count], c, face[a], space.turned[c, face[a]] + space.step[a])


@routine
def _descend(sweep: Sweep, space: BlockSpace, count: int, first: int, width: int, tolerance: float) -> float:
    """Improve the regression with C held. Returns the largest move of the last pass."""
    size, vectors = space.offsets[count], space.vectors
    for c in range(width):
        for a in range(size):
            coef, target = 0.0, 0.0
            for d in range(width):
                coef += vectors[c, d] * space.coef[d, a]
                target += vectors[c, d] * sweep.sample[first + d, space.active[a]]
            space.step[a], space.pull[c, a], space.turned[c, a] = coef, target, coef / space.values[c, c]
        for a in range(size):
            for b in span(0, size):
                space.pull[c, b] -= space.step[a] * space.gram[a, b]
    budget, largest = 6 + size // 10, 0.0
    for done in range(budget + 1):
        if done == budget:
            _reweighted_step(space, count, width)
        largest = _block_pass(space, count, width)
        if largest <= tolerance:
            break
    for d in range(width):
        space.coef[d, :size] = 0.0
        for c in range(width):
            for a in span(0, size):
                space.coef[d, a] += vectors[c, d] * space.values[c, c] * space.turned[c, a]
    return largest


@routine
def _discrepancy(sweep: Sweep, space: BlockSpace, size: int, first: int, width: int) -> float:
    """Set the next C, and return the norm of its difference from C, in proportion to C."""
    for c in range(width):
        space.step[:size] = 0.0
        for a in range(size):
            for b in span(0, size):
                space.step[b] += space.coef[c, a] * space.gram[a, b]
        for d in range(c + 1):
            total = sweep.dual[first + c, first + d]
            for a in span(0, size):
                total -= space.step[a] * space.coef[d, a]
            space.implied[c, d] = space.implied[d, c] = total
    squares = 0.0
    for c in range(width):
        for a in range(width):
            space.step[a] = 0.0
            for b in range(width):
                space.step[a] += space.vectors[c, b] * (space.implied[a, b] - space.held[a, b])
        for d in range(width):
            total = 0.0
            for a in range(width):
                total += space.step[a] * space.vectors[d, a]
            squares += total**2 / (space.values[c, c] * space.values[d, d])
    return math.sqrt(squares)


@routine
def _solve_node(sweep: Sweep, space: BlockSpace, count: int, first: int, width: int, tolerance: float) -> int:
    """Alternate between the regression and C. Returns the number of rounds, or 0 if C did not stay definite."""
    damping, last, rounds = 1.0, math.inf, 0
    while True:
        rounds += 1
        for c in range(width):
            for d in range(width):
                space.values[c, d] = space.held[c, d]
        _diagonalise(space.values, space.vectors, width)
        least = math.inf
        for c in range(width):
            least = min(least, space.values[c, c])
        if not least > 10 * SINGULAR:
            return 0
        # The next C is a small difference, so it is only as good as the regression is in proportion to it.
        enough = max(min(tolerance, 1e-3 * least), 1e-15)
        largest = _descend(sweep, space, count, first, width, max(enough, 1e-3 * least * min(last, 1.0)))
        if largest > max(enough, 1e-3 * least * min(last, 1.0)) and rounds < _MOST_ROUNDS:
            continue
        discrepancy = _discrepancy(sweep, space, space.offsets[count], first, width)
        damping = max(damping / 2, 0.02) if discrepancy >= (1 - damping / 4) * last else min(1.0, 1.2 * damping)
        is_last = rounds == _MOST_ROUNDS or (largest <= enough and discrepancy <= 10 * tolerance + 1e-14 / least)
        # A discrepancy below 1 leaves the next C positive definite.
        length = 1.0 if is_last else min(damping, 0.8 / discrepancy)
        for c in range(width):
            for d in range(width):
                space.held[c, d] += length * (space.implied[c, d] - space.held[c, d])
        if is_last:
            return rounds if discrepancy < 0.9 else 0
        last = discrepancy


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
    old, starts, count = sweep.old, sweep.thresholds.starts, 0
    space.column[:width] = 0.0
    for c in range(width):
        for a in range(old.starts[first + c], old.starts[first + c + 1]):
            space.column[c, old.columns[a]] = old.values[a]
        for d in range(width):
            space.held[c, d] = sweep.residual[first + c, d]
    space.offsets[0] = 0
    for other in range(len(starts) - 1):
        if _squares(space.column, width, starts[other], starts[other + 1]) > 0:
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
    squares, excess, found = space.forward, space.step, 0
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
    """Like `sweep_columns`, for nodes."""
    starts, variables, work = sweep.thresholds.starts, len(sweep.sample), 0.0
    while node < len(starts) - 1 and work < PAUSE_WORK:
        first, width = starts[node], starts[node + 1] - starts[node]
        if sweep.new.starts[first] + width * variables > len(sweep.new.values):
            break
        count, before, size, rounds = _load(sweep, space, node, first, width), -1, 0, 1
        while count > before and rounds:
            size = space.offsets[count]
            if size > len(space.gram):
                sweep.tally[WANTED_ROOM] = size
                return node
            for a in range(size):
                for b in span(0, size):
                    space.gram[a, b] = sweep.dual[space.active[a], space.active[b]]
            rounds = _solve_node(sweep, space, count, first, width, tolerance)
            work += width * ((size + 10) * variables + (rounds or _MOST_ROUNDS) * (size + 100) * (size + width) ** 2 / 4)
            for c in range(width):
                space.column[c] = 0.0
                add_rows(sweep.dual, space.active, space.coef[c], size, space.column[c])
            before, count = count, _admit(sweep, space, count, node, tolerance) if may_grow else count
        if rounds:
            _store(sweep, space, size, first, width)
        else:
            sweep.tally[FAILURES] += 1
            for row in range(first, first + width):
                keep_row(sweep.old, sweep.new, row)
        node += 1
    return node
