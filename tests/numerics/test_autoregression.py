import numpy as np
import pytest
from scipy.linalg import block_diag, toeplitz
from scipy.signal import lfilter

from parsimon.numerics.autoregression import Autoregression, burg


def covariance(coefficients, size):
    impulse = lfilter([1], [1, *-np.array(coefficients)], np.eye(1, 3000)[0])
    return toeplitz([impulse[lag:] @ impulse[: len(impulse) - lag] for lag in range(size)])


def test_the_filter_whitens_series_of_any_length_exactly():
    process, sizes = Autoregression(np.array([0.7, -0.4, 0.2])), [6, 1, 2, 9]
    ages = np.concatenate([np.arange(size) for size in sizes])
    truth = block_diag(*(covariance(process.predictors[-1], size) for size in sizes))
    transposed = process.whiten(np.eye(len(ages)), ages)
    np.testing.assert_allclose(transposed.T @ truth @ transposed, np.eye(len(ages)), atol=1e-12)
    np.testing.assert_allclose(process.whiten_transposed(np.eye(len(ages)), ages), transposed.T, atol=1e-14)
    np.testing.assert_allclose(process.colour(transposed, ages), np.eye(len(ages)), atol=1e-12)
    assert process.log_determinant(ages) == pytest.approx(np.linalg.slogdet(truth)[1])


def test_burg_finds_the_coefficients_across_short_series():
    noise = np.random.default_rng(0).normal(size=(2000, 60))
    series = lfilter([1], [1, -0.9, 0.3], noise)[:, -8:]
    found = burg(series.ravel(), np.tile(np.arange(8), 2000), price=10.0)
    np.testing.assert_allclose(found.predictors[-1], [0.9, -0.3], atol=0.02)


@pytest.mark.parametrize("values", [np.zeros(50), np.random.default_rng(1).normal(size=500), np.ones(3)])
def test_burg_finds_no_lag_in_independent_noise(values):
    assert burg(values, np.arange(len(values)), price=8.0).order == 0
