"""The summary of one signal along a line."""

from collections.abc import Iterator
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from parsimon.estimators.display import cell_text, presentation_of, text_table
from parsimon.penalties.presentation import Line
from parsimon.reporting.common import Section, Summary
from parsimon.reporting.effects import ENDS, sizes, sizes_beside
from parsimon.reporting.methods import linear_sentences
from parsimon.runtime.cached import cached_property
from parsimon.runtime.errors import counted
from parsimon.runtime.types import Indices

_MOST_LINES = 20


def is_series(model: Any) -> bool:
    """Whether the model is a fit to one signal along a line."""
    result = model.result_
    return result.kind == "signal" and not result.has_outputs and presentation_of(model).line() is not None


def signal_line(model: Any) -> Line:
    """Of a series, with its positions as an index."""
    degree, positions = presentation_of(model).line() or Line()
    return Line(degree, pd.RangeIndex(len(model.coef_)) if positions is None else pd.Index(positions))


def fitted_by_position(model: Any) -> pd.Series:
    fitted = pd.Series(fitted_values(model), signal_line(model).positions)
    return fitted[~fitted.index.duplicated()].sort_index()  # pandas 2.2 fails to group by evenly falling dates


def fitted_values(model: Any) -> Any:
    """Of a model with no X."""
    return model.predict(None, model.result_.row_values.get("offset"))


def _plain(position: Any) -> Any:
    if position is None:
        return None
    if isinstance(position, float) and position.is_integer():
        return int(position)
    return position if isinstance(position, Real) else cell_text(position)


def _all_plain(positions: Any) -> pd.Series:
    return pd.Series(list(map(_plain, positions)), dtype=object)


class SignalSummary(Summary):
    weightless = "The fit filled in {} that had no value or no weight.", "point"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.order, self.positions = signal_line(self.model)

    @property
    def noun(self) -> str:
        return "knot" if self.order else super().noun

    @property
    def _quantile(self) -> float | None:
        """The one that stands for a segment's level under a robust loss."""
        return getattr(self.result.loss, "q", 0.5) if self.result.loss.is_robust else None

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
        at, y = self._fitted.index, np.asarray(self.y, dtype=float)
        weights = self.result.row_values.get("sample_weight", np.ones(len(y)))
        y = np.where(weights > 0, y, np.nan)
        segment_of = np.searchsorted(knots, at.get_indexer(self.positions), "right")
        counts = pd.Series(weights).groupby(segment_of).sum()
        if self._quantile:
            centres = pd.Series(y).groupby(segment_of).quantile(self._quantile).to_numpy()
        else:
            centres = (pd.Series(weights * y).groupby(segment_of).sum() / counts).to_numpy()
        variances = (1 / counts).to_numpy()  # of the centres, in proportion
        clarity = np.abs(np.diff(centres)) / np.sqrt(variances[:-1] + variances[1:])
        changes = pd.DataFrame(
            {
                "after": _all_plain(at[knots - 1]),
                "from": _all_plain(at[knots]),
                "level before": centres[:-1],
                "level after": centres[1:],
                "change": np.diff(centres),
            }
        )
        return changes.iloc[np.argsort(-clarity, kind="stable")]

    def table(self) -> pd.DataFrame:
        """The changes. A supported one lies from `earliest` to `latest`."""
        findings = self.certificate.table().iloc[:, 1:]
        findings = findings.assign(**{end: _all_plain(findings[end]) for end in ("earliest", "latest")})
        jumps = sizes_beside(list(self.certificate.findings()), sizes(self.certificate))[ENDS]
        return self._changes.join(findings).join(jumps).reset_index(drop=True)

    def _fields(self) -> dict[str, Any]:
        changes = self._changes.rename(columns=lambda name: name.replace(" ", "_")).to_dict("records")
        return {
            "order": self.order,
            "changes": changes,
            "x": list(map(_plain, self._fitted.index)),
            "fitted": self._fitted.tolist(),
        }

    def _fit_lines(self, whole: str) -> list[str]:
        count, lines = len(self._changes), text_table(self._changes[:_MOST_LINES])
        if count > _MOST_LINES:
            lines.append(f"  and {count - _MOST_LINES:,} more, which {whole} has")
        if count > 1 and not self.order:
            lines.append("The main change comes first.")
        return lines

    def size(self) -> str:
        return counted(len(self.y), "point")

    def question(self) -> str:
        name = getattr(self.y, "name", None)
        return f"Where does {'the signal' if name is None else name} change?"

    def sections(self) -> Iterator[Section]:
        caption = "Slopes are the fit's."
        if not self.order:
            levels = {None: "means", 0.5: "medians"}.get(self._quantile, f"{self._quantile} quantiles")
            caption = f"Clearest first. Levels are the data's own {levels}."
        if self.certificate.intervals:
            caption += " A supported change lies from its earliest to its latest place."
        yield Section(f"{self.noun.capitalize()}s", caption, self.table().drop(columns=ENDS))

    def pictures(self) -> list[str]:
        return ["signal"]

    def fitting(self) -> list[str]:
        return linear_sentences(self.model, f"a signal of {self.size()}")
