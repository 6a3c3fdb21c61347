"""The loss's gradient under noise alone, for a problem with rows, once the unpenalised directions are fitted."""

import math
import warnings
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from parsimon.engine.solution import Limits
from parsimon.numerics.linalg import solve_semidefinite
from parsimon.problems.base import NullModel
from parsimon.problems.noise_level import output_mixing, pilot_noise, settled_noise
from parsimon.runtime.threads import slices
from parsimon.runtime.types import Array

if TYPE_CHECKING:
    from parsimon.problems.regression import Regression

UNEVEN_SCALES = 2.0  # the largest scale of a column over the median, past which a bound for all no longer fits it
_CHUNK_ENTRIES = 2**22
_SETTLED = 0.95  # of the last alpha: a bootstrap that falls by less has its residuals


def null_scores(problem: "Regression", limits: Limits) -> NullModel:
    engine = problem.engine
    if not problem.term.bare.empties and not problem.term.is_whole:
        raise ValueError("alpha='theory' needs a penalty that selects, but l1_ratio=0 is a ridge. Use 'cv'.")
    if not (engine.empty.scale and engine.term.count):
        return _NothingToSelect(0.0 if engine.loss.is_quadratic and engine.term.count else None)
    if problem.noise.whitening.stages:
        return _Dependent(problem, limits)
    if engine.loss.is_quadratic:
        return _Gaussian(problem, limits)
    return _Bootstrap(problem, limits) if engine.loss.is_smooth else _Signs(problem, limits)


class _NothingToSelect(NullModel):
    """Every alpha gives the same fit."""

    def __init__(self, noise: float | None) -> None:
        self._noise = noise

    def alphas(self, rng: np.random.Generator, count: int) -> Array:
        return np.ones(count)

    def scaled(self, level: float) -> tuple[float, float | None]:
        return level, self._noise


class _Signs(NullModel):
    """Under a loss with a kink each residual's sign is a coin with known odds, whatever the noise."""

    def __init__(self, problem: "Regression", limits: Limits) -> None:
        self.problem, self.engine, self.limits = problem, problem.engine, limits
        self.loss, term, size = problem.engine.loss, problem.engine.term, problem.engine.objective.size
        self.spread = self.loss.weights / np.sqrt(problem.noise.counts)  # of each row's derivative
        matrix = problem.data.matrix
        self.cost = matrix.entries * self.loss.outputs * (1 if matrix.is_sparse else 0.1) + 30 * problem.part.size
        if term.needs_multipliers:
            self.cost += 2e7 + 5e3 * size
        else:
            self.cost += 1e6 + 1e3 * size if term.is_whole else 20 * size

    def derivatives(self, rng: np.random.Generator, count: int) -> Array:
        low, high = self.loss.slope_range
        is_high = rng.random((count, *self.loss.targets.shape)) < -low / (high - low)
        return self.spread * np.where(is_high, high, low)

    def _gradients(self, rng: np.random.Generator, count: int) -> Iterator[Array]:
        engine, null, size = self.engine, self.engine.term.null, self.engine.objective.size
        if null.dimension:
            directions = null.expand(np.eye(null.dimension))
            hessian = engine.objective.expected_hessian(engine.empty.point.dense(size))
            coupling = hessian.times(null.coords, directions).T
            among_free = null.reduce(coupling[:, null.coords].T)
        for part in slices(count, _CHUNK_ENTRIES // (size + self.loss.targets.size)):
            gradients = engine.rows.correlate(self.derivatives(rng, part.stop - part.start))
            if null.dimension:
                gradients -= solve_semidefinite(among_free, null.reduce(gradients[:, null.coords].T)).T @ coupling
            yield gradients

    def alphas(self, rng: np.random.Generator, count: int) -> Any:
        term = self.engine.term.fresh()
        if not term.needs_multipliers:
            return np.concatenate([term.dual_norm(gradients) for gradients in self._gradients(rng, count)])
        empty = self.problem.dense(self.engine.empty.point)

        def least(gradient: Array) -> float:
            alpha, is_least = term.empty_alpha(gradient)
            return alpha if is_least else min(alpha, term.face(empty).gauge(-gradient))

        return [least(gradient) for gradients in self._gradients(rng, count) for gradient in gradients]

    def level(self, quantile: Callable[[Any], float], rng: np.random.Generator, count: int) -> float:
        problem = self.problem
        if not problem.penalty.is_in_noise_units:
            return super().level(quantile, rng, count)
        squares = sum(np.einsum("kj,kj->j", gradients, gradients) for gradients in self._gradients(rng, count))
        variances = np.delete(squares, self.engine.term.free) / count
        if not problem.standardize and variances.max() > UNEVEN_SCALES**2 * np.median(variances):
            message = "The columns differ in scale, so SLOPE's q is not a false discovery rate. Use standardize=True."
            warnings.warn(message, stacklevel=2)
        return math.sqrt(variances.mean())


class _Gaussian(_Signs):
    """Least squares, with noise of standard deviation 1."""

    def __init__(self, problem: "Regression", limits: Limits) -> None:
        super().__init__(problem, limits)
        self.spread = self.loss.weights / np.sqrt(problem.precisions)
        self._pilot, self._is_unbiased, coef = pilot_noise(problem, limits)
        self._mixing = output_mixing(self.engine.slopes(coef) / np.sqrt(self.loss.weights))

    def derivatives(self, rng: np.random.Generator, count: int) -> Array:
        return self.spread * (self._mixing @ rng.standard_normal((count, *self.loss.targets.shape)))

    def level(self, quantile: Callable[[Any], float], rng: np.random.Generator, count: int) -> float:
        problem = self.problem
        if problem.penalty.is_in_noise_units and problem.standardize and problem.intercept:
            return 1 / math.sqrt(problem.observations)
        return super().level(quantile, rng, count)

    def scaled(self, level: float) -> tuple[float, float]:
        noise = self._pilot
        if not self._is_unbiased:
            noise = settled_noise(self.problem, level, self.limits, self._pilot, self.engine)
        return level * noise or 1.0, noise  # zero only if no column varies


class _Bootstrap(_Signs):
    """The multiplier bootstrap. Its first pilot is the empty model, whose residuals still hold the signal."""

    def __init__(self, problem: "Regression", limits: Limits) -> None:
        super().__init__(problem, limits)
        self._pilot = self.engine.empty.point

    def derivatives(self, rng: np.random.Generator, count: int) -> Array:
        slopes = self.engine.slopes(self.problem.dense(self._pilot)) / self.loss.weights * self.spread
        return slopes * rng.standard_normal((count, 1, slopes.shape[1]))

    def refine(self, level: float) -> bool:
        if level > _SETTLED * self._pilot.alpha:
            return False
        self._pilot = self.problem.solve(level, self.limits, self._pilot).point(0)
        return True


class _Dependent(_Bootstrap):
    """The pilot's residuals are whitened, given random signs, and made dependent again."""

    def derivatives(self, rng: np.random.Generator, count: int) -> Array:
        return self.problem.noise.redrawn(self.engine.slopes(self.problem.dense(self._pilot))[None], rng, count)
