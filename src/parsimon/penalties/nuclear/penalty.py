"""The nuclear norm, which makes a matrix of coefficients low in rank."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from parsimon.penalties.base import Coefficients, Penalty
from parsimon.penalties.fused.penalty import check_shape
from parsimon.penalties.nuclear.term import NuclearTerm
from parsimon.penalties.presentation import Presentation, TableFormat
from parsimon.runtime.errors import listing


class Nuclear(Penalty):
    """The sum of singular values: of the coefficient matrix with several outputs, else of `coef.reshape(shape)`.

    With `X=None` and a sparse `y`, it completes the matrix whose observed entries `y` stores.
    """

    def __init__(self, shape: Sequence[int] | None = None) -> None:
        self.shape = shape

    def bind(self, coefficients: Coefficients) -> "NuclearTerm":
        features, outputs = coefficients.features, coefficients.outputs
        if self.shape is None and outputs == 1:
            raise ValueError("Nuclear needs several outputs, or a shape for the coefficients.")
        shape = (features, outputs) if self.shape is None else check_shape(self.shape, features * outputs)
        if len(shape) != 2 or (outputs > 1 and shape != (features, outputs)):
            wanted = "two entries" if outputs == 1 else f"to be {(features, outputs)} with several outputs, or None"
            raise ValueError(f"shape needs {wanted}; got {self.shape!r}.")
        return NuclearTerm((shape[0], shape[1]), coefficients.size)

    def presentation(self) -> type[Presentation]:
        return RankPresentation


class RankPresentation(Presentation):
    lists_coefficients = False
    tests_structure = True
    _MOST_VALUES = 20  # in a sentence

    def description(self) -> str:
        return "the nuclear norm of the coefficient matrix"

    def found(self) -> str:
        return f"Found rank {self.result.structure.rank}"

    def table(self) -> pd.DataFrame:
        values = self.result.structure.values
        return pd.DataFrame({"component": range(len(values)), "singular value": values})

    def heading(self) -> tuple[str, str]:
        return "Components", "Largest first."

    def record(self) -> dict[str, Any]:
        return {"rank": self.result.structure.rank, "singular_values": self.result.structure.values.tolist()}

    def text(self, format_table: TableFormat) -> list[str]:
        line = f"The coefficient matrix has rank {self.result.structure.rank}."
        if values := [f"{value:.4g}" for value in self.result.structure.values]:
            line += f" Singular values: {listing(values, self._MOST_VALUES)}."
        return [line]

    def tables(self) -> list[str]:
        return ["structure", "coefficients"] if self.result.has_design else ["structure"]

    def pictures(self) -> list[str]:
        return ["singular values", "coefficients"] if self.result.has_design else ["singular values"]
