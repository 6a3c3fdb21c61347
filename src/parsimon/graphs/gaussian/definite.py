"""Determinants and inverses of positive definite matrices."""

from contextlib import nullcontext
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.linalg import lapack, solve_triangular

from parsimon.graphs.gaussian.pieces import components
from parsimon.runtime.errors import NoSolutionError
from parsimon.runtime.threads import checkpoint, serial_blas, slices
from parsimon.runtime.types import Array, Sparse

_PANEL = 1024
_UNTHREADED = 32  # LAPACK starts no threads for a matrix so small
_DENSE_SIZE = 400
_DOMINANCE_STEPS, _DOMINANT = 20, 0.999


def _factor(matrix: Array) -> bool:
    """Overwrite the lower triangle with its Cholesky factor, if there is one, in steps short enough to interrupt."""
    is_small = len(matrix) <= _UNTHREADED
    for panel in slices(len(matrix), _PANEL) if len(matrix) else ():
        first, last = panel.start, panel.stop
        if first:
            matrix[first:, panel] -= matrix[first:, :first] @ matrix[panel, :first].T
        with nullcontext() if is_small else serial_blas():  # SciPy's threads would only fight NumPy's
            upper, failure = lapack.get_lapack_funcs("potrf", dtype=matrix.dtype)(
                matrix[panel, panel].T, overwrite_a=True
            )
        if failure:
            return False
        matrix[panel, panel] = corner = upper.T
        if last < len(matrix):
            matrix[last:, panel] = solve_triangular(corner, matrix[last:, panel].T, lower=True, check_finite=False).T
    return bool(np.isfinite(matrix.diagonal()).all())


def log_determinant(matrix: Sparse, dtype: Any = float) -> float:
    """Minus infinity unless the matrix, which may also be dense, is positive definite."""
    total = 0.0
    # Eliminating variables with few neighbours, no two of them adjacent, keeps a sparse matrix sparse for a while.
    while sp.issparse(matrix) and (size := matrix.shape[0]) > _DENSE_SIZE and matrix.nnz < size**3 / 2e5:
        checkpoint()
        diagonal = matrix.diagonal()
        if not (diagonal > 0).all():
            return -np.inf
        priority = np.diff(matrix.indptr) + np.arange(size) * 0.6180339887 % 1
        is_chosen = np.minimum.reduceat(priority[matrix.indices], matrix.indptr[:-1]) == priority
        if is_chosen.sum() < size / 50:
            break
        rest = matrix[~is_chosen]
        links = rest[:, is_chosen]
        matrix = sp.csr_array(rest[:, ~is_chosen] - links @ sp.diags_array(1 / diagonal[is_chosen]) @ links.T)
        total += np.log(diagonal[is_chosen]).sum()
    dense = matrix.astype(dtype, copy=False).toarray() if sp.issparse(matrix) else matrix.copy()
    return float(total + 2 * np.log(dense.diagonal()).sum()) if _factor(dense) else -np.inf


def is_definite(matrix: Sparse, dtype: Any = float) -> bool:
    """It is, if some positive weights for the columns make it diagonally dominant. A few are tried before a factor."""
    if matrix.nnz < matrix.shape[0] ** 3 / 2e4 and ((diagonal := matrix.diagonal()) > 0).all():
        sizes = abs(matrix)
        weights = start = 1 / np.sqrt(diagonal)
        for _ in range(_DOMINANCE_STEPS):
            others = sizes @ weights / diagonal - weights
            if (others < _DOMINANT * weights).all():
                return True
            weights = start + others
    return log_determinant(matrix, dtype) > -np.inf


def invert(matrix: Array) -> Array | None:
    """The exactly symmetric inverse, or None unless the matrix is positive definite. `matrix` is used up."""
    if not _factor(matrix):
        return None
    inverse = lapack.dpotri(matrix.T, overwrite_c=True)[0].T
    for panel in slices(len(inverse), _PANEL):  # LAPACK fills one triangle
        inverse[: panel.start, panel] = inverse[panel, : panel.start].T
        corner = np.tril(inverse[panel, panel])
        inverse[panel, panel] = corner + np.tril(corner, -1).T
    return inverse


def inverse_of(precision: Sparse) -> Array:
    """A piece at a time."""
    parts = components(precision)
    covariance = np.zeros(precision.shape if len(parts) > 1 else 0)
    for part in parts:
        if (inverse := invert(precision[part][:, part].toarray())) is None:
            raise NoSolutionError("The precision matrix is singular to rounding, or indefinite.")
        if len(parts) == 1:
            return inverse
        covariance[np.ix_(part, part)] = inverse
    return covariance
