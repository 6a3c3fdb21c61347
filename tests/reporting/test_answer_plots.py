"""The pictures that go with the answer: of held-out predictions, of sizes, and along a spectrum."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats
from sklearn.calibration import calibration_curve
from sklearn.metrics import roc_auc_score

import parsimon as pm
from parsimon.reporting.accuracy import Accuracy
from parsimon.reporting.pictures import PICTURES
from parsimon.reporting.plots.accuracy import binned_means, kaplan_meier
from parsimon.reporting.spectrum import find_spectrum
from parsimon.reporting.summary import summarise


def summary_of(model, X, y, **row_values):
    model.fit(X, y, **row_values)
    return summarise(model, pm.certify(model, X, y), X, y, accuracy=Accuracy.measure(model, X, y))


def drawn(name, summary):
    assert name in [picture for topic in summary.topics("") for picture in topic.pictures]
    return PICTURES[name].draw(summary, Figure().add_subplot())


def test_the_dots_are_held_out_predictions(base):
    summary = summary_of(pm.SparseRegressor(alpha=0.1), *base)
    predicted, observed = drawn("predictions", summary).lines[0].get_data()
    held_out = summary.accuracy.evaluation.predictions
    assert predicted == pytest.approx(np.sort(held_out)) and observed == pytest.approx(base[1][np.argsort(held_out)])


@pytest.mark.parametrize("cuts", [[0], [-2, 2]])
def test_each_roc_curve_encloses_its_class_s_weighted_auc(base, rng, cuts):
    X, y, weights = base[0], np.digitize(base[1] + 3 * rng.normal(size=100), cuts), rng.uniform(1, 3, 100)
    summary = summary_of(pm.SparseClassifier(alpha=0.03), X, np.array(list("abc"))[y], sample_weight=weights)
    chances = summary.accuracy.evaluation.predictions.reshape(100, -1).T
    classes = range(3) if len(cuts) > 1 else [1]
    for line, k, chance in zip(drawn("roc", summary).lines[1:], classes, chances, strict=True):
        false, true = line.get_data()
        assert np.trapezoid(true, false) == pytest.approx(roc_auc_score(y == k, chance, sample_weight=weights))


def test_calibration_is_scikit_learn_s(rng):
    chances = rng.uniform(size=500)
    observed = rng.uniform(size=500) < chances**2
    shares, means = calibration_curve(observed, chances, n_bins=10, strategy="quantile")
    np.testing.assert_allclose(binned_means(observed, chances, np.ones(500)), [means, shares])
    np.testing.assert_allclose(binned_means(observed, np.full(500, 0.3), np.ones(500)), [[0.3], [observed.mean()]])


def test_kaplan_meier_is_scipy_s_with_ties_and_weights(rng):
    times, events, counts = rng.integers(1, 15, 60) * 1.0, rng.integers(0, 2, 60), rng.integers(1, 4, 60)
    expected = stats.ecdf(stats.CensoredData.right_censored(times.repeat(counts), events.repeat(counts) == 0)).sf
    distinct, survival = kaplan_meier(times, events, counts)
    assert survival == pytest.approx(expected.evaluate(distinct))


def test_higher_predicted_risk_has_the_lower_survival_curve(base, rng):
    y = np.column_stack([rng.exponential(np.exp(-base[1] / 2)), np.ones(100)])
    lines = drawn("risk groups", summary_of(pm.SparseSurvival(alpha=0.05), base[0], y)).lines
    low, middle, high = (np.median(line.get_xdata()) for line in lines)
    assert low > middle > high


def test_the_forest_plot_shows_ratios_for_steps_that_it_names(rng):
    X = pd.DataFrame({"age": rng.normal(50, 10, 600), "male": rng.integers(0, 2, 600)})
    X["arm"] = rng.choice(["drug", "placebo"], 600)
    y = 0.2 * (X.age - 50) + 2 * X.male - 2 * (X.arm == "placebo") + rng.logistic(size=600) > 0
    summary = summary_of(pm.SparseClassifier(alpha=0.01, standardize=True), X, y)
    ax, sizes = drawn("forest", summary), summary.certificate.effects.set_index("name")["estimate"]
    labels = [text.get_text() for text in ax.get_yticklabels()]
    shown = dict(zip(labels, ax.collections[0].get_offsets()[:, 0], strict=True))
    wanted = {"age, per 10": 10 * sizes["age"], "male": sizes["male"], "arm: placebo vs drug": sizes["arm=placebo"]}
    assert shown == pytest.approx(wanted)
    assert [float(text.get_text()) for text in ax.get_xticklabels()] == pytest.approx(np.exp(ax.get_xticks()))


@pytest.mark.parametrize(
    ("form", "positions", "unit"),
    [
        ("{}nm", range(900, 1000, 2), "nm"),
        ("X{}", range(400, 450), "X"),
        ("{:.2f}", 1e7 / np.arange(1000, 1100, 2), ""),
        ("{} cm-1", [*range(4000, 3900, -4), *range(1800, 1700, -4)], "cm-1"),
    ],
)
def test_names_that_are_positions(form, positions, unit):
    found = find_spectrum(["age", *map(form.format, positions), "batch2"])
    assert found.positions == pytest.approx(list(positions), abs=0.005) and found.unit == unit
    assert found.columns.tolist() == list(range(1, 51))


def test_names_that_only_count_or_identify_are_no_spectrum(rng):
    identifiers = np.sort(rng.choice(10**6, 200, replace=False))
    for names in (
        [f"gene{j}" for j in range(1, 200) if j % 17],
        list(range(100)),
        [f"rs{j}" for j in identifiers],
        [f"{j}nm" for j in rng.permutation(100) + 900],
        ["1990", "1995", "2000"],
    ):
        assert find_spectrum(names) is None


def test_a_spectrum_marks_each_member_of_a_set(rng):
    X = pd.DataFrame(rng.normal(size=(80, 30)), columns=[f"{900 + 2 * j}nm" for j in range(30)])
    X["922nm"] = X["920nm"] + rng.normal(size=80) / 100
    summary = summary_of(pm.SparseRegressor(alpha=0.3), X, X["920nm"] + X["922nm"] + rng.normal(size=80))
    bands, stems = drawn("spectrum", summary).collections
    assert [band.get_extents().intervalx.mean() for band in bands.get_paths()] == [920, 922]
    tips = {f"{tip[0]:.0f}nm": tip[1] for _, tip in stems.get_segments()}
    assert tips == {name: value for name, value in zip(X, summary.model.coef_, strict=True) if value}
