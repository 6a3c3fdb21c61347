"""A matrix of low rank, held as its singular value decomposition."""

from typing import NamedTuple

import numpy as np

from parsimon.runtime.threads import slices
from parsimon.runtime.types import EPS, Array, Indices

_CACHED_NUMBERS = 1 << 16


class Factors(NamedTuple):
    """`left @ diag(values) @ right.T`, with orthonormal columns and positive descending values."""

    left: Array
    values: Array
    right: Array

    @classmethod
    def zero(cls, shape: tuple[int, int]) -> "Factors":
        return cls(np.zeros((shape[0], 0)), np.zeros(0), np.zeros((shape[1], 0)))

    @classmethod
    def of(cls, matrix: Array) -> "Factors":
        """The factors of a dense matrix, without the singular values that are only rounding."""
        left, values, right = decompose(matrix)
        rank = np.count_nonzero(values > (8 + max(matrix.shape)) * EPS * values[:1])
        return cls(left[:, :rank], values[:rank], right[:, :rank])

    @property
    def rank(self) -> int:
        return len(self.values)

    def within(self, left_basis: Array, right_basis: Array) -> "Factors":
        """The factors of `left_basis @ self @ right_basis.T`, for orthonormal bases."""
        return Factors(left_basis @ self.left, self.values, right_basis @ self.right)

    def dense(self) -> Array:
        return (self.left * self.values) @ self.right.T

    def at(self, rows: Indices, columns: Indices) -> Array:
        """The entries `(rows[k], columns[k])`, without forming the matrix."""
        left, right = np.ascontiguousarray(self.left * self.values), np.ascontiguousarray(self.right)
        out = np.empty(len(rows))
        for part in slices(len(rows), _CACHED_NUMBERS // max(1, self.rank)):
            out[part] = np.einsum("ij,ij->i", left.take(rows[part], 0), right.take(columns[part], 0))
        return out


def decompose(matrix: Array) -> tuple[Array, Array, Array]:
    """The thin singular value decomposition, with both sets of vectors in columns."""
    try:
        left, values, right = np.linalg.svd(matrix, full_matrices=False)
    except np.linalg.LinAlgError:  # divide and conquer can fail on clustered values, which are the rule here
        from scipy.linalg import svd

        left, values, right = svd(matrix, full_matrices=False, lapack_driver="gesvd")
    return left, values, right.T


def spectral_norm(matrix: Array) -> float:
    largest = np.abs(matrix).max(initial=0.0)
    if largest == 0:
        return 0.0
    tall = (matrix if matrix.shape[0] >= matrix.shape[1] else matrix.T) / largest
    return float(largest * np.sqrt(np.linalg.eigvalsh(tall.T @ tall)[-1]))
