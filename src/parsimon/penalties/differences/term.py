"""What the fused lasso and trend filtering have in common: an l1 norm of differences with a known structure."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from parsimon.data.layout import Layout
from parsimon.numerics.subspace import Subspace, indicators, is_uneven
from parsimon.penalties.base import Coefficients, Penalty, Term, WholeTerm
from parsimon.penalties.differences.items import ChangeItems, Differences
from parsimon.penalties.differences.solver import SignalSolver
from parsimon.penalties.face import Face
from parsimon.penalties.fused.graph import Graph
from parsimon.penalties.fused.solver import RegionSolver
from parsimon.penalties.gauges import Rows
from parsimon.penalties.row_term import Describe, RowFace, RowTerm, row_term
from parsimon.penalties.trend.solver import Hinges, KnotSolver, spline_synthesis
from parsimon.penalties.trend.spline import Spline
from parsimon.quadratic.capped import Build, capped
from parsimon.quadratic.model import GRAM_LIMIT, Effort, Goal, Model, QuadraticSolver
from parsimon.runtime.cached import cached_property
from parsimon.runtime.types import Array, Indices, Mask


class DifferencePenalty(Penalty):
    must_be_pinned = True

    @abstractmethod
    def differences(self, layout: Layout) -> Differences | None:
        """None if the penalty has no structure that a direct solver knows."""

    def bind(self, coefficients: Coefficients) -> Term:
        found, outputs, features = self.differences(coefficients.layout), coefficients.outputs, coefficients.features
        assert found is not None
        if outputs == 1 and found.structure.size == features:
            return DifferenceTerm(found, coefficients)
        # Several outputs, or columns that share a point, need the general solver.
        firsts = found.firsts
        leaders = found.on_columns(firsts)
        tied = np.flatnonzero(leaders != np.arange(features))
        pick = sp.eye_array(features, coefficients.width, format="csr")
        rows = sp.vstack([found.structure.matrix @ pick[firsts], pick[tied] - pick[leaders[tied]]])
        weights = np.repeat([found.gain, np.inf], [found.structure.rows * outputs, len(tied) * outputs])

        def describe(is_active: Mask, coef: Array) -> Any:
            each = [found.describe(column[firsts], coefficients.layout.names) for column in coef.reshape(-1, outputs).T]
            return each if outputs > 1 else each[0]

        is_regional = isinstance(found.structure, Graph) and found.places is None and not coefficients.is_signal
        kind = partial(_GraphInEachOutput, outputs) if is_regional and not len(tied) else None
        return row_term(sp.kron(rows, sp.eye_array(outputs)), np.arange(len(weights)), weights, describe, found, kind)

    def term(self, coefficients: Coefficients) -> Term:
        return self.bind(coefficients)


class DifferenceTerm(WholeTerm):
    """For one output, with a point for each column."""

    def __init__(self, found: Differences, coefficients: Coefficients) -> None:
        self.structure, self.gain, self.size = found.structure, found.gain, coefficients.size
        self.differences, self._coefficients = found, coefficients
        points = self.structure.size
        # The coefficient at each point, and then the intercept.
        self.order = np.arange(self.size)
        self.order[:points] = self.order[:points] if found.places is None else np.argsort(found.places)
        self.points, self.free = self.order[:points], self.order[points:]
        self.count, self.threshold = self.structure.rows, found.gain
        self.leaps = not self.structure.order
        self.extra_depth = (10 / max(points, 10)) ** (self.structure.order / 2)

    @cached_property
    def rows(self) -> Rows:
        matrix = sp.csr_array(self.structure.matrix @ sp.eye_array(self.size, format="csr")[self.points])
        return Rows(matrix, np.arange(self.count), np.full(self.count, self.gain))

    @cached_property
    def null(self) -> Subspace:
        if self.structure.sparsity:
            return Subspace(self.free)
        return self._subspace(self.structure.null_basis())

    def _subspace(self, basis: Any) -> Subspace:
        basis = sp.block_diag([basis, sp.eye_array(len(self.free))], format="csr")[np.argsort(self.order)]
        return Subspace(np.arange(self.size), basis.toarray() if self.structure.order else basis)

    def subspace_without(self, is_zero: Mask) -> Subspace:
        signs = ~is_zero * np.int8(1)
        if not isinstance(self.structure, Graph):
            return self._subspace(np.linalg.qr(self.structure.basis(signs).toarray())[0])
        regions, is_free = self.structure.regions(signs)
        count = int(is_free.sum())
        labels = np.append(np.where(is_free, is_free.cumsum() - 1, -1)[regions], count + np.arange(len(self.free)))
        return Subspace(np.arange(self.size), indicators(labels[np.argsort(self.order)], count + len(self.free)))

    def items(self, coefficients: Coefficients) -> ChangeItems:
        return ChangeItems(self.differences, coefficients.layout.names)

    def value(self, coefs: Array) -> Any:
        if coefs.ndim > 1:
            return np.array([self.value(coef) for coef in coefs])
        return self.gain * self.structure.value(coefs[self.points])

    def tidy(self, coefs: Array, negligible: Array, norms: Array) -> None:
        for coef, least in zip(coefs, negligible, strict=True):
            sizes = np.abs(self.structure.differences(values := coef[self.points]))
            if ((sizes > 0) & (sizes <= least)).any():
                coef[self.points] = self.structure.refit(values, None, (sizes > least).astype(np.int8))

    def dual_norm(self, gradients: Array) -> Array:
        return np.array([self.structure.dual_norm(gradient[self.points]) for gradient in gradients]) / self.gain

    @cached_property
    def _ordered_hinges(self) -> Hinges:
        """With the points in their order along the line."""
        spline, points = self.structure, self.structure.size
        assert isinstance(spline, Spline)
        if self.size > GRAM_LIMIT:
            raise ValueError(
                f"With a design or constraints, Trend takes at most {GRAM_LIMIT:,} columns; got {self.size:,}."
            )

        def snap(values: Array, rows: Array) -> Array:
            return np.append(spline.refit(values[:points], None, (rows != 0) * 1.0), values[points:])

        synthesis = spline_synthesis(spline, self.size)
        return Hinges(synthesis, self.rows.weights, lambda values: spline.differences(values[:points]), snap)

    @cached_property
    def _is_ordered(self) -> bool:
        return bool((np.diff(self.order) == 1).all())

    def hinges(self, model: Model) -> Hinges | None:
        is_plain = self.structure.order and self._is_ordered and not self._coefficients.is_signal
        return self._ordered_hinges if is_plain and not is_uneven(model.norms) else None

    def steps_along_line(self) -> tuple[Indices, Array] | None:
        line: Any = self.structure
        if not (self._coefficients.is_signal and line.is_line) or line.order or line.sparsity or len(self.free):
            return None
        return self.points, np.full(self.count, self.gain) * line.edge_weights

    def solver(self, model: Model, goal: Goal, effort: Effort) -> QuadraticSolver:
        is_signal = self._coefficients.is_signal and model.block is not None and not model.has_extra_rows

        def build(model: Model, goal: Goal) -> QuadraticSolver:
            if is_signal:
                return SignalSolver(model, self.structure, self.gain, goal)
            if isinstance(self.structure, Graph):
                return RegionSolver(model, self.structure, self.gain, goal)
            return KnotSolver(model, self._ordered_hinges, goal)

        ordered = build if self._is_ordered else partial(_Reordered, build, self.order)
        if is_signal or not self.structure.order:
            return ordered(model, goal)
        return capped(ordered, model, goal, lambda coef: self.face(coef).subspace)

    def face(self, coef: Array) -> Face:
        return _DifferenceFace(
            self, coef, lambda _, coef: self.differences.describe(coef[self.points], self._coefficients.layout.names)
        )


class _GraphInEachOutput(RowTerm):
    """The graph gives the dual norm and the solver, so the rows need no multipliers."""

    needs_multipliers = False
    reduce, align, empty_alpha = Term.reduce, Term.align, Term.empty_alpha

    def __init__(self, outputs: int, rows: Rows, describe: Describe) -> None:
        super().__init__(rows, describe)
        self._outputs = outputs

    def specialised(self, coefficients: Coefficients) -> Term:
        return self

    def dual_norm(self, gradients: Array) -> Array:
        graph, outputs = self.differences.structure, self._outputs
        each = gradients[:, : graph.size * outputs].reshape(len(gradients), -1, outputs)
        return np.array([max(map(graph.dual_norm, point.T)) for point in each]) / self.differences.gain

    def solver(self, model: Model, goal: Goal, effort: Effort) -> QuadraticSolver:
        return RegionSolver(model, self.differences.structure, self.differences.gain, goal, self._outputs)


class _Reordered(QuadraticSolver):
    is_exact = True

    def __init__(self, build: Build, order: Indices, model: Model, goal: Goal) -> None:
        self._inner, self._order, self.goal = build(model.take(order), goal.take(order)), order, goal

    def solve(self, coef: Array, gradient: Array, alpha: float, guess: Array | None = None) -> float:
        values, slopes = coef[self._order], gradient[self._order]
        residual = self._inner.solve(values, slopes, alpha)
        coef[self._order], gradient[self._order] = values, slopes
        return residual


class _DifferenceFace(RowFace):
    def __init__(self, term: DifferenceTerm, coef: Array, describe: Callable[[Mask, Array], Any]) -> None:
        self._term, self._signs = term, term.structure.signs(coef[term.points])
        super().__init__(term.rows, coef, self._signs != 0, term.subspace_without, describe)

    def gauge(self, excess: Array) -> float:
        return self._term.structure.gauge(excess[self._term.points], self._signs) / self._term.gain
