"""Support for penalties on `D @ coef` under a design: change points, knots, boundaries, and rows of any D."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from parsimon.data.dense import DenseMatrix
from parsimon.data.design import Design, Units
from parsimon.data.matrix import Matrix
from parsimon.engine.chunked_objective import row_objective
from parsimon.engine.refit import balanced_refit
from parsimon.inference.support.columns import judge_columns, report
from parsimon.inference.support.contrasts import firm_rows
from parsimon.inference.support.finding import Assessment, Fitted, Refitted, Support, allowed_for, refitted, split
from parsimon.inference.support.judge import Judgement
from parsimon.inference.support.located import Ranges, located
from parsimon.inference.support.rate import ErrorRate
from parsimon.numerics.linalg import solve_semidefinite
from parsimon.numerics.subspace import NullSpace, RowSpace, Subspace
from parsimon.penalties.differences.items import ChangeItems
from parsimon.penalties.l1.term import L1Term
from parsimon.problems.regression import Regression
from parsimon.runtime.types import Array, Indices, Mask, Sparse

_SYNTHESIS_ENTRIES = 2**24


def refit_rows(problem: Regression, is_active: Mask, level: float) -> Refitted:
    term: Any = problem.engine.term.bare
    return refitted(balanced_refit(problem.engine, term.subspace_without(~is_active), problem.observations, level))


def _can_synthesise(problem: Regression) -> bool:
    engine = problem.engine
    return engine.loss.outputs == 1 and problem.part.size * engine.objective.size <= _SYNTHESIS_ENTRIES


def _inside(term: Any, is_active: Mask, size: int) -> Array:
    """A point in general position on a face, which names that face."""
    face, inside = term.subspace_without(~is_active), np.zeros(size)
    inside[face.coords] = face.expand(np.random.default_rng(0).standard_normal(face.dimension))
    return inside


def assess_design_changes(fitted: Fitted, level: float) -> Assessment:
    """Change points or boundaries among the coefficients of a design."""
    problem = fitted.problem.with_design
    changes, term, coef = problem.items, problem.engine.term.bare, problem.dense(fitted.point)
    structure = changes.structure
    if not (structure.is_line and term.differences and _can_synthesise(problem)):
        is_firm = firm_rows(problem.engine, coef, noise := problem.dependent_noise(), level)
        support = _across_outputs(changes, problem.engine.loss.outputs, coef, _inside(term, is_firm, len(coef)), level)
        return Assessment(allowed_for(support, noise.whitening), lambda _: refit_rows(problem, is_firm, level))
    values, matrix = coef[term.points], term.rows.matrix[: structure.changes]
    null = term.null if structure.order else Subspace(np.arange(len(coef)), NullSpace(matrix).basis)
    judged = _synthesised(problem, coef, matrix, null, changes.selected(values), level)
    support, firm = located(changes, _ranges(judged), values, level, [*judged.firm, *judged.likeliest])
    support = allowed_for(support, judged.whitening)
    return Assessment(support, lambda _: refit_rows(problem, changes.face(values, firm) != 0, level))


def assess_contrasts(fitted: Fitted, level: float) -> Assessment:
    """Rows of any D, or groups of them."""
    problem = fitted.problem.with_design
    engine, noun, coef = problem.engine, problem.items.noun, problem.dense(fitted.point)
    term = engine.term.bare
    is_independent = term.rows.is_scalar and term.count + term.null.dimension == len(coef)
    if noun == "row" and is_independent and _can_synthesise(problem):
        numbers, selected = term.numbers.tolist(), np.flatnonzero(term.face(coef).is_active)
        judged = _synthesised(problem, coef, term.rows.matrix, term.null, selected, level)

        def refit(with_twins: bool) -> Refitted:
            kept = [*np.intersect1d(judged.firm, selected), *judged.likeliest * with_twins]
            return refit_rows(problem, np.isin(np.arange(term.count), kept), level)

        return Assessment(report(judged, selected.tolist(), level, noun, numbers, numbers), refit)
    is_firm = firm_rows(engine, coef, noise := problem.dependent_noise(), level)

    def active(point: Array) -> Any:
        face = term.face(point)
        if problem.items.is_flat:  # its author's `describe` need not give a list
            return np.unique(term.numbers[face.is_active]).tolist()
        return face.describe(engine.features, problem.names)

    listed, firm = active(coef), active(_inside(term, is_firm, len(coef)))
    support = allowed_for(split(listed, firm, level, noun), noise.whitening)
    return Assessment(support, lambda _: refit_rows(problem, is_firm, level))


def _across_outputs(changes: ChangeItems, outputs: int, coef: Array, inside: Array, level: float) -> Support:
    """A change in any output is a change. All that is known of its place is that it lies between its neighbours."""
    structure, firsts = changes.structure, changes.found.firsts
    selected, firm = (list(map(changes.selected, point.reshape(-1, outputs)[firsts].T)) for point in (coef, inside))
    spans = {}
    for rows in firm if structure.is_line else ():
        ends = [-1, *rows.tolist(), structure.changes]
        for before, row, after in zip(ends, ends[1:], ends[2:], strict=False):
            # A spline's pieces lean on each other, so nothing narrower is known.
            span = [0, structure.changes - 1] if structure.order else [before + 1, after - 1]
            spans[changes.named([row])[0]] = tuple(changes.named(span))
    listed, held = (changes.named(np.unique(np.concatenate(rows))) for rows in (selected, firm))
    support = split(listed, held, level, changes.noun)
    return replace(support, intervals={item: spans[item] for item in support.supported if item in spans})


def _synthesised(
    problem: Regression, coef: Array, matrix: Sparse, null: Subspace, selected: Indices, level: float
) -> Judgement:
    """Where the rows of D are independent, each is the coefficient of one column of `X @ inverse(D)`."""
    design, everything, count = problem.engine.rows, np.arange(len(coef)), matrix.shape[0]
    units, space, basis = design.units, RowSpace(matrix), np.zeros((null.dimension, len(coef)))
    basis[:, null.coords] = null.expand(np.eye(null.dimension)).T

    def lengths(rows: Design) -> tuple[Array, Array]:
        columns = rows.block(everything).columns
        return (columns * columns).sum(axis=1), ((basis @ columns) ** 2).sum(axis=1)

    sizes, squares = design.total(lengths)
    basis[squares < 1e-24 * sizes.sum()] = 0.0  # X does not see that direction
    # Any right inverse of D will do. The one that moves the large columns least keeps them from drowning the others.
    shifts = solve_semidefinite((basis * sizes) @ basis.T, basis * sizes)
    lifted_shifts = space.lift(shifts.T)

    def lift(rows: Matrix) -> Matrix:
        columns = Design(rows, units, 1).block(everything).columns
        columns = columns.toarray() if sp.issparse(columns) else columns
        free = basis @ columns
        return DenseMatrix(np.vstack([space.lift(columns) - lifted_shifts @ free, free]).T)

    lifted = design.matrix.viewed(lift, width := count + null.dimension)
    values = np.append((matrix @ coef) * np.isin(np.arange(count), selected), shifts @ coef)
    loss, observations = problem.engine.loss, problem.observations
    if problem.is_signal and problem.noise.is_uneven:  # else one heavy point passes for a change
        loss, observations = loss.reweighted(problem.precisions), problem.part.size
    objective = row_objective(design := Design(lifted, Units(width, False), 1), loss)
    engine = replace(problem.engine, objective=objective, loss=loss, design=design, term=L1Term(np.ones(width), 1.0))
    labels = np.append(np.arange(count), np.full(null.dimension, -1))
    noise = None if problem.is_signal else problem.noise
    is_free = np.zeros(len(labels), dtype=bool)
    return judge_columns(engine, values, labels, is_free, noise, observations, ErrorRate(level)).found


def _ranges(judged: Judgement) -> Ranges:
    """A change with twins lies somewhere among them. Ranges that overlap vouch for one change only."""
    ranges: Ranges = []
    for first, last in sorted([(row, row) for row in judged.firm] + [(min(rows), max(rows)) for rows in judged.twins]):
        if ranges and first <= ranges[-1][1]:
            first, last = ranges[-1][0], max(last, ranges.pop()[1])
        ranges.append((first, last))
    return ranges
