import numpy as np
import pytest
from scipy.signal import lfilter

from parsimon.numerics.arma import Arma, first_order
from parsimon.numerics.autoregression import Autoregression
from parsimon.numerics.pieces import partitions, without_pieces


@pytest.mark.parametrize("order", [0, 1, 2])
def test_a_cut_is_at_its_best_place_and_gains_what_polyfit_says(order):
    rng = np.random.default_rng(0)
    x, weights = np.sort(rng.uniform(0, 50, 90)), rng.uniform(0.5, 2, 90)
    y = 0.1 * x**order + 8 * (np.arange(90) >= 37) + rng.normal(size=90)

    def residuals(part):
        return y[part] - np.polyval(np.polyfit(x[part], y[part], order, w=np.sqrt(weights[part])), x[part])

    *_, (starts, gains), (whole, _) = partitions(y, weights, x, order, 1.0)
    assert starts.tolist() == [0, 37] and whole.tolist() == [0]
    left = np.append(residuals(slice(37)), residuals(slice(37, 90)))
    np.testing.assert_allclose(without_pieces(y, weights, x, starts, order), left, atol=1e-8)
    np.testing.assert_allclose(gains, [weights @ (residuals(slice(90)) ** 2 - left**2)])


@pytest.mark.parametrize("reflections, smoothing", [([], 0.0), ([0.9], 0.6), ([0.5, -0.4, 0.3], 0.0), ([0.2], -0.6)])
def test_autocovariances_are_those_of_the_impulse_response(reflections, smoothing):
    process = Arma(Autoregression(np.array(reflections)), smoothing)
    response = lfilter([1, -smoothing], [1, *-process.autoregression.predictors[-1]], np.eye(1, 1000)[0])
    expected = [response[lag:] @ response[: 1000 - lag] for lag in range(30)]
    np.testing.assert_allclose(process.autocovariances(30), expected, atol=1e-12)
    np.testing.assert_allclose(process.long_run_variance, response.sum() ** 2)
    shocks = np.random.default_rng(0).normal(size=200)
    np.testing.assert_allclose(process.whiten(process.colour(shocks))[100:], shocks[100:], atol=1e-9)


def test_first_order_recovers_an_arma_process():
    values = lfilter([1, -0.68], [1, -0.9], np.random.default_rng(1).normal(size=20_000))
    process = first_order(values, 2.0)[0]
    assert process.smoothing == 0.68 and process.autoregression.persistence == pytest.approx(0.9, abs=0.01)
