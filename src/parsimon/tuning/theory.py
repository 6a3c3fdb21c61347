"""The rule "theory": the alpha that noise alone would pass only one time in twenty.

That is a quantile of the penalty's dual norm of the score, once the unpenalised directions are fitted. It holds chance
selections to 5% when there is no signal. With a signal, the shrunken fit can still draw in correlated columns.
"""

from typing import Any

import numpy as np

from parsimon.engine.solution import Limits
from parsimon.problems.base import Problem
from parsimon.runtime.randomness import generator
from parsimon.tuning.selection import Selection

_ONE_IN = 20
_DRAWS = (1999, 999, 399, 199, 99, 39, 19)  # one more is a multiple of 20
_OPERATIONS = 2e9  # for all the draws
_ROUNDS = 6


def _upper_quantile(values: Any) -> float:
    """A fresh draw passes it with a probability of exactly 1/20."""
    return float(np.sort(values)[-((len(values) + 1) // _ONE_IN)])


def choose_by_theory(problem: Problem, limits: Limits, random_state: Any) -> Selection:
    null, seed = problem.null_model(limits), int(generator(random_state).integers(2**63))
    count = next((count for count in _DRAWS if count * null.cost <= _OPERATIONS), _DRAWS[-1])
    for _ in range(_ROUNDS):
        level = null.level(_upper_quantile, np.random.default_rng(seed), count)
        if not null.refine(level):
            break
    alpha, noise = null.scaled(level)
    return Selection(problem.expecting(1), np.array([alpha]), noise=noise)
