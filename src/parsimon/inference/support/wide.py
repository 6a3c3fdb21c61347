"""A part with thousands of columns, such as a text column's levels, in the few directions that matter to a pool.

Least squares sees the part only through the projections on it of the responses and of the pool's other columns. The
rest of its span is orthogonal to all of those. That rest changes no fit, and only counts in the part's rank.
"""

from typing import NamedTuple

import numpy as np

from parsimon.engine.arrow import SparseFactor
from parsimon.numerics.tolerances import TINY
from parsimon.runtime.types import Array, Sparse

_DEPENDENT = 1e-12  # on a unit diagonal: a projection that the others give but for rounding


class Narrowed(NamedTuple):
    basis: Array  # (coefficients, directions): orthonormal under the part's Gram matrix
    hidden: int  # the rank of the rest


def narrow(gram: Sparse, cross: Array, size: int) -> Narrowed:
    """The part has the last `size` positions of these normal equations."""
    square, products = gram[-size:, -size:], np.hstack([gram[-size:, :-size].toarray(), cross[-size:]])
    factor = SparseFactor(square)
    coefs = factor.solve(products)
    coefs /= np.sqrt(np.maximum((coefs * products).sum(axis=0), TINY))
    sizes, vectors = np.linalg.eigh(coefs.T @ (square @ coefs))
    is_kept = sizes >= min(_DEPENDENT, sizes[-1])
    basis = coefs @ vectors[:, is_kept] / np.sqrt(np.maximum(sizes[is_kept], _DEPENDENT))
    return Narrowed(basis, max(factor.rank - basis.shape[1], 0))
