"""Threads over independent pieces of work, which stop soon after Ctrl-C."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import joblib
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

_worker = threading.local()


@cache
def cores() -> int:
    return int(joblib.cpu_count())


class _SerialBlas:
    """Holds BLAS to one thread while any of our pools runs. The setting is global, so users are counted."""

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0
        self._controller: Any = None
        self._limit: Any = None

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            self._controller = self._controller or ThreadpoolController().select(user_api="blas")
            if self._users == 0:
                self._limit = self._controller.limit(limits=1)
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if self._users == 0:
                    self._limit.restore_original_limits()


serial_blas = _SerialBlas()


def checkpoint() -> None:
    """Long loops call this, so that a worker ends once its caller has given up."""
    cancelled = getattr(_worker, "cancelled", None)
    if cancelled is not None and cancelled.is_set():
        raise CancelledError


def map_threads(function: Callable[[Item], Result], items: Sequence[Item], workers: int | None = None) -> list[Result]:
    """`function` of each item, in order. Inside a worker it runs in series."""
    workers = min(workers or cores(), len(items))
    if workers <= 1 or hasattr(_worker, "cancelled"):
        return [function(item) for item in items]
    cancelled = threading.Event()
    pool = ThreadPoolExecutor(workers, initializer=setattr, initargs=(_worker, "cancelled", cancelled))
    with serial_blas():
        try:
            return list(pool.map(function, items))
        finally:
            cancelled.set()
            pool.shutdown(wait=False, cancel_futures=True)


def slices(length: int, most: int) -> Iterator[slice]:
    """Cut `range(length)` into even pieces of at most `most`, with a checkpoint before each."""
    count = max(1, -(-length // max(1, most)))
    for i in range(count):
        checkpoint()
        yield slice(length * i // count, length * (i + 1) // count)
