"""Choosing alpha by BIC or extended BIC, scored on the refit: the shrunken fit would over-select."""

import math
from collections.abc import Iterator

import numpy as np

from parsimon.runtime.progress import Progress
from parsimon.runtime.types import Array
from parsimon.solvers.path_loop import warn_if_short
from parsimon.solvers.problem import Point
from parsimon.solvers.solution import Limits
from parsimon.solvers.study import Fitter, Study
from parsimon.tuning.grid import MOST_EXTENSIONS, continue_grid, default_grid, grid_size
from parsimon.tuning.selection import Selection

GAMMAS = {"bic": 0.0, "ebic": 0.5}
_DROPS = 3  # a path can shed a few dimensions again


def choose_by_criterion(
    study: Study, alphas: int | Array, gamma: float, limits: Limits, progress: Progress
) -> Selection:
    """Minimise `deviance + d log n + 2 gamma d log P` over the structures on the path, of dimension `d`."""
    fitter, count = study.fitter(grid_size(alphas)), grid_size(alphas)
    grid = default_grid(fitter, alphas) if isinstance(alphas, int) else np.sort(alphas)[::-1]
    if isinstance(alphas, int) and count > 2 and fitter.can_deepen and fitter.top_alpha():
        grid = np.concatenate([grid, continue_grid(grid, MOST_EXTENSIONS * count // 3)])
    price = math.log(max(study.observations, len(study.rows))) + 2 * gamma * math.log(max(fitter.parameters, 1))
    least = fitter.least_deviance()
    best, chosen = None, 0
    scores: list[float] = []
    known: dict[bytes | None, float] = {}
    for point in _walk(fitter, grid, count, limits, progress):
        key, dimension, deviance = fitter.candidate(point)
        if scores and (dimension > fitter.largest_dimension or least + (dimension - _DROPS) * price > min(scores)):
            break
        if key is None or key not in known:
            known[key] = deviance() + dimension * price
        scores.append(known[key])
        if scores[-1] <= min(scores):  # of the alphas that give the best structure, the smallest shrinks it least
            best, chosen = point, len(scores) - 1
        # Past the usual grid, go on only while the best structure is the latest and there is more to add.
        if len(scores) >= count and (scores[-1] > min(scores) or scores[-1] <= least + dimension * price + 1e-6):
            break
    return Selection(fitter, grid[: len(scores)], np.array(scores), None, chosen, best)


def _walk(fitter: Fitter, grid: Array, count: int, limits: Limits, progress: Progress) -> Iterator[Point]:
    """A few alphas at a time, since the caller is likely to stop early."""
    progress.expect(count)
    last = None
    for part in np.array_split(grid, -(-len(grid) // 25)):
        for stretch in fitter.solve(part, limits, last):
            warn_if_short(stretch.alphas, stretch.gaps, limits)
            progress.advance(len(stretch.alphas))
            yield from map(stretch.point, range(len(stretch.alphas)))
            last = stretch.point(-1)
