"""What the fused lasso and trend filtering have in common: an l1 norm of differences with a known structure."""

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from parsimon.data.layout import Layout
from parsimon.numerics.subspace import Subspace, indicators
from parsimon.penalties.base import Coefficients, Penalty, Term, WholeTerm
from parsimon.penalties.differences.items import ChangeItems, Differences
from parsimon.penalties.differences.solver import SignalSolver
from parsimon.penalties.face import Face
from parsimon.penalties.fused.graph import Graph
from parsimon.penalties.fused.solver import RegionSolver
from parsimon.penalties.gauges import Rows
from parsimon.penalties.row_term import RowFace, row_term
from parsimon.penalties.trend.solver import KnotSolver, spline_synthesis
from parsimon.penalties.trend.spline import Spline
from parsimon.quadratic.capped import Build, capped
from parsimon.quadratic.model import GRAM_LIMIT, Effort, Goal, Model, QuadraticSolver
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

        return row_term(sp.kron(rows, sp.eye_array(outputs)), np.arange(len(weights)), weights, describe, found)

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
        self.extra_depth = (10 / max(points, 10)) ** (self.structure.order / 2)

    @cached_property
    def rows(self) -> Rows:
        matrix = sp.csr_array(self.structure.matrix @ sp.eye_array(self.size, format="csr")[self.points])
        return Rows(matrix, np.arange(self.count), np.full(self.count, self.gain))

    @cached_property
    def null(self) -> Subspace:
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
    def _synthesis(self) -> Array:
        assert isinstance(self.structure, Spline)
        if self.size > GRAM_LIMIT:
            raise ValueError(
                f"With a design or constraints, Trend takes at most {GRAM_LIMIT:,} columns; got {self.size:,}."
            )
        return spline_synthesis(self.structure, self.size)

    def _snap(self, values: Array, is_zero: Mask) -> Array:
        points = self.structure.size
        return np.append(self.structure.refit(values[:points], None, ~is_zero * 1.0), values[points:])

    def solver(self, model: Model, goal: Goal, effort: Effort) -> QuadraticSolver:
        is_signal = self._coefficients.is_signal and model.block is not None and not model.has_extra_rows

        def build(model: Model, goal: Goal) -> QuadraticSolver:
            if is_signal:
                return SignalSolver(model, self.structure, self.gain, goal)
            if isinstance(self.structure, Graph):
                return RegionSolver(model, self.structure, self.gain, goal)
            return KnotSolver(model, self._synthesis, self.rows.weights, goal, rows, self._snap)

        def rows(values: Array) -> Array:
            return self.structure.differences(values[: self.structure.size])

        ordered = build if (np.diff(self.order) == 1).all() else partial(_Reordered, build, self.order)
        if is_signal or not self.structure.order:
            return ordered(model, goal)
        return capped(ordered, model, goal, lambda coef: self.face(coef).subspace)

    def face(self, coef: Array) -> Face:
        return _DifferenceFace(
            self, coef, lambda _, coef: self.differences.describe(coef[self.points], self._coefficients.layout.names)
        )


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
