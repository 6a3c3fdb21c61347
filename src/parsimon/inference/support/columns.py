"""Support for penalties that select columns or groups of them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from parsimon.data.design import Design
from parsimon.engine.composite import Composite
from parsimon.engine.face_fit import FaceFit
from parsimon.inference.support.candidates import Candidates
from parsimon.inference.support.finding import NOISE, Assessment, Support, reason
from parsimon.inference.support.judge import Doubt, Judgement, judge
from parsimon.inference.support.likelihoods import likelihood_of
from parsimon.inference.support.refit import balanced_refit
from parsimon.numerics.subspace import Subspace
from parsimon.penalties.base import Term
from parsimon.penalties.constraints.term import ConstrainedTerm
from parsimon.penalties.group.penalty import ByColumn, Group
from parsimon.penalties.group.term import GroupTerm
from parsimon.problems.task import Task
from parsimon.runtime.types import Array, Indices, Mask, Sparse


class Parts(NamedTuple):
    """What is tested, and what is reported: the same, except where groups overlap under a sum of norms."""

    labels: Indices  # the part of each column, or -1
    names: Sequence[Any] | None  # of the groups; None if parts are reported as indices of columns
    holders: Sparse | None = None  # (parts, groups): the groups that hold each part


def bare(term: Term) -> Term:
    """Without constraints. A truth that meets them is also a truth without them, so tests may leave them out."""
    return term.inner if isinstance(term, ConstrainedTerm) else term


def design_of(problem: Composite) -> Design:
    assert problem.design is not None
    return problem.design


def membership(labels: Indices, count: int) -> Sparse:
    held = np.flatnonzero(labels >= 0)
    return sp.csr_array((np.ones(len(held)), (labels[held], held)), shape=(count, len(labels)))


def _parts(task: Task, problem: Composite) -> Parts:
    features, layout = problem.units.features, task.layout
    if isinstance(task.penalty, ByColumn):
        return Parts(layout.sources, layout.labels or range(layout.count))
    if not isinstance(task.penalty, Group):
        return Parts(np.arange(features), None)
    names, group_of, columns, _, _ = task.penalty.memberships(layout)
    labels = np.full(features, -1)
    if isinstance(bare(problem.term), GroupTerm):
        labels[columns if task.copies is None else np.arange(len(columns))] = group_of
        return Parts(labels, names)
    holders = sp.csr_array((np.ones(len(columns)), (columns, group_of)), shape=(features, len(names)))
    kinds: dict[bytes, int] = {}
    for column in np.unique(columns).tolist():
        key = holders.indices[holders.indptr[column] : holders.indptr[column + 1]].tobytes()
        labels[column] = kinds.setdefault(key, len(kinds))
    return Parts(labels, names, membership(labels, len(kinds)) @ holders)


def judge_columns(
    problem: Composite,
    coef: Array,
    labels: Indices,
    is_free: Mask,
    counts: Array | None,
    observations: float,
    level: float,
) -> tuple[Judgement, list[int], Candidates]:
    """`labels` and `is_free` are for each column, the intercept's too. Columns in no part are in every model."""
    design, outputs = design_of(problem), problem.loss.outputs
    parts = membership(labels, labels.max(initial=-1) + 1)
    is_allowed = bare(problem.term).allowed(len(coef)).reshape(-1, outputs).any(axis=1)
    candidates = Candidates(parts, parts @ is_allowed > 0, np.flatnonzero((labels < 0) & is_allowed), counts)
    likelihood = likelihood_of(design, problem.loss, observations, coef)
    sizes = (coef.reshape(-1, outputs) ** 2).sum(axis=1)
    used = np.flatnonzero(sizes)
    selected = np.flatnonzero(parts @ (sizes > 0))
    if len(used) > observations / 2 or len(used) > 1000:  # only the strongest can start the search
        sizes = sizes * candidates.squared_norms(likelihood).reshape(len(sizes), -1).sum(axis=1)
    selected = selected[np.argsort(-(parts @ sizes)[selected], kind="stable")].tolist()
    kept = np.flatnonzero(parts @ is_free)
    kept = kept[: len(kept) * (parts[kept].nnz < observations / 2)]
    tests = int(np.count_nonzero(candidates.is_eligible))
    return judge(likelihood, candidates, selected, level, tests, tuple(kept.tolist())), sorted(selected), candidates


def assess_columns(task: Task, problem: Composite, coef: Array, level: float) -> Assessment:
    parts, outputs = _parts(task, problem), problem.loss.outputs
    labels = np.append(parts.labels, np.full(int(task.intercept), -1))
    is_free = np.isin(np.arange(len(labels)), bare(problem.term).free // outputs)
    counts = None if task.is_signal else task.counts
    found, selected, candidates = judge_columns(problem, coef, labels, is_free, counts, task.observations, level)

    def refit(with_twins: bool) -> FaceFit:
        chosen = [*found.firm, *found.twins] if with_twins else [part for part in found.firm if part in selected]
        columns = np.concatenate([candidates.fixed, np.flatnonzero(is_free), *map(candidates.columns, chosen)])
        coords = (np.unique(columns)[:, None] * outputs + np.arange(outputs)).ravel()
        return balanced_refit(problem, Subspace(coords), task.observations, level)

    if parts.holders is not None:
        return Assessment(_overlapping(found, selected, parts.holders, parts.names or (), level), refit)
    if parts.names is None:
        return Assessment(report(found, selected, level, "column", None, task.names), refit)
    noun = "column" if isinstance(task.penalty, ByColumn) else "group"
    return Assessment(report(found, selected, level, noun, parts.names, parts.names), refit)


def report(
    found: Judgement, selected: list[int], level: float, noun: str, items: Sequence[Any] | None, words: Sequence[Any]
) -> Support:
    """Each part is reported as its entry of `items`, or else as its index, and is called by its entry of `words`."""

    def listed(parts: list[int]) -> Any:
        return np.array(parts, dtype=int) if items is None else [items[part] for part in parts]

    firm, key = set(found.firm), range(len(words)) if items is None else items
    suspects, twins = [part for part in selected if part not in firm], list(found.twins.values())
    doubts = ((part, *found.doubts[part]) for part in suspects)
    mentioned = {*selected, *firm, *(part for parts in twins for part in parts)}
    return Support(
        level=level,
        noun=noun,
        supported=listed([part for part in selected if part in firm]),
        suspects=listed(suspects),
        reasons={key[part]: reason(wording, (words[j] for j in others)) for part, wording, others in doubts},
        twins=[[key[part] for part in parts] for parts in twins],
        missed=listed(sorted(firm - set(selected))),
        names={part: words[part] for part in mentioned} if items is None and not isinstance(words, range) else {},
    )


def _overlapping(found: Judgement, selected: list[int], holders: Sparse, names: Sequence[Any], level: float) -> Support:
    """A group is not zero if any of its columns is not, so it is supported as soon as one of its parts is."""

    def groups(parts: list[int]) -> list[int]:
        return list(dict.fromkeys(holders[np.array(parts, dtype=int)].indices.tolist()))

    merged = Judgement(groups(found.firm))
    for twins in found.twins.values():
        merged.firm += set.intersection(*(set(groups([part])) for part in twins))
    for twins in found.twins.values():
        if not set(held := groups(twins)) & set(merged.firm):
            merged.twins[held[0]] = held
    for part, doubt in found.doubts.items():
        for group in groups([part]):
            if others := [other for other in groups(doubt.others) if other != group]:
                merged.doubts[group] = doubt._replace(others=others)
            merged.doubts.setdefault(group, Doubt(NOISE, []) if doubt.others else doubt)
    return report(merged, sorted(groups(selected)), level, "group", names, names)
