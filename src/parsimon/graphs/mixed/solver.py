"""The group solver on a Hessian that is a sum of dense blocks, one for each regression of the pseudolikelihood.

Two edges interact only if they share a node, so the blocks hold about 4/p of a Gram matrix on p nodes.
"""

from collections.abc import Callable

import numpy as np

from parsimon.graphs.mixed.likelihood import HessianBlock
from parsimon.numerics.operator import BLOCKS, Operator
from parsimon.penalties.group.solver import GroupSolver
from parsimon.quadratic.hessian import Hessian
from parsimon.quadratic.model import Model
from parsimon.runtime.cached import cached_property
from parsimon.runtime.types import Array, Indices

_REACH = 5.0  # in a standardized coefficient: where curvature is slight, the model does not hold much further


def _sum_blocks(blocks: list[HessianBlock], size: int, positions: Indices) -> Array:
    place = np.full(size, -1)
    place[positions] = np.arange(len(positions))
    gram = np.zeros((len(positions), len(positions)))
    for members, _, entries in blocks:
        kept = np.flatnonzero(place[members] >= 0)
        places = place[members[kept]]
        gram[places[:, None], places] += entries[kept].take(kept, axis=1)
    return gram


class BlockModel(Model):
    """`hessian` gives the blocks, which it may thin unless it is asked for them exactly."""

    def __init__(self, hessian: Callable[[bool], list[HessianBlock]], size: int) -> None:
        super().__init__(None, None)
        self._hessian, self._size = hessian, size

    @cached_property
    def blocks(self) -> list[HessianBlock]:
        return self._hessian(False)

    @cached_property
    def norms(self) -> Array:
        members = np.concatenate([block.members for block in self.blocks])
        squares = np.concatenate([block.entries.diagonal() for block in self.blocks])
        return np.sqrt(np.maximum(np.bincount(members, squares, self._size), 1e-30))

    def among(self, positions: Indices) -> Array:
        return _sum_blocks(self.blocks, self._size, positions)

    def build_gram(self) -> Array:
        return _sum_blocks(self._hessian(True), self._size, np.arange(self._size))


class BlockHessian(Hessian):
    def __init__(self, model: BlockModel) -> None:
        members, sides, entries = zip(*model.blocks, strict=True)
        widths = np.array([len(each) for each in members] + [0])
        counts = np.append(widths[:-1], 1)  # of rows: a last, empty one serves the sides that are in no block
        row_of = np.full((len(model.norms), 2), widths.sum())
        row_of[np.concatenate(members), np.concatenate(sides)] = np.arange(widths.sum())
        self.operator = Operator(
            BLOCKS,
            row_of=row_of.ravel(),
            offset_of=(widths.cumsum() - widths).repeat(counts),
            write=np.concatenate([each.ravel() for each in entries]),
            starts=np.append(0, widths.repeat(counts).cumsum()),
        )
        self.image_size, self.entries = counts.sum(), len(self.operator.write)


class EdgeSolver(GroupSolver):
    def solve(self, coef: Array, gradient: Array, alpha: float, guess: Array | None = None) -> float:
        start, start_gradient = coef.copy(), gradient.copy()
        residual = super().solve(coef, gradient, alpha, guess)
        overshoot = np.abs(coef - start).max() / (_REACH + np.abs(start).max())
        if overshoot > 1:
            coef[:] = start + (coef - start) / overshoot
            gradient[:] = start_gradient + (gradient - start_gradient) / overshoot
        return residual
