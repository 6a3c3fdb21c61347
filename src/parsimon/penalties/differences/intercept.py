"""A signal with an unpenalised level added to it, for penalties that leave no constant free."""

from typing import Any

from scipy.optimize import brentq

from parsimon.penalties.differences.structure import SignalFit, Structure, weights_or_ones
from parsimon.runtime.types import Array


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
    return fit._replace(gap=fit.gap + abs(slope) * (high - low)), float(level)
