"""The result of `diagnose`, and how it reads."""

import math
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

from parsimon.runtime.errors import listing, printable

TIE = 1e-8  # irrepresentability this close to 1 gives no verdict


class Figure(NamedTuple):
    value: Any
    kind: str  # "exact", "bound", "estimate" or "unavailable"


def exact_if(value: Any, is_exact: bool = True) -> Figure:
    return Figure(float(value), "exact" if is_exact else "bound")


@dataclass(frozen=True)
class Diagnosis:
    """What theory says of a design, were a given structure the truth. See docs/planning.md.

    `kinds` marks each figure "exact", "bound" (it errs on the cautious side), "estimate" or "unavailable" (it is NaN).
    Sizes are in the penalised units.
    """

    verdict: str  # "recoverable", "not recoverable", "borderline", "not identifiable" or "unknown"
    dimension: int  # of the model subspace
    irrepresentability: float = math.nan  # at these signs and directions; recovery needs it below 1
    uniform_irrepresentability: float = math.nan  # at the worst signs and directions
    strong_convexity: float = math.nan  # the least curvature on the model subspace
    kappa_ic: float = math.nan  # how much the design amplifies noise
    kappa_penalty: float = math.nan  # the largest penalty of a unit vector of the model subspace
    kappa_norm: float = math.nan  # the same for `norm`
    kappa_dual: float = math.nan  # the largest dual norm of any unit vector
    smallest_signal: float = math.nan  # the truth's least coefficient, group, difference, gap or singular value
    score_norm: float = math.nan  # the dual norm that the noise in the gradient stays under
    alpha_window: tuple[float, float] = (math.nan, math.nan)  # where the guarantee holds; empty unless low < high
    alpha_no_false: float = math.nan  # above it nothing false enters, however weak the truth
    error_per_alpha: float = math.nan  # within the window, the Euclidean error is at most this times alpha
    error_bound: float = math.nan  # at the window's lower end
    detectable_signal: float = math.nan  # there, nothing larger than this is missed
    samples_needed: float = math.nan  # for some alpha to be sure of exactly this structure
    norm: str = ""  # the norm whose dual measures the noise
    culprits: list[Any] = field(default_factory=list)  # the variables behind a failure, worst first
    explained_by: list[Any] = field(default_factory=list)  # the true variables that the worst culprit mimics
    notes: list[str] = field(default_factory=list)
    kinds: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, verdict: str, dimension: int, figures: dict[str, Figure], **rest: Any) -> "Diagnosis":
        kinds = {entry.name: "unavailable" for entry in fields(cls) if entry.type in (float, tuple[float, float])}
        kinds |= {name: figure.kind for name, figure in figures.items()}
        return cls(verdict, dimension, **{name: figure.value for name, figure in figures.items()}, kinds=kinds, **rest)

    def __str__(self) -> str:
        lines = [self._headline()]
        for name, kind in self.kinds.items():
            if kind != "unavailable":
                lines.append(f"  {name:<27} {_shown(getattr(self, name))} ({kind})")
        return "\n".join(lines + self.notes)

    def _headline(self) -> str:
        culprits = listing(map(printable, self.culprits))
        if self.verdict == "recoverable":
            return (
                "Were this the truth, the design would not prevent its recovery. "
                "That is no evidence that it is the truth."
            )
        if self.verdict == "not identifiable":
            which = f": these variables are linearly dependent: {culprits}" if culprits else ""
            return f"The coefficients are not identifiable on this model{which}."
        if self.verdict == "unknown":
            return "The design could not be judged."
        cause = f" The cause: {culprits}." if culprits else ""
        if self.explained_by:
            cause += f" Variable {printable(self.culprits[0])} mimics {listing(map(printable, self.explained_by))}."
        if self.verdict == "borderline":
            return f"Irrepresentability is 1, where theory gives no verdict.{cause}"
        return f"Were this the truth, more data would not make the penalty find it reliably.{cause}"


def _shown(value: Any) -> str:
    if not isinstance(value, tuple):
        return f"{value:,.6g}"
    return f"{value[0]:.6g} to {value[1]:.6g}{'' if value[0] < value[1] else ', empty'}"
