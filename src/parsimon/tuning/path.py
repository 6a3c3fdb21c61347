"""`path` and `alpha_max`."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from parsimon.penalties.base import Penalty
from parsimon.runtime.progress import Progress
from parsimon.runtime.types import Array, Indices
from parsimon.solvers.path_loop import least_alpha, solve_path, warn_if_short
from parsimon.solvers.solution import Limits
from parsimon.solvers.task import make_task
from parsimon.tuning.grid import default_grid, grid_size, read_alphas

_DENSE_ENTRIES = 2**22


class LazyCoefs(Sequence[Array]):
    """A large path's coefficients, kept sparse. Indexing builds dense arrays, and so does `numpy.asarray`."""

    def __init__(self, entries: list[tuple[Indices, Array]], shape: tuple[int, ...]) -> None:
        self._entries = entries
        self.shape, self.ndim = (len(entries), *shape), 1 + len(shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Any:
        first, *rest = index if isinstance(index, tuple) else (index,)
        chosen = np.arange(len(self))[first]
        if chosen.ndim and rest:
            return np.array([self[(i, *rest)] for i in chosen])
        dense = np.zeros((chosen.size, math.prod(self.shape[1:])))
        for row, i in zip(dense, chosen.ravel(), strict=True):
            indices, values = self._entries[i]
            row[indices] = values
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
    X: Any,
    y: Any,
    *,
    penalty: Penalty | None = None,
    loss: str = "squared",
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

    `alphas` is a list, in any order, or a count for the default grid (100). `loss` is "squared", "absolute", "logistic",
    "multinomial" or "poisson". `X=None` is the identity. The other parameters are those of `SparseRegressor`.
    """
    limits, grid = Limits(tol, max_iter), read_alphas(alphas)
    task = make_task(
        X,
        y,
        penalty=penalty,
        loss=loss,
        fit_intercept=fit_intercept,
        standardize=standardize,
        sample_weight=sample_weight,
        constraints=constraints,
    )
    problem = task.whole_problem(grid_size(grid))
    if isinstance(grid, int):
        grid = default_grid(problem, grid, task.observations)
    order = np.argsort(-grid, kind="stable")
    entries: list[tuple[Indices, Array]] = []
    intercepts, gaps = np.empty((len(grid), problem.loss.outputs)), np.empty(len(grid))
    with Progress("Fitting the path", verbose) as progress:
        progress.expect(len(grid))
        for stretch in solve_path(problem, grid[order], limits):
            places = order[len(entries) : len(entries) + len(stretch.alphas)]
            indices, slopes, intercepts[places] = problem.to_user(stretch.coords, stretch.coefs)
            indices, slopes = problem.add_copies(indices, slopes)
            gaps[places] = stretch.gaps
            entries += [(indices, row) for row in slopes]
            progress.advance(len(places))
    warn_if_short(grid, gaps, limits)
    shape = (len(task.layout.sources),) if task.is_single_output else (len(task.layout.sources), problem.loss.outputs)
    lazy = LazyCoefs([entries[i] for i in np.argsort(order)], shape)
    return Path(
        grid, lazy[:] if math.prod(lazy.shape) <= _DENSE_ENTRIES else lazy,
        intercepts[:, 0] if task.is_single_output else intercepts, gaps, task.layout.names, task.classes,
    )  # fmt: skip


def alpha_max(
    X: Any,
    y: Any,
    *,
    penalty: Penalty | None = None,
    loss: str = "squared",
    constraints: Any = None,
    fit_intercept: bool = True,
    standardize: bool = False,
    sample_weight: Any = None,
) -> float:
    """The smallest alpha that gives the empty model: the best fit among those whose penalty is zero."""
    task = make_task(
        X,
        y,
        penalty=penalty,
        loss=loss,
        fit_intercept=fit_intercept,
        standardize=standardize,
        sample_weight=sample_weight,
        constraints=constraints,
    )
    problem = task.problem(task.rows)
    return least_alpha(problem) if problem.term.empties or not problem.empty.scale else np.inf
