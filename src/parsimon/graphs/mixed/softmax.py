"""Softmax and entropy over many rows. The system's exp and log do not vectorise, and would be most of a fit's time."""

import math

import numpy as np

from parsimon.runtime.jit import helper, kernel, span
from parsimon.runtime.types import Array

_LOG_2 = math.log(2)
_ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_EXP_SERIES = tuple(1 / math.factorial(k) for k in range(1, 13))
_ATANH_SERIES = tuple(2 / k for k in range(1, 25, 2))
_LARGEST = 600.0


@helper
def _series(c: tuple[float, ...], x: float) -> float:
    """A polynomial with 12 coefficients, by Estrin's scheme: Horner's would wait on one long chain."""
    square = x * x
    low = c[0] + c[1] * x + square * (c[2] + c[3] * x)
    middle = c[4] + c[5] * x + square * (c[6] + c[7] * x)
    high = c[8] + c[9] * x + square * (c[10] + c[11] * x)
    return low + square * square * (middle + square * square * high)


@helper
def _exp(x: float) -> float:
    """For x of at most 700."""
    x = x if x > -700.0 else -700.0
    power = np.rint(x * (1 / _LOG_2))
    rest = x - power * _LOG_2
    return (1 + rest * _series(_EXP_SERIES, rest)) * np.int64((np.int64(np.int32(power)) + 1023) << 52).view(np.float64)


@helper
def _log(x: float) -> float:
    """For a normal, positive x."""
    bits = np.float64(x).view(np.int64)
    power = (bits - _ROOT_HALF_BITS) >> 52
    rest = np.int64(bits - (power << 52)).view(np.float64)
    ratio = (rest - 1) / (rest + 1)
    return _series(_ATANH_SERIES, ratio * ratio) * ratio + np.int32(power) * _LOG_2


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
                row[i] = _exp(row[i] - shift[i])
                total[i] += row[i]
        own = 0.0
        for i in span(0, n):
            own += weights[i] * (shift[i] + _log(total[i]))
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
        share = shares[i] if shares[i] > 1e-300 else 1e-300
        total -= weights[i] * share * _log(share)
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
