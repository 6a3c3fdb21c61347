"""Who is at risk at each event, and the passes over those sets. Each pass is linear in the rows.

The rows of a stratum are put in order from the last time to the first, so that each risk set holds the one before.
They are cut into cells: the events of one time, or a run of censored rows. The partial likelihood is then a weighted
sum of terms, each the log of the risk in the cells before one cell, plus a fraction of that cell's own. Breslow's rule
has one term for a time, with all of it. Efron's has one for each tied event, with less and less.

A term's Hessian is the covariance of its risk set. Welford's update writes a covariance as a sum of squared contrasts:
of each row with the mean of its cell so far, and of each cell with the mean of those before. All terms share these
contrasts, so the whole Hessian is a weighted sum of their squares. There is one for each row, and nothing cancels.
"""

from typing import NamedTuple

import numpy as np

from parsimon.losses.base import bounded
from parsimon.numerics.elementary import exp, log
from parsimon.numerics.tolerances import TINY
from parsimon.runtime.jit import helper, kernel, routine, span
from parsimon.runtime.types import Array, Indices, Mask

_MOST_TERMS = 2**24  # beyond one for each row
_WIDEST = 200.0  # predictors that lie within this of each other share one unit of risk
_FLOOR = -600.0  # the log of a risk that is as good as none, and that a weight cannot make zero
_ROUNDING = 2e-15  # of a row's slope, over its weight and its expected events
_UNBALANCED = 1e-12  # the same for the sum over a stratum

# The rows of a workspace.
_RISK, _SO_FAR, _SHARE, _WEIGHT = range(4)  # with an entry for each row
_UNIT, _CARRY, _OWN, _BEFORE, _HAZARD, _EXPOSURE, _BETWEEN, _SUM, _SIZE, _DIP = range(4, 14)  # for each cell
_AT_RISK = 14  # for each term


class RiskSets(NamedTuple):
    given_events: Array  # as `events`, in the order in which the rows were given
    event_share: float  # their sum
    # For each row, in order
    rows: Indices
    cell: Indices
    joins: Array  # 0 if it opens its cell, and else 1
    weights: Array
    events: Array  # the weight, or 0 if the row is censored
    offsets: Array
    # For each cell
    starts: Indices  # with one more, for the end
    continues: Array  # 0 if it opens a stratum, and else 1
    # For each term
    term_cell: Indices
    fraction: Array
    term_weight: Array
    inverse_least: Array  # over the risk that it has at a perfect fit

    def workspace(self) -> Array:
        return np.empty((_AT_RISK + 1, max(len(self.rows), len(self.fraction))))


def risk_sets(
    times: Array, is_event: Mask, strata: Indices, weights: Array, offsets: Array, counts: Array | None
) -> RiskSets:
    """Under Efron's rule, `counts` says how many events each row stands for. Breslow's has none."""
    given_events, rows = weights * is_event, np.lexsort((is_event, -times, strata))
    times, is_event, strata, weights = times[rows], is_event[rows], strata[rows], weights[rows]
    opens_stratum = np.append(True, strata[1:] != strata[:-1])
    is_alike = (is_event[1:] == is_event[:-1]) & ((times[1:] == times[:-1]) | ~is_event[1:])
    opens_cell = opens_stratum | np.append(True, ~is_alike)
    cell, starts, events = opens_cell.cumsum() - 1, np.flatnonzero(opens_cell), weights * is_event
    deaths = np.bincount(cell, events)
    terms = is_event[starts] if counts is None else np.bincount(cell, counts[rows] * is_event)
    if terms.sum() > len(rows) + _MOST_TERMS:
        raise ValueError(f"Efron's rule takes weights that count up to {_MOST_TERMS:,} events. Use ties='breslow'.")
    terms = terms.astype(int)
    term_cell = np.repeat(np.arange(len(starts)), terms)
    fraction = (terms.cumsum()[term_cell] - np.arange(len(term_cell))) / terms[term_cell]
    return RiskSets(
        given_events, float(events.sum()),
        _unsigned(rows), _unsigned(cell), (~opens_cell).astype(np.float32), weights, events, offsets[rows],
        _unsigned(np.append(starts, len(rows))), 1.0 - opens_stratum[starts],
        _unsigned(term_cell), fraction, deaths[term_cell] / terms[term_cell], 1 / (deaths[term_cell] * fraction),
    )  # fmt: skip


def _unsigned(indices: Indices) -> Indices:
    """A kernel checks a signed index for being negative. Short ones leave more room in the cache."""
    return indices.astype(np.uint32)


@routine
def _choose_units(sets: RiskSets, eta: Array, unit: Array, carry: Array) -> None:
    """Beside a predictor far above those before, the unit of risk rises. `carry` converts their sums to it."""
    current = 0.0
    for c in range(len(sets.continues)):
        top = -np.inf
        for i in span(sets.starts[c], sets.starts[c + 1]):
            top = max(top, eta[i])
        if not sets.continues[c]:
            current = top
        elif top > current + _WIDEST:
            carry[c], current = exp(current - top), top
        unit[c] = current


@routine
def _risks(sets: RiskSets, eta: Array, work: Array) -> float:
    """Each row's risk in its cell's unit. Returns the weighted sum of the events' log risks, without their weights."""
    risk, unit, carry, n = work[_RISK], work[_UNIT], work[_CARRY], len(sets.rows)
    for i in range(n):
        risk[i] = eta[sets.rows[i]] + sets.offsets[i]
    first, far = risk[0], 0
    for i in range(n):
        far += abs(risk[i] - first) > _WIDEST / 2
    for c in range(len(sets.continues)):
        unit[c], carry[c] = first, sets.continues[c]
    if far:
        _choose_units(sets, risk, unit, carry)
        for i in range(n):
            risk[i] -= unit[sets.cell[i]]
        first = 0.0
    total = 0.0
    for i in range(n):
        relative = risk[i] - first
        total += sets.events[i] * relative
        risk[i] = sets.weights[i] * exp(relative if relative > _FLOOR else _FLOOR)
    return total


@routine
def _hazards(sets: RiskSets, eta: Array, work: Array) -> float:
    """Fills in the cells' risks and cumulative hazards, and returns the loss.

    A row's expected number of events is its risk times its cell's exposure.
    """
    value, cells, terms = -_risks(sets, eta, work), len(sets.continues), len(sets.fraction)
    risk, carry, own, before, at_risk = work[_RISK], work[_CARRY], work[_OWN], work[_BEFORE], work[_AT_RISK]
    hazard, exposure, between = work[_HAZARD], work[_EXPOSURE], work[_BETWEEN]
    for c in range(cells):
        hazard[c] = exposure[c] = between[c] = 0.0
    total, so_far = 0.0, work[_SO_FAR]
    for i in range(len(sets.rows)):
        total = total * sets.joins[i] + risk[i]
        own[sets.cell[i]] = so_far[i] = total
    for c in range(cells):
        before[c] = total * carry[c]
        total = before[c] + own[c]
    for t in range(terms):
        at_risk[t] = before[sets.term_cell[t]] + sets.fraction[t] * own[sets.term_cell[t]]
    for t in range(terms):
        value += sets.term_weight[t] * log(at_risk[t] * sets.inverse_least[t])
        at_risk[t] = 1 / at_risk[t]
    for t in range(terms):
        cell, jump = sets.term_cell[t], sets.term_weight[t] * at_risk[t]
        hazard[cell] += jump
        exposure[cell] += jump * sets.fraction[t]
        between[cell] += (jump * sets.fraction[t] * own[cell]) * (before[cell] * at_risk[t])
    earlier = 0.0
    for c in range(cells - 1, -1, -1):
        exposure[c] += earlier
        between[c] += earlier * own[c] * (before[c] / (before[c] + own[c]))
        hazard[c] += earlier
        earlier = hazard[c] * carry[c]
    return value


@routine
def _sum_up(sets: RiskSets, eta: Array, at_zero: float, sums: Array, work: Array) -> None:
    """`_hazards`, and then the value, the level and the size."""
    value, total = _hazards(sets, eta, work), 0.0
    for i in range(len(eta)):
        total += sets.given_events[i] * eta[i]
    level = (total + (value - at_zero)) / sets.event_share
    sums[0], sums[1], sums[2] = value, level, exp(bounded(level))


@routine
def _slopes(sets: RiskSets, size: float, work: Array, out: Array) -> None:
    risk, exposure = work[_RISK], work[_EXPOSURE]
    for i in range(len(out)):
        out[sets.rows[i]] = risk[i] * (size * exposure[sets.cell[i]]) - sets.events[i]


@kernel
def _evaluate(sets: RiskSets, eta: Array, at_zero: float, sums: Array, derivative: Array, work: Array) -> None:
    for point in range(len(eta)):
        _sum_up(sets, eta[point], at_zero, sums[point], work)
        _slopes(sets, sums[point, 2], work, derivative[point, 0])


class Evaluated(NamedTuple):
    """At each of several points."""

    values: Array  # minus the log partial likelihood
    levels: Array  # the mean log risk of the risk sets, less what it is at zero
    sizes: Array  # the exponential of that
    derivative: Array  # (points, 1, rows): each row's expected events times the size, less its own


def evaluate(sets: RiskSets, eta: Array, at_zero: float, work: Array | None = None) -> Evaluated:
    """`eta` is (points, rows), and `at_zero` the value where it is zero."""
    sums, derivative = np.empty((len(eta), 3)), np.empty((len(eta), 1, eta.shape[1]))
    _evaluate(sets, eta, at_zero, sums, derivative, sets.workspace() if work is None else work)
    return Evaluated(sums[:, 0], sums[:, 1], sums[:, 2], derivative)


def log_hazards(sets: RiskSets, eta: Array) -> tuple[Indices, Array]:
    """For each time with an event, one of its rows, and the log of the cumulative hazard at a predictor of zero."""
    work, cells = sets.workspace(), np.unique(sets.term_cell)
    evaluate(sets, eta[None], 0.0, work)
    return sets.rows[sets.starts[cells]], np.log(work[_HAZARD, cells]) - work[_UNIT, cells]


class Contrasts(NamedTuple):
    """The Hessian at one point. The contrast of a cell takes the place of its first row, which has none of its own."""

    shares: Array  # of the newcomer, in the risk of the two sides together
    weights: Array


@kernel
def _weigh_contrasts(sets: RiskSets, work: Array) -> None:
    """After `_hazards`."""
    risk, shares, weights, exposure = work[_RISK], work[_SHARE], work[_WEIGHT], work[_EXPOSURE]
    so_far = work[_SO_FAR]
    for i in range(len(sets.rows)):
        shares[i] = risk[i] / so_far[i]
    for i in span(1, len(sets.rows)):
        weights[i] = exposure[sets.cell[i]] * so_far[i - np.uint64(1)] * shares[i]
    for c in range(len(sets.continues)):
        shares[sets.starts[c]] = work[_OWN, c] / (work[_BEFORE, c] + work[_OWN, c])
        weights[sets.starts[c]] = work[_BETWEEN, c]


def expand(sets: RiskSets, eta: Array, at_zero: float) -> tuple[Evaluated, Array, Contrasts]:
    """For one point: also each row's expected number of events, and the partial likelihood's Hessian."""
    work, n = sets.workspace(), len(eta)
    found, expected = evaluate(sets, eta[None], at_zero, work), np.empty(n)
    expected[sets.rows] = work[_RISK, :n] * work[_EXPOSURE].take(sets.cell)
    _weigh_contrasts(sets, work)
    return found, expected, Contrasts(*work[[_SHARE, _WEIGHT], :n])


@routine
def _contrast(sets: RiskSets, shares: Array, values: Array, out: Array) -> None:
    mean = 0.0
    for c in range(len(sets.continues)):
        first = sets.starts[c]
        own = values[sets.rows[first]]
        for i in span(first + np.uint64(1), sets.starts[c + 1]):
            out[i] = values[sets.rows[i]] - own
            own += shares[i] * out[i]
        if not sets.continues[c]:
            mean = own
        out[first] = own - mean
        mean += shares[first] * out[first]


@kernel
def contrast(sets: RiskSets, shares: Array, values: Array, out: Array) -> None:
    """The contrasts of each row of `values`."""
    for k in range(len(values)):
        _contrast(sets, shares, values[k], out[k])


@kernel
def add_hessian_times(sets: RiskSets, contrasts: Contrasts, values: Array, out: Array, scratch: Array) -> None:
    """The contrasts of each row of `values` are weighted, and handed back to the rows that they came from."""
    shares, weights = contrasts
    for k in range(len(values)):
        _contrast(sets, shares, values[k], scratch)
        owed = 0.0  # to the cells before this one
        for c in range(len(sets.continues) - 1, -1, -1):
            first = np.int64(sets.starts[c])
            left = weights[first] * scratch[first] + shares[first] * owed
            owed = (owed - left) * sets.continues[c]
            for i in range(np.int64(sets.starts[c + 1]) - 1, first, -1):
                part = weights[i] * scratch[i] + shares[i] * left
                out[k, sets.rows[i]] += part
                left -= part
            out[k, sets.rows[first]] += left


@helper
def _larger(a: float, b: float) -> float:
    """`max` has a branch, for NaN."""
    return a if a > b else b


@helper
def _beyond(value: float, rounding: float) -> float:
    return _larger(value - rounding, 0.0) - _larger(-value - rounding, 0.0)


@routine
def _solve_within_cells(sets: RiskSets, change: Array, growth: float, scale: float, work: Array) -> float:
    """The rows' part of the chi-square. For each cell it leaves the sum of `change`, its size, and how far `v` dips."""
    risk, shares, weights, exposure = work[_RISK], work[_SHARE], work[_WEIGHT], work[_EXPOSURE]
    sums, sizes, dips = work[_SUM], work[_SIZE], work[_DIP]
    total = so_far = size = dip = 0.0
    for i in range(len(sets.rows)):
        cell, joins = sets.cell[i], sets.joins[i]
        expected = risk[i] * exposure[cell]
        moved, own_size = (change[sets.rows[i]] - growth * expected) * scale, expected + sets.weights[i]
        so_far, size = so_far * joins + moved, size * joins + own_size
        slope = _beyond(moved - shares[i] * so_far, _ROUNDING * (own_size + shares[i] * size)) * joins
        step = slope / (weights[i] + TINY)
        total += slope * step
        dip = _larger(dip * joins, -step) + shares[i] * step
        sums[cell], sizes[cell], dips[cell] = so_far, size, dip
    return total


@routine
def _solve_between_cells(sets: RiskSets, work: Array) -> tuple[float, float]:
    """The cells' part, and the deepest dip of `v` below the mean of a risk set."""
    shares, weights, sums, sizes, dips = work[_SHARE], work[_WEIGHT], work[_SUM], work[_SIZE], work[_DIP]
    total = so_far = size = dip = deepest = 0.0
    for c in range(len(sets.continues)):
        if not sets.continues[c]:
            if abs(so_far) > _UNBALANCED * size:
                return np.inf, np.inf
            so_far = size = dip = 0.0
        share, so_far, size = shares[sets.starts[c]], so_far + sums[c], size + sizes[c]
        slope = _beyond(sums[c] - share * so_far, _ROUNDING * (sizes[c] + share * size)) * sets.continues[c]
        step = slope / (weights[sets.starts[c]] + TINY)
        total += slope * step
        before = _larger(dip, dips[c] - step)  # under Efron's rule, a term's mean lies between these two
        dip = before + share * step
        deepest = _larger(deepest, _larger(before, dip))
    return (total, deepest) if abs(so_far) <= _UNBALANCED * size else (np.inf, np.inf)


@routine
def _chi_square(sets: RiskSets, change: Array, growth: float, scale: float, work: Array) -> tuple[float, float]:
    """After `_hazards`. It comes with the deepest dip."""
    _weigh_contrasts(sets, work)
    within = _solve_within_cells(sets, change, growth, scale, work)
    between, dip = _solve_between_cells(sets, work)
    return within + between, dip


@kernel
def chi_squares(sets: RiskSets, eta: Array, change: Array, growth: Array, over: Array, out: Array, work: Array) -> None:
    """For each point, a bound on the gap if the slopes move by `(change - growth * expected) / over`.

    A dual point is feasible if it comes from some probabilities on each risk set, and the gap is then at most their
    relative entropy to the fit's. If the Hessian times `v` is the change, the fit's times `1 + v - mean(v)` will do.
    Chi-square bounds their entropy. It is infinite if there is no `v`, or if that dips more than 1 below some mean.
    """
    for point in range(len(eta)):
        _hazards(sets, eta[point], work)
        total, dip = _chi_square(sets, change[point], growth[point], 1 / over[point], work)
        out[point] = total if dip <= 1 else np.inf


@kernel
def _towards_zero(sets: RiskSets, eta: Array, at_zero: float, sums: Array, derivative: Array, work: Array) -> None:
    for point in range(len(eta)):
        _sum_up(sets, eta[point], at_zero, sums[point], work)
        _slopes(sets, np.float64(1), work, derivative[point, 0])
        sums[point, 3], sums[point, 4] = _chi_square(sets, derivative[point, 0], np.float64(0), np.float64(-1), work)


def towards_zero(sets: RiskSets, eta: Array, at_zero: float) -> tuple[Evaluated, Array, Array]:
    """With the partial likelihood's own derivative, and the chi-square and the dip of a change from that to zero."""
    sums, derivative = np.empty((len(eta), 5)), np.empty((len(eta), 1, eta.shape[1]))
    _towards_zero(sets, eta, at_zero, sums, derivative, sets.workspace())
    return Evaluated(sums[:, 0], sums[:, 1], sums[:, 2], derivative), sums[:, 3], sums[:, 4]
