"""Linear systems that may be singular."""

import numpy as np
from scipy.linalg import cho_solve

from parsimon.runtime.types import Array


def solve_semidefinite(matrix: Array, right: Array) -> Array:
    """A solution of `matrix @ x = right`; where there are many, the least once the diagonal is scaled to one."""
    if len(matrix) <= 1:
        return right / matrix[0, 0] if len(matrix) and matrix[0, 0] > 0 else np.zeros(right.shape)
    scale = 1 / np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), np.inf))
    scaled, right = matrix * scale * scale[:, None], (right.T * scale).T
    try:
        factor = np.linalg.cholesky(scaled)
        if factor.diagonal().min() > 1e-5:
            return (cho_solve((factor.T, False), right, check_finite=False).T * scale).T
    except np.linalg.LinAlgError:
        pass
    values, vectors = np.linalg.eigh(scaled)
    kept = values > 1e-14 * values[-1]
    return (((vectors[:, kept] / values[kept]) @ (vectors[:, kept].T @ right)).T * scale).T
