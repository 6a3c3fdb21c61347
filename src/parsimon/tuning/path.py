"""`path` and `alpha_max`."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from parsimon.engine.path_loop import warn_if_short
from parsimon.engine.solution import Limits, Stretch
from parsimon.penalties.base import Penalty
from parsimon.problems.base import Problem, Solution
from parsimon.problems.grid import default_grid, grid_size, lowest_alpha, read_alphas
from parsimon.problems.inputs import Settings, make_problem
from parsimon.runtime.progress import Progress
from parsimon.runtime.types import Array
from parsimon.tuning.sizes import alphas_within, check_most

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
    adjust: Any = None,
    bounds: Any = None,
    max_features: int | None = None,
    constraints: Any = None,
    fit_intercept: bool = True,
    standardize: bool = False,
    sample_weight: Any = None,
    offset: Any = None,
    strata: Any = None,
    tol: float = Limits.tol,
    max_iter: int = Limits.max_iter,
    verbose: bool | None = None,
) -> Path:
    """Minimise `loss + alpha * penalty` at each of many alphas.

    `alphas` is a list, in any order, or a count for the default grid (100). `loss` is one of `SparseRegressor`'s,
    "logistic", "multinomial" or "cox". `X=None` is the identity. The other parameters are those of `SparseRegressor`
    and its `fit`, and `strata` is that of `SparseSurvival.fit`.
    """
    settings = Settings(penalty, loss, fit_intercept, standardize, constraints, adjust=adjust, bounds=bounds)
    limits, wanted = Limits(tol, max_iter), read_alphas(alphas)
    check_most(max_features)
    given = {"sample_weight": sample_weight, "offset": offset, "strata": strata}
    problem = make_problem(X, y, settings, given).expecting(grid_size(wanted))
    if max_features is not None:
        wanted = alphas_within(problem, wanted, max_features, limits)
    grid, gaps, solutions = follow_path(problem, wanted, problem.export, limits, verbose)
    coefs: Any = LazyCoefs(solutions, problem.shape)
    if len(solutions) == 1 and solutions[0].dense is not None:  # to copy a long signal takes as long as to fit it
        coefs = solutions[0].dense.reshape(coefs.shape)
    elif math.prod(coefs.shape) <= _DENSE_ENTRIES:
        coefs = coefs[:]
    intercepts = np.array([solution.intercept for solution in solutions])
    intercepts = intercepts if problem.has_outputs else intercepts[:, 0]
    return Path(grid, coefs, intercepts, gaps, problem.names, problem.data.classes)


def follow_path(
    problem: Problem, wanted: int | Array, keep: Callable[[Stretch], list[Any]], limits: Limits, verbose: bool | None
) -> tuple[Array, Array, list[Any]]:
    """The alphas in the order wanted, their gaps, and what `keep` makes of their solutions."""
    is_ours = isinstance(wanted, int)
    grid = default_grid(problem, wanted) if isinstance(wanted, int) else wanted
    order = np.argsort(-grid, kind="stable")

    def follow(alphas: Array) -> tuple[list[Any], list[float], Stretch]:
        kept, gaps = [], []
        progress.expect(len(alphas))
        for stretch in problem.path(alphas, limits, None, progress):
            kept += keep(stretch)
            gaps += stretch.gaps.tolist()
            progress.advance(len(stretch.alphas))
            if is_ours and problem.is_saturated(stretch.point(-1)):
                break
        return kept, gaps, stretch

    with Progress("Fitting the path", verbose) as progress:
        kept, gaps, end = follow(grid[order])
        if is_ours and len(grid) > 1 and (lowest := lowest_alpha(problem, end, limits)) < end.alphas[-1]:
            grid = np.geomspace(grid[0], lowest, len(grid))
            kept, gaps, _ = follow(grid)
    back, grid = np.argsort(order[: len(gaps)]), grid[: len(gaps)]
    warn_if_short(grid, np.array(gaps)[back], limits)
    return grid, np.array(gaps)[back], [kept[i] for i in back.tolist()]


def alpha_max(
    X: Any = None,
    y: Any = None,
    *,
    penalty: Penalty | None = None,
    loss: Any = "squared",
    adjust: Any = None,
    bounds: Any = None,
    constraints: Any = None,
    fit_intercept: bool = True,
    standardize: bool = False,
    sample_weight: Any = None,
    offset: Any = None,
    strata: Any = None,
) -> float:
    """The smallest alpha that gives the empty model: the best fit among those whose penalty is zero."""
    settings = Settings(penalty, loss, fit_intercept, standardize, constraints, adjust=adjust, bounds=bounds)
    given = {"sample_weight": sample_weight, "offset": offset, "strata": strata}
    return make_problem(X, y, settings, given).expecting(0).alpha_max()
