"""The steps of a round of `lasso_walk`.

Each column of the working set has a slot, which it keeps until a likelier column takes it. So only the new columns'
rows of the Gram matrix are computed. The intercept has slot 0.
"""

from typing import NamedTuple

import numpy as np

from parsimon.numerics.cholesky import append_column
from parsimon.numerics.dense import gather_columns
from parsimon.penalties.l1.kernels import DAMPING, ActiveSet
from parsimon.runtime.jit import helper, kernel, plain_zero
from parsimon.runtime.types import Array, Indices

_LEAST_PRESSURE = 0.5
_TIGHT = 1 - 1e-9  # of its threshold: a column with a gradient past this takes part in the gaps
_MISSED = 1e3  # the pressure of a column that a round lacked is above this, and that of any other below
_AHEAD = 6  # points past a failure, whose missing columns join too


class Slots(NamedTuple):
    lines: Array  # the design as `Stored`, without its intercept
    are_rows: bool
    rows: Indices
    units: Array  # its shifts and its scales
    spreads: Array
    reciprocals: Array  # of the penalty's weights
    intercept: int
    columns: Array  # one for each slot
    column_of: Indices
    slot_of: Indices  # or -1
    pressure: Array  # of each column, at the next round's horizon
    takes_part: Indices  # 1 for a column that is nonzero or tight somewhere on the path
    one: Indices  # scratch, as the last is
    one_units: Array


@helper
def _gather(slots: Slots, column: int, slot: int) -> None:
    slots.one[0], slots.one_units[0, 0], slots.one_units[1, 0] = column, slots.units[0, column], slots.units[1, column]
    gather_columns(slots.lines, slots.are_rows, slots.rows, slots.one, slots.one_units, slots.columns[slot : slot + 1])


@kernel
def choose(slots: Slots, coef: Array, width: int, room: int, fresh: Indices) -> tuple[int, int, int]:
    """Returns the new width, how many slots it has listed in `fresh`, and how many coefficients are nonzero."""
    pressure, held, count = slots.pressure, 0, 0
    for slot in range(slots.intercept, width):
        pressure[slots.column_of[slot]] *= 1.05  # its products are already paid for
        if coef[slot] != 0:
            pressure[slots.column_of[slot]], held = np.inf, held + 1
    most, low, high, level = min(held + held // 2 + room, len(coef) - 1), 0.0, 4 * _MISSED, _LEAST_PRESSURE
    for _ in range(30):  # by bisection, a pressure that at most so many reach
        reaching = 0
        for j in range(len(pressure)):
            reaching += pressure[j] >= level
        low, high = (level, high) if reaching > most else (low, level)
        if reaching <= most and (level == _LEAST_PRESSURE or reaching >= 0.9 * most):
            break
        level = min(2 * low, (low + high) / 2)
    spare = slots.intercept
    for j in range(len(pressure)):
        if pressure[j] >= high and slots.slot_of[j] < 0:
            while spare < width and pressure[slots.column_of[spare]] >= high:
                spare += 1
            if spare == len(coef):
                break
            if spare < width:
                slots.slot_of[slots.column_of[spare]] = -1
            width, slots.column_of[spare], slots.slot_of[j] = max(width, spare + 1), j, spare
            _gather(slots, j, spare)
            fresh[count], count = spare, count + 1
    return width, count, held


@kernel
def factor(slots: Slots, state: ActiveSet, coef: Array, floor: float, free_floor: float) -> bool:
    """Make `state` that of these coefficients, under its Gram matrix. False if too many are nonzero."""
    size, z, column = plain_zero(), state.scratch[0], state.scratch[1]
    for j in range(len(coef)):
        is_free, square = j < slots.intercept, max(state.gram[j, j], 1e-300)
        state.l1[j] = 0.0 if is_free else 1 / slots.reciprocals[slots.column_of[j]]
        state.norms[j], state.diagonal[j], state.signs[j] = np.sqrt(square), DAMPING * square, np.sign(coef[j])
        state.slack[j] = state.norms[j] * (free_floor if is_free else floor)
        if coef[j] != 0:
            if size == len(state.factor):
                return False
            for i in range(size):
                column[i] = state.gram[j, state.order[i]]
            append_column(state.factor, size, column, square + state.diagonal[j], state.diagonal[j], z, z[0] * 0)
            state.order[size], size = j, size + 1
    state.order[-1] = size
    return True


@kernel
def screen(slots: Slots, coefs: Array, points: Array, basis: Array, errors: Array, products: Array) -> int:
    """How many leading points lacked no column. `pressure` is left with the columns that the next few lacked.

    `points` are the dual points over their alphas. The rest describe their curve, as in `screening`.
    """
    pressure, solved, column = slots.pressure, len(points), slots.columns[-1]
    for k in range(len(coefs)):
        for slot in range(slots.intercept, coefs.shape[1]):
            slots.takes_part[slots.column_of[slot]] |= coefs[k, slot] != 0
    for a in range(-1, len(products)):
        peak, line = 0.0, slots.spreads if a < 0 else products[a]
        for k in range(len(points)):
            peak = max(peak, errors[k] if a < 0 else abs(basis[k, a]))
        for j in range(len(pressure)):
            pressure[j] = (pressure[j] if a >= 0 else 0.0) + peak * abs(line[j])
    for j in range(len(pressure)):
        is_suspect, is_gathered, pressure[j] = not pressure[j] * slots.reciprocals[j] < _TIGHT, False, 0.0
        if not is_suspect or (slots.slot_of[j] >= 0 and slots.takes_part[j]):
            continue
        for k in range(min(len(points), solved + _AHEAD)):
            estimate = product = 0.0
            for a in range(len(products)):
                estimate += basis[k, a] * products[a, j]
            if (abs(estimate) + errors[k] * slots.spreads[j]) * slots.reciprocals[j] < _TIGHT:
                continue
            if not is_gathered:
                _gather(slots, j, len(slots.columns) - 1)
                is_gathered = True
            for i in range(len(column)):
                product += column[i] * points[k, i]
            if not abs(product) * slots.reciprocals[j] < _TIGHT:
                if slots.slot_of[j] >= 0:  # the solver has seen to it, and its gap will tell
                    slots.takes_part[j] = 1
                else:
                    solved, pressure[j] = min(solved, k), _MISSED * (2 - k / len(points))
                    pressure[j] += min(abs(product) * slots.reciprocals[j], 2.0)
                break
    return solved


@kernel
def look_ahead(slots: Slots, gradient: Array) -> None:
    """Raise each pressure to that of this gradient, at alpha 1."""
    for j in range(len(slots.pressure)):
        slots.pressure[j] = max(slots.pressure[j], min(abs(gradient[j]) * slots.reciprocals[j], _MISSED))
