"""How large noise gets: the upper quantile of a norm of it."""

import math
from collections.abc import Callable

import numpy as np

_DRAWS = 24


def upper_quantile(draw: Callable[[np.random.Generator], float], tail: float) -> float:
    """Of a maximum, from a Gumbel law fitted to a few draws. The draws are the same in every call."""
    rng = np.random.default_rng(0)
    draws = np.array([draw(rng) for _ in range(_DRAWS)])
    reach = (-math.log(-math.log1p(-tail)) - np.euler_gamma) * math.sqrt(6) / math.pi
    return float(draws.mean() + reach * draws.std(ddof=1) * math.sqrt(1 + 1 / _DRAWS)) * (1 + 1e-9)
