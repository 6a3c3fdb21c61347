"""The leading singular values of a sparse matrix, apart from known singular vectors.

A Ritz value is never too large, and no number of products proves that it is not too small. So the bound here is a
numerical one. Either the leading Ritz value has converged, or it is so far below the level asked about that a random
start would hide a larger one with probability under 1e-9 (Kuczynski and Wozniakowski, 1992).
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh_tridiagonal

from parsimon.numerics.sparse import SparseRows
from parsimon.numerics.vectors import add, assign, dot
from parsimon.penalties.nuclear.factors import Factors
from parsimon.runtime.jit import kernel, routine, span
from parsimon.runtime.threads import checkpoint
from parsimon.runtime.types import EPS, Array, Sparse

_RISK = 1e-9
_MOST_STEPS = 1000
_CHUNK = 10  # steps between looks at the Ritz values


class Leading(NamedTuple):
    bound: float  # on the largest singular value
    above: Factors  # Ritz triplets above the level


class _Lanczos(NamedTuple):
    """Vectors are rows."""

    left: Array
    right: Array
    basis: Array
    diagonal: Array
    beside: Array
    image: Array  # scratch


@routine
def _multiply(rows: SparseRows, is_transposed: bool, unit: float, vector: Array, out: Array) -> None:
    for i in range(len(out)):
        out[i] = 0.0
    for row in range(len(rows.starts) - 1):
        if is_transposed:
            amount = vector[row]
            for entry in span(rows.starts[row], rows.starts[row + 1]):
                out[rows.indices[entry]] += amount * rows.data[entry]
        else:
            total = 0.0
            for entry in span(rows.starts[row], rows.starts[row + 1]):
                total += rows.data[entry] * vector[rows.indices[entry]]
            out[row] = total
    for i in range(len(out)):
        out[i] /= unit


@routine
def _remove(basis: Array, vector: Array) -> None:
    for k in range(len(basis)):
        add(-dot(basis[k], vector), basis[k], vector)


@kernel
def _extend(
    rows: SparseRows, is_by_column: bool, unit: float, state: _Lanczos, start: int, stop: int
) -> tuple[int, bool]:
    """Take the steps from `start` up to `stop`. Returns how many there are now, and whether they span all they can."""
    basis, image, largest = state.basis, state.image, EPS
    for i in range(start):
        largest = max(largest, state.diagonal[i])
    for i in range(start, stop):
        vector = basis[i + 1]
        _multiply(rows, is_by_column, unit, basis[i], image)
        _remove(state.left, image)
        _multiply(rows, not is_by_column, unit, image, vector)
        _remove(basis[max(0, i - 1) : i + 1], vector)
        _remove(basis[: i + 1], vector)
        _remove(state.right, vector)
        state.diagonal[i], state.beside[i] = dot(image, image), math.sqrt(dot(vector, vector))
        largest = max(largest, state.diagonal[i])
        if state.beside[i] <= 100 * EPS * largest:
            return i + 1, True
        assign(1 / state.beside[i], vector, vector)
    return stop, False


def leading(matrix: Sparse, known: Factors, level: float = 0.0, wanted: int = 0) -> Leading:
    """Lanczos on `matrix` with the span of `known` projected out of both sides.

    It runs to convergence, or until the bound is below `level`, or until it has a rough idea of up to `wanted` triplets
    above it.
    """
    if matrix.shape[0] < matrix.shape[1]:
        bound, (right, values, left) = leading(matrix.T, Factors(*known[::-1]), level, wanted)
        return Leading(bound, Factors(left, values, right))
    size, is_by_column = matrix.shape[1], matrix.format == "csc"
    most, unit = min(size - known.rank, _MOST_STEPS), float(np.abs(matrix.data).max(initial=0.0))
    if most == 0 or unit == 0:
        return Leading(0.0, Factors.zero(matrix.shape))
    rows = SparseRows.of(matrix if is_by_column else matrix.tocsr())
    left, right = np.ascontiguousarray(known.left.T), np.ascontiguousarray(known.right.T)
    basis, diagonal, beside = np.empty((most + 1, size)), np.zeros(most), np.zeros(most)
    state = _Lanczos(left, right, basis, diagonal, beside, np.empty(matrix.shape[0]))
    target, evidence = (level / unit) ** 2, math.log(1.648 * math.sqrt(size) / _RISK)
    # A start that found one of several tied vectors has no part in the others, so each rank has its own.
    vector = _without(np.random.default_rng(known.rank).standard_normal(size), known.right)
    basis[0], count = vector / np.linalg.norm(vector), 0
    while True:
        checkpoint()
        count, has_vanished = _extend(rows, is_by_column, unit, state, count, min(count + _CHUNK, most))
        is_exhausted = has_vanished or count == most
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
