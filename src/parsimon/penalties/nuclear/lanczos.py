"""The leading singular values of a sparse matrix, apart from known singular vectors.

A Ritz value is never too large, and no number of products proves that it is not too small. So the bound here is a
numerical one. Either the leading Ritz value has converged, or it is so far below the level asked about that a random
start would hide a larger one with probability under 1e-9 (Kuczynski and Wozniakowski, 1992).
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh_tridiagonal

from parsimon.penalties.nuclear.factors import Factors
from parsimon.runtime.threads import checkpoint
from parsimon.runtime.types import EPS, Array, Sparse

_RISK = 1e-9
_MOST_STEPS = 1000
_CHUNK = 10  # steps between looks at the Ritz values


class Leading(NamedTuple):
    bound: float  # on the largest singular value
    above: Factors  # Ritz triplets above the level


def leading(matrix: Sparse, known: Factors, level: float = 0.0, wanted: int = 0) -> Leading:
    """Lanczos on `matrix` with the span of `known` projected out of both sides.

    It runs to convergence, or until the bound is below `level`, or until it has a rough idea of up to `wanted` triplets
    above it.
    """
    if matrix.shape[0] < matrix.shape[1]:
        bound, (right, values, left) = leading(matrix.T, Factors(*known[::-1]), level, wanted)
        return Leading(bound, Factors(left, values, right))
    size, transposed = matrix.shape[1], matrix.T
    most, unit = min(size - known.rank, _MOST_STEPS), float(np.abs(matrix.data).max(initial=0.0))
    if most == 0 or unit == 0:
        return Leading(0.0, Factors.zero(matrix.shape))
    basis, diagonal, beside = np.empty((most, size)), np.zeros(most), np.zeros(most)
    target, evidence = (level / unit) ** 2, math.log(1.648 * math.sqrt(size) / _RISK)
    # A start that found one of several tied vectors has no part in the others, so each rank has its own.
    vector = _without(np.random.default_rng(known.rank).standard_normal(size), known.right)
    for count in range(1, most + 1):
        checkpoint()
        basis[count - 1] = vector / np.linalg.norm(vector)
        image = _without(matrix @ basis[count - 1], known.left) / unit
        vector = transposed @ image / unit
        vector -= (recent := basis[max(0, count - 2) : count]).T @ (recent @ vector)
        vector = _without(_without(vector, basis[:count].T), known.right)
        diagonal[count - 1], beside[count - 1] = image @ image, np.linalg.norm(vector)
        is_exhausted = count == most or beside[count - 1] <= 100 * EPS * max(diagonal.max(), EPS)
        if count % _CHUNK and not is_exhausted:
            continue
        top = (max(0, count - max(wanted, 1)), count - 1)
        squares, ritz = eigh_tridiagonal(diagonal[:count], beside[: count - 1], select="i", select_range=top)
        largest, errors = max(squares[-1], 0.0), beside[count - 1] * abs(ritz[-1])
        bound, shortfall = largest + errors[-1], (evidence / (2 * count - 1)) ** 2
        if largest < target * (1 - shortfall):
            bound = largest / (1 - shortfall)
            break
        is_rough = wanted and largest > target and np.all((errors < 0.1 * (largest - target))[squares > target])
        if is_exhausted or is_rough or errors[-1] <= max(1e-12 * largest, 1e-6 * (target - largest)):
            break
    right = basis[:count].T @ ritz[:, squares > target][:, ::-1][:, :wanted]
    image = _without(matrix @ right, known.left)
    above = Factors.of(image) if right.size else Factors.zero(image.shape)
    return Leading(unit * math.sqrt(bound), above._replace(right=right @ above.right))


def _without(vectors: Array, basis: Array) -> Array:
    return vectors - basis @ (basis.T @ vectors)
