"""A loss of the linear predictor, evaluated on the rows of a design."""

import numpy as np

from parsimon.designs.block import Block, cross_product
from parsimon.designs.design import Design
from parsimon.designs.subspace import Subspace
from parsimon.kernels.linalg import copy_submatrix
from parsimon.losses.base import Loss
from parsimon.quadratic.model import Model
from parsimon.runtime.linalg import solve_semidefinite
from parsimon.runtime.types import Array, Indices
from parsimon.solvers.objective import DualPoints, Objective, Restriction


class RowObjective(Objective):
    resolution = 1e-27

    def __init__(self, design: Design, loss: Loss) -> None:
        self.design, self.loss = design, loss
        self.size = design.units.width * loss.outputs
        self.is_quadratic = loss.is_quadratic
        self.point_entries = self.size + 6 * loss.targets.size
        matrix = design.matrix
        is_direct = loss.is_quadratic and not matrix.is_sparse
        self.whole_limit = max(40, int(np.sqrt(2e7 / matrix.shape[0]))) if is_direct else 40
        # Dense working sets cost their size squared, for the Gram matrix; sparse ones only their size.
        self.room = int(np.sqrt((10 if loss.is_quadratic else 2) * self.size))
        self.room = max(self.room, 30, self.size // 16 * matrix.is_sparse)
        self.suits_threads = not matrix.is_sparse and matrix.entries > 700_000 and matrix.shape[1] > 40
        self._free: tuple[bytes, Block] | None = None

    def restrict(self, coords: Indices, previous: Restriction | None = None) -> "RowRestriction":
        if not isinstance(previous, RowRestriction) or self.loss.outputs > 1:
            return RowRestriction(self, coords, self.design.block(coords))
        position = np.full(self.size, -1)
        position[previous.coords] = np.arange(len(previous.coords))
        kept = position[coords]
        kept = kept[kept >= 0]
        if self.design.matrix.is_sparse:
            block = self.design.block(coords)
        else:
            columns = np.empty((len(coords), previous.block.columns.shape[1]))
            previous.block.columns.take(kept, axis=0, out=columns[: len(kept)], mode="clip")
            columns[len(kept) :] = self.design.block(coords[len(kept) :]).columns
            block = Block(columns, np.arange(len(coords)), 1)
        restriction = RowRestriction(self, coords, block)
        known = None if previous.fixed_model is None else previous.fixed_model.known_gram
        if known is not None and len(kept) > len(coords) // 4:
            restriction.lent = known, kept
        return restriction

    def free_block(self, coords: Indices) -> Block:
        if self._free is None or self._free[0] != coords.tobytes():
            self._free = coords.tobytes(), self.design.block(coords)
        return self._free[1]


class _ExtendedModel(Model):
    """Builds its Gram matrix, if asked for one, from the part that the last working set already had."""

    lent: tuple[Array, Indices] | None = None

    def build_gram(self) -> Array:
        if self.lent is None or self.block is None or self.curvature is None:
            return super().build_gram()
        (known, kept), self.lent = self.lent, None
        columns, count = self.block.columns, len(kept)
        gram = np.empty((columns.shape[0],) * 2)
        copy_submatrix(known, kept, gram)
        gram[count:] = cross_product(columns[count:], self.curvature.diagonal[0], columns)
        gram[:count, count:] = gram[count:, :count].T
        return gram


class RowRestriction(Restriction):
    def __init__(self, objective: RowObjective, coords: Indices, block: Block) -> None:
        self.coords, self.block = coords, block
        self._objective, self.loss = objective, objective.loss
        self.fixed_model: Model | None = None
        self.lent: tuple[Array, Indices] | None = None

    def evaluate(self, coef: Array) -> tuple[float, Array]:
        values, derivative = self.loss.evaluate(self.block.predict(coef[None]))
        return values[0], self.block.correlate(derivative)[0]

    def values(self, coefs: Array) -> Array:
        return self.loss.evaluate(self.block.predict(coefs))[0]

    def model(self, coef: Array) -> Model:
        if self.fixed_model is not None:
            return self.fixed_model
        eta = np.zeros((1, *self.loss.targets.shape)) if self.loss.is_residual else self.block.predict(coef[None])
        model = _ExtendedModel(
            self.block, self.loss.curvature(eta, eta if self.loss.is_residual else self.loss.evaluate(eta)[1])
        )
        model.lent, self.lent = self.lent, None
        if self.loss.is_quadratic:
            self.fixed_model = model
        return model

    def reach(self, step: Array) -> float:
        return 0.0 if self.loss.is_quadratic else float(np.abs(self.block.predict(step[None])).max())

    def dual_points(
        self, coefs: Array, free: Subspace, allowance: Array | None = None, duals: Array | None = None
    ) -> DualPoints:
        design, loss = self._objective.design, self.loss
        eta = self.block.predict(coefs)
        values, derivative = loss.evaluate(eta)
        dual = derivative if duals is None else duals
        if free.dimension:
            # A linearised Newton step in the unpenalised directions, which stays inside the conjugate's domain.
            block, curvature = self._objective.free_block(self.coords[free.coords]), loss.curvature(eta, derivative)
            hessian = Model(block, curvature).on(free)
            steps = free.expand(solve_semidefinite(hessian, free.reduce(block.correlate(dual).T))).T
            dual = dual - curvature.times(block.predict(steps))
        dual = loss.confine(dual)
        inside = self.block.correlate(dual)  # exact, and centred entry by entry, so that no digits are lost
        is_whole = len(self.coords) == self._objective.size
        gradients = np.empty(inside.shape) if is_whole else design.correlate(dual, allowance)
        gradients[:, self.coords] = inside

        def divergence(factors: Array) -> Array:
            return loss.divergence(eta, derivative, factors[:, None, None] * dual - derivative)

        return DualPoints(values, gradients, divergence)
