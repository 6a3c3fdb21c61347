"""On a real cluster of two processes, on loopback."""

import os
import threading

import dask.array as da
import dask.dataframe as dd
import distributed
import joblib
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import parsimon as pm
from parsimon.data.chunks import Chunks

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")


@pytest.fixture(scope="module")
def client():
    settings = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**settings) as cluster, distributed.Client(cluster) as client:
        yield client


@pytest.fixture
def classes(rng):
    X = rng.normal(size=(3000, 15))
    return X, X[:, :3] @ [1.0, -1.0, 0.5] + rng.logistic(size=len(X)) > 0


def uneven(X):
    return da.from_array(X, ((1200, 7, 793, 1000), X.shape[1]))


def tasks_run_by(client, work):
    with distributed.get_task_stream(client) as stream:
        result = work()
    return result, len(stream.data)


def test_the_same_fit_and_certificate_as_in_memory(client, classes):
    X, y = classes
    ours, count = tasks_run_by(client, lambda: pm.SparseClassifier(alpha=0.02).fit(uneven(X), y))
    assert count > 20
    assert_allclose(ours.coef_, pm.SparseClassifier(alpha=0.02).fit(X, y).coef_, atol=1e-6)
    regressor = pm.SparseRegressor().fit(uneven(X), y)
    assert_allclose(regressor.coef_, pm.SparseRegressor().fit(X, y).coef_, atol=1e-9)
    supported = pm.certify(regressor, uneven(X), y).supported.tolist()
    assert supported[:3] == [0, 1, 2] and supported == pm.certify(regressor, X, y).supported.tolist()


@pytest.mark.parametrize("job", ["cv", "graph cv", "stability", "graph stability", "recovery"])
def test_joblib_sends_jobs_to_the_cluster(client, job, classes):
    X, y = (values[:300] for values in classes)
    work = {
        "cv": lambda: pm.SparseClassifier(pm.OSCAR(), alphas=20).fit(X, y).scores_,
        "graph cv": lambda: pm.GraphicalLasso("cv").fit(X.cumsum(axis=1)).scores_,
        "stability": lambda: pm.stability(pm.SparseRegressor(), X, y, subsamples=20).frequencies,
        "graph stability": lambda: pm.stability(pm.GraphicalLasso(), X.cumsum(axis=1), subsamples=6).frequencies,
        "recovery": lambda: pm.recovery([1.0, 0, 0, -0.5], n_samples=[20, 60], draws=10, noise=1.0).nothing_missed,
    }[job]
    with joblib.parallel_config(backend="dask"):
        found, count = tasks_run_by(client, work)
    assert count >= 2
    assert_allclose(found, work(), rtol=1e-9)


def test_a_worker_that_dies_changes_nothing(client, classes, monkeypatch):
    X, y = classes
    expected = pm.SparseClassifier(alpha=0.02).fit(uneven(X), y).coef_
    passes, total, before = [], Chunks.total, set(client.run(os.getpid).values())

    def with_a_death(*arguments):
        passes.append(None)
        if len(passes) == 6:
            holder = max(held := client.has_what(), key=lambda worker: len(held[worker]))
            threading.Timer(0.005, os.kill, [client.run(os.getpid)[holder], 9]).start()
        return total(*arguments)

    monkeypatch.setattr(Chunks, "total", with_a_death)
    assert_array_equal(pm.SparseClassifier(alpha=0.02).fit(uneven(X), y).coef_, expected)
    assert before - set(client.run(os.getpid).values())


@pytest.mark.parametrize("step", ["shuffle", "merge"])
def test_arrays_whose_rows_come_in_the_order_of_their_arrival_are_refused(client, step, rng):
    """They are known by the names of Dask's tasks, which differ on a cluster, and which a release may change."""
    frame = pd.DataFrame(rng.normal(size=(400, 3)), columns=["a", "b", "y"]).assign(key=range(400))
    left, right = (dd.from_pandas(frame[names], npartitions=4) for names in (["key", "a", "b"], ["key", "y"]))
    lazy = left.shuffle("key") if step == "shuffle" else left.merge(right, on="key", broadcast=False)
    with pytest.raises(ValueError, match="could come in another order"):
        pm.path(lazy[["a", "b"]].values, frame["y"].to_numpy())
