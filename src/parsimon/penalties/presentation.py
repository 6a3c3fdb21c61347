"""How a fit reads under its penalty: in a terminal, in JSON and in a report."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from parsimon.runtime.errors import counted
from parsimon.runtime.types import Indices

TableFormat = Callable[[pd.DataFrame], list[str]]


class Line(NamedTuple):
    """Coefficients that lie in a row."""

    degree: int = 0  # of the pieces
    positions: Any = None  # if they are not the columns' own places


@dataclass
class Presentation:
    """This one speaks only of columns and their coefficients, which is true under any penalty.

    A penalty with more to say returns a subclass from `Penalty.presentation`.
    """

    penalty: Any
    result: Any  # the estimator's `result_`
    outputs: Sequence[str]  # their names
    is_standardized: bool

    item = "row"  # what the penalty selects when it acts on `D @ coef`
    lists_coefficients = True  # whether the command prints them, after `text`
    tests_structure = False  # whether the certificate's items are the rows of `table`
    enters_by_gradient = False  # whether the largest gradient enters next, whatever the term's own order

    def description(self) -> str:
        """A noun phrase for the methods paragraph."""
        return f"the penalty {type(self.penalty).__name__}"

    def found(self) -> str:
        """The start of the headline."""
        result, layout = self.result, self.result.others.layout
        if not layout.levels:
            return f"Selected {len(result.selected):,} of {counted(layout.count, 'column')}"
        sources = f"{len(result.selected_sources):,} of {counted(layout.count, 'column')}"
        return f"Selected {sources} ({len(result.selected):,} of {len(layout.sources):,}, counting each category)"

    def table(self) -> pd.DataFrame:
        """A row for each part of the structure."""
        selected = self.result.selected
        sizes = np.abs(self.result.slopes[selected]).max(axis=1)
        return self.coefficients(selected[np.argsort(-sizes)])

    def heading(self) -> tuple[str, str]:
        """The title and caption of `table` in a report."""
        return "Selected columns", "Largest first."

    def record(self) -> dict[str, Any]:
        """What JSON has besides the coefficients."""
        return {}

    def text(self, format_table: TableFormat) -> list[str]:
        """What the command prints besides the coefficients."""
        return []

    def tables(self) -> list[str]:
        """Those of a report, in order: any of "coefficients", "structure" (which is `table`) and "tests"."""
        return ["coefficients"]

    def pictures(self) -> list[str]:
        """Those that suit the penalty, in order, by their names in `reporting.pictures`."""
        return ["coefficients", "path"]

    def groups(self) -> dict[int, list[Any]]:
        """The groups that hold each column, if the penalty selects groups."""
        return {}

    def sources(self) -> dict[int, Any]:
        """The user's column behind each of ours, if the penalty selects a categorical column as a whole."""
        return {}

    def line(self) -> Line | None:
        """None unless the penalty takes the coefficients to lie in a row."""
        return None

    def coefficients(self, columns: Indices) -> pd.DataFrame:
        labels = ["coefficient"]
        if self.result.outputs > 1:
            labels = [f"coefficient ({output})" for output in self.outputs]
        table = pd.DataFrame(self.result.slopes[columns], columns=labels)
        table.insert(0, "column", pd.Series([self.result.names[j] for j in columns], dtype=object))
        return table


class PiecesPresentation(Presentation):
    """For a penalty on differences, whose structure lists pieces, such as segments or knots."""

    def noun(self) -> str:
        return "piece"

    def by_output(self) -> list[list[Any]]:
        """Each output's pieces, or one list if they share them."""
        is_one = self.result.outputs == 1 or self.penalty.is_shared(self.result.outputs)
        return [self.result.structure] if is_one else self.result.structure

    def row(self, piece: Any) -> dict[str, Any]:
        return {self.noun(): piece}

    def found(self) -> str:
        return f"Found {counted(sum(map(len, self.by_output())), self.noun())}"

    def table(self) -> pd.DataFrame:
        table = pd.DataFrame([self.row(piece) for pieces in self.by_output() for piece in pieces])
        owners = [output for output, pieces in zip(self.outputs, self.by_output(), strict=False) for _ in pieces]
        if len(set(owners)) > 1:
            table.insert(0, "output", owners)
        return table

    def heading(self) -> tuple[str, str]:
        return f"{self.noun().capitalize()}s", ""

    def tables(self) -> list[str]:
        return ["structure", "tests"]

    def pictures(self) -> list[str]:
        return ["profile"] if self.line() else ["coefficients"]
