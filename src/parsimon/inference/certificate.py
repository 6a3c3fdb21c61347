"""The result of `certify`, and how it reads."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from parsimon.estimators.display import html_summary, text_table
from parsimon.inference.nodes import NodeMeasures
from parsimon.inference.support.finding import ADJUSTED, IN_SET, MISSED, SUPPORTED, SUSPECT, Effect, Support, word
from parsimon.planning.diagnosis import Diagnosis
from parsimon.runtime.errors import counted, listing, printable

_MOST_EFFECTS, _MOST_WARNINGS = 15, 2  # that a first look shows
_DIGITS = 3
_ENDS = ["estimate", "lower", "upper"]
_TYPES = dict.fromkeys(_ENDS, float) | {"separated": bool}
_MEASURES = {"edge": "partial correlation", "change point": "jump"}
_SEPARATED = (
    " Some rows are predicted perfectly, so Firth's penalty keeps the sizes finite. For a very large one, rely only on"
    " the end of its interval that is nearer to no effect."
)
_TESTED_WHOLE = "A {} is tested as a whole, so the intervals of some of its rows include no effect."
_SPANS_NO_EFFECT = "An interval is not computed as the tests are, so that of a supported {} can include no effect."


class Finding(NamedTuple):
    status: str = ""
    reason: str = ""


def _rounded(estimate: float, lower: float, upper: float) -> list[float]:
    """To a few digits, and to more where the interval is narrow beside the estimate."""
    precision = abs(estimate) / (upper - lower) if upper > lower else 0.0
    digits = _DIGITS + (int(math.log10(precision)) if 1 < precision < math.inf else 0)
    return [float(f"{size:.{digits}g}") for size in (estimate, lower, upper)]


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
    effect_rows: Sequence[Effect] = ()
    node_rows: Sequence[NodeMeasures] = ()  # of a graph that could be tested
    ratio: str = ""  # what the exponential of a size is called, if it means anything
    reference_class: Any = None  # what sizes compare each class with
    series: Any = None  # of a signal along a line: its supported changes, and the fit with only those
    is_exact: bool = True  # whether the gap is within the model's `tol`

    @property
    def effects(self) -> pd.DataFrame:
        """Unshrunk sizes with their intervals, on the scale of the linear predictor and in the user's units."""
        columns = {field: [getattr(row, field) for row in self.effect_rows] for field in Effect._fields}
        return pd.DataFrame({name: pd.Series(cells, dtype=_TYPES.get(name, object)) for name, cells in columns.items()})

    @property
    def nodes(self) -> pd.DataFrame:
        """For each node of a graph: its supported edges, their total size, and how well the others predict it."""
        table = pd.DataFrame(list(self.node_rows), columns=NodeMeasures._fields)
        return table.set_index(pd.Index(table.pop("node"), tupleize_cols=False))

    @property
    def coverage(self) -> str:
        """Of the intervals."""
        return f"{100 * (1 - (self.fdr or self.level)):g}%"

    @property
    def ratios(self) -> pd.DataFrame:
        """`effects` as odds, rate or hazard ratios: `ratio` says which."""
        if not self.ratio:
            raise ValueError("These sizes are not the logarithms of ratios. Use effects.")
        table = self.effects
        with np.errstate(over="ignore"):
            table[_ENDS] = np.exp(table[_ENDS])
        return table

    @property
    def measure(self) -> str:
        """What `effects_table` shows."""
        if self.series is not None and self.series.order:
            return "change"
        return self.ratio or _MEASURES.get(self.noun, "size")

    def effects_table(self) -> pd.DataFrame:
        """`effects` for a reader: with names in words, and as ratios where they are such."""
        table = (self.ratios if self.ratio else self.effects)[["name", *_ENDS, "status"]]
        table["name"] = pd.Series(map(self._effect_name, self.effect_rows), dtype=object)
        noun = self.noun if self.noun in _MEASURES else "column"
        return table.rename(columns={"name": noun, "estimate": self.measure})

    def _effect_name(self, row: Effect) -> str:
        name = word(row.name)
        if row.reference is not None:
            name = f"{printable(row.column)}: {printable(row.level)} vs {printable(row.reference)}"
        if row.output is None:
            return name
        if self.reference_class is None:
            return f"{name}, on output {printable(row.output)}"
        return f"{name}, for {printable(row.output)} vs {printable(self.reference_class)}"

    @property
    def effects_caption(self) -> str:
        """What the sizes and their intervals mean."""
        statuses = {row.status for row in self.effect_rows}
        is_per_unit = self.noun not in _MEASURES and any(row.level is None for row in self.effect_rows)
        text = f"Unshrunk{', for one unit of a column' * is_per_unit}, with {self.coverage} intervals"
        text += " that allow for the selection." if statuses - {ADJUSTED} else "."
        if IN_SET in statuses:
            text += " A set is sized by its likeliest member, standing for them all."
        if any(row.separated for row in self.effect_rows):
            text += _SEPARATED
        return text

    def shown_effects(self, whole: str = ".effects", most: int = _MOST_EFFECTS) -> tuple[pd.DataFrame, list[str]]:
        """As many as a first look takes, and the lines that go under them."""
        table = self.effects_table()
        if not len(table):
            return table, self.supported_lines()
        hidden = len(table) - most
        cut = [f"Not shown: {counted(hidden, 'more row')}, which {whole} has."] * (hidden > 0)
        table = table.iloc[:most].copy()
        table.iloc[:, 1:4] = [_rounded(*sizes) for sizes in table.iloc[:, 1:4].to_numpy().tolist()]
        # A change comes with its range, and some items have no size.
        is_listed = not self.intervals and {row.item for row in self.effect_rows}.issuperset(self.supported)
        claim = [self.caveat] * self.has_signal if is_listed else self.supported_lines()
        return table, [*cut, self.effects_caption, *claim, *self._on_wide_intervals()]

    def _on_wide_intervals(self) -> list[str]:
        """Where a supported row seems to contradict itself."""
        rows = [row for row in self.effect_rows if row.status in (SUPPORTED, MISSED)]
        counts = Counter(row.item for row in rows)
        sizes = {counts[row.item] for row in rows[:_MOST_EFFECTS] if row.lower <= 0 <= row.upper}
        if 1 in sizes:
            return [_SPANS_NO_EFFECT.format(self.noun)]
        return [_TESTED_WHOLE.format(self.noun)] if sizes else []

    def after_effects(self) -> list[str]:
        """The sets and other leads, a count of the rest, and the conditions."""
        if self.untested:
            return []
        return [*self.leads(), *self.rest(), *self.warnings(_MOST_WARNINGS), *self.conditions()]

    def conditions(self) -> list[str]:
        """What the verdict rests on."""
        lines = [self.assumption] * (not self.untested) + list(self.notes)
        if self.diagnosis is not None and self.diagnosis.verdict == "not recoverable" and len(self.supported):
            lines.append("Even with more data, this penalty would select more than is real. Report what is supported.")
        return lines

    def optimiser(self) -> list[str]:
        """One line on how exactly the problem was solved, and another if the solution may not be the only one."""
        gap = f"Duality gap: {self.gap:.1e} {self.gap_unit}{', which is above tol' * (not self.is_exact)}."
        if not self.unique:
            return [gap, self._uniqueness()]
        low, high = self.alpha_interval
        return [f"{gap} The solution is unique, and keeps its structure for alpha from {low:.3g} to {high:.3g}."]

    def answer(self) -> list[str]:
        """Is there signal; what is supported, with sizes; the sets; a count of the rest; the conditions."""
        table, below = self.shown_effects()
        return list(map(printable, [self.headline, *text_table(table), *below, *self.after_effects()]))

    def __str__(self) -> str:
        return "\n".join([*self.answer(), *self.optimiser()])

    def accuracy(self) -> list[str]:
        """The sentences on how exactly the problem was solved, in full."""
        lines = [f"Duality gap: {self.gap:.1e} {self.gap_unit}.", self._uniqueness()]
        if self.margin >= 0:
            low, high = self.alpha_interval
            how = "exact" if self.kinds["alpha_interval"] == "exact" else "found numerically; it may be wider"
            lines += [
                f"Margin: {self.margin:.3g} (how far the nearest change of structure is, from 0 to 1).",
                f"The structure is the same for alpha from {low:.5g} to {high:.5g} ({how}).",
            ]
        return lines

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
        table, below = self.shown_effects()
        after = [*below, *self.after_effects(), *self.optimiser()]
        return html_summary([printable(self.headline)], table, list(map(printable, after)))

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
