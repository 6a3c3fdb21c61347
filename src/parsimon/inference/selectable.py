"""The things that a model selects among: features, groups, knots or edges."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from parsimon.engine.solution import Limits
from parsimon.graphs.base import GraphData, GraphFit, GraphProblem
from parsimon.graphs.gaussian.problem import GaussianProblem
from parsimon.graphs.mixed.problem import MixedProblem
from parsimon.penalties.analysis.penalty import Analysis
from parsimon.penalties.differences.term import DifferencePenalty, Differences
from parsimon.penalties.fused.chain import Chain
from parsimon.penalties.fused.graph import Graph
from parsimon.penalties.group.penalty import ByColumn
from parsimon.penalties.group.term import GroupTerm
from parsimon.penalties.l1.homotopy import VECTORS, first_columns
from parsimon.penalties.l1.term import L1Term
from parsimon.penalties.trend.spline import Spline
from parsimon.problems.regression import RegressionFitter
from parsimon.problems.signal import SignalFitter, SignalStudy
from parsimon.problems.study import Fitter, solutions_along
from parsimon.problems.task import Task
from parsimon.runtime.errors import NoSolutionError
from parsimon.runtime.types import Array, Indices, Mask
from parsimon.tuning.graph_rules import graph_depth
from parsimon.tuning.grid import lowest_alpha

_STEP = 0.87  # from one alpha to the next
_STRIDE = 8  # alphas that are solved together
_DEPTH = 1e-4
_KNOT_WINDOWS = 25
_LARGEST_COPY = 2**26  # entries


class Chosen(NamedTuple):
    """What one fit selects."""

    items: Indices
    sizes: Array


@dataclass
class Selectable:
    noun: str
    labels: Sequence[Any]  # of every item
    is_open: Mask  # which items compete: the others are unpenalised or excluded
    walk: Callable[[Indices, Limits, float], Iterator[Chosen]]  # the path on some rows, down to an alpha
    shortcut: Callable[[Indices, int, float], Indices | None] | None = None  # to `first_to_enter`, if it can tell


def _grid(top: float, depth: float, floor: float) -> Array:
    if top <= floor:
        return np.empty(0)
    lowest = max(top * depth, floor)
    return np.append(top * _STEP ** np.arange(1, math.ceil(math.log(lowest / top, _STEP))), lowest)


def _points(fitter: Fitter, limits: Limits, floor: float) -> Iterator[tuple[Indices, Any]]:
    end = yield from solutions_along(fitter, _grid(fitter.top_alpha(), min(fitter.depth, _DEPTH), floor), limits)
    if end and (alpha := end.alphas[-1]) > floor:
        further = _grid(alpha, 0.0, max(floor, lowest_alpha(fitter, end, limits)))
        yield from solutions_along(fitter, further, limits, end)


def _task_fitter(task: Task, rows: Indices) -> RegressionFitter:
    outputs = task.loss.usable(task.targets, rows, rows[:0])[0]
    moments = task.moments(rows) if suits_blocks(task) or task.prefers_moments(_STRIDE) else None
    return RegressionFitter(task.problem(rows, moments, outputs), task.names, len(rows))


def suits_blocks(data: Any) -> bool:
    """Whether subsamples are drawn in whole blocks of rows, whose moments need computing only once."""
    is_regression = isinstance(data, Task) and data.loss.is_quadratic and not data.is_signal
    return is_regression and data.matrix.shape[1] <= 500 and len(data.rows) >= 4000


def linear_selectable(study: Task | SignalStudy, resolution: int | None) -> Selectable:
    if isinstance(study, Task) and not isinstance(study.penalty, DifferencePenalty):
        return _columns_or_groups(study)
    return _differences(study, resolution)


def _columns_or_groups(task: Task) -> Selectable:
    term, outputs, features = task.term, task.targets.shape[1], task.matrix.shape[1]
    is_open = term.allowed((features + task.intercept) * outputs)
    is_open[term.free] = False
    owners, noun, labels = np.arange(features), "feature", task.names
    if isinstance(task.penalty, ByColumn):
        owners, labels = task.layout.sources, task.layout.labels or range(task.layout.count)
    elif isinstance(term, GroupTerm):  # it numbers the free coefficients first, and columns in no group last
        noun, labels = "group", term.active_names(np.ones(len(term.finite_weights), dtype=bool))
        owners = term.labels[: features * outputs : outputs] - len(term.free)
    owners = np.append(np.where(is_open[: features * outputs : outputs] & (owners < len(labels)), owners, -1), -1)

    def walk(rows: Indices, limits: Limits, floor: float) -> Iterator[Chosen]:
        fitter = _task_fitter(task, rows)
        for coords, values in _points(fitter, limits, floor):
            own = owners[coords // fitter.problem.loss.outputs]
            is_used = (values != 0) & (own >= 0)
            if noun == "feature" and outputs == 1 and len(labels) == features:
                yield Chosen(own[is_used], np.abs(values[is_used]))
            else:
                items, place = np.unique(own[is_used], return_inverse=True)
                yield Chosen(items, np.bincount(place, values[is_used] ** 2))

    return Selectable(noun, labels, np.isin(np.arange(len(labels)), owners), walk, _homotopy(task))


def _homotopy(task: Task) -> Callable[[Indices, int, float], Indices | None] | None:
    """For the plain lasso on a dense design that is small enough to copy."""
    term, (n, p) = task.term, task.matrix.shape
    if not (isinstance(term, L1Term) and term.ratio == 1 and len(term.free) == task.intercept):
        return None
    if not task.loss.is_quadratic or task.targets.shape[1] > 1 or task.constraints is not None:
        return None
    if task.matrix.is_sparse or task.is_chunked or n * p > (2**21 if suits_blocks(task) else _LARGEST_COPY):
        return None
    centre = task.matrix.summarise(task.weights, False).centre if task.intercept else None
    X, y = np.ascontiguousarray(task.matrix.columns(np.arange(p), centre).T), task.targets[:, 0].copy()

    def first(rows: Indices, most: int, floor: float) -> Indices | None:
        most, weights = min(most, p, len(rows) - task.intercept), task.weights[rows]
        active, work = np.empty(most, dtype=np.int64), np.empty((VECTORS, max(p, len(rows), 2 * most + 2)))
        size = first_columns(
            X, y, rows, weights / weights.sum(), term.reciprocals[:p].copy(), task.intercept, task.standardize, floor,
            0.0 if floor else _DEPTH, work, np.empty((most, p)), np.empty((most, most)), active, np.arange(most),
        )  # fmt: skip
        return active[:size] if size == most or floor else None  # only a walk can tell whether to go deeper

    return first


def _differences(study: Task | SignalStudy, resolution: int | None) -> Selectable:
    if isinstance(study, SignalStudy):
        found: Differences | None = study.found
    else:
        assert isinstance(study.penalty, DifferencePenalty)
        found = study.penalty.differences(study.layout)
    labels: Sequence[Any]
    if isinstance(study, Task) and isinstance(study.penalty, Analysis):
        matrix = sp.csr_array(study.penalty.D if sp.issparse(study.penalty.D) else np.atleast_2d(study.penalty.D))
        noun, labels, reach, points = "row", range(matrix.shape[0]), 0, np.arange(matrix.shape[1])
        rounding = 3e-13 * np.abs(matrix).sum(axis=1)

        def differences(values: Array) -> Array:
            return (rows := matrix @ values) * (np.abs(rows) > rounding * np.abs(values).max())

    else:
        assert found is not None
        structure, places = found.structure, found.places
        points = np.arange(structure.size) if places is None else np.unique(places, return_index=True)[1]
        noun, labels, reach = _knots(study, found)

        def differences(values: Array) -> Array:
            if isinstance(structure, Spline):
                return structure.differences(np.ascontiguousarray(values))
            return np.subtract(*values[structure.edges.T])  # type: ignore[attr-defined]

    # Where a slope changes is known far less well than where a level does.
    width = 1 if not reach else resolution or (max(1, len(labels) // _KNOT_WINDOWS) if reach > 1 else 1)

    def chosen(sizes: Array, seen: Indices | None) -> Chosen:
        items = np.flatnonzero(sizes)
        if seen is not None and reach == 1:  # a change could lie anywhere between two observed points
            gaps = np.searchsorted(seen, np.arange(len(sizes)), side="right")
            sizes = np.bincount(gaps[items], sizes[items], len(seen) + 1)[gaps]
        if width > 1:
            sizes = np.maximum.reduceat(sizes, np.arange(0, len(sizes), width))
        return Chosen(items := np.flatnonzero(sizes), sizes[items])

    def walk(rows: Indices, limits: Limits, floor: float) -> Iterator[Chosen]:
        if isinstance(study, SignalStudy):
            weights = study.weights * np.bincount(rows, minlength=len(study.y))
            signal, places = SignalFitter(study, weights), study.found.places
            observed = rows if places is None else np.unique(places[rows])
            for _, (values, _) in _points(signal, limits, floor):
                yield chosen(np.abs(differences(values)), observed)
            return
        fitter, seen = _task_fitter(study, rows), np.flatnonzero(np.isin(points, rows)) if study.is_signal else None
        for coords, values in _points(fitter, limits, floor):
            coef = np.zeros((fitter.problem.units.width, fitter.problem.loss.outputs))
            coef.flat[coords] = values
            yield chosen(np.abs([differences(column) for column in coef[points].T]).sum(axis=0), seen)

    if width > 1:
        labels = [(labels[i], labels[min(i + width, len(labels)) - 1]) for i in range(0, len(labels), width)]
    return Selectable(noun, labels, np.ones(len(labels), dtype=bool), walk)


def _knots(study: Task | SignalStudy, found: Differences) -> tuple[str, Sequence[Any], int]:
    """A noun, a label for each difference, and how many steps along a line a difference spans: 0 if on no line."""
    structure, names = found.structure, study.names
    if isinstance(structure, Graph) and not isinstance(structure, Chain):
        return "edge", [(names[i], names[j]) for i, j in structure.edges.tolist()], 0
    reach = structure.order + 1 if isinstance(structure, Spline) else 1
    labels = found.describe((-1.0) ** np.arange(structure.size), names)  # a zigzag has every knot
    is_trend = len(labels) == structure.size - reach
    return "knot" if reach > 1 else "change point", labels if is_trend else names[1:], reach


def graph_selectable(data: GraphData) -> Selectable:
    """Item `g * nodes + h`, for g below h, is that edge."""
    nodes = len(data.names)
    is_open = np.triu(np.ones((nodes, nodes), dtype=bool), 1)
    if (weights := getattr(data, "edge_weights", None)) is not None:
        is_open &= (weights > 0) & (weights < np.inf)

    def walk(rows: Indices, limits: Limits, floor: float) -> Iterator[Chosen]:
        problem = data.problem(rows)
        for fit in problem.path(_grid(problem.alpha_max, graph_depth(problem), floor), limits):
            first, second = fit.edges[is_open[*fit.edges.T]].T
            yield Chosen(
                first * nodes + second, _edge_sizes(problem, fit, nodes)[first, second] if len(first) else first
            )

    return Selectable("edge", data.names, is_open.ravel(), walk)


def _edge_sizes(problem: GraphProblem, fit: GraphFit, nodes: int) -> Any:
    assert isinstance(problem, GaussianProblem | MixedProblem)
    node_of = problem.thresholds.node_of if isinstance(problem, GaussianProblem) else problem.coding.node_of
    if isinstance(problem, GaussianProblem) and len(node_of) == nodes:
        return abs(fit.parameters)
    member = sp.csr_array((np.ones(len(node_of)), node_of, np.arange(len(node_of) + 1)), (len(node_of), nodes))
    return member.T @ (fit.parameters[: len(node_of), : len(node_of)] ** 2) @ member


def first_to_enter(selectable: Selectable, rows: Indices, most: int, limits: Limits, floor: float) -> Indices:
    """At most `most` items: where the path on these rows first holds that many. Rows with no solution select none."""
    if selectable.shortcut and (first := selectable.shortcut(rows, most, floor)) is not None:
        return first
    held = np.arange(0)
    try:
        for items, sizes in selectable.walk(rows, limits, floor):
            if len(items) > most:
                # Those that were in already stay, and then the largest. Among equals, order must not decide.
                ranks = sizes + 2 * sizes.max() * np.isin(items, held)
                return items[ranks > np.sort(ranks)[-most - 1]]
            if len(held := items) == most:
                break
    except NoSolutionError:
        pass
    return held
