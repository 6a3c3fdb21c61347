"""A smoothed signal and its certificate, for people and for programs."""

from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from parsimon.estimators.display import cell_text, headline, is_along_line, text_table
from parsimon.estimators.linear import SparseRegressor
from parsimon.inference.certificate import Certificate
from parsimon.reporting.common import certificate_record, finite
from parsimon.runtime.types import Array, Indices

_MOST_LINES = 50


def is_series(model: Any) -> bool:
    """Whether the model is a fit to one signal along a line."""
    is_plain = isinstance(model, SparseRegressor) and isinstance(model.loss, str)
    return is_plain and not (model._has_design or model._has_outputs) and is_along_line(model.penalty)


def signal_positions(model: SparseRegressor) -> pd.Index:
    x = getattr(model.penalty, "x", None)
    return pd.RangeIndex(len(model.coef_)) if x is None else pd.Index(x)


def fitted_by_position(model: SparseRegressor) -> pd.Series:
    fitted = pd.Series(model.predict(None), signal_positions(model))
    return fitted[~fitted.index.duplicated()].sort_index()  # pandas 2.2 fails to group by evenly falling dates


def _plain(position: Any) -> Any:
    if not isinstance(position, Real):
        return None if position is None else cell_text(position)
    return int(float(position)) if float(position).is_integer() and isinstance(position, float) else position


def _all_plain(positions: Any) -> pd.Series:
    return pd.Series(list(map(_plain, positions)), dtype=object)


@dataclass(frozen=True)
class SignalSummary:
    """A report labels the signal with `name` and `positions.name`, and needs `dropped` for its methods paragraph."""

    model: SparseRegressor
    certificate: Certificate
    order: int
    positions: pd.Index
    y: Array
    name: str | None = None
    dropped: int = 0  # rows left out for want of a position, before the fit

    @cached_property
    def _fitted(self) -> pd.Series:
        return fitted_by_position(self.model)

    @cached_property
    def _knots(self) -> Indices:
        """Their places in `_fitted`, in the order of the certificate's table."""
        return self._fitted.index.get_indexer(list(self.certificate.findings()))

    @cached_property
    def _changes(self) -> pd.DataFrame:
        """Indexed by the rows of the certificate's table."""
        rows = np.argsort(self._knots)
        changes = self._slope_changes(self._knots[rows]) if self.order else self._level_changes(self._knots[rows])
        return changes.set_axis(rows[changes.index])

    def _slope_changes(self, knots: Indices) -> pd.DataFrame:
        at, values = self._fitted.index, self._fitted.to_numpy()
        steps = (at[1:] - at[:-1]) / (pd.Timedelta(days=1) if at.dtype.kind in "mM" else 1)
        slopes = np.diff(values) / steps.to_numpy(float)
        return pd.DataFrame(
            {
                "at": _all_plain(at[knots]),
                "value": values[knots],
                "slope before": slopes[knots - 1],
                "slope after": slopes[knots],
            }
        )

    def _level_changes(self, knots: Indices) -> pd.DataFrame:
        """These compare the data's own centres, which the penalty has not shrunk. The clearest comes first."""
        at, weights = self._fitted.index, self.model._sample_weight
        weights = np.ones(len(self.y)) if weights is None else weights
        y, labels = (
            np.where(weights > 0, self.y, np.nan),
            np.searchsorted(knots, at.get_indexer(self.positions), "right"),
        )
        sizes = pd.Series(weights).groupby(labels).sum()
        if self.model.loss == "absolute":
            centres = pd.Series(y).groupby(labels).median().to_numpy()
        else:
            centres = (pd.Series(weights * y).groupby(labels).sum() / sizes).to_numpy()
        shares = (1 / sizes).to_numpy()
        changes = pd.DataFrame(
            {
                "after": _all_plain(at[knots - 1]),
                "from": _all_plain(at[knots]),
                "level before": centres[:-1],
                "level after": centres[1:],
                "change": np.diff(centres),
            }
        )
        return changes.iloc[np.argsort(-np.abs(np.diff(centres)) / np.sqrt(shares[:-1] + shares[1:]), kind="stable")]

    def table(self) -> pd.DataFrame:
        """The changes. A supported one lies from `earliest` to `latest`."""
        findings = self.certificate.table().iloc[:, 1:]
        findings = findings.assign(**{end: _all_plain(findings[end]) for end in ("earliest", "latest")})
        return self._changes.join(findings).reset_index(drop=True)

    def record(self) -> dict[str, Any]:
        changes = [
            {key.replace(" ", "_"): finite(value) if isinstance(value, float) else value for key, value in row.items()}
            for row in self._changes.to_dict("records")
        ]
        return {
            "alpha": self.model.alpha_,
            "gap": finite(self.model.gap_),
            "order": self.order,
            "changes": changes,
            "x": list(map(_plain, self._fitted.index)),
            "fitted": self._fitted.tolist(),
        } | certificate_record(self.certificate)

    def text(self) -> str:
        count = len(self._changes)
        table = text_table(self._changes[:_MOST_LINES]) if count else []
        table += [f"  and {count - _MOST_LINES:,} more: --json lists them all."] * (count > _MOST_LINES)
        order = ["The main change comes first."] * (not self.order and count > 1)
        parts = [[headline(self.model)], table, order, [str(self.certificate)]]
        return "\n\n".join("\n".join(part) for part in parts if part)
