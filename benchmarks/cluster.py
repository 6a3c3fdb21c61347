"""Dask, on a cluster of two single-threaded workers on loopback.

python benchmarks/cluster.py [PREFIX ...]

The race needs dask-glm.
"""

import os
import threading
import time
from collections import Counter
from contextlib import contextmanager

import cloudpickle
import dask.array as da
import distributed
import numpy as np
from harness import in_python, race, run_cases

import parsimon as pm
from parsimon.data.chunks import Chunks


@contextmanager
def cluster(memory="4 GB"):
    settings = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": memory, "silence_logs": 50}
    with (
        distributed.LocalCluster(host="127.0.0.1", dashboard_address=None, **settings) as local,
        distributed.Client(local) as client,
    ):
        X, y = simulated(np.random.default_rng(0), 2000, 20, 250, True)
        pm.SparseClassifier(alpha=0.01).fit(X, y)  # the workers import and load their kernels
        yield client


def simulated(rng, rows, columns, chunk, has_classes):
    """X is never stored: each reading draws a chunk again from its seed. Neighbouring columns are correlated."""
    noise = da.random.default_rng(int(rng.integers(2**32))).uniform(-1.5, 1.5, (rows, columns + 1), chunks=(chunk, -1))
    X = noise[:, 1:] + noise[:, :-1] / 2
    eta = (X[:, :10] @ np.linspace(1, -1, 10)).compute()
    return X, (eta + rng.logistic(size=rows) > 0 if has_classes else eta + 3 * rng.standard_normal(rows))


@contextmanager
def counting(on_pass=None):
    """Counts the passes over X, and the bytes of one chunk's result in each."""
    counts, total = Counter(), Chunks.total

    def counted(*arguments):
        counts["passes"] += 1
        if on_pass:
            on_pass(counts["passes"])
        counts["bytes"] += len(cloudpickle.dumps(found := total(*arguments)))
        return found

    Chunks.total = counted
    try:
        yield counts
    finally:
        Chunks.total = total


def against_dask_glm(label, rng, rows, columns, share):
    from dask_glm import algorithms, families

    with cluster():
        X, y = simulated(rng, rows, columns, rows // 8, True)
        X, lazy_y = X.persist(), da.from_array(y * 1.0, rows // 8).persist()
        values = X.compute()
        alpha = share * pm.alpha_max(values, y, loss="logistic", fit_intercept=False)

        def objective(coef):
            return np.logaddexp(0, (values @ coef) * (1 - 2 * y)).mean() + alpha * np.abs(coef).sum()

        def ours(data, tol):
            return pm.SparseClassifier(alpha=alpha, fit_intercept=False, tol=tol).fit(data, y).coef_[0]

        theirs = {"regularizer": "l1", "lamduh": alpha * rows, "family": families.Logistic}
        theirs |= {"max_iter": 200, "normalize": False}
        contenders = {
            "parsimon": lambda tol: ours(X, tol),
            "dask-glm proximal_grad": lambda tol: algorithms.proximal_grad(X, lazy_y, tol=tol, **theirs),
            "dask-glm admm": lambda tol: algorithms.admm(X, lazy_y, abstol=tol, reltol=tol, rho=rows / 200, **theirs),
        }
        best = objective(ours(values, 1e-12))
        contenders = {name: in_python(solve) for name, solve in contenders.items()}
        race(label, contenders, lambda coef: (objective(coef) - best) / np.log(2), slowest=8)


def past_memory(label, rng, has_classes):
    """Two workers of 500 MB, and 4.1 GB of data."""
    with cluster("500 MB") as client:
        X, y = simulated(rng, 2_560_000, 200, 10_000, has_classes)
        model = pm.SparseClassifier(alpha=0.01) if has_classes else pm.SparseRegressor()
        workers, start = client.run(os.getpid), time.perf_counter()
        with counting() as counts:
            model.fit(X, y)
        seconds = time.perf_counter() - start
        assert client.run(os.getpid) == workers, "a worker ran out of memory"
    coef = model.coef_
    difference = np.abs(model.fit(X.compute(), y).coef_ - coef).max()
    print(f"{label}: {seconds:.0f} s, {counts['passes']} passes; {difference:.0e} from in memory", flush=True)


def killed_worker(label, rng):
    with cluster() as client:
        X, y = simulated(rng, 400_000, 100, 25_000, True)
        model, victim = pm.SparseClassifier(alpha=0.01), min(client.run(os.getpid).values())
        expected = model.fit(X, y).coef_
        with counting(lambda count: count == 8 and threading.Timer(0.02, os.kill, [victim, 9]).start()):
            model.fit(X, y)
        assert victim not in client.run(os.getpid).values()
        print(f"{label}: the coefficients differ by {np.abs(model.coef_ - expected).max():g}")


def cost(label, rng, rows, columns):
    with cluster():
        X, y = simulated(rng, rows, columns, rows // 16, False)
        X, classes = X.persist(), y > 0
        jobs = {
            "least squares, 100 alphas": lambda: pm.path(X, y),
            "least squares, cross-validated": lambda: pm.SparseRegressor().fit(X, y),
            "graphical lasso": lambda: pm.GraphicalLasso().fit(X),
            "logistic, one alpha": lambda: pm.SparseClassifier(alpha=0.005).fit(X, classes),
            "logistic, 100 alphas": lambda: pm.path(X, classes, loss="logistic"),
            "logistic, cross-validated": lambda: pm.SparseClassifier().fit(X, classes),
            "certify least squares": lambda: pm.certify(regressor, X, y),
            "certify logistic": lambda: pm.certify(classifier, X, classes),
        }
        regressor, classifier = jobs["least squares, cross-validated"](), jobs["logistic, one alpha"]()
        for name, job in jobs.items():
            start = time.perf_counter()
            with counting() as counts:
                job()
            seconds = time.perf_counter() - start
            print(f"{label}, {name}: {counts['passes']} passes, {counts['bytes'] / 1e6:.2f} MB, {seconds:.2f} s")


CASES = {
    "race-small": (against_dask_glm, 50_000, 50, 0.05, {}),
    "race-large": (against_dask_glm, 200_000, 200, 0.05, {}),
    "memory-squared": (past_memory, False, {}),
    "memory-logistic": (past_memory, True, {}),
    "killed": (killed_worker, {}),
    "cost": (cost, 250_000, 200, {}),
}

if __name__ == "__main__":
    run_cases(CASES, __doc__)
