"""The rule "theory": the alpha that noise alone would pass only one time in twenty.

That is a quantile of the penalty's dual norm of the score, once the unpenalised directions are fitted. It holds chance
selections to 5% when there is no signal. With a signal, the shrunken fit can still draw in correlated columns.
"""

import math
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from parsimon.engine.composite import Composite, Point
from parsimon.engine.row_objective import RowObjective
from parsimon.engine.solution import Limits
from parsimon.numerics.linalg import solve_semidefinite
from parsimon.penalties.constraints.term import ConstrainedTerm
from parsimon.penalties.l1.term import L1Term
from parsimon.penalties.owl.penalty import SLOPE
from parsimon.problems.completion import CompletionStudy
from parsimon.problems.regression import RegressionFitter
from parsimon.problems.signal import SignalStudy
from parsimon.problems.study import Study
from parsimon.problems.task import Task
from parsimon.runtime.randomness import generator
from parsimon.runtime.threads import checkpoint, slices
from parsimon.runtime.types import Array
from parsimon.tuning.theory_noise import output_mixing, pilot_noise, settled_noise, signal_noise

_CHUNK_ENTRIES = 2**22
_ROUNDS = 6
_UNEVEN = 2.0  # the largest scale of a column over the median


class TheoryAlpha(NamedTuple):
    alpha: float
    noise: float | None  # under least squares, the estimate of its standard deviation


def draw_count(cost: float) -> int:
    """How many draws to make, if each costs about this many operations. One more is a multiple of 20."""
    return next((count for count in (1999, 999, 399, 199, 99, 39) if count * cost <= 2e9), 19)


def upper_quantile(values: Any) -> float:
    """A fresh draw passes it with a probability of exactly 1/20, for any count from `draw_count`."""
    return float(np.sort(values)[-((len(values) + 1) // 20)])


def theory_alpha(study: Study, limits: Limits, random_state: Any) -> TheoryAlpha:
    rng = generator(random_state)
    if isinstance(study, Task):
        return _with_design(study, limits, rng)
    if not isinstance(study, SignalStudy | CompletionStudy):
        raise ValueError("alpha='theory' needs the rows of the data, but a custom loss holds its own. Give a number.")
    unit = _unit_alpha(study, rng)
    if isinstance(study, SignalStudy):
        noise = signal_noise(study)
    else:
        noise = settled_noise(study.fitter(), study.observations, unit, limits)
    return TheoryAlpha(unit * noise, noise)


def _unit_alpha(study: SignalStudy | CompletionStudy, rng: np.random.Generator) -> float:
    """The quantile of the least alpha that gives the empty model, for pure noise of standard deviation 1."""
    weights, size = study.weights, len(study.y)
    spread = np.where(weights > 0, study.precisions, np.inf) ** -0.5

    def draw() -> float:
        checkpoint()
        noise = spread * rng.standard_normal(size)
        if isinstance(study, SignalStudy):
            return SignalStudy(noise, weights, study.found, study.intercept, study.shape).fitter().top_alpha()
        shape = study.shape[0], study.shape[1]
        return CompletionStudy(study.at, noise, weights, shape, study.intercept).fitter().top_alpha()

    is_chain = isinstance(study, SignalStudy) and study.found.structure.rows < size
    return upper_quantile([draw() for _ in range(draw_count(2e6 + size * (200 if is_chain else 10_000)))])


def _with_design(task: Task, limits: Limits, rng: np.random.Generator) -> TheoryAlpha:
    problem = task.problem(task.rows)
    bare = problem.term.inner if isinstance(problem.term, ConstrainedTerm) else problem.term
    if isinstance(bare, L1Term) and not bare.ratio:
        raise ValueError("alpha='theory' needs a penalty that selects, but l1_ratio=0 is a ridge. Use 'cv'.")
    loss, fitter = problem.loss, RegressionFitter(problem, task.names, task.observations)
    if not (problem.empty.scale and problem.term.count):  # every alpha gives the same fit
        return TheoryAlpha(1.0, 0.0 if loss.is_quadratic and problem.term.count else None)
    # Of each row's derivative. Other losses than least squares bring their own residuals, or need only the signs.
    spread = loss.weights / np.sqrt(task.precisions[task.rows] if loss.is_quadratic else task.counts)
    seed = int(rng.integers(2**63))

    def level(draw: Callable[[np.random.Generator, int], Array]) -> float:
        return _score_level(task, problem, draw, np.random.default_rng(seed))

    if not loss.is_smooth:  # the signs of the residuals are fair coins, whatever the noise
        return TheoryAlpha(level(lambda rng, k: spread * rng.choice([-1.0, 1.0], (k, *loss.targets.shape))), None)
    if loss.is_quadratic:
        pilot, is_unbiased, coef = pilot_noise(fitter, task.observations, limits)
        mixing = output_mixing(derivatives(problem, coef) / np.sqrt(loss.weights))
        if isinstance(task.penalty, SLOPE) and task.standardize and task.intercept:
            unit = 1 / math.sqrt(task.observations)
        else:
            unit = level(lambda rng, k: spread * (mixing @ rng.standard_normal((k, *loss.targets.shape))))
        noise = pilot if is_unbiased else settled_noise(fitter, task.observations * loss.outputs, unit, limits, pilot)
        return TheoryAlpha(unit * noise or 1.0, noise)  # zero only if no column varies

    # The multiplier bootstrap. Its first pilot is the empty model, whose residuals still hold the signal.
    point: Point = problem.empty.point
    for _ in range(_ROUNDS):
        pulls = derivatives(problem, point.dense(problem.objective.size)) / loss.weights * spread
        alpha = level(partial(_multiplied, pulls))
        if alpha > 0.95 * point.alpha:
            break
        (stretch,) = fitter.solve(np.array([alpha]), limits, point)
        point = stretch.point(0)
    return TheoryAlpha(alpha, None)


def _multiplied(pulls: Array, rng: np.random.Generator, count: int) -> Array:
    return pulls * rng.standard_normal((count, 1, pulls.shape[1]))


def derivatives(problem: Composite, coef: Array) -> Array:
    """Of the loss in each row's predictors: (outputs, rows)."""
    assert isinstance(problem.objective, RowObjective)
    return problem.loss.evaluate(problem.objective.predict(coef))[1][0]


def _score_level(
    task: Task, problem: Composite, draw: Callable[[np.random.Generator, int], Array], rng: np.random.Generator
) -> float:
    """The quantile of the dual norm over draws of the derivatives. For SLOPE, a gradient entry's standard deviation."""
    assert isinstance(problem.objective, RowObjective)
    design, term, size, null = problem.objective.design, problem.term.fresh(), problem.objective.size, problem.term.null
    empty = problem.empty.point.dense(size)
    if null.dimension:
        basis = null.expand(np.eye(null.dimension)).T
        coupling = design.hessian_times(null.coords, problem.objective.curvature(empty), basis)
        hessian = null.reduce(coupling[:, null.coords].T)
    cost = task.matrix.entries * problem.loss.outputs * (1 if task.matrix.is_sparse else 0.1) + 30 * len(task.rows)
    cost += 2e7 + 5e3 * size if term.needs_multipliers else 1e6 + 1e3 * size if term.is_whole else 20 * size
    count, squares, norms = draw_count(cost), np.zeros(size), []
    for part in slices(count, _CHUNK_ENTRIES // (size + problem.loss.targets.size)):
        gradients = design.correlate(draw(rng, part.stop - part.start))
        if null.dimension:
            gradients -= solve_semidefinite(hessian, null.reduce(gradients[:, null.coords].T)).T @ coupling
        if isinstance(task.penalty, SLOPE):
            squares += np.einsum("kj,kj->j", gradients, gradients) / count
        elif term.needs_multipliers:
            for gradient in gradients:
                alpha, is_least = term.empty_alpha(gradient)
                norms.append(alpha if is_least else min(alpha, term.face(empty).gauge(-gradient)))
        else:
            norms += term.dual_norm(gradients).tolist()
    if not isinstance(task.penalty, SLOPE):
        return upper_quantile(norms)
    squares = np.delete(squares, term.free)
    if not task.standardize and squares.max() > _UNEVEN**2 * np.median(squares):
        message = "The columns differ in scale, so SLOPE's q is not a false discovery rate. Use standardize=True."
        warnings.warn(message, stacklevel=2)
    return math.sqrt(squares.mean())
