"""Start-up time, memory, and the response to Ctrl-C, each in a new process. Linux only.

python benchmarks/resources.py [PREFIX ...]
"""

import os
import signal
import subprocess
import sys
import tempfile
import textwrap
import time

import numpy as np
from harness import run_cases

PRELUDE = """
import numpy as np, scipy.sparse as sp, parsimon as pm, signal, time
rng = np.random.default_rng(0)
def megabytes(field):
    return next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith(field)) / 1024
"""
DENSE = """
    X = rng.standard_normal((2000, 50_000))
    y = X[:, :30].sum(axis=1) + 3 * rng.standard_normal(2000)
"""


def python(code):
    return [sys.executable, "-c", PRELUDE + textwrap.dedent(code)]


def start_up(label, rng):
    with tempfile.TemporaryDirectory() as cache:
        steps = (np.arange(100) > 50) * 2 + rng.standard_normal(100)
        np.savetxt(series := f"{cache}/series.csv", steps, header="y", comments="")
        runs = {"--help": ["--help"], "first demo": ["demo"], "second demo": ["demo"]}
        runs |= {"first smooth": ["smooth", series], "second smooth": ["smooth", series]}
        for name, arguments in runs.items():
            start, environment = time.perf_counter(), os.environ | {"NUMBA_CACHE_DIR": cache}
            subprocess.run(
                [sys.executable, "-m", "parsimon", *arguments], env=environment, capture_output=True, check=True
            )
            print(f"{label}, {name}: {time.perf_counter() - start:.2f} s")


def memory(label, rng, setup, fit):
    code = textwrap.dedent(setup) + textwrap.dedent(f"""
        pm.path(np.eye(3), [1, 2, 4])
        before, start = megabytes("VmRSS"), time.perf_counter()
        {fit}
        peak, seconds = megabytes("VmHWM"), time.perf_counter() - start
        print(f"{label}: peak {{peak:.0f}} MB, {{peak - before:.0f}} MB above the data; {{seconds:.1f}} s")
    """)
    subprocess.run(python(code), check=True)


def interrupt(label, rng):
    code = (
        DENSE
        + """
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job would ignore it
    print(flush=True)
    pm.SparseRegressor().fit(X, y)
"""
    )
    process = subprocess.Popen(python(code), stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    process.stdout.readline()
    time.sleep(3)
    start = time.perf_counter()
    process.send_signal(signal.SIGINT)
    process.wait()
    print(f"{label}: the process ended {time.perf_counter() - start:.2f} s after Ctrl-C")


SPARSE = """
    X = sp.random_array((100_000, 1_000_000), density=1e-4, rng=rng, data_sampler=rng.standard_normal, format="csc")
    y = X[:, :2000].sum(axis=1) + 0.2 * rng.standard_normal(100_000)
"""
SIGNAL = "y = np.repeat(rng.standard_normal(50_000), 200) + 0.5 * rng.standard_normal(10**7)"
IMAGE = "y = np.kron(rng.standard_normal((8, 8)), np.ones((250, 250))) + 0.5 * rng.standard_normal((2000, 2000))"
ENTRIES = """
    (i, j), (left, right) = rng.integers(20_000, size=(2, 2 * 10**6)), rng.standard_normal((2, 20_000, 10))
    y = sp.coo_array((np.einsum("kr,kr->k", left[i], right[j]) + 0.1 * rng.standard_normal(len(i)), (i, j)))
"""
COMPLETE = "pm.SparseRegressor(pm.Nuclear(), 0.55 * pm.alpha_max(None, y, penalty=pm.Nuclear())).fit(None, y)"
CASES = {
    "start-up": (start_up, {}),
    "memory-dense": (memory, DENSE, "pm.path(X, y)", {}),
    "memory-sparse": (memory, SPARSE, "pm.path(X, y)", {}),
    "memory-signal": (memory, SIGNAL, "pm.SparseRegressor(pm.Fused(), 5e-7).fit(None, y)", {}),
    "memory-image": (memory, IMAGE, "pm.SparseRegressor(pm.Fused(shape=y.shape), 0.6 / y.size).fit(None, y)", {}),
    "memory-completion": (memory, ENTRIES, COMPLETE, {}),
    "interrupt": (interrupt, {}),
}

if __name__ == "__main__":
    run_cases(CASES, __doc__)
