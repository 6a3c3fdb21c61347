"""Newton steps across the active groups, by conjugate gradients.

Sweeps alone crawl once the groups share a common factor or nearly fill the rows. On the active groups the problem is
smooth, with the Hessian `H + ridge * (I - u u')` for each group's direction `u`.
"""

import math

from parsimon.kernels.groups import Blocks, Groups, group_residual, sweep_groups
from parsimon.kernels.operator import Operator, add_gradient_changes, multiply
from parsimon.runtime.jit import helper, kernel, routine
from parsimon.runtime.types import Array

# Rows of the workspace, each with one entry for each coefficient.
STEP, DOWNHILL, ACTIVE, RIDGE, _UNIT, _SEARCH, _PRODUCT = range(7)


@kernel
def prepare_newton(groups: Groups, coef: Array, gradient: Array, alpha: float, work: Array) -> None:
    for g in range(len(groups.weights)):
        radius, l1, length = alpha * groups.weights[g], alpha * groups.l1[g], 0.0
        for i in range(groups.starts[g], groups.starts[g + 1]):
            length += coef[groups.members[i]] ** 2
        length = math.sqrt(length)
        for i in range(groups.starts[g], groups.starts[g + 1]):
            j = groups.members[i]
            is_active = coef[j] != 0 or (l1 == 0 and (length > 0 or radius == 0))
            work[ACTIVE, j], work[STEP, j] = 1.0 if is_active else 0.0, 0.0
            work[RIDGE, j] = radius / length if is_active and length > 0 else 0.0
            work[_UNIT, j] = coef[j] / length if length > 0 else 0.0
            work[DOWNHILL, j] = (
                -gradient[j] - radius * work[_UNIT, j] - math.copysign(l1, coef[j]) if is_active else 0.0
            )


@helper
def _precondition(groups: Groups, norms: Array, work: Array) -> float:
    """Invert the penalty's curvature plus the diagonal of H, from DOWNHILL to _PRODUCT. Returns their dot product."""
    total = 0.0
    for g in range(len(groups.weights)):
        along = rest = 0.0
        for i in range(groups.starts[g], groups.starts[g + 1]):
            j = groups.members[i]
            work[_PRODUCT, j] = work[_UNIT, j] / (norms[j] ** 2 + work[RIDGE, j])
            along += work[_PRODUCT, j] * work[DOWNHILL, j]
            rest += work[_PRODUCT, j] * work[_UNIT, j] * norms[j] ** 2
        for i in range(groups.starts[g], groups.starts[g + 1]):
            j = groups.members[i]
            radial = work[RIDGE, j] * work[_PRODUCT, j] * along / (rest + 1e-300)
            work[_PRODUCT, j] = work[DOWNHILL, j] / (norms[j] ** 2 + work[RIDGE, j]) + radial
            total += work[_PRODUCT, j] * work[DOWNHILL, j]
    return total


@routine
def _conjugate_gradients(
    operator: Operator, groups: Groups, blocks: Blocks, work: Array, image: Array, reduction: float, most: int
) -> int:
    """Solve for STEP until the residual has shrunk by `reduction`. Returns the iterations, `most` if it has not."""
    search, product = work[_SEARCH], work[_PRODUCT]
    first = last = 0.0
    for iteration in range(most):
        size = _precondition(groups, blocks.norms, work)
        first = size if iteration == 0 else first
        if size <= reduction**2 * first:
            return iteration
        for j in range(len(search)):
            search[j] = product[j] + size / last * search[j] if iteration else product[j]
        multiply(operator, search, work[ACTIVE], image, product)
        curvature, last = 1e-300, size
        for g in range(len(groups.weights)):
            along = 0.0
            for i in range(groups.starts[g], groups.starts[g + 1]):
                along += work[_UNIT, groups.members[i]] * search[groups.members[i]]
            for i in range(groups.starts[g], groups.starts[g + 1]):
                j = groups.members[i]
                product[j] += (
                    work[RIDGE, j] * (search[j] - along * work[_UNIT, j]) + 1e-13 * blocks.norms[j] ** 2 * search[j]
                )
                curvature += product[j] * search[j]
        for j in range(len(search)):
            work[STEP, j] += size / curvature * search[j]
            work[DOWNHILL, j] -= size / curvature * product[j]
    return most


@routine
def _search_line(
    operator: Operator, groups: Groups, blocks: Blocks, coef: Array, gradient: Array, alpha: float, work: Array,
    image: Array, tries: int,
) -> bool:  # fmt: skip
    """Move along STEP, stopping each group (or under l1, each coefficient) at zero, if that lowers the objective.

    It tries the whole step, then shorter ones down to the first that brings something to zero, and on from there.
    """
    change, product, length = work[_SEARCH], work[_PRODUCT], 1.0
    for attempt in range(tries):
        rise, first_stop = 0.0, math.inf
        for g in range(len(groups.weights)):
            before = inward = growth = 0.0
            for i in range(groups.starts[g], groups.starts[g + 1]):
                before += coef[groups.members[i]] ** 2
                inward -= coef[groups.members[i]] * work[STEP, groups.members[i]]
            passes = groups.weights[g] > 0 and length * inward >= before
            if passes and before > 0:
                first_stop = min(first_stop, before / inward)
            for i in range(groups.starts[g], groups.starts[g + 1]):
                j = groups.members[i]
                change[j] = length * work[STEP, j]
                flips = groups.l1[g] > 0 and coef[j] * (coef[j] + change[j]) <= 0
                if flips and coef[j] != 0:
                    first_stop = min(first_stop, -coef[j] / work[STEP, j])
                if passes or flips:
                    change[j] = -coef[j]
                growth += change[j] * (2 * coef[j] + change[j])
                rise += change[j] * (gradient[j] + math.copysign(1.0, coef[j]) * alpha * groups.l1[g])
            rise += (
                alpha * groups.weights[g] * growth / (math.sqrt(max(before + growth, 0.0)) + math.sqrt(before) + 1e-300)
            )
        multiply(operator, change, blocks.norms, image, product)
        for j in range(len(coef)):
            rise += change[j] * product[j] / 2
        if rise < 0:
            for j in range(len(coef)):
                coef[j] += change[j]
                gradient[j] += product[j]
            return True
        stop = first_stop * (1 + 1e-12) if first_stop < 0.99 * length else 0.0
        length = stop if stop and attempt >= 2 else max(length / 3, stop)
    return False


@kernel
def sweep(
    operator: Operator, groups: Groups, blocks: Blocks, coef: Array, gradient: Array, alpha: float, accuracy: float,
    work: Array, image: Array,
) -> float:  # fmt: skip
    """One sweep of block descent. Returns the residual after it."""
    for i in range(len(image)):
        image[i] = 0.0
    sweep_groups(operator, groups, blocks, coef, gradient, image, alpha, work)
    add_gradient_changes(operator, image, gradient)
    return group_residual(groups, blocks, coef, gradient, alpha, accuracy)


@kernel
def step(
    operator: Operator, groups: Groups, blocks: Blocks, coef: Array, gradient: Array, alpha: float, accuracy: float,
    work: Array, image: Array, reduction: float, most: int, tries: int,
) -> tuple[float, bool]:  # fmt: skip
    """A Newton step by at most `most` iterations or, with none, the step in the workspace.

    Returns the residual after it, and whether the iterations ran out.
    """
    ran_out = False
    if most:
        prepare_newton(groups, coef, gradient, alpha, work)
        ran_out = _conjugate_gradients(operator, groups, blocks, work, image, reduction, most) == most
    _search_line(operator, groups, blocks, coef, gradient, alpha, work, image, tries)
    return group_residual(groups, blocks, coef, gradient, alpha, accuracy), ran_out
