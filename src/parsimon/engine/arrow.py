"""Hessians that are diagonal but for a few rows and columns, as the indicators of a text column make them.

A sparse factorisation of those takes time in proportion to the levels, and a dense one to their cube.
"""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import splu

from parsimon.data.block import Block, Curvature, scale_entries
from parsimon.quadratic.model import Model
from parsimon.runtime.types import Array, Sparse

MANY_LEVELS = 150  # with fewer, dense factorisations cost little
_RIDGE = 1e-11  # on a unit diagonal, so that dependent columns need no case of their own
_DEPENDENT = 1e-8  # a pivot below this is the ridge's alone


def is_arrow(block: Block) -> bool:
    """Whether the columns are many and, but for the fullest tenth, seldom share a row."""
    columns = block.columns
    if not block.is_sparse or (count := columns.shape[0]) < MANY_LEVELS:
        return False
    thin = columns[np.argsort(np.diff(columns.indptr), kind="stable")[: count - count // 10]]
    sharing = np.bincount(thin.indices)
    return bool(sharing @ (sharing - 1) <= count)


def sparse_gram(block: Block, curvature: Curvature) -> Sparse:
    """`block.gram(curvature)`, without its zeros."""
    columns, outputs = sp.csr_array(block.columns)[block.column_of], block.output_of
    gram = sp.coo_array(scale_entries(columns, curvature.own(), outputs) @ columns.T)
    gram.data *= outputs[gram.row] == outputs[gram.col]
    if curvature.coupling is None:
        return gram.tocsc()
    coupled = scale_entries(columns, curvature.coupling, outputs)
    across = sp.coo_array(coupled @ coupled.T)
    across.data *= outputs[across.row] != outputs[across.col]
    return sp.csc_array(gram - across)


class SparseFactor:
    """Of a sparse Gram matrix that may be singular."""

    def __init__(self, gram: Sparse) -> None:
        self._scale = 1 / np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), np.inf))
        scaled = gram * self._scale * self._scale[:, None] + _RIDGE * sp.eye_array(len(self._scale))
        self._factor = splu(sp.csc_array(scaled), diag_pivot_thresh=0.0, options={"SymmetricMode": True})

    @property
    def rank(self) -> int:
        return int(np.count_nonzero(self._factor.U.diagonal() > _DEPENDENT))

    def solve(self, right: Array) -> Array:
        return (self._factor.solve((right.T * self._scale).T).T * self._scale).T


def arrow_factor(model: Model) -> SparseFactor | None:
    """Of the model's Hessian, if it has this shape."""
    if model.block is None or model.curvature is None or not is_arrow(model.block):
        return None
    return SparseFactor(sparse_gram(model.block, model.curvature))
