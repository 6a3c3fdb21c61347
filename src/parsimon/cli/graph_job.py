"""`parsimon graph`: from a table to a printed graph."""

from dataclasses import replace
from typing import Any

import pandas as pd

from parsimon.cli.cluster import refuse_lazy, table_on
from parsimon.cli.graph import GraphOptions
from parsimon.cli.options import number_or_rule
from parsimon.cli.output import note
from parsimon.cli.schedule import ScheduleColumns, take_schedule, with_schedule
from parsimon.estimators.graph_base import GraphModel
from parsimon.estimators.graphical import GraphicalLasso
from parsimon.estimators.mixed import MixedGraphicalModel
from parsimon.graphs.mixed.problem import LIKELIHOODS
from parsimon.inference.certify import certify
from parsimon.reporting.graph import graph_summary
from parsimon.runtime.errors import check_choice, counted, listing
from parsimon.tables.doubts import check_levels, refuse_codes, refuse_matrix
from parsimon.tables.matrix import as_symmetric, least_eigenvalue
from parsimon.tables.table import Table, category_columns

_WIDEST_BY_DEFAULT = 500  # columns; past this, a few two-valued ones are no reason to leave the faster model
_ROUNDING = 1e-5  # of a printed correlation, which can make an eigenvalue as negative


def run(asked: GraphOptions) -> None:
    _check(asked)
    reading = with_schedule(asked.reading, asked.ignore, asked.categorical)
    with table_on(asked.scheduler, asked.file, replace(reading, in_memory=asked.n_samples is not None)) as table:
        _fit_table(asked, table)


def _check(asked: GraphOptions) -> None:
    if asked.model is not None:
        check_choice("--model", asked.model, ("gaussian", "mixed"))
    if asked.likelihood is not None:
        check_choice("--likelihood", asked.likelihood, LIKELIHOODS)
        if asked.model == "gaussian":
            raise ValueError("--likelihood is for the mixed model, but --model is gaussian.")
    if asked.n_samples is not None and (asked.model == "mixed" or asked.likelihood or asked.alpha in ("cv", "cv-1se")):
        raise ValueError("The mixed model and cross-validation need rows of data, but --n-samples is for a matrix.")
    if asked.n_samples is not None and (asked.rows.cluster or asked.rows.time):
        raise ValueError("--cluster and --time need rows of data, but --n-samples is for a matrix.")


def _fit_table(asked: GraphOptions, table: Table) -> None:
    note(*table.take_notes())
    all_rows = table.rows
    schedule = ScheduleColumns() if asked.n_samples else take_schedule(table, asked.rows)
    identifiers = table.drop_identifiers(table.options.categorical)
    matrix = _matrix(table, identifiers) if asked.n_samples else None
    if matrix is None:
        _clean_rows(table, identifiers)
    dropped = all_rows - table.rows
    note(*table.take_notes())
    if (width := table.frame.shape[1]) < 2:
        raise ValueError(f"A graph needs at least 2 columns that vary, but the table has {width}.")
    model, kind = _model(asked, table)
    X = table.design() if matrix is None else matrix
    rows = asked.n_samples or table.rows
    model.fit(X, **schedule.for_fit(table))
    summary_type = graph_summary(model)
    note(f"Fitted {kind} on {counted(rows, 'row')} and {counted(X.shape[1], 'column')}.", summary_type.on_weights)
    summary = summary_type(model, certify(model, X, **asked.rate), X, dropped=dropped, most=asked.top)
    asked.destinations.deliver(summary, asked.as_json, {"model": summary.name, "rows": rows} | schedule.names, {})


def _clean_rows(table: Table, identifiers: pd.DataFrame) -> None:
    refuse_matrix(table, identifiers)
    refuse_codes(table, table.frame.columns)
    check_levels(table)
    _drop_constants(table)  # first, so that gaps in them cost no rows
    if table.drop_incomplete_rows():
        _drop_constants(table)


def _matrix(table: Table, identifiers: pd.DataFrame) -> pd.DataFrame:
    if (matrix := as_symmetric(table, identifiers)) is None:
        rows, columns = table.frame.shape
        raise ValueError(
            "--n-samples needs a square, symmetric matrix of numbers with a positive diagonal, whole or as one "
            f"triangle. The table is not one; it has {counted(rows, 'row')} and {counted(columns, 'column')}."
        )
    if (least := least_eigenvalue(matrix)) < -_ROUNDING:
        table.notes.append(
            f"Warning: the matrix is indefinite (as correlations, its least eigenvalue is {least:.2g}), so no "
            "complete rows have it. Pairwise deletion, rounding or a typing error can do that. It was fitted as it "
            "is, and weak edges may be lost."
        )
    return matrix


def _model(asked: GraphOptions, table: Table) -> tuple[GraphModel, str]:
    settings: dict[str, Any] = {"alpha": number_or_rule(asked.alpha), "random_state": asked.seed}
    if asked.n_samples:
        lasso = GraphicalLasso(covariance="precomputed", n_samples=asked.n_samples, **settings)
        return lasso, "the graphical lasso to a matrix computed"
    columns, text = table.frame.columns, category_columns(table.frame)
    if asked.model == "gaussian" and text:
        raise ValueError(f"--model gaussian needs numbers, but {text[0]!r} holds categories. --ignore leaves it out.")
    is_categorical = columns.isin(text) | (table.count_values() == 2)
    suits_mixed = text or asked.likelihood or (is_categorical.any() and len(columns) <= _WIDEST_BY_DEFAULT)
    if asked.model == "gaussian" or not (asked.model or suits_mixed):
        return GraphicalLasso(**settings), "the graphical lasso"
    categorical = columns[is_categorical].tolist()
    advice = "--ignore leaves a column out." if text else "--model gaussian takes every column as numbers."
    what = f"The mixed model, for {listing(map(repr, categorical), 4)}," if categorical else "The mixed model"
    refuse_lazy(table, what, advice)
    if categorical:
        note(f"Read as categories: {listing(map(repr, categorical))}.")
    likelihood = asked.likelihood or "pseudo"
    model = MixedGraphicalModel(likelihood=likelihood, categorical=categorical, **settings)
    return model, f"the mixed graphical model by {'pseudo' if likelihood == 'pseudo' else 'exact '}likelihood"


def _drop_constants(table: Table) -> None:
    if constant := table.frame.columns[table.count_values() <= 1].tolist():
        table.frame = table.frame.drop(columns=constant)
        table.notes.append(f"Left out as constant: {listing(map(repr, constant))}.")
