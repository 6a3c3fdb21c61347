"""Scores for the rules for alpha that ties and gross outliers do not mislead. The fits themselves are unchanged."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from parsimon.engine.composite import Composite, Point
from parsimon.engine.objective import Objective
from parsimon.engine.row_objective import RowObjective
from parsimon.engine.solution import Stretch
from parsimon.losses.absolute import Absolute
from parsimon.losses.squared import Squared
from parsimon.numerics.subspace import Subspace
from parsimon.penalties.differences.noise import least_variance
from parsimon.problems.regression import RegressionFitter
from parsimon.problems.study import Candidate, HeldOut
from parsimon.runtime.types import Array

_RESOLUTION = 1e-9  # of the empty model's loss: what a refit under absolute loss can tell from zero


def absolute_held_out(objective: Objective, stretch: Stretch) -> HeldOut:
    assert isinstance(objective, RowObjective) and isinstance(objective.loss, Absolute)
    loss, eta = objective.loss, objective.design.predict(stretch.coords, stretch.coefs)
    return HeldOut(loss.evaluate(eta)[0], loss.capped(eta))


class AbsoluteFitter(RegressionFitter):
    """The deviance is the log of the loss, in which one outlier would drown every gain. So outliers are capped."""

    @cached_property
    def _untied(self) -> Composite:
        """Among ties, chance moves a median by a whole step, and gains far more than a parameter's price."""
        problem = self.problem
        assert isinstance(problem.objective, RowObjective) and isinstance(problem.loss, Absolute)
        loss = problem.loss.untied()
        return replace(problem, objective=RowObjective(problem.objective.design, loss), loss=loss)

    def _deviance(self, loss: float) -> float:
        return self.problem.loss.deviance(max(loss, _RESOLUTION * self.problem.typical_loss), self.observations)

    def _least_on(self, subspace: Subspace, start: Array) -> float:
        coef = np.zeros(self.problem.objective.size)
        coef[subspace.coords] = self._untied.refit(subspace, start, self.problem.empty.scale).values
        return self._untied.capped_loss(coef)


class AbsoluteSignalFitter(AbsoluteFitter):
    @cached_property
    def _outlier_alpha(self) -> float:
        """Below it, a lone point pulls the fit all the way to itself, however far out it lies."""
        size, loss = self.problem.objective.size, self.problem.loss
        some = np.linspace(0, size - 1, 9).astype(int)[1:-1]
        price = max(self.problem.term.value(np.eye(1, size, j)[0]) for j in some.tolist())
        return float(np.median(loss.weights) / price) if price else 0.0

    def candidate(self, point: Point) -> Candidate:
        """Among ties, the fit through every point has few pieces. It counts as the saturated fit that it is."""
        candidate = super().candidate(point)
        if point.alpha < min(self._outlier_alpha, self.top_alpha()):
            return candidate._replace(key=None, dimension=self.problem.objective.size)
        return candidate


class SquaredSignalFitter(RegressionFitter):
    """Least squares on a signal that has no direct solver, such as one with several outputs."""

    @cached_property
    def _floor(self) -> float:
        return sum(map(least_variance, self.problem.loss.targets)) / 2

    def _deviance(self, loss: float) -> float:
        if not self._floor:
            return super()._deviance(loss)
        return Squared.deviance_of(loss, self.observations * self.problem.loss.outputs, self._floor)
