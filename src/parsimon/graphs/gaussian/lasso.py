"""The small lasso of one column, on the Gram matrix of its active variables."""

import math
from typing import NamedTuple

import numpy as np

from parsimon.numerics.cholesky import back_solve, cholesky, delete_column, forward_solve
from parsimon.numerics.tolerances import THRESHOLD_TIE
from parsimon.runtime.jit import helper, plain_zero, routine, span
from parsimon.runtime.types import Array, Indices

_MOST_ROUNDS = 50
# Conjugate gradients serve for a few rounds, unless the variables are few or the error must fall to less than this.
_ROUGH_ROUNDS, _FEW, _ROUGH = 4, 10, 1e-4
_SPREAD = 4.0  # the squared norm of an error whose largest entry is about 1
_FLAT = 1e-4  # a direction with less curvature is left to the factor


class Lasso(NamedTuple):
    gram: Array
    factor: Array
    face: Indices
    coef: Array
    downhill: Array  # minus the gradient
    limit: Array
    inverse: Array  # of the diagonal
    forward: Array
    step: Array
    image: Array
    sign: Array

    @classmethod
    def make(cls, size: int, room: int) -> "Lasso":
        """`room`, for the active variables, is a multiple of 8."""
        return cls._make([*np.zeros((2, room, room)), np.empty(size, dtype=np.int64), *np.zeros((8, size + 8))])


@helper
def padded(size: int) -> int:
    """Short loops run on into entries that mean nothing, since a remainder would cost more."""
    return (size + 7) & -8


@helper
def _move(lasso: Lasso, size: int, a: int, value: float) -> None:
    change, lasso.coef[a] = value - lasso.coef[a], value
    for b in span(0, padded(size)):
        lasso.downhill[b] -= change * lasso.gram[a, b]


@helper
def _coordinate_pass(lasso: Lasso, size: int) -> float:
    """Returns the largest move."""
    largest = 0.0
    for a in range(size):
        target = lasso.downhill[a] + lasso.gram[a, a] * lasso.coef[a]
        excess = abs(target) - lasso.limit[a]
        value = math.copysign(excess, target) * lasso.inverse[a] if excess > THRESHOLD_TIE * lasso.limit[a] else 0.0
        if value != lasso.coef[a]:
            largest = max(largest, abs(value - lasso.coef[a]))
            _move(lasso, size, a, value)
    return largest


@routine
def _solve_face(lasso: Lasso, size: int) -> bool:
    """Minimise exactly with the signs held, dropping each coefficient that reaches zero."""
    face, factor, coef, forward, step = lasso.face, lasso.factor, lasso.coef, lasso.forward, lasso.step
    count = plain_zero()
    for a in range(size):
        if coef[a] != 0 or lasso.limit[a] == 0:
            face[count], forward[count] = a, lasso.downhill[a] - math.copysign(lasso.limit[a], coef[a])
            count += 1
    for a in range(count):
        for b in span(a, count):
            factor[a, b] = lasso.gram[face[a], face[b]]
    if not cholesky(factor, count):
        return False
    forward_solve(factor, count, forward)
    while count:
        back_solve(factor, count, forward, step)
        length, blocking = 1.0, -1
        for a in range(count):
            if lasso.limit[face[a]] > 0 and coef[face[a]] * (coef[face[a]] + length * step[a]) < 0:
                length, blocking = -coef[face[a]] / step[a], a
        for a in range(count):
            _move(lasso, size, face[a], 0.0 if a == blocking else coef[face[a]] + length * step[a])
            forward[a] *= 1 - length
        if blocking < 0:
            break
        delete_column(factor, count, blocking, forward)
        count -= 1
        for a in range(blocking, count):
            face[a] = face[a + 1]
    return True


@helper
def _multiply(gram: Array, size: int, vector: Array, out: Array) -> None:
    """`size` is padded."""
    for b in span(0, size):
        out[b] = 0.0
    for a in range(0, size, 4):
        r, s, t, u = gram[a], gram[a + 1], gram[a + 2], gram[a + 3]
        c, d, e, f = vector[a], vector[a + 1], vector[a + 2], vector[a + 3]
        for b in span(0, size):
            out[b] += c * r[b] + d * s[b] + e * t[b] + f * u[b]


@helper
def _approach_face(lasso: Lasso, size: int, tolerance: float) -> bool:
    """Conjugate gradients with the signs held, for as long as a factor would take. Returns whether they converged.

    A factor that all variables share is one large eigenvalue, which costs them a step and coordinates many passes.
    """
    residual, direction, image, sign, whole = lasso.forward, lasso.step, lasso.image, lasso.sign, padded(size)
    squares = 0.0
    for a in span(0, whole):
        sign[a] = residual[a] = direction[a] = 0.0
    for a in span(0, size):
        if lasso.coef[a] != 0:
            sign[a] = math.copysign(1.0, lasso.coef[a])
            residual[a] = direction[a] = lasso.downhill[a] - sign[a] * lasso.limit[a]
            squares += residual[a] ** 2
    for _ in range(size // 2):
        if squares <= _SPREAD * tolerance**2:
            return True
        _multiply(lasso.gram, whole, direction, image)
        curvature = 0.0
        for a in span(0, whole):
            curvature += direction[a] * image[a]
        if not curvature > _FLAT * squares:
            return False
        length, last, squares = squares / curvature, squares, 0.0
        for a in span(0, whole):
            lasso.coef[a] += length * direction[a]
            lasso.downhill[a] -= length * image[a]
        for a in span(0, whole):
            residual[a] -= length * image[a] * abs(sign[a])
            squares += residual[a] ** 2
        for a in span(0, whole):
            direction[a] = residual[a] + squares / last * direction[a]
    return False


@helper
def _zero_crossed(lasso: Lasso, size: int) -> bool:
    found = False
    for a in range(size):
        if lasso.coef[a] * lasso.sign[a] < 0 and lasso.limit[a] > 0:
            _move(lasso, size, a, 0.0)
            found = True
    return found


@routine
def solve_lasso(lasso: Lasso, size: int, tolerance: float) -> float:
    """Coordinates choose the signs, and then the face is solved. Returns the work done, or -1 on a breakdown."""
    work, tries = 0.0, _ROUGH_ROUNDS * (size >= _FEW)
    for _ in range(_MOST_ROUNDS):
        largest = _coordinate_pass(lasso, size)
        work += size * size + size**3 / 20
        if largest <= tolerance:
            break
        if tries and tolerance > _ROUGH * largest:
            tries = (tries - 1) * _approach_face(lasso, size, tolerance)
            if _zero_crossed(lasso, size) or not tries:
                continue
        elif not _solve_face(lasso, size):
            return -1.0
        if not _has_entrant(lasso, size, tolerance):
            break
    return work


@helper
def _has_entrant(lasso: Lasso, size: int, tolerance: float) -> bool:
    found = False
    for a in range(size):
        found |= lasso.coef[a] == 0 and abs(lasso.downhill[a]) > lasso.limit[a] + tolerance
    return found
