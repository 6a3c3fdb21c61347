"""A fitted linear model and its certificate, for people and for programs."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from parsimon.estimators.display import cluster_members, coefficient_table, headline, structure_table, text_table
from parsimon.estimators.linear_base import SparseLinearModel
from parsimon.inference.certificate import MISSED, SUPPORTED, Certificate, Finding
from parsimon.penalties.fused.penalty import Fused
from parsimon.penalties.group.penalty import Group
from parsimon.penalties.nuclear.penalty import Nuclear
from parsimon.penalties.owl.penalty import OrderedPenalty
from parsimon.reporting.columns import column_findings, column_groups
from parsimon.reporting.common import certificate_record, finite, with_findings
from parsimon.runtime.errors import counted, listing, printable
from parsimon.runtime.names import distinct
from parsimon.runtime.types import Array, Indices


@dataclass(frozen=True)
class FitSummary:
    """A report needs `X` and `y`, as the model was fitted on them, and `dropped` for its methods paragraph."""

    model: SparseLinearModel
    certificate: Certificate
    outputs: list[str]  # the names of the rows of `coef_`, if there are several
    spreads: Any  # each column's standard deviation: columns come in order of their effect for one of those
    held_out: tuple[float, float] | None = None  # the mean squared errors of this fit and of least squares
    X: Any = None
    y: Any = None
    dropped: int = 0  # rows left out for missing values, before the fit

    @cached_property
    def _coef(self) -> Array:
        return self.model._slopes()

    @cached_property
    def _selected(self) -> Indices:
        return np.flatnonzero(self._coef.any(axis=1))

    def _by_effect(self, columns: Indices) -> Indices:
        return columns[np.argsort(-np.abs(self._coef[columns]).max(axis=1) * self.spreads[columns], kind="stable")]

    def _by_output(self, values: Array) -> float | dict[str, float]:
        return float(values[0]) if len(values) == 1 else dict(zip(self.outputs, values.tolist(), strict=True))

    def _structure(self) -> dict[str, Any]:
        penalty, structure = self.model.penalty, self.model.structure_
        if isinstance(penalty, OrderedPenalty):
            return {
                "clusters": [
                    {"value": c.value, "columns": cluster_members(c, self.outputs), "signs": c.signs} for c in structure
                ]
            }
        if isinstance(penalty, Group):
            members: dict[Any, list[Any]] = {name: [] for name in structure}
            for column, groups in self._sources_in_groups().items():
                for group in members.keys() & groups:
                    members[group].append(column)
            return {"groups": members}
        if isinstance(penalty, Fused):
            each = zip(self.outputs, structure, strict=True) if self._coef.shape[1] > 1 else [(None, structure)]
            return {"segments": [({"output": name} if name else {}) | s._asdict() for name, runs in each for s in runs]}
        if isinstance(penalty, Nuclear):
            return {"rank": structure.rank, "singular_values": structure.values.tolist()}
        return {}

    def _sources_in_groups(self) -> dict[Any, list[Any]]:
        """The groups of each of the user's columns, where a categorical one counts once."""
        layout, groups = self.model._layout, column_groups(self.model)
        return {layout.labels[layout.sources[j]] if layout and layout.labels else j: groups[j] for j in groups}

    def record(self) -> dict[str, Any]:
        model = self.model
        record = {
            "alpha": model.alpha_,
            "gap": finite(model.gap_),
            "intercept": self._by_output(np.atleast_1d(model.intercept_)),
            "coefficients": {str(model.coef_names_[j]): self._by_output(self._coef[j]) for j in self._selected},
        }
        errors = dict(zip(["held_out_error", "least_squares_error"], self.held_out or (), strict=False))
        return record | self._structure() | errors | certificate_record(self.certificate)

    def _coefficients(self, columns: Indices) -> pd.DataFrame:
        """With the intercept last."""
        table = coefficient_table(self.model, columns, self.outputs)
        name = distinct(["(intercept)"], table["column"])[0]
        intercept = pd.DataFrame([[name, *np.atleast_1d(self.model.intercept_)]], columns=table.columns)
        return pd.concat([table, intercept], ignore_index=True) if len(table) else intercept

    def table(self) -> pd.DataFrame:
        """The selected and missed columns, supported ones first and then by effect, and last the intercept.

        Where changes are tested, columns keep their order, and one that starts a change has that change's status.
        """
        findings, names = column_findings(self.model, self.certificate), self.model.coef_names_
        if self.certificate.noun == "change point":
            if isinstance(self.model.penalty, Fused) or getattr(self.model.penalty, "x", ()) is None:
                changes = self.certificate.findings()
                findings |= {j: changes[name] for j, name in enumerate(names) if name in changes}
            columns = np.array(sorted(findings), dtype=int)
        else:
            columns = self._by_effect(np.array(sorted(findings), dtype=int))
            ranks = [{SUPPORTED: 0, MISSED: 1}.get(findings[j].status, 2) for j in columns]
            columns = columns[np.argsort(ranks, kind="stable")]
        table = self._coefficients(columns)
        if groups := column_groups(self.model):
            table.insert(1, "group", [*(", ".join(map(str, groups.get(j, ()))) for j in columns), ""])
        return with_findings(table, [*(findings[j] for j in columns), Finding()])

    def _structure_lines(self, structure: dict[str, Any]) -> list[str]:
        if clusters := structure.get("clusters"):
            units = "standardized " if self.model.standardize else ""
            rows = structure_table(self.model, self.outputs).itertuples(index=False)
            return [
                f"{counted(len(clusters), 'cluster')}. Within each, columns share one {units}coefficient:",
                *(f"  {value:.4g}: {printable(members)}" for value, _, members in rows),
            ]
        if groups := structure.get("groups"):
            table = pd.DataFrame({"group": list(groups), "columns": list(map(listing, groups.values()))})
            return [f"{counted(len(groups), 'group')} selected:", *text_table(table)]
        if segments := structure.get("segments"):
            header = f"{counted(len(segments), 'segment')} of neighbouring columns with one coefficient:"
            return [header, *text_table(structure_table(self.model, self.outputs))]
        if "rank" in structure:
            values = listing((f"{value:.4g}" for value in structure["singular_values"]), 20)
            return [
                f"The coefficient matrix has rank {structure['rank']}." + f" Singular values: {values}." * bool(values)
            ]
        return []

    def held_out_lines(self) -> list[str]:
        if not self.held_out:
            return []
        return ["Held-out mean squared error: {:.4g}, against {:.4g} for least squares.".format(*self.held_out)]

    def text(self) -> str:
        structure = self._structure()
        parts = [[headline(self.model)], self._structure_lines(structure), self.held_out_lines()]
        if "rank" in structure or "segments" in structure:
            parts.append(["--json gives every coefficient."])
        else:
            table = self._coefficients(self._by_effect(self._selected))
            header = distinct(["column"], self.outputs) + self.outputs
            parts.append(text_table(table.set_axis(header, axis=1) if table.shape[1] > 2 else table))
        return "\n\n".join("\n".join(part) for part in [*parts, [str(self.certificate)]] if part)
