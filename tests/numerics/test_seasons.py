import numpy as np
import pytest

from parsimon.numerics.seasons import harmonics, strongest_frequency


@pytest.mark.parametrize("period", [2, 7, 12, 50.3])
def test_a_cycle_is_found_through_gaps_and_in_any_order(period):
    rng = np.random.default_rng(0)
    positions = rng.permutation(600)[:450] + 1000.0
    wave = np.cos(2 * np.pi * positions / period + 0.4)
    found = strongest_frequency(wave + 0.3 * rng.normal(size=450), positions)
    assert found == pytest.approx(1 / period, abs=1e-4)
    columns = harmonics(positions, found).T
    assert np.std(wave - columns @ np.linalg.lstsq(columns, wave)[0]) < 0.06


def test_a_short_series_has_no_cycle():
    assert strongest_frequency(np.array([1.0, -1, 1, -1]), np.arange(4.0)) == 0
