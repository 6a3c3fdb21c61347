"""A Dask array or data frame, as chunks of rows that stay where they are.

Whatever the workers hold comes from a task and is never scattered, so Dask can make it again if one of them dies.
"""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from parsimon.runtime.lockstep import in_shared_pass
from parsimon.runtime.threads import checkpoint, serial_blas

_COMBINED_ENTRIES = 2**20
_SHARE_KEPT = 0.4  # of the workers' free memory
_RACY_TASKS = {"zpartd", "p2pshuffle", "hashjoinp2p"}  # of the shuffles that put rows in the order of their arrival
_FIX_ORDER = "After a shuffle, a sort or a merge, call persist() on the data frame, or write it to Parquet, first."


def is_lazy(value: Any) -> bool:
    return hasattr(value, "__dask_graph__")


class _ChunkSummary(NamedTuple):
    rows: int
    entries: int  # that are stored
    glimpse: pd.DataFrame | None  # a few cells, by which to know the chunk again
    distinct: dict[int, pd.Series]  # the values of each column that is not numbers
    may_have_gaps: bool = True  # only a data frame is searched for them


def _glimpse(chunk: Any) -> pd.DataFrame | None:
    if not isinstance(chunk, pd.DataFrame):
        return None
    return chunk.iloc[:: max(1, len(chunk) // 32), :8].reset_index(drop=True).astype(object)


def _scan(find_categories: Callable[[pd.DataFrame], list[int]], chunk: Any) -> _ChunkSummary:
    columns = find_categories(chunk) if isinstance(chunk, pd.DataFrame) else []
    distinct = {j: chunk.iloc[:, j].drop_duplicates() for j in columns}
    may_have_gaps = not isinstance(chunk, pd.DataFrame) or bool(chunk.isna().to_numpy().any())
    return _ChunkSummary(chunk.shape[0], chunk.size, _glimpse(chunk), distinct, may_have_gaps)


def _load(convert: Callable[[Any, int], Any], start: int, scan: _ChunkSummary, chunk: Any) -> Any:
    if chunk.shape[0] != scan.rows or not (scan.glimpse is None or scan.glimpse.equals(_glimpse(chunk))):
        raise ValueError(f"X gave other rows, or another order of them, when it was read again. {_FIX_ORDER}")
    return convert(chunk, start)


def _check_order(collection: Any) -> None:
    from dask.utils import key_split

    if not _RACY_TASKS.isdisjoint(map(key_split, collection.dask)):
        raise ValueError(f"The rows of X and y could come in another order each time that they are read. {_FIX_ORDER}")


def _apply(function: Callable[..., Any], load: Callable[[Any], Any] | None, chunk: Any, *arguments: Any) -> Any:
    return function(chunk if load is None else load(chunk), *arguments)


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    """A task. Its other arguments are bound beforehand, so that Dask does not search them for keys."""
    import dask

    return dask.delayed(function, name="parsimon", pure=False, traverse=False)(*arguments)


@contextmanager
def _working() -> Iterator[None]:
    checkpoint()
    warnings.filterwarnings("ignore", "Sending large graph", UserWarning, "distributed")  # it holds y
    with serial_blas():  # without a cluster, Dask's own threads fill the cores
        yield


def current_client() -> Any:
    """The `distributed` client that Dask would use, if any."""
    from dask.base import get_scheduler

    owner = getattr(get_scheduler(), "__self__", None)
    return owner if hasattr(owner, "scheduler_info") else None


@dataclass(frozen=True)
class Chunks:
    pieces: list[Any]  # a `Delayed` for each chunk that has rows
    scans: list[_ChunkSummary]
    header: Any  # an array or a data frame with the same columns
    is_sparse: bool
    loads: list[Callable[[Any], Any]] | None = None  # what is still to be done to each piece

    @classmethod
    def read(
        cls, X: Any, row_values: Sequence[Any], find_categories: Callable[[pd.DataFrame], list[int]]
    ) -> tuple["Chunks", Sequence[Any]]:
        """Measure X and compute `row_values`, in one pass. A dense array's chunks are known without one."""
        import dask
        from dask.delayed import Delayed

        if X.ndim != 2 or not X.shape[1]:
            raise ValueError(f"X must have rows and at least one column; got a Dask collection with {X.ndim} axes.")
        is_frame = hasattr(X, "columns")
        if math.isnan(X.shape[1]):
            raise ValueError("The number of columns of X is unknown. Call X.compute_chunk_sizes() first.")
        if not is_frame and X.numblocks[1] > 1:
            X = X.rechunk({1: -1})
        if is_frame:
            pieces, lazy = _pieces(X, row_values)
            read_apart = [value for value in lazy if not isinstance(value, Delayed)]
        else:
            pieces, lazy = list(np.ravel(X.to_delayed())), list(row_values)
            read_apart = [X, *lazy]
        for value in filter(is_lazy, read_apart):
            _check_order(value)
        is_sparse = not is_frame and sp.issparse(X._meta)
        if is_frame or is_sparse or math.isnan(X.shape[0]):
            scans = [_call(partial(_scan, find_categories), piece) for piece in pieces]
        else:
            scans = [_ChunkSummary(rows, rows * X.shape[1], None, {}) for rows in X.chunks[0]]
        with _working():
            done = dask.compute(*scans, *(_as_task(value) for value in lazy), traverse=False)
        scans, found = done[: len(pieces)], zip(row_values, done[len(pieces) :], strict=True)
        if not (kept := [i for i, scan in enumerate(scans) if scan.rows]):
            raise ValueError("X has no rows.")
        header = X._meta if is_frame else np.empty((1, X.shape[1]), X.dtype)
        chunks = cls([pieces[i] for i in kept], [scans[i] for i in kept], header, is_sparse)
        return chunks, [value if is_lazy(given) else given for given, value in found]

    @property
    def starts(self) -> Any:
        """The first row of each chunk, and last the number of rows."""
        return np.cumsum([0, *(scan.rows for scan in self.scans)])

    @property
    def shape(self) -> tuple[int, int]:
        return int(self.starts[-1]), self.header.shape[1]

    @property
    def entries(self) -> int:
        return sum(scan.entries for scan in self.scans)

    @property
    def may_have_gaps(self) -> bool:
        return any(scan.may_have_gaps for scan in self.scans)

    def distinct(self) -> dict[int, pd.Series]:
        """The values of each column of categories."""
        columns = sorted({j for scan in self.scans for j in scan.distinct})
        return {j: pd.concat([scan.distinct[j] for scan in self.scans if j in scan.distinct]) for j in columns}

    def converted(self, convert: Callable[[Any, int], Any]) -> "Chunks":
        """`convert` takes a chunk and the number of its first row."""
        each = zip(self.starts.tolist(), self.scans, strict=False)
        return replace(self, loads=[partial(_load, convert, start, scan._replace(distinct={})) for start, scan in each])

    def kept(self, size: int) -> "Chunks":
        """Converted once and held by the workers, if there is a cluster with room for this many bytes."""
        if self.loads is None or current_client() is None or not self.has_room(size):
            return self
        return replace(self, pieces=_persist(list(map(_call, self.loads, self.pieces))), loads=None)

    def has_room(self, size: int) -> bool:
        """For this many bytes. Without a cluster, most of X must stay out of memory, however much there is."""
        import psutil

        if (client := current_client()) is None:
            return size <= min(2 * self.entries, _SHARE_KEPT * psutil.virtual_memory().available)
        workers = client.scheduler_info(n_workers=-1)["workers"].values()
        limits = [worker["memory_limit"] or psutil.virtual_memory().total / len(workers) for worker in workers]
        return size <= _SHARE_KEPT * (sum(limits) - sum(worker["metrics"]["memory"] for worker in workers))

    def _tasks(self, function: Callable[..., Any], arguments: dict[int, Sequence[Any]]) -> list[Any]:
        loads = [None] * len(self.pieces) if self.loads is None else self.loads
        return [_call(partial(_apply, function, loads[i]), self.pieces[i], *given) for i, given in arguments.items()]

    def made_into(self, function: Callable[..., Any], arguments: dict[int, Sequence[Any]]) -> "Chunks":
        """`function` of each numbered chunk and its arguments, held where it was made, and numbered afresh."""
        scans = [self.scans[i] for i in arguments]
        return replace(self, pieces=_persist(self._tasks(function, arguments)), scans=scans, loads=None)

    def total(self, function: Callable[..., Any], arguments: dict[int, Sequence[Any]], combine: Any) -> Any:
        """One pass: `function` of each numbered chunk and its arguments. Results are combined in a fixed order."""
        import dask

        results = self._tasks(function, arguments)
        most = min(max(_COMBINED_ENTRIES // self.shape[1] ** 2, 4), 32)  # each may be a Gram matrix
        while len(results) > most:
            results = [_call(combine, results[i : i + most]) for i in range(0, len(results), most)]
        with _working():
            return combine(dask.compute(*results))

    def shared_total(self, function: Callable[..., Any], arguments: dict[int, Sequence[Any]], combine: Any) -> Any:
        """As `total`, in a pass that jobs in lockstep share."""
        return in_shared_pass(self._totals, (function, arguments, combine))

    def _totals(self, questions: list[Any]) -> list[Any]:
        if len(questions) == 1:
            return [self.total(*questions[0])]
        functions, arguments, combines = zip(*questions, strict=True)
        merged: dict[int, Sequence[Any]] = {}
        for i in sorted(set().union(*arguments)):
            counts = np.array([len(each[i]) if i in each else -1 for each in arguments])
            merged[i] = [counts, *(value for each in arguments for value in each.get(i, ()))]
        return list(self.total(partial(_each, functions), merged, partial(_combine_each, combines)))


def _each(functions: Sequence[Callable[..., Any]], chunk: Any, counts: Any, *arguments: Any) -> tuple[Any, ...]:
    """Each function takes its count of the arguments. At -1 it has no rows in this chunk, and gives None."""
    given = iter(arguments)
    return tuple(
        function(chunk, *islice(given, count)) if count >= 0 else None
        for function, count in zip(functions, counts.tolist(), strict=True)
    )


def _combine_each(combines: Sequence[Any], results: Sequence[tuple[Any, ...]]) -> tuple[Any, ...]:
    found = ([result for result in own if result is not None] for own in zip(*results, strict=True))
    return tuple(combine(own) if own else None for combine, own in zip(combines, found, strict=True))


def _pieces(frame: Any, row_values: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    """The partitions, and the row values. Those from the frame's own source are cut from the same reading of it."""
    import dask.dataframe as dd

    def is_shared(value: Any) -> bool:
        is_alike = isinstance(value, dd.Series | dd.DataFrame) and value.npartitions == frame.npartitions
        return is_alike and not frame.dask.keys().isdisjoint(value.dask)

    if not (shared := [i for i, value in enumerate(row_values) if is_shared(value)]):
        return frame.to_delayed(), list(row_values)
    bundles = dd.map_partitions(
        _bundle, frame, *(row_values[i] for i in shared), meta=frame._meta, enforce_metadata=False,
        align_dataframes=False, clear_divisions=True,
    ).to_delayed()  # fmt: skip
    found = {i: _call(pd.concat, [bundle[k] for bundle in bundles]) for k, i in enumerate(shared, 1)}
    return [bundle[0] for bundle in bundles], [found.get(i, value) for i, value in enumerate(row_values)]


def _bundle(chunk: pd.DataFrame, *row_values: Any) -> tuple[Any, ...]:
    return chunk, *(value.copy() for value in row_values)  # a view would keep the whole chunk in memory


def _as_task(value: Any) -> Any:
    """Dask computes collections of one kind together."""
    return _call(_constant, value) if is_lazy(value) else None


def _persist(tasks: list[Any]) -> list[Any]:
    import dask

    with _working():
        return list(dask.persist(*tasks))


def _constant(value: Any) -> Any:
    return value


def as_tasks(values: list[Any], is_kept: bool) -> list[Any]:
    """Values of ours as arguments for `Chunks.total`. If kept, they are sent to the workers only once."""
    tasks = [_call(partial(_constant, value)) for value in values]
    return _persist(tasks) if is_kept and current_client() is not None else tasks
