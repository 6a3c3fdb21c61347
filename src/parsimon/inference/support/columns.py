"""Support for penalties that select columns or groups of them."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from parsimon.data.block import coords_of
from parsimon.data.noise import Noise
from parsimon.engine.composite import Composite
from parsimon.engine.refit import balanced_refit, refit_on
from parsimon.inference.support.candidates import Candidates
from parsimon.inference.support.effects import column_effects
from parsimon.inference.support.examination import Doubt, examine
from parsimon.inference.support.finding import (
    IN_SET,
    MISSED,
    NOISE,
    SUPPORTED,
    Assessment,
    Effect,
    Fitted,
    Refitted,
    Support,
    allowed_for,
    reason,
    refitted,
)
from parsimon.inference.support.gaps import Refilling
from parsimon.inference.support.judge import Judged, Judgement, judge
from parsimon.inference.support.likelihoods import likelihood_of
from parsimon.inference.support.profile import Profile
from parsimon.inference.support.rate import ErrorRate
from parsimon.inference.support.search import changed
from parsimon.inference.support.signs import SignCheck
from parsimon.inference.support.sizes import Sizing
from parsimon.numerics.subspace import Subspace
from parsimon.penalties.items import membership
from parsimon.runtime.types import Array, Indices, Mask, Sparse

_MOST_UNRANKED = 1000  # selected columns that are ranked by their coefficients alone, without a pass over X


def judge_columns(
    problem: Composite,
    coef: Array,
    labels: Indices,
    is_free: Mask,
    noise: Noise | None,
    observations: float,
    rate: ErrorRate,
    filled: Sparse | None = None,
) -> Judged:
    """`labels` and `is_free` are for each column, the intercept's too. Columns in no part are in every model."""
    design, outputs = problem.rows, problem.loss.outputs
    parts = membership(labels, labels.max(initial=-1) + 1)
    is_allowed = problem.term.bare.allowed(len(coef)).reshape(-1, outputs).any(axis=1)
    candidates = Candidates(parts, parts @ is_allowed > 0, np.flatnonzero((labels < 0) & is_allowed), noise, filled)
    likelihood = likelihood_of(design, problem.loss, observations, coef)
    sizes = (coef.reshape(-1, outputs) ** 2).sum(axis=1)
    selected = np.flatnonzero(parts @ (sizes > 0))
    if np.count_nonzero(sizes) > min(observations / 2, _MOST_UNRANKED):  # only the strongest can start the search
        sizes = sizes * likelihood.squared_norms().reshape(len(sizes), -1).sum(axis=1)
    selected = selected[np.argsort(-(parts @ sizes)[selected], kind="stable")].tolist()
    free = np.flatnonzero(parts @ is_free)
    kept = tuple(free.tolist()) if parts[free].nnz < observations / 2 else ()
    tests = int(np.count_nonzero(candidates.is_eligible))
    examination = examine(likelihood, candidates, selected, rate, tests, kept)
    found = judge(examination, rate, tests)
    model = changed(kept, None, *found.firm, *found.likeliest)
    if (box := problem.term.box) is not None:
        signs = SignCheck(problem, box, candidates, observations, rate.level / max(tests, 1))
        found = signs.applied(found, kept)
    return Judged(found, sorted(selected), examination, problem, likelihood, model)


def assess_columns(fitted: Fitted, rate: ErrorRate) -> Assessment:
    problem, level = fitted.problem.with_design, rate.level
    engine, items, size = problem.engine, problem.items, problem.observations
    outputs, labels = engine.loss.outputs, np.append(items.part_of, np.full(int(problem.intercept), -1))
    is_free = np.isin(np.arange(len(labels)), engine.term.free // outputs)
    noise = None if problem.is_signal else problem.noise
    coef = problem.dense(fitted.point)
    filled = problem.part.filled_cells

    def judge_on(rows: Composite) -> Judged:
        return judge_columns(rows, coef, labels, is_free, noise, size, rate, filled)

    if filled is None or not filled.nnz:
        judged = judge_on(engine)
    else:
        sizes = np.square(coef * engine.objective.column_norms(coef)).reshape(-1, outputs).sum(axis=1)
        judged = Refilling(engine, problem.part, judge_on).judged(np.argsort(-np.where(is_free, np.inf, sizes)))
    found, selected, candidates = judged.found, judged.selected, judged.examination.search.candidates

    def refit(with_twins: bool) -> Refitted:
        chosen = [*found.firm, *found.likeliest] if with_twins else [part for part in found.firm if part in selected]
        columns = np.append(candidates.model_columns(chosen), np.flatnonzero(is_free))
        if (box := engine.term.box) is not None:  # a column that cannot be zero stays
            columns = np.append(columns, np.flatnonzero(box.nearest) // outputs)
        coords = coords_of(columns, outputs)
        if engine.term.equations is None:
            fit = refit_on(engine, Subspace(coords), size, judged.likelihood.known_refit(coords))
        else:
            fit = balanced_refit(engine, Subspace(coords), size, level)
        if not fit.is_bounded and engine.term is engine.term.bare:
            fit = fit._replace(values=_firth(engine, coords, size))
        return refitted(fit)

    def effects() -> list[Effect]:
        sizing = Sizing(candidates, judged.model, found.whitening, level)
        tail = rate.interval_tail(int(np.count_nonzero(candidates.is_eligible)), len(found.firm))
        return column_effects(problem, coef, judged, sizing, _statuses(judged), tail)

    if items.holders is not None:
        return Assessment(_overlapping(found, selected, items.holders, items.labels, level), refit, effects)
    listed = None if items.by_index else items.labels
    return Assessment(report(found, selected, level, items.noun, listed, items.labels), refit, effects)


def _firth(problem: Composite, coords: Indices, observations: float) -> Array:
    coef = np.zeros(problem.objective.size)
    coef[coords] = Profile(problem.rows, problem.loss, coords, observations, None).values
    by_column = coef.reshape(-1, problem.loss.outputs)
    return (by_column - by_column.mean(axis=1, keepdims=True) * problem.loss.is_shift_invariant).ravel()


def _statuses(judged: Judged) -> dict[int, str]:
    """Of the parts that get a size, in the order of `Certificate.effects`."""
    found, members = judged.found, judged.examination.members
    firm, held = sorted(found.firm, key=lambda part: members[part].chance), set(judged.selected)
    return (
        {part: SUPPORTED for part in firm if part in held}
        | {part: MISSED for part in firm if part not in held}
        | {next(iter(twins)): IN_SET for twins in found.twins}
    )


def report(
    found: Judgement, selected: list[int], level: float, noun: str, items: Sequence[Any] | None, words: Sequence[Any]
) -> Support:
    """Each part is reported as its entry of `items`, or else as its index, and is called by its entry of `words`."""

    def listed(parts: list[int]) -> Any:
        return np.array(parts, dtype=int) if items is None else [items[part] for part in parts]

    firm, key = set(found.firm), range(len(words)) if items is None else items
    suspects, twins = [part for part in selected if part not in firm], found.twins
    doubts = ((part, *found.doubts[part]) for part in suspects)
    mentioned = {*selected, *firm, *found.unlocated, *(part for parts in twins for part in parts)}
    support = Support(
        level=level,
        noun=noun,
        supported=listed([part for part in selected if part in firm]),
        suspects=listed(suspects),
        reasons={key[part]: reason(wording, (words[j] for j in others)) for part, wording, others in doubts},
        twins=[[key[part] for part in parts] for parts in twins],
        probabilities=[list(parts.values()) for parts in twins],
        unlocated=listed(found.unlocated),
        missed=listed(sorted(firm - set(selected))),
        names={part: words[part] for part in mentioned} if items is None and not isinstance(words, range) else {},
    )
    return allowed_for(support, found.whitening)


def _overlapping(found: Judgement, selected: list[int], holders: Sparse, names: Sequence[Any], level: float) -> Support:
    """A group is not zero if any of its columns is not, so it is supported as soon as one of its parts is."""

    def groups(parts: Iterable[int]) -> list[int]:
        return list(dict.fromkeys(holders[np.fromiter(parts, int)].indices.tolist()))

    merged = Judgement(groups(found.firm), whitening=found.whitening)
    for twins in found.twins:
        merged.firm += set.intersection(*(set(groups([part])) for part in twins))
    for twins in found.twins:
        if not set(held := groups(twins)) & set(merged.firm):
            chances = np.array(list(twins.values())) @ holders[np.fromiter(twins, int)]
            merged.twins.append({group: float(chances[group]) for group in sorted(held, key=lambda g: -chances[g])})
    merged.unlocated = [group for group in groups(found.unlocated) if group not in merged.firm]
    for part, doubt in found.doubts.items():
        for group in groups([part]):
            if others := [other for other in groups(doubt.others) if other != group]:
                merged.doubts[group] = doubt._replace(others=others)
            merged.doubts.setdefault(group, Doubt(NOISE, []) if doubt.others else doubt)
    return report(merged, sorted(groups(selected)), level, "group", names, names)
