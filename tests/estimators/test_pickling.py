import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import parsimon as pm
from parsimon.tuning import path


def copied(result):
    return pickle.loads(pickle.dumps(result))


@pytest.mark.parametrize("model", [pm.GraphicalLasso(), pm.MixedGraphicalModel(categorical=[3])])
def test_a_graphs_path(base, model):
    X = base[0][:, :4].cumsum(axis=1)
    X[:, 3] = X[:, 3] > 0
    fits = model.path(X, 4)
    assert len(fits[-1].edges_)
    pd.testing.assert_frame_equal(copied(fits)[-1].edges_, fits[-1].edges_)


@pytest.mark.parametrize("case", ["lasso", "signal", "trend", "completion"])
def test_a_path_too_large_to_keep_dense(base, monkeypatch, case):
    monkeypatch.setattr(path, "_DENSE_ENTRIES", 0)
    X, y, penalty = {
        "lasso": (*base, None),
        "signal": (None, base[1], pm.Fused()),
        "trend": (None, base[1], pm.Trend(1, np.arange(100)[::-1] // 2)),
        "completion": (None, sp.coo_array(base[0][:8, :6]), pm.Nuclear()),
    }[case]
    fits = pm.path(X, y, penalty=penalty, alphas=3)
    np.testing.assert_array_equal(np.asarray(copied(fits).coefs), np.asarray(fits.coefs))


def test_the_other_results(base):
    X, y = base
    model, graph = pm.SparseRegressor(alpha=0.2).fit(X, y), pm.GraphicalLasso(0.2).fit(X)
    signal = pm.SparseRegressor(pm.Fused(), 0.05).fit(None, y)
    for result in [
        *(model, graph, signal, pm.supported_model(model, X, y)),
        *(pm.certify(model, X, y), pm.certify(graph, X), pm.certify(signal, None, y)),
        pm.diagnose(model.coef_, X),
        pm.stability(model, X, y, subsamples=10),
        pm.recovery([1, 0, 0], n_samples=[20], draws=2),
        pm.must_cluster(X, y, pm.OSCAR(), 0.1),
        pm.error_bound(np.linspace(2, 1, 20), 1.0, mixing=np.eye(20)),
    ]:
        assert str(copied(result)) == str(result)
