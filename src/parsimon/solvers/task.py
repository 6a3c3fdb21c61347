"""The user's data and model, checked once, from which a `Problem` is made for any subset of the rows."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from parsimon.designs.design import Design, Units, summary_of
from parsimon.designs.layout import Layout, read_design
from parsimon.designs.matrix import Matrix
from parsimon.designs.moments import Moments
from parsimon.designs.repeated import RepeatedColumns
from parsimon.losses import LOSSES, Loss
from parsimon.penalties.base import Coefficients, Penalty, Term, weight_vector
from parsimon.penalties.constrained import constrain
from parsimon.penalties.group import ByColumn
from parsimon.penalties.l1 import L1
from parsimon.runtime.errors import NoSolutionError, check_choice, check_flag
from parsimon.runtime.types import Array, Indices
from parsimon.solvers.gram_objective import GramObjective
from parsimon.solvers.objective import Objective
from parsimon.solvers.problem import Problem
from parsimon.solvers.row_objective import RowObjective

_GRAM_COLUMNS = 3000
_CONSTRAINT_ENTRIES = 2**27


@dataclass
class Task:
    matrix: Matrix
    layout: Layout
    targets: Array  # (rows, outputs)
    weights: Array
    classes: Array | None
    is_single_output: bool
    loss: type[Loss]
    penalty: Penalty
    intercept: bool
    standardize: bool
    constraints: tuple[Array, Array] | None  # on the flat coefficients of the columns of X, in their units
    copies: Indices | None  # the column of X behind each of `matrix`, if the penalty has them repeat

    @cached_property
    def rows(self) -> Indices:
        """Those with positive weight: the others are as good as absent."""
        return np.flatnonzero(self.weights)

    @cached_property
    def observations(self) -> float:
        """Whole-number weights count as repeated rows. Any others say only how the rows compare."""
        return float(self.weights.sum() if (self.weights == self.weights.round()).all() else len(self.rows))

    @property
    def labels(self) -> Array:
        """y as a splitter wants it."""
        if self.targets.shape[1] == 1:
            return self.targets[:, 0].astype(int) if self.loss.for_classes else self.targets[:, 0]
        return self.targets.argmax(axis=1) if self.loss.for_classes else self.targets

    @cached_property
    def term(self) -> Term:
        return self.penalty.bind(Coefficients(self.layout, self.targets.shape[1], self.intercept, self.copies))

    def prefers_moments(self, alphas: int) -> bool:
        """Whether one product of X with itself costs less than the passes that solving at this many alphas takes."""
        n, p = self.matrix.shape
        if not self.loss.is_quadratic:
            return False
        if self.matrix.is_sparse:
            return p <= min(n, 500)
        return p <= min(n, 150 + 12 * alphas, _GRAM_COLUMNS)

    def _matrix_of(self, rows: Indices) -> Matrix:
        return self.matrix if rows is self.rows and len(rows) == len(self.weights) else self.matrix.take_rows(rows)

    def moments(self, rows: Indices) -> Moments:
        return self._matrix_of(rows).moments(self.targets[rows], self.weights[rows], self.intercept or self.standardize)

    def problem(self, rows: Indices, moments: Moments | None = None, outputs: Indices | slice = slice(None)) -> Problem:
        """Shifts and scales come from these rows alone. Given their `moments`, X is not read."""
        p, targets, weights = self.matrix.shape[1], self.targets[rows][:, outputs], self.weights[rows]
        matrix = None if moments else self._matrix_of(rows)
        units, offset = Units(p, self.intercept), np.zeros(targets.shape[1])
        if moments and (self.intercept or self.standardize):
            units = Units.of(summary_of(moments, p, self.standardize), self.intercept)
        elif matrix and (self.intercept or self.standardize):
            units = Units.of(matrix.summarise(weights, self.standardize), self.intercept)
        if self.intercept and self.loss.is_residual:
            offset = moments.mean[p:] if moments else self.loss(targets, weights).best_constant()
        loss, term = self.loss(targets - offset, weights), self.term.fresh()
        kept = None
        if loss.outputs != self.targets.shape[1]:
            kept = np.arange(units.width * self.targets.shape[1]).reshape(units.width, -1)[:, outputs].ravel()
            if term.is_whole:
                raise NoSolutionError("These rows lack a class.")
            term = term.take(kept)
        if self.constraints is not None:
            rows, right = self._solver_constraints(units)
            term = constrain(term, rows if kept is None else rows[:, kept], right)
        return Problem(_objective(matrix, moments, units, loss, offset), term, loss, units, offset, self.copies)

    def _solver_constraints(self, units: Units) -> tuple[Array, Array]:
        assert self.constraints is not None
        rows, right = self.constraints
        rows = rows.reshape(len(rows), -1, self.targets.shape[1])[
            :, slice(None) if self.copies is None else self.copies
        ]
        if units.is_standardized and units.scale is not None:
            rows = rows * units.scale[:, None]
        return np.pad(rows, [(0, 0), (0, units.intercept), (0, 0)]).reshape(len(rows), -1), right

    def whole_problem(self, alphas: int) -> Problem:
        return self.problem(self.rows, self.moments(self.rows) if self.prefers_moments(alphas) else None)

    def held_out(self, fitted: Problem, rows: Indices, moments: Moments | None, outputs: Indices | slice) -> Objective:
        """The loss on other rows, as a function of the coefficients of `fitted`."""
        loss = self.loss(self.targets[rows][:, outputs] - fitted.offset, self.weights[rows])
        return _objective(None if moments else self._matrix_of(rows), moments, fitted.units, loss, fitted.offset)


def _objective(matrix: Matrix | None, moments: Moments | None, units: Units, loss: Loss, offset: Array) -> Objective:
    if moments:
        return GramObjective(units.gram(moments, offset), loss.outputs)
    assert matrix is not None
    return RowObjective(Design(matrix, units, loss.outputs), loss)


def make_task(
    X: Any,
    y: Any,
    *,
    penalty: Any,
    loss: Any,
    fit_intercept: Any,
    standardize: Any,
    sample_weight: Any,
    constraints: Any = None,
    layout: Layout | None = None,
) -> Task:
    """Check everything that the user passed. The loss "classes" is logistic for two classes, else multinomial."""
    if not isinstance(penalty, Penalty | None):
        raise ValueError(f"penalty must be a penalty object such as parsimon.L1(), or None; got {penalty!r}.")
    y = as_target(y)
    X = sp.eye_array(len(y), format="csc") if X is None else X
    matrix, layout = read_design(X) if layout is None else (layout.encode(X), layout)
    if len(y) != matrix.shape[0]:
        raise ValueError(f"X has {matrix.shape[0]} rows but y has {len(y)}: inconsistent numbers of samples.")
    weights = _as_weights(sample_weight, len(y))
    kept = weights > 0
    if loss == "classes":
        loss = "logistic" if len(pd.unique(y[kept].ravel())) <= 2 else "multinomial"
    check_choice("loss", loss, LOSSES)
    loss_type = LOSSES[loss]
    if loss_type.for_classes and not kept.all():  # a class with no weight is not a class
        y = y.copy()
        y[~kept] = y[kept.argmax()]
    targets, classes = loss_type.encode(y)
    penalty = penalty or (ByColumn() if layout.levels else L1())
    copies = penalty.copies(layout)
    return Task(
        matrix if copies is None else RepeatedColumns(matrix, copies), layout, targets, weights, classes, y.ndim == 1 and targets.shape[1] == 1, loss_type, penalty,
        check_flag("fit_intercept", fit_intercept), check_flag("standardize", standardize), read_constraints(constraints, len(layout.sources), targets.shape[1]), copies,
    )  # fmt: skip


def read_constraints(constraints: Any, columns: int, outputs: int) -> tuple[Array, Array] | None:
    """`C` or `(C, d)`, as rows over the flat coefficients. A row with an entry for each column binds each output."""
    if constraints is None:
        return None
    is_pair = isinstance(constraints, tuple) and len(constraints) == 2
    is_pair = is_pair and (sp.issparse(constraints[0]) or np.ndim(constraints[0]) > 0)
    matrix, right = constraints if is_pair else (constraints, 0.0)
    if sp.issparse(matrix) and math.prod(matrix.shape) > _CONSTRAINT_ENTRIES:
        raise ValueError(
            f"constraints has shape {matrix.shape}; the limit is {_CONSTRAINT_ENTRIES:,} entries, zeros too."
        )
    try:
        matrix = np.array(matrix.toarray() if sp.issparse(matrix) else matrix, dtype=float, ndmin=2)
        right = np.array(right, dtype=float)
    except (TypeError, ValueError):
        raise ValueError("constraints must be a matrix C of numbers, or a pair (C, d).") from None
    if matrix.ndim != 2 or matrix.shape[1] not in (columns, columns * outputs):
        raise ValueError(f"The constraint matrix has shape {matrix.shape}, but X has {columns} columns.")
    if not (np.isfinite(matrix).all() and np.isfinite(right).all()):
        raise ValueError("constraints contains NaN or infinity.")
    repeats = columns * outputs // matrix.shape[1]
    if right.ndim and (len(right) != len(matrix) or right.size not in (len(matrix), len(matrix) * repeats)):
        raise ValueError(f"In constraints, d has shape {right.shape}, but C has {len(matrix)} rows.")
    right = np.broadcast_to(right.reshape(len(right), -1) if right.ndim else right, (len(matrix), repeats))
    return (np.kron(matrix, np.eye(repeats)), right.ravel()) if len(matrix) else None


def as_target(y: Any) -> Array:
    if y is None:
        raise ValueError("Fitting requires y to be passed, but the target y is None.")
    values = y.toarray() if sp.issparse(y) else np.asarray(y)
    if values.ndim not in (1, 2) or not values.size:
        raise ValueError(f"y must have one entry, or one row, for each sample; got shape {values.shape}.")
    if values.dtype.kind == "c":
        raise ValueError("Complex data not supported: y is complex.")
    if values.dtype.kind in "fO" and (missing := pd.isna(values)).any():
        raise ValueError(f"y contains NaN in row {np.argwhere(missing)[0, 0]}. Drop the row or fill the value in.")
    return values


def _as_weights(sample_weight: Any, rows: int) -> Array:
    if sample_weight is None:
        return np.ones(rows)
    given = np.full(rows, sample_weight) if np.isscalar(sample_weight) else sample_weight
    weights = weight_vector("sample_weight", np.asarray(given), allow_infinite=False)
    if len(weights) != rows:
        raise ValueError(f"sample_weight has {len(weights)} entries, but X has {rows} rows.")
    if not weights.any():
        raise ValueError("Every sample weight is zero, so there is nothing to fit.")
    return weights
