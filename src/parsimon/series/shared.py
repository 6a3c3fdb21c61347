"""The changes of several series: those that one shows alone, and those that they show only together.

Half of the level goes to the series one by one. What they leave is pooled, and must pass twice: in the pooled tests,
and as one series in the direction of the change, which shows a drift or a season that they have in common.
"""

import math
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from parsimon.runtime.cached import cached_property
from parsimon.runtime.types import Array, Indices, Mask
from parsimon.series.analysis import analyse
from parsimon.series.breakdown import Breakdown, Supported
from parsimon.series.changes import NO_CHANGES
from parsimon.series.choice import Choice
from parsimon.series.line import ObservedLine
from parsimon.series.pooled_search import PooledChange, pooled_changes
from parsimon.series.pooling import WhitePanel
from parsimon.series.whitening import white_panel

_FEWEST_POINTS = 12  # of a series that is pooled
_EXACT = 1e-4  # of a series' range: with less noise than this it has nothing to pool
_ODDS_POWER = 2.0  # of the number of restless series: for 20 of them, about Markov's bound at the usual level
_SOME_TRENDS = 0.34  # of the series: if more have a trend, the others may have one too
_SCREEN = 1.9  # standard errors: a series that moves less is not sized at another's change


class ChangeClaim(NamedTuple):
    """That a range of points holds a change."""

    point: int
    kind: int
    first: int
    last: int
    series: int  # that shows it, or -1 for all together


@dataclass
class SharedChange:
    """Claims whose ranges meet. The first has the narrowest."""

    claims: list[ChangeClaim]
    hints: Mask = field(default_factory=lambda: np.zeros(0, bool))  # for each series, whether it may move here

    @property
    def is_pooled(self) -> bool:
        return any(claim.series < 0 for claim in self.claims)

    @property
    def kind(self) -> int:
        pooled = [claim for claim in self.claims if claim.series < 0]
        return round(np.mean([claim.kind for claim in pooled or self.claims]))

    @cached_property
    def point(self) -> int:
        """The median of the claims' places, in which a narrow range counts for more."""
        points, _, firsts, lasts, _ = np.array(sorted(self.claims)).T
        votes = np.cumsum(1 / (lasts - firsts + 1))
        return int(np.clip(points[np.searchsorted(votes, votes[-1] / 2)], self.claims[0].first, self.claims[0].last))

    def takes(self, claim: ChangeClaim) -> bool:
        narrowest = self.claims[0]
        is_new = all(claim.series != other.series for other in self.claims)
        return claim.first <= narrowest.last and narrowest.first <= claim.last and is_new


class SharedFindings(NamedTuple):
    changes: list[SharedChange]  # in order
    combined: Array | None  # one series that shows the strongest pooled change, with NaN in gaps


def _merged(claims: list[ChangeClaim]) -> list[SharedChange]:
    changes: list[SharedChange] = []
    for claim in sorted(claims, key=lambda claim: (claim.last - claim.first, claim)):
        if near := [change for change in changes if change.takes(claim)]:
            min(near, key=lambda change: abs(change.claims[0].point - claim.point)).claims.append(claim)
        else:
            changes.append(SharedChange([claim]))
    return sorted({change.point: change for change in changes[::-1]}.values(), key=lambda change: change.point)


def _claims(supported: Supported, points: Indices, series: int) -> list[ChangeClaim]:
    """Among all the points. A change may lie anywhere in a gap next to its range."""
    (places, kinds), firsts, lasts, _ = supported
    ends = points[firsts - 1] + 1, np.where(kinds, points[lasts + 1] - 1, points[lasts])
    rows = np.column_stack([points[places], kinds, *ends]).tolist()
    return [ChangeClaim._make([*row, series]) for row in rows]


def _pooled_claim(change: PooledChange) -> ChangeClaim:
    return ChangeClaim(*change.place, change.evidence.first, change.evidence.last, -1)


@dataclass(eq=False)
class _Directions:
    """For a pooled change, the one series in its direction, analysed as any other."""

    panel: WhitePanel
    order: int | None
    period: float | None
    level: float
    _known: dict[Any, tuple[Indices, Breakdown]] = field(default_factory=dict)

    def _analysed(self, change: PooledChange) -> tuple[Indices, Breakdown]:
        place, evidence, start, stop = change
        if (key := evidence.is_common or (place, start, stop)) not in self._known:
            y, weights = self.panel.along(start, stop, place, evidence.is_common)
            points = np.flatnonzero(weights)
            self._known[key] = (
                points,
                analyse(y[points], weights[points], self.panel.x[points], self.order, self.period),
            )
        return self._known[key]

    def confirm(self, change: PooledChange) -> bool:
        points, analysis = self._analysed(change)
        return any(map(SharedChange([_pooled_claim(change)]).takes, _claims(analysis.supported(self.level), points, 0)))

    def series(self, change: PooledChange) -> Array:
        (points, analysis), values = self._analysed(change), np.full(len(self.panel.x), np.nan)
        values[points] = analysis.series.y
        return values

    @property
    def show_a_slope(self) -> bool:
        """In most of those that were asked for."""
        return 2 * sum(analysis.model.form.degree > 0 for _, analysis in self._known.values()) > len(self._known)


@dataclass(eq=False)
class SeveralSeries:
    lines: list[ObservedLine]
    x: Array
    order: int | None  # None to choose it
    _findings: dict[float, SharedFindings] = field(default_factory=dict)

    @cached_property
    def analyses(self) -> dict[int, Breakdown]:
        """Of the series that have enough points, and are not constant."""
        return {j: line.analysis for j, line in enumerate(self.lines) if line.is_testable and np.ptp(line.y)}

    def findings(self, level: float) -> SharedFindings:
        if level not in self._findings:
            self._findings[level] = self._find(level)
        return self._findings[level]

    def _margin(self, analysis: Breakdown) -> float:
        """By how much its changes beat the best account without any, in deviance."""
        analysis = analysis.judged or analysis
        series, model = analysis.series, analysis.model
        unchanged = Choice(series, self.order, [], NO_CHANGES).likeliest
        return unchanged.score - series.model(model.form, model.changes, model.process).score

    def _alone(self, level: float) -> dict[int, Supported]:
        """For the series that show a change by themselves.

        No level holds down the chance that a drift or a trend is taken for steps, and each restless series has that
        chance. So their number sets the odds to beat.
        """
        restless = sum(bool(each.model.changes.total) or not each.is_plain for each in self.analyses.values())
        found = {j: each.supported(level / len(self.analyses)) for j, each in self.analyses.items()}
        least = _ODDS_POWER * 2 * math.log(max(restless, 1))
        return {j: own for j, own in found.items() if own.changes.total and self._margin(self.analyses[j]) > least}

    def _rests(self, alone: dict[int, Supported]) -> tuple[Indices, Array, Mask]:
        """The series that can be pooled, what their seasons and own changes leave, and where they were observed."""
        values = np.full((len(self.lines), len(self.x)), np.nan)
        for j, analysis in self.analyses.items():
            y = analysis.series.y
            is_level = j not in alone and not analysis.model.form.degree
            rest = y - (y.mean() if is_level else analysis.trend_with(alone[j].changes if j in alone else NO_CHANGES))
            if len(y) >= _FEWEST_POINTS and np.diff(rest).std() > _EXACT * np.ptp(y) > 0:
                values[j, self.lines[j].points] = rest
        members = np.flatnonzero(~np.isnan(values).all(axis=1))
        return members, np.nan_to_num(values[members]), ~np.isnan(values[members])

    def _pooled(
        self, values: Array, is_seen: Mask, has_slope: Mask, level: float
    ) -> tuple[WhitePanel, list[ChangeClaim], Array | None]:
        orders = [self.order] if self.order is not None else [0, 1][: 1 + has_slope.all()]
        panel, is_restless = white_panel(values, is_seen, self.x, has_slope, orders)
        directions = _Directions(panel, self.order, None if self.lines[0].found.period is None else 0, level)
        found = pooled_changes(panel, orders, level, directions.confirm)
        # Slopes that are too slight to show in each series pass for steps, or for a drift.
        if not has_slope.all() and (directions.show_a_slope or (is_restless and not found)):
            return self._pooled(values, is_seen, np.ones(len(values), bool), level)
        strongest = min(found, key=lambda change: change.evidence.chance, default=None)
        return panel, list(map(_pooled_claim, found)), directions.series(strongest) if strongest else None

    def _find(self, level: float) -> SharedFindings:
        alone = self._alone(level / 2)
        claims = [claim for j, own in alone.items() for claim in _claims(own, self.lines[j].points, j)]
        members, values, is_seen = self._rests(alone)
        panel, combined = None, None
        if len(members) > 1:
            has_slope = np.array([self.analyses[j].model.form.degree > 0 for j in members.tolist()])
            panel, pooled, combined = self._pooled(
                values, is_seen, has_slope | (has_slope.mean() > _SOME_TRENDS), level / 2
            )
            claims += pooled
        changes = [replace(change, hints=np.full(len(self.lines), change.is_pooled)) for change in _merged(claims)]
        if panel is not None:
            _add_hints(changes, panel, members)
        return SharedFindings(changes, combined)


def _add_hints(changes: list[SharedChange], panel: WhitePanel, members: Indices) -> None:
    """A series may move with another, though not enough to show it alone or to be pooled."""
    edges = [0, *(change.point for change in changes if change.is_pooled), len(panel.x)]
    for start, stop in pairwise(edges):
        inside = [change for change in changes if start < change.point < stop]
        for kind in {change.kind for change in inside}:
            z = panel.contrasts(slice(start, stop), kind)[0]
            for change in inside:
                if change.kind == kind:
                    change.hints[members] = np.abs(z[:, change.point - start]) > _SCREEN
