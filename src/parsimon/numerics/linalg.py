"""Linear systems that may be singular."""

import numpy as np
from scipy.linalg import lapack, solve_triangular

from parsimon.numerics.tolerances import SINGULAR, TINY
from parsimon.runtime.types import Array

_DEPENDENT = 1e-11  # a column with less of its squared length to itself is a combination of the others
_SAFE_PIVOT = 1e-5  # on a unit diagonal: below this, a Cholesky factor may hide a null space
_NULL = 1e-14  # of the largest eigenvalue: a smaller one is rounding


def null_vectors(gram: Array, floors: Array | float = 0.0) -> Array:
    """A basis of the null space of a Gram matrix. A diagonal entry at or below its floor counts as zero."""
    if not len(gram):
        return np.empty((0, 0))
    is_real = gram.diagonal() > floors
    scale = np.where(is_real, 1 / np.sqrt(np.where(is_real, gram.diagonal(), 1.0)), 0.0)
    factor, pivots, rank, _ = lapack.dpstrf(gram * scale * scale[:, None], tol=_DEPENDENT)
    null = np.zeros((len(gram), len(gram) - rank))
    null[pivots[rank:] - 1] = np.eye(len(gram) - rank)
    if rank:
        null[pivots[:rank] - 1] = -solve_triangular(factor[:rank, :rank], factor[:rank, rank:])
    return null * np.where(is_real, scale, 1.0)[:, None]


def solve_definite(matrix: Array, right: Array) -> Array:
    """For a Newton step. The matrix is overwritten, and damped as far as its factorisation needs."""
    diagonal, damping = matrix.diagonal().copy(), SINGULAR
    sizes = np.abs(diagonal) + 1e-15 * diagonal.max(initial=0)
    while True:
        matrix.flat[:: len(matrix) + 1] = diagonal + damping * sizes + TINY
        try:
            return lapack.dpotrs(np.linalg.cholesky(matrix).T, right)[0] if right.size else right
        except np.linalg.LinAlgError:
            if damping > 1e3:
                return np.zeros(right.shape)
            damping *= 100


def solve_semidefinite(matrix: Array, right: Array) -> Array:
    """A solution of `matrix @ x = right`; where there are many, the least once the diagonal is scaled to one."""
    if len(matrix) <= 1 or not right.size:
        return right / matrix[0, 0] if len(matrix) and matrix[0, 0] > 0 else np.zeros(right.shape)
    scale = 1 / np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), np.inf))
    scaled, right = matrix * scale * scale[:, None], (right.T * scale).T
    try:
        factor = np.linalg.cholesky(scaled)
        if factor.diagonal().min() > _SAFE_PIVOT:
            return (lapack.dpotrs(factor.T, right)[0].T * scale).T
    except np.linalg.LinAlgError:
        pass
    values, vectors = np.linalg.eigh(scaled)
    kept = values > _NULL * values[-1]
    return (((vectors[:, kept] / values[kept]) @ (vectors[:, kept].T @ right)).T * scale).T
