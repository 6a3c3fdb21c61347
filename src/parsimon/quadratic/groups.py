"""The solver for disjoint groups: block descent to find the active ones, and Newton's method across them."""

import numpy as np

from parsimon.kernels.group_newton import ACTIVE, DOWNHILL, RIDGE, STEP, prepare_newton, step, sweep
from parsimon.kernels.groups import Blocks, Groups, fill_blocks
from parsimon.quadratic.hessian import Hessian
from parsimon.quadratic.model import GRAM_LIMIT, NEWTON_REDUCTION, Goal, Model, QuadraticSolver
from parsimon.runtime.linalg import solve_definite
from parsimon.runtime.threads import checkpoint
from parsimon.runtime.types import Array, Indices

_LARGEST_BLOCK = 1000  # past this, a block is bounded by its trace and not stored
_MOST_STALLS = 30


def group_curvature(values: Array, labels: Indices, weights: Array) -> Array:
    """The Hessian of the sum of `weights[g] * norm(values[labels == g])`, where no weighted group is zero."""
    lengths = np.sqrt(np.bincount(labels, values**2, len(weights))) + 1e-300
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

    def __init__(self, model: Model, groups: Groups, labels: Indices, goal: Goal) -> None:
        self._model, self._groups, self._labels, self.goal = model, groups, labels, goal
        self._hessian = Hessian(model, gram_preference=4)
        is_free = (groups.weights + groups.l1 == 0)[labels]
        sizes, firsts = np.diff(groups.starts), groups.starts[:-1]
        self._are_rows = _are_rows(model, labels, is_free)  # then each block is a multiple of the identity
        squares = model.norms[groups.members] ** 2
        stored = np.where((sizes == 1) | (sizes > _LARGEST_BLOCK) | self._are_rows, 0, sizes**2)
        bounds = squares[firsts] if self._are_rows else np.add.reduceat(squares, firsts)
        slack = np.sqrt(np.bincount(labels, goal.slack(model.norms, np.flatnonzero(is_free)) ** 2)) + 1e-300
        self._blocks = Blocks(np.empty(stored.sum()), np.append(0, stored.cumsum()), bounds, slack, model.norms)
        self._image, self._work = np.zeros(self._hessian.image_size), np.empty((7, len(labels)))
        fill_blocks(self._hessian.operator, groups, self._blocks, self._image)
        self._shared = self._hessian.operator, groups, self._blocks
        self._is_direct = False  # whether conjugate gradients have proved dearer than a factorisation

    def solve(self, coef: Array, gradient: Array, alpha: float, guess: Array | None = None) -> float:
        return self._minimise(coef, gradient, alpha, guess, NEWTON_REDUCTION)

    def finish(self, coef: Array, gradient: Array, alpha: float, guess: Array | None = None) -> None:
        self._minimise(coef, gradient, alpha, guess, 0.0)

    def _minimise(self, coef: Array, gradient: Array, alpha: float, guess: Array | None, reduction: float) -> float:
        state = *self._shared, coef, gradient, alpha, self.goal.accuracy, self._work, self._image
        self._work[STEP] = 0.0 if guess is None else guess
        first = now = best = step(*state, 0.0, 0, int(guess is not None))[0]
        enough, stalls = max(1.0, reduction * first), 0
        for _ in range(self.goal.max_steps):
            if now <= enough or stalls > _MOST_STALLS:
                break
            checkpoint()
            before, now = now, sweep(*state)
            is_slow = now > max(enough, before / 4)
            while is_slow:  # a step that ends by dropping a group has not reached its face's minimiser
                count = int(np.count_nonzero(coef))
                cost = self._direct_cost(count)
                if self._is_direct and cost < np.inf:
                    self._solve_directly(coef, gradient, alpha)
                    most = 0
                else:
                    most = max(15, int(min(cost, 5e8) / (2000 + 0.2 * self._hessian.entries + 8 * len(coef))))
                before, (now, ran_out) = now, step(*state, min(0.3, max(0.02, enough / now)), most, 8)
                self._is_direct |= ran_out
                is_slow = now > max(enough, before / 2) and int(np.count_nonzero(coef)) < count
            best, stalls = (now, 0) if now < 0.99 * best else (best, stalls + 1)
        return first

    def _solve_directly(self, coef: Array, gradient: Array, alpha: float) -> None:
        """Put the Newton step in the workspace."""
        work = self._work
        prepare_newton(self._groups, coef, gradient, alpha, work)
        support = np.flatnonzero(work[ACTIVE])
        values, downhill = coef[support], work[DOWNHILL, support]
        if self._are_rows and not self._groups.l1.any():
            work[STEP, support] = self._solve_rows(support, values, work[RIDGE, support], downhill)
        else:
            hessian = self._model.among(support)
            hessian += group_curvature(values, self._labels[support], alpha * self._groups.weights)
            work[STEP, support] = solve_definite(hessian, downhill)

    def _direct_cost(self, size: int) -> float:
        """In nanoseconds."""
        model = self._model
        if self._are_rows and not self._groups.l1.any():
            size = 2 * size * len(self._groups.weights) // len(self._labels)
        has_gram = model.known_gram is not None or model.known_shared is not None
        return (
            np.inf if size > GRAM_LIMIT else 4e5 + size**2 * (25 + size / 50 + (not has_gram) * model.rank_bound / 50)
        )

    def _solve_rows(self, support: Indices, values: Array, ridge: Array, downhill: Array) -> Array:
        """The Newton system for row groups: one Gram matrix for all outputs, less a term of rank one for each row."""
        gram, column_of, output_of = self._model.shared
        columns, row = np.unique(column_of[support], return_inverse=True)
        table = np.zeros((3, len(columns), output_of.max() + 1))
        table[:, row, output_of[support]] = values, downhill, ridge
        rows, right, ridges = table[0], table[1], table[2].max(axis=1)
        inverse = solve_definite(gram[columns].take(columns, axis=1) + np.diag(ridges), np.eye(len(columns)))
        radial = rows * (np.sqrt(ridges) / (np.linalg.norm(rows, axis=1) + 1e-300))[:, None]
        plain = inverse @ right
        amounts = solve_definite(np.eye(len(columns)) - inverse * (radial @ radial.T), (radial * plain).sum(axis=1))
        return (plain + inverse @ (radial * amounts[:, None]))[row, output_of[support]]
