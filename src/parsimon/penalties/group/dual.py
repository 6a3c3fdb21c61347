"""The factors that `dual_kernels` works with, and when they are worth their cost."""

import numpy as np
from scipy.linalg import blas, lapack

from parsimon.numerics.tolerances import ROOT_TINY
from parsimon.penalties.group.dual_kernels import (
    AGE,
    DAMPING,
    DONE,
    FACTORED_RATIO,
    FIRST,
    INFLUENCE,
    IS_STALE,
    MEMORY,
    PASSES,
    POINT,
    SPENT,
    UNIT,
    Saddle,
    Task,
    Work,
    fill_radial,
    track,
)
from parsimon.penalties.group.kernels import Blocks, Groups
from parsimon.quadratic.model import Goal
from parsimon.runtime.jit import kernel
from parsimon.runtime.threads import checkpoint, serial_blas
from parsimon.runtime.types import Array, Indices

MOST_ROWS = 2500  # past this, the factors take too much memory
_SPARE_GROUPS = 32  # beyond the rank, which a solution never needs, but a step may
_SINGLE_TRACE = 3e5  # of M: below this, the rounding of single precision is small beside the identity
_MOST_RENEWALS = 4  # of the factors at one alpha
_ROOT_OVERHEAD = 1e6  # enough that small tall problems keep to descent, and never compile both methods
_CALL_COST = 2e7  # of one pass at each alpha of a call, after which Python gets a chance to see Ctrl-C


def _pass_cost(rows: int, nonzeros: int) -> float:
    """In nanoseconds, like all costs here."""
    return 3000 + (0.25 * rows + 12) * (1.1 * nonzeros + 0.7 * rows)


def _factor_cost(rows: int, nonzeros: int) -> float:
    return 1.2e5 + rows**2 * (5 + (rows + nonzeros) / 65) + rows * nonzeros


def digit_cost(rows: int, nonzeros: int, needs_root: bool) -> float:
    """Of one digit of accuracy, which takes a pass or two, if factors serve for some tens of digits."""
    factors = _factor_cost(rows, nonzeros)
    if needs_root:
        factors = 3 * factors + _ROOT_OVERHEAD
    return 1.5 * _pass_cost(rows, nonzeros) + factors / 40


@kernel
def _gather(columns: Array, scale: Array, which: Indices, amounts: Array, out: Array) -> None:
    for k in range(len(which)):
        column, row, amount = columns[which[k]], out[k], amounts[k]
        for i in range(len(row)):
            row[i] = amount * scale[i] * column[i]


class DualNewton:
    """For the Hessian `A'A`, where `A'` is `columns * scale`. It is quick from a warm start, but may give up."""

    def __init__(self, columns: Array, scale: Array, groups: Groups, labels: Indices, blocks: Blocks) -> None:
        self._groups, self._labels, self._blocks = groups, labels, blocks
        (size, rows), count = columns.shape, len(groups.weights)
        most = min(count, rows + _SPARE_GROUPS)
        self._saddle = Saddle(
            np.ascontiguousarray(columns),
            scale,
            metric=np.empty((0, 0)),
            radial=np.empty((count, rows)),
            schur=np.empty((most, most)),
            order=np.zeros(most + 1, dtype=np.int64),
            is_factored=np.zeros(count, dtype=np.int64),
        )
        self._work = Work(
            by_coef=np.zeros((4, size)),
            by_group=np.zeros((7, count)),
            by_row=np.zeros((4, rows)),
            points=np.zeros((4 + MEMORY, 3 * rows + count)),
            listed=np.arange(size)[None].repeat(3, axis=0),
            notes=np.zeros(8),
        )
        self._work.notes[IS_STALE] = True

    @property
    def first_residual(self) -> float:
        """Of the last solve that had a `reduction`."""
        return float(self._work.notes[FIRST])

    def follow(
        self, coef: Array, gradient: Array, alphas: Array, ratios: Array, guess: Array | None, goal: Goal,
        reduction: float, out: Array,
    ) -> int:  # fmt: skip
        """Solve at the first few alphas, into the rows of `out`, and count them. `ratios` is as in `Task`."""
        rows, nonzeros, notes = len(self._saddle.scale), int(np.count_nonzero(coef)), self._work.notes
        cost = _factor_cost(rows, nonzeros) / _pass_cost(rows, nonzeros)
        alphas = alphas[: 1 + int(_CALL_COST / _pass_cost(rows, len(coef)))]
        guess = np.empty(0) if guess is None else guess
        task = Task(alphas, ratios, guess, out, goal.accuracy, reduction, goal.most_nonzero, cost)
        notes[DONE] = notes[PASSES] = 0
        checkpoint()
        renewals = np.zeros(len(alphas), dtype=int)
        while not track(self._saddle, self._groups, self._blocks, self._work, coef, gradient, task):
            checkpoint()
            at = int(notes[DONE])
            renewals[at] += 1
            if renewals[at] > _MOST_RENEWALS or not self._factorise(alphas[at]):
                self._work.points[:] = self._work.by_coef[:] = self._work.by_group[:] = self._work.by_row[:] = 0.0
                notes[IS_STALE] = True
                break
        return int(notes[DONE])

    def _factorise(self, alpha: float) -> bool:
        """At the point that was last evaluated. Returns whether it could."""
        saddle, work, weights = self._saddle, self._work, self._groups.weights
        rows = len(saddle.scale)
        lengths = work.points[POINT, rows : rows + len(weights)]
        active = np.flatnonzero(lengths)
        ratios = lengths / np.where(weights > 0, alpha * weights, np.inf)
        amounts = ratios[self._labels] * (work.by_coef[UNIT] != 0)
        trace = amounts @ self._blocks.norms**2
        if len(active) > len(saddle.schur) or not np.isfinite(trace):
            return False
        support = np.flatnonzero(amounts)
        scaled = np.empty((len(support), rows), np.float32 if trace < _SINGLE_TRACE else float)
        _gather(saddle.columns, saddle.scale, support, np.sqrt(amounts[support]), scaled)
        metric = (scaled.T @ scaled).astype(float, copy=False)
        metric.flat[:: rows + 1] += 1
        radial = np.empty((len(active), rows))
        fill_radial(saddle, self._groups, work, active, radial)
        with serial_blas():  # SciPy's threads would fight NumPy's
            lower, has_failed = lapack.dpotrf(metric.T, lower=True, clean=False, overwrite_a=True)
            radial = blas.dtrsm(1.0, lower, radial.T, lower=True, overwrite_b=True).T
            schur = radial @ radial.T
            work.by_group[INFLUENCE, active] = squares = schur.diagonal().copy()
            schur.flat[:: len(active) + 1] += DAMPING * squares + ROOT_TINY
            schur, is_singular = lapack.dpotrf(schur.T, lower=True, clean=False, overwrite_a=True)
        self._saddle = saddle._replace(metric=lower.T)
        saddle.radial[active], saddle.schur[: len(active), : len(active)] = radial, schur.T
        saddle.order[: len(active)], saddle.order[-1], saddle.is_factored[:] = active, len(active), lengths != 0
        work.by_group[FACTORED_RATIO] = ratios
        work.notes[AGE] = work.notes[SPENT] = work.notes[IS_STALE] = 0
        return not (has_failed or is_singular)
