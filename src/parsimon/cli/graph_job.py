"""`parsimon graph`: from a table to a printed graph."""

from dataclasses import dataclass, field

import pandas as pd

from parsimon.cli.cluster import refuse_lazy
from parsimon.cli.destinations import Destinations
from parsimon.cli.doubts import check_levels, refuse_codes, refuse_matrix
from parsimon.cli.output import note
from parsimon.estimators.graph_base import GraphModel
from parsimon.estimators.graphical import GraphicalLasso
from parsimon.estimators.mixed import MixedGraphicalModel
from parsimon.graphs.mixed.problem import LIKELIHOODS
from parsimon.inference.certify import certify
from parsimon.reporting.graph import graph_summary
from parsimon.runtime.errors import check_choice, counted, listing
from parsimon.tables.matrix import as_symmetric, least_eigenvalue
from parsimon.tables.table import Table, category_columns

_WIDEST_BY_DEFAULT = 500  # columns; past this, a few two-valued ones are no reason to leave the faster model
_ROUNDING = 1e-5


@dataclass(frozen=True)
class GraphJob:
    alpha: float | str = "ebic"
    model: str | None = None
    likelihood: str | None = None
    n_samples: int | None = None  # if the table is a covariance matrix
    top: int = 30
    seed: int = 0
    as_json: bool = False
    destinations: Destinations = field(default_factory=Destinations)

    def __post_init__(self) -> None:
        if self.model is not None:
            check_choice("--model", self.model, ("gaussian", "mixed"))
        if self.likelihood is not None:
            check_choice("--likelihood", self.likelihood, LIKELIHOODS)
            if self.model == "gaussian":
                raise ValueError("--likelihood is for the mixed model, but --model is gaussian.")
        if self.n_samples is not None and (self.model == "mixed" or self.likelihood or self.alpha in ("cv", "cv-1se")):
            raise ValueError("The mixed model and cross-validation need rows of data, but --n-samples is for a matrix.")

    def run(self, table: Table) -> None:
        note(*table.take_notes())
        identifiers = table.drop_identifiers(table.options.categorical)
        matrix = self._matrix(table, identifiers) if self.n_samples else None
        dropped = self._clean_rows(table, identifiers) if matrix is None else 0
        note(*table.take_notes())
        if (width := table.frame.shape[1]) < 2:
            raise ValueError(f"A graph needs at least 2 columns that vary, but the table has {width}.")
        model, kind = self._model(table)
        X = table.design() if matrix is None else matrix
        rows = self.n_samples or table.rows
        model.fit(X)
        summary_type = graph_summary(model)
        note(f"Fitted {kind} on {counted(rows, 'row')} and {counted(X.shape[1], 'column')}.", summary_type.on_weights)
        summary = summary_type(model, certify(model, X), X, dropped=dropped, most=self.top)
        self.destinations.deliver(summary, self.as_json, {"model": summary.name, "rows": rows}, {})

    def _clean_rows(self, table: Table, identifiers: pd.DataFrame) -> int:
        """Returns how many were dropped."""
        refuse_matrix(table, identifiers)
        refuse_codes(table, table.frame.columns)
        check_levels(table)
        _drop_constants(table)  # first, so that gaps in them cost no rows
        if dropped := table.drop_incomplete_rows():
            _drop_constants(table)
        return dropped

    def _matrix(self, table: Table, identifiers: pd.DataFrame) -> pd.DataFrame:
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

    def _model(self, table: Table) -> tuple[GraphModel, str]:
        if self.n_samples:
            lasso = GraphicalLasso(self.alpha, covariance="precomputed", n_samples=self.n_samples)
            return lasso.set_params(random_state=self.seed), "the graphical lasso to a matrix computed"
        names, text = table.frame.columns, category_columns(table.frame)
        if self.model == "gaussian" and text:
            raise ValueError(
                f"--model gaussian needs numbers, but {text[0]!r} holds categories. --ignore leaves it out."
            )
        is_categorical = names.isin(text) | (table.count_values() == 2)
        suits_mixed = text or self.likelihood or (is_categorical.any() and len(names) <= _WIDEST_BY_DEFAULT)
        if self.model == "gaussian" or not (self.model or suits_mixed):
            return GraphicalLasso(self.alpha, random_state=self.seed), "the graphical lasso"
        categorical = names[is_categorical].tolist()
        advice = "--ignore leaves a column out." if text else "--model gaussian takes every column as numbers."
        refuse_lazy(
            table, "The mixed model" + f", for {listing(map(repr, categorical), 4)}," * bool(categorical), advice
        )
        if categorical:
            note(f"Read as categories: {listing(map(repr, categorical))}.")
        likelihood = self.likelihood or "pseudo"
        model = MixedGraphicalModel(self.alpha, likelihood=likelihood, categorical=categorical, random_state=self.seed)
        return model, f"the mixed graphical model by {'pseudo' if likelihood == 'pseudo' else 'exact '}likelihood"


def _drop_constants(table: Table) -> None:
    if constant := table.frame.columns[table.count_values() <= 1].tolist():
        table.frame = table.frame.drop(columns=constant)
        table.notes.append(f"Left out as constant: {listing(map(repr, constant))}.")
