"""Threads over independent pieces of work, which stop soon after Ctrl-C."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from numbers import Integral
from typing import Any, TypeVar

import joblib
from threadpoolctl import ThreadpoolController

PANEL_WORK = 2**34  # multiplications in one BLAS call, which Ctrl-C cannot interrupt

Item = TypeVar("Item")
Result = TypeVar("Result")

_worker = threading.local()
_blas_holder = threading.Lock()
_n_jobs: ContextVar[int | None] = ContextVar("n_jobs", default=None)


@cache
def cores() -> int:
    """Work is cut by this number, and not by the threads allowed, so that a limit changes no result."""
    return int(joblib.cpu_count())


def allowed_threads() -> int:
    """By our own `n_jobs`, else by joblib's `parallel_config`, else by the variable that joblib sets in its workers."""
    backend, configured = joblib.parallel.get_active_backend()
    if isinstance(backend, joblib.parallel.SequentialBackend):
        configured = 1
    if jobs := _n_jobs.get() or configured:
        return jobs if jobs > 0 else max(1, cores() + 1 + jobs)
    share = os.environ.get("OMP_NUM_THREADS", "")
    return min(cores(), int(share)) if share.isdecimal() else cores()


@contextmanager
def thread_limit(n_jobs: int | None) -> Iterator[None]:
    """Within it, `map_threads` starts at most this many threads. -1 is every core, and None changes nothing."""
    if n_jobs == 0 or not isinstance(n_jobs, Integral | None):
        raise ValueError(f"n_jobs must be a whole number other than 0, or None; got {n_jobs!r}.")
    token = _n_jobs.set(n_jobs or _n_jobs.get())
    try:
        yield
    finally:
        _n_jobs.reset(token)


@cache
def _blas() -> list[Any]:
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread. The setting is global, and threadpoolctl lets only the thread that set it undo it."""
    if not _blas_holder.acquire(blocking=False):
        yield
        return
    before = {}
    try:
        for library in _blas():  # `limit` would describe each library first, which a small path notices
            before[library] = library.get_num_threads()
            library.set_num_threads(1)
        yield
    finally:
        for library, count in before.items():
            library.set_num_threads(count or 1)
        _blas_holder.release()


class BudgetSpent(Exception):
    """More checkpoints were passed than `budget` allowed."""


@contextmanager
def budget(checkpoints: float) -> Iterator[None]:
    """Bound the work of nested loops. It is counted and not timed, so that runs repeat exactly."""
    _worker.budget = checkpoints
    try:
        yield
    finally:
        _worker.budget = None


def checkpoint() -> None:
    """Long loops call this, so that they end once their caller has given up, or their budget is spent."""
    if (left := getattr(_worker, "budget", None)) is not None:
        _worker.budget = left - 1
        if left < 0:
            raise BudgetSpent
    _end_if_cancelled()


def _end_if_cancelled() -> None:
    cancelled = getattr(_worker, "cancelled", None)
    if cancelled is not None and cancelled.is_set():
        raise CancelledError


@cache
def _idle_pools(workers: int, process: int) -> list[ThreadPoolExecutor]:
    """Kept, since starting threads takes as long as a pass over a million numbers. A forked process has none."""
    return []


@contextmanager
def _pool(workers: int) -> Iterator[ThreadPoolExecutor]:
    """For this caller alone: work that waited for another thread's use of the same pool would never end."""
    idle = _idle_pools(workers, os.getpid())
    try:
        pool = idle.pop()
    except IndexError:
        pool = ThreadPoolExecutor(workers)
    yield pool
    idle.append(pool)  # not after a failure, when it may still be busy


def map_threads(function: Callable[[Item], Result], items: Sequence[Item], workers: int | None = None) -> list[Result]:
    """`function` of each item, in order. Inside a worker it runs in series."""
    if workers is None and len(items) > 1:
        workers = allowed_threads()
    if workers is None or min(workers, len(items)) <= 1 or hasattr(_worker, "cancelled"):
        return [function(item) for item in items]
    cancelled = threading.Event()

    def run(item: Item) -> Result:
        _worker.cancelled = cancelled
        return function(item)

    with serial_blas(), _pool(workers) as pool:
        try:
            return list(pool.map(run, items))
        finally:
            cancelled.set()


def map_shares(function: Callable[[slice], Result], length: int, is_large: bool) -> list[Result]:
    """`function` of each core's share of `range(length)` or, unless the work is large, of the whole."""
    if not is_large:
        return [function(slice(0, length))]
    return map_threads(function, list(slices(length, -(-length // cores()))))


def slices(length: int, most: int) -> Iterator[slice]:
    """Cut `range(length)` into even pieces of at most `most`, ending early if the caller has given up."""
    count = max(1, -(-length // max(1, most)))
    for i in range(count):
        _end_if_cancelled()
        yield slice(length * i // count, length * (i + 1) // count)
