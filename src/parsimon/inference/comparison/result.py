"""The result of `compare`, and how it reads."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from parsimon.estimators.display import html_summary, text_table
from parsimon.inference.support.finding import word
from parsimon.runtime.errors import counted, printable
from parsimon.runtime.names import distinct

_MOST_SHOWN = 30
_NO_PROOF = "That does not show the networks to be the same: the intervals say how large a difference could be missed."


@dataclass(frozen=True, eq=False)
class Comparison:
    """docs/networks.md defines the columns of `differences`."""

    by: Any  # the name of the column that holds the groups, if it has one
    groups: tuple[Any, Any]  # their labels
    rows: tuple[int, int]  # that each has
    nodes: list[Any]
    differences: pd.DataFrame  # a row for each pair of nodes, the clearest difference first
    p_value: float  # for any difference
    level: float
    fdr: float | None  # if given, it takes the place of `level`
    measure: str  # what an edge's size is
    notes: Sequence[str] = ()

    @property
    def different(self) -> list[tuple[Any, Any]]:
        """The edges that differ, as pairs of nodes."""
        found = self.differences[self.differences["different"]]
        return list(zip(found["source"].tolist(), found["target"].tolist(), strict=True))

    @property
    def coverage(self) -> str:
        return f"{100 * (1 - (self.fdr or self.level)):g}%"

    @property
    def _names(self) -> list[str]:
        """Of the groups, in words that stand alone."""
        return [
            f"{self.by or 'group'} {label}" if self.by or not isinstance(label, str) else label for label in self.groups
        ]

    @property
    def titles(self) -> list[str]:
        return [f"{name} ({counted(rows, 'row')})" for name, rows in zip(self._names, self.rows, strict=True)]

    @property
    def direction(self) -> str:
        """Of a difference."""
        return " minus ".join(self._names[::-1])

    @property
    def rate(self) -> str:
        return f"level {self.level:g}" if self.fdr is None else f"a false discovery rate of {self.fdr:g}"

    @property
    def headline(self) -> str:
        (first, second), rate = self.titles, self.rate
        chance = "p < 0.0001" if self.p_value < 1e-4 else f"p = {self.p_value:.2g}"
        if count := len(self.different):
            edges = f"{counted(count, 'edge')} differ{'s' * (count == 1)}"
            return f"At {rate}, {edges} between {first} and {second}. For any difference, {chance}."
        if self.p_value <= (self.fdr or self.level):
            return f"The networks of {first} and {second} differ ({chance}), but at {rate} no one edge is shown to."
        return f"At {rate}, no difference is shown between the networks of {first} and {second} ({chance})."

    def shown(self, most: int = _MOST_SHOWN, whole: str = ".differences") -> tuple[pd.DataFrame, list[str]]:
        """The edges that differ, for a reader, and the lines that go under them. If none does, the nearest is shown."""
        count = len(self.different)
        rows = self.differences[: min(max(count, 1), most)]
        table = rows[["first", "second", "difference", "lower", "upper"]].round(3)
        table.insert(0, "edge", list(map(word, zip(rows["source"], rows["target"], strict=True))))
        table.columns = distinct(["edge", *self._names, "difference", "lower", "upper"])
        lines = [f"Not shown: {counted(count - most, 'more edge')}, which {whole} has."] * (count > most)
        lines += ["This pair comes nearest to differing."] * (not count)
        lines.append(
            f"Each size is a {self.measure}, without shrinkage. A difference is {self.direction}, with a "
            f"{self.coverage} interval that allows for the number of pairs."
        )
        return table, [*lines, *[_NO_PROOF] * (not count and self.p_value > (self.fdr or self.level)), *self.notes]

    def methods(self) -> list[str]:
        """Sentences for a paper."""
        rate = f"Bonferroni's rule at level {self.level:g}"
        if self.fdr is not None:
            rate = f"Benjamini and Hochberg's rule at a false discovery rate of {self.fdr:g}"
        return [
            f"To compare the groups, we estimated each pair's {self.measure} in each group without a penalty, and "
            f"tested the differences by Wald tests with robust standard errors, under {rate}, with p-values "
            "doubled as a margin. The test of any difference also gave a fifth of its level to a test of their sum.",
            self.headline,
        ]

    def record(self) -> dict[str, Any]:
        """For JSON."""
        fields = {
            name: getattr(self, name) for name in ("by", "groups", "rows", "p_value", "different", "measure", "notes")
        }
        return fields | {"differences": self.differences.to_dict("records")}

    def __str__(self) -> str:
        table, below = self.shown()
        return "\n".join(map(printable, [self.headline, *text_table(table), *below]))

    def _repr_html_(self) -> str:
        return html_summary([self.headline], *self.shown())

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))
