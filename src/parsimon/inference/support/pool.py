"""The normal equations of the parts that are worth a close look, and least squares on some of them."""

from collections.abc import Iterable

import numpy as np
from scipy.linalg import lapack

from parsimon.inference.support.projection import DEPENDENT, ModelBasis, gains, join, leave
from parsimon.inference.support.wide import Narrowed
from parsimon.runtime.cached import cached_property
from parsimon.runtime.types import Array, Indices

_RIDGE = 1e-10  # on a unit diagonal, so that dependent columns need no case of their own

Members = tuple[int, ...]  # a model: its parts, in increasing order


def inverse_root(matrix: Array) -> Array:
    """The lower triangular `R` with `R @ matrix @ R.T` the identity."""
    return lapack.dtrtri(np.linalg.cholesky(matrix), lower=1)[0] if len(matrix) else matrix


def runs(firsts: Indices, sizes: Indices) -> Indices:
    """The ranges that begin at `firsts`, end to end."""
    return np.repeat(firsts + sizes - sizes.cumsum(), sizes) + np.arange(sizes.sum())


class Pool:
    """The first `starts[0]` positions are in every model, and then come those of each of `parts`, the smallest first.

    Each position stands for one of the design's `coords`, unless the last part is `narrowed` to a few directions.
    """

    def __init__(
        self, gram: Array, cross: Array, total: Array, parts: Indices, starts: Indices, coords: Indices,
        narrowed: Narrowed | None,
    ) -> None:  # fmt: skip
        size = len(gram)
        self.scale = 1 / np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), np.inf))
        self.bordered = np.empty((size + len(total),) * 2)  # by the responses
        self.gram, self.cross = self.bordered[:size, :size], self.bordered[:size, size:]
        np.multiply(gram, self.scale, out=self.gram)
        self.cross[:] = cross
        self.bordered[:size] *= self.scale[:, None]
        self.bordered[size:, :size], self.bordered[size:, size:] = self.cross.T, total
        self.total, self.starts, self.coords, self.narrowed = total, starts, coords, narrowed
        self.parts, self.sizes, self.hidden = parts, np.diff(starts), np.zeros(len(parts), dtype=int)
        self.place = dict(zip(parts.tolist(), range(len(parts)), strict=True))
        if narrowed:
            self.hidden[-1] = narrowed.hidden

    def places(self, parts: Iterable[int]) -> Indices:
        return np.array([self.place[part] for part in parts], dtype=int)

    def slots(self, part: int) -> Indices:
        return np.arange(*self.starts[self.place[part] : self.place[part] + 2])

    @cached_property
    def _loadings(self) -> Array:
        """On the columns that are in every model."""
        return Fit(self, ()).root @ self.gram[: self.starts[0]]

    def _products(self, first: Indices, second: Indices) -> Array:
        return self.gram[first[:, None], second] - self._loadings[:, first].T @ self._loadings[:, second]

    def _orthonormal(self, places: Indices, products: Array) -> tuple[Array, Array]:
        """From products of the parts' positions to those of an orthonormal basis of each. Also their ranks."""
        sizes, ranks = self.sizes[places], np.ones(len(places))
        slots, firsts = runs(self.starts[places], sizes), sizes.cumsum() - sizes
        left = self.gram.diagonal()[slots] - (self._loadings[:, slots] ** 2).sum(axis=0)
        turned = products / np.sqrt(np.where(left > DEPENDENT, left, np.inf))[:, None]
        for index in np.flatnonzero(sizes > 1).tolist():
            own = slice(firsts[index], firsts[index] + sizes[index])
            values, vectors = np.linalg.eigh(self._products(slots[own], slots[own]))
            turned[own] = (vectors / np.sqrt(np.where(values > DEPENDENT, values, np.inf))).T @ products[own]
            ranks[index] = np.count_nonzero(values > DEPENDENT) or 1
        return turned, ranks

    def likeness(self, first: Indices, second: Indices) -> Array:
        """Between the parts at these places: the absolute correlation, or a root mean square of canonical ones."""
        heights, widths = self.sizes[first], self.sizes[second]
        products = self._products(runs(self.starts[second], widths), runs(self.starts[first], heights))
        products, second_ranks = self._orthonormal(second, products)
        products, first_ranks = self._orthonormal(first, products.T)
        squares = products**2
        for axis, sizes in enumerate([heights, widths]):
            if sizes.max() > 1:
                squares = np.add.reduceat(squares, sizes.cumsum() - sizes, axis=axis)
        return np.sqrt(squares / np.minimum.outer(first_ranks, second_ranks))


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
        firsts = np.concatenate([[0], pool.starts[self.places]])
        sizes = np.concatenate([pool.starts[:1], pool.sizes[self.places]])
        self._ends, self.slots = sizes.cumsum(), runs(firsts, sizes)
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
        pool, values = self.pool, self.root * self.pool.scale[self.slots]
        coords = pool.coords[self.slots]
        if pool.narrowed and (is_narrowed := self.slots >= pool.starts[-2]).any():
            coords = np.append(coords[~is_narrowed], pool.coords[pool.starts[-2] :])
            values = np.hstack([values[:, ~is_narrowed], values[:, is_narrowed] @ pool.narrowed.basis.T])
        used, position = np.unique(np.append(coords, 0), return_inverse=True)
        np.add.at(spans := np.zeros((len(used), len(values))), position[:-1], values.T)  # parts may overlap
        return used, np.ascontiguousarray(spans.T)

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
