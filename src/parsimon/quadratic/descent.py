"""Coordinate descent with Anderson acceleration, for working sets where a factorisation would cost too much."""

from abc import abstractmethod

import numpy as np
import scipy.sparse as sp

from parsimon.designs.block import scale_entries
from parsimon.kernels.operator import DENSE, GRAM, SPARSE, Operator, add_gradient_changes, move_all
from parsimon.kernels.sparse import SparseRows
from parsimon.quadratic.model import Effort, Goal, Model, QuadraticSolver
from parsimon.runtime.threads import checkpoint
from parsimon.runtime.types import Array

_MEMORY = 5  # sweeps behind each extrapolation
_NEWTON_REDUCTION = 0.02


def _operator(model: Model) -> tuple[Operator, Array | None]:
    """The model as an operator, and the signs `s` for which a step's `step'H step` is `s @ image**2`."""
    block, curvature = model.block, model.curvature
    no_rows, no_indices = np.empty((0, 0)), np.empty(0, dtype=np.int64)
    no_entries = (np.empty(0), np.empty(0), np.empty(0, dtype=np.uint32), no_indices)
    if block is None or curvature is None or model.known_gram is not None:
        size = len(model.gram)
        return Operator(GRAM, model.gram, np.arange(size), np.zeros(size, dtype=np.int64), *no_entries), None
    outputs, n = curvature.diagonal.shape
    root = np.sqrt(curvature.diagonal)
    if not block.is_sparse and curvature.coupling is None:
        shared = (root == root[0]).all()
        rows = block.columns * root[0] if shared else block.columns[block.column_of] * root[block.output_of]
        row_of = block.column_of if shared else np.arange(len(rows))
        return Operator(DENSE, rows, row_of, block.output_of * n, *no_entries), np.ones(outputs * n)
    columns = sp.csr_array(block.columns if outputs == 1 else block.columns[block.column_of])
    write = scale_entries(columns, root, block.output_of if outputs > 1 else None)
    if outputs > 1:
        indices = write.indices + np.repeat(block.output_of * n, np.diff(write.indptr))
        write = sp.csr_array((write.data, indices, write.indptr), shape=(write.shape[0], outputs * n))
    signs = np.ones(outputs * n)
    if curvature.coupling is not None:
        write = sp.hstack([write, scale_entries(columns, curvature.coupling, block.output_of)], format="csr")
        signs = np.concatenate([signs, -np.ones(n)])
    data, indices, starts = SparseRows.of(write)
    read = data if curvature.coupling is None else data * signs[indices]
    return Operator(SPARSE, no_rows, no_indices, no_indices, read, data, indices, starts), signs


class DescentSolver(QuadraticSolver):
    """A penalty supplies its sweep and its value."""

    is_exact = False

    def __init__(self, model: Model, goal: Goal, effort: Effort) -> None:
        self.operator, self._signs = _operator(model)
        self.goal, self._effort = goal, effort
        self._image_size = len(self.operator.rows if self._signs is None else self._signs)

    @abstractmethod
    def sweep(self, coef: Array, start_gradient: Array, image: Array, alpha: float) -> float:
        """Update every coefficient once. Returns the largest residual met, as a multiple of what the goal allows."""

    @abstractmethod
    def penalty(self, coef: Array) -> float: ...

    def _objective(self, start: Array, gradient: Array, coef: Array, image: Array, alpha: float) -> float:
        step = coef - start
        energy = step @ image if self._signs is None else image @ (self._signs * image)
        return float(gradient @ step + energy / 2 + alpha * self.penalty(coef))

    def _minimise(self, coef: Array, gradient: Array, alpha: float, guess: Array | None, reduction: float) -> float:
        start, image = coef.copy(), np.zeros(self._image_size)
        if guess is not None:
            guess = np.where(coef * (coef + guess) > 0, guess, -coef)
            coef += guess
            move_all(self.operator, guess, image)
        coefs, images = np.empty((_MEMORY + 1, len(coef))), np.empty((_MEMORY + 1, len(image)))
        first_residual = 0.0
        for sweeps in range(self.goal.max_steps):
            checkpoint()
            slot = sweeps % (_MEMORY + 1)
            residual = self.sweep(coef, gradient, image, alpha)
            first_residual = first_residual or residual
            if residual <= max(1, reduction * first_residual) or sweeps + 1 == self.goal.max_steps:
                break
            coefs[slot], images[slot] = coef, image
            if slot == _MEMORY:
                mix = anderson_weights(coefs)
                mixed = mix @ coefs[1:], mix @ images[1:]
                if self._objective(start, gradient, *mixed, alpha) < self._objective(
                    start, gradient, coef, image, alpha
                ):
                    coef[:], image[:] = mixed
        self._effort.sweeps_per_alpha += (sweeps + 1 - self._effort.sweeps_per_alpha) / 4
        add_gradient_changes(self.operator, image, gradient)
        return first_residual

    def solve(self, coef: Array, gradient: Array, alpha: float, guess: Array | None = None) -> float:
        return self._minimise(coef, gradient, alpha, guess, _NEWTON_REDUCTION)

    def follow(self, coef: Array, gradient: Array, alphas: Array) -> Array:
        out = np.empty((len(alphas), len(coef)))
        for i, alpha in enumerate(alphas):
            guess = None
            if i >= 2 and alphas[i - 1] < alphas[i - 2]:
                guess = (out[i - 1] - out[i - 2]) * (alpha - alphas[i - 1]) / (alphas[i - 1] - alphas[i - 2])
            self._minimise(coef, gradient, alpha, guess, 0.0)
            out[i] = coef
            if np.count_nonzero(coef) > self.goal.crowd:
                return out[: i + 1]
        return out


def anderson_weights(iterates: Array) -> Array:
    """The mix of `iterates[1:]`, summing to one, whose steps most nearly cancel."""
    steps = np.diff(iterates, axis=0)
    products = steps @ steps.T
    products /= products.trace() + 1e-300
    mix = np.linalg.solve(products + 1e-12 * np.eye(len(steps)), np.ones(len(steps)))
    return mix / mix.sum()
