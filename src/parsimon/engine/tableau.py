"""Simplex steps on a dense tableau, for a sum of terms that are each linear on both sides of a kink at zero.

At a vertex, as many terms are held at their kinks as there are unknowns, and the others are basic. The tableau has a
row for each held term: how every basic term moves with it. A step releases one held term, and goes along that edge
past any number of kinks, for as long as the sum falls (Barrodale and Roberts). The kink at which it stops is held.
"""

from typing import NamedTuple

import numpy as np

from parsimon.runtime.jit import helper, kernel, routine
from parsimon.runtime.types import Array, Indices

WORK_VECTORS = 7
_SLOPE_ROUNDING = 2e-14  # of the slope along an edge, where terms are in the units of y and weights sum to 1
_SLOPE_SLACK = 1e-10  # of a term's range of slopes
_LEAST_PIVOT = 1e-10  # a smaller entry may be the rounding of a zero


class Tableau(NamedTuple):
    matrix: Array  # (held, basic)
    held: Indices  # the term of each row
    basic: Indices  # the term of each column
    values: Array  # of the basic terms, perturbed so that none is zero
    exact: Array  # and without the perturbation
    low: Array  # each term's slope below its kink
    high: Array  # and above it
    metric: Array  # each term's weight in the length of an edge
    duals: Array  # each term's slope at the vertex, once the steps have ended
    work: Array
    order: Indices  # workspace


@helper
def _price(row: Array, slopes: Array, metric: Array) -> tuple[float, float]:
    """The basic terms' slope along an edge, and its squared length."""
    slope = length = 0.0
    for t in range(len(row)):
        slope += row[t] * slopes[t]
        length += row[t] * row[t] * metric[t]
    return slope, length


@helper
def _eliminate(row: Array, factor: float, pivot_row: Array, slopes: Array, metric: Array) -> tuple[float, float]:
    """Update a row, and price it in the same pass."""
    slope = length = 0.0
    for t in range(len(row)):
        entry = row[t] + factor * pivot_row[t]
        row[t] = entry
        slope += entry * slopes[t]
        length += entry * entry * metric[t]
    return slope, length


@routine
def _steepest_edge(tableau: Tableau, gradient: Array, lengths: Array) -> tuple[int, float]:
    """The held term to release, or -1 at the optimum, and how fast the sum falls as that term rises."""
    best, steepest, best_fall = -1, 0.0, 0.0
    for s in range(len(tableau.held)):
        term = tableau.held[s]
        low, high = tableau.low[term], tableau.high[term]
        fall = -gradient[s] - min(max(-gradient[s], low), high)
        if abs(fall) > _SLOPE_ROUNDING + _SLOPE_SLACK * (high - low):
            steepness = fall * fall / (lengths[s] + tableau.metric[term])
            if steepness > steepest:
                best, steepest, best_fall = s, steepness, fall
    return best, best_fall


@routine
def _last_kink(tableau: Tableau, row: Array, fall: float, jumps: Array) -> int:
    """The basic term at whose kink the sum stops falling, or -1: a weighted quantile, found by selection."""
    distances, rises, order = tableau.work[5], tableau.work[6], tableau.order
    count, direction, values = 0, np.sign(fall), tableau.values
    for t in range(len(row)):
        distances[t] = abs(values[t] / row[t])
        is_ahead = (values[t] > 0) != (direction * row[t] > 0)
        rises[t] = jumps[t] * abs(row[t]) if is_ahead & (abs(row[t]) > _LEAST_PIVOT) else 0.0
    for t in range(len(row)):
        order[count] = t
        count += rises[t] > 0
    found, left = -1, abs(fall)
    while count:
        trial = order[count // 2]
        distance, rise = distances[trial], 0.0
        for i in range(count):
            rise += rises[order[i]] * (distances[order[i]] <= distance)
        side = 1.0
        if rise >= left - _SLOPE_ROUNDING / 2:
            found, side = trial, -1.0
        else:
            left -= rise
        kept = 0
        for i in range(count):
            order[kept] = t = order[i]
            kept += side * (distances[t] - distance) > 0
        count = kept
    return found


@helper
def _move(values: Array, row: Array, stop: int) -> None:
    step = -values[stop] / row[stop]
    for t in range(len(row)):
        values[t] += step * row[t]
    values[stop] = step


@routine
def _read_terms(tableau: Tableau, slopes: Array, jumps: Array, metric: Array) -> None:
    for t in range(len(slopes)):
        term = tableau.basic[t]
        low, high = tableau.low[term], tableau.high[term]
        slopes[t] = high if tableau.values[t] > 0 else low
        jumps[t], metric[t] = high - low, tableau.metric[term]


@kernel
def descend(tableau: Tableau, most_steps: int) -> tuple[int, bool]:
    """Returns the steps taken, and whether they reached the optimum."""
    matrix, work, (rows, columns) = tableau.matrix, tableau.work, tableau.matrix.shape
    slopes, jumps, metric = work[0, :columns], work[1, :columns], work[2, :columns]
    gradient, lengths = work[3, :rows], work[4, :rows]
    _read_terms(tableau, slopes, jumps, metric)
    for s in range(rows):
        gradient[s], lengths[s] = _price(matrix[s], slopes, metric)
    steps = 0
    while True:
        released, fall = _steepest_edge(tableau, gradient, lengths)
        if released < 0 or steps == most_steps:
            break
        pivot_row = matrix[released]
        stop = _last_kink(tableau, pivot_row, fall, jumps)
        if stop < 0:  # the sum is bounded below, so this fall is rounding
            lengths[released] = np.inf
            continue
        steps += 1
        _move(tableau.values, pivot_row, stop)
        _move(tableau.exact, pivot_row, stop)
        tableau.held[released], tableau.basic[stop] = tableau.basic[stop], tableau.held[released]
        _read_terms(tableau, slopes, jumps, metric)
        reciprocal = 1 / pivot_row[stop]
        pivot_row[stop] = 1.0
        for t in range(columns):
            pivot_row[t] *= reciprocal
        for s in range(rows):
            if s != released:
                factor, matrix[s, stop] = matrix[s, stop], 0.0
                gradient[s], lengths[s] = _eliminate(matrix[s], -factor, pivot_row, slopes, metric)
        gradient[released], lengths[released] = _price(pivot_row, slopes, metric)
    for t in range(columns):
        tableau.duals[tableau.basic[t]] = slopes[t]
    for s in range(rows):
        term = tableau.held[s]
        tableau.duals[term] = min(max(-gradient[s], tableau.low[term]), tableau.high[term])
    return steps, released < 0
