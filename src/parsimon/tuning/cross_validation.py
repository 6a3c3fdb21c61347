"""Choosing alpha by the loss on held-out rows."""

from dataclasses import dataclass, field

import numpy as np

from parsimon.runtime.errors import NoSolutionError
from parsimon.runtime.progress import Progress
from parsimon.runtime.threads import map_threads
from parsimon.runtime.types import Array
from parsimon.solvers.path_loop import solve_path, warn_if_short
from parsimon.solvers.problem import Point, Problem
from parsimon.solvers.solution import Limits
from parsimon.solvers.task import Task
from parsimon.tuning.folds import Fold, SharedMoments
from parsimon.tuning.grid import continue_grid, default_grid, grid_size
from parsimon.tuning.selection import Selection

_MOST_EXTENSIONS = 4
_THREADED_ENTRIES = 100_000  # below this, threads only take turns at the interpreter


@dataclass
class _Run:
    """One fold's path so far, or with no fold, that of all the rows."""

    fold: Fold | None
    points: list[Point] = field(default_factory=list)  # of a fold, only the last
    losses: list[float] = field(default_factory=list)
    gaps: list[float] = field(default_factory=list)
    weight: float = 0.0


def cross_validate(
    task: Task, alphas: int | Array, folds: list[Fold], one_error: bool, limits: Limits, jobs: int, progress: Progress
) -> Selection:
    """With `one_error`, choose the largest alpha within a standard error of the best."""
    shared = SharedMoments(task, folds) if task.prefers_moments(grid_size(alphas) * 2) else None
    whole = task.problem(task.rows, shared and shared.of(task.rows))
    grid = default_grid(whole, alphas, task.observations) if isinstance(alphas, int) else np.sort(alphas)[::-1]
    whole.empty  # noqa: B018  (a problem with no solution fails here, and not as a skipped fold)
    runs = [_Run(fold) for fold in (*folds, None)]
    is_small = task.matrix.entries < _THREADED_ENTRIES * (1 if task.loss.is_quadratic else 10)
    for extension in range(_MOST_EXTENSIONS + 1):
        progress.expect(len(grid) * len(runs))

        def advance(run: _Run, grid: Array = grid) -> None:
            _advance(run, task, whole, shared, grid, limits, progress)

        map_threads(advance, runs, 1 if is_small else jobs)
        runs = [run for run in runs if run.weight or run.fold is None]
        if len(runs) == 1:
            raise ValueError(
                "No fold can be both fitted and scored: there are too few rows, or too few of some class. "
                "Give alpha as a number, or use 'bic'."
            )
        scores, errors = _summarise(runs[:-1])
        # While the score still falls at the end of our own grid, the best alpha lies beyond it.
        still_falls = scores.argmin() == len(scores) - 1 > 10 and scores[-1] < 0.97 * scores[-10]
        if extension == _MOST_EXTENSIONS or not (isinstance(alphas, int) and still_falls):
            break
        grid = continue_grid(grid, alphas // 3)
    points = runs[-1].points
    warn_if_short(np.array([point.alpha for point in points]), np.max([run.gaps for run in runs], axis=0), limits)
    best = int(scores.argmin())
    chosen = int(np.argmax(scores <= scores[best] + (errors[best] if one_error else 0)))
    return Selection(whole, points, scores, errors, chosen)


def _advance(
    run: _Run, task: Task, whole: Problem, shared: SharedMoments | None, grid: Array, limits: Limits, progress: Progress
) -> None:
    """Carry a run along `grid`. A fold that has no solution, or nothing to score, is left with no weight."""
    problem, held_out = whole, None
    try:
        if run.fold is not None:
            train = run.fold.train
            outputs, test = task.loss.usable(task.targets, *run.fold)
            if not (len(train) and len(test)):
                return
            problem = task.problem(train, shared and shared.of(train), outputs)
            held_out = task.held_out(problem, test, shared and shared.of(test), outputs)
            run.weight = task.weights[test].sum()
        for stretch in solve_path(problem, grid, limits, run.points[-1] if run.points else None):
            run.gaps += stretch.gaps.tolist()
            if held_out is None:
                run.points += map(stretch.point, range(len(stretch.alphas)))
            else:
                used = stretch.coefs.any(axis=0)
                run.losses += held_out.restrict(stretch.coords[used]).values(stretch.coefs[:, used]).tolist()
                run.points = [stretch.point(-1)]
            progress.advance(len(stretch.alphas))
    except NoSolutionError:
        if run.fold is None:
            raise
        run.weight = 0.0


def _summarise(runs: list[_Run]) -> tuple[Array, Array]:
    """The mean held-out loss at each alpha, and its standard error over the folds."""
    losses, weights = np.array([run.losses for run in runs]), np.array([run.weight for run in runs])
    mean = np.average(losses, axis=0, weights=weights)
    variance = np.average((losses - mean) ** 2, axis=0, weights=weights)
    return mean, np.sqrt(variance / max(1, len(runs) - 1))
