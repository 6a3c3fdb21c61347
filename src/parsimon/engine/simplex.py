"""A loss with kinks plus a weighted l1 norm, by the simplex method. Alpha changes only the costs, so it restarts warm.

Each residual and each coefficient is a term with a kink at zero. A tall problem keeps only the rows near the fit, and
sums those above it into one row and those below into another (Portnoy and Koenker). Summing can only lower the loss,
and does not while their residuals keep their signs: a solution at which they do solves the whole problem.
"""

import math

import numpy as np
from scipy.linalg import lapack

from parsimon.data.block import Block
from parsimon.engine.tableau import WORK_VECTORS, Tableau, descend
from parsimon.losses.base import Loss
from parsimon.losses.robust import typical_size
from parsimon.numerics.tolerances import ROOT_TINY
from parsimon.quadratic.model import Effort, Goal
from parsimon.runtime.threads import checkpoint
from parsimon.runtime.types import Array, Indices, Mask

_LARGEST_TABLEAU = 2**22  # entries: past it, Newton steps on the splitting are quicker
_FEW_ROWS, _FEW_SPARSE_ROWS = 5000, 1500  # with more, a long move passes so many kinks that it is quicker too
_LARGEST_COPY = 2**19  # entries, of a sparse block with more rows than that, made dense
_ENTRIES_BETWEEN_CHECKPOINTS = 2**26
_PERTURBATIONS = (1e-13, 1e-9)  # the least and the most, of a typical target. Without one, ties make steps cycle
_VALUE_ROUNDING = 1e-12  # of a typical target: a coefficient that moves the fit by less is a zero
_LARGEST_INVERSE = 1e9  # an entry of a usable basis's inverse
_AT_KINK = 100.0  # perturbations: a residual within this many is a zero
_FRESH_STEPS = 10  # for each column: after so many, the tableau is built again, to shed their rounding
_NEAR_ROWS, _SPARE_ROWS = 0.6, 50  # a multiple of the root of rows times columns, and some more


class Stalled(Exception):
    """The steps ran out."""


def _near_count(width: int, rows: int) -> int:
    """How many rows the tableau starts with."""
    count = int(_NEAR_ROWS * math.sqrt(width * rows)) + width + _SPARE_ROWS
    return count if 2 * count < rows else rows


def has_few_rows(rows: int, is_sparse: bool) -> bool:
    return rows <= (_FEW_SPARSE_ROWS if is_sparse else _FEW_ROWS)


def suits_simplex(block: Block, width: int, moves_little: bool) -> bool:
    """`width` counts the unknowns, and `moves_little` says whether each solution is close to the last."""
    columns, rows = block.columns.shape
    if block.outputs > 1 or not 0 < width * _near_count(width, rows) <= _LARGEST_TABLEAU:
        return False
    is_compact = not block.is_sparse or columns * rows <= _LARGEST_COPY
    return has_few_rows(rows, block.is_sparse) or (moves_little and is_compact)


def _basis(columns: Array, residuals: Array, floor: float) -> tuple[Indices, Array] | None:
    """Independent rows with small residuals, one for each column, and the inverse there. None if there are none."""
    count, rows = columns.shape
    if not 0 < count <= rows:
        return None
    order = np.flatnonzero(np.abs(residuals) <= _AT_KINK * floor)
    if len(order) != count:  # else it is at a vertex already
        order = np.arange(rows)
        for i, other in enumerate(lapack.dgetrf((columns / (np.abs(residuals) + floor)).T)[1].tolist()):
            order[i], order[other] = order[other], order[i]
    factor, pivots, failure = lapack.dgetrf(columns[:, order[:count]])
    if failure:
        return None
    inverse = lapack.dgetri(factor, pivots, lwork=64 * count)[0]  # with less room it works a column at a time
    return (order[:count], inverse) if np.abs(inverse).max() < _LARGEST_INVERSE else None


class Simplex:
    """`columns` is (coefficients, rows). Terms are numbered: the coefficients, then the rows that are in use."""

    def __init__(self, columns: Array, targets: Array, loss: Loss, l1: Array, goal: Goal, effort: Effort) -> None:
        self._columns, self._targets, self._goal, self._effort = columns, targets, goal, effort
        self._weights, (self._low, self._high) = loss.weights, loss.slope_range
        norms = np.sqrt(np.einsum("jn,jn,n->j", columns, columns, self._weights))
        self._norms = np.where(norms > 0, norms, 1.0)  # the tableau has coefficients in the units of y
        self._l1, self._spread = l1 / self._norms, typical_size(targets)
        self._perturbation = self._spread * np.clip(goal.accuracy / 10, *_PERTURBATIONS)
        self._perturbed = targets + self._perturbation * np.random.default_rng(0).uniform(-1, 1, len(targets))
        self._near_count = _near_count(*columns.shape)
        self._tableau: Tableau | None = None
        self._age = self._steps_left = 0

    def _start(self, coef: Array, columns: Array, targets: Array, weights: Array, rows: int) -> Tableau:
        """At a vertex near `coef`. Any vertex is feasible. `targets` is perturbed, then exact; `rows` are not sums."""
        width, count = columns.shape
        matrix, values = columns / self._norms[:, None], -targets
        held, basic = np.arange(width), width + np.arange(count)
        active = np.flatnonzero(coef)
        residuals = coef @ columns[:, :rows] - targets[0, :rows]
        if found := _basis(matrix[active, :rows], residuals, self._perturbation):
            met, inverse = found
            # With the residuals of the rows `met` as unknowns, the active coefficients take those rows' columns.
            others, inactive = np.delete(np.arange(count), met), np.flatnonzero(coef == 0)
            moves = np.empty((len(active), count))
            moves[:, others], moves[:, met] = inverse @ matrix[active].take(others, axis=1), inverse
            rest, levels = matrix[inactive], values[:, met]
            crossing = rest.take(met, axis=1)
            rest[:, met] = values[:, met] = 0.0
            rest -= crossing @ moves
            matrix[inactive], matrix[active] = rest, moves
            values -= levels @ moves
            held[active], basic[met] = width + met, active
        low, high, metric, duals = np.zeros((4, width + count))
        low[width:], high[width:] = self._low * weights, self._high * weights
        metric[width : width + rows] = (high - low)[width : width + rows] ** 2
        self._age = 0
        work, order = np.empty((WORK_VECTORS, max(width, count))), np.empty(count, dtype=np.int64)
        matrix = np.ascontiguousarray(matrix)
        return Tableau(matrix, held, basic, values[0], values[1], low, high, metric, duals, work, order)

    def _descend(self, tableau: Tableau, alpha: float) -> None:
        width = len(self._l1)
        tableau.high[:width] = limits = alpha * self._l1
        tableau.low[:width] = -limits
        tableau.metric[:width] = limits**2 + ROOT_TINY
        while True:
            checkpoint()
            most = min(self._steps_left, 1 + _ENTRIES_BETWEEN_CHECKPOINTS // tableau.matrix.size)
            steps, is_optimal = descend(tableau, most)
            self._age, self._steps_left = self._age + steps, self._steps_left - steps
            if is_optimal:
                return
            if not self._steps_left:
                raise Stalled

    def _coefficients(self, tableau: Tableau, values: Array) -> Array:
        terms = np.zeros(len(tableau.low))
        terms[tableau.basic] = values
        return terms[: len(self._norms)] / self._norms

    def _on_all_rows(self, coef: Array, alpha: float) -> tuple[Tableau, Array]:
        if self._tableau is None or self._age > _FRESH_STEPS * len(coef):
            targets = np.array([self._perturbed, self._targets])
            self._tableau = self._start(coef, self._columns, targets, self._weights, len(self._weights))
        self._descend(self._tableau, alpha)
        return self._tableau, self._tableau.duals[len(coef) :].copy()

    def _summed(self, coef: Array, near: Indices, is_above: Mask) -> Tableau:
        """On the rows `near`, and the weighted means of the others on each side of the fit."""
        sides = np.array([is_above, ~is_above]) * self._weights
        sides[:, near] = 0.0
        totals = sides.sum(axis=1)
        sides /= np.where(totals > 0, totals, 1.0)[:, None]
        columns = np.hstack([self._columns.take(near, axis=1), self._columns @ sides.T])
        targets = np.array([np.append(y[near], sides @ y) for y in (self._perturbed, self._targets)])
        return self._start(coef, columns, targets, np.append(self._weights[near], totals), len(near))

    def _on_near_rows(self, coef: Array, alpha: float) -> tuple[Tableau, Array]:
        residuals, count = coef @ self._columns - self._perturbed, self._near_count
        is_near = np.zeros(len(residuals), dtype=bool)
        while True:
            is_near[np.argpartition(np.abs(residuals), count - 1)[:count]] = True
            near, is_above = np.flatnonzero(is_near), residuals > 0
            tableau = self._summed(coef, near, is_above)
            self._descend(tableau, alpha)
            found = self._coefficients(tableau, tableau.values)
            after = found @ self._columns - self._perturbed
            has_crossed = ((after > 0) != is_above) & ~is_near
            holds_sum = tableau.held.max() >= len(coef) + len(near)
            if not (holds_sum or has_crossed.any()):
                dual = np.where(is_above, self._high, self._low) * self._weights
                dual[near] = tableau.duals[len(coef) : -2]
                return tableau, dual
            if holds_sum or np.count_nonzero(has_crossed) > count:  # it ran off where the sums hide the loss
                count = min(2 * count, len(residuals))
            else:
                coef, residuals, is_near = found, after, is_near | has_crossed

    def solve(self, coef: Array, alpha: float) -> Array:
        """Update `coef`, and return its dual point. Raises `Stalled`, and leaves `coef` alone, if the steps run out."""
        self._steps_left = self._goal.max_steps
        is_tall = self._near_count < len(self._weights)
        tableau, dual = self._on_near_rows(coef, alpha) if is_tall else self._on_all_rows(coef, alpha)
        self._effort.steps += 1 + self._goal.max_steps - self._steps_left
        is_real = np.abs(tableau.exact) > _VALUE_ROUNDING * self._spread
        coef[:] = self._coefficients(tableau, np.where(is_real, tableau.exact, 0.0))
        return dual
