"""Ruling columns out for a whole stretch of the path, at the price of a few products with X.

Divided by alpha, the dual points of a stretch lie near a polynomial curve. The products of a column with the curve's
few coefficients give its gradient all along it, to within the column's size times the distance from the curve. A
column that cannot enter even so has no part in any gap. The few others are multiplied out in full.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from parsimon.data.design import Design
from parsimon.data.matrix import Matrix
from parsimon.runtime.types import Array, Indices, Mask

FEW_TERMS, _MANY_TERMS = 4, 8
_LEAST_WORK = 2e6  # multiplications in the full product, below which it is the quicker
_LEAST_WIDTH = 150  # entries in a row: with fewer, fitting the curve costs as much as the product
_SPARSE_COST = 6  # of a stored entry, in dense ones
_CLOSE_ENOUGH = 0.3  # of the threshold: with a typical error above this, more terms save more than they cost
_MOST_SUSPECTS = 0.4  # of the columns: past it, gathering them costs more than the full product
_ROUNDING = 1e-11  # of a dual point's size, for each unit of a column's: more than the products leave


class Screen(NamedTuple):
    """What the penalty says of a stretch."""

    alphas: Array
    threshold: float
    may_enter: Callable[[Array, Array], Mask]  # at alpha 1, given the least and the greatest that each gradient can be


class Outlook(NamedTuple):
    """The gradients of a stretch in all coefficients: exact at `seen`, and elsewhere estimates."""

    seen: Indices  # the working set comes first
    mixes: Array  # (points, terms)
    products: Array  # (terms, coefficients)

    def gradient(self, point: int, exact: Array) -> Array:
        gradient = self.mixes[point] @ self.products
        gradient[self.seen] = exact
        return gradient


@cache
def _polynomials(points: int) -> Array:
    """Orthonormal columns of rising degree, the first of them constant."""
    return np.linalg.qr(np.polynomial.legendre.legvander(np.linspace(-1, 1, points), _MANY_TERMS - 1))[0]


class Curve(NamedTuple):
    """`basis @ terms` is near each of some points."""

    basis: Array
    terms: Array
    errors: Array  # how near, as the matrix measures lengths

    @classmethod
    def through(cls, points: Array, count: int, matrix: Matrix) -> "Curve":
        """Each point has a value for each row of the matrix, in each of its outputs."""

        def lengths(vectors: Array) -> Array:
            return matrix.lengths(vectors.reshape(-1, matrix.shape[0])).reshape(len(vectors), -1).max(axis=1)

        basis = _polynomials(len(points))[:, :count].copy()
        terms = basis.T @ points
        misses = basis @ terms
        misses -= points
        return cls(basis, terms, lengths(misses) + _ROUNDING * lengths(terms).max())


def screened(design: Design, coords: Indices, dual: Array, screen: Screen) -> Outlook | None:
    """None where the full product is the quicker."""
    points, alphas = len(dual), screen.alphas[:, None]
    entries = design.matrix.entries * (_SPARSE_COST if design.matrix.is_sparse else 1)
    if points <= _MANY_TERMS or points * entries < _LEAST_WORK or entries < _LEAST_WIDTH * dual.shape[2]:
        return None
    flat, spreads = dual.reshape(points, -1) / alphas, design.spreads
    for terms in (FEW_TERMS, _MANY_TERMS):
        basis, curve, errors = Curve.through(flat, terms, design.matrix)
        error = errors.max()
        if error * design.typical_spread <= _CLOSE_ENOUGH * screen.threshold or points < 2 * _MANY_TERMS:
            break
    products = design.correlate(curve.reshape(terms, *dual.shape[1:]))
    centre = basis[0, 0] * products[0]
    reach = np.abs(basis[:, 1:]).max(axis=0) @ np.abs(products[1:]) + error * spreads
    is_suspect = screen.may_enter(centre - reach, centre + reach)
    is_suspect[coords] = False
    suspects = np.flatnonzero(is_suspect)
    if not (np.isfinite(reach).all() and len(suspects) <= _MOST_SUSPECTS * len(spreads)):
        return None
    return Outlook(np.concatenate([coords, suspects]), basis * alphas, products)
