"""Support for the change points, knots and boundaries of a signal, which has no design."""

import numpy as np

from parsimon.inference.support.boundaries import firm_boundaries
from parsimon.inference.support.design_changes import assess_design_changes, refit_rows
from parsimon.inference.support.finding import Assessment, Fitted
from parsimon.inference.support.located import Ranges, located, split_changes
from parsimon.inference.support.scan import scan
from parsimon.penalties.differences.items import ChangeItems
from parsimon.penalties.differences.structure import weights_or_ones
from parsimon.problems.base import single
from parsimon.runtime.types import Array


def _scanned(changes: ChangeItems, y: Array, weights: Array | None, values: Array, level: float) -> Ranges:
    """The stretches of a signal that hold a change."""
    plain = changes.structure.without_sparsity()
    rest, weights = y - plain.empty_values(y, weights), weights_or_ones(weights, len(y))
    return scan(rest, weights, plain.positions, plain.order, changes.selected(values), level, np.abs(y).max())


def assess_signal(fitted: Fitted, level: float) -> Assessment:
    problem, values = fitted.problem, fitted.point.values[0]
    changes, tester = problem.items, problem.tester
    if problem.structure.is_line:
        support, firm = located(changes, _scanned(changes, tester.y, tester.weights, values, level), values, level)
    else:
        graph = problem.structure.without_sparsity()
        firm = np.flatnonzero(firm_boundaries(graph, tester.y, tester.point_weights, graph.signs(values) != 0, level))
        support = split_changes(changes, values, firm, level, {})
    return Assessment(support, lambda _: (single(0.0, problem.refit(changes.face(values, firm))), True))


def assess_changes(fitted: Fitted, level: float) -> Assessment:
    """With a design, or under a loss or a constraint that has no direct solver."""
    problem = fitted.problem.with_design
    changes, term = problem.items, problem.engine.term.bare
    if not (problem.is_signal and problem.loss.is_residual and changes.structure.is_line and term.differences):
        return assess_design_changes(fitted, level)
    values, precisions = problem.dense(fitted.point)[term.points], np.zeros(problem.data.size)
    precisions[problem.data.rows] = problem.precisions
    ranges = _scanned(changes, problem.data.y[term.points, 0], precisions[term.points], values, level)
    support, firm = located(changes, ranges, values, level)
    return Assessment(support, lambda _: refit_rows(problem, changes.face(values, firm) != 0, level))
