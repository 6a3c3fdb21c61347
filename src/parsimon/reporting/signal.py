"""The summary of one signal along a line, and what it has in common with that of several."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from parsimon.estimators.display import cell_text, text_table
from parsimon.inference.support.finding import MISSED, SUPPORTED
from parsimon.reporting.common import Section, Summary, Topic
from parsimon.reporting.effects import ENDS, sizes, sizes_beside
from parsimon.reporting.line import (
    all_plain,
    as_list,
    distinct_rows,
    fitted_values,
    observed_values,
    plain,
    signal_line,
    within_span,
)
from parsimon.reporting.methods import linear_sentences
from parsimon.runtime.cached import cached_property
from parsimon.runtime.errors import counted, listing
from parsimon.runtime.types import Array, Indices

MOST_LINES = 15
_DIGITS = 3
_MOST_NAMED = 4  # changes, in the first sentence
_LOSSES = {"poisson": "counts", "negative-binomial": "counts with extra scatter", "logistic": "yes or no"}
_SPANS = {"year": 365.25, "day": 1.0, "hour": 1 / 24, "minute": 1 / 1440}  # in days
_NEARLY = 0.99  # of such a span: an estimated period is called by its name
_FEWEST_SPANS = 3  # in a series, of the one that its slopes are for


def _span_within(days: float) -> tuple[str, float]:
    """The longest, by its name and in days."""
    return next((span for span in _SPANS.items() if span[1] <= days), ("second", 1 / 86_400))


def alike(figures: list[float], size: float) -> list[float]:
    """Rounded to one place, which leaves a few digits of this size, so that they add up."""
    places = _DIGITS - 1 - math.floor(math.log10(abs(size))) if size and math.isfinite(size) else _DIGITS
    return [round(each, places) + 0.0 for each in figures]


class LineSummary(Summary):
    """The changes that the data support come first, and the penalised fit last."""

    weightless = "The fit ignored {} that had no value or no weight.", "point"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.order, self.positions = signal_line(self.model)
        self.series, self._rows = self.certificate.series, distinct_rows(self.positions)
        self.at = self.positions[self._rows]
        self._is_order_open = getattr(self.model.penalty, "is_order_open", False)
        # Whoever chose alpha wants the penalised fit, as does one who chose an order for it to follow a curve with.
        is_led = self.model.rule == "suited" or (self.model.rule == "ebic" and self._is_order_open)
        self.is_by_default = self.model.alpha == "auto" and is_led

    @property
    def noun(self) -> str:
        return "knot" if self.order and not self.is_by_default else super().noun

    @cached_property
    def _penalised(self) -> Array:
        """At each distinct position."""
        return fitted_values(self.model)[self._rows]

    @cached_property
    def fitted(self) -> Array:
        """By default the fit with the supported changes, and else the penalised one."""
        if self.is_by_default:
            return self.series.fitted
        return within_span(self._penalised, self.positions, observed_values(self.model, self.y))

    @cached_property
    def slope_unit(self) -> tuple[str, float]:
        """What a reader's slopes are for, and how many units of position that is."""
        if self.at.dtype.kind not in "mM":
            return "point" if self.at.name is None else f"unit of {self.at.name}", 1.0
        return _span_within((self.at[-1] - self.at[0]) / pd.Timedelta(days=1) / _FEWEST_SPANS)

    def duration(self, period: float) -> str:
        if self.at.dtype.kind not in "mM":
            return f"period {period:.4g}"
        unit, days = _span_within(period / _NEARLY)
        return f"1 {unit}" if _NEARLY < period / days < 1 / _NEARLY else f"{period / days:.3g} {unit}s"

    def place(self, change: Any) -> str:
        return cell_text(plain(change.at), 15)

    def span(self, change: Any) -> str:
        earliest, latest = (cell_text(plain(end), 15) for end in (change.earliest, change.latest))
        return earliest if earliest == latest else f"{earliest} to {latest}"

    def places(self) -> str:
        """Of all the changes, for the first sentence."""
        changes = self.series.changes
        if len(changes) > _MOST_NAMED:
            return f"from {self.place(changes[0])} to {self.place(changes[-1])}"
        return f"at {listing(map(self.place, changes))}"

    def choice(self) -> str:
        series = self.series
        days = "; periods are in days" * bool(series.periods and self.at.dtype.kind in "mM")
        values = f" The values are taken as {_LOSSES[series.loss]}." if series.loss in _LOSSES else ""
        return f"Model: {series.description}{days}.{values}"

    def topics(self, whole: str) -> list[Topic]:
        table, caption = self._shown(whole)
        nothing = "A change that is small beside the noise, or close to an end, is not ruled out."
        glossary = f"Each passed tests which aim to hold {self.aim}." * bool(len(table))
        after = [self.choice(), *self.certificate.leads(), *self.certificate.notes]
        found = Topic("What the data support", [nothing] * (not len(table)), table, caption, after, glossary=glossary)
        return [Topic(pictures=self.pictures()[:1]), found]

    def _fields(self) -> dict[str, Any]:
        series = self.series
        model = {"loss": series.loss, "periods": series.periods, "model": series.description}
        return {"order": series.order if self.is_by_default else self.order, **model, "x": as_list(self.at)}

    def record(self) -> dict[str, Any]:
        """A change has one spelling in every field."""
        record, certificate = super().record(), self.certificate
        for name in "supported", "suspects", "missed":
            record[name] = list(map(plain, getattr(certificate, name)))
        record["intervals"] = [list(map(plain, certificate.intervals[item])) for item in certificate.supported]
        record["reasons"] = {str(plain(item)): reason for item, reason in certificate.reasons.items()}
        record["effects"] = [row | {"name": plain(row["name"])} for row in record["effects"]]
        return record

    def status(self, change: Any) -> str:
        return MISSED if change.at in self.certificate.missed else SUPPORTED

    @abstractmethod
    def _shown(self, whole: str) -> tuple[pd.DataFrame, list[str]]:
        """As many of the supported changes as a first look takes, and the lines that go under them."""


class SignalSummary(LineSummary):
    @property
    def _name(self) -> str:
        name = getattr(self.y, "name", None)
        return "the signal" if name is None else str(name)

    # The supported changes

    def _is_ratio(self, change: Any) -> bool:
        return bool(self.series.ratio) and change.kind == "level"

    def _clarity(self, change: Any) -> float:
        """Its size, over the width of its interval."""
        size, lower, upper = np.log(change[4:7]) if self._is_ratio(change) else change[4:7]
        return abs(size) / (upper - lower) if upper > lower else math.inf

    @cached_property
    def _clearest(self) -> list[Any]:
        return sorted(self.series.changes, key=lambda change: -self._clarity(change))

    def _for_reader(self, change: Any) -> list[float]:
        """Before, after, the size and its ends, rounded."""
        factor = self.slope_unit[1] if change.kind == "slope" else 1.0
        figures = [factor * each for each in (change.before, change.after, change.size, change.lower, change.upper)]
        if self._is_ratio(change):
            return [float(f"{each:.{_DIGITS}g}") for each in figures]
        return alike(figures, figures[2])

    def _sentence(self, change: Any) -> str:
        before, after = (f"{side:,.12g}" for side in self._for_reader(change)[:2])
        verb = "rises" if change.after > change.before else "falls"
        unit = f" per {self.slope_unit[0]}" * (change.kind == "slope")
        return f"the {change.kind} {verb} from {before} to {after}{unit}"

    def answer(self) -> list[str]:
        changes = self.series.changes
        if not changes:
            return [f"No sudden change is shown in {self._name}."]
        if len(changes) == 1:
            return [f"One change in {self._name}, {self.places()}: {self._sentence(changes[0])}."]
        return [f"{len(changes):,} changes in {self._name}, {self.places()}."]

    def _course(self) -> str:
        """Of a series without a change."""
        known = np.flatnonzero(np.isfinite(self.series.trend))
        first, last = self.series.trend[known[[0, -1]]]
        spread = float(np.nanstd(observed_values(self.model, self.y)))
        start, end = (f"{each:,.12g}" for each in alike([first, last], spread or first))
        text = f"It {'varies around' if spread else 'stays at'} {start}"
        if start != end:
            text = f"Its trend {'rises' if last > first else 'falls'} gradually from {start} to {end}"
        if seasons := [self.duration(period) for period in self.series.periods]:
            text += f", with {'a season' if len(seasons) == 1 else 'seasons'} of {listing(seasons)}"
        return f"{text}."

    def figures(self) -> list[str]:
        if not self.series.changes:
            return [self._course()]
        change = self._clearest[0]
        if len(self.series.changes) > 1:
            return [f"The clearest is at {self.place(change)}, where {self._sentence(change)}."]
        size, lower, upper = (f"{end:,.12g}" for end in self._for_reader(change)[2:])
        measure = self.series.ratio if self._is_ratio(change) else "change"
        where = f"It lies between {self.span(change).replace(' to ', ' and ')}. " * (change.earliest != change.latest)
        return [f"{where}The {measure} is {size} ({self.certificate.coverage} interval: {lower} to {upper})."]

    def _shown(self, whole: str) -> tuple[pd.DataFrame, list[str]]:
        changes = sorted(self._clearest[:MOST_LINES], key=lambda change: change.point)
        if not changes:
            return pd.DataFrame(), []
        kinds, measure = {change.kind for change in changes}, self.series.ratio or "change"
        rows = [[self.place(each), self.span(each), each.kind, *self._for_reader(each)] for each in changes]
        table = pd.DataFrame(rows, columns=["at", "range", "of", "before", "after", measure, "lower", "upper"])
        caption = [
            f"Each range holds a change. Lower and upper are the ends of a {self.certificate.coverage} interval."
        ]
        caption += ["A step is placed at the first position after it."] * ("level" in kinds)
        caption += [f"Slopes are per {self.slope_unit[0]}."] * ("slope" in kinds)
        hidden = len(self.series.changes) - len(changes)
        cut = [f"Not shown: {counted(hidden, 'less clear change')}, which {whole} has."] * bool(hidden)
        return table.drop(columns=["of"] * (kinds == {"level"})), [*cut, " ".join(caption)]

    def _supported_rows(self) -> pd.DataFrame:
        """The clearest first. Slopes are for one unit of position, and sizes are on the scale of the link."""
        changes, trend, effects = self._clearest, self.series.trend, sizes(self.certificate)
        points = np.array([change.point for change in changes], dtype=int)
        sides = np.array([(change.before, change.after) for change in changes]).reshape(-1, 2).T
        is_level = np.array([change.kind == "level" for change in changes], dtype=bool)
        levels, slopes = np.where(is_level, sides, trend[points]), np.where(is_level, np.nan, sides)
        at = all_plain(self.at[points])
        steps = {"after": all_plain(self.at[points - 1]), "from": at, "level before": levels[0]}
        steps |= {"level after": levels[1], "change": levels[1] - levels[0]}
        corners = {"at": at, "value": trend[points], "slope before": slopes[0], "slope after": slopes[1]}
        findings = {"status": list(map(self.status, changes)), "reason": ""}
        findings |= {end: all_plain(getattr(change, end) for change in changes) for end in ("earliest", "latest")}
        ends = sizes_beside([change.at for change in changes], effects)
        first, last = (corners, {}) if self.order and not self._is_order_open else (steps, corners)
        return pd.DataFrame(first | findings | dict(ends) | {"kind": [change.kind for change in changes]} | last)

    # The penalised fit

    @property
    def _quantile(self) -> float | None:
        """The one that stands for a segment's level under a robust loss."""
        return getattr(self.result.loss, "q", 0.5) if self.result.loss.is_robust else None

    @cached_property
    def _changes(self) -> pd.DataFrame:
        """Indexed by the rows of the certificate's table."""
        knots = self.at.get_indexer(list(self.certificate.findings()))
        rows = np.argsort(knots)
        changes = self._slope_changes(knots[rows]) if self.order else self._level_changes(knots[rows])
        return changes.set_axis(rows[changes.index])

    def _slope_changes(self, knots: Indices) -> pd.DataFrame:
        at, values = self.at, self._penalised
        steps = (at[1:] - at[:-1]) / (pd.Timedelta(days=1) if at.dtype.kind in "mM" else 1)
        slopes = np.diff(values) / steps.to_numpy(float)
        # A supported corner may lie a little off the fit's own, so each slope is that of the middle of its piece.
        ends = np.concatenate([[0], knots, [len(at) - 1]])
        slopes = slopes[((ends[1:] + ends[:-1]) // 2).clip(0, len(slopes) - 1)] if len(slopes) else ends[1:] * 0.0
        return pd.DataFrame(
            {"at": all_plain(at[knots]), "value": values[knots], "slope before": slopes[:-1], "slope after": slopes[1:]}
        )

    def _level_changes(self, knots: Indices) -> pd.DataFrame:
        """These compare the data's own centres, which the penalty has not shrunk. The clearest comes first."""
        at, y = self.at, observed_values(self.model, self.y)
        weights = self.result.row_values.get("sample_weight", np.ones(len(y)))
        segment_of = np.searchsorted(knots, at.get_indexer(self.positions), "right")
        counts = pd.Series(weights).groupby(segment_of).sum()
        if self._quantile:
            centres = pd.Series(y).groupby(segment_of).quantile(self._quantile).to_numpy()
        else:
            centres = (pd.Series(weights * y).groupby(segment_of).sum() / counts).to_numpy()
        variances = (1 / counts).to_numpy()  # of the centres, in proportion
        clarity = np.abs(np.diff(centres)) / np.sqrt(variances[:-1] + variances[1:])
        changes = pd.DataFrame(
            {
                "after": all_plain(at[knots - 1]),
                "from": all_plain(at[knots]),
                "level before": centres[:-1],
                "level after": centres[1:],
                "change": np.diff(centres),
            }
        )
        return changes.iloc[np.argsort(-clarity, kind="stable")]

    def table(self) -> pd.DataFrame:
        """By default the supported changes, and else the penalised fit's others too."""
        if self.is_by_default:
            return self._supported_rows()
        findings = self.certificate.table().iloc[:, 1:]
        findings = findings.assign(**{end: all_plain(findings[end]) for end in ("earliest", "latest")})
        jumps = sizes_beside(list(self.certificate.findings()), sizes(self.certificate))[ENDS]
        return self._changes.join(findings).join(jumps).reset_index(drop=True)

    def _fields(self) -> dict[str, Any]:
        changes = self.table().rename(columns=lambda name: name.replace(" ", "_")).to_dict("records")
        return super()._fields() | {"changes": changes, "fitted": self.fitted}

    def _fit_lines(self, whole: str) -> list[str]:
        if self.is_by_default:
            return self.certificate.rest()
        count, lines = len(self._changes), text_table(self._changes[:MOST_LINES])
        if count > MOST_LINES:
            lines.append(f"  and {count - MOST_LINES:,} more, which {whole} has")
        if count > 1 and not self.order:
            lines.append("The main change comes first.")
        return [*lines, *self.certificate.rest()]

    def size(self) -> str:
        return counted(len(self.y), "point")

    def question(self) -> str:
        return f"Where does {self._name} change?"

    def sections(self) -> Iterator[Section]:
        if self.is_by_default:
            if len(self.series.changes) > MOST_LINES:
                shown = ["at", "earliest", "latest", "kind", *ENDS]
                yield Section("All the supported changes", "Clearest first.", self.table()[shown])
            return
        caption = "Slopes are the fit's."
        if not self.order:
            levels = {None: "means", 0.5: "medians"}.get(self._quantile, f"{self._quantile} quantiles")
            caption = f"Clearest first. Levels are the data's own {levels}."
        if self.certificate.intervals:
            caption += " A supported change lies from its earliest to its latest place."
        yield Section(f"{self.noun.capitalize()}s", caption, self.table().drop(columns=ENDS))

    def pictures(self) -> list[str]:
        return ["signal"] + ["penalised signal"] * (not self.is_by_default)

    def fitting(self) -> list[str]:
        chosen = f"We searched a signal of {self.size()} for changes by marginal likelihood, which chose "
        return [f"{chosen}{self.series.description}.", *linear_sentences(self.model, "it too")]
