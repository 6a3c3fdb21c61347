"""The exact minimiser of a quadratic plus weighted l1, by Newton steps from face to face.

Every step lowers the objective. A slight damping keeps the factor positive definite when columns are dependent: the
step then runs along the dependency until a coefficient reaches zero, which is the exchange that the problem needs.
"""

from typing import NamedTuple

import numpy as np

from parsimon.numerics.cholesky import add_rows, append_column, back_solve, delete_column, forward_solve
from parsimon.runtime.jit import helper, kernel
from parsimon.runtime.types import TINY, Array, Indices

DAMPING = 2e-13  # of a column's squared norm: above the rounding of a Gram matrix, and below what a gap would show
GRADIENT_ROUNDING = 1e-15  # what a sum leaves in a gradient, for each unit of its terms' sizes
SIMULTANEOUS = 1e-11  # of a step: events this close together are one, so that zeros and ties come out exact
NO_SHIFTS = np.empty((1, 0))
_WORK_PER_CALL = 5e8  # multiplications, after which Python gets a chance to see Ctrl-C


class ActiveSet(NamedTuple):
    """What lasts between calls. Each vector has one entry for each coordinate of the working set."""

    gram: Array
    norms: Array  # the root of the Gram's diagonal
    l1: Array
    l2: Array
    slack: Array  # how far from optimal a gradient entry may be, beyond its share of the l1 weight
    diagonal: Array  # what the factor adds to the Gram: damping, and a ridge at least as large as the true one
    factor: Array
    order: Indices  # the coordinate at each column of the factor; the last entry counts them
    signs: Array  # nonzero for coordinates in the factor
    scratch: Array  # three vectors
    chosen: Indices  # scratch
    lower: Array  # empty if there are no bounds. A coefficient that is at one stays out of the factor
    upper: Array


def gradient_rounding(coef: Array, norms: Array) -> Array:
    """What rounding leaves in each entry of the gradient at `coef`, for columns of these norms."""
    return GRADIENT_ROUNDING * (abs(coef) @ norms) * norms


@helper
def _bounded_violation(state: ActiveSet, j: int, value: float, gradient: float, alpha: float) -> float:
    """How steeply the objective falls from zero or from a bound, in a direction that the bounds allow."""
    slope, kink = gradient + alpha * state.l2[j] * value, alpha * state.l1[j]
    down = slope + (kink if value > 0 else -kink) if value > state.lower[j] else 0.0
    up = -slope + (kink if value < 0 else -kink) if value < state.upper[j] else 0.0
    return max(down, up)


@helper
def _admit(state: ActiveSet, coef: Array, gradient: Array, alpha: float, candidates: int) -> int:
    """Append the worst violators that still violate once those before them have adjusted. Returns how many."""
    factor, order, chosen = state.factor, state.order, state.chosen
    z, column, excess = state.scratch[0], state.scratch[1], state.scratch[2]
    before = size = order[-1]
    refused = 0
    most = min(len(factor), before + 8 + before // 4)
    while candidates > 0 and size < most and refused <= (size - before) // 2:
        worst = 0
        for i in range(candidates):
            if excess[i] > excess[worst]:
                worst = i
        j = chosen[worst]
        candidates -= 1
        chosen[worst], excess[worst] = chosen[candidates], excess[candidates]

        for i in range(size):
            column[i] = state.gram[j, order[i]]
        sign, damping = -1.0 if gradient[j] > 0 else 1.0, state.diagonal[j]
        heading = sign
        if coef[j] != 0:  # it leaves a bound
            sign, heading = 1.0 if coef[j] > 0 else -1.0, 1.0 if coef[j] <= state.lower[j] else -1.0
        descent = -gradient[j] - alpha * (state.l1[j] * sign + state.l2[j] * coef[j])
        append_column(factor, size, column, state.gram[j, j] + damping, damping, z, descent)
        if z[size] * heading <= 0:
            refused += 1
            continue
        order[size], state.signs[j] = j, sign
        size += 1
    order[-1] = size
    return size - before


@helper
def _descend(state: ActiveSet, coef: Array, gradient: Array) -> int:
    """Walk to the face's minimiser, dropping each coefficient that reaches zero or a bound. Returns how many."""
    order, signs = state.order, state.signs
    z, step, start = state.scratch[0], state.scratch[1], state.scratch[2]
    before = size = order[-1]
    for i in range(before):
        state.chosen[i], start[i] = order[i], coef[order[i]]
    while True:
        back_solve(state.factor, size, z, step)
        length, blocking, stop = 1.0, -1, 0.0
        for i in range(size):
            j = order[i]
            if signs[j] * (coef[j] + step[i]) <= SIMULTANEOUS * abs(coef[j]) and state.l1[j] > 0:
                reach = min(1.0, abs(coef[j]) / (abs(step[i]) + TINY))
                if reach <= length:
                    length, blocking = reach, i
        for i in range(min(size, len(state.lower))):
            j = order[i]
            edge, room = state.lower[j], coef[j] - state.lower[j]
            if step[i] > 0:
                edge, room = state.upper[j], state.upper[j] - coef[j]
            if room < (1 + SIMULTANEOUS) * abs(step[i]):
                reach = min(1.0, max(room, 0.0) / (abs(step[i]) + TINY))
                if reach <= length:
                    length, blocking, stop = reach, i, edge
        for i in range(size):
            coef[order[i]] += length * step[i]
            z[i] *= 1 - length
        if blocking < 0:
            break
        coef[order[blocking]], signs[order[blocking]] = stop, 0.0
        delete_column(state.factor, size, blocking, z)
        size -= 1
        for i in range(blocking, size):
            order[i] = order[i + 1]
    order[-1] = size
    for i in range(before):
        start[i] = coef[state.chosen[i]] - start[i]
    add_rows(state.gram, state.chosen, start, before, gradient)
    return before - size


@kernel
def follow_faces(
    state: ActiveSet,
    coef: Array,
    gradient: Array,
    alphas: Array,
    shifts: Array,
    accuracy: float,
    max_steps: int,
    most_nonzero: int,
    out: Array,
) -> tuple[int, int, float]:
    """Solve at each alpha in turn, updating `coef` and the quadratic's `gradient`, and writing rows of `out`.

    Returns the number of alphas finished, the steps spent on the next one, and the optimality residual that the
    first one started from, as a multiple of what `accuracy` allows.
    """
    order, l1, norms = state.order, state.l1, state.norms
    z, excess = state.scratch[0], state.scratch[2]
    work, first_residual, is_bounded = 0.0, -1.0, len(state.lower) > 0
    for a in range(len(alphas)):
        alpha = alphas[a]
        for j in range(shifts.shape[1]):
            gradient[j] += shifts[a, j]
            shifts[a, j] = 0.0  # a call that resumes here must not add it again
        for steps in range(max_steps):
            if work > _WORK_PER_CALL:
                return a, steps, first_residual
            size = order[-1]
            rounding = 0.0
            for i in range(size):
                rounding += GRADIENT_ROUNDING * abs(coef[order[i]]) * norms[order[i]]
            residual = on_face = 0.0
            for i in range(size):
                j = order[i]
                z[i] = -gradient[j] - alpha * (l1[j] * state.signs[j] + state.l2[j] * coef[j])
                residual = max(residual, abs(z[i]) / (accuracy * alpha * l1[j] + state.slack[j] + rounding * norms[j]))
                on_face = max(on_face, abs(z[i]) / norms[j])
            if residual <= 1:
                on_face = 0.0
            face_residual, candidates = residual, 0
            for j in range(len(coef)):
                violation = abs(gradient[j]) - alpha * l1[j]
                if is_bounded:
                    violation = _bounded_violation(state, j, coef[j], gradient[j], alpha)
                if violation > 0 and state.signs[j] == 0:
                    relative = violation / (accuracy * alpha * l1[j] + state.slack[j] + rounding * norms[j])
                    residual = max(residual, relative)
                    # A violation smaller than the face's own residual may well vanish with the next step.
                    if relative > 1 and violation > on_face * norms[j]:
                        state.chosen[candidates], excess[candidates] = j, violation / norms[j]
                        candidates += 1
            if first_residual < 0:
                first_residual = residual
            if residual <= 1:
                break
            if size == len(state.factor) < len(coef):  # full, as copies of columns can make it
                return a, steps, first_residual
            forward_solve(state.factor, size, z)
            added = _admit(state, coef, gradient, alpha, candidates)
            dropped = _descend(state, coef, gradient)
            if face_residual <= 1 and added == 0:
                break
            work += size * (len(coef) + size * (1.0 + added + dropped))
        for j in range(len(coef)):
            out[a, j] = coef[j]
        if order[-1] > most_nonzero:
            return a + 1, 0, first_residual
    return len(alphas), 0, first_residual
