"""Support for the change points, knots and boundaries of a signal, which has no design."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from parsimon.inference.support.boundaries import ALLOWANCE, firm_boundaries, is_correlated
from parsimon.inference.support.design_changes import assess_design_changes, refit_rows
from parsimon.inference.support.finding import Assessment, Effect, Fitted, Refitted, Support, split
from parsimon.inference.support.jumps import jumps
from parsimon.inference.support.located import located, split_changes
from parsimon.inference.support.scan import scan
from parsimon.penalties.differences.items import ChangeItems
from parsimon.penalties.differences.line import ObservedLine
from parsimon.problems.base import single
from parsimon.problems.regression import Regression
from parsimon.runtime.cached import cached_property
from parsimon.runtime.types import TINY, Array, Indices

_LEAST_OVERDISPERSION = 0.25  # the likelihood's own dispersion copes with less
_DISPERSION_ERRORS = 3.0  # standard errors


class _Output:
    """One series or image, at the structure's points."""

    def __init__(self, changes: ChangeItems, y: Array, precisions: Array, values: Array) -> None:
        self.changes, self.y, self.precisions, self.values = changes, y, precisions, values
        self.structure: Any = changes.structure.without_sparsity()

    @cached_property
    def line(self) -> ObservedLine:
        return ObservedLine(self.structure, self.y, self.precisions)

    def test(self, level: float) -> tuple[Support, Indices]:
        """What is supported, and its rows of D."""
        changes, values = self.changes, self.values
        if self.structure.is_line:
            support, firm = located(changes, scan(self.line, changes.selected(values), level), values, level)
            allowance = self.line.serial.description if self.line.serial else ""
        else:
            is_cut = self.structure.signs(values) != 0
            is_firm, was_correlated = firm_boundaries(self.structure, self.y, self.precisions, is_cut, level)
            firm, allowance = np.flatnonzero(is_firm), ALLOWANCE * was_correlated
            support = split_changes(changes, values, firm, level, {})
        if allowance:
            support = replace(support, dependence="serial", allowance=allowance)
        return support, firm

    def effects(self, firm: Indices, level: float) -> list[Effect]:
        """Only a step has one size."""
        if not (len(firm) and self.structure.is_line) or self.structure.order:
            return []
        sizes = zip(self.changes.named(firm), jumps(self.line, firm, level).tolist(), strict=True)
        return [Effect(name, jump, lower, upper, item=name) for name, (jump, lower, upper) in sizes]

    def on_face(self, firm: Indices) -> Array:
        """Values in general position, with no changes but these."""
        values = np.random.default_rng(0).standard_normal(len(self.y))
        return self.changes.structure.refit(values, None, self.changes.face(self.values, firm))

    @property
    def is_overdispersed(self) -> bool:
        """Whether neighbours differ by more than the precisions allow. Their mean square has a variance of 3 / n."""
        if not (self.structure.is_line and self.line.is_testable):
            return False
        excess = max(_LEAST_OVERDISPERSION, _DISPERSION_ERRORS * math.sqrt(3 / len(self.line.y)))
        return self.line.sigma**2 > 1 + excess

    def undermines(self, support: Support) -> bool:
        """Whether its noise is dependent, which the test behind this support ruled out."""
        if self.structure.is_line:
            return self.line.serial is not None
        held = set(support.supported)
        is_cut = np.array([label in held for label in self.changes.labels])
        return bool(held) and is_correlated(self.structure, self.y, self.precisions, is_cut)


def assess_signal(fitted: Fitted, level: float) -> Assessment:
    problem, values = fitted.problem, fitted.point.values[0]
    changes, tester = problem.items, problem.tester
    output = _Output(changes, tester.y, tester.point_weights, values)
    support, firm = output.test(level)

    def refit(_: bool) -> Refitted:
        return single(0.0, problem.refit(changes.face(values, firm))), True

    return Assessment(support, refit, partial(output.effects, firm, level))


def _working_signal(problem: Regression, coef: Array) -> tuple[Array, Array]:
    """For each output and row: y on the scale of the link, to first order about the fit, and its precision."""
    engine = problem.engine
    if problem.loss.is_residual:
        y = problem.data.y[problem.data.rows].T
        return y, np.broadcast_to(problem.precisions, y.shape)
    eta = engine.rows.predict(np.arange(len(coef)), coef[None])
    information = engine.loss.information(eta).own() + TINY
    y = eta[0] - engine.loss.evaluate(eta)[1][0] / information
    return y, problem.precisions * information / engine.loss.weights


def _outputs(problem: Regression, changes: ChangeItems, coef: Array) -> list[_Output]:
    outputs = []
    found, size = changes.found, changes.structure.size
    points = found.on_columns(np.arange(size))[problem.data.rows]
    fits = coef.reshape(-1, problem.engine.loss.outputs)[found.firsts].T.copy()
    for y, precisions, values in zip(*_working_signal(problem, coef), fits, strict=True):
        totals = np.bincount(points, precisions, size)  # rows at one point act through their mean
        means = np.bincount(points, y * (precisions / totals[points]), size)
        outputs.append(_Output(changes, means, totals, values))
    return outputs


def _together(supports: list[Support], changes: ChangeItems, level: float) -> Support:
    """A change in any output is a change."""
    intervals = {item: span for support in supports for item, span in support.intervals.items()}
    held = {item for support in supports for item in support.supported}
    reasons = {item: text for support in supports for item, text in support.reasons.items() if item not in held}
    selected = [label for label in changes.labels if label in held or label in reasons]
    together = replace(split(selected, list(held), level, changes.noun, reasons), intervals=intervals)
    allowances = {support.allowance for support in supports} - {""}
    if not allowances:
        return together
    allowance = allowances.pop() if len(allowances) == 1 else "noise that follows its last values, in each output"
    return replace(together, dependence="serial", allowance=allowance)


def assess_changes(fitted: Fitted, level: float) -> Assessment:
    """With a design, or for a signal whose loss, outputs or constraints have no direct solver."""
    problem = fitted.problem.with_design
    if not problem.is_signal:
        return assess_design_changes(fitted, level)
    changes, term = problem.items, problem.engine.term.bare
    coef = problem.dense(fitted.point)
    outputs = _outputs(problem, changes, coef)
    if not (problem.loss.is_residual and changes.structure.is_line):
        # The likelihood makes the better test, as long as the points are independent and follow its law.
        by_likelihood = assess_design_changes(fitted, level)
        are_counts = problem.loss.has_unit_dispersion and not problem.loss.for_classes
        is_overdispersed = are_counts and any(output.is_overdispersed for output in outputs)
        if not (is_overdispersed or any(output.undermines(by_likelihood.support) for output in outputs)):
            return by_likelihood
    supports, firms = zip(*(output.test(level / len(outputs)) for output in outputs), strict=True)

    def refit(_: bool) -> Refitted:
        on_faces = np.column_stack([output.on_face(firm) for output, firm in zip(outputs, firms, strict=True)])
        inside = np.zeros(len(coef))
        inside[: len(changes.names) * len(outputs)] = changes.found.on_columns(on_faces).ravel()
        return refit_rows(problem, term.face(inside).is_active, level)

    return Assessment(_together(list(supports), changes, level), refit)
