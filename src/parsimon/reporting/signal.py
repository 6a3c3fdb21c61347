"""A smoothed signal and its certificate, for people and for programs."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from parsimon.estimators.linear import SparseRegressor
from parsimon.reporting.common import certificate_record, finite, how_chosen, text_table
from parsimon.runtime.errors import counted
from parsimon.runtime.types import Array
from parsimon.trust.certificate import Certificate

_MOST_LINES = 50


def _plain(position: Any) -> Any:
    if isinstance(position, pd.Timestamp):
        return position.date().isoformat() if position == position.normalize() else position.isoformat()
    return int(position) if position == int(position) else float(position)


@dataclass(frozen=True)
class SignalSummary:
    model: SparseRegressor
    certificate: Certificate
    order: int
    positions: pd.Index
    y: Array

    @cached_property
    def _fitted(self) -> pd.Series:
        return pd.Series(self.model.predict(None), self.positions).groupby(level=0).first()

    @cached_property
    def _changes(self) -> list[dict[str, Any]]:
        """Level changes compare the data's own centres, which the penalty has not shrunk. The clearest comes first."""
        fitted, knots = self._fitted, self._fitted.index.get_indexer(self.model.structure_)
        if self.order:
            is_time = isinstance(fitted.index, pd.DatetimeIndex)
            steps = np.diff(fitted.index) / (np.timedelta64(1, "D") if is_time else 1)
            slopes = np.diff(fitted) / steps
            return [
                {
                    "at": _plain(fitted.index[k]),
                    "value": fitted.iloc[k],
                    "slope before": slopes[k - 1],
                    "slope after": slopes[k],
                }
                for k in knots
            ]
        segments = pd.Series(self.y).groupby(
            np.searchsorted(knots, fitted.index.get_indexer(self.positions), side="right")
        )
        centres = (segments.median() if self.model.loss == "absolute" else segments.mean()).to_numpy()
        clarity = np.abs(np.diff(centres)) / np.sqrt(
            1 / segments.size().to_numpy()[:-1] + 1 / segments.size().to_numpy()[1:]
        )
        changes = [
            {
                "after": _plain(fitted.index[k - 1]),
                "from": _plain(fitted.index[k]),
                "level before": before,
                "level after": after,
                "change": after - before,
            }
            for k, before, after in zip(knots, centres[:-1], centres[1:], strict=True)
        ]
        return [changes[i] for i in np.argsort(-clarity, kind="stable")]

    def record(self) -> dict[str, Any]:
        changes = [
            {
                key.replace(" ", "_"): finite(float(value)) if isinstance(value, float) else value
                for key, value in change.items()
            }
            for change in self._changes
        ]
        return {
            "alpha": self.model.alpha_,
            "gap": finite(self.model.gap_),
            "order": self.order,
            "changes": changes,
            "x": [_plain(position) for position in self._fitted.index],
            "fitted": self._fitted.tolist(),
        } | certificate_record(self.certificate)

    def text(self) -> str:
        changes, is_level = self._changes, not self.order
        found = counted(len(changes), "change point" if is_level else "knot")
        lines = [f"Found {found} at alpha {self.model.alpha_:.5g}{how_chosen(self.model)}.", ""]
        if changes:
            rows = [
                [str(v) if key in ("after", "from", "at") else v for key, v in change.items()] for change in changes
            ]
            lines += text_table(list(changes[0]), rows[:_MOST_LINES])
            lines += [f"  and {len(rows) - _MOST_LINES:,} more: --json lists them all."] * (len(rows) > _MOST_LINES)
            lines += ["", "The main change comes first." if is_level and len(rows) > 1 else ""]
        return "\n".join([*lines, str(self.certificate)]).replace("\n\n\n", "\n\n")
