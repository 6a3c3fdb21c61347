import numpy as np
import pytest
import scipy.sparse as sp

from parsimon.data.block import cross_product


@pytest.mark.parametrize("layout", ["csr", "csc"])
@pytest.mark.parametrize("density", [0.0, 0.03, 0.15, 0.5])
def test_the_gram_matrix_of_sparse_columns_is_the_dense_one(layout, density):
    rng = np.random.default_rng(0)
    dense = rng.standard_normal((25, 300)) * (rng.random((25, 300)) < density)
    weights, order = rng.random(300), rng.permutation(25)
    columns = sp.csr_array(dense).asformat(layout)[order]  # which leaves a CSC matrix's indices unsorted
    np.testing.assert_allclose(cross_product(columns, weights), (dense[order] * weights) @ dense[order].T, atol=1e-12)
