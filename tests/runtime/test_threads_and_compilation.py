import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import joblib
import numba
import numpy as np
import pytest
import scipy.sparse as sp
from threadpoolctl import threadpool_info, threadpool_limits

import parsimon as pm
from parsimon.runtime import threads
from parsimon.runtime.jit import kernel
from parsimon.runtime.threads import checkpoint, map_threads, serial_blas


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


def test_workers_may_wait_for_another_thread_that_uses_workers():
    def work(item):
        with ThreadPoolExecutor(1) as other:
            return other.submit(map_threads, abs, [-item, -1], 2).result(timeout=10)

    assert map_threads(work, [2, 3], 2) == [[2, 1], [3, 1]]


def test_blas_gets_its_threads_back_when_the_first_user_leaves_first():
    entered, may_leave = threading.Event(), threading.Event()

    def later():
        with serial_blas():
            entered.set()
            may_leave.wait(10)

    with threadpool_limits(2):
        before, other = threadpool_info(), threading.Thread(target=later)
        with serial_blas():
            other.start()
            entered.wait(10)
        may_leave.set()
        other.join()
        assert threadpool_info() == before


def _large_fit(case, rng):
    """Each is just large enough for threads."""
    if case == "sparse":
        X = sp.random_array((2000, 4000), density=0.03, rng=0, format="csc")
        return pm.SparseRegressor(alpha="bic", alphas=np.geomspace(0.004, 0.003, 8)), X, rng.normal(size=2000)
    if case == "signal":
        return pm.SparseRegressor(pm.Fused(), 0.01), None, np.repeat([0, 1], 300_000) + rng.normal(size=600_000)
    X = rng.normal(size=(500, 150) if case == "graph" else (40_000, 40))
    return (
        pm.GraphicalLasso("cv", alphas=3) if case == "graph" else pm.SparseRegressor(alphas=5),
        X,
        X[:, 0] + X[::-1, 1],
    )


@pytest.mark.parametrize("case", ["sparse", "dense", "graph", "signal"])
def test_a_limit_of_one_job_starts_no_thread(rng, monkeypatch, case):
    model, X, y = _large_fit(case, rng)
    pools, pool = [], threads._pool
    monkeypatch.setattr(threads, "_pool", lambda *a: pools.append(a) or pool(*a))

    def fit(jobs, context=None, share=""):
        pools.clear()
        monkeypatch.setenv("OMP_NUM_THREADS", share)
        with context or nullcontext():
            model.set_params(n_jobs=jobs).fit(X, y)
            if jobs == 1 and case != "signal":
                pm.certify(model, X, y)
        return bool(pools), model.structure_

    is_threaded, structure = fit(2)
    assert is_threaded or threads.cores() == 1
    assert fit(1) == fit(None, joblib.parallel_config(n_jobs=1)) == fit(None, share="1") == (False, structure)


def test_kernels_run_where_no_cache_can_be_written(monkeypatch):
    monkeypatch.setattr(numba.core.caching.CacheImpl, "_locator_classes", [])
    assert kernel(lambda x: x + 1)(1) == 2
