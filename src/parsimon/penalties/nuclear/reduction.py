"""Least squares with many outputs, rotated so that the Gram matrix is diagonal and has no null space."""

from typing import NamedTuple

import numpy as np

from parsimon.penalties.nuclear.factors import decompose
from parsimon.runtime.types import EPS, Array

_WELL_CONDITIONED = 1e-5


class Reduction(NamedTuple):
    """The loss is `floor + ||target - roots[:, None] * (basis.T @ B)||^2 / 2`."""

    basis: Array
    roots: Array
    target: Array
    floor: float


def reduce_rows(X: Array, Y: Array) -> Reduction:
    """By a singular value decomposition, which keeps small directions accurate if the largest columns come first."""
    norms = np.linalg.norm(X, axis=0)
    order = np.argsort(-norms, kind="stable")
    right, roots, left = decompose(X[:, order].T)
    # A direction is rounding if it is small beside the columns that make it up, whatever the size of the others.
    noise = EPS * max(X.shape) * np.linalg.norm(right * norms[order, None], axis=0)
    kept = roots > np.maximum(noise, 4 * EPS * roots[:1])
    basis = np.empty((X.shape[1], np.count_nonzero(kept)))
    basis[order] = right[:, kept]
    target = left[:, kept].T @ Y
    return Reduction(basis, roots[kept], target, float(np.square(Y - left[:, kept] @ target).sum()) / 2)


def reduce_gram(gram: Array, cross: Array, constant: float) -> Reduction:
    values, basis = np.linalg.eigh(gram)
    if values[0] > _WELL_CONDITIONED * values[-1]:
        roots = np.sqrt(values)
        target = basis.T @ cross / roots[:, None]
    else:
        basis, roots, target, _ = reduce_rows(*_square_root(gram, cross))
    return Reduction(basis, roots, target, max(0.0, constant - float(np.vdot(target, target)) / 2))


def _square_root(gram: Array, cross: Array) -> tuple[Array, Array]:
    """Some X and Y with these products. The rank is judged on a unit diagonal, so that units do not decide it."""
    norms = np.sqrt(np.maximum(gram.diagonal(), 0))
    inverse = 1 / np.where(norms > 0, norms, np.inf)
    values, vectors = np.linalg.eigh(gram * inverse * inverse[:, None])
    kept = values > 8 * EPS * values[-1]
    roots, rows = np.sqrt(values[kept])[:, None], vectors[:, kept].T
    return roots * rows * norms, (rows * inverse) @ cross / roots
