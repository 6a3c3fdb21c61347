"""The model of one series, chosen from the data, against planted truths."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import parsimon as pm

T = np.arange(300)
STEPS = np.repeat([0.0, 3, 1], 100)


def analysed(y, x=None, weights=None, order="auto", period=None, loss="auto", level=0.05):
    model = pm.SparseRegressor(pm.Trend(order, x, period), loss=loss).fit(None, y, weights)
    return pm.certify(model, None, y, level=level)


def assert_changes(series, *truths):
    """Each is a kind, a place and a size."""
    assert [change.kind for change in series.changes] == [truth[0] for truth in truths]
    for change, (_, place, size) in zip(series.changes, truths, strict=True):
        assert change.earliest <= place <= change.latest
        assert change.lower <= size <= change.upper


def noise(seed, size=300):
    return np.random.default_rng(seed).normal(size=size)


NULLS = {
    "line": lambda rng: T / 30 + rng.normal(size=300),
    "gentle line": lambda rng: T / 300 + rng.normal(size=300),
    "curve": lambda rng: np.exp(T / 100) + rng.normal(size=300),
    "walk with drift": lambda rng: rng.normal(0.3, 1, 300).cumsum(),
    "walk plus noise": lambda rng: 0.3 * rng.normal(size=300).cumsum() + rng.normal(size=300),
    "heavy walk": lambda rng: rng.standard_t(3, 300).cumsum(),
    "walk with very heavy tails": lambda rng: rng.standard_t(2, 300).cumsum(),
    "moving average": lambda rng: lfilter([1, 0.8], [1], rng.normal(size=300)),
    "sawtooth": lambda rng: T % 50 / 10 + rng.normal(size=300),
    "variance": lambda rng: rng.normal(size=300) * np.where(T < 200, 1, 4),
    "rounded": lambda rng: np.round(rng.normal(20, 0.3, 300)),
    "rare counts": lambda rng: rng.poisson(0.05, 300),
    "wide counts": lambda rng: rng.negative_binomial(1, 0.2, 300),
    "outliers": lambda rng: rng.standard_cauchy(300),
}


@pytest.mark.parametrize("name", NULLS)
def test_no_change_where_there_is_none(name):
    assert sum(bool(analysed(NULLS[name](np.random.default_rng(seed))).supported) for seed in range(15)) <= 2


def test_a_step_and_a_corner_under_a_season():
    truth, season = 5 * (T >= 80) + 0.1 * (T - 200).clip(0), np.resize([2.0, 0, -1, -3, 0, 1, 1], 300)
    certificate = analysed(truth + season + noise(0))
    series = certificate.series
    assert_changes(series, ("level", 80, 5), ("slope", 200, 0.1))
    assert certificate.supported == [change.at for change in series.changes]
    assert (series.order, series.periods) == (1, [7])
    assert series.description == "level steps and changes of slope, with a season of period 7, under independent noise"
    assert np.abs(series.trend - truth).mean() < 0.2 and np.abs(series.fitted - truth - season).mean() < 0.3


@pytest.mark.parametrize("height", [10, 1000])
def test_large_steps_do_not_vouch_for_small_ones(height):
    def wrong(seed):
        memory = lfilter([0.45], [1, -0.9], noise(seed)) + noise(seed + 100)
        return analysed(height * STEPS + memory).supported != [100, 200]

    assert sum(map(wrong, range(20))) <= 3


@pytest.mark.parametrize("size", [300, 3000])
@pytest.mark.parametrize("curve", [lambda t: 5 * t, lambda t: np.exp(3 * t)], ids=["line", "growth"])
def test_a_trend_between_large_steps_is_no_staircase(size, curve):
    signal = 8 * np.repeat(STEPS, size // 300) + curve(np.linspace(0, 1, size))
    assert sum(analysed(signal + noise(seed, size)).supported != [size // 3, 2 * size // 3] for seed in range(8)) <= 1


def test_a_burst_is_a_change_only_where_there_are_no_storms():
    calm = noise(14, 1000)
    calm[500:504] = 3.2 + 0.3 * noise(15, 4)
    stormy = calm.copy()
    stormy[200:230] = 3 * np.resize([1, -1, -1, 1], 30)
    assert analysed(calm).supported == [500, 504] and not analysed(stormy).supported


def test_a_season_of_counts_grows_with_their_level():
    rates = np.resize([8.0, 9, 10, 9, 11, 3, 2], 300) * np.where(T < 150, 1, 5)
    series = analysed(np.random.default_rng(1).poisson(rates), loss="poisson").series
    assert_changes(series, ("level", 150, 5))
    assert series.periods == [7] and np.abs(series.fitted / rates - 1).mean() < 0.2


def test_a_walk_may_jump_or_turn():
    assert_changes(analysed(noise(1).cumsum() + 12 * (T >= 150)).series, ("level", 150, 12))
    assert_changes(analysed((noise(1) + 1.5 * (T >= 150)).cumsum()).series, ("slope", 149, 1.5))


def test_an_order_limits_the_kinds_of_change():
    y = 0.05 * T + 4 * (T >= 120) + noise(2)
    assert analysed(y, order=0).series.description == "level steps on a straight line, under independent noise"
    assert {change.kind for change in analysed(y, order=1).series.changes} <= {"slope"}


def test_a_staircase_has_only_its_own_steps():
    y = 4.0 * (np.arange(2000) // 100) + noise(3, 2000)
    assert_changes(analysed(y).series, *(("level", place, 4) for place in range(100, 2000, 100)))


def test_counts_and_answers_are_sized_by_ratios():
    rng = np.random.default_rng(4)
    counts = rng.poisson(np.repeat([2, 6], 150))
    certificate = analysed(counts)
    assert_changes(certificate.series, ("level", 150, 3))
    assert (certificate.series.loss, certificate.ratio) == ("poisson", "rate ratio")
    assert certificate.ratios.estimate[0] == pytest.approx(certificate.series.changes[0].size)
    assert_changes(analysed(counts, loss="squared").series, ("level", 150, 4))
    answers = analysed(1.0 * (rng.random(300) < np.repeat([0.2, 0.8], 150))).series
    assert_changes(answers, ("level", 150, 16))
    assert (answers.loss, answers.ratio) == ("logistic", "odds ratio")


@pytest.mark.parametrize("exposure", [1e-3, 1e5])
def test_the_unit_of_an_exposure_does_not_matter(exposure):
    counts = np.random.default_rng(16).negative_binomial(10, 10 / (10 + np.repeat([100, 150], 150)))
    model = pm.SparseRegressor(pm.Trend("auto"), loss="poisson")
    offset = np.full(300, np.log(exposure))
    (change,) = pm.certify(model.fit(None, counts, offset=offset), None, counts, offset=offset).series.changes
    assert change[4:7] == pytest.approx(analysed(counts, loss="poisson").series.changes[0][4:7], rel=1e-3)


def test_a_quantile_is_tested_and_not_the_mean():
    wider = noise(5) * np.repeat([1, 4], 150)
    assert_changes(analysed(wider, loss=pm.Quantile(0.9)).series, ("level", 150, 3 * 1.2816))
    skewed = np.append(noise(6, 150), np.exp(1.5 * noise(7, 150)) - 1)  # the median stays at 0
    assert not analysed(skewed, loss="absolute").supported


@pytest.mark.parametrize("period", [None, 365.25, "365D", pd.Timedelta(days=365)])
def test_periods_are_in_the_units_of_the_positions(period):
    months = pd.date_range("2000", periods=300, freq="MS")
    series = analysed(STEPS + 2 * np.sin(T * np.pi / 6) + noise(8), months, period=period).series
    assert_changes(series, ("level", months[100], 3), ("level", months[200], -2))
    assert series.periods == [pytest.approx(365.25, abs=0.3)]


def test_a_season_can_be_ruled_out():
    assert analysed(np.sin(T * np.pi / 6) + 0.3 * noise(9), period=0).series.periods == []


@pytest.mark.parametrize(
    "y, description",
    [
        (0 * T + 3.0, "one level"),
        (0.1 * T, "a straight line"),
        (np.sin(T / 7), "one level, with a season of period 43.98"),
        (np.abs(T - 100.0), "changes of slope"),
        (np.array([1.0, 3, 2, 5, 4.5]), "one level"),
    ],
)
def test_exact_and_tiny_series(y, description):
    assert analysed(y).series.description == f"{description}, under independent noise"


def test_uneven_and_repeated_positions_with_gaps():
    rng = np.random.default_rng(10)
    x = np.round(rng.uniform(0, 30, 300), 1)
    is_seen = (x > 1) & (np.abs(x - 10) > 1)
    series = analysed(np.where(is_seen, x + 4 * (x > 10) + noise(11), np.nan), x, is_seen).series
    assert_changes(series, ("level", 10.5, 4))
    np.testing.assert_array_equal(np.isnan(series.fitted), np.unique(x) <= 1)


def test_units_do_not_matter():
    y = STEPS + lfilter([1], [1, -0.5], noise(12))
    plain, scaled = analysed(y).series, analysed(1e6 - 1e-3 * y, 5.0 * T).series
    assert len(plain.changes) == 2
    for one, other in zip(plain.changes, scaled.changes, strict=True):
        assert (5 * one.at, -1e-3 * one.lower) == pytest.approx((other.at, other.upper), rel=1e-3)


def test_a_lower_level_asks_for_more():
    y = 0.5 * (np.arange(1000) >= 500) + noise(13, 1000)
    assert analysed(y).supported and not analysed(y, level=1e-20).supported


@pytest.mark.parametrize("alpha", ["auto", "ebic"])
def test_a_rule_for_alpha_does_not_follow_a_drift(alpha):
    def pieces(y):
        return len(pm.SparseRegressor(pm.Fused(), alpha).fit(None, y).structure_)

    assert pieces(noise(14).cumsum()) == 1
    assert 3 <= pieces(2 * STEPS + lfilter([1], [1, -0.6], noise(14))) <= 12


def test_a_change_that_the_fit_lacks_is_missed():
    y = STEPS + noise(15)
    certificate = pm.certify(pm.SparseRegressor(pm.Fused(), 10.0).fit(None, y), None, y)
    assert not certificate.supported and len(certificate.missed) == 2
    assert set(certificate.effects.status) == {"missed"}


def test_an_open_order_survives_a_file(tmp_path):
    y = 0.1 * np.abs(T - 100) + noise(16)
    model = pm.SparseRegressor(pm.Trend("auto", period=0), loss="auto").fit(None, y)
    pm.save(model, tmp_path / "model")
    for copy in pm.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        certificate = pm.certify(copy, None, y)
        assert certificate.is_exact
        assert_changes(pickle.loads(pickle.dumps(certificate)).series, ("slope", 100, 0.2))


@pytest.mark.parametrize(
    "penalty, loss, X, words",
    [
        (pm.Trend("best"), "squared", None, "order, if not 'auto'"),
        (pm.Trend("auto", period=1), "squared", None, "from two steps"),
        (pm.Trend("auto", period=200), "squared", None, "half the series"),
        (pm.Trend("auto", period="7D"), "squared", None, "period must be a number"),
        (pm.Trend("auto"), "squared", np.eye(300), "X=None"),
        (None, "auto", np.eye(300), "X=None"),
    ],
)
def test_bad_settings_are_named(penalty, loss, X, words):
    with pytest.raises(ValueError, match=words):
        pm.SparseRegressor(penalty, loss=loss).fit(X, noise(17))


def test_two_steps_close_together_do_not_hide_each_other():
    for seed in range(30):
        y = 2.5 * (T >= 150) + 2.5 * (T >= 158) + np.random.default_rng(seed).standard_t(3, size=300)
        assert any(change.earliest <= 158 and change.latest >= 150 for change in analysed(y).series.changes)


@pytest.mark.parametrize("seed", range(3))
def test_uneven_weights_do_not_turn_a_long_drift_into_steps(seed):
    rng, size = np.random.default_rng(seed), 3000
    weights = rng.lognormal(0, 1.5, size)
    drift = lfilter([0.19**0.5], [1, -0.9], rng.normal(size=size))
    y = 8 * (np.arange(size) >= 1000) + drift + rng.normal(size=size) / np.sqrt(weights)
    assert_changes(analysed(y, weights=weights).series, ("level", 1000, 8))


@pytest.mark.parametrize("kind", ["numbers", "answers"])
def test_days_that_differ_are_no_changes_however_many_rows_they_have(kind):
    false = 0
    for rng in map(np.random.default_rng, range(20)):
        x = np.arange(2000).repeat(np.ceil(rng.lognormal(0.5, 1.2, 2000)).astype(int))
        y = rng.normal(size=2000)[x] + 1.5 * rng.normal(size=len(x))
        false += bool(analysed(y if kind == "numbers" else 1.0 * (y > 1), x).series.changes)
    assert false <= 2
