"""Graphs whose covariance is singular, or nearly."""

import dask.array as da
import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

import parsimon as pm


@pytest.mark.parametrize(("rows", "width", "alpha"), [(6, 3, 1e-3), (4, 2, 1e-4), (5, 3, 1e-5), (9, 3, 0.1)])
def test_collinear_nodes_with_few_rows_meet_the_optimality_conditions(rows, width, alpha, rng):
    X = rng.normal(size=(rows, 5 * width))
    X[:, 1] = X[:, 0] + 1e-3 * rng.normal(size=rows)
    model = pm.GraphicalLasso(alpha, nodes=np.arange(5 * width) // width, standardize=False).fit(X)
    assert model.gap_ <= 1e-8
    excess, precision = (
        matrix.reshape(5, width, 5, width).swapaxes(1, 2)
        for matrix in (model.covariance_ - np.cov(X.T, bias=True), model.precision_)
    )
    for g, h in np.ndindex(5, 5):
        limit, size = alpha * width * (g != h), np.linalg.norm(precision[g, h])
        if size:
            np.testing.assert_allclose(excess[g, h], limit * precision[g, h] / size, atol=1e-2 * alpha)
        else:
            assert np.linalg.norm(excess[g, h]) <= 1.01 * limit


def test_a_row_total_of_shares_is_constant(rng):
    X = np.column_stack([rng.normal(size=(80, 3)), 100 * rng.dirichlet(np.ones(30), 80).sum(axis=1)])
    assert np.ptp(X[:, 3]) > 0
    for stored in X, da.from_array(X, (30, 4)):
        with pytest.raises(ValueError, match=r"constant column.*Drop 3"):
            pm.GraphicalLasso(0.01).fit(stored)
    with pytest.warns(UserWarning, match="Constant.*3"):
        model = pm.MixedGraphicalModel(0.001).fit(X)
    assert not model.couplings_[3].any()


@pytest.mark.parametrize("kind", [pm.GraphicalLasso, pm.MixedGraphicalModel])
def test_a_warning_names_the_limit_that_was_met(kind, rng):
    with pytest.warns(ConvergenceWarning, match=r"steps\. Raise max_iter\.$"):
        kind(0.01, max_iter=1).fit(rng.normal(size=(12, 10)))
