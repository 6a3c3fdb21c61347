"""A matrix of low rank, held as its singular value decomposition."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from parsimon.numerics.tolerances import SUM_ROUNDING
from parsimon.runtime.threads import serial_blas, slices
from parsimon.runtime.types import EPS, Array, Indices

_CACHED_NUMBERS = 1 << 16
_SMALL_SIDE = 40  # up to this, a whole decomposition costs less than finding the rank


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

    @classmethod
    def of_product(cls, left: Array, values: Array, right: Array) -> "Factors":
        """The factors of `left @ diag(values) @ right.T`, whatever its sides and values."""
        (left, left_root), (right, right_root) = np.linalg.qr(left), np.linalg.qr(right)
        return cls.of(left_root * values @ right_root.T).within(left, right)

    @property
    def rank(self) -> int:
        return len(self.values)

    def within(self, left_basis: Array, right_basis: Array) -> "Factors":
        """The factors of `left_basis @ self @ right_basis.T`, for orthonormal bases."""
        return Factors(left_basis @ self.left, self.values, right_basis @ self.right)

    def truncated(self, rank: int) -> "Factors":
        return Factors(self.left[:, :rank], self.values[:rank], self.right[:, :rank])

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


def nuclear_norm(matrix: Array) -> float:
    """A large matrix of low rank is first compressed to the span of a few columns, if that loses only rounding."""
    largest = np.abs(matrix).max(initial=0.0)
    if min(matrix.shape) > _SMALL_SIDE and 0 < largest < np.inf:
        tall = (matrix if matrix.shape[0] >= matrix.shape[1] else matrix.T) / largest
        gram = tall.T @ tall
        with serial_blas():  # SciPy's threads would fight NumPy's
            _, pivots, rank, _ = lapack.dpstrf(gram)
        if 3 * rank < len(pivots):
            span = np.linalg.qr(tall[:, pivots[:rank] - 1])[0]
            core = span.T @ tall
            if np.linalg.norm(tall - span @ core) <= SUM_ROUNDING * np.linalg.norm(core):
                return float(largest * np.linalg.svd(core, compute_uv=False).sum())
    return float(np.linalg.svd(matrix, compute_uv=False).sum())


def spectral_norm(matrix: Array) -> float:
    largest = np.abs(matrix).max(initial=0.0)
    if largest == 0:
        return 0.0
    tall = (matrix if matrix.shape[0] >= matrix.shape[1] else matrix.T) / largest
    return float(largest * np.sqrt(np.linalg.eigvalsh(tall.T @ tall)[-1]))
