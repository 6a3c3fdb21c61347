"""Estimates of the noise's standard deviation under least squares, also with more columns than rows."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from parsimon.engine.composite import Composite, Point
from parsimon.engine.path_loop import without_penalty
from parsimon.engine.solution import Limits
from parsimon.numerics.linalg import null_vectors
from parsimon.problems.base import NullModel, Problem
from parsimon.problems.grid import continue_grid, default_grid
from parsimon.runtime.threads import checkpoint
from parsimon.runtime.types import Array

_LARGEST_FULL_FIT = 1500  # columns
_SPARE_ROWS = 50  # with these, the full fit knows the noise to about a tenth
_PILOT_ALPHAS = 30
_PATIENCE = 5
_HEADROOM = 1.5
_PRICE = 0.8  # of the gain that the luckiest of all columns would make
_DECISIVE = 2.5  # times that gain
_ROUNDS = 30
_LEAST_NOISE = 1e-7  # of the empty model's: below it a fit cannot tell noise from rounding


def pilot_noise(problem: Any, limits: Limits) -> tuple[float, bool, Array]:
    """A first estimate, whether its square is unbiased, and the coefficients that it comes from.

    With rows to spare it is that of ordinary least squares. Else it is `RSS / (n - dimension)` at the fit that
    generalised cross-validation prefers.
    """
    engine, observations = problem.engine, problem.observations
    size, outputs, width = engine.objective.size, engine.loss.outputs, engine.units.width
    total, coef = observations * outputs, engine.empty.point.dense(size)

    def estimate(loss: float, dimension: float) -> float:
        loss = max(loss, _LEAST_NOISE**2 * engine.empty.scale)
        return math.sqrt(2 * loss * observations / max(total - dimension, 1))

    if width <= _LARGEST_FULL_FIT and size <= 2 * _LARGEST_FULL_FIT and observations - width >= _SPARE_ROWS:
        everything = without_penalty(engine).term.null
        fit = engine.refit(everything, coef[everything.coords])
        coef[everything.coords] = fit.values
        gram = engine.objective.restrict(everything.coords).model(fit.values).on(everything)
        return estimate(fit.loss, len(gram) - null_vectors(gram).shape[1]), True, coef

    grid = default_grid(problem, _PILOT_ALPHAS)
    best, noise, waited = math.inf, math.nan, 0
    for point in problem.walk(np.append(grid, continue_grid(grid, 2 * _PILOT_ALPHAS)), limits, 3):
        trial = point.dense(size)
        dimension, loss = problem.candidate(point).dimension, engine.measure(trial)[0]
        if dimension > max(0.6 * total, engine.term.null.dimension) and best < math.inf:
            break
        waited += 1
        if (score := loss / max(total - dimension, 1) ** 2) < best:
            best, noise, waited, coef = score, estimate(loss, dimension), 0, trial
        if waited > _PATIENCE:
            break
    return noise, False, coef


def _pruned(engine: Composite, coef: Array, price: float) -> tuple[float, int]:
    """The loss that a refit gives up by dropping coefficients that gain less than `price`, and how many it drops.

    Each was the luckiest of many, so it takes far more than one degree of freedom's share of the noise.
    """
    face = engine.term.face(coef)
    coords = face.subspace.coords
    if not (face.is_flat and face.subspace.basis is None and len(coords)):
        return 0.0, 0
    restriction = engine.objective.restrict(coords)
    gram = restriction.model(coef[coords]).gram
    if null_vectors(gram).size:
        return 0.0, 0
    inverse, is_held = np.linalg.inv(gram), np.isin(coords, engine.term.free)
    values, lost, count = coef[coords] - inverse @ restriction.evaluate(coef[coords])[1], 0.0, 0
    while (gains := np.where(is_held, np.inf, values**2 / (2 * inverse.diagonal() + is_held))).min() < price:
        column = inverse[j := gains.argmin()].copy()
        values, inverse = values - column * values[j] / column[j], inverse - np.outer(column, column / column[j])
        lost, count, is_held[j] = lost + gains[j], count + 1, True
    return lost, count


def settled_noise(
    problem: Problem, unit: float, limits: Limits, pilot: float = math.inf, engine: Composite | None = None
) -> float:
    """The noise that the refit of the structure at `alpha = unit * noise` returns. Its `engine` allows pruning.

    A structure that misses weak signals inflates the estimate, which then misses more. So it may not go far above the
    pilot's.
    """
    point: Point | None = None
    rows = problem.observations
    values = rows * problem.data.y.shape[1]

    def refit_noise(alpha: float, noise: float) -> float:
        nonlocal point
        point = problem.solve(alpha, limits, point).point(0)
        _, dimension, deviance = problem.candidate(point)
        if dimension > problem.largest_dimension:
            return math.nan
        loss = math.exp(deviance() / values)
        if engine is not None:
            price = _PRICE * math.log(problem.parameters + 1) * noise**2 / rows
            lost, dropped = _pruned(engine, point.dense(engine.objective.size), price)
            loss, dimension = loss + lost, dimension - dropped
        return math.sqrt(2 * loss * rows / max(values - dimension, 1))

    empty = refit_noise(problem.top_alpha() or 1.0, 0.0)
    noise, least = min(pilot, empty), _LEAST_NOISE * empty
    for _ in range(_ROUNDS):
        if math.isnan(found := refit_noise(unit * noise or 1.0, noise)):
            break
        noise, last = min(max(found, least), _HEADROOM * pilot), noise
        if abs(noise - last) <= 0.01 * last:
            break
    # A lucky column lowers the estimate, and so keeps itself in. An empty model that also holds must be well beaten.
    is_marginal = noise > empty * math.exp(-_DECISIVE * math.log(problem.parameters + 1) / values)
    return empty if is_marginal and unit * empty >= problem.top_alpha() else noise


def output_mixing(residuals: Array) -> Array:
    """A root of the outputs' covariance, scaled to a mean variance of 1. With few rows, of its diagonal alone."""
    outputs, rows = residuals.shape
    if not residuals.any():
        return np.eye(outputs)
    covariance = residuals @ residuals.T
    covariance = covariance if rows >= 10 * outputs else np.diag(covariance.diagonal())
    values, vectors = np.linalg.eigh(covariance * outputs / covariance.trace())
    return vectors * np.sqrt(np.maximum(values, 0)) @ vectors.T


class WhiteNoise(NullModel):
    """Gaussian noise of standard deviation 1 in place of y. `noise` gives the real one, for a level."""

    def __init__(self, problem: Problem, precisions: Array, cost: float, noise: Callable[[float], float]) -> None:
        self._problem, self.cost, self._noise = problem, cost, noise
        self._spread = np.where(precisions > 0, precisions, np.inf) ** -0.5

    def alphas(self, rng: np.random.Generator, count: int) -> list[float]:
        def draw() -> float:
            checkpoint()
            y = self._spread * rng.standard_normal(len(self._spread))
            return replace(self._problem, data=replace(self._problem.data, targets=y[:, None])).top_alpha()

        return [draw() for _ in range(count)]

    def scaled(self, level: float) -> tuple[float, float]:
        noise = self._noise(level)
        return level * noise, noise
