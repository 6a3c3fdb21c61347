"""Rows in clusters and in time. Counts are of seeded draws, with room for chance."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy import stats
from scipy.signal import lfilter
from sklearn.base import clone

import parsimon as pm

SUBJECT, TIME = np.repeat(np.arange(24), 10), np.arange(240)


def clustered(rng, count):
    return (rng.normal(size=(24, count))[SUBJECT] + 0.5 * rng.normal(size=(240, count))) / 1.1


def serial(rng, count, rho=0.9):
    return lfilter([0.45], [1, -rho], rng.normal(size=(240, count)), axis=0)


def walks(rng, count):
    return serial(rng, count, 1.0)


def seasonal(rng, count):
    return np.sin(2 * np.pi * (TIME[:, None] / 12 + rng.random(count))) + 0.7 * rng.normal(size=(240, count))


def panel(rng, count):
    return clustered(rng, count) + rng.normal(size=(10, count))[TIME % 10]


ROWS = {
    clustered: ({"groups": SUBJECT}, "clustered"),
    serial: ({}, "serial"),
    walks: ({}, "serial"),
    seasonal: ({}, "serial"),
    panel: ({"groups": SUBJECT, "time": TIME % 10}, "serial"),
}
MODELS = {
    "squared": (pm.SparseRegressor(alpha=0.01), lambda rng, noise: noise[:, 0]),
    "absolute": (pm.SparseRegressor(alpha=0.01, loss="absolute"), lambda rng, noise: noise[:, 0]),
    "poisson": (
        pm.SparseRegressor(alpha=0.01, loss="poisson"),
        lambda rng, noise: rng.poisson(np.exp(1 + np.tanh(noise[:, 0]))),
    ),
    "logistic": (pm.SparseClassifier(alpha=0.01), lambda rng, noise: noise[:, 0] > np.median(noise[:, 0])),
    "multinomial": (pm.SparseClassifier(alpha=0.01), lambda rng, noise: stats.rankdata(noise[:, 0]) // 81),
    "groups": (pm.SparseRegressor(pm.Group(np.arange(12) // 3), 0.01), lambda rng, noise: noise),
    "fused": (pm.SparseRegressor(pm.Fused(), 0.01), lambda rng, noise: noise[:, 0]),
    "grid": (pm.SparseRegressor(pm.Fused(shape=(3, 4)), 0.01), lambda rng, noise: noise[:, 0]),
    "rank": (pm.SparseRegressor(pm.Nuclear(), 0.01), lambda rng, noise: noise),
    "trace": (pm.SparseRegressor(pm.Nuclear((3, 4)), 0.01), lambda rng, noise: noise[:, 0]),
    "edges": (pm.GraphicalLasso(alpha=0.05), lambda rng, noise: None),
}


@pytest.mark.parametrize("name", MODELS)
def test_dependent_noise_is_not_supported(name):
    (template, target), false, right = MODELS[name], 0, 0
    for draw, (given, kind) in ROWS.items():
        for seed in range(3):
            rng = np.random.default_rng(seed)
            X, y = draw(rng, 5 if name == "edges" else 12), target(rng, draw(rng, 3))
            certificate = pm.certify(clone(template).fit(X, y, **given), X, y)
            false, right = false + (len(certificate.supported) > 0), right + (certificate.dependence == kind)
    assert false <= 2 and right >= 12


@pytest.mark.parametrize("draw", ROWS)
def test_real_effects_are_found_however_the_rows_are_stored(draw, rng):
    X, order = draw(rng, 150), rng.permutation(240)
    y, given = X[:, :2] @ [1, -1] + draw(rng, 1)[:, 0], {"time": TIME} | ROWS[draw][0]
    model = pm.SparseRegressor(alpha=0.01).fit(X, y, **given)
    expected = pm.certify(model, X, y)
    assert expected.supported.tolist() == [0, 1] and expected.allowance in str(expected)
    shuffled = {name: values[order] for name, values in given.items()}
    for stored in X[order], sp.csr_array(X[order]), da.from_array(X[order], (70, 150)):
        found = pm.certify(model, stored, y[order], **shuffled)
        assert (found.supported.tolist(), found.allowance) == ([0, 1], expected.allowance)


def test_a_column_that_is_constant_in_clusters_gets_the_test_of_their_means(rng):
    x, y = np.arange(24) % 2.0, clustered(rng, 1)[:, 0]
    y += 1.2 * x[SUBJECT]
    level = stats.linregress(x, np.bincount(SUBJECT, y)).pvalue / 0.4
    X = x[SUBJECT, None]
    model = pm.SparseRegressor(alpha=0.01).fit(X, y, groups=SUBJECT)
    assert len(pm.certify(model, X, y, level=1.1 * level).supported) and not len(
        pm.certify(model, X, y, level=0.9 * level).supported
    )


def test_one_diagnosis_for_each_subject_is_judged_between_subjects(rng):
    subject, markers = np.repeat(np.arange(80), 3), rng.normal(size=(80, 300))
    X, y = (
        markers[subject] + 0.3 * rng.normal(size=(240, 300)),
        (3 * markers[:, 0] + rng.logistic(size=80) > 0)[subject],
    )
    assert pm.certify(pm.SparseClassifier(alpha=0.03).fit(X, y, groups=subject), X, y).supported.tolist() == [0]


def test_a_cause_that_clusters_differ_in_is_not_credited_to_a_column(rng):
    subject, cause = np.repeat(np.arange(300), 3), rng.normal(size=300)
    X, y = rng.normal(size=(900, 5)), cause[subject] + rng.normal(size=900)
    X[:, 0] += cause[subject]
    certificate = pm.certify(pm.SparseRegressor(alpha=0.05).fit(X, y, groups=subject), X, y)
    assert not len(certificate.supported) and "between clusters" in certificate.reasons[0]


@pytest.mark.parametrize("model", [pm.SparseRegressor(), pm.SparseRegressor(alpha="ebic"), pm.SparseClassifier()])
@pytest.mark.parametrize("key", ["target", "proxy", "treatment", "alternating"])
def test_a_sorted_file_loses_nothing(model, key, rng):
    X = rng.normal(size=(300, 20))
    X[:, 0] = np.arange(300) % 2 * 2
    y = X[:, :3].sum(axis=1) + rng.normal(size=300)
    y = y > 1 if hasattr(model, "predict_proba") else y
    keys = {
        "target": y,
        "proxy": y + rng.normal(0, y.std() / 2, 300),
        "treatment": X[:, 0],
        "alternating": np.arange(300),
    }
    X, y = (values[np.argsort(keys[key], kind="stable")] for values in (X, y))
    assert pm.certify(model.fit(X, y), X, y).supported.tolist() == [0, 1, 2]
    assert model.result_.dependence == "independent"


def test_growing_totals_are_not_taken_for_a_sorted_file():
    false = 0
    for seed in range(10):
        totals = np.random.default_rng(seed).exponential(size=(200, 11)).cumsum(axis=0)
        X, y = totals[:, 1:], totals[:, 0]
        false += len(pm.certify(pm.SparseRegressor(alpha=0.01).fit(X, y), X, y).supported) > 0
    assert false <= 1


def test_folds_are_blocks_of_time_and_do_not_leak(rng):
    X, y, order = walks(rng, 20), walks(rng, 1)[:, 0], rng.permutation(240)
    blocks = [(TIME[k != TIME // 48], TIME[k == TIME // 48]) for k in range(5)]
    expected = pm.SparseRegressor(cv=blocks).fit(X, y).scores_
    assert pm.SparseRegressor().fit(X, y).scores_ == pytest.approx(expected)
    dates = pd.date_range("2020-01-01", periods=240)[order]
    assert pm.SparseRegressor().fit(X[order], y[order], time=dates).scores_ == pytest.approx(expected, rel=1e-3)
    assert pm.SparseRegressor().fit(X[order], y[order]).scores_.min() < expected.min() / 3


def test_folds_stay_random_where_the_columns_are_the_levels_of_a_sorted_file(rng):
    X = np.eye(24)[SUBJECT]
    model = pm.SparseRegressor().fit(X, X @ rng.normal(size=24) + 0.5 * rng.normal(size=240))
    assert model.result_.dependence == "independent" and len(model.structure_) > 15


@pytest.mark.parametrize("rule", ["ebic", "theory"])
@pytest.mark.parametrize("draw", [clustered, serial])
def test_rules_for_alpha_select_no_dependent_noise(rule, draw):
    selecting, (given, kind) = np.zeros(2), ROWS[draw]
    for seed in range(12):
        rng = np.random.default_rng(seed)
        X, y = draw(rng, 10), draw(rng, 1)[:, 0]
        models = pm.SparseRegressor(alpha=rule).fit(X, y, **given), pm.GraphicalLasso(alpha=rule).fit(X[:, :4], **given)
        selecting += [len(model.structure_) > 0 for model in models]
        assert models[0].result_.dependence == kind
    assert selecting.max() <= 3
    assert 0 in pm.SparseRegressor(alpha=rule).fit(X, y + 2 * X[:, 0], **given).structure_


def test_a_graph_on_dask_allows_for_time(rng):
    X = walks(rng, 6)
    X[:, 1] += X[:, 0]
    lazy = da.from_array(X, (70, 6))
    certificate = pm.certify(pm.GraphicalLasso(alpha=0.01).fit(lazy), lazy)
    assert certificate.dependence == "serial" and certificate.supported == [(0, 1)]


def test_stability_keeps_the_clusters_of_the_fit_and_draws_time_in_stretches(rng):
    X, y = clustered(rng, 20), clustered(rng, 1)[:, 0]
    model = pm.SparseRegressor().fit(X, y, groups=SUBJECT)
    assert (pm.stability(model, X, y).frequencies == pm.stability(clone(model), X, y, groups=SUBJECT).frequencies).all()
    assert "stretches" in str(pm.stability(clone(model), serial(rng, 20), serial(rng, 1)[:, 0]))


def test_a_saved_model_knows_its_clusters_but_no_label(rng, tmp_path):
    X, y, labels = clustered(rng, 8), clustered(rng, 1)[:, 0], np.array([f"patient-{7919 * (30 - j)}" for j in SUBJECT])
    pm.save(pm.SparseRegressor(alpha=0.01).fit(X, y, groups=labels), tmp_path / "model")
    model = pm.load(tmp_path / "model")
    assert model.result_.row_values["groups"].tolist() == SUBJECT.tolist()
    assert pm.certify(model, X, y).allowance == "24 clusters of rows"
    with pytest.raises(ValueError, match="remembers the groups.*Pass groups="):
        pm.certify(model, X[::-1], y[::-1])
    with pytest.raises(ValueError, match="on 240 rows, but X has 100"):
        pm.certify(model, X[:100], y[:100])


def test_the_methods_paragraph_says_what_was_allowed_for(rng, tmp_path):
    X, y = clustered(rng, 8), clustered(rng, 1)[:, 0]
    y += X[:, 0]
    pm.report(pm.SparseRegressor().fit(X, y, groups=SUBJECT), X, y, tmp_path / "report.html", fdr=0.1)
    page = (tmp_path / "report.html").read_text()
    assert all(words in page for words in ("folds of whole clusters", "allow for 24 clusters", "discovery rate to 0.1"))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"groups": [None, *SUBJECT[1:]]}, r"groups\[0\] is missing"),
        ({"time": [np.nan, *TIME[1:]]}, r"time\[0\] is missing"),
        ({"time": [np.inf, *TIME[1:]]}, r"time\[0\] is infinite"),
        ({"time": TIME[1:]}, "time has 239 entries"),
    ],
)
def test_bad_groups_and_times_are_named(given, message, rng):
    with pytest.raises(ValueError, match=message):
        pm.SparseRegressor().fit(clustered(rng, 3), TIME, **given)


@pytest.mark.parametrize(
    "given",
    [
        {"groups": np.maximum(TIME, 1)},
        {"groups": TIME // 3, "time": TIME},
        {"groups": [j if j % 2 else f"a{j}" for j in (TIME // 6).tolist()]},
        {"time": TIME // 120},
        {"time": TIME // 20},
        {"time": 0 * TIME},
        {"sample_weight": 1 + (TIME == 5)},
    ],
)
def test_labels_and_coarse_times_do_not_hide_a_series(given):
    false, given = 0, {name: pd.Series(values) for name, values in given.items()}
    for seed in range(4):
        X, y = np.split(walks(np.random.default_rng(seed), 16), [15], axis=1)
        model = pm.SparseRegressor(frequency_weights=True).fit(X, y[:, 0], **given)
        certificate = pm.certify(model, X, y[:, 0])
        false += len(certificate.supported) + len(certificate.missed) > 0
        assert certificate.dependence == model.result_.dependence == "serial"
    assert false <= 1


def test_columns_that_are_alike_in_every_cluster_say_nothing_of_a_diagnosis(rng):
    X = np.column_stack([rng.normal(size=(24, 2))[SUBJECT], TIME % 10, TIME % 10 == 3])
    y = (4 * X[::10, 0] + rng.normal(size=24))[SUBJECT]
    assert pm.certify(pm.SparseRegressor(alpha=0.01).fit(X, y, groups=SUBJECT), X, y).supported.tolist() == [0]


@pytest.mark.parametrize("seed", range(2, 6))
def test_weak_dependence_costs_a_classifier_no_finding(seed):
    """A wrong label beside a strong effect has a huge working response, which would pass for the noise's size."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(240, 12))
    X[:, 2] = 0.8 * X[:, 1] + 0.6 * X[:, 2]
    eta = 3 * X[:, 0] + 1.5 * (X[:, 1] - X[:, 2])
    y = eta + rng.logistic(size=240) > 0
    y[eta.argmax()] = False
    model = pm.SparseClassifier(alpha=0.01).fit(X, y)
    apart, together = pm.certify(model, X, y), pm.certify(model, X, y, groups=SUBJECT)
    assert together.dependence == "clustered"
    assert together.supported.tolist() == apart.supported.tolist() == [0, 1, 2]


@pytest.mark.parametrize(("rho", "kind"), [(0.0, "independent"), (0.9, "serial")])
def test_a_level_for_each_run_of_rows_is_not_taken_for_memory(rho, kind):
    right = 0
    for seed in range(4):
        rng = np.random.default_rng(seed)
        values = serial(rng, 6, rho) + rng.normal(size=(24, 6))[SUBJECT]
        X = pd.DataFrame(values[:, 1:]).add_prefix("x").assign(subject=pd.Categorical(SUBJECT))
        y = values[:, 0] + values[:, 1]
        certificate = pm.certify(pm.SparseRegressor(alpha=0.01, adjust=["subject"]).fit(X, y), X, y)
        assert 0 in certificate.supported
        right += certificate.dependence == kind
    assert right >= 3
