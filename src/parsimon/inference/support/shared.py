"""Several series as their supported changes describe them: where they change, which of them move, and how far."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from parsimon.inference.support.finding import SUPPORTED, Assessment, Effect, Fitted, Refitted
from parsimon.inference.support.located import matched
from parsimon.inference.support.rate import step_up, two_sided
from parsimon.inference.support.series import at_all_points as filled
from parsimon.numerics.hinges import hinge_sum
from parsimon.problems.base import single
from parsimon.runtime.errors import listing
from parsimon.runtime.types import TINY, Array, Indices, Mask
from parsimon.series.breakdown import Breakdown
from parsimon.series.changes import SHORTEST, Changes
from parsimon.series.line import ObservedLine
from parsimon.series.models import Form
from parsimon.series.shared import SeveralSeries, SharedChange

UNSHOWN = "not shown"  # the status of a size in a series that is not itself shown to move
_KINDS = ("level", "slope")
_NOUNS = ("level steps", "changes of slope")


class Move(NamedTuple):
    """Of one series, at a change."""

    series: int  # its column in y
    kind: str
    size: float  # after - before
    lower: float
    upper: float
    before: float
    after: float
    strength: float  # the size, in standard errors
    is_shown: bool  # whether this series is itself shown to move


class JointChange(NamedTuple):
    at: Any  # the first position after a step, or the corner
    earliest: Any
    latest: Any
    kind: str  # "level" or "slope"
    moves: list[Move]  # the clearest first
    point: int  # `at`, counted among the distinct positions


@dataclass(frozen=True, eq=False)
class SharedModel:
    """The arrays are (distinct positions, series), with NaN beyond each series' first and last value."""

    changes: list[JointChange]
    trend: Array  # with only these changes
    fitted: Array  # with the seasons too
    combined: Array | None  # a weighted sum of the series' noise-filtered values that shows the strongest pooled change
    order: int
    periods: list[float]
    description: str
    allowance: str
    loss: str = "squared"
    ratio: str = ""

    def effects(self) -> list[Effect]:
        return [
            Effect(change.at, *move[2:5], SUPPORTED if move.is_shown else UNSHOWN, change.at, output=move.series)
            for change in self.changes
            for move in change.moves
        ]


class _Sized(NamedTuple):
    """One series, with some of the changes."""

    which: Indices  # among all the changes
    kinds: Indices
    sides: Array
    errors: Array
    trend: Array
    freedom: int
    is_sloped: bool


def _own_changes(line: ObservedLine, j: int, changes: list[SharedChange], wanted: Mask) -> tuple[Indices, Changes]:
    """Among its observed points. Where two are too close to tell apart, one that it shows itself comes first."""
    found: list[tuple[int, int, int]] = []
    claims = {k: claim for k in np.flatnonzero(wanted).tolist() for claim in changes[k].claims if claim.series == j}
    for k in sorted(np.flatnonzero(wanted).tolist(), key=lambda k: k not in claims):
        point, kind = changes[k].point, changes[k].kind
        if k in claims:
            point, kind = point if claims[k].first <= point <= claims[k].last else claims[k].point, claims[k].kind
        place = int(np.searchsorted(line.points, point))
        if SHORTEST <= place <= len(line.points) - SHORTEST and all(abs(place - own[0]) >= SHORTEST for own in found):
            found.append((place, kind, k))
    places, kinds, which = np.array(sorted(found), dtype=int).reshape(-1, 3).T
    return which, Changes(places, kinds)


def _sized(analysis: Breakdown, which: Indices, changes: Changes) -> _Sized:
    series, model = analysis.series, analysis.model
    degree, process = max(model.form.degree, int(changes.kinds.max(initial=0))), model.process
    form, errors = Form(degree, (0, 1) if changes.kinds.any() else (0,)), np.zeros(changes.total)
    if process.is_serial and changes.total > model.changes.total:  # the changes may have passed for a memory
        process = series.process(changes, degree, process)
    analysis = replace(analysis, model=model._replace(form=form, process=process))
    for parity in range(min(changes.total, 2)):
        judge = series.judge(form, process, series.deviance(changes, process, degree)[1])
        variances = judge.gains(changes, changes.take(slice(1 - parity, None, 2)).edges(series.size))[1]
        errors[parity::2] = np.sqrt(variances[changes.kinds, changes.points])[parity::2]
    trend, freedom = analysis.trend_with(changes), series.freedom(changes, degree)
    sides = analysis.sides(changes, trend)
    return _Sized(which, changes.kinds, sides, errors / analysis.step**changes.kinds, trend, freedom, degree > 0)


def _sizes(several: SeveralSeries, changes: list[SharedChange], level: float) -> tuple[dict[int, _Sized], Mask]:
    """Each series with the pooled changes and those others at which it moves; and where it is shown to move."""
    shape = len(several.lines), len(changes)
    is_own, is_wanted, chances = np.zeros(shape, bool), np.zeros(shape, bool), np.ones(shape)
    for k, change in enumerate(changes):
        is_own[[claim.series for claim in change.claims if claim.series >= 0], k] = True
        is_wanted[:, k] = change.hints | is_own[:, k]

    def size(j: int) -> _Sized:
        return _sized(several.analyses[j], *_own_changes(several.lines[j], j, changes, is_wanted[j]))

    sized = {j: size(j) for j in several.analyses}
    for j, own in sized.items():
        chances[j, own.which] = two_sided((own.sides[1] - own.sides[0]) / (own.errors + TINY), own.freedom)
    adjusted = len(several.lines) * np.reshape([step_up(each) for each in chances.T], shape[::-1]).T
    is_shown = is_own | (adjusted <= level)
    is_needless = is_wanted & ~is_shown & ~np.array([change.is_pooled for change in changes], bool)
    is_wanted &= ~is_needless
    return sized | {j: size(j) for j in sized if is_needless[j].any()}, is_shown


def _moves(sized: dict[int, _Sized], is_shown: Mask, level: float) -> list[list[Move]]:
    """The intervals are as wide as it takes for all but `level` of those that are shown to hold, on average."""
    tails = level * np.maximum(is_shown.sum(axis=0), 1) / len(is_shown)  # Benjamini and Yekutieli (2005)
    moves: list[list[Move]] = [[] for _ in tails]
    for j, own in sized.items():
        sizes, reaches = own.sides[1] - own.sides[0], -stdtrit(own.freedom, tails[own.which] / 2) * own.errors
        figures = np.array([sizes, sizes - reaches, sizes + reaches, *own.sides, sizes / (own.errors + TINY)])
        for k, kind, row in zip(own.which.tolist(), own.kinds.tolist(), figures.T.tolist(), strict=True):
            moves[k].append(Move._make([j, _KINDS[kind], *row, bool(is_shown[j, k])]))
    return [sorted(each, key=lambda move: (not move.is_shown, -abs(move.strength))) for each in moves]


def _wording(several: SeveralSeries, kinds: set[int], periods: list[float]) -> tuple[str, str]:
    """The description and the allowance."""
    analyses, count = several.analyses.values(), len(several.lines)

    def share(words: str, number: int) -> list[str]:
        return [f"{words} in {'each' if number == count else f'{number:,} of the {count:,}'}"] * (number > 0)

    lengths = listing((f"{period:g}" for period in periods), 3)
    memory = share("serial noise", sum(analysis.is_serial for analysis in analyses))
    seasons = share(f"a season (of period {lengths})", sum(bool(analysis.seasons) for analysis in analyses))
    trends = share("a trend", sum(analysis.model.form.degree > 0 for analysis in analyses))
    text = listing(_NOUNS[kind] for kind in sorted(kinds)) or "one level or line"
    details = listing(trends + seasons + (memory or ["independent noise"]))
    return f"{text} for each series, with {details}", listing(memory + seasons)


def shared_model(several: SeveralSeries, labels: Any, level: float) -> SharedModel:
    """`labels` gives the names of some points."""
    changes, combined = several.findings(level)
    sized, is_shown = _sizes(several, changes, level)
    trend, fitted = np.empty((2, len(several.x), len(several.lines)))
    for j, line in enumerate(several.lines):
        if j not in sized:
            trend[:, j] = fitted[:, j] = filled(line, np.full(len(line.y), np.average(line.y, weights=line.weights)))
            continue
        analysis, is_held = several.analyses[j], not sized[j].is_sloped
        trend[:, j] = filled(line, sized[j].trend, is_held)
        fitted[:, j] = filled(line, sized[j].trend + analysis.season, is_held and not analysis.seasons)
    places = np.array([(each.point, each.claims[0].first, each.claims[0].last) for each in changes], int).reshape(-1, 3)
    kinds = [change.kind for change in changes]
    columns = *map(labels, places.T), [_KINDS[kind] for kind in kinds], _moves(sized, is_shown, level)
    seasons = [season.period * each.step for each in several.analyses.values() for season in each.seasons]
    periods = sorted({float(f"{period:.4g}") for period in seasons})
    order = max(kinds, default=0) if several.order is None else several.order
    joint = list(map(JointChange, *columns, places[:, 0].tolist()))
    return SharedModel(joint, trend, fitted, combined, order, periods, *_wording(several, set(kinds), periods))


def assess_shared(fitted: Fitted, level: float) -> Assessment:
    problem = fitted.problem
    model, fit = shared_model(problem.several, problem.items.at, level), fitted.point.values
    x, is_led = problem.found.coordinates, fitted.is_by_default or problem.found.is_order_open
    with_knots = hinge_sum(np.isin(np.arange(len(x)), fit.knots) * 1.0, x, problem.found.structure.order)
    support = matched(problem.items, model.changes, with_knots, level, is_led)
    if model.allowance:
        support = replace(support, dependence="serial", allowance=model.allowance)

    def refit(_: bool) -> Refitted:
        kept = [(each.point, _KINDS.index(each.kind)) for each in model.changes if each.at not in support.missed]
        return single(0.0, problem.refit(*np.array(kept, dtype=int).reshape(-1, 2).T)), True

    return Assessment(support, refit, model.effects, model)
