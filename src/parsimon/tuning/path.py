"""`path` and `alpha_max`."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from parsimon.engine.path_loop import warn_if_short
from parsimon.engine.solution import Limits, Stretch
from parsimon.penalties.base import Penalty
from parsimon.problems.inputs import make_study
from parsimon.problems.study import Fitter, Solution
from parsimon.runtime.progress import Progress
from parsimon.runtime.types import Array
from parsimon.tuning.grid import default_grid, grid_size, lowest_alpha, read_alphas

_DENSE_ENTRIES = 2**22


class LazyCoefs(Sequence[Array]):
    """A large path's coefficients, kept sparse. Indexing builds dense arrays, and so does `numpy.asarray`."""

    def __init__(self, solutions: list[Solution], shape: tuple[int, ...]) -> None:
        self._solutions = solutions
        self.shape, self.ndim = (len(solutions), *shape), 1 + len(shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Any:
        first, *rest = index if isinstance(index, tuple) else (index,)
        chosen = np.arange(len(self))[first]
        if chosen.ndim and rest:
            return np.array([self[(i, *rest)] for i in chosen])
        dense = np.zeros((chosen.size, *self.shape[1:]))
        for out, i in zip(dense, chosen.ravel().tolist(), strict=True):
            self._solutions[i].fill(out)
        return dense.reshape(chosen.shape + self.shape[1:])[tuple(rest)]

    def __iter__(self) -> Iterator[Array]:
        return (self[i] for i in range(len(self)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self[:], dtype=dtype)

    def __eq__(self, other: object) -> Any:
        return self[:] == other

    def __ne__(self, other: object) -> Any:
        return self[:] != other


@dataclass(frozen=True, eq=False)
class Path:
    """Solutions in the user's units, one entry for each alpha."""

    alphas: Array
    coefs: Array | LazyCoefs = field(repr=False)  # each entry is (p,) or (p, q)
    intercepts: Array = field(repr=False)
    gaps: Array = field(repr=False)  # as fractions of the empty model's loss
    names: Sequence[Any] = field(repr=False)  # of the p columns
    classes: Array | None = None


def path(
    X: Any = None,
    y: Any = None,
    *,
    penalty: Penalty | None = None,
    loss: Any = "squared",
    alphas: Any = None,
    constraints: Any = None,
    fit_intercept: bool = True,
    standardize: bool = False,
    sample_weight: Any = None,
    tol: float = Limits.tol,
    max_iter: int = Limits.max_iter,
    verbose: bool | None = None,
) -> Path:
    """Minimise `loss + alpha * penalty` at each of many alphas.

    `alphas` is a list, in any order, or a count for the default grid (100). `loss` is "squared", "absolute",
    "logistic", "multinomial", "poisson", or an object of your own. `X=None` is the identity. The other parameters are
    those of `SparseRegressor`.
    """
    limits, grid = Limits(tol, max_iter), read_alphas(alphas)
    study = make_study(
        X,
        y,
        penalty=penalty,
        loss=loss,
        fit_intercept=fit_intercept,
        standardize=standardize,
        sample_weight=sample_weight,
        constraints=constraints,
    )
    fitter, is_ours = study.fitter(grid_size(grid)), isinstance(grid, int)
    grid = default_grid(fitter, grid) if isinstance(grid, int) else grid
    order = np.argsort(-grid, kind="stable")
    with Progress("Fitting the path", verbose) as progress:
        solutions, gaps, end = _follow(fitter, grid[order], is_ours, limits, progress)
        if is_ours and len(grid) > 1 and (lowest := lowest_alpha(fitter, end, limits)) < end.alphas[-1]:
            grid = np.geomspace(grid[0], lowest, len(grid))
            solutions, gaps, _ = _follow(fitter, grid, is_ours, limits, progress)
    back = np.argsort(order[: len(gaps)])
    grid, solutions = grid[: len(gaps)], [solutions[i] for i in back.tolist()]
    warn_if_short(grid, np.array(gaps)[back], limits)
    lazy, intercepts = LazyCoefs(solutions, study.shape), np.array([solution.intercept for solution in solutions])
    coefs = lazy[:] if math.prod(lazy.shape) <= _DENSE_ENTRIES else lazy
    return Path(
        grid,
        coefs,
        intercepts if study.has_outputs else intercepts[:, 0],
        np.array(gaps)[back],
        study.names,
        study.classes,
    )


def _follow(
    fitter: Fitter, alphas: Array, may_stop: bool, limits: Limits, progress: Progress
) -> tuple[list[Solution], list[float], Stretch]:
    """The solutions, their gaps, and the last stretch."""
    solutions: list[Solution] = []
    gaps: list[float] = []
    progress.expect(len(alphas))
    for stretch in fitter.solve(alphas, limits, None, progress):
        solutions += fitter.export(stretch)
        gaps += stretch.gaps.tolist()
        progress.advance(len(stretch.alphas))
        if may_stop and fitter.is_saturated(stretch.point(-1)):
            break
    return solutions, gaps, stretch


def alpha_max(
    X: Any = None,
    y: Any = None,
    *,
    penalty: Penalty | None = None,
    loss: Any = "squared",
    constraints: Any = None,
    fit_intercept: bool = True,
    standardize: bool = False,
    sample_weight: Any = None,
) -> float:
    """The smallest alpha that gives the empty model: the best fit among those whose penalty is zero."""
    study = make_study(
        X,
        y,
        penalty=penalty,
        loss=loss,
        fit_intercept=fit_intercept,
        standardize=standardize,
        sample_weight=sample_weight,
        constraints=constraints,
    )
    return study.fitter(0).alpha_max()
