"""Cross-validation inside each training set of another, so that a fold has no say in the alpha that it scores.

The folds form five blocks. A path fitted without two of them is scored on each, and so serves both of their inner
cross-validations. With the pairs of neighbouring blocks, five paths give each training set two inner folds. With all
ten pairs each has its four.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np

from parsimon.data.shared_moments import Fold
from parsimon.engine.solution import Limits
from parsimon.problems.base import Problem, Scorer
from parsimon.runtime.errors import NoSolutionError
from parsimon.runtime.jobs import map_jobs
from parsimon.runtime.progress import Progress
from parsimon.runtime.types import Array, Indices
from parsimon.tuning.cross_validation import chosen_place, over_folds

_BLOCKS = 5
_ALPHAS = 20  # the held-out loss is flat about its least, so a finer grid would give the same scores
_HEADROOM = 2.0  # times the first alpha on all the rows, since a training set's own may be larger


class _Losses(NamedTuple):
    """Of one path on one block, at each alpha that it reached."""

    losses: list[float]
    capped: list[float]
    weight: float


class InnerScores(NamedTuple):
    """What one training set's own cross-validation saw."""

    alphas: Array
    scores: Array
    errors: Array

    def choose(self, top: float, one_error: bool) -> float:
        """`top` is where the training set's own grid would begin. With no scores at all, that stands."""
        if not len(self.scores):
            return float(self.alphas[0] if np.isinf(top) else top)
        first = np.clip(np.count_nonzero(self.alphas >= top) - 1, 0, len(self.scores) - 1)
        return float(self.alphas[first + chosen_place(self.scores[first:], self.errors[first:], one_error)])


def can_share(folds: Sequence[Fold], rows: Indices) -> bool:
    """Whether there are enough folds, which hold out each row once and fit all the others."""
    if len(folds) < _BLOCKS or any(len(train) + len(test) != len(rows) for train, test in folds):
        return False
    return np.array_equal(np.sort(np.concatenate([test for _, test in folds])), rows)


def coarse_grid(top: float, tried: Array) -> Array:
    """As deep as a default grid that a rule has tried, from a little above `top`."""
    depth = tried[-1] / tried[0]
    step = min(depth ** (1 / _ALPHAS), tried[1] / tried[0])
    above, below = np.log([1 / _HEADROOM, depth]) / np.log(step)
    return top * step ** np.arange(-np.ceil(above), np.round(below) + 1)


def inner_scores(
    problem: Problem, folds: Sequence[Fold], alphas: Array, all_pairs: bool, limits: Limits, jobs: int | None,
    progress: Progress,
) -> list[InnerScores]:  # fmt: skip
    """For each fold, from the rows outside its block. The folds must be such as `can_share`."""
    block_of = np.arange(len(folds)) * _BLOCKS // len(folds)
    row_blocks = np.full(problem.data.size, -1)
    for block, fold in zip(block_of, folds, strict=True):
        row_blocks[fold.test] = block
    pairs = [(i, j) for i, j in combinations(range(_BLOCKS), 2) if all_pairs or j - i in (1, _BLOCKS - 1)]
    progress.expect(len(pairs))
    score = partial(_score_pair, problem.on(problem.data.rows), row_blocks, alphas, limits)
    found = map_jobs(score, pairs, jobs, is_small=problem.is_small, is_chunked=problem.is_chunked, progress=progress)
    inner: list[list[_Losses]] = [[] for _ in range(_BLOCKS)]
    for (first, second), on_block in zip(pairs, found, strict=True):
        for outer, scored in ((first, second), (second, first)):
            if scored in on_block:
                inner[outer].append(on_block[scored])
    return [_summary(alphas, inner[block]) for block in block_of]


def _score_pair(
    whole: Problem, row_blocks: Indices, alphas: Array, limits: Limits, pair: tuple[int, int]
) -> dict[int, _Losses]:
    """As in any cross-validation, rows that cannot be fitted or scored are passed over."""
    scorers: dict[int, Scorer] = {}
    found: dict[int, _Losses] = {}
    with suppress(NoSolutionError):
        problem = whole.on(np.flatnonzero(~np.isin(row_blocks, (-1, *pair))))
        for block in pair:
            with suppress(NoSolutionError):
                scorers[block] = problem.held_out(np.flatnonzero(row_blocks == block))
        for stretch in problem.path(alphas, limits):
            for block, scorer in scorers.items():
                losses, capped = scorer.score(stretch)
                record = found.setdefault(block, _Losses([], [], scorer.weight))
                record.losses.extend(losses)
                record.capped.extend(losses if capped is None else capped)
    return found


def _summary(alphas: Array, paths: list[_Losses]) -> InnerScores:
    if not paths:
        return InnerScores(alphas, alphas[:0], alphas[:0])
    count, weights = min(len(path.losses) for path in paths), [path.weight for path in paths]
    scores = over_folds([path.losses[:count] for path in paths], weights)[0]
    return InnerScores(alphas, scores, over_folds([path.capped[:count] for path in paths], weights)[1])
