"""Sweeps until the duality gap is small, on one piece of the graph."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.linalg import eigvalsh

from parsimon.engine.solution import Limits
from parsimon.graphs.gaussian.barrier import redo_node
from parsimon.graphs.gaussian.blocks import sweep_blocks
from parsimon.graphs.gaussian.columns import ColumnSpace, sweep_columns
from parsimon.graphs.gaussian.definite import invert, is_definite, log_determinant
from parsimon.graphs.gaussian.gap import bound_from_inverse, linear_part, plain_gap, tight_gap
from parsimon.graphs.gaussian.node import BlockSpace
from parsimon.graphs.gaussian.passes import join_regressions
from parsimon.graphs.gaussian.state import CHANGE, FAILURES, MOVEMENT, WANTED_ROOM, RowMatrix, Sweep, Thresholds
from parsimon.runtime.errors import NoSolutionError
from parsimon.runtime.threads import checkpoint
from parsimon.runtime.types import Array, Sparse

_ROUNDING = 1e-15  # in an entry of W
_INNER = 0.2  # a column is solved to this fraction of how far entries last moved
_SMALLEST_RIDGE = 1e-10
_MOST_STALLS = 20
_USUAL_RATE = 0.4  # from one sweep's change to the next. Where it falls faster, less is left after the same change
SINGLE_SWEEPS = 60  # a piece that needs more is too ill-conditioned for single precision
_MOMENTUM = 0.3  # over-relaxation halves the sweeps
_EARLY_MOMENTUM, _EARLY = 0.4, 0.02  # more of it pays while columns change by more than this,
_CALM = 0.5  # but any might make W indefinite while they change by more than this
_SINGULAR = "no matrix was found within the penalty's reach of it that is positive definite beyond rounding"


class Solved(NamedTuple):
    precision: Sparse
    dual: Array
    gap: float  # in the objective's units
    sweeps: int


def own_blocks(matrix: Array, thresholds: Thresholds) -> Array:
    """As `Sweep.residual` holds them, for a matrix whose blocks within nodes are diagonal."""
    variables = np.arange(len(matrix))
    blocks = np.zeros((len(matrix), np.diff(thresholds.starts).max()))
    blocks[variables, variables - thresholds.starts[thresholds.node_of]] = matrix.diagonal()
    return blocks


def _invert_blocks(blocks: Array, thresholds: Thresholds) -> Sparse:
    """The block diagonal matrix of the inverses."""
    sizes, first = np.diff(thresholds.starts), thresholds.starts[thresholds.node_of]
    inverses = np.zeros(blocks.shape)
    for size in np.unique(sizes):
        rows = thresholds.starts[:-1][sizes == size, None] + np.arange(size)
        inverses[rows, :size] = np.linalg.inv(blocks[rows, :size]) if size > 1 else 1 / blocks[rows, :1]
    rows, offsets = np.nonzero(inverses)
    return sp.csr_array((inverses[rows, offsets], (rows, first[rows] + offsets)), shape=(len(blocks),) * 2)


class DualAscent:
    """`dual` is updated in place, and should start positive definite and within the thresholds.

    Unless `may_grow`, the regressions keep the variables that they start with.
    """

    def __init__(
        self, sample: Array, thresholds: Thresholds, dual: Array, regressions: RowMatrix, may_grow: bool = True
    ) -> None:
        spare = RowMatrix.empty(len(sample), len(regressions.values) + 32 * len(sample))
        self.state = Sweep(sample, dual, thresholds, regressions, spare, own_blocks(dual, thresholds), np.zeros(4), 0.0)
        self.sweeps, self.is_settled, self._may_grow, self._has_turned = 0, False, may_grow, False
        self._kernel: Callable[..., int] = sweep_blocks if thresholds.is_grouped else sweep_columns
        self._make_space: Callable[..., Any] = BlockSpace.make if thresholds.is_grouped else ColumnSpace.make
        self._space: Any = self._make_space(dual, 72, self.state.residual.shape[1])

    def _sweep(self, tolerance: float) -> None:
        state, node = self.state, 0
        size, width = state.residual.shape
        state.tally[:] = 0
        while node < len(state.thresholds.unit):
            checkpoint()
            if (wanted := state.new.starts[state.thresholds.starts[node]] + width * size) > len(state.new.values):
                state = state._replace(new=state.new.grown(2 * wanted))
            failures = state.tally[FAILURES]
            node = self._kernel(state, self._space, node, tolerance, self._may_grow)
            if state.thresholds.is_grouped and state.tally[FAILURES] > failures and redo_node(state, node - 1):
                state.tally[FAILURES] = failures
            if state.tally[WANTED_ROOM]:
                self._space = self._make_space(state.dual, int(state.tally[WANTED_ROOM] * 1.5) // 16 * 16 + 8, width)
                state.tally[WANTED_ROOM] = 0
        self.state = state._replace(old=state.new, new=RowMatrix.empty(size, len(state.new.values)))
        self.sweeps += 1

    def settle(self, change: float, most_sweeps: int, tolerance: float) -> bool:
        """Sweep until a typical column changes by less than `change`, in proportion to its residual variance.

        `tolerance` is the loosest that a column is solved to. Returns False if W could not be kept definite.
        """
        size, tally = len(self.state.sample), self.state.tally
        failures, least, stalls, moved = math.inf, math.inf, 0, 0.0
        while True:
            self._sweep(max(tolerance, _ROUNDING))
            if tally[FAILURES] >= failures:
                return False
            failures, movement = tally[FAILURES] or math.inf, math.sqrt(tally[MOVEMENT]) / size
            stalls, least = (0, movement) if movement < least else (stalls + 1, least)
            is_stuck = movement <= _ROUNDING or (stalls > _MOST_STALLS and movement < 1e-11)
            before, moved = moved, math.sqrt(tally[CHANGE] / size)
            rate = moved / before if before else 1.0
            is_small = moved * min(1.0, max(rate / _USUAL_RATE, 0.2)) <= change or is_stuck
            # A loose sweep may change nothing and yet be far from the solution.
            self.is_settled = is_small and not tally[FAILURES] and tolerance <= max(change, 1e-14)
            if self.sweeps >= most_sweeps or self.is_settled:
                return not tally[FAILURES]
            tolerance = 0.0 if tally[FAILURES] else min(tolerance / (3 if stalls else 1), _INNER * movement)
            is_calm = tolerance > _ROUNDING and stalls < 3 and moved < _CALM
            self.state = self.state._replace(momentum=is_calm * (_EARLY_MOMENTUM if moved > _EARLY else _MOMENTUM))

    def precision(self) -> Sparse:
        """Exactly symmetric. An edge needs both of its regressions, which agree at the solution."""
        state, size = self.state, len(self.state.sample)
        if not state.thresholds.is_grouped:
            mirrored, joined = (RowMatrix.empty(size, state.old.starts[-1] + size + 1) for _ in range(2))
            join_regressions(state.old, state.residual[:, 0].copy(), mirrored, joined, np.zeros(size))
            return joined.matrix()
        own = _invert_blocks(state.residual, state.thresholds)
        halves = own @ state.old.matrix() / -2
        halves.sort_indices()
        member = sp.csr_array((np.ones(size), state.thresholds.node_of, np.arange(size + 1)))
        linked = (member.T @ abs(halves) @ member) != 0
        is_mutual = (member @ linked.multiply(linked.T) @ member.T) != 0
        return sp.csr_array((halves + halves.T.tocsr()).multiply(is_mutual) + (own + own.T) / 2)

    def finish(self, limits: Limits, tolerance: float) -> Solved | None:
        """None if W could not be kept definite."""
        change, best, most_sweeps = min(4 * limits.tol, 1e-2), math.inf, self.sweeps + limits.max_iter
        if self.state.dual.dtype == np.float32:
            if not self.settle(change, min(most_sweeps - 1, SINGLE_SWEEPS), tolerance):
                return None
            precision, (sample, dual, thresholds) = self.precision(), self.state[:3]
            gap = tight_gap(precision, dual, sample, thresholds) if self.is_settled else math.inf
            # A finite gap keeps every eigenvalue far from zero, so a rough factor tells their signs.
            if gap <= limits.tol * len(sample) and is_definite(precision, np.float32):
                return Solved(precision, dual, gap, self.sweeps)
            self.state = self.state._replace(dual=dual.astype(float))
            self._space = self._make_space(self.state.dual, 72, 1)
        sample, dual, thresholds = self.state[:3]
        while self.settle(change, most_sweeps, tolerance):
            precision, is_last = self.precision(), self.sweeps >= most_sweeps
            if is_last:
                return self._stopped_short(precision)
            is_proper = is_definite(precision)
            gap = tight_gap(precision, dual, sample, thresholds) if is_proper else math.inf
            if is_proper and gap > limits.tol * len(sample):  # the norm overstates when W is nearly singular
                gap = min(gap, plain_gap(precision, dual, sample, thresholds))
            is_stalled = change < 1e-14 and best / 2 <= gap
            if is_stalled and gap > Limits.tol * len(sample) and self._turn_to_barrier():
                change, best = 1e-10, math.inf
                continue
            if gap <= limits.tol * len(sample) or (is_stalled and gap < math.inf):
                return Solved(precision, dual, gap, self.sweeps)
            if change < 1e-14 and gap == math.inf:
                return self._stopped_short(precision) if is_proper else None
            change, best = change / 30, min(best, gap)
            tolerance = min(tolerance, change / len(sample))
        return None

    def _turn_to_barrier(self) -> bool:
        """Leave every node to the barrier method, which gets more digits. Returns False if that is no change."""
        if self._has_turned or not self.state.thresholds.is_grouped:
            return False
        self._space.is_stalled[:] = self._has_turned = True
        return True

    def _stopped_short(self, precision: Sparse) -> Solved:
        sample, dual, thresholds = self.state[:3]
        diagonal, shrinkage = sp.diags_array(precision.diagonal()), 1e-6
        while log_determinant(precision) == -np.inf:
            precision, shrinkage = sp.csr_array(precision + shrinkage * diagonal), 2 * shrinkage
        return Solved(precision, dual, plain_gap(precision, dual.copy(), sample, thresholds), self.sweeps)


def solve_unpenalised(sample: Array) -> Solved:
    inverse = invert(sample.copy())
    if inverse is None or (inverse.diagonal() * _SMALLEST_RIDGE / 100 > 1).any():
        raise NoSolutionError("it is not positive definite, and nothing is penalised")
    precision = sp.csr_array(inverse)
    return Solved(precision, sample.copy(), bound_from_inverse(precision, sample), 1)


def solve_from_afar(sample: Array, thresholds: Thresholds, limits: Limits) -> Solved:
    """For a matrix with no obvious definite W within its thresholds: an indefinite one, or one with free edges.

    A ridge gives a start. Each solution's smallest eigenvalue then says how much of the ridge can go.
    """
    diagonal, dual = np.diag_indices(len(sample)), sample.copy()
    ridge = 0.1 + max(0.0, -2 * _smallest_eigenvalue(sample))
    descent = DualAscent(sample, thresholds, dual, RowMatrix.empty(len(sample)))
    while ridge > 0:
        dual[diagonal] = sample[diagonal] + ridge
        is_settled = descent.settle(1e-2, descent.sweeps + 200, 0.0)
        # The objective falls without bound along any definite matrix on which the rest of it is not positive.
        precision = descent.precision()
        if linear_part(precision, sample, thresholds) <= 0 and log_determinant(precision) > -np.inf:
            raise NoSolutionError("it is indefinite, and so is every matrix within the penalty's reach of it")
        if not is_settled or (room := _smallest_eigenvalue(dual)) < _SMALLEST_RIDGE:
            raise NoSolutionError(_SINGULAR)
        ridge -= 0.8 * room
    dual[diagonal] = sample[diagonal]
    if (solved := descent.finish(limits, 0.0)) is None:
        raise NoSolutionError(_SINGULAR)
    return solved


def _smallest_eigenvalue(matrix: Array) -> float:
    return float(eigvalsh(matrix, subset_by_index=(0, 0), check_finite=False)[0])
