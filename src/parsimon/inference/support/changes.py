"""Support for the change points, knots and boundaries of a signal, which has no design."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from parsimon.inference.support.boundaries import ALLOWANCE, firm_boundaries, is_correlated
from parsimon.inference.support.design_changes import assess_design_changes, refit_rows
from parsimon.inference.support.finding import MISSED, Assessment, Effect, Fitted, Refitted, Support, split
from parsimon.inference.support.located import matched, split_changes
from parsimon.inference.support.series import SeriesModel, series_model
from parsimon.penalties.differences.items import ChangeItems
from parsimon.problems.base import single
from parsimon.problems.regression import Regression
from parsimon.runtime.types import TINY, Array, Indices
from parsimon.series.line import ObservedLine


class _Tested(NamedTuple):
    """One series or image."""

    support: Support
    firm: Indices  # the rows of D that are supported
    series: SeriesModel | None = None


def _test_line(line: ObservedLine, changes: ChangeItems, values: Array, level: float, is_led: bool) -> _Tested:
    """`is_led` says that the fit was made to follow the analysis, and so is not what limits its findings."""
    series = series_model(line, changes, level)
    support = matched(changes, series.changes, values, level, is_led or line.found.is_order_open)
    if series.allowance:
        support = replace(support, dependence="serial", allowance=series.allowance)
    firm = line.rows(level)
    if support.missed:
        firm = firm[~np.isin(changes.named(firm), support.missed)]
    return _Tested(support, firm, series)


def _test_regions(changes: ChangeItems, y: Array, precisions: Array, values: Array, level: float) -> _Tested:
    graph: Any = changes.structure.without_sparsity()
    is_firm, was_correlated = firm_boundaries(graph, y, precisions, graph.signs(values) != 0, level)
    support = split_changes(changes, values, firm := np.flatnonzero(is_firm), level, {})
    return _Tested(replace(support, dependence="serial", allowance=ALLOWANCE) if was_correlated else support, firm)


def assess_signal(fitted: Fitted, level: float) -> Assessment:
    problem, values = fitted.problem, fitted.point.values[0]
    changes, tester = problem.items, problem.tester
    if problem.lines:
        support, firm, series = _test_line(problem.lines[0], changes, values, level, fitted.is_by_default)
    else:
        support, firm, series = _test_regions(changes, tester.y, tester.point_weights, values, level)

    def refit(_: bool) -> Refitted:
        return single(0.0, problem.refit(changes.face(values, firm))), True

    return _assessment(support, refit, series)


def _assessment(support: Support, refit: Callable[[bool], Refitted], series: SeriesModel | None) -> Assessment:
    def effects() -> list[Effect]:
        missed = set(support.missed)
        rows = series.effects() if series else []
        return [row._replace(status=MISSED) if row.item in missed else row for row in rows]

    return Assessment(support, refit, effects, series)


def _working_images(problem: Regression, coef: Array) -> list[tuple[Array, Array]]:
    """For each output: y on the scale of the link, to first order about the fit, and its precision."""
    engine, rows = problem.engine, problem.data.rows
    if problem.loss.is_residual:
        y = problem.data.y[rows].T
        precisions = np.broadcast_to(problem.precisions, y.shape)
    else:
        eta = engine.rows.predict(np.arange(len(coef)), coef[None])
        information = engine.loss.information(eta).own() + TINY
        y = eta[0] - engine.loss.evaluate(eta)[1][0] / information
        precisions = problem.precisions * information / engine.loss.weights
    size = problem.data.size
    return [
        (np.bincount(rows, own, size), np.bincount(rows, each, size)) for own, each in zip(y, precisions, strict=True)
    ]


def _is_undermined(changes: ChangeItems, images: list[tuple[Array, Array]], support: Support) -> bool:
    """Whether the noise is correlated, which the test behind this support ruled out."""
    held = set(support.supported)
    graph: Any = changes.structure.without_sparsity()
    is_cut = np.array([label in held for label in changes.labels])
    return bool(held) and any(is_correlated(graph, y, precisions, is_cut) for y, precisions in images)


def _together(supports: list[Support], changes: ChangeItems, level: float) -> Support:
    """A change in any output is a change."""
    intervals = {item: span for support in supports for item, span in support.intervals.items()}
    held = {item for support in supports for item in support.supported}
    reasons = {item: text for support in supports for item, text in support.reasons.items() if item not in held}
    missed = {item for support in supports for item in support.missed} - held
    selected = [label for label in changes.labels if label in held or label in reasons]
    together = split(selected, list(held), level, changes.noun, reasons)
    together = replace(together, intervals=intervals, missed=[label for label in changes.labels if label in missed])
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
    fits = coef.reshape(-1, problem.engine.loss.outputs)[changes.found.firsts].T.copy()
    share = level / len(fits)
    if changes.structure.is_line:
        if not problem.lines:
            return assess_design_changes(fitted, level)
        each = zip(problem.lines, fits, strict=True)
        tested = [_test_line(line, changes, values, share, fitted.is_by_default) for line, values in each]
    else:
        # The likelihood makes the better test, as long as the points are independent.
        by_likelihood, images = assess_design_changes(fitted, level), _working_images(problem, coef)
        if not _is_undermined(changes, images, by_likelihood.support):
            return by_likelihood
        tested = [_test_regions(changes, *image, values, share) for image, values in zip(images, fits, strict=True)]

    def refit(_: bool) -> Refitted:
        # Values in general position, with no changes but those supported.
        anywhere = np.random.default_rng(0).standard_normal(changes.structure.size)
        faces = (changes.face(values, own.firm) for values, own in zip(fits, tested, strict=True))
        on_faces = np.column_stack([changes.structure.refit(anywhere, None, face) for face in faces])
        inside = np.zeros(len(coef))
        inside[: len(changes.names) * len(fits)] = changes.found.on_columns(on_faces).ravel()
        return refit_rows(problem, term.face(inside).is_active, level)

    if len(tested) == 1:
        return _assessment(tested[0].support, refit, tested[0].series)
    return Assessment(_together([own.support for own in tested], changes, level), refit)
