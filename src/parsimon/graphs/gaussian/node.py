"""One node's step in the grouped graphical lasso.

Let C be the node's covariance given the others. With C held, its block of the precision matrix solves a group lasso
whose Hessian is `W kron C`, and that solution gives the next C. Nodes come rotated so that their own blocks of W are
diagonal, and each step rotates C to be diagonal too: neither changes a Frobenius norm, and every block's step is exact.
"""

import math
from typing import NamedTuple

import numpy as np

from parsimon.graphs.gaussian.state import Sweep
from parsimon.numerics.cholesky import back_solve, cholesky, forward_solve
from parsimon.numerics.tolerances import SINGULAR, THRESHOLD_TIE
from parsimon.runtime.jit import helper, plain_zero, routine, span
from parsimon.runtime.types import Array, Indices, Mask

MOST_ROUNDS = 200  # and one more for each coefficient: by then, the barrier method is quicker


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
    downhill: Array  # minus the gradient in `turned`
    column: Array
    held: Array  # C
    values: Array  # its eigenvalues, on the diagonal
    vectors: Array
    implied: Array  # the next C
    block: Array
    curvature: Array
    is_stalled: Mask  # the nodes that failed here, and are left to the barrier method from then on

    @classmethod
    def make(cls, dual: Array, room: int, width: int) -> "BlockSpace":
        size = len(dual)
        arrays = (
            *np.empty((2, room, room)), *np.empty((4, size + 1), dtype=np.int64), *np.empty((4, size)),
            *np.empty((4, width, size)), *np.empty((4, width, width)), *np.empty((2, width * width)),
        )  # fmt: skip
        return cls._make([*arrays, np.zeros(size, dtype=bool)])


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
def _shrink_block(target: Array, curvature: Array, size: int, threshold: float) -> None:
    """Overwrite `target` with the minimiser of `sum(curvature * x**2) / 2 - target @ x + threshold * norm(x)`."""
    squares, steepest = 0.0, 0.0
    for a in range(size):
        squares, steepest = squares + target[a] ** 2, max(steepest, curvature[a])
    if not math.sqrt(squares) > threshold * (1 + THRESHOLD_TIE):
        target[:size] = 0.0
        return
    # Newton's method for the norm of x, on a concave function, so that it rises to the root.
    norm = (math.sqrt(squares) - threshold) / steepest
    for _ in range(60 if size > 1 and threshold > 0 else 0):
        total, slope = 0.0, 0.0
        for a in range(size):
            inverse = 1 / (curvature[a] * norm + threshold)
            share = (target[a] * inverse) ** 2
            total, slope = total + share, slope + share * curvature[a] * inverse
        step = total * (math.sqrt(total) - 1) / slope
        norm += step
        if step <= 1e-8 * norm:
            break
    for a in range(size):
        target[a] *= norm / (curvature[a] * norm + threshold)


@helper
def _move(space: BlockSpace, size: int, c: int, a: int, value: float) -> float:
    """Returns the size of the change in the gradient."""
    change, space.turned[c, a] = (value - space.turned[c, a]) * space.values[c, c], value
    for b in span(0, size if change else 0):
        space.downhill[c, b] -= change * space.gram[a, b]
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
                space.block[at] = space.downhill[c, a] + space.curvature[at] * space.turned[c, a]
        _shrink_block(space.block, space.curvature, (last - first) * width, space.limit[g])
        for a in range(first, last):
            for c in range(width):
                largest = max(largest, _move(space, space.offsets[count], c, a, space.block[(a - first) * width + c]))
    return largest


@helper
def block_squares(rows: Array, width: int, first: int, last: int) -> float:
    total = 0.0
    for c in range(width):
        for a in range(first, last):
            total += rows[c, a] ** 2
    return total


@routine
def _reweighted_step(space: BlockSpace, count: int, width: int) -> None:
    """Minimise with each norm replaced by a quadratic above it: exact in W, which passes over blocks are not."""
    face, used = space.face, plain_zero()
    for g in range(count):
        norm = math.sqrt(block_squares(space.turned, width, space.offsets[g], space.offsets[g + 1]))
        for a in range(space.offsets[g], space.offsets[g + 1] if norm > 0 else 0):
            face[used], space.ridge[used] = a, space.limit[g] / norm
            used += 1
    for c in range(width):
        for a in range(used):
            for b in span(a, used):
                space.factor[a, b] = space.gram[face[a], face[b]] * space.values[c, c]
            space.factor[a, a] += space.ridge[a]
            space.forward[a] = space.downhill[c, face[a]] - space.ridge[a] * space.turned[c, face[a]]
        if cholesky(space.factor, used):
            forward_solve(space.factor, used, space.forward)
            back_solve(space.factor, used, space.forward, space.step)
            for a in range(used):
                _move(space, space.offsets[count], c, face[a], space.turned[c, face[a]] + space.step[a])


@routine
def _turn(sample: Array, space: BlockSpace, size: int, first: int, width: int) -> None:
    """Write the regression and its gradient in the eigenvectors of C."""
    vectors = space.vectors
    for c in range(width):
        for a in range(size):
            coef, target = 0.0, 0.0
            for d in range(width):
                coef += vectors[c, d] * space.coef[d, a]
                target += vectors[c, d] * sample[first + d, space.active[a]]
            space.step[a], space.downhill[c, a], space.turned[c, a] = coef, target, coef / space.values[c, c]
        for a in range(size):
            for b in span(0, size):
                space.downhill[c, b] -= space.step[a] * space.gram[a, b]


@routine
def _turn_back(space: BlockSpace, size: int, width: int) -> None:
    for d in range(width):
        for a in range(size):
            total = 0.0
            for c in range(width):
                total += space.vectors[c, d] * space.values[c, c] * space.turned[c, a]
            space.coef[d, a] = total


@routine
def _discrepancy(dual: Array, space: BlockSpace, size: int, first: int, width: int) -> float:
    """Set the next C, and return the norm of its difference from C, in proportion to C."""
    for c in range(width):
        space.step[:size] = 0.0
        for a in range(size):
            for b in span(0, size):
                space.step[b] += space.coef[c, a] * space.gram[a, b]
        for d in range(c + 1):
            total = dual[first + c, first + d]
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
def solve_node(sweep: Sweep, space: BlockSpace, count: int, first: int, width: int, tolerance: float) -> int:
    """Alternate between the regression and C. Returns the number of rounds, or 0 if it failed to settle."""
    size, damping, last, rounds = space.offsets[count], 1.0, math.inf, 0
    while True:
        rounds += 1
        for c in range(width):
            for d in range(width):
                space.values[c, d] = space.held[c, d]
        _diagonalise(space.values, space.vectors, width)
        least = math.inf
        for c in range(width):
            least = min(least, space.values[c, c])
        if rounds > MOST_ROUNDS + size * width or not least > 10 * SINGULAR:
            return 0
        # The next C is a small difference, so it is only as good as the regression is in proportion to it.
        enough = max(min(tolerance, 1e-3 * least), 1e-15)
        wanted, budget, largest = max(enough, 1e-3 * least * min(last, 1.0)), 6 + size // 10, math.inf
        _turn(sweep.sample, space, size, first, width)
        for done in range(budget + 1):
            if done == budget:
                _reweighted_step(space, count, width)
            largest = _block_pass(space, count, width)
            if largest <= wanted:
                break
        _turn_back(space, size, width)
        if largest > wanted:
            continue
        discrepancy = _discrepancy(sweep.dual, space, size, first, width)
        damping = max(damping / 2, 0.02) if discrepancy >= (1 - damping / 4) * last else min(1.0, 1.2 * damping)
        is_last = largest <= enough and discrepancy <= 10 * tolerance + 1e-14 / least
        # A discrepancy below 1 leaves the next C positive definite.
        length = 1.0 if is_last else min(damping, 0.8 / discrepancy)
        for c in range(width):
            for d in range(width):
                space.held[c, d] += length * (space.implied[c, d] - space.held[c, d])
        if is_last:
            return rounds if discrepancy < 0.9 else 0
        last = discrepancy
