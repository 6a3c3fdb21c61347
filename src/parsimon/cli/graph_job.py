"""`parsimon graph`: from a table to a printed graph."""

from dataclasses import replace

import pandas as pd

from parsimon.cli.cluster import refuse_lazy, table_on
from parsimon.cli.graph import GraphOptions
from parsimon.cli.graph_look import read_look
from parsimon.cli.graph_model import choose_model
from parsimon.cli.output import note
from parsimon.cli.schedule import ScheduleColumns, take_schedule, with_schedule
from parsimon.graphs.mixed.problem import LIKELIHOODS
from parsimon.inference.certify import certify
from parsimon.inference.comparison.compare import compare
from parsimon.reporting.graph import graph_summary
from parsimon.runtime.errors import check_choice, counted, listing
from parsimon.runtime.patterns import split_labels
from parsimon.tables.cells import as_text
from parsimon.tables.doubts import check_levels, refuse_codes, refuse_matrix
from parsimon.tables.matrix import as_symmetric, least_eigenvalue
from parsimon.tables.table import Table, where_gaps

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
    if asked.correlation is not None:
        check_choice("--correlation", asked.correlation, ("pearson", "latent"))
    if (asked.correlation or asked.scale) and (asked.model == "mixed" or asked.likelihood):
        raise ValueError("--correlation and --scale are for the graphical lasso, and not the mixed model.")
    for_rows = {
        "--cluster": asked.rows.cluster, "--time": asked.rows.time, "--by": asked.by, "--weights": asked.weights,
        "--correlation latent": asked.correlation == "latent", "--scale": asked.scale,
    }  # fmt: skip
    for option in (option for option, value in for_rows.items() if value and asked.n_samples):
        raise ValueError(f"{option} needs rows of data, but --n-samples is for a matrix.")


def _fit_table(asked: GraphOptions, table: Table) -> None:
    note(*table.take_notes())
    by, weights = _take_by(asked, table), _take_weights(asked, table)
    all_rows, roles = table.rows, [column.name for column in (by, weights) if column is not None]
    if len(set(roles)) < len(roles):
        raise ValueError(f"{roles[0]!r} is given two parts in the fit.")
    if weights is not None:
        table.drop_incomplete_rows([weights.name])
    schedule = ScheduleColumns() if asked.n_samples else take_schedule(table, asked.rows, roles)
    table.frame = table.frame.drop(columns=roles)
    identifiers = table.drop_identifiers(table.options.categorical)
    matrix = _matrix(table, identifiers) if asked.n_samples else None
    if matrix is None:
        _clean_rows(asked, table, identifiers)
    note(*table.take_notes())
    _check_width(table)
    model, kind = choose_model(asked, table)
    if matrix is None and _keeps_gaps(table):
        model.set_params(missing="fill")
    note(*table.take_notes())
    _check_width(table)  # a model may leave columns out
    X, rows = table.design() if matrix is None else matrix, asked.n_samples or table.rows
    look, row_values = read_look(asked, table, table.frame.columns.tolist()), schedule.for_fit(table)
    if weights is not None:
        row_values["sample_weight"] = table.remaining(weights).to_numpy()
    comparison = None if by is None else compare(model, X, table.remaining(by), **asked.rate, **row_values)
    model.fit(X, **row_values)
    note(f"Fitted {kind} on {counted(rows, 'row')} and {counted(X.shape[1], 'column')}.")
    summary = graph_summary(model)(
        model, certify(model, X, **asked.rate), X, dropped=all_rows - table.rows, most=asked.top, look=look,
        comparison=comparison,
    )  # fmt: skip
    details = {"model": summary.name, "rows": rows} | schedule.names
    asked.destinations.deliver(summary, asked.as_json, details, {})


def _check_width(table: Table) -> None:
    if (width := table.frame.shape[1]) < 2:
        raise ValueError(f"A graph needs at least 2 columns that vary, but the table has {width}.")


def _take_weights(asked: GraphOptions, table: Table) -> pd.Series | None:
    if asked.weights is None:
        return None
    table.require([name := asked.weights.strip()], "--weights")
    refuse_codes(table, [name])
    weights = table.gather([name])[name]
    if weights.dtype.kind not in "iuf":
        raise ValueError(f"--weights needs a column of numbers; {name!r} is not one.")
    if (is_negative := weights < 0).any():
        raise ValueError(f"Column {name!r} has a negative weight in row {is_negative.idxmax()}.")
    return weights


def _take_by(asked: GraphOptions, table: Table) -> pd.Series | None:
    """Each row's group. The table keeps only the rows of the two."""
    if asked.by is None:
        return None
    refuse_lazy(table, "--by")
    name, picked = asked.by.strip(), ""
    if name not in table.header and "=" in name:
        name, picked = map(str.strip, name.rsplit("=", 1))
    table.require([name], "--by")
    table.drop_incomplete_rows([name])
    column = table.frame[name]
    labels = {value: as_text(value) for value in sorted(column.unique().tolist())}
    two = split_labels(picked) if picked else [*labels.values()]
    if len(set(two)) != 2 or len(two) != 2 or not set(two) <= set(labels.values()):
        example = f" Name two, as in --by '{name}={','.join([*labels.values()][:2])}'." * (len(labels) > 1)
        raise ValueError(f"--by compares two groups, and {name!r} has {listing(map(repr, labels.values()))}.{example}")
    texts = column.astype(object).map(labels)
    if others := int((~(is_kept := texts.isin(two))).sum()):
        table.notes.append(f"Left out {counted(others, 'row')} in other groups of {name!r}.")
        table.keep_rows(is_kept.to_numpy())
    return texts[is_kept].astype(pd.CategoricalDtype(two))


def _clean_rows(asked: GraphOptions, table: Table, identifiers: pd.DataFrame) -> None:
    refuse_matrix(table, identifiers)
    refuse_codes(table, table.frame.columns)
    check_levels(table)
    _drop_constants(table)  # first, so that gaps in them cost no rows
    if (asked.rows.drop_incomplete or table.is_lazy) and table.drop_incomplete_rows():
        _drop_constants(table)
        table.notes += ["Only a table in memory can keep rows with gaps."] * (not asked.rows.drop_incomplete)


def _keeps_gaps(table: Table) -> bool:
    if table.is_lazy or (gaps := table.count_gaps()).empty:
        return False
    table.notes.append(
        f"Kept the rows of {counted(int(gaps.sum()), 'missing value')}, in {where_gaps(gaps)}. --drop-incomplete drops "
        "them instead."
    )
    return True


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


def _drop_constants(table: Table) -> None:
    if constant := table.frame.columns[table.count_values() <= 1].tolist():
        table.frame = table.frame.drop(columns=constant)
        table.notes.append(f"Left out as constant: {listing(map(repr, constant))}.")
