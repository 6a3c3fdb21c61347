"""Folds, subsamples and simulated studies: on threads, or on a cluster if joblib's Dask backend is active."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import joblib

from parsimon.runtime.lockstep import map_in_lockstep
from parsimon.runtime.progress import Progress
from parsimon.runtime.threads import map_threads, serial_blas, thread_limit

Item = TypeVar("Item")
Result = TypeVar("Result")


def is_on_cluster() -> bool:
    return hasattr(joblib.parallel.get_active_backend()[0], "client")


def _run_batch(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    with serial_blas(), thread_limit(1):
        return [function(item) for item in items]


def map_jobs(
    function: Callable[[Item], Result], items: Sequence[Item], n_jobs: int | None, *, is_small: bool,
    is_chunked: bool = False, progress: Progress | None = None,
) -> list[Result]:  # fmt: skip
    """`function` of each item, in order. It may run on copies, so it must return all that it finds.

    Threads would only take turns at work that `is_small`. Work that `is_chunked` already reaches the cluster by itself,
    and shares its passes. `progress` gets a step for each item.
    """
    advance = (progress or Progress("", False)).advance
    if is_chunked or not is_on_cluster():

        def run(item: Item) -> Result:
            result = function(item)
            advance(1)
            return result

        with thread_limit(n_jobs):
            if is_chunked:
                return map_in_lockstep(run, items)
            return map_threads(run, items, 1 if is_small else None)
    # The data travel with each batch, so there is one for each of the cluster's threads.
    count = min(len(items), n_jobs if n_jobs and n_jobs > 0 else joblib.effective_n_jobs(-1))
    tasks = (joblib.delayed(_run_batch)(function, items[start::count]) for start in range(count))
    batches = joblib.Parallel(-1, batch_size=1)(tasks)
    advance(len(items))
    return [batches[i % count][i // count] for i in range(len(items))]
