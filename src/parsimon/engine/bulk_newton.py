"""Proximal Newton at all the alphas of a stretch at once, where a pass over the rows costs the same for many points.

One model gives a first guess at each. After that, each pass takes a step at every alpha that is not yet solved.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from parsimon.numerics.tolerances import OBJECTIVE_ROUNDING
from parsimon.penalties.base import Term
from parsimon.quadratic.model import Effort, Goal, Model
from parsimon.runtime.types import Array

# At several points, in one pass: the loss, its gradient, and the Hessian there or at a neighbour.
Expansions = Callable[[Array], Iterator[tuple[float, Array, Model]]]

_MOST_PASSES = 30
_BEST_RATE = 0.05  # a step is not trusted to leave less of the residual than this


@dataclass
class _Descent:
    alpha: float
    coef: Array  # to be evaluated
    known: Array  # the best point so far
    objective: float  # there
    residual: float = math.inf  # before the last step
    is_solved: bool = False


def follow_in_bulk(
    expand: Expansions, term: Term, start: Array, alphas: Array, goal: Goal, effort: Effort
) -> tuple[Array, Array] | None:
    """The solutions at the first few alphas, and the columns' norms. None if not even the first was solved."""
    ((loss, gradient, model),) = expand(start[None])
    solver, coef, gradient, descents = term.solver(model, goal, effort), start.copy(), gradient.copy(), []
    for alpha in alphas.tolist():
        solver.solve(coef, gradient, alpha, None)
        descents.append(_Descent(alpha, coef.copy(), start, loss + alpha * term.value(start)))
        if np.count_nonzero(coef) > goal.most_nonzero:
            break
    for _ in range(min(_MOST_PASSES, goal.max_steps)):
        if not (unsolved := [descent for descent in descents if not descent.is_solved]):
            break
        effort.steps += 1
        expansions = expand(np.array([descent.coef for descent in unsolved]))
        for descent, (loss, gradient, near) in zip(unsolved, expansions, strict=True):
            objective = loss + descent.alpha * term.value(descent.coef)
            if not objective <= descent.objective * (1 + OBJECTIVE_ROUNDING):
                descent.coef, descent.residual = (descent.coef + descent.known) / 2, math.inf
                continue
            descent.known, descent.objective, model = descent.coef.copy(), objective, near
            residual = term.solver(model, goal, effort).solve(descent.coef, gradient.copy(), descent.alpha, None)
            rate = max(residual / descent.residual, _BEST_RATE) if descent.residual < math.inf else 1.0
            descent.residual, descent.is_solved = residual, residual * min(rate, 1) <= 1
    count = next((i for i, descent in enumerate(descents) if not descent.is_solved), len(descents))
    return (np.array([descent.coef for descent in descents[:count]]), model.norms) if count else None
