"""A design, a response and a model, from which a `Composite` is made for any subset of the rows."""

from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from parsimon.data.design import Design, Units, summary_of
from parsimon.data.layout import Layout
from parsimon.data.matrix import ColumnSummary, Matrix
from parsimon.data.moments import Moments
from parsimon.data.shared_moments import SharedMoments, parts_of_folds
from parsimon.engine.chunked_objective import row_objective
from parsimon.engine.composite import Composite
from parsimon.engine.gram_objective import GramObjective
from parsimon.engine.objective import Objective
from parsimon.losses import Loss
from parsimon.penalties.base import Coefficients, Penalty, Term
from parsimon.penalties.constraints.term import constrain
from parsimon.penalties.differences.term import DifferencePenalty
from parsimon.problems.regression import RegressionFitter, held_out_along
from parsimon.problems.robust import AbsoluteFitter, AbsoluteSignalFitter, SquaredSignalFitter, absolute_held_out
from parsimon.problems.study import Fitter, Fold, FoldMaker, Scorer, Study
from parsimon.problems.weights import signal_precisions
from parsimon.runtime.errors import NoSolutionError
from parsimon.runtime.types import Array, Indices

_GRAM_COLUMNS = 3000
_THREADED_ENTRIES = 100_000


@dataclass
class Task(Study):
    matrix: Matrix
    layout: Layout
    targets: Array  # (rows, outputs)
    weights: Array
    classes: Array | None = field()
    shape: tuple[int, ...]
    has_outputs: bool = field()
    is_signal: bool  # whether X is the identity
    loss: type[Loss]
    penalty: Penalty
    intercept: bool
    standardize: bool
    constraints: tuple[Array, Array] | None  # on the flat coefficients of the columns of X, in their units
    copies: Indices | None  # the column of X behind each of `matrix`, if the penalty has them repeat
    are_counts: bool = False
    through_origin: bool = False  # whether the intercept is only there to centre X, and is constrained to be zero

    def __post_init__(self) -> None:
        self.names, self.is_chunked = self.layout.names, self.matrix.is_chunked
        self._shared: SharedMoments | None = None
        self.is_small = self.matrix.entries < _THREADED_ENTRIES * (1 if self.loss.is_quadratic else 5)

    def places(self) -> Indices | None:
        return np.arange(len(self.weights)) if self.is_signal else None

    @property
    def precisions(self) -> Array:
        has_neighbours = self.is_signal and self.is_uneven and self.loss.is_residual
        if has_neighbours and isinstance(self.penalty, DifferencePenalty):
            found = self.penalty.differences(self.layout)
            if found is not None:
                return signal_precisions(self.targets[:, 0], self.weights, found)
        return super().precisions

    @property
    def labels(self) -> Array:
        """y as a splitter wants it."""
        if self.targets.shape[1] == 1:
            return self.targets[:, 0].astype(int) if self.loss.for_classes else self.targets[:, 0]
        return self.targets.argmax(axis=1) if self.loss.for_classes else self.targets

    @cached_property
    def term(self) -> Term:
        return self.penalty.bind(
            Coefficients(self.layout, self.targets.shape[1], self.intercept, self.copies, self.is_signal)
        )

    def prefers_moments(self, alphas: int) -> bool:
        """Whether one product of X with itself costs less than the passes that solving at this many alphas takes."""
        n, p = self.matrix.shape
        if not self.loss.is_quadratic or self.is_signal:
            return False
        if self.matrix.is_chunked:
            return p <= min(n, _GRAM_COLUMNS)
        if self.matrix.is_sparse:
            return alphas > 0 and p <= min(n, 500)
        return alphas > 0 and p <= min(n, 150 + 12 * alphas, _GRAM_COLUMNS)

    def _matrix_of(self, rows: Indices) -> Matrix:
        return self.matrix if rows is self.rows and len(rows) == len(self.weights) else self.matrix.take_rows(rows)

    def share_moments(self, part_of: Indices) -> None:
        """Read X once. From now on, `moments` takes only rows that are whole parts."""
        part_of = part_of.astype(np.uint8)
        parts = self.matrix.part_moments(part_of, self.targets, self.weights, self.intercept or self.standardize)
        self._shared = SharedMoments(part_of, parts)

    def moments(self, rows: Indices) -> Moments:
        if self._shared:
            return self._shared.of(rows)
        return self._matrix_of(rows).moments(self.targets[rows], self.weights[rows], self.intercept or self.standardize)

    def problem(
        self, rows: Indices, moments: Moments | None = None, outputs: Indices | slice = slice(None)
    ) -> Composite:
        """Shifts and scales come from these rows alone. Given their `moments`, X is not read."""
        p, targets, weights = self.matrix.shape[1], self.targets[rows][:, outputs], self.weights[rows]
        matrix, is_whole = None if moments else self._matrix_of(rows), rows is self.rows
        units, offset = Units(p, self.intercept), np.zeros(targets.shape[1])
        if self.intercept or self.standardize or self.constraints is not None:
            summary = self._summary(matrix, moments, weights)
            units = Units.of(summary, self.intercept, self.standardize)
        if self.intercept and self.loss.is_residual and not self.through_origin:
            offset = moments.mean[p:] if moments else self.loss(targets, weights).best_constant()
        loss, term = self.loss(targets - offset, weights), self.term.fresh()
        kept: Indices | slice = slice(None)
        if loss.outputs != self.targets.shape[1]:
            kept = np.arange(units.width * self.targets.shape[1]).reshape(units.width, -1)[:, outputs].ravel()
            if term.is_whole:
                raise NoSolutionError("These rows lack a class.")
            term = term.take(kept)
        term = self._constrained(term, units, kept)
        problem = Composite(_objective(matrix, moments, units, loss, offset), term, loss, units, offset, self.copies)
        problem.through_origin = self.through_origin
        if is_whole and not (moments and self.matrix.is_sparse):  # centring as moments do would fill a sparse X
            problem.design = Design(self._matrix_of(rows) if matrix is None else matrix, units, loss.outputs)
        if self.penalty.must_be_pinned and is_whole and not self.is_signal:
            problem.check_pinned(self.names)
        return problem

    def _summary(self, matrix: Matrix | None, moments: Moments | None, weights: Array) -> ColumnSummary:
        with_sd = self.standardize or self.constraints is not None or self.through_origin
        if moments:
            return summary_of(moments, self.matrix, with_sd)
        assert matrix is not None
        return matrix.summarise(weights, with_sd)

    def _constrained(self, term: Term, units: Units, kept: Indices | slice) -> Term:
        """With the user's constraints, on the `kept` coefficients."""
        outputs = self.targets.shape[1]
        if units.norms is None:
            return term
        is_fixed = units.is_standardized & (units.norms == 0)  # the penalty sees `sd * coef`, which is 0
        needs_fixing = term.is_whole and is_fixed.any()  # any other penalty leaves such a coefficient at 0 anyway
        if self.constraints is None and not needs_fixing and not self.through_origin:
            return term
        rows, right = self.constraints or (np.empty((0, len(self.layout.sources) * outputs)), np.empty(0))
        rows = rows.reshape(len(rows), len(self.layout.sources), outputs)
        rows = rows if self.copies is None else rows[:, self.copies]
        rows = np.pad(rows * ~is_fixed[:, None], [(0, 0), (0, units.intercept), (0, 0)])
        rows = rows.reshape(len(rows), units.width * outputs)
        spread = Coefficients(self.layout, outputs, self.intercept, self.copies).spread
        if needs_fixing:
            fixed = np.flatnonzero(spread(is_fixed, False))
            rows = np.vstack([rows, fixed[:, None] == np.arange(rows.shape[1])])
            right = np.append(right, np.zeros(len(fixed)))
        if self.through_origin and units.shift is not None:
            seen = np.diff(np.eye(outputs), axis=0) if self.loss.is_shift_invariant else np.eye(outputs)
            rows = np.vstack([np.kron(np.append(-units.shift * ~is_fixed, 1.0), seen), rows])
            right = np.append(np.zeros(len(seen)), right)
        sds = None
        if units.is_standardized and units.scale is not None:
            sds = 1 / spread(np.where(is_fixed, 1.0, units.scale), 1.0)[kept]
        return constrain(term, rows[:, kept], right, sds, spread(units.norms, 1.0)[kept])

    def whole_problem(self, alphas: int) -> Composite:
        return self.problem(self.rows, self.moments(self.rows) if self.prefers_moments(alphas) else None)

    def fitter(self, alphas: int) -> RegressionFitter:
        kind = RegressionFitter if self.loss.is_smooth else AbsoluteFitter
        if self.is_signal and self.loss.is_residual and isinstance(self.penalty, DifferencePenalty):
            kind = SquaredSignalFitter if self.loss.is_smooth else AbsoluteSignalFitter
        return kind(self.whole_problem(alphas), self.names, self.observations)

    def split(self, folds: list[Fold], alphas: int) -> tuple[Fitter, FoldMaker]:
        by_moments = self.prefers_moments(alphas)
        if by_moments and (part_of := parts_of_folds(folds, self.weights, self.matrix.shape[1])) is not None:
            self.share_moments(part_of)

        def moments_of(rows: Indices) -> Moments | None:
            return self.moments(rows) if by_moments else None

        def make(fold: Fold) -> tuple[Fitter, Scorer, float]:
            outputs, test = self.loss.usable(self.targets, *fold)
            if not (len(fold.train) and len(test)):
                raise NoSolutionError("A fold is empty.")
            problem = self.problem(fold.train, moments_of(fold.train), outputs)
            loss, moments = (
                self.loss(self.targets[test][:, outputs] - problem.offset, self.weights[test]),
                moments_of(test),
            )
            held_out = _objective(
                None if moments else self._matrix_of(test), moments, problem.units, loss, problem.offset
            )
            score = partial(held_out_along if loss.is_smooth else absolute_held_out, held_out)
            return RegressionFitter(problem, self.names, len(fold.train)), score, float(self.weights[test].sum())

        whole = self.problem(self.rows, moments_of(self.rows))
        return RegressionFitter(whole, self.names, self.observations), make


def _objective(matrix: Matrix | None, moments: Moments | None, units: Units, loss: Loss, offset: Array) -> Objective:
    if moments:
        return GramObjective(units.gram(moments, offset), loss.outputs)
    assert matrix is not None
    return row_objective(Design(matrix, units, loss.outputs), loss)
