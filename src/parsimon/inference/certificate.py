"""The result of `certify`, and how it reads."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from parsimon.estimators.display import html_summary
from parsimon.inference.support.finding import Support, word
from parsimon.planning.diagnosis import Diagnosis
from parsimon.runtime.errors import listing, printable

SUPPORTED, SUSPECT, MISSED = "supported", "suspect", "missed"


class Finding(NamedTuple):
    status: str = ""
    reason: str = ""


@dataclass(frozen=True)
class Certificate(Support):
    """What is known about a fit. `kinds` says of each figure whether it is exact, a bound or an estimate.

    The fields of `Support` say what the data support, and the rest how exactly the problem was solved.
    """

    alpha: float
    gap: float  # the objective is at most this far above the best, in `gap_unit`
    unique: bool  # true only when proved
    margin: float  # how far, in proportion, everything left out is from entering; below 0, no solution has this pattern
    alpha_interval: tuple[float, float]  # where the solution keeps this pattern; NaN if it does not have it
    dependent: list[Any]  # the columns, or a graph's edges, that stand in the way of uniqueness
    kinds: dict[str, str]
    gap_unit: str = "of the empty model's loss"
    doubt: str = ""  # why else uniqueness may be unproved
    diagnosis: Diagnosis | None = None  # of the design, were the supported structure the truth; a pass is no evidence
    notes: Sequence[str] = ()  # on how the data were read, where that bears on the verdict

    def __str__(self) -> str:
        lines = [f"Duality gap: {self.gap:.1e} {self.gap_unit}.", self._uniqueness()]
        if self.margin >= 0:
            low, high = self.alpha_interval
            how = "exact" if self.kinds["alpha_interval"] == "exact" else "found numerically; it may be wider"
            lines += [
                f"Margin: {self.margin:.3g} (how far the nearest change of structure is, from 0 to 1).",
                f"The structure is the same for alpha from {low:.5g} to {high:.5g} ({how}).",
            ]
        return "\n".join([*lines, *self.evidence()])

    def evidence(self) -> list[str]:
        """The sentences on what the data support, from the verdict on."""
        lines = [*self.sentences(), *self.notes]
        if self.diagnosis is not None and self.diagnosis.verdict == "not recoverable" and len(self.supported):
            lines.append(
                "If the supported structure is the truth, this penalty adds to it at small alpha, even with more data."
            )
        return list(map(printable, lines))

    def accuracy(self) -> list[str]:
        """The sentences on how exactly the problem was solved."""
        return str(self).splitlines()[: -len(self.evidence())]

    def findings(self) -> dict[Any, Finding]:
        """For each item that was selected or missed, the supported ones first."""
        return (
            dict.fromkeys(self.supported, Finding(SUPPORTED))
            | {item: Finding(SUSPECT, self.reasons[item]) for item in self.suspects}
            | dict.fromkeys(self.missed, Finding(MISSED, "passes every test, but the fit left it out"))
        )

    def table(self) -> pd.DataFrame:
        """`findings` by name, with the range of each supported change point."""
        findings = self.findings()
        names = [word(item) if isinstance(item, tuple) else self.names.get(item, item) for item in findings]
        table = pd.DataFrame(list(findings.values()), columns=Finding._fields)
        table.insert(0, self.noun, pd.Series(names, dtype=object))
        if self.noun == "change point":
            for end, label in enumerate(["earliest", "latest"]):
                ends = [self.intervals.get(item, (None, None))[end] for item in findings]
                table[label] = pd.Series(ends, dtype=object)
        return table

    def _repr_html_(self) -> str:
        return html_summary(self.evidence(), self.table(), self.accuracy())

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _uniqueness(self) -> str:
        if self.unique:
            return "The solution is unique."
        if self.dependent and self.noun == "edge":
            edges = listing(map(word, self.dependent), 20)
            return f"The solution is not unique, or not provably: these edges can stand in for each other: {edges}."
        if self.dependent:
            names = listing(map(printable, self.dependent), 20)
            return f"The solution is not unique, or not provably: these columns are linearly dependent: {names}."
        if self.doubt:
            return f"Uniqueness is not proved: {self.doubt}."
        if self.kinds["margin"] == "estimate":
            return "Uniqueness is not proved: too many coefficients are nonzero to check."
        return (
            "Uniqueness is not proved: no exact solution on these data has this structure. "
            "Refit with a smaller tol, and check that these are the data that the model was fitted on."
        )
