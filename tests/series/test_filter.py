"""The likelihoods behind the analysis of a series, against dense linear algebra."""

import numpy as np
import pytest
from scipy.linalg import toeplitz
from scipy.signal import lfilter
from scipy.stats import nbinom

from parsimon.series.changes import NO_CHANGES, Changes
from parsimon.series.levels import Counts
from parsimon.series.models import Series
from parsimon.series.process import WHITE, Periodogram, Process

SIZE = 60
TIMES = np.arange(SIZE) * 1.0
PROCESSES = [WHITE, Process(0.8, -0.3, 2.0), Process(0.5, echo=0.7), Process(1.0, ratio=4.0), Process(1.0, -0.5)]


def covariance(process, weights):
    """A walk starts at 0, as the level takes up its start."""
    bottom = [1, *-np.array(process.coefficients)]
    if process.first == 1:
        response = lfilter([1], [1, process.second], np.eye(1, 500)[0])
        moves = toeplitz([response[lag:] @ response[: 500 - lag] for lag in range(SIZE)])
        slow = np.tri(SIZE) @ moves @ np.tri(SIZE).T
    else:
        response = lfilter([1, process.echo], bottom, np.eye(1, 500)[0])
        slow = toeplitz([response[lag:] @ response[: 500 - lag] for lag in range(SIZE)])
    return process.shock_variance * slow + np.diag((1 - process.shock_variance) / weights)


@pytest.mark.parametrize("process", PROCESSES)
def test_the_filter_is_generalised_least_squares(process):
    rng = np.random.default_rng(0)
    y, weights = rng.normal(size=SIZE).cumsum(), np.append(1, rng.uniform(0.5, 2, SIZE - 1))
    series, changes = Series(y, TIMES, weights, np.ones(SIZE), 0.0), Changes(np.array([20, 40]), np.array([0, 1]))
    X, noise = np.column_stack([TIMES**0, TIMES, TIMES >= 20, (TIMES - 40).clip(0)]), covariance(process, weights)
    weighted = np.linalg.solve(noise, X)
    projection = np.linalg.inv(noise) - weighted @ np.linalg.solve(X.T @ weighted, weighted.T)
    smoothed = series.smoothed(changes, process, 1)
    for kind, column in enumerate([1.0 * (TIMES >= 30), (TIMES - 30).clip(0)]):
        assert smoothed.scores[kind, 30] == pytest.approx(column @ projection @ y, rel=1e-3)
        assert smoothed.informations[kind, 30] == pytest.approx(column @ projection @ column, rel=1e-3)
    assert np.ptp(smoothed.noise - noise @ projection @ y) < 1e-3
    variance = y @ projection @ y / (SIZE - 4)
    determinants = np.linalg.slogdet(noise)[1] + np.linalg.slogdet(X.T @ weighted)[1]
    expected = (SIZE - 4) * (np.log(variance) + 1) + determinants
    assert series.deviance(changes, process, 1) == pytest.approx((expected, variance), rel=1e-4)


def test_a_memory_fades_with_the_distance_between_points():
    rng, process = np.random.default_rng(3), Process(0.8, ratio=0.5)
    times, y = rng.exponential(size=SIZE).cumsum(), rng.normal(size=SIZE)
    noise = process.shock_variance * (0.8 ** np.abs(times - times[:, None]) / (1 - 0.8**2) + 0.5 * np.eye(SIZE))
    level = np.linalg.solve(noise, np.ones(SIZE))
    projection = np.linalg.inv(noise) - np.outer(level, level) / level.sum()
    series, step = Series(y, times, *np.ones((2, SIZE)), 0.0), 1.0 * (np.arange(SIZE) >= 30)
    assert series.deviance(NO_CHANGES, process, 0)[1] == pytest.approx(y @ projection @ y / (SIZE - 1), rel=1e-4)
    assert series.smoothed(NO_CHANGES, process, 0).scores[0, 30] == pytest.approx(step @ projection @ y, rel=1e-3)


def test_the_filter_keeps_its_digits_over_a_long_curve():
    times = np.arange(200_000.0)
    y = (times / 1e4) ** 2 + np.random.default_rng(1).normal(size=len(times))
    noise = Series(y, times, *np.ones((2, len(y))), 0.0).smoothed(NO_CHANGES, WHITE, 2).noise
    np.testing.assert_allclose(y - noise, np.polynomial.Polynomial.fit(times, y, 2)(times), atol=1e-2)


@pytest.mark.parametrize("process", PROCESSES)
def test_whittles_likelihood_recovers_a_process(process):
    found = Periodogram(process.draw(np.random.default_rng(2), 20_000)).best()[1]
    frequencies = np.array([0.05, 0.5, 2.0])
    ratios = found.spectrum(frequencies) / process.spectrum(frequencies)
    assert ratios.max() < 1.25 * ratios.min()


def test_the_deviance_of_counts_is_that_of_their_law():
    y, excess = np.array([0.0, 3, 1, 9, 4, 14]), 0.5

    def deviance(part):
        return -2 * nbinom.logpmf(part, 1 / excess, 1 / (1 + excess * part.mean())).sum()

    whole, left, right = Counts(excess).deviances(np.array([31.0, 4, 27]), np.array([6.0, 3, 3]))
    assert whole - left - right == pytest.approx(deviance(y) - deviance(y[:3]) - deviance(y[3:]))
