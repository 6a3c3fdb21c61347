"""Least squares on one Gram matrix: what is gained or lost when a block of columns joins or leaves a model."""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from parsimon.runtime.types import Array, Indices, Sparse

_RIDGE = 1e-10  # on a unit diagonal, so that dependent columns need no case of their own
_DEPENDENT = 1e-8  # a direction with less than this share of its squared length to itself is not a new one

Members = tuple[int, ...]  # a model: its parts, in increasing order


def inverse_root(matrix: Array) -> Array:
    """The lower triangular `R` with `R @ matrix @ R.T` the identity."""
    return lapack.dtrtri(np.linalg.cholesky(matrix), lower=1)[0] if len(matrix) else matrix


class Pool:
    """The normal equations of some parts. `slots` gives each part's positions, and `fixed` those in every model.

    Each position stands for a row of `basis`, in the design's coefficients. `hidden` is the rank that a narrowed part
    has besides its positions.
    """

    def __init__(
        self, gram: Array, cross: Array, total: Array, slots: dict[int, Indices], fixed: Indices, basis: Sparse,
        hidden: dict[int, int],
    ) -> None:  # fmt: skip
        self.scale = 1 / np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), np.inf))
        self.gram, self.cross = gram * self.scale * self.scale[:, None], cross * self.scale[:, None]
        self.total, self.slots, self.fixed, self.basis, self._hidden = total, slots, fixed, basis, hidden
        self.parts = np.array(sorted(slots, key=lambda part: len(slots[part])), dtype=int)
        self.place = {part: i for i, part in enumerate(self.parts.tolist())}
        sizes = np.array([len(slots[part]) for part in self.place])
        # Parts of one size are handled together, as rows of one index array.
        self.batches = [
            np.array([slots[part] for part in self.parts[sizes == size].tolist()]) for size in np.unique(sizes)
        ]

    def hidden(self, parts: Iterable[int]) -> Indices:
        return np.array([self._hidden.get(part, 0) for part in parts], dtype=int)

    @cached_property
    def hidden_ranks(self) -> Indices:
        """Of all the parts, in their order."""
        return self.hidden(self.place)


class Gains(NamedTuple):
    """For each part of a pool, in its order."""

    squares: Array  # the squared singular values of the whitened fall in the residuals, padded with zeros
    ranks: Indices


class Remainder(NamedTuple):
    """What a model leaves unexplained, of the responses and of the pool's columns."""

    pool: Pool
    factors: list[tuple[float, Array]]  # the columns' Gram matrix is the pool's, plus each `sign * factor' factor`
    blocks: list[Array]  # its diagonal blocks, batch by batch
    cross: Array
    squares: Array  # the residuals' mean outer product
    dimension: int

    def shifted(self, sign: int, factor: Array, effect: Array, rank: int) -> "Remainder":
        taken, signed = (factor.T.take(batch, axis=0) for batch in self.pool.batches), sign * effect
        products = (np.vecdot(own, own)[:, None] if own.shape[1] == 1 else own @ own.mT for own in taken)
        blocks = [block + sign * product for block, product in zip(self.blocks, products, strict=True)]
        cross, squares = self.cross + factor.T.dot(signed), self.squares + effect.T.dot(signed)
        return Remainder(
            self.pool, [*self.factors, (sign, factor)], blocks, cross, squares, self.dimension - sign * rank
        )

    def with_part(self, part: int) -> "Remainder":
        own, (hidden,) = self.pool.slots[part], self.pool.hidden([part]).tolist()
        rows = self.pool.gram.take(own, axis=0)
        for sign, factor in self.factors:
            rows += (sign * factor.take(own, axis=1).T) @ factor
        if len(own) == 1 and (size := rows[0, own[0]]) > _DEPENDENT:
            return self.shifted(-1, rows / size**0.5, self.cross.take(own, axis=0) / size**0.5, 1 + hidden)
        sizes, vectors = np.linalg.eigh(rows[:, own])
        whitener = (vectors[:, sizes > _DEPENDENT] / np.sqrt(sizes[sizes > _DEPENDENT])).T
        return self.shifted(-1, whitener @ rows, whitener @ self.cross[own], len(whitener) + hidden)

    def gains(self, whitener: Array) -> Gains:
        """Of adding each part, with the responses multiplied by `whitener`."""
        cross, start = self.cross.dot(whitener.T), 0
        if len(whitener) == 1 and [batch.shape[1] for batch in self.pool.batches] == [1]:  # the usual case, directly
            is_new = (sizes := self.blocks[0][:, 0]) > _DEPENDENT
            squares = cross.take(self.pool.batches[0][:, 0], axis=0) ** 2 / np.where(is_new, sizes, np.inf)
            return Gains(squares, is_new[:, 0] + self.pool.hidden_ranks)
        width = min(len(whitener), max((batch.shape[1] for batch in self.pool.batches), default=1))
        squares, ranks = np.zeros((len(self.pool.parts), width)), np.zeros(len(self.pool.parts), dtype=int)
        for batch, block in zip(self.pool.batches, self.blocks, strict=True):
            sizes, effects = block[:, 0], cross[batch]
            if batch.shape[1] > 1:
                sizes, vectors = np.linalg.eigh(block)
                effects = vectors.mT @ effects
            effects = effects / np.sqrt(np.where(sizes > _DEPENDENT, sizes, np.inf))[:, :, None]
            is_line = min(effects.shape[1:]) == 1
            found = (effects**2).sum(axis=(1, 2))[:, None] if is_line else np.linalg.svd(effects, compute_uv=False) ** 2
            squares[start : start + len(batch), : found.shape[1]] = found
            ranks[start : start + len(batch)] = (sizes > _DEPENDENT).sum(axis=1)
            start += len(batch)
        return Gains(squares, ranks + self.pool.hidden_ranks)


class Fit:
    """Least squares on the fixed columns and on some parts. The rows of `root` span them orthonormally."""

    def __init__(self, pool: Pool, members: Members) -> None:
        self.pool, self.members = pool, members
        self.slots = np.concatenate([pool.fixed, *(pool.slots[part] for part in members)])
        self._ends = np.cumsum([len(pool.fixed), *(len(pool.slots[part]) for part in members)])
        gram = pool.gram[self.slots].take(self.slots, axis=1)
        gram.flat[:: len(gram) + 1] += _RIDGE
        self.root = inverse_root(gram)
        self.effects = self.root @ pool.cross[self.slots]
        self.squares = pool.total - self.effects.T @ self.effects
        self.dimensions = np.append(0, np.cumsum(self.root.diagonal() ** -2 > _DEPENDENT))[self._ends]
        self.hidden = pool.hidden(members)
        self.dimensions[1:] += self.hidden.cumsum()
        self.dimension = int(self.dimensions[-1])

    def coefficients(self) -> tuple[Indices, Array]:
        """The design's coefficients that the fit uses, at least one, and their values in each direction of `root`."""
        basis = self.pool.basis[self.slots]
        used = np.union1d(basis.indices, [0])
        return used, (self.root * self.pool.scale[self.slots]) @ basis[:, used]

    def own_directions(self, index: int) -> Array:
        """Orthonormal rows, in the basis of `root`, for what member `index` spans and the others do not."""
        columns = self.root[:, self._ends[index] : self._ends[index + 1]]
        if columns.shape[1] == 1:
            vectors, sizes = columns / (size := np.sqrt((columns**2).sum(axis=0))), size
        else:
            vectors, sizes, _ = np.linalg.svd(columns, full_matrices=False)
        return vectors.T[sizes**-2 > _DEPENDENT]

    def losses(self, whitener: Array) -> Gains:
        """The whitened rise in the residuals' sum of squares if each member leaves."""
        effects, firsts = self.effects @ whitener.T, self.root[:, self._ends[:-1]]
        variances = (firsts**2).sum(axis=0)
        squares, ranks = ((firsts.T @ effects) ** 2).sum(axis=1) / variances, (1 / variances > _DEPENDENT).astype(int)
        for index in np.flatnonzero(np.diff(self._ends) > 1).tolist():
            own = self.own_directions(index)
            squares[index], ranks[index] = ((own @ effects) ** 2).sum(), len(own)
        return Gains(squares, ranks + self.hidden)

    @cached_property
    def loadings(self) -> Array:
        """Of every column of the pool, in the basis of `root`."""
        return self.root @ self.pool.gram[self.slots]

    @cached_property
    def remainder(self) -> Remainder:
        pool = self.pool
        blocks = [pool.gram[batch[:, :, None], batch[:, None, :]] for batch in pool.batches]
        whole = Remainder(pool, [], blocks, pool.cross, pool.total, 0)
        return whole.shifted(-1, self.loadings, self.effects, self.dimension)

    def without(self, index: int) -> Remainder:
        own = self.own_directions(index)
        return self.remainder.shifted(1, own @ self.loadings, own @ self.effects, len(own) + int(self.hidden[index]))
