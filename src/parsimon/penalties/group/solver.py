"""The solver for disjoint groups: block descent to find the active ones, and Newton's method across them."""

import numpy as np

from parsimon.numerics.linalg import solve_definite
from parsimon.numerics.operator import SPARSE
from parsimon.numerics.tolerances import TINY
from parsimon.penalties.group.kernels import Blocks, Groups, fill_blocks
from parsimon.penalties.group.newton import (
    ACTIVE,
    DOWNHILL,
    FINISHED,
    FIRST,
    NEWTON_TRIES,
    RIDGE,
    STEP,
    WANTS_FACTORISATION,
    Plan,
    descend,
)
from parsimon.quadratic.hessian import Hessian
from parsimon.quadratic.model import GRAM_LIMIT, NEWTON_REDUCTION, Goal, Model, QuadraticSolver
from parsimon.runtime.threads import checkpoint
from parsimon.runtime.types import Array, Indices

_LARGEST_BLOCK = 1000  # past this, a block is bounded by its trace and not stored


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
        self, model: Model, groups: Groups, labels: Indices, goal: Goal, hessian: Hessian | None = None
    ) -> None:
        self._model, self._groups, self._labels, self.goal = model, groups, labels, goal
        self._hessian = hessian or Hessian(model, gram_preference=2)
        is_free = (groups.weights + groups.l1 == 0)[labels]
        sizes, firsts = np.diff(groups.starts), groups.starts[:-1]
        self._are_rows = _are_rows(model, labels, is_free)  # then each block is a multiple of the identity
        squares = model.norms[groups.members] ** 2
        stored = np.where((sizes == 1) | (sizes > _LARGEST_BLOCK) | self._are_rows, 0, sizes**2)
        bounds = squares[firsts] if self._are_rows else np.add.reduceat(squares, firsts)
        slack = np.sqrt(np.bincount(labels, goal.slack(model.norms, np.flatnonzero(is_free)) ** 2)) + TINY
        self._blocks = Blocks(np.empty(stored.sum()), np.append(0, stored.cumsum()), bounds, slack, model.norms)
        self._image, self._work = np.zeros(self._hessian.image_size), np.empty((8, len(labels)))
        fill_blocks(self._hessian.operator, groups, self._blocks, self._image)
        self._shared = self._hessian.operator, groups, self._blocks
        self._good_gain = 2.0 if self._hessian.operator.storage == SPARSE else 4.0
        self._pass_cost = 2000 + 0.15 * self._hessian.entries + 4 * len(labels)  # in nanoseconds
        self._by_rows = self._are_rows and not groups.l1.any()
        self._is_direct = False  # whether conjugate gradients have proved dearer than a factorisation

    def solve(self, coef: Array, gradient: Array, alpha: float, guess: Array | None = None) -> float:
        return self._minimise(coef, gradient, alpha, guess, NEWTON_REDUCTION)

    def finish(self, coef: Array, gradient: Array, alpha: float, guess: Array | None = None) -> None:
        self._minimise(coef, gradient, alpha, guess, 0.0)

    def _minimise(self, coef: Array, gradient: Array, alpha: float, guess: Array | None, reduction: float) -> float:
        self._work[STEP] = 0.0 if guess is None else guess
        tries, notes = int(guess is not None), np.full(5, -1.0)
        while True:
            checkpoint()
            plan = self._plan(int(np.count_nonzero(coef)), reduction)
            status = descend(
                *self._shared, coef, gradient, alpha, self.goal.accuracy, self._work, self._image, plan, tries, notes
            )
            if status == FINISHED:
                return float(notes[FIRST])
            tries = NEWTON_TRIES * (status == WANTS_FACTORISATION)
            if tries:
                self._is_direct = True
                self._solve_directly(coef, alpha)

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

    def _plan(self, nonzeros: int, reduction: float) -> Plan:
        """Conjugate gradients get as long as a factorisation would take. Costs are in nanoseconds."""
        model, size = self._model, nonzeros
        if self._by_rows:
            size = 2 * size * len(self._groups.weights) // len(self._labels)
        has_gram = model.block is None or model.known_gram is not None or model.known_shared is not None
        rows = 0 if has_gram else model.rank_bound
        may_factorise = size <= GRAM_LIMIT
        cost = min(4e5 + size**2 * (25 + (size + rows) / 50), 5e8)
        iterations = 0 if self._is_direct and may_factorise else max(15, int(cost / self._pass_cost))
        passes = int(3e8 / self._pass_cost)
        return Plan(reduction, self._good_gain, self.goal.max_steps, iterations, may_factorise, passes)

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
