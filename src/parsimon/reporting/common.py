"""What every summary offers to the command and to the report."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from parsimon.estimators.display import headline
from parsimon.inference.certificate import Certificate, Finding
from parsimon.inference.support.finding import support_record


class Section(NamedTuple):
    title: str
    caption: str
    table: pd.DataFrame


@dataclass
class Summary(ABC):
    """A fitted model, its certificate and the data that it was fitted on, for people and for programs."""

    model: Any
    certificate: Certificate
    X: Any = None
    y: Any = None
    dropped: int = 0  # rows left out for missing values, before the fit

    gap_scale = "of the empty model's loss"
    weightless = "The fit ignored {} of weight 0.", "row"  # a sentence for the methods paragraph, and what it counts

    def __post_init__(self) -> None:
        self.result = self.model.result_

    @property
    def noun(self) -> str:
        """What the certificate's items are called on a page."""
        return self.certificate.noun.replace("boundary", "boundary edge")

    def record(self) -> dict[str, Any]:
        """For --json."""
        certificate = self.certificate
        fit = {"alpha": self.result.alpha, "gap": finite(self.result.gap)}
        accuracy = {
            "unique": certificate.unique,
            "dependent": certificate.dependent,
            "margin": finite(certificate.margin),
            "alpha_interval": [finite(end) for end in certificate.alpha_interval],
            "kinds": certificate.kinds,
        }
        return fit | self._fields() | accuracy | support_record(certificate)

    def text(self) -> str:
        paragraphs = [[headline(self.model)], *self._paragraphs(), [str(self.certificate)]]
        return "\n\n".join("\n".join(lines) for lines in paragraphs if lines)

    def held_out_lines(self) -> list[str]:
        return []

    def left_out(self) -> str:
        """A sentence on the pictures that would cost too much, if there are any."""
        return ""

    @abstractmethod
    def _fields(self) -> dict[str, Any]:
        """The model's own part of `record`."""

    @abstractmethod
    def _paragraphs(self) -> list[list[str]]:
        """The model's own part of `text`."""

    @abstractmethod
    def table(self) -> pd.DataFrame:
        """For --output."""

    @abstractmethod
    def question(self) -> str:
        """The one that the report answers."""

    @abstractmethod
    def sections(self) -> Iterator[Section]:
        """The report's tables."""

    @abstractmethod
    def pictures(self) -> list[str]:
        """The report's pictures, by their names in `reporting.pictures`."""

    @abstractmethod
    def fitting(self) -> list[str]:
        """The start of the methods paragraph."""


def finite(value: float) -> float | None:
    """JSON has no infinity and no NaN."""
    return value if math.isfinite(value) else None


def with_findings(table: pd.DataFrame, findings: Iterable[Finding]) -> pd.DataFrame:
    """`table` with a status and a reason for each row."""
    return pd.concat([table, pd.DataFrame(list(findings), table.index, Finding._fields)], axis=1)
