"""Inputs on which other packages go wrong."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from oracle import simulate
from sklearn.linear_model import Lasso

import parsimon as pm


def fit(X, y, alpha=0.1, sample_weight=None, **options):
    return pm.SparseRegressor(alpha=alpha, **options).fit(X, y, sample_weight)


def test_units_do_not_matter(base):
    X, y = base
    np.testing.assert_allclose(fit(X * 0.01, y * 0.01, 1e-5).coef_, fit(X, y).coef_, atol=1e-10)
    np.testing.assert_allclose(fit(X * 1e-30, y * 1e30).coef_ / 1e60, fit(X, y).coef_, atol=1e-10)


@pytest.mark.parametrize("storage", [np.asarray, sp.csc_array])
@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.parametrize("shape", [(100, 20), (100, 2000)])
@pytest.mark.parametrize("offset", [1e3, 1e8])
def test_shifting_columns_leaves_the_slopes(rng, storage, loss, shape, offset):
    X, y = simulate(rng, loss, *shape)
    plain = pm.path(X, y, loss=loss, alphas=np.geomspace(0.3, 0.05, 20))
    shifted = pm.path(storage(X + offset), y, loss=loss, alphas=plain.alphas)
    np.testing.assert_allclose(shifted.coefs, plain.coefs, atol=2e-6)


def test_nearly_equal_columns_in_any_order(rng):
    A = rng.normal(size=(100, 1)) + 0.05 * rng.normal(size=(100, 30))
    b = A[:, :3] @ [3, -2, 1] + 0.1 * rng.normal(size=100)
    forward, backward = fit(A, b, 1e-3).coef_, fit(A[:, ::-1], b, 1e-3).coef_[::-1]
    assert np.count_nonzero(forward) == 6
    np.testing.assert_allclose(forward, backward, atol=1e-9)


@pytest.mark.parametrize("alpha", [0.1, 0, "cv", "bic"])
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("storage", [np.asarray, sp.csc_array])
@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_constant_columns_and_targets(base, alpha, standardize, storage, loss):
    X, y = base
    X[:, 5], X[:, 6], X[:, 7] = 0.1, 0, np.eye(100)[3]  # the last is constant in one fold
    options = {"standardize": standardize, "loss": loss, "penalty": pm.L1(np.arange(20) != 5)}
    model = fit(storage(X), np.abs(y), alpha, **options)
    assert model.coef_[5] == model.coef_[6] == 0 and np.isfinite(model.coef_).all()
    flat = fit(storage(X), np.full(100, 0.7), alpha, **options)
    assert not flat.coef_.any() and flat.gap_ == 0
    np.testing.assert_allclose(flat.predict(X), 0.7)


@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_a_target_that_is_constant_in_one_fold(base, loss):
    assert np.isfinite(fit(base[0], np.eye(100)[7], "cv", loss=loss).scores_).all()


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, 1e200])
@pytest.mark.parametrize("storage", [np.asarray, np.asfortranarray, sp.csr_array, pd.DataFrame])
def test_a_bad_value_is_located(base, bad, storage):
    X, y = base
    X[17, 4] = bad
    with pytest.raises(ValueError, match="column 4, row 17"):
        fit(storage(X), y)
    y[9] = bad
    with pytest.raises(ValueError, match=r"y contains .* row 9"):
        fit(X[:, :3], y)


@pytest.mark.parametrize("alpha", [0.1, "bic", "ebic"])
@pytest.mark.parametrize("p", [20, 300])
def test_weights_drop_and_repeat_rows(rng, alpha, p):
    X, y = simulate(rng, "squared", 100, p)
    counts = rng.integers(0, 3, 100)
    repeated = fit(X.repeat(counts, axis=0), y.repeat(counts), alpha, standardize=True)
    np.testing.assert_allclose(
        fit(X, y, alpha, counts, standardize=True, frequency_weights=True).coef_, repeated.coef_, atol=1e-8
    )


def test_zero_weights_may_fill_a_fold(base):
    X, y = base
    weights = np.arange(100) >= 20
    np.testing.assert_allclose(fit(X, y, "cv", weights).coef_, fit(X[20:], y[20:], "cv").coef_, atol=1e-9)
    blocks = [(np.setdiff1d(np.arange(100), test), test) for test in np.arange(100).reshape(5, 20)]
    assert np.isfinite(fit(X, y, "cv", weights, cv=blocks).scores_).all()


def read_only(X):
    X = X.astype(float)
    X.flags.writeable = False
    return X


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize(
    "convert",
    [
        *(lambda X, dtype=dtype: X.astype(dtype) for dtype in (np.float32, np.float16, int, np.uint8, bool, object)),
        read_only, lambda X: X.astype(float).repeat(2, axis=1)[:, ::2], np.ndarray.tolist, pd.DataFrame,
        lambda X: pd.DataFrame(X).astype("Int64"), lambda X: pd.DataFrame(X).astype(pd.SparseDtype(int, 0)),
        sp.csr_matrix, sp.csc_array, sp.coo_array, sp.lil_array, sp.dok_array, sp.bsr_array, sp.dia_array,
    ],
)  # fmt: skip
@pytest.mark.parametrize("p", [20, 90])
def test_every_storage_gives_the_float64_answer(rng, convert, p):
    X = (rng.random((60, p)) < 0.4).astype(int)
    y = X[:, :3] @ [3, -2, 1] + rng.normal(size=60)
    expected, model = fit(X.astype(float), y, 0.05), fit(convert(X), y, 0.05)
    np.testing.assert_allclose(model.coef_, expected.coef_, atol=1e-7)
    np.testing.assert_allclose(model.predict(convert(X)), X @ expected.coef_ + expected.intercept_, atol=1e-6)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("shape", [(300, 15_000), (150_000, 30)])
def test_a_large_float32_array_is_read_in_pieces(rng, order, shape):
    X = np.asarray(rng.standard_normal(shape, dtype=np.float32), order=order)
    y = X[:, :3] @ [3, -2, 1] + rng.normal(size=shape[0])
    np.testing.assert_allclose(
        fit(X, y, standardize=True).coef_, fit(X.astype(float), y, standardize=True).coef_, atol=1e-9
    )


def test_repeated_sparse_entries_add_up_and_inputs_are_untouched():
    X = sp.csc_array(([1.0, 2.0, 1.0, 4.0], [2, 2, 0, 1], [0, 3, 4]), shape=(3, 2))
    y = np.array([1.0, 5.0, 2.0])
    np.testing.assert_allclose(fit(X, y, standardize=True).coef_, fit(X.toarray(), y, standardize=True).coef_)
    assert X.indices.tolist() == [2, 2, 0, 1] and X.data.tolist() == [1, 2, 1, 4] and y.tolist() == [1, 5, 2]


def test_sparse_stays_sparse_when_centred(rng):
    X = sp.random_array((5_000, 40_000), density=5e-4, rng=rng, format="csr")
    y = X @ (np.arange(40_000) < 50) + 0.01 * rng.normal(size=5_000)
    fit(X, y, 0.01, standardize=True)
    tracemalloc.start()
    fit(X, y, 0.01, standardize=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5_000 * 40_000 * 8 / 20


def test_a_rare_class_keeps_its_prevalence(rng):
    X = rng.normal(size=(2000, 10)) + 30
    y = X[:, 0] + rng.normal(size=2000) > 33.3
    assert pm.alpha_max(X, y, loss="logistic") == pytest.approx(np.abs(X.T @ (y - y.mean())).max() / 2000)
    assert pm.SparseClassifier(alpha=0.002).fit(X, y).predict_proba(X)[:, 1].mean() == pytest.approx(y.mean(), rel=1e-6)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("alpha", [1e-4, 1e-9, "cv", "bic"])
def test_separable_classes_have_a_finite_answer(base, classes, alpha):
    X = base[0]
    y = np.digitize(X[:, 0], [0, 1][: classes - 1])
    model = pm.SparseClassifier(alpha=alpha).fit(X, y)
    assert np.isfinite(model.coef_).all() and model.gap_ <= 1e-8 and model.score(X, y) > 0.9


def test_unpenalised_separation_has_no_solution(base):
    X = base[0]
    with pytest.raises(ValueError, match="separation"):
        pm.SparseClassifier(alpha=0).fit(X, X[:, 0] > 0)
    X[:, 0] = (X[:, 1] > 0) & (X[:, 2] > 0)  # only some of the rows are predicted perfectly
    with pytest.raises(ValueError, match="separation"):
        pm.SparseClassifier(pm.L1(np.arange(20) > 0), 0.1).fit(X, X[:, 1] > 0)


def test_huge_counts(rng):
    X = rng.normal(size=(200, 30))
    model = fit(X, rng.poisson(np.exp(14 + 2 * X[:, 0])), "cv", loss="poisson")
    assert model.coef_[0] == pytest.approx(2, abs=0.01)


@pytest.mark.parametrize("penalty", [pm.L1(), pm.OWL(np.ones(160)), pm.Group(np.arange(160)), pm.Fused(sparsity=1e6)])
@pytest.mark.parametrize("seed", range(4))
def test_more_copies_of_columns_than_there_are_rows(penalty, seed):
    rng = np.random.default_rng(seed)
    Z = rng.standard_normal((20, 10))
    y = Z[:, :5].sum(axis=1) / 5**0.5 + 0.1 * rng.standard_normal(20)
    alpha = 0.005 / getattr(penalty, "sparsity", 1)
    model = pm.SparseRegressor(penalty, alpha, fit_intercept=False).fit(np.repeat(Z, 16, axis=1), y)
    expected = Lasso(0.005, fit_intercept=False, tol=1e-12).fit(Z, y).coef_
    np.testing.assert_allclose(model.coef_.reshape(10, 16).sum(axis=1), expected, atol=1e-4)
