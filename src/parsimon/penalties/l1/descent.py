"""Coordinate descent for weighted l1 and the elastic net.

Sparse columns are not centred, and the share that they all have in the intercept would make sweeps crawl. So each
coefficient moves together with the intercept, as if they were.
"""

from typing import NamedTuple

import numpy as np

from parsimon.numerics.operator import Operator, gradient_change, in_turn, move
from parsimon.penalties.bounds.box import UNBOUNDED, Box
from parsimon.quadratic.descent import Descent, DescentSolver
from parsimon.quadratic.model import Effort, Goal, Model
from parsimon.runtime.jit import kernel
from parsimon.runtime.types import Array

_RELAXATION, _PLAIN_SWEEPS = 1.2, 2  # after the first few sweeps, steps that go too far gain a third in speed
_LEAST_OWN = 1e-6  # of a column's curvature: what it keeps once centred, though it be constant


class _Columns(NamedTuple):
    curvatures: Array  # once centred
    l1: Array
    l2: Array
    slack: Array
    couplings: Array  # with the pivot
    pivot: int  # the unpenalised coefficient that follows the others, or -1


@kernel
def _sweep(
    operator: Operator, columns: _Columns, box: Box, coef: Array, start_gradient: Array, image: Array, alpha: float,
    accuracy: float, relaxation: float,
) -> float:  # fmt: skip
    pivot, couplings = columns.pivot, columns.couplings
    residual = owed = inverse = 0.0  # `owed` is the pivot's step, which is taken last
    if pivot >= 0:
        gradient, inverse = start_gradient[pivot] + gradient_change(operator, pivot, image), 1 / couplings[pivot]
        residual, owed = abs(gradient) / columns.slack[pivot], -gradient * inverse
    for at in range(len(coef)):
        j = in_turn(operator, at)
        if j == pivot:
            continue
        curvature, l1, slack = columns.curvatures[j] + alpha * columns.l2[j], alpha * columns.l1[j], columns.slack[j]
        gradient = start_gradient[j] + gradient_change(operator, j, image) + owed * couplings[j]
        free = columns.curvatures[j] * coef[j] - gradient
        target = 0.0
        if abs(free) > l1 + (slack if coef[j] == 0 else 0.0):
            target = (free - np.copysign(l1, free)) / curvature
        plain, further = target, coef[j] + relaxation * (target - coef[j])
        if further * target > 0:
            target = further
        if len(box.lower):
            plain, target = min(max(plain, box.lower[j]), box.upper[j]), min(max(target, box.lower[j]), box.upper[j])
            target = plain if plain == box.lower[j] or plain == box.upper[j] else target
        if target != coef[j]:
            residual = max(residual, abs(plain - coef[j]) * curvature / (accuracy * l1 + slack))
            move(operator, j, target - coef[j], image)
            owed -= (target - coef[j]) * couplings[j] * inverse
            coef[j] = target
    if pivot >= 0:
        move(operator, pivot, owed, image)
        coef[pivot] += owed
    return residual


class L1Descent(DescentSolver):
    def __init__(self, l1: Array, l2: Array, model: Model, goal: Goal, effort: Effort, box: Box) -> None:
        super().__init__(model, goal, effort)
        self._box, squares, couplings = box, model.norms**2, np.zeros(len(l1))
        is_free = l1 + l2 == 0
        if box is not UNBOUNDED:
            is_free &= np.isinf(box.lower) & np.isinf(box.upper)
        pivot = int(np.argmax(squares * is_free)) if (is_free & (squares > _LEAST_OWN * squares.max())).any() else -1
        if pivot >= 0:
            self.hessian.add_to(couplings, self.hessian.image(np.eye(1, len(l1), pivot)[0]))
            squares = np.maximum(squares - couplings**2 / couplings[pivot], _LEAST_OWN * squares)
        self._columns = _Columns(squares, l1, l2, goal.slack(model.norms, np.flatnonzero(l1 == 0)), couplings, pivot)

    def sweep(self, state: Descent) -> float:
        relaxation = 1.0 if state.sweeps < _PLAIN_SWEEPS else _RELAXATION
        return _sweep(
            self.hessian.operator, self._columns, self._box, state.coef, state.start_gradient, state.image, state.alpha,
            self.goal.accuracy, relaxation,
        )  # fmt: skip

    def penalty(self, coef: Array) -> float:
        if self._box is not UNBOUNDED and not np.array_equal(self._box.clip(coef), coef):
            return np.inf
        return float(np.abs(coef) @ self._columns.l1 + coef**2 @ self._columns.l2 / 2)
