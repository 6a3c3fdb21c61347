"""What an experiment is given, and what it returns."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pandas as pd

LEVEL = 0.05  # with which each interval may miss
FULL_TRIALS = 100
REPRODUCED, REFUTED, INCONCLUSIVE = "reproduced", "not reproduced", "inconclusive"


@dataclass(frozen=True)
class Run:
    full: bool = False
    seed: int = 0
    progress: Callable[[str], None] = lambda message: None

    def trials(self, quick: int) -> int:
        return FULL_TRIALS if self.full else quick


class Estimate(NamedTuple):
    """A Monte Carlo estimate and its interval, which are NaN if the simulation does not determine it."""

    value: float
    lower: float
    upper: float

    def __str__(self) -> str:
        if math.isnan(self.value):
            return "undetermined"
        digits = 2 if self.value >= 0.2 or self.value == 0 else 3
        if self.value >= 100:
            digits = 0
        return f"{self.value:,.{digits}f} ({self.lower:,.{digits}f} to {self.upper:,.{digits}f})"

    def within(self, low: float = -math.inf, high: float = math.inf) -> str:
        """The verdict on the claim that the true value is in this range."""
        if low <= self.lower and self.upper <= high:
            return REPRODUCED
        return REFUTED if self.upper < low or self.lower > high else INCONCLUSIVE


def all_of(*verdicts: str) -> str:
    return next((verdict for verdict in (REFUTED, INCONCLUSIVE) if verdict in verdicts), REPRODUCED)


def without_exception(exceptions: int, cases: int) -> str:
    """The verdict on a claim about every case, which one exception refutes."""
    if exceptions:
        return REFUTED
    return REPRODUCED if cases else INCONCLUSIVE


class Claim(NamedTuple):
    statement: str
    criterion: str
    found: str
    verdict: str


class Panel(NamedTuple):
    """A plot of columns of the data. Those named `lower` and `upper` after a column are its band."""

    title: str
    x: str
    y: tuple[str, ...]
    y_label: str
    by: str | None = None  # a line for each value of this column
    where: tuple[str, Any] | None = None  # only the rows with this value in this column
    log: str = ""  # the axes, x or y, on a log scale


@dataclass(frozen=True)
class Result:
    title: str
    parameters: dict[str, str]
    data: pd.DataFrame  # every simulated point, for the CSV and the figure
    tables: dict[str, pd.DataFrame]  # for reading, by caption
    claims: list[Claim]
    panels: list[Panel]
    notes: list[str] = field(default_factory=list)


def columns(name: str, estimate: Estimate) -> dict[str, float]:
    return dict(zip((name, f"{name} lower", f"{name} upper"), estimate, strict=True))
