"""A model fitted afresh without each fold, with its baseline and its supported part."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from parsimon.data.block import coords_of
from parsimon.data.data import Data
from parsimon.data.design import Design
from parsimon.data.shared_moments import Fold
from parsimon.engine.composite import Composite, Point
from parsimon.engine.path_loop import warn_if_short
from parsimon.engine.solution import Limits
from parsimon.inference.support.assess import assess
from parsimon.inference.support.finding import Fitted
from parsimon.inference.support.rate import ErrorRate
from parsimon.numerics.subspace import Subspace
from parsimon.problems.adjusted import adjusted_features
from parsimon.problems.grid import read_alphas
from parsimon.problems.regression import Regression
from parsimon.runtime.errors import NoSolutionError, Unsupported
from parsimon.runtime.jobs import map_jobs
from parsimon.runtime.progress import Progress
from parsimon.runtime.threads import thread_limit
from parsimon.runtime.types import Array, Indices
from parsimon.tuning.nested import InnerScores, can_share, coarse_grid, inner_scores
from parsimon.tuning.selection import SELECTION_TOL

DEFAULT_FOLDS = 5


class FoldFit(NamedTuple):
    """The predictors are for the held-out rows, as (rows, outputs) and with any offset."""

    alpha: float
    eta: Array
    baseline: Array
    has_separation: bool


class Recipe(NamedTuple):
    """The supported model's settings."""

    rate: ErrorRate
    keep_twins: bool = True

    def point(self, problem: Regression, point: Point) -> Point:
        found = assess(Fitted(problem, point, problem.describe(point)), self.rate)
        if found.support.untested:
            raise Unsupported(found.support.untested)
        return found.refit(self.keep_twins)[0].point(0)


def baseline_point(problem: Regression) -> Point:
    """The best fit by the adjusted columns and the intercept alone."""
    engine, outputs = problem.engine, problem.engine.loss.outputs
    features = adjusted_features(problem.coefficients, problem.adjusted)
    features = np.append(features, np.arange(engine.units.features, engine.units.width))
    coords = coords_of(features, outputs)
    if np.array_equal(coords, np.sort(engine.empty.point.coords)) and problem.constraints is None:
        return engine.empty.point
    return Point(0.0, coords, engine.refit(Subspace(coords), problem.dense(engine.empty.point)[coords]).values)


def best_constant(engine: Composite) -> Array:
    return engine.centre + engine.loss.best_constant()


@dataclass(frozen=True, eq=False)
class Refitter:
    model: Any
    problem: Regression  # on all the rows

    def fits(self, folds: Sequence[Fold]) -> list[FoldFit]:
        model, problem = self.model, self.problem
        is_plain = model.max_features is None and model.noise_bound is None
        is_nested = model.rule in ("cv", "cv-1se") and len(model.alphas_) > 1 and can_share(folds, problem.data.rows)
        with thread_limit(model.n_jobs), Progress("Evaluating", model.verbose) as progress:
            if is_plain and not isinstance(model.alpha, str):
                shared = replace(self, problem=problem.expecting(len(folds), folds))
                return self._each(shared._at_alpha, [(fold, None) for fold in folds], progress)
            if not (is_plain and is_nested):
                return self._each(self._by_rule, [(fold,) for fold in folds], progress)
            problem = problem.expecting(2 * len(model.alphas_), folds)
            limits = Limits(max(model.tol, SELECTION_TOL), model.max_iter)
            needs_errors = model.alpha == "cv-1se"  # two inner folds are too few to give them
            inner = inner_scores(problem, folds, self._grid(problem), needs_errors, limits, model.n_jobs, progress)
            shared = replace(self, problem=problem.on(problem.data.rows))
            return self._each(shared._at_alpha, list(zip(folds, inner, strict=True)), progress)

    def supported(self, folds: Sequence[Fold], fits: Sequence[FoldFit], recipe: Recipe) -> list[Array]:
        """Its predictors, from a verdict on each training set alone."""
        tasks = [(fold, fit.alpha, recipe) for fold, fit in zip(folds, fits, strict=True)]
        with thread_limit(self.model.n_jobs), Progress("Evaluating", self.model.verbose) as progress:
            return self._each(self._supported, tasks, progress)

    def _each(self, function: Callable[..., Any], tasks: Sequence[tuple[Any, ...]], progress: Progress) -> list[Any]:
        problem, jobs = self.problem, self.model.n_jobs
        progress.expect(len(tasks))
        run = partial(_in_fold, function)
        return map_jobs(run, tasks, jobs, is_small=problem.is_small, is_chunked=problem.is_chunked, progress=progress)

    @property
    def _limits(self) -> Limits:
        return Limits(self.model.tol, self.model.max_iter)

    @property
    def _has_own_grid(self) -> bool:
        return isinstance(read_alphas(self.model.alphas), int)

    def _grid(self, problem: Regression) -> Array:
        if self._has_own_grid:
            return coarse_grid(problem.top_alpha() or 1.0, self.model.alphas_)
        return np.sort(read_alphas(self.model.alphas))[::-1]

    def _at_alpha(self, fold: Fold, inner: InnerScores | None) -> FoldFit:
        part, alpha = self.problem.on(fold.train), self.model.alpha
        if inner is not None:
            alpha = inner.choose((part.top_alpha() or 1.0) if self._has_own_grid else np.inf, alpha == "cv-1se")
        solution = part.solve(alpha, self._limits)
        warn_if_short(solution.alphas, solution.gaps, self._limits)
        return self._predicted(part, solution.point(0), fold, part.data)

    def _by_rule(self, fold: Fold) -> FoldFit:
        """A splitter may know only the whole set of rows, so the inner folds are our own."""
        model = copy.copy(self.model)
        model.cv = max(2, min(model.cv if isinstance(model.cv, Integral) else DEFAULT_FOLDS, len(fold.train)))
        selection, solution = model.solve(self.problem.only(fold.train), self._limits, Progress("", False))
        warn_if_short(solution.alphas, solution.gaps, self._limits)
        return self._predicted(selection.problem, solution.point(0), fold, self.problem.data.filled_from(fold.train))

    def _supported(self, fold: Fold, alpha: float, recipe: Recipe) -> Array:
        part = self.problem.only(fold.train).expecting(1).with_design
        point = recipe.point(part, part.solve(alpha, self._limits).point(0))
        return self._completed(_predict(part.engine, point, self.problem.data.filled_from(fold.train), fold.test), fold)

    def _predicted(self, part: Regression, point: Point, fold: Fold, data: Data) -> FoldFit:
        """`data` has all the rows, with their gaps filled from those of `part`."""
        if part.adjusted:
            baseline = _predict(part.engine, baseline_point(part), data, fold.test)
        else:
            baseline = np.tile(best_constant(part.engine), (len(fold.test), 1))
        eta = _predict(part.engine, point, data, fold.test)
        has_separation = part.engine.empty.escape is not None
        return FoldFit(point.alpha, self._completed(eta, fold), self._completed(baseline, fold), has_separation)

    def _completed(self, eta: Array, fold: Fold) -> Array:
        """With any offset, and no chance for a class that the training set lacks."""
        data = self.problem.data
        whole = np.full((len(eta), data.y.shape[1]), -np.inf)
        whole[:, self.problem.loss.usable(data.y, fold.train, fold.test)[0]] = eta
        return whole + data.row_values["offset"][fold.test] if "offset" in data.row_values else whole


def _predict(engine: Composite, point: Point, data: Data, rows: Indices) -> Array:
    if not len(used := np.flatnonzero(point.values)):
        return np.tile(engine.centre, (len(rows), 1))
    designs = (Design(tile, engine.units, engine.loss.outputs) for _, tile in data.matrix.tiles(rows))
    pieces = [design.predict(point.coords[used], point.values[None, used])[0].T for design in designs]
    return np.concatenate(pieces) + engine.centre


def _in_fold(function: Callable[..., Any], task: tuple[Any, ...]) -> Any:
    try:
        return function(*task)
    except NoSolutionError as error:
        raise NoSolutionError(
            f"The model cannot be fitted once a fold is held out, as when a class or an event is very rare. {error}"
        ) from None
