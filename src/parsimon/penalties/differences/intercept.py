"""A signal with an unpenalised level added to it, for penalties that leave no constant free."""

from typing import Any

import numpy as np
from scipy.optimize import brentq

from parsimon.penalties.differences.structure import SignalFit, Structure, weights_or_ones
from parsimon.penalties.fused.taut_string import TIE
from parsimon.runtime.types import Array


def _tied(values: Array, rounding: float) -> Array:
    values = np.where(np.abs(values) > rounding, values, 0.0)
    levels = np.unique(values)
    levels = levels[np.diff(levels, prepend=-np.inf) > rounding]
    return levels[levels.searchsorted(values, "right") - 1]


def solve_with_intercept(
    structure: Structure, y: Array, weights: Array | None, strength: float, tolerance: float, warm: Any,
    has_intercept: bool, max_iter: int = 1000,
) -> tuple[SignalFit, float]:  # fmt: skip
    if not has_intercept:
        return structure.solve(y, weights, strength, tolerance, max_iter, warm), 0.0
    masses = weights_or_ones(weights, len(y))
    low, high = y[masses > 0].min(), y[masses > 0].max()

    def at(level: float) -> tuple[SignalFit, float]:
        fit = structure.solve(y - level, weights, strength, tolerance / 2, max_iter, warm)
        return fit, float(masses @ (y - level - fit.values))

    is_bracket = at(low)[1] > 0 > at(high)[1]
    level = brentq(lambda level: at(level)[1], low, high, xtol=1e-15 * (high - low)) if is_bracket else low
    fit, slope = at(level)
    # The structure saw `y - level`, and so could not allow for the rounding of y itself.
    values = _tied(fit.values, TIE * max(abs(low), abs(high)))
    return fit._replace(values=values, gap=fit.gap + abs(slope) * (high - low)), float(level)
