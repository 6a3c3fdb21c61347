"""One series as its supported changes describe it, in the user's units and labels."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logit

from parsimon.inference.support.finding import Effect
from parsimon.inference.support.sizes import errors_for
from parsimon.penalties.differences.items import ChangeItems
from parsimon.penalties.differences.noise import rounding_of
from parsimon.runtime.errors import listing
from parsimon.runtime.types import TINY, Array
from parsimon.series.breakdown import Breakdown, Supported
from parsimon.series.line import ObservedLine

_KINDS = ("level", "slope", "curvature")
_NOUNS = ("level steps", "changes of slope", "changes of curvature")
_BASES = ("one level", "a straight line", "a smooth curve")


class Change(NamedTuple):
    at: Any  # the first position after a step, or the corner
    earliest: Any
    latest: Any
    kind: str  # "level", "slope" or "curvature"
    size: float  # after - before, or after / before if the series has a `ratio`
    lower: float
    upper: float
    before: float  # the level, or the slope for each unit of position
    after: float
    point: int  # `at`, counted among the distinct positions


@dataclass(frozen=True, eq=False)
class SeriesModel:
    """The arrays have a value for each distinct position, and NaN beyond the first and last that were observed."""

    changes: list[Change]
    trend: Array  # with only these changes
    fitted: Array  # with the season too
    order: int
    periods: list[float]  # in the positions' units
    loss: str
    ratio: str  # what the sizes are, if they are not differences
    description: str
    allowance: str  # what the tests allow for, if not independent noise

    def effects(self) -> list[Effect]:
        """On the scale of the link."""
        sizes = np.array([change[4:7] for change in self.changes])
        sizes = np.log(sizes) if self.ratio else sizes
        rows = zip(self.changes, sizes.tolist(), strict=True)
        return [Effect(each.at, size, lower, upper, item=each.at) for each, (size, lower, upper) in rows]


def _ratio(line: ObservedLine, supported: Supported, sides: Array) -> str:
    if supported.changes.kinds.any():
        return ""
    if line.is_logged:
        return line.loss.ratio
    # A fit that is no plain mean can stray outside the range of the values.
    slack = rounding_of(line.y)
    if not line.counts or (sides < -slack).any() or (line.counts.excess < 0 and (sides > 1 + slack).any()):
        return ""
    return "odds ratio" if line.counts.excess < 0 else "rate ratio"


def _log_ratios(line: ObservedLine, supported: Supported, sides: Array, errors: Array) -> tuple[Array, Array]:
    """And their standard errors, which are at least those of independent counts."""
    assert line.counts is not None
    excess, masses = line.counts.excess, np.add.reduceat(line.weights, np.append(0, supported.changes.points))
    masses = np.array([masses[:-1], masses[1:]])
    means = sides.clip(0.5 / masses, 1 - 0.5 / masses if excess < 0 else np.inf)  # half an event, where there is none
    sizes = np.diff(logit(means) if excess < 0 else np.log(means), axis=0)[0]
    variances = 1 / (means * (1 - means)) if excess < 0 else 1 / means + excess
    least = np.sqrt((variances / masses).sum(axis=0))
    if line.analysis.is_plain:
        return sizes, least
    return sizes, np.maximum(least, errors * np.abs(sizes / (means[1] - means[0] + TINY)))


def _allowance(analysis: Breakdown, periods: list[float]) -> list[str]:
    words = listing([f"{float(f'{period:.4g}'):g}" for period in periods], 4)
    seasons = ("a season of period " if len(periods) == 1 else "seasons of periods ") + words
    return [analysis.model.process.description] * analysis.is_serial + [seasons] * bool(periods)


def _description(analysis: Breakdown, supported: Supported, periods: list[float]) -> str:
    kinds, degree = np.unique(supported.changes.kinds.clip(0, 2)).tolist(), min(analysis.degree, 2)
    text = listing(_NOUNS[kind] for kind in kinds) if kinds else _BASES[degree]
    if kinds and degree > kinds[-1]:
        text += f" on {_BASES[degree]}"
    if periods:
        text += f", with {_allowance(analysis, periods)[-1]}"
    return f"{text}, under {analysis.model.process.description}"


def at_all_points(line: ObservedLine, values: Array, is_held: bool = False) -> Array:
    """At all the points. Across a gap, a level is held and anything else is joined by a line."""
    x = line.found.coordinates
    if len(values) < len(x):
        held = values[np.searchsorted(line.x, x, "right") - 1]
        values = held if is_held else np.interp(x, line.x, values)
        values[: line.points[0]] = values[line.points[-1] + 1 :] = np.nan
    return np.exp(values) if line.is_logged else values


def series_model(line: ObservedLine, items: ChangeItems, level: float) -> SeriesModel:
    loss = line.counts.name if line.is_testable and line.counts and line.loss.is_quadratic else line.loss.name
    if not line.is_testable:
        mean = at_all_points(line, np.full(len(line.y), np.average(line.y, weights=line.weights)))
        return SeriesModel([], mean, mean, 0, [], loss, "", "one level, as there are too few points for more", "")
    analysis = line.analysis
    supported = analysis.supported(level)
    (points, kinds), trend = supported.changes, line.trend(analysis, supported.changes)
    sides, errors = analysis.sides(supported.changes, trend), supported.errors
    sizes, ratio = sides[1] - sides[0], _ratio(line, supported, sides)
    if ratio and line.counts:
        sizes, errors = _log_ratios(line, supported, sides, errors)
    reach = errors_for(level / len(line.y), level, analysis.freedom) * errors
    sizes = np.array([sizes, sizes - reach, sizes + reach])
    sizes = np.exp(sizes.clip(None, -math.log(TINY))) if ratio else sizes
    sides = np.where(kinds == 0, np.exp(sides), sides) if line.is_logged else sides
    # A change may lie anywhere in a gap next to its range.
    shifts, seen = kinds // 2, line.points
    places = seen[points + shifts]
    earliest = seen[supported.firsts - 1] + 1 + shifts
    beyond = np.minimum(supported.lasts + shifts + 1 - (kinds > 2), len(seen) - 1)
    latest = np.where(kinds, seen[beyond] - (kinds < 3), seen[supported.lasts])
    names = [_KINDS[kind] for kind in kinds.clip(0, 2).tolist()]
    columns = *map(items.at, (places, earliest, latest)), names, *sizes.tolist(), *sides.tolist(), places.tolist()
    periods, is_held = analysis.periods, not analysis.degree
    return SeriesModel(
        changes=list(map(Change, *columns)),
        trend=at_all_points(line, trend, is_held),
        fitted=at_all_points(line, trend + analysis.season, is_held and not periods),
        order=int(kinds.max(initial=0)) if line.found.is_order_open else line.found.structure.order,
        periods=periods,
        loss=loss,
        ratio=ratio,
        description=_description(analysis, supported, periods),
        allowance=", and ".join(_allowance(analysis, periods)),
    )
