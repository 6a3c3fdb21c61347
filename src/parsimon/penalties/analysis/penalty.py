"""The generalized lasso: a penalty on `D @ coef`."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from parsimon.data.layout import Layout
from parsimon.numerics.subspace import simple_rows
from parsimon.penalties.base import Coefficients, Penalty, Term
from parsimon.penalties.differences.structure import Structure
from parsimon.penalties.differences.term import DifferencePenalty, Differences
from parsimon.penalties.fused.chain import Chain
from parsimon.penalties.fused.graph import Graph
from parsimon.penalties.group.penalty import Group
from parsimon.penalties.l1.penalty import L1
from parsimon.penalties.presentation import PiecesPresentation, Presentation
from parsimon.penalties.row_term import row_term
from parsimon.penalties.trend.spline import Spline
from parsimon.runtime.types import Array, Mask, Sparse


class Analysis(DifferencePenalty):
    """`penalty(D @ coef)`, for any dense or sparse `D`. Stack matrices to add such penalties.

    `structure_` lists the rows of `D @ coef` that are not zero or, under `Group`, the groups.

    Parameters
    ----------
    D : matrix
        With a column for each column of X.
    penalty : L1 or Group, optional
        Its weights and groups refer to the rows of `D`. The default is `L1()`.
    """

    def __init__(self, D: Any, penalty: Penalty | None = None) -> None:
        self.D = D
        self.penalty = penalty

    def _matrix(self, layout: Layout) -> Sparse:
        try:
            matrix = sp.csr_array(
                self.D if sp.issparse(self.D) else np.array(self.D, dtype=float, ndmin=2), dtype=float, copy=True
            )
        except (TypeError, ValueError):
            raise ValueError("D must be a matrix of numbers, dense or sparse.") from None
        if matrix.ndim != 2 or matrix.shape[1] != len(layout.sources):
            raise ValueError(f"D has shape {matrix.shape}, but needs {len(layout.sources)} columns, one for each of X.")
        if not np.isfinite(matrix.data).all():
            raise ValueError("D contains NaN or infinity.")
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        return matrix

    def _l1_weights(self, rows: int) -> Array | None:
        """None under `Group`."""
        inner = L1() if self.penalty is None else self.penalty
        if isinstance(inner, L1) and inner.l1_ratio == 1:
            return inner.bind(Coefficients(Layout(rows, what="D has {} rows"), 1, False)).weights
        if isinstance(inner, Group) and inner.overlap != "latent":
            return None
        raise ValueError(f"Analysis takes L1 with l1_ratio=1, or Group without latent overlap; got {inner!r}.")

    def leaves_constant(self, layout: Layout) -> bool:
        matrix = self._matrix(layout)
        return bool((np.abs(matrix.sum(axis=1)) <= 1e-13 * np.abs(matrix).sum(axis=1)).all())

    def differences(self, layout: Layout) -> Differences | None:
        """The differences of a graph, and plain higher differences, get the solvers of `Fused` and `Trend`."""
        matrix = self._matrix(layout)
        weights = self._l1_weights(matrix.shape[0])
        if weights is None or not np.isfinite(weights).all() or not matrix.nnz:
            return None
        weighted = sp.csr_array(sp.diags_array(weights) @ matrix)
        weighted.sort_indices()
        if (found := _as_graph(weighted) or _as_spline(weighted)) is None:
            return None
        reach = 1e-14 * np.abs(matrix).sum(axis=1)
        return Differences(
            found[0],
            lambda values, _: np.flatnonzero(np.abs(matrix @ values) > reach * np.abs(values).max()).tolist(),
            gain=found[1],
        )

    def bind(self, coefficients: Coefficients) -> Term:
        if coefficients.outputs == 1 and self.differences(coefficients.layout):
            return super().bind(coefficients)
        matrix, outputs = self._matrix(coefficients.layout), coefficients.outputs
        count = matrix.shape[0]
        matrix.resize(count, matrix.shape[1] + coefficients.intercept)
        matrix = sp.kron(matrix, sp.eye_array(outputs), format="csr")
        if isinstance(self.penalty, Group):
            return self.penalty.on_rows(matrix, Layout(count, what="D has {} rows"), outputs)

        def describe(is_active: Mask, coef: Array) -> list[int]:
            return np.flatnonzero(is_active.reshape(-1, outputs).any(axis=1)).tolist()

        weights = self._l1_weights(count)
        assert weights is not None
        return row_term(matrix, np.arange(count * outputs), np.repeat(weights, outputs), describe)

    def presentation(self) -> type[Presentation]:
        return AnalysisPresentation


def _as_graph(matrix: Sparse) -> tuple[Structure, float] | None:
    is_single, is_tie = simple_rows(matrix)
    size, firsts = matrix.shape[1], matrix.indptr[:-1]
    pulls = np.bincount(matrix.indices[firsts[is_single]], np.abs(matrix.data[firsts[is_single]]), size)
    if not (is_single | is_tie | (np.diff(matrix.indptr) == 0)).all() or not is_tie.any() or np.ptp(pulls):
        return None
    edges = np.column_stack([matrix.indices[firsts[is_tie]], matrix.indices[firsts[is_tie] + 1]])
    weights = np.abs(matrix.data[firsts[is_tie]])
    if not np.ptp(weights) and np.array_equal(edges, Chain(size).edges):
        return Chain(size, float(pulls[0] / weights[0])), float(weights[0])
    return Graph(size, edges, weights, float(pulls[0])), 1.0


def _as_spline(matrix: Sparse) -> tuple[Structure, float] | None:
    rows, size = matrix.shape
    order = size - rows - 1
    if not 1 <= order <= 8 or matrix.nnz != rows * (order + 2):
        return None
    spline = Spline(np.arange(size), order)
    ratio = matrix[0, 0] / spline.matrix[0, 0]
    return (spline, abs(float(ratio))) if abs(matrix - ratio * spline.matrix).max() <= 1e-15 * abs(ratio) else None


class AnalysisPresentation(PiecesPresentation):
    def noun(self) -> str:
        return f"active {(self.penalty.penalty or L1()).presentation().item}"

    def by_output(self) -> list[list[Any]]:
        """One list serves all outputs."""
        return [self.result.structure]

    def description(self) -> str:
        return "a penalty on given linear combinations of the coefficients"
