import datetime

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

from parsimon.data.responses import Responses
from parsimon.data.schedule import Schedule, read_time
from parsimon.data.serial import is_white


def responses(y, groups=None, time=None, weights=None):
    roots = np.sqrt(np.ones(len(y)) if weights is None else weights)[None]
    return Responses((roots * y)[None], roots, y[None], Schedule(len(y), groups, time), len(y)), roots[None]


def matrix_of(function, size):
    return function(np.eye(size)[:, None])[:, 0].T


def test_balanced_clusters_get_the_variances_of_the_analysis_of_variance(rng):
    groups = rng.permutation(np.repeat(np.arange(12), 5))
    y = rng.normal(size=12)[groups] + rng.normal(size=60)
    found, constant = responses(y, groups)
    whitening = found.estimate(constant, False)
    means = np.bincount(groups, y) / 5
    within, between = ((y - means[groups]) ** 2).sum() / 48, 5 * means.var(ddof=1)
    covariance = np.eye(60) + (between / within - 1) / 5 * (groups == groups[:, None])
    root = matrix_of(whitening.apply, 60)
    assert_allclose(root @ covariance @ root.T, np.eye(60), atol=1e-3)
    assert whitening.stages[0].log_determinant == pytest.approx(np.linalg.slogdet(covariance)[1], rel=1e-3)
    # A column that is constant in each cluster has only the clusters to go by.
    assert whitening.freedom(rng.normal(size=12)[groups][None, None]) == pytest.approx(11)


def test_the_stages_of_a_panel_are_transposed_and_inverted(rng):
    subject, visit = np.divmod(rng.permutation(400)[:370], 20)
    own = lfilter([1], [1, 0.5], rng.normal(size=(20, 20)))[subject, visit]
    y = own + 3 * rng.normal(size=20)[subject] + 2 * rng.normal(size=20).cumsum()[visit]
    found, constant = responses(y, subject, visit * 1.0, rng.uniform(0.5, 2, 370))
    assert found.shares_dates(constant)
    whitening = found.estimate(constant, True, price=9.0)
    assert len(whitening.stages) == 3 and whitening.stages[-1].across and whitening.kind == "serial"
    root = matrix_of(whitening.apply, 370)
    assert_allclose(matrix_of(whitening.transposed, 370), root.T, atol=1e-12)
    assert_allclose(matrix_of(whitening.inverse, 370) @ root, np.eye(370), atol=1e-9)
    assert sum(stage.log_determinant for stage in whitening.stages) == pytest.approx(-2 * np.linalg.slogdet(root)[1])


def test_white_noise_is_told_from_memory_a_cycle_and_a_trend(rng):
    noise, time = rng.normal(size=(2000, 200)), np.arange(200)
    assert 0.93 < is_white(noise, time, 0.05).mean() < 0.995
    others = [lfilter([1], [1, -0.5], noise[0]), noise[1] + np.sin(time), noise[2] + time / 100]
    assert not is_white(np.array(others), time, 0.01).any()


@pytest.mark.parametrize(
    "time",
    [
        [30, 10, 20, 50],
        np.array([0, -120, -60, 120], np.int8),
        ["2024-01-03", "2024-01-01", "2024-01-02", "2024-01-05"],
        [datetime.date(2024, 1, day) for day in (3, 1, 2, 5)],
        pd.to_datetime([3, 1, 2, 5], unit="D", utc=True),
        pd.to_timedelta([3, 1, 2, 5], unit="h"),
        pd.PeriodIndex([f"2024-01-0{day}" for day in (3, 1, 2, 5)], freq="D"),
        pd.Categorical(list("cabe"), list("abcde"), ordered=True),
    ],
)
def test_time_is_read_as_steps(time):
    assert read_time(time).tolist() == [2, 0, 1, 4]


def test_words_are_no_time():
    with pytest.raises(ValueError, match="'spring', which is not a number or a date"):
        read_time(["spring", "summer"])
