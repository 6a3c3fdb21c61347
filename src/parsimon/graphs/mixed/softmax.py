"""Softmax and entropy over many rows."""

import math

from parsimon.numerics.elementary import exp, log
from parsimon.numerics.tolerances import TINY
from parsimon.runtime.jit import helper, kernel, span
from parsimon.runtime.types import Array

_LARGEST = 600.0


@kernel
def softmax_rows(logits: Array, weights: Array, shift: Array, total: Array) -> float:
    """Turn (nodes, levels - 1, rows) logits against a first level into probabilities, in place.

    Returns the weighted sum of the logs of the normalisers.
    """
    result, n = 0.0, len(weights)
    for node in range(len(logits)):
        shift[:], total[:], large = 0.0, 1.0, 0
        for level in range(logits.shape[1]):
            for i in span(0, n):
                large += logits[node, level, i] > _LARGEST
        for i in range(n if large else 0):
            for level in range(logits.shape[1]):
                shift[i] = max(shift[i], logits[node, level, i])
            total[i] = math.exp(-shift[i])
        for level in range(logits.shape[1]):
            row = logits[node, level]
            for i in span(0, n):
                row[i] = exp(row[i] - shift[i])
                total[i] += row[i]
        own = 0.0
        for i in span(0, n):
            own += weights[i] * (shift[i] + log(total[i]))
            total[i] = 1 / total[i]
        for level in range(logits.shape[1]):
            row = logits[node, level]
            for i in span(0, n):
                row[i] *= total[i]
        result += own
    return result


@helper
def _entropy(shares: Array, weights: Array) -> float:
    total = 0.0
    for i in span(0, len(weights)):
        share = shares[i] if shares[i] > TINY else TINY
        total -= weights[i] * share * log(share)
    return total


@kernel
def mixture_entropy(
    fitted: Array, kept: Array, added: Array, observed: Array, factor: float, weights: Array, scratch: Array
) -> float:
    """The weighted entropy of `factor * (kept * fitted + added) + (1 - factor) * observed`, first levels included."""
    result, mixed, first = 0.0, scratch[0], scratch[1]
    for node in range(len(fitted)):
        first[:] = 1.0
        for level in range(fitted.shape[1]):
            slope, constant = factor * kept[node], factor * added[node, level]
            for i in span(0, len(weights)):
                mixed[i] = slope * fitted[node, level, i] + constant + (1 - factor) * observed[node, level, i]
                first[i] -= mixed[i]
            result += _entropy(mixed, weights)
        result += _entropy(first, weights)
    return result
