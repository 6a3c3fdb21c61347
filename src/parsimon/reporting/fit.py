"""The summary of a linear model."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from parsimon.data.matrix import ColumnSummary
from parsimon.estimators.display import SHRUNK, presentation_of, text_table
from parsimon.inference.certificate import Certificate, Finding
from parsimon.inference.support.estimator import SupportedModel, supported_model
from parsimon.inference.support.finding import ADJUSTED, IN_SET, MISSED, SUPPORTED
from parsimon.penalties.presentation import Presentation
from parsimon.reporting.accuracy import Accuracy
from parsimon.reporting.columns import column_findings, column_items, column_ranges, column_summary, has_margins
from parsimon.reporting.common import Section, Summary, Topic, with_findings
from parsimon.reporting.effects import fair_step, per_step, set_texts, sizes, sizes_beside
from parsimon.reporting.methods import data_size, linear_sentences
from parsimon.reporting.spectrum import Spectrum, find_spectrum
from parsimon.runtime.cached import cached_property
from parsimon.runtime.errors import counted, listing
from parsimon.runtime.names import distinct
from parsimon.runtime.types import Array, Indices

_LARGEST_REFIT = 1000  # nonzero coefficients; past it, refitting for a picture would cost more than the fit
_MOST_COEFFICIENTS, _MOST_OUTPUTS, _MOST_STRUCTURE_LINES = 10, 6, 20  # in a terminal
_MOST_NAMES, _LONGEST_NAME = 4, 40  # in the answer
_SIZED = {
    ADJUSTED: Finding("adjusted for"),
    IN_SET: Finding("in a set", "its likeliest member, but the fit left it out"),
}


def _few_names(names: list[Any]) -> str:
    texts = map(str, names)
    return listing((text if len(text) <= _LONGEST_NAME else f"{text[:_LONGEST_NAME]}…" for text in texts), _MOST_NAMES)


@dataclass
class FitSummary(Summary):
    accuracy: Accuracy | None = None  # a fit with no X has none
    squared_errors: tuple[float, float] | None = None  # held out: this fit's, and that of least squares

    has_intercept = True  # whether tables end with one

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.result.outputs > 1 and self.result.classes is None:  # the certificate knows outputs by their places
            rows = [
                row if row.output is None else row._replace(output=self.outputs[row.output])
                for row in self.certificate.effect_rows
            ]
            self.certificate = replace(self.certificate, effect_rows=rows)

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
    def columns(self) -> ColumnSummary | None:
        return column_summary(self.result, self.X)

    @property
    def spreads(self) -> Array | None:
        return None if self.columns is None else self.columns.sd

    @cached_property
    def spectrum(self) -> Spectrum | None:
        if self.result.columns.labels is None or self.result.outputs > 1:
            return None
        return find_spectrum(self.result.names)

    @property
    def target(self) -> str:
        names = getattr(self.y, "columns", [getattr(self.y, "name", None)])
        return _few_names([name for name in names if name is not None]) or "the target"

    def _direction(self) -> str:
        """How to read a size."""
        if (classes := self.result.classes) is not None:
            likelier = repr(str(classes[1])) if len(classes) == 2 else "that class"
            return f"A ratio above 1 goes with {likelier} rather than {str(classes[0])!r}."
        if self.certificate.ratio:
            return f"A ratio above 1 goes with higher values of {self.target}."
        return f"A size is a difference in {self.target}."

    @property
    def _tests_columns(self) -> bool:
        """Or groups of them, and not changes or a rank."""
        return self.noun in ("column", "group")

    def answer(self) -> list[str]:
        has_rival = bool(self.result.adjusted) or "offset" in self.result.row_values
        target, classes = self.target, self.result.classes
        if classes is not None and len(classes) == 2:
            target += f" ({_few_names([classes[1]])} or {_few_names([classes[0]])})"
        return [*(self.accuracy.claim(target, has_rival) if self.accuracy else []), self._finding()]

    def _finding(self) -> str:
        """By name, where the tests are of columns or groups."""
        certificate, noun = self.certificate, self.noun
        if certificate.untested or not self._tests_columns:
            return certificate.headline
        named = _few_names(self._named([*certificate.supported, *certificate.missed]))
        sets = counted(len(certificate.twins), "set") + f" of similar {noun}s, led by "
        sets += _few_names(self._named([members[0] for members in certificate.twins]))
        if named and certificate.twins:
            return f"The data support {named}, and {sets}."
        if named or certificate.twins:
            return f"The data support {named or sets}."
        if certificate.has_signal:
            return f"There is an effect, but the data cannot tell which {noun} is its source."
        return f"No single {noun} is shown to matter."

    def _named(self, items: list[Any]) -> list[str]:
        """The strongest first. An array's columns have only numbers."""
        place = {row.item: place for place, row in enumerate(self.certificate.effect_rows)}
        names = [self.certificate.names.get(item, item) for item in sorted(items, key=lambda item: place.get(item, 0))]
        return [name if isinstance(name, str) else f"{self.noun} {name}" for name in names]

    def figures(self) -> list[str]:
        return self.accuracy.figures() if self.accuracy else []

    def topics(self, whole: str) -> list[Topic]:
        if self.accuracy is None:
            return super().topics(whole)
        accuracy, support = self.accuracy.topic(self._accuracy_pictures()), self._support(whole, self._readable())
        if self.squared_errors:
            line = "Held-out mean squared error: {:.4g}, against {:.4g} for least squares.".format(*self.squared_errors)
            accuracy = accuracy._replace(after=[line])
        if self._tests_columns and len(support.table):
            support = support._replace(caption=[*support.caption, self._direction(), *self._on_steps()])
        return [accuracy, support._replace(pictures=self._support_pictures())]

    @cached_property
    def _places(self) -> dict[Any, int]:
        return {name: j for j, name in enumerate(self.result.names)}

    @cached_property
    def steps(self) -> list[float]:
        """For each row of the effects, a change in its column that the data have seen."""
        rows, spreads = self.certificate.effect_rows, self.spreads
        columns = [self._places.get(row.name) if row.level is None else None for row in rows]
        steps = {j: fair_step(spreads[j]) for j in columns if j is not None and spreads is not None}
        if small := [j for j, step in steps.items() if step < 1]:  # a rare 1 among zeros also has a small spread
            ranges = column_ranges(self.result, self.X, np.array(small))
            steps |= {j: 1 for j, extent in zip(small, ranges, strict=True) if extent >= 1}
        return [1 if j is None else steps.get(j, 1) for j in columns]

    def _on_steps(self) -> list[str]:
        if self.certificate.ratio and min(self.steps, default=1) < 1:
            return ["Where a column spans less than one unit, its ratio is for the step beside its name."]
        return []

    def _readable(self) -> Certificate:
        """A ratio for one unit is astronomical if the column spans far less."""
        if not self._on_steps():
            return self.certificate
        rows = map(per_step, self.certificate.effect_rows, np.minimum(self.steps, 1).tolist())
        return replace(self.certificate, effect_rows=list(rows))

    def _accuracy_pictures(self) -> list[str]:
        return ["predictions"] if self.result.classes is None else ["roc", "calibration"]

    def _support_pictures(self) -> list[str]:
        if not self._tests_columns:
            return self.pictures()[:1]
        pictures = []
        if self.spectrum is not None and len(self.result.selected):
            pictures.append("spectrum")
        if any(np.isfinite(row.estimate) for row in self.certificate.effect_rows):
            pictures.append("forest")
        return pictures or self.pictures()[:1]

    def evaluating(self) -> list[str]:
        return self.accuracy.methods() if self.accuracy else []

    def supported_model(self) -> SupportedModel:
        return supported_model(self.model, self.X, self.y, level=self.certificate.level, fdr=self.certificate.fdr)

    def size(self) -> str:
        return data_size(self) if self.result.has_design else ""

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
        errors = dict(zip(["held_out_error", "least_squares_error"], self.squared_errors or (), strict=False))
        return fields | self.presentation.record() | errors | (self.accuracy.record() if self.accuracy else {})

    def _fit_lines(self, whole: str) -> list[str]:
        lines = self.presentation.text(text_table)
        if (hidden := len(lines) - _MOST_STRUCTURE_LINES) > 0:
            lines[_MOST_STRUCTURE_LINES:] = [f"  and {hidden:,} more"]
        if not self.presentation.lists_coefficients:
            return [*lines, f"{whole} has every coefficient."]
        columns = self._by_effect(self.result.used)
        table = self._coefficients(columns[:_MOST_COEFFICIENTS])
        if self.result.outputs > 1:
            table.columns = distinct(["column"], self.outputs) + self.outputs
        lines += text_table(table.iloc[:, : 1 + _MOST_OUTPUTS])
        cuts = {"column": len(columns) - _MOST_COEFFICIENTS, "output": self.result.outputs - _MOST_OUTPUTS}
        if rest := listing(counted(count, f"more {noun}") for noun, count in cuts.items() if count > 0):
            lines.append(f"Not shown: {rest}, which {whole} has.")
        return [*lines, SHRUNK] if len(self.result.selected) and self.result.alpha else lines

    @cached_property
    def _findings(self) -> dict[int, Finding]:
        """For the selected and missed columns, supported ones first and then by effect.

        Where changes are tested, columns keep their order, and one that starts a change has that change's status.
        """
        findings = column_findings(self.presentation, self.certificate)
        adjusted = np.setdiff1d(self.result.used, self.result.selected).tolist()
        findings |= dict.fromkeys(adjusted, _SIZED[ADJUSTED])
        findings = self._sized() | findings
        if self.certificate.noun == "change point":
            if (line := self.presentation.line()) and line.positions is None:  # so changes are named by columns
                changes = self.certificate.findings()
                findings |= {j: changes[name] for j, name in enumerate(self.result.names) if name in changes}
            return dict(sorted(findings.items()))
        columns = self._by_effect(np.array(sorted(findings), dtype=int)).tolist()
        columns.sort(key=lambda j: {SUPPORTED: 0, MISSED: 1}.get(findings[j].status, 2))
        return {j: findings[j] for j in columns}

    def _sized(self) -> dict[int, Finding]:
        """The columns that have an unshrunk size. The fit need not have selected them."""
        if not self._tests_columns:
            return {}
        rows = (row for row in self.certificate.effect_rows if row.name in self._places)
        return {self._places[row.name]: _SIZED.get(row.status, Finding(row.status)) for row in rows}

    def _findings_table(self) -> pd.DataFrame:
        """With the intercept last."""
        table = self._coefficients(np.array(list(self._findings), dtype=int))
        if groups := self.presentation.groups():
            names = [", ".join(map(str, groups.get(j, ()))) for j in self._findings]
            table.insert(1, "group", names + [""] * self.has_intercept)
        return with_findings(table, [*self._findings.values()] + [Finding()] * self.has_intercept)

    def table(self) -> pd.DataFrame:
        """Each coefficient and its status, then its unshrunk size, and the set that it belongs to."""
        table, effects = self._findings_table(), sizes(self.certificate)
        names, outputs = table["column"].tolist(), effects["output"].dropna().unique()
        beside = [sizes_beside(names, effects[effects["output"] == output], f" ({output})") for output in outputs]
        table = pd.concat([table, *(beside or [sizes_beside(names, effects)])], axis=1)
        references = dict(zip(effects["name"], effects["reference"], strict=True))
        table["reference"] = pd.Series(map(references.get, names), dtype=object)
        texts = zip(self.certificate.twins, set_texts(self.certificate), strict=True)
        sets = {member: text for members, text in texts for member in members}
        table["set"] = [sets.get(self.item_of(j)) for j in self._findings] + [None] * self.has_intercept
        return table

    def item_of(self, column: int) -> Any:
        """What the certificate calls this column, or its first group."""
        return self._wholes.get(column, column)

    @cached_property
    def _wholes(self) -> dict[int, Any]:
        return column_items(self.presentation)

    def question(self) -> str:
        if not self.result.has_design:
            return "What structure do the data have?"
        return f"Which columns predict {self.target}?"

    def sections(self) -> Iterator[Section]:
        makers = {"coefficients": self._of_coefficients, "structure": self._of_structure, "tests": self._of_tests}
        return (makers[name]() for name in self.presentation.tables())

    def _of_coefficients(self) -> Section:
        caption, table = "In the data's own units, and shrunk towards zero by the penalty.", self._findings_table()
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
        refits, count = self._refits(), np.count_nonzero(self.result.slopes)
        if not refits or count <= _LARGEST_REFIT:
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
