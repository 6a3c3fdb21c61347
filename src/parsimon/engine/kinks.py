"""A loss with kinks on a working set: directly along a line, by simplex steps if it is a small linear program,
and else by splitting.
"""

import numpy as np

from parsimon.data.block import Block, Curvature, dense
from parsimon.engine.kink_chain import KinkChain
from parsimon.engine.kink_splitting import KinkSplitting
from parsimon.engine.simplex import Simplex, Stalled, suits_simplex
from parsimon.losses.base import Loss
from parsimon.numerics.subspace import Subspace
from parsimon.penalties.base import Term
from parsimon.quadratic.model import Effort, Goal, Model
from parsimon.runtime.cached import cached_property
from parsimon.runtime.types import Array

_LONGEST_RUN = 12  # alphas by splitting between checks: those after one that fails its gap are solved again


class KinkSolver:
    """With a subspace in place of a penalty, it fits that subspace without one."""

    def __init__(
        self, block: Block, loss: Loss, term: Term | Subspace, goal: Goal, effort: Effort, moves_little: bool = False
    ) -> None:
        self._block, self._loss, self._term, self._goal, self._effort = block, loss, term, goal, effort
        model = Model(block, Curvature(np.tile(loss.weights, (loss.outputs, 1))))
        self.norms = model.norms
        self._subspace = self._reciprocals = self._hinges = self._chain = None
        if isinstance(term, Subspace):
            self._term = self._subspace = term.graded(self.norms)
            self._is_linear = suits_simplex(block, term.dimension, moves_little)
        elif steps := term.steps_along_line():
            seen = block.predict(np.arange(len(self.norms), dtype=float)[None]).ravel().astype(int)
            self._chain, self._is_linear = KinkChain(*steps, seen, loss), True
        elif suits_simplex(block, len(self.norms), moves_little):
            self._reciprocals, self._hinges = term.lasso_weights, term.hinges(model)
            self._is_linear = self._reciprocals is not None or self._hinges is not None
        else:
            self._is_linear = False

    @cached_property
    def _splitting(self) -> KinkSplitting:
        return KinkSplitting(self._block, self._loss, self._term, self._goal, self._effort, self.norms)

    @cached_property
    def _columns(self) -> Array:
        return dense(self._block.columns)

    @cached_property
    def _lasso(self) -> Simplex:
        columns, reciprocals = self._columns, self._reciprocals
        if reciprocals is not None:
            weights = np.divide(1, reciprocals, out=np.zeros(len(reciprocals)), where=reciprocals > 0)
        else:
            assert self._hinges is not None
            columns, weights = self._hinges.synthesis.T @ columns, self._hinges.weights
        return Simplex(columns, self._loss.targets[0], self._loss, weights, self._goal, self._effort)

    def _solve_lasso(self, coef: Array, alpha: float) -> Array:
        if self._hinges is None:
            return self._lasso.solve(coef, alpha)
        position = self._hinges.position(coef)
        dual = self._lasso.solve(position, alpha)
        coef[:] = self._hinges.coefs(position[None])[0]
        return dual

    def _refit(self, subspace: Subspace, coef: Array) -> Array:
        values = subspace.reduce(coef)
        fixed = coef - subspace.expand(values)
        targets = self._loss.targets[0] - fixed @ self._columns
        simplex = Simplex(subspace.reduce(self._columns), targets, self._loss, 0 * values, self._goal, self._effort)
        dual = simplex.solve(values, 0.0)
        coef[:] = fixed + subspace.expand(values)
        return dual

    def solve(self, coef: Array, alpha: float, is_path: bool = False) -> Array:
        """Update `coef`, and return its dual point."""
        if self._chain is not None:
            self._effort.steps += 1
            return self._chain.solve(coef, alpha)[None]
        if self._is_linear:
            try:
                if self._subspace is not None:
                    return self._refit(self._subspace, coef)[None]
                return self._solve_lasso(coef, alpha)[None]
            except Stalled:
                self._is_linear = False
        return self._splitting.solve(coef, alpha, is_path)

    def follow(self, coef: Array, alphas: Array) -> tuple[Array, Array]:
        """The solutions and their dual points, or the first few if they pass a limit of the goal's."""
        coefs, duals = [], []
        for alpha in alphas.tolist():
            duals.append(self.solve(coef, alpha, len(alphas) > 1))
            coefs.append(coef.copy())
            if np.count_nonzero(coef) > self._goal.most_nonzero:
                break
            if not self._is_linear and len(coefs) >= min(self._goal.most_ahead, _LONGEST_RUN):
                break
        return np.array(coefs), np.array(duals)
