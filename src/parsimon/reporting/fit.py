"""The summary of a linear model."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from parsimon.estimators.display import presentation_of, text_table
from parsimon.inference.certificate import MISSED, SUPPORTED, Finding
from parsimon.penalties.presentation import Presentation
from parsimon.reporting.columns import column_findings, column_spreads
from parsimon.reporting.common import Section, Summary, with_findings
from parsimon.reporting.methods import data_size, linear_sentences
from parsimon.runtime.errors import counted, listing
from parsimon.runtime.names import distinct
from parsimon.runtime.types import Array, Indices

_LARGEST_REFIT = 1000  # nonzero coefficients; past it, refitting for a picture would cost more than the fit


def has_margins(model: Any) -> bool:
    """Whether each column or group has a margin of its own. Elsewhere multipliers tie them together."""
    result = model.result_
    is_smooth = result.kind != "custom" and result.loss.is_smooth
    is_separate = "margins" in presentation_of(model).pictures() and model.constraints is None
    is_separate = is_separate and model.bounds is None
    return is_separate and is_smooth and result.alpha > 0


@dataclass
class FitSummary(Summary):
    held_out: tuple[float, float] | None = None  # the mean squared errors of this fit and of least squares

    has_intercept = True  # whether tables end with one

    @cached_property
    def outputs(self) -> list[str]:
        """The names of the rows of `coef_`."""
        if hasattr(self.y, "columns") and self.result.classes is None:
            return distinct(map(str, self.y.columns))
        return distinct(self.result.output_names)

    @cached_property
    def presentation(self) -> Presentation:
        return presentation_of(self.model, self.outputs)

    @cached_property
    def spreads(self) -> Array | None:
        return column_spreads(self.result, self.X)

    def _by_effect(self, columns: Indices) -> Indices:
        """The largest effect of one standard deviation comes first."""
        effects = np.abs(self.result.slopes[columns]).max(axis=1)
        if self.spreads is not None:
            effects = effects * self.spreads[columns]
        return columns[np.argsort(-effects, kind="stable")]

    def _by_output(self, values: Array) -> float | dict[str, float]:
        return float(values[0]) if len(values) == 1 else dict(zip(self.outputs, values.tolist(), strict=True))

    def _coefficients(self, columns: Indices) -> pd.DataFrame:
        """With the intercept last."""
        table = self.presentation.coefficients(columns)
        if not self.has_intercept:
            return table
        name = distinct(["(intercept)"], table["column"])[0]
        intercept = pd.DataFrame([[name, *np.atleast_1d(self.result.intercept)]], columns=table.columns)
        return pd.concat([table, intercept], ignore_index=True) if len(table) else intercept

    def _fields(self) -> dict[str, Any]:
        result = self.result
        fields = {
            "intercept": self._by_output(np.atleast_1d(result.intercept)),
            "coefficients": {str(result.names[j]): self._by_output(result.slopes[j]) for j in result.used},
        }
        errors = dict(zip(["held_out_error", "least_squares_error"], self.held_out or (), strict=False))
        return fields | self.presentation.record() | errors

    def _paragraphs(self) -> list[list[str]]:
        coefficients = ["--json gives every coefficient."]
        if self.presentation.lists_coefficients:
            table = self._coefficients(self._by_effect(self.result.used))
            if self.result.outputs > 1:
                table.columns = distinct(["column"], self.outputs) + self.outputs
            coefficients = text_table(table)
        return [self.presentation.text(text_table), self.held_out_lines(), coefficients]

    def held_out_lines(self) -> list[str]:
        if not self.held_out:
            return []
        return ["Held-out mean squared error: {:.4g}, against {:.4g} for least squares.".format(*self.held_out)]

    def table(self) -> pd.DataFrame:
        """The selected and missed columns, supported ones first and then by effect, and last the intercept.

        Where changes are tested, columns keep their order, and one that starts a change has that change's status.
        """
        findings = column_findings(self.presentation, self.certificate)
        adjusted = np.setdiff1d(self.result.used, self.result.selected).tolist()
        findings |= dict.fromkeys(adjusted, Finding("adjusted for"))
        if self.certificate.noun == "change point":
            if (line := self.presentation.line()) and line.positions is None:  # so changes are named by columns
                changes = self.certificate.findings()
                findings |= {j: changes[name] for j, name in enumerate(self.result.names) if name in changes}
            columns = np.array(sorted(findings), dtype=int)
        else:
            columns = self._by_effect(np.array(sorted(findings), dtype=int))
            ranks = [{SUPPORTED: 0, MISSED: 1}.get(findings[j].status, 2) for j in columns]
            columns = columns[np.argsort(ranks, kind="stable")]
        table = self._coefficients(columns)
        if groups := self.presentation.groups():
            names = [", ".join(map(str, groups.get(j, ()))) for j in columns]
            table.insert(1, "group", names + [""] * self.has_intercept)
        return with_findings(table, [findings[j] for j in columns] + [Finding()] * self.has_intercept)

    def question(self) -> str:
        if not self.result.has_design:
            return "What structure do the data have?"
        names = getattr(self.y, "columns", [getattr(self.y, "name", None)])
        targets = listing([name for name in names if name is not None], 3)
        return f"Which columns predict {targets or 'the target'}?"

    def sections(self) -> Iterator[Section]:
        makers = {"coefficients": self._of_coefficients, "structure": self._of_structure, "tests": self._of_tests}
        return (makers[name]() for name in self.presentation.tables())

    def _of_coefficients(self) -> Section:
        caption, table = "In the data's own units, and shrunk towards zero by the penalty.", self.table()
        if (classes := self.result.classes) is not None and len(classes) == 2:
            caption += f" They are log odds of {classes[1]} against {classes[0]}."
        if self.presentation.tests_structure:
            table = table.drop(columns=list(Finding._fields))
        return Section("Coefficients", caption, table)

    def _of_structure(self) -> Section:
        table = self.presentation.table()
        if self.presentation.tests_structure:
            table = with_findings(table, self.certificate.findings().values())
        return Section(*self.presentation.heading(), table)

    def _of_tests(self) -> Section:
        caption = "A change is named by the first place after it." if self.certificate.noun == "change point" else ""
        return Section("Tests", caption, self.certificate.table())

    def _refits(self) -> list[str]:
        """The pictures that need some."""
        if self.y is None or "path" not in self.presentation.pictures():
            return []
        return ["path", "margins"] if has_margins(self.model) else ["path"]

    def left_out(self) -> str:
        if not (refits := self._refits()) or (count := np.count_nonzero(self.result.slopes)) <= _LARGEST_REFIT:
            return ""
        what = "The path and the margins are" if "margins" in refits else "The path is"
        return (
            f"{what} left out: the fit has {count:,} nonzero coefficients, and past {_LARGEST_REFIT:,} refits are slow."
        )

    def pictures(self) -> list[str]:
        names = [name for name in self.presentation.pictures() if name not in ("path", "margins")]
        if "coefficients" in names and not len(self.result.selected):
            names = [name for name in names if name not in ("coefficients", "clusters")]
        return names if self.left_out() else names + self._refits()

    def fitting(self) -> list[str]:
        if self.result.has_design:
            data = f"a linear model to {data_size(self)}"
        elif self.result.kind == "completion":
            data = f"a matrix with {self.y.nnz:,} observed entries"
        else:
            data = counted(len(self.result.names), "coefficient")
        return linear_sentences(self.model, data)
