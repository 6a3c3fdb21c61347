"""Choosing alpha by BIC or extended BIC, scored on the refit: the shrunken fit would over-select."""

import math
from collections.abc import Iterator

import numpy as np

from parsimon.engine.composite import Point
from parsimon.engine.path_loop import warn_if_short
from parsimon.engine.solution import Limits, Stretch
from parsimon.problems.study import Fitter, Study
from parsimon.runtime.progress import Progress
from parsimon.runtime.types import Array
from parsimon.tuning.grid import GrowingGrid, grid_size
from parsimon.tuning.selection import Selection

GAMMAS = {"bic": 0.0, "ebic": 0.5}
_DROPS = 3  # a path can shed a few dimensions again
_TIE = 1e-6  # refits of one structure from different starts differ by less
_STRIDE = 25  # alphas


def choose_by_criterion(
    study: Study, alphas: int | Array, gamma: float, limits: Limits, progress: Progress
) -> Selection:
    """Minimise `deviance + d log n + 2 gamma d log P` over the structures on the path, of dimension `d`."""
    fitter = study.fitter(grid_size(alphas))
    grid, least = GrowingGrid(fitter, alphas), fitter.least_deviance()
    price = math.log(max(study.observations, len(study.rows))) + 2 * gamma * math.log(max(fitter.parameters, 1))
    best, chosen, entered, lowest = None, 0, 0, math.inf
    scores: list[float] = []
    known: dict[bytes | None, float] = {}
    progress.expect(len(grid.alphas))
    for point, end in _walk(fitter, grid, limits, progress):
        key, dimension, deviance = fitter.candidate(point)
        is_too_large = bool(scores) and dimension > fitter.largest_dimension
        if grid.is_ours and (is_too_large or least + (dimension - _DROPS) * price > lowest):
            break
        if key is None or key not in known:
            known[key] = math.inf if is_too_large else deviance() + dimension * price
        score = known[key]
        if score < lowest - _TIE:
            lowest, entered = score, len(scores)
        if score <= lowest + _TIE:  # of the alphas that give the best structure, the smallest shrinks it least
            best, chosen = point, len(scores)
        scores.append(score)
        if len(scores) == len(grid.alphas) and grid.may_grow:
            # While the best structure is the latest, there may be more to add, or its newest part may be all but zero.
            has_more = score > least + dimension * price + _TIE or len(scores) - entered < grid.third
            grid.grow(fitter.falls_short(end), is_improving=best is point and has_more)
    return Selection(fitter, grid.alphas[: len(scores)], np.array(scores), None, chosen, best)


def _walk(fitter: Fitter, grid: GrowingGrid, limits: Limits, progress: Progress) -> Iterator[tuple[Point, Stretch]]:
    """Each point, with its stretch. A few are solved at a time, since the caller may stop early, or grow the grid."""
    last, done = None, 0
    while len(part := grid.alphas[done : done + _STRIDE]):
        for stretch in fitter.solve(part, limits, last):
            warn_if_short(stretch.alphas, stretch.gaps, limits)
            progress.advance(len(stretch.alphas))
            yield from ((stretch.point(i), stretch) for i in range(len(stretch.alphas)))
            last = stretch.point(-1)
        done += len(part)
