"""`parsimon graph`: from a table to a printed graph."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from parsimon.cli.output import note, show
from parsimon.estimators.graph_base import GraphModel
from parsimon.estimators.graphical import GraphicalLasso
from parsimon.estimators.mixed import MixedGraphicalModel
from parsimon.graphs.mixed.problem import LIKELIHOODS
from parsimon.reporting.graph import graph_record, graph_text
from parsimon.runtime.errors import check_choice, counted, listing
from parsimon.tables.table import Table
from parsimon.trust.certify import certify

_WIDEST_BY_DEFAULT = 500  # columns; past this, a few two-valued ones are no reason to leave the faster model


@dataclass(frozen=True)
class GraphJob:
    alpha: float | str = "ebic"
    model: str | None = None
    likelihood: str | None = None
    output: Path | None = None
    top: int = 30
    seed: int = 0
    as_json: bool = False

    def __post_init__(self) -> None:
        if self.model is not None:
            check_choice("--model", self.model, ("gaussian", "mixed"))
        if self.likelihood is not None:
            check_choice("--likelihood", self.likelihood, LIKELIHOODS)
            if self.model == "gaussian":
                raise ValueError("--likelihood is for the mixed model, but --model is gaussian.")
        if self.output is not None:
            check_choice("The ending of --output", self.output.suffix.lower(), (".graphml", ".csv", ".tsv"))
            if not self.output.parent.is_dir():
                raise ValueError(f"--output is in {self.output.parent}, but there is no such folder.")

    def run(self, table: Table, keep: Sequence[str] = ()) -> GraphModel:
        """`keep` names columns that are not identifiers, whatever they look like."""
        table.drop_identifiers(keep)
        _drop_constants(table)  # first, so that gaps in them cost no rows
        table.drop_incomplete_rows()
        _drop_constants(table)
        note(*table.notes)
        X = table.frame
        if X.shape[1] < 2:
            raise ValueError(f"A graph needs at least 2 columns that vary, but the table has {X.shape[1]}.")
        model, kind = self._model(X)
        model.fit(X)
        note(f"Fitted {kind} on {counted(len(X), 'row')} and {counted(X.shape[1], 'column')}.")
        is_mixed = isinstance(model, MixedGraphicalModel)
        note(
            "A weight is a standardized strength. It has a sign only between continuous or two-valued numeric columns."
            if is_mixed
            else "Weights are partial correlations, which the penalty has shrunk towards zero."
        )
        if self.output is not None:
            (model.to_graphml if self.output.suffix.lower() == ".graphml" else model.to_edgelist)(self.output)
            note(f"Wrote {self.output}.")
        certificate = certify(model, X)
        if self.as_json:
            show(graph_record(model, certificate) | {"model": "mixed" if is_mixed else "gaussian", "rows": len(X)})
        else:
            show(graph_text(model, certificate, self.top))
        return model

    def _model(self, X: pd.DataFrame) -> tuple[GraphModel, str]:
        text = X.select_dtypes("category").columns.tolist()
        if self.model == "gaussian" and text:
            raise ValueError(
                f"--model gaussian needs numbers, but {text[0]!r} holds categories. --ignore leaves it out."
            )
        is_categorical = X.columns.isin(text) | (X.nunique() == 2).to_numpy()
        suits_mixed = text or self.likelihood or (is_categorical.any() and X.shape[1] <= _WIDEST_BY_DEFAULT)
        if self.model == "gaussian" or not (self.model or suits_mixed):
            return GraphicalLasso(self.alpha, random_state=self.seed), "the graphical lasso"
        if categorical := X.columns[is_categorical].tolist():
            note(f"Read as categories: {listing(map(repr, categorical))}.")
        likelihood = self.likelihood or "pseudo"
        model = MixedGraphicalModel(self.alpha, likelihood=likelihood, categorical=categorical, random_state=self.seed)
        return model, f"the mixed graphical model by {'pseudo' if likelihood == 'pseudo' else 'exact '}likelihood"


def _drop_constants(table: Table) -> None:
    if constant := table.frame.columns[table.frame.nunique() <= 1].tolist():
        table.frame = table.frame.drop(columns=constant)
        table.notes.append(f"Left out as constant: {listing(map(repr, constant))}.")
