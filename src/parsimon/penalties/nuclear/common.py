"""What the solvers share: the duality gap, the schedule of alphas and the guess at the next solution."""

import math
from contextlib import AbstractContextManager, nullcontext

import numpy as np

from parsimon.runtime.threads import serial_blas
from parsimon.runtime.types import Array

DEFAULT_TOLERANCE = 1e-8  # of the empty model's loss
_SMALL_NUMBERS = 250_000
_STAGE = 0.3  # the largest fall in alpha that a warm start is trusted to bridge


def blas_for(numbers: int) -> AbstractContextManager[None]:
    """One BLAS thread for a matrix with few entries, where a second costs more than it gives."""
    return serial_blas() if numbers < _SMALL_NUMBERS else nullcontext()


def duality_gap(alpha: float, loss: float, nuclear: float, alignment: float, spectral: float) -> float:
    """The gap of least squares at the dual point made by shrinking the residual until it is feasible.

    With `Z` minus the loss's gradient at `B`, `alignment` is `<Z, B>`. `nuclear` and `spectral` bound the norms of `B`
    and of `Z` from above.
    """
    scale = alpha / spectral if spectral > alpha else 1.0
    return max(0.0, float((1 - scale) ** 2 * loss + alpha * nuclear - scale * alignment))


def stages(start: float, alpha: float) -> list[float]:
    """The alphas to pass through on the way down from `start`, both ends left out."""
    count = math.ceil(math.log(alpha / start) / math.log(_STAGE)) if 0 < alpha < start else 0
    return [start * (alpha / start) ** (i / count) for i in range(1, count)]


def extrapolate(alphas: list[float], solutions: Array, alpha: float) -> Array:
    """The polynomial through the rows of `solutions`. While the rank stays, the path is smooth."""
    weights = [math.prod((alpha - other) / (node - other) for other in alphas if other != node) for node in alphas]
    return np.array(weights) @ solutions
