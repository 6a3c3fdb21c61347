"""Block coordinate descent, optimality residuals and dual norms for disjoint groups, with an optional l1 term."""

import math
from typing import NamedTuple

from parsimon.numerics.operator import Operator, clear, gradient_change, move
from parsimon.numerics.tolerances import TINY
from parsimon.runtime.jit import helper, kernel, routine, span
from parsimon.runtime.types import Array, Indices

_INNER_STEPS = 2


class Groups(NamedTuple):
    members: Indices  # the coefficients, group by group
    starts: Indices
    weights: Array  # on each group's norm
    l1: Array  # on each group's l1 norm


class Blocks(NamedTuple):
    """Each group's own square of the Hessian. One that is a multiple of the identity is not stored."""

    values: Array
    starts: Indices
    bounds: Array  # on each block's largest eigenvalue
    slack: Array
    norms: Array  # of each coefficient's column
    reach: Array  # the norm of each group's `norms`


@kernel
def fill_blocks(operator: Operator, groups: Groups, blocks: Blocks, image: Array) -> None:
    """`image` must start at zero."""
    for g in range(len(groups.weights)):
        first, size, at = groups.starts[g], groups.starts[g + 1] - groups.starts[g], blocks.starts[g]
        if blocks.starts[g + 1] == at:
            continue
        widest = squares = 0.0
        for a in range(size):
            move(operator, groups.members[first + a], 1.0, image)
            for b in range(a + 1):
                value = gradient_change(operator, groups.members[first + b], image)
                blocks.values[at + a * size + b] = blocks.values[at + b * size + a] = value
            clear(operator, groups.members[first + a], image)
        for a in range(size):
            row = 0.0
            for b in range(size):
                row += abs(blocks.values[at + a * size + b])
                squares += blocks.values[at + a * size + b] ** 2
            widest = max(widest, row)
        blocks.bounds[g] = min(widest, math.sqrt(squares)) + TINY


@routine
def sweep_groups(
    operator: Operator, groups: Groups, blocks: Blocks, coef: Array, start_gradient: Array, image: Array, alpha: float,
    scratch: Array,
) -> None:  # fmt: skip
    """A few proximal gradient steps on each block, which cost little beside reading its columns."""
    gradient, values, targets = scratch[0], scratch[1], scratch[2]
    for g in range(len(groups.weights)):
        first, size, at = groups.starts[g], groups.starts[g + 1] - groups.starts[g], blocks.starts[g]
        bound, radius, l1 = blocks.bounds[g], alpha * groups.weights[g], alpha * groups.l1[g]
        is_zero = True
        for a in range(size):
            j = groups.members[first + a]
            gradient[a], values[a] = start_gradient[j] + gradient_change(operator, j, image), coef[j]
            is_zero &= coef[j] == 0
        for step in range(_INNER_STEPS):
            length = 0.0
            for a in range(size):
                shifted = bound * values[a] - gradient[a]
                targets[a] = math.copysign(max(abs(shifted) - l1, 0.0), shifted)
                length += targets[a] ** 2
            length = math.sqrt(length)
            threshold = radius + blocks.slack[g] * is_zero
            shrink = (1 - radius / length) / bound if length > threshold else 0.0
            moved = 0.0
            for a in range(size):
                value = shrink * targets[a]
                targets[a], values[a] = value - values[a], value
                moved += targets[a] ** 2
            if moved == 0 or blocks.starts[g + 1] == at or step + 1 == _INNER_STEPS:
                break
            for a in range(size):
                total = 0.0
                for b in span(0, size):
                    total += blocks.values[at + a * size :][b] * targets[b]
                gradient[a] += total
        for a in range(size):
            j = groups.members[first + a]
            if values[a] != coef[j]:
                move(operator, j, values[a] - coef[j], image)
                coef[j] = values[a]


@helper
def _rounding(blocks: Blocks, coef: Array) -> float:
    """Of a gradient entry, for each unit of its column's norm."""
    total = 0.0
    for j in range(len(coef)):
        total += 1e-15 * abs(coef[j]) * blocks.norms[j]
    return total


@helper
def _allowed(groups: Groups, blocks: Blocks, g: int, alpha: float, accuracy: float, rounding: float) -> float:
    return accuracy * alpha * (groups.weights[g] + groups.l1[g]) + blocks.slack[g] + rounding * blocks.reach[g]


@helper
def fill_allowances(groups: Groups, blocks: Blocks, coef: Array, alpha: float, accuracy: float, out: Array) -> None:
    """How far each group's gradient may be from its subdifferential."""
    rounding = _rounding(blocks, coef)
    for g in range(len(out)):
        out[g] = _allowed(groups, blocks, g, alpha, accuracy, rounding)


@routine
def group_residual(
    groups: Groups, blocks: Blocks, coef: Array, gradient: Array, alpha: float, accuracy: float
) -> float:
    """The largest distance of a group's gradient from its subdifferential, as a multiple of what is allowed."""
    rounding, residual = _rounding(blocks, coef), 0.0
    for g in range(len(groups.weights)):
        radius, l1 = alpha * groups.weights[g], alpha * groups.l1[g]
        length = squares = 0.0
        for i in range(groups.starts[g], groups.starts[g + 1]):
            length += coef[groups.members[i]] ** 2
        ridge = radius / math.sqrt(length) if length > 0 else 0.0
        for i in range(groups.starts[g], groups.starts[g + 1]):
            j = groups.members[i]
            if coef[j] != 0:
                squares += (gradient[j] + ridge * coef[j] + math.copysign(l1, coef[j])) ** 2
            else:
                squares += max(abs(gradient[j]) - l1, 0.0) ** 2
        distance = math.sqrt(squares) - radius * (length == 0)
        residual = max(residual, distance / _allowed(groups, blocks, g, alpha, accuracy, rounding))
    return residual


@helper
def _dual_norm(groups: Groups, g: int, gradient: Array, at_least: float) -> float:
    """The root `t` of `norm(soft(gradient, t * l1)) = t * weight`, or `at_least` if that is larger.

    The left side is convex, so Newton's method climbs to the root from below.
    """
    weight, l1, t = groups.weights[g], groups.l1[g], at_least
    if weight == math.inf or weight + l1 == 0:
        return t
    for _ in range(100):
        squares = total = 0.0
        for i in span(groups.starts[g], groups.starts[g + 1]):
            excess = max(abs(gradient[groups.members[i]]) - t * l1, 0.0)
            squares += excess * excess
            total += excess
        if squares <= (t * weight) ** 2:
            break
        length = math.sqrt(squares)
        step = (length - t * weight) / (weight + l1 * total / length)
        t += step
        if l1 == 0 or step <= 1e-15 * t:
            break
    return t


@kernel
def group_dual_norms(groups: Groups, gradients: Array, largest: Array, each: Array) -> None:
    """The largest over groups for each gradient and, if `each` has room, every group's own for the first."""
    for point in range(len(gradients)):
        gradient, best = gradients[point], 0.0
        for g in range(len(groups.weights)):
            norm = _dual_norm(groups, g, gradient, 0.0 if len(each) else best)
            best = max(best, norm)
            if len(each):
                each[g] = norm
        largest[point] = best
