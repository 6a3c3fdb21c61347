"""The generalized lasso: a penalty on `D @ coef`."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from parsimon.data.layout import Layout
from parsimon.penalties.base import Coefficients, Penalty, Term
from parsimon.penalties.differences.items import ChangeItems, Differences
from parsimon.penalties.differences.recognise import recognise
from parsimon.penalties.differences.term import DifferencePenalty
from parsimon.penalties.group.penalty import Group
from parsimon.penalties.items import ContrastItems, Items
from parsimon.penalties.l1.penalty import L1
from parsimon.penalties.others import Others
from parsimon.penalties.presentation import PiecesPresentation, Presentation
from parsimon.penalties.row_term import row_term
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

    def without(self, others: Others) -> Penalty:
        """A row that touches an adjusted column is emptied, so the others keep their numbers."""
        if np.shape(self.D)[-1:] != (len(others.whole.sources),):
            return self
        matrix = self._matrix(others.whole)
        own = matrix[:, others.features]
        is_whole = np.diff(own.indptr) == np.diff(matrix.indptr)
        return Analysis(sp.diags_array(is_whole * 1.0) @ own, self.penalty)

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
        if weights is None or (found := recognise(matrix, weights)) is None:
            return None
        reach = 1e-14 * np.abs(matrix).sum(axis=1)

        def describe(values: Array, names: Any) -> list[int]:
            return np.flatnonzero(np.abs(matrix @ values) > reach * np.abs(values).max()).tolist()

        numbers = np.flatnonzero((np.diff(matrix.indptr) > 1) & (weights > 0))
        return Differences(found[0], describe, gain=found[1], matrix=matrix, numbers=numbers)

    def items(self, coefficients: Coefficients, term: Term) -> Items:
        matrix, layout = self._matrix(coefficients.layout), coefficients.layout
        if found := self.differences(layout):
            return ChangeItems(found, layout.names)
        if not isinstance(self.penalty, Group):
            return ContrastItems.each(matrix)
        names, group_of, rows, _, _ = self.penalty.memberships(Layout(matrix.shape[0], what="D has {} rows"))
        holders = sp.csr_array((np.ones(len(rows)), (group_of, rows)), shape=(len(names), matrix.shape[0]))
        return ContrastItems("group", names, matrix, holders)

    def bind(self, coefficients: Coefficients) -> Term:
        if coefficients.outputs == 1 and self.differences(coefficients.layout):
            return super().bind(coefficients)
        matrix, outputs = self._matrix(coefficients.layout), coefficients.outputs
        count = matrix.shape[0]
        matrix.resize(count, coefficients.width)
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


class AnalysisPresentation(PiecesPresentation):
    def noun(self) -> str:
        return f"active {(self.penalty.penalty or L1()).presentation().item}"

    def by_output(self) -> list[list[Any]]:
        """One list serves all outputs."""
        return [self.result.structure]

    def description(self) -> str:
        return "a penalty on given linear combinations of the coefficients"
