"""What the data support of a fitted structure, and how that reads."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import repeat, zip_longest
from typing import Any, NamedTuple, Self

import numpy as np

from parsimon.data.whitening import Whitening
from parsimon.engine.composite import Point
from parsimon.engine.face_fit import FaceFit
from parsimon.engine.solution import Stretch
from parsimon.runtime.errors import counted, listing, printable

SUPPORTED, SUSPECT, MISSED, IN_SET, ADJUSTED = "supported", "suspect", "missed", "set", "adjusted"

NOISE = "within noise"
SHORT = "falls short of the threshold"
FEW_BLOCKS = "rests on too few clusters or stretches of time"
BETWEEN = "goes with the target more between clusters than within them"
FILLED = "rests on rows where cells were filled in"
UNLOCATED = "marks an effect that the data cannot locate"
FEW_ROWS = "rests on a few rows, or on the noisiest ones"
EXPLAINED = "explained by {}"
TWIN = "cannot be told from {}"
TOGETHER = "cannot be told from {} together"

_MOST_LINES = 6
_CAVEATS = {
    "change point": "Each range holds a change; where in it is not certain.",
    "boundary": "The regions on the two sides differ; the exact course of the boundary is not tested.",
    "component": "Their number is a lower limit on the rank.",
}
_CAVEAT = "This shows association given the other columns, not cause."


@dataclass(frozen=True, kw_only=True)
class Support:
    """`supported` and `suspects` split what a fit selected. docs/trust.md says what their items are for each model."""

    level: float = 0.05
    fdr: float | None = None  # if given, the false discovery rate that takes the place of `level`
    noun: str = "column"  # what an item is
    supported: Any = ()
    suspects: Any = ()
    reasons: dict[Any, str] = field(default_factory=dict)  # for each suspect
    twins: list[list[Any]] = field(default_factory=list)  # the likeliest of each set comes first
    probabilities: list[list[float]] = field(default_factory=list)  # for each of `twins`, that it is the real one
    unlocated: Sequence[Any] = ()  # each marks a real effect whose source is open, even among those like it
    missed: Sequence[Any] = ()  # what passes every test, but was not selected
    intervals: dict[Any, tuple[Any, Any]] = field(default_factory=dict)  # of change points; both ends are included
    names: dict[Any, Any] = field(default_factory=dict)  # of the items that are indices of named columns
    untested: str = ""  # why there could be no test, if so
    dependence: str = "independent"  # or "clustered" or "serial": what the tests allowed for
    allowance: str = ""  # that in words, to follow "The tests allow for"

    def without_tests(self) -> Self:
        return replace(self, reasons=dict.fromkeys(_plain(self.suspects), f"not tested: {self.untested}"))

    @property
    def verdict(self) -> str:
        """One of "supported", "partly supported" and "unsupported", which is also the word for an empty model."""
        if not len(self.supported):
            return "unsupported"
        return "partly supported" if len(self.suspects) else "supported"

    def _word(self, item: Any) -> str:
        span = " (from {} to {})".format(*map(printable, self.intervals[item])) if item in self.intervals else ""
        return word(self.names.get(item, item)) + span

    def _words(self, items: Any, most: int = 12) -> str:
        return listing([*map(self._word, _plain(items[:most])), *[""] * (len(items) - most)], most)

    @property
    def has_signal(self) -> bool:
        """Whether some effect is shown, even if its source is open."""
        return any(map(len, [self.supported, self.missed, self.twins, self.unlocated]))

    @property
    def _noun(self) -> str:
        return self.noun.replace("boundary", "boundary edge")

    @property
    def headline(self) -> str:
        """Whether there is signal, and how much of it has a known source."""
        count = len(self.supported) + len(self.suspects)
        if count and self.untested:
            return f"No verdict. The structure could not be tested: {self.untested}."
        if not (count or self.has_signal):
            return f"No effect is shown: the fit selected no {self._noun}."
        rate = f"level {self.level:g}" if self.fdr is None else f"a false discovery rate of {self.fdr:g}"
        selected = counted(count, f"selected {self._noun}")
        if not self.has_signal:
            return f"No effect is shown. At {rate}, the data support none of {selected}."
        counts = [
            (self.supported, f"{len(self.supported):,} of {selected}"),
            (self.missed, f"{counted(len(self.missed), self._noun)} that the fit left out"),
            (self.twins, f"{counted(len(self.twins), 'set')} of similar {self._noun}s"),
            (self.unlocated, f"{counted(len(self.unlocated), 'effect')} that they cannot locate"),
        ]
        return f"There is signal. At {rate}, the data support {listing(text for items, text in counts if len(items))}."

    @property
    def caveat(self) -> str:
        """What "supported" claims, and what it does not."""
        return _CAVEATS.get(self.noun, _CAVEAT)

    def supported_lines(self) -> list[str]:
        return [f"Supported: {self._words(self.supported)}. {self.caveat}"] * bool(len(self.supported))

    def leads(self) -> list[str]:
        """On what is real but not in `supported`: the sets, what cannot be located, and what the fit missed."""
        lines = []
        # A model that was saved in format 1 has no probabilities.
        for twins, chances in zip(self.twins[:_MOST_LINES], self.probabilities or repeat([]), strict=False):
            left_out = ", which the fit left out" * self.reasons.keys().isdisjoint(twins)
            shares = [f" ({chance:.0%})".replace("(0%", "(under 1%") for chance in chances]
            words = listing([self._word(twin) + share for twin, share in zip_longest(twins, shares, fillvalue="")], 6)
            lines.append(f"The data cannot choose among {words}{left_out}: follow them up as a set.")
        if len(self.twins) > _MOST_LINES:
            lines.append(f"The same goes for {counted(len(self.twins) - _MOST_LINES, 'more set')}.")
        if len(self.unlocated):
            effects = counted(len(self.unlocated), "effect")
            lines.append(
                f"There is signal that cannot be located: {effects}, for now best taken up by "
                f"{self._words(self.unlocated, 6)}. Quite other {self._noun}s could be its source."
            )
        if len(self.missed):
            lines.append(f"The data also call for {self._words(self.missed)}, which the fit left out.")
        return lines

    def sentences(self) -> list[str]:
        """The verdict in full, without sizes."""
        if self.untested:
            return [self.headline]
        return [self.headline, *self.supported_lines(), *self.leads(), *self.doubts(), self.assumption]

    @property
    def assumption(self) -> str:
        """What the tests took the rows to be."""
        if self.dependence != "independent":
            return f"The tests allow for {self.allowance}."
        return (
            f"The tests take the {'noise' if self.noun in ('change point', 'boundary') else 'rows'} to be independent."
        )

    def _by_reason(self) -> dict[str, list[Any]]:
        """The suspects that `leads` does not account for."""
        in_sets = {item for twins in (*self.twins, self.unlocated) for item in twins}
        by_reason: dict[str, list[Any]] = {}
        for item, reason in self.reasons.items():
            if item not in in_sets or reason.endswith(TOGETHER.partition("}")[2]):
                by_reason.setdefault(reason, []).append(item)
        return by_reason

    def rest(self) -> list[str]:
        """One line that counts the other suspects, if there are any."""
        by_reason = {} if self.untested else self._by_reason()
        noise, short = len(by_reason.pop(NOISE, [])), len(by_reason.pop(SHORT, []))
        redundant = sum(len(items) for why, items in by_reason.items() if _is_explained(why))
        failed = sum(map(len, by_reason.values())) - redundant
        counts = {"redundant": redundant, "in doubt": failed, "short of the threshold": short, NOISE: noise}
        if not (total := sum(counts.values())):
            return []
        kinds = listing(f"{count:,} {kind}" for kind, count in counts.items() if count)
        return [f"Not supported: {counted(total, f'selected {self._noun}')} ({kinds}). Weak effects are not ruled out."]

    def warnings(self, most: int = _MOST_LINES) -> list[str]:
        """On the suspects that look real and may mislead, for the first so many reasons."""
        groups = [(why, items) for why, items in self._by_reason().items() if why not in (NOISE, SHORT)]
        return [
            f"Do not rely on {self._words(items, 6)}: {'redundant, as ' * _is_explained(why)}{why}."
            for why, items in groups[:most]
        ]

    def doubts(self) -> list[str]:
        """On each of the suspects that `rest` counts."""
        by_reason, lines = self._by_reason(), self.warnings()
        noise, short = by_reason.pop(NOISE, []), by_reason.pop(SHORT, [])
        if rest := [item for items in list(by_reason.values())[_MOST_LINES:] for item in items]:
            lines.append(f"Do not rely on {self._words(rest, 6)}, for like reasons.")
        if short:
            lines.append(f"Short of the threshold: {self._words(short, 6)}. Neither shown nor ruled out.")
        if noise:
            lines.append(
                f"Within noise: {self._words(noise, 6)}. A weak effect is not ruled out; it would take more data."
            )
        return lines


class Fitted(NamedTuple):
    """What every test starts from."""

    problem: Any
    point: Point
    structure: Any  # as `structure_`
    is_by_default: bool = False  # whether the rule "auto" chose its alpha

    @classmethod
    def of(cls, model: Any, X: Any, y: Any = None, **row_values: Any) -> "Fitted":
        problem, point = model.restore(X, y, **row_values)
        is_by_default = model.alpha == "auto" and model.rule != "cv" and model.max_features is None
        return cls(problem, point, model.structure_, is_by_default)


Refitted = tuple[Stretch, bool]  # a solution at alpha 0, and whether it is finite without help


class Effect(NamedTuple):
    """A row of `Certificate.effects`. docs/trust.md defines the fields."""

    name: Any
    estimate: float = np.nan
    lower: float = np.nan
    upper: float = np.nan
    status: str = SUPPORTED
    item: Any = None
    column: Any = None
    level: Any = None
    reference: Any = None
    output: Any = None
    separated: bool = False


class Assessment(NamedTuple):
    support: Support
    # The supported model without shrinkage; if true, with `missed` and the best twins.
    refit: Callable[[bool], Refitted]
    effects: Callable[[], list[Effect]] = list
    series: Any = None  # for one signal along a line, its `SeriesModel`


def refitted(fit: FaceFit) -> Refitted:
    return Stretch(np.zeros(1), np.arange(len(fit.values)), fit.values[None], np.zeros(1), 1), fit.is_bounded


def word(item: Any) -> str:
    if not isinstance(item, tuple):
        return printable(item)
    return " - ".join(repr(end) if " - " in f" {end} " else end for end in map(printable, item))


def reason(wording: str, others: Iterable[Any]) -> str:
    return wording.format(listing(map(word, others), 4))


def split(
    selected: list[Any], firm: list[Any], level: float, noun: str, reasons: dict[Any, str] | None = None
) -> Support:
    """A suspect that is not in `reasons` is within noise."""
    held, reasons = set(firm), reasons or {}
    suspects = {item: reasons.get(item, NOISE) for item in selected if item not in held}
    supported = [item for item in selected if item in held]
    return Support(level=level, noun=noun, supported=supported, suspects=list(suspects), reasons=suspects)


def _is_explained(why: str) -> bool:
    return why.startswith(EXPLAINED.format(""))


def allowed_for(support: Support, *whitenings: Whitening) -> Support:
    """With the dependence that these tests took out."""
    kinds = {whitening.kind for whitening in whitenings}
    kind = next((kind for kind in ("serial", "clustered") if kind in kinds), "independent")
    phrases = list(
        dict.fromkeys(phrase for whitening in whitenings for phrase in whitening.phrases(len(whitenings) == 1))
    )
    return replace(support, dependence=kind, allowance=listing(phrases, 6) if phrases else "")


def _plain(items: Any) -> list[Any]:
    return items.tolist() if isinstance(items, np.ndarray) else list(items)


def support_record(support: Support) -> dict[str, Any]:
    """The fields for JSON, by name where there are names. An edge is a list of its two ends."""

    def named(item: Any) -> Any:
        if isinstance(item, tuple):
            return list(map(atom, item))
        return atom(support.names.get(item, item))

    def atom(value: Any) -> Any:
        value = value.item() if isinstance(value, np.generic) else value
        return value if isinstance(value, int | float | str) else str(value)

    record = {
        "verdict": support.verdict,
        "level": support.level,
        "fdr": support.fdr,
        "dependence": support.dependence,
        "allowance": support.allowance,
        "supported": list(map(named, _plain(support.supported))),
        "suspects": list(map(named, _plain(support.suspects))),
        "reasons": {word(support.names.get(item, item)): text for item, text in support.reasons.items()},
        "twins": [list(map(named, twins)) for twins in support.twins],
        "probabilities": support.probabilities,
        "unlocated": list(map(named, _plain(support.unlocated))),
        "missed": list(map(named, _plain(support.missed))),
    }
    if support.noun == "change point":
        record["intervals"] = [list(map(atom, support.intervals[item])) for item in _plain(support.supported)]
    return record
