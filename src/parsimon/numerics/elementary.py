"""Exponentials and logarithms that vectorise. The system's do not, and take five times as long."""

import math

import numpy as np

from parsimon.runtime.jit import helper

_LOG_2 = math.log(2)
_ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_EXP_SERIES = tuple(1 / math.factorial(k) for k in range(1, 13))
_ATANH_SERIES = tuple(2 / k for k in range(1, 25, 2))
_ATANH_REST = 2 / 25, 2 / 27, 2 / 29


@helper
def _series(c: tuple[float, ...], x: float) -> float:
    """A polynomial with 12 coefficients, by Estrin's scheme: Horner's would wait on one long chain."""
    square = x * x
    low = c[0] + c[1] * x + square * (c[2] + c[3] * x)
    middle = c[4] + c[5] * x + square * (c[6] + c[7] * x)
    high = c[8] + c[9] * x + square * (c[10] + c[11] * x)
    return low + square * square * (middle + square * square * high)


@helper
def exp(x: float) -> float:
    """For x of at most 700."""
    x = x if x > -700.0 else -700.0
    power = np.rint(x * (1 / _LOG_2))
    rest = x - power * _LOG_2
    return (1 + rest * _series(_EXP_SERIES, rest)) * np.int64((np.int64(np.int32(power)) + 1023) << 52).view(np.float64)


@helper
def log(x: float) -> float:
    """For a normal, positive x."""
    bits = np.float64(x).view(np.int64)
    power = (bits - _ROOT_HALF_BITS) >> 52
    rest = np.int64(bits - (power << 52)).view(np.float64)
    ratio = (rest - 1) / (rest + 1)
    return _series(_ATANH_SERIES, ratio * ratio) * ratio + np.int32(power) * _LOG_2


@helper
def log_ratio(x: float) -> float:
    """The log of `(1 + x) / (1 - x)`, for x of at most a third."""
    square, c = x * x, _ATANH_REST
    twelfth = ((square * square) ** 2 * square * square) ** 2
    return x * (_series(_ATANH_SERIES, square) + twelfth * (c[0] + c[1] * square + c[2] * square * square))


@helper
def log1p(x: float) -> float:
    """For x of at least 0."""
    return x * (1 - x * (1 / 2 - x * (1 / 3 - x * (1 / 4 - x / 5)))) if x < 1e-3 else log(1 + x)


@helper
def expm1(x: float) -> float:
    """For x of at most 700."""
    return x * _series(_EXP_SERIES, x) if abs(x) < _LOG_2 / 2 else exp(x) - 1
