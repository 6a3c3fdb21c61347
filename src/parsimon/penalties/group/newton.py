"""Newton steps across the active groups, by conjugate gradients.

Sweeps alone crawl once the groups share a common factor or nearly fill the rows. On the active groups the problem is
smooth, with the Hessian `H + ridge * (I - u u')` for each group's direction `u`.

The conjugate gradients and the line search here are compiled copies of those in `numerics`: a kernel that takes a
function is not cached, and Python's overhead would exceed the cost of a product on a usual working set.
"""

import math
from typing import NamedTuple

from parsimon.numerics.operator import Operator, add_gradient_changes, multiply
from parsimon.numerics.tolerances import SINGULAR, TINY
from parsimon.numerics.vectors import count_nonzero
from parsimon.penalties.group.kernels import Blocks, Groups, group_residual, sweep_groups
from parsimon.runtime.jit import helper, kernel, routine, span
from parsimon.runtime.types import Array

# Rows of the workspace, each with one entry for each coefficient.
STEP, DOWNHILL, ACTIVE, RIDGE, _UNIT, _SEARCH, _PRODUCT, _INVERSE = range(8)
FIRST, PRODUCTS, _LAST, _BEST, _STALLS, _SWEEPS = range(6)  # entries of the notes
FINISHED, PAUSED, WANTS_FACTORISATION = range(3)
NEWTON_TRIES = 8
_MOST_STALLS = 30
_JUST_PAST = 1 + 1e-12  # so that rounding cannot leave a group short of its zero


class Plan(NamedTuple):
    reduction: float  # of the residual, at which to stop short of full accuracy
    good_gain: float  # a sweep that divides the residual by this needs no Newton step
    sweeps: int
    iterations: int  # of conjugate gradients, for one Newton step; none to have the caller factorise
    may_factorise: bool
    passes: int  # over the Hessian, after which Python gets a chance to see Ctrl-C


@routine
def prepare_newton(groups: Groups, coef: Array, gradient: Array, alpha: float, work: Array) -> None:
    for g in range(len(groups.weights)):
        radius, l1, length = alpha * groups.weights[g], alpha * groups.l1[g], 0.0
        for i in range(groups.starts[g], groups.starts[g + 1]):
            length += coef[groups.members[i]] ** 2
        reciprocal = 1 / math.sqrt(length) if length > 0 else 0.0
        for i in range(groups.starts[g], groups.starts[g + 1]):
            j = groups.members[i]
            is_active = coef[j] != 0 or (l1 == 0 and (length > 0 or radius == 0))
            work[ACTIVE, j], work[STEP, j] = is_active, 0.0
            work[RIDGE, j], work[_UNIT, j] = radius * reciprocal, coef[j] * reciprocal
            slope = gradient[j] + radius * work[_UNIT, j] + math.copysign(l1, coef[j])
            work[DOWNHILL, j] = -slope * is_active


@helper
def _precondition(groups: Groups, norms: Array, work: Array) -> float:
    """Invert the penalty's curvature plus the diagonal of H, from DOWNHILL to _PRODUCT. Returns their dot product."""
    downhill, product, unit, inverse, total = work[DOWNHILL], work[_PRODUCT], work[_UNIT], work[_INVERSE], 0.0
    for j in range(len(product)):
        product[j] = downhill[j] * inverse[j]
        total += product[j] * downhill[j]
    for g in range(len(groups.weights)):
        ridge = work[RIDGE, groups.members[groups.starts[g]]]
        if ridge > 0:
            along = rest = 0.0
            for i in span(groups.starts[g], groups.starts[g + 1]):
                member = groups.members[i]
                along += unit[member] * product[member]
                rest += unit[member] ** 2 * inverse[member] * norms[member] ** 2
            amount = ridge * along / (rest + TINY)
            total += amount * along
            for i in span(groups.starts[g], groups.starts[g + 1]):
                product[groups.members[i]] += amount * unit[groups.members[i]] * inverse[groups.members[i]]
    return total


@routine
def _conjugate_gradients(
    operator: Operator, groups: Groups, blocks: Blocks, work: Array, image: Array, reduction: float, most: int
) -> int:
    """Solve for STEP until the residual has shrunk by `reduction`. Returns the iterations, `most` if it has not."""
    search, product = work[_SEARCH], work[_PRODUCT]
    first = last = 0.0
    for j in range(len(search)):
        work[_INVERSE, j] = work[ACTIVE, j] / (blocks.norms[j] ** 2 + work[RIDGE, j])
    for iteration in range(most):
        size = _precondition(groups, blocks.norms, work)
        first = size if iteration == 0 else first
        if size <= reduction**2 * first:
            return iteration
        for j in range(len(search)):
            search[j] = product[j] + size / last * search[j] if iteration else product[j]
        multiply(operator, search, work[ACTIVE], image, product)
        curvature, last = TINY, size
        for g in range(len(groups.weights)):
            ridge = work[RIDGE, groups.members[groups.starts[g]]]
            if ridge > 0:
                along = 0.0
                for i in span(groups.starts[g], groups.starts[g + 1]):
                    along += work[_UNIT, groups.members[i]] * search[groups.members[i]]
                for i in span(groups.starts[g], groups.starts[g + 1]):
                    product[groups.members[i]] -= ridge * along * work[_UNIT, groups.members[i]]
        for j in range(len(search)):
            product[j] += (work[RIDGE, j] + SINGULAR * blocks.norms[j] ** 2) * search[j]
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
            passes = alpha * groups.weights[g] > 0 and length * inward >= before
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
            lengths = math.sqrt(max(before + growth, 0.0)) + math.sqrt(before)
            rise += alpha * groups.weights[g] * growth / (lengths + TINY)  # the change in a norm, with no cancellation
        multiply(operator, change, blocks.norms, image, product)
        for j in range(len(coef)):
            rise += change[j] * product[j] / 2
        if rise < 0:
            for j in range(len(coef)):
                coef[j] += change[j]
                gradient[j] += product[j]
            return True
        stop = first_stop * _JUST_PAST if first_stop < 0.99 * length else 0.0
        length = stop if stop and attempt >= 2 else max(length / 3, stop)
    return False


@kernel
def descend(
    operator: Operator, groups: Groups, blocks: Blocks, coef: Array, gradient: Array, alpha: float, accuracy: float,
    work: Array, image: Array, plan: Plan, tries: int, notes: Array,
) -> int:  # fmt: skip
    """Try the step in the workspace, then alternate sweeps and Newton steps. Returns why it stopped.

    `notes` lasts between calls. It starts with a negative FIRST, and receives the residual at the start there.
    """
    cost, ran_out = 0, False
    while True:
        count, before = count_nonzero(coef), notes[_LAST]
        _search_line(operator, groups, blocks, coef, gradient, alpha, work, image, tries)
        notes[_LAST] = group_residual(groups, blocks, coef, gradient, alpha, accuracy)
        if notes[FIRST] < 0:
            notes[FIRST] = notes[_BEST] = notes[_LAST]
            notes[_STALLS] = notes[_SWEEPS] = notes[PRODUCTS] = 0.0
        enough = max(1.0, plan.reduction * notes[FIRST])
        # A Newton step that ends by dropping a group has not reached its face's minimiser.
        is_slow = tries > 1 and notes[_LAST] > max(enough, before / 2) and count_nonzero(coef) < count
        # With no guess at the way to a new alpha, a sweep would let in many groups that must then leave one by one.
        is_new_alpha = cost == 0 and plan.reduction == 0 and notes[_LAST] == notes[FIRST] > 1
        is_slow |= is_new_alpha and tries == 0 and count > 0
        while not is_slow:
            notes[_STALLS] = 0.0 if notes[_LAST] < 0.99 * notes[_BEST] else notes[_STALLS] + 1
            notes[_BEST], before = min(notes[_BEST], notes[_LAST]), notes[_LAST]
            if before <= enough or notes[_STALLS] > _MOST_STALLS or notes[_SWEEPS] >= plan.sweeps:
                return FINISHED
            if cost > plan.passes:
                return PAUSED
            image[:] = 0.0
            sweep_groups(operator, groups, blocks, coef, gradient, image, alpha, work)
            add_gradient_changes(operator, image, blocks.norms, gradient)
            notes[_LAST] = group_residual(groups, blocks, coef, gradient, alpha, accuracy)
            notes[_SWEEPS], notes[PRODUCTS], cost = notes[_SWEEPS] + 1, notes[PRODUCTS] + 2, cost + 2
            is_slow = notes[_LAST] > max(enough, before / plan.good_gain)
        prepare_newton(groups, coef, gradient, alpha, work)
        if (ran_out and plan.may_factorise) or not plan.iterations:
            return WANTS_FACTORISATION
        reduction = min(0.3, max(0.02, enough / notes[_LAST]))
        taken = _conjugate_gradients(operator, groups, blocks, work, image, reduction, plan.iterations)
        cost, ran_out, tries = cost + taken + 1, taken == plan.iterations, NEWTON_TRIES
        notes[PRODUCTS] += taken + 1
