"""`stability`: the complementary-pairs stability selection of Shah and Samworth, within a budget."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from parsimon.data.layout import as_rows
from parsimon.engine.solution import Limits
from parsimon.estimators.base import check_estimator
from parsimon.inference.selectable import Selectable, first_to_enter
from parsimon.problems.scores import UNEVEN_SCALES
from parsimon.runtime.errors import check_count, check_flag, check_number, counted, listing, printable
from parsimon.runtime.jobs import map_jobs
from parsimon.runtime.progress import Progress
from parsimon.runtime.randomness import generator
from parsimon.runtime.threads import serial_blas, thread_limit
from parsimon.runtime.types import Array, Indices
from parsimon.tuning.selection import SELECTION_TOL

_AIM = 0.85  # the threshold for which the cap is chosen
_BLOCKS = 64


@dataclass(frozen=True)
class Stability:
    """How often each feature, group, knot or edge is selected on half of the rows. See docs/planning.md."""

    frequencies: Array  # of each of `labels`; for a graph, a symmetric matrix over them
    selected: Indices  # the positions that reach `threshold`; for a graph, a pair of nodes in each row
    names: list[Any]  # the same, by label
    labels: Any
    threshold: float
    max_selected: int  # the cap in each subsample
    candidates: int  # how many compete
    subsamples: int
    bound: float  # on the expected number of chance selections; at most `false_positives`
    false_positives: float
    noun: str
    kinds: dict[str, str]
    notes: list[str]

    def __str__(self) -> str:
        found = f": {listing(map(printable, self.names), 20)}" if self.names else ""
        sure = "at most" if self.kinds["bound"] == "bound" else "roughly at most"
        lines = [
            f"{counted(len(self.names), 'stable ' + self.noun)} of {self.candidates:,}{found}.",
            f"Stable means among the first {self.max_selected:,} to enter in at least {self.threshold:.0%} of "
            f"{self.subsamples:,} half-samples. On average, {sure} {self.bound:.2g} get that far by chance.",
            f"A stable {self.noun} can still be an impostor: one that mimics the true ones is selected every time.",
        ]
        return "\n".join(lines + self.notes)


def chance_bound(most: int, candidates: int, votes: int, subsamples: int, unimodal: bool) -> float:
    """The expected number of items that reach `votes`, among those no likelier to be selected than the average.

    Theorems 1 and 2 of Shah and Samworth. The second takes the share of pairs that agree on an item to be unimodal.
    """
    threshold, share, step = votes / subsamples, most / candidates, 1 / subsamples
    if threshold <= 0.5:
        return math.inf
    factor = 1 / (2 * threshold - 1)
    least = min(0.5 + share**2, 0.5 + step + 0.75 * share**2)
    if unimodal and 3 * share**2 <= 1 and threshold > least and 2 * votes >= subsamples + 4:
        if threshold <= 0.75:
            factor = min(factor, 1 / (2 * (2 * threshold - 1 - step)))
        else:
            factor = min(factor, 4 * (1 - threshold + step) / (1 + 2 * step))
    return factor * most**2 / candidates


def _settings(
    budget: float, candidates: int, room: float, subsamples: int, unimodal: bool, most: int | None,
    threshold: float | None,
) -> tuple[int, int]:  # fmt: skip
    """The cap and the votes needed. Whichever is not given is as generous as the budget and `room` allow."""

    def is_within(cap: int, votes: int) -> bool:
        return chance_bound(cap, candidates, votes, subsamples, unimodal) <= budget

    votes = math.ceil((_AIM if threshold is None else threshold) * subsamples - 1e-9)
    if most is None:
        most = 1
        while most + 1 <= min(room, candidates / 2) and is_within(most + 1, votes):
            most += 1
    options = range(subsamples // 2 + 1, subsamples + 1) if threshold is None else [votes]
    if (enough := next((count for count in options if is_within(most, count)), None)) is None:
        least = chance_bound(most, candidates, options[-1], subsamples, unimodal)
        raise ValueError(
            f"false_positives={budget:g} cannot be met: with {most} of {candidates} candidates in each subsample, the "
            f"bound is {least:.3g}. Allow more, or lower max_selected, or raise threshold or subsamples."
        )
    return most, enough


def _units(size: int, groups: Any, blocks: int | None, rng: np.random.Generator) -> Indices:
    """For each row, the number of what it is drawn with: itself, its group, or a random block of those."""
    units = np.arange(size) if groups is None else pd.factorize(groups, sort=True)[0]
    if (count := int(units.max()) + 1) < 4:
        raise ValueError(f"stability needs at least 4 {'rows' if groups is None else 'groups'}; got {count}.")
    return units if blocks is None or count <= blocks else (rng.permutation(count) % blocks)[units]


def complementary_halves(count: int, classes: Array | None, pairs: int, rng: np.random.Generator) -> list[Array]:
    """Disjoint halves of `count` units, two by two, as packed masks. Each class is split evenly."""
    halves = []
    for _ in range(pairs):
        order = rng.permutation(count)[: count // 2 * 2]
        if classes is not None:
            order = order[np.argsort(classes[order], kind="stable")]
        side = np.full(count, -1)
        side[order] = np.arange(len(order)) % 2
        halves += [np.packbits(side == 0), np.packbits(side == 1)]
    return halves


def stability(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    false_positives: float = 1.0,
    subsamples: int = 100,
    threshold: float | None = None,
    max_selected: int | None = None,
    unimodal: bool = True,
    resolution: int | None = None,
    sample_weight: Any = None,
    groups: Any = None,
    offset: Any = None,
    time: Any = None,
    strata: Any = None,
    n_jobs: int | None = None,
    random_state: Any = 0,
    verbose: bool | None = None,
) -> Stability:
    """Find the features, groups, knots or edges that the model selects on most halves of the rows.

    Each half's path is followed until `max_selected` have entered. If the model's alpha is a number, the path also
    ends there.

    Parameters
    ----------
    model : estimator
        Fitted or not. Only its settings are used.
    false_positives : float
        The most chance selections to expect.
    subsamples : int
        An even number: they come in complementary pairs.
    threshold, max_selected : optional
        The frequency that counts as stable, and the cap. What is not given follows from the budget.
    unimodal : bool
        Use the sharper bound, which takes the distribution of a chance selection's frequency to be unimodal.
    resolution : int, optional
        Count knots in windows of this many positions. The default is 1 for levels, and a 25th of them for trends.
    sample_weight, groups, offset, time, strata : array, optional
        They travel with their rows, and default to those of `fit`. A group is never split. Rows that depend on each
        other in time are drawn in stretches.
    """
    budget = check_number("false_positives", false_positives, strict=True)
    if check_count("subsamples", subsamples, 2) % 2:
        raise ValueError(f"subsamples must be even, since they come in pairs; got {subsamples}.")
    if threshold is not None and check_number("threshold", threshold, 0.5, 1) == 0.5:
        raise ValueError("threshold must be above 0.5.")
    most = None if max_selected is None else check_count("max_selected", max_selected)
    resolution = None if resolution is None else check_count("resolution", resolution)
    given = {"sample_weight": sample_weight, "groups": groups, "offset": offset, "time": time, "strata": strata}
    X, y, row_values = as_rows(X, y, check_estimator(model, "stability").remembered(given))
    problem = model.problem(X, y, **row_values)
    problem.check_rows("stability")
    model.check_remembered(problem, given)
    if problem.items.kind == "rank":
        raise ValueError("stability counts features, groups, knots or edges; the nuclear norm selects none of those.")
    selectable, data = Selectable(problem, resolution), problem.data
    notes = _notes(problem, selectable.noun)
    if (candidates := int(selectable.is_open.sum())) < 2:
        raise ValueError(f"stability needs at least 2 penalised {selectable.noun}s to choose among; got {candidates}.")
    # Past half of a subsample's rows, a regression only interpolates.
    room = len(data.rows) / 4 if problem.kind == "regression" else math.inf
    most, votes = _settings(budget, candidates, room, subsamples, check_flag("unimodal", unimodal), most, threshold)
    rng, rows = generator(random_state), data.rows
    together = None if data.groups is None else data.groups[rows]
    if is_in_time := data.used.schedule.clusters is None and problem.with_dependence().noise.whitening.is_in_time:
        together = data.used.schedule.stretches
        notes.append(
            "The rows depend on each other in time, so they were drawn in stretches, and the bound is a guide."
        )
    units = _units(len(rows), together, _BLOCKS if problem.suits_blocks else None, rng)
    if problem.suits_blocks:
        with thread_limit(n_jobs):
            is_shared = selectable.shortcut is None
            selectable.problem = problem.sharing(np.bincount(rows, units, data.size)) if is_shared else problem
    kinds = data.labels[rows] if data.has_kinds and together is None else None
    halves = complementary_halves(int(units.max()) + 1, kinds, subsamples // 2, rng)
    limits = Limits(max(Limits(model.tol).tol, SELECTION_TOL), model.max_iter, may_stop=True)
    floor = 0.0 if isinstance(model.alpha, str) else check_number("alpha", model.alpha)

    def rows_of(half: Array) -> Indices:
        return rows[np.unpackbits(half).view(bool)[units]]

    def select(half: Array) -> Indices:
        return first_to_enter(selectable, rows_of(half), most, limits, floor, start)

    with Progress("Resampling", verbose) as progress, serial_blas():
        progress.expect(subsamples)
        with thread_limit(n_jobs):
            start = selectable.head_start(rows_of(halves[0]), most, limits, floor)
        chosen = map_jobs(
            select, halves, n_jobs, is_small=problem.is_small, is_chunked=problem.is_chunked, progress=progress
        )
    counts = np.bincount(np.concatenate(chosen), minlength=len(selectable.is_open))
    selected, labels = np.flatnonzero(counts >= votes), selectable.labels
    if problem.kind == "graph":
        ends, counts = np.divmod(selected, len(labels)), counts.reshape(len(labels), -1)
        selected, counts = np.column_stack(ends), counts + counts.T
        names = [(labels[g], labels[h]) for g, h in zip(*ends, strict=True)]
    else:
        names = [labels[j] for j in selected.tolist()]
    bound = chance_bound(most, candidates, votes, subsamples, unimodal)
    if bound < chance_bound(most, candidates, votes, subsamples, False):
        notes.append("The bound takes the distribution of a chance selection's frequency to be unimodal.")
    if len(names) >= 0.7 * most:
        notes.append("The cap is nearly full, so more may be real: raise false_positives to look further.")
    return Stability(
        counts / subsamples, selected, names, labels, votes / subsamples, most, candidates, subsamples, bound, budget,
        selectable.noun, {"frequencies": "exact", "bound": "estimate" if X is None or is_in_time else "bound"}, notes,
    )  # fmt: skip


def _notes(problem: Any, noun: str) -> list[str]:
    """On what the bound's idea of chance leaves out."""
    if problem.places() is not None:
        return ["The points of a signal are not interchangeable draws, so the bound is a guide and not a theorem."]
    if noun not in ("feature", "group") or problem.standardize or problem.data.layout.levels:
        return []
    scales = problem.data.matrix.summarise(np.ones(problem.data.size), True).sd
    if scales is None or not scales.any() or scales.max() <= UNEVEN_SCALES * np.median(scales[scales > 0]):
        return []
    return ["The columns differ in scale, and the bound does not cover the large ones. Use standardize=True."]
