"""An X in chunks of rows, which may be on other machines. Each chunk is an ordinary `Matrix` where it lies."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, NoReturn

import numpy as np

from parsimon.data.chunks import Chunks, as_tasks
from parsimon.data.matrix import ColumnSummary, Matrix, add_up, side_by_side
from parsimon.data.moments import Moments, merge
from parsimon.runtime.cached import cached_property
from parsimon.runtime.types import Array, Indices


class _Placed(NamedTuple):
    """Values for the rows, already cut and sent."""

    tasks: list[Any]


def _cut(value: Any, part: slice) -> Any:
    if isinstance(value, tuple):
        pieces = [_cut(each, part) for each in value]
        return value._make(pieces) if hasattr(value, "_make") else tuple(pieces)
    return None if value is None else np.ascontiguousarray(value[..., part])


def _on_tiles(
    function: Callable[..., Any], views: Sequence[Any], chunk: Matrix, rows: Any, *bundles: Any
) -> Iterator[Any]:
    for part, tile in chunk.tiles(rows):
        for view in views:
            tile = view(tile)
        yield function(tile, *(value for bundle in bundles for value in _cut(bundle, part)))


def _combined(combine: Any, results: Callable[..., Iterable[Any]], *arguments: Any) -> Any:
    """A few at a time, since each may be a Gram matrix."""
    held: list[Any] = []
    for result in results(*arguments):
        held.append(result)
        if len(held) > 3:
            held = [combine(held)]
    return combine(held)


@dataclass(frozen=True)
class Prepared:
    """Something made from each tile of the rows, and held where it was made."""

    chunks: Chunks

    def total(self, function: Callable[[Any], Any], combine: Any = add_up) -> Any:
        task = partial(_combined, combine, partial(map, function))
        return self.chunks.shared_total(task, dict.fromkeys(range(len(self.chunks.pieces)), ()), combine)


@dataclass(frozen=True, eq=False)
class ChunkedMatrix(Matrix):
    chunks: Chunks  # that convert to a `Matrix`
    shape: tuple[int, int]
    is_sparse: bool
    rounding: Any = Matrix.rounding
    rows: Indices | None = None  # ascending
    views: tuple[Callable[[Matrix], Matrix], ...] = ()
    is_chunked = True

    @property
    def entries(self) -> int:
        return self.chunks.entries * self.shape[0] // self.chunks.shape[0]

    @cached_property
    def _parts(self) -> dict[int, slice]:
        """Which of our rows each chunk holds."""
        ends = (self.chunks.starts if self.rows is None else np.searchsorted(self.rows, self.chunks.starts)).tolist()
        return {i: slice(ends[i], ends[i + 1]) for i in range(len(ends) - 1) if ends[i] < ends[i + 1]}

    @cached_property
    def _local_rows(self) -> list[Any]:
        if self.rows is None:
            return [None] * len(self._parts)
        starts = self.chunks.starts
        return as_tasks([(self.rows[part] - starts[i]).astype(np.int32) for i, part in self._parts.items()], True)

    def place(self, *row_values: Any, is_kept: bool = True) -> Any:
        """Stands for the first `row_values` in many calls of `total`, which then need not send them again."""
        return _Placed(as_tasks([_cut(row_values, part) for part in self._parts.values()], is_kept))

    def _arguments(self, row_values: tuple[Any, ...]) -> dict[int, Sequence[Any]]:
        bundles = [value for value in row_values if isinstance(value, _Placed)]
        if loose := row_values[len(bundles) :]:
            bundles.append(self.place(*loose, is_kept=False))
        arguments = zip(self._local_rows, *(bundle.tasks for bundle in bundles), strict=True)
        return dict(zip(self._parts, arguments, strict=True))

    def total(self, function: Callable[..., Any], *row_values: Any, combine: Any = add_up) -> Any:
        task = partial(_combined, combine, partial(_on_tiles, function, self.views))
        return self.chunks.shared_total(task, self._arguments(row_values), combine)

    def prepare(self, function: Callable[..., Any], *row_values: Any, size: int) -> Prepared | None:
        """Like `total`, but the results are held, if there is room for this many bytes."""
        if not self.chunks.has_room(size):
            return None
        tiles = partial(_on_tiles, function, self.views)
        return Prepared(self.chunks.made_into(lambda *given: list(tiles(*given)), self._arguments(row_values)))

    def viewed(self, view: Callable[[Matrix], Matrix], columns: int) -> "ChunkedMatrix":
        rounding = np.min(self.rounding)
        return replace(self, shape=(self.shape[0], columns), rounding=rounding, views=(*self.views, view))

    def take_rows(self, rows: Indices) -> "ChunkedMatrix":
        return replace(self, shape=(len(rows), self.shape[1]), rows=rows if self.rows is None else self.rows[rows])

    def first_unusable(self) -> None:
        """Each chunk is checked as it is read."""

    def correlate(self, residuals: Array, out: Array) -> None:
        out[:] = self.total(_correlate, residuals)

    def columns(self, indices: Indices, shift: Array | None = None, scale: Array | None = None) -> NoReturn:
        raise ValueError("This needs X in memory, and does not take a Dask collection. Pass X.compute(), or a sample.")

    def predict(self, coef: Array) -> Array:
        return self.total(lambda matrix: matrix.predict(coef).T, combine=side_by_side).T

    def summarise(self, weights: Array, with_sd: bool) -> ColumnSummary:
        found: _Spread = self.total(partial(_Spread.of, with_sd=with_sd), weights, combine=_Spread.merge)
        centre = np.where(2 * found.centred > found.weight, found.mean, 0.0)
        sd = np.sqrt(found.scatter / found.weight) if with_sd else None
        constant = found.constant if sd is None else found.constant | (sd <= self.rounding * np.abs(found.mean))
        return ColumnSummary(centre, constant, sd)

    def moments(self, targets: Array, weights: Array, centred: bool) -> Moments:
        return self.total(lambda matrix, y, w: matrix.moments(y.T, w, centred), targets.T, weights, combine=merge)


def _correlate(matrix: Matrix, residuals: Array) -> Array:
    matrix.correlate(residuals, out := np.empty((len(residuals), matrix.shape[1])))
    return out


class _Spread(NamedTuple):
    """Of each column by itself, on some rows."""

    weight: float
    mean: Array
    scatter: Array
    constant: Array
    centred: Array  # the weight of the rows on which it is worth centring: a mostly empty sparse column is not

    @classmethod
    def of(cls, matrix: Matrix, weights: Array, with_sd: bool) -> "_Spread":
        mean, constant, sd = matrix.summarise(weights, with_sd)
        weight = float(weights.sum())
        centred = weight * ((mean != 0) | (not matrix.is_sparse))
        if matrix.is_sparse:  # its summary leaves some means at zero
            mean = np.where(constant, mean, _correlate(matrix, weights[None] / weight)[0])
        return cls(weight, mean, 0 * mean if sd is None else weight * sd**2, constant, centred)

    @classmethod
    def merge(cls, pieces: Sequence["_Spread"]) -> "_Spread":
        weights, means, scatters, constants, centred = map(np.array, zip(*pieces, strict=True))
        offsets = means - means[0]
        centre = weights @ offsets / weights.sum()
        constant = constants.all(axis=0) & (np.abs(offsets) <= Matrix.rounding * np.abs(means[0])).all(axis=0)
        scatter = scatters.sum(axis=0) + weights @ (offsets - centre) ** 2
        return cls(float(weights.sum()), means[0] + centre, scatter, constant, centred.sum(axis=0))
