"""Coordinates in which the curvature of a function of singular values is diagonal.

A tall matrix is written `long @ core @ short.T`. In the square top of the core, the upper triangle then holds the
symmetric part and the lower one the skew part. The rows below are the directions that the long side has to spare.
"""

import math
from typing import NamedTuple

import numpy as np

from parsimon.runtime.types import Array, Mask


class FlatMatrix(NamedTuple):
    """A flat vector that holds a matrix of this shape in C order, and then unpenalised entries."""

    rows: int
    columns: int

    @property
    def size(self) -> int:
        return self.rows * self.columns

    def tall(self, vectors: Array) -> Array:
        """The matrix at the head of each vector, transposed if it is wide."""
        matrices = vectors[..., : self.size].reshape(*vectors.shape[:-1], *self)
        return matrices.mT if self.rows < self.columns else matrices

    def flat(self, tall: Array, rest: Array) -> Array:
        head = (tall.T if self.rows < self.columns else tall).ravel()
        return np.concatenate([head, rest]) if len(rest) else head


def arrange(symmetric: Array, skew: Array, spare: Array, length: int) -> Array:
    """One number for each entry of a core with `length` rows, from those for the three kinds of direction."""
    return np.vstack([np.triu(symmetric) + np.tril(skew, -1), np.tile(spare, (length - len(spare), 1))])


class Pairs:
    """The coordinates are the `kept` entries of the core, followed by the unpenalised entries."""

    def __init__(self, layout: FlatMatrix, long: Array, short: Array, kept: Mask) -> None:
        self._layout, self._long, self._short, self._kept = layout, long, short, kept
        upper = np.triu(np.full(short.shape, math.sqrt(0.5)), 1)
        self._straight, self._crossed = upper - upper.T + np.eye(len(short)), upper + upper.T

    def mix(self, cores: Array) -> Array:
        """Go between entries and their symmetric and skew parts, in place. It is its own inverse."""
        square = cores[..., : len(self._short), :]
        square[...] = self._straight * square + self._crossed * square.mT
        return cores

    def expand(self, coordinates: Array) -> Array:
        core, count = np.zeros(self._kept.shape), np.count_nonzero(self._kept)
        core[self._kept] = coordinates[:count]
        return self._layout.flat(self._long @ self.mix(core) @ self._short.T, coordinates[count:])

    def project(self, vectors: Array) -> Array:
        """The adjoint of `expand`, on each vector."""
        cores = self.mix(self._long.T @ self._layout.tall(vectors) @ self._short)
        return np.concatenate([cores[..., self._kept], vectors[..., self._layout.size :]], axis=-1)

    def system(self, hessian: Array, bend: Array) -> Array:
        """The Hessian in these coordinates, with `bend` added to the diagonal for the core."""
        system = self.project(np.ascontiguousarray(self.project(hessian).T))
        system[np.diag_indices(len(bend))] += bend
        return system
