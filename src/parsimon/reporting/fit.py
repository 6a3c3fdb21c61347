"""A fitted linear model and its certificate, for people and for programs."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from parsimon.estimators.linear_base import SparseLinearModel
from parsimon.penalties.fused import Fused
from parsimon.penalties.group import Group
from parsimon.penalties.nuclear import Nuclear
from parsimon.penalties.owl import OrderedPenalty
from parsimon.reporting.common import certificate_record, finite, how_chosen, text_table
from parsimon.runtime.errors import counted, listing, printable
from parsimon.runtime.types import Array, Indices
from parsimon.trust.certificate import Certificate


@dataclass(frozen=True)
class FitSummary:
    model: SparseLinearModel
    certificate: Certificate
    outputs: list[str]  # the names of the rows of `coef_`, if there are several
    spreads: Any  # each column's standard deviation: columns come in order of their effect for one of those
    held_out: tuple[float, float] | None = None  # the mean squared errors of this fit and of least squares

    @cached_property
    def _coef(self) -> Array:
        return np.atleast_2d(self.model.coef_).T

    @cached_property
    def _selected(self) -> Indices:
        return np.flatnonzero(self._coef.any(axis=1))

    def _by_output(self, values: Array) -> float | dict[str, float]:
        return float(values[0]) if len(values) == 1 else dict(zip(self.outputs, values.tolist(), strict=True))

    def _structure(self) -> dict[str, Any]:
        penalty, structure = self.model.penalty, self.model.structure_
        if isinstance(penalty, OrderedPenalty):
            names = [
                [m if isinstance(m, str) else f"{m[0]} ({self.outputs[m[1]]})" for m in c.members] for c in structure
            ]
            return {
                "clusters": [
                    {"value": c.value, "columns": n, "signs": c.signs} for c, n in zip(structure, names, strict=True)
                ]
            }
        if isinstance(penalty, Group):
            return {"groups": {name: penalty.groups[name] if penalty.groups else [name] for name in structure}}
        if isinstance(penalty, Fused):
            each = zip(self.outputs, structure, strict=True) if self._coef.shape[1] > 1 else [(None, structure)]
            return {"segments": [({"output": name} if name else {}) | s._asdict() for name, runs in each for s in runs]}
        if isinstance(penalty, Nuclear):
            return {"rank": structure.rank, "singular_values": structure.values.tolist()}
        return {}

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

    def _coefficient_lines(self) -> list[str]:
        coef, selected = self._coef, self._selected
        order = selected[np.argsort(-np.abs(coef[selected]).max(axis=1) * self.spreads[selected], kind="stable")]
        rows = [[self.model.coef_names_[j], *coef[j].tolist()] for j in order]
        rows.append(["(intercept)", *np.atleast_1d(self.model.intercept_).tolist()])
        return text_table(["column", *(self.outputs if coef.shape[1] > 1 else ["coefficient"])], rows)

    def _structure_lines(self, structure: dict[str, Any]) -> list[str]:
        if clusters := structure.get("clusters"):
            units = "standardized " if self.model.standardize else ""
            lines = [f"{counted(len(clusters), 'cluster')}. Within each, columns share one {units}coefficient:"]
            for cluster in clusters:
                signed = [
                    f"{'+' if sign > 0 else '-'}{name}"
                    for name, sign in zip(cluster["columns"], cluster["signs"], strict=True)
                ]
                lines.append(f"  {cluster['value']:.4g}: {printable(listing(signed, 40))}")
            return lines
        if groups := structure.get("groups"):
            rows = [[name, listing(members)] for name, members in groups.items()]
            return [f"{counted(len(groups), 'group')} selected:", *text_table(["group", "columns"], rows)]
        if segments := structure.get("segments"):
            header = f"{counted(len(segments), 'segment')} of neighbouring columns with one coefficient:"
            return [header, *text_table(list(segments[0]), [list(segment.values()) for segment in segments])]
        if "rank" in structure:
            values = listing((f"{value:.4g}" for value in structure["singular_values"]), 20)
            return [
                f"The coefficient matrix has rank {structure['rank']}." + f" Singular values: {values}." * bool(values)
            ]
        return []

    def text(self) -> str:
        model, structure = self.model, self._structure()
        selected = f"Selected {len(self._selected)} of {counted(len(self._coef), 'column')}"
        parts = [[f"{selected} at alpha {model.alpha_:.5g}{how_chosen(model)}."], self._structure_lines(structure)]
        if self.held_out:
            parts.append(
                ["Held-out mean squared error: {:.4g}, against {:.4g} for least squares.".format(*self.held_out)]
            )
        if "rank" in structure or "segments" in structure:
            parts.append(["--json gives every coefficient."])
        else:
            parts.append(self._coefficient_lines())
        return "\n\n".join("\n".join(part) for part in [*parts, [str(self.certificate)]] if part)
