"""The normal equations of the parts that are worth a close look, and least squares on some of them."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from scipy.linalg import lapack

from parsimon.inference.support.projection import DEPENDENT, ModelBasis, gains, join, leave
from parsimon.runtime.types import Array, Indices, Sparse

_RIDGE = 1e-10  # on a unit diagonal, so that dependent columns need no case of their own

Members = tuple[int, ...]  # a model: its parts, in increasing order


def inverse_root(matrix: Array) -> Array:
    """The lower triangular `R` with `R @ matrix @ R.T` the identity."""
    return lapack.dtrtri(np.linalg.cholesky(matrix), lower=1)[0] if len(matrix) else matrix


class Pool:
    """The first `starts[0]` positions are in every model, and then come those of each of `parts`.

    Each position stands for a row of `basis`, in the design's coefficients. `hidden` is the rank that a narrowed part
    has besides its positions.
    """

    def __init__(
        self, gram: Array, cross: Array, total: Array, parts: list[int], starts: Indices, basis: Sparse, hidden: Indices
    ) -> None:
        size = len(gram)
        self.scale = 1 / np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), np.inf))
        self.bordered = np.empty((size + len(total),) * 2)  # by the responses
        self.gram, self.cross = self.bordered[:size, :size], self.bordered[:size, size:]
        np.multiply(gram, self.scale * self.scale[:, None], out=self.gram)
        np.multiply(cross, self.scale[:, None], out=self.cross)
        self.bordered[size:, :size], self.bordered[size:, size:] = self.cross.T, total
        self.total, self.starts, self.basis, self.hidden = total, starts, basis, hidden
        self.parts, self.sizes = np.array(parts, dtype=int), np.diff(starts)
        self.place = {part: i for i, part in enumerate(parts)}

    def places(self, parts: Iterable[int]) -> Indices:
        return np.array([self.place[part] for part in parts], dtype=int)

    def slots(self, part: int) -> Indices:
        return np.arange(*self.starts[self.place[part] : self.place[part] + 2])

    def by_part(self, values: Array) -> Array:
        """Sums over each part's positions, along the first axis."""
        return np.add.reduceat(values, self.starts[:-1]) if len(self.parts) else values[:0]

    @cached_property
    def _orthonormal(self) -> tuple[Array, Sparse, Array]:
        """The loadings on the fixed columns, a map to each part's own orthonormal basis beside them, and its rank."""
        loadings = Fit(self, ()).root @ self.gram[: self.starts[0]]
        left = self.gram.diagonal() - (loadings**2).sum(axis=0)
        positions = np.flatnonzero(left > DEPENDENT)
        positions = positions[np.isin(positions, self.starts[:-1][self.sizes == 1])]
        entries = [(left[positions] ** -0.5, positions, positions)]
        for own in map(self.slots, self.parts[self.sizes > 1].tolist()):
            sizes, vectors = np.linalg.eigh(self.gram[np.ix_(own, own)] - loadings[:, own].T @ loadings[:, own])
            vectors = (vectors / np.sqrt(np.maximum(sizes, DEPENDENT))).T[sizes > DEPENDENT]
            entries.append((vectors.ravel(), np.repeat(own[: len(vectors)], len(own)), np.tile(own, len(vectors))))
        values, rows, columns = map(np.concatenate, zip(*entries, strict=True))
        turn = sp.csr_array((values, (rows, columns)), self.gram.shape)
        return loadings, turn, np.maximum(self.by_part(np.diff(turn.indptr) > 0), 1)

    def likeness(self, places: Indices) -> Array:
        """Of these parts with each: the absolute correlation, or the root mean square of the canonical ones."""
        (loadings, turn, ranks), sizes = self._orthonormal, self.sizes[places]
        firsts = sizes.cumsum() - sizes
        own = turn[np.repeat(self.starts[places] - firsts, sizes) + np.arange(sizes.sum())]
        products = own @ self.bordered[: len(self.gram)]
        squares = (turn @ (products[:, : len(self.gram)] - own @ loadings.T @ loadings).T) ** 2
        return np.sqrt(np.add.reduceat(self.by_part(squares).T, firsts) / np.minimum.outer(ranks[places], ranks))


class Stepwise:
    """Some parts of a pool, by their places, and what any other would add to them."""

    def __init__(self, pool: Pool, places: Indices, spare: int, observations: float, dispersion: float) -> None:
        """There is room for `spare` more parts."""
        bordered, responses, widest = pool.bordered, len(pool.total), int(pool.sizes.max(initial=1))
        most = min(int(pool.starts[0] + pool.sizes[places].sum()) + spare * widest, len(pool.gram))
        self.basis = ModelBasis(
            bordered, pool.starts, pool.hidden, float(observations), float(dispersion),
            np.zeros(len(pool.parts), dtype=bool), np.zeros(1, dtype=int), np.empty(most, dtype=int),
            np.empty((most, len(bordered))), bordered.diagonal().copy(), bordered[-responses:].copy(),
            np.empty((3, *[max(widest, responses)] * 2)),
        )  # fmt: skip
        for place in (-1, *places.tolist()):
            self.join(place)

    def join(self, place: int) -> None:
        join(self.basis, place)

    def leave(self, place: int) -> None:
        leave(self.basis, place)

    @property
    def dimension(self) -> int:
        return int(self.basis.size[0] + self.basis.hidden @ self.basis.is_member)

    def gains(self) -> tuple[Array, Indices]:
        """For each part: the fall in deviance if it joins, and the rank that it adds."""
        count = len(self.basis.is_member)
        gains(self.basis, falls := np.empty(count), ranks := np.empty(count, dtype=int))
        return falls, ranks


class Fit:
    """Least squares on the fixed columns and on some parts. The rows of `root` span them orthonormally."""

    def __init__(self, pool: Pool, members: Members) -> None:
        self.pool, self.members = pool, members
        self.places = pool.places(members)
        firsts, sizes = np.append(0, pool.starts[self.places]), np.append(pool.starts[0], pool.sizes[self.places])
        self._ends = sizes.cumsum()
        self.slots = np.repeat(firsts + sizes - self._ends, sizes) + np.arange(self._ends[-1])
        gram = pool.gram[self.slots[:, None], self.slots]
        gram.flat[:: len(gram) + 1] += _RIDGE
        self.root = inverse_root(gram)
        self.effects = self.root @ pool.cross[self.slots]
        self.squares = pool.total - self.effects.T @ self.effects
        self.dimensions = np.append(0, np.cumsum(self.root.diagonal() ** -2 > DEPENDENT))[self._ends]
        self.hidden = pool.hidden[self.places]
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
        return vectors.T[sizes**-2 > DEPENDENT]

    def losses(self, whitener: Array) -> tuple[Array, Indices]:
        """The whitened rise in the residuals' sum of squares if each member leaves, and the rank that is lost."""
        effects, firsts = self.effects @ whitener.T, self.root[:, self._ends[:-1]]
        variances = (firsts**2).sum(axis=0)
        squares, ranks = ((firsts.T @ effects) ** 2).sum(axis=1) / variances, (1 / variances > DEPENDENT).astype(int)
        for index in np.flatnonzero(np.diff(self._ends) > 1).tolist():
            own = self.own_directions(index)
            squares[index], ranks[index] = ((own @ effects) ** 2).sum(), len(own)
        return squares, ranks + self.hidden

    def accounts(self, part: int) -> Array:
        """How much of another part's association with the responses each member carries."""
        pool, own = self.pool, self.pool.slots(part)
        loadings = self.root @ pool.gram[self.slots[:, None], own]
        fixed = self._ends[0]
        association = pool.cross[own] - loadings[:fixed].T @ self.effects[:fixed]
        loadings[:fixed] = 0.0
        products = pool.gram[self.slots[:, None], self.slots] @ (self.root.T @ loadings)
        terms = ((products @ association) * (self.root.T @ self.effects)).sum(axis=1)
        return np.add.reduceat(terms, self._ends[:-1])
