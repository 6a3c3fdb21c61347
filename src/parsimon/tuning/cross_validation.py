"""Choosing alpha by the loss on held-out rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from parsimon.engine.composite import Point
from parsimon.engine.path_loop import warn_if_short
from parsimon.engine.solution import Limits
from parsimon.problems.study import Fold, Study
from parsimon.runtime.errors import NoSolutionError
from parsimon.runtime.jobs import map_jobs
from parsimon.runtime.progress import Progress
from parsimon.runtime.types import Array, Mask
from parsimon.tuning.grid import GrowingGrid, grid_size
from parsimon.tuning.selection import Selection, choose_by_loss, summarise_folds

_RISEN = 1.05  # times the least held-out loss
_PAST = 5  # alphas


@dataclass
class _Run:
    """One fold's path so far."""

    fold: Fold
    last: Point | None = None
    losses: list[float] = field(default_factory=list)
    capped: list[float] = field(default_factory=list)
    gaps: list[float] = field(default_factory=list)
    weight: float = 0.0  # of the held-out rows; none if the fold is useless
    is_saturated: bool = False
    is_scout: bool = False  # one fold is enough to say whether the grid falls short
    falls_short: bool = False
    wanted: int = 0  # how many alphas it needed; unlike how many it solved, that does not depend on rounding


def _risen(losses: Sequence[float] | Array) -> Mask:
    """At each alpha, whether the last few losses are all clearly above the least."""
    is_above = np.greater(losses, _RISEN * np.minimum.accumulate(losses))
    return np.convolve(is_above, np.ones(_PAST))[: len(losses)] == _PAST


def cross_validate(
    study: Study, alphas: int | Array, folds: list[Fold], one_error: bool, limits: Limits, jobs: int | None,
    progress: Progress,
) -> Selection:  # fmt: skip
    """With `one_error`, choose the largest alpha within a standard error of the best.

    The end of a path costs the most, so our own grid stops once the folds overfit and their loss has risen.
    """
    whole, make_fold = study.split(folds, 2 * grid_size(alphas))
    growing = GrowingGrid(whole, alphas)
    grid, is_ours, may_grow, may_stop = growing.alphas, growing.is_ours, growing.may_grow, growing.is_ours

    def advance(run: _Run) -> _Run:
        if run.is_saturated or len(run.losses) == len(grid):
            return run
        try:
            fitter, score, run.weight = make_fold(run.fold)
            for stretch in fitter.solve(grid[len(run.losses) :], limits, run.last):
                run.gaps += stretch.gaps.tolist()
                losses, capped = score(stretch)
                run.losses += losses.tolist()
                run.capped += (losses if capped is None else capped).tolist()
                run.last = stretch.point(-1)
                progress.advance(len(losses))
                run.is_saturated, ends = is_ours and fitter.is_saturated(run.last), np.arange(0)
                if may_stop and (has_risen := _risen(run.losses)[-len(losses) :]).any():
                    ends = np.flatnonzero(has_risen & fitter.overfitted(stretch, losses))
                run.wanted = len(run.losses) - (len(losses) - int(ends[0]) - 1 if len(ends) else 0)
                if run.is_saturated or len(ends):
                    break
            run.falls_short = may_grow and run.is_scout and len(run.losses) == len(grid) and fitter.falls_short(stretch)
        except NoSolutionError:
            run.weight = 0.0
        return run

    runs = list(map(_Run, folds))
    progress.expect(len(grid) * len(runs))
    while True:
        max(runs, key=lambda run: len(run.fold.train)).is_scout = True
        runs = map_jobs(advance, runs, jobs, is_small=study.is_small, is_chunked=study.is_chunked)
        if not (runs := [run for run in runs if run.weight]):
            raise ValueError(
                "No fold can be both fitted and scored: there are too few rows, or too few of some class. "
                "Give alpha as a number, or use 'bic'."
            )
        count = min(run.wanted if may_stop else len(run.losses) for run in runs)
        weights = [run.weight for run in runs]
        scores = summarise_folds([run.losses[:count] for run in runs], weights)[0]
        capped, errors = summarise_folds([run.capped[:count] for run in runs], weights)
        if count < len(grid):
            if not may_stop or _risen(scores)[-1]:
                break
            may_stop = False  # one fold's rise was its own
        # While the score still falls at the end of our own grid, the best alpha lies beyond it.
        elif growing.grow(any(run.falls_short for run in runs), _still_falls(capped)):
            grid = growing.alphas
            progress.expect(growing.third * len(runs))
        else:
            break
    warn_if_short(grid[:count], np.max([run.gaps[:count] for run in runs], axis=0), limits)
    return Selection(whole, grid[:count], scores, errors, choose_by_loss(scores, errors, one_error))


def _still_falls(scores: Array) -> bool:
    return bool(scores.argmin() == len(scores) - 1 > 10 and scores[-1] < 0.97 * scores[-10])
