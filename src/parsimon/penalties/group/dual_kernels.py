"""Newton's method on the dual of the group lasso, with factors that may be stale.

Let the Hessian be `A'A`, and let a step have the image `z`, so that the gradient changes by `A'z`. At a solution, each
group is its length `t` times `s / radius`, where `s` is minus its soft-thresholded gradient. That leaves the equations

    misfit = A (coefficients(z, t) - start) - z = 0,    excess = norm(s) - radius = 0 wherever t > 0,

with one unknown for each row and each group. Their Jacobian is the saddle `[[M, V], [V', 0]]`, where `M` is the
identity plus the sum of `t / radius * A A'` over groups, and `V` has each group's `A s / norm(s)`. Unlike the primal
Hessian, `M` hardly changes as a group enters, so one factor serves many alphas. Anderson's method makes up for its age.

An unpenalised coefficient is its own length, of either sign, and its excess is minus its gradient.
"""

import math
from typing import NamedTuple

from parsimon.numerics.cholesky import add_rows, append_column, back_solve, delete_column, forward_solve
from parsimon.numerics.tolerances import ROOT_TINY, TINY
from parsimon.numerics.vectors import add, assign, count_nonzero, dot, dot_rows
from parsimon.penalties.group.kernels import Blocks, Groups, fill_allowances, group_residual
from parsimon.runtime.jit import kernel, plain_zero, routine, span
from parsimon.runtime.types import Array, Indices

TRIAL, UNIT, _CHANGE, _AMOUNT = range(4)  # rows of `by_coef`
_ALLOWED, _EXCESS, FACTORED_RATIO, INFLUENCE, _RIGHT, _SOLVED, _REACHED = range(7)  # of `by_group`
_IMAGE, _MISFIT, _WHITE, _SUM = range(4)  # of `by_row`
POINT, _LAST_MOVE, _START, _NEXT = range(4)  # of `points`, whose other rows are Anderson's memory
MEMORY = 8
DONE, PASSES, AGE, SPENT, FIRST, IS_STALE, _ENOUGH, _GAIN = range(8)  # entries of `notes`
DAMPING = 1e-9  # of the Schur complement's diagonal: along dependent groups, a step then runs until one of them leaves
_PATIENCE = 24  # passes at one alpha, before new factors are asked for
_CHUNK = 32  # columns, which stay in the cache between their two uses
_NEAR = 0.98  # of a threshold. Gradients fall with alpha, so few groups enter from further away
_MARGIN = 3.0  # times the error: a zero group that is further than this from entering is not read


class Saddle(NamedTuple):
    """`A'` is `columns * scale`."""

    columns: Array
    scale: Array
    metric: Array  # the Cholesky factor R of M
    radial: Array  # each factored group's column of V, solved with R'
    schur: Array  # the Cholesky factor of their products
    order: Indices  # the factored groups; the last entry counts them
    is_factored: Indices


class Work(NamedTuple):
    by_coef: Array
    by_group: Array
    by_row: Array
    points: Array  # each is z, then t, then two vectors by which a step is measured
    listed: Indices  # two rows of scratch, and one that lists every coefficient
    notes: Array


@routine
def _add_rows(matrix: Array, rows: Indices, amounts: Array, count: int, out: Array) -> None:
    add_rows(matrix, rows, amounts, count, out)


@routine
def _forward(factor: Array, size: int, x: Array) -> None:
    forward_solve(factor, size, x)


@routine
def _back(factor: Array, size: int, z: Array, x: Array) -> None:
    back_solve(factor, size, z, x)


@routine
def _evaluate(
    saddle: Saddle, groups: Groups, work: Work, coef: Array, gradient: Array, alpha: float, margin: float
) -> None:
    """The coefficients, excesses and misfit at the point, in one pass over the columns."""
    n, point, listed, moved = len(saddle.scale), work.points[POINT], work.listed[0], work.listed[1]
    trial, unit, change, amounts = work.by_coef[TRIAL], work.by_coef[UNIT], work.by_coef[_CHANGE], work.by_coef[_AMOUNT]
    image, total, excess, lengths = work.by_row[_IMAGE], work.by_row[_MISFIT], work.by_group[_EXCESS], point[n:]
    for i in range(n):
        image[i], total[i] = saddle.scale[i] * point[i], 0.0
    first = 0
    while first < len(excess):
        stop, count = first, plain_zero()
        while stop < len(excess) and count < _CHUNK:
            is_near = excess[stop] > -margin * work.by_group[_ALLOWED, stop]
            if is_near or saddle.is_factored[stop] or work.points[_START, n + stop] != 0:
                for i in span(groups.starts[stop], groups.starts[stop + 1]):
                    listed[count], count = groups.members[i], count + 1
            stop += 1
        dot_rows(saddle.columns, listed, count, image, change)
        at, moves = 0, plain_zero()
        for g in range(first, stop):
            if at == count or listed[at] != groups.members[groups.starts[g]]:
                continue
            end, squares = at + groups.starts[g + 1] - groups.starts[g], 0.0
            radius, l1 = alpha * groups.weights[g], alpha * groups.l1[g]
            for i in span(at, end):
                downhill = -gradient[listed[i]] - change[i]
                change[i] = math.copysign(max(abs(downhill) - l1, 0.0), downhill)
                squares += change[i] ** 2
            norm = math.sqrt(squares)
            excess[g], ratio, reciprocal = norm - radius, lengths[g] / (radius + TINY), 1 / (norm + TINY)
            if radius == 0:
                excess[g], change[at], ratio, reciprocal = change[at], 1.0, lengths[g], 1.0
            for i in span(at, end):
                j = listed[i]
                trial[j], unit[j] = ratio * change[i] + 0.0, reciprocal * change[i]
                if trial[j] != coef[j]:
                    moved[moves], amounts[moves], moves = j, trial[j] - coef[j], moves + 1
            at = end
        _add_rows(saddle.columns, moved, amounts, moves, total)
        first = stop
    for i in range(n):
        total[i] = saddle.scale[i] * total[i] - point[i]


@kernel
def fill_radial(saddle: Saddle, groups: Groups, work: Work, which: Indices, out: Array) -> None:
    """These groups' columns of V."""
    for k in range(len(which)):
        members, row = groups.members[groups.starts[which[k]] : groups.starts[which[k] + 1]], out[k]
        for i in range(len(members)):
            work.by_coef[_AMOUNT, i] = work.by_coef[UNIT, members[i]]
        for i in range(len(row)):
            row[i] = 0.0
        _add_rows(saddle.columns, members, work.by_coef[_AMOUNT], len(members), row)
        for i in range(len(row)):
            row[i] *= saddle.scale[i]


@routine
def _enter(saddle: Saddle, groups: Groups, work: Work, alpha: float) -> None:
    """Factor the groups that are not zero, and those whose excess stands out from the others' errors."""
    n, excess, order = len(saddle.scale), work.by_group[_EXCESS], saddle.order
    lengths, products, typical = work.points[POINT, n:], work.by_group[_RIGHT], 0.0
    for k in range(order[-1]):
        if groups.weights[order[k]] > 0:
            typical += abs(excess[order[k]]) / groups.weights[order[k]] / order[-1]
    for g in range(len(excess)):
        count = order[-1]
        is_wanted = excess[g] > max(typical * groups.weights[g], work.by_group[_ALLOWED, g] / 4)
        if saddle.is_factored[g] or count == len(saddle.schur):
            continue
        if is_wanted or lengths[g] != 0 or groups.weights[g] == 0:
            order[count], order[-1], saddle.is_factored[g] = g, count + 1, 1
            fill_radial(saddle, groups, work, order[count : count + 1], saddle.radial[g : g + 1])
            _forward(saddle.metric, n, saddle.radial[g])
            dot_rows(saddle.radial, order, count + 1, saddle.radial[g], products)
            square, unused = products[count], work.by_group[_SOLVED]
            work.by_group[INFLUENCE, g], damping = square, DAMPING * square + ROOT_TINY
            append_column(saddle.schur, count, products, square + damping, damping, unused, 0.0)


@routine
def _growth(saddle: Saddle, groups: Groups, work: Work, alpha: float) -> float:
    """About the mean eigenvalue of M against its factored self, if a group's directions are all like its radial one."""
    n, total = len(saddle.scale), 0.0
    for k in range(saddle.order[-1]):
        g, size = saddle.order[k], 0
        if groups.weights[g] > 0:
            for i in span(groups.starts[g], groups.starts[g + 1]):
                size += work.by_coef[UNIT, groups.members[i]] != 0
            ratio = work.points[POINT, n + g] / (alpha * groups.weights[g])
            total += (ratio - work.by_group[FACTORED_RATIO, g]) * size * work.by_group[INFLUENCE, g]
    return min(max(1 + total / n, 0.5), 4.0)


@routine
def _step(saddle: Saddle, groups: Groups, work: Work, growth: float) -> None:
    """Put the next point in _NEXT. A group whose length would pass zero stops there, and leaves the factor."""
    n, order, count = len(saddle.scale), saddle.order, work.by_group.shape[1]
    point, target, white, pushed = work.points[POINT], work.points[_NEXT], work.by_row[_WHITE], work.by_row[_SUM]
    right, solved, reached = work.by_group[_RIGHT], work.by_group[_SOLVED], work.by_group[_REACHED]
    assign(1.0, work.by_row[_MISFIT], white)
    _forward(saddle.metric, n, white)
    assign(1.0, point[n:], reached)
    assign(0.0, white, pushed)
    while True:
        size = order[-1]
        dot_rows(saddle.radial, order, size, white, right)
        for k in range(size):
            right[k] = growth * work.by_group[_EXCESS, order[k]] - right[k]
        _forward(saddle.schur, size, right)
        _back(saddle.schur, size, right, solved)
        leaving, share = -1, 1.0
        for k in range(size):
            g = order[k]
            length = point[n + g] + solved[k]
            if groups.weights[g] > 0 and length < 0 and reached[g] <= share * (reached[g] - length):
                leaving, share = k, reached[g] / (reached[g] - length)
        for k in range(size):
            reached[order[k]] += share * (point[n + order[k]] + solved[k] - reached[order[k]])
        if leaving < 0:
            break
        g = order[leaving]
        add(-point[n + g], saddle.radial[g], white)
        add(-point[n + g], saddle.radial[g], pushed)
        delete_column(saddle.schur, size, leaving, right)
        for k in range(leaving, size - 1):
            order[k] = order[k + 1]
        order[-1], saddle.is_factored[g], reached[g] = size - 1, 0, 0.0
        work.by_group[_EXCESS, g] = math.inf  # so that the next pass reads it
    measures = target[n + count :]
    assign(0.0, white, measures[:n])
    _add_rows(saddle.radial, order, solved, order[-1], measures[:n])
    for i in range(n):
        measures[n + i] = white[i] + measures[i]
        measures[i] += pushed[i]
    _back(saddle.metric, n, measures[n:], white)
    for i in range(n):
        target[i] = point[i] + white[i] / growth
    assign(1.0, reached, target[n : n + count])


@routine
def _accelerate(saddle: Saddle, groups: Groups, work: Work, steps: int) -> None:
    """Move to the mix of the latest points whose steps most nearly cancel. Their differences are kept orthonormal."""
    n, count = len(saddle.scale), len(groups.weights)
    point, target, memory, tail = work.points[POINT], work.points[_NEXT], work.points[_NEXT + 1 :], n + count
    held = steps % MEMORY
    if held:
        newest = memory[held - 1]
        add(-1.0, target, newest)
        for k in range(held - 1):
            add(-dot(memory[k, tail:], newest[tail:]), memory[k], newest)
        assign(1 / (math.sqrt(dot(newest[tail:], newest[tail:])) + ROOT_TINY), newest, newest)
    assign(1.0, target, memory[held])
    assign(1.0, target, point)
    for k in range(held):
        add(-dot(memory[k, tail:], target[tail:]), memory[k], point)
    for g in range(count):
        if groups.weights[g] > 0:
            point[n + g] = max(point[n + g], 0.0) * saddle.is_factored[g]


@routine
def _screen(groups: Groups, work: Work, gradient: Array, alpha: float) -> None:
    """Have the next pass read the zero groups that this gradient shows to be near entering."""
    for g in range(len(groups.weights)):
        squares = 0.0
        for i in span(groups.starts[g], groups.starts[g + 1]):
            squares += max(abs(gradient[groups.members[i]]) - _NEAR * alpha * groups.l1[g], 0.0) ** 2
        work.by_group[_EXCESS, g] = math.inf if squares >= (_NEAR * alpha * groups.weights[g]) ** 2 else -math.inf


@routine
def _begin(saddle: Saddle, groups: Groups, work: Work, coef: Array, guess: Array, ratio: float) -> None:
    """Start from `coef` plus `ratio` times `guess`, or if that is empty, times the last move."""
    n, start, point, move = len(saddle.scale), work.points[_START], work.points[POINT], work.points[_LAST_MOVE]
    moved, amounts, moves = work.listed[1], work.by_coef[_AMOUNT], plain_zero()
    if len(guess):
        assign(0.0, start, move)
        for j in range(len(guess)):
            moved[moves], amounts[moves] = j, guess[j]
            moves += guess[j] != 0
        _add_rows(saddle.columns, moved, amounts, moves, move[:n])
        for i in range(n):
            move[i] *= saddle.scale[i]
    for g in range(len(groups.weights)):
        squares = along = 0.0
        for i in span(groups.starts[g], groups.starts[g + 1]):
            j = groups.members[i]
            squares += coef[j] ** 2
            along += coef[j] * guess[j] if len(guess) else 0.0
        start[n + g] = math.sqrt(squares) if groups.weights[g] > 0 else coef[groups.members[groups.starts[g]]]
        if squares > 0 and len(guess):
            move[n + g] = along / start[n + g]
    assign(1.0, start, point)
    add(ratio, move, point)
    assign(1.0, coef, work.by_coef[TRIAL])
    for g in range(len(groups.weights)):
        if groups.weights[g] > 0:
            point[n + g] = max(point[n + g], 0.0) * (start[n + g] > 0)


@routine
def _errors(saddle: Saddle, blocks: Blocks, work: Work) -> tuple[float, float]:
    """As multiples of what is allowed: the largest excess, and a bound on what the misfit adds to a gradient."""
    lengths, worst, reach = work.points[POINT, len(saddle.scale) :], 0.0, 0.0
    for g in range(len(blocks.reach)):
        excess, allowed = work.by_group[_EXCESS, g], work.by_group[_ALLOWED, g]
        if allowed < math.inf:
            worst = max(worst, (abs(excess) if lengths[g] != 0 else excess) / allowed)
            reach = max(reach, blocks.reach[g] / allowed)
    return worst, reach * math.sqrt(dot(work.by_row[_MISFIT], work.by_row[_MISFIT]))


@routine
def _true_gradient(saddle: Saddle, work: Work, gradient: Array) -> None:
    """At TRIAL, into _CHANGE."""
    image, out = work.by_row[_IMAGE], work.by_coef[_CHANGE]
    for i in range(len(image)):
        image[i] = saddle.scale[i] * (work.points[POINT, i] + work.by_row[_MISFIT, i])
    dot_rows(saddle.columns, work.listed[2], len(out), image, out)
    add(1.0, gradient, out)


@routine
def _converge(
    saddle: Saddle, groups: Groups, blocks: Blocks, work: Work, coef: Array, gradient: Array, alpha: float,
    accuracy: float, reduction: float,
) -> bool:  # fmt: skip
    """Whether the factors got there in time. Only then do `coef` and `gradient` change."""
    notes, trial, margin, growth = work.notes, work.by_coef[TRIAL], math.inf, 1.0
    for steps in range(_PATIENCE):
        _evaluate(saddle, groups, work, coef, gradient, alpha, margin)
        excess, misfit = _errors(saddle, blocks, work)
        error = max(excess, misfit * notes[_GAIN])
        if notes[PASSES] == 0:
            notes[_ENOUGH] = max(1.0, reduction * min(error, notes[FIRST]))
        notes[PASSES], margin = notes[PASSES] + 1, _MARGIN * error
        if notes[IS_STALE] or not excess + misfit < math.inf:
            return False
        if error <= notes[_ENOUGH]:
            _true_gradient(saddle, work, gradient)
            residual = group_residual(groups, blocks, trial, work.by_coef[_CHANGE], alpha, accuracy)
            notes[_GAIN], margin = min(1.0, 1.5 * residual / (misfit + TINY)), math.inf
            if residual <= notes[_ENOUGH]:
                assign(1.0, trial, coef)
                assign(1.0, work.by_coef[_CHANGE], gradient)
                return True
        _enter(saddle, groups, work, alpha)
        if steps == 0:
            growth = _growth(saddle, groups, work, alpha)
        _step(saddle, groups, work, growth)
        _accelerate(saddle, groups, work, steps)
        if margin == math.inf:
            _screen(groups, work, work.by_coef[_CHANGE], alpha)
    return False


class Task(NamedTuple):
    alphas: Array
    ratios: Array  # of each step in alpha to the one before
    guess: Array  # at the first step; it may be empty
    out: Array  # a row for each alpha
    accuracy: float
    reduction: float  # of the error, at which to stop short of full accuracy
    most_nonzero: int
    factor_cost: float  # in passes


@kernel
def track(saddle: Saddle, groups: Groups, blocks: Blocks, work: Work, coef: Array, gradient: Array, task: Task) -> bool:
    """Solve at the alphas from number DONE on, or return False for want of new factors. A next call then goes on."""
    notes = work.notes
    while notes[DONE] < len(task.alphas):
        i = int(notes[DONE])
        alpha = task.alphas[i]
        if notes[PASSES] == 0:
            if task.reduction > 0:
                notes[FIRST] = group_residual(groups, blocks, coef, gradient, alpha, task.accuracy)
                if notes[FIRST] <= 1:
                    assign(1.0, coef, task.out[i])
                    notes[DONE] += 1
                    continue
            notes[_GAIN] = notes[_GAIN] or 1.0
            fill_allowances(groups, blocks, coef, alpha, task.accuracy, work.by_group[_ALLOWED])
            _begin(saddle, groups, work, coef, task.guess[: len(task.guess) * (i == 0)], task.ratios[i])
            _screen(groups, work, gradient, alpha)
        before = notes[PASSES]
        if not _converge(saddle, groups, blocks, work, coef, gradient, alpha, task.accuracy, task.reduction):
            return False
        assign(1.0, work.points[POINT], work.points[_LAST_MOVE])
        add(-1.0, work.points[_START], work.points[_LAST_MOVE])
        assign(1.0, coef, task.out[i])
        passes = notes[PASSES] - before
        notes[DONE], notes[PASSES], notes[AGE], notes[SPENT] = i + 1, 0.0, notes[AGE] + 1, notes[SPENT] + passes
        # The mean cost of a solve is least if the factors are renewed once a solve costs more than that mean.
        notes[IS_STALE] = (passes - 1) * notes[AGE] > task.factor_cost + notes[SPENT]
        if count_nonzero(coef) > task.most_nonzero:
            break
    return True
