"""The verdict on signals whose noise has a memory, a season, or correlated neighbours."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter, median_filter
from scipy.signal import lfilter

import parsimon as pm
from parsimon.series.tails import running_median

STEPS = np.repeat([0.0, 1, 0], [130, 140, 130])


def memory(rng, coefficient, size=400):
    return lfilter([1.0], [1, -coefficient], rng.normal(size=size + 100))[100:]


def verdict(y, penalty=None, alpha=0.01, weights=None, **options):
    model = pm.SparseRegressor(penalty or pm.Fused(), alpha, **options)
    return pm.certify(model.fit(None, y, sample_weight=weights), None, y)


def assert_finds(found, truth):
    assert len(found.supported) == len(truth)
    for change, where in zip(found.supported, truth, strict=True):
        assert found.intervals[change][0] <= where <= found.intervals[change][1]


NOISES = {
    "autoregression": lambda rng: memory(rng, 0.8),
    "walk": lambda rng: memory(rng, 1.0),
    "slow plus white": lambda rng: 0.45 * memory(rng, 0.9) + rng.normal(size=400),
    "season": lambda rng: np.sin(np.arange(400) / 7) + rng.normal(size=400),
}


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("order", [0, 1])
def test_dependent_noise_alone_has_no_change(noise, order):
    found = [verdict(NOISES[noise](np.random.default_rng(seed)), pm.Trend(order)) for seed in range(20)]
    assert all(len(each.suspects) for each in found)
    assert sum(bool(each.supported) for each in found) <= 2


@pytest.mark.parametrize("loss", ["squared", "absolute"])
def test_steps_stand_out_of_a_memory(loss):
    found = verdict(4 * STEPS + memory(np.random.default_rng(0), 0.6), loss=loss)
    assert_finds(found, [130, 270])
    assert (found.dependence, found.allowance) == ("serial", "noise that follows its last value")


def test_a_season_is_named_by_its_period_and_not_its_harmonics():
    y = 2 * STEPS + np.resize([3.0, 1, 0, 0, -1, 0, 2], 400) + np.random.default_rng(1).normal(size=400)
    found = verdict(y)
    assert_finds(found, [130, 270])
    assert found.allowance.endswith("a season of period 7")


def test_regular_steps_are_neither_a_season_nor_a_memory():
    found = verdict(3 * (np.arange(400) // 25 % 2) + np.random.default_rng(2).normal(size=400))
    assert (found.dependence, found.allowance) == ("independent", "")
    assert_finds(found, range(25, 400, 25))


def test_a_walk_may_drift_far_in_a_gap():
    weights = np.repeat([1.0, 0, 1], [200, 600, 200])
    walks = [np.random.default_rng(seed).normal(size=1000).cumsum() for seed in range(20)]
    assert sum(bool(verdict(y, weights=weights).supported) for y in walks) <= 2


def test_the_running_median_is_scipys():
    y = np.random.default_rng(3).normal(size=50)
    np.testing.assert_array_equal(running_median(y), median_filter(y, 5, mode="mirror"))


def test_each_output_has_its_own_noise_and_its_own_refit():
    rng, step = np.random.default_rng(4), 6.0 * (np.arange(60) >= 25)
    y = np.column_stack([step + rng.normal(size=60), memory(rng, 0.95, 60)])
    refitted = pm.SupportedModel(pm.SparseRegressor(pm.Fused(), 0.05)).fit(None, y)
    assert_finds(refitted.support_, [25])
    assert refitted.support_.dependence == "serial"
    means = [np.repeat([y[:25, 0].mean(), y[25:, 0].mean()], [25, 35]), np.full(60, y[:, 1].mean())]
    np.testing.assert_allclose(refitted.coef_, means, atol=1e-6)


def test_counts_with_a_latent_memory():
    rng = np.random.default_rng(5)
    latent = 2 + 0.25 * memory(rng, 0.8)
    assert not verdict(rng.poisson(np.exp(latent)), alpha=0.05, loss="poisson").supported
    rates = [np.exp(2 + 0.25 * memory(rng, 0.8) + 2.5 * STEPS) for _ in range(10)]
    found = [verdict(rng.poisson(each), alpha=0.05, loss="poisson") for each in rates]
    assert sum(each.supported == [130, 270] and each.dependence == "serial" for each in found) >= 8


@pytest.mark.parametrize("loss", ["squared", "absolute"])
def test_blurred_noise_in_an_image(loss):
    noise = gaussian_filter(np.random.default_rng(6).normal(size=(20, 20)), 1, mode="wrap").ravel()
    penalty = pm.Fused(shape=(20, 20))
    assert not verdict(noise, penalty, 1e-4, loss=loss).supported


def test_theory_does_not_cut_a_memory_into_pieces():
    def changes(y):
        return np.count_nonzero(np.diff(pm.SparseRegressor(pm.Fused(), "theory", random_state=0).fit(None, y).coef_))

    noises = [memory(np.random.default_rng(seed), 0.7) for seed in range(8)]
    assert sum(changes(noise) > 0 for noise in noises) <= 2
    assert changes(5 * STEPS + noises[0]) >= 2


def test_signals_without_noise():
    corner = verdict(np.abs(np.arange(60.0) - 30), pm.Trend(1), 0.001)
    assert (corner.supported, corner.dependence) == ([30], "independent")
    assert not verdict(np.arange(60.0) % 2, alpha=0.001).supported
