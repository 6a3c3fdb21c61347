"""Choosing alpha by the loss on held-out rows."""

from dataclasses import dataclass, field

import numpy as np

from parsimon.runtime.errors import NoSolutionError
from parsimon.runtime.jobs import map_jobs
from parsimon.runtime.progress import Progress
from parsimon.runtime.types import Array
from parsimon.solvers.path_loop import warn_if_short
from parsimon.solvers.problem import Point
from parsimon.solvers.solution import Limits
from parsimon.solvers.study import Fold, Study
from parsimon.tuning.grid import MOST_EXTENSIONS, continue_grid, default_grid, grid_size
from parsimon.tuning.selection import Selection, choose_by_loss, summarise_folds


@dataclass
class _Run:
    """One fold's path so far, or with no fold, that of all the rows."""

    fold: Fold | None
    points: list[Point] = field(default_factory=list)  # of a fold, only the last
    losses: list[float] = field(default_factory=list)
    gaps: list[float] = field(default_factory=list)
    weight: float = 0.0  # of the held-out rows; none if the fold is useless


def cross_validate(
    study: Study, alphas: int | Array, folds: list[Fold], one_error: bool, limits: Limits, jobs: int | None,
    progress: Progress,
) -> Selection:  # fmt: skip
    """With `one_error`, choose the largest alpha within a standard error of the best."""
    whole, make_fold = study.split(folds, 2 * grid_size(alphas))
    is_ours = isinstance(alphas, int)
    grid = default_grid(whole, alphas) if isinstance(alphas, int) else np.sort(alphas)[::-1]

    def advance(run: _Run) -> _Run:
        try:
            fitter, score, run.weight = (whole, None, 0.0) if run.fold is None else make_fold(run.fold)
            for stretch in fitter.solve(grid, limits, run.points[-1] if run.points else None):
                run.gaps += stretch.gaps.tolist()
                if score is None:
                    run.points += (fitter.remember(stretch.point(i)) for i in range(len(stretch.alphas)))
                else:
                    run.losses += score(stretch).tolist()
                    run.points = [stretch.point(-1)]
                progress.advance(len(stretch.alphas))
                if is_ours and fitter.is_saturated(stretch.point(-1)):
                    break
        except NoSolutionError:
            if run.fold is None:
                raise
            run.weight = 0.0
        return run

    runs, length = [_Run(fold) for fold in (*folds, None)], 0
    for _ in range(MOST_EXTENSIONS + 1):
        progress.expect(len(grid) * len(runs))
        runs = map_jobs(advance, runs, jobs, is_small=study.is_small, is_chunked=study.is_chunked)
        runs, length = [run for run in runs if run.weight or run.fold is None], length + len(grid)
        if len(runs) == 1:
            raise ValueError(
                "No fold can be both fitted and scored: there are too few rows, or too few of some class. "
                "Give alpha as a number, or use 'bic'."
            )
        count = min(len(run.gaps) for run in runs)
        scores, errors = summarise_folds([run.losses[:count] for run in runs[:-1]], [run.weight for run in runs[:-1]])
        # While the score still falls at the end of our own grid, the best alpha lies beyond it.
        still_falls = scores.argmin() == length - 1 > 10 and scores[-1] < 0.97 * scores[-10]
        if not (is_ours and whole.can_deepen and still_falls):
            break
        grid = continue_grid(grid, grid_size(alphas) // 3)
    points = runs[-1].points[:count]
    warn_if_short(
        np.array([point.alpha for point in points]), np.max([run.gaps[:count] for run in runs], axis=0), limits
    )
    return Selection(whole, points, scores, errors, choose_by_loss(scores, errors, one_error))
