"""Choosing alpha by the loss on held-out rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from parsimon.data.shared_moments import Fold
from parsimon.engine.composite import Point
from parsimon.engine.path_loop import warn_if_short
from parsimon.engine.solution import Limits, Stretch
from parsimon.problems.base import Problem, Scorer
from parsimon.problems.grid import Grid, grid_size
from parsimon.runtime.errors import NoSolutionError
from parsimon.runtime.jobs import map_jobs
from parsimon.runtime.progress import Progress
from parsimon.runtime.types import Array, Mask
from parsimon.tuning.selection import Selection

_RISEN = 1.05  # times the least held-out loss
_PAST = 5  # alphas
_FALLING = 0.97  # of the score ten alphas before


class _Walk(NamedTuple):
    problem: Problem
    scorer: Scorer
    stretches: Iterator[Stretch]


@dataclass
class _FoldPath:
    """One fold's path so far."""

    fold: Fold
    last: Point | None = None
    losses: list[float] = field(default_factory=list)
    capped: list[float] = field(default_factory=list)
    gaps: list[float] = field(default_factory=list)
    weight: float = 0.0  # of the held-out rows
    is_over: bool = False  # whether it can go no further
    is_scout: bool = False  # one fold is enough to say whether the grid falls short
    falls_short: bool = False
    wanted: int = 0  # how many alphas it needed; unlike how many it solved, that does not depend on rounding
    walk: _Walk | None = None  # while it waits for the other folds in the middle of the grid

    def __getstate__(self) -> dict[str, Any]:
        """On another machine it starts afresh from `last`."""
        return vars(self) | {"walk": None}

    def advance(
        self, whole: Problem, grid: Grid, stop: int, may_stop: bool, limits: Limits, progress: Progress
    ) -> "_FoldPath":
        """To `stop` alphas or, with `may_stop`, until the fold overfits and its loss has risen."""
        if self.is_over or len(self.losses) >= stop:
            return self
        try:
            problem, scorer, stretches = self.walk = self.walk or self._start(whole, grid.alphas, limits)
            for stretch in stretches:
                losses = self._record(stretch, scorer)
                progress.advance(len(losses))
                self.is_over = grid.is_ours and problem.is_saturated(stretch.point(-1))
                has_risen = _risen(self.losses)[-len(losses) :]
                if may_stop and has_risen.any() and (is_end := has_risen & problem.overfitted(stretch, losses)).any():
                    self.wanted -= len(losses) - int(is_end.argmax()) - 1
                    self.walk = None
                if self.is_over or self.walk is None or len(self.losses) >= stop:
                    break
        except NoSolutionError:
            self.is_over, self.walk = True, None
            return self
        if len(self.losses) == len(grid.alphas):
            self.falls_short = grid.may_grow and self.is_scout and problem.falls_short(stretch)
            self.walk = None
        return self

    def _start(self, whole: Problem, alphas: Array, limits: Limits) -> _Walk:
        if not (len(self.fold.train) and len(self.fold.test)):
            raise NoSolutionError("A fold is empty.")
        problem, done = whole.on(self.fold.train), len(self.losses)
        scorer = problem.held_out(self.fold.test)
        if problem.stride or problem.can_deepen:
            return _Walk(problem, scorer, problem.path(alphas[done:], limits, self.last))
        # It cannot start from a point, so it goes the same way again: the scores must not depend on where it runs.
        return _Walk(problem, scorer, islice(problem.path(alphas, limits), done, None))

    def _record(self, stretch: Stretch, scorer: Scorer) -> Array:
        losses, capped = scorer.score(stretch)
        self.gaps += stretch.gaps.tolist()
        self.losses += losses.tolist()
        self.capped += (losses if capped is None else capped).tolist()
        self.last, self.weight, self.wanted = stretch.point(-1), scorer.weight, len(self.losses)
        return losses


def _risen(losses: Sequence[float] | Array) -> Mask:
    """At each alpha, whether the last few losses are all clearly above the least."""
    is_above = np.greater(losses, _RISEN * np.minimum.accumulate(losses))
    return np.convolve(is_above, np.ones(_PAST))[: len(losses)] == _PAST


def over_folds(losses: list[list[float]], weights: list[float]) -> tuple[Array, Array]:
    """The mean over the folds at each alpha, and its standard error."""
    mean = np.average(losses, axis=0, weights=weights)
    variance = np.average((np.asarray(losses) - mean) ** 2, axis=0, weights=weights)
    return mean, np.sqrt(variance / max(1, len(weights) - 1))


def chosen_place(scores: Array, errors: Array, one_error: bool) -> int:
    best = int(scores.argmin())
    return int(np.argmax(scores <= scores[best] + one_error * errors[best]))


def _still_falls(scores: Array) -> bool:
    return bool(scores.argmin() == len(scores) - 1 > 10 and scores[-1] < _FALLING * scores[-10])


def cross_validate(
    problem: Problem, alphas: int | Array, folds: list[Fold], one_error: bool, limits: Limits, jobs: int | None,
    progress: Progress,
) -> Selection:  # fmt: skip
    """With `one_error`, choose the largest alpha within a standard error of the best.

    The end of a path costs the most, so our own grid stops once the folds overfit and their loss has risen.
    """
    problem = problem.expecting(2 * grid_size(alphas), folds)
    grid, paths = problem.grid(alphas), list(map(_FoldPath, folds))
    template = problem.on(problem.data.rows)  # without the whole problem's engine, which need not travel
    count, may_stop = 0, grid.is_ours
    progress.expect(grid.planned * len(paths))
    while True:
        stop = grid.next_stop(count)
        max(paths, key=lambda path: len(path.fold.train)).is_scout = True
        advance = partial(
            _FoldPath.advance, whole=template, grid=grid, stop=stop, may_stop=may_stop, limits=limits, progress=progress
        )
        paths = map_jobs(advance, paths, jobs, is_small=problem.is_small, is_chunked=problem.is_chunked)
        if not (paths := [path for path in paths if path.losses]):
            raise ValueError(
                "No fold can be both fitted and scored: there are too few rows, or too few of some class. "
                "Give alpha as a number, or use 'bic' or 'ebic'."
            )
        checked, count = count, min(path.wanted if may_stop else len(path.losses) for path in paths)
        weights = [path.weight for path in paths]
        scores = over_folds([path.losses[:count] for path in paths], weights)[0]
        # However far the folds went at once, the grid is asked at the same alphas.
        if end := next((end for end in range(checked + 2, count + 1, 2) if grid.is_over(scores[:end])), 0):
            count, scores = end, scores[:end]
        capped, errors = over_folds([path.capped[:count] for path in paths], weights)
        if end or (count < stop and (not may_stop or _risen(scores)[-1])):
            break
        if count < stop:
            may_stop = False  # one fold's rise was its own
        elif count == len(grid.alphas):  # while the score still falls at the end, the best alpha lies beyond it
            if not grid.grow(any(path.falls_short for path in paths), _still_falls(capped)):
                break
            progress.expect(grid.third * len(paths))
    warn_if_short(grid.alphas[:count], np.max([path.gaps[:count] for path in paths], axis=0), limits)
    return Selection(problem, grid.alphas[:count], scores, errors, chosen_place(scores, errors, one_error))
