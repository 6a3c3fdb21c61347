"""Support for penalties on `D @ coef`: change points, knots, boundaries between regions, and rows of any D."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from parsimon.data.dense import DenseMatrix
from parsimon.data.design import Design, Units
from parsimon.data.layout import Layout
from parsimon.data.matrix import Matrix
from parsimon.engine.chunked_objective import row_objective
from parsimon.engine.composite import Composite
from parsimon.engine.face_fit import FaceFit
from parsimon.inference.support.columns import bare, design_of, judge_columns, report
from parsimon.inference.support.contrasts import firm_boundaries, firm_rows
from parsimon.inference.support.finding import NOISE, Assessment, Support, split
from parsimon.inference.support.judge import Judgement
from parsimon.inference.support.refit import balanced_refit
from parsimon.inference.support.scan import scan
from parsimon.numerics.subspace import NullSpace, RowSpace, Subspace
from parsimon.penalties.analysis.penalty import Analysis
from parsimon.penalties.base import Penalty
from parsimon.penalties.differences.structure import weights_or_ones
from parsimon.penalties.differences.term import DifferencePenalty, Differences, DifferenceTerm
from parsimon.penalties.fused.chain import Chain
from parsimon.penalties.fused.graph import Graph
from parsimon.penalties.group.penalty import Group
from parsimon.penalties.l1.term import L1Term
from parsimon.penalties.trend.spline import Spline
from parsimon.problems.signal import SignalFitter
from parsimon.problems.task import Task
from parsimon.runtime.types import Array, Indices, Mask, Sparse

_SYNTHESIS_ENTRIES = 2**24
_UNTESTED = "not tested: only differences are"

Ranges = list[tuple[int, int]]  # of rows of D, with both ends included


@dataclass
class _Changes:
    """A structure's differences, without its rows for sparsity, in the user's terms."""

    penalty: Penalty
    found: Differences
    names: Sequence[Any]

    def __post_init__(self) -> None:
        structure = self.structure = self.found.structure
        self.count = len(structure.edge_weights) if isinstance(structure, Graph) else structure.rows
        self.order = structure.order if isinstance(structure, Spline) else 0
        self.is_line = isinstance(structure, Chain | Spline)
        self._rows_of_d: Indices | None = None
        if isinstance(self.penalty, Analysis):
            matrix = self.penalty._matrix(Layout(structure.size))
            is_weighted = np.asarray(self.penalty._l1_weights(matrix.shape[0])) > 0
            self._rows_of_d = np.flatnonzero((np.diff(matrix.indptr) > 1) & is_weighted)

    def items(self, rows: Any) -> list[Any]:
        """A change point is the first point after the change, or the knot. A boundary is an edge of the graph."""
        rows = np.array(rows, dtype=int)
        if self._rows_of_d is not None:
            return self._rows_of_d[rows].tolist()
        if isinstance(self.structure, Graph) and not self.is_line:
            return [(self.names[i], self.names[j]) for i, j in self.structure.edges[rows].tolist()]
        points, places, x = rows + self.order // 2 + 1, self.found.places, getattr(self.penalty, "x", None)
        if x is None:
            return [self.names[j] for j in points.tolist()]
        return pd.Index(x)[points if places is None else np.unique(places, return_index=True)[1][points]].tolist()

    def selected(self, values: Array) -> Indices:
        return np.flatnonzero(self.structure.signs(values)[: self.count])

    def scanned(self, y: Array, weights: Array | None, values: Array, level: float) -> Ranges:
        """The stretches of a signal that hold a change."""
        plain = self.structure if isinstance(self.structure, Spline) else Chain(len(y))
        x, rest = getattr(plain, "x", np.arange(len(y), dtype=float)), y - plain.empty_values(y, weights)
        return scan(
            rest, weights_or_ones(weights, len(y)), x, self.order, self.selected(values), level, np.abs(y).max()
        )

    def located(self, ranges: Ranges, values: Array, level: float, best: Sequence[int] = ()) -> tuple[Support, Indices]:
        """Each range supports one selected row in it: one of `best` if there is any, else the largest."""
        selected, sizes = self.selected(values), np.abs(self.structure.differences(values))
        sizes[list(best)] = np.inf
        firm, spans, beside = [], [], dict[int, int]()
        for first, last in ranges:
            if len(inside := selected[np.searchsorted(selected, first) : np.searchsorted(selected, last, "right")]):
                firm.append(int(inside[sizes[inside].argmax()]))
                spans.append((first, last))
                beside |= dict.fromkeys(inside.tolist(), firm[-1])
        label = dict(zip(selected.tolist(), self.items(selected), strict=True))
        reasons = {label[row]: f"cannot be told from the change at {label[other]}" for row, other in beside.items()}
        support = self.split(values, np.array(firm, dtype=int), level, reasons)
        ends = zip(*(self.items(end) for end in np.reshape(spans, (-1, 2)).T), strict=True)
        return replace(support, intervals=dict(zip(self.items(firm), ends, strict=True))), np.array(firm, dtype=int)

    def split(self, values: Array, firm: Indices, level: float, reasons: dict[Any, str] | None = None) -> Support:
        selected = self.items(self.selected(values))
        reasons = dict.fromkeys(selected, NOISE) | (reasons or {})
        if self._rows_of_d is not None:
            selected = self.found.describe(values, self.names)
            reasons = dict.fromkeys(selected, _UNTESTED) | reasons
        return split(selected, self.items(firm), level, "change point" if self.is_line else "boundary", reasons)

    def signs(self, values: Array, firm: Indices) -> Array:
        """The face with only these changes. Under sparsity, a region stays zero if the fit had most of it so."""
        signs = np.zeros(self.structure.rows, np.int8)
        signs[firm] = 1
        if isinstance(self.structure, Graph) and self.structure.sparsity:
            labels = self.structure.regions(signs)[0]
            signs[self.count :] = (2 * np.bincount(labels, values != 0) >= np.bincount(labels))[labels]
        return signs


def assess_signal(penalty: Penalty, fitter: SignalFitter, values: Array, level: float) -> Assessment:
    """`values` are the fit's, at the structure's points."""
    changes, structure = _Changes(penalty, fitter.study.found, fitter.study.names), fitter.structure
    tester = fitter.study.tester()
    if changes.is_line:
        support, firm = changes.located(changes.scanned(tester.y, tester.weights, values, level), values, level)
    else:
        assert isinstance(structure, Graph)
        graph, weights = (
            Graph(structure.size, structure.edges, structure.edge_weights),
            weights_or_ones(tester.weights, len(values)),
        )
        firm = np.flatnonzero(firm_boundaries(graph, tester.y, weights, graph.signs(values) != 0, level))
        support = changes.split(values, firm, level)
    return Assessment(support, lambda _: fitter.refit(changes.signs(values, firm)))


def assess_differences(task: Task, problem: Composite, coef: Array, level: float) -> Assessment:
    """With a design, or under a loss or a constraint that has no direct solver."""
    assert isinstance(task.penalty, DifferencePenalty)
    term: Any = bare(problem.term)
    found, counts = task.penalty.differences(task.layout), task.counts
    changes = None if found is None else _Changes(task.penalty, found, task.names)
    is_small = problem.loss.outputs == 1 and len(counts) * len(coef) <= _SYNTHESIS_ENTRIES

    def on_rows(is_active: Mask) -> FaceFit:
        return balanced_refit(problem, term.subspace_without(~is_active), task.observations, level)

    if (
        changes
        and changes.is_line
        and isinstance(term, DifferenceTerm)
        and (is_small or (task.is_signal and task.loss.is_residual))
    ):
        values, best = coef[term.points], list[int]()
        if task.is_signal and task.loss.is_residual:
            ranges = changes.scanned(task.targets[term.points, 0], task.precisions[term.points], values, level)
        else:
            matrix = term.rows.matrix[: changes.count]
            null = term.null if changes.order else Subspace(np.arange(len(coef)), NullSpace(matrix).basis)
            judged = _synthesised(task, problem, coef, matrix, null, changes.selected(values), level)
            ranges, best = _ranges(judged), [*judged.firm, *judged.twins]
        support, firm = changes.located(ranges, values, level, best)
        return Assessment(support, lambda _: on_rows(changes.signs(values, firm) != 0))
    is_selected, rows = term.face(coef).is_active, term.rows
    listed = term.face(coef).describe(problem.features, task.names) if changes is None else []
    is_independent = rows.is_scalar and term.count + term.null.dimension == len(coef)
    if (
        changes is None
        and is_small
        and is_independent
        and not isinstance(getattr(task.penalty, "penalty", None), Group)
    ):
        # Rows of weight 0 or infinity are not among the term's, so ask it for each one's number.
        numbers = term.describe(np.ones(term.count, dtype=bool), coef)
        judged = _synthesised(task, problem, coef, rows.matrix, term.null, np.flatnonzero(is_selected), level)
        support = report(judged, np.flatnonzero(is_selected).tolist(), level, "row", numbers, numbers)
        is_firm = np.isin(np.arange(term.count), judged.firm) & is_selected
        return Assessment(
            support, lambda twins: on_rows(is_firm | np.isin(np.arange(term.count), list(judged.twins) * twins))
        )
    is_firm = firm_rows(problem, coef, counts, level)
    # Any point inside the supported face names it.
    face, inside = term.subspace_without(~is_firm), np.zeros(len(coef))
    inside[face.coords] = face.expand(np.random.default_rng(0).standard_normal(face.dimension))
    if changes is None:
        noun = "group" if isinstance(getattr(task.penalty, "penalty", None), Group) else "row"
        support = split(listed, term.face(inside).describe(problem.features, task.names), level, noun)
    else:
        support = _across_outputs(changes, task, coef, inside, level)
    return Assessment(support, lambda _: on_rows(is_firm))


def _across_outputs(changes: _Changes, task: Task, coef: Array, inside: Array, level: float) -> Support:
    """A change in any output is a change. All that is known of its place is that it lies between its neighbours."""
    places, outputs, size = changes.found.places, task.targets.shape[1], len(task.layout.sources)
    firsts = np.arange(size) if places is None else np.unique(places, return_index=True)[1]
    selected, firm = (
        [changes.selected(np.ascontiguousarray(values)) for values in point.reshape(-1, outputs)[firsts].T]
        for point in (coef, inside)
    )
    spans = {}
    for rows in firm if changes.is_line else ():
        ends = [-1, *rows.tolist(), changes.count]
        for before, row, after in zip(ends, ends[1:], ends[2:], strict=False):
            reach = changes.order > 0  # a spline's pieces lean on each other, so nothing narrower is known
            spans[changes.items([row])[0]] = tuple(
                changes.items([0, changes.count - 1] if reach else [before + 1, after - 1])
            )
    items = (changes.items(np.unique(np.concatenate(rows))) for rows in (selected, firm))
    support = split(*items, level, "change point" if changes.is_line else "boundary")  # type: ignore[call-arg,arg-type]
    return replace(support, intervals={item: spans[item] for item in support.supported if item in spans})


def _synthesised(
    task: Task, problem: Composite, coef: Array, matrix: Sparse, null: Subspace, selected: Indices, level: float
) -> Judgement:
    """Where the rows of D are independent, each is the coefficient of one column of `X @ pinv(D)`."""
    design, everything, count = design_of(problem), np.arange(len(coef)), matrix.shape[0]
    units, space, basis = design.units, RowSpace(matrix), null.expand(np.eye(null.dimension)).T

    def lengths(rows: Design) -> tuple[float, Array]:
        columns = rows.block(everything).columns
        return (columns * columns).sum(), ((basis @ columns[null.coords]) ** 2).sum(axis=1)

    whole, squares = design.total(lengths)
    basis[squares < 1e-24 * whole] = 0.0  # X does not see that direction

    def lift(rows: Matrix) -> Matrix:
        columns = Design(rows, units, 1).block(everything).columns
        columns = columns.toarray() if sp.issparse(columns) else columns
        return DenseMatrix(np.vstack([space.lift(columns), basis @ columns[null.coords]]).T)

    lifted = design.matrix.viewed(lift, width := count + null.dimension)
    values = np.append((matrix @ coef) * np.isin(np.arange(count), selected), null.reduce(coef[null.coords]))
    loss, observations = problem.loss, task.observations
    if task.is_signal and task.is_uneven:  # else one heavy point passes for a change
        loss, observations = task.loss(loss.targets.T, task.precisions[task.rows]), len(task.rows)
    objective = row_objective(design := Design(lifted, Units(width, False), 1), loss)
    problem = replace(problem, objective=objective, loss=loss, design=design, term=L1Term(np.ones(width), 1.0))
    labels = np.append(np.arange(count), np.full(null.dimension, -1))
    counts = None if task.is_signal else task.counts
    return judge_columns(problem, values, labels, np.zeros(len(labels), dtype=bool), counts, observations, level)[0]


def _ranges(judged: Judgement) -> Ranges:
    """A change with twins lies somewhere among them. Ranges that overlap vouch for one change only."""
    ranges: Ranges = []
    for first, last in sorted(
        [(row, row) for row in judged.firm] + [(min(rows), max(rows)) for rows in judged.twins.values()]
    ):
        if ranges and first <= ranges[-1][1]:
            first, last = ranges[-1][0], max(last, ranges.pop()[1])
        ranges.append((first, last))
    return ranges
