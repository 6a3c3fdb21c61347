import threading

import numba
import numpy as np
import pytest
from threadpoolctl import threadpool_info

from parsimon.designs.sketch import Sketch
from parsimon.runtime.jit import kernel
from parsimon.runtime.threads import checkpoint, map_threads


def test_workers_stop_when_the_caller_gives_up():
    started, stopped = threading.Event(), threading.Event()
    before = [library["num_threads"] for library in threadpool_info()]

    def work(item):
        if item == 0:
            started.wait(10)
            raise KeyboardInterrupt
        try:
            while not stopped.wait(0.001):
                started.set()
                checkpoint()
        finally:
            stopped.set()

    with pytest.raises(KeyboardInterrupt):
        map_threads(work, [0, 1], 2)
    assert stopped.wait(10)
    assert [library["num_threads"] for library in threadpool_info()] == before


def test_kernels_run_where_no_cache_can_be_written(monkeypatch):
    monkeypatch.setattr(numba.core.caching.CacheImpl, "_locator_classes", [])
    assert kernel(lambda x: x + 1)(1) == 2


@pytest.mark.parametrize("scale", [1e-25, 1.0, 1e12])
def test_single_precision_never_understates_a_product(rng, scale):
    X, residuals = scale * (rng.normal(size=(500, 300)) + 100), rng.normal(size=(8, 500)) * 1e-50
    bounds = np.empty((8, 300))
    Sketch(X).bound(residuals, np.linalg.norm(residuals, axis=1), bounds)
    assert (np.abs(bounds) >= np.abs(residuals @ X)).all()
