"""Single passes over a large symmetric matrix, which NumPy would do in several and with copies."""

import math

import numpy as np

from parsimon.graphs.gaussian.state import RowMatrix, Thresholds
from parsimon.numerics.cholesky import add_rows
from parsimon.runtime.jit import helper, kernel, span
from parsimon.runtime.types import Array, Indices

_TILE = 64


@kernel
def scale_symmetric(matrix: Array, scale: Array, out: Array) -> float:
    """Write `matrix`, symmetrised and scaled on both sides, to `out`, which may be itself.

    Returns the sum of the squares of what was not symmetric, which is NaN if any entry is not finite.
    """
    size, squares = len(scale), 0.0
    for top in range(0, size, _TILE):
        for left in range(top, size, _TILE):
            for i in span(top, min(top + _TILE, size)):
                for j in span(max(left, i), min(left + _TILE, size)):
                    upper, lower, factor = matrix[i, j], matrix[j, i], scale[i] * scale[j]
                    squares += ((upper - lower) * factor) ** 2
                    out[i, j] = out[j, i] = (upper + lower) * factor / 2
    return squares


@helper
def _root(parents: Indices, node: int) -> int:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@helper
def _end_if_above(norms: Array, own: float, unit: Array, weights: Array, left: int) -> int:
    """Where the tile that starts at `left` ends, or 0 if no norm in it passes its threshold. This loop vectorises."""
    found, right = 0, min(left + _TILE, len(unit))
    for h in span(left, right):
        found += abs(norms[h]) > own * unit[h] * weights[h]
    return right if found else 0


@kernel
def link_components(norms: Array, thresholds: Thresholds, labels: Indices) -> None:
    """Label each node by the first of its component, in the graph of the norms that pass their thresholds."""
    _, unit, weights = thresholds
    size = len(unit)
    for g in range(size):
        labels[g] = g
    for g in range(size):
        row, own = weights[min(g, len(weights) - 1)], unit[g]
        for left in range(g + 1, size, _TILE):
            for h in range(left, _end_if_above(norms[g], own, unit, row, left)):
                if abs(norms[g, h]) > own * unit[h] * row[h] and labels[g] != labels[h]:
                    first, second = _root(labels, g), _root(labels, h)
                    labels[max(first, second)] = min(first, second)
    for g in range(size):
        labels[g] = _root(labels, g)


@kernel
def largest_ratio(norms: Array, thresholds: Thresholds) -> float:
    """Of norm to threshold, over the pairs with a positive threshold."""
    _, unit, weights = thresholds
    best = 0.0
    for g in range(len(unit)):
        row = weights[min(g, len(weights) - 1)]
        for left in range(g + 1, len(unit), _TILE):
            for h in range(left, _end_if_above(norms[g], best * unit[g], unit, row, left)):
                if row[h] > 0:
                    best = max(best, abs(norms[g, h]) / (unit[g] * unit[h] * row[h]))
    return best


@kernel
def add_submatrix(source: Array, taken: Indices, amount: float, out: Array, placed: Indices) -> None:
    """`out[placed][:, placed] += amount * source[taken][:, taken]`."""
    for a in range(len(taken)):
        for b in range(len(taken)):
            out[placed[a], placed[b]] += amount * source[taken[a], taken[b]]


@kernel
def move_towards(dual: Array, sample: Array, share: float) -> None:
    """Leave this share of its distance from the sample."""
    for i in range(len(dual)):
        for j in span(0, len(dual)):
            dual[i, j] = sample[i, j] + share * (dual[i, j] - sample[i, j])


@kernel
def clip_to_thresholds(dual: Array, sample: Array, thresholds: Thresholds, precision: RowMatrix) -> float:
    """Move each entry off the diagonal to within its threshold of the sample's, and on an edge to the threshold.

    Nodes are single variables. Returns at least the sum of the squares of the entries.
    """
    (_, unit, weights), squares = thresholds, 0.0
    for i in range(len(unit)):
        row, diagonal = weights[min(i, len(weights) - 1)], dual[i, i]
        for j in span(0, len(unit)):
            limit = (unit[i] * unit[j]) * row[j]
            low, high, value = sample[i, j] - limit, sample[i, j] + limit, dual[i, j]
            value = low if value < low else value
            dual[i, j] = value = high if value > high else value
            squares += value * value
        for a in range(precision.starts[i], precision.starts[i + 1]):
            k = precision.columns[a]
            dual[i, k] = value = sample[i, k] + math.copysign((unit[i] * unit[k]) * row[k], precision.values[a])
            squares += value * value if k != i else 0.0
        dual[i, i] = diagonal
    return squares


@kernel
def join_regressions(regressions: RowMatrix, residual: Array, mirrored: RowMatrix, out: RowMatrix, row: Array) -> None:
    """Write the precision matrix of single variables to `out`, in order. `row` and `mirrored.starts` are zero."""
    size, ends = len(residual), mirrored.starts
    for a in range(regressions.starts[size]):
        ends[regressions.columns[a] + 1] += 1
    for i in range(size):
        ends[i + 1] += ends[i] + 1  # with room for the diagonal
    for i in range(size):
        mirrored.columns[ends[i]], mirrored.values[ends[i]] = i, 0.5 / residual[i]
        ends[i] += 1
        for a in range(regressions.starts[i], regressions.starts[i + 1]):
            k = regressions.columns[a]
            mirrored.columns[ends[k]], mirrored.values[ends[k]] = i, regressions.values[a] / (-2 * residual[i])
            ends[k] += 1
    count = first = 0
    for i in range(size):
        own = range(regressions.starts[i], regressions.starts[i + 1])
        for a in own:
            row[regressions.columns[a]] = regressions.values[a] / (-2 * residual[i])
        row[i] = 0.5 / residual[i]
        for a in range(first, ends[i]):
            half, other = mirrored.values[a], row[mirrored.columns[a]]
            out.columns[count], out.values[count] = mirrored.columns[a], half + other
            count += half != 0 and other != 0 and half + other != 0
        for a in own:
            row[regressions.columns[a]] = 0.0
        row[i], out.starts[i + 1], first = 0.0, count, ends[i]


@kernel
def distance_from_inverse(precision: RowMatrix, dual: Array, first: int, last: int, scratch: Array) -> float:
    """The squared norm of these rows of `precision @ dual - I`."""
    squares = 0.0
    for i in range(first, last):
        start, end = precision.starts[i], precision.starts[i + 1]
        scratch[:] = 0.0
        scratch[i] = -1.0
        add_rows(dual, precision.columns[start:end], precision.values[start:end], end - start, scratch)
        for j in span(0, len(scratch)):
            squares += np.float64(scratch[j]) ** 2
    return squares if squares == squares else math.inf
