"""What lies under a mask is never read as data."""

import dask.array as da
import numpy as np
import pytest

import parsimon as pm


def masked(values):
    values = np.ma.array(values, copy=True)
    values[3] = np.ma.masked
    return values


def test_masked_entries_are_refused(base):
    X, y = base
    model, classifier, ones = pm.SparseRegressor(alpha=0.1).fit(X, y), pm.SparseClassifier(alpha=0.1), np.ones(100)
    signal, graph = pm.SparseRegressor(pm.Fused(), 0.1), pm.GraphicalLasso(0.3).fit(X)
    for function, *arguments in [
        (model.fit, masked(X), y),
        (model.fit, X, masked(y)),
        (model.fit, X, masked(X[:, :2])),
        (model.fit, X, y, masked(ones)),
        (model.fit, da.from_array(X, 50), da.from_array(masked(y), 50)),
        (model.predict, masked(X)),
        (model.score, X, masked(y)),
        (classifier.fit, X, masked(y > 0)),
        (classifier.fit, X, masked(np.where(y > 0, "a", "b"))),
        (signal.fit, None, masked(y)),
        (signal.fit, None, y, masked(ones)),
        (pm.SparseRegressor(pm.Fused(shape=X.shape), 0.1).fit, None, masked(X)),
        (pm.SparseRegressor(pm.Nuclear(), 0.1).fit, None, masked(X)),
        (graph.fit, masked(X)),
        (graph.score, masked(X)),
        (pm.MixedGraphicalModel(0.3).fit, masked(X)),
        (pm.path, X, masked(y)),
        (pm.certify, model, X, masked(y)),
        (pm.certify, graph, masked(X)),
        (pm.stability, model, X, masked(y)),
    ]:
        with pytest.raises(ValueError, match=r"NaN|masked"):
            function(*arguments)


def test_a_masked_point_of_weight_zero_is_filled_in(base):
    y, model = masked(base[1]), pm.SparseRegressor(pm.Fused(), 0.01)
    assert model.fit(None, y, ~y.mask).coef_.tolist() == model.fit(None, y.filled(0), ~y.mask).coef_.tolist()
