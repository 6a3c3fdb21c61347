"""A sum of norms of rows of `D @ coef`, for any D: the generalized lasso, and overlapping groups."""

from collections.abc import Callable, Sequence
from copy import copy
from typing import Any

import numpy as np
import scipy.sparse as sp

from parsimon.numerics.subspace import NullSpace, RowSpace, Subspace, is_uneven
from parsimon.numerics.tolerances import TINY
from parsimon.penalties.analysis.layout import RowLayout
from parsimon.penalties.analysis.solver import RowSolver
from parsimon.penalties.base import Coefficients, Reduced, Term, WholeTerm
from parsimon.penalties.constraints.solver import Multipliers
from parsimon.penalties.constraints.term import constrain
from parsimon.penalties.differences.items import ChangeItems, Differences
from parsimon.penalties.differences.recognise import recognise
from parsimon.penalties.face import Face, Optimality
from parsimon.penalties.gauges import Rows, least_gauge
from parsimon.penalties.group.solver import group_curvature
from parsimon.penalties.items import ROW_ROUNDING, ContrastItems, Items, membership
from parsimon.penalties.trend.solver import Hinges, KnotSolver
from parsimon.quadratic.model import Effort, Goal, Model, QuadraticSolver
from parsimon.runtime.cached import cached_property
from parsimon.runtime.types import Array, Indices, Mask, Sparse

# In coefficients, since the hinges are dense. The second is for a design that is dense too.
_SMALL_SYNTHESIS, _LARGEST_SYNTHESIS = 500, 2500
Describe = Callable[[Mask, Array], Any]  # from which of the given groups are active, and the coefficients


def row_term(
    matrix: Sparse, labels: Indices, weights: Array, describe: Describe, differences: Any = None, kind: Any = None
) -> Term:
    """`weights` has an entry for each group. One of 0 lifts its group, and one of infinity holds it at zero.

    `kind` is a subclass of `RowTerm` to use in its place.
    """
    order = np.argsort(labels, kind="stable")
    matrix, labels = sp.csr_array(matrix)[order], labels[order]
    matrix.eliminate_zeros()
    rows = Rows(matrix, labels, weights[labels])
    kept = (rows.weights > 0) & (rows.weights < np.inf) & (np.diff(matrix.indptr) > 0)

    def describe_kept(is_active: Mask, coef: Array) -> Any:
        return describe(np.bincount(labels[kept], is_active, len(weights)) > 0, coef)

    term, held = (kind or RowTerm)(rows.take(kept), describe_kept), matrix[rows.weights == np.inf]
    term.given, term.numbers, term.differences = rows, labels[kept], differences
    return constrain(term, held.toarray(), np.zeros(held.shape[0])) if held.nnz else term


class RowTerm(WholeTerm):
    needs_multipliers = True
    given: Rows  # as the penalty's author numbered them
    numbers: Indices  # for each of `rows`, its label there

    def __init__(self, rows: Rows, describe: Describe) -> None:
        self.rows, self.describe, self.size = rows, describe, rows.matrix.shape[1]
        self.count = len(rows.weights)
        self.free = np.flatnonzero(np.diff(rows.matrix.tocsc().indptr) == 0)
        self.threshold = float(np.median(np.abs(rows.matrix.data)) * np.median(rows.weights)) if self.count else 1.0
        self._found = Multipliers(self.count)
        self._hinges: list[Hinges] = []  # once built; twins share the list
        self._last_zone: tuple[bytes, NullSpace] | None = None

    @cached_property
    def null(self) -> Subspace:
        return self.subspace_without(np.ones(self.count, dtype=bool))

    @cached_property
    def _row_space(self) -> RowSpace:
        return RowSpace(self.rows.matrix)

    @cached_property
    def _layout(self) -> RowLayout:
        return RowLayout(self.rows)

    def _null_space(self, is_zero: Mask) -> NullSpace:
        last = self._last_zone
        if last is None or last[0] != is_zero.tobytes():
            self._last_zone = last = is_zero.tobytes(), NullSpace(self.rows.matrix[is_zero])
        return last[1]

    def subspace_without(self, is_zero: Mask) -> Subspace:
        basis = self._null_space(is_zero).basis
        coords = np.flatnonzero(np.abs(basis).sum(axis=1))
        return Subspace(coords, basis[coords])

    def fresh(self) -> "RowTerm":
        """It shares all that depends on the rows alone."""
        twin = copy(self)
        twin.null, twin._row_space, twin._layout = self.null, self._row_space, self._layout
        twin._found = Multipliers(self.count)
        return twin

    def items(self, coefficients: Coefficients) -> Items:
        if self.differences is not None:
            return ChangeItems(self.differences, coefficients.layout.names)
        matrix, labels, _ = self.given
        count = int(labels.max(initial=-1)) + 1
        noun = "row" if self.rows.is_scalar else "group"
        return ContrastItems(noun, range(count), matrix, membership(labels, count), is_flat=True)

    def specialised(self, coefficients: Coefficients) -> Term:
        """Rows that take the same differences in every output are those of `Fused` or `Trend`."""
        from parsimon.penalties.differences.term import DifferenceTerm  # its faces are built on ours

        outputs, slopes = coefficients.outputs, coefficients.features * coefficients.outputs
        matrix, weights = self.rows.matrix, self.rows.weights
        if not self.rows.is_scalar or not self.count or matrix.indices.max() >= slopes:
            return self
        output_of = matrix.indices[matrix.indptr[:-1]] % outputs
        each = [matrix[output_of == k][:, k:slopes:outputs] for k in range(outputs)]
        are_alike = sum(own.nnz for own in each) == matrix.nnz and all(
            np.array_equal(weights[output_of == k], weights[output_of == 0]) and not (own != each[0]).nnz
            for k, own in enumerate(each)
        )
        if not are_alike or (found := recognise(each[0], weights[output_of == 0])) is None:
            return self

        def describe(values: Array, names: Any) -> Any:
            coef = np.append(values, np.zeros(self.size - len(values)))
            return self.face(coef).describe(np.arange(self.size), names)

        self.differences = Differences(found[0], describe, gain=found[1])
        return DifferenceTerm(self.differences, coefficients) if outputs == 1 else self

    def value(self, coefs: Array) -> Any:
        if coefs.ndim > 1:
            return np.array([self.value(coef) for coef in coefs])
        values = self._layout.times(np.ascontiguousarray(coefs))
        return self.rows.weights @ (values**2 / (self.rows.lengths(values) + TINY))

    def _ratio(self, multipliers: Array) -> float:
        return float((self.rows.lengths(multipliers) / self.rows.weights).max(initial=0))

    def reduce(self, gradients: Array, alphas: Array) -> Reduced:
        """The rows' multipliers take up the whole gradient, so the bound on the dual norm is theirs."""
        multipliers = self._found.at(alphas).T
        multipliers -= self._row_space.lift(gradients.T + self.rows.matrix.T @ multipliers)
        return Reduced(np.zeros(gradients.shape), np.array([self._ratio(row) for row in multipliers.T]), 0.0)

    def align(self, known: Optimality, gradient: Array, alpha: float) -> None:
        assert known.multipliers is not None
        is_open = np.isnan(known.multipliers)
        found = self._found.at(np.array([alpha]))[0]
        multipliers = np.where(is_open, found, alpha * self.rows.weights * known.multipliers)
        if is_open.any():
            left = gradient + self.rows.matrix.T @ multipliers
            multipliers[is_open] -= RowSpace(self.rows.matrix[is_open]).lift(left)
        self._found.record(alpha, multipliers)

    def dual_norm(self, gradients: Array) -> Array:
        return np.zeros(len(gradients))

    def empty_alpha(self, gradient: Array) -> tuple[float, bool]:
        multipliers = -self._row_space.lift(gradient)
        self._found.record(np.inf, multipliers)
        return self._ratio(multipliers), self.count + self.null.dimension == self.size

    def solver(self, model: Model, goal: Goal, effort: Effort) -> QuadraticSolver:
        if (hinges := self.hinges(model)) is not None:
            return KnotSolver(model, hinges, goal)
        return RowSolver(model, self._layout, self._found, goal)

    def hinges(self, model: Model) -> Hinges | None:
        is_dense = model.block is None or not model.block.is_sparse
        if self.size > (_LARGEST_SYNTHESIS if is_dense else _SMALL_SYNTHESIS) or is_uneven(model.norms):
            return None
        if not self.rows.is_scalar or self.count + self.null.dimension != self.size:
            return None
        if not self._hinges:
            null = self.null.widened(np.arange(self.size)).expand(np.eye(self.null.dimension))
            synthesis = np.hstack([null, self._row_space.lift(np.eye(self.size)).T])
            layout = self._layout

            def snap(coef: Array, rows: Array) -> Array:
                if layout.are_met(tied := layout.tied(coef, rows == 0), rows == 0):
                    return tied
                return layout.project(coef + synthesis[:, null.shape[1] :] @ (rows - layout.times(coef)), rows == 0)

            self._hinges.append(Hinges(synthesis, self.rows.weights, self._exact_rows, snap))
        return self._hinges[0]

    def _exact_rows(self, coef: Array) -> Array:
        """`D @ coef`, with zeros in place of rounding."""
        layout, lengths = self._layout, self.rows.lengths
        rounding = ROW_ROUNDING * lengths(layout.sums) * np.abs(coef[layout.matrix.indices]).max(initial=0)
        values = layout.times(np.ascontiguousarray(coef))
        return values * (lengths(values) > rounding)

    def face(self, coef: Array) -> Face:
        is_active = self.rows.lengths(self._exact_rows(coef)) > 0
        return RowFace(self.rows, coef, is_active, self.subspace_without, self.describe)


class RowFace(Face):
    def __init__(
        self, rows: Rows, coef: Array, is_active: Mask, subspace_without: Callable[[Mask], Subspace], describe: Describe
    ) -> None:
        self._rows, self._coef, self.is_active = rows, coef, is_active
        self._subspace_without, self._describe = subspace_without, describe
        self._active = rows.take(is_active)
        self._values = self._active.matrix @ coef
        self.is_flat = self._active.is_scalar

    @cached_property
    def subspace(self) -> Subspace:  # type: ignore[override]
        """On every coefficient that the subspace or an active row touches, so that the centre is whole."""
        inner = self._subspace_without(~self.is_active)
        return inner.widened(np.union1d(inner.coords, self._active.matrix.indices))

    @cached_property
    def _matrix(self) -> Sparse:
        return self._active.matrix[:, self.subspace.coords]

    def optimality(self, values: Array, alpha: float) -> Optimality:
        multipliers = np.full(len(self.is_active), np.nan)
        multipliers[self.is_active] = self._values / self._active.lengths(self._values)
        return super().optimality(values, alpha)._replace(multipliers=multipliers)

    def centre(self, values: Array) -> Array:
        rows = self._values if self.is_flat else self._matrix @ values
        return self._matrix.T @ (self._active.weights * rows / (self._active.lengths(rows) + TINY))

    def curvature(self, values: Array) -> Array:
        weights = self._active.weights[np.unique(self._active.labels, return_index=True)[1]]
        in_rows = group_curvature(self._matrix @ values, self._active.labels, weights)
        return self._matrix.T @ (self._matrix.T @ in_rows).T

    def inequalities(self, values: Array) -> Array:
        return np.bincount(self._active.labels, self._values * (self._matrix @ values))

    def inactive_rows(self) -> Rows:
        return self._rows.take(~self.is_active)

    def ratios(self, excess: Array) -> Array:
        """For each inactive row, the size of its group's multiplier over its weight."""
        rows, face = self.inactive_rows(), self.subspace
        if not len(rows.weights):
            return rows.weights
        excess = excess.copy()
        excess[face.coords] -= face.expand(face.reduce(excess[face.coords]))
        is_determined = len(rows.weights) + face.dimension == len(excess)
        multipliers = RowSpace(rows.matrix).lift(excess) if is_determined else least_gauge(rows, excess)[0]
        return rows.lengths(multipliers) / rows.weights

    def gauge(self, excess: Array) -> float:
        return float(self.ratios(excess).max(initial=0))

    def solution_span(self, excess: Array, tolerance: float) -> Subspace:
        """A row whose multiplier is short of its bound is zero in every solution, and a group keeps its direction."""
        is_zero = ~self.is_active
        if self.is_active.any() and self.gauge(excess) >= 1 - tolerance:
            is_zero[~self.is_active] = self.ratios(excess) < 1 - tolerance
        span = self._subspace_without(is_zero)
        if self.is_flat:
            return span
        units = self._values / self._active.lengths(self._values)
        across = np.eye(len(units)) - np.outer(units, units) * (self._active.labels[:, None] == self._active.labels)
        turning = (self._active.matrix.T @ across).T
        return span.where_zero(turning / (np.abs(self._active.matrix.data).max()))

    @property
    def pattern(self) -> bytes:
        is_alone = np.bincount(self._active.labels)[self._active.labels] == 1
        return np.flatnonzero(self.is_active).tobytes() + (self._values[is_alone] > 0).tobytes()

    def describe(self, features: Indices, names: Sequence[Any]) -> Any:
        return self._describe(self.is_active, self._coef)
