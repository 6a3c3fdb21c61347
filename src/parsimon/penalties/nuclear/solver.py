"""The nuclear norm on a quadratic model. The coefficients are the matrix, row by row, then the unpenalised ones."""

import numpy as np

from parsimon.numerics.linalg import solve_semidefinite
from parsimon.penalties.nuclear.common import extrapolate
from parsimon.penalties.nuclear.factors import Factors, decompose
from parsimon.penalties.nuclear.multivariate import Multivariate
from parsimon.penalties.nuclear.quadratic import NuclearQuadratic
from parsimon.quadratic.hessian import Hessian
from parsimon.quadratic.model import NEWTON_REDUCTION, Goal, Model, QuadraticSolver
from parsimon.runtime.cached import cached_property
from parsimon.runtime.types import Array

_DENSE_SIZE = 1500
_SMALL_SIZE = 300  # up to this, a product with the Gram matrix costs less than the calls that read the columns
_MOST_NODES = 5  # of a polynomial guess: more would magnify the errors of the solutions
_MOST_STEPS = 1000
_FINEST = 1e-14  # accuracy: singular vectors are no better


class ManyOutputs:
    """A model whose outputs share one Gram matrix, as least squares in the matrix: the rest are solved out."""

    def __init__(self, model: Model, shape: tuple[int, int], coef: Array, gradient: Array) -> None:
        (rows, outputs), block = shape, model.block
        coef, gradient = coef.reshape(-1, outputs), gradient.reshape(-1, outputs)
        self._basis: Array | None = None
        if block is not None and model.curvature is not None and not block.is_sparse and rows > block.columns.shape[1]:
            columns = block.columns * np.sqrt(model.curvature.diagonal[0])
            linear, free = columns @ (columns.T @ coef) - gradient, columns[rows:] @ columns.T
            self._means = solve_semidefinite(free[:, rows:], free[:, :rows])
            self._basis, roots, _ = decompose(columns[:rows] - self._means.T @ columns[rows:])
            gram = np.diag(roots**2)
        else:
            full = model.shared.gram
            linear, free = full @ coef - gradient, full[rows:]
            self._means = solve_semidefinite(free[:, rows:], free[:, :rows])
            gram = full[:rows, :rows] - self._means.T @ free[:, :rows]
        self._level = solve_semidefinite(free[:, rows:], linear[rows:])
        cross = linear[:rows] - self._means.T @ linear[rows:]
        self.solver = Multivariate.from_gram(gram, cross if self._basis is None else self._basis.T @ cross, 0.0)

    def solve(self, alpha: float, goal: Goal) -> Array:
        matrix = self.solver.solve(alpha, goal.gap / 4, min(goal.max_steps, _MOST_STEPS))[0].dense()
        matrix = matrix if self._basis is None else self._basis @ matrix
        return np.vstack([matrix, self._level - self._means @ matrix]).ravel()

    def refit_gain(self, factors: Factors) -> float:
        """How far the best fit on the tangent space at `factors` lowers the loss below the empty model's."""
        left = factors.left if self._basis is None else self._basis.T @ factors.left
        return self.solver.empty_loss - self.solver.refit_loss(factors._replace(left=left))


class NuclearSolver(QuadraticSolver):
    is_exact = False

    def __init__(self, shape: tuple[int, int], model: Model, goal: Goal) -> None:
        self._model, self._shape, self.goal = model, shape, goal

    @cached_property
    def _quadratic(self) -> NuclearQuadratic:
        model, size = self._model, len(self._model.norms)
        is_wide = size > max(_SMALL_SIZE, 2 * model.rank_bound) and model.block is not None and model.block.outputs == 1
        if model.known_gram is not None or (size <= _DENSE_SIZE and not is_wide):
            return NuclearQuadratic(model.gram, self._shape, size, model.is_ill_conditioned and size <= _SMALL_SIZE)
        return NuclearQuadratic(Hessian(model).times, self._shape, size)

    def _minimise(
        self, coef: Array, gradient: Array, alpha: float, guess: Array | None, reduction: float
    ) -> tuple[Factors, float]:
        accuracy, steps = max(self.goal.accuracy / 4, _FINEST), min(self.goal.max_steps, _MOST_STEPS)
        return self._quadratic.minimise(coef, gradient, alpha, accuracy, steps, guess, reduction)

    def solve(self, coef: Array, gradient: Array, alpha: float, guess: Array | None = None) -> float:
        return self._minimise(coef, gradient, alpha, guess, NEWTON_REDUCTION)[1]

    def finish(self, coef: Array, gradient: Array, alpha: float, guess: Array | None = None) -> None:
        self._minimise(coef, gradient, alpha, guess, 0.0)

    def follow(self, coef: Array, gradient: Array, alphas: Array, shifts: Array | None = None) -> Array:
        if shifts is not None:
            return super().follow(coef, gradient, alphas, shifts)
        if self._model.can_share:
            reduced = ManyOutputs(self._model, self._shape, coef, gradient)
            return np.array([reduced.solve(alpha, self.goal) for alpha in alphas])
        out, rank, run = np.empty((len(alphas), len(coef))), -1, 0  # `run` counts the last solutions of this rank
        for i, alpha in enumerate(alphas):
            known = slice(i - min(run, _MOST_NODES), i)
            guess = extrapolate(alphas[known].tolist(), out[known], alpha) - coef if run > 1 else None
            before, rank = rank, self._minimise(coef, gradient, alpha, guess, 0.0)[0].rank
            out[i], run = coef, run + 1 if rank == before and alpha < alphas[i - 1] else 1
        return out
