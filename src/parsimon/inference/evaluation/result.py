"""The result of `evaluate`, and how it reads."""

import math
from dataclasses import InitVar, dataclass
from typing import Any, NamedTuple

import pandas as pd

from parsimon.estimators.display import html_summary, text_table
from parsimon.inference.evaluation.held_out import Holdout
from parsimon.runtime.cached import cached_property
from parsimon.runtime.errors import NoSolutionError, Unsupported
from parsimon.runtime.types import Array, Indices

LABELS = {
    "r2": "R²", "rmse": "RMSE", "auc": "AUC", "accuracy": "accuracy", "brier": "Brier score",
    "deviance_explained": "deviance explained", "concordance": "concordance",
}  # fmt: skip


class Scored(NamedTuple):
    """The rows behind the scores."""

    rows: Indices
    observed: Array  # y, a class's place in `classes_`, or columns of time and event
    predicted: Array  # as in `predictions`
    weights: Array


@dataclass(frozen=True, eq=False)
class Evaluation:
    """How well a model predicts rows that chose neither it nor its alpha. See docs/evaluation.md."""

    scores: dict[str, float]  # the leading one first; NaN where these rows do not define it
    intervals: dict[str, tuple[float, float]]  # estimates, for the fitted model's scores on new rows
    baseline: dict[str, float]
    baseline_name: str
    beats_baseline: bool  # in the leading score, beyond chance
    level: float
    method: str  # a phrase, to follow "by"
    dependence: str  # "independent", "clustered" or "serial": what the folds and the intervals allowed for
    notes: list[str]
    holdout: InitVar[Holdout]

    def __post_init__(self, holdout: Holdout) -> None:
        self._holdout: Holdout
        object.__setattr__(self, "_holdout", holdout)

    @cached_property
    def predictions(self) -> Array:
        """For each row, from a fit that lacked it: as `predict`, or the chance of `classes_[1]`, or of each class."""
        return self._holdout.predictions()

    @cached_property
    def scored(self) -> Scored:
        holdout, answers = self._holdout, self._holdout.answers
        return Scored(holdout.rows, answers.observed, answers.predictions(holdout.eta), answers.data.weights)

    @cached_property
    def supported(self) -> dict[str, float] | None:
        """The supported model's scores, or None if it has none. It costs a verdict in each fold, on first use."""
        try:
            return self._holdout.answers.scores(self._holdout.supported())
        except (NoSolutionError, Unsupported):
            return None

    def table(self) -> pd.DataFrame:
        lower, upper = ({name: ends[side] for name, ends in self.intervals.items()} for side in (0, 1))
        columns = {"model": self.scores, "lower": lower, "upper": upper, "baseline": self.baseline}
        return pd.DataFrame(columns | {"supported": self.supported or dict.fromkeys(self.scores, math.nan)})

    def headline(self) -> str:
        name = next((name for name, score in self.scores.items() if not math.isnan(score)), None)
        if name is None:
            return "These rows give no held-out score."
        return (
            f"Held-out {LABELS[name]}: {figure(name, self.scores[name])} ({self._coverage} {self._span(name)}), "
            f"against {figure(name, self.baseline[name])} for {self.baseline_name}."
        )

    @property
    def _coverage(self) -> str:
        return f"{100 * (1 - self.level):g}% interval"

    def _span(self, name: str) -> str:
        low, high = self.intervals[name]
        return "unknown" if math.isnan(low) else f"{figure(name, low)} to {figure(name, high)}"

    def cells(self) -> pd.DataFrame:
        """`table` as text."""

        def figures(scores: dict[str, float]) -> list[str]:
            return [figure(name, value) for name, value in scores.items()]

        columns = {
            "": [LABELS[name] for name in self.scores],
            "model": figures(self.scores),
            self._coverage: list(map(self._span, self.scores)),
            "baseline": figures(self.baseline),
        }
        return pd.DataFrame(columns | ({"supported model": figures(self.supported)} if self.supported else {}))

    def remarks(self) -> list[str]:
        return [f"Scored by {self.method}. These rows chose neither the columns nor alpha.", *self.notes]

    def __str__(self) -> str:
        return "\n".join([self.headline(), *text_table(self.cells()), *self.remarks()])

    def _repr_html_(self) -> str:
        return html_summary([self.headline()], self.cells(), self.remarks())

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))


def figure(name: str, value: float) -> str:
    """A score as text."""
    if math.isnan(value):
        return "undefined"
    return f"{value:.4g}" if name == "rmse" else f"{value:z.3f}"
