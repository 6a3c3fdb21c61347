"""Estimates of the noise's standard deviation under least squares, also with more columns than rows."""

import math

import numpy as np
import scipy.sparse as sp

from parsimon.engine.composite import Composite, Point
from parsimon.engine.path_loop import without_penalty
from parsimon.engine.solution import Limits
from parsimon.numerics.linalg import null_vectors
from parsimon.penalties.differences.noise import noise_level
from parsimon.penalties.fused.chain import Chain
from parsimon.penalties.trend.spline import Spline
from parsimon.problems.regression import RegressionFitter
from parsimon.problems.signal import SignalStudy
from parsimon.problems.study import Fitter
from parsimon.runtime.types import Array
from parsimon.tuning.grid import continue_grid, default_grid

_LARGEST_FULL_FIT = 1500  # columns
_SPARE_ROWS = 50  # with these, the full fit knows the noise to about a tenth
_PILOT_ALPHAS = 30
_PATIENCE = 5
_HEADROOM = 1.5
_PRICE = 0.8  # of the gain that the luckiest of all columns would make
_DECISIVE = 2.5  # times that gain
_ROUNDS = 30
_LEAST_NOISE = 1e-7  # of the empty model's: below it a fit cannot tell noise from rounding


def pilot_noise(fitter: RegressionFitter, observations: float, limits: Limits) -> tuple[float, bool, Array]:
    """A first estimate, whether its square is unbiased, and the coefficients that it comes from.

    With rows to spare it is that of ordinary least squares. Else it is `RSS / (n - dimension)` at the fit that
    generalised cross-validation prefers.
    """
    problem = fitter.problem
    size, outputs, width = problem.objective.size, problem.loss.outputs, problem.units.width
    total, coef = observations * outputs, problem.empty.point.dense(size)

    def estimate(loss: float, dimension: float) -> float:
        loss = max(loss, _LEAST_NOISE**2 * problem.empty.scale)
        return math.sqrt(2 * loss * observations / max(total - dimension, 1))

    if width <= _LARGEST_FULL_FIT and size <= 2 * _LARGEST_FULL_FIT and observations - width >= _SPARE_ROWS:
        everything = without_penalty(problem).term.null
        fit = problem.refit(everything, coef[everything.coords])
        coef[everything.coords] = fit.values
        gram = problem.objective.restrict(everything.coords).model(fit.values).on(everything)
        return estimate(fit.loss, len(gram) - null_vectors(gram).shape[1]), True, coef

    grid = default_grid(fitter, _PILOT_ALPHAS)
    best, noise, waited, point = math.inf, math.nan, 0, None
    for part in np.array_split(np.append(grid, continue_grid(grid, 2 * _PILOT_ALPHAS)), _PILOT_ALPHAS):
        for stretch in fitter.solve(part, limits, point):
            for point in map(stretch.point, range(len(stretch.alphas))):
                dimension, loss = fitter.candidate(point).dimension, problem.measure(trial := point.dense(size))[0]
                is_saturated = dimension > max(0.6 * total, problem.term.null.dimension) and best < math.inf
                waited += 1
                if not is_saturated and (score := loss / max(total - dimension, 1) ** 2) < best:
                    best, noise, waited, coef = score, estimate(loss, dimension), 0, trial
                if is_saturated or waited > _PATIENCE:
                    return noise, False, coef
    return noise, False, coef


def _pruned(problem: Composite, coef: Array, price: float) -> tuple[float, int]:
    """The loss that a refit gives up by dropping coefficients that gain less than `price`, and how many it drops.

    Each was the luckiest of many, so it takes far more than one degree of freedom's share of the noise.
    """
    face = problem.term.face(coef)
    coords = face.subspace.coords
    if not (face.is_flat and face.subspace.basis is None and len(coords)):
        return 0.0, 0
    restriction = problem.objective.restrict(coords)
    gram = restriction.model(coef[coords]).gram
    if null_vectors(gram).size:
        return 0.0, 0
    inverse, is_held = np.linalg.inv(gram), np.isin(coords, problem.term.free)
    values, lost, count = coef[coords] - inverse @ restriction.evaluate(coef[coords])[1], 0.0, 0
    while (gains := np.where(is_held, np.inf, values**2 / (2 * inverse.diagonal() + is_held))).min() < price:
        column = inverse[j := gains.argmin()].copy()
        values, inverse = values - column * values[j] / column[j], inverse - np.outer(column, column / column[j])
        lost, count, is_held[j] = lost + gains[j], count + 1, True
    return lost, count


def settled_noise(fitter: Fitter, values: float, unit: float, limits: Limits, pilot: float = math.inf) -> float:
    """The noise that the refit of the structure at `alpha = unit * noise` returns. `values` counts the entries of y.

    A structure that misses weak signals inflates the estimate, which then misses more. So it may not go far above the
    pilot's.
    """
    point: Point | None = None

    def refit_noise(alpha: float, noise: float) -> float:
        nonlocal point
        (stretch,) = fitter.solve(np.array([alpha]), limits, point)
        _, dimension, deviance = fitter.candidate(point := stretch.point(0))
        if dimension > fitter.largest_dimension:
            return math.nan
        loss, rows = math.exp(deviance() / values), values
        if isinstance(fitter, RegressionFitter):
            problem, rows = fitter.problem, values / fitter.problem.loss.outputs
            price = _PRICE * math.log(fitter.parameters + 1) * noise**2 / rows
            lost, dropped = _pruned(problem, point.dense(problem.objective.size), price)
            loss, dimension = loss + lost, dimension - dropped
        return math.sqrt(2 * loss * rows / max(values - dimension, 1))

    empty = refit_noise(fitter.top_alpha() or 1.0, 0.0)
    noise, least = min(pilot, empty), _LEAST_NOISE * empty
    for _ in range(_ROUNDS):
        if math.isnan(found := refit_noise(unit * noise or 1.0, noise)):
            break
        noise, last = min(max(found, least), _HEADROOM * pilot), noise
        if abs(noise - last) <= 0.01 * last:
            break
    # A lucky column lowers the estimate, and so keeps itself in. An empty model that also holds must be well beaten.
    is_marginal = noise > empty * math.exp(-_DECISIVE * math.log(fitter.parameters + 1) / values)
    return empty if is_marginal and unit * empty >= fitter.top_alpha() else noise


def output_mixing(residuals: Array) -> Array:
    """A root of the outputs' covariance, scaled to a mean variance of 1. With few rows, of its diagonal alone."""
    outputs, rows = residuals.shape
    if not residuals.any():
        return np.eye(outputs)
    covariance = residuals @ residuals.T
    covariance = covariance if rows >= 10 * outputs else np.diag(covariance.diagonal())
    values, vectors = np.linalg.eigh(covariance * outputs / covariance.trace())
    return vectors * np.sqrt(np.maximum(values, 0)) @ vectors.T


def signal_noise(study: SignalStudy) -> float:
    """From the differences between neighbours."""
    fitter, structure = study.tester(), study.found.structure
    weights = np.ones(len(fitter.y)) if fitter.weights is None else fitter.weights
    seen = np.flatnonzero(weights)
    if isinstance(structure, Spline | Chain):  # differences step over the missing points
        order = structure.order if isinstance(structure, Spline) else 0
        if len(seen) < order + 2:
            raise ValueError(f"alpha='theory' needs at least {order + 2} observed points to estimate the noise.")
        matrix = (Spline(structure.x[seen], order) if isinstance(structure, Spline) else Chain(len(seen))).matrix
    else:
        matrix = sp.csr_array(structure.matrix[:, seen])
        matrix = matrix[np.diff(matrix.indptr) == 2]
        if not matrix.shape[0]:
            raise ValueError("alpha='theory' needs two observed neighbours to estimate the noise.")
    variances = (matrix * matrix) @ (1 / weights[seen])
    return noise_level(matrix @ fitter.y[seen] / np.sqrt(variances), fitter.y[seen] * np.sqrt(weights[seen]))
