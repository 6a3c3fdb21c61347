"""The verdict where cells of X were filled, and where batches are all there is."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from pytest import approx
from scipy.signal import lfilter

import parsimon as pm
from parsimon.data.dense import DenseMatrix
from parsimon.data.gaps import Gaps
from parsimon.data.imputation import Imputation
from parsimon.data.schedule import Schedule


def neighbours(rng, rows, columns, rho=0.8):
    return (
        rng.normal(size=(rows, columns)) @ np.linalg.cholesky(rho ** np.abs(np.subtract.outer(*[range(columns)] * 2))).T
    )


def blanked(rng, X, share=0.1):
    return np.where(rng.random(X.shape) < share, np.nan, X)


def certified(X, y, kind=pm.SparseRegressor, **settings):
    return pm.certify(kind(alpha=0.02, missing="fill", **settings).fit(X, y), X, y)


def test_a_gap_gets_its_conditional_mean(rng):
    X = neighbours(rng, 5000, 3) * [1, 10, 1] + [0, 50, 0]
    seen = X.copy()
    seen[:500, 1] = seen[250:750, 2] = np.nan
    gaps = Gaps.find(DenseMatrix(seen), np.ones(5000))
    filled = Imputation.learn(gaps, np.arange(2), np.array([1, 2])).matrix(Schedule(5000)).columns(np.arange(3)).T
    assert filled[:500, 1] == approx(50 + 8 * X[:500, 0], abs=1)
    assert filled[500:750, 2] == approx(0.08 * (X[500:750, 1] - 50), abs=0.1)
    assert np.array_equal(filled[750:], X[750:]) and np.isnan(seen[0, 1])


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(("rows", "columns"), [(2000, 8), (200, 120)])
def test_the_neighbours_of_a_filled_column_are_not_supported(rng, form, rows, columns):
    X = neighbours(rng, rows, columns)
    found = certified(form(blanked(rng, X)), 5 * X[:, 3] + rng.normal(size=rows))
    ((name, estimate, lower, upper),) = found.effects.iloc[:, :4].to_numpy()
    assert name == 3 and lower < 5 < upper and estimate == approx(5, abs=0.25)


def test_classes_and_adjusted_columns_are_refilled_too(rng):
    X = neighbours(rng, 4000, 6)
    y = 3 * X[:, 1] + rng.logistic(size=4000) > 0
    assert certified(blanked(rng, X), y, pm.SparseClassifier).supported.tolist() == [1]
    assert not certified(blanked(rng, X), y, pm.SparseClassifier, adjust=[1]).has_signal


def test_a_missing_category_leaves_no_signal_to_a_column_that_goes_with_it(rng):
    is_high = rng.random(2000) < 0.5
    X = pd.DataFrame({"arm": np.where(is_high, "high", "low"), "echo": is_high + 0.3 * rng.normal(size=2000)})
    X.loc[rng.random(2000) < 0.2, "arm"] = None
    found = certified(X, 4 * is_high + rng.normal(size=2000))
    assert found.supported == ["arm"] and found.effects["estimate"][0] == approx(-4, abs=0.2)


def test_rows_of_no_weight_change_nothing_beside_an_adjusted_category_with_gaps(rng):
    X = pd.DataFrame(neighbours(rng, 400, 4)).add_prefix("x").assign(site=rng.choice(["a", "b"], 400, p=[0.2, 0.8]))
    y, is_kept = X["x1"] + rng.normal(size=400), rng.random(400) < 0.7
    X, model = X.mask(rng.random(X.shape) < 0.1), pm.SparseRegressor(alpha=0.05, missing="fill", adjust=["site"])
    weighted = pm.certify(model.fit(X, y, is_kept * 1.0), X, y).effects
    pd.testing.assert_frame_equal(weighted, certified(X[is_kept], y[is_kept], adjust=["site"]).effects)


def test_many_effects_are_found_where_few_rows_are_whole(rng):
    X = neighbours(rng, 600, 40, 0.5)
    found = certified(blanked(rng, X), X[:, :30].sum(axis=1) + rng.normal(size=600))
    assert found.supported.tolist() == list(range(30))


def test_values_below_a_detection_limit_get_no_neighbour_supported(rng):
    X = neighbours(rng, 3000, 4)
    y = X[:, 1] + rng.normal(size=3000)
    X[X[:, 1] < -0.7, 1] = np.nan
    assert certified(X, y).supported.tolist() == [1]


def test_gaps_in_a_series_get_no_neighbour_supported(rng):
    X = lfilter([1], [1, -0.9], neighbours(rng, 2000, 5), axis=0)
    found = certified(blanked(rng, X), X[:, 2] + lfilter([1], [1, -0.9], rng.normal(size=2000)))
    assert found.dependence == "serial" and found.supported.tolist() == [2]


def test_a_true_column_with_gaps_is_not_replaced_by_its_whole_twin(rng):
    X = rng.normal(size=(100, 200))
    X[:, 1] = X[:, 0] + 0.02 * X[:, 1]
    y = 3 * X[:, 0] + rng.normal(size=100)
    X[rng.random(100) < 0.2, 0] = np.nan
    found = certified(X, y)
    assert not len(found.supported) and sorted(found.twins[0]) == [0, 1]


@pytest.mark.parametrize("kind", [pm.SparseRegressor, pm.SparseClassifier])
def test_adjusting_for_batches_leaves_nothing_to_follow_up(rng, kind):
    batch = np.arange(120) // 30
    X = pd.DataFrame(2 * rng.normal(size=(4, 200))[batch] + rng.normal(size=(120, 200))).add_prefix("g")
    X["batch"], y = pd.Categorical(batch), np.array([-1.0, 1, 0, 2])[batch] + rng.normal(size=120)
    y = y if kind is pm.SparseRegressor else y > 0.5
    found = pm.certify(kind(adjust=["batch"]).fit(X, y), X, y)
    assert not found.has_signal and str(found).startswith("No effect is shown")
    assert set(found.effects["status"]) == {"adjusted"}
