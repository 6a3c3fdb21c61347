"""Choosing a graph's alpha. Dense graphs cost the most and seldom win, so the path ends once the score has turned."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from parsimon.engine.path_loop import warn_if_short
from parsimon.engine.solution import Limits
from parsimon.graphs.base import GraphData, GraphProblem, Refit
from parsimon.problems.study import Fold, Sample
from parsimon.runtime.errors import NoSolutionError
from parsimon.runtime.jobs import is_on_cluster, map_jobs
from parsimon.runtime.progress import Progress
from parsimon.runtime.types import Array
from parsimon.tuning.folds import make_folds
from parsimon.tuning.selection import choose_by_loss, summarise_folds

DEFAULT_COUNT = 50
_DEPTH = 1e-2
_UNEVEN = 10  # on equal scales, alpha_max is at most the noise of one row
_PATIENCE = 4  # alphas in a row that score worse than the best
_SLIGHT = 5  # prices of a parameter: one more edge may win back so small a rise
_ROUT = 50  # prices: two such rises, once edges come in by chance, need no further patience
_REFINEMENTS = 20
_THREADED_NODES = 100


class GraphSelection(NamedTuple):
    alphas: Array
    scores: Array  # lower is better
    errors: Array | None  # standard errors of the scores
    chosen: int


def graph_depth(problem: GraphProblem) -> float:
    """The default grid's last alpha over its first: deeper where large variables or small weights set the first."""
    if problem.alpha_max <= _UNEVEN * problem.noise_in_reach:
        return _DEPTH
    return _DEPTH * problem.noise_in_reach / problem.alpha_max


def graph_grid(problem: GraphProblem, alphas: int | Array) -> Array:
    """Descending. A count gives alphas even in their log, from the empty graph down."""
    if isinstance(alphas, int):
        return (problem.alpha_max or 1.0) * np.geomspace(1, graph_depth(problem), alphas)
    return np.sort(alphas)[::-1]


class _Search:
    """The alphas that a rule may try, and when it has seen enough. A list from the user is tried in full."""

    def __init__(self, problem: GraphProblem, alphas: int | Array) -> None:
        self.grid = graph_grid(problem, alphas)
        self.planned, self._is_ours = len(self.grid), isinstance(alphas, int)
        if self._is_ours and self.planned > 1 and problem.alpha_max:
            # A deeper grid keeps the usual spacing, and so has more alphas.
            step = _DEPTH ** (1 / (self.planned - 1))
            usual, self.planned = self.planned, 1 + round(math.log(graph_depth(problem), step))
            self.grid = problem.alpha_max * step ** np.arange(self.planned + 2 * usual)
        # Below this alpha, chance alone brings in edges.
        self._noisy = problem.noise * math.sqrt(2 * math.log(problem.count + 1) / problem.observations)
        self._reached = (
            self._noisy * problem.noise_in_reach / problem.noise if graph_depth(problem) < _DEPTH else np.inf
        )

    def is_over(self, scores: Any, price: float = 0.0) -> bool:
        """A criterion gives the `price` of a parameter, by which a rise is judged slight, or a rout."""
        if not self._is_ours or len(scores) < 2:
            return False
        is_noisy, best = self.grid[len(scores) - 1] < self._noisy, min(scores)
        if len(scores) >= self.planned and is_noisy and scores[-1] > min(scores[:-1]) - 1e-4 * (scores[0] - best):
            return True
        if price and is_noisy and len(scores) > 2 and (np.diff(scores[-3:]) > _ROUT * price).all():
            return True
        is_lost = scores[-1] > scores[0] and self.grid[len(scores) - 1] < self._reached
        return min(scores[-_PATIENCE:]) > best + _SLIGHT * price and (is_noisy or is_lost)


def choose_by_criterion(
    problem: GraphProblem, n: float, alphas: int | Array, gamma: float, limits: Limits, progress: Progress
) -> GraphSelection:
    """Minimise `deviance + d log n + 2 gamma d log P` over the refits of the graphs on the path, of dimension `d`."""
    search = _Search(problem, alphas)
    price = math.log(n) + 2 * gamma * math.log(max(problem.count, 1))
    tried: list[float] = []
    scores: list[float] = []
    known: dict[bytes, Refit] = {}

    def score_along(grid: Array, is_over: Callable[[list[float]], bool]) -> bool:
        """Returns False if it came to a graph with no refit."""
        progress.expect(min(len(grid), search.planned))
        for fit in problem.path(grid, limits):
            warn_if_short(np.array([fit.alpha]), np.array([fit.gap]), limits)
            if (key := fit.edges.tobytes()) not in known:  # a graph may come back, and must then tie with itself
                known[key] = problem.refit(fit.edges)
            deviance, dimension = known[key]
            if scores and deviance == math.inf:
                return False
            tried.append(fit.alpha)
            scores.append(deviance + dimension * price)
            progress.advance(1)
            if is_over(scores):
                break
        return True

    try:
        is_scored = score_along(search.grid, lambda scores: search.is_over(scores, price))
        if not is_scored and isinstance(alphas, int) and scores[-1] == min(scores):
            # Among nearly equal columns, one step of the grid can go from too few edges to too many.
            step = search.grid[1] / search.grid[0]
            score_along(tried[-1] * step ** np.geomspace(1e-4, 0.7, _REFINEMENTS), lambda _: False)
    except NoSolutionError:  # an indefinite matrix has solutions only down to some alpha
        if not scores:
            raise
    # Of the alphas that give the best graph, the smallest shrinks it least.
    return GraphSelection(np.array(tried), np.array(scores), None, len(scores) - 1 - int(np.argmin(scores[::-1])))


def graph_folds(data: GraphData, cv: Any, groups: Any, random_state: Any) -> list[Fold]:
    sample = Sample()
    sample.weights = data.weights
    return make_folds(sample, cv, groups, random_state)


def _held_out_scores(data: GraphData, fold: Fold, grid: Array, limits: Limits) -> Iterator[tuple[float, ...]]:
    """The loss, the gap and the steps at each alpha. None come from a fold that cannot be both fitted and scored."""
    if not (len(fold.train) and len(fold.test)):
        return
    with suppress(NoSolutionError):
        if loss := data.held_out(problem := data.problem(fold.train), fold.test):
            yield from ((loss(fit), fit.gap) for fit in problem.path(grid, limits))


class _Run:
    """A fold's path. Sent to another machine it starts afresh there, and passes through the same fits."""

    def __init__(self, fold: Fold) -> None:
        self.fold, self.scores = fold, list[tuple[float, ...]]()
        self._rest: Iterator[tuple[float, ...]] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_rest": None}

    def reach(self, walk: Callable[[Fold], Iterator[tuple[float, ...]]], count: int) -> "_Run":
        self._rest = self._rest or islice(walk(self.fold), len(self.scores), None)
        self.scores += islice(self._rest, count - len(self.scores))
        return self


def cross_validate(
    data: GraphData, problem: GraphProblem, alphas: int | Array, folds: list[Fold], one_error: bool, limits: Limits,
    jobs: int | None, progress: Progress,
) -> GraphSelection:  # fmt: skip
    """With `one_error`, choose the largest alpha within a standard error of the best."""
    search = _Search(problem, alphas)
    data.expect(folds)
    walk, is_small = partial(_held_out_scores, data, grid=search.grid, limits=limits), len(data.names) < _THREADED_NODES
    runs, reached, count = list(map(_Run, folds)), 0, 0
    progress.expect(search.planned)
    while True:
        if count >= reached:
            reached = 2 * count + 16 if is_on_cluster() else count + 2
            advance = partial(_Run.reach, walk=walk, count=reached)
            runs = map_jobs(advance, runs, jobs, is_small=is_small, is_chunked=data.is_chunked)
        if not (runs := [run for run in runs if run.scores]):
            raise ValueError("No fold can be both fitted and scored. Give alpha as a number, or use 'ebic'.")
        last, count = count, min(count + 2, *(len(run.scores) for run in runs))
        weights = np.array([data.weights[run.fold.test].sum() for run in runs])
        results = np.array([run.scores[:count] for run in runs])
        progress.advance(count - last)
        if count < last + 2 or search.is_over(weights @ results[..., 0]):
            break
    losses, tried = results[..., 0], search.grid[:count]
    warn_if_short(tried, results[..., 1].max(axis=0), limits)
    scores, errors = summarise_folds(losses, weights)
    return GraphSelection(tried, scores, errors, choose_by_loss(scores, errors, one_error))
