"""How large noise gets: its level in a signal, and the upper quantile of a norm of it."""

import math
from collections.abc import Callable

import numpy as np
from scipy.special import ndtri

from parsimon.runtime.types import Array

_DRAWS = 24
_TRIM = 4.5  # standard deviations


def noise_level(differences: Array, values: Array) -> float:
    """From differences of `values`, scaled to the noise's variance. The few that span a change are left out."""
    sizes = np.abs(differences)
    floor = 1e-12 * float(np.abs(values).max(initial=0)) + 1e-300
    if not len(sizes):
        return math.inf
    if (typical := np.median(sizes) / ndtri(0.75)) > floor:  # else most values are tied, and the median says nothing
        sizes = sizes[sizes <= _TRIM * typical]
    return max(math.sqrt(np.mean(sizes**2)), floor)


def upper_quantile(draw: Callable[[np.random.Generator], float], tail: float) -> float:
    """Of a maximum, from a Gumbel law fitted to a few draws. The draws are the same in every call."""
    rng = np.random.default_rng(0)
    draws = np.array([draw(rng) for _ in range(_DRAWS)])
    reach = (-math.log(-math.log1p(-tail)) - np.euler_gamma) * math.sqrt(6) / math.pi
    return float(draws.mean() + reach * draws.std(ddof=1) * math.sqrt(1 + 1 / _DRAWS)) * (1 + 1e-9)


def flips(rng: np.random.Generator, counts: Array) -> Array:
    """Random signs, which turn residuals into noise like them. A repeated row gets the size of their mean."""
    return (2.0 * rng.integers(2, size=counts.shape) - 1) / np.sqrt(counts)
