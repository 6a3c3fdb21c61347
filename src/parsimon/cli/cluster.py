"""`--scheduler`: joining a Dask cluster, and checking that it can do the work."""

import logging
import os
import pkgutil
from collections.abc import Collection, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import joblib

import parsimon
from parsimon.runtime.errors import listing
from parsimon.tables.options import ReadOptions
from parsimon.tables.read import open_table, require_dask
from parsimon.tables.table import Table

_PATIENCE = 5  # seconds
_VERSION = "parsimon:__version__"


@contextmanager
def _on_cluster(address: str | None) -> Iterator[Any]:
    """Within it, Dask's work and the folds go to the cluster. It gives the client, or None without an address."""
    if address is None:
        yield None
        return
    require_dask("--scheduler")
    import distributed

    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)  # it would repeat our errors
    if not address.strip():
        raise ValueError("--scheduler needs an address, such as tcp://127.0.0.1:8786.")
    try:
        client = distributed.Client(address, timeout=_PATIENCE)
    except (OSError, ValueError, RuntimeError) as error:
        raise ValueError(
            f"No Dask scheduler answers at {address} ({str(error).rstrip('.') or 'timed out'}). "
            "`dask scheduler` prints its address, such as tcp://127.0.0.1:8786."
        ) from None
    with client:
        _check_installed(client, address)
        try:
            with joblib.parallel_config(backend="dask"):
                yield client
        except distributed.KilledWorker:
            raise ValueError(
                "Workers died again and again on one task, which usually means too little memory. Give each more "
                "memory or fewer threads, or write the files with smaller row groups."
            ) from None
        except CancelledError as error:
            raise ValueError(f"The cluster at {address} gave up the work: {error}") from None


def _check_installed(client: Any, address: str) -> None:
    try:
        client.wait_for_workers(1, timeout=_PATIENCE)
    except TimeoutError:
        raise ValueError(f"The scheduler at {address} has no workers. Start one: dask worker {address}") from None
    versions = client.run(pkgutil.resolve_name, _VERSION, on_error="return")
    try:
        versions["the scheduler"] = client.run_on_scheduler(pkgutil.resolve_name, _VERSION)
    except ImportError:
        versions["the scheduler"] = None
    if lacking := [name for name, version in versions.items() if version != parsimon.__version__]:
        raise ValueError(
            f"parsimon {parsimon.__version__} is not installed on {listing(lacking, 4)}. "
            "Install it wherever the scheduler and the workers run, and start them again."
        )


def _check_visible(client: Any, files: Collection[Path]) -> None:
    sizes = {path: path.stat().st_size for path in files}
    for worker, path in client.run(_first_unseen, sizes).items():
        if path is not None:
            raise ValueError(
                f"The worker {worker} cannot see {path}, or has another file there. "
                "Every worker needs the data at the same path, as on a shared disk."
            )


def _first_unseen(sizes: dict[Path, int]) -> Path | None:
    return next(
        (path for path, size in sizes.items() if not os.access(path, os.R_OK) or path.stat().st_size != size), None
    )


@contextmanager
def table_on(address: str | None, file: Path, reading: ReadOptions) -> Iterator[Table]:
    """The table, on the cluster at `address` if there is one."""
    with _on_cluster(address) as client, open_table(file, reading, client and partial(_check_visible, client)) as table:
        yield table


def refuse_lazy(table: Table, what: str, advice: str = "") -> None:
    if table.is_lazy:
        raise ValueError(
            f"{what} needs all the rows in memory, so it takes one file within the limits, or a small folder without "
            f"--scheduler. {advice}".strip()
        )
