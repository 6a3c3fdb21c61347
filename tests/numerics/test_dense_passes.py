import numpy as np
import pytest
import scipy.sparse as sp

from parsimon.data.block import cross_product
from parsimon.data.dense import DenseMatrix
from parsimon.data.sparse import SparseMatrix
from parsimon.numerics import dense
from parsimon.numerics.dense import Stored
from parsimon.numerics.sparse import combine_rows, correlate_rows


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(1, 1), (2, 3), (7, 2101), (2103, 5), (65, 33)])
@pytest.mark.parametrize("threaded", [False, True])
def test_passes_agree_with_numpy(rng, monkeypatch, order, shape, threaded):
    monkeypatch.setattr(dense, "_THREADED_ENTRIES", 1 if threaded else 2**30)
    X = np.array(rng.normal(size=shape), order=order)
    stored = Stored.of(X)
    assert X.flags.writeable
    for count in (2, 3, 5, 8):
        vectors = rng.normal(size=(count, len(X)))
        np.testing.assert_allclose(stored.correlate(vectors), vectors @ X, atol=1e-11)
    np.testing.assert_allclose(stored.powers(), [X.sum(axis=0), (X**2).sum(axis=0)], atol=1e-11)
    rows, columns = rng.integers(shape[0], size=70), rng.integers(shape[1], size=5)
    shift, scale, out = rng.normal(size=5), rng.normal(size=5), np.empty((5, 70))
    stored.gather(rows, columns, shift, scale, out)
    np.testing.assert_allclose(out, ((X[rows][:, columns] - shift) * scale).T, rtol=1e-15)


def test_long_products_agree_with_numpy(rng):
    columns, coefs = rng.normal(size=(80, 40_000)), rng.normal(size=(20, 80))
    eta, weights = coefs @ columns, rng.random(40_000)
    np.testing.assert_allclose(dense.product(coefs, columns), eta, atol=1e-12)
    np.testing.assert_allclose(dense.product(eta, columns.T), eta @ columns.T, atol=1e-8)
    np.testing.assert_allclose(cross_product(columns, weights), columns * weights @ columns.T, atol=1e-9)


@pytest.mark.parametrize("count", [1, 2, 6])
def test_sparse_products_agree_with_scipy(rng, count):
    matrix = sp.random_array((30, 50), density=0.2, rng=0, format="csr")
    amounts, vectors = rng.normal(size=(count, 30)) * (rng.random((count, 30)) < 0.5), rng.normal(size=(count, 50))
    np.testing.assert_allclose(combine_rows(matrix, amounts), amounts @ matrix, atol=1e-14)
    np.testing.assert_allclose(correlate_rows(matrix, vectors), vectors @ matrix.T, atol=1e-14)


@pytest.mark.parametrize("scale", [1e-170, 1.0, 1e100])
@pytest.mark.parametrize("distance", [0.0, 1e9])
@pytest.mark.parametrize("kind", ["C", "F", "float32", "sparse"])
def test_a_spread_bounds_the_worst_product_on_repeated_rows(rng, scale, distance, kind):
    X = (rng.normal(size=(40, 6)) + distance) * (1.0 if kind == "float32" else scale)
    X = X.astype(np.float32) if kind == "float32" else np.array(X, order="F" if kind == "F" else "C")
    rows = np.append(np.arange(30), [3] * 20)
    matrix = (SparseMatrix(sp.csc_array(X)) if kind == "sparse" else DenseMatrix(X)).take_rows(rows)
    shift = X[rows].mean(axis=0, dtype=float)
    centred = X[rows] - shift
    for vectors in (np.sign(centred.T), centred.T / (np.abs(centred).max() or 1)):
        products = np.abs(np.vecdot(vectors, centred.T))
        assert (products <= matrix.spreads(shift) * matrix.lengths(vectors) * (1 + 1e-12)).all()
