"""The exact minimiser of a quadratic plus an ordered weighted l1 norm, by Newton steps on its clusters.

Along a step, clusters pass each other while that still pays, and merge where it stops paying. At the minimiser of a
face, a cluster splits if some of its members have larger gradients than their ranks' weights can answer.
Unpenalised coefficients are clusters of size 0, which come first and have no rank.
"""

from typing import NamedTuple

from parsimon.numerics.operator import Operator, clear, gradient_change, move
from parsimon.numerics.vectors import assign, count_nonzero
from parsimon.penalties.l1.kernels import GRADIENT_ROUNDING, SIMULTANEOUS
from parsimon.penalties.owl.clusters import (
    GRADIENT,
    NONE,
    RESIDUAL,
    SIZE,
    STEP,
    VALUE,
    Clusters,
    factor_cluster,
    factor_remainder,
    remove_cluster,
    resume_step,
    solve_step,
    take_step,
    write_back,
)
from parsimon.runtime.jit import kernel, routine
from parsimon.runtime.types import TINY, Array, Indices

_RANKED, _PASSED, _NEXT, _MEMBERS, _CUTS = range(5)
_WORK_PER_CALL = 3e8  # multiplications, after which Python gets a chance to see Ctrl-C
_LARGE_CLUSTER = 30  # members
_WEAK_SPLIT = 0.25  # of the best split's gain: a weaker one is mostly undone by the step that the strong ones take


class Ranking(NamedTuple):
    totals: Array  # of the first k weights
    slack: Array
    free: int  # how many coefficients are unpenalised
    lists: Indices  # the clusters from largest to smallest, then four rows of scratch
    keys: Array  # scratch


@routine
def _sort_down(keys: Array, members: Indices, start: int, stop: int) -> None:
    gap = 1
    while gap < (stop - start) // 4:
        gap = 3 * gap + 1
    while gap > 0:
        for i in range(start + gap, stop):
            key, member, at = keys[i], members[i], i
            while at >= start + gap and keys[at - gap] < key:
                keys[at], members[at] = keys[at - gap], members[at - gap]
                at -= gap
            keys[at], members[at] = key, member
        gap //= 3


@routine
def _remove(clusters: Clusters, ranking: Ranking, c: int, into: int) -> None:
    ranked, kept = ranking.lists[_RANKED], 0
    for r in range(clusters.column_of[-1] - ranking.free):
        if ranked[r] != c:
            ranked[kept] = ranked[r] - (ranked[r] > c)
            kept += 1
    remove_cluster(clusters, c, into)


@routine
def _add(clusters: Clusters, ranking: Ranking, start: int, stop: int, value: float, rank: int) -> int:
    """A new cluster of `members[start:stop]`, whose keys are minus their signed gradients. It is not factored."""
    c, ranked = clusters.column_of[-1], ranking.lists[_RANKED]
    total = 0.0
    for i in range(start, stop):
        clusters.column_of[ranking.lists[_MEMBERS, i]] = c
        total += ranking.keys[i]
    clusters.table[VALUE, c], clusters.table[SIZE, c], clusters.table[GRADIENT, c] = value, stop - start, -total
    for r in range(c - ranking.free, rank, -1):
        ranked[r] = ranked[r - 1]
    ranked[rank], clusters.column_of[-1] = c, c + 1
    return c


@routine
def _settle(clusters: Clusters, ranking: Ranking, alpha: float) -> int:
    """Walk to the minimiser of a face, merging and dropping clusters on the way. Returns the number of steps."""
    table, totals = clusters.table, ranking.totals
    ranked, passed, above = ranking.lists[_RANKED], ranking.lists[_PASSED], ranking.lists[_NEXT]
    for c in range(clusters.column_of[-1]):
        passed[c] = -1
    has_passed = True
    for steps in range(1, 50 + 10 * clusters.column_of[-1]):
        count, position = clusters.column_of[-1] - ranking.free, 0
        for c in range(ranking.free):
            table[RESIDUAL, c] = -table[GRADIENT, c]
        for r in range(count):
            c, above[r] = ranked[r], position
            position += int(table[SIZE, c])
            table[RESIDUAL, c] = -table[GRADIENT, c] - alpha * (totals[position] - totals[above[r]])
        energy = solve_step(clusters) if has_passed else resume_step(clusters)
        length, end, event, has_passed = 0.0, 1.0, -1, False
        while True:
            event, soonest = -1, end
            for r in range(count):  # rank r meets the one below it, or zero
                gap, closing = table[VALUE, ranked[r]], -table[STEP, ranked[r]]
                if r + 1 < count:
                    gap, closing = gap - table[VALUE, ranked[r + 1]], closing + table[STEP, ranked[r + 1]]
                if (closing > 0) & (gap <= soonest * closing * (1 + SIMULTANEOUS)):  # one branch, seldom taken
                    event, soonest = r, gap / closing
            length = max(length, soonest)
            if event < 0 or event == count - 1:
                break
            upper, lower, first = ranked[event], ranked[event + 1], above[event]
            above_size, below_size = int(table[SIZE, upper]), int(table[SIZE, lower])
            last = first + above_size + below_size
            gain = totals[first + below_size] - totals[first] - totals[last] + totals[first + above_size]
            end -= alpha * gain * (table[STEP, lower] - table[STEP, upper]) / energy
            if end <= length or passed[upper] == lower:  # a pair that swaps back and forth belongs together
                break
            ranked[event], ranked[event + 1], above[event + 1] = lower, upper, first + below_size
            passed[lower], has_passed = upper, True
        take_step(clusters, length)
        if event < 0:
            if not has_passed:
                return steps
            continue
        if event == count - 1:
            _remove(clusters, ranking, ranked[event], NONE)
        else:
            upper, lower = ranked[event], ranked[event + 1]
            _remove(clusters, ranking, min(upper, lower), max(upper, lower))
        for c in range(count + ranking.free):
            passed[c] = -1
    return 50


@routine
def _examine(
    clusters: Clusters, ranking: Ranking, gradient: Array, alpha: float, accuracy: float, rounding: float
) -> tuple[float, int]:
    """List the members rank by rank with their signed gradients. Returns the face's residual, and their number."""
    table, column_of = clusters.table, clusters.column_of
    ranked, place, members = ranking.lists[_RANKED], ranking.lists[_NEXT], ranking.lists[_MEMBERS]
    count, nonzeros, residual = column_of[-1], 0, 0.0
    gradients, weights, allowed = table[GRADIENT], table[RESIDUAL], table[STEP]
    for c in range(count):
        gradients[c], weights[c], allowed[c] = 0.0, 0.0, 0.0
    for r in range(count - ranking.free):
        before = nonzeros
        nonzeros += int(table[SIZE, ranked[r]])
        place[ranked[r]], weights[ranked[r]] = before, alpha * (ranking.totals[nonzeros] - ranking.totals[before])
    for j in range(len(gradient)):
        owner = column_of[j]
        if owner >= 0:
            gradients[owner] += clusters.signs[j] * gradient[j]
            allowed[owner] += ranking.slack[j] + rounding * clusters.norms[j]
        if owner >= ranking.free:
            members[place[owner]], ranking.keys[place[owner]] = j, -clusters.signs[j] * gradient[j]
            place[owner] += 1
    for c in range(count):
        residual = max(residual, abs(gradients[c] + weights[c]) / (accuracy * weights[c] + allowed[c]))
    return residual, nonzeros


@routine
def _split(
    operator: Operator, clusters: Clusters, ranking: Ranking, alpha: float, accuracy: float, rounding: float
) -> float:
    """Cut each cluster where its members most want to part. Returns the largest residual."""
    members, cuts, keys, totals = ranking.lists[_MEMBERS], ranking.lists[_CUTS], ranking.keys, ranking.totals
    count, stop, residual = clusters.column_of[-1] - ranking.free, 0, 0.0
    gains, largest = clusters.table[STEP], 0.0
    for r in range(count):
        start = stop
        stop += int(clusters.table[SIZE, ranking.lists[_RANKED, r]])
        _sort_down(keys, members, start, stop)
        whole = -clusters.table[GRADIENT, ranking.lists[_RANKED, r]] - alpha * (totals[stop] - totals[start])
        total = slack = best = 0.0
        cuts[r], gains[r] = 0, 0.0
        for i in range(start, stop - 1):
            total += keys[i] - whole / (stop - start)
            slack += ranking.slack[members[i]] + rounding * clusters.norms[members[i]]
            weight = alpha * (totals[i + 1] - totals[start])
            allowed = accuracy * alpha * totals[1] + slack + GRADIENT_ROUNDING * alpha * totals[stop]
            residual = max(residual, (total - weight) / allowed)
            if total - weight > max(best, allowed):
                best, cuts[r] = total - weight, i + 1
                gains[r] = best**2 * (1 / (i + 1 - start) + 1 / (stop - i - 1))
        largest = max(largest, gains[r])
    for r in range(count - 1, -1, -1):  # upwards, so that the ranks still to come keep their places
        c = ranking.lists[_RANKED, r]
        start, value = stop - int(clusters.table[SIZE, c]), clusters.table[VALUE, c]
        if gains[r] > _WEAK_SPLIT * largest and clusters.column_of[-1] < len(clusters.factor) - 2:
            is_top_smaller = cuts[r] - start <= stop - cuts[r]
            low, high = (start, cuts[r]) if is_top_smaller else (cuts[r], stop)
            part = _add(clusters, ranking, low, high, value, r)
            factor_cluster(operator, clusters, part, c)
            low, high = (cuts[r], stop) if is_top_smaller else (start, cuts[r])
            _add(clusters, ranking, low, high, value, r + is_top_smaller)
            factor_remainder(clusters, c, part)
            _remove(clusters, ranking, c, NONE)
        stop = start
    return residual


@routine
def _enter(
    operator: Operator, clusters: Clusters, ranking: Ranking, gradient: Array, nonzeros: int, alpha: float,
    accuracy: float, rounding: float,
) -> float:  # fmt: skip
    """Bring in the zeros whose gradients pass the next weights, in blocks of an isotonic fit. Returns the residual."""
    members, keys, totals = ranking.lists[_MEMBERS], ranking.keys, ranking.totals
    stop = nonzeros
    for j in range(len(gradient)):
        if clusters.column_of[j] < 0:
            members[stop], keys[stop] = j, abs(gradient[j]) - ranking.slack[j] - rounding * clusters.norms[j]
            stop += 1
    before = stop + 1
    while nonzeros < stop < before:  # the last to enter must pass its own rank's weight
        least, before, stop = alpha * (totals[stop] - totals[stop - 1]), stop, nonzeros
        for i in range(nonzeros, before):
            if keys[i] > least:
                members[stop], keys[stop] = members[i], keys[i]
                stop += 1
    _sort_down(keys, members, nonzeros, stop)
    start, residual = nonzeros, 0.0
    for _ in range(min(3 + clusters.column_of[-1] // 16, len(clusters.factor) - 2 - clusters.column_of[-1])):
        count = clusters.column_of[-1]
        total = best = most = 0.0
        cut = wide_cut = start
        for i in range(start, stop):
            total += keys[i]
            mean = (total - alpha * (totals[i + 1] - totals[start])) / (i + 1 - start)
            if mean > best:
                best, cut = mean, i + 1
            if mean * (i + 1 - start) > most:
                most, wide_cut = mean * (i + 1 - start), i + 1
        relative = best / (accuracy * alpha * totals[1] + GRADIENT_ROUNDING * alpha * totals[cut])
        residual = max(residual, relative)
        if relative <= 1:
            break
        if nonzeros > _LARGE_CLUSTER * count:  # most will join one huge cluster, so they come in together
            cut = wide_cut
        for i in range(start, cut):
            j = members[i]
            clusters.signs[j] = -1.0 if gradient[j] > 0 else 1.0
            keys[i] = abs(gradient[j])
        added = _add(clusters, ranking, start, cut, 0.0, count - ranking.free)
        factor_cluster(operator, clusters, added, NONE)
        start = cut
    return residual


@kernel
def solve_clusters(
    operator: Operator, clusters: Clusters, ranking: Ranking, coef: Array, gradient: Array, alphas: Array, out: Array,
    accuracy: float, max_steps: int, most_nonzero: int, done: int, step: int,
) -> tuple[int, int, float]:  # fmt: skip
    """Solve at `alphas[done:]`, into the rows of `out`, having spent `step` steps on the first.

    It stops early past `most_nonzero`, or for Ctrl-C. Returns `done` and `step` to go on from, and the first residual.
    """
    work, first_residual = 0.0, -1.0
    while done < len(alphas) and work < _WORK_PER_CALL:
        alpha, rounding = alphas[done], 0.0
        for j in range(len(coef)):
            rounding += GRADIENT_ROUNDING * abs(coef[j]) * clusters.norms[j]
        residual, nonzeros = _examine(clusters, ranking, gradient, alpha, accuracy, rounding)
        before, is_settled = clusters.column_of[-1], residual <= 1
        if step or is_settled:
            residual = max(residual, _split(operator, clusters, ranking, alpha, accuracy, rounding))
            residual = max(residual, _enter(operator, clusters, ranking, gradient, nonzeros, alpha, accuracy, rounding))
        if first_residual < 0:
            first_residual = residual
        count, step = clusters.column_of[-1], step + 1
        is_solved = is_settled and count == before
        if not is_solved:
            work += _settle(clusters, ranking, alpha) * 3.0 * count**2
            work += (2.0 + count - before) * nonzeros * len(clusters.image)
            write_back(operator, clusters, coef, gradient)
        if is_solved or step >= max_steps:
            assign(1.0, coef, out[done])
            done, step = done + 1, 0
            if count_nonzero(coef) > most_nonzero:
                break
    return done, step, first_residual


@kernel
def sweep_clusters(
    operator: Operator, members: Indices, starts: Indices, totals: Array, norms: Array, coef: Array,
    start_gradient: Array, image: Array, alpha: float, ranks: Indices, values: Array, spare: Array,
) -> None:  # fmt: skip
    """Minimise over each cluster's value in turn. `members` runs from the largest down; `spare` is a zero image."""
    count = len(values)
    ranked, rank_of, above = ranks[0], ranks[1], ranks[2]
    for c in range(count):
        ranked[c], rank_of[c], above[c], values[c] = c, c, starts[c], abs(coef[members[starts[c]]])
    for c in range(count):
        size, slope, curvature = starts[c + 1] - starts[c], 0.0, norms[members[starts[c]]] ** 2
        for i in range(starts[c], starts[c + 1]):
            j = members[i]
            slope += coef[j] / values[c] * (start_gradient[j] + gradient_change(operator, j, image))
            if size > 1:
                move(operator, j, coef[j] / values[c], spare)
        if size > 1:
            curvature = TINY
            for i in range(starts[c], starts[c + 1]):
                curvature += coef[members[i]] / values[c] * gradient_change(operator, members[i], spare)
            for i in range(starts[c], starts[c + 1]):
                clear(operator, members[i], spare)
        r, direction = rank_of[c], 0
        while True:
            target = values[c] - (slope + alpha * (totals[above[r] + size] - totals[above[r]])) / curvature
            ceiling = values[ranked[r - 1]] if r else 1 / TINY
            floor = values[ranked[r + 1]] if r + 1 < count else 0.0
            wanted = -1 if target > ceiling else int(target < floor and r + 1 < count)  # the move in rank
            if wanted == 0 or wanted == -direction:
                break
            direction, other, top = wanted, ranked[r + wanted], min(r, r + wanted)
            ranked[r], ranked[r + wanted], rank_of[other] = other, c, r
            above[top + 1] = above[top] + starts[ranked[top] + 1] - starts[ranked[top]]
            r += wanted
        rank_of[c], target = r, min(max(target, floor), ceiling)
        for i in range(starts[c], starts[c + 1]):
            j = members[i]
            value = target if coef[j] > 0 else -target
            move(operator, j, value - coef[j], image)
            coef[j] = value
        values[c] = target
