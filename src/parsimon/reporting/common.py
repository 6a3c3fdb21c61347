"""What every summary offers to the command and to the report."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from parsimon.estimators.display import headline, html_summary, text_table
from parsimon.inference.certificate import Certificate, Finding
from parsimon.inference.support.finding import support_record
from parsimon.reporting.effects import set_texts, sizes
from parsimon.runtime.errors import printable

FIT_TITLE = "The penalised fit"
_EXACTNESS = ("unique", "dependent", "margin", "alpha_interval", "kinds")


class Section(NamedTuple):
    title: str
    caption: str
    table: pd.DataFrame


class Topic(NamedTuple):
    """One part of the answer, worded once for the terminal, a notebook and the page."""

    title: str = ""
    before: Sequence[str] = ()
    table: pd.DataFrame = pd.DataFrame()
    caption: Sequence[str] = ()  # under the table
    after: Sequence[str] = ()
    pictures: Sequence[str] = ()  # by their names in `reporting.pictures`
    glossary: str = ""  # for the page, whose reader may not have seen the manual
    sets: Sequence[str] = ()  # in full, which the page folds away

    def lines(self) -> list[str]:
        lines = [*self.before, *text_table(self.table), *self.caption, *self.after]
        return [self.title, *lines] if lines else []

    def html(self) -> str:
        return html_summary([self.title, *self.before], self.table, [*self.caption, *self.after]) if self.title else ""


@dataclass
class Summary(ABC):
    """A fitted model, its certificate and the data that it was fitted on, for people and for programs."""

    model: Any
    certificate: Certificate
    X: Any = None
    y: Any = None
    dropped: int = 0  # rows left out for missing values, before the fit
    filled: int = 0  # cells that had none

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
        fit = {"alpha": self.result.alpha, "gap": self.result.gap}
        exactness = {name: getattr(certificate, name) for name in _EXACTNESS}
        effects = {"effects": sizes(certificate).to_dict("records"), "ratio": certificate.ratio or None}
        return fit | self._fields() | exactness | support_record(certificate) | effects

    def answer(self) -> list[str]:
        """What comes first, in plain words."""
        return [self.certificate.headline]

    def figures(self) -> list[str]:
        """Those that go with the answer."""
        return []

    def topics(self, whole: str) -> list[Topic]:
        """What bears the answer out. `whole` says where a list that is cut can be had in full."""
        return [self._support(whole, self.certificate), Topic(pictures=self.pictures()[:1])]

    def _support(self, whole: str, certificate: Certificate) -> Topic:
        table, caption = certificate.shown_effects(whole)
        before = [] if certificate.headline in self.answer() else [certificate.headline]
        after, sets = certificate.after_effects(), set_texts(certificate)
        return Topic("What the data support", before, table, caption, after, glossary=self._glossary(), sets=sets)

    def _glossary(self) -> str:
        if self.certificate.untested:
            return ""
        text = f"“Supported” means that it passed tests which aim to hold {self.aim}."
        if self.certificate.twins:
            text += f" In a “set”, the {self.noun}s are so alike that the data show an effect, but not whose."
        return text

    @property
    def aim(self) -> str:
        """Of the tests."""
        if self.certificate.fdr is None:
            return f"the chance of any false finding to {100 * self.certificate.level:g}%"
        return f"the false discovery rate to {self.certificate.fdr:g}"

    def text(self, whole: str = "--output") -> str:
        first, *rest = self.answer()
        paragraphs = [
            [first, *self.figures(), *rest],
            *(topic.lines() for topic in self.topics(whole)),
            [FIT_TITLE, headline(self.model), *self._fit_lines(whole)],
            self.certificate.optimiser(),
        ]
        return "\n\n".join("\n".join(map(printable, lines)) for lines in paragraphs if lines)

    def size(self) -> str:
        """Of the data, for the head of the page."""
        return ""

    def evaluating(self) -> list[str]:
        """The methods paragraph's sentences on accuracy."""
        return []

    def left_out(self) -> str:
        """A sentence on the pictures that would cost too much, if there are any."""
        return ""

    @abstractmethod
    def _fields(self) -> dict[str, Any]:
        """The model's own part of `record`."""

    @abstractmethod
    def _fit_lines(self, whole: str) -> list[str]:
        """The penalised fit's own part of `text`."""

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
        """Those of the penalised fit, by their names in `reporting.pictures`."""

    @abstractmethod
    def fitting(self) -> list[str]:
        """The start of the methods paragraph."""


def with_findings(table: pd.DataFrame, findings: Iterable[Finding]) -> pd.DataFrame:
    """`table` with a status and a reason for each row."""
    return pd.concat([table, pd.DataFrame(list(findings), table.index, Finding._fields)], axis=1)
