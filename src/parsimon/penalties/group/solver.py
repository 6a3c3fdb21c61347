"""The solver for disjoint groups: Newton steps on the dual where they pay, else block descent and primal ones."""

import math

import numpy as np

from parsimon.numerics.linalg import solve_definite
from parsimon.numerics.operator import SPARSE
from parsimon.numerics.tolerances import TINY
from parsimon.penalties.group.dual import MOST_ROWS, DualNewton, digit_cost
from parsimon.penalties.group.kernels import Blocks, Groups, fill_blocks
from parsimon.penalties.group.newton import (
    ACTIVE,
    DOWNHILL,
    FINISHED,
    FIRST,
    NEWTON_TRIES,
    PRODUCTS,
    RIDGE,
    STEP,
    WANTS_FACTORISATION,
    Plan,
    descend,
)
from parsimon.quadratic.hessian import Hessian
from parsimon.quadratic.model import GRAM_LIMIT, NEWTON_REDUCTION, Effort, Goal, Model, QuadraticSolver
from parsimon.runtime.cached import cached_property
from parsimon.runtime.threads import checkpoint
from parsimon.runtime.types import Array, Indices

_LARGEST_BLOCK = 1000  # past this, a block is bounded by its trace and not stored
_DUAL_TRIES = 3  # failures of the dual method on one model, after which descent has it alone
_LEAST_ITERATIONS = 15  # of conjugate gradients, before a factorisation


def group_curvature(values: Array, labels: Indices, weights: Array) -> Array:
    """The Hessian of the sum of `weights[g] * norm(values[labels == g])`, where no weighted group is zero."""
    lengths = np.sqrt(np.bincount(labels, values**2, len(weights))) + TINY
    ridge = (weights / lengths)[labels]
    radial = np.sqrt(ridge) * values / lengths[labels]
    hessian = np.outer(-radial, radial)
    hessian *= labels[:, None] == labels
    hessian.flat[:: len(values) + 1] += ridge
    return hessian


def _are_rows(model: Model, labels: Indices, is_free: Array) -> bool:
    """Whether, with several outputs that are alike, each group is one column's row of coefficients."""
    if not model.can_share:
        return False
    columns, labels = (model.shared if model.block is None else model.block).column_of[~is_free], labels[~is_free]
    return len(np.unique(columns)) == len(np.unique(labels)) == len(np.unique(columns * len(is_free) + labels))


class GroupSolver(QuadraticSolver):
    is_exact = False

    def __init__(
        self, model: Model, groups: Groups, labels: Indices, goal: Goal, hessian: Hessian | None = None,
        effort: Effort | None = None,
    ) -> None:  # fmt: skip
        self._model, self._groups, self._labels, self.goal = model, groups, labels, goal
        self._given_hessian, self._effort = hessian, effort or Effort()
        is_free = (groups.weights + groups.l1 == 0)[labels]
        sizes, firsts = np.diff(groups.starts), groups.starts[:-1]
        self._are_rows = _are_rows(model, labels, is_free)  # then each block is a multiple of the identity
        squares = model.norms[groups.members] ** 2
        stored = np.where((sizes == 1) | (sizes > _LARGEST_BLOCK) | self._are_rows, 0, sizes**2)
        traces = np.add.reduceat(squares, firsts)
        bounds = squares[firsts] if self._are_rows else traces
        slack = np.sqrt(np.bincount(labels, goal.slack(model.norms, np.flatnonzero(is_free)) ** 2)) + TINY
        starts = np.append(0, stored.cumsum())
        self._blocks = Blocks(np.empty(starts[-1]), starts, bounds, slack, model.norms, np.sqrt(traces))
        self._work = np.empty((8, len(labels)))
        self._by_rows = self._are_rows and not groups.l1.any()
        self._is_direct = False  # whether conjugate gradients have proved dearer than a factorisation
        self._dual: DualNewton | None = None
        block = model.block
        self._has_columns = block is not None and block.outputs == 1 and not block.is_sparse
        self._has_columns = self._has_columns and model.rank_bound <= 1.5 * len(labels)
        self._rank = model.rank_bound if self._has_columns else len(labels)
        has_norms = not groups.l1[groups.weights == 0].any()
        may_root = hessian is None and not model.can_share and not (block is not None and block.is_sparse)
        self._dual_tries = _DUAL_TRIES * (has_norms and may_root and self._rank <= MOST_ROWS)

    @cached_property
    def _hessian(self) -> Hessian:
        hessian = self._given_hessian or Hessian(self._model, gram_preference=2)
        self._image = np.zeros(hessian.image_size)
        fill_blocks(hessian.operator, self._groups, self._blocks, self._image)
        return hessian

    @cached_property
    def _pass_cost(self) -> float:
        """In nanoseconds."""
        return 2000 + 0.15 * self._hessian.entries + 4 * len(self._labels)

    def solve(self, coef: Array, gradient: Array, alpha: float, guess: Array | None = None) -> float:
        return self._minimise(coef, gradient, alpha, guess, NEWTON_REDUCTION)

    def finish(self, coef: Array, gradient: Array, alpha: float, guess: Array | None = None) -> None:
        self._minimise(coef, gradient, alpha, guess, 0.0)

    def follow(self, coef: Array, gradient: Array, alphas: Array, shifts: Array | None = None) -> Array:
        if shifts is not None:
            return super().follow(coef, gradient, alphas, shifts)
        out, ratios, falls = np.empty((len(alphas), len(coef))), np.zeros(len(alphas)), np.diff(alphas)
        np.divide(falls[1:], falls[:-1], out=ratios[2:], where=falls[:-1] < 0)
        done = 0
        while done < len(alphas) and (not done or np.count_nonzero(coef) <= self.goal.most_nonzero):
            guess = out[done - 1] - out[done - 2] if ratios[done] else None
            solved = 0
            if dual := self._dual_for(coef):
                solved = dual.follow(coef, gradient, alphas[done:], ratios[done:], guess, self.goal, 0.0, out[done:])
                self._dual_tries -= not solved
            if not solved:
                self._descend(coef, gradient, alphas[done], None if guess is None else guess * ratios[done], 0.0)
                out[done], solved = coef, 1
            done += solved
        return out[:done]

    def _dual_for(self, coef: Array) -> DualNewton | None:
        """The dual method, once descent has proved dearer for each digit than it is likely to be."""
        if self._dual_tries <= 0:
            return None
        if self._dual is None:
            model, rank, size, nonzeros = self._model, self._rank, len(coef), int(np.count_nonzero(coef))
            descent = self._effort.products_per_digit * (3000 + (size + nonzeros) * (10 + 0.1 * min(rank, size)))
            if descent < digit_cost(rank, nonzeros, not self._has_columns):
                return None
            if self._has_columns:
                assert model.block is not None and model.curvature is not None
                columns, scale = model.block.columns, np.sqrt(model.curvature.diagonal[0])
            else:
                columns = model.gram_root()
                scale = np.ones(columns.shape[1])
            self._dual = DualNewton(columns, scale, self._groups, self._labels, self._blocks)
        return self._dual

    def _minimise(self, coef: Array, gradient: Array, alpha: float, guess: Array | None, reduction: float) -> float:
        if dual := self._dual_for(coef):
            ratios, out = np.array([float(guess is not None)]), np.empty((1, len(coef)))
            if dual.follow(coef, gradient, np.array([alpha]), ratios, guess, self.goal, reduction, out):
                return dual.first_residual
            self._dual_tries -= 1
        return self._descend(coef, gradient, alpha, guess, reduction)

    def _descend(self, coef: Array, gradient: Array, alpha: float, guess: Array | None, reduction: float) -> float:
        self._work[STEP] = 0.0 if guess is None else guess
        tries, notes = int(guess is not None), np.full(6, -1.0)
        shared = self._hessian.operator, self._groups, self._blocks
        while True:
            checkpoint()
            plan = self._plan(int(np.count_nonzero(coef)), reduction)
            status = descend(
                *shared, coef, gradient, alpha, self.goal.accuracy, self._work, self._image, plan, tries, notes
            )
            if status == FINISHED:
                break
            tries = NEWTON_TRIES * (status == WANTS_FACTORISATION)
            if tries:
                self._is_direct = True
                self._solve_directly(coef, alpha)
                notes[PRODUCTS] += self._factor_cost(int(np.count_nonzero(coef))) / self._pass_cost
        first = float(notes[FIRST])
        if first > 1:
            digits = 1 + math.log10(first / max(1, reduction * first))
            self._effort.products_per_digit += (notes[PRODUCTS] / digits - self._effort.products_per_digit) / 3
        return first

    def _solve_directly(self, coef: Array, alpha: float) -> None:
        """Put the Newton step in the workspace, which has been prepared for it."""
        work = self._work
        support = np.flatnonzero(work[ACTIVE])
        values, downhill = coef[support], work[DOWNHILL, support]
        if self._by_rows:
            work[STEP, support] = self._solve_rows(support, values, work[RIDGE, support], downhill)
        else:
            hessian = self._model.among(support)
            hessian += group_curvature(values, self._labels[support], alpha * self._groups.weights)
            work[STEP, support] = solve_definite(hessian, downhill)

    def _factor_size(self, nonzeros: int) -> int:
        return 2 * nonzeros * len(self._groups.weights) // len(self._labels) if self._by_rows else nonzeros

    def _factor_cost(self, nonzeros: int) -> float:
        model, size = self._model, self._factor_size(nonzeros)
        has_gram = model.block is None or model.known_gram is not None or model.known_shared is not None
        rows = 0 if has_gram else model.rank_bound
        return min(4e5 + size**2 * (25 + (size + rows) / 50), 5e8)

    def _plan(self, nonzeros: int, reduction: float) -> Plan:
        """Conjugate gradients get as long as a factorisation would take."""
        may_factorise = self._factor_size(nonzeros) <= GRAM_LIMIT
        iterations = max(_LEAST_ITERATIONS, int(self._factor_cost(nonzeros) / self._pass_cost))
        if self._is_direct and may_factorise:
            iterations = 0
        passes = int(3e8 / self._pass_cost)
        good_gain = 2.0 if self._hessian.operator.storage == SPARSE else 4.0
        return Plan(reduction, good_gain, self.goal.max_steps, iterations, may_factorise, passes)

    def _solve_rows(self, support: Indices, values: Array, ridge: Array, downhill: Array) -> Array:
        """The Newton system for row groups: one Gram matrix for all outputs, less a term of rank one for each row."""
        gram, column_of, output_of = self._model.shared
        columns, row = np.unique(column_of[support], return_inverse=True)
        table = np.zeros((3, len(columns), output_of.max() + 1))
        table[:, row, output_of[support]] = values, downhill, ridge
        rows, right, ridges = table[0], table[1], table[2].max(axis=1)
        inverse = solve_definite(gram[columns].take(columns, axis=1) + np.diag(ridges), np.eye(len(columns)))
        radial = rows * (np.sqrt(ridges) / (np.linalg.norm(rows, axis=1) + TINY))[:, None]
        plain = inverse @ right
        amounts = solve_definite(np.eye(len(columns)) - inverse * (radial @ radial.T), (radial * plain).sum(axis=1))
        return (plain + inverse @ (radial * amounts[:, None]))[row, output_of[support]]
