"""`parsimon fit`: from a table to a printed model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from parsimon.cli.output import note, show
from parsimon.designs.layout import read_design
from parsimon.estimators.linear import SparseClassifier, SparseLinearModel, SparseRegressor
from parsimon.losses import LOSSES
from parsimon.penalties.base import Penalty
from parsimon.penalties.l1 import L1
from parsimon.reporting.fit import fit_record, fit_text
from parsimon.runtime.errors import check_choice, counted, listing
from parsimon.tables.table import Table
from parsimon.trust.certify import certify


@dataclass(frozen=True)
class FitJob:
    target: str
    penalty: str = "l1"
    alpha: float | str = "cv"
    loss: str | None = None
    l1_ratio: float | None = None
    seed: int = 0
    as_json: bool = False

    def __post_init__(self) -> None:
        check_choice("--penalty", self.penalty, ("l1", "elastic-net"))
        if self.loss is not None:
            check_choice("--loss", self.loss, LOSSES)

    def run(self, table: Table, keep: Sequence[str] = ()) -> SparseLinearModel:
        """`keep` names columns that are not identifiers, whatever they look like."""
        table.require([self.target], "--target")
        table.drop_identifiers([self.target, *keep])
        table.drop_incomplete_rows()
        note(*table.notes)
        X, y = table.frame.drop(columns=self.target), table.frame[self.target]
        if X.empty:
            raise ValueError(f"The table has no column besides {self.target!r} to predict it from.")
        loss = self._loss(y)
        if LOSSES[loss].for_classes:
            y = _as_classes(y)
        settings: dict[str, Any] = {"standardize": True, "random_state": self.seed}
        model = (
            SparseClassifier(self._penalty(), self.alpha, **settings)
            if LOSSES[loss].for_classes
            else SparseRegressor(self._penalty(), self.alpha, loss=loss, **settings)
        )
        if categories := X.select_dtypes("category").columns.tolist():
            note(f"Read as categories: {listing(map(repr, categories))}.")
        model.fit(X, y)
        note(
            f"Fitted {self.target!r} on {counted(len(X), 'row')} and {counted(X.shape[1], 'column')}: {loss} loss, "
            f"{self.penalty} penalty on standardized columns. Coefficients are in the file's units."
        )
        classes = [str(label) for label in getattr(model, "classes_", [])]
        if len(classes) == 2:
            note(f"Coefficients are log odds of {classes[1]!r} against {classes[0]!r}.")
        certificate = certify(model, X, y)
        if self.as_json:
            show(
                fit_record(model, certificate, classes)
                | {"loss": loss, "rows": len(X)}
                | ({"classes": classes} if classes else {})
            )
        else:
            matrix = read_design(X)[0]
            show(fit_text(model, certificate, classes, matrix.summarise(pd.Series(1.0, X.index).to_numpy(), True).sd))
        return model

    def _loss(self, y: pd.Series) -> str:
        count, is_text = y.nunique(), isinstance(y.dtype, pd.CategoricalDtype)
        if count == 1 and self.loss in (None, "logistic", "multinomial"):
            raise ValueError(f"The target {self.target!r} has only one class or value ({y.iloc[0]}).")
        if self.loss is not None and not LOSSES[self.loss].for_classes:
            if is_text:
                raise ValueError(f"--loss {self.loss} needs numbers, but {self.target!r} holds text ({y.iloc[0]!r}).")
            if self.loss == "poisson" and (y < 0).any():
                raise ValueError(
                    f"{self.target!r} has a negative count ({y[y < 0].iloc[0]:g} in row {(y < 0).idxmax()})."
                )
            return self.loss
        if self.loss == "logistic" and count > 2:
            raise ValueError(f"--loss logistic needs two classes, but {self.target!r} has {count} values.")
        return "logistic" if count == 2 else "multinomial" if is_text or self.loss else "squared"

    def _penalty(self) -> Penalty:
        default = 0.5 if self.penalty == "elastic-net" else 1.0
        return L1(l1_ratio=default if self.l1_ratio is None else self.l1_ratio)


def _as_classes(y: pd.Series) -> pd.Series:
    """Labels that scikit-learn accepts, with numbers kept in their order."""
    if isinstance(y.dtype, pd.CategoricalDtype):
        return y.astype(object)
    return y.astype(int) if (y == y.round()).all() else y.astype(object)
