"""A problem with a design, as paths and alpha rules see it."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from parsimon.engine.composite import Composite, Point
from parsimon.engine.objective import Objective
from parsimon.engine.path_loop import least_alpha, solve_path, without_penalty
from parsimon.engine.reach import Reach, holding
from parsimon.engine.solution import Limits, Stretch
from parsimon.numerics.subspace import Subspace
from parsimon.penalties.nuclear.solver import ManyOutputs
from parsimon.penalties.nuclear.term import NuclearFace, NuclearTerm
from parsimon.problems.study import Candidate, Fitter, HeldOut, Solution
from parsimon.runtime.progress import Progress
from parsimon.runtime.types import Array, Indices, Mask

_LARGEST_REFIT = 2000
_LARGEST_FULL_FIT = 600
_ROWS_TO_STOP_EARLY = 300
_FEW_COLUMNS = 50  # with fewer a deep grid is cheap, so that its end need not depend on how the rows are counted
_OVERFITTED = 4.0  # held-out loss over training loss: in least squares, half as many parameters as rows


def _place(indices: Indices, values: Array, out: Array) -> None:
    out.reshape(-1)[indices] = values


def losses_along(objective: Objective, stretch: Stretch) -> Array:
    used = stretch.coefs.any(axis=0)
    return objective.restrict(stretch.coords[used]).values(stretch.coefs[:, used])


def held_out_along(objective: Objective, stretch: Stretch) -> HeldOut:
    return HeldOut(losses_along(objective, stretch))


class RegressionFitter(Fitter):
    def __init__(self, problem: Composite, names: Sequence[Any], observations: float) -> None:
        self.problem, self._names, self.observations = problem, names, observations
        self.parameters = problem.term.count
        is_wide = problem.units.features >= max(observations, _FEW_COLUMNS)
        self.depth = (1e-2 if is_wide else 1e-3) * (1 if problem.term.empties else 1e-3)
        self.depth *= problem.term.extra_depth
        self._reach = Reach(problem, observations, 1e-2 if is_wide else 1e-3)

    @cached_property
    def largest_dimension(self) -> float:  # type: ignore[override]
        problem = self.problem
        half = min(self.observations / 2, len(problem.loss.weights) - 1) * problem.loss.outputs
        return max(half if self._many_outputs else min(half, _LARGEST_REFIT), problem.term.null.dimension)

    @cached_property
    def _many_outputs(self) -> ManyOutputs | None:
        """Under the nuclear norm, multivariate least squares has its refit in closed form."""
        problem, size = self.problem, self.problem.objective.size
        if not (isinstance(problem.term, NuclearTerm) and problem.loss.is_quadratic and problem.loss.outputs > 1):
            return None
        restriction, zero = problem.objective.restrict(np.arange(size)), np.zeros(size)
        return ManyOutputs(restriction.model(zero), problem.term.shape, zero, restriction.evaluate(zero)[1])

    def top_alpha(self) -> float:
        return least_alpha(self.problem)

    def alpha_max(self) -> float:
        return self.top_alpha() if self.problem.term.empties or not self.problem.empty.scale else np.inf

    def solve(
        self, alphas: Array, limits: Limits, start: Point | None = None, progress: Progress | None = None
    ) -> Iterator[Stretch]:
        return solve_path(self.problem, alphas, limits, start, progress)

    def falls_short(self, stretch: Stretch) -> bool:
        problem, point = self.problem, stretch.point(-1)
        if not (problem.empty.scale and problem.term.count):
            return False
        dimension = problem.term.face(point.dense(problem.objective.size)).subspace.dimension
        is_saturated = 2 * dimension > self.observations * problem.loss.outputs
        if is_saturated and problem.term.empties and problem.units.features >= self.observations:
            return False
        dual = None if stretch.dual is None else stretch.dual[None]
        return self._reach.falls_short(point, dual, may_refit=not is_saturated and dimension <= _LARGEST_REFIT)

    def overfitted(self, stretch: Stretch, held_out: Array) -> Mask:
        # With fewer columns than rows the noise runs out of them, and a faint signal may still enter after that.
        # With few rows, the held-out loss can rise by chance before a dense truth is found.
        if not self.problem.objective.is_wide or self.observations < _ROWS_TO_STOP_EARLY:
            return super().overfitted(stretch, held_out)
        return _OVERFITTED * losses_along(self.problem.objective, stretch) < held_out

    def _deviance(self, loss: float) -> float:
        problem = self.problem
        rounding = max(problem.objective.resolution, 1e-20) * 100
        return problem.loss.deviance(max(loss, rounding * problem.empty.scale), self.observations)

    def _least_on(self, subspace: Subspace, start: Array) -> float:
        return self.problem.refit(subspace, start).loss

    def _refit(self, subspace: Subspace, coef: Array) -> float:
        subspace = holding(subspace, coef)
        return self._deviance(self._least_on(subspace, coef[subspace.coords]))

    def candidate(self, point: Point) -> Candidate:
        face = self.problem.term.face(coef := point.dense(self.problem.objective.size))
        key = face.pattern if face.is_fixed else None
        if isinstance(face, NuclearFace) and (closed := self._many_outputs):
            loss = self.problem.empty.scale - closed.refit_gain(face.factors)
            return Candidate(key, face.subspace.dimension, lambda: self._deviance(loss))
        return Candidate(key, face.subspace.dimension, lambda: self._refit(face.subspace, coef))

    def least_deviance(self) -> float:
        size = self.problem.objective.size
        if size > min(self.largest_dimension, _LARGEST_FULL_FIT):
            return self._deviance(0.0)
        return self._refit(without_penalty(self.problem).term.null, self.problem.empty.point.dense(size))

    def export(self, stretch: Stretch) -> list[Solution]:
        indices, slopes, intercepts = self.problem.to_user(stretch.coords, stretch.coefs)
        indices, slopes = self.problem.add_copies(indices, slopes)
        return [Solution(partial(_place, indices, row), level) for row, level in zip(slopes, intercepts, strict=True)]

    def describe(self, point: Point) -> Any:
        problem = self.problem
        return problem.term.face(point.dense(problem.objective.size)).describe(problem.features, self._names)
